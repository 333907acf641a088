"""Recompute a published report's result, and say what differs."""

import ast
import glob
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
from bs4 import BeautifulSoup
from nbformat import NotebookNode

from savings_kit import checks, schema, wording
from savings_kit.answer import Answer, Gate
from savings_kit.errors import InputError, SavingsKitError
from savings_kit.findings import declared
from savings_kit.production.sums import held_at
from savings_kit.reports import history, manifest
from savings_kit.reports.inputs import digest, digest_of, with_paths
from savings_kit.reports.kinds import KINDS
from savings_kit.reports.notebook import to_page, verdicts_in
from savings_kit.reports.template import assignments
from savings_kit.results import NOT_IN_JSON, Gated
from savings_kit.show.document import Bullets, Document, FirstScreen, Section, as_markdown
from savings_kit.stats.intervals import ROUNDING
from savings_kit.stored import upgrade
from savings_kit.tables import files
from savings_kit.tables.documents import read_document
from savings_kit.tables.files import Pattern

_NAMES = ("name", "case", "arm", "tenant", "model")  # the user's words, which no release rewords
_NOISE = 1e-15  # a figure that should be zero has no scale of its own


class Differences:
    """Sentences on what differs. Unless it is `exact`, words may differ and the new result may have more keys.

    Attributes:
        figures: All that was not reproduced.
        new_doubts, new_findings: By code, the doubts and the other findings that the stored result lacks.
    """

    def __init__(self, stored: Mapping[str, Any], now: Mapping[str, Any], *, exact: bool) -> None:
        self._exact = exact
        self.figures: list[str] = []
        self.new_doubts: dict[str, str] = {}
        self.new_findings: dict[str, str] = {}
        self._compare_fields("", stored, now)

    def _compare(self, key: str, stored: Any, now: Any, scale: float) -> None:
        if isinstance(stored, Mapping) and isinstance(now, Mapping):
            self._compare_fields(key, stored, now)
        elif key.endswith("findings") and _are_findings(stored) and _are_findings(now):
            self._compare_findings(key, stored, now)
        elif isinstance(stored, list) and isinstance(now, list):
            self._compare_items(key, stored, now)
        elif not _is_same(stored, now, scale) and (self._exact or not _may_change(key, stored, now)):
            self.figures.append(f"{key} is {stored!r:.80} in the report, and {now!r:.80} now.")

    def _compare_fields(self, key: str, stored: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        ends = [abs(end) for name in ("value", "low", "high") if isinstance(end := now.get(name), float)]
        for name in {**stored, **now} if self._exact else stored:
            self._compare(
                f"{key}.{name}".lstrip("."), stored.get(name), now.get(name), max(ends, default=0.0)
            )

    def _compare_items(self, key: str, stored: Sequence[Any], now: Sequence[Any]) -> None:
        if len(stored) != len(now):
            items = wording.count(len(stored), "item")
            self.figures.append(f"{key} has {items} in the report, and {len(now):,} now.")
            return
        for at, (before, after) in enumerate(zip(stored, now, strict=True)):
            self._compare(f"{key}[{at}]", before, after, 0.0)

    def _compare_findings(self, key: str, stored: Sequence[Any], now: Sequence[Any]) -> None:
        """By code, since a new finding may stand anywhere among the others."""
        unmatched = list(now)
        for before in stored:
            after = next((each for each in unmatched if each["code"] == before["code"]), None)
            if after is None:
                self.figures.append(f"{key} has {before['code']!r:.80} in the report, and not now.")
                continue
            self._compare_fields(f"{key}[{before['code']}]", before, after)
            if before.get("is_doubt") or not after["is_doubt"]:  # or else it has become a doubt
                unmatched.remove(after)
        for new in unmatched:
            code = new["code"]
            if new["is_doubt"] or declared(code).weakness:
                self.new_doubts.setdefault(code, f"New doubt, {code}: {new['text']}")
            else:
                self.new_findings.setdefault(code, f"New finding, {code}: {new['text']}")


def _are_findings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, Mapping) and "code" in each for each in value)


def _may_change(key: str, stored: Any, now: Any) -> bool:
    """Say whether it is a version's number or a sentence, which another release may change with no figure changing."""
    name = key.rpartition(".")[2]
    are_sentences = all(isinstance(each, str) and " " in each for each in (stored, now))
    return name in ("format_version", "method_version") or (are_sentences and name not in _NAMES)


def _is_same(stored: Any, now: Any, scale: float) -> bool:
    if isinstance(stored, float) and isinstance(now, float):
        return abs(stored - now) <= max(ROUNDING * max(abs(now), scale), _NOISE)
    return bool(stored == now)


_MOST_SHOWN = 20
_HEADINGS: Mapping[str, tuple[Gate, str]] = {
    "Verified": ("yes", "the inputs and files are unchanged, and the result is reproduced."),
    "Now in doubt": ("open", "no edit was found, but the same inputs now raise a doubt. Make it again."),
    "Not reproduced": (
        "open",
        "no edit was found, but this release does not give its result. Make it again.",
    ),
    "Not verified": ("no", "{differences}."),
}
_OF_ANOTHER_RELEASE = (
    "Another release's sentences, tables and plots cannot be made again, so they were checked only against the "
    "report's other files."
)


@dataclass(frozen=True, repr=False, eq=False)
class Verification(Gated):
    """Whether a report is what its inputs give, as `verify_report` returns it. In an ``if``, it counts as `ok`.

    Attributes:
        ok: Whether the files and the inputs are unchanged, and the result was reproduced with no new doubt.
        differences: A sentence for each thing that is missing, was changed or came out differently, and for each
            new doubt. It is empty exactly when `ok`.
        notes: What may explain a difference, such as another release or library; what could not be checked; and
            each new finding that is no doubt.
    """

    _FORMAT = ("savings-kit/verification", 1)

    ok: bool
    differences: tuple[str, ...]
    notes: tuple[str, ...]
    _heading: str = field(metadata=NOT_IN_JSON)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def answer(self) -> Answer:
        return Answer(_HEADINGS[self._heading][0])

    def _document(self) -> Document:
        tone, words = _HEADINGS[self._heading]
        words = words.format(differences=wording.count(len(self.differences), "difference"))
        answer = FirstScreen(self._heading, f"{self._heading}: {words}", tone)
        items = [*self.differences[:_MOST_SHOWN]]
        if (more := len(self.differences) - _MOST_SHOWN) > 0:
            items.append(f"And {more:,} more.")
        items += self.notes
        return Document([Section("verdict", "", [answer, Bullets(items)] if items else [answer])])


def verify_report(folder: files.PathLike, *, inputs: files.PathLike | None = None) -> Verification:
    """Check that a published report is unchanged, and that its inputs still give its result.

    The files and inputs are checked against their hashes, and the files against each other. The result is computed
    again by this release, and must agree to a relative 1e-9. No notebook is run.

    Args:
        folder: The report's folder, which holds its manifest.json.
        inputs: A folder in which to search, by name and hash, for input files that have moved.

    Returns:
        A `Verification`. A report that does not verify raises nothing: look at `ok` and `differences`.

    Raises:
        InputError: The folder has no manifest that can be read, or a file is there but cannot be read.
        ConfigurationError: The manifest names an unknown kind of report.

    Examples:
        >>> import savings_kit as sk
        >>> report = sk.write_report("comparison", sk.example("runs"), output="report")  # simulated
        >>> sk.verify_report("report").ok
        True
        >>> report.page.unlink()
        >>> sk.verify_report("report").ok
        False
    """
    place = files.local_path(folder)
    made = manifest.read(place)
    checks.choice("The manifest's kind", made["kind"], KINDS)
    stored, faults = _read_result(place, made)
    found = {}
    for each in made["inputs"]:
        name = each["path"]
        path, is_same = _find(place / files.local_path(name), each["sha256"], inputs)
        if not path.exists():
            faults.append(f"The input {name} is missing. Say where it is with inputs= or --inputs.")
            continue
        found[name] = str(path)
        if not is_same:
            faults.append(f"The input {name} has changed.")
    heading, differences, notes = "Not verified", list[str](), list[str]()
    if stored and all(each["path"] in found for each in made["inputs"]):
        heading, differences, notes = _recompute(place, made, stored, found)
    notes += [
        f"It was made with {name} {made['versions'][name]}, and checked with {version}."
        for name, version in manifest.versions(made["parameters"]).items()
        if made["versions"].get(name, version) != version
    ]
    if not manifest.is_of_this_release(made):
        notes.append(_OF_ANOTHER_RELEASE)
    differences = faults + differences
    return Verification(
        not differences, tuple(differences), tuple(notes), "Not verified" if faults else heading
    )


def _read_result(place: Path, made: Mapping[str, Any]) -> tuple[Mapping[str, Any], list[str]]:
    """Give the stored result, if there is one, and a sentence for each sign that the report was edited."""

    altered = [
        f"{name} is missing, or was changed."
        if name in made["files"]
        else f"The manifest has no hash of {name}."
        for name in manifest.altered_files(place, made)
    ]
    try:
        stored = read_document(place / manifest.RESULT)
    except SavingsKitError:
        stored = None
    if not isinstance(stored, dict) or not stored.keys() >= {"format", "findings"}:
        return {}, altered or [f"{manifest.RESULT} holds no result."]
    return stored, altered or find(place, made, stored)


def _recompute(
    place: Path, made: Mapping[str, Any], stored: Mapping[str, Any], found: Mapping[str, str]
) -> tuple[str, list[str], list[str]]:
    """Compute the result again, and give the heading, the differences and the notes."""
    kind, is_ours = KINDS[made["kind"]], manifest.is_of_this_release(made)
    failed = "Not verified" if is_ours else "Not reproduced"
    try:
        with tempfile.TemporaryDirectory() as scratch, held_at(made["made_at"]):
            parameters = with_paths(
                upgrade.options(made["parameters"]),
                lambda name: found.get(name) or _as_matched(name, found, Path(scratch)),
            )
            result = kind.result(parameters)
            figures, outcome = result.to_dict(), manifest.outcome(kind, result, parameters)
    except SavingsKitError as error:
        return failed, [f"The result cannot be checked: {error}"], []
    said = {name: made.get(name) for name in outcome}
    if not is_ours:
        said = upgrade.outcome(made)
        outcome["first_screen"]["figure"] = kind.headline(figures, outcome["answer"])  # which 0.3.0 stored
    changes = Differences({**stored, "manifest": said}, {**figures, "manifest": outcome}, exact=is_ours)
    differences, notes = changes.figures, [*changes.new_findings.values()]
    if is_ours:
        differences, notes = differences + notes, []
    elif differences:
        notes = upgrade.changed_options(made["parameters"], stored, figures) + notes
    if changes.new_doubts:
        return "Now in doubt", [*changes.new_doubts.values(), *differences], notes
    summary = place / manifest.SUMMARY
    if (
        is_ours
        and not differences
        and summary.is_file()
        and files.read_text(summary) != result.to_markdown() + "\n"
    ):
        differences = [f"{manifest.SUMMARY} is not the summary of the result."]
    return failed if differences else "Verified", differences, notes


def _as_matched(name: str, found: Mapping[str, str], scratch: Path) -> str:
    """A pattern that matches the files which it matched then, wherever they are now, and no later one."""
    if not schema.PLACEHOLDER.search(name):
        return name
    root = f"{Pattern.of(name).root.as_posix()}/".removeprefix("./")
    folder = scratch / digest_of(root.encode())[:8]
    for recorded, path in found.items():
        link = folder / recorded.removeprefix(root)
        if (
            recorded.startswith(root)
            and ".." not in link.parts
            and link.is_relative_to(folder)
            and not link.exists()
        ):
            link.parent.mkdir(parents=True, exist_ok=True)
            if link.parent.resolve().is_relative_to(folder.resolve()):
                link.symlink_to(Path(path).absolute())
    return str(folder / name.removeprefix(root))


def _find(path: Path, expected: str, search: files.PathLike | None) -> tuple[Path, bool]:
    """Where an input is, and whether it is as it was."""
    moved = [] if search is None else sorted(files.local_path(search).rglob(glob.escape(path.name)))
    there = [each for each in (path, *moved) if each.exists()]
    same = next((each for each in there if digest(each) == expected), None)
    return same or next(iter(there), path), same is not None


_MALFORMED = (
    InputError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    SyntaxError,
    nbformat.ValidationError,
)


def find(folder: Path, made: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    """Give a sentence for each sign of an edit to a report whose files match their hashes."""
    signs = []
    if not manifest.is_intact(made):
        signs.append("The manifest was changed: it does not match its own key.")
    try:
        signs += _disagreements(folder, made, stored)
    except _MALFORMED:
        signs.append("One of the report's files is not in the form that a report writes.")
    return signs


def _disagreements(folder: Path, made: Mapping[str, Any], stored: Mapping[str, Any]) -> Iterator[str]:
    if not history.agrees_with(folder, made):
        yield f"The report is not the one that {history.NAME} recorded."
    notebook = nbformat.reads(files.read_text(folder / manifest.NOTEBOOK), as_version=4)
    page = history.without_banner(files.read_text(folder / manifest.PAGE))
    again = to_page(notebook, made["title"], manifest.footer(made))
    with_style = manifest.is_of_this_release(made)
    if _content(page, with_style) != _content(again, with_style):
        yield f"{manifest.PAGE} is not the page that the notebook and the manifest give."
    if not _ran_with(notebook, made["parameters"]):
        yield "The manifest's parameters are not those that the notebook ran with."
    if made["seed"] != stored.get("standard", stored).get("seed", made["seed"]):
        yield f"The manifest's seed is not that of {manifest.RESULT}."
    screen = upgrade.first_screen(made, stored)
    sentences = [screen["heading"], *screen.get("lines", {}).values(), *screen.get("doubts", ())]
    if not _holds(files.read_text(folder / manifest.SUMMARY), map(as_markdown, sentences)):
        yield f"{manifest.SUMMARY} does not give the answer that the report records."
    verdicts = BeautifulSoup(verdicts_in(notebook), "html.parser").get_text(" ")
    if verdicts and not _holds(verdicts, sentences):
        yield f"{manifest.NOTEBOOK} does not give the answer that the report records."


def _content(page: str, with_style: bool) -> list[Any]:
    """Give what a page shows, without the markup that varies with the version of nbconvert."""
    soup = BeautifulSoup(page, "html.parser")
    if not with_style and soup.style:
        soup.style.decompose()
    words = " ".join(soup.find_all(string=True)).split()
    marked = soup.select("img, source, iframe, object, embed, link, [class*=sk-], [style], [hidden]")
    return [words, [tag.attrs for tag in marked]]


def _ran_with(notebook: NotebookNode, parameters: Mapping[str, Any]) -> bool:
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            given = {name: ast.literal_eval(node) for name, node in assignments(cell.source).items() if node}
            return _words(json.dumps(given)) == _words(json.dumps(parameters))
    return True


def _holds(text: str, sentences: Iterable[str]) -> bool:
    words = _words(text)
    return all(_words(each) in words for each in sentences)


def _words(text: str) -> str:
    """Leave out paths, which a notebook holds shortened, and Markdown's escapes."""
    return " ".join(word for word in re.sub("[\\\\\u200b]", "", text).split() if "/" not in word)
