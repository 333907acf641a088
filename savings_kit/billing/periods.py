"""Which days are set against which, and the like periods before them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import pandas as pd

from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io.tables.times import moment
from savings_kit.streams.window import day_of, period_start, start_of

_MOST_EARLIER = 12
_CUT_SHARE, _CUT_CALLS = 0.05, 5  # that a day must lack, of a usual day's calls, to count as cut short


def date_of(day: int) -> date:
    return start_of(day).date()


@dataclass(frozen=True)
class Period:
    """From the day `start`, and before the day `end`."""

    start: int
    end: int

    @property
    def days(self) -> int:
        return self.end - self.start

    def rows(self, daily: pd.DataFrame) -> pd.DataFrame:
        return daily[(daily["day"] >= self.start) & (daily["day"] < self.end)]

    def days_without_records(self, daily: pd.DataFrame) -> list[int]:
        return sorted(set(range(self.start, self.end)) - set(daily["day"]))

    def as_text(self) -> dict[str, str]:
        return {"since": date_of(self.start).isoformat(), "until": date_of(self.end).isoformat()}

    def __str__(self) -> str:
        first, last = date_of(self.start), date_of(self.end - 1)
        return f"{first}" if first == last else f"{first} to {last}"


@dataclass(frozen=True)
class Chosen:
    """The days that the options name."""

    since: int | None
    change_at: int | None
    until: int | None
    every: str

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Chosen":
        days = {name: _day(name, given[name]) for name in ("since", "change_at", "until")}
        named = {name: day for name, day in days.items() if day is not None}
        if list(named.values()) != sorted(set(named.values())):
            raise ConfigurationError(f"The dates must be in this order, and differ: {', '.join(named)}.")
        return cls(days["since"], days["change_at"], days["until"], given["every"])


def _day(name: str, value: Any) -> int | None:
    if value is None:
        return None
    time = moment(name, value)
    if time != time.floor("D"):
        raise ConfigurationError(
            f"A bill is counted in whole days, in UTC. Give {name} as a date, such as {time:%Y-%m-%d}."
        )
    return day_of(time)


def whole_days(hours: pd.DataFrame) -> Period:
    """The days of the records, less a first or last one that lacks hours in which the other days have calls."""
    first, last = int(hours["hour"].min()), int(hours["hour"].max())
    start, end = first // 24, last // 24 + 1
    of_day, calls = hours["hour"] % 24, hours["calls"]

    def is_cut(absent: "pd.Series[bool]") -> bool:
        lacking = calls[absent].sum()
        return bool(lacking > _CUT_SHARE * calls.sum() and lacking >= _CUT_CALLS * (end - start))

    return Period(start + is_cut(of_day < first % 24), end - is_cut(of_day > last % 24))


def choose(chosen: Chosen, recorded: Period) -> list[Period]:
    """Periods in order of time. The last two are compared."""
    if chosen.change_at is None:
        return _by_calendar(chosen, recorded)
    after = Period(chosen.change_at, recorded.end if chosen.until is None else chosen.until)
    start = max(recorded.start, after.start - after.days) if chosen.since is None else chosen.since
    periods = [Period(start, after.start), after]
    if min(period.days for period in periods) < 1:
        raise ConfigurationError(
            f"change_at ({date_of(after.start)}) needs a whole day of records on each side. {_covering(recorded)}"
        )
    length = periods[0].days
    while periods[0].start - length >= recorded.start and len(periods) < _MOST_EARLIER + 2:
        periods.insert(0, Period(periods[0].start - length, periods[0].start))
    return periods


def _by_calendar(chosen: Chosen, recorded: Period) -> list[Period]:
    start = recorded.start if chosen.since is None else chosen.since
    end = period_start(recorded.end if chosen.until is None else chosen.until, chosen.every)
    periods: list[Period] = []
    while (first := period_start(end - 1, chosen.every)) >= start and len(periods) < _MOST_EARLIER + 2:
        periods.insert(0, Period(first, end))
        end = first
    if len(periods) < 2:
        raise InputError(
            f"There are not two whole {chosen.every}s to compare{_asked_for(chosen)}. {_covering(recorded)} "
            "Give the day of the change with change_at= or --change-at, or a shorter period with every= or --every."
        )
    return periods


def _asked_for(chosen: Chosen) -> str:
    ends = {"from": chosen.since, "before": chosen.until}
    window = " and ".join(f"{word} {date_of(day)}" for word, day in ends.items() if day is not None)
    return f" in the window that was asked for, {window}" if window else ""


def _covering(recorded: Period) -> str:
    return f"The records cover {recorded}." if recorded.days > 0 else "The records cover no whole day."
