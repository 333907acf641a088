"""Plan a comparison, run it or resume it, and judge what ran."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, Unpack, overload

from savings_kit import checks
from savings_kit.comparison.compare import compare
from savings_kit.comparison.result import Comparison
from savings_kit.errors import OverBudget
from savings_kit.io.formats import exports
from savings_kit.option_declaration import lists_options
from savings_kit.options import RunOptions
from savings_kit.planning.plan import Plan
from savings_kit.results import SIMULATED
from savings_kit.runner import terms, threads
from savings_kit.runner.arms import ArmFunction, Cases, PreparedArm
from savings_kit.runner.experiment import Experiment
from savings_kit.runner.ledger import Ledger
from savings_kit.runner.recording import Recorder, recorder
from savings_kit.runner.schedule import Schedule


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
@lists_options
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
        **options: Those of `RunOptions`.
    """
    return threads.wait_for(_run(baseline, variant, cases, budget, dry_run, options))


@lists_options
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
    options = terms.resolved_options(given)
    experiment = Experiment((baseline, variant), cases, options["repeats"], options.get("version"))
    prepared = [arm for arm in (baseline, variant) if isinstance(arm, PreparedArm)]
    budget = checks.amount("budget", budget)
    settings, planned = terms.journal_settings(options, prepared), terms.plan_for(experiment, budget, options)
    planned = replace(
        planned, currency=next((arm.currency for arm in prepared if arm.currency), planned.currency)
    )
    findings = list(cases.findings if isinstance(cases, Cases) else ())
    findings += [SIMULATED] if options["simulated"] else []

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
            await _run_what_is_missing(experiment, ledger, record, options["concurrency"], options["timeout"])
            finished = record.journal.source_runs()
    return compare(exports.combined([finished]))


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
