"""Tally calls from any source. A plain table is streamed, and a tool's log goes through its reader first."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from savings_kit import schema
from savings_kit.billing.tally import BillCounting, BillTally, CallReading
from savings_kit.io import files, opening
from savings_kit.io.calls import langfuse, litellm, records
from savings_kit.io.calls.table import load_calls
from savings_kit.io.costs.rates import PriceList
from savings_kit.io.streamed import Reading
from savings_kit.io.tables import arrow_streams
from savings_kit.option_declaration import only
from savings_kit.options import CallOptions, TableOptions
from savings_kit.streams.engines import tally_all

_TABLES = (".csv", ".tsv", ".parquet", ".xlsx")
_LINES = (".jsonl", ".ndjson")


def tally_calls(source: Any, options: CallOptions, prices: PriceList | None) -> BillTally:
    reading = CallReading(schema.CALLS, only(TableOptions, options))
    if arrow_streams.is_stream(source):
        source = arrow_streams.opened(source)
    if _needs_a_reader(source, reading):
        calls = load_calls(source, options)
        return tally_all(calls, BillCounting(CallReading(schema.CALLS, {}), False, prices))
    return tally_all(source, BillCounting(reading, options.get("input_includes_cache"), prices))


def _needs_a_reader(source: Any, reading: Reading) -> bool:
    if isinstance(source, arrow_streams.Stream):
        return _are_a_tools(source.fields.names)
    if not isinstance(source, str | os.PathLike | list | tuple):
        return False
    opened = opening.open_source(source, placeholders=True)
    if not isinstance(opened, list) or any(file.fills for file in opened):
        return True
    paths = [file.path for file in opened if not file.path.is_file() or file.path.stat().st_size]
    tables = {files.suffix(path): path for path in paths if files.suffix(path) in _TABLES}  # one of each kind
    others = [path for path in paths if files.suffix(path) not in _TABLES]
    return any(_is_a_tools_table(path, reading) for path in tables.values()) or not all(
        _has_plain_lines(path, reading) for path in others
    )


def _is_a_tools_table(path: Path, reading: Reading) -> bool:
    first = next(reading.tables([path]), None)
    return _are_a_tools(first.header if first else ())


def _are_a_tools(columns: Sequence[str]) -> bool:
    names = dict.fromkeys(columns)
    return litellm.recognises(names) or langfuse.recognises(names)


def _has_plain_lines(path: Path, reading: Reading) -> bool:
    if files.suffix(path) not in _LINES:
        return False
    opened = records.open_calls(path, reading.columns, None)
    return isinstance(opened, records.Records) and opened.reader is None and opened.page is None
