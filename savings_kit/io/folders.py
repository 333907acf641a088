"""Which files a path, a folder or a pattern names."""

import filecmp
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from savings_kit import checks
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io import patterns
from savings_kit.io.files import PathLike, listed, local_path, paths_among, suffix, unreadable

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx")  # read from a folder
_NO_RECORDS = (".md", ".html", ".pdf", ".png", ".py", ".ipynb", ".toml", ".crc")
_UNFINISHED = "_temporary"  # where Spark and Hadoop keep a task's files until it is done
_DELTA_LOG = "_delta_log"
_VERSIONED = {
    _DELTA_LOG: "Delta Lake",
    ".hoodie": "Apache Hudi",
    "metadata/*.metadata.json": "Apache Iceberg",
}


def expand(source: PathLike) -> list[Path]:
    """A file; the tables in a folder and below it; or those that a pattern matches."""
    path = local_path(source)
    if path.is_dir():
        matches = [path]
    elif patterns.is_pattern(path) and not patterns.has_placeholders(str(path)):
        pattern = patterns.Pattern.of(path)
        matches = [pattern.root / name for name in pattern.found()]
    else:
        return [path]
    found = set()
    for match in matches:
        if match.is_dir():
            _refuse_versioned_table(match)
            found |= {member for member in _finished_files(match) if suffix(member) in SUFFIXES}
        elif match.is_file() and not is_hidden(match) and not _is_unfinished(match, path):
            if _DELTA_LOG in match.parts[:-1]:
                _refuse_versioned_table(match.parent)
            found.add(match)
    if not found:
        raise InputError(
            f"{source}: no file to read is there. Check the path; a folder needs {', '.join(SUFFIXES)} files."
        )
    return sorted(found)


def _is_unfinished(file: Path, given: Path) -> bool:
    return file.parts.count(_UNFINISHED) > given.parts.count(_UNFINISHED)


def _finished_files(folder: Path) -> list[Path]:
    return [member for member in files_below(folder) if not _is_unfinished(member, folder)]


def _refuse_versioned_table(folder: Path) -> None:
    """Such a table keeps the files of rows that were changed or deleted. Only its log says which still count."""
    inner = {member.parent for member in files_below(folder)}
    for each in sorted({folder, *inner, *(parent for below in inner for parent in below.parents)}):
        if each != folder.parent and not each.is_relative_to(folder):
            continue
        for marker, kind in _VERSIONED.items():
            if any(each.glob(marker)):
                raise InputError(
                    f"{each}: this is a table of {kind}, whose files may hold rows that were since changed or "
                    "deleted. Read it with that tool, and give the DataFrame or an export of it."
                )


def passed_over(source: Any) -> list[Finding]:
    """Names the files of a folder that `expand` leaves out, but for markers such as _SUCCESS, and for documents."""
    names = [
        member.name
        for folder in filter(Path.is_dir, paths_among(listed(source)))
        for member in _finished_files(folder)
        if suffix(member) not in (*SUFFIXES, *_NO_RECORDS) and not member.name.startswith("_")
    ]
    text = (
        f"Some files of the folder were not read, by the ending of their names: {checks.listing(names, most=5)}. If "
        "they hold records, give a pattern that matches them, such as FOLDER/*."
    )
    return [Finding("files_not_read", text)] if names else []


def is_hidden(path: Path) -> bool:
    """Such as .DS_Store, or the lock file of an open workbook."""
    return path.name.startswith((".", "~$"))


def members(folder: Path) -> list[Path]:
    try:
        return sorted(member for member in folder.iterdir() if not is_hidden(member))
    except OSError as error:
        raise unreadable(folder, error) from None


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """In order, through links too, and without what is hidden."""
    if (real := folder.resolve()) in above:
        return
    for member in members(folder):
        yield from files_below(member, (*above, real)) if member.is_dir() else [member]


def refuse_same_file(paths: Iterable[Path], *, or_copy: bool) -> None:
    by_size: dict[int, list[Path]] = {}
    for path in filter(Path.exists, paths):
        alike = by_size.setdefault(path.stat().st_size, [])
        for other in alike:
            if other.samefile(path) or (or_copy and filecmp.cmp(other, path, shallow=False)):
                raise ConfigurationError(
                    f"{other} and {path} are the same file, so all of its rows would be counted twice. Give it once."
                )
        alike.append(path)
