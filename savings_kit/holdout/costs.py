"""The cost of a usage record that states none, from its cache counts and the user's prices, or else its arm's mean."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from savings_kit import checks
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, with_cure
from savings_kit.holdout.totals import Arms, Totals, pooled
from savings_kit.io.costs.own_prices import OwnPrices, read_prices
from savings_kit.io.costs.prices import GENAI_PRICES
from savings_kit.io.streamed import RecordCells
from savings_kit.io.usage import CACHE_COUNTS
from savings_kit.stats.arrays import Floats
from savings_kit.streams import blank_costs

_EXAMPLE = '{"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}'


def chosen_prices(given: Mapping[str, Any]) -> OwnPrices | None:
    """With one row. Usage records name no model, so one set of prices serves them all."""
    rates = {
        kind: given[f"{kind}_price"] for kind in ("input", "output") if given[f"{kind}_price"] is not None
    }
    if len(rates) == 1:
        raise ConfigurationError("Give both input_price and output_price, each for a million tokens.")
    if rates and given["prices"] is not None:
        raise ConfigurationError("Give either prices, or input_price and output_price.")
    if given["prices"] is None:
        return read_prices(rates) if rates else None
    is_list = isinstance(given["prices"], str) and given["prices"] == GENAI_PRICES
    prices = None if is_list else read_prices(given["prices"])
    if (
        prices is None
        or len(prices.rates) != 1
        or math.isnan(rates_of(prices)["input"] + rates_of(prices)["output"])
    ):
        raise ConfigurationError(
            f"Usage records name no model, so give one set of prices for a million tokens, such as {_EXAMPLE}. "
            "For traffic of several models, record each run's cost."
        )
    return prices


def rates_of(prices: OwnPrices) -> Mapping[str, float]:
    return next(iter(prices.rates.values()))


def with_costs(
    data: pa.Table, cells: RecordCells, prices: OwnPrices | None
) -> tuple[pa.Table, list[Finding]]:
    """A stated cost is kept. Without cache reads and their price, tokens times prices would be no bill."""
    if prices is None or "cache_read_tokens" not in data.column_names:
        return data, []
    stated = data["cost"].to_numpy() if "cost" in data.column_names else np.full(len(data), np.nan)
    wanted = np.isnan(stated) & ~np.isnan(data["cache_read_tokens"].to_numpy())
    if not wanted.any():
        return data, []
    rates, cached = rates_of(prices), {name: data[name].to_numpy() for name in CACHE_COUNTS if name in cells}
    if math.isnan(rates["cache_read"]):
        text = "The cache counts would give the bill, if the cache had prices."
        return data, [with_cure("not_priced", text, f"Give prices={_EXAMPLE}, or --prices.")]
    uncached: Floats = data["input_tokens_after"].to_numpy() - np.sum(list(cached.values()), axis=0)
    cells.refuse(
        "input_tokens_after",
        wanted & (uncached < 0),
        "is below the run's cache counts. It must be the whole prompt as it was sent, with its cached part.",
    )
    costs = uncached * rates["input"] + data["output_tokens"].to_numpy() * rates["output"]
    for name, counts in cached.items():
        kind = name.removesuffix("_tokens")
        if math.isnan(rates[kind]) and (counts[wanted] > 0).any():
            raise ConfigurationError(
                f"The records have {name}, and the prices have no {checks.listing([kind])}. Add it."
            )
        costs += counts * np.nan_to_num(rates[kind])
    text = "Where a run has no cost, it is computed from its tokens, cache counts and the given prices."
    if "cache_write_tokens" not in cached:
        text += " There are no cache_write_tokens, so none are priced."
    data = data.select([name for name in data.column_names if name != "cost"])
    data = data.append_column("cost", pa.array(np.where(wanted, costs / 1e6, stated)))
    return data.append_column("priced", pa.array(wanted)), [Finding("costs_computed", text)]


def with_few_blanks_filled(tenants: Sequence[Arms]) -> list[Arms]:
    """At the mean of the whole arm. They take its mean square too, so that they do not narrow its spread."""
    arms = pooled(tenants)
    if not blank_costs.are_few([arm.recorded_costs() for arm in arms]):
        return list(tenants)

    def filled(part: Totals, arm: Totals) -> Totals:
        if not part.without_cost:
            return part
        share = part.without_cost / (arm.runs - arm.without_cost)
        return part._replace(
            without_cost=0,
            cost_of_blanks=0,
            blanks_by_model=0,
            cost=part.cost + share * arm.cost,
            cost_squares=part.cost_squares + share * arm.cost_squares,
        )

    return [Arms(*map(filled, tenant, arms)) for tenant in tenants]
