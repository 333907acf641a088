"""Check a chunk of requests, and reduce it to totals that merge."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from savings_kit import checks
from savings_kit.errors import InputError
from savings_kit.io.runs.grades import read_passed
from savings_kit.io.streamed import Reading, RecordCells
from savings_kit.io.tables.cells import BLANK
from savings_kit.results import Finding
from savings_kit.stats.arrays import Floats, Ints
from savings_kit.streams import repeats
from savings_kit.streams.engines import Tally
from savings_kit.streams.sums import Groups, GroupSums
from savings_kit.streams.window import Window

MOST_ARMS = 100
_LOOKED_AT = 20_000  # requests of each chunk, in looking for users that nobody named
_NO_GRADE = " For requests with no grade, give ungraded=True or --ungraded."


@dataclass
class TrafficTally(Tally):
    """`sums` are by arm. `clusters` has each arm's sums by cluster, where a cluster was named."""

    clusters: dict[str, GroupSums] = field(default_factory=dict)

    def add(self, other: Self) -> None:
        super().add(other)
        for arm, sums in other.clusters.items():
            self.clusters.setdefault(arm, GroupSums()).add(sums)


@dataclass(frozen=True)
class TrafficCounting:
    reading: Reading
    window: Window
    is_graded: bool

    def empty(self) -> TrafficTally:
        return TrafficTally()

    def tally(self, cells: RecordCells, so_far: TrafficTally) -> tuple[TrafficTally, Ints]:
        cells.require(["arm", "cost"])
        cells.require(["passed"] if self.is_graded else [], _NO_GRADE)
        hashes = repeats.hashes_of(cells.filled_text("run_id")) if "run_id" in cells else repeats.NO_HASHES
        result = TrafficTally(findings=set(cells.findings()))
        times = cells.times() if self.window else cells.times_if_at_hand()
        if self.window and times is not None:
            inside = self.window.holds(times)
            result.outside_window, times = int((~inside).sum()), times[inside]
            cells.keep_rows(inside)
        if len(cells):
            result.days = Window.days_of(times)
            self._sum(cells, result)
        return result, np.sort(hashes)

    def _sum(self, cells: RecordCells, result: TrafficTally) -> None:
        arms, cost, passed = cells.names("arm"), cells.amounts("cost"), self._passes(cells)
        names = arms.unique().to_pylist()
        if len(names) > MOST_ARMS or any(map(checks.is_long_text, names)):
            raise InputError(
                f"{cells.table.source}, column {cells.heading('arm')!r}: it must hold the short names of at most "
                f'{MOST_ARMS} arms. Name the right column with columns={{"arm": "NAME"}} or --column arm=NAME.'
            )
        result.currencies = set(filter(None, [cells.currency]))
        groups, known = Groups(arms), np.nan_to_num(cost)
        result.sums = groups.with_sums(
            {
                "requests": groups.rows,
                "without_cost": groups.count(np.isnan(cost)),
                "cost": groups.sum(known),
                "cost_squares": groups.sum(known**2),
                "passes": groups.sum(passed),
                "cost_of_passes": groups.sum(known * passed),
                "free_passes": groups.sum(passed * (cost == 0)),
            }
        )
        if "cluster" not in cells:
            result.findings.update(_about_users(cells))
            return
        clusters = cells.filled_text("cluster")
        for name in set(names):
            rows = np.flatnonzero((arms.dictionary.to_numpy(zero_copy_only=False) == name)[arms.indices])
            groups = Groups(clusters.take(rows).dictionary_encode())
            result.clusters[name] = groups.with_sums(
                {"requests": groups.rows, "cost": groups.sum(known[rows]), "passes": groups.sum(passed[rows])}
            )

    def _passes(self, cells: RecordCells) -> Floats:
        if not self.is_graded:
            return np.zeros(len(cells))
        passed = read_passed(cells)
        problem = f"is no grade, and an unknown outcome is no failure. Fill it in, or remove the request.{_NO_GRADE}"
        cells.refuse("passed", passed == BLANK, problem)
        return passed.astype(float)


def _about_users(cells: RecordCells) -> list[Finding]:
    """Users who make several requests, and never change arm, were probably assigned as a whole."""
    with suppress(InputError):
        if "user_id" in cells:
            seen = pd.DataFrame(
                {name: cells.text(name)[:_LOOKED_AT].to_pandas() for name in ("user_id", "arm")}
            )
            seen = seen.dropna()
            users, pairs = seen["user_id"].nunique(), len(seen.drop_duplicates())
            if users > 1 and len(seen) >= 1.1 * users and pairs - users <= 0.01 * (len(seen) - users):
                name = cells.heading("user_id")
                text = (
                    f"Requests with the same {name} are in the same arm, and were counted as unrelated, so the "
                    f'ranges may be far too narrow. Give cluster="{name}" or --cluster {name}.'
                )
                return [Finding("clusters_ignored", text)]
    return []
