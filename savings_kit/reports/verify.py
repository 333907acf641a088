"""Recompute a published report's result, and say what differs."""

import glob
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from savings_kit import checks, rule_versions, schema, wording
from savings_kit.errors import SavingsKitError
from savings_kit.io import files
from savings_kit.io.patterns import Pattern
from savings_kit.io.tables import json_text
from savings_kit.reports import history, key, manifest
from savings_kit.reports.differences import Differences
from savings_kit.reports.inputs import digest, digest_of, with_paths
from savings_kit.reports.kind import Kind
from savings_kit.reports.kinds import KINDS
from savings_kit.results import NOT_IN_JSON, Result, Tone, tone_of
from savings_kit.streams import clock
from savings_kit.views.document import Answer, Bullets, Document, Section

_MOST_SHOWN = 20
_UNCHANGED = "the inputs and files are unchanged"
_SENTENCES = {
    "reproduced": f"Verified: {_UNCHANGED}, and the result is reproduced.",
    "new_findings": f"Verified, with new findings: {_UNCHANGED}, and the figures are reproduced.",
    "held_open": f"Verified, but now in doubt: {_UNCHANGED}, and a new finding holds the answer open.",
    "older_rules": "Verified by its hashes only: it names older rules, and today's do not reproduce its result.",
}


@dataclass(frozen=True)
class _Check:
    """How computing the result again went."""

    extent: str = "reproduced"  # a key of `_SENTENCES`
    differences: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True, repr=False)
class Verification(Result):
    """Whether a report is what its inputs give, as `verify_report` returns it. In an ``if``, it counts as `ok`.

    Attributes:
        ok: Whether the files and the inputs are unchanged, and the result was reproduced. For a report of older
            rules, it may hold though the result now differs, and `notes` then says so.
        differences: A sentence for each thing that is missing, was changed, or came out differently.
        notes: A sentence for each difference that is no fault of the report: a rule that was corrected since, a
            new finding, or another version of a library.
    """

    _FORMAT = ("savings-kit/verification", 1)

    ok: bool
    differences: tuple[str, ...]
    notes: tuple[str, ...]
    _extent: str = field(default="reproduced", metadata=NOT_IN_JSON)

    def __bool__(self) -> bool:
        return self.ok

    def _answer(self) -> Tone:
        return "yes" if self.ok else "no"

    def _document(self) -> Document:
        if self.ok:
            answer = Answer("Verified", _SENTENCES[self._extent], "yes")
            if self._extent in ("held_open", "older_rules"):
                answer = replace(answer, title="Verified in part", tone="open")
        else:
            sentence = f"Not verified: {wording.count(len(self.differences), 'difference')}."
            answer = Answer("Not verified", sentence, "no")
        items = [*_first_few(self.differences), *self.notes]
        return Document([Section("verdict", "", [answer, Bullets(items)] if items else [answer])])


def verify_report(folder: files.PathLike, *, inputs: files.PathLike | None = None) -> Verification:
    """Check that a published report is unchanged, and that its inputs still give its result.

    The files and inputs are checked against their hashes. The result is computed again under today's rules, and
    must agree to a relative 1e-9. Where the report names older rules, what differs is a note. So is a new finding.
    No notebook is run.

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
    recorded = manifest.read(place)
    kind = KINDS[checks.choice("The manifest's kind", recorded["kind"], KINDS)]
    differences = [
        f"{name} is missing, or was changed."
        if name in recorded["files"]
        else f"The manifest has no hash of {name}."
        for name in manifest.altered_files(place, recorded)
    ]
    found = {}
    for each in recorded["inputs"]:
        name = each["path"]
        path, is_same = _find(place / files.local_path(name), each["sha256"], inputs)
        if not path.exists():
            differences.append(f"The input {name} is missing. Say where it is with inputs= or --inputs.")
            continue
        found[name] = str(path)
        if not is_same:
            differences.append(f"The input {name} has changed.")
    check = _Check()
    if len(found) == len(recorded["inputs"]):
        try:
            check = _check_result(place, recorded, kind, found)
            differences += check.differences
        except SavingsKitError as error:
            differences.append(f"The result cannot be checked: {error}")
    notes = [
        f"It was made with {name} {recorded['versions'][name]}, and checked with {version}."
        for name, version in manifest.versions(recorded["parameters"]).items()
        if recorded["versions"].get(name, version) != version
    ]
    return Verification(not differences, tuple(differences), (*check.notes, *notes), check.extent)


def _first_few(sentences: Sequence[str]) -> list[str]:
    more = len(sentences) - _MOST_SHOWN
    return [*sentences[:_MOST_SHOWN], f"And {more:,} more."] if more > 0 else list(sentences)


def _check_result(place: Path, recorded: Mapping[str, Any], kind: Kind, found: Mapping[str, str]) -> _Check:
    stored = json_text.read_document(place / manifest.RESULT)
    if not isinstance(stored, dict) or "format" not in stored:
        return _Check(differences=[f"{manifest.RESULT} holds no result."])
    is_older = rule_versions.are_older(recorded.get("rule_versions", {}))
    try:
        check = _sorted_out(_recomputed(recorded, stored, kind, found), is_older=is_older)
    except SavingsKitError as error:
        if not is_older:
            raise
        check = _Check("older_rules", notes=[f"The report names older rules, and today's refuse it: {error}"])
    if check.extent == "reproduced":
        return check
    # What was not reproduced is taken on the manifest's word, so the manifest must be as it was written.
    return replace(check, differences=[*check.differences, *_signs_of_editing(place, recorded)])


def _sorted_out(found: Differences, *, is_older: bool) -> _Check:
    """Which of the things that differ are faults of the report, and which are notes."""
    notes = [*found.new_findings, *found.held_open]
    if found.figures and is_older:
        corrected = [f"Under today's rules, which are newer, {text}" for text in found.figures]
        return _Check("older_rules", notes=[*_first_few(corrected), *notes])
    if found.held_open:
        return _Check("held_open", found.figures, notes)
    return _Check("new_findings" if notes else "reproduced", found.figures, notes)


def _recomputed(
    recorded: Mapping[str, Any], stored: Mapping[str, Any], kind: Kind, found: Mapping[str, str]
) -> Differences:
    with tempfile.TemporaryDirectory() as scratch, clock.held_at(recorded["made_at"]):
        parameters = with_paths(
            recorded["parameters"], lambda name: found.get(name) or _as_matched(name, found, Path(scratch))
        )
        result, figures = kind.recompute(kind, parameters, stored)
        again = {"answer": tone_of(result), "seed": kind.seed(figures, parameters)}
    said = {name: recorded.get(name) for name in again}
    return Differences({**stored, "manifest": said}, {**figures, "manifest": again})


def _signs_of_editing(place: Path, recorded: Mapping[str, Any]) -> list[str]:
    signs = []
    if not key.is_intact(recorded):
        signs.append("The manifest was changed: it does not match its own key.")
    if history.result_hashes(place, recorded) - {recorded["files"].get(manifest.RESULT)}:
        signs.append(f"{manifest.RESULT} is not the one that {history.NAME} recorded.")
    return signs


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
