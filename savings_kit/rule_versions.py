"""The versions of the rules that a result is made under, and the way back to an earlier one.

A report records these. `verify` recomputes it under those that it names, so a correction never makes a stored report
fail. Nothing else uses an earlier version. docs/methods.md says what each correction changed.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

CURRENT = {"reading": 2, "costs": 2, "labels": 2, "robust": 2, "planning": 2}
_in_force: ContextVar[Mapping[str, int]] = ContextVar("rule_versions", default=CURRENT)


def is_first(rule: Literal["reading", "costs", "labels", "robust", "planning"]) -> bool:
    """Whether version 1 is in force. A report that names no version was made under it."""
    return _in_force.get().get(rule, 1) == 1


@contextmanager
def as_of(versions: Mapping[str, int]) -> Iterator[None]:
    token = _in_force.set(versions)
    try:
        yield
    finally:
        _in_force.reset(token)
