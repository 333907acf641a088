"""How cases are drawn, and how draws become interval ends.

Every draw comes from the raw bits of PCG64: NumPy keeps only its bit generators' streams. Resamples use
whole 64-bit words in order, so the size of a batch changes no draw.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from scipy.special import pdtr

from savings_kit.stats.arrays import ROUNDING, Floats, Ints

BATCH_CELLS = 1 << 18  # resamples x cases in one matrix product
_KEPT_CELLS = 1 << 24  # bytes
DEFAULT_SEED = 0
FEWEST_RESAMPLES = 2000  # unless a number is given
IN_EACH_TAIL = 5
Draw = Callable[[int, int, int], Iterator[Floats]]  # from cases, resamples and a seed, to batches of weights


def seed_from(comparison_id: str | None) -> int:
    if comparison_id is None:
        return DEFAULT_SEED
    return int.from_bytes(hashlib.blake2b(comparison_id.encode(), digest_size=8).digest(), "big") >> 11


def enough_resamples(confidence: float) -> int:
    """With fewer beyond it, an interval's end is mostly luck, or is unbounded."""
    tail = (1 - confidence) / 2
    return max(FEWEST_RESAMPLES, math.ceil(round(IN_EACH_TAIL / tail, 3)))


def case_counts(cases: int, resamples: int, seed: int) -> Iterator[Floats]:
    """Batches of bootstrap resamples, as a row a resample of how often each case was drawn."""
    batches = _recent_counts if cases * resamples <= _KEPT_CELLS else _draw_counts
    return (counts.astype(float) for counts in batches(cases, resamples, seed))


@lru_cache(maxsize=2)
def _recent_counts(cases: int, resamples: int, seed: int) -> list[Ints]:
    """An audit, a family of variants and an explorer each ask for the same resamples several times."""
    return list(_draw_counts(cases, resamples, seed))


def _draw_counts(cases: int, resamples: int, seed: int) -> Iterator[Ints]:
    """Independent Poisson counts, given their total, are those of that many draws with replacement. So most of a
    resample comes from 16 bits a case, at twice the speed of drawing it, and the rest is drawn singly.
    """
    bulk, singles = np.random.PCG64([seed, 0]), np.random.PCG64([seed, 1])
    steps = _poisson_steps(max(0.0, 1 - 3 / math.sqrt(cases)))
    for rows in _batches(resamples, cases):
        uniform = bulk.random_raw((rows, (cases + 3) // 4)).astype("<u8", copy=False).view("<u2")
        counts = _poisson_counts(uniform, steps)
        counts[:, cases:] = 0
        missing = cases - np.einsum("ij->i", counts, dtype=np.int32).astype(np.int64)
        counts[missing < 0], missing[missing < 0] = 0, cases  # one in a thousand overshoots, and starts again
        drawn = singles.random_raw(int(missing.sum()))
        drawn >>= 32
        drawn *= np.uint64(cases)
        drawn >>= 32
        cells = np.repeat(np.arange(0, counts.size, counts.shape[1]), missing)
        cells += drawn.view(np.int64)
        np.add.at(counts.ravel(), cells, np.uint8(1))
        yield counts[:, :cases]


def _poisson_counts(uniform: Ints, steps: list[int]) -> Ints:
    counts, reached = np.zeros(uniform.shape, np.uint8), np.empty(uniform.shape, bool)
    for step in steps:
        counts += np.greater_equal(uniform, step, out=reached).view(np.uint8)
    return counts


def _poisson_steps(mean: float) -> list[int]:
    """The 16-bit numbers at which the Poisson quantile rises. No probability is off by over 1 in 65,536."""
    return [int(step) for step in np.rint(pdtr(np.arange(12), mean) * 2**16) if step < 2**16]


def case_subsets(cases: int, resamples: int, seed: int) -> Iterator[Floats]:
    """Batches of sign flips, as rows of 0 and 1: every non-empty subset where they are few, else random ones."""
    if _can_list_subsets(cases, resamples):
        yield (np.arange(1, 2**cases)[:, None] >> np.arange(cases) & 1).astype(float)
        return
    bits = np.random.PCG64([seed, 2])
    for rows in _batches(resamples, cases):
        octets = bits.random_raw((rows, (cases + 63) // 64)).astype("<u8", copy=False).view(np.uint8)
        yield np.unpackbits(octets, axis=1, count=cases, bitorder="little").astype(float)


def subset_rank(cases: int, resamples: int, confidence: float) -> int:
    """Which subset mean, counted from each side, ends the sign-flip interval. 0 is unbounded."""
    draws = 2**cases if _can_list_subsets(cases, resamples) else resamples + 1
    return math.floor(draws * (1 - confidence) / 2 + ROUNDING)


def percentile_ends(draws: Floats, confidence: float) -> tuple[Floats, Floats]:
    """Percentile ends along the last axis, interpolated as `numpy.quantile` does. Sorts `draws` in place."""
    return order_ends(draws, (draws.shape[-1] - 1) * (1 - confidence) / 2)


def order_ends(draws: Floats, position: float) -> tuple[Floats, Floats]:
    """The values at `position` (from 0) from each side. A NaN could be anything, so it counts at both ends."""
    draws.sort(axis=-1)  # NaN sorts last
    size = draws.shape[-1]
    whole = math.floor(position + ROUNDING)
    part = max(position - whole, 0.0)
    unknown = np.isnan(draws).sum(axis=-1) if np.isnan(draws[..., -1]).any() else None

    def from_below(index: int) -> Floats:
        if unknown is None:
            return draws[..., index]
        at = np.take_along_axis(draws, np.maximum(index - unknown, 0)[..., None], axis=-1)[..., 0]
        return np.where(index < unknown, -np.inf, at)

    def from_above(index: int) -> Floats:
        at = draws[..., size - 1 - index]
        return at if unknown is None else np.where(index < unknown, np.inf, at)

    def between(outer: Floats, inner: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(outer) & np.isfinite(inner), outer + part * (inner - outer), outer)

    beside = min(whole + 1, size - 1)
    return between(from_below(whole), from_below(beside)), between(from_above(whole), from_above(beside))


def _can_list_subsets(cases: int, resamples: int) -> bool:
    return cases < resamples.bit_length()


def _batches(resamples: int, cases: int) -> Iterator[int]:
    rows = 8 * max(1, BATCH_CELLS // cases // 8)
    for start in range(0, resamples, rows):
        yield min(rows, resamples - start)
