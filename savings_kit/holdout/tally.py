"""Reduce a chunk of usage to totals that merge, and to the hashes that find a run counted twice."""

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
from savings_kit.io.tables.table import Table, plain_array
from savings_kit.options import TableOptions
from savings_kit.results import Finding
from savings_kit.stats.arrays import Ints
from savings_kit.stats.holdout import Arms, Totals

SAMPLE = 10_000  # runs whose arms are checked against the policy: those with the lowest hashes
BILLION = 1e9
RANGES = 16  # of hashes, searched one at a time, so that the search needs little more memory than they do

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
    reading: TableOptions
    check_all: bool = False
    tenant: str | None = None
    since: pd.Timestamp | None = None
    until: pd.Timestamp | None = None


@dataclass
class Tally:
    totals: dict[tuple[str, bool], Totals] = field(default_factory=dict)  # by tenant, and whether held out
    optional: dict[tuple[str, str, bool], Totals] = field(
        default_factory=dict
    )  # by column too, in billionths
    currencies: set[str] = field(default_factory=set)
    sample: pa.Table | None = None  # hash, run_id, tenant and held, in the order of the hashes
    misassigned: Counter[str] = field(default_factory=Counter)  # by tenant, where all runs are checked
    outside_window: int = 0
    findings: set[Finding] = field(default_factory=set)

    def add(self, other: "Tally") -> "Tally":
        for key, totals in other.totals.items():
            self.totals[key] = totals.plus(self.totals[key]) if key in self.totals else totals
        for place, totals in other.optional.items():
            self.optional[place] = totals.plus(self.optional.get(place, Totals()))
        self.currencies |= other.currencies
        if samples := [each for each in (self.sample, other.sample) if each is not None]:
            self.sample = _lowest(pa.concat_tables(samples))
        self.misassigned += other.misassigned
        self.outside_window += other.outside_window
        self.findings |= other.findings
        return self

    def sampled(self) -> list[Sequence[Any]]:
        return [] if self.sample is None else list(zip(*_names(self.sample), strict=True))

    def bar(self) -> int:
        """The highest hash that can still make the sample."""
        return (
            int(self.sample["hash"][-1].as_py()) if self.sample and len(self.sample) == SAMPLE else 2**64 - 1
        )

    def arms_of(self, column: str, tenant: str) -> Arms:
        return Arms(*(self.optional.get((column, tenant, held), Totals()) for held in (False, True)))

    def tenants(self) -> dict[str, Arms]:
        names = sorted({tenant for tenant, _ in self.totals})
        return {
            name: Arms(*(self.totals.get((name, held), Totals()) for held in (False, True))) for name in names
        }


def tally(table: Table, request: Request, below: int = 2**64 - 1) -> tuple[Tally, Ints]:
    """A chunk's totals, and the sorted hashes of all its IDs. Only hashes `below` can still make the sample."""
    checked = usage.check(table, request.reading)
    data, result = checked.data, Tally(findings=set(checked.findings))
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
    result.totals, result.optional = _totals(data), _optional_totals(data)
    result.currencies = set(filter(None, [checked.cells.currency]))
    ordered = np.sort(every)
    if request.check_all:
        result.misassigned = misassigned(zip(*_names(data), strict=True), request.policy)
    elif len(hashes):
        lowest = (ordered if hashes is every else np.sort(hashes))[:SAMPLE][-1]
        rows = np.flatnonzero(hashes <= min(lowest, np.uint64(below)))
        runs = data.take(rows)
        chosen = {"hash": hashes[rows], "run_id": runs["run_id"], "tenant": plain_array(runs["tenant"])}
        result.sample = _lowest(pa.table({**chosen, "held": runs["held"]}))
    return result, ordered


def _totals(data: pa.Table) -> dict[tuple[str, bool], Totals]:
    if not len(data):
        return {}
    tenants = data["tenant"].combine_chunks()
    names = tenants.dictionary.to_pylist()
    group = np.multiply(tenants.indices.to_numpy(), 2, dtype=np.intp)
    group += data["held"].to_numpy()
    before, after, output = (data[name].to_numpy() for name in usage.COUNTS)

    def summed(values: Ints) -> list[int]:
        if int(values.max()) * len(values) >= 2**63:  # by halves, in Python's integers
            halves = zip(summed(values >> 32), summed(values & 0xFFFFFFFF), strict=True)
            return [(high << 32) + low for high, low in halves]
        sums = np.zeros(2 * len(names), np.int64)
        np.add.at(sums, group, values)
        return list(sums.tolist())

    work = np.square(output)  # one array for all steps: fresh memory costs more than the sums do
    columns = [np.bincount(group, minlength=2 * len(names)).tolist(), summed(output), summed(work)]
    columns.append(summed(np.subtract(before, after, out=work)))
    columns += [summed(step(work, out=work)) for step in (np.square, np.sign)]
    totals: dict[tuple[str, bool], Totals] = {}
    for at, row in enumerate(zip(*columns, strict=True)):
        if row[0]:  # a name may stand twice in a dictionary, where it was spelled in two ways
            key = names[at // 2], bool(at % 2)
            totals[key] = totals[key].plus(Totals(*row)) if key in totals else Totals(*row)
    return totals


def _optional_totals(data: pa.Table) -> dict[tuple[str, str, bool], Totals]:
    """Of the runs that have a value, which stands in the place of their output."""
    totals: dict[tuple[str, str, bool], Totals] = {}
    for name in (name for name in usage.OPTIONAL if name in data.column_names and len(data)):
        tenants, values = data["tenant"].combine_chunks(), np.rint(data[name].to_numpy() * BILLION)
        known, names = ~np.isnan(values), tenants.dictionary.to_pylist()
        group, values = (
            (2 * tenants.indices.to_numpy().astype(np.intp) + data["held"].to_numpy())[known],
            values[known],
        )
        for at, row in enumerate(
            zip(*(np.bincount(group, each) for each in (None, values, values**2)), strict=True)
        ):
            key = name, names[at // 2], bool(at % 2)
            totals[key] = Totals(*map(int, row)).plus(totals.get(key, Totals()))
    return totals


def _lowest(sample: pa.Table) -> pa.Table:
    return sample.take(np.argsort(sample["hash"].to_numpy(), kind="stable")[:SAMPLE])


def misassigned(runs: Iterable[Sequence[Any]], policy: HoldoutPolicy) -> Counter[str]:
    """By tenant, the (run, tenant, held out) whose arm is not the policy's."""
    return Counter(tenant for run, tenant, held in runs if (policy.position(run) < policy.fraction) != held)


def hash_ranges(hashes: Ints) -> list[Ints]:
    edges = np.arange(RANGES, dtype=np.uint64) * np.uint64(2**64 // RANGES)
    return np.split(hashes, np.searchsorted(hashes, edges[1:]))


def repeated(pieces: Sequence[Ints]) -> Ints:
    """The hashes that stand more than once in these pieces of one range."""
    merged = np.concatenate([np.empty(0, np.uint64), *pieces])
    merged.sort()
    return np.unique(merged[1:][merged[1:] == merged[:-1]])


def sightings(table: Table, request: Request, suspects: Ints) -> Iterator[Sighting]:
    """The first two places of each run in a chunk whose hash is among the `suspects`."""
    checked = usage.check(table, request.reading)
    rows = np.flatnonzero(
        np.isin(_hashes(checked.data), suspects, kind="sort")
    )  # NumPy 2.0's table overflows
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
    """DuckDB sees only a checked column in memory, under a fixed query: no path or name becomes SQL."""
    if not hasattr(_local, "engine"):
        _local.engine = duckdb.connect(config=_NO_OUTSIDE)
    hashes: Ints = (
        _local.engine.from_arrow(data.select(["run_id"])).project("hash(run_id) AS h").fetchnumpy()["h"]
    )
    return hashes
