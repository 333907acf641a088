"""Which rows of a table are the runs that were asked for, and which further columns label them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io.tables import column_words, numbers, privacy
from savings_kit.io.tables.cells import Cells
from savings_kit.stats.arrays import Flags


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
            cells.kept_as_text.add(label)
        labels[name] = label
    return labels


def keep_where(cells: Cells, conditions: Mapping[str, list[Any]]) -> tuple[list[str], list[Finding]]:
    """Drop the other rows. Gives the labels that it went by, and what was left out."""
    labels, before = take_labels(cells, list(conditions), "where"), len(cells)
    kept = np.ones(before, bool)
    rules = []
    for name, given in conditions.items():
        values, index = cells.distinct(labels[name])
        wanted = [privacy.name_among(each, values, name) if isinstance(each, str) else each for each in given]
        rules.append(f"{name} is {' or '.join(map(repr, wanted))}")
        chosen = np.zeros(len(values), bool)
        for value in wanted:
            chosen |= _equal(values, value, f"{cells.table.source}: no row has {name}")
        kept &= chosen[index]
    rule = " and ".join(rules)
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
    columns = {name: cells.text(name) for name in labels if name not in schema.RUNS.names}
    for position, name in enumerate(cells.table.header):
        is_free = position not in cells.positions.values() and name not in (*schema.RUNS.names, *columns)
        if is_free and column_words.names_an_experiment(name) and position not in cells.table.nested():
            with suppress(InputError):  # it holds no labels
                cells.take(name, position)
                if cells.holds_labels(name):
                    columns[name] = cells.text(name)
    return columns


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
