"""A file of any size, as a series of tables of bounded size."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.io import files
from savings_kit.io.tables import binary, column_words, delimited, json_text, partitions
from savings_kit.io.tables.content import open_table
from savings_kit.io.tables.table import Table, from_records, is_coded_text, is_text, plain_array
from savings_kit.progress import Tick
from savings_kit.schema import Columns, Schema

BLOCK = 1 << 24  # characters of text at a time; a smaller file is read whole
_SMALL_BLOCK = 1 << 20
ROWS = 1 << 18  # of Parquet at a time
_LONGEST_RECORD = 4  # blocks
_FEW_VALUES = ("tenant", "arm", "currency")  # far faster to check as a dictionary


def chunks(
    path: Path, schema: Schema, columns: Columns, sheet: str | None, tick: Tick = int
) -> Iterator[Table]:
    """`tick` is told of the file's bytes as they are read."""
    partition = partitions.partition_of(path, schema, columns)
    absent = {*partition, *(ours for ours, theirs in columns.items() if theirs is None)}
    in_file = replace(schema, required=tuple(name for name in schema.required if name not in absent))
    for table in _of_file(path, in_file, columns, sheet, tick):
        yield partitions.with_partition(table, partition, schema, columns)


def _of_file(path: Path, schema: Schema, columns: Columns, sheet: str | None, tick: Tick) -> Iterator[Table]:
    with files.opened(path) as (raw, stream):
        if raw.peek().startswith(binary.PARQUET_MAGIC):
            yield from _parquet(path, schema, columns, tick)
            return
        head, done = stream.read(BLOCK), 0
        if (
            len(head) < BLOCK
            or head.startswith((binary.ZIP_MAGIC, binary.PARQUET_MAGIC))
            or head.lstrip()[:1] == b"["
        ):
            yield open_table(path, schema, columns, sheet)
            tick(path.stat().st_size)
            return
        text, start = files.as_text(stream, head)
        read = _json_lines if json_text.looks_like_json(start, path) else _delimited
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
            if line == 1 and not json_text.starts_with_a_record(block):
                return
            yield from (record for _, record in json_text.parse_json(block, str(path), line))
            tick(raw.tell() - done)
            done = raw.tell()


def _parquet(path: Path, schema: Schema, columns: Columns, tick: Tick) -> Iterator[Table]:
    fields = pyarrow.parquet.read_schema(path)
    wanted = [fields[at] for at in column_words.worth_reading(fields.names, schema, columns)]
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


def _batches(file: pyarrow.parquet.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """A batch with a dictionary ends with its row group. Reading each group by itself leaves no small pieces."""
    for group in range(file.num_row_groups):
        yield from file.iter_batches(ROWS, [group], columns, use_threads=False)


def _from_arrow(data: pa.Table | pa.RecordBatch, source: str, start: int, unit: str) -> Table:
    def column(position: int) -> pa.Array:
        array = data.column(position)
        return array if is_coded_text(array) else plain_array(array)

    return Table(source, data.column_names, column, range(start, start + len(data)), unit)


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
            layout = delimited.find_layout(block, source, lambda cells: schema.recognised(cells, columns))
            line, block = line + layout.lines, block[layout.characters :]
        yield delimited.read_body(block, layout, source, line)


def _json_lines(text: io.TextIOWrapper, source: str, schema: Schema, columns: Columns) -> Iterator[Table]:
    """Arrow reads the known fields in the types of the block's first records. Python reads what it cannot."""

    def slowly(block: str, line: int) -> Table:
        parsed = json_text.parse_json(block, source, line)
        return from_records([record for _, record in parsed], source, [at for at, _ in parsed])

    for line, block in _blocks(text, source, quoted=False):
        first, table = slowly(block[: block.find("\n", 1 << 14) + 1 or None], line), None
        wanted = column_words.worth_reading(first.header, schema, columns)
        fields = pa.schema((first.header[position], first.column(position).type) for position in wanted)
        options = pyarrow.json.ParseOptions(explicit_schema=fields, unexpected_field_behavior="ignore")
        with suppress(pa.ArrowException):
            table = pyarrow.json.read_json(pa.BufferReader(block.encode()), parse_options=options)
        regular = table is not None and len(table) == block.count("\n") + (block[-1] != "\n")
        regular &= not _appears_later(block, first.header, schema)
        yield _from_arrow(table, source, line, "line") if regular else slowly(block, line)


def _appears_later(block: str, header: Sequence[str], schema: Schema) -> bool:
    """Whether a field of ours that the first records lack is in later ones, as when costs began to be logged."""
    lacking = [ours for ours in schema.by_words if ours not in {schema.named_by(name, {}) for name in header}]
    names = [name for ours in lacking for name in (ours, *schema.names[ours])]
    return bool(names) and pc.match_substring_regex(block, f'"({"|".join(names)})"\\s*:').as_py() is True
