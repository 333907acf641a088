"""The numbers of the unread columns that might change an answer. `challenges.rivals` says what each kind holds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from savings_kit import schema
from savings_kit.challenges.columns import FEWEST_RISING, NEARLY_ALWAYS
from savings_kit.challenges.rivals import Kind, Rival, rival_in
from savings_kit.errors import InputError
from savings_kit.io.tables import rival_marks, rival_words, units
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.unread import Unread, unread_columns
from savings_kit.stats.arrays import Floats, Ints

Found = Iterator[tuple[Rival, Floats]]
_OFTEN_EQUAL = 0.1  # of the rows, for a column of any name to be the cost and something more
_LARGEST_EXTRA = 3  # times the cost, for one arm's amounts to be money
_CLOSELY = 0.7  # their least correlation with the cost
_LARGEST_START = 0.2  # of its end, for a cost that only rises to be a running total
_MOST_UNEVEN = 0.3  # how far an arm's running total may stray from a straight line, as a share of its end


def rivals_of(cells: Cells, *, cost: Floats | None, quality: Floats | None) -> dict[Rival, Floats]:
    """A value for each row of `cells`. `cost` and `quality` are what was read, with NaN for a blank.

    A column that has a rival's own name, as in a table that we made, is that rival.
    """
    found: dict[Rival, Floats] = {}
    others = []
    for column in unread_columns(cells):
        if rival := rival_in(column.name):
            found[rival] = column.numbers
        else:
            others.append(column)
    kept = {rival.kind for rival in found}
    found = dict(_costs(cells, others, cost)) | dict(_tokens(cells, others)) | found
    found = dict(_outcomes(cells, others, quality)) | found
    if cost is not None and "cost" in cells and Kind.STEPS not in kept:
        found |= _steps(cells, cost)
    heading = cells.heading("passed") if "passed" in cells else ""
    if quality is not None and rival_words.lower_is_better(heading) and not rival_in(heading):
        found[Rival(Kind.TURNED, heading)] = 1 - quality
    settled = _settled(cells.columns)
    return {rival: values for rival, values in found.items() if rival.kind not in settled}


def _settled(columns: schema.Columns) -> set[Kind]:
    """A role that the user named has no rivals."""
    settled = {Kind.COST} if "cost" in columns else set()
    settled |= {Kind.GRADE, Kind.FLAG} if "passed" in columns else set()
    settled |= {Kind.ERROR} if columns.get("status") else set()
    return settled | ({Kind.TOKENS} if columns.get("output_tokens") else set())


def _arms(cells: Cells) -> list[Ints]:
    """The rows of each."""
    if "arm" not in cells:
        return [np.arange(len(cells))]
    names, codes = cells.distinct("arm")
    return [np.flatnonzero(codes == code) for code in range(len(names))]


def _costs(cells: Cells, columns: Sequence[Unread], cost: Floats | None) -> Found:
    for column in columns:
        if rival_words.is_no_spend(column.name):
            continue
        if rival_words.names_money(column.name) or any(spelled.currency for spelled in column.spelled):
            values = column.numbers / (units.stated_in(column.name)[0].parts or 1)
            if (np.abs(values) > 0).any():
                yield Rival(Kind.COST, column.name), values
        elif cells.schema is schema.RUNS and cost is not None and _is_shaped_like_money(cells, column, cost):
            yield Rival(Kind.COST, column.name), column.numbers


def _is_shaped_like_money(cells: Cells, column: Unread, cost: Floats) -> bool:
    if column.holds_text and not column.spelled:
        return False
    return _is_the_cost_and_more(column, cost) or _is_one_arms_extra(cells, column, cost)


def _is_one_arms_extra(cells: Cells, column: Unread, cost: Floats) -> bool:
    """Amounts that some arm does not have, which are of the cost's size and rise with it."""
    values = np.nan_to_num(column.numbers)
    if rival_words.is_no_measure(column.name) or not (values % 1).any():
        return False
    rows, has_them = (values > 0) & (cost > 0), [values[rows].any() for rows in _arms(cells)]
    if all(has_them) or rows.sum() < FEWEST_RISING or not (np.ptp(values[rows]) and np.ptp(cost[rows])):
        return False
    is_of_its_size = values[rows].sum() < _LARGEST_EXTRA * cost[rows].sum()
    return bool(is_of_its_size and np.corrcoef(values[rows], cost[rows])[0, 1] > _CLOSELY)


def _is_the_cost_and_more(column: Unread, cost: Floats) -> bool:
    beyond, rounding = column.numbers - cost, 1e-6 * cost
    equal = cost[(np.abs(beyond) <= rounding) & (cost > 0)]
    if len(equal) < _OFTEN_EQUAL * (~np.isnan(beyond)).sum() or not (equal % 1).any():
        return False  # a count may equal a whole cost by chance
    return bool((beyond > rounding).sum() > (beyond < -rounding).sum() * 10)


def _steps(cells: Cells, cost: Floats) -> dict[Rival, Floats]:
    if len(cost) < FEWEST_RISING:
        return {}
    arms = _arms(cells)
    steps = _steps_of(cost)
    if steps is None or not all(_is_even(steps[rows]) for rows in arms):
        steps = np.full(len(cost), np.nan)
        for rows in arms:
            if (own := _steps_of(cost[rows])) is not None and _is_even(own):
                steps[rows] = own
    return {} if np.isnan(steps).all() else {Rival(Kind.STEPS, cells.heading("cost")): steps}


def _steps_of(cost: Floats) -> Floats | None:
    """If it only rises, from near nothing. The newest row may be the first."""
    is_known = ~np.isnan(cost)
    known = cost[is_known]
    if len(known) < FEWEST_RISING:
        return None
    order = 1 if known[0] <= known[-1] else -1
    known = known[::order]
    if known[0] > _LARGEST_START * known[-1] or (known[1:] < known[:-1]).any():
        return None
    rises = np.diff(known, prepend=0)
    if (rises > 0).mean() < 0.5:
        return None
    steps = np.full(len(cost), np.nan)
    steps[is_known] = rises[::order]
    return steps


def _is_even(steps: Floats) -> bool:
    """Costs that were only sorted rise slowly at first, and steeply at the end."""
    total = np.cumsum(steps[~np.isnan(steps)])
    if not total.any():
        return True
    return bool(np.abs(total / total[-1] - np.arange(1, len(total) + 1) / len(total)).max() <= _MOST_UNEVEN)


def _tokens(cells: Cells, columns: Sequence[Unread]) -> Found:
    counts = [
        column
        for column in columns
        if rival_words.names_tokens(column.name) and not rival_words.is_no_spend(column.name)
    ]
    if not counts or not any(name in cells for name in ("input_tokens", "output_tokens")):
        return
    sent = _count(cells, "input_tokens" if "input_tokens" in cells else "input_tokens_after")
    output = _count(cells, "output_tokens")
    cached = np.nansum([_count(cells, name) for name in schema.TOKEN_COLUMNS[2:]], axis=0)
    has_total = any(rival_words.names_all_tokens(column.name) for column in counts)
    for column in counts:
        values, side = column.numbers, rival_words.side_of_tokens(column.name)
        if rival_words.names_all_tokens(column.name):
            beyond = values - sent - output
            values = np.where(beyond >= cached, beyond - cached, beyond)  # it may not count the cache
        elif side and has_total:
            continue  # the total says what is beyond
        elif side == "output" and rival_words.names_reasoning(column.name):
            values = values * (values > output).any()
        elif side:
            values = values - (output if side == "output" else sent + cached)
        if (values > 0).any():
            yield Rival(Kind.TOKENS, column.name), np.maximum(values, 0)


def _count(cells: Cells, name: str) -> Floats:
    if name in cells:
        with suppress(InputError):  # whoever reads the column says so
            return cells.values(name, whole=True)
    return np.full(len(cells), np.nan)


def _outcomes(cells: Cells, columns: Sequence[Unread], quality: Floats | None) -> Found:
    unknown = []
    for column in columns:
        name = column.name
        if column.is_summed or rival_words.names_money(name) or rival_words.names_tokens(name):
            continue
        if (marks := _marks(column, quality)) is not None:
            if (marks > 0).any():
                yield Rival(Kind.ERROR, name), marks
        elif rival_words.names_an_error(name) and rival_words.names_a_count(name):
            continue
        elif not rival_words.names_a_grade(name):
            unknown.append(column)
        elif quality is not None:
            yield from as_grade(column, quality).items()
    if unknown and quality is not None:
        yield from _flags(cells, unknown, quality)


def as_grade(column: Unread, quality: Floats) -> dict[Rival, Floats]:
    """Nothing, where it takes nothing from any run."""
    grades = rival_marks.grade_in(column)
    grades = 1 - grades if rival_words.lower_is_better(column.name) else grades
    disagrees = (grades < 1) & (quality > 0) & ~np.isclose(grades, quality)
    return {Rival(Kind.GRADE, column.name): grades} if disagrees.any() else {}


def _marks(column: Unread, quality: Floats | None) -> Floats | None:
    """Of errors. None where the column is not about them."""
    if rival_words.names_a_status(column.name):
        return rival_marks.bad_statuses_in(column)
    if rival_words.names_an_error(column.name):
        return rival_marks.errors_in(column)
    if not rival_words.names_a_failure(column.name) or quality is None:
        return None
    marks = rival_marks.errors_in(column)
    mirrors_the_grade = marks is None or not ((quality == 0) & (marks == 0)).any()
    return None if mirrors_the_grade else marks


def _flags(cells: Cells, columns: Sequence[Unread], quality: Floats) -> Found:
    """Only in the arms whose grade hardly varies."""
    is_constant = np.zeros(len(cells), bool)
    for rows in _arms(cells):
        known = quality[rows][~np.isnan(quality[rows])]
        is_constant[rows] = len(known) > 0 and (known.min() == known.max() or known.mean() >= NEARLY_ALWAYS)
    for column in columns if is_constant.any() else ():
        values = None if rival_words.is_no_measure(column.name) else rival_marks.flag_in(column)
        if values is not None and len(np.unique(values[is_constant & ~np.isnan(values)])) > 1:
            yield Rival(Kind.FLAG, column.name), np.where(is_constant, values, np.nan)
