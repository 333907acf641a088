"""A file of any size, as a series of tables of bounded size."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.progress import Tick, no_tick
from savings_kit.schema import Columns, Schema
from savings_kit.tables import column_words, files
from savings_kit.tables.column_words import may_be_rival
from savings_kit.tables.documents import (
    check_depth,
    each_document,
    looks_like_json,
    parse_json,
    starts_with_a_record,
)
from savings_kit.tables.money import alone_in, names_a_unit
from savings_kit.tables.open import (
    LABEL,
    PARQUET_MAGIC,
    ZIP_MAGIC,
    Stream,
    find_layout,
    open_table,
    read_body,
)
from savings_kit.tables.table import (
    Table,
    from_records,
    is_coded_text,
    is_list,
    is_text,
    partition_of,
    plain_array,
    struct_positions,
    with_partition,
)

BLOCK = 1 << 24  # characters of text at a time; a smaller file is read whole
_SMALL_BLOCK = 1 << 20
ROWS = 1 << 18  # of Parquet at a time
_LONGEST_RECORD = 4  # blocks
_MOST_FIELDS = 400  # in a block that Arrow reads, since it makes a whole column of each
_FIELD_NAME = re.compile(r'"([^"\\\n]*)"\s*:')
_FEW_VALUES = ("tenant", "arm", "currency", "model")  # far faster to check as a dictionary


def chunks(path: Path, schema: Schema, columns: Columns, sheet: str | None, tick: Tick) -> Iterator[Table]:
    """`tick` is told of the file's bytes as they are read."""
    partition = partition_of(path, schema, columns)
    absent = {*partition, *(ours for ours, theirs in columns.items() if theirs is None)}
    in_file = replace(schema, required=tuple(name for name in schema.required if name not in absent))
    for table in _of_file(path, in_file, columns, sheet, tick):
        yield with_partition(table, partition, schema, columns)


def header_of(path: Path, schema: Schema, columns: Columns, sheet: str | None) -> Sequence[str]:
    """With the columns of Parquet that `chunks` leaves unread."""
    with files.opened(path) as (raw, _):
        if raw.peek().startswith(PARQUET_MAGIC):
            return list(pyarrow.parquet.read_schema(path).names)
    first = next(_of_file(path, schema, columns, sheet, no_tick), None)
    return first.header if first else ()


def _of_file(path: Path, schema: Schema, columns: Columns, sheet: str | None, tick: Tick) -> Iterator[Table]:
    with files.opened(path) as (raw, stream):
        if raw.peek().startswith(PARQUET_MAGIC):
            yield from _parquet(path, schema, columns, tick)
            return
        head, done = stream.read(BLOCK), 0
        if len(head) < BLOCK or head.startswith((ZIP_MAGIC, PARQUET_MAGIC)) or head.lstrip()[:1] == b"[":
            yield open_table(path, schema, columns, sheet)
            tick(path.stat().st_size)
            return
        text, start = files.as_text(stream, head)
        read = _json_lines if looks_like_json(start, path) else _delimited
        for table in read(text, str(path), schema, columns):
            yield replace(table, findings=files.about_encoding(text.encoding, str(path)))
            tick(raw.tell() - done)
            done = raw.tell()


def json_records(path: Path, findings: list[Finding], tick: Tick) -> Iterator[Any]:
    """The records of a JSON Lines file, whole. Nothing, if its first line is no record by itself."""
    with files.opened(path) as (raw, stream):
        text, done = files.as_text(stream, stream.read(_SMALL_BLOCK))[0], 0
        findings += files.about_encoding(text.encoding, str(path))
        for line, block in _blocks(text, str(path), quoted=False, size=_SMALL_BLOCK):
            if line == 1 and not starts_with_a_record(block):
                return
            yield from (record for _, record in each_document(block, str(path), line))
            tick(raw.tell() - done)
            done = raw.tell()


def _parquet(path: Path, schema: Schema, columns: Columns, tick: Tick) -> Iterator[Table]:
    fields = pyarrow.parquet.read_schema(path)
    wanted = [fields.field(at) for at in _wanted(fields, schema, columns, _with_units(path))]
    known = [field.name for field in wanted]
    coded = [
        field.name
        for field in wanted
        if schema.named_by(field.name, columns) in _FEW_VALUES and is_text(field.type)
    ]
    with pyarrow.parquet.ParquetFile(
        path, read_dictionary=coded, pre_buffer=False, buffer_size=1 << 20
    ) as file:
        start = 1
        for batch in _batches(file, known):
            yield _from_arrow(batch, str(path), start, "row")
            start += len(batch)
            tick(path.stat().st_size * len(batch) // file.metadata.num_rows)


def of_stream(stream: Stream, schema: Schema, columns: Columns) -> Iterator[Table]:
    wanted = _wanted(stream.fields, schema, columns, stream.columns_with(_gives_a_unit))
    start = 1
    for piece in stream.pieces(wanted, ROWS):
        yield _from_arrow(piece, LABEL, start, "row")
        start += len(piece)


def _gives_a_unit(name: str, value: object) -> bool:
    return names_a_unit(name) or (isinstance(value, str) and bool(alone_in(value)))


def _wanted(fields: pa.Schema, schema: Schema, columns: Columns, with_units: set[str]) -> list[int]:
    """The positions of the columns that are worth reading."""
    ours = column_words.worth_reading(fields.names, schema, columns)
    return [
        at
        for at, field in enumerate(fields)
        if at in ours or field.name in with_units or _may_hold_rival(field.name, field.type)
    ]


def _with_units(path: Path) -> set[str]:
    """The columns that may give the costs' unit, by their names or by the least value that the file records."""
    metadata = pyarrow.parquet.read_metadata(path)
    names = set(filter(names_a_unit, metadata.schema.names))
    for at in range(metadata.num_columns if metadata.num_row_groups else 0):
        column = metadata.row_group(0).column(at)
        least = (
            column.statistics.min if column.is_stats_set and column.physical_type == "BYTE_ARRAY" else None
        )
        if isinstance(least, str) and alone_in(least):
            names.add(column.path_in_schema)
    return names


def _may_hold_rival(path: str, kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(_may_hold_rival(f"{path}.{field.name}", field.type) for field in kind)
    if is_list(kind):
        return _may_hold_rival(path, kind.value_type)
    return may_be_rival(path)


def _batches(file: pyarrow.parquet.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """A batch with a dictionary ends with its row group. Reading each group by itself leaves no small pieces."""
    for group in range(file.num_row_groups):
        yield from file.iter_batches(ROWS, [group], columns, use_threads=False)


def _from_arrow(data: pa.Table | pa.RecordBatch, source: str, start: int, unit: str) -> Table:
    def column(position: int) -> pa.Array:
        array = data.column(position)
        return array if is_coded_text(array) else plain_array(array)

    nested = partial(struct_positions, data.schema)
    return Table(source, data.column_names, column, range(start, start + len(data)), unit, nested=nested)


def _blocks(
    text: io.TextIOWrapper, source: str, *, quoted: bool, size: int | None = None
) -> Iterator[tuple[int, str]]:
    """Whole records at a time, each block with the number of its first line."""
    line = 1
    while block := text.read(size or BLOCK):
        parts = [block, text.readline(_LONGEST_RECORD * BLOCK)]
        quotes, beyond = sum(part.count('"') for part in parts) if quoted else 0, len(parts[1])
        while quotes % 2 and beyond < _LONGEST_RECORD * BLOCK and (more := text.readline(BLOCK)):
            parts.append(more)
            quotes, beyond = quotes + more.count('"'), beyond + len(more)
        block = "".join(parts).removeprefix("\ufeff")
        if beyond >= _LONGEST_RECORD * BLOCK:
            raise InputError(
                f"{source}: after line {line}, a record or a quoted value does not end. Correct the quotes."
            )
        yield line, block
        line += block.count("\n") or block.count("\r")


def _delimited(text: io.TextIOWrapper, source: str, schema: Schema, columns: Columns) -> Iterator[Table]:
    layout = None
    for line, block in _blocks(text, source, quoted=True):
        if layout is None:
            layout = find_layout(block, source, lambda cells: schema.recognised(cells, columns))
            line, block = line + layout.lines, block[layout.characters :]
        yield read_body(block, layout, source, line)


def _json_lines(text: io.TextIOWrapper, source: str, schema: Schema, columns: Columns) -> Iterator[Table]:
    """Arrow reads a block in the types of its first records. Python reads what it cannot."""

    def slowly(block: str, line: int) -> Table:
        parsed = parse_json(block, source, line)
        return from_records([record for _, record in parsed], source, [at for at, _ in parsed])

    for line, block in _blocks(text, source, quoted=False):
        first = slowly(block[: block.find("\n", 1 << 14) + 1 or None], line)
        table = _by_arrow(block, first.records(), source)
        if table is None or len(table) != block.count("\n") + (block[-1] != "\n"):
            yield slowly(block, line)
            continue
        ours = column_words.worth_reading(table.column_names, schema, columns)
        wanted = [
            at
            for at, field in enumerate(table.schema)
            if at in ours or not pa.types.is_nested(field.type) or _may_hold_rival(field.name, field.type)
        ]
        yield _from_arrow(table.select(wanted), source, line, "line")


def _by_arrow(block: str, first: list[dict[str, Any]], source: str) -> pa.Table | None:
    """With every field, however late it starts. One that the `first` records leave blank counts as late."""
    data = block.encode()

    def read(fields: pa.Schema, late_fields: str) -> pa.Table:
        options = pyarrow.json.ParseOptions(explicit_schema=fields, unexpected_field_behavior=late_fields)
        return pyarrow.json.read_json(pa.BufferReader(data), parse_options=options)

    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        kinds = pa.array(first).type
        fields = pa.schema(field for field in kinds if not pa.types.is_null(field.type))
        with suppress(pa.ArrowException):
            return read(fields, "error")
        if len(set(_FIELD_NAME.findall(block))) <= _MOST_FIELDS:
            check_depth(block, source)
            return read(fields, "infer")
    return None
