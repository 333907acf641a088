"""Pieces that the views of several results share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import pandas as pd

from savings_kit import wording
from savings_kit.answer import REASONS, Gate
from savings_kit.challenges.trials import Trial
from savings_kit.comparison.compare import Comparison
from savings_kit.findings import (
    SIMULATED,
    Finding,
    Parts,
    Trait,
    doubts_among,
    has_trait,
    in_doubt_because,
    parts_of,
)
from savings_kit.production.health import Feed, Lately, age_in_words
from savings_kit.production.holdout import HoldoutReport
from savings_kit.production.policy import MoneyFigure
from savings_kit.production.records import Spending
from savings_kit.production.sums import Window
from savings_kit.production.traffic import TrafficComparison
from savings_kit.results import Estimate
from savings_kit.show.document import Block, Cell, FirstScreen, Grid, Notes, Paragraph, Section

Writer = Callable[[float | None], str]
MOST_ROWS = 40
QUALITY = {"pass": "Pass rate", "score": "Average score", "none": "Quality"}
_COST_IN_BRIEF = {
    "lower": "Cheaper",
    "higher": "Dearer",
    "unproven": "Cost not proven",
    "unknown": "Cost unknown",
}
_QUALITY_IN_BRIEF = {
    "held": "held",
    "worse": "worse",
    "unproven": "not proven",
    "not_measured": "not measured",
}


def with_interval(estimate: Estimate, write: Writer, missing: str = "undefined") -> Cell:
    if estimate.value is None:
        return Cell(missing)
    return Cell(write(estimate.value), f"{write(estimate.low)} to {write(estimate.high)}")


def signed_percent(value: float | None) -> str:
    return wording.percent(value, signed=True)


def money_or_unknown(value: float | None, currency: str, *, total: bool = True) -> str:
    return "unknown" if pd.isna(value) else wording.money(value, currency, total=total)


def labelled(title: str, findings: Sequence[Finding]) -> str:
    """A plot's title, with what nobody may miss who sees only the plot."""
    labels = ["simulated data"] if any(found.code == SIMULATED.code for found in findings) else []
    labels += ["in doubt"] if doubts_among(findings) else []
    return f"{title} ({'; '.join(labels)})" if labels else title


def answer(
    title: str,
    sentence: str,
    tone: Gate,
    findings: Sequence[Finding],
    more: Sequence[str] = (),
    lines: Mapping[str, str] | None = None,
) -> FirstScreen:
    """Any doubt leads it, in the heading and above the figures."""
    doubts = doubts_among(findings)
    title = labelled(title, [found for found in findings if not found.is_doubt])
    if doubts:
        title = f"{in_doubt_because(doubts)}. As read: {title}"
    said = {label: line for label, line in (lines or {}).items() if line}
    leading = [Parts(f"In doubt: {each.fact}", each.cure) for each in map(parts_of, doubts)]
    return FirstScreen(title, sentence, tone, more, leading, said)


def findings_section(findings: Sequence[Finding], more: str = "") -> Section:
    """Less the doubts, which lead the answer."""
    notes = [parts_of(found) for found in findings if not found.is_doubt]
    notes += [Parts(more)] if more else []
    doubts = dict.fromkeys(found.code for found in doubts_among(findings))
    if codes := ",".join(code for code in doubts if not has_trait(code, Trait.NEVER_ACCEPTED)):
        cure = f"If you have looked into the doubt and the runs are right, say so with --accept {codes}."
        notes.insert(0, Parts("", cure))
    return Section("findings", "Worth knowing", [Notes(notes)] if notes else [])


def first_rows(grid: Grid, rest: str, most: int = MOST_ROWS) -> list[Block]:
    """A table cut to a readable length, with a line that says where the `rest` is."""
    if len(grid.rows) <= most:
        return [grid]
    more = Paragraph(f"{len(grid.rows) - most:,} more rows are in {rest}.", quiet=True)
    return [Grid(grid.header, grid.rows[:most], grid.words), more]


def headline(result: Comparison) -> str:
    """The verdict's first reason. The published one says "not shown to hold" of a fall that is shown."""
    has_fallen = result.verdict.reason == "pass_rate_not_equal" and result.verdict.quality == "worse"
    return "No measured saving: quality fell" if has_fallen else REASONS[result.verdict.reason].headline


def in_brief(result: Comparison) -> str:
    """A comparison's answer, for its row in a table."""
    quality = "better" if result.effect.is_better else _QUALITY_IN_BRIEF[result.verdict.quality]
    if result.doubts:
        return "In doubt"
    return (
        "A saving"
        if result.verdict.is_saving
        else f"{_COST_IN_BRIEF[result.verdict.cost]}; quality {quality}"
    )


def changes(result: Comparison) -> list[Cell]:
    """Under the `change_headings`."""
    effect, in_points = result.effect, partial(wording.points, margin=result.margin, unit="")
    return [
        with_interval(effect.cost.relative, signed_percent),
        with_interval(effect.quality.change, in_points),
    ]


def change_headings(result: Comparison) -> list[str]:
    return [f"Cost per {result.effect.per}", f"{QUALITY[result.grading]}, in points"]


def dates(window: Window) -> str:
    """``, from 2026-01-01 to 2026-01-30``, with the last day that is inside."""
    since, until = window.since, window.until
    words = [f"from {since:%F %R}".removesuffix(" 00:00")] if since else []
    if until and until == until.floor("D"):
        words.append(f"{'to' if since else 'up to'} {until - pd.Timedelta(days=1):%F}")
    elif until:
        words.append(f"until {until:%F %R}")
    return f", {' '.join(words)}" if words else ""


BUT = {
    "worse": "but quality fell",
    "unproven": "but equal quality is not proven",
    "not_measured": "but quality was not measured",
}
_MUCH = 0.2  # of the baseline's successes


def span(change: Estimate, down: str = "less", up: str = "more") -> str:
    """`` (5.2% to 35.9%)``, with a word for each end where they are on either side of zero."""
    low, high = change.low, change.high
    if low is None or high is None:
        return ""
    if low <= -1 < (change.value or 0) and high < 0:
        return f" (at least {wording.percent(-high)})"
    if math.isinf(high) or low <= -1 < (change.value or 0):
        return " (too few runs to give a range)"
    if low * high > 0:
        return " ({} to {})".format(*map(wording.percent, sorted((abs(low), abs(high)))))
    return f" (from {wording.percent(-low)} {down} to {wording.percent(high)} {up})"


def span_saved(low: float, high: float, write: Callable[[float], str]) -> str:
    """Of an amount that was saved, or lost where it is negative: ``$20 to $35``."""
    if low * high > 0:
        return " to ".join(map(write, sorted((abs(low), abs(high)))))
    return f"from {write(abs(low))} lost to {write(high)} saved"


def much_at_stake(worst_change: float, start: float) -> str:
    """A margin is in points, so it protects little where few runs pass to begin with."""
    if not start or (share := -worst_change / start) <= _MUCH:
        return ""
    most = wording.rounded(min(share, 1))
    return f"But from so low a start, that may be a fall by {most}: consider a smaller margin."


def quality_words(
    answer: str, levels: str, change: Estimate, margin: float, sample: str, *, start: float, where: str = ""
) -> str:
    """`start` is the baseline's level."""
    assert change.low is not None
    assert change.high is not None
    most, least = (wording.percent(-end, edge=margin, unit="") for end in (change.low, change.high))
    if answer == "worse":
        return f"Worse{where}. {levels}: a fall of {least} to {most} points."
    if change.low > 0 and answer == "held":
        least, most = (wording.percent(end, unit="") for end in (change.low, change.high))
        return f"Better{where}. {levels}: a rise of {least} to {most} points."
    if answer == "held":
        if change.low >= 0:
            return f"Held. {levels}."
        within = f"Held. {levels}; any fall is under {wording.margin_points(margin)}."
        return f"{within} {much_at_stake(change.low, start)}".strip()
    if -change.low < margin:
        return f"Not proven. {levels}, in only {sample}."
    return f"Not proven. {levels}, and {sample} cannot rule out a fall of up to {most} points."


def checked(trials: Sequence[Trial]) -> str:
    """A doubt speaks for itself, so this speaks only where there is none."""
    if not trials or not all(each.survives for each in trials):
        return ""
    return f"It survives {wording.count(len(trials), 'other reading')} of the data."


def section(trials: Sequence[Trial]) -> Section:
    rows: list[list[str | Cell]] = [
        [
            wording.capitalised(each.challenge.assumption),
            "Survives" if each.survives else Cell("Changes the answer", style="flagged"),
            "unknown" if math.isnan(each.cost) else signed_percent(each.cost),
            "unknown" if math.isnan(each.quality) else wording.points(each.quality),
        ]
        for each in trials
    ]
    table = Grid(["Reading", "Outcome", "Change in cost", "Change in quality"], rows, words=2)
    return Section("challenges", "Other ways to read the data", [table] if rows else [], brief=False)


NOT_CONCURRENT = (
    "Do not count this as a saving. To see why the bill moved, use explain_bill on the records of calls."
)
_SEQUENTIAL = (
    "They are sequential. A report that is read again and again would sooner or later show a false saving with "
    "ordinary intervals; these are wider, and hold at every look together."
)
_LARGE = 1000  # from which an estimate of a bill has no cents


def footnote(result: HoldoutReport | TrafficComparison) -> Section:
    note = (
        f"Ranges are {wording.level(result.confidence)} intervals, by the {result.method} method "
        f"(version {result.method_version}). {_SEQUENTIAL if result.sequential else ''}"
    )
    return Section("footnote", "", [Paragraph(note.strip(), quiet=True)])


def production_dates(window: Window) -> str:
    """``, from 30 November to 27 December 2026``, with the last day that is inside."""
    since, until = window.since, window.until
    if not (since and until) or since != since.floor("D") or until != until.floor("D"):
        return dates(window)
    last = until - pd.Timedelta(days=1)
    end = f"{last.day} {last.month_name()} {last.year}"
    if since == last:
        return f", on {end}"
    year = "" if since.year == last.year else f" {since.year}"
    return f", from {since.day} {since.month_name()}{year} to {end}"


def estimated_bill(amount: float, currency: str) -> str:
    """With enough digits to stand beside what was spent, however small the saving."""
    return f"{currency}{amount:,.0f}" if amount >= _LARGE else wording.money(amount, currency, total=True)


def bill(spending: Spending, saved: MoneyFigure, *, otherwise: str) -> str:
    """What was spent, and what would have been `otherwise`, as in "Without shaping"."""
    if spending.spent is None:
        return ""
    write = partial(estimated_bill, currency=saved.currency)
    text = f"You spent {wording.money(spending.spent, saved.currency, total=True)}"
    if spending.without_cost:
        text += " by the costs that are known"
    if saved.amount is None:
        return f"{text}."
    in_all = spending.estimated
    if spending.without_cost:
        text += f", and about {write(in_all)} in all"
    text += f". {otherwise} it would have been about {write(in_all + saved.amount)}"
    if saved.low is None or saved.high is None:
        return f"{text}."
    return f"{text} ({write(max(in_all + saved.low, 0))} to {write(in_all + saved.high)})."


def lately(recent: Lately | None, feed: Feed, write: Callable[[float], str]) -> str:
    """`write` gives an amount with its unit."""
    return " ".join(filter(None, [_last_days(recent, write) if feed.is_concurrent else "", _newest(feed)]))


def _last_days(recent: Lately | None, write: Callable[[float], str]) -> str:
    if recent is None:
        return ""
    value, low, high = recent.saved.value, recent.saved.low, recent.saved.high
    name = wording.capitalised(recent.name)
    if value is None or low is None or high is None:
        return f"{name} had too few records for a figure."
    if low * high <= 0:
        return f"{name} showed no clear saving or loss ({span_saved(low, high, write)})."
    return f"{name} {'lost' if value < 0 else 'saved'} {write(abs(value))} ({span_saved(low, high, write)})."


def _newest(feed: Feed) -> str:
    if feed.newest is None or any(each.code == "stale_data" for each in feed.findings):
        return ""  # that finding says it
    time = f"{feed.newest.day} {feed.newest.month_name()} at {feed.newest:%R} UTC".removesuffix(
        " at 00:00 UTC"
    )
    if feed.age is None:
        return f"The newest record is from {time}."
    return f"The newest record, from {time}, was {age_in_words(feed.age)} old when this was made."


@dataclass(frozen=True)
class Measure:
    """Figures of one `unit` share a plot. A `price` is a forecast and `money_spent` a sum, so neither has one."""

    label: str
    unit: Literal["change", "money_saved", "money_spent", "tokens_saved", "price", "unknown"]


UNKNOWN = Measure("", "unknown")  # a later release wrote it
