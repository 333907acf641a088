"""An audit as a document."""

from functools import partial
from typing import Any

import pandas as pd

from savings_kit import wording
from savings_kit.auditing import claims
from savings_kit.auditing.reproduction import AGREES, DIFFERS, NOT_UNDERSTOOD, SETTING
from savings_kit.auditing.result import Audit
from savings_kit.method_words import METHOD_WORDS
from savings_kit.reasons import REASONS
from savings_kit.results import estimate
from savings_kit.views import comparison, parts
from savings_kit.views.document import Block, Cell, Document, Grid, Paragraph, Section

HEADLINES = {
    "confirmed": "Confirmed: the runs bear the saving out",
    "fragile": "Fragile: there is a saving, but it rests on little",
    "overstated": "Overstated: the saving is smaller than claimed",
    "not_shown": "Not shown: the runs do not establish a saving",
    "contradicted": "Contradicted: the runs speak against a saving",
    "mismatch": "Mismatch: the file does not agree with its own runs",
}
STATISTICS = {
    "cost_per_success": "Cost per success",
    "total_cost": "Total cost",
    "geometric_mean": "Geometric mean",
    "tokens": "Tokens",
}
SCOPES = {
    claims.ALL: "All runs",
    claims.SUBSET: "The claim's cases",
    claims.WITHOUT_EXCLUDED: "Without excluded runs",
}
_MOST_CASES = 8


def describe(audit: Audit) -> Document:
    result = audit.comparison
    answer = parts.answer(HEADLINES[audit.outcome], audit.text, audit._answer(), audit.findings)
    return Document(
        [
            Section("verdict", "", [answer, *(comparison.key_figures(result) if result.cases else [])]),
            Section("checks", "Stated and recomputed", _checks(audit.checks, everything=False)),
            Section("methods", "Does it hold beyond these cases?", [_methods(audit)]),
            Section("statistics", "Ways to quote it", _statistics(audit)),
            parts.findings_section(audit.findings, audit.text),
            Section("reconciliation", "Costs against the call records", _reconciliation(audit), brief=False),
            Section("influence", "The cases that matter most", _influence(audit), brief=False),
            Section("all_checks", "Every stated value", _checks(audit.checks, everything=True), brief=False),
            *result.show("arms", "excluded", "method", "limits").sections,
            Section("footnote", "", [Paragraph(comparison.footnote(result), quiet=True)]),
        ]
    )


def _checks(table: pd.DataFrame, *, everything: bool) -> list[Block]:
    def written(value: Any) -> str:
        if isinstance(value, list):
            return (
                wording.count(len(value), "item")
                if any(isinstance(v, dict) for v in value)
                else ", ".join(map(str, value))
            )
        return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)[:80]

    shown = table if everything else table[table["status"] == DIFFERS]
    rows: list[list[str | Cell]] = [
        [key, Cell(status, style="flagged" if status == DIFFERS else ""), written(said), written(ours)]
        for key, said, ours, status in shown.itertuples(index=False)
    ]
    grid = Grid(["Value", "Status", "Stated", "Recomputed"], rows, words=2)
    listed = (
        parts.first_rows(grid, "the JSON result, under checks", 200 if everything else 12) if rows else []
    )
    if everything:
        return listed
    count = table["status"].tolist().count
    if not count(AGREES) + count(DIFFERS):
        return [Paragraph("The source states no figure or verdict that could be checked against its runs.")]
    tally = (
        f"Checked {wording.count(count(AGREES) + count(DIFFERS), 'stated value')}: {count(AGREES)} agree and "
        f"{count(DIFFERS)} differ. Took {wording.count(count(SETTING), 'setting')} as stated; "
        f"did not understand {count(NOT_UNDERSTOOD)}."
    )
    return [Paragraph(tally), *listed]


def _methods(audit: Audit) -> Grid:
    rows: list[list[str | Cell]] = [
        [
            METHOD_WORDS[each.method].question,
            REASONS[each.verdict.reason].headline,
            parts.with_interval(each._measures.cost.relative, parts.signed_percent),
            parts.with_interval(
                each._measures.quality.change, partial(wording.points, margin=each.margin, unit="")
            ),
        ]
        for each in audit._by_method().values()
    ]
    return Grid(["", "Verdict", *parts.change_headings(audit.comparison)], rows, words=2)


def _statistics(audit: Audit) -> list[Block]:
    table, claim = audit.statistics, audit.claim
    rows: list[list[str | Cell]] = []
    for statistic, label in STATISTICS.items():
        cells = (
            parts.with_interval(estimate(*ends), parts.signed_percent, "unknown")
            for ends in table.loc[table["statistic"] == statistic, ["value", "low", "high"]].to_numpy()
        )
        rows.append([label + (" (the claim)" if claim and claim.statistic == statistic else ""), *cells])
    kinds = ", ".join(kind.replace("_", " ") for kind in audit._token_kinds) or "none known"
    with_ratio = table.loc[table["statistic"] == "geometric_mean", "cases"].iloc[0]
    note = (
        f"Changes with {wording.level(audit.comparison.confidence)} intervals. Total cost and tokens ({kinds}) are "
        f"for equal numbers of runs. The geometric mean is of the cost ratios of {wording.count(with_ratio, 'case')} "
        "that cost something on both arms; it weighs a cheap case like a dear one, which no bill does."
    )
    return [
        Grid(["", *(SCOPES[scope] for scope in table["scope"].unique())], rows),
        Paragraph(note, quiet=True),
    ]


def _influence(audit: Audit) -> list[Block]:
    rows: list[list[str | Cell]] = [
        [
            row["case"],
            "" if pd.isna(row["reason"]) else REASONS[row["reason"]].headline,
            parts.with_interval(estimate(row["change"], row["low"], row["high"]), parts.signed_percent),
        ]
        for row in audit.influence.head(_MOST_CASES).to_dict("records")
    ]
    return (
        [Grid(["Without this case", "Verdict", parts.change_headings(audit.comparison)[0]], rows, words=2)]
        if rows
        else []
    )


def _reconciliation(audit: Audit) -> list[Block]:
    if audit.reconciliation is None:
        return []
    if audit.reconciliation.empty:
        return [Paragraph("Every run's cost is the sum of its calls, and no call is left out.")]

    def money(value: float) -> str:
        return "unknown" if pd.isna(value) else wording.money(value, audit.comparison.currency)

    def name(row: Any) -> str:
        parts = [str(row[key]) for key in ("arm", "case", "repeat") if not pd.isna(row[key])]
        return ", ".join(parts) or ("(no ID)" if pd.isna(row["run_id"]) else str(row["run_id"]))

    rows = [
        [name(row), row["problem"].replace("_", " "), money(row["cost"]), money(row["calls_cost"])]
        for row in audit.reconciliation.to_dict("records")
    ]
    grid = Grid(["Run", "Problem", "In the runs", "In the calls"], rows, words=2)
    return parts.first_rows(grid, "the JSON result, under reconciliation")
