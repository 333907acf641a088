"""What a plan starts from: a run's cost and pass rate, where each came from, and the cases to simulate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding
from savings_kit.io.formats.exports import Export
from savings_kit.option_declaration import only, resolved
from savings_kit.options import CompareOptions, DesignOptions, GateOptions
from savings_kit.planning.history import PastRuns, recent_jobs
from savings_kit.planning.pilot import Assumed, Study, read_pilot, without_pilot
from savings_kit.stats.resampled import BASELINE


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
    design, comparing = resolved(DesignOptions, options), only(CompareOptions, options)
    saving = _expected_saving(options)
    history = pilot = pilot_runs = None
    if design["history"] is not None:
        history = recent_jobs(design["history"], design["as_of"], comparing)
        if isinstance(design["pilot"], pd.DataFrame | Export):
            comparing.pop("sheet", None)  # it was the history's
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
