"""Plots of plans, of power, and of a search for savings."""

import math
from functools import partial
from itertools import cycle
from string import ascii_uppercase

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from savings_kit import checks, wording
from savings_kit.errors import ConfigurationError
from savings_kit.planning.find import Savings, case_means
from savings_kit.planning.plan import Plan
from savings_kit.planning.power import power_curves
from savings_kit.show import parts
from savings_kit.show.plan import design, pass_rates_label, times
from savings_kit.show.plots import canvas
from savings_kit.show.plots.comparison import draw_frontier
from savings_kit.stats.power import MAX_RUNS
from savings_kit.stats.resampling import BASELINE
from savings_kit.tables.provenance import Provenance

_COLOURS = (canvas.BLUE, canvas.ORANGE, canvas.GREEN, canvas.PINK, canvas.SKY, canvas.RED)
_DASHES = ("-", "--", "-.", ":")


def plot_power(table: pd.DataFrame, *, target: float = 0.8, ax: Axes | None = None) -> Figure | Axes:
    """Plot power against the size of a comparison.

    Args:
        table: A table from `power_curves` or from `simulate_power`.
        target: The power at which to draw a dotted line.
        ax: The matplotlib axes to draw on. Without it, a new figure is made.

    Returns:
        The new figure, or `ax` if you gave one.

    Raises:
        ConfigurationError: The table lacks the columns that those functions give.

    Examples:
        >>> import savings_kit as sk
        >>> figure = sk.plot_power(sk.power_curves(pass_rates=0.9, margins=[0.05, 0.1]))
        >>> figure.savefig("power.png")
    """
    target = checks.fraction("target", target, one=True)
    columns = set(table.columns) if isinstance(table, pd.DataFrame) else set()
    if {"runs", "pass_rate", "margin", "power"} <= columns:
        return canvas.on_axes(partial(_curves, table, target), ax, 4.2)
    if {"cases", "repeats", "power", "low", "high"} <= columns:
        return canvas.on_axes(partial(_simulated, table, target), ax, 4.2)
    raise ConfigurationError("plot_power takes a table from power_curves or simulate_power.")


def plot_plan(plan: Plan, kind: str | None, ax: Axes | None) -> Figure | Axes:
    views: dict[str, canvas.View] = {
        "chance": (partial(_chance, plan), 3.6),
        "power": (partial(_plan, plan), 3.8),
    }
    if plan.simulation is not None:
        views["simulation"] = (partial(_simulated, plan.simulation, plan.target_power), 3.8)
    if kind is None:
        del views["power"]  # a second chance, of the pass rate alone, would only confuse
    return canvas.one_or_all(views, kind, ax)


def _chance(plan: Plan, ax: Axes) -> None:
    outlook = plan.outlook
    marked = {"This plan": outlook.own} | (
        {"The cheapest": outlook.cheapest} if outlook.cheapest and outlook.is_asked else {}
    )
    sizes = [each.cases for each in marked.values()]
    cases = np.unique(np.geomspace(max(3, min(sizes) / 4), 4 * max(3, *sizes), 80).round())
    for depth, colour in zip(sorted({each.repeats for each in marked.values()}), _COLOURS, strict=False):
        label = f"Each case run {times(depth)}"
        ax.plot(cases, outlook.study.rough_chance(cases, depth), color=colour, label=label)
    for (label, each), marker in zip(marked.items(), "oD", strict=False):
        label += f": {design(each.cases, each.repeats)}"
        ax.plot(each.cases, each.chance, marker, color=canvas.INK, label=label, zorder=3, clip_on=False)
    label = "Where its chance likely lies" if outlook.study.has_pilot else "Its chance, from agent to agent"
    ax.plot([plan.cases] * 2, plan.chance_range, "_-", color=canvas.GREY, label=label, clip_on=False)
    _finish(
        ax,
        plan.target_power,
        parts.labelled("More cases give a better chance", plan.findings),
        "Number of cases",
    )


def _plan(plan: Plan, ax: Axes) -> None:
    planned, needed = plan.cases * plan.repeats, plan.runs_needed or MAX_RUNS
    runs = np.geomspace(max(1, min(planned, needed) / 3), min(3 * max(planned, needed), 10**9), 70).astype(
        int
    )
    margins = [plan.margin, *(margin for margin in (2 * plan.margin, 4 * plan.margin) if margin < 0.5)]
    table = power_curves(
        pass_rates=plan.pass_rate, margins=margins, runs={*runs, planned, needed}, confidence=plan.confidence
    )
    label = f"this plan: {planned:,} runs per arm, {wording.chance(plan.power)}"
    ax.plot(planned, plan.power, "o", color=canvas.INK, markersize=8, label=label, zorder=3, clip_on=False)
    _curves(table, plan.target_power, ax)


def _curves(table: pd.DataFrame, target: float, ax: Axes) -> None:
    rates = table["pass_rate"].unique()
    for margin, colour in zip(table["margin"].unique(), cycle(_COLOURS)):
        for rate, dash in zip(rates, cycle(_DASHES)):
            curve = table[(table["margin"] == margin) & (table["pass_rate"] == rate)].sort_values("runs")
            label = f"margin {wording.margin_points(margin)}, pass rate {wording.percent(rate)}"
            ax.plot(curve["runs"], curve["power"], dash, color=colour, label=label)
    _finish(ax, target, "Chance of showing an equal pass rate", "Runs per arm (log scale)")


def _simulated(table: pd.DataFrame, target: float, ax: Axes) -> None:
    labels = [wording.count(repeats, "repeat") for repeats in table["repeats"]]
    if "pass_rates" in table:
        labels = list(map(pass_rates_label, table["pass_rates"], table["pass_rate_change"]))
    for (label, curve), colour, marker in zip(
        table.groupby(np.array(labels), sort=False), cycle(_COLOURS), cycle("os^vD")
    ):
        curve = curve.sort_values("cases")
        ax.plot(
            curve["cases"],
            curve["power"],
            marker + "--",
            color=colour,
            mfc="white",
            label=label,
            clip_on=False,
        )
        ax.fill_between(curve["cases"], curve["low"], curve["high"], color=colour, alpha=0.2, linewidth=0)
    title = parts.labelled("Simulated chance of meeting the goal", Provenance.of(table).findings)
    _finish(ax, target, title, "Cases (log scale; bands are Monte Carlo intervals)")
    ax.set_xticks(table["cases"].unique())


def _round_sizes(left: float, right: float) -> list[int]:
    """At most five, so that they fit on a phone too."""
    sizes = [step * 10**power for power in range(10) for step in (1, 2, 5)]
    inside = [size for size in sizes if left <= size <= right]
    if len(inside) < 2:
        return sorted({math.ceil(left), math.floor(right)})
    return inside[:: math.ceil(len(inside) / 5)]


def _finish(ax: Axes, target: float, title: str, xlabel: str) -> None:
    ax.axhline(target, color=canvas.GREY, linewidth=1, linestyle=":")
    ax.set(xscale="log", ylim=(0, 1.02))
    left, right = ax.get_xlim()
    ax.set_xticks(_round_sizes(left, right))
    ax.xaxis.set_major_formatter(canvas.ticks(canvas.plain_number))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.yaxis.set_major_formatter(canvas.ticks(wording.level))
    ax.grid(alpha=0.25)
    canvas.legend_below(ax)
    canvas.finish(ax, title, xlabel, "Chance")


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
