"""Audit a quoted saving."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.auditing import (
    challenges,
    claims,
    fragility,
    outcome,
    questions,
    quoted,
    reconciliation,
    scopes,
    segments,
)
from savings_kit.auditing.reproduction import Reproduction, reproduce
from savings_kit.auditing.result import Audit, Claim
from savings_kit.challenges.trials import doubts_from
from savings_kit.comparison.compare import Comparison, analyse
from savings_kit.comparison.settings import resolve_settings
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, accepting, doubts_among, parts_of
from savings_kit.io.calls import sums
from savings_kit.io.calls.table import CallSource, load_calls
from savings_kit.io.costs import recounts
from savings_kit.io.formats import exports
from savings_kit.io.formats.exports import Export
from savings_kit.io.proposal.refusal import explains_refusals
from savings_kit.io.provenance import Provenance
from savings_kit.io.sources import Source, as_recorded, complete
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import AuditOptions, ClaimOptions, GateOptions, ReadOptions
from savings_kit.stats.resampled import RUNS


@lists_options
@explains_refusals()
def audit(runs: Source, **options: Unpack[AuditOptions]) -> Audit:
    """Is a quoted saving true, and what does it rest on? Everything is recomputed from the runs.

    What an export states is always checked under its own settings. Given `prices`, each run's cost is set against
    its tokens too.

    Args:
        runs: An export, ours or another tool's, or anything that `read_runs` reads.
        **options: Those of `AuditOptions`.

    Returns:
        The `Audit`, whose `outcome` is the answer.

    Raises:
        InputError: A file or table cannot be read as it stands. The message names the place and the cure.
        ConfigurationError: An option is wrong, or the runs give no figure for what the claim is about.

    Examples:
        >>> import savings_kit as sk
        >>> sk.audit(sk.example(), claim="40%").outcome  # simulated runs
        'overstated'
    """
    refuse_unknown(AuditOptions, options)
    if resolved(GateOptions, options)["goal"] != "saving":
        raise ConfigurationError(
            "An audit checks a saving. To see whether a change is no worse, use compare."
        )
    asked, reading = resolved(ClaimOptions, options), only(ReadOptions, options)
    quote, bill, by = quoted.read(asked["claim"], asked["claim_of"]), claims.bill_of(asked), asked["by"]
    if by and not isinstance(runs, Export):
        reading["keep"] = list(dict.fromkeys([*(resolved(ReadOptions, reading)["keep"] or ()), by]))
    recorded = as_recorded(runs, reading, options.get("comparison_id"))
    export, reconciled, of_costs = _costs(recorded, reading.pop("calls", None), reading)
    # The method that the file states serves to reproduce it. The answer is by ours.
    whole = analyse(export.runs, resolve_settings(replace(export, method=None), options))
    reproduction = _reproduce(recorded, options, whole if export.runs is recorded.runs else None)
    parts, about_parts = scopes.analyse_scopes(export.runs, whole, asked["cases"], asked["exclude"])
    changes = {scope: claims.changes(part, quote) for scope, part in parts.items()}
    scope = claims.SUBSET if claims.SUBSET in parts else claims.ALL
    claim = _as_published(_judge_claim(quote, scope, changes[scope], whole), whole)
    claim, about_the_best = _as_a_ceiling(claim, parts[scope])
    influence, by_segment = fragility.influence(whole), segments.compare_by(whole, by) if by else {}
    trials, accepted = challenges.tried(whole, claim), whole.settings.options["accept"] or ()
    doubts, about_costs = accepting(doubts_from(trials), accepted), accepting(of_costs, accepted)
    about_runs = _about_the_runs(whole, by_segment)
    result = replace(whole, findings=(*doubts, *doubts_among(about_costs), *about_runs))
    findings = (
        *doubts,
        *fragility.findings(result, influence, reproduction.findings),
        *about_the_best,
        *about_parts,
        *about_costs,
        *_about_tokens(claim, whole.paired.known_token_kinds),
        *about_runs,
        *reproduction.findings,
    )
    decided = outcome.decide(result, claim, reproduction.differences, findings)
    robust = result.by_method("robust")
    return Audit(
        outcome=decided,
        text=outcome.explain(decided, result, claim, changes[scope], reproduction.differences, findings),
        method=result.method,
        claim=claim,
        findings=findings,
        standard=result.published,
        robust=robust,
        subset=parts.get(claims.SUBSET),
        without_excluded=parts.get(claims.WITHOUT_EXCLUDED),
        checks=reproduction.checks,
        statistics=claims.table(changes),
        influence=fragility.in_doubt(influence) if result.doubts else influence,
        reconciliation=reconciled,
        reach=result.reach,
        suite=result.by_method("suite") if "suite" in result.methods else None,
        segments=segments.table(by_segment) if by else None,
        worth=claims.worth(robust.change.relative_cost_per_run, bill),
        comparison=result,
        by=by or "",
        by_segment=by_segment,
        bill=bill,
        trials=trials,
        questions=questions.raised_by(result, export.runs),
    )


def _as_published(claim: Claim | None, whole: Comparison) -> Claim | None:
    """Vendors pool their runs. Where cases ran unequally often, a figure that is right that way is right."""
    if claim is None or claim.status == "reproduced" or claim.scope != claims.ALL:
        return claim
    if whole.method == "standard" or len(np.unique(whole.paired.totals[RUNS])) < 2:
        return claim
    pooled = claims.judge_claim(claim.quoted, claims.ALL, claims.changes(whole.published, claim.quoted))
    return pooled if pooled.status == "reproduced" else claim


def _as_a_ceiling(claim: Claim | None, analysis: Comparison) -> tuple[Claim | None, list[Finding]]:
    """A claim of "up to" is true if any case reaches it. It is then nothing to budget on, and so is never confirmed."""
    if claim is None or claim.status != "overstated" or not claim.quoted.is_ceiling:
        return claim, []
    statistic = "tokens" if claim.statistic == "median_tokens" else claim.statistic
    reaching = int((-claims.by_case(analysis, statistic) >= claim.saving - quoted.HALF_A_POINT).sum())
    if not reaching:
        return claim, []
    text = f"{reaching:,} of the {analysis.cases:,} cases reach the quoted figure. All together do not."
    return replace(claim, status="reproduced", is_overstated=False), [Finding("best_cases_only", text)]


def _about_the_runs(result: Comparison, by_segment: Mapping[str, Comparison]) -> list[Finding]:
    """Less the challenges' doubts, which an audit makes anew. Experiments are not mixed where each has its segment."""
    inside = {each.code for segment in by_segment.values() for each in segment.findings}
    answered = {"mixed_experiments"} - inside if by_segment else set()
    return [each for each in result.findings if not parts_of(each).heading and each.code not in answered]


def _reproduce(recorded: Export, options: Mapping[str, Any], done: Comparison | None) -> Reproduction:
    """Check what the file states, under its own settings. `done` is of the same runs, and serves if it has those."""
    unstated = {name: value for name, value in options.items() if getattr(recorded, name, None) is None}
    method = recorded.method or "standard"
    own = resolve_settings(recorded, unstated | {"method": method})
    is_done = done is not None and done.settings.by_method(method) == own
    return reproduce(recorded, done.by_method(method) if done and is_done else analyse(recorded.runs, own))


def _judge_claim(
    quote: quoted.Quoted | None, scope: str, changes: claims.Changes, result: Comparison
) -> Claim | None:
    if quote is None:
        return None
    claim = claims.judge_claim(quote, scope, changes)
    if claim.change.value is None and result.before_doubts.is_saving:
        raise ConfigurationError(
            f"These runs give no figure for {claims.NAMES[claim.statistic]}, so the claim cannot be judged. "
            "Choose another claim_of, or supply runs that have it."
        )
    return claim


def _costs(
    recorded: Export, source: CallSource | None, options: ReadOptions
) -> tuple[Export, pd.DataFrame | None, list[Finding]]:
    """The runs to judge, their reconciliation with any calls, and the findings about their costs."""
    table, findings, prices = None, list[Finding](), options.get("prices")
    if source is not None:
        calls = load_calls(source, {})
        rows = sums.rows_of(calls, recorded.runs)
        table, findings = reconciliation.against_calls(recorded.runs, calls, rows)
        findings += doubts_among(Provenance.of(calls).findings)
        if prices is not None:
            recorded = exports.with_requests(
                recorded, sums.with_requests(exports.requests_of(recorded), calls, rows)
            )
    export, requests = recorded, exports.requests_of(recorded)
    if prices is not None and not options.get("reprice"):
        findings += reconciliation.against_prices(recorded.runs, prices, requests)
        export = replace(recorded, runs=recounts.by_prices(recorded.runs, prices, requests))
    if prices is None or options.get("reprice") or recorded.runs["cost"].isna().any():
        export = complete(recorded, options)
    if source is not None:
        export = replace(export, runs=recounts.by_calls(export.runs, calls, rows, options))
    return export, table, findings


def _about_tokens(claim: Claim | None, kinds: list[str]) -> Iterator[Finding]:
    if claim is None or claim.statistic != "tokens":
        return
    if 0 < len(kinds) < len(schema.TOKEN_KINDS) and kinds != ["total"]:
        names = ", ".join(kind.replace("_", " ") for kind in kinds)
        yield Finding(
            "some_tokens_unknown", f"The figure for tokens adds up only those known for every run: {names}."
        )
