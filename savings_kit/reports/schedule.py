"""Make all the reports of a configuration, and keep their history and index."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas as pd

from savings_kit import checks, wording
from savings_kit.answer import Answer, Blocker, Gate
from savings_kit.errors import ConfigurationError, ReportError, SavingsKitError
from savings_kit.option_declaration import lists_options
from savings_kit.options import GateOptions
from savings_kit.reports import history, manifest
from savings_kit.reports.history import ANSWERS, Config, read_config
from savings_kit.reports.kinds import KINDS, MEASURES
from savings_kit.reports.write import Draft
from savings_kit.results import NOT_IN_JSON, Gated
from savings_kit.show.document import Block, Bullets, Document, FirstScreen, Grid, Section, as_markdown
from savings_kit.tables import files

T = TypeVar("T")


@dataclass(frozen=True)
class ScheduledReport:
    """How one of the reports of `write_reports` went.

    Attributes:
        name: The report's name, which is also the name of its folder.
        status: "written" if it was made anew, "unchanged" if the one that was there stands, or "failed".
        answer: "yes", "no", or "open" for inconclusive. It is what ``--gate`` goes by, and is None after a failure.
        error: Why the report failed, or None if it did not.
    """

    name: str
    status: Literal["written", "unchanged", "failed"]
    answer: Gate | None = None
    error: str | None = None
    _: KW_ONLY
    has_crashed: bool = field(
        default=False, repr=False
    )  # in its notebook or by a fault of ours, and not for bad input
    blockers: tuple[Blocker, ...] = field(default=(), repr=False)
    change: str = field(default="", repr=False, compare=False)  # since the last run


@dataclass(frozen=True, repr=False, eq=False)
class Reports(Gated):
    """How a call of `write_reports` went.

    Attributes:
        ok: Whether no report failed. It says nothing of whether they show a saving.
        reports: A `ScheduledReport` for each report, in the order of the configuration.
        folder: The folder that holds the reports and their history.
        index: The HTML page to open, which shows each report's figure over time.
    """

    _FORMAT = ("savings-kit/reports", 1)

    ok: bool
    reports: tuple[ScheduledReport, ...]
    folder: Path = field(metadata=NOT_IN_JSON)
    _warnings: tuple[str, ...] = field(default=(), metadata=NOT_IN_JSON)

    @property
    def index(self) -> Path:
        return self.folder / "index.html"

    def to_markdown(self) -> str:
        """Each report's summary, fit for a pull-request comment. An error may name a path, so none is quoted."""
        parts = []
        for each in self.reports:
            path = self.folder / each.name / manifest.SUMMARY
            body = "This report failed; see the log.\n" if each.error else path.read_text(encoding="utf-8")
            parts.append(f"## {as_markdown(each.name)}\n\n{body}")
        return "\n".join(parts)

    @property
    def answer(self) -> Answer:
        return Answer.of_all(Answer(each.answer or "open", each.blockers) for each in self.reports)

    def _document(self) -> Document:
        errors = [f"{each.name}: {each.error}" for each in self.reports if each.error]
        sentence = f"{wording.count(len(self.reports), 'report')}, of which {len(errors) or 'none'} failed."
        rows = [(each.name, each.status, ANSWERS[each.answer]) for each in self.reports]
        blocks: list[Block] = [
            FirstScreen("Reports", sentence, "yes" if self.ok else "no", self._warnings),
            Grid(["Report", "Status", "Answer"], rows, 3),
        ]
        changed = changes_in(self)
        return Document(
            [
                Section("verdict", "", blocks),
                Section("changes", "Changed since the last run", [Bullets(changed)] if changed else []),
                Section("errors", "Errors", [Bullets(errors)] if errors else []),
            ]
        )


def changes_in(done: Reports) -> list[str]:
    """A sentence for each report whose answer is not that of the last run, or that has a new doubt."""
    return [f"{each.name} {each.change}" for each in done.reports if each.change]


@lists_options(GateOptions)
def write_reports(
    config: files.PathLike | Mapping[str, Any], *, force: bool = False, **given: Any
) -> Reports:
    """Make all the reports that a configuration lists, and update their history and their index page.

    Every report is checked before any notebook runs. One that fails does not stop the rest, and raises nothing:
    look at the result's `ok`. docs/scheduling.md lists the keys of a configuration.

    Args:
        config: The path of a reports.toml, or a mapping of the same shape. Relative paths start from the file's
            folder, or for a mapping from the current folder.
        force: Make each report again, even if its inputs, parameters and versions have not changed.
        **given: Those of `GateOptions`.

    Returns:
        A `Reports`, with the status of each report and the path of the index page.

    Raises:
        InputError: The configuration file, or the history that is already there, cannot be read.
        ConfigurationError: The configuration is not valid, or its output folder cannot be written or holds an
            index page or a summary that something else wrote.

    Examples:
        >>> import savings_kit as sk
        >>> report = {"name": "short-prompt", "kind": "comparison", "source": sk.example("runs")}  # simulated
        >>> done = sk.write_reports({"output": "reports", "report": [report]})
        >>> done.ok, done.reports[0].status, done.reports[0].answer
        (True, 'written', 'yes')
    """
    options = GateOptions(given)
    plan, force = read_config(config, GateOptions.among(options)), checks.flag("force", force)
    if (plan.output / history.NAME).exists():
        history.read(plan.output / history.NAME)
    else:
        _refuse_foreign_pages(plan.output)
    drafts = {name: _tried(name, partial(_draft, plan, name, force)) for name in plan.reports}
    done = tuple(
        _tried(name, partial(_publish, plan, name, draft)) if isinstance(draft, Draft) else draft
        for name, draft in drafts.items()
    )
    with manifest.lock(path := plan.output / history.NAME):
        past, damage = history.read(path, as_shown=True) if path.exists() else (None, "")
        notes = tuple(filter(None, (plan.note, damage)))
        reports = Reports(not any(each.error for each in done), done, plan.output, notes)
        _write_pages(plan, reports, past, damage)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return reports


def _tried(name: str, step: Callable[[], T]) -> T | ScheduledReport:
    try:
        return step()
    except SavingsKitError as error:
        return ScheduledReport(name, "failed", None, str(error), has_crashed=isinstance(error, ReportError))
    except Exception as error:  # nobody is watching, so even a fault of ours must not cost the other reports
        return ScheduledReport(name, "failed", None, f"{type(error).__name__}: {error}", has_crashed=True)


def _draft(plan: Config, name: str, force: bool) -> Draft:
    given = dict(plan.reports[name])
    kind = given.pop("kind", None)
    spec = KINDS[checks.choice("kind", kind, KINDS)]
    if "sequential" in spec.options and not given.setdefault("sequential", True):
        raise ConfigurationError(
            f"A scheduled {kind} report must be sequential: an ordinary interval, looked at every day, soon shows a "
            "saving that is not there. Remove that line."
        )
    if "max_age" in spec.options and given.get("until") is None:
        given.setdefault("max_age", "auto")
    return Draft(kind, given, plan.output / name, plan.base, force=force)


def _publish(plan: Config, name: str, draft: Draft) -> ScheduledReport:
    before = history.said_in(plan.output / name)
    report = draft.publish()
    with manifest.lock(plan.output / history.NAME):
        history.record(plan.output, name)
    stored = manifest.read(report.folder)
    return ScheduledReport(
        name,
        "written" if report.is_new else "unchanged",
        stored["answer"],
        blockers=(Blocker[stored["impasse"].upper()],) if stored.get("impasse") else (),
        change=history.change(before, history.said_in(report.folder)),
    )


def _refuse_foreign_pages(root: Path) -> None:
    for name in ("index.html", manifest.SUMMARY):
        if (root / name).exists() and not (root / f".{history.NAME}.lock").exists():
            raise ConfigurationError(
                f"{root / name} is not ours, so it is left alone. Choose another output."
            )


def _write_pages(plan: Config, reports: Reports, past: pd.DataFrame | None, damage: str) -> None:
    from savings_kit.show.history import index_page

    if past is not None:  # an archived copy may have been deleted
        past["folder"] = [each if (plan.output / each).is_dir() else "" for each in past["folder"]]
    failed = [each.name for each in reports.reports if each.error]
    files.write_atomically(
        reports.index, index_page(plan.title, list(plan.reports), failed, past, MEASURES, damage)
    )
    files.write_atomically(plan.output / manifest.SUMMARY, reports.to_markdown())
