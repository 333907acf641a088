"""What the requests cost, and what the variant's saved so far."""

from savings_kit.comparison.figures import Arm
from savings_kit.holdout.amounts import Basis, MoneyFigure
from savings_kit.results import Estimate
from savings_kit.stats.holdout import MINIMUM_ARM


def saved(
    arms: tuple[Arm, Arm],
    per_request: Estimate,
    *,
    has_enough: bool,
    is_concurrent: bool,
    confidence: float,
    currency: str,
) -> MoneyFigure:
    """What they would have cost at the baseline's cost for a request, less what they did.

    `per_request` is the relative change in that cost. What they did cost is known, so its interval gives this one's.
    """
    baseline, variant = arms
    if not is_concurrent:
        reason = "the versions did not run at the same time"
    elif not has_enough:
        reason = f"each version needs {MINIMUM_ARM} requests, or clusters of them"
    elif baseline.total_cost is None or variant.total_cost is None:
        reason = "some requests have no cost"
    else:
        spent = variant.total_cost
        amount = baseline.total_cost / baseline.runs * variant.runs - spent
        if per_request.low is None or per_request.high is None or per_request.low <= -1:
            return MoneyFigure(amount, Basis.ESTIMATED, reason="the costs give no range", currency=currency)
        low, high = (spent / (1 + change) - spent for change in (per_request.high, per_request.low))
        return MoneyFigure(amount, Basis.ESTIMATED, low, high, None, confidence, currency)
    return MoneyFigure(None, Basis.INSUFFICIENT, reason=reason, currency=currency)
