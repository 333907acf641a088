"""Plan a comparison, run it or resume it, and judge what ran."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, Unpack, overload

from savings_kit import checks, progress
from savings_kit.comparison.family import Comparisons
from savings_kit.comparison.result import Comparison
from savings_kit.errors import ConfigurationError, OverBudget
from savings_kit.findings import SIMULATED, Finding
from savings_kit.option_declaration import lists_options
from savings_kit.options import RunOptions
from savings_kit.planning.plan import Plan
from savings_kit.runner import terms, threads
from savings_kit.runner.arms import ArmFunction, Cases, PreparedArm
from savings_kit.runner.experiment import Experiment, named_arms
from savings_kit.runner.judging import judge
from savings_kit.runner.purse import Purse
from savings_kit.runner.recording import Recorder, recorder
from savings_kit.runner.schedule import Schedule
from savings_kit.runner.stages import run_what_is_missing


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
@overload
def run_comparison(
    baseline: ArmFunction,
    variant: Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
) -> Comparisons | Plan: ...
@lists_options
def run_comparison(
    baseline: ArmFunction,
    variant: ArmFunction | Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
) -> Comparison | Comparisons | Plan:
    """Run both arms on every case, in pairs and within a budget, and compare them.

    The comparison is planned first, so it needs `cost_per_run`, a `history` or a `pilot`. An arm that raises or
    times out fails that run, and the comparison goes on. If the money runs out, the runs that finished are
    judged. Give a `journal` to be able to resume after an interruption.

    Args:
        baseline: The agent as it is. It is a function, plain or async, that takes a case's input and a
            `RunContext`, and returns an `Outcome`.
        variant: The agent with the change, as a function of the same form. Or several, by name: the baseline
            then runs once for all.
        cases: A mapping from the name of each case to its input.
        budget: The most to spend on the whole comparison. Each run in flight can overshoot it by one request.
        dry_run: Check everything and return the plan, without making any run.
        **options: Those of `RunOptions`.

    Returns:
        The `Comparison` of the runs, or `Comparisons` for variants by name; or the `Plan` if `dry_run` is true.

    Raises:
        OverBudget: The plan's estimate does not fit the budget, so nothing was run.
        ConfigurationError: An option, an arm or the cases are not valid, or an arm returned no valid `Outcome`; or
            the journal is in use, cannot be written, or was begun with other arms, cases or settings.
        InputError: The history, or a journal that is already there, cannot be read.

    Examples:
        >>> import savings_kit as sk
        >>> def baseline(question, context):  # simulated: a real arm would call your agent
        ...     return sk.Outcome(passed=True, cost=0.003 * len(question))
        >>> def variant(question, context):
        ...     return sk.Outcome(passed=True, cost=0.002 * len(question))
        >>> cases = {f"case-{n}": "?" * (1 + n % 5) for n in range(30)}
        >>> result = sk.run_comparison(baseline, variant, cases, budget=3, cost_per_run=0.01, simulated=True)
        >>> result.verdict.reason
        'measured_saving'
    """
    return threads.wait_for(_run(baseline, variant, cases, budget, dry_run, options))


@lists_options
async def run_comparison_async(
    baseline: ArmFunction,
    variant: ArmFunction | Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
) -> Comparison | Comparisons | Plan:
    """Do what `run_comparison` does, on your own event loop.

    Use this when the arms share an async client that belongs to that loop.

    Args:
        baseline: The agent as it is. It is a function, plain or async, that takes a case's input and a
            `RunContext`, and returns an `Outcome`.
        variant: The agent with the change, as a function of the same form. Or several, by name: the baseline
            then runs once for all.
        cases: A mapping from the name of each case to its input.
        budget: The most to spend on the whole comparison. Each run in flight can overshoot it by one request.
        dry_run: Check everything and return the plan, without making any run.
        **options: Those of `RunOptions`.

    Returns:
        The `Comparison` of the runs, or `Comparisons` for variants by name; or the `Plan` if `dry_run` is true.

    Raises:
        OverBudget: The plan's estimate does not fit the budget, so nothing was run.
        ConfigurationError: An option, an arm or the cases are not valid, or an arm returned no valid `Outcome`; or
            the journal is in use, cannot be written, or was begun with other arms, cases or settings.
        InputError: The history, or a journal that is already there, cannot be read.

    Examples:
        >>> import savings_kit as sk
        >>> import asyncio
        >>> async def baseline(question, context):  # simulated: a real arm would call your agent
        ...     return sk.Outcome(passed=True, cost=0.003 * len(question))
        >>> async def variant(question, context):
        ...     return sk.Outcome(passed=True, cost=0.002 * len(question))
        >>> cases = {f"case-{n}": "?" * (1 + n % 5) for n in range(30)}
        >>> running = sk.run_comparison_async(baseline, variant, cases, budget=3, cost_per_run=0.01, simulated=True)
        >>> result = asyncio.run(running)  # in a notebook: result = await running
        >>> result.verdict.reason
        'measured_saving'
    """
    try:
        return await _run(baseline, variant, cases, budget, dry_run, options)
    except threads.Interrupted as interrupted:
        raise interrupted.cause from None


async def _run(
    baseline: ArmFunction,
    variant: ArmFunction | Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    budget: float,
    dry_run: bool,
    given: RunOptions,
) -> Comparison | Comparisons | Plan:
    options = terms.resolved_options(given)
    arms = named_arms(baseline, variant, options["names"])
    experiment = Experiment(arms, cases, options["repeats"], options.get("version"))
    prepared = [arm for arm in arms.values() if isinstance(arm, PreparedArm)]
    budget = checks.amount("budget", budget)
    if options["prices"] is not None and _have_own_prices(arms.values()):
        raise ConfigurationError("These arms have their own prices. Give prices to agent_arms instead.")
    settings = terms.journal_settings(options, prepared)
    planned = _in_currency_of(prepared, terms.plan_for(experiment, budget, given, simulate=dry_run))
    findings = _known_beforehand(cases, is_simulated=options["simulated"])

    with ExitStack() as stack:
        for arm in prepared:
            arm.check_names(experiment.replayable)
            stack.enter_context(arm.guarded())
            findings += await arm.check([experiment.input(case) for case in experiment.replayable])
        findings = list(dict.fromkeys(findings))
        if checks.flag("dry_run", dry_run):
            findings += terms.about_earlier_runs(options.get("journal"))
            return replace(planned, findings=(*planned.findings, *findings))
        record = stack.enter_context(recorder(options.get("journal")))
        header = terms.header_for(experiment, settings, planned.currency, findings, options, record.earlier)
        amendment = record.earlier and terms.amendment(record.earlier, header, experiment)
        if record.earlier is None and not planned.fits_budget:
            raise OverBudget(f"Nothing was run.\n{planned.summary()}")
        for found in findings:
            if found.code == "no_shadow":
                progress.tell(found.text)
        with record.writing(header):
            if amendment:
                record.write("amend", **amendment)
            purse = Purse(budget, planned.cost_per_run, record.journal.spent)
            await _run_or_resume(experiment, record, purse, options)
    judging = {name: options[name] for name in ("accept", "goal", "cost_margin")}
    return judge(record.journal, is_family=isinstance(variant, Mapping), **judging)


def _have_own_prices(arms: Iterable[ArmFunction]) -> bool:
    return all(isinstance(arm, PreparedArm) and arm.cost_basis for arm in arms)


def _in_currency_of(prepared: list[PreparedArm], planned: Plan) -> Plan:
    currency = next((arm.currency for arm in prepared if arm.currency), planned.currency)
    return replace(planned, currency=currency)


def _known_beforehand(cases: Mapping[Any, Any], *, is_simulated: bool) -> list[Finding]:
    findings = list(cases.findings) if isinstance(cases, Cases) else []
    if is_simulated:
        findings.append(SIMULATED)
    return findings


async def _run_or_resume(
    experiment: Experiment, record: Recorder, purse: Purse, options: Mapping[str, Any]
) -> None:
    schedule = Schedule(
        experiment, purse, record, options["concurrency"], options["timeout"], options["prices"]
    )
    if not await run_what_is_missing(experiment, schedule, record):
        progress.tell(
            "Nothing was run: this is the earlier result of the journal begun on "
            f"{record.journal.header['started_at'][:10]}. To measure again, choose another journal."
        )
