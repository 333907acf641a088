"""From totals to a holdout's figures and findings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from savings_kit import wording
from savings_kit.holdout.result import Basis, Figure, Money, MoneyFigure, Sizing
from savings_kit.results import Finding
from savings_kit.stats import holdout as stats
from savings_kit.stats.holdout import MINIMUM_ARM, Arms

NO_CONTROL = "no control exists, since the policy holds nothing out"
_POWER = 0.8
_SUSPICIOUS = 0.001  # a p-value


@dataclass(frozen=True)
class Estimator:
    fraction: float
    method: stats.Method
    sequential: bool
    confidence: float

    def output(self, arms: Arms, tenants: Sequence[Arms]) -> Figure:
        if self.fraction == 0:
            return Figure(0, Basis.ESTIMATED, reason=NO_CONTROL)
        if arms.smaller < MINIMUM_ARM:
            counts = f"{arms.shaped.runs:,} shaped and {arms.holdout.runs:,} held-out runs"
            return Figure(None, Basis.INSUFFICIENT, reason=f"{counts}, where each arm needs {MINIMUM_ARM}")
        z = stats.boundary(self.confidence, arms.smaller if self.sequential else None)
        groups, uncontrolled = stats.strata(tenants) if self.method.compares_within_tenants else ([arms], 0)
        reason = f"leaves out {wording.count(uncontrolled, 'shaped run')} of small tenants with no control"
        return self._estimated(self.method.estimate(groups, z), reason if uncontrolled else None)

    def forgone(self, arms: Arms) -> Figure:
        if not arms.holdout.runs:
            return Figure(0, Basis.MEASURED)
        if arms.shaped.runs < MINIMUM_ARM:
            return Figure(None, Basis.INSUFFICIENT, reason=f"fewer than {MINIMUM_ARM} shaped runs")
        return self._estimated(stats.forgone(arms, stats.boundary(self.confidence)))

    def sizing(self, arms: Arms, fall: float) -> Sizing | None:
        if max(arms).runs < MINIMUM_ARM or math.isinf(arms.variation):
            return None
        needed = stats.effective_runs(
            arms.variation, fall, self.confidence, _POWER, sequential=self.sequential
        )
        share, runs = min(self.fraction, 1 - self.fraction), arms.shaped.runs + arms.holdout.runs
        traffic = math.ceil(max(needed / (share * (1 - share)), MINIMUM_ARM / share)) if share else None
        room = 0.25 - needed / runs
        fraction = (
            max(0.5 - math.sqrt(room), MINIMUM_ARM / runs) if room >= 0 and runs >= 2 * MINIMUM_ARM else None
        )
        return Sizing(fall, _POWER, traffic, fraction)

    def findings(
        self, arms: Arms, tenants: Sequence[Arms], checked: int, misassigned: int
    ) -> Iterator[Finding]:
        runs = arms.shaped.runs + arms.holdout.runs
        if stats.ratio_p_value(arms, self.fraction) < _SUSPICIOUS:
            yield Finding(
                "sample_ratio_mismatch",
                f"{wording.percent(arms.holdout.runs / runs)} of the runs are held out, where the policy holds out "
                f"{wording.level(self.fraction)}. That is beyond chance: runs may be lost or misassigned.",
            )
        if len(tenants) > 1 and (
            stats.balance_p_value(tenants) < _SUSPICIOUS or self._mix_decides(arms, tenants)
        ):
            cure = (
                "The robust method allows for that."
                if self.method.compares_within_tenants
                else 'That can read as a saving: use method="robust".'
            )
            yield Finding(
                "tenant_imbalance", f"The holdout's mix of tenants is not that of the shaped runs. {cure}"
            )
        if misassigned:
            yield Finding(
                "assignment_mismatch",
                f"{misassigned:,} of the {checked:,} runs checked are not in the arm that the policy gives them. "
                "Check the fraction and the salt; arms that were not drawn at random bias the estimate.",
            )
        if arms.holdout.shortened:
            yield Finding(
                "holdout_was_shaped",
                f"The prompt was shortened in {wording.count(arms.holdout.shortened, 'held-out run')}, so the "
                "control is not clean. Bypass shaping for those runs.",
            )

    def _mix_decides(self, arms: Arms, tenants: Sequence[Arms]) -> bool:
        """Whether the standard figure excludes zero, and most of it goes once tenants are taken apart."""
        if arms.smaller < MINIMUM_ARM:
            return False
        z = stats.boundary(self.confidence)
        whole, apart = stats.standard(arms, z), stats.robust(stats.strata(tenants)[0], z)
        return whole.low * whole.high > 0 and apart.value / whole.value < 0.5

    def _estimated(self, bounds: stats.Bounds, reason: str | None = None) -> Figure:
        return Figure(bounds.value, Basis.ESTIMATED, bounds.low, bounds.high, reason, self.confidence)


def priced(input: Figure, output: Figure, forgone: Figure, input_price: float, output_price: float) -> Money:
    def at(figure: Figure, price: float, plus: float = 0.0) -> MoneyFigure:
        value, low, high = (
            None if part is None else plus + part * price / 1e6
            for part in (figure.tokens, figure.low, figure.high)
        )
        return MoneyFigure(value, figure.basis, low, high, figure.reason, figure.confidence)

    measured = at(input, input_price)
    total = at(output, output_price, plus=measured.amount or 0.0)  # a sum is only as sure as its weakest part
    return Money(
        input_price, output_price, measured, at(output, output_price), total, at(forgone, input_price)
    )
