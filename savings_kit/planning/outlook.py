"""What a plan says beyond its own design: the cheapest that would do, and what another scope or margin would take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from savings_kit import progress
from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.planning import cautious, search
from savings_kit.planning.pilot import Study
from savings_kit.stats import assumed, looks
from savings_kit.stats.verdict import MINIMUM_CASES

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
    caps = dict.fromkeys([depth] if depth else range(1, MOST_REPEATS_RUN + 1), search.SEARCHED_CASES)
    with progress.bar("Simulating", None, "comparisons", is_shown=simulate) as bar:

        @cache
        def chance(size: int, depth: int) -> float:
            if simulate and _can_simulate(study, size, depth):
                return float(quicker(study).run(size, depth, _TRIALS, bar.update).found.mean())
            return float(study.rough_chance(size, depth))

        if study.has_pilot:
            cheapest = _from_pilot(cautious.recommend(study, target, depth), target, chance)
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
    return MINIMUM_CASES <= cases <= search.SEARCHED_CASES and has_repeats_needed


def _from_pilot(advice: cautious.Advice | None, target: float, chance: Chance) -> Choice | None:
    """The cautious design. It grows only where the simulation finds that even it falls short."""
    if advice is None:
        return None
    study, cases, depth = advice.study, advice.cases, advice.repeats
    if chance(cases, depth) < target:
        larger = search.confirmed(study, target, cases, depth, search.SEARCHED_CASES, chance)
        if larger is None:
            return None
        cases = larger
    return _choice(study, cases, depth, chance(cases, depth))


def _from_typical_runs(
    study: Study, target: float, caps: search.Caps, chance: Chance, *, simulate: bool
) -> Choice | None:
    guess = _guess(study, target, caps)
    if guess is None or not simulate:
        return guess
    best = search.cheapest(study, target, caps, chance)
    return _choice(study, *best, chance(*best)) if best else None


def _likeliest(study: Study, target: float, caps: search.Caps) -> Choice:
    size = search.likeliest(study, caps)
    return _choice(study, *size, min(float(study.rough_chance(*size)), target - 0.01))


def _rough(study: Study, target: float) -> Choice | None:
    """What a plan under this study's rule would give, by the closed form."""
    if not study.has_pilot:
        return _guess(study, target, dict.fromkeys(range(1, MOST_REPEATS_RUN + 1), search.SEARCHED_CASES))
    advice = cautious.recommend(study, target)
    return _choice(study, advice.cases, advice.repeats) if advice else None


def _choice(study: Study, cases: int, repeats: int, chance: float | None = None) -> Choice:
    chance = float(study.rough_chance(cases, repeats)) if chance is None else chance
    return Choice(cases, repeats, study.rule_for(repeats).method.name, study.rule.margin, chance)


def _guess(study: Study, target: float, caps: search.Caps) -> Choice | None:
    return next((_choice(study, *size) for size in search.guesses(study, target, caps)), None)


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
        return cautious.likely_range(study, own.cases, own.repeats, own.chance)
    rate, is_scored = round(float(study.pilot.rates.mean()), 3), study.pilot.is_scored
    pilots = (assumed.made_up(shape, rate, is_scored=is_scored) for shape in assumed.PUBLIC.values())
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
