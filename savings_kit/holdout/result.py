"""A holdout's results. Every figure carries its basis."""

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from savings_kit import wording
from savings_kit.results import (
    NOT_IN_JSON,
    Estimate,
    Finding,
    HoldsMappings,
    Result,
    Tone,
    doubts_among,
    plain,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Plot


class Basis(enum.StrEnum):
    """How a figure is known. Each member compares equal to its string.

    Attributes:
        MEASURED: "measured". The figure was counted directly, so it has no interval.
        ESTIMATED: "estimated". The figure was inferred, by setting one arm's runs against the other's.
        INSUFFICIENT: "insufficient". There were too few runs for an estimate, so the figure has no number.
    """

    MEASURED = "measured"
    ESTIMATED = "estimated"
    INSUFFICIENT = "insufficient"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Figure:
    """A number of tokens saved, together with how it is known.

    Attributes:
        tokens: The tokens saved. It is negative if more were used, and None if the basis is "insufficient".
        basis: "measured", "estimated" or "insufficient"; see `Basis`.
        low: The lower end of an estimate's interval, or None if there is no interval.
        high: The upper end of that interval, or None.
        reason: Why there is no number or no interval, or what the number leaves out. Otherwise it is None.
        confidence: The confidence of the interval, or None if there is no interval.
    """

    tokens: float | None
    basis: Basis
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    confidence: float | None = None

    def label(self) -> str:
        """The number with its basis, and with its interval if it has one."""
        return _label(self, self.tokens, wording.tokens, " tokens")

    def __str__(self) -> str:
        return self.label()


@dataclass(frozen=True)
class MoneyFigure:
    """A `Figure` turned into money at the prices that you gave.

    Attributes:
        amount: The money saved. It is negative if more was spent, and None if the basis is "insufficient".
        basis: "measured", "estimated" or "insufficient"; see `Basis`.
        low: The lower end of an estimate's interval, or None if there is no interval.
        high: The upper end of that interval, or None.
        reason: Why there is no number or no interval, or what the number leaves out. Otherwise it is None.
        confidence: The confidence of the interval, or None if there is no interval.
    """

    amount: float | None
    basis: Basis
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    confidence: float | None = None

    def label(self) -> str:
        """The amount with its basis, and with its interval if it has one."""
        return _label(self, self.amount, partial(wording.money, total=True), "")

    def __str__(self) -> str:
        return self.label()


def _label(
    figure: Figure | MoneyFigure, value: float | None, write: Callable[[float | None], str], unit: str
) -> str:
    if value is None:
        return f"{figure.basis} ({figure.reason})"
    notes = [str(figure.basis)]
    if figure.confidence is not None:
        notes.append(
            f"{wording.level(figure.confidence)} interval {write(figure.low)} to {write(figure.high)}"
        )
    if figure.reason:
        notes.append(figure.reason)
    return f"{write(value)}{unit} ({'; '.join(notes)})"


@dataclass(frozen=True)
class Money:
    """A holdout's figures in money.

    Attributes:
        input_price: The price that you gave for a million input tokens.
        output_price: The price that you gave for a million output tokens.
        input: The money saved on input, which is measured.
        output: The money saved on output, which is estimated.
        total: Input plus output. It has the basis of the output, which is the less certain part.
        forgone_input: What shaping the held-out runs too would have saved on input.
    """

    input_price: float
    output_price: float
    input: MoneyFigure
    output: MoneyFigure
    total: MoneyFigure
    forgone_input: MoneyFigure


@dataclass(frozen=True)
class Sizing:
    """How large a holdout it takes to detect a fall in output.

    Attributes:
        fall: The fall in output to detect, as a fraction. The option `detect` sets it.
        power: The chance of detecting that fall which the sizes aim for.
        runs: How many runs it takes in all, at the policy's fraction. It is None if that fraction is 0 or 1.
        fraction: What share to hold out, at the number of runs so far. It is None if no share would be enough.
    """

    fall: float
    power: float
    runs: int | None
    fraction: float | None


@dataclass(frozen=True, repr=False)
class HoldoutReport(Result):
    """What prompt shaping saved, as `account` returns it.

    Attributes:
        runs: How many runs were counted.
        shaped: How many of them are in the shaped arm.
        holdout: How many of them were held out.
        input: The input tokens saved, which are measured.
        output: The output tokens saved, which are estimated. With under 30 runs in an arm, it is insufficient.
            If the policy holds nothing out, it is 0 with no interval, and its `reason` says so.
        findings: What to know before relying on the figures. Four codes warn that the arms may not be alike:
            "sample_ratio_mismatch" (the share held out is not the policy's), "tenant_imbalance" (the arms have
            different mixes of tenants), "assignment_mismatch" (runs are not in the arm that the policy gives) and
            "holdout_was_shaped" (held-out prompts were shortened). "outside_window" counts the runs that the dates
            left out. Reading the records may add others, such as "simulated".
        forgone_input: The holdout's own cost: the input tokens that shaping the held-out runs would have saved.
        money: The figures in money, or None unless you gave `input_price` and `output_price`.
        sizing: How large a holdout it takes to detect a fall in output, or None if the runs cannot tell yet.
        fraction: The share of runs that the policy holds out.
        method: How the interval was made: "standard" or "robust".
        method_version: The version of that method's calculation.
        sequential: Whether the interval holds however often you look at it.
        confidence: The two-sided confidence of the intervals.
        tenant: The tenant that the report is about, or None if it is about all of them.
        since: The time from which runs were counted, as ISO 8601 text, or None.
        until: The time before which runs were counted, as ISO 8601 text, or None.
        bill: What shaping saved of the real bill, which is estimated. A loss is negative. It is None without costs.
        pass_rate: Shaped less held out. It is None without `passed`.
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
    confidence: float
    tenant: str | None
    since: str | None
    until: str | None
    bill: MoneyFigure | None = None
    pass_rate: Estimate | None = None
    _pass_rates: tuple[float, float] | None = field(
        default=None, metadata=NOT_IN_JSON
    )  # shaped, and held out
    _cache_reads: tuple[float, float] | None = field(default=None, metadata=NOT_IN_JSON)  # of a run, likewise
    _currency: str = field(default="$", metadata=NOT_IN_JSON)

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def _is_worse(self) -> bool:
        return self.pass_rate is not None and (self.pass_rate.high or 0) < 0

    def plot(self, *, ax: "Axes | None" = None) -> "Plot | Axes":
        """Plot the tokens saved: measured input as a bar, and estimated output as a hollow point with its interval.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    def _answer(self) -> Tone:
        answer = self._on_cost()
        return "open" if answer == "yes" and (self.doubts or self._is_worse) else answer

    def _on_cost(self) -> Tone:
        """The bill decides, where the records have it; or else input and output together."""
        if self.bill is not None:
            return "yes" if (self.bill.low or 0) > 0 else "no" if (self.bill.high or 0) < 0 else "open"
        total = self.money.total if self.money else None
        if self.output.low is None or self.output.high is None:
            return "open"
        saved = self.input.tokens or 0
        low, high = (
            (total.low or 0, total.high or 0)
            if total
            else (saved + self.output.low, saved + self.output.high)
        )
        return "yes" if low > 0 else "no" if high < 0 else "open"


@dataclass(frozen=True, repr=False)
class TenantReports(Result, HoldsMappings, Mapping[str, HoldoutReport]):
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
        """One row a tenant. Each number stands beside its basis."""
        rows = [
            (
                name,
                r.runs,
                r.shaped,
                r.holdout,
                r.input.tokens,
                str(r.input.basis),
                r.output.tokens,
                str(r.output.basis),
                r.output.low,
                r.output.high,
            )
            for name, r in self.items()
        ]
        counts = ["tenant", "runs", "shaped", "holdout"]
        figures = [
            "input_tokens",
            "input_basis",
            "output_tokens",
            "output_basis",
            "output_low",
            "output_high",
        ]
        frame = pd.DataFrame(rows, columns=[*counts, *figures])
        return frame.astype(dict.fromkeys(["output_tokens", "output_low", "output_high"], float))

    def plot(self, *, ax: "Axes | None" = None) -> "Plot | Axes":
        """Plot the tokens saved, overall and for the largest tenants, as `HoldoutReport.plot` does.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    def _answer(self) -> Tone:
        return self.overall._answer()
