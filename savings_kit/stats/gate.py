"""Cost and quality answered apart, and the answer of a gate. "No" always needs an interval that shows it."""

from dataclasses import dataclass

import numpy as np

from savings_kit.stats.arrays import ROUNDING, Flags, Floats, Interval


def clears_margin(change: Floats, margin: float) -> Flags:
    return change > ROUNDING - margin


@dataclass(frozen=True)
class Intervals:
    """The changes of a batch of comparisons. One that is NaN shows nothing, and so do too few cases."""

    quality: Interval
    cost: Interval
    relative_cost: Interval
    margin: float
    has_enough_cases: bool
    only_variant_never_passed: Flags

    @property
    def is_cheaper(self) -> Flags:
        return self.has_enough_cases & np.isfinite(self.cost.value) & (self.cost.high < 0)

    @property
    def is_dearer(self) -> Flags:
        return self.has_enough_cases & np.isfinite(self.cost.value) & (self.cost.low > 0)

    @property
    def is_held(self) -> Flags:
        return self.has_enough_cases & clears_margin(self.quality.low, self.margin)

    @property
    def is_worse(self) -> Flags:
        return self.has_enough_cases & ~self.is_held & (self.quality.high < -ROUNDING)

    @property
    def fails_on_quality(self) -> Flags:
        reaches_margin = ~clears_margin(self.quality.value, self.margin)
        return self.is_worse & (reaches_margin | self.only_variant_never_passed)

    def is_no(self, goal: str, cost_margin: float) -> Flags:
        is_within = self.relative_cost.value < cost_margin - ROUNDING if goal == "no_worse" else False
        return self.fails_on_quality | (self.is_dearer & np.logical_not(is_within))

    def is_yes(self, goal: str, cost_margin: float) -> Flags:
        if goal == "saving":
            return self.is_held & self.is_cheaper
        costs_the_same = (self.cost.value == 0) & (self.cost.high == 0)  # as when both are free
        is_within = np.isfinite(self.relative_cost.value) & (self.relative_cost.high < cost_margin - ROUNDING)
        is_yes: Flags = self.is_held & (is_within | costs_the_same)
        return is_yes


NO_INTERVAL = Interval(*np.full(3, np.nan))
NOTHING_SHOWN = Intervals(NO_INTERVAL, NO_INTERVAL, NO_INTERVAL, 0.0, False, np.array(False))
