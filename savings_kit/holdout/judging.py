"""Where a holdout's answer stands, from its figures."""

from typing import Any

from savings_kit.holdout.result import LARGE_FALL
from savings_kit.results import UNDEFINED, Estimate
from savings_kit.standing import Standing


def standing(figures: dict[str, Any], *, lacks_costs: bool, has_doubts: bool) -> Standing:
    saving = saved(figures)
    low, high = saving.low or 0, saving.high or 0
    cost = "unknown" if lacks_costs else "lower" if low > 0 else "higher" if high < 0 else "unproven"
    return Standing(cost, _quality(figures["pass_rate"]), has_doubts=has_doubts)


def saved(figures: dict[str, Any]) -> Estimate:
    """What decides: the bill, where the records have it; or else input and output together."""
    bill, money, output = figures["bill"], figures["money"], figures["output"]
    if bill is not None:
        return Estimate(bill.amount, bill.low, bill.high)
    if output.low is None or output.high is None:
        return UNDEFINED
    if money:
        return Estimate(money.total.amount, money.total.low, money.total.high)
    return Estimate(*(figures["input"].tokens + part for part in (output.tokens, output.low, output.high)))


def _quality(change: Estimate | None) -> str:
    if change is None or change.low is None or change.high is None:
        return "not_measured"
    return "worse" if change.high < 0 else "unproven" if change.low <= -LARGE_FALL else "held"
