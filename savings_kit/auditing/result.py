"""An audit's result."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from savings_kit.answer import Answer, Blocker
from savings_kit.auditing.questions import Questions
from savings_kit.auditing.quoted import Bill, Quoted
from savings_kit.challenges import trials
from savings_kit.challenges.trials import Trial
from savings_kit.comparison.compare import Comparison, explain_if_known
from savings_kit.comparison.explanation import Explanation
from savings_kit.findings import Finding, doubts_among
from savings_kit.results import Estimate, Gated

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Claim:
    """A quoted saving, beside what the runs give.

    Attributes:
        saving: As quoted: 0.3 is "30% cheaper".
        statistic: What it is taken to be about: one of the values of `claim_of`.
        scope: Whether it is about all cases, or a subset.
        change: The relative change that the runs give in that statistic. A saving is negative.
        is_overstated: The claim is higher than that, and does not match it.
        is_inside_interval: The claim lies within the interval of that change.
        status: reproduced, understated or overstated; reversed, where the statistic rose; or unknown, where the
            runs give no figure. It never depends on quality.
    """

    saving: float
    statistic: str
    scope: str
    change: Estimate
    is_overstated: bool
    is_inside_interval: bool
    status: str
    quoted: Quoted = field(kw_only=True, repr=False, compare=False)  # as it was typed


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Gated):
    """Whether a quoted saving is true, and what it rests on.

    Attributes:
        outcome: The first of these that applies:
            mismatch: the file states something that its own runs do not give.
            contradicted: an interval shows that it costs more, or that quality fell by the margin.
            overstated: the claim lies beyond its whole interval; or there is a saving, a little below the claim.
            not_shown: the runs do not establish a saving.
            fragile: there is a saving, but it rests on one case, one seed or one method, or is in doubt.
            confirmed: the runs bear the saving out.
        text: The outcome as sentences, fit to quote.
        claim: The quoted saving, if one was given.
        findings: What else a reader should know. docs/findings.md lists the codes.
        method: The one that you named, or else that of the design. One that the file states only serves to check it.
        comparison: The comparison by that method.
        reach: As `Comparison.reach` gives it.
        standard, robust, suite: The comparison by each of those methods. `suite` is None without repeats.
        segments: Given `by`, a row for each `segment`: its `cases`, `reason`, `cost` and `quality`, and its changes
            with their `_low` and `_high` ends.
        worth: Given `spend`, the money saved a month after the fee, by the robust method, since it is about other work.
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
    reach: str
    suite: Comparison | None
    segments: pd.DataFrame | None
    worth: Estimate | None
    _: KW_ONLY
    comparison: Comparison
    by: str  # the column that makes the segments, if any does
    by_segment: Mapping[str, Comparison]
    bill: Bill | None
    trials: tuple[Trial, ...]
    questions: Questions

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def challenges(self) -> pd.DataFrame:
        """The other readings that were tried, as in `Comparison.challenges`. Here they move the claim's figure too."""
        return trials.as_table(self.trials)

    @property
    def published(self) -> Comparison:
        """The comparison by the published rule, which `standard` also names."""
        return self.standard

    def explain(self) -> Explanation:
        """Where the change in cost comes from, as `Comparison.explain` gives it."""
        return replace(self.comparison.explain(), findings=self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values. The comparison that judged it stands under its method's name."""
        explained = explain_if_known(self.comparison)
        return super().to_dict() | {
            "challenges": trials.as_rows(self.trials),
            "explanation": explained and explained.to_dict(),
        }

    def plot(
        self, kind: Literal["statistics", "influence", "segments"] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """A figure of one view, or of all. Given `ax`, draw one view there and return it."""
        return self._plot(kind, ax)

    @property
    def answer(self) -> Answer:
        if self.outcome == "confirmed":
            return Answer("yes")
        blockers = self.comparison.answer.blockers or (Blocker.WIDE_RANGES,)
        return Answer("open" if self.outcome in ("fragile", "not_shown") else "no", blockers)
