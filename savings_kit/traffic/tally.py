"""Check a chunk of requests, and reduce it to totals that merge."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.io.runs.grades import read_passed
from savings_kit.io.streamed import Reading, RecordCells
from savings_kit.io.tables.cells import BLANK
from savings_kit.io.tables.column_words import names_a_group
from savings_kit.io.tables.money import read_amounts
from savings_kit.stats.arrays import Floats, Ints
from savings_kit.streams import repeats, units
from savings_kit.streams.days import DaySums
from savings_kit.streams.engines import Tally
from savings_kit.streams.evidence import EvidenceSums, records_of
from savings_kit.streams.models import ModelCosts
from savings_kit.streams.sums import Groups, GroupSums
from savings_kit.streams.users import Users
from savings_kit.streams.window import Window, hours_of

MOST_ARMS = 100
NO_GRADE = (
    " For requests with no grade, give ungraded=True or --ungraded. If a sample was graded, give that with "
    "outcomes= or --outcomes."
)


@dataclass
class TrafficTally(Tally):
    """`sums` are by arm. `clusters` has each arm's sums by cluster, where a cluster was named, and `hours` counts
    each arm's requests by the hour."""

    clusters: dict[str, GroupSums] = field(default_factory=dict)
    hours: GroupSums = field(default_factory=GroupSums)

    def add(self, other: Self) -> None:
        super().add(other)
        self.hours.add(other.hours)
        for arm, sums in other.clusters.items():
            self.clusters.setdefault(arm, GroupSums()).add(sums)


@dataclass(frozen=True)
class TrafficCounting:
    reading: Reading
    window: Window
    is_graded: bool
    allows_unrated: bool = False

    def empty(self) -> TrafficTally:
        return TrafficTally()

    def tally(self, cells: RecordCells, so_far: TrafficTally) -> tuple[TrafficTally, Ints]:
        cells.require(["arm", "cost"])
        cells.require(["passed"] if self.is_graded else [], NO_GRADE)
        hashes = repeats.hashes_of(cells.filled_text("run_id")) if "run_id" in cells else repeats.NO_HASHES
        result = TrafficTally(findings=set(cells.findings()))
        times = cells.times() if self.window else cells.times_if_at_hand()
        if self.window and times is not None:
            inside = self.window.holds(times)
            result.outside_window, times = int((~inside).sum()), times[inside]
            cells.keep_rows(inside)
        if len(cells):
            result.date(times, len(cells), has_column="time" in cells)
            self._sum(cells, times, result)
            if times is not None and (dated := np.asarray(times.notna())).any():
                groups = Groups(cells.names("arm").filter(dated), hour=hours_of(times[dated]))
                result.hours = groups.with_sums({"requests": groups.rows})
        return result, np.sort(hashes)

    def _sum(self, cells: RecordCells, times: pd.DatetimeIndex | None, result: TrafficTally) -> None:
        arms, cost, grades = cells.names("arm"), read_amounts(cells, "cost"), self._grades(cells)
        passed, rated = np.nan_to_num(grades), (~np.isnan(grades)).astype(int)
        names = arms.unique().to_pylist()
        if len(names) > MOST_ARMS:
            raise InputError(
                f"{cells.table.source}, column {cells.heading('arm')!r}: it must hold the short names of at most "
                f'{MOST_ARMS} arms. Name the right column with columns={{"arm": "NAME"}} or --column arm=NAME.'
            )
        result.currencies = cells.currencies()
        groups, known = Groups(arms), np.nan_to_num(cost)
        result.sums = groups.with_sums(
            {
                "requests": groups.rows,
                "without_cost": groups.count(np.isnan(cost)),
                "cost": groups.sum(known),
                "cost_of_blanks": groups.sum(units.cost_of_blanks(cells, cost)),
                "cost_squares": groups.sum(known**2),
                "passes": groups.sum(passed),
                "cost_of_passes": groups.sum(known * passed),
                "rated": groups.sum(rated),
                "cost_of_rated": groups.sum(known * rated),
            }
        )
        quality = grades if self.is_graded else None
        result.by_day = DaySums.of(arms, times, {"cost": cost, "passed": grades})
        records = records_of(cells, arm=arms.indices.to_numpy(), cost=cost, quality=quality)
        result.evidence = EvidenceSums.of(groups, records, {})
        result.users, result.models = Users.of(cells, names_a_group, arms), ModelCosts.of(cells, cost, arms)
        if not self.is_graded and "passed" in cells:
            text = f"{cells.heading('passed')!r} was not read, since the requests were said to be ungraded."
            result.findings.add(Finding("columns_not_read", text))
        if "cluster" not in cells:
            return
        clusters = cells.filled_text("cluster")
        for name in set(names):
            rows = np.flatnonzero((arms.dictionary.to_numpy(zero_copy_only=False) == name)[arms.indices])
            groups = Groups(clusters.take(rows).dictionary_encode())
            result.clusters[name] = groups.with_sums(
                {
                    "requests": groups.rows,
                    "cost": groups.sum(known[rows]),
                    "passes": groups.sum(passed[rows]),
                    "rated": groups.sum(rated[rows]),
                }
            )

    def _grades(self, cells: RecordCells) -> Floats:
        """NaN for a request that nobody rated."""
        if not self.is_graded:
            return np.zeros(len(cells))
        passed = read_passed(cells)
        if self.allows_unrated:
            return np.where(passed == BLANK, np.nan, passed)
        problem = (
            f"is no grade, and an unknown outcome is no failure. Fill it in, or remove the request.{NO_GRADE}"
        )
        cells.refuse("passed", passed == BLANK, problem)
        return passed.astype(float)
