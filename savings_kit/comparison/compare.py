"""Compare a baseline with a variant."""

from typing import Unpack

import numpy as np
import pandas as pd

from savings_kit import progress, schema
from savings_kit.comparison import findings
from savings_kit.comparison.result import Arm, Change, Comparison, ExcludedRun, Quartiles, Tokens
from savings_kit.comparison.settings import (
    CompareOptions,
    CostBasis,
    ErrorPolicy,
    Method,
    MissingCostPolicy,
    Settings,
    reading,
    resolve_settings,
)
from savings_kit.comparison.totals import WHY_LEFT_OUT, Paired, pair
from savings_kit.comparison.verdict_text import Evidence
from savings_kit.io.formats.exports import Export, refuse_if_incomplete
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.table import ReadOptions
from savings_kit.io.sources import Source, load
from savings_kit.results import UNDEFINED, Estimate, estimate, finite
from savings_kit.stats.arrays import Floats, Interval
from savings_kit.stats.paired import Ratio, pass_rates
from savings_kit.stats.sums import BASELINE, COST, PASSES, RUNS, VARIANT, ResampledTotals, Rule, draw
from savings_kit.stats.verdict import Judgement, judge

METHOD_VERSIONS = {"standard": 1, "robust": 1}  # raised by any change to a method's figures

_NO_TOKENS = Tokens(*[UNDEFINED] * 4)


def compare(
    runs: Source,
    *,
    baseline: str | None = None,
    variant: str | None = None,
    margin: float | None = None,
    confidence: float | None = None,
    resamples: int | None = None,
    seed: int | None = None,
    comparison_id: str | None = None,
    method: Method | None = None,
    errors: ErrorPolicy | None = None,
    missing_cost: MissingCostPolicy | None = None,
    cost_basis: CostBasis | None = None,
    **read_options: Unpack[ReadOptions],
) -> Comparison:
    """Does the variant cost less per successful run than the baseline, at an equal pass rate?

    An option that is left out takes the value that the export states, if `runs` is one, or else its default.

    Args:
        runs: Anything that `read_runs` reads, or an `Export`.
        baseline, variant: The arms. Not needed where one is called baseline or control, and there are two.
        margin: The largest fall in pass rate that still counts as equal. Default 0.05.
        confidence: Of every interval, two-sided. Default 0.95.
        resamples: Of the bootstrap. Default 2,000.
        seed: Default: a hash of `comparison_id`, or 0 if there is none.
        method: "standard" (default) is the published rule, and speaks of the cases that ran. "robust" asks
            whether the saving holds for other cases like them.
        errors: "count" (default) counts an errored run as a failure with its cost; "exclude" leaves it out.
        missing_cost: "withhold" (default) states no saving if a cost is unknown; "drop_cases" leaves those
            cases out of both arms.
        cost_basis: The word for the costs in reports: "reported" (default), "billed" or "computed".
        **read_options: As for `read_runs`.
    """
    options: CompareOptions = {
        "baseline": baseline,
        "variant": variant,
        "margin": margin,
        "confidence": confidence,
        "resamples": resamples,
        "seed": seed,
        "comparison_id": comparison_id,
        "method": method,
        "errors": errors,
        "missing_cost": missing_cost,
        "cost_basis": cost_basis,
        **read_options,
    }
    export = open_runs(runs, options)
    return compare_checked(export.runs, resolve_settings(export, options))


def open_runs(runs: Source, options: CompareOptions) -> Export:
    return refuse_if_incomplete(load(runs, reading(options), options.get("comparison_id")))


def compare_checked(runs: pd.DataFrame, settings: Settings) -> Comparison:
    """`compare`, for runs and settings that have been checked."""
    paired, provenance, rule = pair(runs, settings), Provenance.of(runs), settings.rule
    currency = provenance.currency or "$"
    found = list(findings.about_runs(paired, settings, currency))
    stopped = "budget" if paired.has_status("budget").any() else settings.stopped
    names = (settings.baseline, settings.variant)

    sums = None
    if len(paired.cases):
        sums = draw_with_progress(paired.totals, rule)
        judgement = judge_paired(sums, paired, settings)
        tokens = {kind: Ratio(sums, row) for kind, row in paired.token_rows.items()}
        arms, change, reasons = (
            _arms(names, paired, judgement, sums, tokens),
            _change(judgement, sums, tokens),
            judgement.reasons(),
        )
        if "all" in tokens:
            kinds = [kind for kind in schema.TOKEN_KINDS if change.tokens_per_success[kind].value is not None]
            found += findings.about_tokens(
                estimate(*tokens["all"].relative_change()), change.cost_per_success, kinds
            )
    else:
        arms = [
            Arm(name, 0, 0, None, UNDEFINED, UNDEFINED, _NO_TOKENS, Quartiles(None, None, None))
            for name in names
        ]
        change = Change(UNDEFINED, UNDEFINED, UNDEFINED, UNDEFINED, _NO_TOKENS)
        reasons = ("budget_ran_out", "too_few_cases") if stopped == "budget" else ("too_few_cases",)

    evidence = Evidence(arms[BASELINE], arms[VARIANT], change, rule, settings.cost_basis, currency, sums)
    return Comparison(
        comparison_id=settings.comparison_id,
        method=rule.method,
        method_version=METHOD_VERSIONS[rule.method],
        margin=rule.margin,
        confidence=rule.confidence,
        resamples=rule.resamples,
        seed=rule.seed,
        cases=len(paired.cases),
        cost_basis=settings.cost_basis,
        stopped=stopped,
        errors=settings.errors,
        missing_cost=settings.missing_cost,
        currency=currency,
        verdict=evidence.verdict(reasons),
        baseline=arms[BASELINE],
        variant=arms[VARIANT],
        change=change,
        excluded=_excluded(paired),
        findings=(
            *found,
            *(finding for finding in provenance.findings if finding.code not in findings.CODES),
        ),
        _paired=paired,
    )


def draw_with_progress(totals: Floats, rule: Rule) -> ResampledTotals:
    with progress.bar("Resampling", rule.resamples * (1 + rule.robust), "draws") as bar:
        return draw(totals, rule, bar.update)


def judge_paired(sums: ResampledTotals, paired: Paired, settings: Settings) -> Judgement:
    cut_short = paired.has_status("budget")
    return judge(
        sums,
        stopped=settings.stopped == "budget" or bool(cut_short.any()),
        variant_cut_short=bool(cut_short[paired.arm == VARIANT].any()),
    )


def _arms(
    names: tuple[str, str],
    paired: Paired,
    judgement: Judgement,
    sums: ResampledTotals,
    tokens: dict[str, Ratio],
) -> list[Arm]:
    rates, costs = pass_rates(sums), judgement.cost.arms()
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


def _change(judgement: Judgement, sums: ResampledTotals, tokens: dict[str, Ratio]) -> Change:
    return Change(
        pass_rate=estimate(*judgement.pass_rate),
        cost_per_success=estimate(*judgement.cost_change),
        relative_cost_per_success=estimate(*judgement.cost.relative_change()),
        relative_cost_per_run=estimate(*Ratio(sums, COST, RUNS).relative_change()),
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
