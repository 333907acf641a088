"""An audit's outcome, and the sentences that give it."""

from collections.abc import Sequence

import pandas as pd

from savings_kit import checks, wording
from savings_kit.auditing import claims
from savings_kit.auditing.result import Claim
from savings_kit.comparison.compare import Comparison
from savings_kit.comparison.verdict import interval_words
from savings_kit.finding_codes import Trait, has_trait
from savings_kit.findings import Finding, doubts_among, in_doubt_because, weaknesses_among
from savings_kit.stats.verdict import MINIMUM_CASES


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
    changes: claims.Changes,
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


def _figures(claim: Claim | None, changes: claims.Changes, confidence: float) -> str:
    def moved(statistic: str, *, with_interval: bool) -> str:
        change, name = changes[statistic][0], claims.NAMES[statistic]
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
        where = f" on its {wording.count(changes[other][1], 'case')}" if claim.scope == claims.SUBSET else ""
        text = f"the claim is a saving of {claim.quoted}, and{where} {text}"
    if wording.percent(changes[first][0].value) != wording.percent(changes[other][0].value):
        text += f", while {moved(other, with_interval=False)}"
    return text
