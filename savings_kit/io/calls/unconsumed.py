"""Counts of tokens, anywhere in a record, that its reader did not take.

Every such count is a doubt unless it is known to be harmless. What a name means in its place is worked out once.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from savings_kit import schema
from savings_kit.io.costs import spend
from savings_kit.io.tables import json_text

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
            self.search(json_text.as_object(value), found)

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
