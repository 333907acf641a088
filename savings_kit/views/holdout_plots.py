"""The plot of a holdout. A measurement is a solid bar; an estimate is a hollow point on a dashed interval."""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from savings_kit import wording
from savings_kit.holdout.result import HoldoutReport, TenantReports
from savings_kit.results import Estimate
from savings_kit.views import canvas, parts
from savings_kit.views.holdout import largest, overall_and_tenants

_MOST_TENANTS = 10


def plot_holdout(result: HoldoutReport | TenantReports, _kind: None, ax: Axes | None) -> Figure | Axes:
    overall, tenants = overall_and_tenants(result)
    rows = [
        (overall.tenant or "All tenants", overall),
        *(largest(tenants)[:_MOST_TENANTS] if len(tenants) > 1 else []),
    ]
    return canvas.on_axes(partial(_saved, rows, len(tenants)), ax, 1.9 + 0.6 * len(rows))


def _saved(rows: list[tuple[str, HoldoutReport]], tenants: int, ax: Axes) -> None:
    overall = rows[0][1]
    outputs = [Estimate(each.output.tokens, each.output.low, each.output.high) for _, each in rows]
    inputs = [each.input.tokens or 0 for _, each in rows]
    ax.set(xlim=canvas.span(outputs, 0, 1, *inputs), ylim=(len(rows) - 0.5, -0.5))
    ax.axvline(0, color=canvas.INK, linewidth=1)
    ax.barh([y - 0.18 for y in range(len(rows))], inputs, 0.3, color=canvas.BLUE, label="input: measured")
    label = f"output: estimated, {wording.level(overall.confidence)} interval"
    ax.plot([], [], "o--", color=canvas.ORANGE, markerfacecolor="white", label=label)
    for y, output in enumerate(outputs):
        canvas.interval_row(ax, y + 0.2, output, canvas.ORANGE, hollow=True)
        if output.low is None:
            why = "insufficient runs" if output.value is None else "no control"
            ax.text(
                0, y + 0.2, f"  output: {why}", va="center", color=canvas.GREY, fontsize=9, style="italic"
            )
    ax.set_yticks(range(len(rows)), [canvas.literal(name, 26) for name, _ in rows])
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.grid(axis="x", alpha=0.25)
    canvas.legend_below(ax)
    some = f" (the {_MOST_TENANTS} largest of {tenants:,} tenants)" if tenants > _MOST_TENANTS else ""
    canvas.finish(ax, parts.labelled("What shaping saved", overall.findings), f"Tokens saved{some}")
