"""What shaping did to the real bill and to the pass rate, where the records hold them."""

from collections.abc import Sequence
from dataclasses import replace

from scipy.special import ndtr

from savings_kit.holdout.figures import Estimator
from savings_kit.holdout.result import Basis, MoneyFigure
from savings_kit.holdout.tally import BILLION
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.stats import holdout as stats
from savings_kit.stats.holdout import MINIMUM_ARM, Arms
from savings_kit.stats.proportions import newcombe, wilson


def bill(estimator: Estimator, costs: Sequence[Arms], runs: int) -> MoneyFigure | None:
    """By the robust interval, whatever the method: costs are skewed. `costs` has each tenant's."""
    whole = stats.pooled(costs)
    if not (known := whole.shaped.runs + whole.holdout.runs):
        return None
    if known < runs:
        return MoneyFigure(
            None, Basis.INSUFFICIENT, reason=f"{runs - known:,} of the {runs:,} runs have no cost"
        )
    if whole.smaller < MINIMUM_ARM or not estimator.fraction:
        return MoneyFigure(None, Basis.INSUFFICIENT, reason=f"each arm needs {MINIMUM_ARM} runs")
    figure = replace(estimator, method=stats.ROBUST).output(whole, costs)
    value, low, high = ((part or 0) / BILLION for part in (figure.tokens, figure.low, figure.high))
    return MoneyFigure(value, Basis.ESTIMATED, low, high, figure.reason, figure.confidence)


def pass_rate(estimator: Estimator, passes: Arms) -> Estimate | None:
    """Shaped less held out, by Newcombe's interval, of the runs that have a grade."""
    if not passes.smaller:
        return UNDEFINED if max(passes).runs else None
    z = stats.boundary(estimator.confidence, passes.smaller if estimator.sequential else None)
    confidence = min(2 * float(ndtr(z)) - 1, 1 - 1e-12)
    return estimate(*newcombe(*(wilson(round(arm.output / BILLION), arm.runs, confidence) for arm in passes)))


def means(arms: Arms) -> tuple[float, float] | None:
    """For a run of each arm, shaped first."""
    return (arms.shaped.mean / BILLION, arms.holdout.mean / BILLION) if arms.smaller else None
