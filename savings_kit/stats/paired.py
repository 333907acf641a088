"""The intervals of a paired comparison, for both methods."""

from functools import cached_property

import numpy as np

from savings_kit.stats import proportions, resampling
from savings_kit.stats.arrays import ROUNDING, Floats, Interval
from savings_kit.stats.sums import BASELINE, COST, PASSES, RUNS, VARIANT, ResampledTotals


def pass_rates(sums: ResampledTotals) -> Interval:
    """Each arm's pass rate, along the last axis."""
    return proportions.wilson(
        sums.observed[..., PASSES, :], sums.observed[..., RUNS, :], sums.rule.confidence
    )


def pass_rate_parts(sums: ResampledTotals) -> tuple[Interval, Interval]:
    """The bootstrap's and Newcombe's intervals for the change in pass rate."""
    rates = pass_rates(sums)
    variant, baseline = (Interval(*(part[..., arm] for part in rates)) for arm in (VARIANT, BASELINE))
    independent = proportions.newcombe(variant, baseline)
    drawn = sums.resampled[..., PASSES, :, :] / sums.resampled[..., RUNS, :, :]
    ends = resampling.percentile_ends(drawn[..., VARIANT, :] - drawn[..., BASELINE, :], sums.rule.confidence)
    return Interval(independent.value, *ends), independent


def pass_rate_change(sums: ResampledTotals) -> Interval:
    if sums.rule.robust:
        passes = sums.observed[..., PASSES, :]
        mean = (passes[..., VARIANT] - passes[..., BASELINE]) / sums.cases
        return proportions.paired_score(mean, sums.mean_square, sums.cases, sums.rule.confidence)
    bootstrap, independent = pass_rate_parts(sums)
    return bootstrap.widened(independent.low, independent.high)


class Ratio:
    """One quantity per unit of another, such as cost per pass: each arm's, and the change between them."""

    def __init__(self, sums: ResampledTotals, top: int = COST, bottom: int = PASSES) -> None:
        self._sums, self._top, self._bottom = sums, top, bottom
        self._confidence = sums.rule.confidence
        observed = _per(sums.observed[..., top, :], sums.observed[..., bottom, :])
        self.observed: Floats = np.where(np.isinf(observed), np.nan, observed)
        self._baseline, self._variant = self.observed[..., BASELINE], self.observed[..., VARIANT]
        self._drawn = _per(sums.resampled[..., top, :, :], sums.resampled[..., bottom, :, :])

    def arms(self) -> Interval:
        """Each arm's ratio, along the last axis."""
        return Interval(self.observed, *resampling.percentile_ends(self._drawn.copy(), self._confidence))

    def change(self) -> Interval:
        with np.errstate(invalid="ignore"):
            drawn = self._drawn[..., VARIANT, :] - self._drawn[..., BASELINE, :]
        interval = Interval(
            self._variant - self._baseline, *resampling.percentile_ends(drawn, self._confidence)
        )
        if self._sums.rule.robust:
            interval = interval.widened(*self._sign_flip_ends)
        return _rounded_to_zero(interval, np.maximum(self._baseline, self._variant))

    def relative_change(self) -> Interval:
        with np.errstate(invalid="ignore", divide="ignore"):
            value = np.where(self._baseline > 0, self._variant / self._baseline - 1, np.nan)
            drawn = self._drawn[..., VARIANT, :] / self._drawn[..., BASELINE, :] - 1
            interval = Interval(value, *resampling.percentile_ends(drawn, self._confidence))
            if self._sums.rule.robust:
                interval = interval.widened(*(end / self._baseline for end in self._sign_flip_ends))
        floored = Interval(
            interval.value, np.maximum(interval.low, -1), interval.high
        )  # nothing costs under 0
        return _rounded_to_zero(floored, np.maximum(1, 1 + value))

    @cached_property
    def _sign_flip_ends(self) -> tuple[Floats, Floats]:
        """Invert the sign-flip test on each case's linearised share of the change."""
        sums, subsets = self._sums, self._sums.subsets
        assert subsets is not None
        rank = resampling.subset_rank(sums.cases, sums.rule.resamples, self._confidence)
        change = self._variant - self._baseline
        if rank == 0:
            return np.full_like(change, -np.inf), np.full_like(change, np.inf)
        with np.errstate(invalid="ignore", divide="ignore"):
            residual = (
                subsets[..., self._top, :, :] - self.observed[..., None] * subsets[..., self._bottom, :, :]
            )
            residual *= sums.cases / sums.observed[..., self._bottom, :, None]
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
