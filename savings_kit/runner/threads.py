"""Between plain code and the event loop, in both directions."""

import asyncio
import concurrent.futures
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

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
