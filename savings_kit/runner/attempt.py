"""One run: call its arm, and turn whatever happens into a row of the runs table."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import copy
import functools
import inspect
import os
import re
import threading
import time
import traceback
from collections.abc import Callable, Coroutine, Iterator
from datetime import UTC, datetime
from typing import Any, TypeVar

from savings_kit import checks
from savings_kit.errors import BudgetExceeded, CannotReplay
from savings_kit.prices.spend import UNKNOWN, Spend
from savings_kit.runner import outages
from savings_kit.runner.outcome import (
    ArmFunction,
    Halt,
    Outcome,
    RunContext,
    RunState,
    Unreplayable,
    state_of,
    stated_spend,
)
from savings_kit.schema import TIMEOUT
from savings_kit.tables.privacy import safe_name, safe_reason

T = TypeVar("T")

_CLEAN_UP_SECONDS = 10


class Interrupted(Exception):
    """Carries an arm's KeyboardInterrupt or SystemExit, which would stop the event loop itself."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


@functools.cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    """One for the whole process, since a client's open connections belong to the loop that made them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="savings-kit", daemon=True).start()
    return loop


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, whether or not this thread has a running loop, as Jupyter's does."""
    ended = threading.Event()

    async def run() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(run(), _loop(os.getpid()))
    try:
        while not ended.wait(0.1):  # a wait without an end is deaf to Ctrl-C on Windows
            pass
        return future.result()
    except Interrupted as interrupted:
        raise interrupted.cause from None
    finally:
        future.cancel()
        ended.wait(_CLEAN_UP_SECONDS)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Like `asyncio.to_thread`, but a function that never returns keeps neither a worker nor the process."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except StopIteration:  # which no future may hold
            future.set_exception(RuntimeError())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return await asyncio.wrap_future(future)


async def attempt(arm: ArmFunction, given: Any, context: RunContext, timeout: float | None) -> dict[str, Any]:
    state = state_of(context)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    began = time.monotonic()
    try:
        outcome = await _outcome(arm, given, context, timeout)
    finally:
        state.has_ended = True
    status = "budget" if state.is_cut_short else outcome.status
    model = _model(outcome, state)
    used = _settled_spend(outcome, state, model)
    row: dict[str, Any] = {
        "passed": None if outcome.passed is None else bool(outcome.passed) and status != "budget",
        **used._asdict(),
        "status": status,
        "reason": None if outcome.reason is None else safe_reason(str(outcome.reason)),
        "model": model,
        "started_at": started,
        "seconds": round(max(time.monotonic() - began - state.seconds_waited, 0), 3),
        **state.tool_calls,
    }
    if state.is_cost_computed:
        row["cost_basis"] = "computed"
    if status == "skipped" and isinstance(state.error, CannotReplay):
        row["again"] = True
    if outcome.score is not None:
        row["score"] = checks.number_or_percent("score", outcome.score)
    if state.unaccounted:
        row["unaccounted"] = sorted(state.unaccounted)
    if state.requests_cut_off:
        row["cut_off"] = state.requests_cut_off
    return row


def _model(outcome: Outcome, state: RunState) -> str | None:
    if outcome.model is not None:
        return safe_name(str(outcome.model))
    return " + ".join(sorted(state.models)) or None


def _settled_spend(outcome: Outcome, state: RunState, model: str | None) -> Spend:
    """Each figure as the outcome states it, or else as it was recorded. Tokens with no cost are then priced."""
    pairs = zip(stated_spend(outcome), state.recorded or UNKNOWN, strict=True)
    used = Spend._make(recorded if stated is None else stated for stated, recorded in pairs)
    if outcome.cost is not None and outcome.cost < 0.99 * state.spent:
        state.unaccounted.add(f"{state.arm} returned a cost below what it had recorded")
    if model or state.prices is not None:
        return state.priced(used, model or state.arm)
    return used


async def _outcome(arm: ArmFunction, given: Any, context: RunContext, timeout: float | None) -> Outcome:
    if isinstance(given, Unreplayable):
        return Outcome(False, 0.0, status="skipped", reason=given.reason)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as limit:
            # In a task of its own, so that an arm which swallows a cancellation cannot hide it from us.
            call = asyncio.create_task(_call(arm, given, context))
            with _own_time_limited(limit, timeout, state_of(context)):
                outcome = await call
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
    state = state_of(context)
    if limit.expired() and state.is_in_outage:  # the provider took the time, and not the arm
        state.error = outages.Outage(TIMEOUT)
        return Outcome(False, status="skipped", reason=str(state.error))
    return Outcome(False, status="error", reason=TIMEOUT) if limit.expired() else outcome


@contextlib.contextmanager
def _own_time_limited(limit: asyncio.Timeout, seconds: float | None, state: RunState) -> Iterator[None]:
    """Let `limit` expire once the arm has had its time, of which an outage takes none."""
    if seconds is None:
        yield
        return
    loop = asyncio.get_running_loop()
    due = loop.time() + seconds
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if loop.time() < due + state.seconds_waited:
            timer = loop.call_at(due + state.seconds_waited, look)
        else:
            limit.reschedule(loop.time())

    timer = loop.call_at(due, look)
    try:
        yield
    finally:
        timer.cancel()


async def _call(arm: ArmFunction, given: Any, context: RunContext) -> Outcome:
    async def once() -> Any:
        is_async = inspect.iscoroutinefunction(arm) or inspect.iscoroutinefunction(type(arm).__call__)
        own = _own_copy(given)
        result = arm(own, context) if is_async else await in_thread(arm, own, context)
        return await result if inspect.isawaitable(result) else result

    state = state_of(context)
    try:
        outcome = await outages.retried(once, state)
    except (KeyboardInterrupt, SystemExit) as error:
        raise Interrupted(error) from None
    except Halt:
        raise
    except BudgetExceeded:
        return Outcome(False, status="budget")
    except CannotReplay as error:
        state.error = error
        return Outcome(False, status="skipped", reason=safe_reason(str(error)) or CannotReplay.__name__)
    except (Exception, asyncio.CancelledError) as error:
        _refuse_shared_client(error)
        state.error = error
        kind = type(error).__name__
        return Outcome(False, status="error", reason=safe_reason(kind) or f"error ({kind})")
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
