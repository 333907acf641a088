"""How large a new comparison would probably settle what this one leaves open, and what it would cost.

The true change is taken to lie about the observed one, by its standard error, and a new interval to narrow as this
one's does. So a change that lies near the margin asks for far more runs than one that is clear of it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from savings_kit.comparison.result import Comparison
from savings_kit.results import facts_of
from savings_kit.stats.arrays import Floats
from savings_kit.stats.proportions import half_width_with_unseen, z_score
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT

_CHANCE = 0.8
_MOST_RUNS = 20_000  # of each version, or 10 times those that were made
_GROWTH = 1.02 ** np.arange(10, 500)


@dataclass(frozen=True)
class Size:
    cases: int
    repeats: int
    cost: float | None


def size_to_settle(result: Comparison) -> Size | None:
    """For the parts of the verdict that are unproven. None where no practical size is likely to."""
    is_open = np.zeros(len(_GROWTH))
    if result.verdict.quality == "unproven":
        is_open += _quality_stays_open(result)
    if result.verdict.cost == "unproven":
        is_open += _cost_stays_open(result)
    runs = min(result.baseline.runs, result.variant.runs)
    enough = (is_open <= 1 - _CHANCE) & (_GROWTH * runs <= max(_MOST_RUNS, 10 * runs))
    if not enough.any():
        return None
    growth, cases, repeats = _GROWTH[enough.argmax()], result.cases, max(1, round(runs / result.cases))
    if result.method == "suite":
        repeats = _rounded_up(growth * repeats)
    else:
        cases = _rounded_up(growth * cases)
    totals = facts_of(result).paired.totals
    cost = float((totals[COST] / totals[RUNS]).mean(axis=-1).sum()) * cases * repeats
    return Size(cases, repeats, None if math.isnan(cost) else cost)


def _rounded_up(size: float) -> int:
    step = 10 ** max(0, math.floor(math.log10(size)) - 1)
    return int(math.ceil(size / step - 1e-9) * step)


def _chance_between(change: float, variance: float) -> Callable[[Floats, Floats], Floats]:
    """That a new estimate falls in a range, at each size."""
    spread = np.sqrt(variance * (1 + 1 / _GROWTH)) + 1e-12
    return lambda low, high: np.maximum(ndtr((high - change) / spread) - ndtr((low - change) / spread), 0)


def _quality_stays_open(result: Comparison) -> Floats:
    change, totals = facts_of(result).measures.quality.change, facts_of(result).paired.totals
    assert change.value is not None
    assert change.low is not None
    is_by_run = result.method == "suite" or (result.method == "standard" and result.grading == "pass")
    units = min(result.baseline.runs, result.variant.runs) if is_by_run else result.cases
    z2 = z_score(result.confidence) ** 2
    # Wilson's form of the interval, solved for the variance that gives this half width.
    half = change.value - change.low
    variance = max((half**2 * (1 + z2 / units) - half * z2 / units) / z2, 0)
    halves = half_width_with_unseen(variance / _GROWTH, 1 / (units * _GROWTH), result.confidence)
    rates = totals[PASSES] / totals[RUNS]
    noise = min(float(np.var(rates[VARIANT] - rates[BASELINE], ddof=1)) / result.cases, variance)
    return _chance_between(change.value, noise)(-np.maximum(halves, result.margin), halves - result.margin)


def _cost_stays_open(result: Comparison) -> Floats:
    change = facts_of(result).measures.cost.relative
    if change.value is None or change.low is None or change.high is None or change.value <= -1:
        return np.ones(len(_GROWTH))
    ends = [
        abs(math.log((1 + end) / (1 + change.value)))
        for end in (change.low, change.high)
        if -1 < end < math.inf
    ]
    if not ends or not (ends[-1] or change.value):
        return np.ones(len(_GROWTH))
    halves, variance = ends[-1] / np.sqrt(_GROWTH), (ends[-1] / z_score(result.confidence)) ** 2
    return _chance_between(math.log1p(change.value), variance)(-halves, halves)
