"""Read and check a holdout's usage records."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit import schema
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, with_cure
from savings_kit.io import files, opening
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.grades import read_passed
from savings_kit.io.streamed import Reading, RecordCells, counted_twice, not_read_as
from savings_kit.io.tables import column_words, units
from savings_kit.io.tables.cells import BLANK
from savings_kit.io.tables.money import read_amounts
from savings_kit.io.tables.table import plain_array
from savings_kit.option_declaration import lists_options, refuse_unknown
from savings_kit.options import TableOptions
from savings_kit.stats.arrays import Floats, Ints

COUNTS = schema.USAGE.required[3:]
CACHE_COUNTS = schema.TOKEN_COLUMNS[2:]
OPTIONAL = ("cost", "passed", *CACHE_COUNTS)
_DOUBTS = {"cost": "other_cost", "passed": "other_grade"}  # where such a column cannot be read at all
_ARMS = {"shaped": 0, "holdout": 1, "hold-out": 1, "held out": 1, "held-out": 1}


def check(cells: RecordCells, columns: schema.Columns) -> pa.Table:
    """run_id, tenant (as a dictionary), held (out), the `COUNTS`, and any `OPTIONAL`, with NaN for a blank."""
    has_tenants = columns.get("tenant", "tenant") is not None
    cells.require(name for name in schema.USAGE.required if name != "tenant" or has_tenants)
    data = {"run_id": cells.filled_text("run_id")}
    if has_tenants:
        data["tenant"] = cells.names("tenant")
    else:
        everyone = pa.array(["all"], pa.large_string())
        data["tenant"] = pa.DictionaryArray.from_arrays(np.zeros(len(cells), int), everyone)
    arm = cells.words("arm", _ARMS, "is an unknown arm. Use shaped or holdout.")
    cells.refuse(
        "arm", arm == BLANK, "gives this run no arm. Record one for every run, also where shaping was off."
    )
    counts = {name: _counts(cells, name) for name in COUNTS}
    before, after = counts["input_tokens_before"], counts["input_tokens_after"]
    grew = (
        "is above input_tokens_before: the prompt grew. Shaping may only shorten it, so correct the record."
    )
    cells.refuse("input_tokens_after", after > before, grew, ConfigurationError)
    if "input_saved" in cells:
        differs = np.abs(cells.counts("input_saved", ConfigurationError) - (before - after)) > 0
        cells.refuse(
            "input_saved", differs, "is not input_tokens_before minus input_tokens_after. Correct it."
        )
    optional = [name for name in OPTIONAL if name in cells]
    return pa.table(
        {
            **data,
            "held": arm == 1,
            **counts,
            **{name: _optional(cells, name, is_named=name in columns) for name in optional},
        }
    )


def findings(cells: RecordCells, columns: schema.Columns) -> list[Finding]:
    found = cells.findings()
    for ours, looks_like in column_words.HINTS.items():
        if ours in cells or ours in columns or ours in cells.unclear:
            continue
        if names := list(filter(looks_like, cells.table.header)):
            found.append(not_read_as(ours, names))
    return found


def _optional(cells: RecordCells, name: str, *, is_named: bool) -> Floats:
    """A column that nobody named may hold something else, and so must not stop the count of tokens."""

    def read() -> Floats:
        if name == "passed":
            passed = read_passed(cells)
            return np.where(passed == BLANK, np.nan, passed)
        return read_amounts(cells, name) if name == "cost" else cells.counts(name)

    values, unread = (read(), 0) if is_named else cells.readable(name, read)
    heading = cells.heading(name)
    cure = f"To see the first of them, give --column {name}={heading}; to leave the column out, --column {name}=."
    if values is None:
        text = f"{heading!r} holds values that cannot be read as {name}, so the answer does without it."
        cells.remarks.append(with_cure(_DOUBTS.get(name, "columns_not_read"), text, cure))
        return np.full(len(cells), np.nan)
    if unread:
        text = f"Some values of {heading!r} cannot be read as {name}, and count as blank."
        cells.remarks.append(with_cure("columns_not_read", text, cure))
    return values


def _counts(cells: RecordCells, name: str) -> Ints:
    given = cells.array(name)
    if given.type == pa.int64() and len(given) and not given.null_count:
        whole: Ints = given.to_numpy()
        if whole.min() >= 0 and whole.max() <= schema.MAX_RUN_TOKENS:  # the usual case, which needs no copy
            return whole
    values = cells.counts(name, ConfigurationError)
    if not values.max(initial=0) <= schema.MAX_RUN_TOKENS:
        cells.refuse(name, np.isnan(values), "is no count. Fill it in: an unknown count is not zero.")
        cells.refuse(
            name,
            values > schema.MAX_RUN_TOKENS,
            f"is above the limit of {schema.MAX_RUN_TOKENS:,} tokens a run.",
        )
    return values.astype(np.int64)


@lists_options
def read_usage(
    source: files.PathLike | Sequence[files.PathLike] | pd.DataFrame, **options: Unpack[TableOptions]
) -> pd.DataFrame:
    """Read and check the usage records of a holdout, to look at them yourself.

    You need not call this before `account`, which reads the same sources a piece at a time.

    Args:
        source: A file, a folder or a pattern, a list of those, or a DataFrame.
        **options: Those of `TableOptions`.

    Returns:
        A DataFrame with one row for each run, and the columns `run_id`, `tenant`, `arm`, `input_tokens_before`,
        `input_tokens_after` and `output_tokens`. It also has `cost`, `passed` (as 1 or 0), `cache_read_tokens`,
        `cache_write_tokens` and `time`, where the records have them. Every other column is dropped, and so is a time
        that cannot be read.

    Raises:
        InputError: A file cannot be read, or a column or a value is missing.
        ConfigurationError: An option, the type of the source or a token count is not valid, a run is counted
            twice, or a prompt grew.

    Examples:
        >>> import savings_kit as sk
        >>> usage = sk.read_usage(sk.example("usage"))  # simulated
        >>> len(usage), sorted(set(usage["tenant"]))
        (2500, ['billing', 'search', 'support'])
    """
    refuse_unknown(TableOptions, options)
    opened = opening.open_source(source)
    if not isinstance(opened, pd.DataFrame | list):
        raise ConfigurationError(f"Usage must be a DataFrame or a path, not {type(source).__name__}.")
    reading = Reading(schema.USAGE, options)
    tables = reading.tables(opened if isinstance(opened, pd.DataFrame) else [file.path for file in opened])
    parts = [(cells, _as_table(cells, reading)) for cells in map(reading.cells, tables)]
    if not parts:
        return pd.DataFrame(columns=list(schema.USAGE.required))
    frame: pd.DataFrame = pa.concat_tables([data for _, data in parts], promote_options="default").to_pandas()
    frame.insert(2, "arm", np.where(frame.pop("held"), "holdout", "shaped"))
    if (again := frame["run_id"].duplicated()).any():
        run = frame["run_id"][again].iloc[0]
        places = [
            cells.place(row)
            for cells, data in parts
            for row in np.flatnonzero(data["run_id"].to_numpy() == run)[:2]
        ]
        raise counted_twice(run, *places[:2])
    units.one_currency([currency for cells, _ in parts for currency in cells.currencies()])
    about = [
        Provenance(findings=findings(cells, reading.columns), currency=cells.currency) for cells, _ in parts
    ]
    return Provenance.merged(about).mark(frame)


def _as_table(cells: RecordCells, reading: Reading) -> pa.Table:
    data = check(cells, reading.columns)
    data = data.set_column(1, "tenant", plain_array(data["tenant"]))
    times = cells.times_if_at_hand()
    return data if times is None else data.append_column("time", pa.array(times))
