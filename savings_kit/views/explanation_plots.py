"""A change in cost as a waterfall."""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savings_kit import wording
from savings_kit.comparison.explanation import Explanation
from savings_kit.views import canvas, parts
from savings_kit.views.explanation import amount, labelled_steps, saved_or_lost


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
