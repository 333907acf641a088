"""The plot of a holdout. A measurement is a solid bar; an estimate is a hollow point on a dashed interval."""

import math
from functools import partial

from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure as Plot
from matplotlib.ticker import EngFormatter

from savings_kit import wording
from savings_kit.holdout.amounts import Figure, MoneyFigure
from savings_kit.holdout.result import HoldoutReport, TenantReports
from savings_kit.results import UNDEFINED, Estimate
from savings_kit.views import canvas, parts
from savings_kit.views.holdout import largest, money_of, overall_and_tenants

_MOST_TENANTS = 10


def plot_holdout(result: HoldoutReport | TenantReports, _kind: None, ax: Axes | None) -> Plot | Axes:
    """The trend, where one was asked for, and the whole with its largest tenants."""
    overall, tenants = overall_and_tenants(result)
    rows = [
        (overall.tenant or "All tenants", overall),
        *(largest(tenants)[:_MOST_TENANTS] if len(tenants) > 1 else []),
    ]
    some = (
        f" (the {_MOST_TENANTS} largest of {len(tenants):,} tenants)" if len(tenants) > _MOST_TENANTS else ""
    )
    views: dict[str, canvas.View] = {"periods": (partial(_trend, overall), 3.2)} if overall.trend else {}
    if overall.bill and any(each.bill and each.bill.amount is not None for _, each in rows):
        views["whole"] = partial(_bill, rows, some), 1.5 + 0.45 * len(rows)
    else:
        views["whole"] = partial(_tokens, rows, some), 1.9 + 0.6 * len(rows)
    return canvas.one_or_all(views, None, ax)


def _as_estimate(figure: Figure | MoneyFigure | None) -> Estimate:
    if isinstance(figure, Figure):
        return Estimate(figure.tokens, figure.low, figure.high)
    return UNDEFINED if figure is None else Estimate(figure.amount, figure.low, figure.high)


def _colour(saved: Estimate) -> str:
    if (saved.low or 0) > 0:
        return canvas.BLUE
    return canvas.RED if (saved.high or 0) < 0 else canvas.GREY


def _bill(rows: list[tuple[str, HoldoutReport]], some: str, ax: Axes) -> None:
    overall, bills = rows[0][1], [_as_estimate(each.bill) for _, each in rows]
    assert overall.bill is not None
    names = [canvas.literal(name, 26) for name, _ in rows]
    canvas.labelled_rows(ax, names, canvas.span(bills, 0), canvas.money_ticks(overall.bill.currency))
    for y, bill in enumerate(bills):
        canvas.interval_row(ax, y, bill, _colour(bill), hollow=True)
        if bill.value is None:
            _say_why(ax, y, "insufficient runs or costs")
    label = f"Estimated, with {wording.level(overall.confidence)} intervals; below zero is a loss{some}"
    canvas.finish(ax, parts.labelled("What shaping saved of the bill", overall.findings), label)


def _say_why(ax: Axes, y: float, why: str) -> None:
    """Beside the zero line, on the side that has room."""
    side = "left" if sum(ax.get_xlim()) > 0 else "right"
    ax.text(0, y, f"  {why}  ", ha=side, va="center", color=canvas.GREY, fontsize=9, style="italic")


def _trend(report: HoldoutReport, ax: Axes) -> None:
    money, periods = money_of(report, report), report.trend
    if money:
        what = "Saved on the bill" if report.bill else "Saved at list prices"
        saved = [_as_estimate(money_of(period, report)) for period in periods]
    else:
        what = "Output tokens saved"
        saved = [_as_estimate(period.output) for period in periods]
    title = parts.labelled(f"{what}, by {report.every}", report.findings)
    if all(each.low is None for each in saved):
        canvas.nothing_to_show(ax, title, f"No {report.every} has enough runs for an estimate.")
        return
    days = date2num([period.start for period in periods])  # type: ignore[no-untyped-call]
    ax.axhline(0, color=canvas.INK, linewidth=1)
    for day, each in zip(days, saved, strict=True):
        if each.low is None or each.high is None:
            ax.plot(day, 0, "x", color=canvas.GREY, markersize=5)
            continue
        ax.vlines(day, each.low, each.high, _colour(each), "dashed", linewidth=1.5)
        ax.plot(day, each.value or 0, "o", color=_colour(each), mfc="white", ms=6 if len(days) < 60 else 3)
    room = {"day": 1, "week": 4, "month": 15}[report.every or "day"]
    ax.set(xlim=(days[0] - room, days[-1] + room), ylim=canvas.span(saved, 0))
    shown = slice(None, None, math.ceil(len(days) / 4))
    form = "%b %Y" if report.every == "month" else "%d %b"
    ax.set_xticks(days[shown], [f"{period.start:{form}}".lstrip("0") for period in periods[shown]])
    ax.yaxis.set_major_formatter(canvas.money_ticks(money.currency) if money else EngFormatter(sep=""))
    ax.grid(axis="y", alpha=0.25)
    label = f"Estimated, with {wording.level(report.confidence)} intervals; below zero is a loss"
    canvas.finish(
        ax, title, label + ("; x has no estimate" if any(each.low is None for each in saved) else "")
    )


def _tokens(rows: list[tuple[str, HoldoutReport]], some: str, ax: Axes) -> None:
    overall = rows[0][1]
    outputs = [_as_estimate(each.output) for _, each in rows]
    inputs = [each.input.tokens or 0 for _, each in rows]
    names = [canvas.literal(name, 26) for name, _ in rows]
    canvas.labelled_rows(ax, names, canvas.span(outputs, 0, 1, *inputs), EngFormatter(sep=""))
    ax.barh([y - 0.18 for y in range(len(rows))], inputs, 0.3, color=canvas.BLUE, label="input: measured")
    label = f"output: estimated, {wording.level(overall.confidence)} interval"
    ax.plot([], [], "o--", color=canvas.ORANGE, markerfacecolor="white", label=label)
    for y, output in enumerate(outputs):
        canvas.interval_row(ax, y + 0.2, output, canvas.ORANGE, hollow=True)
        if output.low is None:
            _say_why(
                ax, y + 0.2, "output: insufficient runs" if output.value is None else "output: no control"
            )
    canvas.legend_below(ax)
    canvas.finish(ax, parts.labelled("What shaping saved", overall.findings), f"Tokens saved{some}")
