"""The plots of a search for savings."""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savings_kit import wording
from savings_kit.replay.policies import case_means
from savings_kit.replay.result import Savings
from savings_kit.results import facts_of
from savings_kit.stats.resampled import BASELINE
from savings_kit.views import canvas, parts
from savings_kit.views.family_plots import frontier

_MARKS = {"cap": ("v", canvas.ORANGE), "switch": ("o", canvas.BLUE), "cascade": ("D", canvas.PINK)}


def plot_savings(found: Savings, kind: str | None, ax: Axes | None) -> Figure | Axes:
    views: dict[str, canvas.View] = {
        "policies": (partial(_policies, found), 4.8),
        "caps": (partial(_caps, found), 3.4),
    }
    return canvas.one_or_all(views, kind, ax)


def _policies(found: Savings, ax: Axes) -> None:
    facts, table = facts_of(found), found.policies
    _, rate, cost = case_means(facts.own)[:, BASELINE].mean(axis=-1)
    points = {
        str(at): each
        for at, each in enumerate(
            [(cost, rate), *zip(table["cost_per_run"], table["pass_rate"], strict=True)]
        )
    }
    costs = [each for each, _ in points.values()]
    is_log = canvas.money_axis(ax, "x", min(costs), max(costs), found.currency)
    edge = [points[name] for name in frontier(points)]
    ax.plot(
        *zip(*edge, strict=True),
        "--",
        drawstyle="steps-post",
        color=canvas.GREEN,
        label="frontier, as observed",
    )
    ax.axhspan(rate - found.margin, rate, color=canvas.GREY, alpha=0.15, linewidth=0, label="the margin")
    ax.plot(
        cost, rate, "s", color=canvas.INK, zorder=3, label=canvas.literal(f"baseline: {found.baseline}", 40)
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
    arms = table[table["kind"] == "switch"]
    for arm, *point in arms[["arm", "cost_per_run", "pass_rate"]].itertuples(index=False):
        if tuple(point) in edge:  # more names would overlap
            ax.annotate(
                canvas.literal(arm, 20),
                (point[0], point[1]),
                (5, -11),
                textcoords="offset points",
                fontsize=9,
            )
    if facts.answer:
        row, label = facts.answer.row, canvas.literal(facts.answer.policy.name, 44)
        ax.plot(
            row["cost_per_run"],
            row["pass_rate"],
            "o",
            color=canvas.INK,
            fillstyle="none",
            markersize=14,
            label=label,
        )
    ax.yaxis.set_major_formatter(canvas.ticks(wording.level))
    canvas.legend_below(ax)
    title = parts.labelled("Every policy, replayed", found.findings)
    canvas.finish(ax, title, "Cost of a run" + " (log scale)" * is_log, "Pass rate")


def _caps(found: Savings, ax: Axes) -> None:
    table, title = facts_of(found).table, parts.labelled("What each cap would save and lose", found.findings)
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
