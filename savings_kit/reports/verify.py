"""Recompute a published report's result, and say what differs."""

import glob
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from savings_kit import checks, schema, wording
from savings_kit.answer import Answer, Gate
from savings_kit.errors import SavingsKitError
from savings_kit.io import files
from savings_kit.io.patterns import Pattern
from savings_kit.io.tables import json_text
from savings_kit.reports import manifest
from savings_kit.reports.differences import Differences
from savings_kit.reports.inputs import digest, digest_of, with_paths
from savings_kit.reports.kinds import KINDS
from savings_kit.results import NOT_IN_JSON, Gated
from savings_kit.stored import upgrade
from savings_kit.streams import clock
from savings_kit.views.document import Bullets, Document, FirstScreen, Section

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
    from savings_kit.reports import edits  # nbconvert is slow to import

    altered = [
        f"{name} is missing, or was changed."
        if name in made["files"]
        else f"The manifest has no hash of {name}."
        for name in manifest.altered_files(place, made)
    ]
    try:
        stored = json_text.read_document(place / manifest.RESULT)
    except SavingsKitError:
        stored = None
    if not isinstance(stored, dict) or not stored.keys() >= {"format", "findings"}:
        return {}, altered or [f"{manifest.RESULT} holds no result."]
    return stored, altered or edits.find(place, made, stored)


def _recompute(
    place: Path, made: Mapping[str, Any], stored: Mapping[str, Any], found: Mapping[str, str]
) -> tuple[str, list[str], list[str]]:
    """Compute the result again, and give the heading, the differences and the notes."""
    kind, is_ours = KINDS[made["kind"]], manifest.is_of_this_release(made)
    failed = "Not verified" if is_ours else "Not reproduced"
    try:
        with tempfile.TemporaryDirectory() as scratch, clock.held_at(made["made_at"]):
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
