"""A provider's bad day: a rate limit, an overload or a lost connection. It is retried, and is no arm's failure."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from savings_kit.errors import CannotReplay
from savings_kit.runner import provider_errors
from savings_kit.runner.state import RunState

T = TypeVar("T")

RETRIES, FIRST_WAIT, LONGEST_WAIT = 4, 0.5, 60.0  # in seconds


class Outage(CannotReplay):
    """One that outlasted the retries. It names the error's type alone, since a message may quote a prompt."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"outage ({kind})")


async def retried(call: Callable[[], Awaitable[T]], state: RunState) -> T:
    """A call that has spent something is not made again: that would pay twice, and favour the runs that end early."""
    tries, recorded = 0, state.recorded
    while True:
        began = time.monotonic()
        try:
            return await call()
        except Exception as error:
            if isinstance(error, CannotReplay) or (met := provider_errors.read(error)) is None:
                raise
            state.requests_cut_off += met.may_be_billed
            wait = FIRST_WAIT * 2.0**tries * random.uniform(0.75, 1.25) if met.wait is None else met.wait
            if met.is_lasting or tries == RETRIES or state.recorded != recorded or wait > LONGEST_WAIT:
                raise Outage(type(error).__name__) from error
        tries += 1
        state.seconds_waited += time.monotonic() - began + wait
        await asyncio.sleep(wait)
