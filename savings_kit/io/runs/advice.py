"""Refusals that teach: what a table was found to hold, and the options that would probably read it."""

import json
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from savings_kit import checks, schema
from savings_kit.errors import InputError
from savings_kit.io.runs.grades import PASS_WORDS
from savings_kit.io.tables import column_words, numbers
from savings_kit.io.tables.cells import Cells

_SAMPLED = 5000  # rows
_GOOD = {"good", "perfect", "excellent", "great", "acceptable", "yes", "a", "b"}
_GRADING = (
    "For a score, give scorer with score_range or threshold; for ratings, scorer with passing; for runs with no "
    "grade, ungraded."
)


def as_options(options: Mapping[str, Any]) -> str:
    """On two lines of their own, for the command line and for Python."""
    flags = []
    for name, value in options.items():
        flag = "--column" if name == "columns" else "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            flags += [f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in value.items()]
        elif value is True:
            flags.append(flag)
        else:
            flags.append(
                f"{flag} {shlex.quote(','.join(map(str, value)) if isinstance(value, list) else str(value))}"
            )
    python = ", ".join(
        f"{name}={True if value is True else json.dumps(value, ensure_ascii=False)}"
        for name, value in options.items()
    )
    return f" Try:\n    {' '.join(flags)}\nor in Python:\n    {python}"


def refusal(cells: Cells, problem: str, lacking: Sequence[str], given: Mapping[str, Any]) -> InputError:
    """`lacking` are the required columns that are missing or cannot be used. `given` are the user's options."""
    guess = _guess(_free_columns(cells, lacking), lacking, cells)
    if "score_range" in guess and given.get("threshold") is not None:
        del guess["score_range"]
        guess["threshold"] = given["threshold"]
    if guess.get("columns") and given.get("columns"):
        guess["columns"] = {**given["columns"], **guess["columns"]}
    if "case" in lacking and not guess:
        lacking = ["case"]
    found = [name for name in cells.table.header if not name.startswith("{")]
    text = f"{cells.table.source}: {problem} The columns are {checks.listing(found, most=30)}."
    text += _cures(lacking, guess.get("columns", {}))
    return InputError(text + (as_options(guess) if guess else ""))


def _free_columns(cells: Cells, lacking: Sequence[str]) -> dict[str, list[Any]]:
    """The first values of each column that has any, and is not in use."""
    in_use = [position for ours, position in cells.positions.items() if ours not in lacking]
    free = {
        name: [value for value in cells.table.values(position)[:_SAMPLED] if value not in (None, "")]
        for position, name in enumerate(cells.table.header)
        if position not in in_use
    }
    return {name: values for name, values in free.items() if values and not name.startswith("{")}


def _cures(lacking: Sequence[str], guessed: Mapping[str, str]) -> str:
    text = f" {_GRADING}" if "passed" in lacking else ""
    for name in (name for name in lacking if name != "passed"):
        if name != "arm" or not any("{arm}" in each for each in guessed.values()):
            text += " " if name in guessed else f" {_OTHERWISE[name]}"
            text += f"Name the column for {name} with --column {name}=NAME."
    return text


def for_grades(cells: Cells, problem: str) -> InputError:
    """For a column of grades that are not all passes and failures: a slip in a few of them, or scores or ratings."""
    values = [value for value in cells.as_given("passed")[:_SAMPLED] if value not in (None, "")]
    text = f"{cells.table.source}, {problem} {_GRADING}"
    if not _numbers(values) and 2 * sum(_is_yes_or_no([value]) for value in values) > len(values):
        return InputError(text)
    guess = _grading({"score": values})
    return InputError(
        text + (as_options(guess | {"scorer": cells.heading("passed")}) if "scorer" in guess else "")
    )


_OTHERWISE = {
    "arm": "Give a file for each arm, or a path with {arm} in it. ",
    "case": f"It needs a row for each run, and totals are not enough. {schema.ABOUT_TRAFFIC} ",
    "cost": "Tokens give a cost with prices= or --prices. ",
}


def _guess(free: dict[str, list[Any]], lacking: Sequence[str], cells: Cells) -> dict[str, Any]:
    columns: dict[str, str] = {}
    options: dict[str, Any] = {}
    if "arm" in lacking and (by_arm := _wide_columns(free)):
        free, lacking = _with_templates(free, by_arm), [name for name in lacking if name != "arm"]
    if "case" in lacking:
        if (case := _likely_case(free)) is None:
            return {}
        columns["case"] = case
    if "arm" in lacking and (arm := _likely_arm(_without(free, columns), cells)) is not None:
        columns["arm"] = arm
    if "cost" in lacking and (cost := _likely_cost(free)) is not None:
        columns["cost"] = cost
    if "passed" in lacking:
        options = _grading(_without(free, columns))
    return {"columns": columns, **options} if columns else options


def _without(free: dict[str, list[Any]], columns: Mapping[str, str]) -> dict[str, list[Any]]:
    return {name: values for name, values in free.items() if name not in columns.values()}


def _with_templates(free: dict[str, list[Any]], by_arm: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Each template in place of the columns that it stands for."""
    return {
        name: values
        for name, values in (free | by_arm).items()
        if "{arm}" in name or not any(schema.name_pattern(each).fullmatch(name) for each in by_arm)
    }


def _label_counts(free: dict[str, list[Any]]) -> dict[str, int]:
    """How many different values each column of labels has."""
    return {name: len(set(map(str, values))) for name, values in free.items() if _is_label(values)}


def _likely_case(free: dict[str, list[Any]]) -> str | None:
    counts = _label_counts(free)
    cases = [
        name
        for name, count in counts.items()
        if count > 1 and column_words.looks_like_case(name, holds_numbers=bool(_numbers(free[name])))
    ]
    return max(cases, key=lambda name: counts[name], default=None)


def _likely_arm(free: dict[str, list[Any]], cells: Cells) -> str | None:
    arms = [
        name
        for name, count in _label_counts(free).items()
        if 2 <= count <= min(12, len(free[name]) / 2)
        and not column_words.looks_like_grade(name)
        and not _is_yes_or_no(free[name])
    ]
    if arms:
        return max(arms, key=column_words.looks_like_arm)
    return cells.heading("model") if "model" in cells and len(cells.distinct("model")[0]) > 1 else None


def _likely_cost(free: dict[str, list[Any]]) -> str | None:
    money = [name for name in free if column_words.looks_like_own_cost(name) and _numbers(free[name])]
    return min(money, key=len, default=None)


def _wide_columns(free: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The templates of a table whose costs stand in one column for each arm, with their values."""
    for name in free:
        if found := re.fullmatch(
            r"(?i)((?:total.?)?cost(?:.?usd)?[\W_]+).+|.+?([\W_]+(?:total.?)?cost(?:.?usd)?)", name
        ):
            pattern = schema.name_pattern(f"{found[1]}{{arm}}" if found[1] else f"{{arm}}{found[2]}")
            arms = [match["arm"] for match in map(pattern.fullmatch, free) if match]
            templates = [each.replace(arms[0], "{arm}", 1) for each in free if arms[0] in each]
            if len(arms) > 1:
                return {
                    each: [value for arm in arms[:2] for value in free[each.replace("{arm}", arm)]]
                    for each in templates
                    if each.replace("{arm}", arms[1]) in free
                }
    return {}


def _grading(free: dict[str, list[Any]]) -> dict[str, Any]:
    named = [
        name
        for name in free
        if column_words.looks_like_grade(name)
        or column_words.words(name) & set(PASS_WORDS) - {"0", "1", "n", "t"}
    ]
    for name in named:
        values = free[name]
        if _is_yes_or_no(values):
            return {"scorer": name}
        inner = [
            item for value in values for item in (value.values() if isinstance(value, dict) else [value])
        ]
        if scores := _numbers(inner):
            top = max(scores)
            return {
                "scorer": name,
                "score_range": [0, next((end for end in (1, 5, 10, 100) if top <= end), math.ceil(top))],
            }
        if _is_label(values) and len(ratings := sorted(set(map(str, values)))) <= 10:
            return {
                "scorer": name,
                "passing": [each for each in ratings if each.lower() in _GOOD] or ratings[:1],
            }
    return {"ungraded": True}


def _is_label(values: list[Any]) -> bool:
    return all(isinstance(value, str | int) and not checks.is_long_text(str(value)) for value in values)


def _is_yes_or_no(values: list[Any]) -> bool:
    return all(numbers.tidy(str(value)) in PASS_WORDS for value in values)


def _numbers(values: list[Any]) -> list[float]:
    """Nothing, unless all are numbers."""
    found = [checks.parse_fraction(str(value)[:50].lstrip("$€£")) for value in values]
    return [] if None in found else [value for value in found if value is not None]
