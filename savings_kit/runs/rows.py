"""Which rows of a table are the runs that were asked for, and which further columns label them."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from savings_kit import checks, schema, wording
from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.runs.grades import PASS_WORDS
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.tables import numbers
from savings_kit.tables.cells import MAX_COUNT, Cells

# A name such as Total decides nothing against the values. It only settles what could be chance: a match among very few
# rows, or a row with no grade.


_TOTAL = re.compile(r"(?i)\W*((grand|sub)[ -]?)?totals?\W*")
_SUMMARY = re.compile(
    r"(?i)\btotals?\b|^\W*(sum|summe|gesamt|average|avg|mean|median|overall|all|summary|aggregate|results?|stats)\b"
)
_LAST_ROWS = 4  # of an arm or a table, where summaries stand
_MOST_NAMED = 20  # in an arm. More rows with such names are cases
_ROUNDED = 0.01  # how far a printed total may be from the sum of the printed rows


@dataclass(frozen=True)
class _Rows:
    amounts: Floats
    cases: Ints
    arms: Ints
    lacks_a_name: Flags  # its case or its arm
    lacks_a_grade: Flags  # of the kind that the runs have
    has_pass_word: Flags
    sounds_like_summary: Flags
    is_called_total: Flags


def drop_totals(cells: Cells) -> list[Finding]:
    if "case" not in cells or len(cells) < 2:
        return []
    rows = _read(cells)
    is_total = _are_totals(rows)
    if not is_total.any() or is_total.all():
        return []
    names = cells.text("case").filter(is_total).to_pylist()
    called = checks.listing(dict.fromkeys(filter(None, names)))
    cells.keep_rows(~is_total)
    text = f"Left out, as totals and not runs: {wording.count(int(is_total.sum()), 'row')}"
    return [Finding("totals_left_out", f"{text} called {called}." if any(names) else f"{text} with no case.")]


def _read(cells: Cells) -> _Rows:
    same = np.zeros(len(cells), int)
    cases, case_of = cells.distinct("case")
    arms, arm_of = cells.distinct("arm") if "arm" in cells else (["one"], same)
    is_plain = "passed" in cells and cells.positions["passed"] not in cells.table.nested()
    grades, grade_of = cells.distinct("passed") if is_plain else (["0.5"], same)
    grades = [numbers.tidy(grade) for grade in grades]
    has_pass_word = np.array([grade in PASS_WORDS for grade in grades])[grade_of]
    is_blank = np.array([grade in numbers.UNKNOWN_WORDS for grade in grades])[grade_of]
    others = ~has_pass_word & ~is_blank
    are_passes = others.sum() <= _LAST_ROWS < has_pass_word.sum() and not others[: -2 * _LAST_ROWS].any()
    return _Rows(
        amounts=_amounts(cells),
        cases=case_of,
        arms=arm_of,
        lacks_a_name=np.array([not case for case in cases])[case_of]
        | np.array([not arm for arm in arms])[arm_of],
        lacks_a_grade=~has_pass_word if are_passes else is_blank,
        has_pass_word=has_pass_word,
        sounds_like_summary=np.array([bool(_SUMMARY.search(case)) for case in cases])[case_of],
        is_called_total=np.array([bool(_TOTAL.fullmatch(case)) for case in cases])[case_of],
    )


def _amounts(cells: Cells) -> Floats:
    for name in ("cost", "total_tokens", *schema.TOKEN_COLUMNS):
        with suppress(InputError):  # whoever needs the column will say what is wrong with it
            if name in cells and np.isfinite(values := cells.values(name, whole=name != "cost")).any():
                return np.where(np.abs(values) <= MAX_COUNT, values, np.nan)
    return np.full(len(cells), np.nan)


def _are_totals(rows: _Rows) -> Flags:
    is_total = (rows.is_called_total & rows.lacks_a_grade) | _are_footers(rows)
    is_average = np.zeros(len(is_total), bool)
    by_arm = np.split(np.argsort(rows.arms, kind="stable"), np.cumsum(np.bincount(rows.arms))[:-1])
    for arm in by_arm:
        suspects = _suspects(rows, arm)
        unsuspected = arm[~np.isin(arm, suspects)]
        for row in suspects.tolist():
            # The runs are the rows above it, or all the others, or those that could be no summary themselves.
            for runs in (arm[arm < row], arm[arm != row], unsuspected):
                amounts = rows.amounts[runs][~np.isnan(rows.amounts[runs])]
                is_total[row] |= _is_sum(rows, row, amounts)
                is_average[row] |= _is_average(rows, row, amounts)
    for row in np.flatnonzero(is_average):
        alike = rows.cases == rows.cases[row]
        is_in_every_arm = alike.sum() > 1 and rows.lacks_a_grade[alike].all()
        is_total[row] |= is_average[alike].all() and (is_in_every_arm or rows.sounds_like_summary[row])
    return is_total


def _are_footers(rows: _Rows) -> Flags:
    """Rows that can be in no pair: they lack a case or an arm, and their one name is no run's."""
    whole = ~rows.lacks_a_name
    if whole.all() or not whole.any():
        return np.zeros(len(whole), bool)
    is_stranger = ~np.isin(rows.cases, rows.cases[whole])
    is_stranger &= ~np.isin(rows.arms, rows.arms[whole]) | (rows.arms.max() == 0)
    is_below = np.arange(len(whole)) > np.flatnonzero(whole)[-1]
    total = np.nansum(rows.amounts[whole])
    is_sum = np.abs(rows.amounts - total) < _ROUNDED * total
    is_ungraded_below = is_below & rows.lacks_a_grade & (rows.arms.max() > 0)
    footers: Flags = ~whole & is_stranger & (is_sum | is_ungraded_below | rows.sounds_like_summary)
    return footers


def _suspects(rows: _Rows, arm: Ints) -> Ints:
    """A sum is the largest amount of its arm, and an average has no grade or says what it is."""
    known = arm[~np.isnan(rows.amounts[arm])]
    if len(known) < 3:
        return known[:0]
    last, named = known[-_LAST_ROWS:], known[rows.sounds_like_summary[known]]
    largest = known[rows.amounts[known].argmax()]
    return np.unique(
        [largest, *last[rows.lacks_a_grade[last]], *(named if len(named) <= _MOST_NAMED else ())]
    )


def _is_sum(rows: _Rows, row: int, amounts: Floats) -> bool:
    amount, total = rows.amounts[row], amounts.sum()
    if len(amounts) < 2 or not abs(amount - total) < _ROUNDED * total:
        return False
    if rows.sounds_like_summary[row] or rows.lacks_a_name[row]:
        return True
    is_no_chance = numbers.are_varied(amounts) or (rows.lacks_a_grade[row] and len(amounts) > 2)
    return bool(is_no_chance) and numbers.is_sum(amount, amounts)


def _is_average(rows: _Rows, row: int, amounts: Floats) -> bool:
    if len(amounts) < 2 or rows.has_pass_word[row]:
        return False
    amount = rows.amounts[row]
    is_odd = rows.sounds_like_summary[row] and rows.lacks_a_grade[row]
    if not (is_odd or numbers.are_varied(amounts)):
        return False
    slack = _ROUNDED * amount if is_odd else min(_ROUNDED * amount, numbers.last_digit([amount]))
    return bool(min(abs(amount - amounts.mean()), abs(amount - np.median(amounts))) <= slack)
