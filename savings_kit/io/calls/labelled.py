"""A log of calls as records of production, with the labels that its metadata holds as columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.io import files, opening
from savings_kit.io.calls import langfuse, origin, records
from savings_kit.io.calls.rows import field_column
from savings_kit.io.calls.table import load_calls
from savings_kit.io.provenance import Provenance
from savings_kit.io.streamed import Reading, RecordCells
from savings_kit.io.tables import json_text, nested
from savings_kit.io.tables.column_words import names_a_group
from savings_kit.io.tables.table import Table, from_frame, with_columns

_LABELS = ("request", "cluster", "arm", "tenant", "passed", "time", "input_tokens_before")
_USERS = ("user_id", "end_user")  # sought in traffic, where they may show that a cluster was not named
_OWN_FIELDS = {"request": "run_id", "arm": "arm", "time": "started_at"}  # that every tool's reader gives


@dataclass(frozen=True)
class LabelledReading(Reading):
    """Records whose labels may lie in a column of `metadata`, or be those of a tool's table."""

    def cells(self, table: Table) -> RecordCells:
        if "request" in self.schema.names and (rows := records.rows_of_a_tool(table)):
            frame = _from_tool(rows, self)
            table = from_frame(frame, table.source)
            cells = self.of_tool().cells(table)
            cells.remarks += Provenance.of(frame).findings
            return cells
        return super().cells(self._with_metadata(table))

    def of_tool(self) -> Reading:
        """For what `calls_of_a_tool` gives, whose columns have our names."""
        return Reading(self.schema, {"columns": {name: None for name, at in self.columns.items() if not at}})

    def _with_metadata(self, table: Table) -> Table:
        if "metadata" not in table.header:
            return table
        objects = list(map(json_text.as_object, table.values(list(table.header).index("metadata"))))
        present = {self.schema.named_by(heading, self.columns) for heading in table.header}
        found: dict[str, list[Any]] = {}
        for key in dict.fromkeys(key for each in objects for key in each):
            ours = self.schema.named_by(str(key), self.columns)
            is_wanted = ours in _LABELS and ours not in present if ours else names_a_group(str(key))
            if is_wanted and key not in table.header:
                found[key] = [each.get(key) for each in objects]
        for path in filter(None, self.columns.values()):
            if path.startswith("metadata.") and path not in table.header:
                values = [nested.at_path(each, path.removeprefix("metadata.")) for each in objects]
                if any(value is not None for value in values):
                    found[path] = values
        return with_columns(table, found)


def calls_of_a_tool(source: Any, reading: LabelledReading) -> pd.DataFrame | None:
    """None for a plain table. A tool's files are read together, since one call may stand in several."""
    if origin.of_frame(source) is langfuse:  # a span and the generation that it restates may be rows apart
        return _from_tool(origin.whole(source), reading)
    items = files.listed(source)
    if not items or not all(isinstance(item, str | Path | dict) for item in items):
        return None
    opened = opening.open_source(source, placeholders=True)
    if isinstance(opened, opening.InMemory):
        reader = records.of_list(opened.records).reader
    elif isinstance(opened, list) and opened:
        reader = origin.of_file(max((file.path for file in opened), key=_size), reading).reader
    else:
        return None
    if reader is None:
        return None
    if reader in records.AGENTS:
        return _from_agent(source, reading, reader.TOOL)
    return _from_tool(source, reading)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _from_agent(source: Any, reading: LabelledReading, tool: str) -> pd.DataFrame:
    named = {ours: theirs for ours, theirs in reading.columns.items() if theirs}
    if named not in ({"request": "run_id"}, {"request": "session_id"}):
        raise InputError(
            f'The logs of {tool} hold no labels but the session. Give request="session_id" alone, and name the arm '
            "by the path, as in logs/{arm}/*.jsonl."
        )
    calls = load_calls(source, {})
    return _as_records(calls, {ours: calls[own] for ours, own in _OWN_FIELDS.items()}, reading.schema)


def _from_tool(source: Any, reading: LabelledReading) -> pd.DataFrame:
    paths = _paths(reading)
    own = {ours: name for ours, name in _OWN_FIELDS.items() if paths.get(ours) in (ours, name)}
    calls = _with_fields(source, [path for ours, path in paths.items() if ours not in own])
    labels = {ours: calls[name] for ours, name in own.items() if calls[name].notna().any()}
    sought = {ours: path for ours, path in paths.items() if ours not in labels}
    if len(labels) < len(own):  # a field of that name may lie where the reader does not look unasked
        calls = _with_fields(source, sought.values())
    for ours, path in sought.items():
        if (values := calls[field_column(_field_name(path))]).notna().any():
            labels[ours] = values
        elif ours in reading.columns or ours == "arm":
            other = ' For the tool\'s own session or trace, give "run_id".' if ours == "request" else ""
            raise InputError(
                f"No call has the field {path!r} to take as its {ours}, in its record or metadata. Check the "
                f"name.{other}"
            )
    return _as_records(calls, labels, reading.schema)


def _paths(reading: Reading) -> dict[str, str]:
    """Where each label is sought."""
    wanted = [name for name in _LABELS if name in reading.schema.names]
    if "tenant" not in wanted and not reading.columns.get("cluster"):
        wanted += _USERS
    return {ours: path for ours in wanted if (path := reading.columns.get(ours, ours)) is not None}


def _with_fields(source: Any, paths: Iterable[str]) -> pd.DataFrame:
    return load_calls(source, {}, [_field_name(path) for path in paths])


def _field_name(path: str) -> str:
    """Each reader knows where its tool keeps the user's own fields."""
    return path.removeprefix("metadata.").removeprefix("spend_logs_metadata.")


def _as_records(calls: pd.DataFrame, labels: Mapping[str, Any], kind: schema.Schema) -> pd.DataFrame:
    columns = {"purpose": calls["purpose"], "cost": calls["cost"], "model": calls["model"], **labels}
    if "input_tokens_after" in kind.names:
        read, written = calls["cache_read_tokens"], calls["cache_write_tokens"]
        columns["input_tokens_after"] = calls["input_tokens"] + read + written
        columns |= {name: calls[name] for name in schema.TOKEN_COLUMNS[1:]}
    frame = pd.DataFrame(columns)
    frame.attrs = {}
    return Provenance.of(calls).mark(frame)
