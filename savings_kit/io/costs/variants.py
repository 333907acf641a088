"""The price of a tier, a batch, a speed, a region or any other condition that a request states.

genai-prices answers with the plain rate wherever it lists no such price, as before the date on which it began to.
Here a condition has its listed price, or the nearest listed ratio with a finding, or is a doubt.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import Any

from savings_kit.io.costs.rates import Remark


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
