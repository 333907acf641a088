"""The command that the user typed, so that a refusal can give it back whole, with what it lacks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

COMMAND: ContextVar[Sequence[str]] = ContextVar("command", default=())  # empty in Python


@contextmanager
def typed_as(command: Sequence[str]) -> Iterator[None]:
    token = COMMAND.set(command)
    try:
        yield
    finally:
        COMMAND.reset(token)
