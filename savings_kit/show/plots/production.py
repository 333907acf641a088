"""Plots of a holdout and of a bill."""

import math
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.figure import Figure as Plot
from matplotlib.ticker import EngFormatter, MaxNLocator

from savings_kit import wording
from savings_kit.production.bill import BillExplanation
from savings_kit.production.holdout import HoldoutReport, TenantReports
from savings_kit.production.invoice import Period, date_of
from savings_kit.production.policy import Figure as PolicyFigure
from savings_kit.production.policy import MoneyFigure
from savings_kit.results import UNDEFINED, Estimate
from savings_kit.show import bill, parts
from savings_kit.show.plots import canvas
from savings_kit.show.production import largest, money_of, overall_and_tenants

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


def _as_estimate(figure: PolicyFigure | MoneyFigure | None) -> Estimate:
    if isinstance(figure, PolicyFigure):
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
    for y, saved in enumerate(bills):
        canvas.interval_row(ax, y, saved, _colour(saved), hollow=True)
        if saved.value is None:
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


def plot_bill(result: BillExplanation, kind: str | None, ax: Axes | None) -> Figure | Axes:
    views: dict[str, canvas.View] = {
        "steps": (partial(_waterfall, result), 3.5),
        "trend": (partial(_bill_plots_trend, result), 3.3),
    }
    return canvas.one_or_all(views, kind, ax)


def _waterfall(result: BillExplanation, ax: Axes) -> None:
    steps = bill.changes(result)
    before, after = result.compared
    first, last = (
        bill.name_of(spent.period, result).replace(" to ", " to\n") for spent in (result.before, result.after)
    )
    labels = [first, *(bill.STEP_NAMES[step] for step in steps), last]
    money = partial(bill.money, result=result)
    texts = [money(before), *(money(change, signed=True) for change in steps.values()), money(after)]
    canvas.waterfall(ax, labels, [before, *steps.values(), after], texts)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.xaxis.set_major_formatter(canvas.money_ticks(result.currency))
    label = "The bill for a day" if result.is_per_day else "The bill"
    canvas.finish(ax, parts.labelled("From one bill to the next", result.findings), label)


def _bill_plots_trend(result: BillExplanation, ax: Axes) -> None:
    every = [*result.earlier, result.before, result.after]
    shown = Period(every[0].period.start, result.after.period.end)
    days = np.arange(shown.start, shown.end)
    bills = result.by_day.reindex(days).to_numpy()
    kinds = {
        "earlier": (days < result.before.period.start, "#c4c4c4"),
        "before": ((days >= result.before.period.start) & (days < result.after.period.start), canvas.SKY),
        "after": (days >= result.after.period.start, canvas.ORANGE),
    }
    for label, (chosen, colour) in kinds.items():
        if (drawn := chosen & ~np.isnan(bills)).any():
            ax.bar(days[drawn], bills[drawn], 0.8 if len(days) < 70 else 1, color=colour, label=label)
    known = [spent for spent in every if spent.calls]
    ax.hlines(
        [spent.per_day for spent in known],
        [spent.period.start - 0.5 for spent in known],
        [spent.period.end - 0.5 for spent in known],
        canvas.INK,
        label="mean",
    )
    if (absent := days[np.isnan(bills)]).size:
        ax.plot(absent, 0 * absent, "x", color=canvas.INK, markersize=5, clip_on=False, label="no records")
    marked = [spent.period.start for spent in every][:: -(1 + len(every) // 5)]
    ax.set_xticks(marked, [f"{date_of(day):%d %b}".lstrip("0") for day in marked])
    ax.set(xlim=(shown.start - 1, shown.end), ylim=(0, None))
    ax.yaxis.set_major_formatter(canvas.money_ticks(result.currency))
    ax.grid(axis="y", alpha=0.25)
    canvas.legend_below(ax, 5, gap=0.25)
    canvas.finish(ax, parts.labelled("The bill of each day", result.findings))
