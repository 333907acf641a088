"""The columns that a loader did not take, and the numbers of those that might change an answer."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.challenges.readings import FEWEST_RISING, Kind, Rival, rival_in
from savings_kit.errors import InputError
from savings_kit.stats.intervals import Floats, Ints
from savings_kit.tables import numbers
from savings_kit.tables.cells import Cells, as_floats
from savings_kit.tables.column_words import (
    is_no_spend,
    lower_is_better,
    may_be_rival,
    names_a_count,
    names_a_failure,
    names_a_grade,
    names_a_status,
    names_all_tokens,
    names_an_error,
    names_money,
    names_reasoning,
    names_tokens,
    side_of_tokens,
)
from savings_kit.tables.money import stated_in
from savings_kit.tables.table import MOST_FIELDS, is_list, is_text, plain_array, to_arrow, walk

_SAMPLED = 50  # filled cells, to tell what a column of text holds
_LONGEST_NUMBER = 40  # characters


@dataclass(frozen=True, eq=False)
class Unread:
    name: str
    array: pa.Array  # a cell for each row that was read
    decimal_mark: str
    is_summed: bool = False  # over the items of a list

    @property
    def holds_text(self) -> bool:
        return is_text(self.array.type)

    @cached_property
    def sample(self) -> list[str]:
        """The first texts that are filled, however late they start."""
        if not self.holds_text:
            return []
        filled = self.array.take(pc.indices_nonzero(pc.binary_length(self.array))[:_SAMPLED])
        return list(pc.utf8_slice_codeunits(filled, 0, _LONGEST_NUMBER).to_pylist())

    @cached_property
    def spelled(self) -> list[numbers.Spelled]:
        """The numbers in the sample."""
        return list(filter(None, map(numbers.spell, set(self.sample))))

    @cached_property
    def numbers(self) -> Floats:
        """``90%`` is 0.9. True and false are no numbers."""
        kind = self.array.type
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        if is_number or (self.holds_text and self.decimal_mark == "."):
            with suppress(pa.ArrowInvalid):
                filled = self.array if is_number else pc.if_else(pc.equal(self.array, ""), None, self.array)
                values = as_floats(filled)
                return np.where(np.isfinite(values), values, np.nan)
        return self.by_text(self.number_in) if self.holds_text else np.full(len(self.array), np.nan)

    def number_in(self, text: str) -> float:
        spelled = numbers.spell(text.removesuffix("%")) if len(text) <= _LONGEST_NUMBER else None
        value = spelled.value(spelled.decimal_mark or self.decimal_mark) if spelled else None
        if value is None or not np.isfinite(value):
            return np.nan
        return value / 100 if text.endswith("%") else value

    def by_text(self, meaning: Callable[[str], float]) -> Floats:
        """What each cell means, as tidy text. A blank is the empty text."""
        try:
            coded = self.array.cast(pa.large_string()).fill_null("").dictionary_encode()
        except pa.ArrowException:
            return np.full(len(self.array), np.nan)
        texts = pc.utf8_slice_codeunits(coded.dictionary, 0, 2 * _LONGEST_NUMBER).to_pylist()
        meanings = np.array([meaning(numbers.tidy(text)) for text in texts], float)
        by_row: Floats = meanings[coded.indices.to_numpy()]
        return by_row


def unread_columns(cells: Cells) -> Iterator[Unread]:
    """Of nested fields, those whose names may be a rival's."""
    table = cells.table
    taken = {at for ours, at in cells.positions.items() if ours in cells.schema.names}
    taken -= {cells.positions.get("total_tokens", -1)}  # what it holds beyond the four kinds is in no figure
    read = {table.header[at] for at in taken}
    seen, containers = set(read), set(table.containers())
    for position, heading in enumerate(table.header):
        if position in taken or not heading or any(heading.startswith(f"{name}.") for name in read):
            continue
        found: Iterator[tuple[str, pa.Array, bool]]
        if position in containers:
            found = _fields_of_objects(table.values(position), heading)
        elif _holds_json(whole := plain_array(table.column(position))):
            found = _fields_of_objects(list(map(_parsed, whole.to_pylist())), heading)
        else:
            found = _fields_of_array(whole, heading)
        for name, array, is_summed in found:
            if name not in seen and array.null_count < len(array) and not checks.is_long_text(name):
                seen.add(name)
                kept = array if len(array) == len(cells) else array.take(cells.rows)
                yield Unread(name, kept, cells.decimal_mark, is_summed)


def _holds_json(array: pa.Array) -> bool:
    """As the nested fields of a database's rows are saved in CSV."""
    return is_text(array.type) and bool(pc.any(pc.starts_with(array, '{"')).as_py())


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return None


def _fields_of_array(array: pa.Array, path: str) -> Iterator[tuple[str, pa.Array, bool]]:
    if pa.types.is_struct(array.type):
        for field, inner in zip(array.type, array.flatten(), strict=True):
            name = f"{path}.{field.name}"
            if pa.types.is_nested(field.type) or may_be_rival(name):
                yield from _fields_of_array(plain_array(inner), name)
    elif is_list(array.type):
        rows = pc.list_parent_indices(array).to_numpy()
        for name, items, _ in _fields_of_array(plain_array(array.flatten()), path):
            if may_be_rival(name):
                yield name, _summed(name, items, rows, len(array)), True
    elif not pa.types.is_nested(array.type):
        yield path, array, False


def _fields_of_objects(values: list[Any], heading: str) -> Iterator[tuple[str, pa.Array, bool]]:
    wanted = (node for node in walk(values, heading) if may_be_rival(node.path))
    for path, rows, items, in_list in itertools.islice(wanted, MOST_FIELDS):
        plain = [None if isinstance(item, dict) else item for item in items]
        if in_list:
            yield path, _summed(path, to_arrow(plain), np.array(rows, int), len(values)), True
        else:
            yield (
                path,
                to_arrow(list(map(dict(zip(rows, plain, strict=True)).get, range(len(values))))),
                False,
            )


def _summed(name: str, items: pa.Array, rows: Any, length: int) -> pa.Array:
    """Blank for a row with no number among its items."""
    values = Unread(name, items, ".").numbers
    is_known = ~np.isnan(values)
    sums = np.bincount(rows[is_known], values[is_known], length)
    return pa.array(sums, pa.float64(), mask=np.bincount(rows[is_known], minlength=length) == 0)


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


def _numbers_or_words(column: Unread, meanings: dict[str, float]) -> Floats:
    if not np.isnan(column.numbers).all() and not column.holds_text:
        return column.numbers
    return column.by_text(lambda text: meanings.get(_word(text), column.number_in(text)))


def errors_in(column: Unread) -> Floats | None:
    """1 where it is filled or true. None for a column of amounts, such as counts of errors or a time limit."""
    values = column.numbers
    if not np.isnan(values).all():
        known = values[~np.isnan(values)]
        is_flag = np.isin(known, (0, 1)).all() and not names_a_count(column.name)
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


Found = Iterator[tuple[Rival, Floats]]
_OFTEN_EQUAL = 0.1  # of the rows, for a column of any name to be the cost and something more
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
    found = dict(_outcomes(others, quality)) | found
    if cost is not None and "cost" in cells and Kind.STEPS not in kept:
        found |= _steps(cells, cost)
    heading = cells.heading("passed") if "passed" in cells else ""
    if quality is not None and lower_is_better(heading) and not rival_in(heading):
        found[Rival(Kind.TURNED, heading)] = 1 - quality
    settled = _settled(cells.columns)
    return {rival: values for rival, values in found.items() if rival.kind not in settled}


def _settled(columns: schema.Columns) -> set[Kind]:
    """A role that the user named has no rivals."""
    settled = {Kind.COST} if "cost" in columns else set()
    settled |= {Kind.GRADE} if "passed" in columns else set()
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
        if is_no_spend(column.name):
            continue
        if names_money(column.name) or any(spelled.currency for spelled in column.spelled):
            values = column.numbers / (stated_in(column.name)[0].parts or 1)
            if (np.abs(values) > 0).any():
                yield Rival(Kind.COST, column.name), values
        elif cells.schema is schema.RUNS and cost is not None and _is_the_cost_and_more(column, cost):
            yield Rival(Kind.COST, column.name), column.numbers


def _is_the_cost_and_more(column: Unread, cost: Floats) -> bool:
    if column.holds_text and not column.spelled:
        return False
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
    counts = [column for column in columns if names_tokens(column.name) and not is_no_spend(column.name)]
    if not counts or not any(name in cells for name in ("input_tokens", "output_tokens")):
        return
    sent = _count(cells, "input_tokens" if "input_tokens" in cells else "input_tokens_after")
    output = _count(cells, "output_tokens")
    cached = np.nansum([_count(cells, name) for name in schema.TOKEN_COLUMNS[2:]], axis=0)
    has_total = any(names_all_tokens(column.name) for column in counts)
    for column in counts:
        values, side = column.numbers, side_of_tokens(column.name)
        if names_all_tokens(column.name):
            beyond = values - sent - output
            values = np.where(beyond >= cached, beyond - cached, beyond)  # it may not count the cache
        elif side and has_total:
            continue  # the total says what is beyond
        elif side == "output" and names_reasoning(column.name):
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


def _outcomes(columns: Sequence[Unread], quality: Floats | None) -> Found:
    for column in columns:
        name = column.name
        if column.is_summed or names_money(name) or names_tokens(name):
            continue
        if (marks := _marks(column, quality)) is not None:
            if (marks > 0).any():
                yield Rival(Kind.ERROR, name), marks
        elif names_an_error(name) and names_a_count(name):
            continue
        elif names_a_grade(name) and quality is not None:
            yield from as_grade(column, quality).items()


def as_grade(column: Unread, quality: Floats) -> dict[Rival, Floats]:
    """Nothing, where it takes nothing from any run."""
    grades = grade_in(column)
    grades = 1 - grades if lower_is_better(column.name) else grades
    disagrees = (grades < 1) & (quality > 0) & ~np.isclose(grades, quality)
    return {Rival(Kind.GRADE, column.name): grades} if disagrees.any() else {}


def _marks(column: Unread, quality: Floats | None) -> Floats | None:
    """Of errors. None where the column is not about them."""
    if names_a_status(column.name):
        return bad_statuses_in(column)
    if names_an_error(column.name):
        return errors_in(column)
    if not names_a_failure(column.name) or quality is None:
        return None
    marks = errors_in(column)
    mirrors_the_grade = marks is None or not ((quality == 0) & (marks == 0)).any()
    return None if mirrors_the_grade else marks
