"""Each arm's sums by day, in UTC. All that is said of time in production comes from these."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit.stats.arrays import Flags, Floats, Ints
from savings_kit.streams.sums import Groups, GroupSums
from savings_kit.streams.window import A_DAY, Window, start_of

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
