"""No interval sees a rare, very dear run that the sample missed. This says how dear one could be, for the saving to
hold."""

import math

from savings_kit import wording
from savings_kit.comparison.totals import Paired
from savings_kit.stats import suite
from savings_kit.stats.paired import Ratio, log_ratio_spread
from savings_kit.stats.proportions import z_score
from savings_kit.stats.resampled import BASELINE, COST, VARIANT


def cap(cost: Ratio, runs: int) -> float:
    """As a multiple of the average run of the variant, which made `runs`."""
    totals = cost.totals
    if totals.rule.method.needs_moments:
        variance = totals.over_cases(lambda each: suite.log_ratio_parts(each, cost.top, cost.bottom))[0].sum()
    else:
        variance = totals.over_cases(lambda each: log_ratio_spread(each, cost.top, cost.bottom))[0]
    change = math.log(cost.observed[VARIANT] / cost.observed[BASELINE])
    return float(runs * (change**2 / z_score(totals.rule.confidence) ** 2 - variance) / abs(change))


def sentence(cost: Ratio, paired: Paired) -> str:
    """For a measured saving."""
    costs = paired.by_run[COST][paired.cells >= len(paired.cases)]
    if not costs.any():
        return ""
    times, seen = cap(cost, len(costs)), costs.max() / costs.mean()
    if times < seen:
        return (
            f"The runs are too few to rule out rare, very dear ones: the dearest seen cost {seen:.1f} times the "
            "average."
        )
    return (
        f"The saving holds as long as no run can cost more than {times:,.1f} times the average, or "
        f"{wording.money(times * costs.mean(), paired.currency, total=True)}; the dearest seen was {seen:.1f} times."
    )
