"""A holdout's sums by day, and what they say of its feed and of its last days."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from savings_kit.holdout.amounts import Money
from savings_kit.results import Estimate, converted
from savings_kit.streams import feed
from savings_kit.streams.days import ArmDays, ArmKey, DaySums
from savings_kit.streams.engines import Tally
from savings_kit.streams.lately import Lately, Saving, Sums, Trend, saving_in
from savings_kit.streams.window import Window


def sums_by_day(data: pa.Table, times: pd.DatetimeIndex | None) -> DaySums:
    """Of the cost; or without one, of the tokens that decide in its place."""
    if times is None:
        return DaySums()
    if "cost" in data.column_names and not pd.isna(cost := data["cost"].to_numpy()).all():
        values = {"cost": cost}
    else:
        saved = data["input_tokens_before"].to_numpy() - data["input_tokens_after"].to_numpy()
        values = {"output": data["output_tokens"].to_numpy(), "input_saved": saved}
    return DaySums.of(data["tenant"].combine_chunks(), times, values, data["held"].to_numpy())


def check_feed(tally: Tally, tenants: Sequence[str], options: Mapping[str, Any]) -> feed.Feed:
    arms: dict[ArmKey, ArmDays] = {held: tally.arrivals().arm(tenants, held=held) for held in (True, False)}
    return feed.check(tally, arms, Window.chosen(options), options["max_age"])


def lately(
    tally: Tally,
    tenants: Sequence[str],
    options: Mapping[str, Any],
    figures: Mapping[str, Any],
    whole: Estimate,
) -> Lately | None:
    """In the unit that decides: the bill, or else list prices, or else tokens."""
    if not (span := tally.arrivals().span().within(Window.chosen(options))):
        return None
    held, shaped = (tally.by_day.arm(tenants, held=held) for held in (True, False))
    saving = saving_in("cost") if figures["bill"] else _in_tokens(figures["money"])
    return Trend(held, shaped, span, options["every"], options["confidence"]).lately(saving, whole)


def _in_tokens(prices: Money | None) -> Saving:
    for_input, for_output = (prices.input_price / 1e6, prices.output_price / 1e6) if prices else (1.0, 1.0)

    def saving(held: Sums, shaped: Sums, z: float) -> Estimate:
        output = saving_in("output")(held, shaped, z)
        return converted(output, lambda tokens: for_input * shaped["input_saved"] + for_output * tokens)

    return saving
