"""Shadow the agents that a run's tools call.

`Agent.override` is lost in a plain thread pool, where a delegate would then run unguarded. So each delegate's `iter`,
which every way of running it calls, is wrapped instead, and refuses a call that belongs to no run.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from savings_kit.runner.agents.setups import Setup
from savings_kit.runner.agents.shadow import Shadow
from savings_kit.runner.outcome import Halt

current: ContextVar[Shadow | None] = ContextVar("savings_kit_shadow", default=None)

OnLost = Callable[[Halt], None]


class _Wrapped:
    """Stands in for one agent's `iter`. It stays for good, since a tool that timed out may still call the agent."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self._original = original
        self.comparisons: list[OnLost] = []

    def __call__(self, *arguments: Any, capabilities: Sequence[Any] | None = None, **options: Any) -> Any:
        capabilities, outer = list(capabilities or ()), current.get()
        if outer is None and self.comparisons:
            halt = Halt(
                "A delegate was called from outside any run, so it could be neither shadowed nor counted, and did "
                "not run. In a thread pool, carry the context: pool.submit(contextvars.copy_context().run, ...)."
            )
            for on_lost in list(self.comparisons):
                on_lost(halt)
            raise halt
        if outer is not None and not any(isinstance(each, Shadow) for each in capabilities):
            capabilities.insert(0, Shadow(outer.meter, outer.read_only, Setup(), outer.watcher))
        return self._original(*arguments, capabilities=capabilities or None, **options)


_installing = threading.Lock()


@contextmanager
def shadowed(agents: Sequence[Any], on_lost: OnLost) -> Iterator[None]:
    with _installing:
        for agent in agents:
            if not isinstance(agent.iter, _Wrapped):
                agent.iter = _Wrapped(agent.iter)
            agent.iter.comparisons.append(on_lost)
    try:
        yield
    finally:
        for agent in agents:
            agent.iter.comparisons.remove(on_lost)
