"""Find the design of fewest runs that reaches a chance: by the closed form first, and then by simulation."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from savings_kit import progress
from savings_kit.comparison.compare import Comparison
from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.planning.pilot import Study, pilot_of
from savings_kit.stats import looks
from savings_kit.stats.intervals import Floats, Ints
from savings_kit.stats.resampling import COST, PASSES
from savings_kit.stats.simulation import PUBLIC, made_up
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


_CHANCE = 0.8
_SIGN = 1.28  # standard errors. One in ten changes that do nothing seems to save this much


@dataclass(frozen=True)
class Settlement:
    """A design for a new comparison, and what it would show.

    Attributes:
        goal: The result's own, or "no_worse" where the runs give no saving to plan for.
        method: The scope in which it would be shown.
        saving: What is assumed: the observed saving, or 0 where that could well be chance.
        spend: On both arms, if it runs to the end.
    """

    goal: str
    method: str
    cases: int
    repeats: int
    saving: float
    spend: float


def cheapest_to_settle(result: Comparison, method: str | None = None) -> Settlement | None:
    """By `method`, or the one that was named, or else the design's. None where no practical one is likely to."""
    if (study := _study_of(result)) is None:
        return None
    study = study.under(method) if method else study
    studies = [study.as_observed()] if _has_sign_of_saving(study) else []
    if not studies or study.goal == "no_worse":
        studies.append(replace(study, goal="no_worse"))
    return next(filter(None, map(settlement_of, studies)), None)


def settlement_of(study: Study) -> Settlement | None:
    advice = recommend(study, _CHANCE)
    if advice is None:
        return None
    spend, name = study.spend(advice.cases, advice.repeats), study.rule_for(advice.repeats).method.name
    return Settlement(study.goal, name, advice.cases, advice.repeats, study.saving, spend)


def shows_sign_of_saving(result: Comparison) -> bool:
    study = _study_of(result)
    return study is None or _has_sign_of_saving(study)


def _has_sign_of_saving(study: Study) -> bool:
    return study.observed_log_ratio() < -_SIGN * study.log_ratio_error() - 1e-9


def _study_of(result: Comparison) -> Study | None:
    """None where the runs could not be a pilot."""
    paired, goal = result.paired, result.goal
    if result.grading == "none" or result.cases < MINIMUM_CASES:
        return None
    if not (paired.totals[[COST, PASSES]].sum(axis=-1) > 0).all():
        return None
    pilot = pilot_of(paired, is_scored=result.grading == "score")
    return Study(
        pilot,
        result.settings.rule,
        result.currency,
        (),
        pilot_cases=result.cases,
        is_method_open=result.settings.named_method is None,
        goal=goal.name,
        cost_margin=goal.cost_margin,
    )


_TRIALS = 1000
_FEWER_RESAMPLES = (
    4  # times, in a simulated comparison. The noise that this adds averages out over the trials
)
_WIDEST_MARGIN = 30  # in points
Chance = Callable[[int, int], float]  # of cases and repeats


@dataclass(frozen=True)
class Choice:
    """A design under one method and margin."""

    cases: int
    repeats: int
    method: str
    margin: float
    chance: float


@dataclass(frozen=True)
class Outlook:
    own: Choice
    is_asked: bool  # whether the user chose the cases
    is_simulated: bool  # `own` and `cheapest`. The rest are always by the closed form
    cheapest: Choice | None
    scopes: dict[str, Choice | None]
    wider: Choice | None
    within_reach: Choice | None  # of the user's own cases, where `own` falls short
    chance_range: tuple[float, float]  # of `own`: over resamples of the pilot, or else across the public runs
    study: Study


def outlook(
    study: Study, cases: int | None, repeats: int | None, target: float, *, simulate: bool
) -> Outlook:
    """`repeats` may be open only where `cases` is."""
    depth = repeats if cases is None else None
    caps = dict.fromkeys([depth] if depth else range(1, MOST_REPEATS_RUN + 1), SEARCHED_CASES)
    with progress.bar("Simulating", None, "comparisons", is_shown=simulate) as bar:

        @cache
        def chance(size: int, depth: int) -> float:
            if simulate and _can_simulate(study, size, depth):
                return float(quicker(study).run(size, depth, _TRIALS, bar.update).found.mean())
            return float(study.rough_chance(size, depth))

        if study.has_pilot:
            cheapest = _from_pilot(recommend(study, target, depth), target, chance)
        else:
            cheapest = _from_typical_runs(study, target, caps, chance, simulate=simulate)
        if cases is not None:
            depth = repeats or 1
            own = _choice(study, cases, depth, chance(cases, depth))
        else:
            own = cheapest or _likeliest(study, target, caps)
    scopes = {name: _rough(study.under(name), target) for name in ("robust", "suite", "standard")}
    is_short = own.chance < target
    return Outlook(
        own,
        cases is not None,
        simulate,
        cheapest,
        scopes | {cheapest.method if cheapest else own.method: cheapest},
        _rough(study.judged_by(margin=2 * study.rule.margin), target) if study.rule.margin < 0.25 else None,
        _within_reach(study, own.cases, target) if is_short else None,
        _chance_range(study, own),
        study,
    )


def quicker(study: Study) -> Study:
    rule = study.rule
    if rule.are_resamples_chosen or rule.confidence > 0.95:
        return study
    return study.judged_by(resamples=rule.resamples // _FEWER_RESAMPLES)


def _can_simulate(study: Study, cases: int, repeats: int) -> bool:
    has_repeats_needed = repeats > 1 or not study.rule_for(repeats).method.needs_moments
    return MINIMUM_CASES <= cases <= SEARCHED_CASES and has_repeats_needed


def _from_pilot(advice: Advice | None, target: float, chance: Chance) -> Choice | None:
    """The cautious design. It grows only where the simulation finds that even it falls short."""
    if advice is None:
        return None
    study, cases, depth = advice.study, advice.cases, advice.repeats
    if chance(cases, depth) < target:
        larger = confirmed(study, target, cases, depth, SEARCHED_CASES, chance)
        if larger is None:
            return None
        cases = larger
    return _choice(study, cases, depth, chance(cases, depth))


def _from_typical_runs(
    study: Study, target: float, caps: Caps, chance: Chance, *, simulate: bool
) -> Choice | None:
    guess = _guess(study, target, caps)
    if guess is None or not simulate:
        return guess
    best = cheapest(study, target, caps, chance)
    return _choice(study, *best, chance(*best)) if best else None


def _likeliest(study: Study, target: float, caps: Caps) -> Choice:
    size = likeliest(study, caps)
    return _choice(study, *size, min(float(study.rough_chance(*size)), target - 0.01))


def _rough(study: Study, target: float) -> Choice | None:
    """What a plan under this study's rule would give, by the closed form."""
    if not study.has_pilot:
        return _guess(study, target, dict.fromkeys(range(1, MOST_REPEATS_RUN + 1), SEARCHED_CASES))
    advice = recommend(study, target)
    return _choice(study, advice.cases, advice.repeats) if advice else None


def _choice(study: Study, cases: int, repeats: int, chance: float | None = None) -> Choice:
    chance = float(study.rough_chance(cases, repeats)) if chance is None else chance
    return Choice(cases, repeats, study.rule_for(repeats).method.name, study.rule.margin, chance)


def _guess(study: Study, target: float, caps: Caps) -> Choice | None:
    return next((_choice(study, *size) for size in guesses(study, target, caps)), None)


def _within_reach(study: Study, cases: int, target: float) -> Choice | None:
    """The narrowest margin that these cases can show, with the fewest repeats that do it."""
    wider = np.arange(int(100 * study.rule.margin + 1e-9) + 1, _WIDEST_MARGIN + 1) / 100
    every = (
        _choice(study.judged_by(margin=float(margin)), cases, depth)
        for margin in (study.rule.margin, *wider)
        for depth in range(1, MOST_REPEATS_RUN + 1)
    )
    return next((each for each in every if each.chance >= target), None)


def _chance_range(study: Study, own: Choice) -> tuple[float, float]:
    if study.has_pilot:
        return likely_range(study, own.cases, own.repeats, own.chance)
    rate, is_scored = round(float(study.pilot.rates.mean()), 3), study.pilot.is_scored
    pilots = (made_up(shape, rate, is_scored=is_scored) for shape in PUBLIC.values())
    chances = [
        own.chance,
        *(float(replace(study, pilot=each).rough_chance(own.cases, own.repeats)) for each in pilots),
    ]
    return min(chances), max(chances)


def expected_share(study: Study, cases: int, repeats: int) -> float:
    """Of the plan, for a comparison that may stop early, if the assumptions hold. By the closed form."""
    method = study.rule_for(repeats).method
    early = study.under(method.name).judged_by(confidence=looks.early_confidence(study.rule.confidence))
    ends = looks.planned(cases, repeats, by_rounds=method.needs_moments)
    stopped = [float(early.rough_chance(min(pairs, cases), max(1, pairs // cases))) for pairs in ends[:-1]]
    return float(np.diff([0, *ends]) @ (1 - np.array([0, *stopped])) / ends[-1])
