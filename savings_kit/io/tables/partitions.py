"""Columns that stand in the names of a file's folders, as in ``tenant=a/part.parquet``.

Hive, Spark, Arrow, Dask and DuckDB all write partitioned tables so: with the value percent-encoded, and the column left
out of the files.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from savings_kit.io.tables.table import Table
from savings_kit.schema import Columns, Schema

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
