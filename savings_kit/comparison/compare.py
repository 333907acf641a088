"""Compare a baseline with a variant."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from savings_kit import progress
from savings_kit.challenges.trials import Shown, Statistic, Trial, try_all
from savings_kit.comparison import dear_runs, figures, findings
from savings_kit.comparison.challenges import PairedChallenges
from savings_kit.comparison.facts import REACH, ComparisonFacts, Goal, Measures, Scopes
from savings_kit.comparison.result import Comparison, ExcludedRun
from savings_kit.comparison.settings import Settings, resolve_settings
from savings_kit.comparison.totals import WHY_LEFT_OUT, Paired, pair, refuse_single_runs
from savings_kit.comparison.verdict_text import Evidence
from savings_kit.findings import doubts_among
from savings_kit.io.formats.exports import Export
from savings_kit.io.proposal.refusal import explaining, explains_refusals
from savings_kit.io.sources import Source, load
from savings_kit.option_declaration import lists_options, only, refuse_unknown
from savings_kit.options import CompareOptions, ReadOptions
from savings_kit.results import UNDEFINED, Estimate, estimate, facts_of, finite
from savings_kit.standing import Standing
from savings_kit.stats.arrays import Floats, Interval
from savings_kit.stats.gate import Answers
from savings_kit.stats.paired import Ratio
from savings_kit.stats.resampled import BASELINE, COST, RUNS, VARIANT, draw
from savings_kit.stats.rule import ResampledTotals, Rule
from savings_kit.stats.verdict import MINIMUM_CASES, Judgement, judge


@lists_options
@explains_refusals()
def compare(runs: Source, **options: Unpack[CompareOptions]) -> Comparison:
    """Does the variant cost less per successful run than the baseline, at an equal pass rate?

    An option that is left out takes the value that the export states, if `runs` is one, or else its default.

    Args:
        runs: Anything that `read_runs` reads, or an `Export`.
        **options: Those of `CompareOptions`.

    Returns:
        The `Comparison`: the verdict, and every figure behind it.

    Raises:
        InputError: A file or table cannot be read as it stands. The message names the place and the cure.
        ConfigurationError: An option is wrong, the arms cannot be told apart, or a run is there twice.

    Examples:
        >>> import savings_kit as sk
        >>> result = sk.compare(sk.example(), margin="5%")  # simulated runs
        >>> result.verdict.reason, round(result.change.relative_cost_per_success.value, 2)
        ('measured_saving', -0.22)
    """
    export = open_runs(runs, options)
    return analyse(export.runs, resolve_settings(export, options)).result


def open_runs(runs: Source, options: Mapping[str, Any]) -> Export:
    refuse_unknown(CompareOptions, options)
    with explaining(runs, options):
        return load(runs, only(ReadOptions, options), options.get("comparison_id"))


@dataclass(frozen=True, eq=False)
class Analysis:
    """A comparison with what it was made from, for the audit to go on with."""

    result: Comparison
    paired: Paired
    settings: Settings


class _Figures(NamedTuple):
    """What the statistics give. The defaults are for runs of which no case ran on both arms."""

    measures: Measures
    reasons: tuple[str, ...]
    resampled: ResampledTotals | None = None
    answers: Answers | None = None
    per_run: Estimate = UNDEFINED
    about_dear_runs: str = ""


def analyse(runs: pd.DataFrame, settings: Settings) -> Analysis:
    """`compare`, for runs and settings that have been checked."""
    paired, rule = pair(runs, settings), settings.rule
    currency, names = paired.currency, (settings.baseline, settings.variant)
    refuse_single_runs(paired, rule.method)
    found = _figures(paired, rule, currency)
    measures = found.measures
    shown, trials = _challenged(paired, settings, measures)
    about_tokens = findings.about_tokens(measures, found.per_run, paired.known_token_kinds)
    every = findings.gathered(paired, settings, trials, about_tokens)
    arms = figures.arms(names, paired, measures)
    pass_rules = " ".join(each.text for each in every if each.code == "pass_rule")
    evidence = Evidence(
        *arms, measures, rule, settings.options["cost_basis"], currency, found.resampled, pass_rules
    )
    verdict = evidence.verdict(
        found.reasons, found.answers, found.about_dear_runs if rule.method.version > 1 else ""
    )
    standing = Standing(
        verdict.cost,
        verdict.quality,
        has_doubts=bool(doubts_among(every)),
        has_enough=len(paired.cases) >= MINIMUM_CASES,
        ran_out_of_money=verdict.reason == "budget_ran_out",
        an_arm_never_passed="no_successes" in verdict.reasons,
        has_single_runs=rule.method.needs_moments and bool((paired.totals[RUNS] < 2).any()),
    )
    scopes = Scopes(_methods_for(paired, rule), partial(_judged_by, paired.runs, settings))
    facts = ComparisonFacts(
        method=rule.method.name,
        named_method=settings.named_method,
        scopes=scopes,
        standing=standing,
        measures=measures,
        per_run=found.per_run,
        answers=None if paired.stopped == "broken" else found.answers,
        goal=Goal(settings.options["goal"], settings.options["cost_margin"]),
        trials=trials,
        at_least=_at_least(paired, settings),
        is_saving=verdict.is_saving,
        variant_was_cut_short=paired.variant_was_cut_short,
        names=names,
        paired=paired,
        shown=shown,
        about_dear_runs=found.about_dear_runs,
        prices=settings.prices,
    )
    result = Comparison(
        **{
            name: settings.options[name] for name in ("comparison_id", "cost_basis", "errors", "missing_cost")
        },
        method=rule.method.name,
        method_version=rule.method.version,
        margin=rule.margin,
        confidence=rule.confidence,
        resamples=rule.resamples,
        seed=rule.seed,
        cases=len(paired.cases),
        stopped=paired.stopped,
        currency=currency,
        verdict=verdict,
        baseline=arms[BASELINE],
        variant=arms[VARIANT],
        change=figures.change(measures, found.per_run, rule.grading),
        excluded=_excluded(paired),
        findings=every,
        grading=rule.grading,
        _facts=facts,
    )
    scopes.judged[result.method] = result
    return Analysis(result, paired, settings)


def _methods_for(paired: Paired, rule: Rule) -> tuple[str, ...]:
    has_repeats = len(paired.cases) and (paired.totals[RUNS] > 1).all()
    return tuple(name for name in REACH if name != "suite" or has_repeats or name == rule.method.name)


def _judged_by(runs: pd.DataFrame, settings: Settings, method: str) -> Comparison:
    return analyse(runs, settings.by_method(method)).result


def by_method(analysis: Analysis, method: str) -> Analysis:
    if method == analysis.result.method:
        return analysis
    return Analysis(
        facts_of(analysis.result).scopes[method], analysis.paired, analysis.settings.by_method(method)
    )


def _figures(paired: Paired, rule: Rule, currency: str) -> _Figures:
    per = "success" if rule.grading == "pass" else "run"
    if not len(paired.cases):
        ran_out = ("budget_ran_out",) if paired.stopped == "budget" else ()
        return _Figures(Measures(per), (*ran_out, "too_few_cases"))
    resampled = draw_with_progress(paired.for_method(rule.method, None), rule)
    judgement = judge_paired(resampled, paired)
    return _Figures(
        figures.measure(paired, resampled, judgement, per),
        judgement.reasons(),
        resampled,
        judgement.answers,
        estimate(*Ratio(resampled, COST, RUNS).relative_change()),
        dear_runs.sentence(judgement.cost, paired, currency) if judgement.is_saving else "",
    )


def _challenged(
    paired: Paired, settings: Settings, measures: Measures
) -> tuple[Shown | None, tuple[Trial, ...]]:
    if not len(paired.cases):
        return None, ()
    challenges = PairedChallenges(paired, settings)
    cost = Statistic(
        measures.cost.relative, per_success=measures.per == "success", unit=f" for each {measures.per}"
    )
    names, is_scored = (settings.baseline, settings.variant), settings.rule.grading == "score"
    shown = Shown(names, challenges.own, cost, measures.quality.change, is_scored)
    return shown, try_all(shown, challenges)


def _at_least(paired: Paired, settings: Settings) -> Answers | None:
    """A cost is never below zero, so the costs that are known bound the variant's from below."""
    is_blank = paired.counted & np.isnan(paired.cost)
    if not is_blank.any():
        return None
    has_no_bound = np.isin(paired.case, paired.case[is_blank & (paired.arm == BASELINE)])
    if has_no_bound.all():
        return None
    known = pair(paired.runs.assign(cost=np.nan_to_num(paired.cost))[~has_no_bound], settings)
    if not len(known.cases):
        return None
    answers = judge_paired(draw(known.for_method(settings.rule.method), settings.rule), known).answers
    # Quality is known for every case, so only the whole speaks of it.
    return replace(answers, quality=Interval(*np.full(3, np.nan)))


def draw_with_progress(totals: Floats, rule: Rule) -> ResampledTotals:
    with progress.bar("Resampling", rule.total_draws, "draws") as bar:
        return draw(totals, rule, bar.update)


def judge_paired(resampled: ResampledTotals, paired: Paired) -> Judgement:
    return judge(
        resampled, stopped=paired.stopped == "budget", variant_cut_short=paired.variant_was_cut_short
    )


def _excluded(paired: Paired) -> tuple[ExcludedRun, ...]:
    rows = np.flatnonzero(~paired.counted)
    if not len(rows):
        return ()
    runs = paired.runs.iloc[rows]
    details = runs["reason"].fillna("") if "reason" in runs else [""] * len(rows)
    excluded = [
        ExcludedRun(
            case, arm, WHY_LEFT_OUT[why] + (f": {detail}" if detail and why == status else ""), finite(cost)
        )
        for case, arm, detail, why, status, cost in zip(
            runs["case"],
            runs["arm"],
            details,
            paired.left_out[rows],
            paired.status[rows],
            paired.cost[rows],
            strict=True,
        )
    ]
    return tuple(
        sorted(excluded, key=lambda run: (run.case, run.arm, run.reason, run.cost is None, run.cost))
    )
