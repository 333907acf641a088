"""Tally all of a source's chunks: on this machine's threads, or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, reduce
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.errors import ConfigurationError
from savings_kit.holdout import tally as chunk
from savings_kit.holdout.records import ShapedRun
from savings_kit.holdout.tally import RANGES, Request, Sighting, Tally
from savings_kit.io import folders, usage
from savings_kit.io.tables.table import Table
from savings_kit.stats.arrays import Ints

_THREADS = min(4, os.cpu_count() or 1)
_SUSPECTS_AT_ONCE = 1000
_MERGED_AT_ONCE = 16


def tally_all(source: Any, request: Request) -> Tally:
    if hasattr(source, "to_delayed"):
        return _on_cluster(source, request)
    opened = source if isinstance(source, pd.DataFrame) else None
    if opened is None and not isinstance(source, str | os.PathLike):
        if not isinstance(source, Iterable):
            raise ConfigurationError(
                f"Usage must be records, a DataFrame or a path, not {type(source).__name__}."
            )
        source = list(source)
    label = "the DataFrame" if opened is not None else "the list"
    tables = partial(
        usage.tables,
        opened if opened is not None else folders.paths_of(source) or _as_frame(source),
        request.reading,
        label,
    )
    total, hashes = _reduce(tables(), request)
    with ThreadPoolExecutor(_THREADS) as pool:
        repeats = list(pool.map(chunk.repeated, zip(*map(chunk.hash_ranges, hashes), strict=True)))
    for suspects in _batches(repeats):
        chunk.refuse_twice(seen for table in tables() for seen in chunk.sightings(table, request, suspects))
    return total


def _as_frame(records: list[Any]) -> pd.DataFrame:
    if all(isinstance(record, dict) for record in records):
        return pd.DataFrame(records)
    if not all(isinstance(record, ShapedRun) for record in records):
        raise ConfigurationError(
            "A list of usage must hold only ShapedRuns, only dictionaries, or only paths."
        )
    columns = list(schema.USAGE.required)
    columns += [
        name for name in usage.OPTIONAL if any(getattr(record, name) is not None for record in records)
    ]
    return pd.DataFrame(map(attrgetter(*columns), records), columns=columns)


def _reduce(tables: Iterator[Table], request: Request) -> tuple[Tally, list[Ints]]:
    """Chunks are taken in order, so the first bad row is the one that is named."""
    total, hashes = Tally(), []
    waiting: deque[Future[tuple[Tally, Ints]]] = deque()

    def take() -> None:
        part, sorted_hashes = waiting.popleft().result()
        total.add(part)
        hashes.append(sorted_hashes)

    with ThreadPoolExecutor(_THREADS) as pool:
        for table in tables:
            waiting.append(pool.submit(chunk.tally, table, request, total.bar()))
            if len(waiting) > _THREADS:
                take()
        while waiting:
            take()
    return total, hashes


def _batches(by_range: Iterable[Ints]) -> Iterator[Ints]:
    suspects = np.concatenate([np.empty(0, np.uint64), *by_range])
    return (
        suspects[start : start + _SUSPECTS_AT_ONCE] for start in range(0, len(suspects), _SUSPECTS_AT_ONCE)
    )


def _on_cluster(frame: Any, request: Request) -> Tally:
    """Tasks are pure, so Dask can redo those of a lost worker. Only totals and suspects reach the client."""
    import dask

    partitions = frame.to_delayed()
    parts = [
        dask.delayed(_tally_partition, nout=1 + RANGES)(each, request, at)
        for at, each in enumerate(partitions)
    ]
    totals = [part[0] for part in parts]
    while len(totals) > 1:
        totals = [
            dask.delayed(_merged)(totals[at : at + _MERGED_AT_ONCE])
            for at in range(0, len(totals), _MERGED_AT_ONCE)
        ]
    by_range = [dask.delayed(chunk.repeated)([part[1 + at] for part in parts]) for at in range(RANGES)]
    total, *repeats = dask.compute(totals[0], *by_range)
    for suspects in _batches(repeats):
        found = dask.compute(
            *(dask.delayed(_sightings)(each, request, at, suspects) for at, each in enumerate(partitions))
        )
        chunk.refuse_twice(seen for part in found for seen in part)
    return _merged([total])


def _tables(frame: pd.DataFrame, request: Request, number: int) -> Iterator[Table]:
    return usage.tables(frame, request.reading, f"the Dask DataFrame, partition {number}")


def _tally_partition(frame: pd.DataFrame, request: Request, number: int) -> tuple[Any, ...]:
    parts = [chunk.tally(table, request) for table in _tables(frame, request, number)]
    hashes = np.sort(np.concatenate([np.empty(0, np.uint64), *(hashes for _, hashes in parts)]))
    return _merged([total for total, _ in parts]), *chunk.hash_ranges(hashes)


def _merged(parts: list[Tally]) -> Tally:
    return reduce(Tally.add, parts, Tally())


def _sightings(frame: pd.DataFrame, request: Request, number: int, suspects: Ints) -> list[Sighting]:
    return [
        seen
        for table in _tables(frame, request, number)
        for seen in chunk.sightings(table, request, suspects)
    ]
