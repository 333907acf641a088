"""List prices from genai-prices' own data. Nothing is fetched.

Its `calc_price` takes far longer than reading a record does. Within one tier a price is linear in the counts, so we
ask it once for what one more of each unit costs, and multiply.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, schema
from savings_kit.prices.table import LikeRequests, Remark, Remarks, name_in_bedrock_id, spellings
from savings_kit.stats.intervals import Floats, Ints

# genai-prices answers with the plain rate wherever it lists no such price, as before the date on which it began to.
# Here a condition has its listed price, or the nearest listed ratio with a finding, or is a doubt.


@dataclass(frozen=True)
class Listing:
    """A model in genai-prices: its `entry` there, and the provider whose prices those are."""

    provider: Any
    entry: Any

    @property
    def has_own_prices(self) -> bool:
        """A provider that sells a model at another's prices has none of that one's tiers."""
        return any(self.entry is each for each in self.provider.models)


def prices_at(
    listing: Listing, makers: Listing | None, moment: datetime, context: Mapping[str, str], name: str
) -> tuple[Any, tuple[Remark, ...]]:
    """`makers` is the same model where its maker sells it, and `name` is what a remark calls it."""
    listed = _in_force(listing.entry, moment, context) if listing.has_own_prices else []
    priced = {key: value for variant in listed for key, value in variant.when.items()}
    prices, remarks = listing.entry.get_prices(moment, priced), []
    for key, value in sorted(context.items() - priced.items()):
        lack = f"there is no price for {key} {value!r} of {name}"
        nearest = next(_nearest(listing, makers, moment, {key: value}), None)
        if nearest is None:
            remarks.append(Remark("usage_unaccounted", f"{lack}, so the usual one is taken"))
            continue
        source, then = nearest
        prices = _scaled(prices, source.entry.get_prices(then), source.entry.get_prices(then, {key: value}))
        since = "" if then == moment else f" from {then:%Y-%m-%d}"
        text = f"{lack} at that date, so it takes the ratio to the usual price that {source.provider.name} has{since}"
        remarks.append(Remark("price_assumed", text))
    if len(context) > 1 and not any(variant.when == context for variant in listed):
        together = " and ".join(f"{key} {value!r}" for key, value in sorted(context.items()))
        remarks.append(Remark("usage_unaccounted", f"there is no price for {together} of {name} together"))
    return prices, tuple(remarks)


def _in_force(entry: Any, moment: datetime, context: Mapping[str, str]) -> list[Any]:
    return [
        variant
        for variant in entry.price_variants or ()
        if variant.when.items() <= context.items()
        and (variant.constraint is None or variant.constraint.active(moment))
    ]


def _nearest(
    listing: Listing, makers: Listing | None, moment: datetime, condition: Mapping[str, str]
) -> Iterator[tuple[Listing, datetime]]:
    """Where and when the condition has a price: the provider's own before the maker's, and the nearest date first."""
    for source in (listing, makers):
        if source is None or not source.has_own_prices:
            continue
        starts = [
            datetime.combine(variant.constraint.start_date, time(), UTC)
            for variant in source.entry.price_variants or ()
            if hasattr(variant.constraint, "start_date")
        ]
        for then in (moment, *sorted(starts)):
            if _in_force(source.entry, then, condition):
                yield source, then


def rate_above(rate: Any, start: int) -> Any:
    """The rate for a request whose input is just above `start` tokens."""
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return reached[-1] if reached else getattr(rate, "base", rate)


def _scaled(prices: Any, usual: Any, special: Any) -> Any:
    """Each of `prices`, times its ratio of `special` to `usual`."""
    from genai_prices import types

    ours, before, after = (
        {unit: rate for unit, rate in vars(each).items() if rate is not None}
        for each in (prices, usual, special)
    )
    scaled = dict(ours)
    for unit in ours.keys() | after.keys():
        # A kind of token that a list does not price apart costs what its whole does.
        whole = "output_mtok" if unit.startswith("output") else "input_mtok"
        fallback = whole if unit.endswith("_mtok") else unit
        rates = [each.get(unit, each.get(fallback)) for each in (ours, before, after)]
        is_ours_to_price = unit in ours or unit not in before
        if is_ours_to_price and all(rate is not None for rate in rates):
            scaled[unit] = _times_ratio(*rates)
    return types.ModelPrice(**scaled)


def _times_ratio(rate: Any, usual: Any, special: Any) -> Any:
    from genai_prices import types

    def above(start: int) -> Any:
        ours, before, after = (rate_above(each, start) for each in (rate, usual, special))
        return ours * after / before if before else ours + after

    starts = sorted({tier.start for each in (rate, usual, special) for tier in getattr(each, "tiers", ())})
    tiers = [types.Tier(start=start, price=above(start)) for start in starts]
    return types.TieredPrices(base=above(-1), tiers=tiers) if tiers else above(-1)


_ONE_REQUEST = "request"
_GOOGLES_PATH = re.compile(r"(?:(?:.*/)?publishers/[^/]+/)?models/(.+)")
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
        listing, assumed = found
        remarks: Remarks = {Remark("price_assumed", text): True for text in assumed}
        variants = (listing.entry.price_variants or ()) if requests.context else ()
        if isinstance(listing.entry.prices, list) or any(each.constraint for each in variants):
            remarks[Remark("price_assumed", "there is no date, so today's price is taken")] = np.asarray(
                requests.times.isna()
            )
        usage = _inclusive(requests)
        for prices, about_prices, rows in _by_date(listing, requests):
            for remark in about_prices:
                _add(remarks, remark, rows, len(costs))
            if not vars(prices):
                remarks[Remark("not_priced", f"there is no price by the token for {name}")] = True
                continue
            part = {unit: counts[rows] for unit, counts in usage.items()}
            costs[rows], lacking, is_long = _costs(prices, part, is_single=requests.is_single)
            for unit in lacking:
                remark = Remark("usage_unaccounted", f"there is no price for {unit} of {name}")
                remarks[remark] = usage[unit] > 0
            if is_long.any():
                _add(remarks, _LONG_CONTEXT, rows[is_long], len(costs))
        return costs, remarks


def _add(remarks: Remarks, remark: Remark, rows: Ints, size: int) -> None:
    flags = np.zeros(size, bool)
    flags[rows] = True
    remarks[remark] = flags | remarks.get(remark, False)


@cache
def find_model(name: str, provider: str | None) -> tuple[Listing, tuple[str, ...]] | None:
    """Where it is listed, and what was assumed to find it."""
    shown, seller = checks.listing([name]), "aws" if name_in_bedrock_id(name) else provider
    for spelling, owner in [] if " + " in name else _tries(name, seller):
        if (listing := _listed(spelling, owner)) is None:
            continue
        if seller and owner != seller:
            return listing, (
                f"{seller} has no list price for {shown}, so that of {listing.provider.name} is taken",
            )
        if not name_in_bedrock_id(name) and (worldwide := _global_profile(listing)):
            return worldwide, (
                f"Bedrock's profile for {shown} is not named, so the global price is taken, and not the regional one",
            )
        return listing, ()
    return None


def _tries(name: str, seller: str | None) -> list[tuple[str, str | None]]:
    """Spellings of the name, each with the provider to look under, the likeliest first."""
    if makers := name_in_bedrock_id(name):
        return [(name, seller), (makers, None)]
    tries: list[tuple[str, str | None]] = [(name, seller)] if seller else []
    for owner in (seller, re.split("[:/]", name)[0]):
        if owner and owner != name:
            tries += [(each, owner) for each in spellings(name)[::-1]]
    if path := _GOOGLES_PATH.fullmatch(name):
        tries.append((path[1], "google"))
    return [*tries, (name, None)]


def _listed(name: str, provider: str | None) -> Listing | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return Listing(*get_snapshot().find_provider_model(name, None, provider, None))
    except LookupError:
        return None


def _global_profile(listing: Listing) -> Listing | None:
    """The same model under Bedrock's global profile, if this is its regional one."""
    profile, _, model = listing.entry.id.partition(".")
    twins = (each for each in listing.provider.models if each.id == f"global.{model}")
    twin = next(twins, None) if profile == "regional" else None
    return None if twin is None else Listing(listing.provider, twin)


@cache
def provider_at(address: str | None) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider(None, None, address).id if address else None
    except LookupError:
        return None


def _inclusive(requests: LikeRequests) -> dict[str, Floats]:
    """As genai-prices counts, with the cache inside the input."""
    counts = dict(requests.counts)
    counts["input_tokens"] = (
        counts["input_tokens"] + counts["cache_read_tokens"] + counts["cache_write_tokens"]
    )
    return counts


def _by_date(listing: Listing, requests: LikeRequests) -> list[tuple[Any, tuple[Remark, ...], Ints]]:
    """Each set of prices that was in force, with what there is to say of it, and the rows that it is for."""
    model, name = listing.entry, checks.listing([requests.model])
    context = dict(pair.split("=", 1) for pair in (requests.context or "").split() if "=" in pair)
    makers = _listed(spellings(requests.model or "")[-1], None) if context else None
    dated = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
    by_the_hour = any(hasattr(each.constraint, "start_time") for each in dated)
    known: Any = requests.times.as_unit("s").fillna(pd.Timestamp.now("UTC").as_unit("s"))
    index, moments = known.floor("min" if by_the_hour else "D").factorize()
    in_force = [prices_at(listing, makers, moment, context, name) for moment in moments.to_pydatetime()]
    kinds, _ = pd.factorize(np.array([repr((vars(prices), remarks)) for prices, remarks in in_force]))
    return [
        (*in_force[int((kinds == kind).argmax())], np.flatnonzero(kinds[index] == kind))
        for kind in np.unique(kinds)
    ]


def _costs(prices: Any, usage: dict[str, Floats], *, is_single: bool) -> tuple[Floats, list[str], Any]:
    """The costs; the units that have no price; and which sums of requests are long enough for a dearer tier."""
    starts = sorted({tier.start for rate in vars(prices).values() for tier in getattr(rate, "tiers", ())})
    tiers = np.searchsorted(starts, usage["input_tokens"], side="left")
    costs, lacking = np.zeros(len(tiers)), set[str]()
    for tier in np.unique(tiers) if is_single else [0]:
        rows = tiers == tier if is_single else slice(None)
        rates = _rates(_flat(prices, starts[tier - 1] if tier else -1), tuple(usage))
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
    return tuple((name, rate_above(rate, start)) for name, rate in vars(prices).items())


@cache
def _rates(flat: tuple[tuple[str, Any], ...], units: tuple[str, ...]) -> dict[str, float]:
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
    rates = {unit: float(cost(usage | {unit: usage[unit] + 10**6}) - before) for unit in units}
    return rates | {_ONE_REQUEST: float(10**6 * cost(dict.fromkeys(usage, 0)))}
