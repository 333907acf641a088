"""Compare a baseline with a variant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from savings_kit import progress
from savings_kit.comparison import dear_runs, doubts, figures, findings
from savings_kit.comparison.facts import ComparisonFacts, Goal, Measure, Measures
from savings_kit.comparison.result import Comparison, ExcludedRun
from savings_kit.comparison.settings import Settings, resolve_settings
from savings_kit.comparison.totals import WHY_LEFT_OUT, Paired, pair, refuse_single_runs
from savings_kit.comparison.verdict_text import Evidence
from savings_kit.finding_codes import Trait, has_trait
from savings_kit.findings import Finding, accepting, doubts_among
from savings_kit.io.formats.exports import Export
from savings_kit.io.sources import Source, load
from savings_kit.option_declaration import lists_options, only, refuse_unknown
from savings_kit.options import CompareOptions, ReadOptions
from savings_kit.results import UNDEFINED, estimate, finite
from savings_kit.standing import Standing
from savings_kit.stats.arrays import Floats
from savings_kit.stats.paired import Ratio
from savings_kit.stats.resampled import BASELINE, COST, RUNS, VARIANT, draw
from savings_kit.stats.rule import ResampledTotals, Rule
from savings_kit.stats.verdict import MINIMUM_CASES, Judgement, judge


@lists_options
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
    return load(runs, only(ReadOptions, options), options.get("comparison_id"))


@dataclass(frozen=True, eq=False)
class Analysis:
    """A comparison with what it was made from, for the audit to go on with."""

    result: Comparison
    paired: Paired
    settings: Settings


def analyse(runs: pd.DataFrame, settings: Settings) -> Analysis:
    """`compare`, for runs and settings that have been checked."""
    paired, rule = pair(runs, settings), settings.rule
    currency = paired.provenance.currency or "$"
    measures, resampled = Measures("success" if rule.grading == "pass" else "run"), None
    reasons: tuple[str, ...] = (
        ("budget_ran_out", "too_few_cases") if paired.stopped == "budget" else ("too_few_cases",)
    )
    found = list(doubts.about_runs(paired, settings))
    found += findings.about_runs(paired, settings, currency, found)
    per_run, answers, about_dear_runs = UNDEFINED, None, ""
    refuse_single_runs(paired, rule.method)
    if len(paired.cases):
        resampled = draw_with_progress(paired.for_method(rule.method, None), rule)
        judgement = judge_paired(resampled, paired)
        measures, reasons = figures.measure(paired, resampled, judgement, measures.per), judgement.reasons()
        per_run = estimate(*Ratio(resampled, COST, RUNS).relative_change())
        all_tokens = measures.tokens.get("all", Measure()).relative
        found += findings.about_tokens(
            all_tokens, measures.cost.change, paired.known_token_kinds, measures.per
        )
        found += _if_an_outage_decides(paired, settings, judgement)
        answers = judgement.answers
        about_dear_runs = dear_runs.sentence(judgement.cost, paired, currency) if judgement.is_saving else ""
    found += [each for each in paired.provenance.findings if not has_trait(each.code, Trait.RECOMPUTED)]
    arms = figures.arms((settings.baseline, settings.variant), paired, measures)
    pass_rules = " ".join(each.text for each in found if each.code == "pass_rule")
    evidence = Evidence(
        *arms, measures, rule, settings.options["cost_basis"], currency, resampled, pass_rules
    )
    verdict = evidence.verdict(reasons, answers, about_dear_runs if rule.method.version > 1 else "")
    every = accepting(found, settings.options["accept"] or ())
    standing = Standing(
        verdict.cost,
        verdict.quality,
        has_doubts=bool(doubts_among(every)),
        has_enough=len(paired.cases) >= MINIMUM_CASES,
        ran_out_of_money=verdict.reason == "budget_ran_out",
        an_arm_never_passed=verdict.reason == "no_successes",
        has_single_runs=rule.method.needs_moments and bool((paired.totals[RUNS] < 2).any()),
    )
    facts = ComparisonFacts(
        standing=standing,
        measures=measures,
        per_run=per_run,
        answers=None if paired.stopped == "broken" else answers,
        goal=Goal(settings.options["goal"], settings.options["cost_margin"]),
        is_saving=verdict.is_saving,
        variant_was_cut_short=paired.variant_was_cut_short,
        names=(settings.baseline, settings.variant),
        paired=paired,
        about_dear_runs=about_dear_runs,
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
        change=figures.change(measures, per_run, rule.grading),
        excluded=_excluded(paired),
        findings=every,
        grading=rule.grading,
        _facts=facts,
    )
    return Analysis(result, paired, settings)


def draw_with_progress(totals: Floats, rule: Rule) -> ResampledTotals:
    with progress.bar("Resampling", rule.total_draws, "draws") as bar:
        return draw(totals, rule, bar.update)


def judge_paired(resampled: ResampledTotals, paired: Paired) -> Judgement:
    return judge(
        resampled, stopped=paired.stopped == "budget", variant_cut_short=paired.variant_was_cut_short
    )


def _if_an_outage_decides(paired: Paired, settings: Settings, judgement: Judgement) -> list[Finding]:
    def answer(judged: Judgement) -> str:
        goal = settings.options["goal"], settings.options["cost_margin"]
        return "no" if judged.answers.is_no(*goal) else "yes" if judged.answers.is_yes(*goal) else "open"

    if not (outage := doubts.outage_runs(paired)).any():
        return []
    rest, otherwise = pair(paired.runs[~outage], settings), "open"
    if len(rest.cases):
        otherwise = answer(judge_paired(draw(rest.for_method(settings.rule.method), settings.rule), rest))
    return (
        [] if otherwise == answer(judgement) else [doubts.about_outage(paired, outage, settings, otherwise)]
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
