"""Plots of an audit."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savings_kit import wording
from savings_kit.auditing import claims
from savings_kit.auditing.result import Audit
from savings_kit.results import estimate
from savings_kit.views import canvas, parts
from savings_kit.views.audit import SCOPES, STATISTICS
from savings_kit.views.canvas import BLUE, GREY, RED

_MOST_CASES = 12
_COLOURS = {claims.ALL: BLUE, claims.SUBSET: canvas.ORANGE, claims.WITHOUT_EXCLUDED: canvas.GREEN}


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
