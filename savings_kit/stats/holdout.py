"""Estimates from a holdout, made from exact totals."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc, chdtrc, lambertw, ndtri

from savings_kit.stats.proportions import z_score

MINIMUM_ARM = 30  # runs in each arm, below which output is not estimated
TUNED_AT = 500  # held-out runs, where the sequential interval is narrowest


class Totals(NamedTuple):
    """One arm's. Whole numbers add without rounding, in any order, so every way of reading gives the same."""

    runs: int = 0
    output: int = 0
    output_squares: int = 0
    saved: int = 0
    saved_squares: int = 0
    shortened: int = 0  # runs with any input saved

    def plus(self, other: Iterable[int]) -> "Totals":
        return Totals(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    @property
    def mean(self) -> float:
        return self.output / self.runs

    @property
    def variance(self) -> float:
        """Of the output. The floor keeps runs that all agree from giving an interval of no width."""
        return max(1.0, _variance(self.runs, self.output, self.output_squares))


class Arms(NamedTuple):
    shaped: Totals = Totals()
    holdout: Totals = Totals()

    def plus(self, other: "Arms") -> "Arms":
        return Arms(self.shaped.plus(other.shaped), self.holdout.plus(other.holdout))

    @property
    def smaller(self) -> int:
        return min(self.shaped.runs, self.holdout.runs)

    @property
    def variation(self) -> float:
        """The larger arm's coefficient of variation: a small sample of skewed outputs understates its own."""
        larger = max(self)
        return math.sqrt(larger.variance) / larger.mean if larger.output else math.inf


class Bounds(NamedTuple):
    value: float
    low: float
    high: float


def _variance(count: int, total: int, squares: int) -> float:
    return (count * squares - total * total) / (count * (count - 1)) if count > 1 else 0.0


def pooled(every: Iterable[Arms]) -> Arms:
    shaped, holdout = zip(Arms(), *every, strict=True)
    return Arms(*(Totals(*map(sum, zip(*arm, strict=True))) for arm in (shaped, holdout)))


def standard(arms: Arms, z: float) -> Bounds:
    shaped, holdout = arms
    value = (holdout.output * shaped.runs - shaped.output * holdout.runs) / holdout.runs
    reach = z * math.sqrt(holdout.variance / holdout.runs + shaped.variance / shaped.runs) * shaped.runs
    return Bounds(value, value - reach, value + reach)


def strata(tenants: Iterable[Arms]) -> tuple[list[Arms], int]:
    """Each large tenant, and the small ones together; and the shaped runs for which that leaves no control."""
    large: list[Arms] = []
    small: list[Arms] = []
    for arms in tenants:
        (large if arms.smaller >= MINIMUM_ARM else small).append(arms)
    rest = pooled(small)
    return ([*large, rest], 0) if rest.smaller >= 2 else (large, rest.shaped.runs)


def robust(groups: Iterable[Arms], z: float) -> Bounds:
    """Each stratum's envelope with a log-scale interval; the strata's distances to each end add in quadrature."""
    parts = []
    for arms in groups:
        value, low, high = standard(arms, z)
        shaped, holdout = arms
        if shaped.output and holdout.output:
            factor = math.exp(min(50, z * arms.variation * math.sqrt(1 / holdout.runs + 1 / shaped.runs)))
            unshaped = holdout.mean * shaped.runs
            low, high = (
                min(low, unshaped / factor - shaped.output),
                max(high, unshaped * factor - shaped.output),
            )
        parts.append((value, (value - low) ** 2, (high - value) ** 2))
    value, below, above = map(math.fsum, zip(*parts, strict=True))
    return Bounds(value, value - math.sqrt(below), value + math.sqrt(above))


class Method(NamedTuple):
    """`estimate` takes the strata: each tenant if `compares_within_tenants`, and otherwise all runs as one."""

    name: str
    version: int  # raised by any change to its figures
    compares_within_tenants: bool
    estimate: Callable[[Sequence[Arms], float], Bounds]


STANDARD = Method("standard", 1, False, lambda groups, z: standard(groups[0], z))
ROBUST = Method("robust", 1, True, robust)
METHODS = {method.name: method for method in (STANDARD, ROBUST)}


def boundary(confidence: float, runs: float | None = None) -> float:
    """How many standard errors an interval spans: once, or, given the smaller arm's `runs`, at every look.

    The latter is the two-sided normal-mixture boundary (Robbins 1970).
    """
    if runs is None:
        return z_score(confidence)
    alpha = 1 - confidence
    prior = TUNED_AT / (-lambertw(-(alpha**2) / math.e, -1).real - 1)
    return math.sqrt((1 + prior / runs) * (math.log1p(runs / prior) - 2 * math.log(alpha)))


def forgone(arms: Arms, z: float) -> Bounds:
    """The input that the held-out runs would have saved, were they like the shaped ones."""
    shaped, holdout = arms
    value = holdout.runs * shaped.saved / shaped.runs - holdout.saved
    spread = _variance(shaped.runs, shaped.saved, shaped.saved_squares) * (1 / shaped.runs + 1 / holdout.runs)
    reach = z * math.sqrt(spread) * holdout.runs
    return Bounds(value, max(value - reach, min(value, 0.0)), value + reach)


def effective_runs(
    variation: float, fall: float, confidence: float, power: float, *, sequential: bool
) -> float:
    """The runs x fraction x (1 - fraction) at which a proportional `fall` in output shows, with this power."""
    needed = float(TUNED_AT)
    for _ in range(20 if sequential else 1):  # the sequential boundary depends on the answer
        z = boundary(confidence, max(needed, MINIMUM_ARM) if sequential else None)
        needed = float(((z + ndtri(power)) * variation / math.log(1 - fall)) ** 2)
    return needed


def ratio_p_value(arms: Arms, fraction: float) -> float:
    """Of so lopsided a share of held-out runs, under the policy."""
    held, runs = arms.holdout.runs, arms.holdout.runs + arms.shaped.runs
    return float(2 * min(bdtr(held, runs, fraction), bdtrc(held - 1, runs, fraction))) if runs else 1.0


def balance_p_value(tenants: Iterable[Arms]) -> float:
    """Of so uneven a share of held-out runs among tenants. Those too small for the test count as one."""
    counts = np.array([(arms.shaped.runs, arms.holdout.runs) for arms in tenants], float).reshape(-1, 2)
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
