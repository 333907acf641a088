"""A table of calls that has our columns, or columns that can be named."""

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.io.calls.rows import TEXTS, Columns
from savings_kit.io.costs import spend
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables import by_words
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.table import Table
from savings_kit.io.tables.times import read_times
from savings_kit.io.tables.tokens import read_tokens
from savings_kit.options import CallOptions
from savings_kit.stats.arrays import Floats

_STATUSES = ("ok", "error", "cached")
_STATUS = {"ok": 0, "success": 0, "completed": 0, "error": 1, "failure": 1, "failed": 1, "cached": 2}


def read(table: Table, options: CallOptions) -> tuple[Columns, Provenance]:
    named = options.get("columns") or {}
    cells = Cells(table, schema.CALLS, named, options.get("decimal"))
    provenance = Provenance.in_columns(cells)
    guessed = by_words.take_by_words(cells, {"cost", "model", *schema.TOKEN_COLUMNS} - named.keys())
    provenance.findings += [*table.findings, *by_words.drop_unreadable(cells, guessed)]
    if not len(cells):
        raise InputError(f"{table.source}: there are no model calls in it. Export it again.")
    cells.refuse_totals()
    if "cost" not in cells and "output_tokens" not in cells:
        raise schema.CALLS.missing(["cost"], table.header, table.source)
    blank = np.full(len(cells), np.nan)
    columns: Columns = {"cost": cells.amounts("cost") if "cost" in cells else blank}
    includes_cache = options.get("input_includes_cache")
    if includes_cache is None and "input_tokens" in cells and "cache_read_tokens" in cells:
        includes_cache = schema.plain_name(cells.heading("input_tokens")) == "prompt_tokens" or None
    counts = read_tokens(cells, includes_cache, provenance.findings)
    for name in schema.TOKEN_COLUMNS:
        has_no_cache = name.startswith("cache") and "input_tokens" in counts
        columns[name] = counts.get(name, np.zeros(len(cells)) if has_no_cache else blank)
    if "total_tokens" in cells:
        _add_up_to(cells.counts("total_tokens"), columns)
    if "service_tier" in cells:
        tiers, index = cells.distinct("service_tier")
        columns["price_context"] = np.array(
            [spend.price_context(service_tier=tier) for tier in tiers], object
        )[index]
    for unit in (unit for unit in schema.UNITS if unit in cells):
        columns[unit] = np.nan_to_num(cells.seconds(unit) if "seconds" in unit else cells.counts(unit))
    for name in (name for name in (*TEXTS, "cost_basis") if name in cells):
        texts, index = cells.distinct(name)
        columns[name] = np.array([text or None for text in texts], object)[index]
    status = (
        cells.words("status", _STATUS, "is not one of ok, error and cached. Correct it.")
        if "status" in cells
        else 0
    )
    columns["status"] = np.array(_STATUSES, object)[np.broadcast_to(status, len(cells)).clip(0)]
    if "is_sum" in cells:
        columns["is_sum"] = cells.words("is_sum", {"true": 1, "false": 0}, "is neither true nor false.") == 1
    times = (
        read_times(cells, "started_at")
        if "started_at" in cells
        else pd.to_datetime(blank, utc=True).as_unit("us")
    )
    columns["started_at"] = times.tz_convert(None).to_numpy()
    provenance.currency = cells.currency
    provenance.findings += by_words.about_the_rest(cells)
    return columns, provenance


def _add_up_to(whole: Floats, columns: Columns) -> None:
    """As `spend.adding_up`: what a total has beyond its parts is the cache, or else billed reasoning."""
    beyond = np.nan_to_num(whole - sum(columns[name] for name in schema.TOKEN_COLUMNS)).clip(0)
    is_cache = beyond == columns["cache_read_tokens"] + columns["cache_write_tokens"]
    columns["input_tokens"] = columns["input_tokens"] + beyond * is_cache
    columns["output_tokens"] = columns["output_tokens"] + beyond * ~is_cache
