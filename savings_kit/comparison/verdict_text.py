"""The verdict in words."""

import math
from dataclasses import dataclass

from savings_kit import wording
from savings_kit.comparison.result import Arm, Change, Verdict
from savings_kit.results import Estimate
from savings_kit.stats import paired, power
from savings_kit.stats.sums import ResampledTotals, Rule
from savings_kit.stats.verdict import MINIMUM_CASES, SAVING, clears_margin

TARGET_POWER = 0.8

BASIS_WORDS = {
    "reported": "reported costs",
    "billed": "billed costs",
    "computed": "costs computed from prices",
}


def interval_words(change: Estimate, confidence: float) -> str:
    """A relative change's interval: ``95% interval 5.0% to 35.0% less``."""
    low, high = change.low, change.high
    assert low is not None
    assert high is not None
    if high < 0:
        span = f"{wording.percent(-high)} to {wording.less_or_more(low)}"
    elif math.isinf(high):
        span = f"from {wording.less_or_more(low)}, with no upper limit"
    elif low > 0:
        span = f"{wording.percent(low)} to {wording.less_or_more(high)}"
    else:
        span = f"{wording.less_or_more(low)} to {wording.less_or_more(high)}"
    return f"{wording.level(confidence)} interval {span}"


@dataclass(frozen=True)
class Evidence:
    baseline: Arm
    variant: Arm
    change: Change
    rule: Rule
    cost_basis: str
    currency: str
    sums: ResampledTotals | None  # None where no case ran on both arms

    def verdict(self, reasons: tuple[str, ...]) -> Verdict:
        runs = self._runs_needed() if "too_few_runs" in reasons else None
        cases = self._cases_needed() if "too_few_cases" in reasons and self.rule.robust else None
        count = wording.count(self.sums.cases if self.sums else 0, "case")
        scope = f"{count}, {self.rule.method} method, {BASIS_WORDS[self.cost_basis]}"
        if reasons == (SAVING,):
            text = (
                f"Measured saving: {self._cost()}, at a pass rate shown no more than "
                f"{wording.margin_points(self.rule.margin)} lower ({self._pass_rate()}; {scope})."
            )
            return Verdict(True, SAVING, reasons, text)
        clauses = [self._clause(reason) for reason in reasons]
        text = f"No measured saving: {'; '.join(clauses)} ({scope})."
        if self.change.cost_per_success.value is not None and not {"costs_more", "cost_includes_zero"} & set(
            reasons
        ):
            text += f" On cost alone, {self._cost()}."
        text += self._advice(reasons, runs, cases)
        return Verdict(False, reasons[0], reasons, text, runs, cases)

    def _clause(self, reason: str) -> str:
        margin = wording.margin_points(self.rule.margin)
        arms = (self.baseline, self.variant)
        match reason:
            case "budget_ran_out":
                return "the budget ran out before the comparison could decide"
            case "too_few_cases" if self.sums is None or self.sums.cases < MINIMUM_CASES:
                return f"fewer than {MINIMUM_CASES} cases ran on both arms"
            case "no_successes":
                return " and ".join(arm.name for arm in arms if not arm.passes) + " never passed"
            case "cost_unknown":
                return (
                    "some runs of "
                    + " and ".join(a.name for a in arms if a.total_cost is None)
                    + " have no cost"
                )
            case "costs_more":
                return self._cost()
            case "pass_rate_not_equal":
                return f"the pass rate fell by the margin of {margin} or more ({self._pass_rate()})"
            case "too_few_runs" | "too_few_cases":
                few = reason.removeprefix("too_few_")
                return f"there are too few {few} to rule out a fall of {margin} in the pass rate ({self._pass_rate()})"
        return f"the interval of the cost change includes zero, as {self._cost()}"

    def _cost(self) -> str:
        relative, absolute = self.change.relative_cost_per_success, self.change.cost_per_success
        before, after = self.baseline.name, self.variant.name
        if relative.value is not None:
            interval = interval_words(relative, self.rule.confidence)
            if relative.value == 0:
                return f"{after} cost the same per successful run as {before} ({interval})"
            return f"{after} cost {wording.less_or_more(relative.value)} per successful run than {before} ({interval})"
        value, low, high = (
            wording.money(part, self.currency, signed=True)
            for part in (absolute.value, absolute.low, absolute.high)
        )
        return (
            f"the cost per successful run changed by {value} from {before}, which cost nothing, to {after} "
            f"({wording.level(self.rule.confidence)} interval {low} to {high})"
        )

    def _pass_rate(self) -> str:
        change, margin = self.change.pass_rate, self.rule.margin
        low, high = (wording.points(end, margin=margin, unit="") for end in (change.low, change.high))
        return f"{wording.points(change.value, margin=margin)}, interval {low} to {high}"

    def _runs_needed(self) -> int | None:
        rate = self.baseline.passes / self.baseline.runs
        size = power.first_size(rate, self.rule.margin, self.rule.confidence, TARGET_POWER)
        return None if size is None else max(size, self.baseline.runs + 1, self.variant.runs + 1)

    def _cases_needed(self) -> int:
        mean_square, cases = (float(self.sums.mean_square), self.sums.cases) if self.sums else (0.0, 0)
        return max(
            power.robust_cases(mean_square, self.rule.margin, self.rule.confidence, TARGET_POWER), cases + 1
        )

    def _advice(self, reasons: tuple[str, ...], runs: int | None, cases: int | None) -> str:
        if {"no_successes", "costs_more"} & set(reasons):
            return ""
        if cases is not None:
            return (
                f" If the pass rates are truly equal, showing it takes about {wording.count(cases, 'case')}."
            )
        if "too_few_runs" not in reasons:
            return ""
        assert self.sums is not None
        size = f"more than {power.MAX_RUNS:,}" if runs is None else f"at least {runs:,}"
        advice = f" If the pass rates are truly equal, plan on {size} runs per arm to show it."
        if not clears_margin(paired.pass_rate_parts(self.sums)[0].low, self.rule.margin):
            advice += " The cases disagree with each other, so it takes more cases, not repeats."
        return advice
