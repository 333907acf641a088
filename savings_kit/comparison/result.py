"""A comparison's result. Its attributes mirror its JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from savings_kit import checks, schema
from savings_kit.comparison.totals import Paired
from savings_kit.errors import ConfigurationError
from savings_kit.io import files
from savings_kit.io.formats import export_writer, stated
from savings_kit.io.provenance import CARRYING_COLUMNS, Provenance
from savings_kit.reasons import REASONS
from savings_kit.results import NOT_IN_JSON, Estimate, Finding, Result, Tone
from savings_kit.stats.resampled import COST, PASSES, RUNS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Verdict:
    """`reason` is the first of `reasons`. `text` is fit to quote."""

    is_saving: bool
    reason: str
    reasons: tuple[str, ...]
    text: str
    runs_needed: int | None = None
    cases_needed: int | None = None


@dataclass(frozen=True)
class Tokens:
    """An estimate for each kind of token. Input excludes the cache."""

    input: Estimate
    output: Estimate
    cache_read: Estimate
    cache_write: Estimate

    def __getitem__(self, kind: str) -> Estimate:
        estimate: Estimate = vars(self)[kind]
        return estimate


@dataclass(frozen=True)
class Quartiles:
    median: float | None
    q1: float | None
    q3: float | None


@dataclass(frozen=True)
class Arm:
    """One arm, over the runs that count."""

    name: str
    runs: int
    passes: int
    total_cost: float | None
    pass_rate: Estimate
    cost_per_success: Estimate
    tokens_per_success: Tokens
    successful_run_cost: Quartiles


@dataclass(frozen=True)
class Change:
    """Variant minus baseline, so a saving is negative."""

    pass_rate: Estimate
    cost_per_success: Estimate
    relative_cost_per_success: Estimate
    relative_cost_per_run: Estimate
    tokens_per_success: Tokens


@dataclass(frozen=True)
class ExcludedRun:
    """A run that counts for neither arm. `reason` is a code, followed by the run's own reason if it has one."""

    case: str
    arm: str
    reason: str
    cost: float | None


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """A baseline against a variant: the verdict, and every figure behind it."""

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
    _paired: Paired = field(compare=False, metadata=NOT_IN_JSON)

    @property
    def runs(self) -> pd.DataFrame:
        """Every run of the two arms, counted or not, in a fixed order."""
        runs = self._paired.runs
        order = [name for name in schema.RUNS.names if name in runs]
        return runs.sort_values(order).reset_index(drop=True)

    @property
    def _provenance(self) -> Provenance:
        return self._paired.provenance

    def by_case(self) -> pd.DataFrame:
        """A row for each `case` that counts and each `arm`, baseline first: its `runs`, `passes` and total `cost`."""
        totals = self._paired.totals
        return pd.DataFrame(
            {
                "case": self._paired.cases.repeat(2),
                "arm": np.tile([self.baseline.name, self.variant.name], self.cases),
                "runs": totals[RUNS].T.ravel().astype(int),
                "passes": totals[PASSES].T.ravel().astype(int),
                "cost": totals[COST].T.ravel(),
            }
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
        rows = [(first, second, step.value, step.low, step.high) for first, second, step in measures.values()]
        index = pd.Index(list(measures), name="measure")
        return pd.DataFrame(rows, index, ["baseline", "variant", "change", "low", "high"], dtype=float)

    def export(self, path: files.PathLike, *, format: Literal["csv", "json"] | None = None) -> Path:
        """Write the settings, the verdict and every run. The format follows the suffix unless it is given."""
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

    def _answer(self) -> Tone:
        return REASONS[self.verdict.reason].answer
