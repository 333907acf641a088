"""A provider's bad day: a rate limit, an overload or a lost connection. It is retried, and is no arm's failure."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

from savings_kit.errors import CannotReplay
from savings_kit.runner.state import RunState

T = TypeVar("T")

RETRIES, FIRST_WAIT, LONGEST_WAIT = 4, 0.5, 60.0  # in seconds
_REFUSALS = (401, 402)  # a key or its credit has run out, which no retry mends
_STATUSES = (*_REFUSALS, 408, 429, 500, 502, 503, 504, *range(520, 525), 529)
_NAMES = re.compile(
    r"RateLimit|Overloaded|Connect(ion)?(Error|Timeout)|RemoteProtocolError|ReadError|ServiceUnavailable"
)


class Outage(CannotReplay):
    """One that outlasted the retries. It names the error's type alone, since a message may quote a prompt."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"outage ({kind})")


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    status = getattr(error, "status_code", None) or getattr(
        getattr(error, "response", None), "status_code", None
    )
    status = status or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def is_outage(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_outage, error.exceptions))
    if any(type(each) is RuntimeError and "loop" in str(each) for each in _with_causes(error)):
        return False  # a client that was shared between event loops
    for each in _with_causes(error):
        if (status := _status(each)) is not None:
            return status in _STATUSES
        if any(_NAMES.search(kind.__name__) for kind in type(each).__mro__):
            return True
    return False


def _wait(error: BaseException, tries: int) -> float:
    """As `Retry-After` says, in seconds or as a date; or else twice as long each time."""
    for each in _with_causes(error):
        headers = (
            getattr(each, "headers", None) or getattr(getattr(each, "response", None), "headers", None) or {}
        )
        stated = str(headers.get("retry-after") or headers.get("Retry-After"))
        if re.fullmatch(r"\d+(\.\d+)?", stated):
            return float(stated)
        with suppress(ValueError, TypeError):
            return (parsedate_to_datetime(stated) - datetime.now(UTC)).total_seconds()
    return FIRST_WAIT * 2.0**tries * random.uniform(0.75, 1.25)


async def retried(call: Callable[[], Awaitable[T]], state: RunState) -> T:
    """A call that has spent something is not made again: that would pay twice, and favour the runs that end early."""
    tries, recorded = 0, state.recorded
    while True:
        try:
            return await call()
        except Exception as error:
            if isinstance(error, CannotReplay) or not is_outage(error):
                raise
            wait = max(_wait(error, tries), 0)
            is_refused = any(_status(each) in _REFUSALS for each in _with_causes(error))
            if is_refused or tries == RETRIES or state.recorded != recorded or wait > LONGEST_WAIT:
                raise Outage(type(error).__name__) from error
        tries += 1
        state.seconds_waited += wait + 1e-9  # so that a wait of no time still shows that there was an outage
        await asyncio.sleep(wait)
