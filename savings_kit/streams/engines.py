"""Tally all of a source's chunks: on this machine's threads, or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from savings_kit import wording
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding
from savings_kit.io import folders, streamed
from savings_kit.io.streamed import Reading, RecordCells
from savings_kit.io.tables import units
from savings_kit.io.tables.table import Table
from savings_kit.stats.arrays import Ints
from savings_kit.streams import repeats
from savings_kit.streams.days import DaySums
from savings_kit.streams.evidence import EvidenceSums
from savings_kit.streams.models import ModelCosts
from savings_kit.streams.sums import GroupSums
from savings_kit.streams.users import Users
from savings_kit.streams.window import Window

_THREADS = min(4, os.cpu_count() or 1)
_SUSPECTS_AT_ONCE = 1000
_MERGED_AT_ONCE = 16


@dataclass
class Tally:
    """What is kept of some records. An analysis may add fields, and then extends `add`."""

    sums: GroupSums = field(default_factory=GroupSums)
    evidence: EvidenceSums = field(default_factory=EvidenceSums)  # by the same groups
    models: ModelCosts = field(default_factory=ModelCosts)
    users: Users = field(default_factory=Users)
    currencies: set[str | None] = field(default_factory=set)  # None is for costs that state none
    findings: set[Finding] = field(default_factory=set)
    by_day: DaySums = field(default_factory=DaySums)  # of the records that count
    undated: int = 0  # of those records
    has_time_column: bool = False
    outside_window: int = 0

    def date(self, times: pd.DatetimeIndex | None, records: int, *, has_column: bool) -> None:
        self.has_time_column = has_column
        self.undated = records if times is None else records - len(times.dropna())

    def arrivals(self) -> DaySums:
        """The sums that show on which days records came."""
        return self.by_day

    def span(self, chosen: Window) -> Window:
        """The days that the figures are of. They are unknown if any record has no time."""
        return Window() if self.undated else self.arrivals().span().within(chosen)

    def about_dates(self, noun: str) -> list[Finding]:
        found = []
        if self.outside_window:
            text = f"Left out, as outside the date window: {wording.count(self.outside_window, noun)}."
            found.append(Finding("outside_window", text))
        if self.undated and self.has_time_column:
            text = (
                f"The period is unknown, and the checks over time leave some records out: the time of "
                f"{wording.count(self.undated, noun)} is blank, or not written as 2026-01-31T09:30:00Z."
            )
            found.append(Finding("some_undated", text))
        return found

    def add(self, other: Self) -> None:
        self.sums.add(other.sums)
        self.evidence.add(other.evidence)
        self.models.add(other.models)
        self.users.add(other.users)
        self.currencies |= other.currencies
        self.findings |= other.findings
        self.by_day.add(other.by_day)
        self.undated += other.undated
        self.has_time_column |= other.has_time_column
        self.outside_window += other.outside_window

    def currency(self) -> str:
        return units.one_currency(list(self.currencies), ConfigurationError) or "$"

    def ordered_findings(self) -> list[Finding]:
        return sorted(self.findings, key=lambda found: found.text)


SomeTally = TypeVar("SomeTally", bound=Tally)


class Counting(Protocol[SomeTally]):
    """What an analysis counts. It is sent to Dask's workers, so it must be picklable."""

    @property
    def reading(self) -> Reading: ...

    def empty(self) -> SomeTally: ...

    def tally(self, cells: RecordCells, so_far: SomeTally) -> tuple[SomeTally, Ints]:
        """A chunk's totals, and the sorted hashes of all its IDs. `so_far` may still be growing."""


def tally_all(source: Any, counting: Counting[SomeTally]) -> SomeTally:
    if hasattr(source, "to_delayed"):
        return _on_cluster(source, counting)
    reading = counting.reading
    opened, label = streamed.open_records(source)
    total, hashes = _on_threads(reading.tables(opened, label), counting)
    total.findings.update(folders.passed_over(source))
    with ThreadPoolExecutor(_THREADS) as pool:
        by_range = list(pool.map(repeats.repeated, zip(*map(repeats.hash_ranges, hashes), strict=True)))
    for suspects in _batches(by_range):
        repeats.refuse_twice(_sightings(reading.tables(opened, label), reading, suspects))
    return total


def _on_threads(tables: Iterator[Table], counting: Counting[SomeTally]) -> tuple[SomeTally, list[Ints]]:
    """Chunks are taken in order, so the first bad row is the one that is named."""
    total, hashes = counting.empty(), []
    waiting: deque[Future[tuple[SomeTally, Ints]]] = deque()

    def take() -> None:
        part, sorted_hashes = waiting.popleft().result()
        total.add(part)
        hashes.append(sorted_hashes)

    with ThreadPoolExecutor(_THREADS) as pool:
        for table in tables:
            waiting.append(pool.submit(copy_context().run, _tally_table, table, counting, total))
            if len(waiting) > _THREADS:
                take()
        while waiting:
            take()
    return total, hashes


def _tally_table(table: Table, counting: Counting[SomeTally], so_far: SomeTally) -> tuple[SomeTally, Ints]:
    return counting.tally(counting.reading.cells(table), so_far)


def _sightings(tables: Iterable[Table], reading: Reading, suspects: Ints) -> list[repeats.Sighting]:
    return [seen for table in tables for seen in repeats.sightings(reading.cells(table), suspects)]


def _batches(by_range: Iterable[Ints]) -> Iterator[Ints]:
    suspects = np.concatenate([repeats.NO_HASHES, *by_range])
    for start in range(0, len(suspects), _SUSPECTS_AT_ONCE):
        yield suspects[start : start + _SUSPECTS_AT_ONCE]


def _on_cluster(frame: Any, counting: Counting[SomeTally]) -> SomeTally:
    """Tasks are pure, so Dask can redo those of a lost worker. Only totals and suspects reach the client."""
    import dask

    partitions = list(enumerate(frame.to_delayed()))
    tally = dask.delayed(_tally_partition, nout=1 + repeats.RANGES)
    parts = [tally(each, number, counting) for number, each in partitions]
    totals = [part[0] for part in parts]
    while len(totals) > 1:
        totals = [
            dask.delayed(_merged)(totals[at : at + _MERGED_AT_ONCE], counting)
            for at in range(0, len(totals), _MERGED_AT_ONCE)
        ]
    by_range = [
        dask.delayed(repeats.repeated)([part[1 + at] for part in parts]) for at in range(repeats.RANGES)
    ]
    total, *repeated = dask.compute(totals[0], *by_range)
    search = dask.delayed(_search_partition)
    for suspects in _batches(repeated):
        found = dask.compute(*(search(each, number, counting, suspects) for number, each in partitions))
        repeats.refuse_twice(seen for part in found for seen in part)
    return _merged([total], counting)


def _tables(frame: pd.DataFrame, number: int, reading: Reading) -> Iterator[Table]:
    return reading.tables(frame, f"the Dask DataFrame, partition {number}")


def _tally_partition(frame: pd.DataFrame, number: int, counting: Counting[SomeTally]) -> tuple[Any, ...]:
    tables = _tables(frame, number, counting.reading)
    parts = [_tally_table(table, counting, counting.empty()) for table in tables]
    hashes = np.sort(np.concatenate([repeats.NO_HASHES, *(hashes for _, hashes in parts)]))
    return _merged([total for total, _ in parts], counting), *repeats.hash_ranges(hashes)


def _search_partition(
    frame: pd.DataFrame, number: int, counting: Counting[SomeTally], suspects: Ints
) -> list[repeats.Sighting]:
    return _sightings(_tables(frame, number, counting.reading), counting.reading, suspects)


def _merged(parts: list[SomeTally], counting: Counting[SomeTally]) -> SomeTally:
    total = counting.empty()
    for part in parts:
        total.add(part)
    return total
