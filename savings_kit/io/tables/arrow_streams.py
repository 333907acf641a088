"""Any Arrow stream as a source: a Polars DataFrame, an Arrow table, a DuckDB relation, an ADBC cursor."""

import itertools
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from savings_kit.errors import InputError
from savings_kit.io.tables.table import is_list, is_text

LABEL = "the Arrow stream"
_GLANCE = 100  # rows
_ONLY_ONCE = "A cursor or a reader can be read only once, so run its query again."


def is_stream(source: object) -> bool:
    """pandas has its own reader, and a single column, which has a `dtype`, may be a list of paths."""
    kind = type(source)
    if isinstance(source, pd.DataFrame) or hasattr(kind, "dtype"):
        return False
    return kind is Stream or hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "fetch_arrow")


class Stream:
    """Reads its source once. What it has given is kept in a nameless temporary file, so that it can give it again."""

    def __init__(self, source: Any) -> None:
        batches = _batches(source)
        first = next(batches)
        self._batches = itertools.chain([first], batches)
        self._glance = _plain_table([first.slice(0, _GLANCE)])
        self.fields = self._glance.schema
        self._pieces: Iterator[pa.Table] | None = None
        self._positions: list[int] = []
        self._kept: list[tuple[int, int]] = []  # where each piece starts in the file, and its size
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the stream does
        weakref.finalize(self, self._file.close)

    def columns_with(self, test: Callable[[str, object], bool]) -> set[str]:
        """The columns whose name and any of whose first values pass the test."""
        named = zip(self._glance.column_names, self._glance.columns, strict=True)
        return {
            name
            for name, column in named
            if any(test(name, value) for value in (column.to_pylist() if is_text(column.type) else [None]))
        }

    def whole(self) -> pa.Table:
        """With every column, in place of `pieces`."""
        assert self._pieces is None
        return _plain_table(list(self._batches))

    def pieces(self, positions: Sequence[int], rows: int) -> Iterator[pa.Table]:
        """These columns, about so many rows at a time. The other columns are never kept."""
        if self._pieces is None:
            self._positions, self._pieces = list(positions), _pieces(self._batches, positions, rows)
        if not set(positions) <= set(self._positions):
            raise InputError(
                f"Other columns of {LABEL} are needed than were read. Give its rows as a DataFrame."
            )
        chosen = [self._positions.index(position) for position in positions]
        for start, size in list(self._kept):
            self._file.seek(start)
            yield pa.ipc.open_stream(self._file.read(size)).read_all().select(chosen)
        for piece in self._pieces:
            self._keep(piece)
            yield piece.select(chosen)

    def _keep(self, piece: pa.Table) -> None:
        try:
            start = self._file.seek(0, 2)
            with pa.ipc.new_stream(self._file, piece.schema) as writer:
                writer.write_table(piece)
            self._kept.append((start, self._file.tell() - start))
        except OSError as error:
            raise InputError(
                f"There is no room for {LABEL} in {tempfile.gettempdir()} ({error.strerror or error}). Make room, or "
                "set TMPDIR to another folder."
            ) from None


def opened(source: Any) -> Stream:
    return source if isinstance(source, Stream) else Stream(source)


def as_frame(source: Any) -> Any:
    """A stream whole, for the readers that hold all of their rows anyway. Any other source is left as it is."""
    if not is_stream(source):
        return source
    table = opened(source).whole()
    columns = [_as_series(column) for column in table.columns]
    return pd.concat(columns, axis=1).set_axis(table.column_names, axis=1)


def _as_series(column: pa.ChunkedArray) -> "pd.Series[Any]":
    """NumPy's types would turn whole numbers beside a blank into floats, and round a long ID."""
    if pa.types.is_nested(column.type) or (pa.types.is_integer(column.type) and column.null_count):
        return pd.Series(column.to_pylist(), dtype=object)
    series: pd.Series[Any] = column.to_pandas()
    return series


def _reader_of(source: Any) -> pa.RecordBatchReader:
    """An ADBC cursor hands its stream over by `fetch_arrow`, which refuses if any row was fetched before."""
    try:
        stream = source if hasattr(type(source), "__arrow_c_stream__") else source.fetch_arrow()
        return pa.RecordBatchReader.from_stream(stream)
    except Exception as error:  # each library has errors of its own
        raise InputError(
            f"The {type(source).__name__} gave no table of rows ({type(error).__name__}). {_ONLY_ONCE}"
        ) from error


def _pieces(batches: Iterator[pa.RecordBatch], positions: Sequence[int], rows: int) -> Iterator[pa.Table]:
    """A source chooses the size of its batches, so small ones are joined and large ones are cut."""
    waiting: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        for start in range(0, len(batch), rows):
            waiting.append(batch.select(list(positions)).slice(start, rows))
            count += len(waiting[-1])
            if count >= rows:
                yield _plain_table(waiting)
                waiting, count = [], 0
    if waiting:
        yield _plain_table(waiting)


def _batches(source: Any) -> Iterator[pa.RecordBatch]:
    """At least one, and none that is empty."""
    reader, is_empty = _reader_of(source), True
    try:
        for batch in filter(len, reader):
            is_empty = False
            yield batch
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Reading {LABEL} failed before its end. Keep its connection open until it is read. {_ONLY_ONCE}"
        ) from error
    if is_empty:
        raise InputError(f"There are no rows in {LABEL}. Check its query. {_ONLY_ONCE}")


def _plain_table(batches: list[pa.RecordBatch]) -> pa.Table:
    table = pa.Table.from_batches(batches)
    columns = [pa.chunked_array([_plain(chunk) for chunk in column.chunks]) for column in table.columns]
    return pa.table(columns, names=table.column_names)


def _plain(array: pa.Array) -> pa.Array:
    kind = _plain_type(array.type)
    if _is_uuid(array.type):
        values = array.storage.to_pylist()
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in values], kind)
    if isinstance(array, pa.ExtensionArray):
        return _plain(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_decimal(array.type):  # by its digits, which gives the same number as a file of them would
        return array.cast(pa.large_string()).cast(kind)
    return array if array.type == kind else array.cast(kind)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """The type that a file would give. Arrow's own functions do not take all that databases and Polars use."""
    if _is_uuid(kind) or pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_decimal(kind):  # a whole one may be an ID, with more digits than a float holds
        return pa.float64() if kind.scale else pa.large_string()
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain_type(field.type)) for field in kind])
    if is_list(kind):
        return pa.large_list(_plain_type(kind.value_type))
    return kind


def _is_uuid(kind: pa.DataType) -> bool:
    return (
        "arrow.uuid" in str(getattr(kind, "extension_name", "")) or getattr(kind, "type_name", "") == "uuid"
    )
