"""A comparison's plan: its runs, its estimate against the budget, and its power."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np
import pandas as pd

from savings_kit import checks, wording
from savings_kit.comparison.settings import rule_of
from savings_kit.errors import ConfigurationError
from savings_kit.io.formats.exports import Export
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import CompareOptions, DesignOptions, PlanOptions
from savings_kit.planning.exact import MAX_POWER_RUNS
from savings_kit.planning.history import Sample, recent_jobs
from savings_kit.planning.pilot import MAX_CASES, Study, read_pilot
from savings_kit.planning.simulation import over_grid
from savings_kit.results import Finding, Result, Tone
from savings_kit.stats.arrays import ROUNDING
from savings_kit.stats.power import exact_power, first_size, robust_cases
from savings_kit.stats.resampled import BASELINE
from savings_kit.stats.verdict import MINIMUM_CASES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

HEADROOM = 1.25  # the variant may cost more than the baseline
_TRIALS = 500  # few enough for a slider


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Result):
    """What a comparison will take and what it can show, before anything is spent. Every figure is an estimate.

    Attributes:
        cases: How many cases are planned.
        repeats: How often each arm runs each case.
        total_runs: The runs of both arms together: 2 x `cases` x `repeats`.
        cost_per_run: What one run is taken to cost.
        cost_source: Where that cost came from, in words.
        jobs: How many past jobs or pilot runs that cost is the median of. It is 0 if you gave the cost.
        currency: The currency of the amounts.
        estimate: The estimated spend: `cost_per_run` x `total_runs`, plus 25% in case the variant costs more.
        estimate_from_mean: The same with the mean cost in place of the median. It is None if you gave the cost.
        budget: The most that may be spent, or None if no budget was given.
        fits_budget: Whether `estimate` is within the budget. It is True if there is no budget.
        cases_that_fit: The most cases that the budget covers at the planned repeats, or None if it sets no limit.
        repeats_that_fit: The most repeats that the budget covers at the planned cases, or None likewise.
        pass_rate: The pass rate that both arms are taken to have.
        pass_rate_source: Where that pass rate came from, in words.
        margin: The largest fall in pass rate that counts as equal.
        confidence: The two-sided confidence of the intervals.
        power: The chance of showing an equal pass rate by the standard method, if it is truly equal.
        target_power: The power that `runs_needed` and `cases_needed` aim for.
        runs_needed: How many runs per arm the standard method needs, or None if that is above a million.
        cases_needed: About how many cases the robust method needs, at the planned repeats.
        findings: What to know before relying on the plan. Its own codes are "mean_over_budget" and
            "too_few_cases". A history may add "jobs_left_out" and "history_undated", and a pilot may add
            "pilot_too_small", "pilot_too_few_repeats", "pilot_has_one_arm" and "simulated".
        simulation: The chance of the whole verdict, or None without a pilot. It is a table like that of
            `simulate_power`, whose column `pass_rates` says whether a row assumes "equal" or "observed" rates.
        assumptions: What the simulation assumes, in words, or None without a pilot.
    """

    _FORMAT = ("savings-kit/plan", 1)

    cases: int
    repeats: int
    total_runs: int
    cost_per_run: float
    cost_source: str
    jobs: int
    currency: str
    estimate: float
    estimate_from_mean: float | None
    budget: float | None
    fits_budget: bool
    cases_that_fit: int | None
    repeats_that_fit: int | None
    pass_rate: float
    pass_rate_source: str
    margin: float
    confidence: float
    power: float
    target_power: float
    runs_needed: int | None
    cases_needed: int
    findings: tuple[Finding, ...]
    simulation: pd.DataFrame | None = None
    assumptions: str | None = None

    def plot(
        self, kind: Literal["power", "simulation"] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """Plot power against the number of runs, with this plan marked.

        Args:
            kind: "power" draws the chance of showing an equal pass rate. "simulation" draws the chance of the whole
                verdict, and needs a pilot. Without it, a new figure gets all there are, and `ax` gets the first.
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.

        Raises:
            ConfigurationError: This plan has no plot of that kind.
        """
        return self._plot(kind, ax)

    def _answer(self) -> Tone:
        return "yes" if self.fits_budget else "no"


@lists_options
def plan(**options: Unpack[PlanOptions]) -> Plan:
    """Work out how many runs a comparison makes, what they may cost, and what they can show.

    Give `cases`, and say what a run costs and how often it passes: with `cost_per_run` and `pass_rate`, with a
    `history` of jobs, or with a `pilot`. A pilot also adds the simulated chance of the whole verdict.

    Args:
        **options: Those of `PlanOptions`.

    Returns:
        A `Plan`. One that is over its budget raises nothing: look at `fits_budget`.

    Raises:
        ConfigurationError: An option is unknown or out of range, or nothing gives the cases, the cost or the
            pass rate.
        InputError: The history or the pilot cannot be read, or the pilot cannot be simulated from.

    Examples:
        >>> import savings_kit as sk
        >>> planned = sk.plan(cases=100, repeats=3, cost_per_run=0.01, pass_rate=0.92, budget=10)
        >>> planned.total_runs, round(planned.estimate, 2), planned.fits_budget
        (600, 7.5, True)
        >>> round(planned.power, 2), planned.runs_needed
        (0.6, 472)
    """
    refuse_unknown(PlanOptions, options)
    design, comparing = resolved(DesignOptions, options), only(CompareOptions, options)
    cases, repeats, limit, target = design["cases"], design["repeats"], design["budget"], design["power"]
    given, pass_rate = design["cost_per_run"], design["pass_rate"]
    checks.whole("cases x repeats", cases * repeats, most=MAX_POWER_RUNS)
    recent = study = None
    if design["history"] is not None:
        recent = recent_jobs(design["history"], design["as_of"], comparing)
        if isinstance(design["pilot"], pd.DataFrame | Export):
            comparing.pop("sheet", None)  # it was the history's
    if design["pilot"] is not None:
        study = read_pilot(design["pilot"], comparing).assuming(design["saving"], 0.0, 0.0)
    samples = [sample for sample in (recent, study and _baseline_of(study)) if sample]
    findings = [finding for sample in samples for finding in sample.findings]

    priced = next((s for s in samples if len(s.costs) and (s is recent or given is None)), None)
    graded = next((s for s in samples if len(s.passes) and pass_rate is None), None)
    cost = float(np.median(priced.costs)) if priced else given
    rate = float(graded.passes.mean()) if graded else pass_rate
    if cost is None or rate is None:
        lacking = "cost_per_run (--cost-per-run)" if cost is None else "pass_rate (--pass-rate)"
        why = "".join(f" {finding.text}" for finding in findings)
        raise ConfigurationError(f"A plan needs {lacking}, or a history of recent jobs that gives it.{why}")
    rule = (
        study.rule
        if study
        else rule_of(
            {name: options.get(name) for name in ("margin", "confidence", "method", "method_version")}
        )
    )
    setting = rate, rule.margin, rule.confidence
    runs, currency = 2 * cases * repeats, next((s.currency for s in samples if s.currency), "$")
    estimate = cost * HEADROOM * runs
    from_mean = float(priced.costs.mean()) * HEADROOM * runs if priced else None
    if limit is not None and from_mean is not None and from_mean > limit * (1 + ROUNDING):
        text = (
            "Costs are skewed: by their mean the estimate is "
            f"{wording.money(from_mean, currency, total=True)}, which is over the budget."
        )
        findings.append(Finding("mean_over_budget", text))
    if cases < MINIMUM_CASES:
        findings.append(
            Finding("too_few_cases", f"No saving can be measured on fewer than {MINIMUM_CASES} cases.")
        )
    share = None if limit is None or not estimate else limit * (1 + ROUNDING) / estimate
    result = Plan(
        cases=cases,
        repeats=repeats,
        total_runs=runs,
        cost_per_run=cost,
        cost_source=f"the median of {len(priced.costs):,} {priced.what}" if priced else "as given",
        jobs=len(priced.costs) if priced else 0,
        currency=currency,
        estimate=estimate,
        estimate_from_mean=from_mean,
        budget=limit,
        fits_budget=share is None or share >= 1,
        cases_that_fit=None if share is None else math.floor(cases * share),
        repeats_that_fit=None if share is None else math.floor(repeats * share),
        pass_rate=setting[0],
        pass_rate_source=f"from {len(graded.passes):,} {graded.what}" if graded else "as given",
        margin=setting[1],
        confidence=setting[2],
        power=exact_power(cases * repeats, *setting),
        target_power=target,
        runs_needed=first_size(*setting, target),
        cases_needed=robust_cases(
            study.mean_square(repeats) if study else 2 * rate * (1 - rate) / repeats, *setting[1:], target
        ),
        findings=tuple(findings),
    )
    return _with_simulation(result, study) if study else result


def _baseline_of(study: Study) -> Sample:
    pilot = study.pilot
    ran = np.arange(pilot.cost.shape[-1]) < pilot.runs[BASELINE, :, None]
    return Sample(
        "baseline runs of the pilot",
        pilot.cost[BASELINE][ran],
        pilot.passed[BASELINE][ran].astype(int),
        study.currency,
    )


def _with_simulation(result: Plan, study: Study) -> Plan:
    checks.whole("cases", result.cases, least=MINIMUM_CASES, most=MAX_CASES // 4)
    sizes = sorted({max(MINIMUM_CASES, round(result.cases * scale)) for scale in (0.5, 1, 2, 4)})
    studies = {"equal": study, "observed": study.with_observed_pass_rates()}
    tables = [
        over_grid(each, sizes, [result.repeats], _TRIALS).assign(
            pass_rates=name, pass_rate_change=each.pass_rate_change
        )
        for name, each in studies.items()
    ]
    findings = (*result.findings, *study.cautions(result.cases, result.repeats))
    return replace(
        result,
        simulation=pd.concat(tables, ignore_index=True),
        assumptions=study.assumptions(),
        findings=findings,
    )
