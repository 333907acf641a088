"""The plots of a search for savings."""

from functools import partial
from string import ascii_uppercase

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savings_kit import wording
from savings_kit.replay.policies import case_means
from savings_kit.replay.result import Savings
from savings_kit.stats.resampled import BASELINE
from savings_kit.views import canvas, parts
from savings_kit.views.family_plots import draw_frontier

_MARKS = {"cap": ("v", canvas.ORANGE), "switch": ("o", canvas.BLUE), "cascade": ("D", canvas.PINK)}
_MOST_LETTERED = 9


def plot_savings(found: Savings, kind: str | None, ax: Axes | None) -> Figure | Axes:
    views: dict[str, canvas.View] = {
        "policies": (partial(_policies, found), 5.2),
        "caps": (partial(_caps, found), 3.4),
    }
    return canvas.one_or_all(views, kind, ax)


def _policies(found: Savings, ax: Axes) -> None:
    table = found.policies
    _, rate, cost = case_means(found.own)[:, BASELINE].mean(axis=-1)
    points = [(cost, rate), *zip(table["cost_per_run"], table["pass_rate"], strict=True)]
    costs = [each for each, _ in points]
    is_log = canvas.money_axis(ax, "x", min(costs), max(costs), found.currency)
    edge = draw_frontier(ax, points)
    ax.axhspan(rate - found.margin, rate, color=canvas.GREY, alpha=0.15, linewidth=0, label="the margin")
    ax.plot(
        cost, rate, "s", color=canvas.INK, zorder=3, label=canvas.literal(f"baseline: {found.baseline}", 30)
    )
    for kind, (marker, colour) in _MARKS.items():
        for is_proven, fill, words in ((True, colour, "proven"), (False, "white", "not proven")):
            rows = table[(table["kind"] == kind) & (table["proven"] == is_proven)]
            if len(rows):
                ax.plot(
                    rows["cost_per_run"],
                    rows["pass_rate"],
                    marker,
                    color=colour,
                    markerfacecolor=fill,
                    label=f"{kind}, {words}",
                )
    if found.chosen:
        row, label = found.chosen.row, canvas.literal(found.chosen.policy.name, 34)
        ax.plot(
            row["cost_per_run"],
            row["pass_rate"],
            "o",
            color=canvas.INK,
            fillstyle="none",
            markersize=14,
            label=label,
        )
    _letter_the_arms(ax, table, edge)
    ax.margins(y=0.1)
    ax.yaxis.set_major_formatter(canvas.ticks(wording.level))
    canvas.legend_below(ax, 3)
    title = parts.labelled("Every policy, replayed", found.findings)
    canvas.finish(ax, title, "Cost of a run" + " (log scale)" * is_log, "Pass rate")


def _letter_the_arms(ax: Axes, table: pd.DataFrame, edge: list[tuple[float, float]]) -> None:
    """Those on the frontier, above and to the left of which nothing is drawn. Names there would overlap."""
    arms = table[table["kind"] == "switch"].sort_values("cost_per_run", ascending=False)
    on_edge = [row for _, row in arms.iterrows() if (row["cost_per_run"], row["pass_rate"]) in edge]
    for letter, row in zip(ascii_uppercase, reversed(on_edge[:_MOST_LETTERED]), strict=False):
        point = row["cost_per_run"], row["pass_rate"]
        ax.annotate(letter, point, (-7, 6), textcoords="offset points", ha="right", fontsize=9)
        ax.plot([], [], " ", label=canvas.literal(f"{letter}: {row['arm']}", 30))


def _caps(found: Savings, ax: Axes) -> None:
    table, title = found.table, parts.labelled("What each cap would save and lose", found.findings)
    caps = table[table["kind"] == "cap"].sort_values("cap")
    if caps.empty:
        canvas.nothing_to_show(ax, title, "The runs' costs are too alike for any cap.")
        return
    is_log = canvas.money_axis(ax, "x", caps["cap"].min(), caps["cap"].max(), found.currency)
    ax.plot(caps["cap"], -caps["bill"], "o-", color=canvas.BLUE, label="share of the bill saved")
    ax.plot(caps["cap"], 1 - caps["successes_kept"], "s-", color=canvas.RED, label="share of successes lost")
    ax.yaxis.set_major_formatter(canvas.ticks(wording.level))
    ax.grid(alpha=0.25)
    canvas.legend_below(ax)
    canvas.finish(ax, title, "Cap on a run" + " (log scale)" * is_log)
