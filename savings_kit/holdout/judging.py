"""Where a holdout's answer stands, from its figures."""

from typing import Any

from savings_kit.holdout.amounts import Figure, Money, MoneyFigure
from savings_kit.holdout.result import LARGE_FALL
from savings_kit.results import Estimate
from savings_kit.standing import Standing


def standing(figures: dict[str, Any], *, lacks_costs: bool, has_doubts: bool) -> Standing:
    low, high = _saved(figures["bill"], figures["money"], figures["input"], figures["output"])
    cost = "unknown" if lacks_costs else "lower" if low > 0 else "higher" if high < 0 else "unproven"
    return Standing(cost, _quality(figures["pass_rate"]), has_doubts=has_doubts)


def _saved(
    bill: MoneyFigure | None, money: Money | None, input: Figure, output: Figure
) -> tuple[float, float]:
    """The ends of what decides: the bill, where the records have it; or else input and output together."""
    if bill is not None:
        return bill.low or 0, bill.high or 0
    if output.low is None or output.high is None:
        return 0, 0
    if money:
        return money.total.low or 0, money.total.high or 0
    return (input.tokens or 0) + output.low, (input.tokens or 0) + output.high


def _quality(change: Estimate | None) -> str:
    if change is None or change.low is None or change.high is None:
        return "not_measured"
    return "worse" if change.high < 0 else "unproven" if change.low <= -LARGE_FALL else "held"
