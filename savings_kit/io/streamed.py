"""What usage records and traffic share: they are read a chunk at a time, and no content is kept, or ever quoted."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit import checks, progress
from savings_kit.errors import ConfigurationError, InputError, SavingsKitError
from savings_kit.findings import SIMULATED, Finding, with_cure
from savings_kit.io import folders, opening
from savings_kit.io.formats import stated
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables import arrow_streams, by_words, privacy, times
from savings_kit.io.tables.cells import Cells, blanks
from savings_kit.io.tables.chunks import ROWS, chunks, of_stream
from savings_kit.io.tables.table import Table, from_frame, is_coded_text, plain_array
from savings_kit.options import TableOptions
from savings_kit.schema import Columns, Schema, plain_name
from savings_kit.stats.arrays import Flags

Values = TypeVar("Values")
Source = pd.DataFrame | arrow_streams.Stream | list[Path]
# The names of columns that no figure needs, and that the checks of a holdout or an A/B test look at.
MODEL = ("model", "model_id", "model_name", "model_used")
CONVERSATION = tuple(
    word + ending
    for word in ("conversation", "session", "thread")
    for ending in ("", "id", "_id", "_key", "_uuid")
)


class _UnreadableCells(InputError):
    rows: Flags


class RecordCells(Cells):
    """One chunk, which has every required column that the user has not said to be absent."""

    _sparing: str | None = None  # the column whose unreadable cells are being made blank

    def __init__(self, table: Table, schema: Schema, columns: Columns, decimal: str | None) -> None:
        # A column that can be done without must not stop the count, so it is left out where it is not clear.
        optional = [name for name in schema.by_words if name not in (*schema.required, *columns)]
        self.unclear = {name: rivals for name in optional if (rivals := schema.rivals(name, table.header))}
        columns = {**columns, **dict.fromkeys(self.unclear)}
        super().__init__(table, schema, columns, decimal)
        # Remarks on what was read from it so far.
        self.remarks = [not_read_as(*each) for each in self.unclear.items()]
        by_words.take_by_words(self, [name for name in schema.by_words if name not in columns])

    def require(self, names: Iterable[str], advice: str = "") -> None:
        if missing := [name for name in names if name not in self]:
            raise InputError(f"{self.schema.missing(missing, self.table.header, self.table.source)}{advice}")

    def place(self, row: int) -> str:
        run = self.text("run_id")[row].as_py() if "run_id" in self else None
        return super().place(row) + (f" (run {run!r})" if run and re.fullmatch(r"\S{1,100}", run) else "")

    def quoted(self, name: str, row: int) -> str:
        """A prompt that slipped into the wrong column must not reach a log."""
        shown = super().quoted(name, row)
        return shown if re.fullmatch(r"the blank|'([-+\d., ]{1,25}|[a-zA-Z]{1,12})'", shown) else "the value"

    def refuse(self, name: str, bad: Flags, problem: str, kind: type[SavingsKitError] = InputError) -> None:
        try:
            super().refuse(name, bad, problem, _UnreadableCells if name == self._sparing else kind)
        except _UnreadableCells as error:
            error.rows = bad
            raise

    def readable(self, name: str, read: Callable[[], Values]) -> tuple[Values | None, int]:
        """What `read` gives once the cells that it refuses are blank, and their number. None if that is most."""
        self._sparing, unread = name, 0
        filled = len(self) - self.array(name).null_count
        try:
            while 2 * unread <= filled:
                try:
                    return read(), unread
                except _UnreadableCells as error:
                    unread += int(error.rows.sum())
                    self.rewrite(name, self.array(name).take(pa.array(np.arange(len(self)), mask=error.rows)))
        except InputError:  # of the column as a whole
            pass
        finally:
            self._sparing = None
        return None, unread

    def unread(self, is_wanted: Callable[[str], bool]) -> dict[str, pa.Array]:
        """By heading, the columns of plain values that were not read, and whose plain name is wanted."""
        found = {}
        for position, heading in enumerate(self.table.header):
            if position in self.positions.values() or not is_wanted(plain_name(heading)):
                continue
            column = self.table.column(position)
            column = column if is_coded_text(column) else plain_array(column)
            column = column if len(column) == len(self) else column.take(self.rows)
            if not pa.types.is_nested(column.type) and column.null_count < len(column):
                found[heading] = column
        return found

    def filled_text(self, name: str) -> pa.Array:
        values = self.text(name)
        if values.null_count:
            self.refuse(name, blanks(values), f"gives this run no {name}. Fill it in.")
        return values

    def names(self, name: str) -> pa.DictionaryArray:
        """A column of few values, none of them blank. A name stands twice where it was spelled in two ways."""
        names, index = self.distinct(name)
        is_blank = np.array([not name for name in names], bool)
        if is_blank.any():
            self.refuse(name, is_blank[index], f"gives this run no {name}. Fill it in.")
        return pa.DictionaryArray.from_arrays(index, pa.array(names, pa.large_string()), safe=False)

    def times(self) -> pd.DatetimeIndex:
        self.require(["time"])
        found = times.read_times(self, "time")
        self.refuse("time", np.asarray(found.isna()), "leaves this run in no date window. Fill it in.")
        return found

    def times_if_at_hand(self) -> pd.DatetimeIndex | None:
        """For the checks over time, where no figure depends on them. It never refuses."""
        return self.readable("time", partial(times.read_times, self, "time"))[0] if "time" in self else None

    def currencies(self) -> set[str | None]:
        """That of the costs that were read, if there are any. None stands for costs that state none."""
        return {self.currency} if self.has_amounts or self.currency else set()

    def findings(self) -> list[Finding]:
        found = [*self.table.findings, *Provenance.in_columns(self).findings, *self.remarks]
        found += [privacy.RENAMED] if self.renamed else []
        if stated.is_simulated(stated.from_lines(self.table.preamble, self.table.source)):
            found.append(SIMULATED)
        return found


@dataclass(frozen=True)
class Reading:
    """Which kind of record to read, and how."""

    schema: Schema
    options: TableOptions

    @property
    def columns(self) -> Columns:
        return self.options.get("columns") or {}

    def tables(self, source: Source, label: str = "the DataFrame") -> Iterator[Table]:
        if isinstance(source, pd.DataFrame):
            findings = Provenance.of(source).findings
            for start in range(0, len(source), ROWS):
                yield replace(from_frame(source.iloc[start : start + ROWS], label), findings=findings)
            return
        wanted = self.schema
        if "arm" in wanted.required:
            wanted = replace(wanted, names={**wanted.names, "model": MODEL, "conversation": CONVERSATION})
        if isinstance(source, arrow_streams.Stream):
            yield from of_stream(source, wanted, self.columns)
            return
        filled, about_empty = _without_empty_files(source)
        size = sum(path.stat().st_size for path in source if path.is_file())
        with progress.bar(f"Reading {self.schema.what}", size, "B") as bar:
            for path in filled:
                for table in chunks(path, wanted, self.columns, self.options.get("sheet"), bar.update):
                    yield replace(table, findings=[*table.findings, *about_empty])

    def cells(self, table: Table) -> RecordCells:
        return RecordCells(table, self.schema, self.columns, self.options.get("decimal"))


def _without_empty_files(paths: list[Path]) -> tuple[list[Path], list[Finding]]:
    """A partition with no records is often a file of no bytes. If there is nothing else, reading it says so."""
    empty = {path for path in paths if path.is_file() and not path.stat().st_size}
    if len(empty) in (0, len(paths)):
        return paths, []
    names = checks.listing(sorted(path.name for path in empty), most=5)
    text = f"Some files are empty, and were passed over: {names}. If they should hold records, export them again."
    return [path for path in paths if path not in empty], [Finding("files_not_read", text)]


def open_records(source: Any) -> tuple[Source, str]:
    """A DataFrame, an Arrow stream, files or dictionaries; and what a message calls those that are in memory."""
    if arrow_streams.is_stream(source):
        return arrow_streams.opened(source), arrow_streams.LABEL
    opened = opening.open_source(source)
    if isinstance(opened, pd.DataFrame):
        return opened, "the DataFrame"
    if isinstance(opened, list):
        paths = [file.path for file in opened]
        folders.refuse_same_file(paths, or_copy=False)
        return paths, ""
    if opened is not None and not isinstance(source, dict):
        return pd.DataFrame(opened.records), "the list"
    if isinstance(source, Iterable):
        raise ConfigurationError("A list must hold only records of one kind, or only paths.")
    raise ConfigurationError(
        f"Give records, a DataFrame, an Arrow stream or a path, not {type(source).__name__}."
    )


def not_read_as(ours: str, headings: list[str]) -> Finding:
    text = f"No column was read as {ours!r}, though {checks.listing(headings)} could be it."
    cure = f'If so, say which with columns={{"{ours}": "NAME"}} or --column {ours}=NAME.'
    return with_cure("columns_not_read", text, cure)


def counted_twice(run: str, first: str, second: str) -> ConfigurationError:
    return ConfigurationError(
        f"A run is counted twice: {first} and {second} both have the run_id {checks.listing([run])}. Remove one."
    )
