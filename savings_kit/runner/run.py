"""Plan a comparison, run it or resume it, and judge what ran."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, Unpack, overload

from savings_kit import checks
from savings_kit.comparison.compare import compare
from savings_kit.comparison.result import Comparison
from savings_kit.errors import OverBudget
from savings_kit.io import sources
from savings_kit.planning.plan import Plan
from savings_kit.results import SIMULATED
from savings_kit.runner import terms, threads
from savings_kit.runner.arms import ArmFunction, Cases, PreparedArm
from savings_kit.runner.experiment import Experiment
from savings_kit.runner.ledger import Ledger
from savings_kit.runner.recording import Recorder, recorder
from savings_kit.runner.schedule import Schedule
from savings_kit.runner.terms import RunOptions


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
    options: RunOptions = {**terms.DEFAULTS, **given}
    experiment = Experiment((baseline, variant), cases, options["repeats"], options.get("version"))
    prepared = [arm for arm in (baseline, variant) if isinstance(arm, PreparedArm)]
    budget, concurrency = checks.amount("budget", budget), checks.whole("concurrency", options["concurrency"])
    settings, planned = terms.checked_settings(options, prepared), terms.plan_for(experiment, budget, options)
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
        header = terms.header_for(experiment, settings, planned.currency, findings, options, record.earlier)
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
