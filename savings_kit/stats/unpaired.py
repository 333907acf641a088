"""Intervals for arms that got different requests. Every array may have leading batch axes.

The unit is what was assigned to an arm: a request, or a cluster of requests. Each unit has three totals, and a fourth
where only some requests were rated. An arm is known by their sums and the sums of their products, which merge
by adding.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from savings_kit.stats.arrays import Floats, Interval
from savings_kit.stats.holdout import boundary
from savings_kit.stats.proportions import newcombe, wilson

REQUESTS, COST, PASSES, RATED = range(4)
_LEAST_ERROR = 1e-8  # relative: above the rounding in the sums, so that equal costs never differ
_LARGEST_LOG = 50
_POWERS = np.array([-1, 1, -1, 1])  # of the four totals, in the cost per success


class Moments(NamedTuple):
    """One arm's."""

    units: int
    sums: Floats  # (..., totals)
    products: Floats  # (..., totals, totals)

    @classmethod
    def of(cls, totals: Floats) -> "Moments":
        """From each unit's totals, in the shape (..., units, totals)."""
        return cls(totals.shape[-2], totals.sum(axis=-2), totals.swapaxes(-1, -2) @ totals)

    @property
    def rated(self) -> int:
        """Which total counts the requests that have a grade."""
        is_partly_rated = (
            self.sums.shape[-1] > RATED and (self.sums[..., RATED] < self.sums[..., REQUESTS]).any()
        )
        return RATED if is_partly_rated else REQUESTS

    @property
    def effective_units(self) -> Floats:
        """As many units of one size as would weigh alike (Kish): fewer, where a few clusters hold most requests, or
        most ratings."""
        sizes = [
            self.sums[..., at] ** 2 / np.maximum(self.products[..., at, at], 1)
            for at in (REQUESTS, self.rated)
        ]
        return np.maximum(np.minimum(*sizes), 2)

    def cost_per(self, per: int) -> Floats:
        """For `PASSES`, the mean cost of all requests over the pass rate of the rated ones."""
        return self.ratio(COST, per) * (self.ratio(self.rated, REQUESTS) if per == PASSES else 1)

    def cost_variance(self, per: int) -> Floats:
        """The relative variance of `cost_per`."""
        if per != PASSES or self.rated == REQUESTS:
            return self.relative_variance(COST, per)
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = _POWERS / self.sums
            squares = np.einsum("...i,...ij,...j", weights, self.products, weights)
        variance = np.maximum(squares, 0) * self.units * self.effective_units / (self.effective_units - 1)
        return np.where((self.sums > 0).all(axis=-1), variance, 0.0)

    def ratio(self, top: int, bottom: int) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.sums[..., bottom] > 0, self.sums[..., top] / self.sums[..., bottom], np.nan)

    def relative_variance(self, top: int, bottom: int) -> Floats:
        """Of e = top / mean(top) - bottom / mean(bottom) over the units. It is 0 where either sum is."""
        over, under, products = self.sums[..., top], self.sums[..., bottom], self.products
        with np.errstate(divide="ignore", invalid="ignore"):
            squares = (
                products[..., top, top] / over**2
                - 2 * products[..., top, bottom] / (over * under)
                + products[..., bottom, bottom] / under**2
            )
        variance = np.maximum(squares, 0) * self.units * self.effective_units / (self.effective_units - 1)
        return np.where(over * under > 0, variance, 0.0)


class Changes(NamedTuple):
    baseline: Interval
    variant: Interval
    change: Interval
    relative: Interval | None = None


def quantile(baseline: Moments, variant: Moments, confidence: float, *, sequential: bool) -> Floats:
    """How many standard errors an interval spans: Student's, for the smaller arm."""
    tail = ndtr(-_normal_quantile(baseline, variant, confidence, sequential))
    standard_errors: Floats = -stdtrit(
        np.minimum(baseline.effective_units, variant.effective_units) - 1, tail
    )
    return standard_errors


def _normal_quantile(baseline: Moments, variant: Moments, confidence: float, sequential: bool) -> float:
    return boundary(confidence, min(baseline.units, variant.units) if sequential else None)


def cost_changes(baseline: Moments, variant: Moments, per: int, standard_errors: Floats) -> Changes:
    """Of the cost `per` `PASSES` or `REQUESTS`, on the log scale.

    A small arm of skewed costs understates its own variance, most of all when its mean is low. So the interval is
    the wider of the one with each arm's own variance and the one with their pooled variance.
    """
    arms = baseline, variant
    variances = [arm.cost_variance(per) for arm in arms]
    freedom = [max(arm.units - 1, 1) for arm in arms]
    pooled = np.average(variances, axis=0, weights=freedom)
    own = [variance / arm.units for variance, arm in zip(variances, arms, strict=True)]
    shared = [pooled / arm.units for arm in arms]
    is_own = own[0] + own[1] >= shared[0] + shared[1]
    errors = [
        np.maximum(np.sqrt(np.where(is_own, *pair)), _LEAST_ERROR) for pair in zip(own, shared, strict=True)
    ]
    before, after = (
        _around(arm.cost_per(per), standard_errors * error) for arm, error in zip(arms, errors, strict=True)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = _around(
            np.where(before.value > 0, after.value / before.value, np.nan),
            standard_errors * np.hypot(*errors),
        )
    return Changes(before, after, newcombe(after, before), Interval(*(part - 1 for part in ratio)))


def _around(value: Floats, log_half_width: Floats) -> Interval:
    factor = np.exp(np.minimum(log_half_width, _LARGEST_LOG))
    return Interval(value, value / factor, value * factor)


def pass_rate_changes(
    baseline: Moments, variant: Moments, confidence: float, *, sequential: bool, clustered: bool
) -> Changes:
    """Newcombe's interval. With clusters, its envelope with a t interval on them.

    That t interval is too narrow where a few clusters hold all the failures. So each arm's Wilson interval also counts
    only as many requests as would give its variance if they were unrelated. And no end is nearer than the share of
    clusters that could fail altogether, with none of them among these.
    """
    arms = baseline, variant
    level = min(2 * float(ndtr(_normal_quantile(*arms, confidence, sequential))) - 1, 1 - 1e-12)
    rates = [arm.ratio(PASSES, arm.rated) for arm in arms]
    sizes = [arm.sums[..., arm.rated] for arm in arms]
    variances = [
        rate**2 * arm.relative_variance(PASSES, arm.rated) / arm.units
        for rate, arm in zip(rates, arms, strict=True)
    ]
    if clustered:
        sizes = list(map(_effective_size, sizes, rates, variances))
    before, after = (wilson(rate * size, size, level) for rate, size in zip(rates, sizes, strict=True))
    change = newcombe(after, before)
    if clustered:
        half_width = quantile(*arms, confidence, sequential=sequential) * np.sqrt(variances[0] + variances[1])
        above, below = (
            np.maximum(
                half_width, rate * wilson(0, np.minimum(arm.units, arm.sums[..., arm.rated]), level).high
            )
            for rate, arm in zip(rates, arms, strict=True)
        )
        change = change.widened(np.maximum(change.value - below, -1), np.minimum(change.value + above, 1))
    return Changes(before, after, change)


def _effective_size(requests: Floats, rate: Floats, variance: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        is_smaller = (variance * requests > rate * (1 - rate)) & (rate > 0) & (rate < 1)
        return np.where(is_smaller, rate * (1 - rate) / variance, requests)
