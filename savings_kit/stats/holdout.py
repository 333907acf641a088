"""Estimates from a holdout's totals."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc, chdtrc, lambertw, ndtr, ndtri, stdtrit

from savings_kit.stats.arrays import Floats, Ints
from savings_kit.stats.proportions import z_score

MINIMUM_ARM = 30  # runs in each arm, below which output is not estimated
TUNED_AT = 500  # held-out runs, where the sequential interval is narrowest
SUSPICIOUS = 0.001  # a p-value below which a split is not put down to chance
BINS = 128  # of prompt size, four to each doubling
_LARGEST_LOG_HALF_WIDTH = 50
_LEAST_IN_BIN = 10  # shaped runs, below which a bin's own mean is not trusted


class Sample(NamedTuple):
    """The totals of one quantity, such as the output or the cost, in one arm."""

    runs: int
    total: float
    squares: float
    least_variance: float = 1.0  # keeps runs that all agree from giving an interval of no width
    bins: tuple[Floats, Floats] | None = None  # the runs and the total in each bin of prompt size

    @property
    def variance(self) -> float:
        count = self.runs
        return (count * self.squares - self.total**2) / (count * (count - 1)) if count > 1 else 0.0


class Summary(NamedTuple):
    runs: int
    mean: float
    variance: float


class Contrast(NamedTuple):
    """The two arms of one stratum, as an interval needs them."""

    shaped: Summary
    holdout: Summary
    variation: float  # the larger arm's sd over its mean: a small sample of skewed values understates its own


class Bounds(NamedTuple):
    value: float
    low: float
    high: float


def bin_of(prompt_tokens: Ints) -> Ints:
    return (4 * np.log2(np.maximum(prompt_tokens, 1))).astype(np.intp)


def as_observed(shaped: Sample, holdout: Sample) -> Contrast:
    first, second = (
        Summary(arm.runs, arm.total / arm.runs, max(arm.least_variance, arm.variance))
        for arm in (shaped, holdout)
    )
    larger = max(first, second)
    return Contrast(first, second, math.sqrt(larger.variance) / larger.mean if larger.mean else math.inf)


def by_prompt_size(shaped: Sample, holdout: Sample) -> Contrast:
    """Take out of both arms what the size of a run's prompt predicts. The shaped runs give that prediction."""
    observed = as_observed(shaped, holdout)
    if shaped.bins is None or not (shaped.total and holdout.total):
        return observed
    runs, totals = shaped.bins
    expected = np.where(runs >= _LEAST_IN_BIN, totals / np.maximum(runs, 1), observed.shaped.mean)
    scale = observed.holdout.mean / observed.shaped.mean
    shaped_rest, holdout_rest = (_rest(arm, scale * expected) for arm in (shaped, holdout))
    adjusted = observed.shaped.mean + holdout_rest.mean - shaped_rest.mean
    if holdout.runs > shaped.runs:
        variation = math.sqrt(holdout_rest.variance) / observed.holdout.mean
    else:
        variation = math.sqrt(_rest(shaped, expected).variance) / observed.shaped.mean
    return Contrast(
        shaped_rest._replace(mean=observed.shaped.mean), holdout_rest._replace(mean=adjusted), variation
    )


def _rest(arm: Sample, expected: Floats) -> Summary:
    """Of each run's value less what is `expected` in its bin."""
    assert arm.bins is not None
    runs, totals = arm.bins
    total = arm.total - float(runs @ expected)
    squares = arm.squares + float((runs * expected - 2 * totals) @ expected)
    return Summary(
        arm.runs, total / arm.runs, max(arm.least_variance, Sample(arm.runs, total, squares).variance)
    )


def standard(contrast: Contrast, z: float) -> Bounds:
    """What the shaped runs would have added up to unshaped, less what they did."""
    shaped, holdout, _ = contrast
    value = (holdout.mean - shaped.mean) * shaped.runs
    half_width = z * math.sqrt(holdout.variance / holdout.runs + shaped.variance / shaped.runs) * shaped.runs
    return Bounds(value, value - half_width, value + half_width)


def robust(contrast: Contrast, z: float) -> Bounds:
    """The standard interval's envelope with one on the log scale."""
    value, low, high = standard(contrast, z)
    shaped, holdout, variation = contrast
    if shaped.mean > 0 and holdout.mean > 0:
        factor = math.exp(
            min(_LARGEST_LOG_HALF_WIDTH, z * variation * math.sqrt(1 / holdout.runs + 1 / shaped.runs))
        )
        low = min(low, (holdout.mean / factor - shaped.mean) * shaped.runs)
        high = max(high, (holdout.mean * factor - shaped.mean) * shaped.runs)
    return Bounds(value, low, high)


def for_costs(contrast: Contrast, z: float) -> Bounds:
    """The robust interval, made wider for costs.

    Where most prompts hit a cache, the few that miss it make up most of the bill, and a small arm often has too few
    of them. So this takes the greater of the two arms' variations, and Student's quantile; and it reaches further on
    the side where the small arm is dearer than it seems, as a score interval would.
    """
    shaped, holdout, _ = contrast
    z = -float(stdtrit(min(shaped.runs, holdout.runs) - 1, ndtr(-z)))
    value, low, high = standard(contrast, z)
    if shaped.mean > 0 and holdout.mean > 0:
        variation = max(math.sqrt(arm.variance) / arm.mean for arm in (shaped, holdout))
        near = min(_LARGEST_LOG_HALF_WIDTH, z * variation * math.sqrt(1 / holdout.runs + 1 / shaped.runs))
        far = near + min(near, 1) ** 2 / 2
        below, above = (near, far) if holdout.runs <= shaped.runs else (far, near)
        low = min(low, (holdout.mean * math.exp(-below) - shaped.mean) * shaped.runs)
        high = max(high, (holdout.mean * math.exp(above) - shaped.mean) * shaped.runs)
    return Bounds(value, low, high)


def summed(strata: Iterable[Bounds]) -> Bounds:
    """The strata's distances to each end add in quadrature."""
    parts = [(value, (value - low) ** 2, (high - value) ** 2) for value, low, high in strata]
    value, below, above = map(math.fsum, zip(*parts, strict=True))
    return Bounds(value, value - math.sqrt(below), value + math.sqrt(above))


class HoldoutMethod(NamedTuple):
    name: str
    version: int  # raised by any change to its figures
    compares_within_tenants: bool
    contrast: Callable[[Sample, Sample], Contrast]
    interval: Callable[[Contrast, float], Bounds]

    def estimate(self, strata: Iterable[tuple[Sample, Sample]], z: float) -> Bounds:
        return summed(self.interval(self.contrast(*samples), z) for samples in strata)


STANDARD = HoldoutMethod("standard", 1, False, as_observed, standard)
ROBUST = HoldoutMethod("robust", 2, True, by_prompt_size, robust)
METHODS = {method.name: method for method in (STANDARD, ROBUST)}


@lru_cache(1024)
def boundary(confidence: float, runs: float | None = None) -> float:
    """How many standard errors an interval spans: once, or, given the smaller arm's `runs`, at every look.

    The latter is the two-sided normal-mixture boundary (Robbins 1970).
    """
    if runs is None:
        return z_score(confidence)
    alpha = 1 - confidence
    prior = TUNED_AT / (-lambertw(-(alpha**2) / math.e, -1).real - 1)
    return math.sqrt((1 + prior / runs) * (math.log1p(runs / prior) - 2 * math.log(alpha)))


def forgone(shaped: Sample, holdout: Sample, z: float) -> Bounds:
    """From the input that each arm saved: what the held-out runs would have saved, were they like the shaped ones."""
    value = holdout.runs * shaped.total / shaped.runs - holdout.total
    half_width = z * math.sqrt(shaped.variance * (1 / shaped.runs + 1 / holdout.runs)) * holdout.runs
    return Bounds(value, max(value - half_width, min(value, 0.0)), value + half_width)


def effective_runs(
    variation: float, fall: float, confidence: float, power: float, *, sequential: bool
) -> float:
    """The runs x fraction x (1 - fraction) at which a proportional `fall` in output shows, with this power."""
    needed = float(TUNED_AT)
    for _ in range(20 if sequential else 1):  # the sequential boundary depends on the answer
        z = boundary(confidence, max(needed, MINIMUM_ARM) if sequential else None)
        needed = float(((z + ndtri(power)) * variation / math.log(1 - fall)) ** 2)
    return needed


def ratio_p_value(chosen: int, among: int, fraction: float) -> float:
    """Of so lopsided a share, where each is chosen with this chance."""
    return float(2 * min(bdtr(chosen, among, fraction), bdtrc(chosen - 1, among, fraction))) if among else 1.0


def balance_p_value(runs: Sequence[tuple[int, int]]) -> float:
    """Of so uneven a split among tenants, given each one's runs in each arm. Those too small to test count as one."""
    counts = np.array(runs, float).reshape(-1, 2)
    if len(counts) < 2 or not counts.sum(axis=0).all():
        return 1.0
    shares = counts.sum(axis=0) / counts.sum()
    small = counts.sum(axis=1) * shares.min() < 5
    counts = np.vstack([counts[~small], counts[small].sum(axis=0)]) if small.any() else counts
    expected = counts.sum(axis=1, keepdims=True) * shares
    return (
        float(chdtrc(len(counts) - 1, ((counts - expected) ** 2 / expected).sum()))
        if len(counts) > 1
        else 1.0
    )


def is_lopsided(counts: Sequence[tuple[float, float]]) -> bool:
    """Whether the two arms' shares, each given as (some, all), differ by over a point, and beyond chance."""
    (first, first_all), (second, second_all) = counts
    if not first_all or not second_all or abs(first / first_all - second / second_all) <= 0.01:
        return False
    pooled = (first + second) / (first_all + second_all)
    variance = pooled * (1 - pooled) * (1 / first_all + 1 / second_all)
    gap = (
        abs(first / first_all - second / second_all) - (1 / first_all + 1 / second_all) / 2
    )  # Yates's correction
    return gap > 0 and float(chdtrc(1, gap**2 / variance)) < SUSPICIOUS
