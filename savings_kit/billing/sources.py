"""Tally calls from any source. A plain table is streamed, and a tool's log goes through its reader first."""

import os
from pathlib import Path
from typing import Any

from savings_kit import schema
from savings_kit.billing.tally import BillCounting, BillTally, CallReading
from savings_kit.io import files, opening
from savings_kit.io.calls import origin
from savings_kit.io.calls.table import load_calls
from savings_kit.io.costs.rates import PriceList
from savings_kit.io.streamed import Reading
from savings_kit.io.tables import arrow_streams
from savings_kit.option_declaration import only
from savings_kit.options import CallOptions, TableOptions
from savings_kit.streams.engines import tally_all

_STREAMED = (*origin.TABLES, ".jsonl", ".ndjson")


def tally_calls(source: Any, options: CallOptions, prices: PriceList | None) -> BillTally:
    reading = CallReading(schema.CALLS, only(TableOptions, options))
    if arrow_streams.is_stream(source):
        source = arrow_streams.opened(source)
    if _needs_a_reader(source, reading):
        calls = load_calls(origin.whole(source), options)
        return tally_all(calls, BillCounting(CallReading(schema.CALLS, {}), False, prices))
    return tally_all(source, BillCounting(reading, options.get("input_includes_cache"), prices))


def _needs_a_reader(source: Any, reading: Reading) -> bool:
    if not isinstance(source, str | os.PathLike | list | tuple):
        return origin.of_frame(source) is not None
    opened = opening.open_source(source, placeholders=True)
    if not isinstance(opened, list) or any(file.fills for file in opened):
        return True
    paths = [file.path for file in opened if not file.path.is_file() or file.path.stat().st_size]
    return not all(_can_be_streamed(path, reading) for path in paths)


def _can_be_streamed(path: Path, reading: Reading) -> bool:
    if files.suffix(path) not in _STREAMED:
        return False
    found = origin.of_file(path, reading)
    return found.reader is None and not found.is_page
