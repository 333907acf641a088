"""The result of an A/B test on live traffic. Its attributes mirror its JSON."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from savings_kit.answer import Answer, Blocker, Gate
from savings_kit.challenges import trials
from savings_kit.challenges.trials import Trial
from savings_kit.comparison.figures import Arm, Change
from savings_kit.comparison.verdict import Verdict
from savings_kit.effect import Effect, Goal
from savings_kit.findings import Finding, doubts_among
from savings_kit.holdout.amounts import MoneyFigure
from savings_kit.results import Gated
from savings_kit.streams.feed import Feed
from savings_kit.streams.lately import Lately
from savings_kit.streams.spending import Spending
from savings_kit.streams.window import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class TrafficComparison(Gated):
    """A baseline against a variant that got different requests, as `compare_traffic` returns it.

    Attributes:
        verdict: The answer, by the rule of `compare`. "too_few_cases" here means that an arm has under 30 clusters,
            or requests. `runs_needed` is a rough number of requests, in both arms together, that would settle it.
        baseline, variant: Each arm's figures, in which a run is a request. Tokens and quartiles are undefined.
        change: The differences between them, with intervals. Tokens, scores and times are undefined.
        cluster: The column by which requests were assigned, or None if each was assigned by itself.
        clusters: How many clusters the baseline and the variant have, or None.
        findings: What else a reader should know. docs/findings.md lists the codes.
        grading: "pass", or "none" for requests with no grade. Cost per request then decides.
        currency: The sign that amounts are printed with.
        method, method_version: Which rule gave the figures.
        margin, confidence, sequential, fraction, since, until: The options, as they were resolved.
        spent: The money in the records, of both arms: the sum of the costs that are known. It is None if none is.
        saved: What the variant's requests saved so far: what they would have cost at the baseline's cost for a
            request, less what they did cost. A loss is negative. It takes no account of quality.
    """

    _FORMAT = ("savings-kit/traffic", 1)

    verdict: Verdict
    baseline: Arm
    variant: Arm
    change: Change
    cluster: str | None
    clusters: tuple[int, int] | None
    findings: tuple[Finding, ...]
    grading: str
    currency: str
    method: str
    method_version: int
    margin: float
    confidence: float
    sequential: bool
    fraction: float | None
    since: str | None
    until: str | None
    spent: float | None
    saved: MoneyFigure
    _: KW_ONLY
    effect: Effect
    goal: Goal
    trials: tuple[Trial, ...]
    days: Window  # that the requests span
    feed: Feed
    lately: Lately | None
    unrated: int  # requests that the outcomes do not grade
    spending: Spending

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def challenges(self) -> pd.DataFrame:
        """The other readings of the data that were tried, as `Comparison.challenges` lists them."""
        return trials.as_table(self.trials)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        return super().to_dict() | {"challenges": trials.as_rows(self.trials)}

    def gate(
        self, *, goal: Literal["saving", "no_worse"] | None = None, cost_margin: float | None = None
    ) -> Gate:
        """Whether the change meets a goal, as `Comparison.gate` says it.

        Args:
            goal: "saving" or "no_worse". Default: the goal that `compare_traffic` was given, or else "saving".
            cost_margin: The largest rise in cost that counts as no worse. Default: as given there, or else 0.05.

        Returns:
            "yes", "no" or "open".
        """
        return self.answer_to(self.goal.unless_given(goal, cost_margin)).gate

    def plot(self, *, ax: "Axes | None" = None) -> "Figure | Axes":
        """Plot the changes in cost and in the pass rate, with their intervals and the margin.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    @property
    def answer(self) -> Answer:
        return self.answer_to(self.goal)

    def answer_to(self, goal: Goal) -> Answer:
        never_passed = "no_successes" in self.verdict.reasons
        return self.effect.answer(goal, {Blocker.DOUBT: self.doubts, Blocker.NO_SUCCESSES: never_passed})

    def _window(self) -> Mapping[str, str | None]:
        return self.days.unless_chosen(self.since, self.until)
