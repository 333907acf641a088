"""What the analyst has given and chosen so far, and the audit that follows from it. No widget is needed here."""

import itertools
import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from savings_kit import checks, schema
from savings_kit.auditing import claim
from savings_kit.auditing.audit import audit
from savings_kit.auditing.reproduce import without_prompts
from savings_kit.auditing.totals import audit_totals
from savings_kit.comparison.pair import arm_names, choose_baseline
from savings_kit.errors import InputError, SavingsKitError
from savings_kit.option_declaration import Option, resolved
from savings_kit.options import AuditOptions, ReadOptions, TotalsOptions
from savings_kit.reports.kinds import KINDS
from savings_kit.reports.write import Report, write_report
from savings_kit.results import Result
from savings_kit.runs.fields import UNGRADED, Candidate, merged, naming
from savings_kit.runs.read import as_recorded, cell_options, complete
from savings_kit.runs.suggest import ASKED_AS, ROLES, Proposal, propose, propose_totals
from savings_kit.runs.table import BASELINE_NAMES, read_totals
from savings_kit.stored.export import Export, as_read, requests_of
from savings_kit.tables import files
from savings_kit.tables.open import open_table

_GRADING = ("scorer", "threshold", "passing", "score_range", "ungraded")
_TOTALS = Candidate("totals, with a row for each version", {"totals": True})
_NOT_USED = Candidate("not used", {})


@dataclass(frozen=True)
class Menu:
    """What could fill one role, by label. Nothing is `chosen` where only the user can say."""

    candidates: Mapping[str, Candidate]
    chosen: str | None

    @classmethod
    def of(cls, candidates: Sequence[Candidate], chosen: Candidate | None) -> "Menu":
        return cls({each.label: each for each in candidates}, chosen.label if chosen else None)


@dataclass(frozen=True)
class Reading:
    """`options` name only what the analyst picked, and what the loader would not take unasked."""

    first_rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    menus: Mapping[str, Menu] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    choices: Mapping[str, list[Any]] = field(default_factory=dict)  # other than a role
    scores_seen: tuple[float, ...] = ()  # the lowest and the highest
    problem: str = ""


def proposed(source: Any, given: Mapping[str, Any], picks: Mapping[str, Menu]) -> Reading:
    """Each of `picks` is a menu as it stood when the analyst chose from it."""
    picked = {role: menu.candidates[menu.chosen] for role, menu in picks.items() if menu.chosen}
    options = merged(
        _without_grade(given) if "grade" in picked else given, *(each.options for each in picked.values())
    )
    if "records" not in picked and _holds_only_totals(source, given):
        options |= _TOTALS.options
    try:
        found = _of_totals(source, options) if options.get("totals") else _of_runs(source, options, picked)
    except SavingsKitError as error:
        found = Reading(options=options, problem=str(error))
    return replace(found, menus={**found.menus, **picks})


def _holds_only_totals(source: Any, given: Mapping[str, Any]) -> bool:
    return propose_totals(source, given).runs is not None and propose(source, given).runs is None


def _of_runs(source: Any, options: Mapping[str, Any], picked: Mapping[str, Candidate]) -> Reading:
    proposal = propose(source, options)
    options = merged(proposal.options, options)
    menus = {role: _menu(role, proposal, options) for role in ROLES if proposal.candidates[role]}
    asked_as_roles = {ASKED_AS.get(role, role) for role in ROLES}
    choices = {name: seen for name, seen in proposal.choices.items() if name not in asked_as_roles}
    grade = picked.get("grade") or proposal.chosen.get("grade")
    if grade:
        choices = {**grade.asks, **choices}
    return Reading(
        proposal.first_rows, menus, options, choices, grade.seen if grade else (), proposal.problem
    )


def _menu(role: str, proposal: Proposal, options: Mapping[str, Any]) -> Menu:
    ranked = list(proposal.candidates[role])
    if role == "records":
        ranked.append(_TOTALS)
    if ASKED_AS.get(role, role) in proposal.choices:
        return Menu.of(ranked, None)
    in_force = [each for each in ranked if merged(options, each.options) == options]
    chosen = proposal.chosen.get(role) or max(in_force, key=lambda each: bool(each.options), default=None)
    if chosen or (proposal.runs is None and role in ("records", "case")):
        return Menu.of(ranked, chosen)
    return Menu.of([_NOT_USED, *ranked], _NOT_USED)


def _of_totals(source: Any, options: Mapping[str, Any]) -> Reading:
    named = options.get("columns") or {}
    table = open_table(source, schema.TOTALS, named, options.get("sheet"))
    header, located = list(table.header), dict[str, int]()
    with suppress(SavingsKitError):  # then each role is asked for
        located = schema.TOTALS.locate(header, named, table.source)
    menus = {"records": Menu.of([Candidate("runs, with a row for each", {}), _TOTALS], _TOTALS)}
    for role in ("arm", "runs", "passes", "cost"):
        candidates = [naming(role, name) for name in header]
        chosen = candidates[located[role]] if role in located else None
        without = {"passes": [UNGRADED], "cost": [_NOT_USED] if "total_tokens" in located else []}
        menus[role] = Menu.of([*candidates, *without.get(role, [])], chosen)
    first_rows = pd.DataFrame({name: table.values(position)[:5] for position, name in enumerate(header)})
    return Reading(first_rows, menus, dict(options))


def _without_grade(options: Mapping[str, Any]) -> dict[str, Any]:
    rest = {name: value for name, value in options.items() if name not in (*_GRADING, "columns")}
    columns = options.get("columns") or {}
    others = {ours: theirs for ours, theirs in columns.items() if ours not in ("passed", "score")}
    return rest | {"columns": others} if others else rest


def without_roles(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that still make sense for another file."""
    of_one_file = (
        "columns",
        "records",
        "sheet",
        "where",
        "keep",
        "by",
        "cases",
        "exclude",
        "calls",
        *_GRADING,
    )
    return {name: value for name, value in options.items() if name not in of_one_file}


class Runs:
    """If the source cannot be read with these options, `problem` says why."""

    def __init__(self, source: Any, options: dict[str, Any]) -> None:
        self.options, self.problem = options, ""
        self._source = source
        self._export: Export | None = None
        self._table = pd.DataFrame({"arm": []})
        try:
            self._read()
        except SavingsKitError as error:
            self.problem = str(error)
        self.arms = arm_names(self._table)

    def _read(self) -> None:
        if self.options.get("totals"):
            totals, currency, _ = read_totals(self._source, resolved(TotalsOptions, self.options))
            self._table = totals.assign(currency=currency)
            return
        reading = ReadOptions.among(self.options)
        if by := self.options.get("by"):
            reading = reading.keeping(by)
        self._export = as_recorded(self._source, reading, self.options.get("comparison_id"))
        self._table = self._export.runs

    def evident_baseline(self, variant: str | None) -> str | None:
        """The arm that is stated or named to be the baseline. The order of files says nothing here."""
        source = self._source
        is_several = isinstance(source, list) or (
            isinstance(source, str) and not files.local_path(source).is_file()
        )
        with suppress(SavingsKitError):
            baseline = choose_baseline(self._table, None, variant)
            if not is_several or baseline.lower() in BASELINE_NAMES:
                return baseline
        return None

    def audited(self, options: Mapping[str, Any]) -> Result:
        rest: Any = {name: value for name, value in options.items() if name != "totals"}
        if self._export is None:
            return audit_totals(self._source, **rest)
        for applied in cell_options(ReadOptions.among(options)):
            del rest[applied]
        return audit(self._export, **rest)

    def write(self, folder: Path) -> tuple[Path, dict[str, Any]]:
        """Write only what was read, and give that file with the options that still apply to it."""
        if self.problem:
            raise InputError(self.problem)
        applied = {*cell_options(ReadOptions.among(self.options))}
        if (export := self._export) is None:
            path, applied = folder / "totals.csv", applied - {"ungraded"}
            text = self._table.to_csv(index=False)
        else:
            if requests_of(export) is not None:  # the file keeps no requests to price later
                export = complete(export, ReadOptions.among(self.options))
                applied |= {"prices", "reprice"}
            statements = {
                key: without_prompts(key, value)
                for key, value in export.stated.items()
                if not key.endswith("verdict.text")
            }
            path, text = folder / "runs.json", as_read(export, statements)
        files.write_atomically(path, text)
        return path, {name: value for name, value in self.options.items() if name not in applied}


def command_line(paths: Sequence[str], options: Mapping[str, Any]) -> str | None:
    """None if an option is a table in memory, which no command can name."""
    words = ["savings-kit", "audit", *paths]
    for name, value in options.items():
        option = KINDS["audit"].options[name]
        if option.kind in ("path", "paths") and not _are_paths(value):
            return None
        words += _flags(name, option, value)
    return shlex.join(words)


def _are_paths(value: Any) -> bool:
    if isinstance(value, pd.DataFrame | Mapping):
        return False
    return all(isinstance(each, str | os.PathLike) for each in checks.several("paths", value))


def _flags(name: str, option: Option[Any], value: Any) -> Iterator[str]:
    flag, _, opposite = (option.flag or f"--{name.replace('_', '-')}").partition("/")
    if option.kind == "switch":
        yield from filter(None, [flag if value else opposite])
        return
    if isinstance(value, Mapping):
        values = [
            f"{key}={'' if each is None else each}"
            for key, wanted in value.items()
            for each in (wanted if isinstance(wanted, list | tuple) else [wanted])
        ]
    elif option.kind in ("texts", "paths"):
        values = list(map(str, checks.several(name, value)))
    else:
        values = [",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]
    for each in values:
        yield from (flag, each)


_OF_THE_CLAIM = ("claim", "claim_of", "spend", "fee")
_OF_THE_GRADE = ("score_range", "passing")
_ARMS = ("baseline", "variant")
_ASKED = {
    "baseline": "Choose the version to compare against. The file does not say which it is.",
    "variant": "Choose the version that the claim is about.",
    "score_range": "Type the lowest and the highest score that could be given, and press Enter. Higher must be better.",
    "passing": "Choose every rating that counts as a pass. Hold Ctrl or Cmd for several.",
}
_OPEN_ROLE = "Choose one. The file does not settle this."


class Form:
    """Files are read again only when something changes how they are read.

    Attributes:
        answers: What was typed or chosen, other than the roles.
        questions: What only the user can say, each with the values that were seen.
        problems: A sentence for each control that needs one; or for "reading" or "answer", where it is no one control.
        options: Those that give `result`.
    """

    def __init__(self, source: Any, given: Mapping[str, Any]) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        self.answers = {
            name: given.pop(name) for name in (*_OF_THE_CLAIM, *_ARMS, *_OF_THE_GRADE) if name in given
        }
        self._given = given
        self.questions: dict[str, list[Any]] = {}
        self.problems: dict[str, str] = {}
        self.options: dict[str, Any] = {}
        self.result: Result | None = None
        self._picks: dict[str, Menu] = {}
        self._starts: dict[str, str | None] = {}
        self._take(source)

    def open(self, lines: Sequence[str]) -> None:
        """Read these paths. What was chosen for other files is forgotten, and the claim is kept."""
        paths = [_whole_path(line.strip().strip("\"'")) for line in lines if line.strip()]
        if self.source is not None and paths != self.paths:
            self._given = without_roles(self._given)
            self._picks = {}
            self.answers = {name: value for name, value in self.answers.items() if name in _OF_THE_CLAIM}
        self._take(paths or None)

    def pick(self, role: str, label: str) -> None:
        """A role that is put back where it started is left to the loader again, so its rivals count again."""
        menu = self.reading.menus[role]
        if role not in self._picks:
            self._starts[role] = menu.chosen
        if role == "records":  # other records have other columns
            self._picks = {}
        self._picks.pop(role, None)
        if label != self._starts[role]:
            self._picks[role] = Menu(menu.candidates, label)
        outdated = {"grade": _OF_THE_GRADE, "arm": _ARMS, "records": (*_OF_THE_GRADE, *_ARMS)}
        for name in outdated.get(role, ()):
            self.answers.pop(name, None)
        self._propose()

    def answer(self, name: str, value: Any) -> None:
        """To choose the arm that has the other role swaps the two."""
        if name in _ARMS:
            other = _ARMS[1 - _ARMS.index(name)]
            if self.answers.get(other) == value:
                self.answers[other] = self.answers.get(name)
        self.answers[name] = value
        self.update()

    def typed(self, name: str) -> str:
        value = self.answers.get(name)
        if isinstance(value, list | tuple):
            return " to ".join(map(str, value))
        return "" if value is None else str(value)

    @property
    def command(self) -> str | None:
        """None for a source that only Python can give."""
        return command_line(self.paths, self.options) if self.paths else None

    def _take(self, source: Any) -> None:
        items = files.listed(source)
        are_paths = all(isinstance(item, str | os.PathLike) for item in items)
        self.paths = [_whole_path(item) for item in items] if are_paths else []
        self.source: Any = self.paths[0] if len(self.paths) == 1 else self.paths or source
        self._propose()

    def _propose(self) -> None:
        self.reading = Reading() if self.source is None else proposed(self.source, self._given, self._picks)
        self._runs: Runs | None = None
        self.update()

    def update(self) -> None:
        """Work out the questions, the problems and the result from the `answers`."""
        self.result = None
        self.problems = {role: _OPEN_ROLE for role, menu in self.reading.menus.items() if menu.chosen is None}
        self.questions = {name: seen for name, seen in self.reading.choices.items() if name not in _ARMS}
        self.questions |= {
            name: list(self.answers[name]) if name == "passing" else []
            for name in _OF_THE_GRADE
            if self.answers.get(name) and name not in self.questions
        }
        self.options = self.reading.options | self._checked(list(self.questions), needed=True)
        runs = None if self.problems else self._read()
        self._ask_for_arms(runs)
        self.options |= self._claim()
        if runs and not self.problems:
            try:
                self.result = runs.audited(self.options)
            except SavingsKitError as error:
                self.problems["answer"] = str(error)

    def _read(self) -> Runs | None:
        if self.source is None:
            return None
        if self._runs is None or self._runs.options != self.options:
            self._runs = Runs(self.source, dict(self.options))
        if self._runs.problem:
            about_grade = [name for name in _OF_THE_GRADE if name in self.questions]
            if about_grade and not self.reading.problem:  # it reads with other answers to these
                self.problems[about_grade[0]] = self._runs.problem
            else:
                self.problems["reading"] = self.reading.problem or self._runs.problem
            return None
        return self._runs

    def _ask_for_arms(self, runs: Runs | None) -> None:
        arms = (
            runs.arms
            if runs
            else sorted({arm for role in _ARMS for arm in self.reading.choices.get(role, ())})
        )
        if not arms:
            return
        if runs and not self.answers.get("baseline"):
            self.answers["baseline"] = runs.evident_baseline(self.answers.get("variant"))
        for role, other in (_ARMS[::-1], _ARMS):
            if len(arms) == 2 and self.answers.get(other) in arms and not self.answers.get(role):
                self.answers[role] = arms[1 - arms.index(self.answers[other])]
        for role in _ARMS:
            self.questions[role] = arms
            if (arm := self.answers.get(role)) in arms:
                self.options[role] = arm
            else:
                self.problems[role] = f"There is no version {arm!r}. Choose one." if arm else _ASKED[role]

    def _claim(self) -> dict[str, Any]:
        options = self._checked(_OF_THE_CLAIM, needed=False)
        if "claim" in options:
            self._try("claim", lambda: claim.read(options["claim"], options.get("claim_of")))
        else:
            options.pop("claim_of", None)
        if "fee" in options and not self.typed("spend").strip():
            self.problems["spend"] = "Type your bill for a month too, to set the fee against."
        return options

    def _checked(self, names: Sequence[str], *, needed: bool) -> dict[str, Any]:
        """The answers to these that are valid."""
        options = {}
        for name in names:
            value = _as_option(self.answers.get(name))
            if value is not None:
                option = AuditOptions.declared[name]
                if self._try(name, lambda: option.checked(name, value)):  # noqa: B023 - it is called at once
                    options[name] = value
            elif needed:
                self.problems[name] = _ASKED.get(name, AuditOptions.declared[name].help)
                if name == "score_range" and (seen := self.reading.scores_seen):
                    self.problems[name] += f" Those in the file go from {seen[0]:g} to {seen[1]:g}."
        return options

    def _try(self, name: str, check: Callable[[], object]) -> bool:
        try:
            check()
        except SavingsKitError as error:
            self.problems[name] = str(error)
        return name not in self.problems


def _as_option(value: Any) -> Any:
    """None where nothing was typed or chosen."""
    if isinstance(value, list | tuple):
        return list(value) or None
    return (value.strip() or None) if isinstance(value, str) else value


def _whole_path(path: files.PathLike) -> str:
    """So that the command works from any folder."""
    return str(Path.cwd() / files.local_path(path))


MOST_UPLOADED_MB = 10  # Jupyter's server drops a message of over 10 MiB, and an upload is one message
UPLOAD_LIMIT = f"Up to {MOST_UPLOADED_MB} MB in all. For more, give the path."
_DOCUMENTS = {
    ".json",
    ".jsonl",
    ".yaml",
    ".yml",
}  # each may be a run, and the proposal finds those in a folder


class Storage:
    def __init__(self, home: Path) -> None:
        self._uploads, self._reports = home / "audit-uploads", home / "audit-reports"

    def keep(self, uploaded: Sequence[tuple[str, bytes]]) -> Path:
        """Write an upload in a folder of its own. Gives the path or pattern that stands for all of it."""
        size = sum(len(content) for _, content in uploaded)
        if size > MOST_UPLOADED_MB * 1e6:
            raise InputError(f"This upload is too large, at {size / 1e6:,.1f} MB. {UPLOAD_LIMIT}")
        names = [_file_name(name) for name, _ in uploaded]
        if len({name.casefold() for name in names}) < len(names):
            raise InputError("Two of these files have the same name. Rename one, and upload them again.")
        folder = _new_folder(self._uploads)
        for name, (_, content) in zip(names, uploaded, strict=True):
            try:
                (folder / name).write_bytes(content)
            except OSError as error:
                raise files.unwritable(folder / name, error) from None
        if len(names) == 1:
            return folder / names[0]
        endings = {Path(name).suffix for name in names}
        return folder if len(endings) == 1 and endings <= _DOCUMENTS else folder / "*"

    def save(self, source: Any, options: Mapping[str, Any]) -> Report:
        """A report in a new folder. It holds an upload's runs alone, so it verifies anywhere and has no prompt."""
        folder = _new_folder(self._reports)
        try:
            if any(self._uploads in path.parents for path in files.paths_among(files.listed(source))):
                source, options = Runs(source, dict(options)).write(folder / "inputs")
            return write_report("audit", source, output=folder, **options)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise


def _file_name(given: str) -> str:
    """The last part alone, whichever way its slashes lean."""
    name = PureWindowsPath(given).name
    if not name or not name.isprintable() or files.is_hidden(Path(name)) or name.startswith("."):
        raise InputError(f"A file named {given!r} cannot be kept. Rename it, and upload it again.")
    return name


def _new_folder(parent: Path) -> Path:
    """Numbered from 1, so that nothing is ever written over."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = next(each for number in itertools.count(1) if not (each := parent / str(number)).exists())
        folder.mkdir()
    except OSError as error:
        raise files.unwritable(parent, error) from None
    return folder
