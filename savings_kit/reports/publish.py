"""Put a finished report in its place, so that a reader finds the old one or the new one, whole."""

import ctypes
import os
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from savings_kit.errors import ConfigurationError
from savings_kit.io import files
from savings_kit.reports import inputs, manifest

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
        if there := manifest.read_if_there(folder):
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
                for name in sorted(
                    contents, key=lambda name: name != manifest.NAME
                ):  # it marks the rest as ours
                    (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return True


def _save_edits(folder: Path, there: Mapping[str, Any]) -> None:
    # Where the hashes were edited too, any file may hold the edit.
    for name in manifest.altered_files(folder, there) if manifest.is_intact(there) else manifest.FILES:
        if (path := folder / name).is_file():
            kept = folder.with_name(f"{folder.name}.edited") / f"{inputs.digest(path)[:8]}-{path.name}"
            kept.parent.mkdir(exist_ok=True)
            shutil.copy2(path, kept)


def _ours(folder: Path) -> set[str]:
    there = manifest.read_if_there(folder)
    return {manifest.NAME, *there["files"]} if there else set()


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
