"""A report's parameters, as the plain values that a manifest can hold and a notebook can be given."""

import datetime
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks
from savings_kit.errors import ConfigurationError
from savings_kit.io import files, sources
from savings_kit.io.formats import exports
from savings_kit.io.one_source import cell_options
from savings_kit.io.proposal.refusal import explaining
from savings_kit.option_declaration import only
from savings_kit.options import ReadOptions
from savings_kit.reports.kinds import OPTIONS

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
    reading = only(ReadOptions, parameters)
    with explaining(parameters["source"], parameters):
        export = sources.as_recorded(parameters["source"], reading)
    rest = {
        name: value for name, value in parameters.items() if name not in ("source", *cell_options(reading))
    }
    return exports.as_read(export, {}).encode(), rest
