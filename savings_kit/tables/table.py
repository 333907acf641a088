"""A table as it was found, before any cell is interpreted, and the ways to make one from memory."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks
from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.schema import Columns, Schema
from savings_kit.tables.privacy import safe_name

Score = Callable[[Sequence[str]], int]  # how much a row of cells looks like the header
MAX_PREAMBLE_LINES = 500
_LISTS = (list, tuple, np.ndarray)
_CONTAINERS = (dict, *_LISTS)
_SAMPLED = 200  # rows, in looking for columns of objects


def _accept(_position: int) -> None:
    pass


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
    nested: Callable[[], list[int]] = list  # the positions of the columns that hold objects
    check: Callable[[int], object] = _accept  # may refuse a column that is about to be used
    from_folders: int = 0  # how many of the last columns come from the path, and so fill no empty row
    containers: Callable[[], list[int]] = list  # the columns in which any cell may be a list or an object
    is_guarded: bool = False  # our own CSV puts apostrophes around text that a spreadsheet would change

    def values(self, position: int) -> list[Any]:
        """A column as it was given, with any nesting."""
        return self.objects(position) if self.objects else list(self.column(position).to_pylist())

    def records(self) -> list[dict[str, Any]]:
        rows = zip(*map(self.values, range(len(self.header))), strict=True)
        return [dict(zip(self.header, row, strict=True)) for row in rows]

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {safe_name(str(self.labels[row]))}"


def with_columns(table: Table, added: Mapping[str, list[Any]]) -> Table:
    if not added:
        return table
    width, columns = len(table.header), list(added.values())
    return replace(
        table,
        header=[*table.header, *added],
        column=lambda at: table.column(at) if at < width else to_arrow(columns[at - width]),
        objects=lambda at: table.values(at) if at < width else columns[at - width],
        check=lambda at: at < width and table.check(at),
    )


def to_arrow(values: Any) -> pa.Array:
    """Give a column its own type, or make it text where it mixes types.

    Lists and objects become objects with no fields. Arrow would make a whole column of each key that any of them has.
    """
    is_untyped = getattr(values, "dtype", "object") == "object"
    if is_untyped and isinstance(next(filter(_is_filled, values), None), _CONTAINERS):
        values = [{} if isinstance(value, _CONTAINERS) else value for value in values]
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        array = pa.array([_as_text(value) for value in values], pa.string())
    return plain_array(array)


def _is_filled(value: object) -> bool:
    return value is not None and value is not pd.NA and not (isinstance(value, float) and math.isnan(value))


def plain_array(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def struct_positions(fields: pa.Schema) -> list[int]:
    return [at for at, field in enumerate(fields) if pa.types.is_struct(field.type)]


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

    def nested() -> list[int]:
        mixed = (at for at, column in enumerate(columns) if column.dtype == object)
        return [at for at in mixed if _holds_objects(columns[at].iloc[:_SAMPLED])]

    def containers() -> list[int]:
        mixed = (at for at, column in enumerate(columns) if column.dtype == object)
        return [at for at in mixed if _holds_containers(columns[at].to_numpy())]

    column = cache(lambda position: to_arrow(columns[position]))
    return Table(source, header, column, frame.index, objects=objects, nested=nested, containers=containers)


def from_records(records: Sequence[Any], source: str, lines: Sequence[Any] | None = None) -> Table:
    labels, unit = (range(1, len(records) + 1), "record") if lines is None else (lines, "line")
    for label, record in zip(labels, records, strict=True):
        if not isinstance(record, dict):
            raise InputError(f"{source}, {unit} {label}: each record must be an object with named fields.")
    keys = list(dict.fromkeys(key for record in records for key in record))

    def objects(position: int) -> list[Any]:
        return [record.get(keys[position]) for record in records]

    def nested() -> list[int]:
        sample = [*records[:_SAMPLED], *records[-_SAMPLED:]]
        return [at for at, key in enumerate(keys) if _holds_objects(record.get(key) for record in sample)]

    def containers() -> list[int]:
        return [at for at in range(len(keys)) if _holds_containers(objects(at))]

    column = cache(lambda position: to_arrow(objects(position)))
    header = list(map(str, keys))
    return Table(source, header, column, labels, unit, objects=objects, nested=nested, containers=containers)


def _holds_containers(values: Any) -> bool:
    if pd.api.types.infer_dtype(values) == "string":  # far faster than asking each
        return False
    return any(issubclass(kind, dict | list | tuple | np.ndarray) for kind in set(map(type, values)))


def _holds_objects(values: Iterable[Any]) -> bool:
    return any(isinstance(value, dict) for value in values)


def no_header(source: str, first_row: Sequence[str]) -> InputError:
    names = [cell.strip() for cell in first_row if cell.strip()]
    begins = f" It begins with {checks.listing(names)}." if names and max(map(len, names)) < 40 else ""
    return InputError(
        f"{source}: no header row with a known column name is in the first {MAX_PREAMBLE_LINES} lines.{begins} "
        'Add a header, or name its columns, as in columns={"case": "NAME"} or --column case=NAME.'
    )


# Hive, Spark, Arrow, Dask and DuckDB all write partitioned tables so: the value percent-encoded, and the column left
# out of the files.


_BLANKS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # the second is DuckDB's

# By our name for a column, the folder's name for it and its value.
Partition = Mapping[str, tuple[str, str | None]]


def partition_of(path: Path, schema: Schema, columns: Columns) -> Partition:
    """Where several folders name one column, the nearest counts."""
    found = {}
    for folder in path.absolute().parent.parts:
        name, is_pair, value = map(unquote, folder.partition("="))
        if is_pair and (ours := schema.named_by(name, columns)):
            found[ours] = name, None if value in _BLANKS else value
    return found


def with_partition(table: Table, partition: Partition, schema: Schema, columns: Columns) -> Table:
    """A column of the file's own is kept, whatever the folder says."""
    own = {schema.named_by(name, columns) for name in table.header} if partition else set()
    added = [pair for ours, pair in partition.items() if ours not in own]
    if not added:
        return table
    width, rows = len(table.header), len(table.labels)

    def column(at: int) -> pa.Array:
        if at < width:
            return table.column(at)
        value = pa.array([added[at - width][1]], pa.string())
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), value)

    return replace(
        table,
        header=[*table.header, *(name for name, _ in added)],
        column=column,
        objects=lambda at: table.values(at) if at < width else column(at).to_pylist(),
        check=lambda at: at < width and table.check(at),
        from_folders=len(added),
    )


def as_text(array: pa.Array) -> pa.Array:
    """Arrow alone writes a large whole float with an exponent."""
    if pa.types.is_floating(array.type):
        with suppress(pa.ArrowInvalid):  # some are not whole
            array = array.cast(pa.int64())
    return array.cast(pa.large_string())


def without_point_zero(texts: pa.Array) -> pa.Array:
    """Beside an ID such as 1.1, the point is part of the name, and 1.0 stays."""
    characters = np.frombuffer(texts.buffers()[2] or b"", np.uint8)  # far faster to search than each ID
    if not (characters == ord(".")).any() or not pc.any(pc.ends_with(texts, ".0")).as_py():
        return texts
    whole = pc.replace_substring_regex(texts, r"^(0|-?[1-9]\d*)\.0$", r"\1")
    return texts if pc.any(pc.match_substring_regex(whole, r"^\d+\.\d+$")).as_py() else whole


MOST_FIELDS = 400  # of one table, in looking for fields that nobody named
_DEEPEST = 6
_MOST_KEYS = 100  # at one path, unless each object there has most of them


class Node(NamedTuple):
    """All that some records hold at one path, less the nulls. A list stands for its items."""

    path: str
    rows: list[int]  # the record of each value
    values: list[Any]  # plain values and objects
    in_list: bool  # here or above, so that a record may have several


def walk(
    records: Iterable[Any], path: str = "", skip: Callable[[str], object] | None = None
) -> Iterator[Node]:
    """Visit each path once, parents first, but for those that `skip` is true of and all below them.

    Keys that differ from record to record, as in a map of each run's own tests, are data and not names. Such an
    object stands for its values, as a list does.
    """

    def visit(path: str, found: list[tuple[int, Any]], depth: int, *, in_list: bool) -> Iterator[Node]:
        rows, values, below, widest = [], [], defaultdict(list), 0
        for row, value in found:  # which grows by the items of each list
            if isinstance(value, _LISTS):
                in_list = True
                found += zip(itertools.repeat(row), value)
            elif value is not None:
                rows.append(row)
                values.append(value)
                if isinstance(value, dict) and depth < _DEEPEST:
                    widest = max(widest, len(value))
                    for key, item in value.items():
                        below[key].append((row, item))
        if len(below) > max(_MOST_KEYS, 2 * widest):
            found = [cell for cell in zip(rows, values, strict=True) if not isinstance(cell[1], dict)]
            yield from visit(path, [*found, *itertools.chain(*below.values())], depth + 1, in_list=True)
            return
        yield Node(path, rows, values, in_list)
        for key, inner in below.items():
            name = f"{path}.{key}" if path else str(key)
            if not (skip and skip(name)):
                yield from visit(name, inner, depth + 1, in_list=in_list)

    return visit(path, list(enumerate(records)), 0, in_list=False)


def inner_paths(table: Table) -> list[str]:
    """The paths of the plain values inside the objects of the first and last rows."""
    paths = []
    for position in table.nested():
        values = table.values(position)
        for node in walk([*values[:_SAMPLED], *values[_SAMPLED:][-_SAMPLED:]], table.header[position]):
            if not node.in_list and node.path not in table.header and set(map(type, node.values)) != {dict}:
                paths.append(node.path)
    return list(dict.fromkeys(paths))[:MOST_FIELDS]


def at_path(value: Any, path: str) -> Any:
    """None where there is nothing. A key may hold dots itself, and a number picks an item of a list."""
    if isinstance(value, list):
        head, _, rest = path.partition(".")
        if not head.isdecimal() or int(head) >= len(value):
            return None
        return at_path(value[int(head)], rest) if rest else value[int(head)]
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    for cut in (at for at, mark in enumerate(path) if mark == "."):
        if (found := at_path(value.get(path[:cut]), path[cut + 1 :])) is not None:
            return found
    return None


def with_paths(table: Table, paths: Iterable[str | None]) -> Table:
    """The table with a column for each of these dotted paths that leads to something."""
    found = {}
    for path in dict.fromkeys(paths):
        if not path or path in table.header:
            continue
        for position, name in enumerate(table.header):
            if path.startswith(f"{name}."):
                values = [at_path(value, path[len(name) + 1 :]) for value in table.values(position)]
                if any(value is not None for value in values):
                    found[path] = values
    return with_columns(table, found)
