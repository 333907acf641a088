"""From totals to a holdout's figures."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from savings_kit import wording
from savings_kit.effect import Effect, Measure
from savings_kit.holdout.amounts import Basis, Figure, Money, MoneyFigure, Sizing
from savings_kit.holdout.totals import Arms, Totals, strata
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.stats import holdout as stats
from savings_kit.stats.arrays import Interval
from savings_kit.stats.gate import NO_INTERVAL, Intervals
from savings_kit.stats.holdout import MINIMUM_ARM, Sample
from savings_kit.stats.proportions import newcombe, wilson

NO_CONTROL = "no control exists, since the policy holds nothing out"
_POWER = 0.8


@dataclass(frozen=True)
class Estimator:
    """Where a figure takes `arms` and `tenants`, the first is the sum of the second."""

    fraction: float
    method: stats.HoldoutMethod
    sequential: bool
    confidence: float
    currency: str = "$"

    def input(self, arms: Arms) -> Figure:
        before = arms.shaped.input + arms.holdout.input
        return Figure(arms.shaped.saved, Basis.MEASURED, share=arms.shaped.saved / before if before else None)

    def output(self, arms: Arms, tenants: Sequence[Arms]) -> Figure:
        if self.fraction == 0:
            return Figure(0, Basis.ESTIMATED, reason=NO_CONTROL)
        if arms.smaller < MINIMUM_ARM:
            return Figure(None, Basis.INSUFFICIENT, reason=_too_few(arms))
        (value, low, high), reason = self._saved(self.method, Totals.outputs, arms, tenants)
        unshaped = arms.shaped.output + arms.holdout.output + value
        share = value / unshaped if unshaped > 0 else None
        return Figure(value, Basis.ESTIMATED, low, high, reason, self.confidence, share)

    def bill(self, arms: Arms, tenants: Sequence[Arms]) -> MoneyFigure | None:
        """The method only says whether tenants are taken apart. Bins would make the interval cover too seldom."""
        unknown = arms.shaped.without_cost + arms.holdout.without_cost
        if unknown == arms.runs:
            return None
        if unknown:
            reason = f"{unknown:,} of the {arms.runs:,} runs {'has' if unknown == 1 else 'have'} no cost"
        elif self.fraction == 0 or arms.smaller < MINIMUM_ARM:
            reason = _too_few(arms) if self.fraction else NO_CONTROL
        else:
            method = self.method._replace(contrast=stats.as_observed, interval=stats.for_costs)
            (value, low, high), left_out = self._saved(method, Totals.costs, arms, tenants)
            return MoneyFigure(value, Basis.ESTIMATED, low, high, left_out, self.confidence, self.currency)
        return MoneyFigure(None, Basis.INSUFFICIENT, reason=reason, currency=self.currency)

    def least_loss(self, arms: Arms, tenants: Sequence[Arms]) -> MoneyFigure | None:
        """Where costs are unknown, and those that are known already show a loss. A cost is never below zero."""
        if not arms.lacks_costs or arms.holdout.recorded_costs().has_dear_blanks:
            return None
        bill = self.bill(arms.least_costs(), [each.least_costs() for each in tenants])
        return bill if bill and (bill.high or 0) < 0 else None

    def _saved(
        self,
        method: stats.HoldoutMethod,
        quantity: Callable[[Totals], Sample],
        arms: Arms,
        tenants: Sequence[Arms],
    ) -> tuple[stats.Bounds, str | None]:
        """With what it leaves out, if anything."""
        groups, uncontrolled = strata(tenants) if method.compares_within_tenants else ([arms], 0)
        samples = ((quantity(shaped), quantity(holdout)) for shaped, holdout in groups)
        bounds = method.estimate(samples, self._boundary(arms.smaller))
        if not uncontrolled:
            return bounds, None
        return (
            bounds,
            f"leaves out {wording.count(uncontrolled, 'shaped run')} of small tenants with no control",
        )

    def _boundary(self, runs: float) -> float:
        return stats.boundary(self.confidence, runs if self.sequential else None)

    def pass_rate(self, arms: Arms) -> Estimate | None:
        """Shaped less held out, by Newcombe's interval, of the runs that have a grade."""
        graded = [arm.graded for arm in arms]
        if not all(graded):
            return UNDEFINED if any(graded) else None
        confidence = min(2 * float(ndtr(self._boundary(min(graded)))) - 1, 1 - 1e-12)
        return estimate(*newcombe(*(wilson(arm.passes, arm.graded, confidence) for arm in arms)))

    def forgone(self, arms: Arms) -> Figure:
        if not arms.holdout.runs:
            return Figure(0, Basis.MEASURED)
        if arms.shaped.runs < MINIMUM_ARM:
            return Figure(None, Basis.INSUFFICIENT, reason=f"fewer than {MINIMUM_ARM} shaped runs")
        z = stats.boundary(self.confidence)
        value, low, high = stats.forgone(arms.shaped.savings(), arms.holdout.savings(), z)
        return Figure(value, Basis.ESTIMATED, low, high, confidence=self.confidence)

    def sizing(self, arms: Arms, fall: float) -> Sizing | None:
        larger = max(arms, key=lambda arm: (arm.runs, arm.output))
        if larger.runs < MINIMUM_ARM or not larger.output:
            return None
        outputs = larger.outputs()
        variation = self.method.contrast(outputs, outputs).variation
        needed = stats.effective_runs(variation, fall, self.confidence, _POWER, sequential=self.sequential)
        share, runs = min(self.fraction, 1 - self.fraction), arms.runs
        traffic = math.ceil(max(needed / (share * (1 - share)), MINIMUM_ARM / share)) if share else None
        room = 0.25 - needed / runs
        fraction = (
            max(0.5 - math.sqrt(room), MINIMUM_ARM / runs) if room >= 0 and runs >= 2 * MINIMUM_ARM else None
        )
        return Sizing(fall, _POWER, traffic, fraction)

    def at_list_prices(
        self, input: Figure, output: Figure, forgone: Figure, rates: Mapping[str, float]
    ) -> Money:
        def priced(figure: Figure, kind: str, plus: float = 0.0) -> MoneyFigure:
            value, low, high = (
                None if part is None else plus + part * rates[kind] / 1e6
                for part in (figure.tokens, figure.low, figure.high)
            )
            # The tokens may be measured. What they would have been billed, with the cache, is not.
            basis = Basis.ESTIMATED if figure.basis == Basis.MEASURED else figure.basis
            return MoneyFigure(value, basis, low, high, figure.reason, figure.confidence, self.currency)

        on_input = priced(input, "input")
        total = priced(output, "output", plus=on_input.amount or 0.0)
        return Money(
            rates["input"],
            rates["output"],
            on_input,
            priced(output, "output"),
            total,
            priced(forgone, "input"),
        )


def _too_few(arms: Arms) -> str:
    return f"{arms.shaped.runs:,} shaped and {arms.holdout.runs:,} held-out runs, where each arm needs {MINIMUM_ARM}"


def saved(figures: Mapping[str, Any]) -> Estimate:
    """What decides: the bill, where the records have it; or else input and output together."""
    bill, money, output = figures["bill"], figures["money"], figures["output"]
    if bill is not None:
        return Estimate(bill.amount, bill.low, bill.high)
    if output.low is None or output.high is None:
        return UNDEFINED
    if money:
        return Estimate(money.total.amount, money.total.low, money.total.high)
    return Estimate(*(figures["input"].tokens + part for part in (output.tokens, output.low, output.high)))


def effect_of(
    figures: Mapping[str, Any], arms: Arms, least_loss: MoneyFigure | None, margin: float
) -> Effect:
    """The held-out runs are the baseline."""

    def intervals(saving: Estimate, quality: Estimate) -> Intervals:
        value, low, high = np.array(astuple(saving), float)
        change = Interval(*np.array(astuple(quality), float))
        return Intervals(change, Interval(-value, -high, -low), NO_INTERVAL, margin, True, np.array(False))

    quality = figures["pass_rate"]
    loss = Estimate(least_loss.amount, least_loss.low, least_loss.high) if least_loss else UNDEFINED
    return Effect(
        per="run",
        is_graded=quality is not None,
        is_cost_known=not arms.lacks_costs,
        quality=Measure(change=quality or UNDEFINED),
        intervals=intervals(saved(figures), quality or UNDEFINED),
        at_least=intervals(loss, UNDEFINED),
    )
