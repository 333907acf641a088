"""The words on money, time and ranges that a holdout and an A/B test share."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from savings_kit import wording
from savings_kit.holdout.amounts import MoneyFigure
from savings_kit.holdout.result import HoldoutReport
from savings_kit.streams.feed import Feed, age_in_words
from savings_kit.streams.lately import Lately
from savings_kit.streams.spending import Spending
from savings_kit.streams.window import Window
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views import parts
from savings_kit.views.document import Paragraph, Section
from savings_kit.views.phrases import span_saved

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


def dates(window: Window) -> str:
    """``, from 30 November to 27 December 2026``, with the last day that is inside."""
    since, until = window.since, window.until
    if not (since and until) or since != since.floor("D") or until != until.floor("D"):
        return parts.dates(window)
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
