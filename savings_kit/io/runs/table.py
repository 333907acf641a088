"""From the cells of a table to a checked table of runs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io.costs.spend import Request
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables.cells import BLANK, Cells, blanks
from savings_kit.io.tables.table import Table, plain_array
from savings_kit.options import ReadOptions
from savings_kit.results import Finding
from savings_kit.stats.arrays import Floats, Ints

_YES = "true t yes y pass passed success correct resolved ok 1 1.0 1.00 1,0 1,00 wahr vrai verdadero ✓ ✔ ✅"
_NO = "false f no n fail failed failure incorrect unresolved 0 0.0 0.00 0,0 0,00 falsch faux falso ✗ ✘ ❌"
_PASSED = dict.fromkeys(_YES.split(), 1) | dict.fromkeys(_NO.split(), 0)
_OK, _ERROR = schema.STATUSES.index("ok"), schema.STATUSES.index("error")
_STATUS = (
    {status: code for code, status in enumerate(schema.STATUSES)}
    | dict.fromkeys(["completed", "done", "success", "succeeded", "pass", "passed", "fail"], _OK)
    | dict.fromkeys(["errored", "timeout"], _ERROR)
)
_NEW_TEXT = pa.large_string()


@dataclass(frozen=True)
class SourceRuns:
    """The runs of one source. Without an arm column, they are one arm that is yet to be named."""

    source: str
    data: pa.Table
    provenance: Provenance
    place: Callable[[int], str]
    label: str | None = None  # a name for that arm, where the file's own is none
    requests: Mapping[int, Sequence[Request]] = field(default_factory=dict)  # by row, where they are known
    checksums: Mapping[str, str] = field(default_factory=dict)  # of each case's content
    stated: Mapping[str, Any] = field(default_factory=dict)  # every value that an export states
    settings: Mapping[str, Any] = field(default_factory=dict)  # those of them that say how to judge the runs

    @property
    def arm_name(self) -> str:
        """For runs that are one arm."""
        return self.label or Path(self.source.removesuffix(".gz")).stem

    def with_text(self, name: str, values: pa.Array) -> "SourceRuns":
        others = self.data.drop_columns([name]) if name in self.data.column_names else self.data
        return replace(self, data=others.append_column(name, values))

    def as_arm(self, name: str) -> "SourceRuns":
        return self.with_text("arm", pa.repeat(pa.scalar(name, _NEW_TEXT), len(self.data)))


def columns_of(options: ReadOptions) -> schema.Columns:
    """In a plain table, the scorer is the column that holds the passes."""
    scorer = options.get("scorer")
    return {**({} if scorer is None else {"passed": scorer}), **(options.get("columns") or {})}


def load_table(table: Table, options: ReadOptions, *, needs_arm: bool = True) -> SourceRuns:
    if not len(table.labels):
        raise InputError(f"{table.source}: there are no runs in it. If it was cut short, export it again.")
    cells = Cells(table, schema.RUNS, columns_of(options), options.get("decimal"))
    data = {name: cells.text(name) for name in _TEXT_COLUMNS if name in cells}
    _fill_from_job_names(data)
    required = [name for name in schema.RUNS.required if needs_arm or name != "arm"]
    if options.get("prices") is not None or options.get("calls") is not None:
        required.remove("cost")
    if missing := [name for name in required if name not in cells and name not in data]:
        raise schema.RUNS.missing(missing, table.header, table.source)
    if not len(cells):
        raise InputError(f"{table.source}: it has a header and no runs. Export it again.")
    for name in ("case", "arm"):
        if name in data:
            cells.refuse(
                name if name in cells else "run_id",
                blanks(data[name]),
                f"gives this run no {name}. Fill it in; if the row is a total or a note, remove it.",
            )

    provenance = Provenance.in_columns(cells)
    provenance.columns = {
        ours: cells.heading(ours) for ours in cells.positions if cells.heading(ours) != ours
    }
    provenance.findings += table.findings
    costs = cells.amounts("cost") if "cost" in cells else np.full(len(cells), np.nan)
    data["cost"] = pa.array(costs, from_pandas=True)
    data |= _outcomes(cells, data.get("reason"), options.get("threshold"))
    provenance.currency = cells.currency
    for name, counts in read_tokens(cells, options.get("input_includes_cache"), provenance).items():
        data[name] = pa.array(counts, from_pandas=True).cast(pa.int64())
    if "cost_basis" in cells:
        bases = {basis: code for code, basis in enumerate(schema.COST_BASES)}
        codes = cells.words("cost_basis", bases, "is not one of reported, billed and computed. Correct it.")
        data["cost_basis"] = _named(codes, schema.COST_BASES)
    return SourceRuns(table.source, pa.table(data), provenance, cells.place)


_TEXT_COLUMNS = ("case", "arm", "repeat", "reason", "run_id", "model", "started_at", "currency")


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


def read_passed(cells: Cells) -> Ints:
    return cells.words(
        "passed",
        _PASSED,
        "is neither a pass nor a failure. Use true or false, or 1 or 0; for scores, give threshold= or --threshold.",
    )


def _outcomes(cells: Cells, reason: pa.Array | None, threshold: float | None) -> dict[str, pa.Array]:
    if threshold is None:
        passed = read_passed(cells)
    else:
        if pa.types.is_boolean(cells.table.column(cells.positions["passed"]).type):
            raise ConfigurationError(
                f"{cells.table.source}: {cells.heading('passed')!r} holds passes and failures, so threshold has no "
                "score to judge. Give it where the scores are read, or name their column with scorer= or --scorer."
            )
        scores = cells.values("passed", whole=False)
        passed = np.where(np.isnan(scores), BLANK, scores >= checks.number("threshold", threshold))
    status = np.full(len(cells), _OK)
    if "status" in cells:
        stated = cells.words(
            "status",
            _STATUS,
            f"is not one of {', '.join(schema.STATUSES)}. Correct it, or ignore the column with "
            'columns={"status": None} or --column status=.',
        )
        status = np.where(stated == BLANK, _OK, stated)
    ungraded = (passed == BLANK) & (status == _OK)
    status[ungraded] = _ERROR
    outcomes = {
        "passed": pa.array((passed == 1) & (status != _ERROR)),
        "status": _named(status, schema.STATUSES),
    }
    if ungraded.any():
        why = _named(np.where(ungraded, 0, BLANK), ["ungraded"])
        outcomes["reason"] = why if reason is None else pc.coalesce(reason, why)
    return outcomes


def _named(codes: Ints, names: Sequence[str]) -> pa.Array:
    return pa.array(names, _NEW_TEXT).take(pa.array(codes, mask=codes == BLANK))


def read_tokens(cells: Cells, includes_cache: bool | None, provenance: Provenance) -> dict[str, Floats]:
    checks.flag("input_includes_cache", includes_cache or False)
    tokens = {name: cells.counts(name) for name in schema.TOKEN_COLUMNS if name in cells}
    if "input_tokens" not in tokens:
        return tokens
    cached = [tokens[name] for name in ("cache_read_tokens", "cache_write_tokens") if name in tokens]
    if includes_cache:
        if not cached:
            raise schema.RUNS.missing(["cache_read_tokens"], cells.table.header, cells.table.source)
        cells.refuse(
            "input_tokens",
            tokens["input_tokens"] < np.nansum(cached, axis=0),
            "is below the run's cache counts, so it cannot include them. Leave out input_includes_cache.",
        )
        tokens["input_tokens"] = tokens["input_tokens"] - np.sum(cached, axis=0)
    elif includes_cache is None and "cache_read_tokens" in cells:
        heading = cells.heading("cache_read_tokens")
        if schema.plain_name(heading) in schema.INCLUSIVE_CACHE_NAMES:
            tokens["input_tokens"] = np.full(len(cells), np.nan)
            text = (
                f"The column {heading!r} suggests that the input tokens include cached ones, so no input-token "
                "figure is given. Costs are not affected. Settle it with input_includes_cache=True or False "
                "(--input-includes-cache or --input-excludes-cache)."
            )
            provenance.findings.append(Finding("input_may_include_cache", text))
    return tokens


def to_frame(parts: Sequence[SourceRuns]) -> pd.DataFrame:
    """Join sources into the runs table, and refuse a run that is there twice."""
    data = pa.concat_tables([part.data for part in parts], promote_options="permissive")
    starts = np.cumsum([0, *(len(part.data) for part in parts)])

    def place(row: int) -> str:
        part = int(np.searchsorted(starts, row, side="right")) - 1
        return parts[part].place(row - int(starts[part]))

    if "repeat" in data.column_names:
        data = data.set_column(
            data.column_names.index("repeat"), "repeat", _whole_if_possible(data["repeat"])
        )
    _refuse_twice(
        data,
        ["run_id"],
        place,
        'Remove one. If the column only numbers the repeats, say so: columns={"repeat": "run_id"}.',
    )
    _refuse_twice(data, ["case", "arm", "repeat"], place, "Remove one, or give each run its own repeat.")
    ordered = data.select([name for name in schema.RUNS.names if name in data.column_names])
    frame = ordered.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get, use_threads=False)
    provenance = Provenance.merged([part.provenance for part in parts])
    versions = Counter(case for case, _ in {pair for part in parts for pair in part.checksums.items()})
    if changed := sorted(case for case, number in versions.items() if number > 1):
        text = f"The arms ran different versions of {checks.listing(changed, most=5)}, so those are not like for like."
        provenance.findings.append(Finding("cases_differ", text))
    return provenance.mark(frame)


def _whole_if_possible(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    for kind in (pa.int64(), pa.float64()):
        try:
            return labels.cast(kind).cast(pa.int64())
        except pa.ArrowInvalid:
            continue
    return labels


def _refuse_twice(data: pa.Table, names: list[str], place: Callable[[int], str], cure: str) -> None:
    if not set(names) <= set(data.column_names):
        return
    key: Any = np.zeros(len(data), np.int64)
    for name in names:
        encoded = plain_array(data[name]).dictionary_encode(null_encoding="encode")
        key *= len(encoded.dictionary)
        key += encoded.indices.to_numpy()
    named = ~blanks(plain_array(data[names[-1]]))
    ordered = key[named]
    ordered.sort()
    if not (repeated := int((ordered[1:] == ordered[:-1]).sum())):
        return
    rows = np.flatnonzero(named)
    second = int(rows[pd.Series(key[rows]).duplicated().argmax()])
    first = int((key == key[second]).argmax())
    which = ", ".join(f"{name} {data[name][second].as_py()!r}" for name in names)
    also = f" {repeated:,} rows repeat an earlier one." if repeated > 1 else ""
    raise ConfigurationError(
        f"A run is counted twice: {place(first)} and {place(second)} both have {which}. {cure}{also}"
    )
