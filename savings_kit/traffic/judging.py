"""From two arms' totals to their figures and the verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from savings_kit.comparison.figures import Arm, Change, Quartiles, Tokens
from savings_kit.comparison.verdict import TARGET_POWER, Verdict, VerdictWords
from savings_kit.effect import Effect, Measure
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.stats import unpaired
from savings_kit.stats.arrays import Interval
from savings_kit.stats.gate import NO_INTERVAL, NOTHING_SHOWN, Intervals
from savings_kit.stats.holdout import MINIMUM_ARM
from savings_kit.stats.unpaired import COST, PASSES, REQUESTS, Changes
from savings_kit.stats.verdict import objections_to, reasons_among
from savings_kit.traffic.arms import ArmTotals

_NO_TOKENS = Tokens(UNDEFINED, UNDEFINED, UNDEFINED, UNDEFINED)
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
        self._quality = Changes(NO_INTERVAL, NO_INTERVAL, NO_INTERVAL)
        if self._is_graded:
            self._quality = unpaired.pass_rate_changes(
                before,
                after,
                options["confidence"],
                sequential=options["sequential"],
                clustered=totals[0].clusters is not None,
            )
        self._cost = self._per_success if self._is_graded else self._per_request
        relative = self._cost.relative or NO_INTERVAL
        self.intervals = Intervals(
            self._quality.change,
            relative
            if np.isfinite(relative.value)
            else self._cost.change,  # the latter, if the baseline is free
            relative,
            options["margin"],
            min(arm.rated_units for arm in totals) >= MINIMUM_ARM,
            np.array(not totals[1].passes and totals[0].passes > 0),
        )

    @cached_property
    def effect(self) -> Effect:
        cost = _measure(self._cost)
        return Effect(
            per="success" if self._is_graded else "request",
            is_graded=self._is_graded,
            is_cost_known=cost.change.value is not None,
            cost=cost,
            quality=_measure(self._quality),
            per_run=_measure(self._per_request).relative,
            intervals=self.intervals,
            at_least=self._at_least(),
        )

    def _at_least(self) -> Intervals:
        """A cost is never below zero, so the costs that are known bound the variant's from below."""
        before, after = self._totals
        if not (before.without_cost or after.without_cost):
            return NOTHING_SHOWN
        if before.requests - before.without_cost < MINIMUM_ARM or before.recorded_costs().has_dear_blanks:
            return NOTHING_SHOWN
        known = [before.with_blanks_filled(at_its_mean=True), after.with_blanks_filled(at_its_mean=False)]
        return replace(TrafficFigures(known, self._options).intervals, quality=NO_INTERVAL)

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
            self.effect.quality.change,
            per_success.change,
            per_success.relative,
            self.effect.per_run,
            _NO_TOKENS,
        )

    def verdict(self, currency: str) -> Verdict:
        intervals = self.intervals
        objections = objections_to(
            intervals.quality,
            intervals.cost,
            intervals.margin,
            has_enough_cases=intervals.has_enough_cases,
            is_graded=self._is_graded,
            an_arm_never_passed=np.array(self._is_graded and not all(arm.passes for arm in self._totals)),
            a_cost_is_unknown=np.array(any(arm.without_cost for arm in self._totals)),
            needs_more="runs",
        )
        units = "requests" if self._totals[0].clusters is None else "clusters"
        if any(arm.rated < arm.requests for arm in self._totals):
            units += " with a grade"
        before, after = self.arms()
        words = VerdictWords(
            (before, after),
            self.effect,
            grading="pass" if self._is_graded else "none",
            margin=intervals.margin,
            confidence=self._options["confidence"],
            currency=currency,
            noun="request",
            scope=f"{before.runs + after.runs:,} requests of live traffic",
            too_few=f"an arm has under {MINIMUM_ARM} {units}",
        )
        return words.verdict(reasons_among(objections), runs=self._requests_needed())

    def _requests_needed(self) -> int | None:
        """If the changes are what they seem, and errors shrink with the root of the traffic."""
        cost, quality = self.effect.cost_is, self.effect.quality_is
        if not self.effect.has_enough:
            return None
        if "unproven" not in (cost, quality) or cost in ("higher", "unknown") or quality == "worse":
            return None
        gaps = []  # how far an estimate lies inside its line, and how far its interval reaches towards that
        if cost == "unproven" and self._options["goal"] == "saving":
            gaps.append((-self.intervals.cost.value, self.intervals.cost.high - self.intervals.cost.value))
        elif cost == "unproven":
            value, _, high = self.intervals.relative_cost
            gaps.append((self._options["cost_margin"] - value, high - value))
        if quality == "unproven":
            value, low, _ = self.intervals.quality
            gaps.append((value + self.intervals.margin, value - low))
        if not all(room > 0 for room, _ in gaps):
            return None
        growth = max(reach / room for room, reach in gaps) ** 2 * (1 + ndtri(TARGET_POWER) / self._reach) ** 2
        return (
            math.ceil(growth * sum(arm.requests for arm in self._totals))
            if 1 < growth <= _MOST_GROWTH
            else None
        )


def _measure(changes: Changes) -> Measure:
    return Measure(*map(_estimate, changes))


def _estimate(interval: Interval | None) -> Estimate:
    return UNDEFINED if interval is None else estimate(*interval)
