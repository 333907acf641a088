"""Langfuse's observations, from its API or from an export."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from savings_kit import schema
from savings_kit.io.calls import span_usage
from savings_kit.io.calls.rows import REPEATABLY, Call, FoundCalls
from savings_kit.io.calls.usage_objects import Usage
from savings_kit.io.costs import spend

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
_plain_name = lru_cache(maxsize=1024)(schema.plain_name)


def recognises(record: Any) -> bool:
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
    for record in records:
        fields = {_plain_name(name): value for name, value in record.items()}
        kind = str(fields["type"]).upper()
        if kind in ("GENERATION", "EMBEDDING"):  # a span may repeat its generations' totals
            calls.append(_call(record, fields, reading))
            if parent := fields.get("parent_observation_id"):
                below[parent][calls[-1].call_id] = calls[-1]
        elif kind == "TOOL" and (cost := _cost(fields)):
            calls.append(
                _call(record, fields, reading)._replace(usage=Usage(spend.NOTHING._replace(cost=cost), {}))
            )
    dropped = _counted_elsewhere(calls, below)
    return (call for call in calls if call.call_id not in dropped)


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
    return Call(
        _usage(fields),
        fields.get("id"),
        (record | labels).get(reading.run_field)
        if reading.run_field
        else labels.get("run_id") or fields["trace_id"],
        labels.get("case"),
        labels.get("arm"),
        labels.get("repeat"),
        model=fields.get("model") or fields.get("provided_model_name"),
        price_context=spend.price_context(service_tier=parameters.get("service_tier")),
        started_at=fields.get("start_time"),
        status="error" if fields.get("level") == "ERROR" else "ok",
        logged=REPEATABLY,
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
    counts, unknown = _counts(_object(fields, "usage_details") or _object(fields, "usage"))
    whole = counts.pop("total", 0)
    units = {unit: counts.pop(unit) for unit in list(counts) if unit in schema.UNITS}
    are_parts_inside = whole and sum(counts.values()) == whole  # as some senders count them
    if not are_parts_inside:
        counts = _with_parts(counts, units)
    tokens = _tokens(counts, whole, is_all_known=not unknown)
    return Usage(tokens._replace(cost=_cost(fields)), dict(units), tuple(unknown))


def _counts(details: dict[str, Any]) -> tuple[dict[str, int], list[str]]:
    """The counts under our names, and the fields that are not understood."""
    counts: dict[str, int] = {}
    unknown = []
    for name, value in details.items():
        ours = next((ours for ours, names in _NAMES.items() if name in names), span_usage.meaning(name))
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


def _tokens(counts: dict[str, int], whole: int, *, is_all_known: bool) -> spend.Spend:
    inputs, output, read, write = (counts.get(name, 0) for name in schema.TOKEN_COLUMNS)
    input_holds_cache = whole and inputs + output == whole and inputs >= read + write
    if input_holds_cache:
        inputs -= read + write
    if is_all_known:  # what the total has beyond its parts is then billed reasoning
        output += max(whole - inputs - output - read - write, 0)
    return spend.Spend(inputs, output, read, write) if any((inputs, output, read, write)) else spend.UNKNOWN
