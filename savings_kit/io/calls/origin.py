"""Whose calls a source holds, for those who stream a plain table and give a tool's log to its reader."""

from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from savings_kit.io import files
from savings_kit.io.calls import records
from savings_kit.io.streamed import Reading
from savings_kit.io.tables import arrow_streams, chunks

TABLES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx")


class Origin(NamedTuple):
    reader: ModuleType | None  # None for plain records
    is_page: bool = False  # of an API's replies


def of_file(path: Path, reading: Reading) -> Origin:
    sheet = reading.options.get("sheet")
    if files.suffix(path) in TABLES:
        header = chunks.header_of(path, reading.schema, reading.columns, sheet)
        return Origin(records.reader_of_columns(header))
    opened = records.open_calls(path, reading.columns, sheet)
    if isinstance(opened, records.Records):
        return Origin(opened.reader, opened.page is not None)
    return Origin(None)


def of_frame(source: Any) -> ModuleType | None:
    """For an opened stream, or a DataFrame of pandas or of Dask."""
    header = (
        source.fields.names if isinstance(source, arrow_streams.Stream) else getattr(source, "columns", ())
    )
    return records.reader_of_columns(header)


def whole(source: Any) -> Any:
    return source.compute() if hasattr(source, "to_delayed") else arrow_streams.as_frame(source)
