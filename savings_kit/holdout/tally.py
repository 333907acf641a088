"""Reduce a chunk of usage to totals that merge, and to the hashes that find a run counted twice."""

import heapq
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit.holdout.records import HoldoutPolicy
from savings_kit.io import usage
from savings_kit.io.table import Table
from savings_kit.stats.arrays import Ints
from savings_kit.stats.holdout import Arms, Totals

SAMPLE = 10_000  # runs whose arms are checked against the policy: those with the lowest hashes
RANGES = 16  # of hashes, searched one at a time, so that the search needs little more memory than they do

_TOTALS = """
    SELECT tenant, held, count(*), sum(output_tokens), sum(output_tokens * output_tokens),
           sum(saved), sum(saved * saved), count_if(saved > 0)
    FROM (SELECT *, input_tokens_before - input_tokens_after AS saved FROM chunk) GROUP BY ALL
"""
_NO_OUTSIDE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
}
_local = threading.local()

Sighting = tuple[str, str]  # a run's ID, and where it stands


@dataclass(frozen=True)
class Request:
    """What to count, and how to read it."""

    policy: HoldoutPolicy
    reading: usage.UsageOptions
    check_all: bool = False
    tenant: str | None = None
    since: pd.Timestamp | None = None
    until: pd.Timestamp | None = None


@dataclass
class Tally:
    totals: dict[tuple[str, bool], Totals] = field(default_factory=dict)  # by tenant, and whether held out
    sample: list[tuple[int, str, str, bool]] = field(default_factory=list)  # hash, run, tenant, held out
    misassigned: Counter[str] = field(default_factory=Counter)  # by tenant, where all runs are checked
    outside_window: int = 0
    is_simulated: bool = False

    def add(self, other: "Tally") -> "Tally":
        for key, totals in other.totals.items():
            self.totals[key] = totals.plus(self.totals[key]) if key in self.totals else totals
        self.sample = sorted(self.sample + other.sample)[:SAMPLE]
        self.misassigned += other.misassigned
        self.outside_window += other.outside_window
        self.is_simulated |= other.is_simulated
        return self

    def tenants(self) -> dict[str, Arms]:
        names = sorted({tenant for tenant, _ in self.totals})
        return {
            name: Arms(*(self.totals.get((name, held), Totals()) for held in (False, True))) for name in names
        }


def tally(table: Table, request: Request, below: int = 2**64 - 1) -> tuple[Tally, Ints]:
    """A chunk's totals, and the sorted hashes of all its IDs. Only hashes `below` can still make the sample."""
    checked = usage.check(table, request.reading)
    data, result = checked.data, Tally(is_simulated=checked.is_simulated)
    hashes = every = _hashes(data)
    if request.tenant is not None or request.since or request.until:
        kept = np.ones(len(data), bool)
        if request.tenant is not None:
            kept &= pc.equal(data["tenant"], request.tenant).to_numpy()
        if request.since or request.until:
            times, ours = checked.times(), int(kept.sum())
            kept &= times >= request.since if request.since else True
            kept &= times < request.until if request.until else True
            result.outside_window = ours - int(kept.sum())
        data, hashes = data.filter(kept), hashes[kept]
    result.totals = {(row[0], row[1]): Totals(*row[2:]) for row in _query(_TOTALS, data).fetchall()}
    ordered = np.sort(every)
    if request.check_all:
        result.misassigned = misassigned(zip(*_names(data), strict=True), request.policy)
    elif len(hashes):
        lowest = (ordered if hashes is every else np.sort(hashes))[:SAMPLE][-1]
        rows = np.flatnonzero(hashes <= min(lowest, np.uint64(below)))
        result.sample = heapq.nsmallest(
            SAMPLE, zip(hashes[rows].tolist(), *_names(data.take(rows)), strict=True)
        )
    return result, ordered


def misassigned(runs: Iterable[Sequence[Any]], policy: HoldoutPolicy) -> Counter[str]:
    """By tenant, the (run, tenant, held out) whose arm is not the policy's."""
    return Counter(tenant for run, tenant, held in runs if (policy.position(run) < policy.fraction) != held)


def hash_range(hashes: Ints, number: int) -> Ints:
    edges = np.arange(RANGES, dtype=np.uint64) * np.uint64(2**64 // RANGES)
    return np.split(hashes, np.searchsorted(hashes, edges[1:]))[number]


def repeated(pieces: Sequence[Ints]) -> Ints:
    """The hashes that stand more than once in these pieces of one range."""
    merged = np.concatenate([np.empty(0, np.uint64), *pieces])
    merged.sort()
    return np.unique(merged[1:][merged[1:] == merged[:-1]])


def sightings(table: Table, request: Request, suspects: Ints) -> Iterator[Sighting]:
    """The first two places of each run in a chunk whose hash is among the `suspects`."""
    checked = usage.check(table, request.reading)
    rows = np.flatnonzero(np.isin(_hashes(checked.data), suspects))
    runs = pd.Series(checked.data["run_id"].take(rows).to_pylist(), rows, dtype=object)
    for row, run in runs.groupby(runs).head(2).items():
        yield run, checked.cells.table.place(int(checked.cells.rows[row]))  # type: ignore[call-overload]


def refuse_twice(seen: Iterable[Sighting]) -> None:
    """Two IDs may share a hash, so only the IDs themselves prove a run counted twice."""
    first: dict[str, str] = {}
    for run, place in seen:
        if run in first:
            raise usage.counted_twice(run, first[run], place)
        first[run] = place


def _names(data: pa.Table) -> Iterator[list[Any]]:
    return (data[name].to_pylist() for name in ("run_id", "tenant", "held"))


def _hashes(data: pa.Table) -> Ints:
    hashes: Ints = _query("SELECT hash(run_id) AS h FROM chunk", data).fetchnumpy()["h"]  # type: ignore[assignment]
    return hashes


def _query(sql: str, chunk: pa.Table) -> duckdb.DuckDBPyRelation:
    """DuckDB sees only checked columns in memory, under fixed queries: no path or name becomes SQL."""
    if not hasattr(_local, "engine"):
        _local.engine = duckdb.connect(config=_NO_OUTSIDE)
    relation: duckdb.DuckDBPyRelation = _local.engine.from_arrow(chunk).query("chunk", sql)
    return relation
