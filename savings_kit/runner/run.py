"""Plan a comparison, run it or resume it, and judge what ran."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack, overload

from savings_kit.comparison.compare import Comparison
from savings_kit.comparison.family import Comparisons
from savings_kit.option_declaration import lists_options
from savings_kit.options import RunOptions
from savings_kit.planning.plan import Plan
from savings_kit.runner import stored, terms, threads
from savings_kit.runner.arms import ArmFunction
from savings_kit.runner.execution import carry_out
from savings_kit.runner.experiment import Experiment, named_arms
from savings_kit.runner.judging import judge
from savings_kit.runner.stored import StoredSource


@overload
def run_comparison(
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[False] = False,
    **options: Unpack[RunOptions],
) -> Comparison: ...
@overload
def run_comparison(
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[True],
    **options: Unpack[RunOptions],
) -> Plan: ...
@overload
def run_comparison(
    baseline: ArmFunction | StoredSource,
    variant: Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
) -> Comparisons | Plan: ...
@lists_options
def run_comparison(
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction | Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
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
    baseline: ArmFunction | StoredSource,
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
            `RunContext`, and returns an `Outcome`. Or its stored runs: the journal of `run_baseline`, or any table of
            one arm's runs. Only the variant is then run and paid for, on the cases that are unchanged.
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
    baseline: ArmFunction | StoredSource,
    variant: ArmFunction | Mapping[str, ArmFunction],
    cases: Mapping[Any, Any],
    budget: float,
    dry_run: bool,
    given: RunOptions,
) -> Comparison | Comparisons | Plan:
    options = terms.resolved_options(given)
    arms = named_arms(baseline, variant, options["names"])
    earlier, design = None, (options["repeats"], options.get("version"))
    if stored.is_stored(baseline):
        name = next(iter(arms))
        source = arms.pop(name)
        on_every_case = Experiment(arms, cases, *design, stored_name=name)
        earlier = stored.read(source, on_every_case, options)
        experiment = Experiment(arms, on_every_case.cases_among(earlier.cases), *design, stored_name=name)
    else:
        experiment = Experiment(arms, cases, *design)
    done = await carry_out(experiment, cases, budget, dry_run, given, earlier)
    if isinstance(done, Plan):
        return done
    judging = {name: options[name] for name in ("accept", "goal", "cost_margin")}
    return judge(done, is_family=isinstance(variant, Mapping), **judging)
