"""Judge many simulated comparisons, a bounded batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from savings_kit.stats.arrays import Floats
from savings_kit.stats.resampled import draw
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
