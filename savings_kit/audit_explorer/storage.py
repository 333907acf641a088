"""What the explorer writes beside its notebook: the files that were uploaded, and the reports that were saved."""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from savings_kit.audit_explorer.runs import Runs
from savings_kit.errors import InputError
from savings_kit.io import files, folders
from savings_kit.reports.write import Report, write_report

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
    if not name or not name.isprintable() or folders.is_hidden(Path(name)) or name.startswith("."):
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
