"""The cost of requests, from the user's own prices or from list prices. Files and the runner both come through here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.errors import ConfigurationError
from savings_kit.io import files
from savings_kit.io.costs.list_prices import ListPrices
from savings_kit.io.costs.own_prices import read_prices
from savings_kit.io.costs.rates import LikeRequests, PriceList, Remark
from savings_kit.io.costs.spend import Request
from savings_kit.stats.arrays import Floats, Ints

Prices: TypeAlias = files.PathLike | pd.DataFrame | Mapping[str, Any]
GENAI_PRICES = "genai-prices"
_LIKE = ("model", "provider", "price_context", "arm", "is_sum")


def open_prices(prices: Prices) -> PriceList:
    return ListPrices() if isinstance(prices, str) and prices == GENAI_PRICES else read_prices(prices)


def request_table(by_row: Mapping[int, Sequence[Request]]) -> pd.DataFrame:
    """Requests in the columns of a table of calls, with the `row` of the run that each is of."""
    records = [
        {
            "row": row,
            "model": each.model,
            "provider": each.provider,
            "price_context": each.context,
            "is_sum": not each.is_single,
            "started_at": each.time,
            **each.spend._asdict(),
            **each.units,
        }
        for row, requests in by_row.items()
        for each in requests
    ]
    table = pd.DataFrame(records, columns=None if records else ["row"])
    if records:
        table["started_at"] = pd.to_datetime(table["started_at"], utc=True, format="mixed", errors="coerce")
    return table


def price_requests(prices: PriceList, requests: pd.DataFrame) -> tuple[Floats, dict[Remark, Ints]]:
    """Each row's cost or NaN, and the rows that each remark is about."""
    costs, remarks = np.full(len(requests), np.nan), dict[Remark, list[Ints]]()
    if not len(requests):
        return costs, {}
    key = np.zeros(len(requests), np.int64)
    for name in (name for name in _LIKE if name in requests):
        codes, distinct = pd.factorize(requests[name])
        key = pd.factorize(key * (len(distinct) + 1) + codes + 1)[0]
    order = np.argsort(key, kind="stable")
    models = requests.iloc[np.unique(key, return_index=True)[1]].reindex(columns=["arm", "model"]).dropna()
    for group in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        for rows in np.array_split(group, 1 + len(group) // 200_000):  # so that memory stays bounded
            costs[rows], found = _price_like(prices, _like(requests, rows, models))
            for remark, flags in found.items():
                if (about := rows[flags]).size:
                    remarks.setdefault(remark, []).append(about)
    return costs, {remark: np.concatenate(parts) for remark, parts in remarks.items()}


def _like(requests: pd.DataFrame, rows: Ints, models: pd.DataFrame) -> LikeRequests:
    first = {name: requests[name].iloc[rows[0]] if name in requests else None for name in _LIKE}
    model, provider, context, arm, is_sum = (None if pd.isna(value) else value for value in first.values())
    counts = {
        name: requests[name].iloc[rows].to_numpy(float, na_value=0 if name in schema.UNITS else np.nan)
        for name in (*schema.TOKEN_COLUMNS, *schema.UNITS)
        if name in requests
    }
    times = pd.DatetimeIndex(requests["started_at"].iloc[rows])
    models_of_arm = tuple(models["model"][models["arm"] == arm])
    return LikeRequests(model, provider, context, arm, not is_sum, counts, times, models_of_arm)


def _price_like(prices: PriceList, requests: LikeRequests) -> tuple[Floats, dict[Remark, Any]]:
    counts = dict(requests.counts)
    is_unknown = np.isnan([counts[name] for name in schema.TOKEN_COLUMNS]).any(axis=0)
    if "cache_write_1h_tokens" in counts:
        counts["cache_write_1h_tokens"] = np.minimum(
            counts["cache_write_1h_tokens"], counts["cache_write_tokens"]
        )
    is_empty = ~is_unknown & ~np.any(list(counts.values()), axis=0)
    costs, found = prices.price(replace(requests, counts=counts))
    remarks = {remark: flags & ~is_unknown & ~is_empty for remark, flags in found.items()}
    remarks[Remark("not_priced", "a token count is unknown")] = is_unknown
    # A refused call has no tokens, but a whole run with none was not counted.
    costs[is_empty] = 0.0 if requests.is_single else np.nan
    remarks[Remark("not_priced", "no tokens are recorded")] = is_empty & (not requests.is_single)
    costs[is_unknown] = np.nan
    return costs, remarks


def price_one(prices: PriceList, request: Request) -> tuple[float | None, list[Remark]]:
    counts = dict(zip(schema.TOKEN_COLUMNS, request.spend, strict=False)) | dict(request.units)
    like = LikeRequests(
        request.model,
        request.provider,
        request.context,
        None,
        request.is_single,
        {name: np.array([count], float) for name, count in counts.items()},
        pd.DatetimeIndex([request.time], tz="UTC"),
    )
    (cost,), remarks = _price_like(prices, like)
    return None if np.isnan(cost) else float(cost), [remark for remark, flags in remarks.items() if flags[0]]


def refuse_other_currency(prices: PriceList, currency: str | None) -> None:
    if currency and prices.currency and currency != prices.currency:
        raise ConfigurationError(
            f"The costs are in {currency} and the prices in {prices.currency}. Convert one of them."
        )
