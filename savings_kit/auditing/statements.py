"""What an export's keys and values mean, in whichever words and digits its writer chose."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from savings_kit import schema
from savings_kit.io.tables import numbers
from savings_kit.reasons import REASONS, SAVING

Meaning = frozenset[str]  # a key's words, in our vocabulary and in no order

_PHRASES = {
    r"per_(successful_run|successful|pass|passed_run)(?=_|$)": "per_success",
    r"success_rate|accuracy": "pass_rate",
    r"cost_total|total_spend|total_billed_cost": "total_cost",
    r"cache_creation": "cache_write",
    r"confidence_interval": "interval",
}
_WORDS = {
    "change": "delta diff difference changes",
    "low": "lo lower lb",
    "high": "hi upper ub",
    "relative": "rel",
    "passes": "passed successes",
    "baseline": "control",
    "variant": "treatment candidate",
    "percent": "pct points pp",
    "": "value estimate point ci ci95 95 interval bound usd billed arm arms result results summary stats n num "
    "count absolute abs in of",
}
_OUR_WORD = {other: ours for ours, others in _WORDS.items() for other in others.split()}
_FIGURE = r"[-+]?[$€£]?-?(?:\d[\d,]*\.?\d*|\.\d+)(?:e[-+]?\d+)?\s*(?:%|points?|pp)?"
_WITH_INTERVAL = re.compile(
    rf"(?:({_FIGURE})\s*(?=[\[(]))?[\[(]?\s*(?:\d+% (?:ci|interval):? )?"
    rf"({_FIGURE})\s*(?:,\s|;| to |\.\.|,(?=[-+]|\d+\.))\s*({_FIGURE})\s*[\])]?"
)
_PERCENT = re.compile(r"\s*(%|(percentage )?points?|pp)$")
_NOES = (*REASONS.keys() - {SAVING}, "false", "none", "inconclusive", "0")


@dataclass(frozen=True)
class Printed:
    """A number as it was written. `unit` is the worth of its last digit."""

    value: float
    unit: float
    is_percent: bool

    @property
    def digits(self) -> int:
        return math.floor(math.log10(abs(self.value) / self.unit) + 1e-9) + 1 if self.value else 1


def meaning(key: str, arms: Mapping[str, str]) -> Meaning:
    """`arms` maps each role to its arm's name, which a key may use in its place."""
    text = key.partition("#")[0].replace(".", "_")
    for role, name in sorted(arms.items(), key=lambda pair: -len(pair[1])):
        if not re.search("baseline|variant", text) and (word := schema.plain_name(name)):
            text = re.sub(rf"^(arms?_)?{re.escape(word)}_", role + "_", text)
    for phrase, ours in _PHRASES.items():
        text = re.sub(phrase, ours, text)
    return frozenset(_OUR_WORD.get(word, word) for word in text.split("_")) - {""}


def with_ends_apart(stated: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The stated values, with an interval that was written as one value turned into its parts."""
    for key, value in stated.items():
        if isinstance(value, list) and len(value) == 2 and all(map(printed, value)):
            yield from zip((f"{key}.low", f"{key}.high"), value, strict=True)
        elif isinstance(value, str) and (match := _WITH_INTERVAL.fullmatch(numbers.tidy(value))):
            parts = zip((key, f"{key}.low", f"{key}.high"), match.groups(), strict=True)
            yield from ((name, part) for name, part in parts if part)
        else:
            yield key, value


def printed(value: Any) -> Printed | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    text, is_percent = _PERCENT.subn("", numbers.tidy(str(value)))
    spelled = numbers.spell(text)
    if spelled is None:
        return None
    mark = spelled.decimal_mark or "."
    number = spelled.value(mark)
    if number is None or not math.isfinite(number):
        return None
    decimals = len(spelled.digits.partition(mark)[2])
    unit = float(Decimal(f"1{spelled.exponent}").scaleb(-decimals)) if number else 10.0**-decimals
    return Printed(number, unit, bool(is_percent))


def is_blank(value: Any) -> bool:
    words = {*numbers.UNKNOWN_WORDS, "inf", "-inf", "infinity", "-infinity", "undefined", "unbounded"}
    return value is None or numbers.tidy(str(value)) in words


def says_saving(value: Any) -> bool | None:
    words = schema.plain_name(str(value))
    if words in _NOES or re.match(r"not?(_|$)", words):
        return False
    return True if words in ("true", "yes", "1", "saving") or words.startswith(SAVING) else None
