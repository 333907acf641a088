"""Read call-level usage from any of its sources into one checked table."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit import checks, progress, schema, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io import files, folders, jobs, opening
from savings_kit.io.calls import claude_code, plain, records, repeats, rows, spans
from savings_kit.io.calls.records import Records
from savings_kit.io.calls.rows import Columns, FoundCalls
from savings_kit.io.costs import spend
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables import pages, privacy
from savings_kit.io.tables.table import Table, from_frame, from_records
from savings_kit.options import CallOptions

CallSource: TypeAlias = files.PathLike | Sequence[files.PathLike] | pd.DataFrame | Sequence[dict[str, Any]]
_PLAIN_AT_ONCE = 50_000  # records
_ONLY_IF_USED = (*list(schema.UNITS)[1:], "price_context", "is_sum")


def load_calls(source: CallSource, options: CallOptions, fields: Sequence[str] = ()) -> pd.DataFrame:
    """Each of `fields` is sought where its tool keeps the user's own, and becomes a `rows.field_column`."""
    chunks: list[Columns] = []
    every = [Provenance.of(source)] if isinstance(source, pd.DataFrame) else []
    for part, provenance in _read(source, options, fields):
        chunks += part
        every.append(provenance)
    if not chunks:
        raise InputError(
            f"{source if isinstance(source, str | os.PathLike) else 'The calls'}: there are no model calls in it."
        )
    provenance, columns = Provenance.merged(every), _joined(chunks)
    provenance.findings += repeats.count_each_once(columns)
    for name in ("run_id", "case", "arm", "repeat", "model"):
        if names := privacy.new_names(pa.array(columns[name], pa.large_string(), from_pandas=True)):
            columns[name] = np.array([names.get(text, text) for text in columns[name]], object)
    _name_the_runs(columns)
    for code, flags, text in (
        ("calls_without_cost", np.isnan(columns["cost"]), "had no recorded cost. Give prices to compute it."),
        (
            "calls_without_input",
            np.isnan(columns["input_tokens"]),
            "had no input count that could be told apart from the cache.",
        ),
        ("calls_replayed", columns["status"] == "cached", "came from a response cache, and used no tokens."),
    ):
        provenance.findings = [found for found in provenance.findings if found.code != code]
        if flags.any():
            provenance.findings.append(Finding(code, f"{wording.count(int(flags.sum()), 'call')} {text}"))
    return provenance.mark(_frame(columns, fields))


def _read(
    source: Any, options: CallOptions, fields: Sequence[str]
) -> Iterator[tuple[list[Columns], Provenance]]:
    span_files: list[Records] = []  # a run's spans may lie in several files
    found: dict[str, pages.Page] = {}
    readings: list[FoundCalls] = []
    with progress.bar("Reading calls", None, "B") as bar:
        for opened, fills in _opened(source, options, bar):
            if isinstance(opened, Records) and opened.reader is spans and not fills:
                span_files.append(opened)
                continue
            if isinstance(opened, Records) and opened.page:
                found[opened.source] = opened.page
            for chunks, provenance in _read_one(opened, options, fields, readings):
                for chunk, (name, value) in itertools.product(chunks, fills.items()):
                    chunk[name] = np.full(len(chunk["cost"]), value, object)
                yield chunks, provenance
        if span_files:
            items = itertools.chain.from_iterable(each.items for each in span_files)
            names = ", ".join(each.source for each in span_files)
            findings = [finding for each in span_files for finding in each.findings]
            yield from _read_one(Records(names, items, spans, findings), options, fields, readings)
    yield [], Provenance(findings=[*pages.missing(found), *claude_code.missing_subagents(readings)])


def _opened(source: Any, options: CallOptions, bar: Any) -> Iterator[tuple[Records | Table, dict[str, str]]]:
    """Each source, with the arm, case and repeat that its path gives its calls."""
    opened = opening.open_source(source, placeholders=True)
    if isinstance(opened, pd.DataFrame):
        table = from_frame(opened, "the DataFrame of calls")
        table = replace(table, findings=Provenance.of(opened).findings)
        yield records.of_content(table), {}  # it may be a tool's own table
    elif isinstance(opened, list):
        yield from _opened_files(opened, options, bar)
    elif isinstance(opened, opening.InMemory) and opened.records:
        yield records.of_list(opened.records), {}
    else:
        raise ConfigurationError(
            f"Calls must be a DataFrame, a path or a list of records, not {type(source).__name__}."
        )


def _opened_files(
    named: list[opening.SourceFile], options: CallOptions, bar: Any
) -> Iterator[tuple[Records | Table, dict[str, str]]]:
    # Claude Code keeps a .meta.json, with no calls in it, beside a subagent's log.
    paths = [file for file in named if file.fills or not file.path.name.endswith(".meta.json")]
    folders.refuse_same_file([path for path, fills in paths if not fills], or_copy=True)
    bar.total, bar.unit_scale = sum(path.stat().st_size for path, _ in paths if path.is_file()), True
    for path, fills in paths:
        yield records.open_calls(path, options.get("columns") or {}, options.get("sheet"), bar.update), fills


def _read_one(
    opened: Records | Table, options: CallOptions, fields: Sequence[str], readings: list[FoundCalls]
) -> Iterator[tuple[list[Columns], Provenance]]:
    """What a tool's reader has to tell is added to `readings`."""
    if isinstance(opened, Table):
        columns, provenance = plain.read(opened, options, fields)
        yield [columns], provenance
    elif opened.reader is None:
        items, start = iter(opened.items), 1
        while (some := list(itertools.islice(items, _PLAIN_AT_ONCE))) or start == 1:
            table = from_records(some, opened.source, range(start, start + len(some)))
            table = replace(table, unit="record", findings=opened.findings)
            yield from _read_one(table, options, fields, readings)
            start += len(some)
    else:
        reading = FoundCalls(opened.source, (options.get("columns") or {}).get("run_id"), fields)
        chunks = rows.as_columns(opened.calls(reading), reading)
        about_fields = spend.unaccounted(reading.unknown, Path(opened.source).name)
        for unsaid in sorted(reading.unsaid):
            text = f"{Path(opened.source).name} does not say {unsaid}. A cost computed from it may be wrong."
            about_fields.append(Finding("usage_unaccounted", text))
        readings.append(reading)
        about_options = _unused(options, opened.reader.TOOL, chunks)
        yield (
            chunks,
            Provenance(findings=[*opened.findings, *reading.findings, *about_fields, *about_options]),
        )


def _unused(options: CallOptions, tool: str, chunks: list[Columns]) -> Iterator[Finding]:
    named = options.get("columns") or {}
    unused = [name for name in ("input_includes_cache", "decimal") if options.get(name) is not None]
    if unused := [*unused, *(f"columns: {name}" for name in named if name != "run_id")]:
        text = f"Records as {tool} writes them have no use for {checks.listing(unused)}, so that changed nothing."
        yield Finding("options_unused", text)
    if named.get("run_id") and chunks and not any("run_id" in chunk for chunk in chunks):
        yield Finding(
            "options_unused", f"No record has the field {checks.listing([named['run_id']])} to name its run."
        )


def _joined(chunks: list[Columns]) -> Columns:
    """A column at a time, so that little more than one copy is ever held."""
    sizes = [len(chunk["cost"]) for chunk in chunks]
    blanks = {
        **dict.fromkeys((*rows.TEXTS, "cost_basis"), np.array(None)),
        **dict.fromkeys(schema.UNITS, np.array(0.0)),
    }
    blanks |= {"is_sum": np.array(False), "logged": np.array(rows.ONCE, np.int8)}
    columns = {}
    for name in {name for chunk in chunks for name in chunk} | blanks.keys() - set(list(schema.UNITS)[1:]):
        parts = [
            chunk.pop(name) if name in chunk else np.broadcast_to(blanks[name], size)
            for chunk, size in zip(chunks, sizes, strict=True)
        ]
        columns[name] = np.concatenate(parts, dtype=float if parts[0].dtype.kind == "f" else None)
    return columns


def _name_the_runs(columns: Columns) -> None:
    """A job's name gives its calls their case, arm, repeat and purpose, where they state none."""
    index, runs = pd.factorize(columns["run_id"])
    special = np.flatnonzero([run[:4].lower() in ("cmp.", "shad", "eval") for run in runs])
    names = pd.Series(runs[special], dtype=object)
    parts = names.str.extract(schema.JOB_NAME).astype(object)
    parts["arm"] = parts["arm"].map({"b": "baseline", "v": "variant"}).astype(object)
    kinds, distinct = pd.factorize(columns["purpose"])
    stated = pd.Series([*(kind.lower() for kind in distinct), ""], dtype=object)
    columns["purpose"] = stated.where(stated.isin(jobs.PURPOSES), None).to_numpy(object)[kinds]
    parts["purpose"] = jobs.purposes(names).replace(jobs.PRODUCTION, None)
    for name in ("case", "arm", "repeat", "purpose") if len(special) else ():
        by_run = np.full(len(runs) + 1, None)
        by_run[special] = parts[name].where(parts[name].notna(), None)
        columns[name] = np.where(pd.isna(columns[name]), by_run[index], columns[name])
    by_kind = jobs.purposes(stated).to_numpy(object)[kinds]
    columns["purpose"] = np.where(pd.isna(columns["purpose"]), by_kind, columns["purpose"])


def _frame(columns: Columns, fields: Sequence[str]) -> pd.DataFrame:
    frame: dict[str, Any] = {}
    for name in (name for name in schema.CALLS.names if name in columns):
        values = columns.pop(name)
        if name in _ONLY_IF_USED and not values.astype(bool).any():
            continue
        if name == "started_at":
            values = pd.DatetimeIndex(values).tz_localize("UTC").array
        elif name.endswith(("_tokens", "searches")):
            values = pd.arrays.IntegerArray(np.nan_to_num(values).astype(np.int64), np.isnan(values))
        frame[name] = pd.Series(values, dtype=values.dtype, copy=False)
    for name in map(rows.field_column, fields):
        frame[name] = pd.Series(columns[name], dtype=object, copy=False)
    return pd.DataFrame(frame, copy=False)
