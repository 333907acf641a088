"""Sums by group and by day, which merge in any order."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit.errors import ConfigurationError
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.tables.times import moment

_HIGH = " / 2**32"  # ends the name of the column that holds the upper part of an exact sum
_WAITING_ROWS = 500_000  # that may stand unmerged, beyond as many as are merged


class ExactSums(NamedTuple):
    """high * 2**32 + low. Apart, the two can go on being added without overflow."""

    high: Ints
    low: Ints


class Groups:
    """The rows of one chunk, grouped by a column of `names` and by any columns of whole numbers."""

    def __init__(self, names: pa.DictionaryArray, **numbers: Ints | Flags) -> None:
        self._index = names.indices.to_numpy().astype(np.intp)
        shape, lowest = [len(names.dictionary)], []
        for values in numbers.values():
            lowest.append(int(values.min()))
            shape.append(int(values.max()) - lowest[-1] + 1)
            if shape[-1] > 1:
                self._index *= shape[-1]
                self._index += values - lowest[-1] if lowest[-1] else values
        if math.prod(shape) > 4 * len(names):  # most of the possible groups have no row
            groups, self._index = np.unique(self._index, return_inverse=True)
        else:
            groups = np.arange(math.prod(shape))
        self._size = len(groups)
        rows = np.bincount(self._index, minlength=self._size)
        self._used = np.flatnonzero(rows)
        name, *rest = np.unravel_index(groups[self._used], shape)
        self._keys = {"name": names.dictionary.take(name)}
        self._keys |= {key: values + least for key, values, least in zip(numbers, rest, lowest, strict=True)}
        self.rows: Ints = rows[self._used]

    def sum(self, values: Floats | Ints) -> Any:
        """In the type of the values."""
        sums = np.zeros(self._size, values.dtype)
        np.add.at(sums, self._index, values)
        return sums[self._used]

    def count(self, flags: Flags) -> Ints:
        return np.bincount(self._index[flags], minlength=self._size)[self._used]

    def counts_by_size(self, sizes: Ints, counted: Flags, *, over: str) -> "GroupSums":
        """How many of the `counted` rows each group has of each size, whatever their key `over`."""
        index = self._index
        if not counted.all():
            index, sizes = index[counted], sizes[counted]
        lowest = int(sizes.min())
        width = int(sizes.max()) - lowest + 1
        cells = index * width + (sizes - lowest)
        if self._size * width > 4 * len(cells):
            cells, counts = np.unique(cells, return_counts=True)
        else:
            cells = np.flatnonzero(counts := np.bincount(cells))
            counts = counts[cells]
        group = np.searchsorted(self._used, cells // width)
        keys = {key: values.take(group) for key, values in self._keys.items() if key != over}
        return GroupSums([*keys, "size"], pa.table({**keys, "size": cells % width + lowest, "count": counts}))

    def exact_sum(self, values: Ints) -> ExactSums:
        """Of values that are not negative."""
        if int(values.max()) * len(values) < 2**63:
            return ExactSums(*divmod(self.sum(values), 2**32))
        carried, low = divmod(self.sum(values & 0xFFFFFFFF), 2**32)
        return ExactSums(self.sum(values >> 32) + carried, low)

    def with_sums(self, sums: Mapping[str, Any]) -> "GroupSums":
        return GroupSums(list(self._keys), self.table(sums))

    def table(self, sums: Mapping[str, Any]) -> pa.Table:
        columns = dict(self._keys)
        for name, values in sums.items():
            columns |= (
                {name: values.low, name + _HIGH: values.high}
                if isinstance(values, ExactSums)
                else {name: values}
            )
        return pa.table(columns)


class GroupSums:
    """A table with a row for each group. A sum that only some chunks have is 0 in the others."""

    def __init__(self, keys: Sequence[str] = (), *parts: pa.Table) -> None:
        self.keys, self.parts = list(keys), list(parts)

    def __bool__(self) -> bool:
        return bool(self.parts)

    def add(self, other: "GroupSums") -> None:
        self.keys = self.keys or other.keys
        self.parts += other.parts
        if self.parts and sum(map(len, self.parts[1:])) > len(self.parts[0]) + _WAITING_ROWS:
            self._merge()

    def _merge(self) -> None:
        table = pa.concat_tables(self.parts, promote_options="default")
        columns = {name: table[name].fill_null(0).to_numpy() for name in table.column_names[1:]}
        keys = {key: columns.pop(key) for key in self.keys[1:]}
        groups = Groups(table["name"].combine_chunks().dictionary_encode(), **keys)
        self.parts = [groups.table({name: groups.sum(values) for name, values in columns.items()})]

    def table(self) -> pa.Table:
        """In no particular order."""
        self._merge()
        return self.parts[0]

    def rows(self, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        """These columns as Python's numbers and text, in the order of the keys."""
        if not self:
            return iter(())
        table = self.table().sort_by([(key, "ascending") for key in self.keys])
        return zip(*(_values(table, name) for name in names), strict=True)


def _values(table: pa.Table, name: str) -> list[Any]:
    if name not in table.column_names:
        return [0] * len(table)
    values: list[Any] = table[name].to_numpy().tolist()
    if name + _HIGH in table.column_names:
        return [(high << 32) + low for high, low in zip(_values(table, name + _HIGH), values, strict=True)]
    return values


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


_VARIABLE = "_SAVINGS_KIT_REPORT_MADE_AT"  # carries it to a report's notebook, which is another process
_held: ContextVar[pd.Timestamp | None] = ContextVar("moment", default=None)


def now() -> pd.Timestamp:
    return _held.get() or moment(_VARIABLE, os.environ.get(_VARIABLE))


@contextmanager
def held_at(time: datetime | str) -> Iterator[None]:
    token = _held.set(moment("made_at", time))
    try:
        yield
    finally:
        _held.reset(token)


def as_environment() -> dict[str, str]:
    """For a process that must judge by the same moment as this one."""
    return {_VARIABLE: now().isoformat()}


ArmKey = str | bool  # an arm's name; or in a holdout, whether it is the one held out


@dataclass(frozen=True)
class ArmDays:
    """One arm's rows of the sums, in no order. A day may stand in several."""

    days: Ints  # counted from 1970
    sums: Mapping[str, Floats]

    def between(self, first: int, end: int) -> dict[str, float]:
        """The sums from the day `first`, and before the day `end`."""
        inside = (self.days >= first) & (self.days < end)
        return {name: float(values[inside].sum()) for name, values in self.sums.items()}

    def records_by_day(self, first: int, end: int) -> Floats:
        return np.asarray(np.bincount(self.days - first, self.sums["records"], end - first), float)


@dataclass
class DaySums:
    """Of the records that have a time. Read it only once every chunk has been added."""

    sums: GroupSums = field(default_factory=GroupSums)
    ends: dict[ArmKey, tuple[int, int]] = field(default_factory=dict)  # first and last, in microseconds

    @classmethod
    def of(
        cls,
        names: pa.DictionaryArray,
        times: pd.DatetimeIndex | None,
        values: Mapping[str, Any],
        held: Flags | None = None,
    ) -> "DaySums":
        """Of each of the `values`, it keeps how many are known, their sum, and that of their squares.

        The `names` are those of the arms; or, with `held`, of a holdout's tenants.
        """
        if times is None:
            return cls()
        instants = times.to_numpy("datetime64[us]").view(np.int64)
        if times.hasnans:
            dated = np.asarray(times.notna())
            names, instants = names.filter(dated), instants[dated]
            values = {name: each[dated] for name, each in values.items()}
            held = None if held is None else held[dated]
        if not len(instants):
            return cls()
        groups = Groups(names, held=np.zeros(1, int) if held is None else held, day=instants // A_DAY)
        sums: dict[str, Any] = {"records": groups.rows}
        for name, each in values.items():
            sums |= _moments(groups, name, np.asarray(each, float))
        found = cls(groups.with_sums(sums))
        for arm, is_its in _arms(names, held):
            if len(own := instants[is_its]):
                found._widen(arm, int(own.min()), int(own.max()))
        return found

    def add(self, other: "DaySums") -> None:
        self.sums.add(other.sums)
        for arm, (first, last) in other.ends.items():
            self._widen(arm, first, last)

    def _widen(self, arm: ArmKey, first: int, last: int) -> None:
        earliest, latest = self.ends.get(arm, (first, last))
        self.ends[arm] = min(first, earliest), max(last, latest)

    def span(self) -> Window:
        """The whole days from the first record to the last."""
        if not self.ends:
            return Window()
        firsts, lasts = zip(*self.ends.values(), strict=True)
        return Window(start_of(min(firsts) // A_DAY), start_of(max(lasts) // A_DAY + 1))

    def arm(self, names: Iterable[str], *, held: bool = False) -> ArmDays:
        """The rows of these names together."""
        if not self.sums:
            return ArmDays(np.empty(0, int), {"records": np.empty(0)})
        found = [self._rows[name, held] for name in names if (name, held) in self._rows]
        rows = np.concatenate([np.empty(0, int), *found])
        sums = {name: self._table[name].to_numpy()[rows] for name in self._table.columns[3:]}
        return ArmDays(self._table["day"].to_numpy()[rows], sums)

    @cached_property
    def _table(self) -> pd.DataFrame:
        table: pd.DataFrame = self.sums.table().to_pandas()
        return table

    @cached_property
    def _rows(self) -> Mapping[Any, Any]:
        return self._table.groupby(["name", "held"]).indices


def _moments(groups: Groups, name: str, values: Floats) -> dict[str, Any]:
    known, is_blank = groups.rows, np.isnan(values)
    if is_blank.any():
        known, values = known - groups.count(is_blank), np.where(is_blank, 0, values)
    return {f"{name}_known": known, name: groups.sum(values), f"{name}_squares": groups.sum(values**2)}


def _arms(names: pa.DictionaryArray, held: Flags | None) -> Iterable[tuple[ArmKey, Flags]]:
    if held is not None:
        return [(True, held), (False, ~held)]
    codes = names.indices.to_numpy()
    return ((name, codes == code) for code, name in enumerate(names.dictionary.to_pylist()))
