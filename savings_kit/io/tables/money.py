"""Cells to amounts of money, in one currency and one unit, by all that a table says of those."""

import numpy as np
import pyarrow as pa

from savings_kit.errors import InputError
from savings_kit.io.tables import nested, numbers, unit_columns, units
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.unit_columns import RowUnits
from savings_kit.io.tables.units import Unit
from savings_kit.schema import MAX_AMOUNT
from savings_kit.stats.arrays import Flags, Floats

_LEAST_AMOUNT = 1e-100  # other than 0; a ratio to less would overflow
_ONE_CURRENCY_OR_NONE = (
    "Convert them to one currency; or, if the column is not about the costs, leave it out with "
    "--column currency="
)
_UNIT_COLUMN = "unit of money "


def read_amounts(cells: Cells, name: str, *, per_tokens: float | None = None) -> Floats:
    """Money, in whole units of `cells.currency`: NaN where unknown. A price is for `per_tokens` tokens.

    Read it before any count, since it shows the table's decimal mark.
    """
    values = cells.values(name, whole=False)
    has_amount = ~np.isnan(values)
    by_row = _units(cells, name, has_amount, of_prices=per_tokens is not None)
    stated = [unit or Unit() for unit in by_row.units]
    is_rate = np.array([bool(unit.per) and not (per_tokens and unit.is_per_token) for unit in stated], bool)
    if is_rate.any():
        wanted = "a price for tokens" if per_tokens else "what was spent"
        cells.refuse(
            name,
            has_amount & is_rate[by_row.index],
            f"is a rate, by its stated unit, and not {wanted}. Convert it.",
        )
    if any(unit.parts or unit.per for unit in stated):
        sizes = np.array([(unit.parts or 1) * (unit.per or per_tokens or 1) for unit in stated])
        values = values * (per_tokens or 1) / sizes[by_row.index]
    cells.refuse(
        name,
        np.isfinite(values) & ((values > MAX_AMOUNT) | ((values > 0) & (values < _LEAST_AMOUNT))),
        f"is outside the limits for an amount, {_LEAST_AMOUNT:g} to {MAX_AMOUNT:g}. Correct it.",
    )
    cells.refuse(name, np.isinf(values), "is not a finite amount. Correct it, or leave it blank if unknown.")
    cells.refuse(name, values < 0, "is negative. Correct it, or leave it blank if it is unknown.")
    return values + 0.0


def _units(cells: Cells, name: str, has_amount: Flags, *, of_prices: bool) -> RowUnits:
    """Each row's unit, from all that states one. Sets `cells.currency`."""
    by_row = RowUnits([_unit_of_column(cells, name)], np.zeros(len(cells), int))
    columns = _unit_columns(cells, name, of_prices=of_prices)
    can_leave_out = columns and "currency" in cells.schema.names
    cure = _ONE_CURRENCY_OR_NONE if can_leave_out else "Convert them to one currency"
    for column in columns:
        by_row = by_row.joined(_units_in(cells, column, has_amount, of_prices=of_prices))
        problem = f"is not the unit that is stated elsewhere for {cells.heading(name)!r}. {cure}."
        cells.refuse(column, has_amount & by_row.make_no_sense(), problem)
    signs = [unit.currency if unit else None for unit in by_row.units]
    is_stated = has_amount & np.array([bool(sign) for sign in signs], bool)[by_row.index]
    if is_stated.any():
        cells.currency = cells.currency or signs[by_row.index[is_stated.argmax()]]
        is_other = np.array([(sign or "$") != cells.currency for sign in signs])[by_row.index]
        problem = f"is not {numbers.currency_code(cells.currency or '$')}, as other costs are. {cure}."
        cells.refuse([name, *columns][-1], has_amount & is_other, problem)
    elif not has_amount.any():
        cells.currency = cells.currency or next(filter(None, signs), None)
    cells.has_amounts |= bool(has_amount.any())
    for column in columns:
        if column.startswith(_UNIT_COLUMN):
            cells.drop(column)
    return by_row


def _units_in(cells: Cells, column: str, has_amount: Flags, *, of_prices: bool) -> RowUnits:
    texts, index = cells.distinct(column)
    heading, is_currency = cells.heading(column), column == "currency"
    said = [
        unit_columns.unit_of(text, heading, is_currency=is_currency, of_prices=of_prices) for text in texts
    ]
    by_row = RowUnits(said, index)
    problem = "is no unit that we know. Write one like USD, cents or per 1K tokens."
    cells.refuse(column, has_amount & by_row.make_no_sense(), problem)
    if any(unit and unit.parts for unit in said):  # kept as a label, it must not be applied again
        codes = [numbers.currency_code(unit.currency or "$") if unit else None for unit in said]
        cells.rewrite(column, pa.array(codes, pa.large_string()).take(index))
    return by_row


def _unit_of_column(cells: Cells, name: str) -> Unit:
    """What its heading, the signs in its cells and the table's titles say."""
    unit = units.stated_in(cells.heading(name))[0]
    others = units.in_titles(cells.table.preamble)
    if sign := cells.signs.get(name):
        others.append((sign.strip(), Unit(sign, parts=1, is_bare_sign=True)))
    for text, other in others:
        both = units.joined(unit, other)
        if both is None:
            raise InputError(
                f"{cells.table.source}, column {cells.heading(name)!r}: its name, its cells or a title give it "
                f"another unit than {text!r}. Convert the costs to one currency and one unit."
            )
        unit = both
    return unit


def _unit_columns(cells: Cells, name: str, *, of_prices: bool) -> list[str]:
    """Takes them. A user who has named the column of currencies, or said that there is none, has settled it."""
    found = ["currency"] if "currency" in cells else []
    if "currency" in cells.columns:
        return found
    if parent := cells.heading(name).rpartition(".")[0]:
        cells.table = nested.with_paths(cells.table, [f"{parent}.currency", f"{parent}.unit"])
    taken = {position: ours for ours, position in cells.positions.items()}
    roles = [position for position, ours in taken.items() if ours in cells.schema.names]
    for position in unit_columns.positions(cells.table, roles, parent, of_prices=of_prices):
        found.append(taken.get(position, f"{_UNIT_COLUMN}{position}"))
        if position not in taken:
            cells.take(found[-1], position)
    return found
