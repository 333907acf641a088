"""manifest.json: all that is needed to make a report's result again."""

import ctypes
import json
import os
import platform
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from savings_kit import __version__, checks
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.prices.apply import GENAI_PRICES
from savings_kit.reports import inputs
from savings_kit.reports.kinds import Kind
from savings_kit.results import Gated, document_of, window_of
from savings_kit.stored import upgrade
from savings_kit.tables import files
from savings_kit.tables.documents import read_document

FILES = ("manifest.json", "result.json", "report.html", "report.ipynb", "summary.md")
NAME, RESULT, PAGE, NOTEBOOK, SUMMARY = FILES
RUNS = "runs.json"  # there only if the runs were given in memory
FORMAT, FORMAT_VERSION = "savings-kit/manifest", 2

_LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "duckdb", "matplotlib", "papermill", "nbconvert")
_ASKED = ("kind", "title", "parameters", "inputs", "template", "versions")
_FIELDS = {"kind": str, "parameters": dict, "inputs": list, "files": dict, "versions": dict, "made_at": str}


def versions(parameters: Mapping[str, Any]) -> dict[str, str]:
    names = _LIBRARIES + (GENAI_PRICES,) * (parameters.get("prices") == GENAI_PRICES)
    found = {"python": platform.python_version(), "savings-kit": __version__}
    for name in names:
        found[name] = next((each.version for each in metadata.distributions(name=name)), "not installed")
    return found


def is_of_this_release(manifest: Mapping[str, Any]) -> bool:
    return bool(manifest["versions"].get("savings-kit") == __version__)


def outcome(kind: Kind, result: Gated, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Give the fields that follow from the result."""
    answer, impasse = document_of(result).answer, result.answer.lasting_blocker
    return {
        "seed": kind.seed(result.to_dict(), parameters),
        "answer": result.answer.gate,
        "impasse": impasse.name.lower() if impasse else None,
        "first_screen": {
            "heading": answer.title,
            "tone": answer.tone,
            "lines": dict(answer.lines),
            "doubts": [doubt.without_cure for doubt in answer.doubts],
        },
        "window": window_of(result),
    }


def request_key(manifest: Mapping[str, Any]) -> str:
    """Hash what was asked, which decides whether a report must be made again."""
    return _hash({name: manifest.get(name) for name in _ASKED})


def with_key(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Set the key to the hash of every other field."""
    if upgrade.is_old_manifest(manifest):
        return dict(manifest)
    return {**manifest, "key": _hash({**manifest, "key": None})}


def is_intact(manifest: Mapping[str, Any]) -> bool:
    """Say whether a manifest still gives its own key."""
    if upgrade.is_old_manifest(manifest):  # an archived copy kept the key of its original
        original = with_paths(manifest, lambda path: path.removeprefix("../../"))
        return manifest.get("key") in (*upgrade.old_keys(manifest), *upgrade.old_keys(original))
    return bool(manifest.get("key") == with_key(manifest)["key"])


def footer(manifest: Mapping[str, Any]) -> str:
    """Give the page's last line, whose fingerprint ties the page to the manifest and to every other file."""
    names = [Path(path).name for path in inputs.paths_in(manifest["parameters"])]
    text = f"Made on {manifest['made_at'][:10]} by savings_kit {manifest['versions']['savings-kit']}"
    text += f", from {checks.listing(names, most=5)}." if names else "."
    if upgrade.is_old_manifest(manifest):
        return text
    rest = with_paths(manifest, lambda path: path.replace("../", ""))  # an archived copy lies deeper
    rest |= {"key": None, "files": manifest["files"] | {PAGE: None}}
    return f"{text} Fingerprint {_hash(rest)[:16]}."


def with_paths(manifest: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    return {
        **manifest,
        "parameters": inputs.with_paths(manifest["parameters"], change),
        "inputs": [each | {"path": change(each["path"])} for each in manifest["inputs"]],
    }


def _hash(fields: Mapping[str, Any]) -> str:
    return inputs.digest_of(json.dumps(fields, sort_keys=True).encode())


def read(folder: Path) -> dict[str, Any]:
    path = folder / NAME
    manifest = read_document(path)
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{path}: this is not the manifest of a report. Give the folder that holds {PAGE}.")
    files.check_version(manifest.get("format_version"), FORMAT_VERSION, str(path))
    if not _is_whole(manifest):
        raise InputError(f"{path}: the manifest is damaged. Copy it again.")
    return manifest


def _is_whole(manifest: Mapping[str, Any]) -> bool:
    return all(isinstance(manifest.get(name), kind) for name, kind in _FIELDS.items()) and all(
        isinstance(each, dict) and isinstance(each.get("path"), str) and "sha256" in each
        for each in manifest["inputs"]
    )


def read_if_there(folder: Path) -> dict[str, Any] | None:
    try:
        return read(folder)
    except InputError:
        return None


def is_unchanged(folder: Path, manifest: Mapping[str, Any]) -> bool:
    return is_intact(manifest) and not altered_files(folder, manifest)


def altered_files(folder: Path, manifest: Mapping[str, Any]) -> list[str]:
    """A file that every report has, and whose hash the manifest lacks, cannot be vouched for."""
    hashes = dict.fromkeys(FILES[1:]) | manifest["files"]
    return [
        name
        for name, digest in hashes.items()
        if not (folder / name).is_file() or inputs.digest(folder / name) != digest
    ]


_AT_FDCWD, _EXCHANGE = -100, 2


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Wait until no other process writes `path`. A failure to write, in the block too, becomes our own error."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock((path.parent if os.access(path.parent, os.W_OK) else path) / f".{path.name}.lock"):
            yield
    except OSError as error:
        raise files.unwritable(path, error) from None


def refuse_foreign(folder: Path, names: Collection[str]) -> None:
    """Refuse to write over a file that no report put there."""
    if folder.exists() and not folder.is_dir():
        raise ConfigurationError(f"{folder} is a file, and a report needs a folder. Choose another output.")
    if any((folder / name).exists() for name in names):
        with lock(folder):
            ours = _ours(folder)
            if foreign := [name for name in names if (folder / name).exists() and name not in ours]:
                raise ConfigurationError(
                    f"{folder / foreign[0]} is not listed in a manifest that this release reads, so it is left "
                    "alone. Remove it, or choose another output."
                )


def publish(
    folder: Path, contents: Mapping[str, bytes], keep: Collection[Path] = (), began: datetime | None = None
) -> bool:
    """A folder that holds only a report is replaced in one step. One that is shared with other files, or in use
    as the working folder, cannot be: there each file is replaced in one step, once all are written.

    False if a report that `began` later is already there."""
    folder = folder.resolve()
    with lock(folder):
        if there := read_if_there(folder):
            if began and began.isoformat() < there["made_at"] <= datetime.now(UTC).isoformat():
                return False
            _save_edits(folder, there)
        beside, inside = folder.parent / f".{folder.name}.partial", folder / ".report.partial"
        for left in (beside, inside):  # by a run that was killed
            shutil.rmtree(left, ignore_errors=True)
        whole = _is_replaceable(folder) and not any(path.resolve().is_relative_to(folder) for path in keep)
        staging = beside if whole else inside
        staging.mkdir()
        try:
            for name, data in contents.items():
                files.write_durably(staging / name, data, replacing=folder / name)
            if not (whole and _swap(staging, folder)):
                for name in sorted(contents, key=lambda name: name != NAME):  # it marks the rest as ours
                    (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return True


def _save_edits(folder: Path, there: Mapping[str, Any]) -> None:
    # Where the hashes were edited too, any file may hold the edit.
    for name in altered_files(folder, there) if is_intact(there) else FILES:
        if (path := folder / name).is_file():
            kept = folder.with_name(f"{folder.name}.edited") / f"{inputs.digest(path)[:8]}-{path.name}"
            kept.parent.mkdir(exist_ok=True)
            shutil.copy2(path, kept)


def _ours(folder: Path) -> set[str]:
    there = read_if_there(folder)
    return {NAME, *there["files"]} if there else set()


def _is_replaceable(folder: Path) -> bool:
    if not folder.exists():
        return True
    is_ours = {path.name for path in folder.iterdir()} <= _ours(folder)
    return (
        is_ours and folder != Path.cwd() and not os.path.ismount(folder) and os.access(folder.parent, os.W_OK)
    )


def _swap(staging: Path, folder: Path) -> bool:
    """Exchange two folders in one step. False where the system cannot."""
    if not folder.exists():
        staging.rename(folder)
        return True
    if sys.platform not in ("linux", "darwin"):
        return False
    shutil.copymode(folder, staging)
    system, new, old = ctypes.CDLL(None), os.fsencode(staging), os.fsencode(folder)
    if hasattr(system, "renameat2"):
        return bool(system.renameat2(_AT_FDCWD, new, _AT_FDCWD, old, _EXCHANGE) == 0)
    return hasattr(system, "renamex_np") and system.renamex_np(new, old, _EXCHANGE) == 0
