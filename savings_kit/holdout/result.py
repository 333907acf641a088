"""A holdout's results. Every figure carries its basis."""

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from savings_kit import wording
from savings_kit.results import NOT_IN_JSON, Finding, HoldsMappings, Result, Tone, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Plot


class Basis(enum.StrEnum):
    """How a figure is known. Each compares equal to its string."""

    MEASURED = "measured"
    ESTIMATED = "estimated"
    INSUFFICIENT = "insufficient"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Figure:
    """Tokens saved; negative if more were used. An `insufficient` figure has no number, and a `reason`."""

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
    """A `Figure` at a given price."""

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
    """The figures at the given prices of a million tokens. `total` is input plus output."""

    input_price: float
    output_price: float
    input: MoneyFigure
    output: MoneyFigure
    total: MoneyFigure
    forgone_input: MoneyFigure


@dataclass(frozen=True)
class Sizing:
    """What it takes to detect a `fall` in output with this `power`: `runs` in all at the policy's fraction, or a
    `fraction` at the runs so far. None where no such number exists."""

    fall: float
    power: float
    runs: int | None
    fraction: float | None


@dataclass(frozen=True, repr=False)
class HoldoutReport(Result):
    """What shaping saved. `runs`, `shaped` and `holdout` count runs. `forgone_input` is the holdout's own cost."""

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

    def plot(self, *, ax: "Axes | None" = None) -> "Plot | Axes":
        """Input and output saved: the measured figure as a bar, the estimate as a hollow point with its interval."""
        return self._plot(None, ax)

    def _answer(self) -> Tone:
        """Yes only if input and output together are shown to be a saving."""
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
    """Each tenant's report, from its own runs alone; and the `overall` one."""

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
        """As `HoldoutReport.plot`, overall and for the largest tenants."""
        return self._plot(None, ax)

    def _answer(self) -> Tone:
        return self.overall._answer()
