"""What is known of a holdout's arms, once its records are summed."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from savings_kit.stats.arrays import Floats, Ints
from savings_kit.stats.holdout import BINS, MINIMUM_ARM, Sample
from savings_kit.streams.spending import ArmCosts

BIN_COLUMNS = ("bin", "runs", "output")
# Of the mean: far above the rounding in sums of costs, and far below any real spread.
_LEAST_COST_SPREAD = 1e-6


class Totals(NamedTuple):
    """One arm's. Those of tokens are exact, so every way of reading gives the same figures."""

    runs: int = 0
    input: int = 0  # before shaping
    saved: int = 0
    saved_squares: int = 0
    shortened: int = 0  # runs with any input saved
    output: int = 0
    output_squares: int = 0
    without_cost: int = 0  # runs
    priced: int = 0  # runs whose cost was computed from prices
    cost: float = 0
    cost_of_blanks: float = 0
    blanks_by_model: float = 0
    cost_squares: float = 0
    graded: int = 0  # runs
    passes: float = 0
    cache_read: float = 0
    cache_write: float = 0
    cache_known_input: int = 0  # as sent, in the runs whose cache reads are known
    bins: tuple[Ints, ...] = ()  # pieces of a table with the `BIN_COLUMNS`, where the method needs them

    def outputs(self) -> Sample:
        return Sample(self.runs, self.output, self.output_squares, 1.0, self._by_bin())

    def costs(self) -> Sample:
        least_variance = (_LEAST_COST_SPREAD * self.cost / self.runs) ** 2
        return Sample(self.runs, self.cost, self.cost_squares, least_variance)

    def recorded_costs(self) -> ArmCosts:
        return ArmCosts(self.runs, self.without_cost, self.cost, self.cost_of_blanks, self.blanks_by_model)

    def savings(self) -> Sample:
        return Sample(self.runs, self.saved, self.saved_squares)

    def _by_bin(self) -> tuple[Floats, Floats] | None:
        if not self.bins:
            return None
        place, *columns = np.concatenate(self.bins).T
        runs, output = (np.asarray(np.bincount(place, each, BINS), float) for each in columns)
        return runs, output


SUMS = Totals._fields[:-1]


class Arms(NamedTuple):
    shaped: Totals = Totals()
    holdout: Totals = Totals()

    @property
    def runs(self) -> int:
        return self.shaped.runs + self.holdout.runs

    @property
    def lacks_costs(self) -> bool:
        """Whether some runs have a cost, and some do not."""
        return 0 < self.shaped.without_cost + self.holdout.without_cost < self.runs

    def least_costs(self) -> "Arms":
        """With the shaped runs' unknown costs at zero, and without the held-out runs that have none."""
        known = self.holdout.runs - self.holdout.without_cost
        return Arms(self.shaped._replace(without_cost=0), self.holdout._replace(runs=known, without_cost=0))

    @property
    def smaller(self) -> int:
        return min(self.shaped.runs, self.holdout.runs)


def pooled(every: Iterable[Arms]) -> Arms:
    if len(every := list(every)) == 1:
        return every[0]
    return Arms(*map(_pooled_arm, zip(Arms(), *every, strict=True)))


def _pooled_arm(parts: Iterable[Totals]) -> Totals:
    *sums, bins = zip(*parts, strict=True)
    return Totals._make([*map(sum, sums), tuple(chain.from_iterable(bins))])


def strata(tenants: Iterable[Arms]) -> tuple[list[Arms], int]:
    """Each large tenant, and the small ones together; and the shaped runs for which that leaves no control."""
    large: list[Arms] = []
    small: list[Arms] = []
    for arms in tenants:
        (large if arms.smaller >= MINIMUM_ARM else small).append(arms)
    rest = pooled(small) if small else Arms()
    return ([*large, rest], 0) if rest.smaller >= 2 else (large, rest.shaped.runs)
