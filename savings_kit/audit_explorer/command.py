"""The shell command that repeats an audit."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from savings_kit import checks
from savings_kit.option_declaration import Option
from savings_kit.reports.kinds import KINDS


def command_line(paths: Sequence[str], options: Mapping[str, Any]) -> str | None:
    """None if an option is a table in memory, which no command can name."""
    words = ["savings-kit", "audit", *paths]
    for name, value in options.items():
        option = KINDS["audit"].options[name]
        if option.kind in ("path", "paths") and not _are_paths(value):
            return None
        words += _flags(name, option, value)
    return shlex.join(words)


def _are_paths(value: Any) -> bool:
    if isinstance(value, pd.DataFrame | Mapping):
        return False
    return all(isinstance(each, str | os.PathLike) for each in checks.several("paths", value))


def _flags(name: str, option: Option, value: Any) -> Iterator[str]:
    flag, _, opposite = (option.flag or f"--{name.replace('_', '-')}").partition("/")
    if option.kind == "switch":
        yield from filter(None, [flag if value else opposite])
        return
    if isinstance(value, Mapping):
        values = [
            f"{key}={'' if each is None else each}"
            for key, wanted in value.items()
            for each in (wanted if isinstance(wanted, list | tuple) else [wanted])
        ]
    elif option.kind in ("texts", "paths"):
        values = list(map(str, checks.several(name, value)))
    else:
        values = [",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]
    for each in values:
        yield from (flag, each)
