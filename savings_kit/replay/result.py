"""The result of a search for savings."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from savings_kit.answer import Answer, Blocker
from savings_kit.challenges import trials
from savings_kit.comparison.totals import Paired
from savings_kit.findings import Finding, doubts_among
from savings_kit.replay.challenging import Challenged
from savings_kit.replay.policies import Checker, Policy
from savings_kit.results import Gated
from savings_kit.stats.rule import Rule

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Savings(Gated):
    """The policies that were replayed, and which are proven to save money.

    Attributes:
        policies: A row for each, by its `change` in cost per success. docs/finding.md gives the columns.
        confidence: Of all the policies together.
        findings: What else a reader should know.
        baseline, margin, seed, currency, cost_basis, method_version: As in a comparison.
    """

    _FORMAT = ("savings-kit/savings", 1)

    baseline: str
    margin: float
    confidence: float
    seed: int
    method_version: int
    currency: str
    cost_basis: str
    policies: pd.DataFrame
    findings: tuple[Finding, ...]
    _: KW_ONLY
    own: Paired  # the baseline beside itself
    rule: Rule  # by which each policy was judged
    replayed: Sequence[Policy]
    table: pd.DataFrame  # a row for each, by its place among them
    chosen: Challenged | None  # the best saving, or else the lead
    spend: tuple[float, str] | None  # for a month, with its currency
    checker: Checker | None
    input_may_hold_cache: bool  # in the baseline's counts of tokens

    @property
    def best(self) -> "pd.Series[Any] | None":
        """The row of the proven policy with the lowest cost per success, or None."""
        proven = self.policies[self.policies["proven"]]
        return proven.iloc[0] if len(proven) else None

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def challenges(self) -> pd.DataFrame:
        """The other readings of the data that the answer was set against, as in a comparison."""
        return trials.as_table(self._trials)

    @property
    def _trials(self) -> Sequence[trials.Trial]:
        return self.chosen.trials if self.chosen else ()

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        checker = asdict(self.checker) if self.checker else None
        return super().to_dict() | {"checker": checker, "challenges": trials.as_rows(self._trials)}

    def plot(self, kind: str | None = None, *, ax: "Axes | None" = None) -> "Figure | Axes":
        """A figure of "policies", of "caps", or of both. Given `ax`, draw one view there and return it."""
        return self._plot(kind, ax)

    @property
    def answer(self) -> Answer:
        return Answer.unless({Blocker.DOUBT: self.doubts, Blocker.OTHER: self.best is None})
