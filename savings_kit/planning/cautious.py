"""The design that a pilot recommends: the cheapest that reaches its chance even if the pilot was rather lucky."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from savings_kit.comparison.settings import method_named
from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.planning.pilot import Study
from savings_kit.planning.search import SEARCHED_CASES
from savings_kit.stats.arrays import Floats, Ints
from savings_kit.stats.verdict import MINIMUM_CASES

_SCOPES = ("robust", "suite", "standard")  # the widest first
_CAUTIOUS, _LIKELY = 0.2, (0.05, 0.95)  # quantiles of the chance, over resamples of the pilot
_CLEARLY_LESS = 0.95
_STOPPED_SHARE = 0.85  # about what is left of a design's price when it may stop early
# Two significant digits, which is more than a pilot can tell.
_SIZES = np.array([*range(MINIMUM_CASES, 100), *range(100, 1000, 10), *range(1000, SEARCHED_CASES + 1, 100)])


@dataclass(frozen=True)
class Advice:
    study: Study  # under the method that would show it
    cases: int
    repeats: int


def under(study: Study, method: str) -> Study:
    """The study's own method keeps its version."""
    return study if method == study.rule.method.name else study.judged_by(method=method_named(method))


def scopes_for(study: Study) -> list[str]:
    """Single runs cannot tell whether repeats would help, so they plan for the suite only if that is asked."""
    can_judge_suite = study.pilot_repeats > 1 or study.rule.method.needs_moments
    return [name for name in _SCOPES if name != "suite" or can_judge_suite]


def can_stop_early(study: Study, repeats: int) -> bool:
    method = study.rule.method
    return repeats > 2 if method.needs_moments else method.name == "robust" and method.version >= 2


def recommend(
    study: Study, methods: Sequence[str], target: float, repeats: int | None = None
) -> Advice | None:
    """The cheapest design by any of these methods. Of two that cost about the same, the earlier method's."""
    best: Advice | None = None
    for method in methods:
        judged = under(study, method)
        if judged.rule.method.needs_moments:
            most = np.inf if best is None else _price(best) / _STOPPED_SHARE
            found = _for_the_suite(judged, target, repeats, most, is_only_way=len(methods) == 1)
        else:
            found = _fewest_cases(judged, target, [repeats] if repeats else _depths_seen(study))
        if found and (best is None or _price(found) < _CLEARLY_LESS * _price(best)):
            best = found
    return best


def best_scope(study: Study, cases: int, repeats: int, target: float) -> Study:
    """For a given design, the widest scope that it would probably show. Failing that, the study's own."""
    studies = [under(study, name) for name in scopes_for(study) if name != "suite" or repeats > 1]
    safe = (each for each in studies if _cautious_chance(each, np.array([cases]), repeats)[0] >= target)
    return next(safe, study)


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
