"""A database's address or file, given where a table is wanted. An address may hold a password, so none is quoted."""

import re
from pathlib import Path

from savings_kit.errors import InputError

_RECIPE = (
    "Run a query, and give its cursor or relation in Python, or save its rows as CSV or Parquet. "
    'See "A database" in docs/inputs.md.'
)
_URL = re.compile(r"(?:jdbc:)?([a-z][a-z0-9+_-]{1,30}):/", re.IGNORECASE)  # a Path keeps only one slash
_SETTINGS = re.compile(r"(?:^|[\s;?&])(?:password|pwd|dbname)\s*=", re.IGNORECASE)
_OF_FILES = ("http", "https", "ftp", "file", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hdfs")
_MARKS = {  # where each stands in the file
    "a SQLite database": (0, b"SQLite format 3\0"),
    "a DuckDB database": (8, b"DUCK"),
    "a dump of PostgreSQL": (0, b"PGDMP"),
}


def refuse_address(given: str) -> None:
    url = _URL.match(given)
    if not (url or _SETTINGS.search(given)) or _is_on_disk(given):
        return
    if url and url[1].lower() in _OF_FILES:
        raise InputError(f"A URL ({url[1]}) was given, and only local files are used. Give the path of one.")
    raise InputError(f"A database's address was given, and savings_kit connects to none. {_RECIPE}")


def _is_on_disk(given: str) -> bool:
    """A folder may have such a name, as a partition dbname=shop has."""
    try:
        return any(each.exists() for each in [Path(given), *Path(given).parents[:-1]])
    except (OSError, ValueError):
        return False


def refuse_file(path: Path, start: bytes) -> None:
    """Each kind has a zero among its first bytes, which tells it from text that happens to have its mark."""
    for kind, (at, mark) in _MARKS.items():
        if start[at:].startswith(mark) and b"\0" in start[:20]:
            raise InputError(f"{path}: this is {kind}, and no table. {_RECIPE}")
