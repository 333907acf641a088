"""What a method consists of, the rule that names one, and the totals that it works on. `methods` has each method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from savings_kit.checks import MOST_RESAMPLES
from savings_kit.errors import ConfigurationError
from savings_kit.stats.arrays import Floats, Interval
from savings_kit.stats.resampling import IN_EACH_TAIL, Draw, enough_resamples


class RatioIntervals(Protocol):
    """A method's intervals for one ratio, such as cost or tokens, per success or per run."""

    observed: Floats  # each arm's ratio, along the last axis

    def levels(self) -> Interval:
        """Each arm's ratio, along the last axis."""

    def change(self) -> Interval:
        """Variant minus baseline."""

    def relative_change(self) -> Interval:
        """That change as a share of the baseline's ratio."""


@dataclass(frozen=True, eq=False)
class Method:
    """One way to get intervals from case totals.

    Attributes:
        version: Raised by any change to the method's figures.
        weigh: From case totals to those that are summed.
        draws: The ways in which cases are drawn.
        pass_rate_change: Its interval.
        ratio_intervals: From the totals, and the rows of a ratio's top and bottom in them.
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
    ratio_intervals: Callable[["ResampledTotals", int, int], RatioIntervals]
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
    are_resamples_chosen: bool = True  # by the user or a file. If not, their number follows the confidence

    def changed(self, **changes: Any) -> "Rule":
        """With these fields, and with the method's form and the number of resamples that follow from them."""
        rule = replace(self, **changes).with_method(changes.get("method", self.method))
        if rule.are_resamples_chosen or "resamples" in changes:
            return replace(rule, are_resamples_chosen=True)
        needed = enough_resamples(rule.confidence)
        if needed > MOST_RESAMPLES and rule.method.draws:
            raise ConfigurationError(
                f"An interval at {100 * rule.confidence:.10g}% confidence needs {needed:,} resamples to put "
                f"{IN_EACH_TAIL} in each tail, and at most {MOST_RESAMPLES:,} can be drawn. Lower the confidence. "
                "Each further variant or segment raises it, and so does stopping early."
            )
        return replace(rule, resamples=min(needed, MOST_RESAMPLES))

    def with_method(self, method: Method) -> "Rule":
        return replace(self, method=(self.grading == "score" and method.for_scores) or method)

    @property
    def total_draws(self) -> int:
        return self.resamples * len(self.method.draws)


@dataclass(frozen=True)
class ResampledTotals:
    rule: Rule
    cases: int
    observed: Floats  # (..., quantity, arm)
    drawn: Mapping[Draw, Floats]  # (..., quantity, arm, draw), for each of the method's ways to draw
    mean_square: Floats  # (...), of the per-case differences in pass rate
    over_cases: Callable[[Callable[[Floats], Floats]], Floats]  # applies a function to the totals as given
