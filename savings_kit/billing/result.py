"""What `explain_bill` returns."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from savings_kit.answer import Answer, Blocker
from savings_kit.billing.periods import Period
from savings_kit.billing.reconciliation import Walk
from savings_kit.findings import Finding, doubts_among
from savings_kit.results import Gated, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Spent:
    period: Period
    calls: int
    bill: float
    estimated: float  # the part of the bill that is for calls with no cost
    without_cost: int
    days_without_records: list[int]

    @property
    def per_day(self) -> float:
        return self.bill / self.period.days


@dataclass(frozen=True)
class CacheFall:
    """The share of a model's input that was read from the cache, in each period."""

    model: str
    before: float
    after: float


@dataclass(frozen=True, repr=False, eq=False)
class BillExplanation(Gated):
    """Why a bill moved between two periods. It describes, and shows no cause.

    Attributes:
        steps: A DataFrame of each `step` and its `change` in money: volume, mix, size, cache and price. They add up
            to the change in the bill, which is for a day where the periods differ in length. A step that the records
            cannot show is missing. Where some calls lack token counts, a sixth, unsplit, holds their part.
        reconciliation: A DataFrame of each `item` and its `amount`. The first is records, the last is invoice, and
            all before the last add up to it. None without an invoice.
        findings: What a reader should know about the records.
    """

    _FORMAT = ("savings-kit/bill", 1)

    steps: pd.DataFrame
    reconciliation: pd.DataFrame | None
    findings: tuple[Finding, ...]
    _: KW_ONLY
    before: Spent
    after: Spent
    earlier: list[Spent]  # in order of time
    every: str | None  # None where the day of a change was given
    currency: str
    by_day: "pd.Series[float]"  # the bill of each day that has records
    by_model: tuple[pd.DataFrame, pd.DataFrame]  # the sums of each period
    cache_falls: list[CacheFall]
    walk: Walk | None
    undated: int  # calls, which are in no period

    @property
    def is_per_day(self) -> bool:
        return self.before.period.days != self.after.period.days

    @property
    def compared(self) -> tuple[float, float]:
        """The two figures that the steps lie between."""
        before, after = self.before, self.after
        return (before.per_day, after.per_day) if self.is_per_day else (before.bill, after.bill)

    @property
    def relative_change(self) -> float | None:
        return self.after.per_day / self.before.per_day - 1 if self.before.bill else None

    @property
    def earlier_moves(self) -> list[float]:
        """The relative change in the bill for a day, from each earlier period to the next."""
        pairs = zip(self.earlier, [*self.earlier[1:], self.before], strict=False)
        return [second.per_day / first.per_day - 1 for first, second in pairs if first.bill and second.calls]

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        return super().to_dict() | {
            "currency": self.currency,
            "per_day": self.is_per_day,
            "before": _as_dict(self.before),
            "after": _as_dict(self.after),
            "earlier": [_as_dict(spent) for spent in self.earlier],
            "cache_falls": plain(self.cache_falls),
        }

    def plot(
        self, kind: Literal["steps", "trend"] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """Plot the steps from one bill to the other as a waterfall, and the bill of each day.

        Args:
            kind: "steps" or "trend". Without it, both are drawn, or the steps alone on `ax`.
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(kind, ax)

    @property
    def answer(self) -> Answer:
        return Answer.unless({Blocker.DOUBT: doubts_among(self.findings)})

    def _window(self) -> Mapping[str, str | None]:
        """The later period, whose bill is the history's figure."""
        return {end: f"{day}T00:00:00+00:00" for end, day in self.after.period.as_text().items()}


def _as_dict(spent: Spent) -> dict[str, Any]:
    return {**spent.period.as_text(), "calls": spent.calls, "bill": spent.bill, "estimated": spent.estimated}
