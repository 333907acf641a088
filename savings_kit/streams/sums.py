"""Sums by group. They merge in any order, and those of whole numbers are exact, however large they grow."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from savings_kit.stats.arrays import Flags, Floats, Ints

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
