"""The unit of an amount of money, wherever a table states it. A stated unit is applied or refused."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from savings_kit import schema
from savings_kit.errors import InputError, SavingsKitError
from savings_kit.io.tables import column_words, numbers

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
