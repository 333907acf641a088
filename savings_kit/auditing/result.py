"""An audit's result."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from savings_kit.comparison.result import Comparison
from savings_kit.results import NOT_IN_JSON, Estimate, Finding, Result, Tone

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Claim:
    """A quoted `saving`, beside the `change` that the runs give in the statistic that it is about."""

    saving: float
    statistic: str
    scope: str
    change: Estimate
    is_overstated: bool
    is_inside_interval: bool


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Result):
    """Whether a quoted saving is true, and what it rests on.

    Attributes:
        outcome: mismatch, contradicted, not_shown, overstated, fragile or confirmed.
        method: The method that judged it. `comparison` is `standard` or `robust`, accordingly.
        subset, without_excluded: The comparison on `cases`, and without `exclude`, where those were given.
        checks: Every value that the export states: `key`, `stated`, `recomputed` and `status`.
        statistics: Each `statistic` in each `scope`: its relative change `value`, from `low` to `high`.
        influence: A row a case: the relative change in cost per success, and the verdict, without that case.
        reconciliation: Given calls, the runs whose costs differ from theirs, and the spend left out.
    """

    _FORMAT = ("savings-kit/audit", 1)

    outcome: str
    text: str
    method: str
    claim: Claim | None
    findings: tuple[Finding, ...]
    standard: Comparison
    robust: Comparison
    subset: Comparison | None
    without_excluded: Comparison | None
    checks: pd.DataFrame
    statistics: pd.DataFrame
    influence: pd.DataFrame
    reconciliation: pd.DataFrame | None
    _judged: Comparison = field(metadata=NOT_IN_JSON)
    _token_kinds: tuple[str, ...] = field(metadata=NOT_IN_JSON)  # that the figure for tokens adds up

    @property
    def comparison(self) -> Comparison:
        """The comparison by the method that judged the audit."""
        return self._judged

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values. The comparison that judged it stands under its method's name."""
        return super().to_dict() | {self.method: self._judged.to_dict()}

    def _by_method(self) -> dict[str, Comparison]:
        return {each.method: each for each in (self.standard, self.robust, self._judged)}

    def plot(
        self, kind: Literal["statistics", "influence"] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """A figure of one view, or of both. Given `ax`, draw one view there and return it."""
        return self._plot(kind, ax)

    def _answer(self) -> Tone:
        answers: dict[str, Tone] = {"confirmed": "yes", "fragile": "open", "not_shown": "open"}
        return answers.get(self.outcome, "no")
