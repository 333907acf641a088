"""An audit's challenges: those of its comparison, which move the claim's figure too."""

from dataclasses import replace

from savings_kit import schema
from savings_kit.auditing import claims
from savings_kit.auditing.result import Claim
from savings_kit.challenges.trials import Statistic, Trial, try_all
from savings_kit.comparison.compare import Comparison

_QUANTITIES = {  # that a claim may be about, other than cost: what they add up, and their words
    "tokens": ((*schema.TOKEN_KINDS, "total"), "uses", " tokens"),
    "median_tokens": ((*schema.TOKEN_KINDS, "total"), "uses", " tokens in the median case"),
    "input_tokens": (("input", "cache_read", "cache_write"), "uses", " input tokens"),
    "output_tokens": (("output",), "uses", " output tokens"),
    "seconds": (("seconds",), "takes", " time"),
}


def tried(result: Comparison, claim: Claim | None) -> tuple[Trial, ...]:
    if result.shown is None or claim is None or claim.scope != claims.ALL:
        return result.trials
    if claim.statistic in _QUANTITIES:
        quantities, verb, unit = _QUANTITIES[claim.statistic]
        less = "less" if claim.statistic == "seconds" else "fewer"
        known = tuple(name for name in quantities if name in result.shown.sums)
        statistic = Statistic(claim.change, known, verb=verb, unit=unit, less=less) if known else None
    elif claim.statistic == "cost_per_success" or not result.shown.cost.per_success:
        statistic = None  # it is the comparison's own
    else:
        statistic = Statistic(claim.change, unit=" for as many runs")
    return try_all(replace(result.shown, claim=statistic), (each.challenge for each in result.trials))
