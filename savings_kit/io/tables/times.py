"""Dates and times as people and programs write them. One without a zone is taken as UTC."""

import warnings
from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit.errors import ConfigurationError
from savings_kit.io.tables import numbers
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.table import is_text
from savings_kit.stats.arrays import Flags, Floats

Moment = str | date

_DAY_OR_MONTH_FIRST = r"^(\d{1,2})([./-])(\d{1,2})[./-]\d{2,4}\b"


def read_times(cells: Cells, name: str) -> pd.DatetimeIndex:
    """NaT where the time is unknown."""
    times = regular_times(cells.array(name))
    return _spelled_times(cells, name) if times is None else times


def regular_times(array: pa.Array) -> pd.DatetimeIndex | None:
    """Times as programs write them, read at Arrow's speed: typed, ISO 8601 or counted from 1970. Otherwise None."""
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return _in_utc(array)
    for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")) if is_text(array.type) else ():
        with suppress(pa.ArrowException):
            array[:1].cast(kind)  # a cast that fails takes long, since it goes on to the end
            return _in_utc(array.cast(kind))
    with suppress(pa.ArrowException):
        array[:1].cast(pa.float64(), safe=False)
        seconds, is_epoch = _epoch_seconds(
            array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        )
        if is_epoch.all():
            return _in_utc(pa.array(np.rint(seconds * 1e6).astype("datetime64[us]")))
    return None


def _in_utc(array: pa.Array) -> pd.DatetimeIndex:
    instants = array.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)
    return pd.DatetimeIndex(instants.view(np.int64), dtype="datetime64[us, UTC]", copy=False)


def _epoch_seconds(counts: Floats) -> tuple[Floats, Flags]:
    """Seconds, from counts of those or of their thousandths, and so on; and which are times since 1970."""
    seconds = np.select(
        [counts > 1e17, counts > 1e14, counts > 1e11], [counts / 10**k for k in (9, 6, 3)], counts
    )
    return seconds, (seconds > 1e8) & (seconds < 9e9)


def _spelled_times(cells: Cells, name: str) -> pd.DatetimeIndex:
    distinct, index = cells.distinct(name)
    texts = pd.Series(distinct, dtype=object)
    seconds, is_epoch = _epoch_seconds(pd.to_numeric(texts, errors="coerce").to_numpy(float))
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
