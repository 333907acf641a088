"""The plots of a bill: the steps from one period to the next, and each day's bill."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from savings_kit.billing.periods import Period, date_of
from savings_kit.billing.result import BillExplanation
from savings_kit.views import bill_answer, canvas, parts


def plot_bill(result: BillExplanation, kind: str | None, ax: Axes | None) -> Figure | Axes:
    views: dict[str, canvas.View] = {
        "steps": (partial(_waterfall, result), 3.5),
        "trend": (partial(_trend, result), 3.3),
    }
    return canvas.one_or_all(views, kind, ax)


def _waterfall(result: BillExplanation, ax: Axes) -> None:
    steps = bill_answer.changes(result)
    before, after = result.compared
    first, last = (
        bill_answer.name_of(spent.period, result).replace(" to ", " to\n")
        for spent in (result.before, result.after)
    )
    labels = [first, *(bill_answer.STEP_NAMES[step] for step in steps), last]
    money = partial(bill_answer.money, result=result)
    texts = [money(before), *(money(change, signed=True) for change in steps.values()), money(after)]
    canvas.waterfall(ax, labels, [before, *steps.values(), after], texts)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.xaxis.set_major_formatter(canvas.money_ticks(result.currency))
    label = "The bill for a day" if result.is_per_day else "The bill"
    canvas.finish(ax, parts.labelled("From one bill to the next", result.findings), label)


def _trend(result: BillExplanation, ax: Axes) -> None:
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
