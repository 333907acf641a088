"""The versions of the rules that a result is made under. docs/upgrading.md says what each correction changed.

A report records these. Raise a rule's version, once for each release, when you correct what it gives: `verify` then
gives what differs in an earlier report as a note.
"""

from collections.abc import Mapping

CURRENT = {"reading": 3, "costs": 3, "labels": 3, "robust": 3, "planning": 3}


def are_older(recorded: Mapping[str, int]) -> bool:
    """Whether any rule was corrected since. One that a report does not name was at version 1."""
    return any(recorded.get(rule, 1) < version for rule, version in CURRENT.items())
