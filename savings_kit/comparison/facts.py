"""What a comparison knows beyond its public attributes. Live traffic shares the part that needs no cases."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from savings_kit.challenges.trials import Shown, Trial
from savings_kit.comparison.totals import Paired
from savings_kit.option_declaration import only, resolved
from savings_kit.options import GateOptions
from savings_kit.results import UNDEFINED, Estimate, HasFacts, Tone, facts_of, finite
from savings_kit.standing import Impasse, Standing
from savings_kit.stats.gate import Answers
from savings_kit.stats.resampled import RUNS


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
    # Where costs are unknown: with the variant's blanks at zero, and without the baseline's.
    at_least: Answers | None
    is_saving: bool
    variant_was_cut_short: bool  # by the budget. The runs that money cuts short are the dear ones

    @property
    def bill_rose(self) -> bool:
        """As it can while each success costs less, if more runs succeed."""
        return self.standing.cost == "lower" and (self.per_run.low or 0) > 0

    @property
    def is_better(self) -> bool:
        """Whether quality is shown to have risen."""
        return self.standing.has_enough and (self.measures.quality.change.low or 0) > 0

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


_OFTEN = 5
Judged = TypeVar("Judged", bound=HasFacts[TwoArmFacts])
REACH = {"robust": "other_cases", "suite": "these_cases", "standard": "published_rule"}  # the widest first


@dataclass(frozen=True, eq=False)
class Scopes(Generic[Judged]):
    """The same runs, by each method that they allow. Each is judged when it is first asked for."""

    methods: tuple[str, ...]  # the widest first
    judge_by: Callable[[str], Judged]
    judged: dict[str, Judged] = field(default_factory=dict)

    def __getitem__(self, method: str) -> Judged:
        if method not in self.judged:
            self.judged[method] = self.judge_by(method)
        return self.judged[method]

    def widest(self, shows: Callable[[TwoArmFacts], bool]) -> str | None:
        return next((method for method in self.methods if shows(facts_of(self[method]))), None)

    @property
    def reach(self) -> str:
        return REACH.get(self.widest(lambda facts: facts.is_saving) or "", "none")


@dataclass(frozen=True, eq=False)
class ComparisonFacts(TwoArmFacts, Generic[Judged]):
    method: str
    named_method: str | None  # by the user or the export
    scopes: Scopes[Judged]
    names: tuple[str, str]
    paired: Paired
    shown: Shown | None  # what the challenges were set against, where any case counts
    about_dear_runs: str
    prices: Any  # as the user gave them

    @property
    def is_one_task(self) -> bool:
        """Or two: too few cases for any verdict, but each run often enough for a figure of its own."""
        runs = self.paired.totals[RUNS]
        return not self.standing.has_enough and bool(runs.size) and bool((runs >= _OFTEN).all())

    def leading(self) -> Judged:
        """The comparison that every screen speaks from. With no method named, that is the widest which shows the goal
        met; or else one that shows harm which this one leaves open."""
        if self.named_method or self.answers is None or self.gate(self.goal) == "no":
            return self.scopes[self.method]
        if self.is_one_task:
            return self.scopes["suite"]  # the only one whose ranges need no more cases
        method = self.scopes.widest(lambda facts: facts.meets(self.goal))
        if method is None and self.standing.quality != "worse":
            method = self.scopes.widest(
                lambda facts: facts.standing.quality == "worse" or facts.gate(self.goal) == "no"
            )
        return self.scopes[method or self.method]
