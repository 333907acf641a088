"""Find the columns that give the unit of each row's money, and join what they say."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit.io.tables import numbers, units
from savings_kit.io.tables.table import Table, is_text, plain_array
from savings_kit.io.tables.units import Unit
from savings_kit.stats.arrays import Flags, Ints

_SAMPLED = 20  # filled cells, to tell a column of units


@dataclass(frozen=True)
class RowUnits:
    """The different units of some rows, and each row's place among them. None is one that makes no sense."""

    units: Sequence[Unit | None]
    index: Ints

    def make_no_sense(self) -> Flags:
        by_row: Flags = np.array([unit is None for unit in self.units], bool)[self.index]
        return by_row

    def joined(self, other: "RowUnits") -> "RowUnits":
        pairs, index = np.unique(self.index * len(other.units) + other.index, return_inverse=True)
        both = []
        for pair in pairs.tolist():
            ours, theirs = self.units[pair // len(other.units)], other.units[pair % len(other.units)]
            both.append(None if ours is None or theirs is None else units.joined(ours, theirs))
        return RowUnits(both, index)


def positions(table: Table, taken: Collection[int], parent: str, *, of_prices: bool) -> Iterator[int]:
    """A column is told by its values. One with a name like ``unit`` needs only one such value.

    `parent` is the path of the object that holds the amounts, if they are nested.
    """
    for position, path in enumerate(table.header):
        heading = path.removeprefix(f"{parent}.")
        if position in taken or not (of_prices or units.may_hold_units(heading)):
            continue
        if units.names_a_unit(heading):
            is_one = (
                of_prices or _is_currency_column(heading) or any(map(units.alone_in, _texts(table, position)))
            )
        elif of_prices and any(units.stated_in(text)[0].per for text in _texts(table, position)):
            is_one = True
        else:
            sample = _texts(table, position, _SAMPLED)
            is_one = bool(sample) and all(map(_is_surely_a_unit, sample))
        if is_one:
            yield position


def _is_currency_column(heading: str) -> bool:
    return bool(re.search(r"currency|ccy", heading, re.IGNORECASE))


def _is_surely_a_unit(text: str) -> bool:
    return units.alone_in(text).currency not in (None, "CREDITS ") or numbers.tidy(text) in ("cents", "¢")


def _texts(table: Table, position: int, most: int | None = None) -> list[str]:
    """The different texts of a column, or of its first filled cells."""
    column = plain_array(table.column(position))
    if not is_text(column.type):
        return []
    if most is not None:
        column = column.take(pc.indices_nonzero(pc.binary_length(column))[:most])
    texts = pc.utf8_slice_codeunits(column.drop_null().unique().cast(pa.large_string()), 0, 200).to_pylist()
    return [text for text in texts if numbers.tidy(text) not in numbers.UNKNOWN_WORDS]


def unit_of(text: str, heading: str, *, is_currency: bool, of_prices: bool) -> Unit | None:
    """What one cell of such a column says. A currency that we do not know keeps its code."""
    if numbers.tidy(text) in numbers.UNKNOWN_WORDS:
        return Unit()
    if of_prices and not units.names_a_unit(heading):  # a note
        unit = units.stated_in(text)[0]
        return unit if unit.per else units.alone_in(text)
    if of_prices and (unit := units.alone_in(f"per {text}")).per:  # "1K", "1000" or "token"
        is_plural = numbers.tidy(text) == "tokens"  # says what is counted, and not how many
        return Unit() if is_plural else unit
    if unit := units.alone_in(text):
        return unit
    if is_currency or _is_currency_column(heading) or re.fullmatch(r"[A-Z]{3}", text):
        unit = units.stated_in(text)[0]
        return unit if unit.currency else Unit(f"{text.strip().upper()} ")
    return None
