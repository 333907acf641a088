"""What the readers of call records give, and the table that those rows become, a bounded chunk at a time."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.io.calls.usage_objects import Usage
from savings_kit.io.tables.cells import MAX_COUNT, Cells
from savings_kit.io.tables.table import Table, to_arrow
from savings_kit.io.tables.times import read_times

_CHUNK = 5000
_NO_FIELDS: Mapping[str, Any] = MappingProxyType({})
TEXTS = (
    "call_id",
    "run_id",
    "case",
    "arm",
    "repeat",
    "purpose",
    "model",
    "provider",
    "price_context",
    "session",
)
# How a call stands in its log: once; perhaps again under its ID; as a session's total so far; as a part of that total.
ONCE, REPEATABLY, AS_A_RUNNING_TOTAL, WITHIN_A_TOTAL = range(4)
CACHE_LIFETIME = "whether cache writes were for one hour, which costs more than five minutes"
Columns = dict[str, Any]  # of arrays


class Call(NamedTuple):
    usage: Usage
    call_id: Any = None
    run_id: Any = None
    case: Any = None
    arm: Any = None
    repeat: Any = None
    purpose: str | None = None
    model: str | None = None
    provider: str | None = None
    price_context: str | None = None
    started_at: Any = None
    status: str = "ok"
    is_sum: bool = False  # of several requests
    logged: int = ONCE
    session: Any = None  # whose running total it is, or is a part of
    fields: Mapping[str, Any] = _NO_FIELDS  # those that were asked for by name


@dataclass
class FoundCalls:
    """What a reader is told, and what it has to tell beside the calls."""

    source: str
    run_field: str | None = None
    fields: Sequence[str] = ()  # others of the records, which become columns
    findings: list[Finding] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)  # usage fields that are not understood
    unsaid: set[str] = field(default_factory=set)  # what a price depends on, and the records do not say
    seconds: float | None = None  # for an agent's log: how long the run took, and why it failed if it did
    failure: str | None = None
    agents_named: set[Any] = field(default_factory=set)  # the subagents that it speaks of
    agents_held: set[Any] = field(default_factory=set)  # and those whose requests it has

    def fields_by(self, look_up: Callable[[str], Any]) -> Mapping[str, Any]:
        return {name: look_up(name) for name in self.fields} if self.fields else _NO_FIELDS


def field_column(name: str) -> str:
    """Where a table of calls has a field that was asked for."""
    return f"field {name}"


def as_columns(calls: Iterable[Call], reading: FoundCalls) -> list[Columns]:
    chunks, calls = [], iter(calls)
    while chunk := list(islice(calls, _CHUNK)):
        chunks.append(_chunk(chunk, reading))
    return chunks


def _chunk(calls: list[Call], reading: FoundCalls) -> Columns:
    given = dict(zip(Call._fields, zip(*calls, strict=True), strict=True))
    spends, units, unknown = zip(*given["usage"], strict=True)
    reading.unknown.update(*set(unknown))
    columns: Columns = {
        name: _shared_texts(given[name], name, reading)
        for name in (*TEXTS, "status")
        if given[name].count(None) < len(calls)
    }
    for name in reading.fields:
        columns[field_column(name)] = _shared_texts(
            [each.get(name) for each in given["fields"]], name, reading
        )
    try:
        amounts = np.array(spends, float)
        for name in {"cache_write_1h_tokens"}.union(*units):
            columns[name] = _compact(np.array(list(map(operator.methodcaller("get", name, 0), units)), float))
    except OverflowError:
        amounts = np.full((1, 5), np.inf)
    if (amounts[:, :4] > MAX_COUNT).any() or (amounts[:, 4] > schema.MAX_AMOUNT).any():
        raise InputError(
            f"{reading.source}: a count is above {MAX_COUNT:g}, or a cost above {schema.MAX_AMOUNT:g}. Correct it."
        )
    columns |= {name: _compact(amounts[:, at]) for at, name in enumerate((*schema.TOKEN_COLUMNS, "cost"))}
    times = to_arrow(given["started_at"])
    table = Table(
        reading.source,
        ["started_at", "call_id"],
        [times, to_arrow(np.arange(len(calls)))].__getitem__,
        range(1, len(calls) + 1),
        "call",
    )
    columns["started_at"] = (
        read_times(Cells(table, schema.CALLS, {}), "started_at").tz_convert(None).to_numpy()
    )
    return columns | {"is_sum": np.array(given["is_sum"]), "logged": np.array(given["logged"], np.int8)}


def _compact(values: Any) -> Any:
    """In half the memory until the chunks are joined, where that loses nothing."""
    with np.errstate(over="ignore"):
        small = values.astype(np.float32)
    return small if np.array_equal(small, values, equal_nan=True) else values.copy()


def _shared_texts(values: Any, name: str, reading: FoundCalls) -> Any:
    """As text, with None for a blank. Equal texts are one object, so that a model's name is stored once."""
    array = np.fromiter(values, object, len(values))
    try:
        index, distinct = pd.factorize(array)
    except TypeError:
        raise InputError(
            f"{reading.source}: a call's {name} is a list or an object. Give one plain value."
        ) from None
    if len(distinct) == len(array) and set(map(type, values)) == {str} and "" not in values:
        return array
    texts = np.array([*(str(value) or None for value in distinct), None], object)
    return texts[index]
