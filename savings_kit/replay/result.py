"""The result of a search for savings."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from savings_kit.comparison.result import Comparison
from savings_kit.comparison.totals import Paired
from savings_kit.findings import Finding, doubts_among
from savings_kit.replay.policies import Checker
from savings_kit.results import NOT_IN_JSON, Result, Tone

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class SavingsFacts:
    own: Paired  # the baseline beside itself
    table: pd.DataFrame  # `policies`, with the change in the bill
    answer: "pd.Series[Any] | None"  # its row of the best proven policy, or else of the lead
    behind: Comparison | None  # the runs that the answer rests on
    checker: Checker | None
    spend: tuple[float, str] | None  # for a month, with its currency


@dataclass(frozen=True, repr=False, eq=False)
class Savings(Result):
    """The policies that were replayed, and which are proven to save money.

    Attributes:
        policies: A row for each, by its `change` in cost per success. docs/finding.md gives the columns.
        confidence: Of all the policies together.
        findings: What else a reader should know.
        baseline, margin, seed, currency, method_version: As in a comparison.
    """

    _FORMAT = ("savings-kit/savings", 1)

    baseline: str
    margin: float
    confidence: float
    seed: int
    method_version: int
    currency: str
    policies: pd.DataFrame
    findings: tuple[Finding, ...]
    _facts: SavingsFacts = field(metadata=NOT_IN_JSON)

    @property
    def best(self) -> "pd.Series[Any] | None":
        """The row of the proven policy with the lowest cost per success, or None."""
        proven = self.policies[self.policies["proven"]]
        return proven.iloc[0] if len(proven) else None

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    def plot(self, kind: str | None = None, *, ax: "Axes | None" = None) -> "Figure | Axes":
        """A figure of "policies", of "caps", or of both. Given `ax`, draw one view there and return it."""
        return self._plot(kind, ax)

    def _answer(self) -> Tone:
        return "open" if self.best is None or self.doubts else "yes"
