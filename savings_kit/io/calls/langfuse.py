"""Langfuse's observations, from its API or from an export."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from savings_kit import schema
from savings_kit.io.calls import span_usage
from savings_kit.io.calls.rows import REPEATABLY, Call, Reading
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


def read(records: Iterable[Any], reading: Reading) -> Iterator[Call]:
    for record in records:
        fields = {_plain_name(name): value for name, value in record.items()}
        if str(fields["type"]).upper() not in ("GENERATION", "EMBEDDING"):
            continue  # a span may repeat its generations' totals
        labels, parameters = _object(fields, "metadata"), _object(fields, "model_parameters")
        yield Call(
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


def _object(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """An export may hold it as text. Metadata may be any value."""
    value = fields.get(name)
    value = json.loads(value) if isinstance(value, str) and value.lstrip().startswith("{") else value
    return value if isinstance(value, dict) else {}


def _usage(fields: dict[str, Any]) -> Usage:
    details = _object(fields, "usage_details") or _object(fields, "usage")
    counts: dict[str, int] = {}
    unknown = []
    for name, value in details.items():
        ours = next((ours for ours, names in _NAMES.items() if name in names), span_usage.meaning(name))
        if ours is None:
            unknown += [f"usageDetails.{name}"] if spend.is_nonzero_number(value) else []
        elif ours:
            counts[ours] = counts.get(ours, 0) + (spend.count(details, name) or 0)
    whole = counts.pop("total", 0)
    units = {unit: counts.pop(unit) for unit in list(counts) if unit in schema.UNITS}
    with_parts = dict(counts)
    for unit, count in units.items():
        if holder := schema.UNITS[unit]:
            with_parts[holder] = with_parts.get(holder, 0) + count
    counts = (
        counts if whole and sum(counts.values()) == whole else with_parts
    )  # some senders' parts lie inside
    inputs, output, read, write = (counts.get(name, 0) for name in schema.TOKEN_COLUMNS)
    if (
        whole and inputs + output == whole and inputs >= read + write
    ):  # and some senders' input holds the cache
        inputs -= read + write
    output += 0 if unknown else max(whole - inputs - output - read - write, 0)
    cost = spend.amount(_object(fields, "cost_details"), "total") or spend.amount(
        fields, "total_cost", "calculated_total_cost"
    )
    tokens = spend.Spend(inputs, output, read, write) if any((inputs, output, read, write)) else spend.UNKNOWN
    return Usage(
        tokens._replace(cost=cost or None), dict(units), tuple(unknown)
    )  # it writes 0 for a model with no price
