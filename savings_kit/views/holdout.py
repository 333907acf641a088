"""A holdout report as a document."""

from collections.abc import Mapping

from savings_kit import wording
from savings_kit.holdout.result import Basis, Figure, HoldoutReport, MoneyFigure, TenantReports
from savings_kit.views import parts
from savings_kit.views.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section

_TITLES = {
    "yes": "Shaping saved {}, input and output together",
    "no": "Shaping cost {}, input and output together",
    "open": "Input is measured; the net effect on {} is not shown",
}
_METHODS = {
    "standard": "The standard interval is too narrow when outputs are skewed and few runs are held out.",
    "robust": "The robust interval allows for skewed outputs, and compares runs within each tenant. It assumes that "
    "shaping changes outputs roughly in proportion.",
}
_SEQUENTIAL = (
    "The interval is sequential. A report that is read again and again would sooner or later show a false saving "
    "with an ordinary interval; this one is wider, and holds at every look together."
)
_LIMITS = Bullets(
    [
        "That shaping caused the difference in output. The interval says how noisy the comparison is, and it "
        "assumes that both arms saw like traffic.",
        "That the answers were as good, beyond what any grade in the records says.",
        "That it holds on other days, or for other tenants.",
    ]
)


def overall_and_tenants(
    result: HoldoutReport | TenantReports,
) -> tuple[HoldoutReport, Mapping[str, HoldoutReport]]:
    return (result.overall, result) if isinstance(result, TenantReports) else (result, {})


def describe(result: HoldoutReport | TenantReports) -> Document:
    report, tenants = overall_and_tenants(result)
    whose = f"Tenant {report.tenant}: " if report.tenant else ""
    window = "".join(
        f" {word} {time[:16].removesuffix('T00:00')}"
        for word, time in (("from", report.since), ("before", report.until))
        if time
    )
    lines = [f"Input saved: {report.input}.", f"Output saved: {report.output}."]
    lines += [f"At list prices, together: {report.money.total}."] if report.money else []
    runs = (
        f"{whose}{wording.count(report.runs, 'run')}{window}: {report.shaped:,} shaped and {report.holdout:,} "
        "held out."
    )
    fell = ", but fewer runs succeeded" * report._is_worse
    if report.bill is None:
        title = _TITLES[report._on_cost()].format("money at list prices" if report.money else "tokens") + fell
        answer = parts.answer(title, runs, report._answer(), report.findings, [*lines, _quality(report)])
    else:
        about = {"Bill": _bill(report, report.bill), "Quality": _quality(report) or "Not measured."}
        about |= {"Tokens": " ".join(lines[:2]), "Runs": runs}
        answer = parts.answer(
            _bill_heading(report, report.bill), "", report._answer(), report.findings, lines=about
        )
    method = (
        "Input saved is counted: each shaped prompt's tokens before, minus after. Output saved cannot be, so it is "
        f"estimated from the {wording.level(report.fraction)} of runs that the policy holds out of shaping. "
        f"{_METHODS[report.method]}"
    )
    footnote = f"{report.method.capitalize()} method (version {report.method_version})."
    return Document(
        [
            Section("verdict", "", [answer, *_money(report)]),
            parts.findings_section(report.findings),
            Section("tenants", "By tenant", _tenants(tenants) if report.tenant is None else []),
            Section("holdout", "The holdout itself", [Paragraph(text) for text in _holdout(report)]),
            Section("method", "Method", [Paragraph(method)], brief=False),
            Section("limits", "What this does not prove", [_LIMITS], brief=False),
            Section(
                "footnote",
                "",
                [Paragraph(f"{footnote} {_SEQUENTIAL}" if report.sequential else footnote, quiet=True)],
            ),
        ]
    )


def _bill_heading(report: HoldoutReport, bill: MoneyFigure) -> str:
    answer, amount = report._on_cost(), wording.rough_money(abs(bill.amount or 0), report._currency)
    titles = {
        "yes": f"Shaping saved {amount}",
        "no": f"Shaping cost {amount} more",
        "open": "No saving on the bill is proven",
    }
    return titles[answer] + f", {'but' if answer == 'yes' else 'and'} fewer runs succeeded" * report._is_worse


def _bill(report: HoldoutReport, bill: MoneyFigure) -> str:
    if bill.amount is None or bill.low is None or bill.high is None:
        return f"Unknown: {bill.reason}."

    def write(amount: float) -> str:
        return f"{wording.rough_money(abs(amount), report._currency)} {'lost' if amount < 0 else 'saved'}"

    text = (
        f"{write(bill.amount)} (from {write(bill.low)} to {write(bill.high)}; estimated from "
        f"{wording.count(report.holdout, 'held-out run')})."
    )
    text += f" That {bill.reason}." if bill.reason else ""
    if report._cache_reads:
        text += " A run read {} tokens from the cache, against {}.".format(
            *map(wording.tokens, report._cache_reads)
        )
    return text


def _quality(report: HoldoutReport) -> str:
    if report._pass_rates is None or report.pass_rate is None or report.pass_rate.low is None:
        return ""
    levels = "{} succeeded, against {}".format(*map(wording.percent, report._pass_rates))
    if report._is_worse:
        return f"Worse. {levels}."
    fall = wording.percent(max(0, -report.pass_rate.low), unit=" points")
    return f"{levels}. A fall of more than {fall} is ruled out."


def largest(tenants: Mapping[str, HoldoutReport]) -> list[tuple[str, HoldoutReport]]:
    return sorted(tenants.items(), key=lambda item: -item[1].runs)


def _cell(figure: Figure | MoneyFigure) -> Cell:
    def write(value: float | None) -> str:
        return wording.tokens(value) if isinstance(figure, Figure) else wording.money(value, total=True)

    value = figure.tokens if isinstance(figure, Figure) else figure.amount
    if value is None:
        return Cell("insufficient", "too few runs")
    if figure.basis == Basis.MEASURED:
        return Cell(write(value), "measured")
    interval = "no control" if figure.low is None else f"{write(figure.low)} to {write(figure.high)}"
    return Cell(write(value), f"estimated, {interval}", "estimated")


def _money(report: HoldoutReport) -> list[Block]:
    if (money := report.money) is None:
        return []
    note = (
        f"At {wording.money(money.input_price, total=True)} a million input tokens and "
        f"{wording.money(money.output_price, total=True)} a "
        "million output tokens. This is an estimate at list prices, and no bill. Cached input is cheaper, "
        "so it can have the wrong sign if shaping spoils the cache."
    )
    row: list[str | Cell] = ["Saved at list prices", *map(_cell, (money.input, money.output, money.total))]
    return [Grid(["", "Input", "Output", "Together"], [row]), Paragraph(note, quiet=True)]


def _tenants(tenants: Mapping[str, HoldoutReport]) -> list[Block]:
    rows: list[list[str | Cell]] = []
    for name, each in largest(tenants):
        warnings = ", ".join(
            found.code.replace("_", " ") for found in each.findings if found.code != "simulated"
        )
        figures: list[Figure | MoneyFigure] = [
            each.input,
            each.output,
            *([each.money.total] if each.money else []),
        ]
        rows.append([Cell(name, warnings), f"{each.shaped:,}", f"{each.holdout:,}", *map(_cell, figures)])
    if not rows:
        return []
    header = [
        "Tenant",
        "Shaped",
        "Held out",
        "Input tokens saved",
        "Output tokens saved",
        "Saved at list prices",
    ]
    return parts.first_rows(Grid(header[: len(rows[0])], rows), "the JSON result, under tenants")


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
