"""The new comparison that would probably settle an open one. It is what `plan` gives with those runs as its pilot."""

from dataclasses import dataclass, replace

from savings_kit.comparison.compare import Comparison
from savings_kit.planning import cautious
from savings_kit.planning.pilot import Study, pilot_of
from savings_kit.stats.resampled import COST, PASSES
from savings_kit.stats.verdict import MINIMUM_CASES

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
    advice = cautious.recommend(study, _CHANCE)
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
