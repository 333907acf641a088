"""Find a record that is counted twice, while holding only a hash of each ID."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit.io.streamed import RecordCells, counted_twice
from savings_kit.stats.arrays import Ints

RANGES = 16  # of hashes, searched one at a time, so that the search needs little more memory than they do
NO_HASHES: Ints = np.empty(0, np.uint64)

_NO_OUTSIDE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
}
_local = threading.local()

Sighting = tuple[str, str]  # a run's ID, and where it stands


def hashes_of(ids: pa.Array | pa.ChunkedArray) -> Ints:
    """DuckDB sees only a checked column in memory, under a fixed query: no path or name becomes SQL."""
    if not hasattr(_local, "engine"):
        _local.engine = duckdb.connect(config=_NO_OUTSIDE)
    query = _local.engine.from_arrow(pa.table({"id": ids})).project("hash(id) AS h")
    hashes: Ints = pa.table(query)["h"].to_numpy()
    return hashes


def hash_ranges(hashes: Ints) -> list[Ints]:
    edges = np.arange(RANGES, dtype=np.uint64) * np.uint64(2**64 // RANGES)
    return np.split(hashes, np.searchsorted(hashes, edges[1:]))


def repeated(pieces: Sequence[Ints]) -> Ints:
    """The hashes that stand more than once in these pieces of one range."""
    merged = np.concatenate([NO_HASHES, *pieces])
    merged.sort()
    return np.unique(merged[1:][merged[1:] == merged[:-1]])


def sightings(cells: RecordCells, suspects: Ints) -> Iterator[Sighting]:
    """The first two places of each run in a chunk whose hash is among the `suspects`."""
    if "run_id" not in cells:
        return
    ids = cells.text("run_id")
    rows = np.flatnonzero(np.isin(hashes_of(ids), suspects, kind="sort"))  # NumPy 2.0's table overflows
    runs = pd.Series(ids.take(rows).to_pylist(), rows, dtype=object)
    for row, run in runs.groupby(runs).head(2).items():
        yield run, cells.table.place(int(cells.rows[row]))  # type: ignore[call-overload]


def refuse_twice(seen: Iterable[Sighting]) -> None:
    """Two IDs may share a hash, so only the IDs themselves prove a run counted twice."""
    first: dict[str, str] = {}
    for run, place in seen:
        if run in first:
            raise counted_twice(run, first[run], place)
        first[run] = place
