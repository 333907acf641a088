"""What a comparison knows beyond its public attributes. Live traffic shares the part that needs no cases."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from savings_kit.challenges.trials import Shown, Trial
from savings_kit.comparison.totals import Paired
from savings_kit.option_declaration import only, resolved
from savings_kit.options import GateOptions
from savings_kit.results import UNDEFINED, Estimate, Tone, finite
from savings_kit.standing import Impasse, Standing
from savings_kit.stats.gate import Answers


@dataclass(frozen=True)
class Measure:
    """One quantity in each arm, and its change."""

    baseline: Estimate = UNDEFINED
    variant: Estimate = UNDEFINED
    change: Estimate = UNDEFINED
    relative: Estimate = UNDEFINED


@dataclass(frozen=True)
class Measures:
    """What decides, whatever the grading. Cost and tokens are `per` "success" or "run"; quality is passes or scores."""

    per: str
    cost: Measure = Measure()
    quality: Measure = Measure()
    seconds: Measure = Measure()
    tokens: Mapping[str, Measure] = field(
        default_factory=dict
    )  # by kind, and "all", where any count is known


@dataclass(frozen=True)
class Goal:
    name: str  # saving or no_worse
    cost_margin: float

    def unless_given(self, name: str | None, cost_margin: float | None) -> "Goal":
        given = only(GateOptions, {"goal": name, "cost_margin": cost_margin})
        chosen = resolved(GateOptions, {"goal": self.name, "cost_margin": self.cost_margin} | given)
        return Goal(chosen["goal"], chosen["cost_margin"])


@dataclass(frozen=True, eq=False)
class TwoArmFacts:
    standing: Standing
    measures: Measures
    per_run: Estimate  # the relative change in the cost of a run
    answers: Answers | None  # None where there is nothing to judge
    goal: Goal
    trials: tuple[Trial, ...]
    at_least: (
        Answers | None
    )  # where costs are unknown: with the variant's at zero, and without the baseline's
    is_saving: bool
    variant_was_cut_short: bool  # by the budget. The runs that money cuts short are the dear ones

    @property
    def bill_rose(self) -> bool:
        """As it can while each success costs less, if more runs succeed."""
        return self.standing.cost == "lower" and (self.per_run.low or 0) > 0

    @property
    def least_rise(self) -> float | None:
        """Where costs are unknown, and those that are known already show the variant dearer."""
        if self.at_least is None or not self.at_least.is_dearer:
            return None
        return finite(self.at_least.relative_cost.value)

    @property
    def impasse(self) -> Impasse | None:
        return self.standing.impasse or (Impasse.CUT_SHORT if self.variant_was_cut_short else None)

    def meets(self, goal: Goal) -> bool:
        """Any doubts aside."""
        if goal.name == "saving" or self.answers is None:
            return self.is_saving
        return bool(self.answers.is_yes(goal.name, goal.cost_margin)) and not self.variant_was_cut_short

    def gate(self, goal: Goal) -> Tone:
        if self.answers is None:
            return "open"
        if any(each.is_no(goal.name, goal.cost_margin) for each in (self.answers, self.at_least) if each):
            return "no"
        return "yes" if self.meets(goal) and not self.standing.has_doubts else "open"


@dataclass(frozen=True, eq=False)
class ComparisonFacts(TwoArmFacts):
    names: tuple[str, str]
    paired: Paired
    shown: Shown | None  # what the challenges were set against, where any case counts
    about_dear_runs: str
    prices: Any  # as the user gave them
