"""Run one arm by itself, to be the stored baseline of later comparisons."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack, overload

import pandas as pd

from savings_kit import progress
from savings_kit.errors import ConfigurationError
from savings_kit.io.formats.journal import ARMS
from savings_kit.option_declaration import lists_options
from savings_kit.options import RunOptions
from savings_kit.planning.plan import Plan
from savings_kit.runner import terms, threads
from savings_kit.runner.arms import ArmFunction
from savings_kit.runner.execution import carry_out
from savings_kit.runner.experiment import Experiment
from savings_kit.runner.judging import runs_of


@overload
def run_baseline(
    arm: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[False] = False,
    **options: Unpack[RunOptions],
) -> pd.DataFrame: ...
@overload
def run_baseline(
    arm: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: Literal[True],
    **options: Unpack[RunOptions],
) -> Plan: ...
@lists_options
def run_baseline(
    arm: ArmFunction,
    cases: Mapping[Any, Any],
    *,
    budget: float,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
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
        **options: Those of `RunOptions`.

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
    if options.get("stop_early"):
        raise ConfigurationError("One arm has no answer to stop at. Leave out stop_early (--stop-early).")
    settled = terms.resolved_options(options)
    name, *others = settled["names"] or ARMS[:1]
    if others:
        raise ConfigurationError("A baseline is one arm, so give it one name.")
    experiment = Experiment({name: arm}, cases, settled["repeats"], settled.get("version"))
    done = threads.wait_for(carry_out(experiment, cases, budget, dry_run, options))
    if isinstance(done, Plan):
        return done
    if done.stopped == "budget":  # a table has no first screen on which to say so
        progress.tell(f"The baseline is not complete. {done.why}")
    return runs_of(done)
