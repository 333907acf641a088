"""Plan a comparison, run it or resume it, and judge what ran."""

import re
import secrets
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict, Unpack, overload

import pandas as pd

from savings_kit import checks, schema
from savings_kit.comparison.compare import compare
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import CostBasis, ErrorPolicy, Method, MissingCostPolicy, checked_rule
from savings_kit.errors import ConfigurationError, OverBudget
from savings_kit.io import sources, stated
from savings_kit.io.files import PathLike
from savings_kit.io.journal import Journal
from savings_kit.planning.history import recent_jobs
from savings_kit.planning.plan import Plan, plan
from savings_kit.results import SIMULATED, Finding, plain
from savings_kit.runner import threads
from savings_kit.runner.arms import ArmFunction, Cases, PreparedArm
from savings_kit.runner.experiment import Experiment
from savings_kit.runner.ledger import Ledger
from savings_kit.runner.recording import Recorder, recorder
from savings_kit.runner.schedule import Schedule
from savings_kit.stats.resampling import seed_from
from savings_kit.stats.sums import Rule


class RunOptions(TypedDict, total=False):
    """`run_comparison` describes each option."""

    repeats: int
    cost_per_run: float | None
    pass_rate: float | None
    history: PathLike | pd.DataFrame | None
    journal: PathLike | None
    concurrency: int
    timeout: float | None
    version: str | None
    simulated: bool
    comparison_id: str | None
    method: Method
    margin: float
    confidence: float
    resamples: int
    seed: int | None
    errors: ErrorPolicy
    missing_cost: MissingCostPolicy
    cost_basis: CostBasis | None


_DEFAULTS: RunOptions = {
    "repeats": 3,
    "concurrency": 4,
    "timeout": 600,
    "simulated": False,
    "method": "standard",
    "margin": Rule.margin,
    "confidence": Rule.confidence,
    "resamples": Rule.resamples,
    "errors": "count",
    "missing_cost": "withhold",
}


@overload
def run_comparison(
    baseline: ArmFunction,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[False] = False,
    **options: Unpack[RunOptions],
) -> Comparison: ...
@overload
def run_comparison(
    baseline: ArmFunction,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[True],
    **options: Unpack[RunOptions],
) -> Plan: ...
def run_comparison(
    baseline: ArmFunction,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
) -> Comparison | Plan:
    """Run both arms on every case, in pairs and within a budget, and compare them.

    Args:
        baseline, variant: Functions, plain or async, of ``(input, context)`` that return an `Outcome`.
        cases: The name of each case, to its input.
        budget: For the whole comparison. Each run in flight can overshoot it by one request.
        dry_run: Check everything and return the `Plan`, without a run.
        repeats: Runs per arm and case. Default 3, at most 10.
        cost_per_run, pass_rate, history: As for `plan`. A plan that does not fit the budget is refused.
        journal: The file that keeps each finished run. With it, the same call resumes.
        concurrency: The most runs in flight. Default 4.
        timeout: Seconds for a run, or None. Default 600.
        version: Your own name for the state of both arms. It replaces our check that they have not changed.
        simulated: Label the result as simulated.
        comparison_id: Default: the journal's, or a new one. The other options are those of `compare`.
    """
    return threads.wait_for(_run(baseline, variant, cases, budget, dry_run, options))


async def run_comparison_async(
    baseline: ArmFunction,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
) -> Comparison | Plan:
    """`run_comparison` on the caller's event loop, for arms that use clients which belong to it."""
    try:
        return await _run(baseline, variant, cases, budget, dry_run, options)
    except threads.Interrupted as interrupted:
        raise interrupted.cause from None


async def _run(
    baseline: ArmFunction,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    budget: float,
    dry_run: bool,
    given: RunOptions,
) -> Comparison | Plan:
    checks.known_names("option", given, RunOptions.__annotations__)
    options: RunOptions = {**_DEFAULTS, **given}
    experiment = Experiment((baseline, variant), cases, options["repeats"], options.get("version"))
    prepared = [arm for arm in (baseline, variant) if isinstance(arm, PreparedArm)]
    budget, concurrency = checks.amount("budget", budget), checks.whole("concurrency", options["concurrency"])
    settings, planned = _settings(options, prepared), _plan(experiment, budget, options)
    planned = replace(
        planned, currency=next((arm.currency for arm in prepared if arm.currency), planned.currency)
    )
    findings = list(cases.findings if isinstance(cases, Cases) else ())
    findings += [SIMULATED] if checks.flag("simulated", options["simulated"]) else []

    with ExitStack() as stack:
        for arm in prepared:
            stack.enter_context(arm.guarded())
            findings += await arm.check([experiment.input(case) for case in experiment.replayable])
        findings = list(dict.fromkeys(findings))
        if checks.flag("dry_run", dry_run):
            return replace(planned, findings=(*planned.findings, *findings))
        record = stack.enter_context(recorder(options.get("journal")))
        header = _header(experiment, settings, planned.currency, findings, options, record.earlier)
        if record.earlier is None and not planned.fits_budget:
            raise OverBudget(f"Nothing was run.\n{planned.summary()}")
        with record.writing(header):
            ledger = Ledger(budget, planned.cost_per_run, record.journal.spent)
            await _run_what_is_missing(experiment, ledger, record, concurrency, options["timeout"])
            part = record.journal.part()
    return compare(sources.export_of([part.loaded], part))


async def _run_what_is_missing(
    experiment: Experiment, ledger: Ledger, record: Recorder, concurrency: int, timeout: float | None
) -> None:
    journal = record.journal
    finished = {run_id for run_id, run in journal.runs.items() if run["status"] != "budget"}
    pairs = [
        missing
        for pair in experiment.pairs(journal.header["comparison_id"])
        if (missing := [run for run in pair if run.run_id not in finished])
    ]
    stop = None
    if pairs and journal.exhausted is not None and ledger.budget <= journal.exhausted:
        stop = (
            "budget",
            journal.why if journal.stopped == "budget" else "A run used up its share of the budget.",
        )
    elif pairs:
        for run in journal.runs.values():
            ledger.learn(run)
        record.write("start", budget=ledger.budget)
        stop = await Schedule(experiment, ledger, record, concurrency, timeout).run(pairs)
    stopped, why = stop or (None, "")
    if stopped != journal.stopped:
        record.write("end", stopped=stopped, why=why)


def _settings(options: RunOptions, prepared: list[PreparedArm]) -> dict[str, Any]:
    """Checked now, so that no money is spent on a comparison that cannot be judged."""
    seed, timeout = options.get("seed"), options["timeout"]
    rule = checked_rule(
        options["method"], options["margin"], options["confidence"], options["resamples"], seed or 0
    )
    basis = next((arm.cost_basis for arm in prepared if arm.cost_basis), None)
    if basis and options.get("cost_basis") not in (None, basis):
        raise ConfigurationError(f"These arms' costs are {basis}, so leave out cost_basis.")
    return {
        **asdict(rule),
        "seed": None if seed is None else rule.seed,
        "errors": checks.choice("errors", options["errors"], stated.ERROR_POLICIES),
        "missing_cost": checks.choice("missing_cost", options["missing_cost"], stated.MISSING_COST_POLICIES),
        "cost_basis": checks.choice(
            "cost_basis", basis or options.get("cost_basis") or "reported", schema.COST_BASES
        ),
        "repeats": int(options["repeats"]),
        "timeout": None if timeout is None else checks.amount("timeout", timeout),
    }


def _plan(experiment: Experiment, budget: float, options: RunOptions) -> Plan:
    if not experiment.replayable:
        raise ConfigurationError(
            "None of the cases can be replayed. Check their inputs against the input type."
        )
    rate, history = options.get("pass_rate"), options.get("history")
    assumed = rate is None and (history is None or not len(recent_jobs(history, None, {}).passes))
    planned = plan(
        cases=len(experiment.replayable),
        repeats=experiment.repeats,
        cost_per_run=options.get("cost_per_run"),
        pass_rate=0.5 if assumed else rate,
        history=history,
        budget=budget,
        margin=options["margin"],
        confidence=options["confidence"],
    )
    return replace(planned, pass_rate_source="assumed, as the hardest to show") if assumed else planned


def _header(
    experiment: Experiment,
    settings: dict[str, Any],
    currency: str,
    findings: list[Finding],
    options: RunOptions,
    earlier: Journal | None,
) -> dict[str, Any]:
    name = (
        options.get("comparison_id") or (earlier and earlier.header["comparison_id"]) or secrets.token_hex(4)
    )
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name):
        raise ConfigurationError(f"comparison_id must be text of letters, digits, - and _, not {name!r}.")
    header = {
        "comparison_id": name,
        "settings": settings | ({"seed": seed_from(name)} if settings["seed"] is None else {}),
        "started_at": datetime.now(UTC).isoformat(),
        "planned_runs": experiment.planned_runs,
        "currency": currency,
        "fingerprints": experiment.fix(),
        "findings": plain(findings),
    }
    if earlier is not None:
        _refuse_changes(earlier, header)
    return header


def _refuse_changes(earlier: Journal, header: Mapping[str, Any]) -> None:
    def fixed(of: Mapping[str, Any]) -> dict[str, Any]:
        return {"comparison_id": of["comparison_id"], **of["settings"], **of["fingerprints"]}

    before, now = fixed(earlier.header), fixed(header)
    if changed := [name for name in before if before[name] != now.get(name)]:
        raise ConfigurationError(
            f"{earlier.source} cannot be resumed, because {checks.listing(changed)} changed since it began. "
            "Nothing was run. Undo the change, or choose another journal."
        )
