"""Simulated comparisons whose truth is known. Each world gives batches of case totals, with their moments."""

from collections.abc import Callable

import numpy as np

from savings_kit.stats.intervals import Floats
from savings_kit.stats.simulation import Tables, summed

Difficulty = tuple[float, float] | None
_MARGIN = 0.05


def _totals(quality: Floats, cost: Floats) -> Floats:
    return summed(np.stack([np.ones(cost.shape), quality, cost], axis=1))


def world(
    cases: int, repeats: int, change: str, difficulty: Difficulty = None, saving: float = 0.0
) -> Tables:
    """New cases for each comparison. The variant's pass rate is 5 points lower (`broken` cases or an `even` drop), or
    the same. In the worlds named `rare_...`, a few of its runs are far dearer, and its true cost is the baseline's."""
    rare, dear = {"rare_dear": (0.03, 10), "rare_dearer": (0.005, 50)}.get(change, (0, 1))

    def tables(rng: np.random.Generator, count: int) -> Floats:
        chance = np.ones((count, 2, cases)) * (rng.beta(*difficulty, (count, 1, cases)) if difficulty else 1)
        loss = _MARGIN / (difficulty[0] / sum(difficulty) if difficulty else 1)
        chance[:, 1] *= {"broken": rng.random((count, cases)) >= loss, "even": 1 - loss}.get(change, 1)
        cost = rng.lognormal(0, 0.3, (count, 2, cases, repeats))
        cost[:, 1] *= (
            (1 - saving) * np.where(rng.random(cost[:, 1].shape) < rare, dear, 1) / (1 + rare * (dear - 1))
        )
        if change == "none":  # cases differ in size too
            cost *= rng.lognormal(0, 0.7, (count, 1, cases, 1))
        return _totals(rng.random(cost.shape) < chance[..., None], cost)

    return tables


def varying_effect(cases: int, repeats: int, spread: float) -> Tables:
    """The variant's cost is the baseline's on average, times a factor for each case whose log has this `spread`."""

    def tables(rng: np.random.Generator, count: int) -> Floats:
        cost = rng.lognormal(0, 0.7, (count, 1, cases, 1)) * rng.lognormal(0, 0.3, (count, 2, cases, repeats))
        cost[:, 1] *= rng.lognormal(-(spread**2) / 2, spread, (count, cases, 1))
        return _totals(rng.random(cost.shape) < rng.beta(0.45, 0.05, (count, 1, cases, 1)), cost)

    return tables


def lost_passes(cases: int) -> Tables:
    """Each run of the variant is the baseline's at 1.5% less, but 1.5% of the passes are lost. That is one point of
    a pass rate of two thirds, and leaves the cost of a success as it was."""
    kept = 0.985

    def tables(rng: np.random.Generator, count: int) -> Floats:
        shape = (count, 1, cases, 1)
        cost, passed = rng.lognormal(0, 0.7, shape), rng.random(shape) < 2 / 3
        still_passed = passed & (rng.random(shape) < kept)
        return _totals(
            np.concatenate([passed, still_passed], axis=1), np.concatenate([cost, kept * cost], axis=1)
        )

    return tables


def fixed_suite(chances: Floats, repeats: int, change: str) -> Tables:
    """The same cases in every comparison, on which the variant's pass rate is just 5 points lower: by an `even` drop,
    or with the loss in as `few` cases as can hold it."""
    lost = len(chances) * _MARGIN
    drop = (
        chances * lost / chances.sum()
        if change == "even"
        else np.diff(np.minimum(np.cumsum(chances), lost), prepend=0)
    )

    def tables(rng: np.random.Generator, count: int) -> Floats:
        cost = rng.lognormal(0, 0.3, (count, 2, len(chances), repeats))
        return _totals(rng.random(cost.shape) < np.stack([chances, chances - drop])[..., None], cost)

    return tables


def scored(
    differences: Callable[[np.random.Generator, tuple[int, int]], Floats], cases: int, repeats: int = 1
) -> Tables:
    """`differences` draws each case's two scores, as (2, comparisons, cases). Repeats of a case score alike."""

    def tables(rng: np.random.Generator, count: int) -> Floats:
        scores = np.moveaxis(differences(rng, (count, cases)), 0, 1)[..., None].repeat(repeats, axis=-1)
        return _totals(scores, rng.lognormal(0, 0.3, scores.shape))

    return tables
