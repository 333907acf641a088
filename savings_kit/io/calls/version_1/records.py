"""Which of version 1's readers a file needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from savings_kit import schema
from savings_kit.io.calls.records import rows_of_a_tool
from savings_kit.io.calls.version_1 import litellm, otel, providers
from savings_kit.io.costs import spend
from savings_kit.io.tables.content import Json, list_under, open_content
from savings_kit.io.tables.table import Table, from_records


def tables(paths: list[Path]) -> Iterator[Table]:
    """A report gives its calls as files, and with no options."""
    spans = []
    for path in paths:
        content = open_content(path, lambda cells: schema.CALLS.recognised(cells, {}))
        records = _records(content)
        if records and otel.recognises(records[0]):
            spans += records
        elif records and (litellm.recognises(records[0]) or any(map(providers.recognises, records[:100]))):
            tool = litellm if litellm.recognises(records[0]) else providers
            with spend.written_by(tool.TOOL, content.source):
                yield from_records(
                    [row for record in records for row in tool.read(record, None)], content.source
                )
        else:
            yield content.table("calls") if isinstance(content, Json) else content
    if spans:
        with spend.written_by(otel.TOOL, "the spans"):
            yield from_records(list(otel.read_all(spans, None)), "the spans")


def _records(content: Table | Json) -> list[Any]:
    if isinstance(content, Table):
        return rows_of_a_tool(content)
    first = content.documents[0]
    inner = first if isinstance(first, list) else list_under(first, "data")
    return inner if inner is not None and len(content.documents) == 1 else content.documents
