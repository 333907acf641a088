"""Plots of comparisons and audits."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savings_kit import schema, wording
from savings_kit.auditing.claim import ALL, SUBSET, WITHOUT_EXCLUDED, Audit
from savings_kit.comparison.compare import Comparison, Comparisons
from savings_kit.comparison.explain import Explanation
from savings_kit.comparison.result import Arm
from savings_kit.production.traffic import TrafficComparison
from savings_kit.results import Estimate, estimate
from savings_kit.show import parts
from savings_kit.show.audit import SCOPES, STATISTICS
from savings_kit.show.comparison import amount, findings_of, labelled_steps, saved_or_lost
from savings_kit.show.plots import canvas
from savings_kit.show.plots.canvas import BLUE, GREY, INK, RED, literal


def plot_comparison(result: Comparison, kind: str | None, ax: Axes | None) -> Figure | Axes:
    views: dict[str, canvas.View] = {
        "changes": (partial(_changes, result), 2.9),
        "cases": (partial(_cases, result), 4.2),
        "tokens": (partial(_tokens, result), 2.3 if _known_kinds(result) else 0.8),
    }
    return canvas.one_or_all(views, kind, ax)


def plot_traffic(result: TrafficComparison, _kind: None, ax: Axes | None) -> Figure | Axes:
    return canvas.on_axes(partial(_changes, result), ax, 2.9)


def _changes(result: Comparison | TrafficComparison, ax: Axes) -> None:
    change, margin = result.change, result.margin
    unit = "run" if isinstance(result, Comparison) else "request"
    rows: dict[str, tuple[Estimate, parts.Writer]] = {
        f"Cost per {unit}": (change.relative_cost_per_run, parts.signed_percent)
    }
    if result.grading == "pass":
        rows = {"Cost per success": (change.relative_cost_per_success, parts.signed_percent), **rows}
    if change.relative_seconds.value is not None:
        rows["Time per run"] = (change.relative_seconds, parts.signed_percent)
    if result.grading != "none":
        rows[parts.QUALITY[result.grading]] = (
            result.effect.quality.change,
            partial(wording.points, margin=margin),
        )
    last = len(rows) - 1
    labels = [f"{label}\n{write(change.value)}" for label, (change, write) in rows.items()]
    limits = canvas.span([change for change, _ in rows.values()], 0, -margin)
    canvas.labelled_rows(ax, labels, limits, canvas.signed_ticks())
    ax.set_ylim(bottom=last + 0.75)  # room for the margin's label
    if result.grading != "none":
        _margin(ax, margin, last)
    for y, (each, _) in enumerate(rows.values()):
        canvas.interval_row(ax, y, each, BLUE if y == 0 or (y == last and result.grading != "none") else GREY)
    title = parts.labelled(f"Changes, with {wording.level(result.confidence)} intervals", result.findings)
    canvas.finish(ax, title, "Variant minus baseline (in percent; quality in points)")


def _margin(ax: Axes, margin: float, y: int) -> None:
    ax.fill_betweenx([y - 0.4, y + 0.75], ax.get_xlim()[0], -margin, color=RED, alpha=0.08, linewidth=0)
    ax.plot([-margin, -margin], [y - 0.4, y + 0.75], color=RED, linestyle="--", linewidth=1.4)
    roomy = -margin - ax.get_xlim()[0] > 0.25 * np.ptp(ax.get_xlim())
    ax.annotate(
        f"margin: -{wording.margin_points(margin)}",
        (-margin, y + 0.52),
        xytext=(-4 if roomy else 4, 0),
        textcoords="offset points",
        ha="right" if roomy else "left",
        va="center",
        color=RED,
        fontsize=9,
        bbox=None if roomy else {"facecolor": "white", "edgecolor": "none", "pad": 1},
    )


def _cases(result: Comparison, ax: Axes) -> None:
    title = parts.labelled("Each case's cost per run", result.findings)
    totals = result.by_case()
    totals["passes"] = (
        totals["score"] * totals["runs"] if result.grading == "score" else totals["passes"].fillna(0)
    )
    cost, rate = (
        np.reshape((totals[name] / totals["runs"]).to_numpy(), (-1, 2)).T for name in ("cost", "passes")
    )
    known = np.isfinite(cost).all(axis=0)
    if not known.any():
        canvas.nothing_to_show(ax, title, "No case has a known cost on both arms.")
        return
    logarithmic = canvas.money_axis(ax, "xy", cost[:, known].min(), cost[:, known].max(), result.currency)
    limits = ax.get_xlim()
    ax.plot(limits, limits, color=INK, linewidth=1, label="equal cost; below it the variant is cheaper")
    step = np.sign(np.round(rate[1] - rate[0], 9))
    size = 36 if known.sum() <= 200 else 10
    same, better, worse = {
        "pass": ("same pass rate", "variant passed more often", "variant passed less often"),
        "score": ("same score", "variant scored higher", "variant scored lower"),
        "none": ("a case", "", ""),
    }[result.grading]
    for sign, label, marker, colour in (
        (0, same, "o", GREY),
        (1, better, "^", BLUE),
        (-1, worse, "v", RED),
    ):
        if (shown := known & (step == sign)).any():
            label = f"{label} ({shown.sum():,})"
            ax.scatter(
                cost[0, shown],
                cost[1, shown],
                size,
                marker=marker,
                color=colour,
                alpha=0.75,
                linewidths=0,
                label=label,
                clip_on=False,
            )
    ax.grid(alpha=0.25)
    ax.legend(fontsize=9, frameon=False, loc="upper left" if known.sum() > 2000 else "best")
    if not known.all():
        title += f" ({wording.count(int((~known).sum()), 'case')} of unknown cost not shown)"
    scale = ", log scale" if logarithmic else ""
    names = (
        name if len(name) <= 32 else name[:31] + "…" for name in (result.baseline.name, result.variant.name)
    )
    canvas.finish(ax, title, *(f"Cost per run, {name}{scale}" for name in names))


def _known_kinds(result: Comparison) -> list[str]:
    return [
        kind for kind, each in result.effect.tokens.items() if kind != "all" and each.change.value is not None
    ]


def _tokens(result: Comparison, ax: Axes) -> None:
    title, kinds = parts.labelled("Token mix", result.findings), _known_kinds(result)
    if not kinds:
        canvas.nothing_to_show(ax, title, "Tokens are not known for both arms.")
        return
    arms = (result.baseline, result.variant)
    colours = dict(zip(schema.TOKEN_KINDS, (BLUE, canvas.ORANGE, canvas.SKY, canvas.GREEN), strict=True))
    left = np.zeros(2)
    for kind in kinds:
        used = result.effect.tokens[kind]
        widths = np.array([used.baseline.value, used.variant.value], float)
        bars = ax.barh([0, 1], widths, 0.6, left, color=colours[kind], label=kind.replace("_", " "))
        left += widths
    ax.bar_label(bars, [wording.tokens(total) for total in left], padding=4, fontsize=9)
    ax.set_yticks([0, 1], [literal(arm.name, 24) for arm in arms])
    ax.set(xlim=(0, 1.15 * left.max() or 1), ylim=(1.5, -1.1))
    ax.xaxis.set_major_formatter(canvas.ticks(canvas.plain_number))
    ax.locator_params(axis="x", nbins=6)
    ax.legend(ncols=4, fontsize=9, frameon=False, loc="upper left", borderaxespad=0.1)
    unknown = " and ".join(kind.replace("_", " ") for kind in schema.TOKEN_KINDS if kind not in kinds)
    canvas.finish(
        ax,
        title,
        f"Tokens per {result.effect.per}" + (f" (unknown, so not shown: {unknown})" if unknown else ""),
    )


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


def plot_explanation(explained: Explanation, kind: str | None, ax: Axes | None) -> Figure | Axes:
    height = 1.7 + 0.32 * len(labelled_steps(explained))
    return canvas.one_or_all({"steps": (partial(_waterfall, explained), height)}, kind, ax)


def _waterfall(explained: Explanation, ax: Axes) -> None:
    steps, money = labelled_steps(explained), partial(amount, explained)
    before, after = 1000 * explained.baseline, 1000 * explained.variant
    changes = [1000 * change for change in steps.values()]
    first, last = (canvas.literal(name, 22) for name in explained.names)
    texts = [money(before), *(saved_or_lost(explained, change) for change in changes), money(after)]
    canvas.waterfall(ax, [first, *steps, last], [before, *changes, after], texts)
    title = f"The cost of {wording.count(1000, explained.per)}, step by step"
    canvas.finish(ax, parts.labelled(title, explained.findings))
    ax.set_xticks([])
    ax.spines["bottom"].set_visible(False)


_MOST_CASES = 12
_COLOURS = {ALL: BLUE, SUBSET: canvas.ORANGE, WITHOUT_EXCLUDED: canvas.GREEN}


def plot_audit(audit: Audit, kind: str | None, ax: Axes | None) -> Figure | Axes:
    views: dict[str, canvas.View] = {
        "statistics": (partial(_statistics, audit), 1.7 + 0.36 * audit.statistics["value"].count()),
        "influence": (partial(_influence, audit), 1.7 + 0.22 * min(len(audit.influence), _MOST_CASES)),
    }
    if audit.by_segment:
        views["segments"] = (partial(_segments, audit), 1.9 + 0.42 * len(audit.by_segment))
    return canvas.one_or_all(views, kind, ax)


def _statistics(audit: Audit, ax: Axes) -> None:
    table, claim = audit.statistics, audit.claim
    known = table["statistic"].isin(table["statistic"][table["value"].notna()])
    table = table[known] if known.any() else table
    changes = [estimate(*ends) for ends in table[["value", "low", "high"]].to_numpy()]
    scopes, names = list(table["scope"].unique()), list(table["statistic"].unique())

    def height(statistic: str, scope: str) -> float:
        return names.index(statistic) + 0.24 * (scopes.index(scope) - (len(scopes) - 1) / 2)

    values = ("unknown" if change.value is None else wording.less_or_more(change.value) for change in changes)
    labels = [f"{STATISTICS[name]}\n{value}" for name, value in zip(names, values, strict=False)]
    limits = canvas.span(changes, 0, -claim.saving if claim else 0)
    canvas.labelled_rows(ax, labels, limits, canvas.signed_ticks("%"))
    for statistic, scope, change in zip(table["statistic"], table["scope"], changes, strict=True):
        canvas.interval_row(ax, height(statistic, scope), change, _COLOURS[scope])
    for scope in scopes:
        ax.plot(
            [],
            [],
            "o-",
            color=_COLOURS[scope],
            label=SCOPES[scope] if len(scopes) > 1 else "Measured, with its range",
        )
    if claim and claim.statistic in names:
        label = f"The claim: {claim.quoted}"
        at = height(claim.statistic, claim.scope)
        ax.plot(
            -claim.saving, at, "D", color=RED, markersize=11, markerfacecolor="none", mew=1.8, label=label
        )
    canvas.legend_below(ax, columns=4)
    title = f"Ways to quote it, with {wording.level(audit.comparison.confidence)} intervals"
    canvas.finish(ax, parts.labelled(title, audit.findings), "Change; left of zero is a saving")


def _influence(audit: Audit, ax: Axes) -> None:
    result, title = audit.comparison, parts.labelled("Leaving one case out", audit.findings)
    whole, per = result.effect.cost.relative.value, result.effect.per
    shown = audit.influence.dropna(subset=["change", "low"]).head(_MOST_CASES)
    if whole is None or shown.empty:
        canvas.nothing_to_show(ax, title, f"The change in cost per {per} is undefined.")
        return
    changes = [estimate(*ends) for ends in shown[["change", "low", "high"]].to_numpy()]
    flips = np.asarray(shown["is_saving"] != result.verdict.is_saving)
    cases = [canvas.literal(case, 30) for case in shown["case"]]
    canvas.labelled_rows(ax, cases, canvas.span(changes, 0, whole), canvas.signed_ticks("%"))
    ax.axvline(whole, color=BLUE, linestyle=":", label=f"with all cases: {parts.signed_percent(whole)}")
    for y, (change, flipped) in enumerate(zip(changes, flips, strict=True)):
        canvas.interval_row(ax, y, change, RED if flipped else GREY, hollow=bool(flipped))
    if flips.any():
        ax.plot([], [], "o--", color=RED, markerfacecolor="white", label="the verdict changes")
    ax.tick_params("y", labelsize=9)
    canvas.legend_below(ax)
    label = f"Change in cost per {per} without it ({len(shown)} largest shifts of {result.cases:,})"
    canvas.finish(ax, title, label)


def _segments(audit: Audit, ax: Axes) -> None:
    by, results = audit.by, audit.by_segment
    changes = [each.effect.cost.relative for each in results.values()]
    on_the_axis = "cost_per_success" if audit.comparison.grading == "pass" else "total_cost"
    claimed = -audit.claim.saving if audit.claim and audit.claim.statistic == on_the_axis else 0
    labels = [f"{canvas.literal(name, 26)}\n{parts.in_brief(each)}" for name, each in results.items()]
    canvas.labelled_rows(ax, labels, canvas.span(changes, 0, claimed), canvas.signed_ticks("%"))
    if claimed:
        ax.axvline(claimed, color=RED, linestyle=":", label="The claim")
        canvas.legend_below(ax)
    for row, (each, change) in enumerate(zip(results.values(), changes, strict=True)):
        canvas.interval_row(ax, row, change, {"yes": BLUE, "no": RED, "open": GREY}[each.gate(goal="saving")])
    ax.tick_params("y", labelsize=9)
    canvas.finish(ax, parts.labelled(f"By {by}", audit.findings), f"Cost per {audit.comparison.effect.per}")
