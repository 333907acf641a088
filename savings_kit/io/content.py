"""Open a file by what it holds: a table, or JSON documents."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from savings_kit.errors import InputError
from savings_kit.io import binary, delimited, files
from savings_kit.io.table import Score, Table, from_records
from savings_kit.schema import plain_name


@dataclass(frozen=True)
class Json:
    source: str
    documents: list[Any]
    lines: list[int]

    def table(self, key: str) -> Table:
        """The records: those of a list, of the list under `key`, or one a line."""
        if len(self.documents) == 1:
            only = self.documents[0]
            records = only if isinstance(only, list) else list_under(only, key, "data", "records", "rows")
            if records is not None:
                return from_records(records, self.source)
        return from_records(self.documents, self.source, self.lines)


def list_under(document: Any, *keys: str) -> list[Any] | None:
    if not isinstance(document, dict):
        return None
    lists = {plain_name(key): value for key, value in document.items() if isinstance(value, list)}
    return next((lists[key] for key in keys if key in lists), None)


def read_json(text: str, source: str) -> Json:
    parsed = files.parse_json(text, source)
    return Json(source, [document for _, document in parsed], [line for line, _ in parsed])


def open_content(path: Path, score: Score, sheet: str | None = None) -> Table | Json:
    data = files.read_bytes(path)
    if data.startswith(binary.PARQUET_MAGIC):
        return binary.read_parquet(data, path)
    if data.startswith(binary.ZIP_MAGIC):
        return binary.read_workbook(data, path, score, sheet)
    if data.startswith(binary.OLD_EXCEL_MAGIC):
        raise InputError(f"{path}: an old or password-protected Excel file. Save it as .xlsx or CSV.")
    text = files.decode(data, str(path))
    if files.looks_like_json(text, path):
        return read_json(text, str(path))
    return delimited.read_delimited(text, str(path), score)
