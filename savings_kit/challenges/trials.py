"""Set challenges against a result. An interval promises that the truth is inside it, so one that leaves it fails."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from savings_kit import wording
from savings_kit.challenges.readings import Challenge, Sums, pass_rates, ratio
from savings_kit.findings import Finding, Parts
from savings_kit.results import UNDEFINED, Estimate, plain

_LEAST_COST_MOVE, _LEAST_QUALITY_MOVE = 0.02, 0.01
_LEAST_UNDOING_MOVE = 0.005  # so that a saving which is only just shown is not doubted for every small thing
_MOST_SAID = 2  # readings in one doubt
_DIGITS = 10  # so that the order of the rows changes no figure


@dataclass(frozen=True)
class Statistic:
    """A relative change that a result states."""

    change: Estimate
    quantities: tuple[str, ...] = ("cost",)
    per_success: bool = False
    verb: str = "costs"
    unit: str = ""  # follows "30% less"
    less: str = "less"


@dataclass(frozen=True, eq=False)
class Shown:
    """What a result states, and the sums that it comes from."""

    names: tuple[str, str]
    sums: Sums
    cost: Statistic
    quality: Estimate = UNDEFINED  # the change in the pass rate or the score
    is_scored: bool = False
    claim: Statistic | None = None  # the figure that an audit's claim is about


@dataclass(frozen=True, eq=False)
class Trial:
    """The changes under a challenge. Each is NaN where it is undefined."""

    challenge: Challenge
    cost: float
    quality: float
    otherwise: str  # what the result would say, where the challenge fails
    brief: str  # the same, for a heading
    shift: float  # by which to put the worst first
    survives: bool


def try_all(shown: Shown, challenges: Iterable[Challenge]) -> tuple[Trial, ...]:
    return tuple(_tried(shown, challenge) for challenge in challenges)


def _tried(shown: Shown, challenge: Challenge) -> Trial:
    cost, quality = _relative(shown.cost, shown, challenge), _quality(shown, challenge)
    outcomes = []  # of each figure that fails: how far it moves, and its words in full and in brief
    if _quality_fails(shown.quality, quality, challenge):
        words = _quality_words(shown, challenge.sums)
        outcomes.append((abs(quality - (shown.quality.value or 0)), words, words))
    for statistic in filter(None, [shown.cost, shown.claim]):
        figure = _relative(statistic, shown, challenge)
        if _relative_fails(statistic.change, figure, challenge) and (statistic is shown.cost or not outcomes):
            outcomes.append((abs(figure - (statistic.change.value or 0)), *_words(shown, statistic, figure)))
    survives = not outcomes
    if survives and math.isfinite(cost):
        outcomes.append((0.0, *_words(shown, shown.cost, cost)))
    shift = max((each[0] for each in outcomes), default=0.0)
    otherwise = "; and ".join(each[1] for each in outcomes)
    return Trial(challenge, cost, quality, otherwise, outcomes[0][2] if outcomes else "", shift, survives)


def _relative(statistic: Statistic, shown: Shown, challenge: Challenge) -> float:
    """The stated change, moved by what the challenge does to the sums."""
    if statistic.change.value is None or not challenge.sums.keys() >= set(statistic.quantities):
        return math.nan
    own, other = (
        ratio(sums, statistic.quantities, per_success=statistic.per_success)
        for sums in (shown.sums, challenge.sums)
    )
    return round((other * (1 + statistic.change.value) / own if own else other) - 1, _DIGITS) + 0.0


def _quality(shown: Shown, challenge: Challenge) -> float:
    if shown.quality.value is None:
        return math.nan
    (before, after), (other_before, other_after) = pass_rates(shown.sums), pass_rates(challenge.sums)
    return round(shown.quality.value + float((other_after - other_before) - (after - before)), _DIGITS)


def _leaves(stated: Estimate, figure: float, least_move: float) -> bool:
    if stated.value is None or stated.low is None or stated.high is None:
        return False
    return abs(figure - stated.value) > least_move + 1e-9 and not stated.low <= figure <= stated.high


def _relative_fails(stated: Estimate, figure: float, challenge: Challenge) -> bool:
    if stated.value is None or stated.high is None:
        return False
    half_is_gone = stated.high < 0 and figure > stated.value / 2
    if half_is_gone or challenge.may_be_the_change:
        return half_is_gone
    return _leaves(stated, figure, _LEAST_COST_MOVE) or _is_no_longer_shown(stated, figure)


def _is_no_longer_shown(stated: Estimate, figure: float) -> bool:
    """Whether a saving's interval, moved with its figure, would reach zero."""
    if stated.value is None or stated.high is None or stated.high >= 0:
        return False
    return (
        figure - stated.value > _LEAST_UNDOING_MOVE and (1 + stated.high) * (1 + figure) >= 1 + stated.value
    )


def _quality_fails(stated: Estimate, figure: float, challenge: Challenge) -> bool:
    return not challenge.may_be_the_change and _leaves(stated, figure, _LEAST_QUALITY_MOVE)


def _words(shown: Shown, statistic: Statistic, figure: float) -> tuple[str, str]:
    def amount(change: float, size: str) -> str:
        return f"{size} {'more' if change > 0 else statistic.less}"

    subject, stated = f"{shown.names[1]} {statistic.verb}", statistic.change.value or 0
    if math.isinf(figure):
        full = brief = "more without bound"
    elif abs(figure) < 0.0005:
        full = brief = "the same"
    else:
        full, brief = amount(figure, wording.percent(abs(figure))), amount(figure, wording.rounded(figure))
    instead = f", and not {amount(stated, wording.percent(abs(stated)))}" if stated else ""
    chance = (
        ", which may be chance" if figure <= -0.0005 and _is_no_longer_shown(statistic.change, figure) else ""
    )
    return f"{subject} {full}{statistic.unit}{chance}{instead}", f"{subject} {brief}{statistic.unit}{chance}"


def _quality_words(shown: Shown, sums: Sums) -> str:
    before, after = (wording.percent(float(rate)) for rate in pass_rates(sums))
    if shown.is_scored:
        return f"{shown.names[1]} scores {after} of the full mark, against {before}"
    return f"{shown.names[1]} succeeds {after} of the time, against {before}"


def doubts_from(trials: Sequence[Trial]) -> list[Finding]:
    """One for each code that fails, led by its worst reading, with the other readings of the same fact."""
    failed = sorted((each for each in trials if not each.survives), key=lambda each: -each.shift)
    worst = {each.challenge.code: each for each in reversed(failed)}
    found = []
    for first in (each for each in failed if worst[each.challenge.code] is each):
        challenge = first.challenge
        others = [each for each in trials if each.challenge.seen == challenge.seen and each is not first]
        readings = [
            f"{wording.capitalised(each.challenge.assumption)}, {each.otherwise}."
            for each in [first, *others][:_MOST_SAID]
            if each.otherwise
        ]
        fact, heading = " ".join([challenge.seen, *readings]), f"{challenge.assumption}, {first.brief}"
        found.append(Finding(challenge.code, Parts(fact, challenge.cure, heading=heading)))
    return found


def as_rows(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """As strict JSON values."""
    return [
        {
            "code": each.challenge.code,
            "assumption": each.challenge.assumption,
            "cost": plain(each.cost),
            "quality": plain(each.quality),
            "survives": each.survives,
        }
        for each in trials
    ]


def as_table(trials: Sequence[Trial]) -> pd.DataFrame:
    table = pd.DataFrame(as_rows(trials), columns=["code", "assumption", "cost", "quality", "survives"])
    return table.astype({"cost": float, "quality": float, "survives": bool})
