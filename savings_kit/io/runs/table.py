"""From the cells of a table to checked runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.errors import InputError
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs import advice, grades, rival_columns, rows, summary_rows, wide
from savings_kit.io.tables import by_words, column_words, nested, privacy
from savings_kit.io.tables.cells import Cells, blanks, named
from savings_kit.io.tables.money import read_amounts
from savings_kit.io.tables.pages import Page
from savings_kit.io.tables.table import Table
from savings_kit.io.tables.tokens import is_input_apart, read_tokens
from savings_kit.option_declaration import resolved
from savings_kit.options import ReadOptions

_NEW_TEXT = pa.large_string()
_TEXT_COLUMNS = ("case", "arm", "repeat", "reason", "run_id", "model", "started_at", "currency")


@dataclass(frozen=True)
class SourceRuns:
    """The runs of one source. Without an arm column, they are one arm that is yet to be named."""

    source: str
    data: pa.Table
    provenance: Provenance
    place: Callable[[int], str]
    as_found: Callable[[int], dict[str, Any]]  # a run's whole row, for messages
    rows: Sequence[int]  # each run's position in the table that it came from
    label: str | None = None  # a name for that arm, where the file's own is none
    requests: pd.DataFrame | None = None  # of the runs whose requests are known, each with its run's `row`
    if_doubled: "SourceRuns | None" = (
        None  # the same runs, should another source show that tokens were counted twice
    )
    page: Page | None = None  # where the file says that it is one
    checksums: Mapping[str, str] = field(default_factory=dict)  # of each case's versions, with spaces between
    renamed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # as `Cells` has it
    stated: Mapping[str, Any] = field(default_factory=dict)  # every value that an export states
    settings: Mapping[str, Any] = field(default_factory=dict)  # those of them that say how to judge the runs

    @property
    def arm_name(self) -> str:
        """For runs that are one arm."""
        return self.label or Path(self.source.removesuffix(".gz")).stem

    def with_requests(self, requests: pd.DataFrame | None) -> "SourceRuns":
        """`requests` are by the rows of the table that the runs came from."""
        if requests is None or not len(requests):
            return self
        rows = pd.Index(self.rows).get_indexer(pd.Index(requests["row"]))
        return replace(self, requests=requests.assign(row=rows)[rows >= 0])

    def with_text(self, name: str, values: pa.Array) -> "SourceRuns":
        others = self.data.drop_columns([name]) if name in self.data.column_names else self.data
        return replace(self, data=others.append_column(name, values))

    def in_round(self, name: str) -> "SourceRuns":
        """As one of several repeats of a whole file, which may have repeats of its own."""
        repeats = pa.repeat(pa.scalar(name, _NEW_TEXT), len(self.data))
        if "repeat" in self.data.column_names and pc.count_distinct(self.data["repeat"]).as_py() > 1:
            repeats = pc.binary_join_element_wise(repeats, self.data["repeat"], pa.scalar("/", _NEW_TEXT))
        return self.with_text("repeat", repeats)

    def as_arm(self, name: str) -> "SourceRuns":
        return self.with_text("arm", pa.repeat(pa.scalar(privacy.safe_name(name), _NEW_TEXT), len(self.data)))


def columns_of(options: Mapping[str, Any]) -> schema.Columns:
    """In a plain table, the scorer is the column that holds the grades."""
    scorer = options.get("scorer")
    return {**({} if scorer is None else {"passed": scorer}), **(options.get("columns") or {})}


def load_table(
    table: Table, given: Mapping[str, Any], *, needs_arm: bool = True, stored: Provenance | None = None
) -> SourceRuns:
    """`stored` is what we know of a table that we made ourselves, whose rows are all runs and whose columns ours."""
    if not len(table.labels):
        raise InputError(f"{table.source}: there are no runs in it. If it was cut short, export it again.")
    options = resolved(ReadOptions, given)
    grades.refuse_mixed_options(options)
    cells, provenance, guessed = _locate(table, options, stored)
    grades.take_shares(cells, options, provenance)
    data = _names(cells)
    _refuse_missing(cells, data, options, provenance, needs_arm=needs_arm)
    before = len(cells)
    _choose_rows(cells, options, provenance, stored)
    data = data if len(cells) == before else _names(cells)
    for name in ("case", "arm"):
        if name in data:
            cells.refuse(
                name if name in cells else "run_id",
                blanks(data[name]),
                f"gives this run no {name}. Fill it in; if the row is a total or a note, remove it.",
            )
    costs = read_amounts(cells, "cost") if "cost" in cells else np.full(len(cells), np.nan)
    data["cost"], provenance.currency = pa.array(costs, from_pandas=True), cells.currency
    provenance.findings += by_words.drop_unreadable(cells, guessed)
    data = {name: column for name, column in data.items() if name != "model" or name in cells}
    provenance.columns = {
        ours: heading
        for ours in cells.positions
        if ours in schema.RUNS.names and (heading := cells.heading(ours)) not in (ours, f"{{{ours}}}")
    }
    data |= _grades(cells, options, provenance, data.get("reason"), stored)
    for name, counts in read_tokens(cells, options["input_includes_cache"], provenance.findings).items():
        data[name] = pa.array(counts, from_pandas=True).cast(pa.int64())
    data |= _optional_columns(cells)
    provenance.input_is_apart = is_input_apart(cells, options["input_includes_cache"])
    rivals = rival_columns.found_in(
        cells, data, provenance.grading, stored, is_rated=bool(options["passing"])
    )
    provenance.findings += [] if stored else by_words.about_the_rest(cells, rivals)
    data |= rows.label_columns(cells, provenance.labels)
    provenance.findings += rows.about_pasting(data) if table.separator is not None and not stored else []
    data |= rival_columns.as_columns(rivals)

    def as_found(row: int) -> dict[str, Any]:
        return {name: cells.table.values(at)[cells.rows[row]] for at, name in enumerate(cells.table.header)}

    runs = SourceRuns(table.source, pa.table(data), provenance, cells.place, as_found, cells.rows)  # type: ignore[arg-type]
    return replace(runs, renamed=cells.renamed)


def _locate(
    table: Table, options: Mapping[str, Any], stored: Provenance | None
) -> tuple[Cells, Provenance, list[str]]:
    """Our columns by the names that were given or are known, and then by their words. Gives the latter too."""
    columns = dict(columns_of(options))
    checks.known_names("column", columns, schema.RUNS.names)
    if score := columns.pop("score", None):
        columns["passed"] = score
    columns = rival_columns.by_their_own_names(columns, table.header)
    inner = nested.inner_paths(table)
    if wide.is_wide(columns):
        table, long_columns = wide.one_row_a_run(nested.with_paths(table, inner), columns)
        columns, inner = dict(long_columns), []
    columns = schema.placeholder_columns(table.header) | columns
    columns |= _column_of_grades(table, columns, options, stored)
    table = nested.with_paths(table, [*(options["keep"] or ()), *(options["where"] or ())])
    cells = Cells(
        table,
        schema.RUNS,
        {"score": None, "seconds": None, "total_tokens": None} | columns,
        options["decimal"],
    )
    provenance = Provenance.in_columns(cells)
    provenance.findings += table.findings
    provenance.grading = provenance.grading or (stored.grading if stored else None)
    if (stored or provenance.grading) and "score" in table.header and "score" not in columns.values():
        cells.take("score", list(table.header).index("score"))
    cells.table = nested.with_paths(cells.table, [path for path in inner if column_words.may_be_used(path)])
    return cells, provenance, by_words.take_by_words(cells, schema.RUNS.names.keys() - columns.keys())


def _column_of_grades(
    table: Table, columns: schema.Columns, options: Mapping[str, Any], stored: Provenance | None
) -> dict[str, str | None]:
    """Where the way of grading settles it."""
    if options["ungraded"]:
        return {"passed": None}
    by_score = options["score_range"] or (options["threshold"] is not None and stored and stored.grading)
    if by_score and "passed" not in columns and "score" in map(schema.plain_name, table.header):
        return {"passed": "score"}
    return {}


def _names(cells: Cells) -> dict[str, pa.Array]:
    data = {name: cells.text(name) for name in _TEXT_COLUMNS if name in cells}
    if "case" in cells.columns and cells.columns["case"] is None and not _has_job_names(data):
        data["case"] = pa.repeat(pa.scalar(schema.ONE_TASK, _NEW_TEXT), len(cells))
    _fill_from_job_names(data)
    return data


def _optional_columns(cells: Cells) -> dict[str, pa.Array]:
    data = {}
    if "seconds" in cells:
        data["seconds"] = pa.array(cells.seconds("seconds"), from_pandas=True)
    if schema.CASE_ORDER in cells:
        data[schema.CASE_ORDER] = pa.array(cells.counts(schema.CASE_ORDER), from_pandas=True)
    if "cost_basis" in cells:
        bases = {basis: code for code, basis in enumerate(schema.COST_BASES)}
        codes = cells.words("cost_basis", bases, "is not one of reported, billed and computed. Correct it.")
        data["cost_basis"] = named(codes, schema.COST_BASES)
    return data


def _refuse_missing(
    cells: Cells,
    data: Mapping[str, Any],
    options: Mapping[str, Any],
    provenance: Provenance,
    *,
    needs_arm: bool,
) -> None:
    has_tokens = any(name in cells for name in (*schema.TOKEN_COLUMNS, "total_tokens"))
    excused = {
        "arm": not needs_arm,
        "passed": options["ungraded"] or (provenance.grading and not options["score_range"]),
        "cost": options["prices"] is not None or options["calls"] is not None or has_tokens,
    }
    if missing := [
        name for name in schema.RUNS.required if not (name in cells or name in data or excused.get(name))
    ]:
        raise advice.refusal(cells, f"no column for {checks.listing(missing)}.")
    if not len(cells):
        raise InputError(f"{cells.table.source}: it has a header and no runs. Export it again.")


def _choose_rows(
    cells: Cells, options: Mapping[str, Any], provenance: Provenance, stored: Provenance | None
) -> None:
    kept = [
        *(name for name in (stored.labels if stored else ()) if name in cells.table.header),
        *(options["keep"] or ()),
    ]
    provenance.labels = list(rows.take_labels(cells, kept, "keep").values())
    if options["where"]:
        labels, findings = rows.keep_where(cells, options["where"])
        provenance.labels += labels
        provenance.findings += findings
    if not stored:
        provenance.findings += summary_rows.drop_totals(cells)
        rows.refuse_steps(cells)


def _grades(
    cells: Cells,
    options: Mapping[str, Any],
    provenance: Provenance,
    reason: pa.Array | None,
    stored: Provenance | None,
) -> dict[str, pa.Array]:
    if "passed" in cells and not (stored or provenance.grading) and grades.has_no_grade(cells):
        problem = (
            f"the column {cells.heading('passed')!r} is blank throughout, in one arm or all, so those runs have "
            "no grade."
        )
        raise advice.refusal(cells, problem)
    return grades.read_grades(cells, options, provenance, reason)


def _has_job_names(data: Mapping[str, pa.Array]) -> bool:
    return "run_id" in data and bool(
        pc.any(pc.match_substring_regex(data["run_id"], schema.JOB_NAME)).as_py()
    )


def _fill_from_job_names(data: dict[str, pa.Array]) -> None:
    lacking = [name for name in ("case", "arm", "repeat") if name not in data or data[name].null_count]
    if "run_id" not in data or not {"case", "arm"} & set(lacking):
        return
    parts = pc.extract_regex(data["run_id"], schema.JOB_NAME)
    if parts.null_count == len(parts):
        return
    for name in lacking:
        found = pc.struct_field(parts, name)
        if name == "arm":
            found = pc.if_else(pc.equal(found, "b"), "baseline", "variant").cast(_NEW_TEXT)
        data[name] = pc.coalesce(data[name], found) if name in data else found
