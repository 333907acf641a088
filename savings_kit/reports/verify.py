"""Recompute a published report's result, and say what differs."""

import glob
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from savings_kit import checks, rule_versions, schema, wording
from savings_kit.errors import SavingsKitError
from savings_kit.io import files
from savings_kit.io.patterns import Pattern
from savings_kit.io.tables import json_text
from savings_kit.reports import manifest
from savings_kit.reports.inputs import digest, digest_of, with_paths
from savings_kit.reports.kinds import KINDS, Kind
from savings_kit.results import Result, Tone
from savings_kit.stats.arrays import ROUNDING
from savings_kit.views.document import Answer, Bullets, Document, Section

_PROSE = ("text", "assumptions", "cost_source", "pass_rate_source")  # a later release may word these better
_NOISE = 1e-15  # a figure that should be zero has no scale of its own
_MOST_SHOWN = 20
_LABELS = re.compile(r"manifest\.answer |outcome |claim\.is_overstated |(\S+\.)?findings\b")


@dataclass(frozen=True, repr=False)
class Verification(Result):
    """Whether a report is what its inputs give, as `verify_report` returns it. In an ``if``, it counts as `ok`.

    Attributes:
        ok: Whether the files and the inputs are unchanged, and the result was reproduced.
        differences: A sentence for each thing that is missing, was changed, or came out differently.
        notes: A sentence for each difference that does no harm, such as another version of a library.
    """

    _FORMAT = ("savings-kit/verification", 1)

    ok: bool
    differences: tuple[str, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.ok

    def _answer(self) -> Tone:
        return "yes" if self.ok else "no"

    def _document(self) -> Document:
        title = "Verified" if self.ok else "Not verified"
        why = (
            "the inputs and files are unchanged, and the result is reproduced"
            if self.ok
            else wording.count(len(self.differences), "difference")
        )
        more = len(self.differences) - _MOST_SHOWN
        items = [*self.differences[:_MOST_SHOWN], *[f"And {more:,} more."] * (more > 0), *self.notes]
        blocks = [Answer(title, f"{title}: {why}.", self._answer())]
        return Document([Section("verdict", "", [*blocks, Bullets(items)] if items else blocks)])


def verify_report(folder: files.PathLike, *, inputs: files.PathLike | None = None) -> Verification:
    """Check that a published report is unchanged, and that its inputs still give its result.

    The files and inputs are checked against their hashes. The result is computed again, and must agree to a
    relative 1e-9. No notebook is run.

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
    relabelled: list[str] = []
    if len(found) == len(recorded["inputs"]):
        try:
            figures, relabelled = _recomputed(place, recorded, kind, found)
            differences += figures
        except SavingsKitError as error:
            differences.append(f"The result cannot be checked: {error}")
    notes = [
        f"It was made with {name} {recorded['versions'][name]}, and checked with {version}."
        for name, version in manifest.versions(recorded["parameters"]).items()
        if recorded["versions"].get(name, version) != version
    ]
    return Verification(not differences, tuple(differences), (*relabelled, *notes))


def _recomputed(
    place: Path, recorded: Mapping[str, Any], kind: Kind, found: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """The differences from a result made under the report's own rules, and what today's rules say otherwise."""
    versions, stored = recorded.get("rule_versions", {}), json_text.read_document(place / manifest.RESULT)
    with tempfile.TemporaryDirectory() as scratch:
        parameters = with_paths(
            recorded["parameters"], lambda name: found.get(name) or _as_matched(name, found, Path(scratch))
        )

        def compared() -> list[str]:
            result = kind.result(parameters)
            figures = result.to_dict()
            again = {"answer": result._answer(), "seed": kind.seed(figures, parameters)}
            about_manifest = _differences(
                "manifest", {name: recorded.get(name) for name in again}, again, 0.0
            )
            return [*about_manifest, *_differences("", stored, figures, 0.0)]

        with rule_versions.as_of(versions):
            then = compared()
        if versions == rule_versions.CURRENT:
            return then, []
        try:
            now = compared()
        except SavingsKitError as error:
            now = [f"Today's rules refuse these inputs: {error}"]
    # An edited result.json is caught by its hash, so a label that differs is one that was corrected since.
    differences = [text for text in then if not _LABELS.match(text)]
    corrected = [text for text in now if text not in differences][:_MOST_SHOWN]
    return differences, [f"Under a rule that was corrected since: {text}" for text in corrected]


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


def _differences(key: str, stored: Any, now: Any, scale: float) -> Iterator[str]:
    """Keys that only the new result has were added by a later release."""
    if isinstance(stored, Mapping) and isinstance(now, Mapping):
        ends = [abs(end) for name in ("value", "low", "high") if isinstance(end := now.get(name), float)]
        for name, value in stored.items():
            if name not in _PROSE or not isinstance(value, str):
                yield from _differences(
                    f"{key}.{name}".lstrip("."), value, now.get(name), max(ends, default=0.0)
                )
    elif isinstance(stored, list) and isinstance(now, list):
        if len(stored) != len(now):
            yield f"{key} has {wording.count(len(stored), 'item')} in the report, and {len(now):,} now."
            return
        for at, (before, after) in enumerate(zip(stored, now, strict=True)):
            yield from _differences(f"{key}[{at}]", before, after, 0.0)
    elif stored != now and not (
        isinstance(stored, float)
        and isinstance(now, float)
        and abs(stored - now) <= max(ROUNDING * max(abs(now), scale), _NOISE)
    ):
        yield f"{key or 'The result'} is {stored!r:.80} in the report, and {now!r:.80} now."
