"""An audit as a document."""

from functools import partial
from typing import Any

import pandas as pd

from savings_kit import wording
from savings_kit.auditing import claims
from savings_kit.auditing.reproduction import AGREES, DIFFERS, NOT_UNDERSTOOD, SETTING
from savings_kit.auditing.result import Audit
from savings_kit.reasons import REASONS
from savings_kit.results import estimate
from savings_kit.views import audit_answer, challenges, comparison, parts, questions
from savings_kit.views.document import Block, Cell, Document, Grid, Paragraph, Section

STATISTICS = {
    "cost_per_success": "Cost per success",
    "total_cost": "Total cost",
    "geometric_mean": "Typical case",
    "median": "Median case",
    "median_tokens": "Median case's tokens",
    "tokens": "Tokens",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "seconds": "Time",
}
SCOPES = {
    claims.ALL: "All runs",
    claims.SUBSET: "The claim's cases",
    claims.WITHOUT_EXCLUDED: "Without excluded runs",
}
_MOST_CASES = 8


def describe(audit: Audit) -> Document:
    result = audit.comparison
    answer = parts.answer(
        audit_answer.heading(audit), "", audit.gate(), audit.findings, lines=audit_answer.lines(audit)
    )
    unsaid = [found for found in audit.findings if found.code not in ("pass_rule", "robust_disagrees")]
    note = f"Outcome: {audit.outcome.replace('_', ' ')}. {comparison.footnote(result)}"
    is_mismatch = audit.outcome == "mismatch"
    return Document(
        [
            Section("verdict", "", [answer]),
            questions.section(audit.questions, (result.baseline.name, result.variant.name)),
            Section(
                "checks", "Stated and recomputed", _checks(audit.checks, everything=False), brief=is_mismatch
            ),
            parts.findings_section(unsaid, more=comparison.dear_runs(result)),
            Section("segments", f"By {audit.by}", _segments(audit)),
            comparison.where_from(result),
            Section(
                "figures", "The figures", comparison.key_figures(result) if result.cases else [], brief=False
            ),
            challenges.section(audit.trials),
            comparison.by_each_method(audit.comparison),
            Section("statistics", "Ways to quote it", _statistics(audit), brief=False),
            Section("reconciliation", "Costs against the call records", _reconciliation(audit), brief=False),
            Section("influence", "The cases that matter most", _influence(audit), brief=False),
            Section("all_checks", "Every stated value", _checks(audit.checks, everything=True), brief=False),
            Section("text", "The audit in full, to quote", [Paragraph(audit.text)], brief=False),
            *result.show("arms", "excluded", "method", "limits").sections,
            Section("footnote", "", [Paragraph(note, quiet=True)]),
        ]
    )


def _segments(audit: Audit) -> list[Block]:
    if not (results := audit.by_segment):
        return []
    rows: list[list[str | Cell]] = [
        [
            name,
            Cell(parts.in_brief(each), style="flagged" if each.gate(goal="saving") == "no" else ""),
            f"{each.cases:,}",
            *parts.changes(each),
        ]
        for name, each in results.items()
    ]
    note = (
        f"Each range is at {next(iter(results.values())).confidence:.2%}, so that all hold together at "
        f"{wording.level(audit.comparison.confidence)}."
    )
    return [
        Grid(["", "Answer", "Cases", *parts.change_headings(audit.comparison)], rows, words=2),
        Paragraph(note, quiet=True),
    ]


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
        return []
    tally = (
        f"Checked {wording.count(count(AGREES) + count(DIFFERS), 'stated value')}: {count(AGREES)} agree and "
        f"{count(DIFFERS)} differ. Took {wording.count(count(SETTING), 'setting')} as stated; "
        f"did not understand {count(NOT_UNDERSTOOD)}."
    )
    return [Paragraph(tally), *listed]


def _statistics(audit: Audit) -> list[Block]:
    table, claim = audit.statistics, audit.claim
    rows: list[list[str | Cell]] = []
    for statistic in table["statistic"].unique():
        label = STATISTICS[statistic]
        cells = (
            parts.with_interval(estimate(*ends), parts.signed_percent, "unknown")
            for ends in table.loc[table["statistic"] == statistic, ["value", "low", "high"]].to_numpy()
        )
        rows.append([label + (" (the claim)" if claim and claim.statistic == statistic else ""), *cells])
    kinds = (
        ", ".join(kind.replace("_", " ") for kind in audit.comparison.paired.known_token_kinds)
        or "none known"
    )
    with_ratio = table.loc[table["statistic"] == "geometric_mean", "cases"].iloc[0]
    note = (
        f"Changes with {wording.level(audit.comparison.confidence)} intervals. Total cost and tokens ({kinds}) are "
        f"for equal numbers of runs. The typical case is the geometric mean of the "
        f"cost ratios of {wording.count(with_ratio, 'case')} "
        "that cost something on both arms; it weighs a cheap case like a dear one, which no bill does."
    )
    if audit.without_excluded and audit.without_excluded.method != audit.method:
        note += f" The figures without excluded runs are by the {audit.without_excluded.method} method."
    return [
        Grid(["", *(SCOPES[scope] for scope in table["scope"].unique())], rows),
        Paragraph(note, quiet=True),
    ]


def _influence(audit: Audit) -> list[Block]:
    changes = audit.influence["change"].dropna()
    if len(changes) and not any(found.code == "one_case_drives" for found in audit.findings):
        ends = " to ".join(map(wording.less_or_more, (changes.min(), changes.max())))
        return [Paragraph(f"No one case decides it. Without any one, the cost is from {ends}.")]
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

    money = partial(parts.money_or_unknown, currency=audit.comparison.currency, total=False)

    def name(row: Any) -> str:
        parts = [str(row[key]) for key in ("arm", "case", "repeat") if not pd.isna(row[key])]
        return ", ".join(parts) or ("(no ID)" if pd.isna(row["run_id"]) else str(row["run_id"]))

    rows = [
        [name(row), row["problem"].replace("_", " "), money(row["cost"]), money(row["calls_cost"])]
        for row in audit.reconciliation.to_dict("records")
    ]
    grid = Grid(["Run", "Problem", "In the runs", "In the calls"], rows, words=2)
    return parts.first_rows(grid, "the JSON result, under reconciliation")
