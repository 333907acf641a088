"""Compare a baseline with a variant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from savings_kit import progress, schema
from savings_kit.comparison import findings
from savings_kit.comparison.result import Arm, Change, Comparison, ExcludedRun, Quartiles, Tokens
from savings_kit.comparison.settings import Settings, resolve_settings
from savings_kit.comparison.totals import WHY_LEFT_OUT, Paired, pair
from savings_kit.comparison.verdict_text import Evidence
from savings_kit.io.formats.exports import Export
from savings_kit.io.sources import Source, load
from savings_kit.option_declaration import lists_options, only, refuse_unknown
from savings_kit.options import CompareOptions, ReadOptions
from savings_kit.results import UNDEFINED, Estimate, estimate, finite
from savings_kit.stats.arrays import Floats, Interval
from savings_kit.stats.paired import Ratio, pass_rates
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT, ResampledTotals, draw
from savings_kit.stats.rule import Rule
from savings_kit.stats.verdict import Judgement, judge

_NO_TOKENS = Tokens(*[UNDEFINED] * 4)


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
    found = list(findings.about_runs(paired, settings, currency))
    names = (settings.baseline, settings.variant)
    resampled = None
    if len(paired.cases):
        resampled = draw_with_progress(paired.totals, rule)
        judgement = judge_paired(resampled, paired)
        tokens = {kind: Ratio(resampled, row) for kind, row in paired.token_rows.items()}
        arms = _arms(names, paired, judgement, resampled, tokens)
        change, reasons = _change(judgement, resampled, tokens), judgement.reasons()
        if "all" in tokens:
            all_tokens = estimate(*tokens["all"].relative_change())
            found += findings.about_tokens(all_tokens, change.cost_per_success, paired.known_token_kinds)
    else:
        arms = [
            Arm(name, 0, 0, None, UNDEFINED, UNDEFINED, _NO_TOKENS, Quartiles(None, None, None))
            for name in names
        ]
        change = Change(UNDEFINED, UNDEFINED, UNDEFINED, UNDEFINED, _NO_TOKENS)
        reasons = ("budget_ran_out", "too_few_cases") if paired.stopped == "budget" else ("too_few_cases",)
    found += [finding for finding in paired.provenance.findings if finding.code not in findings.CODES]
    evidence = Evidence(
        arms[BASELINE], arms[VARIANT], change, rule, settings.options["cost_basis"], currency, resampled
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
        verdict=evidence.verdict(reasons),
        baseline=arms[BASELINE],
        variant=arms[VARIANT],
        change=change,
        excluded=_excluded(paired),
        findings=tuple(found),
        _paired=paired,
    )
    return Analysis(result, paired, settings)


def draw_with_progress(totals: Floats, rule: Rule) -> ResampledTotals:
    with progress.bar("Resampling", rule.total_draws, "draws") as bar:
        return draw(totals, rule, bar.update)


def judge_paired(resampled: ResampledTotals, paired: Paired) -> Judgement:
    cut_short = paired.has_status("budget") & (paired.arm == VARIANT)
    return judge(resampled, stopped=paired.stopped == "budget", variant_cut_short=bool(cut_short.any()))


def _arms(
    names: tuple[str, str],
    paired: Paired,
    judgement: Judgement,
    resampled: ResampledTotals,
    tokens: dict[str, Ratio],
) -> list[Arm]:
    rates, costs = pass_rates(resampled), judgement.cost.arms()
    used = {kind: tokens[kind].arms() for kind in schema.TOKEN_KINDS if kind in tokens}
    observed = paired.totals.sum(axis=-1)

    def of(interval: Interval, arm: int) -> Estimate:
        return estimate(*(part[arm] for part in interval))

    return [
        Arm(
            name=name,
            runs=int(observed[RUNS, arm]),
            passes=int(observed[PASSES, arm]),
            total_cost=finite(observed[COST, arm]),
            pass_rate=of(rates, arm),
            cost_per_success=of(costs, arm),
            tokens_per_success=Tokens(
                *(of(used[k], arm) if k in used else UNDEFINED for k in schema.TOKEN_KINDS)
            ),
            successful_run_cost=_quartiles(paired.cost[paired.counted & paired.passed & (paired.arm == arm)]),
        )
        for arm, name in enumerate(names)
    ]


def _quartiles(costs: Floats) -> Quartiles:
    if not len(costs) or np.isnan(costs).any():
        return Quartiles(None, None, None)
    return Quartiles(*np.quantile(costs, [0.5, 0.25, 0.75]).tolist())


def _change(judgement: Judgement, resampled: ResampledTotals, tokens: dict[str, Ratio]) -> Change:
    return Change(
        pass_rate=estimate(*judgement.pass_rate),
        cost_per_success=estimate(*judgement.cost_change),
        relative_cost_per_success=estimate(*judgement.cost.relative_change()),
        relative_cost_per_run=estimate(*Ratio(resampled, COST, RUNS).relative_change()),
        tokens_per_success=Tokens(
            *(
                estimate(*tokens[kind].change()) if kind in tokens else UNDEFINED
                for kind in schema.TOKEN_KINDS
            )
        ),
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
