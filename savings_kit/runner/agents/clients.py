"""Take over an SDK's own retries, which would hide a request that may be billed, and count a wait as the agent's."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_ai.models import Model

from savings_kit.runner.agents.meter import leaves

_in_flight = Counter[int]()  # requests, by the identity of their client
_own_retries: dict[int, int] = {}
_changing = threading.Lock()


@contextmanager
def without_retries(model: Model) -> Iterator[None]:
    """A model with fallbacks keeps its retries, or it would fall back sooner than it really does."""
    first, *fallbacks = leaves(model)
    client: Any = getattr(first, "client", None)
    if fallbacks or not isinstance(getattr(client, "max_retries", None), int):
        yield
        return
    key = id(client)
    with _changing:
        _own_retries.setdefault(key, client.max_retries)
        _in_flight[key] += 1
        client.max_retries = 0
    try:
        yield
    finally:
        with _changing:
            _in_flight[key] -= 1
            if not _in_flight[key]:
                del _in_flight[key]
                client.max_retries = _own_retries.pop(key)
