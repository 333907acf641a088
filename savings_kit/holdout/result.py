"""A holdout's reports: overall, for each tenant and for each period."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

import pandas as pd

from savings_kit.answer import Answer, Blocker
from savings_kit.challenges import trials
from savings_kit.challenges.trials import Trial
from savings_kit.effect import Effect, Goal
from savings_kit.findings import Finding, doubts_among
from savings_kit.holdout.amounts import Basis, Figure, Money, MoneyFigure, Sizing
from savings_kit.holdout.totals import Arms
from savings_kit.results import NOT_IN_JSON, Estimate, Gated, HoldsMappings, plain, window_of
from savings_kit.streams.feed import Feed
from savings_kit.streams.lately import Lately
from savings_kit.streams.spending import Spending
from savings_kit.streams.window import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Plot


@dataclass(frozen=True)
class Levels:
    """What the first screen says of the arms themselves. Each pair is shaped and then held out, or None if unknown."""

    pass_rates: tuple[float, float] | None
    cache_shares: tuple[float, float] | None  # of the input as it was sent
    graded: int  # runs

    @property
    def cache_change(self) -> float:
        """In the share of the input that came from the cache. One too small to speak of is 0."""
        change = self.cache_shares[0] - self.cache_shares[1] if self.cache_shares else 0.0
        return change if abs(change) >= 0.02 else 0.0

    @classmethod
    def of(cls, arms: Arms) -> "Levels":
        shaped, holdout = arms
        pass_rates = cache_shares = None
        if shaped.graded and holdout.graded:
            pass_rates = shaped.passes / shaped.graded, holdout.passes / holdout.graded
        if all(arm.cache_known_input and arm.cache_read <= arm.cache_known_input for arm in arms):
            cache_shares = (
                shaped.cache_read / shaped.cache_known_input,
                holdout.cache_read / holdout.cache_known_input,
            )
        return cls(pass_rates, cache_shares, shaped.graded + holdout.graded)


@dataclass(frozen=True)
class Period:
    """One day, week or month of a trend. Its other fields are those of `HoldoutReport`."""

    start: date
    runs: int
    shaped: int
    holdout: int
    input: Figure
    output: Figure
    forgone_input: Figure
    money: Money | None
    bill: MoneyFigure | None
    pass_rate: Estimate | None
    lacks_costs: bool  # some of its runs have one, and some do not


_NUMBERS = re.compile(r"_(low|high)$|^(output_tokens|bill|list_price|pass_rate)$")


def _as_table(
    label: str, rows: "Mapping[Any, Period | HoldoutReport]", whole: "HoldoutReport"
) -> pd.DataFrame:
    """Each number stands beside its basis. It has the columns of the figures that the `whole` report has."""
    columns = {name: name for name in ("runs", "shaped", "holdout")}
    columns |= {
        "input_tokens": "input.tokens",
        "input_basis": "input.basis",
        "output_tokens": "output.tokens",
    }
    columns |= {f"output_{part}": f"output.{part}" for part in ("basis", "low", "high")}
    for name, path, is_known in (("bill", "bill", whole.bill), ("list_price", "money.total", whole.money)):
        if is_known:
            columns[name] = f"{path}.amount"
            columns |= {f"{name}_{part}": f"{path}.{part}" for part in ("basis", "low", "high")}
    if whole.pass_rate:
        columns |= {
            "pass_rate": "pass_rate.value",
            "pass_rate_low": "pass_rate.low",
            "pass_rate_high": "pass_rate.high",
        }
    table = {name: [_at(row, path) for row in rows.values()] for name, path in columns.items()}
    return pd.DataFrame({label: list(rows), **table}).astype(
        dict.fromkeys(filter(_NUMBERS.search, columns), float)
    )


def _at(value: Any, path: str) -> Any:
    """A part of a figure. One that a row lacks, such as the bill of a week with no costs, is insufficient."""
    for name in path.split("."):
        value = getattr(value, name, None)
    return str(value or Basis.INSUFFICIENT) if path.endswith("basis") else value


@dataclass(frozen=True, repr=False, eq=False)
class HoldoutReport(Gated):
    """What prompt shaping saved, as `account` returns it.

    Attributes:
        runs: How many runs were counted.
        shaped: How many of them are in the shaped arm.
        holdout: How many of them were held out.
        input: The input tokens saved, which are measured.
        output: The output tokens saved, which are estimated. With under 30 runs in an arm, it is insufficient.
            If the policy holds nothing out, it is 0 with no interval, and its `reason` says so.
        findings: What to know before relying on the figures. docs/findings.md lists the codes.
        forgone_input: The holdout's own cost: the input tokens that shaping the held-out runs would have saved.
        money: The tokens saved at list prices, or None unless you gave prices.
        sizing: How large a holdout it takes to detect a fall in output, or None if the runs cannot tell yet.
        fraction: The share of runs that the policy holds out.
        method: How the interval was made: "standard" or "robust".
        method_version: The version of that method's calculation.
        sequential: Whether the interval holds however often you look at it.
        margin: The largest fall in the pass rate that counts as equal.
        confidence: The two-sided confidence of the intervals.
        tenant: The tenant that the report is about, or None if it is about all of them.
        since: The time from which runs were counted, as ISO 8601 text, or None.
        until: The time before which runs were counted, as ISO 8601 text, or None.
        bill: What shaping saved of the real bill, which is estimated. A loss is negative. It is None without costs.
        pass_rate: The shaped runs' pass rate less that of the held-out runs. It is None without `passed`.
        every: The length of each of the `periods`, or None.
        spent: The money in the records, of both arms: the sum of the costs that are known. It is None without costs.
    """

    _FORMAT = ("savings-kit/holdout", 1)

    runs: int
    shaped: int
    holdout: int
    input: Figure
    output: Figure
    findings: tuple[Finding, ...]
    forgone_input: Figure
    money: Money | None
    sizing: Sizing | None
    fraction: float
    method: str
    method_version: int
    sequential: bool
    margin: float
    confidence: float
    tenant: str | None
    since: str | None
    until: str | None
    bill: MoneyFigure | None = None
    pass_rate: Estimate | None = None
    every: str | None = None
    spent: float | None = None
    _: KW_ONLY
    effect: Effect  # its cost is the bill's, or without one that of the tokens
    published_output: Figure  # by the standard method
    levels: Levels
    days: Window
    trend: tuple[Period, ...]
    lacks_costs: bool  # some runs have one, and some do not
    trials: tuple[Trial, ...]
    least_loss: MoneyFigure | None  # where costs are unknown, and the known ones already show a loss
    spending: Spending
    feed: Feed  # of all the tenants together
    lately: Lately | None  # in the unit that decides
    cluster: str | None  # the column whose values count as the runs

    @property
    def periods(self) -> pd.DataFrame | None:
        """The trend that `every` asks for, or None without it: a row for each day, week or month that has runs.

        `start` is its first day, in UTC. The other columns are those of `TenantReports.to_frame`. Each row is
        estimated from its own runs, so the rows need not add up to the whole.
        """
        if self.every is None:
            return None
        table = _as_table("start", {period.start: period for period in self.trend}, self)
        return table.assign(start=pd.to_datetime(table["start"]))

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        rows = {period.start.isoformat(): period for period in self.trend}
        return super().to_dict() | {
            "periods": plain(_as_table("start", rows, self)) if self.every else None,
            "challenges": trials.as_rows(self.trials),
        }

    def _window(self) -> Mapping[str, str | None]:
        return self.days.unless_chosen(self.since, self.until)

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def challenges(self) -> pd.DataFrame:
        """The other readings of the data that were tried, as `Comparison.challenges` lists them.

        `cost` is the relative change in the bill, or in whatever decides the answer in its place.
        """
        return trials.as_table(self.trials)

    def plot(self, *, ax: "Axes | None" = None) -> "Plot | Axes":
        """Plot what shaping saved: of the bill where that is known, and otherwise in tokens; and any trend.

        A measurement is a solid bar, and an estimate is a hollow point with its interval.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    @property
    def hides_a_lost_cache(self) -> bool:
        # With no bill, fewer tokens then say little.
        return self.bill is None and self.levels.cache_change < 0

    @property
    def answer(self) -> Answer:
        return self.effect.answer(
            Goal("saving", needs_grades=False),
            {
                Blocker.DOUBT: self.doubts,
                Blocker.NO_HOLDOUT: not (self.shaped and self.holdout),
                Blocker.LOST_CACHE: self.hides_a_lost_cache,
            },
        )


@dataclass(frozen=True, repr=False, eq=False)
class TenantReports(Gated, HoldsMappings, Mapping[str, HoldoutReport]):
    """What prompt shaping saved for each tenant, as `by_tenant` returns it.

    Use it like a dictionary: ``reports["search"]`` is that tenant's report. `to_frame` gives them all as a table.

    Attributes:
        overall: The `HoldoutReport` of all the tenants together.
        tenants: Each tenant's `HoldoutReport`, by name. It is made from that tenant's runs alone.
    """

    overall: HoldoutReport
    tenants: Mapping[str, HoldoutReport] = field(metadata=NOT_IN_JSON)

    def __getitem__(self, tenant: str) -> HoldoutReport:
        return self.tenants[tenant]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tenants)

    def __len__(self) -> int:
        return len(self.tenants)

    def to_dict(self) -> dict[str, Any]:
        """The overall report, with each tenant's under `tenants`."""
        return {**self.overall.to_dict(), "tenants": plain(self.tenants)}

    def to_frame(self) -> pd.DataFrame:
        """One row a tenant. Each number stands beside its basis, and an estimate's interval is `_low` to `_high`.

        Beside the counts of runs and the tokens saved, it has `bill`, `list_price` and `pass_rate`, where known.
        """
        return _as_table("tenant", self.tenants, self.overall)

    @property
    def periods(self) -> pd.DataFrame | None:
        """The overall report's trend."""
        return self.overall.periods

    @property
    def spent(self) -> float | None:
        """The money in the records of all the tenants."""
        return self.overall.spent

    @property
    def challenges(self) -> pd.DataFrame:
        """The overall report's challenges. Each tenant's report has its own."""
        return self.overall.challenges

    def plot(self, *, ax: "Axes | None" = None) -> "Plot | Axes":
        """Plot what shaping saved, overall and for the largest tenants, as `HoldoutReport.plot` does.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    @property
    def answer(self) -> Answer:
        return self.overall.answer

    def _window(self) -> Mapping[str, str | None]:
        return window_of(self.overall)
