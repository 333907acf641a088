"""Open a source by what it holds: a delimited, Parquet or Excel table, or documents."""

import csv
import io
import itertools
import os
import re
import tempfile
import uuid
import warnings
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from savings_kit import checks
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.schema import Columns, Schema, plain_name
from savings_kit.tables import files, numbers
from savings_kit.tables.documents import looks_like_json, looks_like_yaml, parse_json, parse_yaml
from savings_kit.tables.money import alone_in
from savings_kit.tables.table import (
    MAX_PREAMBLE_LINES,
    Score,
    Table,
    from_frame,
    from_records,
    is_list,
    is_text,
    no_header,
    plain_array,
    struct_positions,
    to_arrow,
)

SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 1 << 20
_SURELY_A_HEADER = 3  # known column names in one row


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    preamble: list[str]
    lines: int  # up to the end of the header
    characters: int
    padded: bool  # a space follows each separator


def find_layout(text: str, source: str, score: Score) -> Layout:
    lines = list(itertools.islice(io.StringIO(text[:_HEAD_CHARACTERS], newline=""), MAX_PREAMBLE_LINES))
    best, found = 0.0, None
    for start, line in enumerate(lines):
        remark = line.lstrip('" ').startswith("#")
        for separator in (mark for mark in SEPARATORS if mark in line):
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            try:
                cells = [cell.strip() for cell in next(reader)]
            except csv.Error:
                continue
            merit = score(cells) - remark / 2
            if merit > best and merit >= 1:
                best, found = merit, (start, start + reader.line_num, separator, cells)
        if best >= _SURELY_A_HEADER and best.is_integer():
            break
    if found is None:
        raise no_header(source, re.split(f"[{SEPARATORS}]", lines[0] if lines else ""))
    start, end, separator, header = found
    preamble = [_as_typed(line, separator) for line in lines[:start]]
    return Layout(
        separator, header, preamble, end, sum(map(len, lines[:end])), separator + " " in lines[start]
    )


def _as_typed(line: str, separator: str) -> str:
    """A line above the header, without the padding and quotes that a spreadsheet adds."""
    line = line.rstrip().rstrip(separator)
    if line.startswith('"') or f'{separator}"' in line:
        try:
            return separator.join(next(csv.reader([line], delimiter=separator))).rstrip(separator)
        except csv.Error:
            pass
    return line


def read_delimited(text: str, source: str, score: Score) -> Table:
    layout = find_layout(text, source, score)
    return read_body(text, layout, source, layout.lines + 1, start=layout.characters)


def read_body(text: str, layout: Layout, source: str, first_line: int, start: int = 0) -> Table:
    """The rows of `text` from the character `start`."""
    labels: Sequence[int]
    columns = None if layout.padded else _read_regular(text, start, layout)
    if columns is None:
        labels, columns = _read_irregular(text[start:], layout, source, first_line)
    else:
        labels = range(first_line, first_line + len(columns[0]))

    def column(position: int) -> pa.Array:
        return plain_array(columns[position])

    return Table(source, layout.header, column, labels, "row", layout.preamble, layout.separator)


def _read_regular(text: str, start: int, layout: Layout) -> list[pa.Array] | None:
    """The fast way, for one full row a line. Anything else is left to the reader that can name the fault."""
    names = [str(position) for position in range(len(layout.header))]
    data, skip = text.encode(), len(text[:start].encode())
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[skip:]),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if data.find(b'"', skip) >= 0 and (
        data.count(b'"', skip) % 2 or table.num_rows != data.count(b"\n", skip) + (data[-1:] != b"\n")
    ):
        return None
    return list(table.columns)


def _read_irregular(
    body: str, layout: Layout, source: str, first_line: int
) -> tuple[list[int], list[pa.Array]]:
    width = len(layout.header)
    named = max(position for position, name in enumerate(layout.header) if name) + 1
    labels, rows = [], []
    for line, cells in _records(body, layout.separator, source, first_line):
        filled = [cell for cell in cells if cell.strip()]
        if not filled or (len(cells) == 1 and cells[0].lstrip().startswith("#")):
            continue
        if len(cells) < named or any(cell.strip() for cell in cells[width:]):
            cure = (
                "If the file was cut short, export it again; if the row is a note, remove it."
                if len(cells) < named
                else f"Put quotes around any value that holds {layout.separator!r}."
            )
            raise InputError(
                f"{source}, row {line}: {len(cells)} cells, where the header has {named}. {cure}"
            )
        labels.append(line)
        rows.append(cells + [""] * (width - len(cells)))
    return labels, [
        pa.array([row[position] or None for row in rows], pa.string()) for position in range(width)
    ]


def _records(body: str, separator: str, source: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    # A cell may hold a transcript.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(body), 2**31 - 1)))
    reader = csv.reader(
        io.StringIO(body, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(
            f"{source}, row {line}: a quoted value does not close where its cell ends. "
            "If the file was cut short, export it again; otherwise correct the quotes."
        ) from None


PARQUET_MAGIC, ZIP_MAGIC, OLD_EXCEL_MAGIC = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_parquet(data: bytes, path: Path) -> Table:
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    except (pa.ArrowException, OSError) as error:
        raise files.unreadable(path, error) from None
    groups = (file.metadata.row_group(index) for index in range(file.num_row_groups))
    if (
        max(sum(group.total_byte_size for group in groups), 8 * file.metadata.num_rows)
        > files.MAX_UNPACKED_BYTES
    ):
        raise files.too_large(path, "unpacks to", files.MAX_UNPACKED_BYTES)
    header = file.schema_arrow.names

    def column(position: int) -> pa.Array:
        try:
            return plain_array(file.read([header[position]]).column(0))
        except (pa.ArrowException, OSError) as error:
            raise files.unreadable(path, error) from None

    structs = struct_positions(file.schema_arrow)
    return Table(str(path), header, column, range(1, file.metadata.num_rows + 1), nested=structs.copy)


def read_workbook(data: bytes, path: Path, score: Score, sheet: str | None) -> Table:
    sheets = _sheets(data, path)
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path}: there is no sheet {sheet!r}. The sheets are {checks.listing(sheets)}.")
        sheets = {sheet: sheets[sheet]}
    headers = {name: _header_row(rows, score) for name, rows in sheets.items()}
    best = max((merit for merit, _ in headers.values()), default=0)
    if best == 0:
        raise no_header(str(path), next((_texts(rows[0]) for rows in sheets.values() if rows), []))
    tables = [name for name, (merit, _) in headers.items() if merit >= min(best, 3)]
    if len(tables) > 1:
        raise InputError(
            f"{path}: the sheets {checks.listing(tables)} each hold a table. Choose one with sheet= or --sheet."
        )
    rows, start = sheets[tables[0]], headers[tables[0]][1]
    body = rows[start + 1 :]

    def column(position: int) -> pa.Array:
        return to_arrow([row[position] if position < len(row) else None for row in body])

    def refuse_formulas(position: int) -> None:
        blank = {
            at for at, row in enumerate(body, start + 2) if position >= len(row) or row[position] is None
        }
        if blank and (uncomputed := sorted(blank & _uncomputed(data, tables[0], position))):
            raise InputError(
                f"{path}, row {uncomputed[0]}, column {_texts(rows[start])[position]!r}: this is a formula with no "
                "stored value, as a program writes it. Open the workbook in Excel or LibreOffice and save it, which "
                "stores the values; or save it from there as CSV."
            )

    preamble = [",".join(_texts(row)).rstrip(",") for row in rows[:start]]
    labels = range(start + 2, len(rows) + 1)
    return Table(str(path), _texts(rows[start]), column, labels, "row", preamble, "", check=refuse_formulas)


def _sheets(data: bytes, path: Path) -> dict[str, list[tuple[Any, ...]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files.check_unpacked_size(archive, path)
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(
                    f"{path}: this archive is not an .xlsx workbook. Unpack it, or save it as CSV."
                )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which we do not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers record too small a range, which would drop rows
            return {
                sheet.title: [tuple(map(_with_unit, row)) for row in sheet.iter_rows()]
                for sheet in book.worksheets
            }
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, OSError) as error:
        raise files.unreadable(path, error) from None


def _with_unit(cell: Any) -> Any:
    """A cell's value. A number whose format shows a currency becomes text with it, as if it had been typed so."""
    if type(cell.value) not in (int, float) or not (unit := _unit_in_format(cell.number_format)):
        return cell.value
    spelled = numbers.spell(repr(cell.value))
    padding = "0" if spelled and spelled.is_ambiguous else ""  # 1.234 could be read as 1234
    return f"{cell.value!r}{padding} {unit}"


@lru_cache(maxsize=256)
def _unit_in_format(number_format: str) -> str:
    """A currency stands in brackets with its locale, as in ``[$€-407]``, or else as literal text."""
    positive = number_format.partition(";")[0]
    if tagged := re.search(r"\[\$([^\]-]+)", positive):
        return tagged[1]
    literal = re.sub(r'\[.*?\]|[_*].|General|[\\"#0?.,()]', "", positive).strip()
    unit = alone_in(literal)
    if unit.parts and unit.parts < 1:  # shown in thousands, and stored whole
        return (unit.currency or "").strip()
    return literal if unit else ""


def _uncomputed(data: bytes, sheet: str, position: int) -> set[int]:
    """The rows whose cell in this column is a formula that never gave a text, not even an empty one."""
    import openpyxl

    def rows_of_type(kind: str, *, data_only: bool) -> set[int]:
        with warnings.catch_warnings(action="ignore"):
            table = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)[sheet]
            table.reset_dimensions()
            cells = table.iter_rows(min_col=position + 1, max_col=position + 1)
            return {number for number, (cell,) in enumerate(cells, 1) if cell.data_type == kind}

    formulas = rows_of_type("f", data_only=False)
    return formulas and formulas - rows_of_type("str", data_only=True)


def _header_row(rows: list[tuple[Any, ...]], score: Score) -> tuple[int, int]:
    merits = [score(_texts(row)) for row in itertools.islice(rows, MAX_PREAMBLE_LINES)] or [0]
    return max(merits), merits.index(max(merits))


def _texts(row: tuple[Any, ...]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]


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
    parsed = parse_json(text, source)
    return Json(source, [document for _, document in parsed], [line for line, _ in parsed])


def open_content(
    path: Path, score: Score, sheet: str | None = None, check: Callable[[str, str], None] | None = None
) -> Table | Json:
    """`check` sees delimited text and its source first, and may refuse it."""
    data = files.read_bytes(path)
    if data.startswith(PARQUET_MAGIC):
        return read_parquet(data, path)
    if data.startswith(ZIP_MAGIC):
        return read_workbook(data, path, score, sheet)
    if data.startswith(OLD_EXCEL_MAGIC):
        raise InputError(f"{path}: an old or password-protected Excel file. Save it as .xlsx or CSV.")
    text, findings = files.decode(data, str(path))
    if looks_like_yaml(text, path):
        documents = parse_yaml(text, str(path))
        return Json(str(path), documents, list(range(1, len(documents) + 1)), findings)
    if looks_like_json(text, path):
        return replace(read_json(text, str(path)), findings=findings)
    if check:
        check(text, str(path))
    return replace(read_delimited(text, str(path), score), findings=findings)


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


class SourceFile(NamedTuple):
    path: Path
    fills: dict[str, str]  # the arm, case and repeat that its path gives it


@dataclass(frozen=True)
class InMemory:
    records: list[dict[str, Any]]


def open_source(
    source: Any, *, placeholders: bool = False
) -> pd.DataFrame | InMemory | list[SourceFile] | None:
    """None if it is none of these, so that each reader can say what it takes. An Arrow stream is read whole."""
    source = as_frame(source)
    if isinstance(source, pd.DataFrame):
        return source
    is_several = isinstance(source, Iterable) and not isinstance(source, str | os.PathLike | dict)
    items = list(source) if is_several else [source]
    if all(isinstance(item, dict) for item in items):
        return InMemory(items)
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [file for item in items for file in _named_by(item, placeholders)]
    return None


def matched_by(pattern: files.Pattern) -> list[SourceFile]:
    """A folder stays whole, since it may be one job of an eval tool."""
    return [SourceFile(pattern.root / name, fills) for name, fills in pattern.matches().items()]


def _named_by(path: files.PathLike, placeholders: bool) -> list[SourceFile]:
    if placeholders and files.has_placeholders(os.fspath(path)):
        return matched_by(files.Pattern.of(path))
    return [SourceFile(file, {}) for file in files.expand(path)]
