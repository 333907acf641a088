"""A saving as people quote it: ``38%``, ``30-65%``, ``up to 44%``, ``14x cheaper``, ``half the tokens``."""

import re
from dataclasses import dataclass
from decimal import Decimal

from savings_kit import checks, wording
from savings_kit.errors import ConfigurationError
from savings_kit.stats.arrays import ROUNDING

HALF_A_POINT = 0.005 + ROUNDING
_ROUGHLY = 0.1  # of the quoted figure
_NUMBER = r"(?:\d+,\d{1,2}(?!\d)|\d+(?:\.\d+)?|\.\d+)"
_UNIT = r"(?:%|per ?cent|x(?![a-z])|\u00d7|times|-?fold)"
_FIGURE = re.compile(
    rf"(?P<minus>-\s*)?(?:(?P<low>{_NUMBER})\s*(?P<low_unit>{_UNIT})?\s*(?:-|to|and)\s*)?"
    rf"(?P<number>{_NUMBER})\s*(?P<unit>{_UNIT})(?P<plus>\+)?"
)
_FRACTIONS = {
    r"\b(in |by )?hal(f|ves|ved?)\b( of)?": "about 50%",
    r"\b(a|one)[ -]third\b": "about 33%",
    r"\btwo[ -]thirds\b": "about 67%",
    r"\b(a|one)[ -]quarter\b": "about 25%",
}
_AT_EQUAL_QUALITY = re.compile(
    r",? (at|with) (equal|the same|no loss (of|in)) (quality|accuracy|pass rate)\.?$"
)
_BOUNDS = {
    "up to": "ceiling",
    "as much as": "ceiling",
    "at least": "floor",
    "more than": "floor",
    "over": "floor",
}
_ABOUT = {"about", "around", "roughly", "approx", "approximately", "nearly", "almost", "~", "≈"}
_A_FALL = {
    "cheaper",
    "less",
    "lower",
    "fewer",
    "off",
    "save",
    "saves",
    "saved",
    "saving",
    "savings",
    "reduction",
}
_A_FALL |= {"reduce", "reduces", "reduced", "cut", "cuts", "down", "drop", "decrease", "smaller"}
_FILLERS = {
    "in",
    "on",
    "of",
    "the",
    "a",
    "by",
    "between",
    "from",
    "your",
    "uses",
    "usage",
    "use",
    "llm",
    "api",
    "average",
}
_MONEY = {"cost", "costs", "cheaper", "spend", "price", "money"}
_STATISTICS = {  # the words that are left, and what they name
    "": None,
    "per success": "cost_per_success",
    "total": "total_cost",
    "bill": "total_cost",
    "total bill": "total_cost",
    "tokens": "tokens",
    "total tokens": "tokens",
    "input tokens": "input_tokens",
    "output tokens": "output_tokens",
    "time": "seconds",
    "latency": "seconds",
    "faster": "seconds",
}


@dataclass(frozen=True)
class Bill:
    """For a month."""

    spend: float
    fee: float
    currency: str | None = None  # where the amounts were typed with one


@dataclass(frozen=True)
class Quoted:
    """`figure` is in percent, or a factor where `is_factor`. It keeps the digits that were quoted."""

    figure: Decimal  # of a range, its low end
    is_factor: bool = False
    is_rough: bool = False
    statistic: str | None = None
    upper: Decimal | None = None  # of a range. It is infinite for "at least"
    is_ceiling: bool = False  # "up to"
    is_median: bool = False
    names_money: bool = False

    @property
    def saving(self) -> float:
        return 1 - 1 / float(self.figure) if self.is_factor else float(self.figure / 100)

    def __str__(self) -> str:
        figure = f"{self.figure:f}"
        if self.upper is not None:
            figure = f"{figure} to {self.upper:f}" if self.upper.is_finite() else f"at least {figure}"
        opening = "up to " if self.is_ceiling else "about " if self.is_rough else ""
        return f"{opening}{figure}{'x' if self.is_factor else '%'}"

    def in_its_units(self, saving: float) -> float:
        if not self.is_factor:
            return 100 * saving
        return 1 / (1 - saving) if saving < 1 else float("inf")

    def is_near(self, saving: float) -> bool:
        """Near enough for "about", with no interval to go by."""
        return self.matches(saving) or abs(self.in_its_units(saving) / float(self.figure) - 1) <= _ROUGHLY

    def matches(self, saving: float) -> bool:
        """Inside its range, within half a point, or cut off after its last digit. Half a point is a lot of a large
        factor, so that must be within 5% too."""
        figure, ours = float(self.figure), self.in_its_units(saving)
        last_digit = 10.0 ** min(int(self.figure.as_tuple().exponent), 0)
        is_near = abs(saving - self.saving) <= HALF_A_POINT and (
            not self.is_factor or abs(ours / figure - 1) <= 0.05
        )
        return saving > 0 and (
            is_near or figure <= ours < float(self.upper or figure) + last_digit - ROUNDING
        )


def read(claim: object, claim_of: str | None) -> Quoted | None:
    if claim is None:
        if claim_of:
            raise ConfigurationError("claim_of needs a claim. Give the quoted saving with claim= or --claim.")
        return None
    if not isinstance(claim, str) or ("%" not in claim and checks.parse_fraction(claim) is not None):
        percent = wording.level(checks.fraction("claim", claim, one=True)).removesuffix("%")
        return Quoted(Decimal(percent), statistic=claim_of)
    text, bound = _tidied(claim)
    if not (found := _FIGURE.search(text)):
        raise _not_understood(claim)
    words = re.findall(r"[^\W\d_]+|[^\s.,()]", f"{text[: found.start()]} {text[found.end() :]}")
    is_factor = _is_factor(found["unit"])
    _refuse_two_meanings(claim, text[found.end() :], words, is_factor=is_factor)
    figure, upper = _figures(claim, found, is_factor=is_factor)
    return Quoted(
        figure,
        is_factor,
        is_rough=bool(_ABOUT & set(words)),
        statistic=_statistic(claim, words, claim_of),
        upper=Decimal("Infinity") if bound == "floor" or found["plus"] else upper,
        is_ceiling=bound == "ceiling" and upper is None,
        is_median="median" in words,
        names_money=bool(_MONEY & set(words)),
    )


def _tidied(claim: str) -> tuple[str, str]:
    """With plain dashes and fractions as figures; and whether it is a "ceiling" or a "floor"."""
    text = _AT_EQUAL_QUALITY.sub("", " ".join(re.sub("[\u2012-\u2014\u2212]", "-", claim.lower()).split()))
    for pattern, figure in _FRACTIONS.items():
        text = re.sub(pattern, figure, text)
    for words, bound in _BOUNDS.items():
        if re.search(rf"\b{words}\b", text):
            return text.replace(words, " ", 1), bound
    return text, ""


def _is_factor(unit: str) -> bool:
    return not unit.startswith(("%", "per"))


def _not_understood(claim: str) -> ConfigurationError:
    return ConfigurationError(
        "claim must be one saving, such as 30%, 30-65%, 'up to 44%', half, 14x or '33% fewer input tokens', not "
        f"{checks.listing([claim])}."
    )


def _refuse_two_meanings(claim: str, after: str, words: list[str], *, is_factor: bool) -> None:
    if "faster" in words and not is_factor:
        raise ConfigurationError(
            f"The claim {checks.listing([claim])} can mean more speed or less time, which differ. Write it as a "
            "factor, such as '1.3x faster', or as '30% less time'."
        )
    is_share = after.strip().startswith(("of ", "the ")) and not re.search("hal[fv]", claim.lower())
    if is_share and not (_A_FALL | {"total"}) & set(words):
        raise ConfigurationError(
            f"The claim {checks.listing([claim])} can mean what is saved or what is left. Write the saving, as in "
            "'70% less'."
        )


def _figures(claim: str, found: re.Match[str], *, is_factor: bool) -> tuple[Decimal, Decimal | None]:
    """The figure; or the ends of a range."""
    ends = [Decimal(found[name].replace(",", ".")) for name in ("low", "number") if found[name]]
    if (found["minus"] and is_factor) or _is_factor(found["low_unit"] or found["unit"]) != is_factor:
        raise _not_understood(claim)
    if not all(end > 1 if is_factor else 0 < end <= 100 for end in ends):
        limits = "above 1x" if is_factor else "above 0% and at most 100%"
        raise ConfigurationError(f"claim must be {limits}, not {checks.listing([claim])}.")
    return min(ends), max(ends) if len(ends) > 1 else None


def _statistic(claim: str, words: list[str], claim_of: str | None) -> str | None:
    """Every word must be known: one that is not, such as "more", may turn the meaning round."""
    known = _ABOUT | _A_FALL | _FILLERS | _MONEY | {"median"}
    left = " ".join("tokens" if word == "token" else word for word in words if word not in known)
    if left not in _STATISTICS:
        raise _not_understood(claim)
    named = _STATISTICS[left]
    if named and _MONEY & set(words) and named not in ("cost_per_success", "total_cost"):
        raise _not_understood(claim)  # the cost of the input tokens is neither of the two
    if named and claim_of not in (None, named):
        raise ConfigurationError(f"The claim speaks of {left}, and claim_of is {claim_of!r}. Leave one out.")
    if "median" in words and (claim_of or named) not in (None, "tokens"):
        raise ConfigurationError("A median can be checked for cost or for all tokens, and for nothing else.")
    return claim_of or named
