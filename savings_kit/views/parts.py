"""Pieces that the views of several results share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pandas as pd

from savings_kit import wording
from savings_kit.answer import Gate
from savings_kit.comparison.compare import Comparison
from savings_kit.finding_codes import Trait, has_trait
from savings_kit.findings import SIMULATED, Finding, Parts, doubts_among, in_doubt_because, parts_of
from savings_kit.reasons import REASONS
from savings_kit.results import Estimate
from savings_kit.streams.window import Window
from savings_kit.views.document import Block, Cell, FirstScreen, Grid, Notes, Paragraph, Section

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
