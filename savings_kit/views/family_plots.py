"""The plot of many variants against one baseline."""

import math
from collections.abc import Iterable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savings_kit import wording
from savings_kit.comparison.family import Comparisons
from savings_kit.comparison.figures import Arm
from savings_kit.views import canvas, parts
from savings_kit.views.family import findings_of


def frontier(points: dict[str, tuple[float, float]]) -> list[str]:
    """Of arms by (cost, pass rate), those that no other beats on both, cheapest first."""
    best, names = -1.0, []
    for name, (_, rate) in sorted(points.items(), key=lambda item: (item[1][0], -item[1][1])):
        if rate > best:
            best = rate
            names.append(name)
    return names


def draw_frontier(ax: Axes, points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Returns the points that are on it."""
    named = {str(place): point for place, point in enumerate(points)}
    edge = [named[name] for name in frontier(named)]
    ax.plot(
        *zip(*edge, strict=True),
        "--",
        drawstyle="steps-post",
        color=canvas.GREEN,
        label="frontier, as observed",
    )
    return edge


def plot_frontier(family: Comparisons, _kind: None, ax: Axes | None) -> Figure | Axes:
    return canvas.on_axes(partial(_frontier, family), ax, 4.6)


def _frontier(family: Comparisons, ax: Axes) -> None:
    widest = max(family.values(), key=lambda each: each.cases)
    arms: list[Arm] = [widest.baseline, *(each.variant for each in family.values())]
    points = {
        arm.name: (arm.cost_per_success.value, arm.pass_rate.value or 0.0)
        for arm in arms
        if arm.cost_per_success.value is not None
    }
    title = parts.labelled("Cost per success against pass rate", findings_of(family.values()))
    if not points:
        canvas.nothing_to_show(ax, title, "No arm has a cost per success.")
        return
    costs = [cost for cost, _ in points.values()]
    logarithmic = canvas.money_axis(
        ax, "x", min(costs) / 1.3, max(costs) * 1.5, widest.currency, from_zero=False
    )
    draw_frontier(ax, points.values())
    for number, arm in enumerate(
        sorted((arm for arm in arms if arm.name in points), key=lambda arm: points[arm.name])
    ):
        cost, rate = points[arm.name]
        if arm.name == family.baseline:
            marker, colour, role = "s", canvas.INK, "baseline"
        elif family[arm.name].verdict.is_saving:
            marker, colour, role = "o", canvas.BLUE, "measured saving"
        else:
            marker, colour, role = "X", canvas.GREY, "no measured saving"
        high = arm.cost_per_success.high or 0.0
        ax.hlines(
            rate,
            arm.cost_per_success.low or 0.0,
            high if math.isfinite(high) else ax.get_xlim()[1],
            colour,
            alpha=0.4,
        )
        ax.vlines(cost, arm.pass_rate.low or 0.0, arm.pass_rate.high or 0.0, colour, alpha=0.4)
        label = canvas.literal(f"{number + 1}  {arm.name[:28]} ({role})")
        ax.plot(cost, rate, marker, color=colour, markersize=8, label=label)
        ax.annotate(str(number + 1), (cost, rate), xytext=(5, 5), textcoords="offset points", fontsize=9)
    ax.yaxis.set_major_formatter(canvas.ticks(wording.level))
    ax.grid(alpha=0.25)
    canvas.legend_below(ax)
    notes = [f"bars are {wording.level(widest.confidence)} intervals"]
    notes += ["log scale"] * logarithmic
    notes += ["the arms' cases differ"] * (
        len({frozenset(each.by_case()["case"]) for each in family.values()}) > 1
    )
    notes += [f"{len(arms) - len(points)} undefined, not shown"] * (len(arms) > len(points))
    canvas.finish(ax, title, f"Cost per success ({'; '.join(notes)})", "Pass rate")
