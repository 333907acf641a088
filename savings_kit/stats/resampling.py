"""How cases are drawn, and how draws become interval ends.

Every draw comes from the raw bits of PCG64, the only stream that NumPy promises to keep. Each resample uses
a fixed number of 64-bit words, so the size of a batch changes no draw.
"""

import hashlib
import math
from collections.abc import Iterator

import numpy as np

from savings_kit.stats.arrays import ROUNDING, Floats

BATCH_CELLS = 1 << 16  # resamples x cases in one batch: small enough to stay in the processor's cache
DEFAULT_SEED = 0


def seed_from(comparison_id: str | None) -> int:
    if comparison_id is None:
        return DEFAULT_SEED
    return int.from_bytes(hashlib.blake2b(comparison_id.encode(), digest_size=8).digest(), "big") >> 11


def case_counts(cases: int, resamples: int, seed: int) -> Iterator[Floats]:
    """Batches of bootstrap resamples, as a row a resample of how often each case was drawn."""
    bits = np.random.PCG64(seed)
    for rows in _batches(resamples, cases):
        halves = bits.random_raw((rows, (cases + 1) // 2)).astype("<u8", copy=False).view("<u4")
        drawn = halves[:, :cases].astype(np.int64)
        drawn *= cases
        drawn >>= 32
        drawn += np.arange(0, rows * cases, cases)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * cases).reshape(rows, cases).astype(float)


def case_subsets(cases: int, resamples: int, seed: int) -> Iterator[Floats]:
    """Batches of sign flips, as rows of 0 and 1: every non-empty subset where they are few, else random ones."""
    if _can_list_subsets(cases, resamples):
        yield (np.arange(1, 2**cases)[:, None] >> np.arange(cases) & 1).astype(float)
        return
    bits = np.random.PCG64(seed).jumped()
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
    unknown = (
        np.isnan(draws).sum(axis=-1) if np.isnan(draws[..., -1]).any() else np.zeros(draws.shape[:-1], int)
    )

    def from_below(index: int) -> Floats:
        at = np.take_along_axis(draws, np.maximum(index - unknown, 0)[..., None], axis=-1)[..., 0]
        return np.where(index < unknown, -np.inf, at)

    def from_above(index: int) -> Floats:
        return np.where(index < unknown, np.inf, draws[..., size - 1 - index])

    def between(outer: Floats, inner: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(outer) & np.isfinite(inner), outer + part * (inner - outer), outer)

    beside = min(whole + 1, size - 1)
    return between(from_below(whole), from_below(beside)), between(from_above(whole), from_above(beside))


def _can_list_subsets(cases: int, resamples: int) -> bool:
    return cases < resamples.bit_length()


def _batches(resamples: int, cases: int) -> Iterator[int]:
    rows = max(4, BATCH_CELLS // cases)
    for start in range(0, resamples, rows):
        yield min(rows, resamples - start)
