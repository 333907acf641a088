"""Dates and times as people and programs write them. One without a zone is taken as UTC."""

import warnings
from datetime import date

import numpy as np
import pandas as pd

from savings_kit.errors import ConfigurationError
from savings_kit.io.tables import numbers
from savings_kit.io.tables.cells import Cells

Moment = str | date

_DAY_OR_MONTH_FIRST = r"^(\d{1,2})([./-])(\d{1,2})[./-]\d{2,4}\b"


def read_times(cells: Cells, name: str) -> pd.DatetimeIndex:
    """NaT where the time is unknown."""
    distinct, index = cells.distinct(name)
    texts = pd.Series(distinct, dtype=object)
    seconds = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    seconds = np.select(
        [seconds > 1e17, seconds > 1e14, seconds > 1e11], [seconds / 10**k for k in (9, 6, 3)], seconds
    )
    is_epoch = (seconds > 1e8) & (seconds < 9e9)
    times = _parsed(texts.where(~is_epoch), format="ISO8601")
    times[is_epoch] = pd.to_datetime(seconds[is_epoch], unit="s", utc=True).round("us")
    rest = texts[times.isna()]
    rest = rest[~rest.map(numbers.tidy).isin(numbers.UNKNOWN_WORDS)]
    if len(rest):
        parts = rest.str.extract(_DAY_OR_MONTH_FIRST)
        first, second = (pd.to_numeric(parts[column]) for column in (0, 2))
        day_first = bool((first > 12).any() or (parts[1] == ".").any())
        if day_first == (second > 12).any():
            unsure = texts.index.isin(rest.index[first.notna() & (first != second)])
            cells.refuse(
                name, unsure[index], "may have its day or its month first. Write dates as 2026-01-31."
            )
        dated = rest[
            rest.str.contains(r"\d{4}\D|\D\d{4}|\d+[./-]\w+[./-]\d")
        ]  # else the year would be guessed
        times[dated.index] = _parsed(dated, format="mixed", dayfirst=day_first)
        unread = texts.index.isin(rest.index) & times.isna().to_numpy()
        cells.refuse(name, unread[index], "is not a date. Write it as 2026-01-31 or 2026-01-31T09:30:00Z.")
    return pd.DatetimeIndex(times).take(index)


def _parsed(texts: "pd.Series[str]", *, format: str, dayfirst: bool = False) -> "pd.Series[pd.Timestamp]":
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(texts, format=format, dayfirst=dayfirst, utc=True, errors="coerce")
    return times.dt.as_unit("us").copy()


def moment(name: str, value: Moment | None) -> pd.Timestamp:
    """An option's time, which is now if it is not given."""
    if value is None:
        return pd.Timestamp.now("UTC")
    try:
        time = pd.to_datetime(str(value), format="ISO8601", utc=True)
    except ValueError:
        time = None
    if time is None or pd.isna(time):
        raise ConfigurationError(
            f"{name} must be a date like 2026-01-31 or 2026-01-31T09:30:00Z, not {value!r}."
        )
    return time
