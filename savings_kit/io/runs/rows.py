"""Which rows of a table are the runs that were asked for, and which further columns label them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io.runs.grades import PASS_WORDS
from savings_kit.io.tables import column_words, numbers
from savings_kit.io.tables.cells import Cells, blanks
from savings_kit.stats.arrays import Flags, Ints

_TOTAL = r"(?i)^\W*((grand|sub)[ -]?)?totals?\b|\btotals?\W*$"
_SUMMARY = (
    _TOTAL + r"|^\W*(sum|summe|gesamt|average|avg|mean|median|overall|all|summary|aggregate|results?|stats)\b"
)
_TEXTS = ("case", "arm", "repeat", "reason", "run_id", "model", "started_at", "status")
_ROUNDED = 0.01  # how far a printed total may be from the sum of the printed rows


def take_labels(cells: Cells, names: Sequence[str], option: str) -> dict[str, str]:
    """Take the columns that `keep` or `where` names. Gives the name in the table of runs for each."""
    labels = {}
    for name in names:
        if name in cells and name not in cells.table.header:
            labels[name] = name  # by our name for it
            continue
        kind = schema.Schema("labels", {option: ()}, ())
        position = kind.locate(cells.table.header, {option: name}, cells.table.source)[option]
        label = next((ours for ours, taken in cells.positions.items() if taken == position), name)
        if label not in cells:
            if label in schema.RUNS.names:
                raise ConfigurationError(
                    f"{option} names {name!r}, which is a column of ours too. Rename it."
                )
            cells.take(label, position)
        labels[name] = label
    return labels


def keep_where(cells: Cells, conditions: Mapping[str, list[Any]]) -> tuple[list[str], list[Finding]]:
    """Drop the other rows. Gives the labels that it went by, and what was left out."""
    labels, before = take_labels(cells, list(conditions), "where"), len(cells)
    kept = np.ones(before, bool)
    for name, wanted in conditions.items():
        cells.label(labels[name])
        values, index = cells.distinct(labels[name])
        chosen = np.zeros(len(values), bool)
        for value in wanted:
            chosen |= _equal(values, value, f"{cells.table.source}: no row has {name}")
        kept &= chosen[index]
    rule = " and ".join(f"{name} is {' or '.join(map(repr, wanted))}" for name, wanted in conditions.items())
    if not kept.any():
        raise NoRows(f"{cells.table.source}: there is no row where {rule}. Leave out a condition.")
    cells.keep_rows(kept)
    text = f"Only the rows where {rule} are read: {len(cells):,} of {before:,}."
    return list(labels.values()), [Finding("rows_selected", text)]


class NoRows(InputError):
    """No row of one source meets the conditions."""


def _equal(values: list[str], wanted: Any, lacking: str) -> Flags:
    """As it is spelled, or else as a person would take it to be the same."""
    text = "" if wanted is None else str(wanted)
    if text in values:
        return np.array([value == text for value in values])
    if (alike := np.array([numbers.comparable(value) == numbers.comparable(text) for value in values])).any():
        return alike
    if "," in text:
        return np.array([_equal(values, part, lacking) for part in text.split(",")]).sum(axis=0) > 0  # type: ignore[no-any-return, unused-ignore]
    raise NoRows(
        f"{lacking} {text!r}.{checks.suggestion(text, values)} The values are {checks.listing(sorted(values))}."
    )


def label_columns(cells: Cells, labels: Sequence[str]) -> dict[str, pa.Array]:
    """Those that were asked for, and those that name an experiment, so that a mixture of experiments can be seen."""
    columns = {name: cells.label(name) for name in labels if name not in schema.RUNS.names or name in _TEXTS}
    for position, name in enumerate(cells.table.header):
        is_free = position not in cells.positions.values() and name not in (*schema.RUNS.names, *columns)
        if is_free and column_words.names_an_experiment(name) and position not in cells.table.nested():
            with suppress(InputError):  # it holds no labels
                cells.take(name, position)
                columns[name] = cells.label(name)
    return {name: column for name, column in columns.items() if name not in schema.RUNS.names}


def drop_totals(cells: Cells) -> list[Finding]:
    """A row that is called a total is none of the runs, unless it is graded as one and its cost is not their sum."""
    if "case" not in cells:
        return []
    names = cells.text("case")
    if "arm" in cells and names.null_count:
        names = pc.coalesce(names, cells.text("arm"))
    rows = np.flatnonzero(pc.match_substring_regex(names, _SUMMARY).fill_null(False))
    if not len(rows) or len(rows) == len(cells):
        return []
    is_total = _are_totals(cells, names, rows)
    if not is_total.any():
        return []
    called = checks.listing(dict.fromkeys(names.filter(is_total).to_pylist()))
    cells.keep_rows(~is_total)
    text = f"Left out, as totals and not runs: {wording.count(int(is_total.sum()), 'row')} called {called}."
    return [Finding("totals_left_out", text)]


def _are_totals(cells: Cells, names: pa.Array, rows: Ints) -> Flags:
    """For each row of the table. Only `rows` have a name like a total's."""
    is_total, others = np.zeros(len(cells), bool), np.ones(len(cells), bool)
    others[rows] = False
    costs = cells.values("cost", whole=False) if "cost" in cells else np.full(len(cells), np.nan)
    arms = cells.distinct("arm")[1] if "arm" in cells else np.zeros(len(cells), int)
    no_arm = blanks(cells.text("arm")) if "arm" in cells else ~others & False
    is_plain = "passed" in cells and cells.positions["passed"] not in cells.table.nested()
    grades, grade_of = cells.distinct("passed") if is_plain else (["0.5"], np.zeros(len(cells), int))
    sums, counts = (
        np.bincount(arms, weights * others) for weights in (np.nan_to_num(costs), ~np.isnan(costs))
    )
    for row in rows.tolist():
        grade, name = numbers.tidy(grades[grade_of[row]]), names[row].as_py()
        total, count = (sums.sum(), counts.sum()) if no_arm[row] else (sums[arms[row]], counts[arms[row]])
        is_sum = count > 1 and total > 0 and abs(costs[row] - total) <= _ROUNDED * total
        is_mean = len(name.split()) == 1 and count > 1 and abs(costs[row] * count - total) <= _ROUNDED * total
        is_mean |= name.strip().lower() == "median"
        is_ungraded = grade in numbers.UNKNOWN_WORDS
        is_plain_total = bool(re.fullmatch(r"(?i)\W*((grand|sub)[ -]?)?totals?\W*", name))
        is_total[row] = (
            is_sum or no_arm[row] or (is_mean and grade not in PASS_WORDS) or (is_plain_total and is_ungraded)
        )
    return is_total


def about_pasting(data: Mapping[str, pa.Array]) -> list[Finding]:
    """Where nothing numbers the repeats, a table that was pasted below itself looks like twice the evidence."""
    half = len(data["cost"]) // 2
    if {"repeat", "run_id"} & data.keys() or not all(
        column[:half].equals(column[half:]) for column in data.values()
    ):
        return []
    if pc.count_distinct(data["cost"]).as_py() < 5:
        return []
    text = "The second half of the table is the first half again, down to the costs. If it was pasted twice, remove it."
    return [Finding("rows_repeated", text)]


def refuse_steps(cells: Cells) -> None:
    """Taken as repeats, a run's steps would make the version that takes more of them look cheaper."""
    steps = [at for at, name in enumerate(cells.table.header) if column_words.names_a_step(name)]
    steps = [at for at in steps if at not in cells.positions.values() and at not in cells.table.nested()]
    if not steps or "case" not in cells or "repeat" in cells or "run_id" in cells:
        return
    runs = pd.DataFrame({name: cells.distinct(name)[1] for name in ("case", "arm") if name in cells})
    numbered = runs.assign(step=np.array(cells.table.values(steps[0]), object)[cells.rows])
    if runs.duplicated().any() and not numbered.duplicated().any():
        heading = cells.table.header[steps[0]]
        raise InputError(
            f"{cells.table.source}: each row seems to be one {heading!r} of a run, and not a run. Add up each run's "
            "rows, or give them with calls= (--calls) beside a table of grades. If they are true repeats, say so: "
            f"--column repeat={heading}."
        )
