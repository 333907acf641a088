"""The index page of scheduled reports: each one's figure over time, by itself."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from html import escape
from itertools import islice
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from savings_kit import wording
from savings_kit.findings import Parts
from savings_kit.production.sums import Window
from savings_kit.results import Estimate
from savings_kit.show import parts
from savings_kit.show.document import Cell, FirstScreen, Grid, Paragraph, page, picture
from savings_kit.show.parts import UNKNOWN, Measure
from savings_kit.show.plots import canvas

_MARKS = {
    "yes": (canvas.BLUE, "o", "Goal met"),
    "no": (canvas.RED, "X", "Not met, or not as quoted"),
    "open": (canvas.GREY, "s", "Not proven"),
}
_MOST_ROWS = 5
_NOTE = (
    "Each figure is that report's own, with its own interval. None is pooled with another: reports may share runs, and "
    "models and prices change."
)


def index_page(
    title: str,
    names: Sequence[str],
    failed: Collection[str],
    history: pd.DataFrame | None,
    measures: Mapping[str, Measure],
    damage: str = "",
) -> str:
    by_name = (
        {} if history is None else {str(name): rows for name, rows in history.groupby("report", sort=False)}
    )
    sections = [Paragraph(damage).html()] if damage else []
    for name in dict.fromkeys([*names, *by_name]):
        sections.append(f"<h2>{escape(name)}</h2>")
        if name in failed:
            after = (
                "What follows is from earlier runs." if name in by_name else "It has never been published."
            )
            sections.append(FirstScreen("The last run failed", after, "no").html())
        if name in by_name:
            sections += _report(name, by_name[name], measures, is_scheduled=name in names)
    return page(
        title,
        f'<div class="sk">{"".join(sections)}</div>',
        f"{_NOTE} Times are in UTC.",
    )


def _report(
    name: str, rows: pd.DataFrame, measures: Mapping[str, Measure], *, is_scheduled: bool
) -> list[str]:
    records = [_as_decided(row, measures) for row in rows.to_dict("records")]
    made_last, has_windows = records[-1], bool(rows[["since", "until"]].notna().any(axis=None))
    records.sort(key=lambda row: row["end"])  # a report that was filled in later stands where its window is
    for before, row in zip([records[0], *records], records, strict=False):
        row["answer_changed"] = row["tone"] != before["tone"]
    last = records[-1]
    rows = pd.DataFrame(records).astype(dict.fromkeys(["value", "low", "high"], float))
    rows = rows.drop_duplicates(["start", "end"], keep="last")  # a window that was made again is drawn once
    blocks = [f"<p><b>{_dates(last)}</b></p>"] if _dates(last) else []
    blocks.append(_answer(last).html())
    blocks.append(_link(name if last is made_last else last["folder"], last, is_scheduled=is_scheduled))
    alike = rows[rows["unit"] == last["unit"]]
    if last["unit"] not in ("price", "money_spent", "unknown") and alike["value"].count():
        figure = _plot(alike, last)
        blocks.append(picture(figure.svg(), figure.narrow_svg(), figure.description()))
    table: list[list[str | Cell]] = [
        [
            _when(row),
            _answer_in_table(row),
            _figure(row) if row["measure"] == last["measure"] else f"{row['label']}: {_figure(row)}",
        ]
        for row in reversed(records)
    ]
    header = ["Window" if has_windows else "Made", "Answer", last["label"]]
    blocks.append(Grid(header, table[:_MOST_ROWS], words=2).html())
    if earlier := table[_MOST_ROWS:]:
        summary = wording.count(len(earlier), "earlier report")
        blocks.append(
            f"<details><summary>{summary}</summary>{Grid(header, earlier, words=2).html()}</details>"
        )
    return blocks


def _as_decided(row: Any, measures: Mapping[str, Measure]) -> Any:
    """An audit is decided by the figure that its claim is about. A report with no window stands where it was made."""
    claim = row["claim"] or {}
    end = row["until"] if pd.notna(row["until"]) else row["made_at"]
    times = {"start": row["since"] if pd.notna(row["since"]) else end, "end": end}
    measure = measures.get(claim.get("measure", row["measure"]), UNKNOWN)
    return {
        **row,
        **claim,
        **times,
        "label": measure.label,
        "unit": measure.unit,
        "saving": claim.get("saving"),
    }


def _link(folder: str, row: Any, *, is_scheduled: bool) -> str:
    link = f'<a href="{quote(folder)}/report.html">Open this report</a>. ' if folder else ""
    note = "" if is_scheduled else " It is not in the configuration that ran last."
    return f"<p>{link}Made on {row['made_at']:%F at %R}.{note}</p>"


def _dates(row: Any) -> str:
    window = Window(*(None if pd.isna(row[end]) else row[end] for end in ("since", "until")))
    return parts.dates(window).removeprefix(", ").capitalize()


def _when(row: Any) -> Cell:
    made, link = f"{row['made_at']:%F %R}", row["folder"] and f"{quote(row['folder'])}/report.html"
    if dates := _dates(row):
        return Cell(dates, f"made {made}", link=link)
    return Cell(made, link=link)


def _answer_in_table(row: Any) -> Cell:
    """Only a change for the worse is flagged."""
    if not row["answer_changed"]:
        return Cell(row["heading"])
    return Cell(row["heading"], "changed", "flagged" if row["tone"] == "no" else "")


def _writer(row: Any) -> parts.Writer:
    if row["unit"] in ("money_saved", "money_spent"):
        return partial(wording.money, currency=row["currency"], total=True)
    return parts.signed_percent if row["unit"] == "change" else wording.tokens


def _answer(row: Any) -> FirstScreen:
    doubts = [Parts(fact) for fact in row["doubts"]]
    if row["lines"]:
        lines = dict(islice(row["lines"].items(), 3))
        if row["doubts"] and "Pass" in row["lines"]:
            lines["Pass"] = row["lines"]["Pass"]
        return FirstScreen(row["heading"], "", row["tone"], (), doubts, lines)
    more = []
    if pd.notna(row["input_tokens_saved"]):
        more.append(f"Input tokens saved: {wording.tokens(row['input_tokens_saved'])} (measured).")
    return FirstScreen(row["heading"], f"{row['label']}: {_figure(row)}.", row["tone"], more, doubts)


def _figure(row: Any) -> Cell:
    if pd.isna(row["value"]):
        return Cell("insufficient data" if row["basis"] == "insufficient" else "undefined")
    write = _writer(row)
    notes = [f"{row['basis']} costs" if row["unit"] == "change" else row["basis"]]
    if row["unit"] == "price":
        return Cell(wording.money(row["value"], row["currency"], total=True), "estimated", "estimated")
    if pd.notna(row["low"]) and pd.notna(row["confidence"]):
        notes.append(
            f"{wording.level(row['confidence'])} interval {write(row['low'])} to {write(row['high'])}"
        )
    notes += [] if row["saving"] is None else [f"claimed: {wording.percent(row['saving'])} less"]
    return Cell(write(row["value"]), "; ".join(notes), "estimated" if row["basis"] == "estimated" else "")


def _plot(rows: pd.DataFrame, last: Any) -> canvas.Picture:
    figure = canvas.picture(3.1)
    ax, is_estimate = figure.add_subplot(), last["unit"] != "change"
    starts, ends = (
        date2num(rows[name].dt.tz_localize(None).to_numpy())  # type: ignore[no-untyped-call]
        for name in ("start", "end")
    )
    # Windows that follow each other are drawn across their days; one that grows or slides, at its last day.
    are_apart = bool((starts[1:] >= ends[:-1]).all())
    starts = starts if are_apart else ends
    days = (starts + ends) / 2
    known = rows["value"].notna().to_numpy()
    bottom, top = canvas.span(
        [Estimate(*each) for each in rows[known][["value", "low", "high"]].to_numpy()],
        0.0,
        *-rows["saving"].dropna(),
    )
    ax.axhline(0, color=canvas.INK, linewidth=0.9)
    for answer, (colour, marker, label) in _MARKS.items():
        if not (chosen := known & (rows["tone"] == answer).to_numpy()).any():
            continue
        low, high = (np.clip(rows[end][chosen], bottom, top) for end in ("low", "high"))
        ax.vlines(days[chosen], low, high, colour, "dashed" if is_estimate else "solid", linewidth=1.6)
        ax.hlines(rows["value"][chosen], starts[chosen], ends[chosen], colour, alpha=0.4, linewidth=1)
        face, size = "white" if is_estimate else colour, 6 if len(rows) < 60 else 3
        ax.plot(days[chosen], rows["value"][chosen], marker, color=colour, mfc=face, ms=size, label=label)
    for at, day in enumerate(days[rows["answer_changed"].to_numpy()]):
        ax.axvline(day, color=canvas.GREY, alpha=0.2, lw=7, zorder=0, label=None if at else "Answer changed")
    if rows["saving"].notna().any():
        ax.plot(days, -rows["saving"].astype(float), "D", color=canvas.INK, mfc="none", label="The claim")
    room = 0.06 * (ends.max() - starts.min()) or 0.5
    ax.set(xlim=(starts.min() - room, ends.max() + room), ylim=(bottom, top))
    locator = AutoDateLocator(minticks=3, maxticks=5)  # type: ignore[no-untyped-call]
    ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    ax.yaxis.set_major_formatter(canvas.ticks(_writer(last)) if is_estimate else canvas.signed_ticks("%"))
    canvas.finish(ax, *_title_and_note(rows, last, are_apart=are_apart))
    canvas.legend_below(ax, 4)
    return figure


def _title_and_note(rows: pd.DataFrame, last: Any, *, are_apart: bool) -> tuple[str, str]:
    side = "below zero is cheaper" if last["unit"] == "change" else "estimated; above zero is a saving"
    what = last["label"] if rows["measure"].nunique() == 1 else "The figure that decided it"
    if len(rows) > 1 and rows["since"].notna().all() and rows["since"].nunique() == 1:
        return (
            f"Running totals: {what.lower()} ({side})",
            f"Each point covers every day from {last['since']:%F}",
        )
    return f"{what} ({side})", "" if are_apart else "These windows overlap, and each is drawn at its end"
