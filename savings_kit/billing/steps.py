"""Split the change in a bill among its factors, each by its Shapley value.

bill = calls x the sum over models of: share x price level x (input x (cache shares . rates) + output x its rate)
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from savings_kit.billing.tally import NO_MODEL, TOKENS
from savings_kit.stats.arrays import Flags, Floats

STEPS = ("volume", "mix", "size", "cache", "price", "unsplit")
INPUTS = ["input_tokens", "cache_read_tokens", "cache_write_tokens"]


@dataclass(frozen=True)
class Factors:
    """Of one period. Each array has a row for each model."""

    volume: float  # calls
    mix: Floats  # the share of them
    size: Floats  # a call's input and output
    cache: Floats  # the input's shares: uncached, read and written
    price: Floats  # the real cost over that at the fixed rates
    unsplit: Floats  # what calls with no token counts do to the cost of a call. 1 where there are none

    def per_call(self, rates: pd.DataFrame) -> Floats:
        input_rate = (self.cache * rates[INPUTS].to_numpy()).sum(axis=1)
        weight = self.size[:, 0] * input_rate + self.size[:, 1] * rates["output_tokens"].to_numpy()
        cost: Floats = self.unsplit * self.price * weight
        return cost

    def bill(self, rates: pd.DataFrame) -> float:
        return self.volume * math.fsum(self.mix * self.per_call(rates))


def split(before: pd.DataFrame, after: pd.DataFrame, rates: pd.DataFrame) -> dict[str, float]:
    """Each table has a period's sums for the models of `rates`. A step that the records cannot show is NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        first, second, has_tokens = _factors(before, after, rates)
    bills = {
        frozenset(moved): replace(first, **{name: getattr(second, name) for name in moved}).bill(rates)
        for count in range(len(STEPS) + 1)
        for moved in itertools.combinations(STEPS, count)
    }
    steps = {
        name: math.fsum(
            (bills[others | {name}] - bill) / (len(STEPS) * math.comb(len(STEPS) - 1, len(others)))
            for others, bill in bills.items()
            if name not in others
        )
        for name in STEPS
    }
    if list(rates.index) == [NO_MODEL]:
        steps["mix"] = math.nan
    if not has_tokens.any():
        steps |= dict.fromkeys(["size", "cache", "price"], math.nan)
    elif has_tokens.all() and not (before["without_tokens"].any() or after["without_tokens"].any()):
        del steps["unsplit"]
    return steps


def _factors(
    before: pd.DataFrame, after: pd.DataFrame, rates: pd.DataFrame
) -> tuple[Factors, Factors, Flags]:
    """A model that one period lacks takes the other's figures, and so is all mix."""
    own = _own_factors(before, rates), _own_factors(after, rates)
    filled = [_filled(own[0], own[1]), _filled(own[1], own[0])]
    costs = [(sums["bill"] / sums["calls"]).to_numpy() for sums in (before, after)]
    costs = [_or_else(costs[0], costs[1]), _or_else(costs[1], costs[0])]
    has_tokens = np.ones(len(rates), bool)
    for sums, factors, cost in zip((before, after), filled, costs, strict=True):
        has_tokens &= ((sums["calls"] == 0) | (sums["without_tokens"] < sums["calls"])).to_numpy()
        has_tokens &= (factors.per_call(rates) > 0) | (cost == 0)
    first, second = (
        _with_the_rest(factors, cost, has_tokens, rates) for factors, cost in zip(filled, costs, strict=True)
    )
    return first, second, has_tokens


def _own_factors(sums: pd.DataFrame, rates: pd.DataFrame) -> Factors:
    calls, inputs = sums["calls"].to_numpy(), sums[INPUTS].to_numpy()
    counted = calls - sums["without_tokens"].to_numpy()
    return Factors(
        volume=float(calls.sum()),
        mix=calls / calls.sum(),
        size=np.column_stack([inputs.sum(axis=1), sums["output_tokens"]]) / counted[:, None],
        cache=inputs / inputs.sum(axis=1, keepdims=True),
        price=(sums["bill_with_tokens"] / (sums[TOKENS] * rates).sum(axis=1)).to_numpy(),
        unsplit=np.ones(len(sums)),
    )


def _or_else(values: Floats, others: Floats | float) -> Floats:
    return np.where(np.isfinite(values), values, others)


def _filled(own: Factors, other: Factors) -> Factors:
    return replace(
        own,
        size=_or_else(own.size, _or_else(other.size, 0)),
        cache=_or_else(own.cache, _or_else(other.cache, 0)),
        price=_or_else(own.price, _or_else(other.price, 0)),
    )


def _with_the_rest(factors: Factors, cost: Floats, has_tokens: Flags, rates: pd.DataFrame) -> Factors:
    """Put what the tokens do not give of a call's `cost` in `unsplit`. With no tokens, that is all that moves."""
    still = replace(
        factors,
        size=np.where(has_tokens[:, None], factors.size, [1, 0]),
        cache=np.where(has_tokens[:, None], factors.cache, [1, 0, 0]),
        price=np.where(has_tokens, factors.price, 1),
    )
    return replace(still, unsplit=_or_else(cost / still.per_call(rates), 1))
