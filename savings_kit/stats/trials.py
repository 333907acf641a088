"""Judge many simulated comparisons, a bounded batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from savings_kit.stats.arrays import Floats, Ints
from savings_kit.stats.resampled import PASSES, RUNS, draw, with_moments
from savings_kit.stats.rule import Rule
from savings_kit.stats.verdict import Judgement, judge

Tables = Callable[[np.random.Generator, int], Floats]  # that many comparisons' case totals

_BATCH_CELLS = 250_000  # comparisons x (cases or resamples)


def judge_trials(tables: Tables, cases: int, trials: int, rule: Rule) -> Iterator[Judgement]:
    """Each batch has resamples of its own, so no one seed's luck is in the total."""
    rng = np.random.default_rng([rule.seed, cases])
    size = max(8, _BATCH_CELLS // max(rule.resamples, cases // 4))
    for start in range(0, trials, size):
        seed = int(rng.integers(2**53))
        yield judge(draw(tables(rng, min(size, trials - start)), replace(rule, seed=seed)))


def swapped(totals: Floats, cases: int) -> Tables:
    """Tables of `cases` of these cases, each with its arms swapped on a coin's toss: no true change is left."""

    def tables(rng: np.random.Generator, count: int) -> Floats:
        chosen = np.argsort(rng.random((count, totals.shape[-1])))[:, :cases]
        picked = np.moveaxis(totals[..., chosen], -2, 0)
        return np.where(rng.random((count, 1, 1, cases)) < 0.5, picked, picked[:, :, ::-1])

    return tables


def dealt(runs: Floats, counts: Ints, cases: int) -> Tables:
    """Tables of `cases` of these cases, each with its runs dealt out anew between the arms: no case has a true change.

    `runs` is (quantity, case, run), padded with zeros, and `counts` (arm, case) says how many each arm is dealt.
    """

    def tables(rng: np.random.Generator, count: int) -> Floats:
        parts = []
        for _ in range(count):
            chosen = rng.permutation(runs.shape[1])[:cases]
            picked, (first, second) = runs[:, chosen], counts[:, chosen, None]
            rank = (rng.random(picked.shape[1:]) - picked[RUNS]).argsort().argsort()  # the padding comes last
            in_arm = np.stack([rank < first, (rank >= first) & (rank < first + second)])
            parts.append(summed(picked[:, None] * in_arm))
        return np.stack(parts)

    return tables


def summed(runs: Floats) -> Floats:
    """From runs (..., quantity, arm, case, run) to case totals with their moments."""
    return with_moments(
        runs.sum(axis=-1),
        (runs**2).sum(axis=-1),
        (runs * runs[..., PASSES : PASSES + 1, :, :, :]).sum(axis=-1),
    )
