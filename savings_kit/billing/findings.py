"""What a reader should know of the records behind a bill."""

from collections.abc import Iterator

import pandas as pd

from savings_kit import checks, wording
from savings_kit.billing.periods import Period, date_of
from savings_kit.billing.result import BillExplanation
from savings_kit.billing.tally import NO_MODEL, BillTally
from savings_kit.findings import Finding, each_once, with_cure

_SAID_ANEW = ("calls_without_cost", "calls_without_input")  # of the two periods, and not of the whole source
_FEWEST_DAYS = 7  # with one row for each model, to suggest totals
_MOST_NAMED = 4  # days


def _some_days(days: list[int]) -> str:
    named = ", ".join(str(date_of(day)) for day in days[:_MOST_NAMED])
    return f"{named} and {len(days) - _MOST_NAMED:,} more" if len(days) > _MOST_NAMED else named


def of_the_source(tally: BillTally) -> Iterator[Finding]:
    yield from each_once(found for found in tally.ordered_findings() if found.code not in _SAID_ANEW)
    for remark in sorted(tally.remarks):
        yield Finding(remark.code, f"In computing the costs that the records lack: {remark.text}.")
    if tally.undated:
        yield Finding(
            "calls_undated", f"Left out, for want of a time: {wording.count(tally.undated, 'call')}."
        )


def of_the_days(result: BillExplanation, recorded: Period) -> Iterator[Finding]:
    if days := result.before.days_without_records + result.after.days_without_records:
        text = (
            f"There are no records for {_some_days(days)}. If calls were made then, their period's bill is too low, "
            "and the step for volume is wrong."
        )
        yield Finding("days_without_records", text)
    for day in sorted({result.by_day.index[0], result.by_day.index[-1]}):
        if not recorded.start <= day < recorded.end:
            is_used = result.before.period.start <= day < result.after.period.end
            outcome = "so its bill is too low" if is_used else "which is in neither period"
            yield Finding(
                "part_of_a_day", f"The records seem to hold only part of {date_of(day)}, {outcome}."
            )


def of_the_calls(rows: pd.DataFrame, currency: str, unlisted: list[str]) -> Iterator[Finding]:
    """`rows` are the days of both periods. The `unlisted` models have no row in the prices."""
    calls = int(rows["calls"].sum())

    def some(name: str) -> str:
        return f"{int(rows[name].sum()):,} of the {calls:,} calls"

    if rows["computed"].any():
        text = (
            f"The cost of {some('computed')} is computed from tokens and the prices. It is no bill, and shows no "
            "change of price that the list lacks."
        )
        yield Finding("costs_computed", text)
    if rows["without_cost"].any():
        estimate = wording.money(rows["estimated"].sum(), currency, total=True)
        text = (
            f"There is no cost for {some('without_cost')}. The bills hold an estimate of {estimate} for them."
        )
        yield with_cure("calls_without_cost", text, "To compute it, give prices= or --prices.")
    if rows["without_tokens"].any():
        text = f"With no token counts for {some('without_tokens')}, their part is not split into size, cache and price."
        yield Finding("bill_not_split", text)
    if (rows["model"] == NO_MODEL).all():
        yield Finding(
            "bill_not_split", "No call names its model, so a change of models shows in the other steps."
        )
    if rows["without_tokens"].sum() < calls:
        if not rows[["cache_read_tokens", "cache_write_tokens"]].to_numpy().any():
            text = "No call records cached tokens. If a cache was used, a change in its hits shows as one in prices."
            yield Finding("bill_not_split", text)
        if unlisted:
            text = (
                f"The tokens of {checks.listing(unlisted)} are weighed at the usual ratios of prices. Where the real "
                "ones differ, some of a change in size or cache shows as one in prices."
            )
            yield with_cure("usual_price_ratios", text, "To use the real ones, give prices= or --prices.")
    if (rows["calls"] == 1).all() and rows["day"].nunique() >= _FEWEST_DAYS:
        text = (
            "Each model has one row a day. If the rows are totals, a change in traffic shows as one in size."
        )
        yield Finding("bill_not_split", text)
