"""Audit a quoted saving."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Unpack, cast

import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.auditing import claims, fragility, outcome, reconciliation, scopes
from savings_kit.auditing.reproduction import reproduce
from savings_kit.auditing.result import Audit
from savings_kit.comparison.compare import compare_checked
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import CompareOptions, reading, resolve_settings
from savings_kit.errors import ConfigurationError
from savings_kit.io.calls.sums import rows_of
from savings_kit.io.calls.table import CallSource, load_calls
from savings_kit.io.files import PathLike
from savings_kit.io.formats.exports import Export
from savings_kit.io.runs.table import ReadOptions
from savings_kit.io.sources import Source, as_recorded, complete, requests_by_row
from savings_kit.results import Finding
from savings_kit.stats.sums import METHODS


def audit(  # type: ignore[misc]  # `calls` is an option of the loaders too, with another use
    runs: Source,
    *,
    claim: float | None = None,
    claim_of: claims.Statistic | None = None,
    cases: Iterable[str] | None = None,
    exclude: PathLike | pd.DataFrame | None = None,
    calls: CallSource | None = None,
    **options: Unpack[CompareOptions],
) -> Audit:
    """Is a quoted saving true, and what does it rest on? Everything is recomputed from the runs.

    Args:
        runs: An export, ours or another tool's, or anything that `read_runs` reads.
        claim: The quoted saving, as a fraction: 0.3 for "30% cheaper".
        claim_of: What the claim is about. Default: whichever of cost per success and total cost it matches,
            or else the smaller saving of the two.
        cases: The cases that the claim is about. It is set against their figure; the verdict is on all cases.
        exclude: A table of case, arm, repeat and reason. Results are shown without those runs too; the outcome
            counts them.
        calls: Anything that `read_calls` reads. Each run's cost is set against its calls, and is not changed.
        **options: As for `compare`. Given `prices`, each run's cost is set against its tokens too. What an export
            states is always checked under its own settings.
    """
    saving = None if claim is None else checks.fraction("claim", claim, one=True)
    statistic = None if claim_of is None else checks.choice("claim_of", claim_of, claims.NAMES)
    if statistic and saving is None:
        raise ConfigurationError("claim_of needs a claim. Give the quoted saving with claim= or --claim.")
    given = cast(CompareOptions, options)
    recorded = as_recorded(runs, reading(given), options.get("comparison_id"))
    export, reconciled, about_costs = _costs(recorded, calls, reading(given))
    settings = resolve_settings(export, given)
    parts = {claims.SUBSET: None if cases is None else scopes.only_cases(export.runs, cases)}
    parts[claims.WITHOUT_EXCLUDED], unmatched = (
        (None, []) if exclude is None else scopes.without(export.runs, exclude)
    )

    by_method = {
        method: compare_checked(export.runs, settings.with_rule(method=method)) for method in METHODS
    }
    result = by_method[settings.rule.method]
    unstated = {name: value for name, value in options.items() if getattr(export, name, None) is None}
    own = resolve_settings(recorded, cast(CompareOptions, unstated))
    same = own == settings and export is recorded
    reproduction = reproduce(recorded, result if same else compare_checked(recorded.runs, own), own)

    results = {claims.ALL: result}
    results |= {scope: compare_checked(part, settings) for scope, part in parts.items() if part is not None}
    changes = {scope: claims.changes(each, settings.rule) for scope, each in results.items()}
    about = claims.ALL if cases is None else claims.SUBSET
    quoted = None if saving is None else claims.judge_claim(saving, statistic, about, changes[about])
    if quoted and quoted.change.value is None and result.verdict.is_saving:
        raise ConfigurationError(
            f"These runs give no figure for {claims.NAMES[quoted.statistic]}, so the claim cannot be judged. "
            "Choose another claim_of, or supply runs that have it."
        )

    influence = fragility.influence(result, settings)
    findings = (
        *(
            ()
            if settings.rule.robust
            else fragility.about_methods(by_method["standard"], by_method["robust"])
        ),
        *fragility.about_cases(result, influence),
        *(
            []
            if any(f.code == "seed_sensitive" for f in reproduction.findings)
            else fragility.about_seeds(result, settings)
        ),
        *_about_scopes(results),
        *unmatched,
        *about_costs,
        *(_about_tokens(result) if statistic == "tokens" else ()),
        *result.findings,
        *reproduction.findings,
    )
    decided = outcome.decide(result, quoted, reproduction.differences, findings)
    return Audit(
        outcome=decided,
        text=outcome.explain(decided, result, quoted, changes[about], reproduction.differences, findings),
        method=settings.rule.method,
        claim=quoted,
        findings=findings,
        standard=by_method["standard"],
        robust=by_method["robust"],
        subset=results.get(claims.SUBSET),
        without_excluded=results.get(claims.WITHOUT_EXCLUDED),
        checks=reproduction.checks,
        statistics=claims.table(changes),
        influence=influence,
        reconciliation=reconciled,
    )


def _costs(
    recorded: Export, source: CallSource | None, options: ReadOptions
) -> tuple[Export, pd.DataFrame | None, list[Finding]]:
    """The runs to judge, their reconciliation with any calls, and the findings about their costs."""
    table, findings, prices = None, list[Finding](), options.get("prices")
    if source is not None:
        calls = load_calls(source, {})
        rows = rows_of(calls, recorded.runs)
        table, findings = reconciliation.against_calls(recorded.runs, calls, rows)
        recorded = (
            replace(recorded, _requests={**recorded._requests, **requests_by_row(calls, rows)})
            if prices is not None
            else recorded
        )
    if prices is not None and not options.get("reprice"):
        findings += reconciliation.against_prices(recorded.runs, prices, recorded._requests)
        if recorded.runs["cost"].notna().all():
            return recorded, table, findings
    return complete(recorded, options), table, findings


def _about_scopes(results: dict[str, Comparison]) -> Iterator[Finding]:
    whole = results[claims.ALL]
    if subset := results.get(claims.SUBSET):
        share = f"{subset.cases:,} of the {wording.count(whole.cases, 'case')}"
        yield Finding(
            "subset_claim",
            f"The claim is about {share}. Cases chosen after the results were seen flatter it, so the verdict is on "
            f"all. On the subset alone: {subset.verdict.text}",
        )
    if rest := results.get(claims.WITHOUT_EXCLUDED):
        fewer = wording.count(len(rest.excluded) - len(whole.excluded), "run")
        yield Finding(
            "without_excluded", f"Without the {fewer} that the exclusions take out: {rest.verdict.text}"
        )


def _about_tokens(result: Comparison) -> Iterator[Finding]:
    kinds = claims.counted_tokens(result)
    if 0 < len(kinds) < len(schema.TOKEN_KINDS):
        names = ", ".join(kind.replace("_", " ") for kind in kinds)
        yield Finding(
            "some_tokens_unknown", f"The figure for tokens adds up only those known for every run: {names}."
        )
