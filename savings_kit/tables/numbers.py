"""Numbers as people write them: currency signs, thousands marks and decimal commas."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from savings_kit import schema
from savings_kit.stats.intervals import Floats

UNKNOWN_WORDS = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "<na>", "none", "null", "unknown"})
_YES = "true t yes y pass passed success correct resolved ok 1 1.0 1.00 1,0 1,00 wahr vrai verdadero ✓ ✔ ✅"
_NO = "false f no n fail failed failure incorrect unresolved 0 0.0 0.00 0,0 0,00 falsch faux falso ✗ ✘ ❌"
PASS_WORDS = dict.fromkeys(_YES.split(), 1) | dict.fromkeys(_NO.split(), 0)

_CODES = (
    "chf jpy cny cad aud sek nok dkk pln brl krw nzd sgd hkd mxn twd zar czk huf ils thb idr myr vnd uah aed"
)
CURRENCIES = {  # each spelling, and what we print for it
    **dict.fromkeys(["usd", "us$", "$", "dollar", "dollars"], "$"),
    **dict.fromkeys(["eur", "€", "euro", "euros"], "€"),
    **dict.fromkeys(["gbp", "£"], "£"),
    **dict.fromkeys(["inr", "₹"], "₹"),
    **{sign: sign for sign in "¥₩₽₺₪"},
    **{code: f"{code.upper()} " for code in _CODES.split()},
    **{f"{land}$": f"{land.upper()}D " for land in ("ca", "au", "nz", "hk")},
    "c$": "CAD ",
    "a$": "AUD ",
    "s$": "SGD ",
    "r$": "BRL ",
    "mx$": "MXN ",
    "nt$": "TWD ",
    "yen": "JPY ",
    **dict.fromkeys(["yuan", "rmb"], "CNY "),
}
CURRENCY_WORDS = frozenset(filter(str.isalpha, CURRENCIES))
_FEWEST_AMOUNTS = 5  # different ones, for a match with their sum or mean to be no chance
_UNIT = "|".join(map(re.escape, CURRENCIES))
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
    currency = CURRENCIES.get(match["before"] or match["after"] or "")
    return Spelled(sign, match["digits"].strip(), match["exponent"] or "", currency)


def currency_in(header: str) -> str | None:
    """The currency that a column's name states, as in ``Cost (EUR)``."""
    words = [*schema.plain_name(header).split("_"), *re.findall(r"[^\w\s]", header)]
    return next((CURRENCIES[word] for word in words if word in CURRENCIES), None)


def currency_named(text: str) -> str:
    """The sign that we print for a currency's code or sign. One that has none here keeps its code."""
    return currency_in(text) or f"{text.strip().upper()} "


def currency_code(sign: str) -> str:
    return {"$": "USD", "€": "EUR", "£": "GBP", "₹": "INR"}.get(sign, sign.strip())


def last_digit(values: Iterable[float]) -> float:
    """The size of the last place that these numbers were written to: 0.01 for 1.25."""
    places = max(len(f"{value:.9f}".rstrip("0").partition(".")[2]) for value in values)
    return float(10.0**-places)


def are_varied(amounts: Floats) -> bool:
    return len(np.unique(amounts)) >= _FEWEST_AMOUNTS


def is_sum(amount: float, parts: Floats) -> bool:
    """Within what rounding the parts and their sum would explain, and within 1%."""
    rounding = last_digit([amount]) / 2 + last_digit(parts[:100]) * len(parts) ** 0.5
    return bool(abs(amount - parts.sum()) < min(rounding, 0.01 * amount))
