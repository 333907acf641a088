"""The intervals of a paired comparison, from which each method is put together."""

from functools import cached_property

import numpy as np

from savings_kit.progress import Tick
from savings_kit.stats import proportions, resampling
from savings_kit.stats.arrays import ROUNDING, Floats, Interval
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT, ResampledTotals, draw
from savings_kit.stats.rule import Rule


def pass_rates(totals: ResampledTotals) -> Interval:
    """Each arm's pass rate, along the last axis."""
    return proportions.wilson(
        totals.observed[..., PASSES, :], totals.observed[..., RUNS, :], totals.rule.confidence
    )


def pass_rate_parts(totals: ResampledTotals) -> tuple[Interval, Interval]:
    """The bootstrap's and Newcombe's intervals for the change in pass rate."""
    rates = pass_rates(totals)
    variant, baseline = (Interval(*(part[..., arm] for part in rates)) for arm in (VARIANT, BASELINE))
    independent = proportions.newcombe(variant, baseline)
    resampled = totals.drawn[resampling.case_counts]
    drawn = resampled[..., PASSES, :, :] / resampled[..., RUNS, :, :]
    ends = resampling.percentile_ends(
        drawn[..., VARIANT, :] - drawn[..., BASELINE, :], totals.rule.confidence
    )
    return Interval(independent.value, *ends), independent


def bootstrap_and_newcombe(totals: ResampledTotals) -> Interval:
    bootstrap, independent = pass_rate_parts(totals)
    return bootstrap.widened(independent.low, independent.high)


def score_on_cases(totals: ResampledTotals) -> Interval:
    passes = totals.observed[..., PASSES, :]
    mean = (passes[..., VARIANT] - passes[..., BASELINE]) / totals.cases
    return proportions.paired_score(mean, totals.mean_square, totals.cases, totals.rule.confidence)


def mean_difference(values: Floats, rule: Rule, tick: Tick = int) -> Interval:
    """The mean of the cases' `values` (arm, case), variant minus baseline. A mean is a ratio: a total per case."""
    one_each = np.ones_like(values)
    return Ratio(draw(np.stack([one_each, one_each, values]), rule, tick), COST, RUNS).change()


class Ratio:
    """One quantity per unit of another, such as cost per pass: each arm's, and the change between them."""

    def __init__(self, totals: ResampledTotals, top: int = COST, bottom: int = PASSES) -> None:
        self._totals, self._top, self._bottom = totals, top, bottom
        self._confidence = totals.rule.confidence
        observed = _per(totals.observed[..., top, :], totals.observed[..., bottom, :])
        self.observed: Floats = np.where(np.isinf(observed), np.nan, observed)
        self._baseline, self._variant = self.observed[..., BASELINE], self.observed[..., VARIANT]

    def arms(self) -> Interval:
        """Each arm's ratio, along the last axis."""
        return Interval(self.observed, *resampling.percentile_ends(self._drawn.copy(), self._confidence))

    def change(self) -> Interval:
        """Variant minus baseline, by the rule's method."""
        interval = self._totals.rule.method.ratio_change(self)
        return _rounded_to_zero(interval, np.abs(self.observed).max(axis=-1))

    def relative_change(self) -> Interval:
        """As a share of the baseline's, by the rule's method. Nothing costs under 0, so it is at least -1."""
        with np.errstate(invalid="ignore", divide="ignore"):
            value, low, high = self._totals.rule.method.relative_ratio_change(self)
        return _rounded_to_zero(Interval(value, np.maximum(low, -1), high), np.maximum(1, 1 + value))

    def bootstrap_change(self) -> Interval:
        with np.errstate(invalid="ignore"):
            drawn = self._drawn[..., VARIANT, :] - self._drawn[..., BASELINE, :]
        return Interval(self._variant - self._baseline, *resampling.percentile_ends(drawn, self._confidence))

    def bootstrap_relative_change(self) -> Interval:
        value = np.where(self._baseline > 0, self._variant / self._baseline - 1, np.nan)
        drawn = self._drawn[..., VARIANT, :] / self._drawn[..., BASELINE, :] - 1
        return Interval(value, *resampling.percentile_ends(drawn, self._confidence))

    def sign_flip_change(self) -> Interval:
        return self.bootstrap_change().widened(*self._sign_flip_ends)

    def sign_flip_relative_change(self) -> Interval:
        return self.bootstrap_relative_change().widened(
            *(end / self._baseline for end in self._sign_flip_ends)
        )

    @cached_property
    def _drawn(self) -> Floats:
        resampled = self._totals.drawn[resampling.case_counts]
        return _per(resampled[..., self._top, :, :], resampled[..., self._bottom, :, :])

    @cached_property
    def _sign_flip_ends(self) -> tuple[Floats, Floats]:
        """Invert the sign-flip test on each case's linearised share of the change."""
        totals, subsets = self._totals, self._totals.drawn[resampling.case_subsets]
        rank = resampling.subset_rank(totals.cases, totals.rule.resamples, self._confidence)
        change = self._variant - self._baseline
        if rank == 0:
            return np.full_like(change, -np.inf), np.full_like(change, np.inf)
        with np.errstate(invalid="ignore", divide="ignore"):
            residual = (
                subsets[..., self._top, :, :] - self.observed[..., None] * subsets[..., self._bottom, :, :]
            )
            residual *= totals.cases / totals.observed[..., self._bottom, :, None]
            size = subsets[..., RUNS, BASELINE, :]  # each case weighs one run
            means = (residual[..., VARIANT, :] - residual[..., BASELINE, :]) / size
        low, high = resampling.order_ends(means, rank - 1)
        return change + low, change + high


def _per(top: Floats, bottom: Floats) -> Floats:
    """With no pass, the cost of one is unbounded, whatever was spent."""
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio: Floats = top / bottom
    if not bottom.all():
        ratio[bottom == 0] = np.inf
    return ratio


def _rounded_to_zero(interval: Interval, scale: Floats) -> Interval:
    return Interval(*(np.where(np.abs(part) <= ROUNDING * scale, 0.0, part) for part in interval))
