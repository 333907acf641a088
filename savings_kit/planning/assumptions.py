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
from savings_kit.option_declaration import resolved
from savings_kit.options import CompareOptions, DesignOptions, GateOptions
from savings_kit.planning.pilot import Assumed, Study, read_pilot, without_pilot
from savings_kit.stats.intervals import ROUNDING, Floats, Ints
from savings_kit.stats.resampling import BASELINE
from savings_kit.stored.export import Export
from savings_kit.tables.cells import BLANK, Cells
from savings_kit.tables.money import read_amounts
from savings_kit.tables.open import open_table
from savings_kit.tables.times import Moment, moment

DAYS = 30


@dataclass(frozen=True)
class PastRuns:
    """Known costs and known passes of like runs. `what` names them, after their number."""

    what: str
    costs: Floats
    passes: Ints
    currency: str | None
    findings: tuple[Finding, ...] = ()


def recent_jobs(source: object, as_of: Moment | None, options: Mapping[str, Any]) -> PastRuns:
    columns = options.get("columns") or {}
    table = open_table(source, schema.JOBS, columns, options.get("sheet"))
    cells = Cells(table, schema.JOBS, columns, options.get("decimal"))
    sums.require(cells, "cost")
    costs, passes = read_amounts(cells, "cost"), sums.passes(cells)
    kept, left_out = sums.recent(cells, moment("as_of", as_of), DAYS, {})
    if unknown := int(np.isnan(costs[kept]).sum()):
        left_out["of unknown cost"] = unknown
    findings = list(table.findings)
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
class Premises:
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
    is_pass_rate_from_pilot: bool
    currency: str
    findings: tuple[Finding, ...]


def read_premises(options: Mapping[str, Any]) -> Premises:
    """A history's cost comes before a given one, and a pilot's last. A given pass rate comes before both."""
    design, comparing = resolved(DesignOptions, options), CompareOptions.among(options)
    saving = _expected_saving(options)
    history = pilot = pilot_runs = None
    if design["history"] is not None:
        history = recent_jobs(design["history"], design["as_of"], comparing)
        if isinstance(design["pilot"], pd.DataFrame | Export):
            comparing = comparing.replace(sheet=None)  # it was the history's
    if design["pilot"] is not None:
        pilot = read_pilot(design["pilot"], comparing)
        pilot = pilot.assuming(saving, 0.0, 0.0)
        if saving == "observed":
            pilot = pilot.as_observed()
        pilot_runs = _baseline_of(pilot)
    past = [runs for runs in (history, pilot_runs) if runs is not None]
    findings = _findings_of(past)

    priced = _first_with_costs(history, pilot_runs if design["cost_per_run"] is None else None)
    graded = _first_with_grades(past) if design["pass_rate"] is None else None
    median_cost = float(np.median(priced.costs)) if priced else design["cost_per_run"]
    mean_cost = float(priced.costs.mean()) if priced else design["cost_per_run"]
    pass_rate = float(graded.passes.mean()) if graded else design["pass_rate"]
    _require(median_cost, "cost_per_run (--cost-per-run)", findings)
    _require(pass_rate, "pass_rate (--pass-rate)", findings)

    if pilot is None:
        study = _typical_study(pass_rate, mean_cost, saving, comparing)
    else:
        study = pilot.at(
            None if graded is pilot_runs else pass_rate, None if priced is pilot_runs else mean_cost
        )
    return Premises(
        study=study,
        median_cost=median_cost,
        mean_cost=mean_cost,
        pass_rate=pass_rate,
        priced=priced,
        graded=graded,
        is_pass_rate_from_pilot=graded is not None and graded is pilot_runs,
        currency=_currency_of(past),
        findings=findings,
    )


def _expected_saving(options: Mapping[str, Any]) -> Assumed:
    if options.get("saving") is None and resolved(GateOptions, options)["goal"] == "no_worse":
        return 0.0
    saving: Assumed = resolved(DesignOptions, options)["saving"]
    return saving


def _baseline_of(study: Study) -> PastRuns:
    pilot = study.pilot
    ran = np.arange(pilot.cost.shape[-1]) < pilot.runs[BASELINE, :, None]
    return PastRuns(
        "baseline runs of the pilot", pilot.cost[BASELINE][ran], pilot.passed[BASELINE][ran], study.currency
    )


def _findings_of(past: list[PastRuns]) -> tuple[Finding, ...]:
    return tuple(finding for runs in past for finding in runs.findings)


def _currency_of(past: list[PastRuns]) -> str:
    return next((runs.currency for runs in past if runs.currency), "$")


def _first_with_costs(*past: PastRuns | None) -> PastRuns | None:
    return next((runs for runs in past if runs is not None and len(runs.costs)), None)


def _first_with_grades(past: list[PastRuns]) -> PastRuns | None:
    return next((runs for runs in past if len(runs.passes)), None)


def _require(figure: float | None, option: str, findings: tuple[Finding, ...]) -> None:
    if figure is None:
        why = "".join(f" {finding.text}" for finding in findings)
        raise ConfigurationError(f"A plan needs {option}, or a history of recent jobs that gives it.{why}")


def _typical_study(pass_rate: float, cost: float, saving: Assumed, comparing: CompareOptions) -> Study:
    if saving == "observed":
        raise ConfigurationError(
            'saving="observed" needs a pilot. Give the saving that you expect, such as 20%.'
        )
    return replace(without_pilot(pass_rate, comparing).assuming(saving, 0.0, 0.0), scale=cost)


HEADROOM = 1.25  # the variant may cost more than the baseline


@dataclass(frozen=True)
class Spending:
    """Each amount is for all the runs of all the arms.

    Attributes:
        estimate, estimate_from_mean: As a `Plan` has them.
        price: What is held against the budget: the expected spend with a pilot, and otherwise `estimate`.
        without_saving: The spend if every run costs what the baseline's do on average.
    """

    estimate: float
    estimate_from_mean: float | None
    price: float
    without_saving: float


def spending_of(premises: Premises, cases: int, repeats: int, arms: int) -> Spending:
    study, runs = premises.study, arms * cases * repeats
    estimate = premises.median_cost * HEADROOM * runs
    return Spending(
        estimate=estimate,
        estimate_from_mean=premises.mean_cost * HEADROOM * runs if premises.priced else None,
        price=study.spend(cases, repeats) * arms / 2 if study.has_pilot else estimate,
        without_saving=premises.mean_cost * runs,
    )


def share_covered(budget: float | None, price: float) -> float | None:
    """How many times the budget covers the price, or None if it sets no limit."""
    if budget is None or not price:
        return None
    return budget * (1 + ROUNDING) / price


def about_budget(premises: Premises, spending: Spending, budget: float | None) -> list[Finding]:
    """A warning where the spend may pass the budget, for a reason that the price does not show."""
    if budget is None:
        return []
    higher: float | None
    if premises.study.has_pilot:
        if spending.price > budget:
            return []
        higher, why = spending.without_saving, "If the variant turns out no cheaper, the spend"
    else:
        higher, why = spending.estimate_from_mean, "Costs are skewed: by their mean the estimate"
    if higher is None or higher <= budget * (1 + ROUNDING):
        return []
    amount = wording.money(higher, premises.currency, total=True)
    return [Finding("mean_over_budget", f"{why} is {amount}, which is over the budget.")]
