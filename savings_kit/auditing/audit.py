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
from savings_kit.auditing.result import Audit, AuditFacts, Claim, quote_of
from savings_kit.challenges.trials import doubts_from
from savings_kit.comparison.compare import Analysis, analyse, by_method
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import resolve_settings
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, accepting, doubts_among, parts_of, with_doubts_of
from savings_kit.io.calls import sums
from savings_kit.io.calls.table import CallSource, load_calls
from savings_kit.io.formats import exports
from savings_kit.io.formats.exports import Export
from savings_kit.io.proposal.refusal import explains_refusals
from savings_kit.io.provenance import Provenance
from savings_kit.io.sources import Source, as_recorded, complete
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import AuditOptions, ClaimOptions, GateOptions, ReadOptions
from savings_kit.results import facts_of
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
    export, reconciled, about_costs = _costs(recorded, reading.pop("calls", None), reading)
    whole = analyse(export.runs, resolve_settings(export, options))
    by_scope = facts_of(whole.result).scopes
    judged = by_method(whole, facts_of(whole.result).leading().method)
    reproduction = _reproduce(recorded, options, whole if export is recorded else None)
    parts, about_parts = scopes.analyse_scopes(export.runs, whole, asked["cases"], asked["exclude"])
    changes = _changes(parts, judged.result.method, quote)
    scope = claims.SUBSET if claims.SUBSET in parts else claims.ALL
    claim = _as_published(_judge_claim(quote, scope, changes[scope], judged.result), whole, judged)
    claim, about_the_best = _as_a_ceiling(claim, parts[scope])
    # A saving that the published rule shows too is not fragile for being only just shown in a wider scope.
    steadiest = whole if whole.result.verdict.is_saving else judged
    influence, by_segment = fragility.influence(steadiest), segments.compare_by(whole, by) if by else {}
    trials = challenges.tried(judged.result, claim)
    accepted = whole.settings.options["accept"] or ()
    findings = (
        *with_doubts_of(whole.result.findings, accepting(doubts_from(trials), accepted)),
        *fragility.findings(steadiest, by_scope["robust"], influence, reproduction.findings),
        *about_the_best,
        *about_parts,
        *accepting(about_costs, accepted),
        *_about_tokens(claim, whole.paired.known_token_kinds),
        *_about_the_runs(judged.result, by_segment),
        *reproduction.findings,
    )
    decided = outcome.decide(whole.result, judged.result, claim, reproduction.differences, findings)
    results = {name: analysis.result for name, analysis in parts.items()}
    return Audit(
        outcome=decided,
        text=outcome.explain(
            decided, judged.result, claim, changes[scope], reproduction.differences, findings
        ),
        method=judged.result.method,
        claim=claim,
        findings=findings,
        standard=by_scope["standard"],
        robust=by_scope["robust"],
        subset=results.get(claims.SUBSET),
        without_excluded=results.get(claims.WITHOUT_EXCLUDED),
        checks=reproduction.checks,
        statistics=claims.table(changes),
        influence=influence,
        reconciliation=reconciled,
        reach=by_scope.reach,
        suite=by_scope["suite"] if "suite" in by_scope.methods else None,
        segments=segments.table(by_segment) if by else None,
        worth=claims.worth(judged.result.change.relative_cost_per_run, bill),
        _facts=AuditFacts(
            whole.result,
            judged.result,
            by or "",
            by_segment,
            bill,
            trials,
            questions.raised_by(whole, export.runs),
        ),
    )


def _as_published(claim: Claim | None, whole: Analysis, judged: Analysis) -> Claim | None:
    """Vendors pool their runs. Where cases ran unequally often, a figure that is right that way is right."""
    if claim is None or claim.status == "reproduced" or claim.scope != claims.ALL:
        return claim
    if judged is whole or not np.ptp(whole.paired.totals[RUNS]):
        return claim
    pooled = claims.judge_claim(quote_of(claim), claims.ALL, claims.changes(whole, quote_of(claim)))
    return pooled if pooled.status == "reproduced" else claim


def _as_a_ceiling(claim: Claim | None, analysis: Analysis) -> tuple[Claim | None, list[Finding]]:
    """A claim of "up to" is true if any case reaches it. It is then nothing to budget on, and so is never confirmed."""
    if claim is None or claim.status != "overstated" or not quote_of(claim).is_ceiling:
        return claim, []
    statistic = "tokens" if claim.statistic == "median_tokens" else claim.statistic
    reaching = int((-claims.by_case(analysis, statistic) >= claim.saving - quoted.HALF_A_POINT).sum())
    if not reaching:
        return claim, []
    text = (
        f"{reaching:,} of the {analysis.result.cases:,} cases reach the quoted figure. All together do not."
    )
    return replace(claim, status="reproduced", is_overstated=False), [Finding("best_cases_only", text)]


def _changes(
    parts: Mapping[str, Analysis], method: str, quote: quoted.Quoted | None
) -> dict[str, claims.Changes]:
    """The runs that `exclude` leaves are uneven, so they stay with the method that was asked for."""
    return {
        scope: claims.changes(part if scope == claims.WITHOUT_EXCLUDED else by_method(part, method), quote)
        for scope, part in parts.items()
    }


def _about_the_runs(result: Comparison, by_segment: Mapping[str, Comparison]) -> list[Finding]:
    """Less the challenges' doubts, which an audit makes anew. Experiments are not mixed where each has its segment."""
    inside = {each.code for segment in by_segment.values() for each in segment.findings}
    answered = {"mixed_experiments"} - inside if by_segment else set()
    return [each for each in result.findings if not parts_of(each).heading and each.code not in answered]


def _reproduce(recorded: Export, options: Mapping[str, Any], done: Analysis | None) -> Reproduction:
    """Check what the file states, under its own settings. `done` is of the same runs, and serves if it has those."""
    unstated = {name: value for name, value in options.items() if getattr(recorded, name, None) is None}
    own = resolve_settings(recorded, unstated)
    return reproduce(recorded, done if done and done.settings == own else analyse(recorded.runs, own))


def _judge_claim(
    quote: quoted.Quoted | None, scope: str, changes: claims.Changes, result: Comparison
) -> Claim | None:
    if quote is None:
        return None
    claim = claims.judge_claim(quote, scope, changes)
    if claim.change.value is None and result.verdict.is_saving:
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
    if prices is not None and not options.get("reprice"):
        findings += reconciliation.against_prices(recorded.runs, prices, exports.requests_of(recorded))
        if recorded.runs["cost"].notna().all():
            return recorded, table, findings
    return complete(recorded, options), table, findings


def _about_tokens(claim: Claim | None, kinds: list[str]) -> Iterator[Finding]:
    if claim is None or claim.statistic != "tokens":
        return
    if 0 < len(kinds) < len(schema.TOKEN_KINDS) and kinds != ["total"]:
        names = ", ".join(kind.replace("_", " ") for kind in kinds)
        yield Finding(
            "some_tokens_unknown", f"The figure for tokens adds up only those known for every run: {names}."
        )
