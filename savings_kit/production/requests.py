"""Records as they were logged, to one row for each request: calls are summed, and outcomes are joined.

A request's calls may lie anywhere in a source. So a row for each request is held in memory, and then tallied as any
table of requests is.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema, wording
from savings_kit.calls import langfuse
from savings_kit.calls.read import (
    AGENTS,
    Records,
    load_calls,
    of_list,
    open_calls,
    reader_of_columns,
    rows_of_a_tool,
)
from savings_kit.calls.rows import field_column
from savings_kit.calls.sums import PRODUCTION, PURPOSES
from savings_kit.challenges.readings import Kind, rival_in
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, with_cure
from savings_kit.option_declaration import lists_options
from savings_kit.options import CallOptions, TableOptions
from savings_kit.production.records import (
    NO_HASHES,
    Counting,
    ModelCosts,
    Reading,
    RecordCells,
    SomeTally,
    Tally,
    counted_twice,
    hashes_of,
    not_read_as,
    tally_all,
)
from savings_kit.runs.grades import read_passed
from savings_kit.schema import Schema
from savings_kit.stats.intervals import Floats, Ints
from savings_kit.tables import chunks, column_words, files, open
from savings_kit.tables.cells import BLANK
from savings_kit.tables.column_words import names_a_group
from savings_kit.tables.documents import as_object
from savings_kit.tables.money import one_currency, read_amounts
from savings_kit.tables.open import is_stream
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import Table, at_path, from_frame, plain_array, with_columns

TABLES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx")


class Origin(NamedTuple):
    reader: ModuleType | None  # None for plain records
    is_page: bool = False  # of an API's replies


def of_file(path: Path, reading: Reading) -> Origin:
    sheet = reading.options.get("sheet")
    if files.suffix(path) in TABLES:
        header = chunks.header_of(path, reading.schema, reading.columns, sheet)
        return Origin(reader_of_columns(header))
    opened = open_calls(path, reading.columns, sheet)
    if isinstance(opened, Records):
        return Origin(opened.reader, opened.page is not None)
    return Origin(None)


def of_frame(source: Any) -> ModuleType | None:
    """For an opened stream, or a DataFrame of pandas or of Dask."""
    header = source.fields.names if isinstance(source, open.Stream) else getattr(source, "columns", ())
    return reader_of_columns(header)


def whole(source: Any) -> Any:
    return source.compute() if hasattr(source, "to_delayed") else open.as_frame(source)


_LABELS = ("request", "cluster", "arm", "tenant", "passed", "time", "input_tokens_before")
_USERS = ("user_id", "end_user")  # sought in traffic, where they may show that a cluster was not named
_OWN_FIELDS = {"request": "run_id", "arm": "arm", "time": "started_at"}  # that every tool's reader gives


@dataclass(frozen=True)
class LabelledReading(Reading):
    """Records whose labels may lie in a column of `metadata`, or be those of a tool's table."""

    def cells(self, table: Table) -> RecordCells:
        if "request" in self.schema.names and (rows := rows_of_a_tool(table)):
            frame = _from_tool(rows, self)
            table = from_frame(frame, table.source)
            cells = self.of_tool().cells(table)
            cells.remarks += Provenance.of(frame).findings
            return cells
        return super().cells(self._with_metadata(table))

    def of_tool(self) -> Reading:
        """For what `calls_of_a_tool` gives, whose columns have our names."""
        return Reading(
            self.schema,
            TableOptions({"columns": {name: None for name, at in self.columns.items() if not at}}),
        )

    def _with_metadata(self, table: Table) -> Table:
        if "metadata" not in table.header:
            return table
        objects = list(map(as_object, table.values(list(table.header).index("metadata"))))
        present = {self.schema.named_by(heading, self.columns) for heading in table.header}
        found: dict[str, list[Any]] = {}
        for key in dict.fromkeys(key for each in objects for key in each):
            ours = self.schema.named_by(str(key), self.columns)
            is_wanted = ours in _LABELS and ours not in present if ours else names_a_group(str(key))
            if is_wanted and key not in table.header:
                found[key] = [each.get(key) for each in objects]
        for path in filter(None, self.columns.values()):
            if path.startswith("metadata.") and path not in table.header:
                values = [at_path(each, path.removeprefix("metadata.")) for each in objects]
                if any(value is not None for value in values):
                    found[path] = values
        return with_columns(table, found)


def calls_of_a_tool(source: Any, reading: LabelledReading) -> pd.DataFrame | None:
    """None for a plain table. A tool's files are read together, since one call may stand in several."""
    if of_frame(source) is langfuse:  # a span and the generation that it restates may be rows apart
        return _from_tool(whole(source), reading)
    items = files.listed(source)
    if not items or not all(isinstance(item, str | Path | dict) for item in items):
        return None
    opened = open.open_source(source, placeholders=True)
    if isinstance(opened, open.InMemory):
        reader = of_list(opened.records).reader
    elif isinstance(opened, list) and opened:
        reader = of_file(max((file.path for file in opened), key=_size), reading).reader
    else:
        return None
    if reader is None:
        return None
    if reader in AGENTS:
        return _from_agent(source, reading, reader.TOOL)
    return _from_tool(source, reading)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _from_agent(source: Any, reading: LabelledReading, tool: str) -> pd.DataFrame:
    named = {ours: theirs for ours, theirs in reading.columns.items() if theirs}
    if named not in ({"request": "run_id"}, {"request": "session_id"}):
        raise InputError(
            f'The logs of {tool} hold no labels but the session. Give request="session_id" alone, and name the arm '
            "by the path, as in logs/{arm}/*.jsonl."
        )
    calls = load_calls(source, CallOptions())
    return _as_records(calls, {ours: calls[own] for ours, own in _OWN_FIELDS.items()}, reading.schema)


def _from_tool(source: Any, reading: LabelledReading) -> pd.DataFrame:
    paths = _paths(reading)
    own = {ours: name for ours, name in _OWN_FIELDS.items() if paths.get(ours) in (ours, name)}
    calls = _with_fields(source, [path for ours, path in paths.items() if ours not in own])
    labels = {ours: calls[name] for ours, name in own.items() if calls[name].notna().any()}
    sought = {ours: path for ours, path in paths.items() if ours not in labels}
    if len(labels) < len(own):  # a field of that name may lie where the reader does not look unasked
        calls = _with_fields(source, sought.values())
    for ours, path in sought.items():
        if (values := calls[field_column(_field_name(path))]).notna().any():
            labels[ours] = values
        elif ours in reading.columns or ours == "arm":
            other = ' For the tool\'s own session or trace, give "run_id".' if ours == "request" else ""
            raise InputError(
                f"No call has the field {path!r} to take as its {ours}, in its record or metadata. Check the "
                f"name.{other}"
            )
    return _as_records(calls, labels, reading.schema)


def _paths(reading: Reading) -> dict[str, str]:
    """Where each label is sought."""
    wanted = [name for name in _LABELS if name in reading.schema.names]
    if "tenant" not in wanted and not reading.columns.get("cluster"):
        wanted += _USERS
    return {ours: path for ours in wanted if (path := reading.columns.get(ours, ours)) is not None}


def _with_fields(source: Any, paths: Iterable[str]) -> pd.DataFrame:
    return load_calls(source, CallOptions(), [_field_name(path) for path in paths])


def _field_name(path: str) -> str:
    """Each reader knows where its tool keeps the user's own fields."""
    return path.removeprefix("metadata.").removeprefix("spend_logs_metadata.")


def _as_records(calls: pd.DataFrame, labels: Mapping[str, Any], kind: schema.Schema) -> pd.DataFrame:
    columns = {"purpose": calls["purpose"], "cost": calls["cost"], "model": calls["model"], **labels}
    if "input_tokens_after" in kind.names:
        read, written = calls["cache_read_tokens"], calls["cache_write_tokens"]
        columns["input_tokens_after"] = calls["input_tokens"] + read + written
        columns |= {name: calls[name] for name in schema.TOKEN_COLUMNS[1:]}
    frame = pd.DataFrame(columns)
    frame.attrs = {}
    return Provenance.of(calls).mark(frame)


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


@lists_options(TableOptions)
def read_usage(
    source: files.PathLike | Sequence[files.PathLike] | pd.DataFrame, **given: Any
) -> pd.DataFrame:
    """Read and check the usage records of a holdout, to look at them yourself.

    You need not call this before `account`, which reads the same sources a piece at a time.

    Args:
        source: A file, a folder or a pattern, a list of those, or a DataFrame.
        **given: Those of `TableOptions`.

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
    options = TableOptions(given)
    opened = open.open_source(source)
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
    one_currency([currency for cells, _ in parts for currency in cells.currencies()])
    about = [
        Provenance(findings=findings(cells, reading.columns), currency=cells.currency) for cells, _ in parts
    ]
    return Provenance.merged(about).mark(frame)


def _as_table(cells: RecordCells, reading: Reading) -> pa.Table:
    data = check(cells, reading.columns)
    data = data.set_column(1, "tenant", plain_array(data["tenant"]))
    times = cells.times_if_at_hand()
    return data if times is None else data.append_column("time", pa.array(times))


KNOWN_COST = "known_cost"  # the sum of those of a unit's rows that have one
_ADDED = ("rows", "cost", *COUNTS, *CACHE_COUNTS, "graded", "passes")  # unknown, if any part is
_SHARED = ("arm", "tenant", "cluster", "passed")  # all of a unit's rows that state one must agree
_HIGHEST = "highest "


def summed(rows: pa.Table, key: str) -> pa.Table:
    """A row for each value of `key`. Of a label, the lowest is kept, so a unit's time is that of its first row."""
    for name in _SHARED:
        if name in rows.column_names and name != key and _HIGHEST + name not in rows.column_names:
            rows = rows.append_column(_HIGHEST + name, rows[name])
    steps = [(name, *_way_to_sum(name)) for name in rows.column_names if name != key]
    sums = rows.group_by(key, use_threads=False).aggregate(steps)
    return pa.table({key: sums[key], **{name: sums[f"{name}_{way}"] for name, way, _ in steps}})


def cost_of_blanks(cells: RecordCells, cost: Floats) -> Floats:
    """For each unit with no cost, what is known of it. It is 0 for any other, and where the records are no sums."""
    if KNOWN_COST not in cells:
        return np.zeros(len(cost))
    return np.where(np.isnan(cost), np.nan_to_num(cells.values(KNOWN_COST, whole=False)), 0)


def _way_to_sum(name: str) -> tuple[str, pc.ScalarAggregateOptions | None]:
    if name in _ADDED:
        return "sum", pc.ScalarAggregateOptions(skip_nulls=False)
    rival = rival_in(name)
    if name == KNOWN_COST or (rival and rival.is_amount):
        return "sum", None
    is_any = name == "priced" or (rival is not None and rival.kind is Kind.ERROR)
    return "max" if is_any or name.startswith(_HIGHEST) else "min", None


def agreed(sums: pa.Table, key: str, heading: str, cures: dict[str, str]) -> pa.Table:
    """Refuse a unit whose rows disagree on a label. `heading` is the user's name for `key`."""
    for name in _SHARED:
        if _HIGHEST + name not in sums.column_names:
            continue
        split = sums[key].filter(pc.not_equal(sums[name], sums[_HIGHEST + name]))
        if len(split):
            raise InputError(
                f"Rows with the same {heading} disagree on {name!r}, in {len(split):,} of "
                f"{wording.count(len(sums), key)}, such as {checks.listing([pc.min(split).as_py()])}. "
                f"{cures.get(name, f'A {key} can have only one, so correct the records.')}"
            )
        sums = sums.drop_columns(_HIGHEST + name)
    return sums


@dataclass
class RowsTally(Tally):
    """Rows that are kept until all chunks are read. A column that only some chunks have is blank in the others."""

    parts: list[pa.Table] = field(default_factory=list)

    def add(self, other: Self) -> None:
        super().add(other)
        self.parts += other.parts

    def table(self) -> pa.Table:
        return pa.concat_tables(self.parts, promote_options="permissive")


@dataclass(frozen=True)
class _OutcomeCounting:
    reading: Reading
    heading: str  # of the requests' IDs

    def empty(self) -> RowsTally:
        return RowsTally()

    def tally(self, cells: RecordCells, so_far: RowsTally) -> tuple[RowsTally, Ints]:
        if "request" not in cells:
            raise InputError(
                f"{cells.table.source}: the outcomes need a column {self.heading!r}, which says whose each one is. "
                f"The columns are {checks.listing(cells.table.header, most=25)}."
            )
        cells.require(["passed"])
        passed = read_passed(cells)
        rows = {
            "request": cells.filled_text("request"),
            "passed": pa.array(passed == 1, mask=passed == BLANK),
        }
        return RowsTally(findings=set(cells.findings()), parts=[pa.table(rows)]), NO_HASHES


def with_outcomes(
    requests: pa.Table, source: Any, heading: str | None, grade: str | None
) -> tuple[pa.Table, list[Finding]]:
    """`heading` and `grade` are the columns of IDs and of grades, where the user named them."""
    read = tally_all(source, _OutcomeCounting(_reading(heading, grade), heading or "request_id"))
    if not sum(map(len, read.parts)):
        raise InputError("There are no outcomes in the source that `outcomes` names. Check it.")
    rows = read.table()
    filled = rows.drop_null()
    cures = {"passed": "Keep one outcome for each request, such as the latest."}
    grades = agreed(summed(filled, "request"), "request", f"{heading or 'ID'} in the outcomes", cures)
    passed = grades["passed"].take(pc.index_in(requests["request"], grades["request"].combine_chunks()))
    rated = len(passed) - passed.null_count
    if not rated:
        raise InputError(
            f"None of the {wording.count(len(rows), 'outcome')} grades any of these requests. Both need the same "
            f"{heading or 'IDs'}, spelled alike, and an outcome must not be blank."
        )
    text = f"The outcomes grade {rated:,} of the {wording.count(len(requests), 'request')} that were read."
    if rated < len(requests):
        text += " The pass rate is that of the graded ones, so it holds for the rest only if they are alike."
    left_out = {
        "Left out, as matching no request": len(grades) - rated,
        "Left out, as blank": len(rows) - len(filled),
        "Left out, as repeating a request's grade": len(filled) - len(grades),
    }
    for why, count in left_out.items():
        if count:
            text += f" {why}: {wording.count(count, 'outcome')}."
    return requests.append_column("passed", passed), [Finding("outcomes_joined", text), *read.findings]


def _reading(heading: str | None, grade: str | None) -> Reading:
    ids = ("run_id", *schema.TRAFFIC.names["run_id"])
    if heading:
        ids = tuple(schema.plain_name(name) for name in (heading, heading.rpartition(".")[2], *ids))
    names = {"request": ids, "passed": (*schema.USAGE.names["passed"], "outcome"), "caveats": ()}
    kind = schema.Schema("outcomes", names, required=("request", "passed"), by_words=("passed",))
    return Reading(kind, TableOptions({"columns": {"passed": grade} if grade else {}}))


ReadRows = Callable[[RecordCells], tuple[dict[str, Any], list[Finding]]]  # an analysis's own columns, checked
_CURES = {
    "arm": "All calls of a request must be in one arm. Check that `request` names the right column.",
    "passed": "A grade is of a whole request. If these are of single calls, give the requests' own with `outcomes`.",
}
_OTHER_PURPOSES = [purpose for purpose in PURPOSES if purpose != PRODUCTION]


@dataclass
class CallsTally(RowsTally):
    other_purposes: Counter[str] = field(default_factory=Counter)  # calls that served no user

    def add(self, other: Self) -> None:
        super().add(other)
        self.other_purposes += other.other_purposes


@dataclass(frozen=True)
class _CallCounting:
    reading: Reading
    read_rows: ReadRows
    needs_times: bool
    has_outcomes: bool

    def empty(self) -> CallsTally:
        return CallsTally()

    def tally(self, cells: RecordCells, so_far: CallsTally) -> tuple[CallsTally, Ints]:
        result, key = CallsTally(), "request" if "request" in cells else "run_id"
        cells.require([key], " Each request needs an ID, by which its outcome is found." * self.has_outcomes)
        hashes = hashes_of(cells.text("run_id").drop_null()) if "run_id" in cells else NO_HASHES
        if "purpose" in cells:
            names, index = cells.distinct("purpose")
            purposes = np.array([name.lower() for name in names], object)[index]
            is_other = np.isin(purposes, _OTHER_PURPOSES)
            result.other_purposes.update(purposes[is_other])
            cells.keep_rows(~is_other)
        if not len(cells):
            return result, np.sort(hashes)
        if self.has_outcomes and "passed" in cells:
            text = f"{cells.heading('passed')!r} was not read, since the grades come from the outcomes."
            result.findings.add(Finding("columns_not_read", text))
        rows = {"request": cells.filled_text(key), "rows": np.ones(len(cells), int)}
        if "cluster" in cells:
            rows["cluster"] = cells.text("cluster")
        if "time" in cells or self.needs_times:
            times = cells.times() if self.needs_times else cells.times_if_at_hand()
            kind = pa.timestamp("us", "UTC")
            rows["time"] = (
                pa.nulls(len(cells), kind) if times is None else pa.array(times).cast(kind, safe=False)
            )
        own, found = self.read_rows(cells)
        if self.has_outcomes:
            own.pop("passed", None)
        rows |= {name: pa.array(values, from_pandas=True) for name, values in own.items()}
        if "cost" in own:
            rows[KNOWN_COST] = rows["cost"]
            result.models = ModelCosts.of(cells, own["cost"], rows["arm"].fill_null("").dictionary_encode())
        result.parts = [summed(pa.table(rows), "request")]
        result.findings.update(found)
        result.currencies = cells.currencies()
        return result, np.sort(hashes)


@dataclass(frozen=True)
class Requests:
    """`table` has the `request`, how many `rows` it had, and the columns of the analysis."""

    table: pa.Table
    findings: frozenset[Finding]
    currencies: frozenset[str | None]
    models: ModelCosts  # of the calls

    def refuse_blank(self, name: str, cure: str) -> None:
        if name in self.table.column_names and self.table[name].null_count:
            blank = self.table["request"].filter(self.table[name].is_null())
            raise InputError(
                f"No row gives {name!r} for {wording.count(len(blank), 'request')}, such as "
                f"{checks.listing([blank[0].as_py()])}. {cure}"
            )

    def tallied(self, frame: pd.DataFrame, counting: Counting[SomeTally]) -> SomeTally:
        """Tally a frame that was made from `table`. What is to be said of the source was found on reading that."""
        tally = tally_all(frame, counting)
        tally.findings, tally.currencies = set(self.findings), set(self.currencies)
        tally.models = self.models
        return tally


def reading_of_sums(kind: Schema, *more: str) -> Reading:
    """For a frame of our own making, whose columns have their exact names."""
    return Reading(
        Schema(kind.what, dict.fromkeys([*kind.names, KNOWN_COST, *more], ()), kind.required), TableOptions()
    )


def read_requests(
    source: Any, reading: Reading, given: Mapping[str, Any], read_rows: ReadRows, *, needs_times: bool
) -> Requests:
    """`given` has the options `request`, `outcomes` and `cluster`."""
    has_outcomes = given["outcomes"] is not None
    if is_stream(source):
        source = open.opened(source)
    of_calls = _reading_of_calls(reading, given)
    counting = _CallCounting(of_calls, read_rows, needs_times, has_outcomes)
    if given["request"] is not None and (calls := calls_of_a_tool(source, of_calls)) is not None:
        source, counting = calls, replace(counting, reading=of_calls.of_tool())
    read = tally_all(source, counting)
    if not read.parts:
        raise InputError("There are no requests from production in the records. Check the source.")
    heading = of_calls.columns.get("request") or of_calls.columns.get("run_id")
    table = agreed(summed(read.table(), "request"), "request", heading or "ID", _CURES)
    table, findings = table.sort_by("request"), set(read.findings)
    if given["request"] is not None:
        findings.add(_about_calls(table, str(heading), read.other_purposes))
    if has_outcomes:
        table, about_outcomes = with_outcomes(
            table, given["outcomes"], heading, reading.columns.get("passed")
        )
        findings.update(about_outcomes)
    requests = Requests(table, frozenset(findings), frozenset(read.currencies), read.models)
    for name in ("arm", "cluster"):
        requests.refuse_blank(name, "Fill it in.")
    return requests


def _reading_of_calls(reading: Reading, given: Mapping[str, Any]) -> LabelledReading:
    kind, columns = reading.schema, dict(reading.columns)
    names, required = {**kind.names, "cluster": ()}, kind.required
    columns["cluster"] = columns.get("cluster") if given["cluster"] is None else str(given["cluster"])
    if given["request"] is not None:
        columns["request"] = str(given["request"])
        names |= {
            "request": (),
            "purpose": (),
            "run_id": ("call_id", *names["run_id"]),
            "cost": (*names["cost"], "spend"),
            "time": (*names["time"], "start_time"),
        }
        required = tuple(name for name in required if name != "run_id")
    if given["outcomes"] is not None:
        required = tuple(name for name in required if name != "passed")
        if columns.get("passed"):  # it names the column of the outcomes
            del columns["passed"]
    return LabelledReading(
        replace(kind, names=names, required=required), reading.options.replace(columns=columns)
    )


def _about_calls(requests: pa.Table, heading: str, other_purposes: Counter[str]) -> Finding:
    calls = wording.count(int(requests["rows"].to_numpy().sum()), "call")
    text = f"By their {heading}, {calls} were summed into {wording.count(len(requests), 'request')}."
    if "cost" in requests.column_names and (unknown := requests["cost"].null_count):
        text += f" A call with no cost leaves that of its request unknown, as it does in {unknown:,}."
    if other_purposes:
        text += (
            f" Left out, as no part of production: {wording.count(other_purposes.total(), 'call')} for "
            f"{checks.listing(sorted(other_purposes))}."
        )
    return Finding("rows_summed", text)
