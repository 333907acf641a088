"""The words of a refusal of a table, and options as a user would type them. `io.proposal` finds the options."""

import shlex
from collections.abc import Mapping
from typing import Any

from savings_kit import checks
from savings_kit.errors import InputError
from savings_kit.io.tables.cells import Cells


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The arguments of a command, not yet quoted for a shell."""
    flags: list[str] = []
    for name, value in options.items():
        flag = "--column" if name == "columns" else "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            for key, item in value.items():
                flags += [flag, f"{key}={'' if item is None else item}"]
        elif value is True:
            flags.append(flag)
        else:
            flags += [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    return flags


def as_keywords(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def as_options(options: Mapping[str, Any]) -> str:
    """On two lines of their own, for the command line and for Python."""
    return f" Try:\n    {shlex.join(as_flags(options))}\nor in Python:\n    {as_keywords(options)}"


def refusal(cells: Cells, problem: str) -> InputError:
    found = [name for name in cells.table.header if not name.startswith("{")]
    return InputError(f"{cells.table.source}: {problem} The columns are {checks.listing(found, most=30)}.")
