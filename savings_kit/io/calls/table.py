"""Read call-level usage from any of its sources into one checked table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files, folders, jobs
from savings_kit.io.calls import litellm, otel, providers
from savings_kit.io.costs import spend
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.content import Json, list_under, open_content
from savings_kit.io.tables.table import Table, from_frame, from_records
from savings_kit.io.tables.times import read_times
from savings_kit.io.tables.tokens import read_tokens
from savings_kit.options import CallOptions
from savings_kit.results import Finding

CallSource: TypeAlias = files.PathLike | Sequence[files.PathLike] | pd.DataFrame | Sequence[dict[str, Any]]

_TEXTS = ("call_id", "run_id", "case", "arm", "repeat", "purpose", "model", "provider")
_STATUSES = ("ok", "error", "cached")
_STATUS = {"ok": 0, "success": 0, "completed": 0, "error": 1, "failure": 1, "failed": 1, "cached": 2}


def load_calls(source: CallSource, options: CallOptions) -> pd.DataFrame:
    parts = [_checked(table, how) for table, how in _tables(source, options)]
    calls = pd.concat([frame for frame, _ in parts], ignore_index=True)
    provenance = Provenance.merged(
        [provenance for _, provenance in parts]
        + ([Provenance.of(source)] if isinstance(source, pd.DataFrame) else [])
    )
    if (twice := calls["call_id"].dropna().duplicated()).any():
        raise ConfigurationError(
            f"A call is counted twice: {wording.count(int(twice.sum()), 'record')} repeat an earlier ID, the first "
            f"being {checks.listing([calls['call_id'].dropna()[twice].iloc[0]])}. Give each record once."
        )
    named = calls["run_id"].str.extract(schema.JOB_NAME)
    named["arm"] = named["arm"].map({"b": "baseline", "v": "variant"})
    for name in ("case", "arm", "repeat"):
        calls[name] = calls[name].where(calls[name].notna(), named[name])
    stated = calls["purpose"].str.lower()
    calls["purpose"] = stated.where(stated.isin(jobs.PURPOSES), jobs.purposes(calls["run_id"], stated))
    for code, flags, text in (
        ("calls_without_cost", calls["cost"].isna(), "had no recorded cost. Give prices to compute it."),
        (
            "calls_without_input",
            calls["input_tokens"].isna(),
            "had no input count that could be told apart from the cache.",
        ),
        ("calls_replayed", calls["status"] == "cached", "came from a response cache, and used no tokens."),
    ):
        provenance.findings = [found for found in provenance.findings if found.code != code]
        provenance.findings += [Finding(code, f"{wording.count(int(flags.sum()), 'call')} {text}")] * bool(
            flags.any()
        )
    return provenance.mark(calls)


def _tables(source: Any, options: CallOptions) -> Iterator[tuple[Table, CallOptions]]:
    """Each source as a table, and the options that are still to be applied to it."""
    columns, contents = options.get("columns") or {}, list[Table | Json]()
    if isinstance(source, pd.DataFrame):
        contents = [from_frame(source, "the DataFrame of calls")]
    elif isinstance(source, list | tuple) and source and all(isinstance(item, dict) for item in source):
        contents = [Json("the list of calls", [list(source)], [1])]
    elif (paths := folders.paths_of(source)) is None:
        raise ConfigurationError(
            f"Calls must be a DataFrame, a path or a list of records, not {type(source).__name__}."
        )
    else:
        folders.refuse_same_file(paths, or_copy=True)
        contents = [_open(path, options) for path in paths]
    spans = []
    for content in contents:
        records = _records(content)
        if records and otel.recognises(records[0]):
            spans.append((content.source, records))  # a run's spans may lie in several files
        elif records and (litellm.recognises(records[0]) or any(map(providers.recognises, records[:100]))):
            yield _imported(records, content.source, columns.get("run_id")), {}
        else:
            yield content.table("calls") if isinstance(content, Json) else content, options
    if spans:
        names = ", ".join(name for name, _ in spans)
        with spend.written_by(otel.TOOL, names):
            rows = list(
                otel.read_all((record for _, records in spans for record in records), columns.get("run_id"))
            )
        yield from_records(rows, names), {}


def _open(path: Path, options: CallOptions) -> Table | Json:
    columns = options.get("columns") or {}
    return open_content(path, lambda cells: schema.CALLS.recognised(cells, columns), options.get("sheet"))


def _records(content: Table | Json) -> list[Any]:
    if isinstance(content, Json):
        first = content.documents[0]
        inner = first if isinstance(first, list) else list_under(first, "data")
        return inner if inner is not None and len(content.documents) == 1 else content.documents
    if not litellm.recognises(dict.fromkeys(content.header)):
        return []
    cells = Cells(content, schema.LITELLM, {})
    cells.refuse_totals()
    values = {name: cells.text(name).to_pylist() for name in cells.positions}
    for name in ("spend", "prompt_tokens", "completion_tokens"):
        if name in cells:
            numbers = cells.amounts(name) if name == "spend" else cells.counts(name)
            values[name] = np.where(np.isnan(numbers), None, numbers).tolist()  # type: ignore[call-overload]
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def _imported(records: list[Any], source: str, run_field: str | None) -> Table:
    tool = litellm if litellm.recognises(records[0]) else providers
    if tool is litellm:
        litellm.refuse_daily_sums(records[0], source)
    rows: list[dict[str, Any]] = []
    for number, record in enumerate(records, 1):
        with spend.written_by(tool.TOOL, f"{source}, record {number}"):
            rows += tool.read(record, run_field)
    return from_records(rows, source)


def _checked(table: Table, options: CallOptions) -> tuple[pd.DataFrame, Provenance]:
    cells = Cells(table, schema.CALLS, options.get("columns") or {}, options.get("decimal"))
    provenance = Provenance.in_columns(cells)
    provenance.findings += table.findings
    if not len(cells):
        raise InputError(f"{table.source}: there are no model calls in it. Export it again.")
    cells.refuse_totals()
    if "cost" not in cells and "output_tokens" not in cells:
        raise schema.CALLS.missing(["cost"], table.header, table.source)
    blank = np.full(len(cells), np.nan)
    cost = cells.amounts("cost") if "cost" in cells else blank
    includes_cache = options.get("input_includes_cache")
    if includes_cache is None and "input_tokens" in cells and "cache_read_tokens" in cells:
        includes_cache = schema.plain_name(cells.heading("input_tokens")) == "prompt_tokens" or None
    counts = read_tokens(cells, includes_cache, provenance.findings)
    if "cache_write_1h_tokens" in cells:
        counts["cache_write_1h_tokens"] = cells.counts("cache_write_1h_tokens")
    status = np.zeros(len(cells), int)
    if "status" in cells:
        status = cells.words("status", _STATUS, "is not one of ok, error and cached. Correct it.").clip(0)
    texts = {
        name: cells.text(name).to_pylist() if name in cells else [None] * len(cells)
        for name in (*_TEXTS, "cost_basis")
    }
    frame = pd.DataFrame(texts, dtype=object)
    frame["started_at"] = (
        read_times(cells, "started_at")
        if "started_at" in cells
        else pd.to_datetime(blank, utc=True).as_unit("us")
    )
    frame["status"], frame["cost"] = np.array(_STATUSES)[status], cost
    for name in (*schema.TOKEN_COLUMNS, "cache_write_1h_tokens"):
        none_kept = (
            name.startswith("cache") and "input_tokens" in counts
        )  # a table without the column has no cache
        frame[name] = pd.Series(counts.get(name, np.zeros(len(cells)) if none_kept else blank)).astype(
            "Int64"
        )
    provenance.currency = cells.currency
    return frame[[name for name in schema.CALLS.names if name in frame]], provenance
