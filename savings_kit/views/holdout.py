"""A holdout report as a document."""

from collections.abc import Mapping
from functools import partial

from savings_kit import wording
from savings_kit.finding_codes import Trait, has_trait
from savings_kit.holdout.amounts import Basis, Figure, MoneyFigure
from savings_kit.holdout.result import HoldoutReport, Period, TenantReports
from savings_kit.results import UNDEFINED
from savings_kit.views import challenges, holdout_answer, parts, production
from savings_kit.views.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section

_METHODS = {
    "standard": "The standard interval is too narrow when outputs are skewed and few runs are held out.",
    "robust": "The robust interval allows for skewed outputs, and compares like with like. It assumes that "
    "shaping changes outputs roughly in proportion. Where shaping caps long outputs, it tends to understate the "
    "saving.",
}
_BILL = (
    "The bill is estimated in the same way, from each run's cost, and its interval allows for skewed costs."
)
_LIMITS = Bullets(
    [
        "That shaping caused the difference. The interval says how noisy the comparison is, and it "
        "assumes that both arms saw like traffic.",
        "That the answers were as good, beyond what any grade in the records says.",
        "That it holds on other days, or for other tenants.",
    ]
)
_NO_BILL = Cell("unknown", "costs are missing")
_PERIODS_NOTE = (
    "Each {} is estimated from its own runs, so the rows need not add up to the whole. The first and the last may be "
    "incomplete."
)


def overall_and_tenants(
    result: HoldoutReport | TenantReports,
) -> tuple[HoldoutReport, Mapping[str, HoldoutReport]]:
    return (result.overall, result) if isinstance(result, TenantReports) else (result, {})


def describe(result: HoldoutReport | TenantReports) -> Document:
    report, tenants = overall_and_tenants(result)
    method = (
        "Input saved is counted: each shaped prompt's tokens before, minus after. Output saved cannot be, so it is "
        f"estimated from the {wording.level(report.fraction)} of runs that the policy holds out of shaping. "
        f"{_METHODS[report.method]} {_BILL if report.bill else ''}"
    )
    published = f"By the published rule (standard), the output saved is {report.published_output}."
    return Document(
        [
            Section("verdict", "", [holdout_answer.answer(report)]),
            parts.findings_section(report.findings),
            Section("periods", f"By {report.every}", _periods(report)),
            Section("tenants", "By tenant", _tenants(report, tenants) if report.tenant is None else []),
            challenges.section(report.trials),
            Section("money", "At list prices", _money(report), brief=False),
            Section("holdout", "The holdout itself", list(map(Paragraph, _holdout(report))), brief=False),
            Section("method", "Method", [Paragraph(method.strip()), Paragraph(published)], brief=False),
            Section("limits", "What this does not prove", [_LIMITS], brief=False),
            production.footnote(report),
        ]
    )


def largest(tenants: Mapping[str, HoldoutReport]) -> list[tuple[str, HoldoutReport]]:
    return sorted(tenants.items(), key=lambda item: -item[1].runs)


def money_of(row: HoldoutReport | Period, whole: HoldoutReport) -> MoneyFigure | None:
    """The bill, where the `whole` report has one, and otherwise the estimate at list prices."""
    if whole.bill:
        return row.bill
    return row.money.total if row.money else None


def _cell(figure: Figure | MoneyFigure) -> Cell:
    def write(value: float | None) -> str:
        if isinstance(figure, MoneyFigure):
            return wording.money(value, figure.currency, total=True)
        return wording.tokens(value)

    value = figure.tokens if isinstance(figure, Figure) else figure.amount
    if value is None:
        return Cell("insufficient", "too few runs")
    if figure.basis == Basis.MEASURED:
        return Cell(write(value), "measured")
    if figure.low is None:
        return Cell(write(value), "estimated, no control" if figure.reason else "estimated", "estimated")
    return Cell(write(value), f"estimated, {write(figure.low)} to {write(figure.high)}", "estimated")


def _money(report: HoldoutReport) -> list[Block]:
    if (money := report.money) is None:
        return []
    prices = (
        wording.chosen_money(price, money.total.currency) for price in (money.input_price, money.output_price)
    )
    note = (
        "At {} a million input tokens and {} a million output tokens. This is an estimate at list prices, and no "
        "bill. Cached input is cheaper, so it can have the wrong sign if shaping spoils the cache."
    ).format(*prices)
    row: list[str | Cell] = ["Saved at list prices", *map(_cell, (money.input, money.output, money.total))]
    return [Grid(["", "Input", "Output", "Together"], [row]), Paragraph(note, quiet=True)]


def _row(each: HoldoutReport | Period, whole: HoldoutReport) -> dict[str, str | Cell]:
    """By heading. Where the bill is known, it and the pass rate stand in the place of the tokens."""
    cells: dict[str, str | Cell] = {"Shaped": f"{each.shaped:,}", "Held out": f"{each.holdout:,}"}
    if whole.bill:
        cells["Saved on the bill"] = _NO_BILL if each.bill is None or each.lacks_costs else _cell(each.bill)
    else:
        cells |= {"Input tokens saved": _cell(each.input), "Output tokens saved": _cell(each.output)}
        cells |= {"Saved at list prices": _cell(each.money.total)} if each.money else {}
    if whole.pass_rate:
        cells["Pass rate, in points"] = parts.with_interval(
            each.pass_rate or UNDEFINED, partial(wording.points, unit=""), "unknown"
        )
    return cells


def _grid(label: str, rows: list[tuple[Cell, HoldoutReport | Period]], whole: HoldoutReport) -> Grid:
    return Grid([label, *_row(whole, whole)], [[name, *_row(each, whole).values()] for name, each in rows])


def _periods(report: HoldoutReport) -> list[Block]:
    if not report.trend or report.every is None:
        return []
    form = "%Y-%m" if report.every == "month" else "%F"
    rows: list[tuple[Cell, HoldoutReport | Period]] = [
        (Cell(f"{period.start:{form}}"), period) for period in report.trend[-parts.MOST_ROWS :]
    ]
    note = _PERIODS_NOTE.format(report.every)
    if earlier := len(report.trend) - len(rows):
        note += f" {earlier:,} earlier rows are in the JSON result, under periods."
    label = "Week from" if report.every == "week" else report.every.capitalize()
    return [_grid(label, rows, report), Paragraph(note, quiet=True)]


def _tenants(whole: HoldoutReport, tenants: Mapping[str, HoldoutReport]) -> list[Block]:
    rows: list[tuple[Cell, HoldoutReport | Period]] = []
    for name, each in largest(tenants):
        challenged = {trial.challenge.code for trial in each.trials}
        warnings = [
            found.code.replace("_", " ")
            for found in each.findings
            if has_trait(found.code, Trait.OF_ONE_TENANT) or found.code in challenged
        ]
        rows.append((Cell(name, ", ".join(warnings)), each))
    return parts.first_rows(_grid("Tenant", rows, whole), "the JSON result, under tenants") if rows else []


def _holdout(report: HoldoutReport) -> list[str]:
    cost = f", or {report.money.forgone_input}" if report.money and report.money.forgone_input.amount else ""
    lines = [f"Input savings that it gave up: {report.forgone_input}{cost}."]
    if sizing := report.sizing:
        ways = [f"about {sizing.runs:,} runs at this fraction"] if sizing.runs else []
        ways += (
            [f"a fraction of {wording.percent(sizing.fraction)} at this traffic"] if sizing.fraction else []
        )
        lines.append(
            f"Detecting a {wording.level(sizing.fall)} fall in output with {wording.level(sizing.power)} power takes "
            f"{', or '.join(ways) or 'a holdout, and more runs'}."
            + (" No fraction is enough at this traffic." if sizing.runs and not sizing.fraction else "")
        )
    return lines
