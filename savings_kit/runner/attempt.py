"""One run: call its arm, and turn whatever happens into a row of the runs table."""

import asyncio
import copy
import inspect
from datetime import UTC, datetime
from typing import Any

from savings_kit.errors import BudgetExceeded, CannotReplay
from savings_kit.io.journal import TIMEOUT
from savings_kit.io.spend import UNKNOWN, Spend
from savings_kit.runner import threads
from savings_kit.runner.arms import ArmFunction, Unreplayable
from savings_kit.runner.outcome import Halt, Outcome, RunContext


async def attempt(arm: ArmFunction, given: Any, context: RunContext, timeout: float | None) -> dict[str, Any]:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    try:
        outcome = await _outcome(arm, given, context, timeout)
    finally:
        context._ended = True
    status = "budget" if context._cut_short else outcome.status
    pairs = zip(Spend._fields, outcome._spend(), context._recorded or UNKNOWN, strict=True)
    return {
        "passed": None if outcome.passed is None else bool(outcome.passed) and status != "budget",
        **{name: recorded if stated is None else stated for name, stated, recorded in pairs},
        "status": status,
        "reason": None if outcome.reason is None else str(outcome.reason),
        "model": None if outcome.model is None else str(outcome.model),
        "started_at": started,
    }


async def _outcome(arm: ArmFunction, given: Any, context: RunContext, timeout: float | None) -> Outcome:
    if isinstance(given, Unreplayable):
        return Outcome(False, 0.0, status="skipped", reason=given.reason)
    try:
        async with asyncio.timeout(timeout) as limit:
            outcome = await _call(arm, _own_copy(given), context)
    except (KeyboardInterrupt, SystemExit) as error:
        raise threads.Interrupted(error) from None
    except Halt:
        raise
    except BudgetExceeded:
        return Outcome(False, status="budget")
    except CannotReplay as error:
        return Outcome(False, status="skipped", reason=str(error) or None)
    except (Exception, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from None
        # The message may quote a prompt or a reply, so only the type is kept.
        return Outcome(False, status="error", reason=TIMEOUT if limit.expired() else type(error).__name__)
    if not isinstance(outcome, Outcome):
        raise Halt(
            f"An arm returned {type(outcome).__name__}. Return savings_kit.Outcome(passed=..., cost=...) instead."
        )
    return outcome


async def _call(arm: ArmFunction, given: Any, context: RunContext) -> object:
    if inspect.iscoroutinefunction(arm) or inspect.iscoroutinefunction(type(arm).__call__):
        return await arm(given, context)
    result = await threads.in_thread(arm, given, context)
    return await result if inspect.isawaitable(result) else result


def _own_copy(given: Any) -> Any:
    """So that a run which changes its input changes no other run's."""
    try:
        return copy.deepcopy(given)
    except TypeError:  # it holds a lock, a socket or the like
        return given
