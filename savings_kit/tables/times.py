"""Dates and times as people and programs write them. One without a zone is taken as UTC."""

import warnings
from contextlib import suppress
from datetime import date

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from savings_kit.errors import ConfigurationError
from savings_kit.stats.intervals import Floats
from savings_kit.tables import numbers
from savings_kit.tables.cells import Cells, as_floats
from savings_kit.tables.table import is_text

Moment = str | date

_DAY_OR_MONTH_FIRST = r"^(\d{1,2})([./-])(\d{1,2})[./-]\d{2,4}\b"
_OFFSET = r"(?i)\s*(?:GMT|UTC)\s*([-+])(\d{1,2})(?::?(\d\d))?\b"
_NAME_AFTER_OFFSET = r"(:\d\d\S* ?[-+]\d\d:?\d\d)\s+(?:\(.*\)|[A-Z]{2,5})$"
_ZONE_NAME = r":\d\d(?:\.\d+)?\s*(?:[AP]M\s+)?(?![AP]M|UTC|GMT)[A-Z]{2,5}\b"
_SERIAL_DAYS, _SERIAL_OF_1970 = range(40_000, 55_000), 25_569  # from July 2009 to July 2050
_CALENDAR_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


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
        instants = _from_numbers(as_floats(array))
        if not np.isnat(instants).any():
            return _in_utc(pa.array(instants))
    return None


def _in_utc(array: pa.Array) -> pd.DatetimeIndex:
    instants = array.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)
    return pd.DatetimeIndex(instants.view(np.int64), dtype="datetime64[us, UTC]", copy=False)


def _from_numbers(counts: Floats) -> npt.NDArray[np.datetime64]:
    """From the digits of a date, such as 2026030210, or from seconds since 1970, their thousandths and so on, or
    from a spreadsheet's serial number.

    Ten digits that begin with 20 are a date: as seconds, they would be after May 2033. NaT where a number is neither.
    """
    seconds = np.select(
        [counts > 1e17, counts > 1e14, counts > 1e11], [counts / 10**k for k in (9, 6, 3)], counts
    )
    # A serial number counts days, and is saved with too few digits to give parts of a second.
    is_serial = (counts >= _SERIAL_DAYS.start) & (counts < _SERIAL_DAYS.stop)
    seconds[is_serial] = np.rint((counts[is_serial] - _SERIAL_OF_1970) * 86_400)
    is_epoch = (seconds > 1e8) & (seconds < 9e9)
    instants = np.rint(np.where(is_epoch, seconds, np.nan) * 1e6).astype("datetime64[us]")
    for digits, form in _CALENDAR_DIGITS.items():
        is_date = (counts >= 20 * 10 ** (digits - 2)) & (counts < 21 * 10 ** (digits - 2))
        if is_date.any():
            texts = counts[is_date].astype(np.int64).astype(str)
            dates = pd.to_datetime(texts, format=form, errors="coerce")
            instants[is_date] = np.where(
                dates.strftime(form) == texts, dates.to_numpy(), np.datetime64("NaT", "us")
            )
    return instants


def _with_plain_offsets(texts: "pd.Series[str]") -> "pd.Series[str]":
    """dateutil takes ``GMT-0800`` as POSIX does, for eight hours ahead. Browsers and people mean behind."""
    plain = texts.str.replace(
        _OFFSET, lambda found: f" {found[1]}{found[2]:0>2}:{found[3] or '00'}", regex=True
    )
    return plain.str.replace(_NAME_AFTER_OFFSET, r"\1", regex=True)


def _spelled_times(cells: Cells, name: str) -> pd.DatetimeIndex:
    distinct, index = cells.distinct(name)
    texts = _with_plain_offsets(pd.Series(distinct, dtype=object))
    cells.refuse(
        name,
        texts.str.contains(_ZONE_NAME).to_numpy(bool)[index],
        "names its zone by letters, which can mean several. Give its offset, as in 2026-01-31T09:30:00-08:00.",
    )
    counts = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
    is_number = ~np.isnan(counts)
    times = _parsed(texts.where(~is_number), format="ISO8601")
    times[is_number] = pd.to_datetime(_from_numbers(counts[is_number]), utc=True)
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
        rest_in_words = rest[~is_number[rest.index]]
        # Only those with a year, which would otherwise be guessed.
        dated = rest_in_words[rest_in_words.str.contains(r"\d{4}\D|\D\d{4}|\d+[./-]\w+[./-]\d")]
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
