"""From two arms' totals to their figures and the verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from savings_kit import wording
from savings_kit.comparison.facts import Measure, Measures
from savings_kit.comparison.result import Arm, Change, Quartiles, Tokens, Verdict
from savings_kit.comparison.verdict_text import TARGET_POWER, apart, interval_words
from savings_kit.reasons import REASONS, SAVING
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.stats import unpaired
from savings_kit.stats.arrays import Interval
from savings_kit.stats.gate import Answers
from savings_kit.stats.holdout import MINIMUM_ARM
from savings_kit.stats.unpaired import COST, PASSES, REQUESTS, Changes
from savings_kit.stats.verdict import objections_to, reasons_among
from savings_kit.traffic.arms import ArmTotals

_NO_TOKENS = Tokens(UNDEFINED, UNDEFINED, UNDEFINED, UNDEFINED)
_UNKNOWN = Interval(*np.full(3, np.nan))
_MOST_GROWTH = 100  # times the requests so far, beyond which no number is advised


class TrafficFigures:
    """The baseline is first, in every pair."""

    def __init__(self, totals: Sequence[ArmTotals], options: Mapping[str, Any]) -> None:
        self._totals, self._options = totals, options
        self._is_graded = not options["ungraded"]
        before, after = (arm.moments() for arm in totals)
        for arm, moments in zip(totals, (before, after), strict=True):
            if arm.without_cost:
                moments.sums[COST] = np.nan
        self.units = before.units, after.units
        self._reach = unpaired.quantile(
            before, after, options["confidence"], sequential=options["sequential"]
        )
        self._per_request = unpaired.cost_changes(before, after, REQUESTS, self._reach)
        self._per_success = unpaired.cost_changes(before, after, PASSES, self._reach)
        self._quality = Changes(_UNKNOWN, _UNKNOWN, _UNKNOWN)
        if self._is_graded:
            self._quality = unpaired.pass_rate_changes(
                before,
                after,
                options["confidence"],
                sequential=options["sequential"],
                clustered=totals[0].clusters is not None,
            )
        self._cost = self._per_success if self._is_graded else self._per_request
        self.measures = Measures(
            "success" if self._is_graded else "request", _measure(self._cost), _measure(self._quality)
        )
        relative = self._cost.relative or _UNKNOWN
        self.answers = Answers(
            self._quality.change,
            relative
            if np.isfinite(relative.value)
            else self._cost.change,  # the latter, if the baseline is free
            relative,
            options["margin"],
            min(arm.rated_units for arm in totals) >= MINIMUM_ARM,
            np.array(not totals[1].passes and totals[0].passes > 0),
        )

    def at_least(self) -> Answers | None:
        """A cost is never below zero, so the costs that are known bound the variant's from below."""
        before, after = self._totals
        if not (before.without_cost or after.without_cost):
            return None
        if before.requests - before.without_cost < MINIMUM_ARM or before.recorded_costs().has_dear_blanks:
            return None
        known = [before.with_blanks_filled(at_its_mean=True), after.with_blanks_filled(at_its_mean=False)]
        return replace(TrafficFigures(known, self._options).answers, quality=_UNKNOWN)

    def arms(self) -> list[Arm]:
        return [
            Arm(
                totals.name,
                totals.requests,
                round(totals.passes) if self._is_graded else None,
                None if totals.without_cost else totals.cost,
                estimate(*pass_rate),
                estimate(*cost),
                _NO_TOKENS,
                Quartiles(None, None, None),
            )
            for totals, pass_rate, cost in zip(
                self._totals, self._quality[:2], self._per_success[:2], strict=True
            )
        ]

    def change(self) -> Change:
        per_success = _measure(self._per_success)
        return Change(
            self.measures.quality.change,
            per_success.change,
            per_success.relative,
            _measure(self._per_request).relative,
            _NO_TOKENS,
        )

    def verdict(self) -> Verdict:
        answers = self.answers
        objections = objections_to(
            answers.quality,
            answers.cost,
            answers.margin,
            has_enough_cases=answers.has_enough_cases,
            is_graded=self._is_graded,
            an_arm_never_passed=np.array(self._is_graded and not all(arm.passes for arm in self._totals)),
            a_cost_is_unknown=np.array(any(arm.without_cost for arm in self._totals)),
            needs_more="runs",
        )
        reasons = reasons_among(objections)
        cost, quality = apart(
            answers, has_cost=self.measures.cost.change.value is not None, is_graded=self._is_graded
        )
        needed = self._requests_needed(cost, quality) if answers.has_enough_cases else None
        return Verdict(
            reasons == (SAVING,), reasons[0], reasons, self._text(reasons), needed, None, cost, quality
        )

    def _requests_needed(self, cost: str, quality: str) -> int | None:
        """If the changes are what they seem, and errors shrink with the root of the traffic."""
        if "unproven" not in (cost, quality) or cost in ("higher", "unknown") or quality == "worse":
            return None
        gaps = []  # how far an estimate lies inside its line, and how far its interval reaches towards that
        if cost == "unproven" and self._options["goal"] == "saving":
            gaps.append((-self.answers.cost.value, self.answers.cost.high - self.answers.cost.value))
        elif cost == "unproven":
            value, _, high = self.answers.relative_cost
            gaps.append((self._options["cost_margin"] - value, high - value))
        if quality == "unproven":
            value, low, _ = self.answers.quality
            gaps.append((value + self.answers.margin, value - low))
        if not all(room > 0 for room, _ in gaps):
            return None
        growth = max(reach / room for room, reach in gaps) ** 2 * (1 + ndtri(TARGET_POWER) / self._reach) ** 2
        return (
            math.ceil(growth * sum(arm.requests for arm in self._totals))
            if 1 < growth <= _MOST_GROWTH
            else None
        )

    def _text(self, reasons: tuple[str, ...]) -> str:
        (before, after), confidence = self._totals, self._options["confidence"]
        relative, change = self.measures.cost.relative, self.measures.quality.change
        margin, per = (
            wording.margin_points(self.answers.margin),
            "successful request" if self._is_graded else "request",
        )
        cost = (
            f"{after.name} cost something, and {before.name} nothing"
            if after.cost
            else "neither cost anything"
        )
        if relative.value is not None:
            cost = (
                f"{after.name} cost {wording.less_or_more(relative.value)} per {per} than {before.name} "
                f"({interval_words(relative, confidence)})"
            )
        low, high = (wording.points(end, unit="") for end in (change.low, change.high))
        units = "requests" if before.clusters is None else "clusters"
        if any(arm.rated < arm.requests for arm in self._totals):
            units += " with a grade"
        phrases = {
            "cost": cost,
            "pass_rate": f"{wording.points(change.value)}, interval {low} to {high}",
            "margin": margin,
            "quality": "pass rate",
            "not_equal": f"the pass rate was lower in these requests by the margin of {margin} or more",
            "too_few_cases": f"an arm has under {MINIMUM_ARM} {units}",
            "without_passes": " and ".join(arm.name for arm in self._totals if not arm.passes),
            "without_cost": " and ".join(arm.name for arm in self._totals if arm.without_cost),
        }
        clauses = "; ".join(REASONS[reason].clause.format_map(phrases) for reason in reasons)
        scope = f"{before.requests + after.requests:,} requests of live traffic"
        if reasons == (SAVING,):
            return (
                f"Measured saving: {clauses}, at a pass rate shown no more than {margin} lower "
                f"({phrases['pass_rate']}; {scope})."
            )
        return f"No measured saving: {clauses} ({scope})."


def _measure(changes: Changes) -> Measure:
    return Measure(*map(_estimate, changes))


def _estimate(interval: Interval | None) -> Estimate:
    return UNDEFINED if interval is None else estimate(*interval)
