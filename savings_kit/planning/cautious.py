"""The design that a pilot recommends: the cheapest that reaches its chance even if the pilot was rather lucky."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.planning.pilot import Study
from savings_kit.planning.search import SEARCHED_CASES
from savings_kit.stats.arrays import Floats, Ints
from savings_kit.stats.verdict import MINIMUM_CASES

_CAUTIOUS, _LIKELY = 0.2, (0.05, 0.95)  # quantiles of the chance, over resamples of the pilot
_CLEARLY_LESS = 0.95
_STOPPED_SHARE = 0.85  # about what is left of a design's price when it may stop early
# Two significant digits, which is more than a pilot can tell.
_SIZES = np.array([*range(MINIMUM_CASES, 100), *range(100, 1000, 10), *range(1000, SEARCHED_CASES + 1, 100)])


@dataclass(frozen=True)
class Advice:
    study: Study
    cases: int
    repeats: int


def can_stop_early(study: Study, repeats: int) -> bool:
    return {"suite": repeats > 2, "robust": True, "standard": False}[study.rule_for(repeats).method.name]


def recommend(study: Study, target: float, repeats: int | None = None) -> Advice | None:
    """The cheapest design. Of two that cost about the same, the one that speaks of other cases too."""
    if study.is_method_open and repeats is None:
        once = _fewest_cases(study, target, [1])
        if once and study.pilot_repeats == 1:  # single runs cannot tell whether repeats would help
            return once
        most = np.inf if once is None else _price(once) / _STOPPED_SHARE
        repeated = _for_the_suite(study, target, None, most, is_only_way=once is None)
        return (
            repeated
            if once is None or (repeated and _price(repeated) < _CLEARLY_LESS * _price(once))
            else once
        )
    if study.rule_for(repeats or 1).method.needs_moments:
        return _for_the_suite(study, target, repeats, np.inf, is_only_way=True)
    return _fewest_cases(study, target, [repeats] if repeats else _depths_seen(study))


def likely_range(study: Study, cases: int, repeats: int, chance: float) -> tuple[float, float]:
    """The resamples' range by the closed form, moved as far as that form is from `chance`."""
    ends = np.quantile(study.resampled_chances(np.array([cases]), repeats), _LIKELY)
    figures = [*ends, chance, float(study.rough_chance(cases, repeats))]
    low, high, own, rough = ndtri(np.clip(figures, 1e-4, 1 - 1e-4))
    return min(chance, float(ndtr(low + own - rough))), max(chance, float(ndtr(high + own - rough)))


def _price(advice: Advice) -> float:
    """In runs of one arm."""
    share = _STOPPED_SHARE if can_stop_early(advice.study, advice.repeats) else 1
    return advice.cases * advice.repeats * share


def _depths_seen(study: Study) -> range:
    """New cases say more than repeats. So these serve only where cases run out, and only as many as the pilot shows."""
    return range(1, min(study.pilot_repeats, MOST_REPEATS_RUN) + 1)


def _cautious_chance(study: Study, sizes: Ints, repeats: int) -> Floats:
    cautious = np.quantile(study.resampled_chances(sizes, repeats), _CAUTIOUS, axis=0)
    lower: Floats = np.minimum(cautious, study.rough_chance(sizes, repeats))
    return lower


def _fewest_cases(study: Study, target: float, depths: Iterable[int]) -> Advice | None:
    for depth in depths:
        sizes = _SIZES[study.rough_chance(_SIZES, depth) >= target]
        if len(sizes) and (enough := _cautious_chance(study, sizes, depth) >= target).any():
            return Advice(study, int(sizes[enough.argmax()]), depth)
    return None


def _for_the_suite(
    study: Study, target: float, repeats: int | None, most_runs: float, *, is_only_way: bool
) -> Advice | None:
    """The pilot's own cases, repeated. More cases serve only where no other method may."""
    cases = study.pilot_cases
    depths = [repeats] if repeats else list(range(2, MOST_REPEATS_RUN + 1))
    affordable = [depth for depth in depths if depth > 1 and cases * depth <= most_runs]
    if (
        study.is_saving_observed and np.diff(study.pilot.rates)[0] < 0
    ):  # fewer runs would not rule that fall out
        affordable = [depth for depth in affordable if depth > study.pilot_repeats]

    def is_enough(depth: int) -> bool:
        return bool(_cautious_chance(study, np.array([cases]), depth)[0] >= target)

    if affordable and is_enough(affordable[-1]):
        return Advice(study, cases, affordable[bisect_left(affordable[:-1], True, key=is_enough)])
    return _fewest_cases(study, target, depths) if is_only_way else None
