"""What all plots share: colours, a figure that shows itself, and labels that stay text.

Figures are made without pyplot, so nothing global changes and no window or back end is needed.
"""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import Formatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from savings_kit import checks, wording
from savings_kit.results import Estimate
from savings_kit.show.document import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, SKY, PINK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7"
GREY, INK = "#767676", "#1c1f23"
WIDTH, NARROW = 7.6, 3.9  # inches
_DPI = 110

View = tuple[Callable[[Axes], None], float]  # what draws it, and its height in inches


class Picture(Figure):
    """A matplotlib figure that displays itself in a notebook, whichever back end is active."""

    def png(self) -> bytes:
        out = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            self.savefig(out, format="png", dpi=1.6 * _DPI, metadata={"Software": None})
        return out.getvalue()

    def svg(self) -> str:
        """With real text, which the reader's own fonts draw, in any script."""
        out = io.StringIO()
        with warnings.catch_warnings(), rc_context({"svg.fonttype": "none", "svg.hashsalt": "savings_kit"}):
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            self.savefig(out, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
        return out.getvalue()

    def narrow_svg(self) -> str:
        """For a phone: half as wide, so that the same type stays readable."""
        with ExitStack() as undo:
            width, height = self.get_size_inches()
            undo.callback(self.set_size_inches, width, height)
            for ax in self.axes:
                height += _narrow(ax, undo)
            self.set_size_inches(min(width, NARROW), height)
            return self.svg()

    def description(self) -> str:
        return ". ".join(filter(None, (ax.get_title("left") for ax in self.axes)))

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        """A notebook that is not trusted shows no SVG, and falls back on the PNG."""
        data = {"image/svg+xml": self.svg(), "image/png": base64.b64encode(self.png()).decode()}
        about = {
            "image/png": {"width": round(self.get_figwidth() * _DPI), "alt": self.description()},
            "image/svg+xml": {"narrow": self.narrow_svg(), "alt": self.description()},
        }
        return data | {"text/plain": f"<{self.description()}>"}, about


def _narrow(ax: Axes, undo: ExitStack) -> float:
    """Wrap the words and stack the legend, until `undo` ends. Gives the inches of height that this takes."""
    title, label, legend, more = ax.get_title("left"), ax.get_xlabel(), ax.get_legend(), 0.0
    words = [
        each for each in ax.get_children() if isinstance(each, Text) and title and each.get_text() == title
    ]
    for text, most in (*((each, 26) for each in words), (ax.xaxis.label, 32)):
        undo.callback(text.set_text, text.get_text())
        text.set_text(textwrap.fill(text.get_text(), most))
        more += 0.19 * text.get_text().count("\n")
    if isinstance(locator := ax.xaxis.get_major_locator(), MaxNLocator | LogLocator):
        undo.callback(ax.xaxis.set_major_locator, locator)
        ax.xaxis.set_major_locator(
            MaxNLocator(3) if isinstance(locator, MaxNLocator) else LogLocator(numticks=4)
        )
    if legend is not None:
        undo.callback(setattr, ax, "legend_", legend)
        labels = [textwrap.fill(text.get_text(), 34) for text in legend.get_texts()]
        legend_below(
            ax, 1, legend.legend_handles, labels, gap=0.3 + 0.19 * max(1, len(textwrap.wrap(label, 32)))
        )
        more += 0.2 * len(labels)
    return more


def picture(height: float) -> Picture:
    return Picture(figsize=(WIDTH, height), layout="constrained", facecolor="white")


def on_axes(draw: Callable[[Axes], None], ax: Axes | None, height: float) -> Figure | Axes:
    """Draw on `ax` and return it, or on a new figure and return that."""
    if ax is not None:
        draw(ax)
        return ax
    figure = picture(height)
    draw(figure.add_subplot())
    return figure


def one_or_all(views: Mapping[str, View], kind: str | None, ax: Axes | None) -> Figure | Axes:
    """The view named `kind`; the first one, given only `ax`; or else all of them, one below another."""
    if kind is not None or ax is not None:
        draw, height = views[checks.choice("kind", kind or next(iter(views)), views)]
        return on_axes(draw, ax, height)
    heights = [height for _, height in views.values()]
    figure = picture(sum(heights))
    grid = figure.add_gridspec(len(views), height_ratios=heights)
    for row, (draw, _) in enumerate(views.values()):
        draw(figure.add_subfigure(grid[row]).add_subplot())
    return figure


def literal(text: str, most: int = 200) -> str:
    """Text that matplotlib will not read as mathematics, shortened in the middle if it is long."""
    text = printable(text)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def finish(ax: Axes, title: str, xlabel: str = "", ylabel: str = "") -> None:
    ax.set_title(literal(title), loc="left", fontsize=11.5, fontweight="bold", color=INK)
    ax.set_xlabel(literal(xlabel))
    ax.set_ylabel(literal(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)


def nothing_to_show(ax: Axes, title: str, why: str) -> None:
    finish(ax, title)
    ax.set_axis_off()
    ax.text(0, 0.6, literal(why), transform=ax.transAxes, color=GREY)


def ticks(write: Callable[[float], str]) -> FuncFormatter:
    return FuncFormatter(lambda value, _: literal(write(value)))


def signed_ticks(unit: str = "") -> FuncFormatter:
    """For an axis of fractions, shown times 100."""
    return ticks(lambda value: f"{100 * value:+,.6g}{unit}" if abs(value) > 1e-12 else "0")


def money_ticks(currency: str) -> FuncFormatter:
    def write(value: float) -> str:
        amount = wording.chosen_money(abs(value), currency)
        return f"-{amount}" if value < -1e-12 else amount

    return ticks(write)


def plain_number(value: float) -> str:
    return f"{value:,.10f}".rstrip("0").rstrip(".")


def money_axis(
    ax: Axes, axes: str, least: float, most: float, currency: str, *, from_zero: bool = True
) -> bool:
    """Set up "x", "y" or "xy" for costs in this range. True if they are so far apart that the scale is logarithmic."""
    logarithmic = bool(least > 0 and most > 20 * least)
    limits = (least / 1.4, most * 1.4) if logarithmic else (0.0 if from_zero else least, most * 1.08 or 1.0)
    for name in axes:
        ax.set(**{f"{name}scale": "log" if logarithmic else "linear", f"{name}lim": limits})
        axis = getattr(ax, f"{name}axis")
        if logarithmic:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 300 * least else (1,)))
            axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(money_ticks(currency))
    return logarithmic


def legend_below(ax: Axes, columns: int = 2, *entries: Any, gap: float = 0.48) -> None:
    below = ax.transAxes + ScaledTranslation(0, -gap, ax.figure.dpi_scale_trans)
    ax.legend(
        *entries,
        fontsize=9,
        frameon=False,
        ncols=columns,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
    )


def span(estimates: list[Estimate], *marks: float) -> tuple[float, float]:
    """Axis limits that hold every finite figure and every mark, with room to spare."""
    figures = [part for each in estimates for part in (each.value, each.low, each.high) if part is not None]
    finite = [*marks, *filter(math.isfinite, figures)]
    room = 0.1 * (max(finite) - min(finite)) or 0.05
    return min(finite) - room, max(finite) + room


def labelled_rows(ax: Axes, labels: Sequence[str], limits: tuple[float, float], marks: Formatter) -> None:
    """Set up a row for each label, from the top down, with a line at zero."""
    ax.set(xlim=limits, ylim=(len(labels) - 0.5, -0.5))
    ax.axvline(0, color=INK, linewidth=1)
    ax.set_yticks(range(len(labels)), labels)
    ax.xaxis.set_major_formatter(marks)
    ax.grid(axis="x", alpha=0.25)


def interval_row(ax: Axes, y: float, estimate: Estimate, colour: str, *, hollow: bool = False) -> None:
    """A point and its interval. An unbounded end runs to the edge as an arrow, so set the limits first."""
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return
    left, right = ax.get_xlim()
    ends = max(estimate.low, left), min(estimate.high, right)
    ax.plot(ends, [y, y], color=colour, linewidth=2.2, linestyle=(0, (3, 1.2)) if hollow else "-")
    for end, true_end, arrow in zip(ends, (estimate.low, estimate.high), "<>", strict=True):
        ax.plot(end, y, marker="|" if end == true_end else arrow, color=colour, markersize=8, clip_on=False)
    ax.plot(estimate.value, y, "o", color=colour, markerfacecolor="white" if hollow else colour, markersize=7)


def waterfall(ax: Axes, labels: Sequence[str], sizes: Sequence[float], texts: Sequence[str]) -> None:
    """A bar for each size, with its text. The first and the last are costs, and the rest lead between them."""
    steps, levels, rows = sizes[1:-1], np.cumsum(sizes[:-1]), np.arange(len(sizes))
    starts = [0, *levels[:-1], 0]
    ax.barh(rows, sizes, 0.62, starts, color=[GREY, *(RED if step > 0 else BLUE for step in steps), GREY])
    ax.vlines(levels, rows[:-1] - 0.31, rows[1:] + 0.31, INK, linewidth=0.6)
    for row, start, size, text in zip(rows, starts, sizes, texts, strict=True):
        end = max(start, start + size)
        ax.annotate(literal(text), (end, row), (4, 0), textcoords="offset points", va="center", fontsize=9)
    ax.set_yticks(rows, labels)
    ax.set(xlim=(min(0, levels.min()), 1.3 * levels.max() or 1), ylim=(len(rows) - 0.5, -0.5))
