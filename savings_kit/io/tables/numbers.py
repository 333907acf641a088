"""Numbers as people write them: currency signs, thousands marks and decimal commas."""

import re
import unicodedata
from dataclasses import dataclass

from savings_kit import schema

UNKNOWN_WORDS = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "<na>", "none", "null", "unknown"})

_CURRENCIES = {
    "usd": "$",
    "us$": "$",
    "$": "$",
    "eur": "€",
    "€": "€",
    "gbp": "£",
    "£": "£",
    "¥": "¥",
    "₹": "₹",
    "inr": "₹",
    **{
        code: f"{code.upper()} "
        for code in ("chf", "jpy", "cny", "cad", "aud", "sek", "nok", "dkk", "pln", "brl", "krw")
    },
}
CURRENCY_WORDS = frozenset(filter(str.isalpha, _CURRENCIES))
_UNIT = "|".join(map(re.escape, _CURRENCIES))
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?)\s*(?P<before>{_UNIT})?\s*(?P<inner>-?)(?P<digits>[\d.,' ]*\d[.,]?)"
    rf"(?P<exponent>e[-+]?\d+)?\s*(?P<after>{_UNIT})?"
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WELL_FORMED = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}' ]\d{{3}})+)([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Spelled:
    sign: str
    digits: str
    exponent: str
    currency: str | None

    @property
    def is_ambiguous(self) -> bool:
        """``1,234`` is a thousand times ``1,234``."""
        return not self.exponent and _EITHER.fullmatch(self.digits) is not None

    @property
    def decimal_mark(self) -> str | None:
        """The mark that this spelling proves, if it proves one."""
        fits = [mark for mark, form in _WELL_FORMED.items() if form.fullmatch(self.digits)]
        return fits[0] if len(fits) == 1 else None

    def value(self, mark: str) -> float | None:
        if not _WELL_FORMED[mark].fullmatch(self.digits):
            return None
        return float(self.sign + re.sub(rf"[^\d{mark}]", "", self.digits).replace(",", ".") + self.exponent)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower().replace("\u2212", "-").replace("\u2019", "'")


def comparable(value: object) -> str:
    """One spelling for what a person takes to be the same label: ``Good`` and ``good``, or ``5`` and ``5.0``."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", tidy(str(value)))


def spell(text: str) -> Spelled | None:
    match = _NUMBER.fullmatch(tidy(text))
    if match is None:
        return None
    sign = "-" if "-" in match["sign"] + match["inner"] else ""
    currency = _CURRENCIES.get(match["before"] or match["after"] or "")
    return Spelled(sign, match["digits"].strip(), match["exponent"] or "", currency)


def currency_in(header: str) -> str | None:
    """The currency that a column's name states, as in ``Cost (EUR)``."""
    words = [*schema.plain_name(header).split("_"), *re.findall(r"[^\w\s]", header)]
    return next((_CURRENCIES[word] for word in words if word in _CURRENCIES), None)


def currency_named(text: str) -> str:
    """The sign that we print for a currency's code or sign. One that has none here keeps its code."""
    return currency_in(text) or f"{text.strip().upper()} "


def currency_code(sign: str) -> str:
    return {"$": "USD", "€": "EUR", "£": "GBP", "₹": "INR"}.get(sign, sign.strip())


def agree(currency: str, other: str) -> bool:
    """A sign may stand for the code beside it."""
    shared = {"$": ("CAD ", "AUD ", "NZD ", "SGD ", "HKD ", "MXN "), "¥": ("JPY ", "CNY ")}
    return currency == other or other in shared.get(currency, ()) or currency in shared.get(other, ())
