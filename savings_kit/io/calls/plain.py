"""A table of calls that has our columns, or columns that can be named."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.io.calls import unconsumed
from savings_kit.io.calls.rows import TEXTS, Columns, field_column
from savings_kit.io.costs import spend
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables import by_words
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.money import read_amounts
from savings_kit.io.tables.table import Table
from savings_kit.io.tables.times import read_times
from savings_kit.io.tables.tokens import read_tokens
from savings_kit.options import CallOptions
from savings_kit.stats.arrays import Flags, Floats

_STATUSES = ("ok", "error", "cached")
_STATUS = {"ok": 0, "success": 0, "completed": 0, "error": 1, "failure": 1, "failed": 1, "cached": 2}


def read(table: Table, options: CallOptions, fields: Sequence[str]) -> tuple[Columns, Provenance]:
    named = options.get("columns") or {}
    cells = Cells(table, schema.CALLS, named, options.get("decimal"))
    provenance = Provenance.in_columns(cells)
    guessed = by_words.take_by_words(cells, {"cost", "model", *schema.TOKEN_COLUMNS} - named.keys())
    provenance.findings += [*table.findings, *by_words.drop_unreadable(cells, guessed)]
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
    provenance.findings += by_words.about_the_rest(cells)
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
    taken, top = set(cells.positions.values()), unconsumed.Place()
    nested, found = table.nested(), dict[str, Floats]()
    for at, heading in enumerate(table.header):
        if at in taken or not (at in nested or unconsumed.names_a_count(str(heading))):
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
