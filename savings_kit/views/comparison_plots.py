"""Plots of a comparison."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savings_kit import schema, wording
from savings_kit.comparison.compare import Comparison
from savings_kit.results import Estimate
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views import canvas, parts
from savings_kit.views.canvas import BLUE, GREY, INK, RED, literal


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
    labels = [f"{label}\n{write(estimate.value)}" for label, (estimate, write) in rows.items()]
    limits = canvas.span([estimate for estimate, _ in rows.values()], 0, -margin)
    canvas.labelled_rows(ax, labels, limits, canvas.signed_ticks())
    ax.set_ylim(bottom=last + 0.75)  # room for the margin's label
    if result.grading != "none":
        _margin(ax, margin, last)
    for y, (estimate, _) in enumerate(rows.values()):
        canvas.interval_row(
            ax, y, estimate, BLUE if y == 0 or (y == last and result.grading != "none") else GREY
        )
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
