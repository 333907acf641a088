"""A change in cost as a waterfall."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savings_kit.comparison.explanation import Explanation
from savings_kit.results import facts_of
from savings_kit.views import canvas, parts
from savings_kit.views.explanation import amount, labelled_steps


def plot_explanation(explained: Explanation, kind: str | None, ax: Axes | None) -> Figure | Axes:
    height = 1.7 + 0.32 * len(labelled_steps(explained))
    return canvas.one_or_all({"steps": (partial(_waterfall, explained), height)}, kind, ax)


def _waterfall(explained: Explanation, ax: Axes) -> None:
    steps, money = labelled_steps(explained), partial(amount, explained)
    changes, before, after = (
        1000 * np.array(list(steps.values())),
        1000 * explained.baseline,
        1000 * explained.variant,
    )
    levels = before + np.concatenate([[0], changes.cumsum()])
    starts, ends = np.array([0, *levels[:-1], 0]), np.array([*levels, after])
    colours = [canvas.GREY, *(canvas.BLUE if change < 0 else canvas.RED for change in changes), canvas.GREY]
    texts = [
        money(before),
        *(f"{money(abs(each))} {'saved' if each < 0 else 'lost'}" for each in changes),
        money(after),
    ]
    rows = np.arange(len(starts))
    ax.barh(rows, ends - starts, 0.62, starts, color=colours)
    ax.vlines(levels, rows[:-1], rows[1:], canvas.INK, linewidth=0.6)
    for row, right, text in zip(rows, np.maximum(starts, ends), texts, strict=True):
        ax.annotate(
            canvas.literal(text), (right, row), (4, 0), textcoords="offset points", va="center", fontsize=9
        )
    first, last = (canvas.literal(name, 22) for name in facts_of(explained).names)
    ax.set_yticks(rows, [first, *steps, last])
    ax.set(xlim=(min(0, levels.min()), 1.3 * levels.max() or 1), ylim=(len(rows) - 0.4, -0.6), xticks=[])
    unit = "successes" if explained.per == "success" else "runs"
    canvas.finish(ax, parts.labelled(f"The cost of 1,000 {unit}, step by step", explained.findings))
    ax.spines["bottom"].set_visible(False)
