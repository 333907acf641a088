"""What a plan says beyond its own design: the cheapest that would do, and what another scope or margin would take."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from savings_kit import progress
from savings_kit.comparison.settings import method_named
from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.planning import search
from savings_kit.planning.pilot import Study
from savings_kit.stats import assumed, looks
from savings_kit.stats.verdict import MINIMUM_CASES

_TRIALS = 1000
_WIDEST_MARGIN = 30  # in points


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
    within_reach: tuple[Choice, ...]  # of the user's own cases, where `own` falls short
    across_public_runs: tuple[float, float] | None  # without a pilot, the least and the most chance of `own`
    study: Study


def outlook(
    study: Study, cases: int | None, repeats: int | None, target: float, *, simulate: bool
) -> Outlook:
    """`repeats` may be open only where `cases` is."""
    depths = [repeats] if cases is None and repeats else range(1, MOST_REPEATS_RUN + 1)
    caps = dict.fromkeys(depths, search.SEARCHED_CASES)
    guess = _guess(study, target, caps)
    with progress.bar("Simulating", None, "comparisons", is_shown=simulate) as bar:

        @cache
        def chance(size: int, depth: int) -> float:
            can_run = MINIMUM_CASES <= size <= search.SEARCHED_CASES and (
                depth > 1 or not study.rule.method.needs_moments
            )
            if not (simulate and can_run):
                return float(study.rough_chance(size, depth))
            return float(study.run(size, depth, _TRIALS, bar.update).found.mean())

        best = guess and (
            search.cheapest(study, target, caps, chance) if simulate else (guess.cases, guess.repeats)
        )
        cheapest = _choice(study, *best, chance(*best)) if best else None
        if cases is not None:
            own = _choice(study, cases, repeats or 1, chance(cases, repeats or 1))
        else:
            size = search.likeliest(study, caps)
            own = cheapest or _choice(study, *size, min(float(study.rough_chance(*size)), target - 0.01))
    others = {name: study.judged_by(method=method_named(name)) for name in ("suite", "robust", "standard")}
    every_depth = dict.fromkeys(range(1, MOST_REPEATS_RUN + 1), search.SEARCHED_CASES)
    scopes = {name: _guess(other, target, every_depth) for name, other in others.items()}
    return Outlook(
        own,
        cases is not None,
        simulate,
        cheapest,
        scopes | {study.rule.method.name: cheapest},
        _guess(study.judged_by(margin=2 * study.rule.margin), target, caps)
        if study.rule.margin < 0.25
        else None,
        _within_reach([study, others["suite"]], own.cases, target) if own.chance < target else (),
        _across_public_runs(study, own) if simulate and not study.has_pilot else None,
        study,
    )


def _choice(study: Study, cases: int, repeats: int, chance: float | None = None) -> Choice:
    chance = float(study.rough_chance(cases, repeats)) if chance is None else chance
    return Choice(cases, repeats, study.rule.method.name, study.rule.margin, chance)


def _guess(study: Study, target: float, caps: search.Caps) -> Choice | None:
    return next((_choice(study, *size) for size in search.guesses(study, target, caps)), None)


def _within_reach(studies: list[Study], cases: int, target: float) -> tuple[Choice, ...]:
    """For each method, the narrowest margin that these cases can show, with the fewest repeats that do it."""
    found: dict[str, Choice] = {}
    for study in studies:
        wider = np.arange(int(100 * study.rule.margin + 1e-9) + 1, _WIDEST_MARGIN + 1) / 100
        every = (
            _choice(study.judged_by(margin=float(margin)), cases, depth)
            for margin in (study.rule.margin, *wider)
            for depth in range(1, MOST_REPEATS_RUN + 1)
        )
        if choice := next((each for each in every if each.chance >= target), None):
            found.setdefault(choice.method, choice)
    return tuple(found.values())


def _across_public_runs(study: Study, own: Choice) -> tuple[float, float]:
    rate, is_scored = round(float(study.pilot.rates.mean()), 3), study.pilot.is_scored
    pilots = (assumed.made_up(shape, rate, is_scored=is_scored) for shape in assumed.PUBLIC.values())
    chances = [
        own.chance,
        *(float(replace(study, pilot=each).rough_chance(own.cases, own.repeats)) for each in pilots),
    ]
    return min(chances), max(chances)


def expected_share(study: Study, cases: int, repeats: int) -> float:
    """Of the plan, for a comparison that may stop early, if the assumptions hold. By the closed form."""
    early = study.judged_by(confidence=looks.early_confidence(study.rule.confidence))
    ends = looks.planned(cases, repeats, by_rounds=study.rule.method.needs_moments)
    stopped = [float(early.rough_chance(min(pairs, cases), max(1, pairs // cases))) for pairs in ends[:-1]]
    return float(np.diff([0, *ends]) @ (1 - np.array([0, *stopped])) / ends[-1])
