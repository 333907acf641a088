"""What a plan starts from: a run's cost and pass rate, where each came from, and the cases to simulate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import schema, wording
from savings_kit.calls import sums
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding
from savings_kit.options import PlanOptions, TableOptions
from savings_kit.planning.pilot import Study, read_pilot, without_pilot
from savings_kit.stats.intervals import Floats, Ints
from savings_kit.stats.resampling import BASELINE
from savings_kit.stored.export import Export
from savings_kit.tables.cells import BLANK, Cells, Moment, moment
from savings_kit.tables.money import read_amounts
from savings_kit.tables.open import open_table

DAYS = 30
HEADROOM = 1.25  # the variant may cost more than the baseline
OF_THE_PILOT = "baseline runs of the pilot"


@dataclass(frozen=True)
class PastRuns:
    """Known costs and known passes of like runs. `what` names them, after their number."""

    what: str
    costs: Floats
    passes: Ints
    currency: str | None
    findings: tuple[Finding, ...] = ()


def recent_jobs(source: object, as_of: Moment | None, given: Mapping[str, Any]) -> PastRuns:
    options = TableOptions.among(given)
    columns = options.columns or {}
    table = open_table(source, schema.JOBS, columns, options.sheet)
    cells = Cells(table, schema.JOBS, columns, options.decimal)
    findings = [*table.findings, *sums.require(cells, "cost")]
    costs, passes = read_amounts(cells, "cost"), sums.passes(cells)
    kept, left_out = sums.recent(cells, moment("as_of", as_of), DAYS, {})
    if unknown := int(np.isnan(costs[kept]).sum()):
        left_out["of unknown cost"] = unknown
    if left_out:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        findings.append(
            Finding("jobs_left_out", f"Left out of {wording.count(len(cells), 'job')}: {reasons}.")
        )
    if "time" not in cells:
        findings.append(Finding("history_undated", "The jobs have no dates, so all are taken to be recent."))
    what = f"jobs of the last {DAYS} days" if "time" in cells else "jobs"
    return PastRuns(
        what,
        costs[kept & ~np.isnan(costs)],
        passes[kept & (passes != BLANK)],
        cells.currency,
        tuple(findings),
    )


@dataclass(frozen=True)
class Assumptions:
    """What is taken to be true of the runs that are planned.

    Attributes:
        study: The cases to simulate, at this cost and pass rate.
        median_cost, mean_cost: Of one run. Both are the given cost where no past runs are used.
        priced, graded: The past runs that gave the cost, and the pass rate. None where it was given.
        findings: About the past runs.
    """

    study: Study
    median_cost: float
    mean_cost: float
    pass_rate: float
    priced: PastRuns | None
    graded: PastRuns | None
    currency: str
    findings: tuple[Finding, ...]


def read_assumptions(options: PlanOptions) -> Assumptions:
    """A history's cost comes before a given one, and a pilot's last. A given pass rate comes before both."""
    saving = 0.0 if options.goal == "no_worse" and "saving" not in options else options.saving
    history = pilot = pilot_runs = None
    if options.history is not None:
        history = recent_jobs(options.history, options.as_of, options)
        if isinstance(options.pilot, pd.DataFrame | Export):
            options = options.replace(sheet=None)  # it was the history's
    if options.pilot is not None:
        pilot = read_pilot(options.pilot, options).assuming(saving)
        pilot = pilot.as_observed() if saving == "observed" else pilot
        pilot_runs = _baseline_of(pilot)
    past = [runs for runs in (history, pilot_runs) if runs]
    findings = history.findings if history else ()

    priced = (
        history if history and len(history.costs) else pilot_runs if options.cost_per_run is None else None
    )
    graded = next((runs for runs in past if len(runs.passes) and options.pass_rate is None), None)
    cost = _needed(priced.costs if priced else options.cost_per_run, "cost_per_run", findings)
    mean_cost = float(np.mean(cost))
    pass_rate = float(np.mean(_needed(graded.passes if graded else options.pass_rate, "pass_rate", findings)))
    if pilot:
        study = pilot.at(
            None if graded is pilot_runs else pass_rate, None if priced is pilot_runs else mean_cost
        )
    else:
        study = replace(without_pilot(pass_rate, saving, options), scale=mean_cost)
    return Assumptions(
        study=study,
        median_cost=float(np.median(cost)),
        mean_cost=mean_cost,
        pass_rate=pass_rate,
        priced=priced,
        graded=graded,
        currency=next((runs.currency for runs in past if runs.currency), "$"),
        findings=findings,
    )


def _baseline_of(study: Study) -> PastRuns:
    pilot = study.pilot
    ran = np.arange(pilot.cost.shape[-1]) < pilot.runs[BASELINE, :, None]
    return PastRuns(OF_THE_PILOT, pilot.cost[BASELINE][ran], pilot.passed[BASELINE][ran], study.currency)


def _needed(figures: Any, name: str, findings: tuple[Finding, ...]) -> Any:
    if figures is None:
        why = "".join(f" {finding.text}" for finding in findings)
        option = f"{name} ({PlanOptions.declared[name].flag_for(name)})"
        raise ConfigurationError(f"A plan needs {option}, or a history of recent jobs that gives it.{why}")
    return figures
