"""An audit of totals as a document."""

import pandas as pd

from savings_kit import wording
from savings_kit.auditing.totals import TotalsAudit
from savings_kit.views import audit_answer, parts
from savings_kit.views.document import Bullets, Document, FirstScreen, Grid, Paragraph, Section
from savings_kit.views.phrases import BUT, quality_words

_TO_ASK_FOR = [
    "case: which task it was, named alike for both versions.",
    "arm: which version ran it.",
    "passed, or score: how it did.",
    "cost: what it was billed, failed and retried runs included.",
    "If they have them: input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, model and seconds.",
]


def _answer(audit: TotalsAudit) -> FirstScreen:
    changes = {"cost_per_success": audit.relative_cost_per_success, "total_cost": audit.relative_cost_per_run}
    if audit.tokens.value is not None:
        changes["tokens"] = audit.tokens
    reservation = BUT["worse"] if audit.quality == "worse" else "but totals cannot prove a saving"
    statistic = "total_cost" if audit.relative_cost_per_success.value is None else "cost_per_success"
    if changes[statistic].value is None and "tokens" in changes:
        statistic = "tokens"
    figure = (
        "the cost is unknown"
        if changes[statistic].value is None
        else audit_answer.moved(statistic, changes[statistic])
    )
    if audit.quality == "worse" and not audit.claim and (changes[statistic].value or 0) > 0:
        reservation = "and quality fell"
    title, figure = f"In these totals {figure}, {reservation}", figure.capitalize()
    if audit.claim and audit.claim.change.value is not None:
        figure = audit_answer.figure_of(audit.claim)
    is_of_tokens = (audit.claim.statistic if audit.claim else statistic) == "tokens"
    lines = {
        "Tokens"
        if is_of_tokens
        else "Cost": f"{figure}. Totals give no range, so part of that may be chance.",
        "Also": audit_answer.other_figures(audit.claim, changes),
        "Quality": _quality(audit),
        "Worth": audit_answer.worth(audit.worth, audit.bill, audit.currency),
        "Next": "Ask for a table with one row for each run, and audit that.",
    }
    title = (
        audit_answer.claim_heading(audit.claim, audit.outcome, audit.quality, reservation)
        if audit.claim
        else title
    )
    return parts.answer(title, "", audit.gate(), audit.findings, lines=lines)


def describe(audit: TotalsAudit) -> Document:
    rows = [
        [
            arm,
            f"{runs:,.0f}",
            "unknown" if pd.isna(passes) else f"{passes:,.0f}",
            parts.money_or_unknown(cost, audit.currency),
        ]
        for arm, runs, passes, cost in audit.totals[["arm", "runs", "passes", "cost"]].itertuples(index=False)
    ]
    note = (
        f"Margin {wording.margin_points(audit.margin)}, confidence {wording.level(audit.confidence)}. The range for "
        "quality is Newcombe's. It takes every run as a new case, so it is too narrow if cases were repeated."
    )
    return Document(
        [
            Section("verdict", "", [_answer(audit)]),
            Section("figures", "The totals", [Grid(["Version", "Runs", "Passes", "Cost"], rows)]),
            Section("request", "The columns to ask for", [Bullets(_TO_ASK_FOR)]),
            parts.findings_section(audit.findings),
            Section("footnote", "", [Paragraph(note, quiet=True)]),
        ]
    )


def _quality(audit: TotalsAudit) -> str:
    if audit.quality == "not_measured":
        return "Not measured. The totals have no passes."
    before, after = audit.totals["passes"] / audit.totals["runs"]
    levels = f"{wording.percent(after)} passed, against {wording.percent(before)}"
    sample = wording.count(int(audit.totals["runs"].min()), "run")
    return quality_words(audit.quality, levels, audit.pass_rate, audit.margin, sample, start=before)
