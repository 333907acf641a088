"""The columns that a loader did not take, nested fields too. A cell that cannot be read is a blank."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks
from savings_kit.io.tables import numbers, rival_words
from savings_kit.io.tables.cells import Cells, as_floats
from savings_kit.io.tables.table import is_list, is_text, plain_array, to_arrow
from savings_kit.stats.arrays import Floats

_SAMPLED = 50  # filled cells, to tell what a column of text holds
_LONGEST_NUMBER = 40  # characters
_DEEPEST, _MOST_FIELDS = 6, 400


@dataclass(frozen=True, eq=False)
class Unread:
    name: str
    array: pa.Array  # a cell for each row that was read
    decimal_mark: str
    is_summed: bool = False  # over the items of a list

    @property
    def holds_text(self) -> bool:
        return is_text(self.array.type)

    @cached_property
    def sample(self) -> list[str]:
        """The first texts that are filled, however late they start."""
        if not self.holds_text:
            return []
        filled = self.array.take(pc.indices_nonzero(pc.binary_length(self.array))[:_SAMPLED])
        return list(pc.utf8_slice_codeunits(filled, 0, _LONGEST_NUMBER).to_pylist())

    @cached_property
    def spelled(self) -> list[numbers.Spelled]:
        """The numbers in the sample."""
        return list(filter(None, map(numbers.spell, set(self.sample))))

    @cached_property
    def numbers(self) -> Floats:
        """``90%`` is 0.9. True and false are no numbers."""
        kind = self.array.type
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        if is_number or (self.holds_text and self.decimal_mark == "."):
            with suppress(pa.ArrowInvalid):
                filled = self.array if is_number else pc.if_else(pc.equal(self.array, ""), None, self.array)
                values = as_floats(filled)
                return np.where(np.isfinite(values), values, np.nan)
        return self.by_text(self.number_in) if self.holds_text else np.full(len(self.array), np.nan)

    def number_in(self, text: str) -> float:
        spelled = numbers.spell(text.removesuffix("%")) if len(text) <= _LONGEST_NUMBER else None
        value = spelled.value(spelled.decimal_mark or self.decimal_mark) if spelled else None
        if value is None or not np.isfinite(value):
            return np.nan
        return value / 100 if text.endswith("%") else value

    def by_text(self, meaning: Callable[[str], float]) -> Floats:
        """What each cell means, as tidy text. A blank is the empty text."""
        try:
            coded = self.array.cast(pa.large_string()).fill_null("").dictionary_encode()
        except pa.ArrowException:
            return np.full(len(self.array), np.nan)
        texts = pc.utf8_slice_codeunits(coded.dictionary, 0, 2 * _LONGEST_NUMBER).to_pylist()
        meanings = np.array([meaning(numbers.tidy(text)) for text in texts], float)
        by_row: Floats = meanings[coded.indices.to_numpy()]
        return by_row


def unread_columns(cells: Cells) -> Iterator[Unread]:
    """Of nested fields, those whose names may be a rival's, and those that hold true or false."""
    table = cells.table
    taken = {at for ours, at in cells.positions.items() if ours in cells.schema.names}
    taken -= {cells.positions.get("total_tokens", -1)}  # what it holds beyond the four kinds is in no figure
    read = {table.header[at] for at in taken}
    seen, containers = set(read), set(table.containers())
    for position, heading in enumerate(table.header):
        if position in taken or not heading or any(heading.startswith(f"{name}.") for name in read):
            continue
        found: Iterator[tuple[str, pa.Array, bool]]
        if position in containers:
            found = _fields_of_objects(table.values(position), heading)
        elif _holds_json(whole := plain_array(table.column(position))):
            found = _fields_of_objects(list(map(_parsed, whole.to_pylist())), heading)
        else:
            found = _fields_of_array(whole, heading)
        for name, array, is_summed in found:
            if name not in seen and array.null_count < len(array) and not checks.is_long_text(name):
                seen.add(name)
                kept = array if len(array) == len(cells) else array.take(cells.rows)
                yield Unread(name, kept, cells.decimal_mark, is_summed)


def _holds_json(array: pa.Array) -> bool:
    """As the nested fields of a database's rows are saved in CSV."""
    return is_text(array.type) and bool(pc.any(pc.starts_with(array, '{"')).as_py())


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return None


def _fields_of_array(array: pa.Array, path: str) -> Iterator[tuple[str, pa.Array, bool]]:
    if pa.types.is_struct(array.type):
        for field, inner in zip(array.type, array.flatten(), strict=True):
            name = f"{path}.{field.name}"
            if (
                pa.types.is_nested(field.type)
                or pa.types.is_boolean(field.type)
                or rival_words.may_be_rival(name)
            ):
                yield from _fields_of_array(plain_array(inner), name)
    elif is_list(array.type):
        rows = pc.list_parent_indices(array).to_numpy()
        for name, items, _ in _fields_of_array(plain_array(array.flatten()), path):
            if rival_words.may_be_rival(name):
                yield name, _summed(name, items, rows, len(array)), True
    elif not pa.types.is_nested(array.type):
        yield path, array, False


def _fields_of_objects(values: list[Any], heading: str) -> Iterator[tuple[str, pa.Array, bool]]:
    leaves: dict[str, dict[bool, list[tuple[int, Any]]]] = defaultdict(lambda: {False: [], True: []})

    def walk(value: Any, path: str, row: int, depth: int, *, in_list: bool) -> None:
        if isinstance(value, dict):
            for key, item in value.items() if depth < _DEEPEST else ():
                walk(item, f"{path}.{key}", row, depth + 1, in_list=in_list)
        elif isinstance(value, list | tuple | np.ndarray):
            for item in value if depth < _DEEPEST else ():
                walk(item, path, row, depth + 1, in_list=True)
        elif value is not None:
            is_wanted = rival_words.may_be_rival(path) or (isinstance(value, bool) and not in_list)
            if is_wanted and (path in leaves or len(leaves) < _MOST_FIELDS):
                leaves[path][in_list].append((row, value))

    for row, value in enumerate(values):
        walk(value, heading, row, 0, in_list=False)
    for name, found in leaves.items():
        if found[True]:
            rows, items = zip(*found[True], *found[False], strict=True)
            yield name, _summed(name, to_arrow(list(items)), np.array(rows), len(values)), True
        else:
            yield name, to_arrow(list(map(dict(found[False]).get, range(len(values))))), False


def _summed(name: str, items: pa.Array, rows: Any, length: int) -> pa.Array:
    """Blank for a row with no number among its items."""
    values = Unread(name, items, ".").numbers
    is_known = ~np.isnan(values)
    sums = np.bincount(rows[is_known], values[is_known], length)
    return pa.array(sums, pa.float64(), mask=np.bincount(rows[is_known], minlength=length) == 0)
