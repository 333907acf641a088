"""A comparison's plan: its runs, its estimate against the budget, and its power."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd

from savings_kit import checks, rule_versions, wording
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, doubts_among
from savings_kit.io.formats.exports import Export
from savings_kit.option_declaration import lists_options, only, refuse_unknown, resolved
from savings_kit.options import MOST_REPEATS_RUN, CompareOptions, DesignOptions, GateOptions, PlanOptions
from savings_kit.planning.exact import MAX_POWER_RUNS
from savings_kit.planning.history import Sample, recent_jobs
from savings_kit.planning.outlook import Outlook, outlook
from savings_kit.planning.pilot import MAX_CASES, Study, read_pilot, without_pilot
from savings_kit.planning.simulation import over_grid
from savings_kit.results import NOT_IN_JSON, Result, Tone, plain
from savings_kit.stats.arrays import ROUNDING
from savings_kit.stats.power import exact_power, first_size, robust_cases
from savings_kit.stats.resampled import BASELINE
from savings_kit.stats.verdict import MINIMUM_CASES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

HEADROOM = 1.25  # the variant may cost more than the baseline
_TRIALS = 500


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
        fits_budget: Whether the price is within the budget, or there is none. With a pilot the price is the expected
            spend, and otherwise it is `estimate`.
        cases_that_fit: The most cases that the budget covers at the planned repeats, or None if it sets no limit.
        repeats_that_fit: The most repeats that the budget covers at the planned cases, or None likewise.
        pass_rate: The pass rate that both arms are taken to have.
        pass_rate_source: Where that pass rate came from, in words.
        margin: The largest fall in pass rate that counts as equal.
        confidence: The two-sided confidence of the intervals.
        chance: That of the whole verdict, under the plan's own method and goal.
        duration: In seconds, with four runs at a time. It is None unless a pilot gives the runs' times.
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
    chance: float
    duration: float | None
    _price: float = field(metadata=NOT_IN_JSON)
    _outlook: Outlook = field(metadata=NOT_IN_JSON)
    simulation: pd.DataFrame | None = None
    assumptions: str | None = None
    _expected_share: float | None = field(
        default=None, metadata=NOT_IN_JSON
    )  # of its runs, if it may stop early
    _is_ungraded: bool = field(default=False, metadata=NOT_IN_JSON)

    def plot(
        self, kind: Literal["chance", "power", "simulation"] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """Plot the chance against the size of the comparison, with this plan marked.

        Args:
            kind: "chance" draws that of the whole verdict. "power" draws the published rule's chance
                of showing an equal pass rate. "simulation" draws `simulation`, and needs a pilot. Without it, a
                new figure gets the first and the last.
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.

        Raises:
            ConfigurationError: This plan has no plot of that kind.
        """
        return self._plot(kind, ax)

    def _answer(self) -> Tone:
        if not self.fits_budget:
            return "no"
        return "yes" if self.chance >= self.target_power and not doubts_among(self.findings) else "open"

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values, with its `price` and the `cheapest` design that would do."""
        return super().to_dict() | {"price": self._price, "cheapest": plain(self._outlook.cheapest)}


@lists_options
def plan(**options: Unpack[PlanOptions]) -> Plan:
    """Work out how many runs a comparison makes, what they may cost, and what they can show.

    Say what a run costs and how often it passes: with `cost_per_run` and `pass_rate`, with a `history` of jobs, or
    with a `pilot`. Without `cases`, the plan is the cheapest design that reaches `power`.

    Args:
        **options: Those of `PlanOptions`.

    Returns:
        A `Plan`. One that is over its budget raises nothing: look at `fits_budget`.

    Raises:
        ConfigurationError: An option is unknown or out of range, or nothing gives the cost or the pass rate.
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
    return make_plan(options)


def make_plan(
    options: Mapping[str, Any], *, simulate: bool = True, concurrency: int = 4, arms: int = 2
) -> Plan:
    """Unless it is to `simulate`, every chance is by the closed form."""
    design, comparing = resolved(DesignOptions, options), only(CompareOptions, options)
    limit, target, given, pass_rate = (
        design[name] for name in ("budget", "power", "cost_per_run", "pass_rate")
    )
    checks.whole("cases x repeats", (design["cases"] or 1) * design["repeats"], most=MAX_POWER_RUNS)
    expects_none = options.get("saving") is None and resolved(GateOptions, options)["goal"] == "no_worse"
    saving = 0.0 if expects_none else design["saving"]
    recent = study = None
    if design["history"] is not None:
        recent = recent_jobs(design["history"], design["as_of"], comparing)
        if isinstance(design["pilot"], pd.DataFrame | Export):
            comparing.pop("sheet", None)  # it was the history's
    if design["pilot"] is not None:
        study = read_pilot(design["pilot"], comparing).assuming(saving, 0.0, 0.0)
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
    if study is None and saving == "observed":
        raise ConfigurationError(
            'saving="observed" needs a pilot. Give the saving that you expect, such as 20%.'
        )
    as_piloted, mean_cost = study, float(priced.costs.mean()) if priced else cost
    if study is None:
        study = replace(without_pilot(rate, comparing).assuming(saving, 0.0, 0.0), scale=mean_cost)
    else:
        study = study.at(
            rate if graded is None or graded is recent else None,
            mean_cost if priced is None or priced is recent else None,
        )
    depth = design["repeats"] if design["cases"] or options.get("repeats") else None
    if study.rule.method.needs_moments and depth == 1:
        raise ConfigurationError(
            f"The {study.rule.method.name} method needs at least 2 repeats. Give more, or choose another method."
        )
    ahead, rule = outlook(study, design["cases"], depth, target, simulate=simulate), study.rule
    cases, repeats = ahead.own.cases, ahead.own.repeats
    study = as_piloted if as_piloted and rule_versions.is_first("planning") else study
    setting = rate, rule.margin, rule.confidence
    runs, currency = arms * cases * repeats, next((s.currency for s in samples if s.currency), "$")
    estimate = cost * HEADROOM * runs
    from_mean = float(priced.costs.mean()) * HEADROOM * runs if priced else None
    is_expected = as_piloted is not None and not rule_versions.is_first("planning")
    price = study.spend(cases, repeats) * arms / 2 if is_expected else estimate
    if limit is not None:
        findings += _about_budget(
            limit, currency, price, mean_cost * runs if is_expected else from_mean, is_expected
        )
    if cases < MINIMUM_CASES:
        findings.append(
            Finding("too_few_cases", f"No saving can be measured on fewer than {MINIMUM_CASES} cases.")
        )
    share = None if limit is None or not price else limit * (1 + ROUNDING) / price
    most_repeats = sys.maxsize if rule_versions.is_first("planning") else MOST_REPEATS_RUN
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
        repeats_that_fit=None if share is None else min(math.floor(repeats * share), most_repeats),
        pass_rate=setting[0],
        pass_rate_source=f"from {len(graded.passes):,} {graded.what}" if graded else "as given",
        margin=setting[1],
        confidence=setting[2],
        power=exact_power(cases * repeats, *setting),
        target_power=target,
        runs_needed=first_size(*setting, target),
        cases_needed=robust_cases(
            study.mean_square(repeats) if as_piloted else 2 * rate * (1 - rate) / repeats,
            *setting[1:],
            target,
        ),
        findings=(*findings, *(as_piloted.cautions(cases, repeats) if as_piloted else ())),
        chance=ahead.own.chance if rate or study.pilot.is_scored else 0.0,
        duration=None if study.seconds is None else study.seconds * runs / min(concurrency, runs),
        _price=price,
        _outlook=ahead,
    )
    return _with_simulation(result, study) if as_piloted and simulate else result


def _about_budget(
    limit: float, currency: str, price: float, higher: float | None, is_expected: bool
) -> list[Finding]:
    """`higher` is the spend with no saving, where the price `is_expected`; or else the estimate by the mean."""
    if higher is None or higher <= limit * (1 + ROUNDING) or (is_expected and price > limit):
        return []
    why = (
        "If the variant turns out no cheaper, the spend"
        if is_expected
        else "Costs are skewed: by their mean the estimate"
    )
    return [
        Finding(
            "mean_over_budget",
            f"{why} is {wording.money(higher, currency, total=True)}, which is over the budget.",
        )
    ]


def _baseline_of(study: Study) -> Sample:
    pilot = study.pilot
    ran = np.arange(pilot.cost.shape[-1]) < pilot.runs[BASELINE, :, None]
    return Sample(
        "baseline runs of the pilot",
        pilot.cost[BASELINE][ran],
        pilot.passed[BASELINE][ran],
        study.currency,
    )


def _with_simulation(result: Plan, study: Study) -> Plan:
    checks.whole("cases", result.cases, least=MINIMUM_CASES, most=MAX_CASES // 4)
    scales = (0.5, 1, 2, 4) if result._outlook.is_asked else (0.5, 1)
    sizes = sorted({max(MINIMUM_CASES, round(result.cases * scale)) for scale in scales})
    studies = {"equal": study, "observed": study.with_observed_pass_rates()}
    tables = [
        over_grid(each, sizes, [result.repeats], _TRIALS).assign(
            pass_rates=name, pass_rate_change=each.pass_rate_change
        )
        for name, each in studies.items()
    ]
    return replace(
        result,
        simulation=pd.concat(tables, ignore_index=True),
        assumptions=study.assumptions(),
    )
