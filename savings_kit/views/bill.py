"""The explanation of a bill as a document."""

import pandas as pd

from savings_kit import wording
from savings_kit.billing.result import BillExplanation
from savings_kit.billing.steps import INPUTS
from savings_kit.views import bill_answer, parts
from savings_kit.views.bill_answer import money
from savings_kit.views.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section

_METHOD = (
    "A bill is the number of calls, times each model's share of them, times the tokens of a call, weighed by how "
    "many came from the cache, times the level of prices. Each step is what its factor changes, averaged over every "
    "order in which the factors could have moved, so the steps add up exactly. Days are in UTC."
)
_LIMITS = Bullets(
    [
        "That anything you changed caused the move. The work itself may have changed at the same time.",
        "That quality held, or that a success costs less. Calls have no grade.",
        "That a steady difference from the invoice is one of rates. A steady share of calls that were never logged "
        "looks the same.",
    ]
)


def describe(result: BillExplanation) -> Document:
    answer = parts.answer(
        bill_answer.heading(result), "", result.gate(), result.findings, lines=bill_answer.lines(result)
    )
    return Document(
        [
            Section("verdict", "", [answer]),
            parts.findings_section(result.findings),
            Section("invoice", "From the records to the invoice", _walk(result), brief=False),
            Section("models", "By model, before and after", _models(result), brief=False),
            Section("periods", "By period", [_periods(result)], brief=False),
            Section("method", "Method", [Paragraph(_METHOD)], brief=False),
            Section("limits", "What this does not prove", [_LIMITS], brief=False),
        ]
    )


def _walk(result: BillExplanation) -> list[Block]:
    if result.walk is None:
        return []
    rows: list[list[str | Cell]] = [
        [
            wording.capitalised(bill_answer.item_words(item, result.walk)),
            Cell(
                money(amount, result, signed=item not in ("records", "invoice")),
                style="estimated" if item == "calls_without_cost" else "",
            ),
        ]
        for item, amount in (result.walk.items | bill_answer.between(result.walk, result)).items()
    ]
    return [Grid([str(result.walk.period), "Amount"], rows)]


def _models(result: BillExplanation) -> list[Block]:
    before, after = result.by_model
    rows = []
    for model in (before["bill"] + after["bill"]).sort_values(ascending=False, kind="stable").index:
        pairs = zip(*(_of_a_model(sums.loc[model], result) for sums in result.by_model), strict=True)
        rows.append([model, *(f"{first} to {second}" for first, second in pairs)])
    grid = Grid(["Model", "Bill", "Calls", "Tokens in a call", "Input from the cache"], rows)
    return parts.first_rows(grid, "the steps, and are not listed")


def _of_a_model(sums: "pd.Series[float]", result: BillExplanation) -> list[str]:
    counted, inputs = sums["calls"] - sums["without_tokens"], sums[INPUTS].sum()
    blank = "unknown" if sums["calls"] and not counted else "none"
    return [
        money(sums["bill"], result),
        f"{sums['calls']:,.0f}",
        wording.tokens((inputs + sums["output_tokens"]) / counted) if counted else blank,
        f"{sums['cache_read_tokens'] / inputs:.0%}" if inputs else blank,
    ]


def _periods(result: BillExplanation) -> Grid:
    rows = [
        [
            bill_answer.name_of(spent.period, result),
            f"{spent.calls:,}",
            *(money(amount, result) if spent.calls else "unknown" for amount in (spent.bill, spent.per_day)),
            str(len(spent.days_without_records)),
        ]
        for spent in (*result.earlier, result.before, result.after)
    ]
    return Grid(["Period", "Calls", "Bill", "For a day", "Days with no records"], rows)
