"""Find the design of fewest runs that reaches a chance: by the closed form first, and then by simulation."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import ndtr, ndtri

from savings_kit.planning.pilot import Study
from savings_kit.stats.verdict import MINIMUM_CASES

SEARCHED_CASES = 5000
Caps = Mapping[int, int]  # for each number of repeats, the most cases
Size = tuple[int, int]  # cases and repeats

_FAR = 0.3  # of a chance; the closed form is seldom further off
_RESOLUTION, _NEAR = 1.02, 0.015  # a finer search would only follow the simulation's noise


def fewest_cases(study: Study, repeats: int, target: float, cap: int) -> int | None:
    """By the closed form."""
    sizes = np.arange(MINIMUM_CASES, cap + 1)
    enough = study.rough_chance(sizes, repeats) >= target
    return int(sizes[enough.argmax()]) if enough.any() else None


def guesses(study: Study, target: float, caps: Caps) -> list[Size]:
    """By the closed form, the cheapest first. Of two that cost about the same, more cases say more."""
    found = [
        (cases, depth) for depth, cap in caps.items() if (cases := fewest_cases(study, depth, target, cap))
    ]
    return sorted(found, key=lambda size: size[0] * size[1] * (1 + 0.01 * size[1]))


def likeliest(study: Study, caps: Caps) -> Size:
    sizes = [(cap, depth) for depth, cap in caps.items()]
    return max(sizes, key=lambda size: (round(float(study.rough_chance(*size)), 2), size[0] * size[1]))


def cheapest(study: Study, target: float, caps: Caps, chance: Callable[[int, int], float]) -> Size | None:
    """`chance` simulates a design. A runner-up is tried once, just below the best so far."""
    best, candidates = None, guesses(study, target, caps)[:2]
    for cases, depth in candidates:
        cap = caps[depth] if best is None else min(caps[depth], int(0.97 * best[0] * best[1] / depth))
        if cap >= max(MINIMUM_CASES, 0.9 * cases):
            size = confirmed(study, target, cases if best is None else cap, depth, cap, chance)
            best = (size, depth) if size else best
    for depth, cap in () if best else caps.items():  # the closed form may be wrong about the largest designs
        if study.rough_chance(cap, depth) >= target - _FAR and (
            size := confirmed(study, target, cap, depth, cap, chance)
        ):
            return size, depth
    return best


def confirmed(
    study: Study, target: float, cases: int, depth: int, cap: int, chance: Callable[[int, int], float]
) -> int | None:
    """Each simulation says how far the closed form is off, and so where to look next."""
    short, enough, tries = MINIMUM_CASES - 1, cap + 1, 0
    while True:
        found, tries = chance(cases, depth), tries + 1
        short, enough = (short, cases) if found >= target else (cases, enough)
        if (
            0 <= found - target < _NEAR
            or enough <= short + 1
            or (enough <= cap and enough <= short * _RESOLUTION)
        ):
            return enough if enough <= cap else None
        simulated, rough, aim = ndtri(
            np.clip([found, study.rough_chance(cases, depth), target + _NEAR / 2], 1e-3, 0.999)
        )
        guess = fewest_cases(study, depth, float(ndtr(aim + rough - simulated)), cap) or cap
        if tries >= 3:
            guess = 2 * short if enough > cap else (short + enough) // 2
        cases = min(max(guess, short + 1), enough - 1)
