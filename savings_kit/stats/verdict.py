"""The verdict rule. Comparisons, audits, simulations and widgets all ask this one function."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from savings_kit.reasons import REASONS, SAVING, Kind
from savings_kit.stats import paired
from savings_kit.stats.arrays import Flags, Interval
from savings_kit.stats.gate import Answers, clears_margin
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT, ResampledTotals

MINIMUM_CASES = 3


@dataclass(frozen=True)
class Judgement:
    pass_rate: Interval
    cost: paired.Ratio
    cost_change: Interval
    is_equal: Flags
    is_saving: Flags
    objections: tuple[tuple[str, Flags], ...]  # in the order of their precedence

    @property
    def is_cheaper(self) -> Flags:
        return np.isfinite(self.cost_change.value) & (self.cost_change.high < 0)

    @cached_property
    def answers(self) -> Answers:
        totals = self.cost.totals
        passes, quality = totals.observed[..., PASSES, :], self.pass_rate
        if totals.rule.grading == "none":
            quality = Interval(*(np.full_like(part, np.nan) for part in quality))
        return Answers(
            quality,
            self.cost_change,
            self.cost.relative_change(),
            totals.rule.margin,
            totals.cases >= MINIMUM_CASES,
            (passes[..., VARIANT] == 0) & (passes[..., BASELINE] > 0),
        )

    def reasons(self, index: int | tuple[()] = ()) -> tuple[str, ...]:
        """Every reason that holds for one comparison of the batch, the deciding one first."""
        return tuple(dict.fromkeys(name for name, holds in self.objections if holds[index])) or (SAVING,)


def judge(totals: ResampledTotals, *, stopped: bool = False, variant_cut_short: bool = False) -> Judgement:
    """`stopped`: money ended the comparison early. `variant_cut_short`: it ended one of the variant's runs."""
    rule = totals.rule
    pass_rate = rule.method.pass_rate_change(totals)
    by_passes, is_graded = rule.grading == "pass", rule.grading != "none"
    cost = paired.Ratio(totals, COST, PASSES if by_passes else RUNS)
    change = cost.change()
    equal = clears_margin(pass_rate.low, rule.margin)
    inside = clears_margin(pass_rate.value, rule.margin)
    has_cost = np.isfinite(change.value)
    objections: list[tuple[str, Any]] = [
        ("too_few_cases", np.full(equal.shape, totals.cases < MINIMUM_CASES)),
        ("quality_unknown", np.full(equal.shape, not is_graded)),
        ("no_successes", by_passes & (totals.observed[..., PASSES, :] == 0).any(axis=-1)),
        ("cost_unknown", np.isnan(totals.observed[..., COST, :]).any(axis=-1)),
        ("costs_more", has_cost & (change.low > 0)),
        ("pass_rate_not_equal", ~equal & ~inside & is_graded),
        (f"too_few_{rule.method.needs_more}", ~equal & inside & is_graded),
        ("cost_includes_zero", has_cost & (change.low <= 0) & (change.high >= 0)),
    ]
    saving = np.ones(equal.shape, bool)
    inconclusive = np.zeros(equal.shape, bool)
    for name, holds in objections:
        if REASONS[name].kind is Kind.INCONCLUSIVE:
            inconclusive = inconclusive | (saving & holds)
        saving = saving & ~holds
    ran_out = (inconclusive & stopped) | (saving & (rule.method.distrusts_budget_cuts and variant_cut_short))
    return Judgement(
        pass_rate, cost, change, equal, saving & ~ran_out, (("budget_ran_out", ran_out), *objections)
    )
