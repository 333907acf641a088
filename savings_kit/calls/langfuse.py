"""Langfuse's observations, from its API or from an export."""

import json
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from savings_kit import schema
from savings_kit.calls import spans
from savings_kit.calls.rows import CACHE_LIFETIME, REPEATABLY, Call, FoundCalls, Place, forms_of, not_copies
from savings_kit.calls.usage import Usage
from savings_kit.prices import spend

TOOL = "Langfuse"
_NAMES = {  # beside those of spans. The counts of an observation are disjoint, but for its total
    "cache_read_tokens": ("input_cache_read", "input_cached_tokens"),
    "cache_write_tokens": ("input_cache_creation", "input_cache_write_tokens", "input_cache_creation_5m"),
    "cache_write_1h_tokens": ("input_cache_creation_1h",),
    "output_reasoning_tokens": ("output_reasoning",),
    "input_audio_tokens": ("input_audio",),
    "output_audio_tokens": ("output_audio",),
    "output_tokens": ("output_accepted_prediction_tokens", "output_rejected_prediction_tokens"),
}
_REQUESTS = ("GENERATION", "EMBEDDING")
_IN_A_REQUEST = Place(skipped="input", accounted="usage_details")
_IN_ANOTHER = Place(skipped="input|output|observations|trace\\.(input|output|observations)")


def recognises(record: Any) -> bool:
    return any(map(_is_observation, _observations(record)))


def _observations(record: Any) -> list[Any]:
    """Those of a trace's document, or the record itself."""
    if isinstance(record, dict) and "type" not in record:
        for holder in (record, record.get("trace")):
            if isinstance(holder, dict) and isinstance(holder.get("observations"), list):
                return list(holder["observations"])
    return [record]


def _opened(records: Iterable[Any], reading: FoundCalls) -> Iterator[Any]:
    for record in records:
        observations = _observations(record)
        if not observations or observations[0] is not record:  # a trace may restate its totals
            reading.unknown.update(each.path for each in _IN_ANOTHER.counts(record) if not each.is_known_kind)
        yield from observations


def _is_observation(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and "type" in record
        and not {"traceId", "trace_id"}.isdisjoint(record)
        and not {
            "usageDetails",
            "usage_details",
            "costDetails",
            "calculatedTotalCost",
            "parentObservationId",
        }.isdisjoint(record)
    )


def read(records: Iterable[Any], reading: FoundCalls) -> Iterator[Call]:
    """A generation that only wraps others, as when two libraries trace one request, counts once."""
    calls: list[Call] = []
    below = defaultdict[Any, dict[Any, Call]](dict)
    unread = defaultdict[Any, set[str]](set)  # by trace, in what is no request
    traces = set()  # that have a request
    for record in _opened(records, reading):
        fields = {schema.plain_name(name): value for name, value in record.items()}
        kind = str(fields["type"]).upper()
        trace = fields.get("trace_id")
        if kind not in _REQUESTS:  # it may repeat its generations' totals
            counts = _IN_ANOTHER.counts(record)
            reading.unknown.update(count.path for count in counts if not count.is_known_kind)
            unread[trace].update(count.path for count in counts)
        if kind in _REQUESTS:
            calls.append(_call(record, fields, reading))
            traces.add(trace)
            _note_the_unread(record, fields, calls[-1], reading)
            if parent := fields.get("parent_observation_id"):
                below[parent][calls[-1].call_id] = calls[-1]
        elif kind == "TOOL" and (cost := _cost(fields)):
            calls.append(
                _call(record, fields, reading)._replace(usage=Usage(spend.NOTHING._replace(cost=cost), {}))
            )
    reading.unknown.update(*(paths for trace, paths in unread.items() if trace not in traces))
    dropped = _counted_elsewhere(calls, below)
    return (call for call in calls if call.call_id not in dropped)


def _note_the_unread(record: Any, fields: dict[str, Any], call: Call, reading: FoundCalls) -> None:
    used, details = call.usage, _object(fields, "usage_details")
    read = forms_of(used.spend, used.units.values())
    reading.unknown.update(count.path for count in not_copies(_IN_A_REQUEST.counts(record), read))
    says_lifetime = any(name.endswith(("_5m", "_1h")) or "ephemeral" in name for name in details)
    may_be_hourly = used.spend.cache_write_tokens and "claude" in str(call.model) and not says_lifetime
    if may_be_hourly and used.spend.cost is None:
        reading.unsaid.add(CACHE_LIFETIME)


def _counted_elsewhere(calls: list[Call], below: dict[Any, dict[Any, Call]]) -> set[Any]:
    """Of a generation and those below it, the IDs of the view that says less."""
    dropped = set()
    for outer in calls:
        if outer.call_id not in below:
            continue
        used = outer.usage.spend
        inner = spend.total(call.usage.spend for call in below[outer.call_id].values())
        if not used.tokens and used.cost is None:
            dropped.add(outer.call_id)
        elif used.output_tokens and used.output_tokens == inner.output_tokens:
            is_better = used.cost is not None and inner.cost is None
            dropped |= set(below[outer.call_id]) if is_better else {outer.call_id}
    return dropped


def _call(record: Any, fields: dict[str, Any], reading: FoundCalls) -> Call:
    labels, parameters = _object(fields, "metadata"), _object(fields, "model_parameters")
    look_up = ChainMap(labels, record).get
    return Call(
        _usage(fields),
        fields.get("id"),
        look_up(reading.run_field) if reading.run_field else labels.get("run_id") or fields["trace_id"],
        labels.get("case"),
        labels.get("arm"),
        labels.get("repeat"),
        model=fields.get("model") or fields.get("provided_model_name"),
        price_context=spend.price_context(service_tier=parameters.get("service_tier")),
        started_at=fields.get("start_time"),
        status="error" if fields.get("level") == "ERROR" else "ok",
        logged=REPEATABLY,
        fields=reading.fields_by(look_up),
    )


def _cost(fields: dict[str, Any]) -> float | None:
    """It writes 0 for a model with no price."""
    parts = _object(fields, "cost_details")
    whole = spend.amount(parts, "total") or spend.amount(fields, "total_cost", "calculated_total_cost")
    return whole or sum(spend.amount(parts, name) or 0 for name in parts) or None


def _object(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """An export may hold it as text. Metadata may be any value."""
    value = fields.get(name)
    value = json.loads(value) if isinstance(value, str) and value.lstrip().startswith("{") else value
    return value if isinstance(value, dict) else {}


def _usage(fields: dict[str, Any]) -> Usage:
    details = _object(fields, "usage_details") or _object(fields, "usage")
    counts, unknown = _counts(details)
    whole = counts.pop("total", 0)
    units = {unit: counts.pop(unit) for unit in list(counts) if unit in schema.UNITS}
    input_and_output = counts.get("input_tokens", 0) + counts.get("output_tokens", 0)
    # Some senders count them so.
    are_parts_inside = whole and whole in (sum(counts.values()), input_and_output)
    if not are_parts_inside:
        counts = _with_parts(counts, units)
    tokens, unnamed = _tokens(
        counts, whole, holds_reasoning=not unknown and "gemini" in str(fields.get("model"))
    )
    unknown += _uncharged(details, _object(fields, "cost_details"), whole)
    return Usage(tokens._replace(cost=_cost(fields)), dict(units), (*unknown, *unnamed))


def _uncharged(details: dict[str, Any], costs: dict[str, Any], whole: int) -> list[str]:
    """Langfuse prices only the counts whose names are in its model's prices. One that it prices at 0 is free."""
    counts = {
        name: spend.count(details, name) or 0 for name in details if _meaning(name) not in (None, "", "total")
    }
    if sum(count for name, count in counts.items() if name in costs) == whole:
        return []
    return spend.left_out_of_cost(
        {f"usageDetails.{name}": (count, name in costs) for name, count in counts.items()}
    )


def _meaning(name: str) -> str | None:
    return next((ours for ours, names in _NAMES.items() if name in names), spans.meaning(name))


def _counts(details: dict[str, Any]) -> tuple[dict[str, int], list[str]]:
    """The counts under our names, and the fields that are not understood."""
    counts: dict[str, int] = {}
    unknown = []
    for name, value in details.items():
        ours = _meaning(name)
        if ours:
            counts[ours] = counts.get(ours, 0) + (spend.count(details, name) or 0)
        elif ours is None and spend.is_nonzero_number(value):
            unknown.append(f"usageDetails.{name}")
    return counts, unknown


def _with_parts(counts: dict[str, int], units: dict[str, int]) -> dict[str, int]:
    """Each unit, such as reasoning, added to the count that holds it in our terms."""
    summed = dict(counts)
    for unit, count in units.items():
        if holder := schema.UNITS[unit]:
            summed[holder] = summed.get(holder, 0) + count
    return summed


def _tokens(
    counts: dict[str, int], whole: int, *, holds_reasoning: bool
) -> tuple[spend.Spend, tuple[str, ...]]:
    inputs, output, read, write = (counts.get(name, 0) for name in schema.TOKEN_COLUMNS)
    input_holds_cache = whole and inputs + output == whole and inputs >= read + write
    if input_holds_cache:
        inputs -= read + write
    if not any((inputs, output, read, write)):
        return spend.UNKNOWN, ()
    beyond = whole - inputs - output - read - write
    thought, unnamed = spend.beyond_parts(beyond, 0, 0, holds_reasoning=holds_reasoning)
    return spend.Spend(inputs, output + thought, read, write), spend.UNNAMED if unnamed else ()
