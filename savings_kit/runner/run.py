"""Plan a comparison, run it or resume it, and judge what ran."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Literal, overload

import pandas as pd

from savings_kit import checks, progress
from savings_kit.comparison.compare import Comparison, Comparisons, compare
from savings_kit.errors import ConfigurationError, OverBudget
from savings_kit.findings import SIMULATED, Finding
from savings_kit.option_declaration import lists_options
from savings_kit.options import RunOptions
from savings_kit.planning.plan import Plan
from savings_kit.runner import terms
from savings_kit.runner.attempt import Interrupted, wait_for
from savings_kit.runner.budget import Purse
from savings_kit.runner.experiment import Experiment, named_arms
from savings_kit.runner.outcome import ArmFunction, Cases, PreparedArm
from savings_kit.runner.schedule import Recorder, Schedule, recorder, run_what_is_missing
from savings_kit.runner.terms import StoredBaseline, StoredSource
from savings_kit.stored import export
from savings_kit.stored.journal import ARMS, Journal, source_runs


async def carry_out(
    experiment: Experiment,
    cases: Mapping[Any, Any],
    budget: float,
    dry_run: bool,
    given: Mapping[str, Any],
    stored: StoredBaseline | None = None,
) -> Journal | Plan:
    """`cases` are as the user gave them, with whatever their loader has to say."""
    options = terms.resolved_options(given)
    prepared = experiment.prepared
    budget = checks.amount("budget", budget)
    if options["prices"] is not None and _have_own_prices(experiment.arms.values()):
        raise ConfigurationError("These arms have their own prices. Give prices to agent_arms instead.")
    settings = terms.journal_settings(options, prepared)
    planned = _in_currency_of(prepared, terms.plan_for(experiment, budget, given, stored, simulate=dry_run))
    if stored:
        stored.refuse_other_currency(planned.currency)
    findings = _known_beforehand(cases, is_simulated=options["simulated"])

    with ExitStack() as stack:
        for arm in prepared:
            arm.check_names(map(experiment.spelled, experiment.replayable))
            stack.enter_context(arm.guarded())
            findings += await arm.check([experiment.input(case) for case in experiment.replayable])
        findings = list(dict.fromkeys(findings))
        if checks.flag("dry_run", dry_run):
            findings += terms.about_earlier_runs(options.get("journal"))
            findings += stored.findings if stored else []
            return replace(planned, findings=(*planned.findings, *findings))
        record = stack.enter_context(recorder(options.get("journal")))
        experiment.keep_names_of(record.earlier)
        header = terms.header_for(
            experiment, settings, planned.currency, findings, options, record.earlier, stored
        )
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
    return record.journal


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


def runs_of(journal: Journal) -> pd.DataFrame:
    return export.combined([source_runs(journal, {})]).runs


def judge(journal: Journal, *, is_family: bool = False, **options: Any) -> Comparison | Comparisons:
    """Each variant is set against the baseline's runs of the pairs that it took part in."""
    options, results = {**journal.header.get("aim", {}), **options}, {}
    for name in journal.arms[1:]:
        results[name] = compare(export.combined([source_runs(journal, {}, name)]), **options)
    if len(results) == 1 and not is_family:
        return results[journal.arms[1]]
    return Comparisons(journal.arms[0], journal.header["settings"]["confidence"], MappingProxyType(results))


@overload
def run_comparison(
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[False] = False,
    **given: Any,
) -> Comparison: ...
@overload
def run_comparison(
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[True],
    **given: Any,
) -> Plan: ...
@overload
def run_comparison(
    baseline: ArmFunction | StoredSource,
    variant: Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **given: Any,
) -> Comparisons | Plan: ...
@lists_options(RunOptions)
def run_comparison(
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction | Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **given: Any,
) -> Comparison | Comparisons | Plan:
    """Run both arms on every case, in pairs and within a budget, and compare them.

    The comparison is planned first, so it needs `cost_per_run`, a `history`, a `pilot` or a stored baseline.
    An arm that raises or times out fails that run, and the comparison goes on. If the money runs out, the runs
    that finished are judged. Give a `journal` to be able to resume after an interruption.

    Args:
        baseline: The agent as it is. It is a function, plain or async, that takes a case's input and a
            `RunContext`, and returns an `Outcome`. Or its stored runs: the journal of `run_baseline`, or any table of
            one arm's runs. Only the variant is then run and paid for, on the cases that are unchanged.
        variant: The agent with the change, as a function of the same form. Or several, by name: the baseline
            then runs once for all.
        cases: A mapping from the name of each case to its input.
        budget: The most to spend on the whole comparison. Each run in flight can overshoot it by one request.
        dry_run: Check everything and return the plan, without making any run.
        **given: Those of `RunOptions`.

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
    return wait_for(_run(baseline, variant, cases, budget, dry_run, given))


@lists_options(RunOptions)
async def run_comparison_async(
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction | Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **given: Any,
) -> Comparison | Comparisons | Plan:
    """Do what `run_comparison` does, on your own event loop.

    Use this when the arms share an async client that belongs to that loop.

    Args:
        baseline: The agent as it is. It is a function, plain or async, that takes a case's input and a
            `RunContext`, and returns an `Outcome`. Or its stored runs: the journal of `run_baseline`, or any table of
            one arm's runs. Only the variant is then run and paid for, on the cases that are unchanged.
        variant: The agent with the change, as a function of the same form. Or several, by name: the baseline
            then runs once for all.
        cases: A mapping from the name of each case to its input.
        budget: The most to spend on the whole comparison. Each run in flight can overshoot it by one request.
        dry_run: Check everything and return the plan, without making any run.
        **given: Those of `RunOptions`.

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
        return await _run(baseline, variant, cases, budget, dry_run, given)
    except Interrupted as interrupted:
        raise interrupted.cause from None


async def _run(
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction | Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    budget: float,
    dry_run: bool,
    given: Mapping[str, Any],
) -> Comparison | Comparisons | Plan:
    options = terms.resolved_options(given)
    arms = named_arms(baseline, variant, options["names"])
    earlier, design = None, (options["repeats"], options.get("version"))
    if terms.is_stored(baseline):
        name = next(iter(arms))
        source = arms.pop(name)
        on_every_case = Experiment(arms, cases, *design, stored_name=name)
        earlier = terms.read(source, on_every_case, options)
        experiment = Experiment(arms, on_every_case.cases_among(earlier.cases), *design, stored_name=name)
    else:
        experiment = Experiment(arms, cases, *design)
    done = await carry_out(experiment, cases, budget, dry_run, given, earlier)
    if isinstance(done, Plan):
        return done
    judging = {name: options[name] for name in ("accept", "goal", "cost_margin")}
    return judge(done, is_family=isinstance(variant, Mapping), **judging)


@overload
def run_baseline(
    arm: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[False] = False,
    **given: Any,
) -> pd.DataFrame: ...
@overload
def run_baseline(
    arm: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[True],
    **given: Any,
) -> Plan: ...
@lists_options(RunOptions)
def run_baseline(
    arm: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **given: Any,
) -> pd.DataFrame | Plan:
    """Run one arm on every case, within a budget, so that later comparisons need not pay for it again.

    Give its `journal`, or the table that it returns, to `run_comparison` as the baseline. The same call resumes.
    With no `cost_per_run`, `history` or `pilot`, it starts anyway, and stops if the money runs out.

    Args:
        arm: The agent as it is: a function, plain or async, that takes a case's input and a `RunContext`, and
            returns an `Outcome`.
        cases: A mapping from the name of each case to its input.
        budget: The most to spend. Each run in flight can overshoot it by one request.
        dry_run: Check everything and return the plan, without making any run.
        **given: Those of `RunOptions`.

    Returns:
        The runs, as `read_runs` gives them; or the `Plan` if `dry_run` is true.

    Raises:
        OverBudget: The plan's estimate does not fit the budget, so nothing was run.
        ConfigurationError: An option, the arm or the cases are not valid; or the journal is in use, cannot be
            written, or was begun with another arm, other cases or other settings.
        InputError: The history, or a journal that is already there, cannot be read.

    Examples:
        >>> import savings_kit as sk
        >>> def agent(question, context):  # simulated: a real arm would call your agent
        ...     return sk.Outcome(passed=True, cost=0.003 * len(question))
        >>> cases = {f"case-{n}": "?" * (1 + n % 5) for n in range(30)}
        >>> len(sk.run_baseline(agent, cases, budget=3, simulated=True))
        90
    """
    if given.get("stop_early"):
        raise ConfigurationError("One arm has no answer to stop at. Leave out stop_early (--stop-early).")
    settled = terms.resolved_options(given)
    name, *others = settled["names"] or ARMS[:1]
    if others:
        raise ConfigurationError("A baseline is one arm, so give it one name.")
    experiment = Experiment({name: arm}, cases, settled["repeats"], settled.get("version"))
    done = wait_for(carry_out(experiment, cases, budget, dry_run, given))
    if isinstance(done, Plan):
        return done
    if done.stopped == "budget":  # a table has no first screen on which to say so
        progress.tell(f"The baseline is not complete. {done.why}")
    return runs_of(done)
