"""Open a file by what it holds: a table, or JSON or YAML documents."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io import files
from savings_kit.io.tables import binary, delimited, json_text, yaml_text
from savings_kit.io.tables.table import Score, Table, from_frame, from_records
from savings_kit.schema import Columns, Schema, plain_name


@dataclass(frozen=True)
class Json:
    source: str
    documents: list[Any]
    lines: list[int]
    findings: Sequence[Finding] = ()

    def table(self, key: str) -> Table:
        """The records: those of a list, of the list under `key`, or one a line."""
        if len(self.documents) == 1:
            only = self.documents[0]
            records = only if isinstance(only, list) else list_under(only, key, "data", "records", "rows")
            if records is not None:
                return replace(from_records(records, self.source), findings=self.findings)
        return replace(from_records(self.documents, self.source, self.lines), findings=self.findings)


def list_under(document: Any, *keys: str) -> list[Any] | None:
    if not isinstance(document, dict):
        return None
    lists = {plain_name(str(key)): value for key, value in document.items() if isinstance(value, list)}
    return next((lists[key] for key in keys if key in lists), None)


def read_json(text: str, source: str) -> Json:
    parsed = json_text.parse_json(text, source)
    return Json(source, [document for _, document in parsed], [line for line, _ in parsed])


def open_content(
    path: Path, score: Score, sheet: str | None = None, check: Callable[[str, str], None] | None = None
) -> Table | Json:
    """`check` sees delimited text and its source first, and may refuse it."""
    data = files.read_bytes(path)
    if data.startswith(binary.PARQUET_MAGIC):
        return binary.read_parquet(data, path)
    if data.startswith(binary.ZIP_MAGIC):
        return binary.read_workbook(data, path, score, sheet)
    if data.startswith(binary.OLD_EXCEL_MAGIC):
        raise InputError(f"{path}: an old or password-protected Excel file. Save it as .xlsx or CSV.")
    text, findings = files.decode(data, str(path))
    if yaml_text.looks_like_yaml(text, path):
        documents = yaml_text.parse_yaml(text, str(path))
        return Json(str(path), documents, list(range(1, len(documents) + 1)), findings)
    if json_text.looks_like_json(text, path):
        return replace(read_json(text, str(path)), findings=findings)
    if check:
        check(text, str(path))
    return replace(delimited.read_delimited(text, str(path), score), findings=findings)


def open_table(source: object, schema: Schema, columns: Columns, sheet: str | None = None) -> Table:
    """A plain table of this kind, from a file, a DataFrame or a list of records."""
    if isinstance(source, pd.DataFrame):
        return from_frame(source, f"the DataFrame of {schema.what}")
    if isinstance(source, list | tuple):
        return from_records(source, f"the list of {schema.what}")
    if not isinstance(source, str | os.PathLike):
        raise ConfigurationError(
            f"The {schema.what} must be a DataFrame or a path, not {type(source).__name__}."
        )
    content = open_content(files.local_path(source), lambda cells: schema.recognised(cells, columns), sheet)
    return content.table(schema.what) if isinstance(content, Json) else content
