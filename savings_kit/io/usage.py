"""Read and check holdout usage records, a chunk at a time. No other column is kept, or ever quoted."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit import checks, progress, rule_versions, schema
from savings_kit.errors import ConfigurationError
from savings_kit.io import files, folders
from savings_kit.io.formats import stated
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.grades import read_passed
from savings_kit.io.tables.cells import BLANK, Cells, blanks
from savings_kit.io.tables.chunks import ROWS, chunks
from savings_kit.io.tables.table import Table, from_frame, plain_array
from savings_kit.io.tables.times import read_times
from savings_kit.option_declaration import lists_options, refuse_unknown
from savings_kit.options import TableOptions
from savings_kit.results import SIMULATED, Finding
from savings_kit.stats.arrays import Floats, Ints

COUNTS = schema.USAGE.required[3:]
OPTIONAL = ("cost", "passed", "cache_read_tokens")
_ARMS = {"shaped": 0, "holdout": 1, "hold-out": 1, "held out": 1, "held-out": 1}


@dataclass(frozen=True)
class Usage:
    """Checked records: run_id, tenant (as a dictionary), held (out), the three counts, and any `OPTIONAL`."""

    data: pa.Table
    place: Callable[[int], str]
    cells: Cells
    findings: list[Finding]

    def times(self) -> pd.DatetimeIndex:
        if "time" not in self.cells:
            raise schema.USAGE.missing(["time"], self.cells.table.header, self.cells.table.source)
        times = read_times(self.cells, "time")
        self.cells.refuse("time", np.asarray(times.isna()), "leaves this run in no date window. Fill it in.")
        return times


class _UsageCells(Cells):
    def place(self, row: int) -> str:
        run = self.text("run_id")[row].as_py()
        return super().place(row) + (f" (run {run!r})" if run and re.fullmatch(r"\S{1,100}", run) else "")

    def quoted(self, name: str, row: int) -> str:
        """A prompt that slipped into the wrong column must not reach a log."""
        shown = super().quoted(name, row)
        return shown if re.fullmatch(r"the blank|'([-+\d., ]{1,25}|[a-zA-Z]{1,12})'", shown) else "the value"


def check(table: Table, options: TableOptions) -> Usage:
    columns = options.get("columns") or {}
    cells = _UsageCells(table, schema.USAGE, columns, options.get("decimal"))
    required = [
        name for name in schema.USAGE.required if name != "tenant" or columns.get(name, name) is not None
    ]
    if missing := [name for name in required if name not in cells]:
        raise schema.USAGE.missing(missing, table.header, table.source)
    data = {"run_id": cells.text("run_id")}
    if data["run_id"].null_count:
        cells.refuse("run_id", blanks(data["run_id"]), "gives this run no run_id. Fill it in.")
    names, index = cells.distinct("tenant") if "tenant" in cells else (["all"], np.zeros(len(cells), int))
    cells.refuse(
        "tenant", np.array([not name for name in names], bool)[index], "gives this run no tenant. Fill it in."
    )
    data["tenant"] = pa.DictionaryArray.from_arrays(index, pa.array(names, pa.large_string()), safe=False)
    arm = cells.words("arm", _ARMS, "is an unknown arm. Use shaped or holdout.")
    cells.refuse(
        "arm", arm == BLANK, "gives this run no arm. Record one for every run, also where shaping was off."
    )
    counts = {name: _counts(cells, name) for name in COUNTS}
    saved = counts["input_tokens_before"] - counts["input_tokens_after"]
    grew = (
        "is above input_tokens_before: the prompt grew. Shaping may only shorten it, so correct the record."
    )
    cells.refuse("input_tokens_after", saved < 0, grew, ConfigurationError)
    if "input_saved" in cells:
        differs = np.abs(cells.counts("input_saved", ConfigurationError) - saved) > 0
        cells.refuse(
            "input_saved", differs, "is not input_tokens_before minus input_tokens_after. Correct it."
        )
    findings = [*table.findings, *Provenance.in_columns(cells).findings]
    if stated.is_simulated(stated.from_lines(table.preamble, table.source)):
        findings.append(SIMULATED)
    return Usage(
        pa.table({**data, "held": arm == 1, **counts, **_optional(cells)}), cells.place, cells, findings
    )


def _optional(cells: Cells) -> dict[str, Floats]:
    """Those that the records have, with NaN for a blank."""

    def passes(_name: str) -> Floats:
        passed = read_passed(cells)
        return np.where(passed == BLANK, np.nan, passed)

    reads: list[Callable[[str], Floats]] = [cells.amounts, passes, cells.counts]
    readers = zip(OPTIONAL, reads, strict=True)
    return {
        name: read(name) for name, read in readers if name in cells and not rule_versions.is_first("reading")
    }


def _counts(cells: Cells, name: str) -> Ints:
    values = cells.counts(name, ConfigurationError)
    if not values.max(initial=0) <= schema.MAX_RUN_TOKENS:
        cells.refuse(name, np.isnan(values), "is no count. Fill it in: an unknown count is not zero.")
        cells.refuse(
            name,
            values > schema.MAX_RUN_TOKENS,
            f"is above the limit of {schema.MAX_RUN_TOKENS:,} tokens a run.",
        )
    return values.astype(np.int64)


def tables(
    source: pd.DataFrame | list[Path], options: TableOptions, label: str = "the DataFrame"
) -> Iterator[Table]:
    if isinstance(source, pd.DataFrame):
        findings = Provenance.of(source).findings
        for start in range(0, len(source), ROWS):
            yield replace(from_frame(source.iloc[start : start + ROWS], label), findings=findings)
        return
    with progress.bar(
        "Reading usage", sum(path.stat().st_size for path in source if path.is_file()), "B"
    ) as bar:
        for path in source:
            yield from chunks(
                path, schema.USAGE, options.get("columns") or {}, options.get("sheet"), bar.update
            )


def counted_twice(run: str, first: str, second: str) -> ConfigurationError:
    return ConfigurationError(
        f"A run is counted twice: {first} and {second} both have the run_id {checks.listing([run])}. Remove one."
    )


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
        `input_tokens_after` and `output_tokens`, and any `cost`, `passed` and `cache_read_tokens`. Every other column
        is dropped, including the time, so give `account` the original source if you use `since` or
        `until`.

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
    opened = source if isinstance(source, pd.DataFrame) else folders.paths_of(source)
    if opened is None:
        raise ConfigurationError(f"Usage must be a DataFrame or a path, not {type(source).__name__}.")
    parts = [check(table, options) for table in tables(opened, options)]
    if not parts:
        return pd.DataFrame(columns=list(schema.USAGE.required))
    frame: pd.DataFrame = pa.concat_tables(
        [part.data.set_column(1, "tenant", plain_array(part.data["tenant"])) for part in parts],
        promote_options="default",
    ).to_pandas()
    frame.insert(2, "arm", np.where(frame.pop("held"), "holdout", "shaped"))
    if (again := frame["run_id"].duplicated()).any():
        run = frame["run_id"][again].iloc[0]
        places = [
            part.place(row)
            for part in parts
            for row in np.flatnonzero(part.data["run_id"].to_numpy() == run)[:2]
        ]
        raise counted_twice(run, *places[:2])
    return Provenance.merged([Provenance(findings=part.findings) for part in parts]).mark(frame)
