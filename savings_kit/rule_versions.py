"""The versions of the rules that a result is made under. docs/upgrading.md says what each correction changed.

A report records these. Raise a rule's version, once for each release, when you correct what it gives: `verify` then
gives what differs in an earlier report as a note.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

CURRENT = {"reading": 2, "costs": 2, "labels": 2, "robust": 2, "planning": 2}
_in_force: ContextVar[Mapping[str, int]] = ContextVar("rule_versions", default=CURRENT)


def are_older(recorded: Mapping[str, int]) -> bool:
    """Whether any rule was corrected since. One that a report does not name was at version 1."""
    return any(recorded.get(rule, 1) < version for rule, version in CURRENT.items())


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
