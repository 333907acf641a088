"""The moment that records are judged by. It is now, unless a report holds it at the moment that it was made."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

import pandas as pd

from savings_kit.io.tables.times import moment

_VARIABLE = "_SAVINGS_KIT_REPORT_MADE_AT"  # carries it to a report's notebook, which is another process
_held: ContextVar[pd.Timestamp | None] = ContextVar("moment", default=None)


def now() -> pd.Timestamp:
    return _held.get() or moment(_VARIABLE, os.environ.get(_VARIABLE))


@contextmanager
def held_at(time: datetime | str) -> Iterator[None]:
    token = _held.set(moment("made_at", time))
    try:
        yield
    finally:
        _held.reset(token)


def as_environment() -> dict[str, str]:
    """For a process that must judge by the same moment as this one."""
    return {_VARIABLE: now().isoformat()}
