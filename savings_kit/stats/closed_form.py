"""The chance of a whole verdict by the normal approximation: instant, and a starting point for a simulation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from savings_kit.stats import suite
from savings_kit.stats.arrays import Floats
from savings_kit.stats.paired import UNSEEN_WEIGHT
from savings_kit.stats.power import fewest_robust_cases
from savings_kit.stats.proportions import half_width_with_unseen, wilson, z_score
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT, moments
from savings_kit.stats.rule import Rule
from savings_kit.stats.verdict import MINIMUM_CASES


@dataclass(frozen=True)
class Spread:
    """Of a population of cases. Each variance is that of a comparison of one case."""

    repeats: int
    rate: float
    change: float
    between: float  # of the change in quality
    within: float  # its part from the noise between runs
    log_ratio: float  # of the variant's cost to the baseline's
    cost_between: float
    cost_within: float
    unseen: float
    shares: Floats  # the cases' sizes in the log ratio, in rising order

    @classmethod
    def of(cls, with_moments: Floats, per: int) -> "Spread":
        """`per` is the quantity that cost is divided by."""
        totals, cases = moments(with_moments)[0], with_moments.shape[-1]
        rates = totals[PASSES] / totals[RUNS]
        parts = totals[COST] / totals[COST].mean(axis=-1, keepdims=True) - totals[per] / totals[per].mean(
            axis=-1, keepdims=True
        )
        each = totals[COST].sum(axis=-1) / totals[per].sum(axis=-1)
        within, _, unseen = cases * suite.log_ratio_parts(with_moments, COST, per)
        return cls(
            int(totals[RUNS, BASELINE, 0]),
            rates[BASELINE].mean(),
            np.mean(rates[VARIANT] - rates[BASELINE]).item(),
            np.var(rates[VARIANT] - rates[BASELINE]).item(),
            cases * suite.quality_variance(with_moments)[0],
            np.log(each[VARIANT] / each[BASELINE]),
            np.var(parts[VARIANT] - parts[BASELINE]).item(),
            within.sum(),
            unseen[VARIANT],
            np.sort(np.abs(parts[VARIANT] - parts[BASELINE])),
        )

    def chance(self, cases: ArrayLike, rule: Rule, most_cost: float) -> Floats:
        """That quality is shown to hold, and the relative change in cost to be below `most_cost`."""
        n, name = np.asarray(cases, float), rule.method.name
        with np.errstate(all="ignore"):
            quality = (rule.margin + self.change - self._quality_half(n, rule)) / np.sqrt(self.between / n)
            cost = (np.log1p(most_cost) - 1e-9 - self.log_ratio - self._cost_half(n, rule)) / np.sqrt(
                self.cost_between / n
            )
        least = fewest_robust_cases(rule.confidence) if name == "robust" else MINIMUM_CASES
        return np.where(n >= least, np.nan_to_num(ndtr(quality) * ndtr(cost)), 0.0)

    def _quality_half(self, n: Floats, rule: Rule) -> Floats:
        z, runs = z_score(rule.confidence), n * self.repeats
        if rule.method.needs_moments:
            return suite.half_width(self.within / n, runs, rule.confidence)
        half: Floats = z * np.sqrt((1 - rule.margin) * (self.between + rule.margin) / n)
        if rule.method.name == "standard" and rule.grading == "pass":
            _, low, high = wilson(self.rate * runs, runs, rule.confidence)
            half = np.maximum(z * np.sqrt(self.between / n), np.hypot(self.rate - low, high - self.rate))
        return half

    def _cost_half(self, n: Floats, rule: Rule) -> Floats:
        if rule.method.needs_moments:
            return half_width_with_unseen(self.cost_within / n, self.unseen / n, rule.confidence)
        largest = self.shares[
            (len(self.shares) * (1 - 0.7 / np.maximum(n, 1))).astype(int)
        ]  # the median of a sample's
        unseen = np.zeros_like(n)
        if rule.method.name == "robust" and rule.method.version >= 2:
            unseen = UNSEEN_WEIGHT * largest
            if rule.method.version >= 3 and rule.grading == "pass":
                unseen = np.maximum(unseen, 1 / self.rate)  # a lost pass
        return half_width_with_unseen(self.cost_between / n, unseen / n, rule.confidence)
