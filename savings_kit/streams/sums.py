"""Sums by group. They merge in any order, and those of whole numbers are exact, however large they grow."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from savings_kit.stats.arrays import Flags, Floats, Ints

_EXACT = pa.decimal128(38)
_WAITING_ROWS = 200_000  # that may stand unmerged, beyond as many as are merged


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

    def sum(self, values: Floats | Flags) -> Floats:
        return np.asarray(np.bincount(self._index, values, self._size)[self._used], float)

    def exact_sum(self, values: Ints) -> pa.Array:
        """Of values that are not negative."""
        if int(values.max()) * len(values) < 2**63:
            return pa.array(self._whole_sum(values)).cast(_EXACT)
        halves = self._whole_sum(values >> 32).tolist(), self._whole_sum(values & 0xFFFFFFFF).tolist()
        return pa.array([(high << 32) + low for high, low in zip(*halves, strict=True)], _EXACT)

    def _whole_sum(self, values: Ints) -> Ints:
        sums = np.zeros(self._size, np.int64)
        np.add.at(sums, self._index, values)
        return sums[self._used]

    def with_sums(self, sums: Mapping[str, Any]) -> "GroupSums":
        return GroupSums(list(self._keys), pa.table({**self._keys, **sums}))


class GroupSums:
    """A table with a row for each group. A sum that only some chunks have is 0 in the others."""

    def __init__(self, keys: Sequence[str] = (), *parts: pa.Table) -> None:
        self._keys, self._parts = list(keys), list(parts)

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, other: "GroupSums") -> None:
        self._keys = self._keys or other._keys
        self._parts += other._parts
        if self._parts and sum(map(len, self._parts[1:])) > len(self._parts[0]) + _WAITING_ROWS:
            self._merge()

    def _merge(self) -> None:
        table = pa.concat_tables(self._parts, promote_options="default")
        sums = [name for name in table.column_names if name not in self._keys]
        merged = table.group_by(self._keys, use_threads=False).aggregate([(name, "sum") for name in sums])
        self._parts = [merged.rename_columns([name.removesuffix("_sum") for name in merged.column_names])]

    def table(self) -> pa.Table:
        """In no particular order."""
        self._merge()
        return self._parts[0]

    def rows(self, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        """These columns as Python's numbers and text, in the order of the keys."""
        if not self:
            return iter(())
        table = self.table().sort_by([(key, "ascending") for key in self._keys])
        return zip(*(_values(table, name) for name in names), strict=True)


def _values(table: pa.Table, name: str) -> list[Any]:
    if name not in table.column_names:
        return [0] * len(table)
    if table[name].type == _EXACT:
        return list(map(int, table[name].cast(pa.string()).to_pylist()))
    return [0 if value is None else value for value in table[name].to_pylist()]
