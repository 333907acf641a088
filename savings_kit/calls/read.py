"""Read call-level usage from any of its sources into one checked table."""

import itertools
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit import checks, progress, schema, wording
from savings_kit.calls import claude_code, codex, langfuse, litellm, replies, rows, spans, sums
from savings_kit.calls.rows import TEXTS, Call, Columns, FoundCalls, count_each_once, field_column
from savings_kit.calls.sums import PURPOSES
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.option_declaration import lists_options
from savings_kit.options import CallOptions
from savings_kit.prices import apply, spend
from savings_kit.progress import Tick, no_tick
from savings_kit.stats.intervals import Flags, Floats
from savings_kit.tables import chunks, documents, files, privacy
from savings_kit.tables.cells import Cells, about_the_rest, drop_unreadable, read_tokens, take_by_words
from savings_kit.tables.documents import Page
from savings_kit.tables.money import read_amounts
from savings_kit.tables.open import (
    InMemory,
    Json,
    SourceFile,
    list_under,
    open_content,
    open_source,
    read_json,
)
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import Table, from_frame, from_records
from savings_kit.tables.times import read_times

AGENTS = (claude_code, codex)
_READERS = (spans, litellm, langfuse, *AGENTS, replies)
# A bare colon opens a comment.
_SERVER_SENT = re.compile(rb"(\xef\xbb\xbf)?\s*((id|retry):.*\s+)*(event|data|):")
_USAGE_AT = {  # where a reader takes its counts from, or its format restates them
    litellm: r"(prompt|completion|total)_tokens|metadata\.(usage_object|additional_usage_values)|response\.usage",
    claude_code: r"((data\.message\.|event\.)?message\.|event\.)?usage|model_usage",
    codex: r"usage|payload\.(\w+\.)?(usage|\w+_token_usage)",
}
_STREAMED_FROM = 1 << 20  # bytes
_LOOKED_AT = 200  # records, to tell whose they are


@dataclass
class Records:
    """`reader` is None for plain records, which have our columns."""

    source: str
    items: Iterable[Any]
    reader: ModuleType | None
    findings: list[Finding]
    page: documents.Page | None = None

    def calls(self, reading: FoundCalls) -> Iterator[Call]:
        assert self.reader is not None
        position = itertools.count(1)
        items = map(operator.itemgetter(0), zip(self.items, position, strict=False))
        with spend.written_by(self.reader.TOOL, lambda: f"{self.source}, record {next(position) - 1}"):
            yield from self.reader.read(_watched(items, self.reader, reading), reading)


def _watched(items: Iterable[Any], reader: ModuleType, reading: FoundCalls) -> Iterable[Any]:
    """Spans and observations are searched by their readers, which know which of them hold others."""
    if reader is replies:
        return rows.in_replies(items, replies.usage_of, reading.unknown)
    if reader in _USAGE_AT:
        return rows.in_records(items, rows.Place(accounted=_USAGE_AT[reader]), reading.unknown)
    return items


def open_calls(
    path: Path, columns: schema.Columns, sheet: str | None, tick: Tick = no_tick
) -> Records | Table:
    """`tick` is told of the file's bytes as they are read."""
    is_lines = files.suffix(path) in (".jsonl", ".ndjson", ".json", ".log", ".txt", ".sse", ".out", "")
    if is_lines and (events := _server_sent(path)):
        tick(path.stat().st_size)
        return of_json(events)
    if is_lines and path.is_file() and (path.stat().st_size >= _STREAMED_FROM or path.suffix == ".gz"):
        findings: list[Finding] = []
        lines = chunks.json_records(path, findings, tick)
        head = list(itertools.islice(lines, _LOOKED_AT))
        if len(head) > 1 and not _is_a_page(head[0]):
            return Records(str(path), itertools.chain(head, lines), _reader(head), findings)
    content = open_content(path, lambda cells: schema.CALLS.recognised(cells, columns), sheet)
    tick(path.stat().st_size)
    return of_content(content)


def _server_sent(path: Path) -> Json | None:
    """A stream as it came over the wire, with ``data:`` before each event."""
    text = files.read_text(path) if _SERVER_SENT.match(files.head(path)) else ""
    lines = [
        line[5:] if line.startswith("data:") and "[DONE]" not in line[:13] else ""
        for line in text.split("\n")
    ]
    return read_json("\n".join(lines), str(path)) if any(lines) else None


def of_content(content: Table | Json) -> Records | Table:
    if isinstance(content, Table):
        items = rows_of_a_tool(content)
        return Records(content.source, items, _reader(items), list(content.findings)) if items else content
    return of_json(content)


def of_list(items: list[Any]) -> Records:
    return of_json(Json("the list of calls", [items], [1]))


def of_json(content: Json) -> Records:
    first, items = content.documents[0], content.documents
    if len(items) == 1 and (isinstance(first, list) or _reader([first]) is None):
        items = (
            first
            if isinstance(first, list)
            else list_under(first, "calls", "data", "records", "rows") or items
        )
    elif all(map(_is_a_page, items)):
        items = [item for each in items for item in list_under(each, "data") or ()]
        first = content.documents[-1]
    page = None if items is content.documents else documents.page_of(first, len(items))
    return Records(content.source, items, _reader(items[:_LOOKED_AT]), list(content.findings), page)


def _is_a_page(document: Any) -> bool:
    return isinstance(document, dict) and bool(list_under(document, "data")) and _reader([document]) is None


def _reader(head: list[Any]) -> ModuleType | None:
    return next((reader for reader in _READERS if any(map(reader.recognises, head[:_LOOKED_AT]))), None)


def reader_of_columns(header: Iterable[Any]) -> ModuleType | None:
    """The records of LiteLLM and Langfuse may be saved as a table."""
    names = dict.fromkeys(header)
    return next((reader for reader in (litellm, langfuse) if reader.recognises(names)), None)


def rows_of_a_tool(table: Table) -> list[Any]:
    """The records that a tool's table holds. None of any other table."""
    if reader_of_columns(table.header) is None:
        return []
    cells = Cells(table, schema.Schema("calls", dict.fromkeys(table.header, ()), ()), {})
    numbers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(
            ["spend", "totalCost", "total_cost", "calculatedTotalCost"], partial(read_amounts, cells)
        ),
        **dict.fromkeys(["prompt_tokens", "completion_tokens", "total_tokens"], cells.counts),
    }
    cells.refuse_totals()
    values = {
        name: cells.as_given(name)
        if cells.positions[name] in table.nested()
        else cells.text(name).to_pylist()
        for name in cells.positions
    }
    for name, read in numbers.items():
        if name in cells:
            values[name] = [None if math.isnan(number) else number for number in read(name).tolist()]
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


_STATUSES = ("ok", "error", "cached")
_STATUS = {"ok": 0, "success": 0, "completed": 0, "error": 1, "failure": 1, "failed": 1, "cached": 2}


def read(table: Table, options: CallOptions, fields: Sequence[str]) -> tuple[Columns, Provenance]:
    named = options.get("columns") or {}
    cells = Cells(table, schema.CALLS, named, options.get("decimal"))
    provenance = Provenance.in_columns(cells)
    guessed = take_by_words(cells, {"cost", "model", *schema.TOKEN_COLUMNS} - named.keys())
    provenance.findings += [*table.findings, *drop_unreadable(cells, guessed)]
    if not len(cells):
        raise InputError(f"{table.source}: there are no model calls in it. Export it again.")
    cells.refuse_totals()
    columns = read_spend(cells, options.get("input_includes_cache"), provenance.findings)
    columns |= {name: _texts(cells, name) for name in (*TEXTS, "cost_basis") if name in cells}
    for name in fields:
        columns[field_column(name)] = _texts(Cells(table, schema.CALLS, {"run_id": name}), "run_id")
    columns["status"] = statuses(cells)
    if "is_sum" in cells:
        columns["is_sum"] = are_sums(cells)
    columns["started_at"] = _times(cells).tz_convert(None).to_numpy()
    provenance.currency = cells.currency
    provenance.findings += about_the_rest(cells)
    return columns, provenance


def read_spend(cells: Cells, includes_cache: bool | None, findings: list[Finding]) -> Columns:
    """Each call's cost, its tokens and whatever else sets its price."""
    table = cells.table
    if "cost" not in cells and "output_tokens" not in cells:
        raise schema.CALLS.missing(["cost"], table.header, table.source)
    columns: Columns = {
        "cost": read_amounts(cells, "cost") if "cost" in cells else np.full(len(cells), np.nan)
    }
    columns |= _tokens(cells, includes_cache, findings)
    columns |= _price_context_and_units(cells)
    findings += spend.unaccounted(_account_for_tokens(table, cells, columns), Path(table.source).name)
    return columns


def are_sums(cells: Cells) -> Flags:
    flags: Flags = cells.words("is_sum", {"true": 1, "false": 0}, "is neither true nor false.") == 1
    return flags


def _tokens(cells: Cells, includes_cache: bool | None, findings: list[Finding]) -> Columns:
    """Where the input is counted, a kind of cache token that has no column is taken as unused."""
    if includes_cache is None and "input_tokens" in cells and "cache_read_tokens" in cells:
        includes_cache = schema.plain_name(cells.heading("input_tokens")) == "prompt_tokens" or None
    counts = read_tokens(cells, includes_cache, findings)
    columns: Columns = {}
    for name in schema.TOKEN_COLUMNS:
        is_unused = name.startswith("cache") and "input_tokens" in counts
        columns[name] = counts.get(name, np.full(len(cells), 0.0 if is_unused else np.nan))
    return columns


def _price_context_and_units(cells: Cells) -> Columns:
    columns: Columns = {}
    if "service_tier" in cells:
        tiers, index = cells.distinct("service_tier")
        contexts = [spend.price_context(service_tier=tier) for tier in tiers]
        columns["price_context"] = np.array(contexts, object)[index]
    for unit in schema.UNITS:
        if unit in cells:
            columns[unit] = np.nan_to_num(cells.seconds(unit) if "seconds" in unit else cells.counts(unit))
    return columns


def _texts(cells: Cells, name: str) -> Any:
    texts, index = cells.distinct(name)
    return np.array([text or None for text in texts], object)[index]


def statuses(cells: Cells) -> Any:
    """A blank is ok."""
    if "status" not in cells:
        return np.array(["ok"], object).repeat(len(cells))
    index = cells.words("status", _STATUS, "is not one of ok, error and cached. Correct it.")
    return np.array(_STATUSES, object)[index.clip(0)]


def _times(cells: Cells) -> pd.DatetimeIndex:
    if "started_at" in cells:
        return read_times(cells, "started_at")
    return pd.to_datetime(np.full(len(cells), np.nan), utc=True).as_unit("us")


def _account_for_tokens(table: Table, cells: Cells, columns: Columns) -> list[str]:
    """Hold the counts to their total, and name those of other columns that are no copy or part of them."""
    others = _other_counts(table, cells)
    unknown: list[str] = []
    thoughts = [name for name in others if re.search("reasoning|thinking|thought", name, re.IGNORECASE)]
    reasoning = others[thoughts[0]] if thoughts else columns.get("output_reasoning_tokens", 0)
    if "total_tokens" in cells:
        unknown += _add_up_to(cells.counts("total_tokens"), reasoning, columns)
    if not others:
        return unknown
    inputs, output, read, write = (np.nan_to_num(columns[name]) for name in schema.TOKEN_COLUMNS)
    forms = (inputs, output, read, write, inputs + read + write, inputs + read + write + output)
    for name, counts in others.items():
        is_part = name in thoughts and (counts <= output).all()
        if not is_part and not any(((counts == form) | (counts == 0)).all() for form in forms):
            unknown.append(name)
    return unknown


def _other_counts(table: Table, cells: Cells) -> dict[str, Floats]:
    """The counts of tokens in the columns that are not read, at any depth."""
    taken, top = set(cells.positions.values()), rows.Place()
    nested, found = table.nested(), dict[str, Floats]()
    for at, heading in enumerate(table.header):
        if at in taken or not (at in nested or rows.names_a_count(str(heading))):
            continue
        column = Cells(table, schema.Schema("calls", {"other": ()}, ()), {"other": heading})
        values = column.as_given("other") if at in nested else column.text("other").to_pylist()
        for row, value in enumerate(values):
            for count in top.counts({heading: value}):
                if count.path not in found:
                    found[count.path] = np.zeros(len(cells))
                found[count.path][row] += count.value
    return found


def _add_up_to(whole: Floats, reasoning: Any, columns: Columns) -> tuple[str, ...]:
    beyond = np.nan_to_num(whole - sum(columns[name] for name in schema.TOKEN_COLUMNS)).clip(0)
    cached = columns["cache_read_tokens"] + columns["cache_write_tokens"]
    thought, unnamed = spend.beyond_parts(beyond, cached, reasoning)
    columns["input_tokens"] = columns["input_tokens"] + beyond - thought - unnamed
    columns["output_tokens"] = columns["output_tokens"] + thought
    return spend.UNNAMED if unnamed.any() else ()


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
    provenance.findings += count_each_once(columns)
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
    found: dict[str, Page] = {}
    readings: list[FoundCalls] = []
    with progress.bar("Reading calls", None, "B") as bar:
        for opened, fills in _opened(source, options, bar):
            if isinstance(opened, Records) and opened.reader is spans and not fills:
                span_files.append(opened)
                continue
            if isinstance(opened, Records) and opened.page:
                found[opened.source] = opened.page
            for parts, provenance in _read_one(opened, options, fields, readings):
                for chunk, (name, value) in itertools.product(parts, fills.items()):
                    chunk[name] = np.full(len(chunk["cost"]), value, object)
                yield parts, provenance
        if span_files:
            items = itertools.chain.from_iterable(each.items for each in span_files)
            names = ", ".join(each.source for each in span_files)
            findings = [finding for each in span_files for finding in each.findings]
            yield from _read_one(Records(names, items, spans, findings), options, fields, readings)
    yield [], Provenance(findings=[*documents.missing(found), *claude_code.missing_subagents(readings)])


def _opened(source: Any, options: CallOptions, bar: Any) -> Iterator[tuple[Records | Table, dict[str, str]]]:
    """Each source, with the arm, case and repeat that its path gives its calls."""
    opened = open_source(source, placeholders=True)
    if isinstance(opened, pd.DataFrame):
        table = from_frame(opened, "the DataFrame of calls")
        table = replace(table, findings=Provenance.of(opened).findings)
        yield of_content(table), {}  # it may be a tool's own table
    elif isinstance(opened, list):
        yield from _opened_files(opened, options, bar)
    elif isinstance(opened, InMemory) and opened.records:
        yield of_list(opened.records), {}
    else:
        raise ConfigurationError(
            f"Calls must be a DataFrame, a path or a list of records, not {type(source).__name__}."
        )


def _opened_files(
    named: list[SourceFile], options: CallOptions, bar: Any
) -> Iterator[tuple[Records | Table, dict[str, str]]]:
    # Claude Code keeps a .meta.json, with no calls in it, beside a subagent's log.
    paths = [file for file in named if file.fills or not file.path.name.endswith(".meta.json")]
    files.refuse_same_file([path for path, fills in paths if not fills], or_copy=True)
    bar.total, bar.unit_scale = sum(path.stat().st_size for path, _ in paths if path.is_file()), True
    for path, fills in paths:
        yield open_calls(path, options.get("columns") or {}, options.get("sheet"), bar.update), fills


def _read_one(
    opened: Records | Table, options: CallOptions, fields: Sequence[str], readings: list[FoundCalls]
) -> Iterator[tuple[list[Columns], Provenance]]:
    """What a tool's reader has to tell is added to `readings`."""
    if isinstance(opened, Table):
        columns, provenance = read(opened, options, fields)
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
    columns["purpose"] = stated.where(stated.isin(PURPOSES), None).to_numpy(object)[kinds]
    parts["purpose"] = sums.purposes(names).replace(sums.PRODUCTION, None)
    for name in ("case", "arm", "repeat", "purpose") if len(special) else ():
        by_run = np.full(len(runs) + 1, None)
        by_run[special] = parts[name].where(parts[name].notna(), None)
        columns[name] = np.where(pd.isna(columns[name]), by_run[index], columns[name])
    by_kind = sums.purposes(stated).to_numpy(object)[kinds]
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


@lists_options(CallOptions)
def read_calls(source: CallSource, **given: Any) -> pd.DataFrame:
    """Read records of model calls: LiteLLM logs, OpenTelemetry spans, OpenAI or Anthropic replies, or a table.

    For a tool's records, ``columns={"run_id": NAME}`` names the field or attribute that holds each call's run.

    Args:
        source: A file, a folder or a pattern, a list of those, a list of records as dictionaries, or a DataFrame.
        **given: Those of `CallOptions`.

    Returns:
        A DataFrame with one row for each call. `call_id`, `run_id`, `case`, `arm`, `repeat` and `purpose` say what
        it belongs to. The other columns are `model`, `provider`, `started_at`, `status` ("ok", "error" or
        "cached"), the token counts, `cost` and `cost_basis`. What a record does not give is missing, and not zero.

    Raises:
        InputError: A file cannot be read, holds no model calls, or has a value that is not valid.
        ConfigurationError: An option or the type of the source is not valid, or a call is counted twice.

    Examples:
        >>> import savings_kit as sk
        >>> import pandas as pd
        >>> log = pd.DataFrame({"run_id": ["a"], "model": ["small"], "input_tokens": [2000], "output_tokens": [200]})
        >>> calls = sk.read_calls(log, prices={"small": {"input": 1, "output": 5}})  # invented prices
        >>> calls[["run_id", "cost", "cost_basis"]]
          run_id   cost cost_basis
        0      a  0.003   computed
    """
    options = CallOptions(given)
    calls = apply.apply(
        load_calls(source, options), options.get("prices"), options.get("reprice"), None, "call"
    )
    return Provenance.of(calls).mark(calls)


def sum_calls(calls: CallSource, *, by: Literal["run", "purpose"] = "run") -> pd.DataFrame:
    """Add up the tokens and costs of model calls, for each run or for each purpose.

    Args:
        calls: A table from `read_calls`, or anything that `read_calls` takes.
        by: "run" gives a row for each run, with a judge's calls in rows of their own. "purpose" gives a row for
            each of production, comparison, shadow, eval and judge that has any calls.

    Returns:
        A DataFrame with the number of `calls` and the sums of their tokens and `cost`. A sum is missing if any of
        its parts is; `known_cost` adds up the costs that are known, and `calls_without_cost` counts the others.
        `cached_calls` counts the replies from a response cache. `cost_basis` is "computed" if any cost was
        computed from prices, and otherwise "reported".

    Raises:
        InputError: The calls cannot be read.
        ConfigurationError: `by` or the type of `calls` is not valid, or a call is counted twice.

    Examples:
        >>> import savings_kit as sk
        >>> import pandas as pd
        >>> calls = pd.DataFrame({"run_id": ["a", "a", "b", "b"], "cost": [0.01, 0.02, 0.04, None]})
        >>> sk.sum_calls(calls)[["run_id", "calls", "cost", "known_cost"]]
          run_id  calls  cost  known_cost
        0      a      2  0.03        0.03
        1      b      2   NaN        0.04
    """
    table = load_calls(calls, CallOptions())
    if checks.choice("by", by, ("run", "purpose")) == "run":
        result = sums.summed(table, ["run_id", "case", "arm", "repeat", "purpose"]).reset_index()
    else:
        result = sums.summed(table, ["purpose"])
        result = result.loc[[name for name in sums.PURPOSES if name in result.index]].reset_index()
    return replace(Provenance.of(table), input_is_apart=True).mark(result)


def read_agent_log(content: Json) -> tuple[list[spend.Request], FoundCalls]:
    """Return the requests of a coding agent's log, each once, and the log's `seconds`, `failure` and `findings`."""
    log = FoundCalls(content.source)
    calls = list(of_json(content).calls(log))
    log.unknown.update(name for call in calls for name in call.usage.unknown)
    log.findings += [*spend.unaccounted(log.unknown, "An agent's log"), *claude_code.missing_subagents([log])]
    dropped = rows.counted_elsewhere(
        np.array([str(call.session) for call in calls], object),
        np.array([call.logged for call in calls], int),
        np.array([min(call.usage.spend.tokens, 10**15) for call in calls], float),
        np.array([bool(call.model) or call.usage.spend.cost is not None for call in calls], bool),
    )
    return [
        spend.Request(
            each.model,
            each.usage.spend,
            each.started_at,
            each.provider,
            each.usage.units,
            each.price_context,
            not each.is_sum,
        )
        for each in itertools.compress(calls, ~dropped)
    ], log
