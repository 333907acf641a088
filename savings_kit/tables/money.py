"""Cells to amounts of money, in one currency and one unit, by all that a table says of those."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import schema
from savings_kit.errors import InputError, SavingsKitError
from savings_kit.schema import MAX_AMOUNT
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.tables import column_words, numbers
from savings_kit.tables.cells import Cells
from savings_kit.tables.table import Table, is_text, plain_array, with_paths

_THOUSANDS = {"k": 1e3, "thousand": 1e3, "thousands": 1e3, "million": 1e6, "millions": 1e6}
_PARTS = {
    **dict.fromkeys(["¢", "cent", "cents", "ct", "pence"], 1e2),
    **dict.fromkeys(["milli", "mills"], 1e3),
    **dict.fromkeys(["millicent", "millicents"], 1e5),
    **dict.fromkeys(["micro", "micros", "microdollars", "microusd"], 1e6),
    "microcents": 1e8,
    **dict.fromkeys(["nano", "nanos", "nanodollars", "nanousd"], 1e9),
    **{word: 1 / size for word, size in _THOUSANDS.items()},
}
_OTHER_CURRENCIES = {"pence": "£", "credit": "CREDITS ", "credits": "CREDITS "}
_SHARED_SIGNS = {
    "$": ("CAD ", "AUD ", "NZD ", "SGD ", "HKD ", "MXN ", "TWD "),
    "¥": ("JPY ", "CNY "),
}
_SIZES = {**_THOUSANDS, "m": 1e6, "mm": 1e6, "": 1.0}
_PER = re.compile(
    r"(?:\bper\b|/)? ?(?<![a-z\d])(?P<number>\d+(?:[, ]\d{3})*)? ?(?P<size>thousand|million|k|mm?)? ?"
    r"(?P<of>tok(?:ens?)?|runs|requests|calls|tasks|cases)?(?![a-z\d])"
)
_FILLERS = {"in", "of", "us", "cost", "costs", "price", "prices"}
_UNIT_NAMES = {"unit", "units", "uom", "currency", "ccy", "denomination", "per"}
_ABOUT_UNITS = {"cost", "price", "pricing", "spend", "amount", "billing", "billed", "code", "usage", "tokens"}
_TITLE = re.compile(r"\W*(?:all )?(?:costs?|prices?|amounts?) (?:are )?(.{1,60})", re.IGNORECASE)


@dataclass(frozen=True)
class Unit:
    """What one heading, cell or title says. None is what it leaves unsaid."""

    currency: str | None = None
    parts: float | None = None  # of these in one of the currency: 100 for cents
    per: float | None = None  # how many things the amount is for
    is_per_token: bool = False
    is_bare_sign: bool = False  # "$" may stand for any dollar, and "USD" may not

    def __bool__(self) -> bool:
        return self != Unit()


def stated_in(text: str) -> tuple[Unit, list[str]]:
    """The unit in a text such as ``Input (EUR per 1K tokens)``, and its other words."""
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text)
    plain = re.sub(r"(?<=[$€£¥])\s*'?000s?\b", " thousands", numbers.tidy(plain))
    per, is_per_token, plain = _per(plain)
    currencies, parts, others = [], None, []
    for word in re.findall(r"[a-z]{1,2}\$|\w+|[^\w\s]", plain):
        pieces = [word] if _currency(word) else re.findall(r"\w+|\W", word)
        for piece in pieces:
            if piece in _PARTS:
                parts = (parts or 1) * _PARTS[piece]
            if currency := _currency(piece):
                currencies.append((piece in ("$", "¥", "dollar", "dollars"), currency))
            elif piece.isalnum() and piece not in _PARTS and piece not in _FILLERS:
                others.append(piece)
    if parts and parts < 1 and others and not currencies and not re.search(r"thousands|millions", plain):
        parts = None  # as in cost_at_k
    is_bare_sign, currency = min(currencies, key=lambda found: found[0], default=(False, None))
    return Unit(currency, parts, per, is_per_token, is_bare_sign), others


def _currency(word: str) -> str | None:
    is_sign = len(word) == 1 and word != "¢" and unicodedata.category(word) == "Sc"
    return numbers.CURRENCIES.get(word) or _OTHER_CURRENCIES.get(word) or (word if is_sign else None)


def _per(text: str) -> tuple[float | None, bool, str]:
    """How many things an amount is for, whether they are tokens, and the text without that."""
    for match in _PER.finditer(text):
        says_per = match[0].startswith(("per", "/"))
        has_size, has_things = bool(match["number"] or match["size"]), bool(match["of"])
        if says_per + has_size + has_things >= 2:
            count = float(re.sub(r"\D", "", match["number"] or "1")) * _SIZES[match["size"] or ""]
            is_per_token = (match["of"] or "tok").startswith("tok")
            return count or None, is_per_token, f"{text[: match.start()]} {text[match.end() :]}"
    return None, False, text


def alone_in(text: str) -> Unit:
    """The unit, if the text says nothing else."""
    if len(text) > 60:
        return Unit()
    unit, others = stated_in(text)
    return Unit() if others else unit


def in_titles(lines: Iterable[str]) -> list[tuple[str, Unit]]:
    """From lines above the header, such as ``All costs in EUR``."""
    matches = filter(None, map(_TITLE.fullmatch, lines))
    return [(match[0], unit) for match in matches if (unit := alone_in(match[1]))]


def names_a_unit(heading: str) -> bool:
    found = column_words.words(heading)
    return bool(found & _UNIT_NAMES) and found <= _UNIT_NAMES | _ABOUT_UNITS


def may_hold_units(heading: str) -> bool:
    """A longer name, such as ``customer_currency``, says that it is about something else."""
    return names_a_unit(heading) or "_" not in schema.plain_name(heading)


def joined(first: Unit, second: Unit) -> Unit | None:
    """What two statements about one amount say together. None if they disagree."""
    if first.is_bare_sign or not first.currency:
        vague, exact = (first, second) if second.currency else (second, first)
    else:
        vague, exact = second, first
    shared = _SHARED_SIGNS.get(vague.currency or "", ()) if vague.is_bare_sign else ()
    if vague.currency not in (None, exact.currency) and exact.currency not in shared:
        return None
    if len({first.parts, second.parts} - {None}) > 1 or len({first.per, second.per} - {None}) > 1:
        return None
    return Unit(
        exact.currency,
        first.parts or second.parts,
        first.per or second.per,
        first.is_per_token or second.is_per_token,
        exact.is_bare_sign,
    )


def one_currency(stated: Sequence[str | None], error: type[SavingsKitError] = InputError) -> str | None:
    """Of several sources that each have costs. One that states none is in dollars, as it would be printed."""
    if len({currency or "$" for currency in stated}) > 1:
        codes = sorted({numbers.currency_code(each) if each else "no stated currency" for each in stated})
        raise error(
            f"Some costs are in {' and some in '.join(codes)}. Convert them to one currency, and state it in "
            "every file."
        )
    return next(filter(None, stated), None)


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
            both.append(None if ours is None or theirs is None else joined(ours, theirs))
        return RowUnits(both, index)


def positions(table: Table, taken: Collection[int], parent: str, *, of_prices: bool) -> Iterator[int]:
    """A column is told by its values. One with a name like ``unit`` needs only one such value.

    `parent` is the path of the object that holds the amounts, if they are nested.
    """
    for position, path in enumerate(table.header):
        heading = path.removeprefix(f"{parent}.")
        if position in taken or not (of_prices or may_hold_units(heading)):
            continue
        if names_a_unit(heading):
            is_one = of_prices or _is_currency_column(heading) or any(map(alone_in, _texts(table, position)))
        elif of_prices and any(stated_in(text)[0].per for text in _texts(table, position)):
            is_one = True
        else:
            sample = _texts(table, position, _SAMPLED)
            is_one = bool(sample) and all(map(_is_surely_a_unit, sample))
        if is_one:
            yield position


def _is_currency_column(heading: str) -> bool:
    return bool(re.search(r"currency|ccy", heading, re.IGNORECASE))


def _is_surely_a_unit(text: str) -> bool:
    return alone_in(text).currency not in (None, "CREDITS ") or numbers.tidy(text) in ("cents", "¢")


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
    if of_prices and not names_a_unit(heading):  # a note
        unit = stated_in(text)[0]
        return unit if unit.per else alone_in(text)
    if of_prices and (unit := alone_in(f"per {text}")).per:  # "1K", "1000" or "token"
        is_plural = numbers.tidy(text) == "tokens"  # says what is counted, and not how many
        return Unit() if is_plural else unit
    if unit := alone_in(text):
        return unit
    if is_currency or _is_currency_column(heading) or re.fullmatch(r"[A-Z]{3}", text):
        unit = stated_in(text)[0]
        return unit if unit.currency else Unit(f"{text.strip().upper()} ")
    return None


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
    said = [unit_of(text, heading, is_currency=is_currency, of_prices=of_prices) for text in texts]
    by_row = RowUnits(said, index)
    problem = "is no unit that we know. Write one like USD, cents or per 1K tokens."
    cells.refuse(column, has_amount & by_row.make_no_sense(), problem)
    if any(unit and unit.parts for unit in said):  # kept as a label, it must not be applied again
        codes = [numbers.currency_code(unit.currency or "$") if unit else None for unit in said]
        cells.rewrite(column, pa.array(codes, pa.large_string()).take(index))
    return by_row


def _unit_of_column(cells: Cells, name: str) -> Unit:
    """What its heading, the signs in its cells and the table's titles say."""
    unit = stated_in(cells.heading(name))[0]
    others = in_titles(cells.table.preamble)
    if sign := cells.signs.get(name):
        others.append((sign.strip(), Unit(sign, parts=1, is_bare_sign=True)))
    for text, other in others:
        both = joined(unit, other)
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
        cells.table = with_paths(cells.table, [f"{parent}.currency", f"{parent}.unit"])
    taken = {position: ours for ours, position in cells.positions.items()}
    roles = [position for position, ours in taken.items() if ours in cells.schema.names]
    for position in positions(cells.table, roles, parent, of_prices=of_prices):
        found.append(taken.get(position, f"{_UNIT_COLUMN}{position}"))
        if position not in taken:
            cells.take(found[-1], position)
    return found
