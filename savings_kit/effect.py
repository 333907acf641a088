"""What a change did to cost and quality, by any design, and the answer that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from savings_kit.answer import Answer, Blocker
from savings_kit.options import GateOptions
from savings_kit.results import UNDEFINED, Estimate, finite
from savings_kit.stats.verdict import NOTHING_SHOWN, Intervals


@dataclass(frozen=True)
class Goal:
    """What a gate says yes to: a saving, or a change that is no worse."""

    name: str
    cost_margin: float = 0.0
    needs_grades: bool = True

    def unless_given(self, name: str | None, cost_margin: float | None) -> "Goal":
        own = {"goal": self.name, "cost_margin": self.cost_margin}
        options = GateOptions.among(own, {"goal": name, "cost_margin": cost_margin})
        return Goal(options.goal, options.cost_margin)


@dataclass(frozen=True)
class Measure:
    """One quantity in each arm, and its change."""

    baseline: Estimate = UNDEFINED
    variant: Estimate = UNDEFINED
    change: Estimate = UNDEFINED
    relative: Estimate = UNDEFINED


@dataclass(frozen=True, eq=False)
class Effect:
    """The cost and the quality of two arms.

    Attributes:
        per: What cost and tokens are for: a success, a run or a request.
        quality: The pass rate, or the score.
        per_run: The relative change in the cost of a run, which is what the bill does.
        tokens: By kind, and "all", where any count is known.
        intervals: The changes, as the gate's rule takes them.
        at_least: The same with the variant's unknown costs at zero, and without the baseline's.
    """

    per: str
    is_graded: bool
    is_cost_known: bool = False
    cost: Measure = Measure()
    quality: Measure = Measure()
    per_run: Estimate = UNDEFINED
    seconds: Measure = Measure()
    tokens: Mapping[str, Measure] = field(default_factory=dict)
    intervals: Intervals = NOTHING_SHOWN
    at_least: Intervals = NOTHING_SHOWN

    @property
    def cost_is(self) -> str:
        """lower, higher, unproven or unknown."""
        if not self.is_cost_known:
            return "unknown"
        return "lower" if self.intervals.is_cheaper else "higher" if self.intervals.is_dearer else "unproven"

    @property
    def quality_is(self) -> str:
        """held, worse, unproven or not_measured."""
        if not self.is_graded:
            return "not_measured"
        return "held" if self.intervals.is_held else "worse" if self.intervals.is_worse else "unproven"

    @property
    def has_enough(self) -> bool:
        return self.intervals.has_enough_cases

    @property
    def bill_rose(self) -> bool:
        """As it can while each success costs less, if more runs succeed."""
        return self.cost_is == "lower" and (self.per_run.low or 0) > 0

    @property
    def is_better(self) -> bool:
        """Whether quality is shown to have risen."""
        return self.has_enough and (self.quality.change.low or 0) > 0

    @property
    def least_rise(self) -> float | None:
        """Where costs are unknown, and those that are known already show the variant dearer."""
        return finite(self.at_least.relative_cost.value) if self.at_least.is_dearer else None

    def meets(self, goal: Goal) -> bool:
        """By the intervals alone."""
        if not self.is_graded and not goal.needs_grades:
            return self.cost_is == "lower"
        return bool(self.intervals.is_yes(goal.name, goal.cost_margin))

    def answer(self, goal: Goal, of_the_design: Mapping[Blocker, object]) -> Answer:
        """No needs an interval that shows it. Yes needs intervals that meet the goal, and no blocker."""
        answer = Answer.unless(
            {
                Blocker.TOO_FEW: not self.has_enough,
                Blocker.COST_UNKNOWN: not self.is_cost_known,
                Blocker.UNGRADED: goal.needs_grades and not self.is_graded,
                Blocker.QUALITY_FELL: self.quality_is == "worse",
                Blocker.WIDE_RANGES: not self.meets(goal),
                **of_the_design,
            }
        )
        fails = any(each.is_no(goal.name, goal.cost_margin) for each in (self.intervals, self.at_least))
        return Answer("no", answer.blockers) if fails and Blocker.BROKEN not in answer.blockers else answer
