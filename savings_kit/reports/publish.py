"""Put a finished report in its place, so that a reader finds the old one or the new one, whole."""

import ctypes
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from savings_kit.io import files

MANIFEST = "manifest.json"
REPORT_FILES = frozenset(
    {"report.ipynb", "report.html", "result.json", "summary.md", "runs.json", "usage.parquet", MANIFEST}
)

_AT_FDCWD, _EXCHANGE = -100, 2


def publish(folder: Path, contents: Mapping[str, bytes]) -> None:
    """A folder that holds only a report is replaced in one step. One that is shared with other files, or in use
    as the working folder, cannot be: there each file is replaced in one step, once all are written."""
    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        whole = _is_replaceable(folder)
        staging = folder.parent / f".{folder.name}.partial" if whole else folder / ".report.partial"
        with FileLock(staging.with_suffix(".lock")):
            shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
            staging.mkdir()
            try:
                for name, data in contents.items():
                    files.write_durably(staging / name, data)
                if not (whole and _swap(staging, folder)):
                    for name in sorted(contents, key=lambda name: name == MANIFEST):
                        (staging / name).replace(folder / name)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise files.unwritable(folder, error) from None


def _is_replaceable(folder: Path) -> bool:
    if not folder.exists():
        return True
    names = {path.name for path in folder.iterdir()}
    ours = not names or (MANIFEST in names and names <= REPORT_FILES)
    return ours and folder != Path.cwd() and not os.path.ismount(folder) and os.access(folder.parent, os.W_OK)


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
