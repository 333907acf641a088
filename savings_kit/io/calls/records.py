"""Open a file of call records, streamed if it is large JSON Lines, and find the reader that knows them."""

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from savings_kit import schema
from savings_kit.findings import Finding
from savings_kit.io import files
from savings_kit.io.calls import claude_code, codex, langfuse, litellm, replies, spans, unconsumed
from savings_kit.io.calls.rows import Call, FoundCalls
from savings_kit.io.costs import spend
from savings_kit.io.tables import chunks, pages
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.content import Json, list_under, open_content, read_json
from savings_kit.io.tables.money import read_amounts
from savings_kit.io.tables.table import Table
from savings_kit.progress import Tick, no_tick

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
    page: pages.Page | None = None

    def calls(self, reading: FoundCalls) -> Iterator[Call]:
        assert self.reader is not None
        position = itertools.count(1)
        items = map(operator.itemgetter(0), zip(self.items, position, strict=False))
        with spend.written_by(self.reader.TOOL, lambda: f"{self.source}, record {next(position) - 1}"):
            yield from self.reader.read(_watched(items, self.reader, reading), reading)


def _watched(items: Iterable[Any], reader: ModuleType, reading: FoundCalls) -> Iterable[Any]:
    """Spans and observations are searched by their readers, which know which of them hold others."""
    if reader is replies:
        return unconsumed.in_replies(items, replies.usage_of, reading.unknown)
    if reader in _USAGE_AT:
        return unconsumed.in_records(items, unconsumed.Place(accounted=_USAGE_AT[reader]), reading.unknown)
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
    page = None if items is content.documents else pages.page_of(first, len(items))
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
