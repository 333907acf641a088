"""Shadow every agent that is called from inside a shadow run.

`Agent.override` is lost in a plain thread pool, where a delegate would then run unguarded, and it cannot reach an
agent that a tool makes for itself. So while a comparison runs, `Agent.iter`, which every way of running an agent
calls, is wrapped. It leaves alone all calls from outside a run, but for those of the listed delegates.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from savings_kit.runner.agents.setups import Setup
from savings_kit.runner.agents.shadow import Shadow
from savings_kit.runner.halt import Halt

current: ContextVar[Shadow | None] = ContextVar("savings_kit_shadow", default=None)


@dataclass(eq=False)
class Watch:
    """One comparison's listed delegates."""

    delegates: Sequence[Agent[Any, Any]]
    lost: Halt | None = None  # set by a call that belonged to no run
    has_strays: bool = False  # a tool was cut off, and may still be running in its thread
    is_over: bool = False

    def refuse_if_lost(self, agent: object) -> None:
        is_users_own = self.is_over and threading.current_thread() is threading.main_thread()
        if not is_users_own and any(agent is each for each in self.delegates):
            self.lost = Halt(
                "A delegate was called from outside any run, so it could be neither shadowed nor counted, and did "
                "not run. In a thread pool, carry the context: pool.submit(contextvars.copy_context().run, ...)."
            )
            raise self.lost


_watches: list[Watch] = []
_changing = threading.Lock()


def _guarded(original: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def iter(self: object, *arguments: Any, **options: Any) -> Any:
        outer, capabilities = current.get(), options.get("capabilities") or ()
        if outer is None:
            for watch in list(_watches):
                watch.refuse_if_lost(self)
        elif not any(isinstance(each, Shadow) for each in capabilities):
            inner = Shadow(outer.meter, outer.read_only, Setup(), is_metered=outer.watcher is None)
            options["capabilities"] = [inner, *capabilities]
            if outer.watcher:  # a probe sends nothing, so any valid answer must do
                options["model"] = TestModel(call_tools=[])
        return original(self, *arguments, **options)

    return iter


@contextmanager
def shadowed(watch: Watch) -> Iterator[None]:
    with _changing:
        if not _watches:
            Agent.iter = _guarded(Agent.iter)  # type: ignore[method-assign]
        _watches.append(watch)
    try:
        yield
    finally:
        with _changing:
            watch.is_over = True
            if not watch.has_strays:
                _watches.remove(watch)
            if not _watches:
                Agent.iter = Agent.iter.__wrapped__  # type: ignore[method-assign, attr-defined]
