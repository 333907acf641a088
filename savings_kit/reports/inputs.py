"""A report's input files: which they are, their hashes, and names for them that hold nothing of this machine."""

import datetime
import getpass
import glob
import hashlib
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.options import ReadOptions
from savings_kit.prices.apply import GENAI_PRICES
from savings_kit.reports.kinds import OPTIONS
from savings_kit.runs.read import as_recorded, cell_options
from savings_kit.runs.suggest import explaining
from savings_kit.stored.export import as_read
from savings_kit.tables import files
from savings_kit.tables.files import Pattern, has_placeholders

_SEVERAL = ("source", *(name for name, option in OPTIONS.items() if option.kind == "paths"))
_INPUTS = (*_SEVERAL, *(name for name, option in OPTIONS.items() if option.kind == "path"))


def with_paths(parameters: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The parameters, with `change` applied to every path among them."""

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, str):
            return value if (name, value) == ("prices", GENAI_PRICES) else change(value)
        if isinstance(value, list):
            return [changed(name, item) for item in value]
        if isinstance(value, Mapping) and name in ("source", "pilot"):
            return {arm: changed(name, item) for arm, item in value.items()}
        return value

    return {name: changed(name, value) if name in _INPUTS else value for name, value in parameters.items()}


def paths_in(parameters: Mapping[str, Any]) -> list[str]:
    found: dict[str, str] = {}
    with_paths(parameters, lambda path: found.setdefault(path, path))
    return list(found)


def files_of(path: str) -> list[str]:
    """The path itself, or all that it matches if it has placeholders."""
    if not has_placeholders(path):
        return [path]
    pattern = Pattern.of(path)
    return [str(pattern.root / name) for name in pattern.names()]


def located(parameters: Mapping[str, Any], base: Path, *, streamed: bool) -> dict[str, Any]:
    """With absolute paths, and with each pattern replaced by today's matches, so that later files change nothing.

    A folder stands for its files where they are `streamed` or are calls. A folder of runs is one tool's job.
    """

    def matches(name: str, given: str) -> list[str]:
        path = files.local_path(given)
        found = [base / path]
        if name in ("source", "pilot", "calls") and not streamed and has_placeholders(str(base / path)):
            return [os.path.abspath(base / path)]  # noqa: PTH100 - it stays a pattern, since it names the runs
        if not found[0].exists() and glob.has_magic(given):
            found = sorted(base / match for match in glob.glob(str(path), root_dir=base, recursive=True))  # noqa: PTH207
            found = [each for each in found if not files.is_hidden(each)]
            if not found:
                raise InputError(f"{given}: no file matches this pattern. Check it.")
        if streamed or name == "calls":
            found = list(dict.fromkeys(member for each in found for member in files.expand(each)))
        return [os.path.abspath(each) for each in found]  # noqa: PTH100 - a link's own name names its arm

    def only(name: str, given: Any) -> Any:
        if not isinstance(given, str) or (name, given) == ("prices", GENAI_PRICES):
            return given
        if len(found := matches(name, given)) > 1:
            raise ConfigurationError(
                f"{name} takes one file here, and {given} matches {len(found)}. Narrow it."
            )
        return found[0]

    def locate(name: str, value: Any) -> Any:
        if isinstance(value, Mapping) and name in ("source", "pilot"):
            return {
                arm: [only(name, each) for each in item] if isinstance(item, list) else only(name, item)
                for arm, item in value.items()
            }
        items = value if isinstance(value, list) else [value]
        if value == []:
            raise ConfigurationError(f"{name} is empty. Give at least one file.")
        if name not in _SEVERAL or not all(isinstance(item, str) for item in items):
            return only(name, value)
        found = [match for item in items for match in matches(name, item)]
        return found[0] if len(found) == 1 else found

    return {name: locate(name, value) if name in _INPUTS else value for name, value in parameters.items()}


def portable_names(paths: Iterable[str], folder: Path) -> dict[str, str]:
    """`portable`, where a pattern and its files keep their place below the folder that it starts from."""
    roots = {path: str(Pattern.of(path).root) if has_placeholders(path) else path for path in paths}
    root_names, names = portable(dict.fromkeys(roots.values()), folder), dict[str, str]()
    for path, root in roots.items():
        names |= {each: root_names[root] + each.removeprefix(root) for each in (path, *files_of(path))}
    return names


def portable(paths: Iterable[str], folder: Path) -> dict[str, str]:
    """Each path from the report's folder, or else from ``~``; or only its name, if those would name a user."""
    private = {"home", "Users", Path.home().name}
    with suppress(KeyError, OSError):
        private.add(getpass.getuser())
    named = re.compile("|".join(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])" for word in private if word))
    names = {}
    for number, path in enumerate(paths, 1):
        real = Path(path).parent.resolve() / Path(path).name
        candidates = []
        with suppress(ValueError):
            candidates.append(Path(os.path.relpath(real, folder)))
        with suppress(ValueError):
            candidates.append("~" / real.relative_to(Path.home().resolve()))
        safe = (each.as_posix() for each in candidates if not named.search(each.parent.as_posix()))
        names[path] = next(safe, f"elsewhere/{number}/{real.name}")
    return names


def without_home(value: Any) -> Any:
    """For what is only recorded, and never read again."""
    if isinstance(value, Mapping):
        return {key: without_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_home, value))
    home = str(Path.home())
    return (
        re.sub(rf"{re.escape(home)}(?![\w-])", "~", value)
        if isinstance(value, str) and len(home) > 1
        else value
    )


def digest(path: Path) -> str:
    """The SHA-256 of a file, or of the names and hashes of a folder's files."""
    try:
        if not path.is_dir():
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        members = [member for member in files.files_below(path) if member.is_file()]
        listing = "".join(f"{digest(member)} {member.relative_to(path).as_posix()}\n" for member in members)
    except OSError as error:
        raise files.unreadable(path, error) from None
    return digest_of(os.fsencode(listing))


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


_FRACTIONS = [name for name, option in OPTIONS.items() if option.kind == "fraction"]


def as_plain(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(name, value) for name, value in parameters.items() if value is not None}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str) and name in _FRACTIONS and (share := checks.parse_fraction(value)) is not None:
        return share
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, datetime.timedelta) and name == "max_age":
        return OPTIONS[name].checked(name, value)
    if isinstance(value, Mapping):
        return {str(key): _plain(name, item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(name, item) for item in value]
    raise ConfigurationError(
        f"A report cannot record this {type(value).__name__} as {name}, so it could not be verified. "
        "Give a plain value; for a table, save it and give the path."
    )


def with_window(parameters: Mapping[str, Any], now: datetime.datetime) -> dict[str, Any]:
    """`days` becomes the dates of that many whole days, in UTC, before today."""
    if "days" not in parameters:
        return dict(parameters)
    if {"since", "until"} & set(parameters):
        raise ConfigurationError("Give either days, or since and until.")
    since = now.date() - datetime.timedelta(checks.whole("days", parameters["days"], most=36_500))
    rest = {name: value for name, value in parameters.items() if name != "days"}
    return rest | {"since": since.isoformat(), "until": now.date().isoformat()}


def holds_frame(source: Any) -> bool:
    items = source.values() if isinstance(source, Mapping) else files.listed(source)
    return any(isinstance(item, pd.DataFrame) for item in items)


def as_file(parameters: Mapping[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """Runs from memory as a file that holds our columns alone, and the parameters that still apply to that file."""
    reading = ReadOptions.among(parameters)
    with explaining(parameters["source"], parameters):
        export = as_recorded(parameters["source"], reading)
    rest = {
        name: value for name, value in parameters.items() if name not in ("source", *cell_options(reading))
    }
    return as_read(export, {}).encode(), rest
