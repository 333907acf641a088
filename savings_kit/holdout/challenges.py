"""The challenges of a holdout. The held-out runs are the baseline, and cost is that of a run."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from savings_kit.challenges import columns, tokens
from savings_kit.challenges.challenge import Challenge, Sums
from savings_kit.challenges.evidence import Evidence, Key, rivals_among
from savings_kit.challenges.rivals import Kind
from savings_kit.challenges.trials import Shown, Statistic, Trial, try_all
from savings_kit.holdout.figures import saved
from savings_kit.holdout.totals import Arms, Totals
from savings_kit.results import UNDEFINED, converted
from savings_kit.schema import TOKEN_KINDS
from savings_kit.stats.arrays import Floats
from savings_kit.stats.holdout import MINIMUM_ARM
from savings_kit.streams.blank_costs import CostSizes, Filled, are_few
from savings_kit.streams.evidence import challenges_of, challenges_of_outcomes

_NAMES = ("the holdout", "shaping")


def trials(
    arms: Arms,
    figures: dict[str, Any],
    evidence: Evidence,
    rates: Mapping[str, float] | None,
    filled: Filled | None,
) -> tuple[Trial, ...]:
    """`rates` are the user's prices for a million tokens."""
    has_tokens_alone = figures["bill"] is None and not rates
    if arms.smaller < MINIMUM_ARM or not (
        evidence or filled or arms.shaped.cache_known_input or has_tokens_alone
    ):
        return ()
    pair = arms.holdout, arms.shaped
    own = {name: _of(pair, name) for name in ("runs", "cost", "passes", "graded")}
    if figures["bill"] is not None:
        challenges = [*challenges_of(own, evidence, _NAMES), *_cache(own, pair, rates)]
        challenges += filled.challenges(own) if filled else ()
    else:  # tokens stand in for the cost, as they do in the answer
        input, output = (rates["input"] / 1e6, rates["output"] / 1e6) if rates else (1, 1)
        own["cost"] = input * (_of(pair, "input") - _of(pair, "saved")) + output * _of(pair, "output")
        if Key("lost_runs") in evidence:
            lost = input * evidence[Key("lost_sent")] + output * evidence[Key("lost_written")]
            evidence = {**evidence, Key("lost_cost"): lost}
        challenges = [*_unread_costs(own, evidence), *challenges_of_outcomes(own, evidence, _NAMES)]
        challenges += _usual_prices(own, arms.shaped, figures) if has_tokens_alone else ()
    cost = Statistic(converted(saved(figures), partial(_change, spent=float(own["cost"][1]))))
    return try_all(Shown(_NAMES, own, cost, figures["pass_rate"] or UNDEFINED), challenges)


def filled_in(recorded: Arms, sizes: CostSizes, tenants: Iterable[str]) -> Filled | None:
    costs = [recorded.holdout.recorded_costs(), recorded.shaped.recorded_costs()]
    if not are_few(costs):
        return None
    return Filled(_NAMES, costs, sizes.high((tenant, 0) for tenant in tenants))


def _of(pair: tuple[Totals, Totals], name: str) -> Floats:
    return np.array([getattr(arm, name) for arm in pair], float)


def _change(amount: float, spent: float) -> float:
    """What the shaped runs spent, against what they would have without saving this amount."""
    return spent / (spent + amount) - 1 if spent + amount > 0 else math.inf


def _usual_prices(own: Sums, shaped: Totals, figures: dict[str, Any]) -> Iterator[Challenge]:
    """A saving in tokens must still be shown once output has its usual weight."""
    saving, weight = saved(figures), float(tokens.USUAL_PRICES[0, tokens.OUTPUT])
    if saving.value is None or saving.low is None or saving.low <= 0:
        return
    least = figures["input"].tokens + weight * figures["output"].low
    if least > 0:
        return
    stated = _change(saving.value, float(own["cost"][1]))
    weighed = _change(least, shaped.input - shaped.saved + weight * shaped.output)
    yield Challenge(
        "other_cost",
        "at usual prices and the worse end of the output's range",
        {**own, "cost": own["cost"] * [1, (1 + weighed) / (1 + stated)]},
        f"The answer comes from the tokens alone, and an output token usually costs {weight:g} input tokens.",
        "Record each run's cost, or give input_price and output_price.",
    )


def _unread_costs(own: Sums, evidence: Evidence) -> Iterator[Challenge]:
    """Money need not fall by the same share as tokens do, so it is enough that half of the saving is left."""
    for rival in rivals_among(evidence, Kind.COST):
        total, known = evidence[Key("total", rival)], evidence[Key("known", rival)]
        if total.any():
            yield Challenge(
                "other_cost",
                f"by the column {rival.name}",
                {**own, "cost": total / np.maximum(known, 1) * own["runs"]},
                f"The column {rival.name} holds money, and the answer comes from the tokens alone.",
                columns.if_that_is_the_cost(rival),
                may_be_the_change=True,
            )


def _cache(own: Sums, pair: tuple[Totals, Totals], rates: Mapping[str, float] | None) -> Iterator[Challenge]:
    known, read, written = (_of(pair, name) for name in ("cache_known_input", "cache_read", "cache_write"))
    if not known.all():
        return
    holds_the_cache = (known >= read + written).all()
    uncached = known - read - written if holds_the_cache else known
    scale = (_of(pair, "input") - _of(pair, "saved")) / known  # to the runs whose cache counts are blank too
    counts = np.column_stack([uncached * scale, _of(pair, "output"), read * scale, written * scale])
    prices = tokens.USUAL_PRICES
    if rates:
        given = np.array([rates[kind] for kind in TOKEN_KINDS])
        prices = np.where(np.isnan(given), prices * rates["input"], given)
    yield from tokens.cache(own, tokens.Usage(counts, prices), _NAMES)
