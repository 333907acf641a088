"""Dates and times as people and programs write them. One without a zone is taken as UTC."""

import warnings
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from savings_kit.errors import ConfigurationError
from savings_kit.stats.intervals import Floats
from savings_kit.tables import numbers
from savings_kit.tables.cells import Cells, as_floats, by_row
from savings_kit.tables.table import is_text

Moment = str | date

_DAY_OR_MONTH_FIRST = r"^(\d{1,2})([./-])(\d{1,2})[./-]\d{2,4}\b"
_OFFSET = r"(?i)\s*(?:GMT|UTC)\s*([-+])(\d{1,2})(?::?(\d\d))?\b"
_NAME_AFTER_OFFSET = r"(:\d\d\S* ?[-+]\d\d:?\d\d)\s+(?:\(.*\)|[A-Z]{2,5})$"
_ZONE_NAME = r":\d\d(?:\.\d+)?\s*(?:[AP]M\s+)?(?![AP]M|UTC|GMT)[A-Z]{2,5}\b"
_FIRST_SERIAL, _LAST_SERIAL = 40_000, 55_000  # July 2009 and July 2050
_SERIAL_OF_1970 = 25_569
_HAS_A_YEAR = r"\d{4}\D|\D\d{4}|\d+[./-]\w+[./-]\d"  # which would otherwise be guessed
_CALENDAR_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def read_times(cells: Cells, name: str) -> pd.DatetimeIndex:
    """Give NaT where the time is unknown. Typed times, ISO 8601 and plain numbers are read at Arrow's speed."""
    array = cells.array(name)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return _in_utc(array)
    for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")) if is_text(array.type) else ():
        with suppress(pa.ArrowException):
            array[:1].cast(kind)  # a cast that fails takes long, since it goes on to the end
            return _in_utc(array.cast(kind))
    with suppress(pa.ArrowException):
        as_floats(array[:1])
        if not np.isnat(instants := _from_numbers(as_floats(array))).any():
            return _in_utc(pa.array(instants))
    return _spelled_times(cells, name)


def _in_utc(array: pa.Array) -> pd.DatetimeIndex:
    instants = array.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)
    return pd.DatetimeIndex(instants.view(np.int64), dtype="datetime64[us, UTC]", copy=False)


def _from_numbers(counts: Floats) -> npt.NDArray[np.datetime64]:
    """Read seconds since 1970 or their thousandths and so on, a spreadsheet's serial number, or a date's digits.

    Ten digits that begin with 20, such as 2026030210, are a date: as seconds, they would be after May 2033.
    """
    seconds = counts / np.select([counts > 1e17, counts > 1e14, counts > 1e11], [1e9, 1e6, 1e3], 1)
    # A serial number counts days, and is saved with too few digits to give parts of a second.
    is_serial = (counts >= _FIRST_SERIAL) & (counts < _LAST_SERIAL)
    seconds[is_serial] = np.rint((counts[is_serial] - _SERIAL_OF_1970) * 86_400)
    instants = np.rint(np.where((seconds > 1e8) & (seconds < 9e9), seconds, np.nan) * 1e6).astype(
        "datetime64[us]"
    )
    for digits, form in _CALENDAR_DIGITS.items():
        if (is_date := (counts >= 20 * 10 ** (digits - 2)) & (counts < 21 * 10 ** (digits - 2))).any():
            texts = counts[is_date].astype(np.int64).astype(str)
            dates = pd.to_datetime(texts, format=form, errors="coerce")
            instants[is_date] = dates.where(dates.strftime(form) == texts)
    return instants


def _spelled_times(cells: Cells, name: str) -> pd.DatetimeIndex:
    def refuse(bad: "pd.Series[bool]", problem: str) -> None:
        cells.refuse(name, by_row(bad, index), problem)

    def parse(chosen: "pd.Series[bool]", **how: Any) -> "pd.Series[pd.Timestamp]":
        with warnings.catch_warnings(action="ignore"):
            parsed: pd.Series[pd.Timestamp] = pd.to_datetime(
                texts.where(chosen), utc=True, errors="coerce", **how
            )
        return parsed.dt.as_unit("us").copy()

    distinct, index = cells.distinct(name)
    # dateutil takes GMT-0800 as POSIX does, for eight hours ahead. Browsers and people mean behind.
    texts = (
        pd.Series(distinct, dtype=object)
        .str.replace(_OFFSET, lambda found: f" {found[1]}{found[2]:0>2}:{found[3] or '00'}", regex=True)
        .str.replace(_NAME_AFTER_OFFSET, r"\1", regex=True)
    )
    refuse(
        texts.str.contains(_ZONE_NAME),
        "names its zone by letters, which can mean several. Give its offset, as in 2026-01-31T09:30:00-08:00.",
    )
    counts = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").astype(float)
    times = parse(counts.isna(), format="ISO8601")
    times[counts.notna()] = pd.to_datetime(_from_numbers(counts.dropna().to_numpy()), utc=True)
    is_left = times.isna() & ~texts.map(numbers.tidy).isin(numbers.UNKNOWN_WORDS)
    if is_left.any():
        parts = texts.where(is_left, "").str.extract(_DAY_OR_MONTH_FIRST)
        first, second = pd.to_numeric(parts[0]), pd.to_numeric(parts[2])
        is_day_first = bool((first > 12).any() or (parts[1] == ".").any())
        if is_day_first == (second > 12).any():
            refuse(
                (first - second).abs() > 0, "may have its day or its month first. Write dates as 2026-01-31."
            )
        is_dated = is_left & counts.isna() & texts.str.contains(_HAS_A_YEAR)
        times = times.fillna(parse(is_dated, format="mixed", dayfirst=is_day_first))
        refuse(is_left & times.isna(), "is not a date. Write it as 2026-01-31 or 2026-01-31T09:30:00Z.")
    return pd.DatetimeIndex(times).take(index)


def moment(name: str, value: Moment | None) -> pd.Timestamp:
    """Read an option's time, which is now if it is not given."""
    if value is None:
        return pd.Timestamp.now("UTC")
    if pd.isna(time := pd.to_datetime(str(value), format="ISO8601", utc=True, errors="coerce")):
        raise ConfigurationError(
            f"{name} must be a date like 2026-01-31 or 2026-01-31T09:30:00Z, not {value!r}."
        )
    return time
