"""What a method consists of, and the rule that a comparison is judged by. `methods` has the methods themselves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from savings_kit.stats.arrays import Floats, Interval
from savings_kit.stats.resampling import Draw

if TYPE_CHECKING:
    from savings_kit.stats.paired import Ratio
    from savings_kit.stats.resampled import ResampledTotals


@dataclass(frozen=True, eq=False)
class Method:
    """One way to get intervals from case totals.

    Attributes:
        version: Raised by any change to the method's figures.
        weigh: From case totals to those that are summed.
        draws: The ways in which cases are drawn.
        pass_rate_change: Its interval.
        ratio_change, relative_ratio_change: The intervals of a change in cost or tokens, per success or per run.
        ratio_levels: The intervals of such a ratio in each arm.
        needs_more: What settles an open answer.
        size_needed: How many of those reach a given power, or None if no search finds it.
        distrusts_budget_cuts: Whether a variant that lost a run to the budget is denied a saving. The runs that money
            cuts short are the dear ones, so leaving out the variant's flatters it.
        needs_moments: Whether it goes by how the runs of a case differ, and so needs `resampled.with_moments`.
        for_scores: The method that stands in for it where runs are scored, if it does not serve as it is.
    """

    name: str
    version: int
    weigh: Callable[[Floats], Floats]
    draws: tuple[Draw, ...]
    pass_rate_change: Callable[["ResampledTotals"], Interval]
    ratio_change: Callable[["Ratio"], Interval]
    relative_ratio_change: Callable[["Ratio"], Interval]
    ratio_levels: Callable[["Ratio"], Interval]
    needs_more: Literal["runs", "cases"]
    size_needed: Callable[["ResampledTotals", float], int | None]
    distrusts_budget_cuts: bool
    needs_moments: bool = False
    for_scores: "Method | None" = None


@dataclass(frozen=True)
class Rule:
    method: Method
    margin: float
    confidence: float
    resamples: int
    seed: int
    grading: str = "pass"  # or "score" or "none", where cost per run decides

    def with_method(self, method: Method) -> "Rule":
        return replace(self, method=(self.grading == "score" and method.for_scores) or method)

    @property
    def total_draws(self) -> int:
        return self.resamples * len(self.method.draws)
