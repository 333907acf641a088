"""The new comparison that would probably settle an open one. It is what `plan` gives with those runs as its pilot."""

from dataclasses import dataclass, replace

from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import rule_of
from savings_kit.planning import cautious
from savings_kit.planning.pilot import Study, pilot_of
from savings_kit.results import facts_of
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
    """By `method`, or the one that was named, or else any. None where no practical design is likely to."""
    if (study := _study_of(result)) is None:
        return None
    method = method or facts_of(result).named_method
    studies = [study.as_observed()] if _has_sign_of_saving(study) else []
    if not studies or study.goal == "no_worse":
        studies.append(replace(study, goal="no_worse"))
    return next(filter(None, (settlement_of(each, method) for each in studies)), None)


def settlement_of(study: Study, method: str | None) -> Settlement | None:
    advice = cautious.recommend(study, [method] if method else cautious.scopes_for(study), _CHANCE)
    if advice is None:
        return None
    spend, name = study.spend(advice.cases, advice.repeats), advice.study.rule.method.name
    return Settlement(study.goal, name, advice.cases, advice.repeats, study.saving, spend)


def shows_sign_of_saving(result: Comparison) -> bool:
    study = _study_of(result)
    return study is None or _has_sign_of_saving(study)


def _has_sign_of_saving(study: Study) -> bool:
    return study.observed_log_ratio() < -_SIGN * study.log_ratio_error() - 1e-9


def _study_of(result: Comparison) -> Study | None:
    """None where the runs could not be a pilot."""
    facts = facts_of(result)
    paired, goal = facts.paired, facts.goal
    if result.grading == "none" or result.cases < MINIMUM_CASES:
        return None
    if not (paired.totals[[COST, PASSES]].sum(axis=-1) > 0).all():
        return None
    settings = ("method", "method_version", "margin", "confidence", "resamples", "seed")
    rule = rule_of({name: getattr(result, name) for name in settings})
    rule = replace(rule, grading=result.grading).with_method(rule.method)
    pilot = pilot_of(paired, is_scored=result.grading == "score")
    return Study(
        pilot,
        rule,
        result.currency,
        (),
        pilot_cases=result.cases,
        goal=goal.name,
        cost_margin=goal.cost_margin,
    )
