"""What a design may cost, and how that stands against the budget."""

from dataclasses import dataclass

from savings_kit import wording
from savings_kit.findings import Finding
from savings_kit.planning.premises import Premises
from savings_kit.stats.arrays import ROUNDING

HEADROOM = 1.25  # the variant may cost more than the baseline


@dataclass(frozen=True)
class Spending:
    """Each amount is for all the runs of all the arms.

    Attributes:
        estimate, estimate_from_mean: As a `Plan` has them.
        price: What is held against the budget: the expected spend with a pilot, and otherwise `estimate`.
        without_saving: The spend if every run costs what the baseline's do on average.
    """

    estimate: float
    estimate_from_mean: float | None
    price: float
    without_saving: float


def spending_of(premises: Premises, cases: int, repeats: int, arms: int) -> Spending:
    study, runs = premises.study, arms * cases * repeats
    estimate = premises.median_cost * HEADROOM * runs
    return Spending(
        estimate=estimate,
        estimate_from_mean=premises.mean_cost * HEADROOM * runs if premises.priced else None,
        price=study.spend(cases, repeats) * arms / 2 if study.has_pilot else estimate,
        without_saving=premises.mean_cost * runs,
    )


def share_covered(budget: float | None, price: float) -> float | None:
    """How many times the budget covers the price, or None if it sets no limit."""
    if budget is None or not price:
        return None
    return budget * (1 + ROUNDING) / price


def about_budget(premises: Premises, spending: Spending, budget: float | None) -> list[Finding]:
    """A warning where the spend may pass the budget, for a reason that the price does not show."""
    if budget is None:
        return []
    higher: float | None
    if premises.study.has_pilot:
        if spending.price > budget:
            return []
        higher, why = spending.without_saving, "If the variant turns out no cheaper, the spend"
    else:
        higher, why = spending.estimate_from_mean, "Costs are skewed: by their mean the estimate"
    if higher is None or higher <= budget * (1 + ROUNDING):
        return []
    amount = wording.money(higher, premises.currency, total=True)
    return [Finding("mean_over_budget", f"{why} is {amount}, which is over the budget.")]
