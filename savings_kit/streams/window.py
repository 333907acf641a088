"""The dates that records are counted in, and those that they turn out to span."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from savings_kit.errors import ConfigurationError
from savings_kit.io.tables.times import moment
from savings_kit.stats.arrays import Flags, Ints

A_DAY = 86_400_000_000  # microseconds


@dataclass(frozen=True)
class Window:
    """From `since`, and before `until`. An end that is None is open, or unknown."""

    since: pd.Timestamp | None = None
    until: pd.Timestamp | None = None

    @classmethod
    def chosen(cls, given: Mapping[str, Any]) -> "Window":
        since, until = (None if given[end] is None else moment(end, given[end]) for end in ("since", "until"))
        if since and until and since >= until:
            raise ConfigurationError(
                f"since ({since:%Y-%m-%d %H:%M}) must be before until ({until:%Y-%m-%d %H:%M})."
            )
        return cls(since, until)

    def __bool__(self) -> bool:
        return bool(self.since or self.until)

    def holds(self, times: pd.DatetimeIndex) -> Flags:
        inside = np.ones(len(times), bool)
        if self.since:
            inside &= times >= self.since
        if self.until:
            inside &= times < self.until
        return inside

    def within(self, other: "Window") -> "Window":
        starts, ends = filter(None, [self.since, other.since]), filter(None, [self.until, other.until])
        return Window(max(starts, default=None), min(ends, default=None))

    def as_text(self) -> dict[str, Any]:
        return {end: time.isoformat() if time else None for end, time in vars(self).items()}

    def unless_chosen(self, since: str | None, until: str | None) -> dict[str, Any]:
        """As text, with each end that the user chose in place of its own."""
        ends = self.as_text()
        return {"since": since or ends["since"], "until": until or ends["until"]}


def period_starts(times: pd.DatetimeIndex, every: str) -> Ints:
    """The first day of each time's day, week or month in UTC, counted from 1970. A week begins on Monday."""
    unit = "datetime64[M]" if every == "month" else "datetime64[D]"
    days: Ints = times.tz_localize(None).to_numpy().astype(unit).astype("datetime64[D]").astype(np.int64)
    return days - (days + 3) % 7 if every == "week" else days  # 1970 began on a Thursday


def period_start(day: int, every: str) -> int:
    return int(period_starts(pd.DatetimeIndex([start_of(day)]), every)[0])


def hours_of(times: pd.DatetimeIndex) -> Ints:
    """Counted from 1970, in UTC."""
    return times.to_numpy("datetime64[h]").astype(np.int64)


def day_of(time: pd.Timestamp) -> int:
    """Counted from 1970, in UTC."""
    return int(time.timestamp() // 86_400)


def start_of(day: int) -> pd.Timestamp:
    return pd.Timestamp(int(day) * A_DAY, unit="us", tz="UTC")
