"""A table as it was found, before any cell is interpreted, and the ways to make one from memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd
import pyarrow as pa

from savings_kit.errors import InputError
from savings_kit.results import Finding

Score = Callable[[Sequence[str]], int]  # how much a row of cells looks like the header
MAX_PREAMBLE_LINES = 500


@dataclass(frozen=True)
class Table:
    source: str
    header: Sequence[str]
    column: Callable[[int], pa.Array]  # by position; converted only when asked for. Text may be a dictionary
    labels: Sequence[Any] | pd.Index  # what the user calls each row
    unit: str = "row"
    preamble: Sequence[str] = ()  # the lines above the header
    separator: str | None = None  # None where cells come with their types
    objects: Callable[[int], list[Any]] | None = None  # a column as it was given, where cells can be nested
    findings: Sequence[Finding] = ()  # about the file as a whole

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.labels[row]}"


def to_arrow(values: Any) -> pa.Array:
    """A column in its own type, or as text where it mixes types."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        array = pa.array([_as_text(value) for value in values], pa.string())
    return plain_array(array)


def plain_array(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_coded_text(array: pa.Array | pa.ChunkedArray) -> bool:
    return isinstance(array, pa.DictionaryArray) and is_text(array.type.value_type)


def _as_text(value: Any) -> str | None:
    if isinstance(value, dict | list | tuple):
        return "(a list or an object)"
    return None if pd.isna(value) else str(value).encode(errors="replace").decode()


def columns_in(frame: pd.DataFrame) -> Iterator["pd.Series[Any]"]:
    """Far faster than taking each from `frame`, which looks it up and makes a deep copy of `attrs` for it."""
    return (column for _, column in pd.DataFrame(frame).items())


def from_frame(frame: pd.DataFrame, source: str) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    header = [str(name) for name in frame.columns]

    columns = list(columns_in(frame))

    def objects(position: int) -> list[Any]:
        column = columns[position].astype(object)
        return list(column.where(column.notna(), None))

    return Table(
        source, header, cache(lambda position: to_arrow(columns[position])), frame.index, objects=objects
    )


def from_records(records: Sequence[Any], source: str, lines: Sequence[int] | None = None) -> Table:
    labels, unit = (range(1, len(records) + 1), "record") if lines is None else (lines, "line")
    for label, record in zip(labels, records, strict=True):
        if not isinstance(record, dict):
            raise InputError(f"{source}, {unit} {label}: each record must be an object with named fields.")
    keys = list(dict.fromkeys(key for record in records for key in record))

    def objects(position: int) -> list[Any]:
        return [record.get(keys[position]) for record in records]

    return Table(
        source, list(map(str, keys)), lambda at: to_arrow(objects(at)), labels, unit, objects=objects
    )


def no_header(source: str) -> InputError:
    return InputError(
        f"{source}: no header row with a known column name is in the first {MAX_PREAMBLE_LINES} lines. "
        "If the file was cut short, export it again. Otherwise add a header, or name its columns with "
        'columns={"ours": "theirs"} or --column ours=theirs.'
    )
