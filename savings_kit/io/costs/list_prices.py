"""List prices from genai-prices' own data. Nothing is fetched.

Its `calc_price` takes far longer than reading a record does. Within one tier a price is linear in the counts, so we
ask it once for what one more of each unit costs, and multiply.
"""

import re
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, schema
from savings_kit.io.costs.rates import LikeRequests, Remark, Remarks, spellings
from savings_kit.stats.arrays import Floats

_ONE_REQUEST = "request"
_LONG_CONTEXT = Remark(
    "price_assumed", "the requests are not known, so none is taken to reach the dearer long-context rate"
)


class ListPrices:
    currency: str | None = "$"

    def __init__(self) -> None:
        self.name = f"the list prices of genai-prices {metadata.version('genai-prices')}"

    def price(self, requests: LikeRequests) -> tuple[Floats, Remarks]:
        costs, name = np.full(len(requests.times), np.nan), checks.listing([requests.model])
        if (found := find_model(requests.model or "", requests.provider)) is None:
            why = f"there is no price for {name}" if requests.model else "no model is named"
            return costs, {Remark("not_priced", why): True}
        provider, model, is_guessed = found
        remarks: Remarks = {}
        if is_guessed:
            text = f"{requests.provider} has no list price for {name}, so that of {provider.name} is taken"
            remarks[Remark("price_assumed", text)] = True
        context = _context(requests, provider, model, remarks)
        if isinstance(model.prices, list):
            remarks[Remark("price_assumed", "there is no date, so today's price is taken")] = np.asarray(
                requests.times.isna()
            )
        usage = _inclusive(requests)
        for prices, rows in _by_date(model, context, requests.times):
            if not vars(prices):
                remarks[Remark("not_priced", f"there is no price by the token for {name}")] = True
                continue
            part = {unit: counts[rows] for unit, counts in usage.items()}
            costs[rows], lacking, is_long = _costs(prices, part, is_single=requests.is_single)
            for unit in lacking:
                remark = Remark("usage_unaccounted", f"there is no price for {unit} of {name}")
                remarks[remark] = usage[unit] > 0
            if is_long.any():
                remarks[_LONG_CONTEXT] = remarks.get(_LONG_CONTEXT, False) | np.isin(
                    np.arange(len(costs)), rows[is_long]
                )
        return costs, remarks


@cache
def find_model(name: str, provider: str | None) -> tuple[Any, Any, bool] | None:
    """Its provider and its entry, and whether that is another provider's than the one that was named."""
    from genai_prices.data_snapshot import get_snapshot

    prefix = re.split("[:/]", name)[0]
    tries = [
        (each, owner)
        for owner in (provider, prefix)
        if owner and owner != name
        for each in spellings(name)[::-1]
    ]
    if provider:
        tries.insert(0, (name, provider))
    for spelling, owner in [] if " + " in name else [*tries, (name, None)]:
        try:
            found = get_snapshot().find_provider_model(spelling, None, owner, None)
        except LookupError:
            continue
        return *found, bool(provider) and owner != provider
    return None


@cache
def provider_at(address: str | None) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider(None, None, address).id if address else None
    except LookupError:
        return None


def _context(requests: LikeRequests, provider: Any, model: Any, remarks: Remarks) -> dict[str, str]:
    """A model that one provider lists at another's prices has none of that one's tiers."""
    context = dict(pair.split("=", 1) for pair in (requests.context or "").split() if "=" in pair)
    variants = (model.price_variants or []) if any(model is each for each in provider.models) else []
    priced = {
        pair
        for variant in variants
        if variant.when.items() <= context.items()
        for pair in variant.when.items()
    }
    for key, value in sorted(context.items() - priced):
        text = f"there is no price for {key} {value!r} of {checks.listing([requests.model])}, so the usual one is taken"
        remarks[Remark("usage_unaccounted", text)] = True
    return dict(priced)


def _inclusive(requests: LikeRequests) -> dict[str, Floats]:
    """As genai-prices counts, with the cache inside the input."""
    counts = dict(requests.counts)
    counts["input_tokens"] = (
        counts["input_tokens"] + counts["cache_read_tokens"] + counts["cache_write_tokens"]
    )
    return counts


def _by_date(model: Any, context: dict[str, str], times: pd.DatetimeIndex) -> list[tuple[Any, Any]]:
    """Each set of prices that was in force, with the rows that it is for."""
    dated = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
    by_the_hour = any(hasattr(each.constraint, "start_time") for each in dated)
    known: Any = times.as_unit("s").fillna(pd.Timestamp.now("UTC").as_unit("s"))
    index, moments = known.floor("min" if by_the_hour else "D").factorize()
    in_force = [model.get_prices(moment, context) for moment in moments.to_pydatetime()]
    kinds, _ = pd.factorize(np.array([repr(prices) for prices in in_force]))
    return [
        (in_force[int((kinds == kind).argmax())], np.flatnonzero(kinds[index] == kind))
        for kind in np.unique(kinds)
    ]


def _costs(prices: Any, usage: dict[str, Floats], *, is_single: bool) -> tuple[Floats, list[str], Any]:
    """The costs; the units that have no price; and which sums of requests are long enough for a dearer tier."""
    starts = sorted({tier.start for rate in vars(prices).values() for tier in getattr(rate, "tiers", ())})
    tiers = np.searchsorted(starts, usage["input_tokens"], side="left")
    costs, lacking = np.zeros(len(tiers)), set[str]()
    for tier in np.unique(tiers) if is_single else [0]:
        rows = tiers == tier if is_single else slice(None)
        rates = _rates(_flat(prices, starts[tier - 1] if tier else -1))
        millionths = sum(counts[rows] * rates[unit] for unit, counts in usage.items()) + rates[_ONE_REQUEST]
        costs[rows] = millionths / 1e6
        lacking |= {
            unit
            for unit, counts in usage.items()
            if schema.UNITS.get(unit, "") is None and not rates[unit] and counts[rows].any()
        }
    if prices.input_mtok is None and prices.output_mtok is None:
        costs[costs == 0] = np.nan
    return costs, sorted(lacking), (tiers > 0) & (not is_single)


def _flat(prices: Any, start: int) -> tuple[tuple[str, Any], ...]:
    """The prices for a request whose input is just above `start`."""
    flat = {}
    for name, rate in vars(prices).items():
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        flat[name] = reached[-1] if reached else getattr(rate, "base", rate)
    return tuple(flat.items())


@cache
def _rates(flat: tuple[tuple[str, Any], ...]) -> dict[str, float]:
    """What a million more of each unit cost, from a usage in which every whole is far larger than its parts."""
    from genai_prices import types

    def size(unit: str) -> int:
        whole = (
            "input_tokens" if unit in ("cache_read_tokens", "cache_write_tokens") else schema.UNITS.get(unit)
        )
        return 10**12 if whole is None else size(whole) // 100

    prices, usage = (
        types.ModelPrice(**dict(flat)),
        {unit: size(unit) for unit in (*schema.TOKEN_COLUMNS, *schema.UNITS)},
    )

    def cost(counts: dict[str, int]) -> Any:
        return prices.calc_price(types.Usage(**counts))["total_price"]

    before = cost(usage)
    rates = {unit: float(cost(usage | {unit: count + 10**6}) - before) for unit, count in usage.items()}
    return rates | {_ONE_REQUEST: float(10**6 * cost(dict.fromkeys(usage, 0)))}
