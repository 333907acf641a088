"""A comparison's result. Its attributes mirror its JSON."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from savings_kit import checks, schema
from savings_kit.challenges import trials
from savings_kit.comparison.explanation import Explanation, explain
from savings_kit.comparison.facts import ComparisonFacts
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, doubts_among
from savings_kit.io import files
from savings_kit.io.formats import export_writer, stated
from savings_kit.io.provenance import CARRYING_COLUMNS
from savings_kit.results import NOT_IN_JSON, UNDEFINED, Estimate, Result, Tone, facts_of
from savings_kit.standing import Impasse, first_impasse
from savings_kit.stats.resampled import COST, PASSES, RUNS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Verdict:
    """Whether there is a measured saving, and if not, why not.

    Attributes:
        is_saving: The cost per success is shown to be lower, at a pass rate shown to be equal.
        reason: The first of `reasons`.
        reasons: Every one that holds, in this order:
            budget_ran_out: money stopped the comparison before it could decide.
            too_few_cases: fewer than 3 ran on both arms, or too few for the robust method.
            quality_unknown: the runs have no grade.
            no_successes: an arm never passed.
            cost_unknown: a run that counts has no cost.
            costs_more: the whole interval of the change in cost is above zero.
            pass_rate_not_equal: the observed fall reaches the margin. That may be luck: see `quality`.
            too_few_runs: the observed fall is inside the margin, but its interval is not.
            cost_includes_zero: the interval of the change in cost includes zero.
            measured_saving: none of those.
        text: The verdict as sentences, fit to quote.
        runs_needed: Where there are too few runs, how many each arm needs for an 80% chance.
        cases_needed: The same in cases, where it takes more cases.
        cost: lower or higher, where the whole interval says so; else unproven; or unknown, if there is no figure.
        quality: held, where a fall of the margin is ruled out; else worse, where the interval shows a fall; else
            unproven; or not_measured, for runs with no grade.
    """

    is_saving: bool
    reason: str
    reasons: tuple[str, ...]
    text: str
    runs_needed: int | None = None
    cases_needed: int | None = None
    cost: str = "unknown"
    quality: str = "unproven"


@dataclass(frozen=True)
class Tokens:
    """An `Estimate` for each kind of token. `tokens[kind]` gives one by its name.

    Attributes:
        input: Input tokens that were neither read from the cache nor written to it.
        output: Output tokens, reasoning included.
        cache_read: Input tokens that were read from the cache.
        cache_write: Input tokens that were written to the cache.
    """

    input: Estimate
    output: Estimate
    cache_read: Estimate
    cache_write: Estimate

    def __getitem__(self, kind: str) -> Estimate:
        estimate: Estimate = vars(self)[kind]
        return estimate


@dataclass(frozen=True)
class Quartiles:
    """The spread of some costs. All are None if there is no cost, or one is unknown.

    Attributes:
        median: Half of the costs are lower.
        q1: A quarter of the costs are lower.
        q3: A quarter of the costs are higher.
    """

    median: float | None
    q1: float | None
    q3: float | None


@dataclass(frozen=True)
class Arm:
    """One arm, over the runs that count.

    Attributes:
        name: As the runs spell it.
        runs: How many runs count.
        passes: How many of those passed. Where runs do not pass or fail, it is None, and all that follows from it is
            undefined.
        total_cost: What they cost together, or None if any cost is unknown.
        pass_rate: Passes over runs, with its Wilson interval.
        cost_per_success: All that the arm spent, failed runs included, over its passes.
        tokens_per_success: The same for each kind of token.
        successful_run_cost: The spread of the costs of the runs that passed.
    """

    name: str
    runs: int
    passes: int | None
    total_cost: float | None
    pass_rate: Estimate
    cost_per_success: Estimate
    tokens_per_success: Tokens
    successful_run_cost: Quartiles


@dataclass(frozen=True)
class Change:
    """Variant minus baseline, so a saving is negative.

    Attributes:
        pass_rate: As a fraction: -0.02 is two points lower.
        cost_per_success: In money.
        relative_cost_per_success: As a share of the baseline's: -0.2 is 20% less.
        relative_cost_per_run: What the bill does, for an equal number of runs.
        tokens_per_success: In tokens of each kind.
        score: In the mean score, as a share of its range.
        relative_seconds: In the time that a run takes, as a share of the baseline's.
    """

    pass_rate: Estimate
    cost_per_success: Estimate
    relative_cost_per_success: Estimate
    relative_cost_per_run: Estimate
    tokens_per_success: Tokens
    score: Estimate = UNDEFINED
    relative_seconds: Estimate = UNDEFINED


@dataclass(frozen=True)
class ExcludedRun:
    """A run that counts for neither arm.

    Attributes:
        case: The run's case.
        arm: The run's arm.
        reason: budget, skipped, cached, error, unpaired or cost_unknown. The run's own reason follows a colon.
        cost: What it cost, or None if that is unknown.
    """

    case: str
    arm: str
    reason: str
    cost: float | None


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """A baseline against a variant: the verdict, and every figure behind it.

    Attributes:
        verdict: The answer.
        baseline, variant: Each arm's figures.
        change: The differences between them, with intervals.
        cases: How many cases ran on both arms, and so count.
        excluded: The runs that do not count.
        findings: What else a reader should know. docs/findings.md lists the codes.
        grading: "pass", "score" or "none". With the last two, cost per run decides, and pass rates are undefined.
        stopped: None, or why the comparison ended early: budget, changed, broken, unfinished, decided or futile.
        currency: The sign that amounts are printed with.
        cost_basis: reported, billed or computed.
        method, method_version: Which rule gave the figures.
        comparison_id, margin, confidence, resamples, seed, errors, missing_cost: The options, as they were resolved.
    """

    _FORMAT = (stated.FORMAT, stated.FORMAT_VERSION)

    comparison_id: str | None
    method: str
    method_version: int
    margin: float
    confidence: float
    resamples: int
    seed: int
    cases: int
    cost_basis: str
    stopped: str | None
    errors: str
    missing_cost: str
    currency: str
    verdict: Verdict
    baseline: Arm
    variant: Arm
    change: Change
    excluded: tuple[ExcludedRun, ...]
    findings: tuple[Finding, ...]
    grading: str
    _facts: "ComparisonFacts[Comparison]" = field(compare=False, metadata=NOT_IN_JSON)

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def reach(self) -> str:
        """The widest scope in which a saving is shown: other_cases, these_cases, published_rule or none."""
        return self._facts.scopes.reach

    @property
    def challenges(self) -> pd.DataFrame:
        """The other readings of the data that were tried. One that it does not survive is a doubt.

        Each row has a `code`, its `assumption` in words, the changes in `cost` (relative) and in `quality` under it,
        and whether the result `survives`.
        """
        return trials.as_table(self._facts.trials)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        return super().to_dict() | {"challenges": trials.as_rows(self._facts.trials)}

    @property
    def runs(self) -> pd.DataFrame:
        """Every run of the two arms, counted or not, in a fixed order."""
        runs = self._facts.paired.runs
        return runs.sort_values(list(runs.columns)).reset_index(drop=True)

    def gate(
        self, *, goal: Literal["saving", "no_worse"] | None = None, cost_margin: float | None = None
    ) -> Tone:
        """Whether the change meets a goal. "no" needs an interval that shows it, and a doubt holds a "yes" open.

        Args:
            goal: "saving" is a measured saving. "no_worse" is quality that held, at a cost that is shown to have
                risen by less than `cost_margin`. Default: the goal that `compare` was given, or else "saving".
            cost_margin: The largest rise in cost that counts as no worse. Default: as given there, or else 0.05.

        Returns:
            "yes", "no" or "open".
        """
        return self._facts.gate(self._facts.goal.unless_given(goal, cost_margin))

    @cached_property
    def _explanation(self) -> Explanation:
        return explain(self._facts, self.currency, self.findings)

    def explain(self) -> Explanation:
        """Where the change in cost comes from: failures, each kind of token and prices; and how it is spread.

        Returns:
            A result with `steps`, which add up to the change, `prices` and `concentration`.

        Raises:
            ConfigurationError: The change in cost is unknown or undefined.
        """
        return self._explanation

    def by_case(self) -> pd.DataFrame:
        """A row for each `case` that counts and each `arm`, baseline first: its `runs`, `passes` and total `cost`.

        Where runs are scored, it has the mean `score` too.
        """
        totals = self._facts.paired.totals
        table = pd.DataFrame(
            {
                "case": self._facts.paired.cases.repeat(2),
                "arm": np.tile([self.baseline.name, self.variant.name], self.cases),
                "runs": totals[RUNS].T.ravel().astype(int),
                "passes": totals[PASSES].T.ravel().astype(int) if self.grading == "pass" else np.nan,
                "cost": totals[COST].T.ravel(),
            }
        )
        return (
            table.assign(score=(totals[PASSES] / totals[RUNS]).T.ravel())
            if self.grading == "score"
            else table
        )

    def to_frame(self) -> pd.DataFrame:
        """One row a measure: each arm's value, and the change with its interval."""
        before, after, change = self.baseline, self.variant, self.change
        per_run = [
            None if arm.total_cost is None or not arm.runs else arm.total_cost / arm.runs
            for arm in (before, after)
        ]
        per_success = before.cost_per_success.value, after.cost_per_success.value
        measures: dict[str, Any] = {
            "pass_rate": (before.pass_rate.value, after.pass_rate.value, change.pass_rate),
            "cost_per_success": (*per_success, change.cost_per_success),
            "relative_cost_per_success": (*per_success, change.relative_cost_per_success),
            "relative_cost_per_run": (*per_run, change.relative_cost_per_run),
        }
        for kind in schema.TOKEN_KINDS:
            values = before.tokens_per_success[kind].value, after.tokens_per_success[kind].value
            measures[f"{kind}_tokens_per_success"] = (*values, change.tokens_per_success[kind])
        for name, measure, step in (
            ("score", self._facts.measures.quality, change.score),
            ("relative_seconds", self._facts.measures.seconds, change.relative_seconds),
        ):
            if step.value is not None:
                measures[name] = (measure.baseline.value, measure.variant.value, step)
        rows = [(first, second, step.value, step.low, step.high) for first, second, step in measures.values()]
        index = pd.Index(list(measures), name="measure")
        return pd.DataFrame(rows, index, ["baseline", "variant", "change", "low", "high"], dtype=float)

    def export(self, path: files.PathLike, *, format: Literal["csv", "json"] | None = None) -> Path:
        """Write the settings, the verdict and every run. For others to audit.

        Args:
            path: The file to write.
            format: Where the suffix does not give it.
        """
        target = files.local_path(path)
        form = format or target.suffix.lower().removeprefix(".")
        if format is None and form not in export_writer.FORMATS:
            raise ConfigurationError(f"{target}: name an export .csv or .json, or give its format.")
        checks.choice("format", form, export_writer.FORMATS)
        runs = self.runs.drop(columns=CARRYING_COLUMNS, errors="ignore")  # the header states those facts
        files.write_atomically(target, export_writer.render(self.to_dict(), runs, form))
        return target

    def plot(
        self, kind: Literal["changes", "cases", "tokens"] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """A figure of one view, or of all three. Given `ax`, draw one view there and return it."""
        return self._plot(kind, ax)

    def _as_gated(self) -> "Comparison":
        return replace(self, _facts=replace(self._facts, named_method=self.method))

    def _answer(self) -> Tone:
        return self.gate()

    def _impasse(self) -> Impasse | None:
        return (
            first_impasse({Impasse.BROKEN: self.stopped == "broken", Impasse.NO_PAIRS: not self.cases})
            or self._facts.impasse
        )


def explain_if_known(result: Comparison) -> Explanation | None:
    return None if facts_of(result).measures.cost.change.value is None else result.explain()
