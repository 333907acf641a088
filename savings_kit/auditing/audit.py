"""Audit a quoted saving."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.auditing import claim as auditing_claim
from savings_kit.auditing import robustness
from savings_kit.auditing.claim import Audit, Claim, bill_of, read
from savings_kit.auditing.reproduce import Reproduction, against_calls, against_prices, reproduce
from savings_kit.calls import sums
from savings_kit.calls.read import CallSource, load_calls
from savings_kit.challenges.trials import Statistic, Trial, doubts_from, try_all
from savings_kit.comparison.compare import Comparison, analyse
from savings_kit.comparison.pair import resolve_settings
from savings_kit.comparison.result import interval_words
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import (
    Finding,
    Trait,
    accepting,
    doubts_among,
    has_trait,
    in_doubt_because,
    parts_of,
    weaknesses_among,
)
from savings_kit.option_declaration import lists_options, resolved
from savings_kit.options import AuditOptions, CallOptions, ClaimOptions, GateOptions, ReadOptions
from savings_kit.prices import recounts
from savings_kit.results import UNDEFINED
from savings_kit.runs.read import Source, as_recorded, complete
from savings_kit.runs.suggest import explains_refusals
from savings_kit.stats.intervals import confidence_of_each
from savings_kit.stats.resampling import RUNS
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.stored.export import Export, requests_of, with_requests
from savings_kit.tables.cells import Cells
from savings_kit.tables.open import open_table
from savings_kit.tables.privacy import name_among
from savings_kit.tables.provenance import Provenance


def decide(
    result: Comparison,
    claim: Claim | None,
    differences: pd.DataFrame,
    findings: Sequence[Finding],
) -> str:
    if len(differences):
        return "mismatch"
    is_shown_to_rise = claim is not None and (claim.change.low or 0) > 0
    never_passed = result.variant.runs and result.variant.passes == 0 and result.baseline.passes
    if result.gate(goal="saving") == "no" or is_shown_to_rise or never_passed:
        return "contradicted"
    if claim and claim.is_overstated and not claim.is_inside_interval and result.cases >= MINIMUM_CASES:
        return "overstated"
    if not result.before_doubts.is_saving:
        return "not_shown"
    if claim and claim.is_overstated:
        return "overstated"
    return "fragile" if weaknesses_among(findings) or doubts_among(findings) else "confirmed"


def explain(
    outcome: str,
    result: Comparison,
    claim: Claim | None,
    changes: auditing_claim.Changes,
    differences: pd.DataFrame,
    findings: Sequence[Finding],
) -> str:
    """`changes` are those of the cases that the claim is about."""
    figures = _figures(claim, changes, result.confidence)
    if outcome == "mismatch":
        keys = checks.listing(differences["key"], most=4)
        return (
            f"Mismatch: the file's own runs do not give what it states for {keys}. "
            f"Recomputed, {figures}. {result.verdict.text}"
        )
    text = f"{outcome.replace('_', ' ').capitalize()}: {figures}."
    if result.doubts:
        text = f"{in_doubt_because(result.doubts)}. As given, {figures}."
    if outcome == "overstated" and claim is not None:
        text += f" The claim lies {'inside' if claim.is_inside_interval else 'outside'} that statistic's interval."
    if weak := [weakness.clause for weakness in weaknesses_among(findings)]:
        text += f" The saving {' and '.join(weak)}." if result.verdict.is_saving else ""
    if any(has_trait(found.code, Trait.DISPUTES_COSTS) for found in findings):
        text += " That takes the costs as stated, and the calls or the tokens do not bear them out."
    return text if result.doubts else f"{text} {result.verdict.text}"


def _figures(claim: Claim | None, changes: auditing_claim.Changes, confidence: float) -> str:
    def moved(statistic: str, *, with_interval: bool) -> str:
        change, name = changes[statistic][0], auditing_claim.NAMES[statistic]
        if change.value is None:
            return f"the change in {name} is undefined"
        size = f"{'fell' if change.value < 0 else 'rose'} {wording.percent(abs(change.value))}"
        interval = f" ({interval_words(change, confidence)})" if with_interval else ""
        return f"{name} {size if change.value else 'did not change'}{interval}"

    usual = "total_cost" if changes["cost_per_success"][0].value is None else "cost_per_success"
    first = claim.statistic if claim else usual
    other = "total_cost" if first == "cost_per_success" else usual
    text = moved(first, with_interval=True)
    if claim is not None:
        where = (
            f" on its {wording.count(changes[other][1], 'case')}"
            if claim.scope == auditing_claim.SUBSET
            else ""
        )
        text = f"the claim is a saving of {claim.quoted}, and{where} {text}"
    if wording.percent(changes[first][0].value) != wording.percent(changes[other][0].value):
        text += f", while {moved(other, with_interval=False)}"
    return text


_KEYS = ("case", "arm", "repeat", "run_id")


def analyse_scopes(
    runs: pd.DataFrame, whole: Comparison, cases: Iterable[object] | None, exclude: object
) -> tuple[dict[str, Comparison], list[Finding]]:
    """The comparison in each scope that was asked for, and what there is to say of those."""
    by_scope, findings = {auditing_claim.ALL: whole}, []
    if cases is not None:
        by_scope[auditing_claim.SUBSET] = analyse(_only_cases(runs, cases), whole.settings)
        subset = by_scope[auditing_claim.SUBSET]
        text = (
            f"The claim is about {subset.cases:,} of the {wording.count(whole.cases, 'case')}. "
            "Cases chosen after the results were seen flatter it, so the verdict is on all. "
            f"On the subset alone: {subset.verdict.text}"
        )
        findings.append(Finding("subset_claim", text))
    if exclude is not None:
        marked, unmatched = _without(runs, exclude)
        by_scope[auditing_claim.WITHOUT_EXCLUDED] = analyse(marked, whole.settings)
        rest = by_scope[auditing_claim.WITHOUT_EXCLUDED]
        fewer = wording.count(len(rest.excluded) - len(whole.excluded), "run")
        text = f"Without the {fewer} that the exclusions take out: {rest.verdict.text}"
        findings += [Finding("without_excluded", text), *unmatched]
    return by_scope, findings


def _only_cases(runs: pd.DataFrame, cases: Iterable[object]) -> pd.DataFrame:
    if isinstance(cases, str | os.PathLike):
        raise ConfigurationError(f"cases must be a list of names, such as [{str(cases)!r}].")
    known = set(runs["case"].unique())
    names = [name_among(unicodedata.normalize("NFC", str(case)), known) for case in cases]
    if not names:
        raise ConfigurationError("cases is empty. Name the cases that the claim is about, or leave it out.")
    checks.known_names("case", names, known)
    return runs[runs["case"].isin(names)]


def _without(runs: pd.DataFrame, exclude: object) -> tuple[pd.DataFrame, list[Finding]]:
    """The runs, with those that `exclude` names marked as skipped. A blank arm or repeat there means all."""
    cells = Cells(open_table(exclude, schema.EXCLUSIONS, {}), schema.EXCLUSIONS, {})
    if "case" not in cells and "run_id" not in cells:
        raise InputError(
            f"{cells.table.source}: it needs the columns case, arm, repeat and reason, or run_id."
        )
    given = {name: _as_in(runs, name, cells.text(name).to_pylist()) for name in cells.positions}
    rows: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}
    reasons = np.full(len(runs), None, object)
    unmatched = []
    for at in range(len(cells)):
        wanted = {name: _label(name, given[name][at]) for name in _KEYS if name in given and given[name][at]}
        keys = tuple(wanted)
        if keys not in rows:
            rows[keys] = _rows_by(runs, keys) if {"case", "run_id"} & set(keys) else {}
        if found := rows[keys].get(tuple(wanted.values())):
            reasons[found] = (given["reason"][at] if "reason" in given else None) or "excluded by request"
        else:
            unmatched.append(
                ", ".join(f"{name} {value!r}" for name, value in wanted.items()) or "a blank case"
            )
    if unmatched and len(unmatched) == len(cells):
        raise InputError(
            f"{cells.place(0)}: no run has {unmatched[0]}, and no other row names a run. Check the table."
        )
    named = pd.notna(reasons)
    earlier = runs["reason"].to_numpy(object) if "reason" in runs else reasons
    marked = runs.assign(
        status=runs["status"].mask(named, "skipped"), reason=np.where(named, reasons, earlier)
    )
    if not unmatched:
        return marked, []
    text = (
        f"{len(unmatched):,} of the {len(cells):,} exclusions name no run here. The first has {unmatched[0]}."
    )
    return marked, [Finding("exclusions_unmatched", text)]


def _as_in(runs: pd.DataFrame, column: str, texts: list[Any]) -> list[Any]:
    known = set(runs[column].unique()) if column in ("case", "arm") else set()
    return [text and name_among(text, known) for text in texts]


def _label(name: str, value: object) -> str:
    return str(value).removesuffix(".0").lstrip("0") or "0" if name == "repeat" else str(value)


def _rows_by(runs: pd.DataFrame, keys: tuple[str, ...]) -> dict[tuple[str, ...], list[int]]:
    rows = defaultdict(list)
    if set(keys) <= set(runs.columns):
        columns = ([_label(name, value) for value in runs[name].tolist()] for name in keys)
        for row, key in enumerate(zip(*columns, strict=True)):
            rows[key].append(row)
    return rows


MOST_SEGMENTS = 50
BLANK = "(blank)"


def compare_by(whole: Comparison, by: str) -> dict[str, Comparison]:
    runs, settings = whole.paired.runs, whole.settings
    column = next((name for name in runs.columns if schema.plain_name(name) == schema.plain_name(by)), None)
    if column is None:
        raise ConfigurationError(f"These runs have no column {by!r} to go by. Keep it when you read them.")
    labels = runs[column].astype("string").fillna(BLANK)
    if (count := labels.nunique()) > MOST_SEGMENTS:
        raise ConfigurationError(
            f"{by!r} has {count:,} values, and at most {MOST_SEGMENTS} can be judged together. Group them first."
        )
    if not (runs["arm"].groupby(labels).nunique() == 2).any():
        raise ConfigurationError(
            f"No value of {by!r} ran on both versions, so none can be compared. Is it what differs between them?"
        )
    each = settings.with_rule(confidence=confidence_of_each(settings.rule.confidence, count))
    return {str(label): analyse(part, each) for label, part in runs.groupby(labels)}


def table(segments: Mapping[str, Comparison]) -> pd.DataFrame:
    def row(label: str, result: Comparison) -> dict[str, object]:
        verdict = result.verdict
        cells = {"segment": label, "cases": result.cases, "reason": verdict.reason}
        cells |= {"cost": verdict.cost, "quality": verdict.quality, "confidence": result.confidence}
        for name in ("relative_cost_per_success", "relative_cost_per_run", "pass_rate", "score"):
            change = getattr(result.change, name, UNDEFINED)
            ends = {name: change.value, f"{name}_low": change.low, f"{name}_high": change.high}
            cells |= {key: float("nan") if value is None else value for key, value in ends.items()}
        return cells

    return pd.DataFrame([row(*each) for each in segments.items()])


_QUANTITIES = {  # that a claim may be about, other than cost: what they add up, and their words
    "tokens": ((*schema.TOKEN_KINDS, "total"), "uses", " tokens"),
    "median_tokens": ((*schema.TOKEN_KINDS, "total"), "uses", " tokens in the median case"),
    "input_tokens": (("input", "cache_read", "cache_write"), "uses", " input tokens"),
    "output_tokens": (("output",), "uses", " output tokens"),
    "seconds": (("seconds",), "takes", " time"),
}


def tried(result: Comparison, claim: Claim | None) -> tuple[Trial, ...]:
    if result.shown is None or claim is None or claim.scope != auditing_claim.ALL:
        return result.trials
    if claim.statistic in _QUANTITIES:
        quantities, verb, unit = _QUANTITIES[claim.statistic]
        less = "less" if claim.statistic == "seconds" else "fewer"
        known = tuple(name for name in quantities if name in result.shown.sums)
        statistic = Statistic(claim.change, known, verb=verb, unit=unit, less=less) if known else None
    elif claim.statistic == "cost_per_success" or not result.shown.cost.per_success:
        statistic = None  # it is the comparison's own
    else:
        statistic = Statistic(claim.change, unit=" for as many runs")
    return try_all(replace(result.shown, claim=statistic), (each.challenge for each in result.trials))


@lists_options(AuditOptions)
@explains_refusals()
def audit(runs: Source, **given: Any) -> Audit:
    """Is a quoted saving true, and what does it rest on? Everything is recomputed from the runs.

    What an export states is always checked under its own settings. Given `prices`, each run's cost is set against
    its tokens too.

    Args:
        runs: An export, ours or another tool's, or anything that `read_runs` reads.
        **given: Those of `AuditOptions`.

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
    options = AuditOptions(given)
    if resolved(GateOptions, options)["goal"] != "saving":
        raise ConfigurationError(
            "An audit checks a saving. To see whether a change is no worse, use compare."
        )
    asked, reading = resolved(ClaimOptions, options), ReadOptions.among(options)
    quote, bill, by = read(asked["claim"], asked["claim_of"]), bill_of(asked), asked["by"]
    if by and not isinstance(runs, Export):
        reading = reading.keeping(by)
    recorded = as_recorded(runs, reading, options.get("comparison_id"))
    export, reconciled, of_costs = _costs(recorded, reading.calls, reading.replace(calls=None))
    # The method that the file states serves to reproduce it. The answer is by ours.
    whole = analyse(export.runs, resolve_settings(replace(export, method=None), options))
    reproduction = _reproduce(recorded, options, whole if export.runs is recorded.runs else None)
    parts, about_parts = analyse_scopes(export.runs, whole, asked["cases"], asked["exclude"])
    changes = {scope: auditing_claim.changes(part, quote) for scope, part in parts.items()}
    scope = auditing_claim.SUBSET if auditing_claim.SUBSET in parts else auditing_claim.ALL
    claim = _as_published(_judge_claim(quote, scope, changes[scope], whole), whole)
    claim, about_the_best = _as_a_ceiling(claim, parts[scope])
    influence, by_segment = robustness.influence(whole), compare_by(whole, by) if by else {}
    trials, accepted = tried(whole, claim), whole.settings.options["accept"] or ()
    doubts, about_costs = accepting(doubts_from(trials), accepted), accepting(of_costs, accepted)
    about_runs = _about_the_runs(whole, by_segment)
    result = replace(whole, findings=(*doubts, *doubts_among(about_costs), *about_runs))
    findings = (
        *doubts,
        *robustness.findings(result, influence, reproduction.findings),
        *about_the_best,
        *about_parts,
        *about_costs,
        *_about_tokens(claim, whole.paired.known_token_kinds),
        *about_runs,
        *reproduction.findings,
    )
    decided = decide(result, claim, reproduction.differences, findings)
    robust = result.by_method("robust")
    return Audit(
        outcome=decided,
        text=explain(decided, result, claim, changes[scope], reproduction.differences, findings),
        method=result.method,
        claim=claim,
        findings=findings,
        standard=result.published,
        robust=robust,
        subset=parts.get(auditing_claim.SUBSET),
        without_excluded=parts.get(auditing_claim.WITHOUT_EXCLUDED),
        checks=reproduction.checks,
        statistics=auditing_claim.table(changes),
        influence=robustness.in_doubt(influence) if result.doubts else influence,
        reconciliation=reconciled,
        reach=result.reach,
        suite=result.by_method("suite") if "suite" in result.methods else None,
        segments=table(by_segment) if by else None,
        worth=auditing_claim.worth(robust.change.relative_cost_per_run, bill),
        comparison=result,
        by=by or "",
        by_segment=by_segment,
        bill=bill,
        trials=trials,
        questions=robustness.raised_by(result, export.runs),
    )


def _as_published(claim: Claim | None, whole: Comparison) -> Claim | None:
    """Vendors pool their runs. Where cases ran unequally often, a figure that is right that way is right."""
    if claim is None or claim.status == "reproduced" or claim.scope != auditing_claim.ALL:
        return claim
    if whole.method == "standard" or len(np.unique(whole.paired.totals[RUNS])) < 2:
        return claim
    pooled = auditing_claim.judge_claim(
        claim.quoted, auditing_claim.ALL, auditing_claim.changes(whole.published, claim.quoted)
    )
    return pooled if pooled.status == "reproduced" else claim


def _as_a_ceiling(claim: Claim | None, analysis: Comparison) -> tuple[Claim | None, list[Finding]]:
    """A claim of "up to" is true if any case reaches it. It is then nothing to budget on, and so is never confirmed."""
    if claim is None or claim.status != "overstated" or not claim.quoted.is_ceiling:
        return claim, []
    statistic = "tokens" if claim.statistic == "median_tokens" else claim.statistic
    reaching = int(
        (-auditing_claim.by_case(analysis, statistic) >= claim.saving - auditing_claim.HALF_A_POINT).sum()
    )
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
    quote: auditing_claim.Quoted | None, scope: str, changes: auditing_claim.Changes, result: Comparison
) -> Claim | None:
    if quote is None:
        return None
    claim = auditing_claim.judge_claim(quote, scope, changes)
    if claim.change.value is None and result.before_doubts.is_saving:
        raise ConfigurationError(
            f"These runs give no figure for {auditing_claim.NAMES[claim.statistic]}, so the claim cannot be judged. "
            "Choose another claim_of, or supply runs that have it."
        )
    return claim


def _costs(
    recorded: Export, source: CallSource | None, options: ReadOptions
) -> tuple[Export, pd.DataFrame | None, list[Finding]]:
    """The runs to judge, their reconciliation with any calls, and the findings about their costs."""
    table, findings, prices = None, list[Finding](), options.get("prices")
    if source is not None:
        calls = load_calls(source, CallOptions())
        rows = sums.rows_of(calls, recorded.runs)
        table, findings = against_calls(recorded.runs, calls, rows)
        findings += doubts_among(Provenance.of(calls).findings)
        if prices is not None:
            recorded = with_requests(recorded, sums.with_requests(requests_of(recorded), calls, rows))
    export, requests = recorded, requests_of(recorded)
    if prices is not None and not options.get("reprice"):
        findings += against_prices(recorded.runs, prices, requests)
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
