"""Names, ranges and the words on quality, as every first screen gives them."""

import math
from collections.abc import Callable

from savings_kit import wording
from savings_kit.results import Estimate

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
