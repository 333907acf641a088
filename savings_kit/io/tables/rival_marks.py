"""What an unread column says of how each run went: a grade from 0 to 1, or the mark of an error."""

import re

import numpy as np

from savings_kit.io.tables import numbers, rival_words
from savings_kit.io.tables.unread import Unread
from savings_kit.stats.arrays import Floats

_YES = (
    "true t yes y pass passed success succeeded successful correct resolved solved ok okay wahr vrai verdadero ja oui "
    "si sí ✓ ✔ ✅ 👍 c good great excellent perfect accept accepted approved valid right positive up thumbs_up win"
)
_NO = (
    "false f no n fail failed failure incorrect unresolved unsolved falsch faux falso nein non ✗ ✘ ❌ 👎 i bad poor "
    "terrible reject rejected invalid wrong negative down thumbs_down loss"
)
_YES_OR_NO = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)
_RATINGS = (
    _YES_OR_NO
    | dict.fromkeys(["partial", "partially_correct", "fair", "acceptable", "neutral", "mixed", "tie"], 0.5)
    | dict.fromkeys(["error", "errored", "timeout"], 0.0)
)
_NO_ERROR = {*numbers.UNKNOWN_WORDS, "false", "f", "no", "n", "ok", "success", "no_error", "nil", "[]", "{}"}
_ENDED_WELL = {
    *_NO_ERROR,
    *_YES_OR_NO,  # a status that gives the grade tells of no error
    *("done", "complete", "completed", "finished", "submitted", "submit", "stop", "stopped", "end", "ended"),
    *(
        "end_turn",
        "stop_sequence",
        "eos",
        "tool_use",
        "tool_calls",
        "function_call",
        "normal",
        "exited",
        "cached",
    ),
    *("final_answer", "graded", "scored", "closed", "active", "unset"),
}
_TOPS = (1, 5, 10, 100)  # of the usual scales


def _word(text: str) -> str:
    return re.sub(r"[\s-]+(?=\w)", "_", text.rstrip(".!\ufe0f"))


def grade_in(column: Unread) -> Floats:
    """As it is written, and so not yet turned round. A score is a share of the smallest usual scale that holds it."""
    values = _numbers_or_words(column, _RATINGS)
    if np.isnan(values).all():
        return values
    least, most = min(float(np.nanmin(values)), 0.0), float(np.nanmax(values))
    top = next((top for top in _TOPS if most <= top), most)
    scaled: Floats = (values - least) / (top - least)
    return scaled


def flag_in(column: Unread) -> Floats | None:
    """Yes or no, or a number from 0 to 1."""
    if column.holds_text and not (
        column.spelled or _YES_OR_NO.keys() & set(map(numbers.tidy, column.sample))
    ):
        return None
    values = _numbers_or_words(column, _YES_OR_NO)
    return None if ((values < 0) | (values > 1)).any() else values


def _numbers_or_words(column: Unread, meanings: dict[str, float]) -> Floats:
    if not np.isnan(column.numbers).all() and not column.holds_text:
        return column.numbers
    return column.by_text(lambda text: meanings.get(_word(text), column.number_in(text)))


def errors_in(column: Unread) -> Floats | None:
    """1 where it is filled or true. None for a column of amounts, such as counts of errors or a time limit."""
    values = column.numbers
    if not np.isnan(values).all():
        known = values[~np.isnan(values)]
        is_flag = np.isin(known, (0, 1)).all() and not rival_words.names_a_count(column.name)
        is_code = (
            (known == 0) | ((known >= 400) & (known < 600))
        ).all() and "time" not in column.name.lower()
        has_messages = column.holds_text and _filled(column)[np.isnan(values)].any()
        if not (is_flag or is_code or has_messages):
            return None
    return _filled(column)


def _filled(column: Unread) -> Floats:
    return column.by_text(lambda text: _word(text) not in _NO_ERROR and column.number_in(text) != 0)


def bad_statuses_in(column: Unread) -> Floats:
    """1 for anything but a harmless word, an exit code of 0, or an HTTP code of success."""

    def is_bad(text: str) -> bool:
        code = column.number_in(text.removesuffix(" ok"))
        return not (_word(text) in _ENDED_WELL or code == 0 or 200 <= code < 300)

    return column.by_text(is_bad)
