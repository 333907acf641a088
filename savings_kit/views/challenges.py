"""The other readings that a result was set against: a line for its first screen, and the whole list."""

import math
from collections.abc import Sequence

from savings_kit import wording
from savings_kit.challenges.trials import Trial
from savings_kit.views import parts
from savings_kit.views.document import Cell, Grid, Section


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
            "unknown" if math.isnan(each.cost) else parts.signed_percent(each.cost),
            "unknown" if math.isnan(each.quality) else wording.points(each.quality),
        ]
        for each in trials
    ]
    table = Grid(["Reading", "Outcome", "Change in cost", "Change in quality"], rows, words=2)
    return Section("challenges", "Other ways to read the data", [table] if rows else [], brief=False)
