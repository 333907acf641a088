"""What the readers of call records give, and the table that those rows become, a bounded chunk at a time."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.calls.usage import Usage
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.prices import spend
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.tables.cells import MAX_COUNT, Cells
from savings_kit.tables.documents import as_object
from savings_kit.tables.table import Table, to_arrow
from savings_kit.tables.times import read_times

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


# Every such count is a doubt unless it is known to be harmless. What a name means in its place is worked out once.


# These are matched against a dotted path in lower case, with underscores between its words.
_OF_TOKENS = re.compile(
    r"tokens|token_?(count|usage)|(input|output|prompt|completion|reasoning|cache\w*)_token"
)
_NO_USAGE = re.compile(  # limits, rates, money, positions, and the size of a context
    r"(^|[._])(max|maximum|min|limits?|ratelimit|budget|remaining|threshold|window|per|rate|cost|price|usd|ms"
    r"|seconds|time|ids?|index|percent|ratio|cleared|established)([._]|$)"
    r"|compact_?metadata\.|context_management\.|(^|\.)meta\.(tokens\.|cached_tokens)|estimated_tokens"
)
_CONTENT = re.compile(  # what was said to a model, and a tool's own arguments and results
    r"(^|\.)(arguments|args|tools|tool_(use_)?result|tool_input|tool_response|function_response|input_schema"
    r"|structured_output|structured_content|parsed|logprobs|messages|(content|content_block|tool_use)\.input"
    r"|(item|payload)\.result|tool\.(call\.result|parameters))$"
)
_MAY_BE_JSON = re.compile(r"(metadata|usage\w*|response|response_data|(^|\.)output(\.value)?)$")
_BREAKDOWN = re.compile(
    r"(text\w*|(accepted|rejected)_prediction|no_cache|cache_miss|ephemeral_?5_?m_input)_tokens$"
)
_KINDS = re.compile(  # the words in the names of the counts that readers take
    r"(input|output|prompt|completion|candidates|total|cached?|read|write|creation|hit|content|reasoning|thinking"
    r"|thoughts|audio|image|video|ephemeral|1_?h|tokens?|count|details|usage|num|_)+"
)
_NESTED = {dict, list}
_MOST_NAMES = 2000  # that are remembered in one place, where a log uses IDs as names


class Count(NamedTuple):
    path: str
    value: float
    is_known_kind: bool
    is_accounted_for: bool  # it stands where the reader looks, or where the format restates what was read


@lru_cache(maxsize=4096)
def names_a_count(path: str) -> bool:
    plain = schema.plain_path(path)
    return bool(_OF_TOKENS.search(plain)) and not (_NO_USAGE.search(plain) or _BREAKDOWN.search(plain))


class Place:
    """A place in the records of one format, which learns the places below it.

    `skipped` matches the paths that are checked elsewhere. `accounted` matches those below which the known kinds of
    token are read, or are restated.
    """

    def __init__(self, skipped: str = "", accounted: str = "", path: str = "") -> None:
        plain = schema.plain_path(path)
        self._patterns, self._path = (skipped, accounted), path
        self._below: dict[Any, Place | None] = {}
        self._quiet: set[Any] = set()  # the names below it whose plain values are never counts
        self._is_count = names_a_count(path)
        self._may_be_json = bool(_MAY_BE_JSON.search(plain))
        self._is_known_kind = bool(_KINDS.fullmatch(plain.rpartition(".")[2]))
        self._is_accounted_for = bool(accounted and re.match(rf"({accounted})(\.|$)", plain))
        self.reads_plain_values = self._is_count or self._may_be_json

    def counts(self, value: Any) -> list[Count]:
        found: list[Count] = []
        self.search(value, found)
        return found

    def search(self, value: Any, found: list[Count]) -> None:
        if type(value) is dict:
            if "key" in value and type(value.get("value")) is dict and type(value["key"]) is str:
                value = {value["key"]: next(iter(value["value"].values()), None)}  # an attribute in OTLP
            quiet = self._quiet
            for name in value:
                if name in quiet and type(value[name]) not in _NESTED:
                    continue
                if place := self._below[name] if name in self._below else self._learn(name):
                    place.search(value[name], found)
        elif type(value) is list:
            for item in value:
                if type(item) is dict or type(item) is list:  # a list of numbers is the tokens themselves
                    self.search(item, found)
        else:
            self._take(value, found)

    def _take(self, value: Any, found: list[Count]) -> None:
        if self._is_count and spend.is_nonzero_number(value):
            found.append(Count(self._path, _number(value), self._is_known_kind, self._is_accounted_for))
        elif self._may_be_json and isinstance(value, str) and "oken" in value:
            self.search(as_object(value), found)

    def _learn(self, name: Any) -> "Place | None":
        path = f"{self._path}.{name}" if self._path else str(name)
        plain, skipped = schema.plain_path(path), self._patterns[0]
        is_skipped = _CONTENT.search(plain) or (skipped and re.fullmatch(skipped, plain))
        place = None if is_skipped else Place(*self._patterns, path)
        if len(self._below) < _MOST_NAMES:
            self._below[name] = place
            if not (place and place.reads_plain_values):
                self._quiet.add(name)
        return place


def _number(value: Any) -> float:
    return float(value) if isinstance(value, str) else value


def forms_of(used: spend.Spend, units: Iterable[float]) -> set[float]:
    """The numbers under which a record may repeat this usage."""
    inputs, output, read, write = (kind or 0 for kind in used[:4])
    parts = set(units)
    sums = {inputs + read, inputs + read + write, inputs + output, read + write, used.tokens}
    return {inputs, output, read, write, *sums, *parts, *(output - part for part in parts)}


def not_copies(counts: Iterable[Count], read: set[float]) -> list[Count]:
    """A copy has both the name of a known kind and a value that was read."""
    return [
        count
        for count in counts
        if not (count.is_known_kind and (count.is_accounted_for or count.value in read))
    ]


def in_records(records: Iterable[Any], top: Place, unknown: set[str]) -> Iterator[Any]:
    """Pass the records on, and add to `unknown` the counts that stand where their reader does not look."""
    for record in records:
        if counts := top.counts(record):
            read = {count.value for count in counts if count.is_accounted_for}
            unknown.update(count.path for count in not_copies(counts, read))
        yield record


def in_replies(records: Iterable[Any], usage_of: Callable[[Any], Any], unknown: set[str]) -> Iterator[Any]:
    """The same, where the reader takes one usage object of each record, and accounts for all of that."""
    usual, whole = Place(skipped=r"(response\.)?usage"), Place()
    counts: list[Count] = []
    for record in records:
        yield record
        usual.search(record, counts)
        if not counts and not ("usage" in record and "response" in record):
            continue
        counts.clear()
        taken = whole.counts({"usage": usage_of(record)})
        names = {(count.path.rpartition(".")[2], count.value) for count in taken}
        for count in not_copies(whole.counts(record), {count.value for count in taken}):
            if (count.path.rpartition(".")[2], count.value) not in names:
                unknown.add(count.path)


def count_each_once(columns: Columns) -> list[Finding]:
    """Take the repeats out of `columns`."""
    repeated = _repeated(columns)
    dropped = repeated | _covered(columns, ~repeated)
    if dropped.any():
        for name in columns:
            columns[name] = columns[name][~dropped]
    if not repeated.any():
        return []
    text = (
        f"{wording.count(int(repeated.sum()), 'record')} repeated a call under its ID. Each call counts once, "
        "in full."
    )
    return [Finding("calls_repeated", text)]


def _repeated(columns: Columns) -> Flags:
    """Of records under one ID, the fullest stands. Those with another input are other calls, with a careless ID."""
    ids, dropped = (
        pd.Series(columns["call_id"], dtype=object, copy=False),
        np.zeros(len(columns["cost"]), bool),
    )
    # Sorted hashes are far smaller than a set.
    hashes = np.sort(np.fromiter(map(hash, filter(None, columns["call_id"])), np.int64))
    rows = (
        np.flatnonzero(ids.duplicated(keep=False) & ids.notna())
        if (hashes[1:] == hashes[:-1]).any()
        else hashes[:0]
    )
    if not len(rows):
        return dropped
    part = pd.DataFrame(
        {
            name: columns[name][rows]
            for name in ("call_id", "arm", "case", "repeat", "model", "logged", *schema.TOKEN_COLUMNS)
        }
    )
    if (twice := part["call_id"][part["logged"] == ONCE]).size:
        raise ConfigurationError(
            f"A call is counted twice: {wording.count(max(1, int(twice.duplicated().sum())), 'record')} "
            f"repeat an earlier ID, the first being {checks.listing([twice.iloc[0]])}. Give each record once."
        )
    part["tokens"] = part[list(schema.TOKEN_COLUMNS)].sum(axis=1)
    part["prompt"] = (part["tokens"] - part["output_tokens"]).where(part["logged"] != AS_A_RUNNING_TOTAL, 0)
    run = ["call_id", "arm", "case", "repeat"]
    ordered = part.sort_values("tokens", kind="stable")
    is_repeat = ordered.duplicated([*run, "model", "prompt"], keep="last")
    # One with no tokens is an event before the counts came.
    is_repeat |= ordered.duplicated(run, keep="last") & (ordered["tokens"] == 0)
    dropped[rows[is_repeat.index[is_repeat]]] = True
    kept = part["call_id"][~is_repeat.sort_index()]
    for at, number in kept.groupby(kept).cumcount().items():
        columns["call_id"][rows[at]] += f"#{number + 1}" if number else ""  # type: ignore[call-overload]
    return dropped


def _covered(columns: Columns, kept: Flags) -> Flags:
    logged = np.where(kept, columns["logged"], ONCE)
    if (logged != WITHIN_A_TOTAL).all():
        return np.zeros(len(kept), bool)
    tokens = np.nansum([columns[name] for name in schema.TOKEN_COLUMNS], axis=0)
    can_be_priced = pd.notna(columns["model"]) | ~np.isnan(columns["cost"])
    return counted_elsewhere(columns["session"], logged, tokens, can_be_priced)


def counted_elsewhere(sessions: Any, logged: Ints, tokens: Floats, can_be_priced: Flags) -> Flags:
    """A session's messages, where its total holds them. A total that has less than they do is out of date."""
    totals, parts = logged == AS_A_RUNNING_TOTAL, logged == WITHIN_A_TOTAL
    session = pd.factorize(sessions, use_na_sentinel=False)[0]
    has_total, has_parts = np.bincount(session, totals) > 0, np.bincount(session, parts) > 0
    excess = np.bincount(session, tokens * totals) - np.bincount(session, tokens * parts)
    # A total with neither a model nor a cost says less than parts that come to the same.
    says_as_much = np.bincount(session, totals & can_be_priced) > 0
    is_whole = (has_total & (~has_parts | (excess > 0) | ((excess == 0) & says_as_much)))[session]
    covered: Flags = (parts & is_whole) | (totals & ~is_whole)
    return covered
