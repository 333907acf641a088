"""Pieces that the views of several results share."""

from collections.abc import Callable, Sequence

from savings_kit import wording
from savings_kit.results import SIMULATED, Estimate, Finding
from savings_kit.views.document import Block, Bullets, Cell, Grid, Paragraph, Section

Writer = Callable[[float | None], str]
MOST_ROWS = 40


def with_interval(estimate: Estimate, write: Writer, missing: str = "undefined") -> Cell:
    if estimate.value is None:
        return Cell(missing)
    return Cell(write(estimate.value), f"{write(estimate.low)} to {write(estimate.high)}")


def signed_percent(value: float | None) -> str:
    return wording.percent(value, signed=True)


def labelled(title: str, findings: Sequence[Finding]) -> str:
    return f"{title} (simulated data)" if any(found.code == SIMULATED.code for found in findings) else title


def findings_section(findings: Sequence[Finding]) -> Section:
    return Section(
        "findings", "Worth knowing", [Bullets([found.text for found in findings])] if findings else []
    )


def first_rows(grid: Grid, rest: str, most: int = MOST_ROWS) -> list[Block]:
    """A table cut to a readable length, with a line that says where the `rest` is."""
    if len(grid.rows) <= most:
        return [grid]
    more = Paragraph(f"{len(grid.rows) - most:,} more rows are in {rest}.", quiet=True)
    return [Grid(grid.header, grid.rows[:most], grid.words), more]
