"""The verdict in words."""

import math
from dataclasses import dataclass

from savings_kit import schema, wording
from savings_kit.comparison.facts import Measures
from savings_kit.comparison.result import Arm, Verdict
from savings_kit.reasons import REASONS, SAVING
from savings_kit.results import Estimate
from savings_kit.stats import paired, power
from savings_kit.stats.gate import Answers, clears_margin
from savings_kit.stats.rule import ResampledTotals, Rule
from savings_kit.stats.verdict import MINIMUM_CASES

TARGET_POWER = 0.8
QUALITY_WORDS = {"pass": "pass rate", "score": "average score", "none": "quality"}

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


def apart(answers: Answers | None, *, has_cost: bool, is_graded: bool) -> tuple[str, str]:
    """A verdict's `cost` and `quality`."""
    cost, quality = "unproven", "unproven"
    if not has_cost:
        cost = "unknown"
    elif answers and (answers.is_cheaper or answers.is_dearer):
        cost = "lower" if answers.is_cheaper else "higher"
    if not is_graded:
        quality = "not_measured"
    elif answers and (answers.is_held or answers.is_worse):
        quality = "held" if answers.is_held else "worse"
    return cost, quality


@dataclass(frozen=True)
class Evidence:
    baseline: Arm
    variant: Arm
    measures: Measures
    rule: Rule
    cost_basis: str
    currency: str
    resampled: ResampledTotals | None  # None where no case ran on both arms
    pass_rules: str  # what counts as a pass, where the user said

    def verdict(self, reasons: tuple[str, ...], answers: Answers | None, about_dear_runs: str) -> Verdict:
        method = self.rule.method
        cost, quality = apart(
            answers,
            has_cost=self.measures.cost.change.value is not None,
            is_graded=self.rule.grading != "none",
        )
        size = self._size_needed() if f"too_few_{method.needs_more}" in reasons else None
        runs, cases = (size, None) if method.needs_more == "runs" else (None, size)
        scope = f"{wording.count(self._cases, 'case')}, {method.name} method, {BASIS_WORDS[self.cost_basis]}"
        phrases = self._phrases(quality)
        clauses = "; ".join(REASONS[reason].clause.format_map(phrases) for reason in reasons)
        if reasons == (SAVING,):
            sentences = [
                f"Measured saving: {clauses}, at {'a' if self.rule.grading == 'pass' else 'an'} "
                f"{phrases['quality']} shown no more than {phrases['margin']} lower ({phrases['pass_rate']}; {scope}).",
                about_dear_runs,
            ]
        else:
            sentences = [f"No measured saving: {clauses} ({scope})."]
            if phrases["cost"] not in clauses:
                sentences.append(f"On cost alone, {phrases['cost']}.")
            if quality == "worse" and "pass_rate_not_equal" not in reasons:
                sentences.append(f"The {phrases['quality']} fell, by the whole of its interval.")
            sentences += [
                self._ruled_out(cost, quality),
                "" if quality == "worse" else self._advice(reasons, runs, cases),
            ]
        text = " ".join(filter(None, (each.strip() for each in (*sentences, self.pass_rules))))
        return Verdict(reasons == (SAVING,), reasons[0], reasons, text, runs, cases, cost, quality)

    def _ruled_out(self, cost: str, quality: str) -> str:
        """How large a fall in quality, and a rise in cost, an open answer does exclude."""
        fall, rise, excluded = self.measures.quality.change.low, self.measures.cost.relative.high, []
        if quality == "unproven" and fall is not None and -1 < fall < 0:
            excluded.append(
                f"a fall of more than {wording.percent(-fall, unit=' points')} in the "
                f"{QUALITY_WORDS[self.rule.grading]}"
            )
        if cost == "unproven" and rise is not None and 0 < rise < math.inf:
            excluded.append(f"a rise in cost of more than {wording.percent(rise)}")
        return (
            f"These runs rule out {', and '.join(excluded)}."
            if excluded and self._cases >= MINIMUM_CASES
            else ""
        )

    @property
    def _cases(self) -> int:
        return self.resampled.cases if self.resampled else 0

    def _phrases(self, quality: str) -> dict[str, str]:
        """The fields of the reasons' clauses."""
        arms, margin, pass_rate = (
            (self.baseline, self.variant),
            wording.margin_points(self.rule.margin),
            self._pass_rate(),
        )
        what = QUALITY_WORDS[self.rule.grading]
        not_equal = (
            f"the {what} is not shown to be equal, and was lower in these runs by the margin of {margin} or "
            "more"
        )
        if quality == "worse":
            not_equal = f"the {what} fell, in these runs by the margin of {margin} or more"
        too_few = f"there are too few cases to rule out a fall of {margin} in the {what} ({pass_rate})"
        if self._cases < MINIMUM_CASES:
            too_few = f"fewer than {MINIMUM_CASES} cases ran on both arms"
        return {
            "cost": "" if self.measures.cost.change.value is None else self._cost(),
            "pass_rate": pass_rate,
            "margin": margin,
            "quality": what,
            "not_equal": not_equal,
            "too_few_cases": too_few,
            "without_passes": " and ".join(arm.name for arm in arms if not arm.passes),
            "without_cost": " and ".join(arm.name for arm in arms if arm.total_cost is None),
        }

    def _cost(self) -> str:
        relative, absolute = self.measures.cost.relative, self.measures.cost.change
        per = "per successful run" if self.measures.per == "success" else "per run"
        before, after = self.baseline.name, self.variant.name
        if relative.value is not None:
            interval = interval_words(relative, self.rule.confidence)
            if relative.value == 0:
                return f"{after} cost the same {per} as {before} ({interval})"
            return f"{after} cost {wording.less_or_more(relative.value)} {per} than {before} ({interval})"
        value, low, high = (
            wording.money(part, self.currency, signed=True)
            for part in (absolute.value, absolute.low, absolute.high)
        )
        return (
            f"the cost {per} changed by {value} from {before}, which cost nothing, to {after} "
            f"({wording.level(self.rule.confidence)} interval {low} to {high})"
        )

    def _pass_rate(self) -> str:
        change, margin = self.measures.quality.change, self.rule.margin
        low, high = (wording.points(end, margin=margin, unit="") for end in (change.low, change.high))
        return f"{wording.points(change.value, margin=margin)}, interval {low} to {high}"

    def _size_needed(self) -> int | None:
        if self.resampled is None:
            return power.robust_cases(0.0, self.rule.margin, self.rule.confidence, TARGET_POWER)
        return self.rule.method.size_needed(self.resampled, TARGET_POWER)

    def _advice(self, reasons: tuple[str, ...], runs: int | None, cases: int | None) -> str:
        if self.resampled is None and "budget_ran_out" not in reasons:
            return schema.ABOUT_TRAFFIC
        if {"no_successes", "costs_more"} & set(reasons):
            return ""
        if cases is not None:
            return (
                f" If the {QUALITY_WORDS[self.rule.grading]}s are truly equal, showing it takes about "
                f"{wording.count(cases, 'case')}."
            )
        if "too_few_runs" not in reasons:
            return ""
        assert self.resampled is not None
        is_resampled = self.rule.method.pass_rate_change is paired.bootstrap_and_newcombe
        cases_disagree = is_resampled and not clears_margin(
            paired.pass_rate_parts(self.resampled)[0].low, self.rule.margin
        )
        size = f"more than {power.MAX_RUNS:,}" if runs is None else f"at least {runs:,}"
        advice = f" If the {QUALITY_WORDS[self.rule.grading]}s are truly equal, plan on {size} runs per arm to show it."
        if runs is not None and runs < 1.1 * min(self.baseline.runs, self.variant.runs):
            advice = " A few more runs are unlikely to settle it."
        if cases_disagree:
            advice += " The cases disagree with each other, so it takes more cases, not repeats."
        return advice
