"""The records as one table, with a row for each model and day. Days are in UTC, and counted from 1970."""

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.billing.tally import SUMS, TOKENS, TOKENS_WITHOUT_COST, BillTally
from savings_kit.challenges.tokens import USUAL_PRICES
from savings_kit.errors import InputError
from savings_kit.io.costs.prices import price_requests
from savings_kit.io.costs.rates import PriceList

_PROBE = 1000  # tokens: too few to reach the price of a long context


def by_hour(tally: BillTally) -> pd.DataFrame:
    if not tally.sums:
        raise InputError(
            "No call has a time, so there are no periods to compare. Name the column that holds it: "
            'columns={"started_at": "NAME"}, or --column started_at=NAME.'
            if tally.undated
            else "There are no model calls in the source. Export it again."
        )
    table: pd.DataFrame = tally.sums.table().to_pandas().rename(columns={"name": "model"})
    table = table.reindex(columns=["model", "hour", *SUMS], fill_value=0)
    return table.sort_values(["model", "hour"], ignore_index=True)


def listed_rates(hours: pd.DataFrame, prices: PriceList | None) -> pd.DataFrame:
    """Each model's price for a token of each kind, on the last day of the records. NaN where the list has none."""
    models = hours["model"].unique()
    if prices is None:
        return pd.DataFrame(np.nan, models, TOKENS)
    kinds = len(schema.TOKEN_COLUMNS)
    probes = pd.DataFrame(np.tile(_PROBE * np.eye(kinds), (len(models), 1)), columns=TOKENS)
    probes["model"] = models.repeat(kinds)
    probes["started_at"] = pd.Timestamp(int(hours["hour"].max()), unit="h", tz="UTC")
    return pd.DataFrame(price_requests(prices, probes)[0].reshape(-1, kinds) / _PROBE, models, TOKENS)


def fixed_rates(listed: pd.DataFrame) -> pd.DataFrame:
    """The one list by which both periods' tokens are weighed. Only the ratios within a model matter."""
    has_list = listed["input_tokens"] > 0
    scale = listed["input_tokens"].where(has_list, 1.0)
    usual = pd.DataFrame(np.outer(scale, USUAL_PRICES[0]), listed.index, TOKENS)
    return listed.where(has_list, axis=0).fillna(usual)


def by_day(hours: pd.DataFrame, rates: pd.DataFrame) -> pd.DataFrame:
    """With `estimated`, the cost of the calls that have none, and `bill`, which holds that too.

    Such a call takes its model's cost for like tokens, or else for a call, on that day or the nearest before or after.
    Where the model has no cost at all, it takes the mean of every call, and counts in `guessed`.
    """
    days = hours.assign(day=hours["hour"] // 24).groupby(["model", "day"], as_index=False)[SUMS].sum()
    weights = rates.loc[days["model"]].to_numpy()
    weight = (days[TOKENS].to_numpy() * weights).sum(axis=1)
    weight_without_cost = (days[TOKENS_WITHOUT_COST].to_numpy() * weights).sum(axis=1)
    with_cost = days["calls"] - days["without_cost"]
    with_both = with_cost - days["without_tokens"] + days["without_either"]

    def nearest(ratio: "pd.Series[float]") -> "pd.Series[float]":
        known = ratio.where(np.isfinite(ratio))
        return known.groupby(days["model"]).ffill().groupby(days["model"]).bfill()

    cost_with_tokens = (days["cost"] - days["cost_without_tokens"]).where(with_both > 0)
    per_weight = nearest(cost_with_tokens / (weight - weight_without_cost))
    per_call = nearest(days["cost"] / with_cost)
    days["guessed"] = days["without_cost"].where(per_call.isna(), 0)
    if not with_cost.any():
        raise InputError("No call has a cost. Compute the costs from the tokens, with prices= or --prices.")
    per_call = per_call.fillna(days["cost"].sum() / with_cost.sum())
    by_tokens = (per_weight * weight_without_cost).fillna(
        per_call * (days["without_cost"] - days["without_either"])
    )
    days["estimated"] = by_tokens + per_call * days["without_either"]
    days["bill"] = days["cost"] + days["estimated"]
    days["bill_with_tokens"] = days["cost"] - days["cost_without_tokens"] + by_tokens
    return days
