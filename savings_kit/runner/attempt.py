"""One run: call its arm, and turn whatever happens into a row of the runs table."""

import asyncio
import contextlib
import copy
import inspect
import re
import time
import traceback
from datetime import UTC, datetime
from typing import Any

from savings_kit import checks
from savings_kit.errors import BudgetExceeded, CannotReplay
from savings_kit.io.costs.spend import UNKNOWN, Spend
from savings_kit.runner import outages, threads
from savings_kit.runner.arms import ArmFunction, Unreplayable
from savings_kit.runner.outcome import Halt, Outcome, RunContext
from savings_kit.schema import TIMEOUT


async def attempt(arm: ArmFunction, given: Any, context: RunContext, timeout: float | None) -> dict[str, Any]:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    began = time.monotonic()
    try:
        outcome = await _outcome(arm, given, context, timeout)
    finally:
        context._ended = True
    status = "budget" if context._cut_short else outcome.status
    pairs = zip(outcome._spend(), context._recorded or UNKNOWN, strict=True)
    used = Spend._make(recorded if stated is None else stated for stated, recorded in pairs)
    if outcome.cost is not None and outcome.cost < 0.99 * context.spent:
        context._unaccounted.add(f"{context._arm} returned a cost below what it had recorded")
    model = " + ".join(sorted(context._models)) or None if outcome.model is None else str(outcome.model)
    if model or context._prices is not None:
        used = context._priced(used, model or context._arm)
    return {
        "passed": None if outcome.passed is None else bool(outcome.passed) and status != "budget",
        **used._asdict(),
        "status": status,
        "reason": None if outcome.reason is None else str(outcome.reason),
        "model": model,
        "started_at": started,
        "seconds": round(max(time.monotonic() - began - context._waited, 0), 3),
        **({"cost_basis": "computed"} if context._is_computed else {}),
        **({"again": True} if status == "skipped" and isinstance(context._error, CannotReplay) else {}),
        **({} if outcome.score is None else {"score": checks.number_or_percent("score", outcome.score)}),
        **({"unaccounted": sorted(context._unaccounted)} if context._unaccounted else {}),
    }


async def _outcome(arm: ArmFunction, given: Any, context: RunContext, timeout: float | None) -> Outcome:
    if isinstance(given, Unreplayable):
        return Outcome(False, 0.0, status="skipped", reason=given.reason)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout) as limit:
            # In a task of its own, so that an arm which swallows a cancellation cannot hide it from us.
            outcome = await asyncio.create_task(_call(arm, given, context))
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
    if limit.expired() and context._waited:  # the provider took the time, and not the arm
        context._error = outages.Outage(TIMEOUT)
        return Outcome(False, status="skipped", reason=str(context._error))
    return Outcome(False, status="error", reason=TIMEOUT) if limit.expired() else outcome


async def _call(arm: ArmFunction, given: Any, context: RunContext) -> Outcome:
    async def once() -> Any:
        is_async = inspect.iscoroutinefunction(arm) or inspect.iscoroutinefunction(type(arm).__call__)
        own = _own_copy(given)
        result = arm(own, context) if is_async else await threads.in_thread(arm, own, context)
        return await result if inspect.isawaitable(result) else result

    try:
        outcome = await outages.retried(once, context)
    except (KeyboardInterrupt, SystemExit) as error:
        raise threads.Interrupted(error) from None
    except Halt:
        raise
    except BudgetExceeded:
        return Outcome(False, status="budget")
    except CannotReplay as error:
        context._error = error
        return Outcome(False, status="skipped", reason=str(error) or None)
    except (Exception, asyncio.CancelledError) as error:
        _refuse_shared_client(error)
        context._error = error
        return Outcome(False, status="error", reason=type(error).__name__)  # its message may quote a prompt
    if not isinstance(outcome, Outcome):
        raise Halt(
            f"An arm returned {type(outcome).__name__}. Return savings_kit.Outcome(passed=..., cost=...) instead."
        )
    return outcome


def _refuse_shared_client(error: BaseException) -> None:
    """Such a failure comes from running side by side, and says nothing about the arm."""
    told = "".join(traceback.format_exception(error))
    if re.search(r"RuntimeError: .*(different (event )?loop|Event loop is closed)", told):
        raise Halt(
            "An arm used an async client from two event loops. Write the arm as `async def`, and await the client "
            "there; if the client belongs to your own loop, use run_comparison_async."
        ) from error


def _own_copy(given: Any) -> Any:
    """So that a run which changes its input changes no other run's."""
    try:
        return copy.deepcopy(given)
    except TypeError:  # it holds a lock, a socket or the like
        return given
