"""How far another tool's honest figures may lie from ours."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from savings_kit.comparison.compare import Comparison, analyse, draw_with_progress
from savings_kit.io.formats import stated
from savings_kit.reasons import SAVING
from savings_kit.results import plain
from savings_kit.stats.arrays import ROUNDING, Floats
from savings_kit.stats.paired import bootstrap_and_newcombe, pass_rate_parts

Range = tuple[float, float]

_ERRORS = 4  # standard errors: an honest figure lies further out about once in 16,000 times
_RESAMPLES = 10_000
_FEWEST_DIGITS = 4  # costs with fewer, such as 0.01, are taken to be exact
_BY_INTERVALS = {SAVING, "too_few_runs", "cost_includes_zero"}


class Tolerance:
    """A percentile from other resamples is one of ours at a slightly other level, so bracket the level.

    That holds for lumpy distributions too, such as that of a pass rate over a few cases.
    """

    def __init__(self, runs: pd.DataFrame, analysis: Comparison) -> None:
        self._runs, self._result, self._paired = runs, analysis, analysis.paired
        rule = analysis.settings.rule
        self._settings = analysis.settings.with_rule(resamples=max(_RESAMPLES, rule.resamples))
        tail = (1 - rule.confidence) / 2
        error = _ERRORS * math.sqrt(
            tail * (1 - tail) * (1 / rule.resamples + 1 / self._settings.rule.resamples)
        )
        self._levels = (1 - 2 * max(tail - error, 1e-9), 1 - 2 * min(tail + error, 0.49))

    def ranges(self, key: str, ours: float) -> list[Range]:
        """Where the figure under our `key` may lie, before it was rounded for print."""
        measure, _, end = key.rpartition(".")
        has_two_readings = self._settings.rule.method.pass_rate_change is bootstrap_and_newcombe
        if end in ("low", "high") and measure == "change.pass_rate" and has_two_readings:
            return self._pass_rate_ends(end)
        low = high = ours
        if end in ("low", "high") and not measure.endswith(("baseline.pass_rate", "variant.pass_rate")):
            unbounded = -math.inf if end == "low" else math.inf
            ends = [unbounded if figures[key] is None else figures[key] for figures in self._bracket]
            low, high = min(ours, *ends), max(ours, *ends)
        slack = self._cost_rounding(key, ours) if "cost" in key else 0.0
        return [(low - slack, high + slack)]

    def allows_verdict(self, is_saving: bool) -> bool:
        """Whether another seed, or the other reading of "the wider interval", could give this verdict."""
        result = self._result
        rate, cost = result.change.pass_rate.low, result.change.cost_per_success.high
        if (
            rate is None
            or cost is None
            or not set(result.before_doubts.reasons) - {"budget_ran_out"} <= _BY_INTERVALS
        ):
            return False
        rates = [end for both in self.ranges("change.pass_rate.low", rate) for end in both]
        costs = self.ranges("change.cost_per_success.high", cost)[0]
        if is_saving:
            return max(rates) > ROUNDING - result.margin and min(costs) < 0
        return min(rates) <= ROUNDING - result.margin or max(costs) >= 0

    @cached_property
    def _bracket(self) -> list[dict[str, Any]]:
        results = (analyse(self._runs, self._settings.with_rule(confidence=level)) for level in self._levels)
        return list(map(figures_of, results))

    @cached_property
    def _pass_rate_parts(self) -> Floats:
        """The ends of the bootstrap at its widest and its narrowest, and of Newcombe's interval."""
        resampled = draw_with_progress(
            self._paired.for_method(self._settings.rule.method), self._settings.rule
        )
        drawn = (
            pass_rate_parts(replace(resampled, rule=replace(resampled.rule, confidence=at)))[0]
            for at in self._levels
        )
        return np.array([(part.low, part.high) for part in (*drawn, pass_rate_parts(resampled)[1])])

    def _pass_rate_ends(self, end: str) -> list[Range]:
        side, outer = (0, min) if end == "low" else (1, max)
        wide, narrow, newcombe = self._pass_rate_parts[:, side]
        widths = np.ptp(self._pass_rate_parts, axis=1)
        readings = [(outer(wide, newcombe), outer(narrow, newcombe))]
        readings += [(wide, narrow)] if widths[0] >= widths[2] else []
        readings += [(newcombe, newcombe)] if widths[1] <= widths[2] else []
        return [(min(both), max(both)) for both in readings]

    def _cost_rounding(self, key: str, ours: float) -> float:
        share, result = self._rounded_share, self._result
        if not math.isfinite(ours):
            return 0.0
        if "relative" in key:
            return 2 * share * (1 + abs(ours))
        if key.startswith("change"):
            return share * sum(arm.cost_per_success.value or 0 for arm in (result.baseline, result.variant))
        return float(self._units.max()) / 2 if "successful_run" in key else share * abs(ours)

    @cached_property
    def _units(self) -> Floats:
        """The worth of the last digit of each run's cost, where the costs look rounded for print."""
        costs = np.nan_to_num(self._paired.cost)
        sizes = 10.0 ** np.ceil(np.log10(np.where(costs > 0, costs, 1)))
        units = np.zeros(len(costs))
        for scale in (np.ones(len(costs)), sizes):  # to so many decimals, or to so many significant digits
            for digits in range(_FEWEST_DIGITS - 1, 9):
                steps = costs / scale * 10**digits
                if np.allclose(steps, np.rint(steps), rtol=0, atol=1e-5):
                    units = np.maximum(units, scale / 10**digits * (digits >= _FEWEST_DIGITS) * (costs > 0))
                    break
        return units

    @cached_property
    def _rounded_share(self) -> float:
        """How much of an arm's total that rounding may account for. Equal costs were rounded the same way."""
        paired, shares = self._paired, [0.0]
        for rows in (paired.counted & (paired.arm == arm) for arm in (0, 1)):
            if (total := paired.cost[rows].sum()) > 0:
                alike = np.bincount(np.unique(paired.cost[rows], return_inverse=True)[1], self._units[rows])
                shares.append(min(alike.sum() / 2, _ERRORS * math.sqrt((alike**2).sum() / 12)) / total)
        return float(max(shares))


def figures_of(result: Comparison) -> dict[str, Any]:
    """Under the keys that an export states them by."""
    return stated.from_document(
        {name: plain(getattr(result, name)) for name in ("cases", "baseline", "variant", "change")}
    )
