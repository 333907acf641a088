"""LiteLLM's spend log rows, and the payloads that its callbacks receive."""

import json
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from typing import Any

from savings_kit.calls.rows import Call, FoundCalls
from savings_kit.calls.sums import PURPOSES, is_job_name
from savings_kit.calls.usage import Usage, read_usage
from savings_kit.errors import InputError
from savings_kit.prices import spend

TOOL = "LiteLLM"
_HAS_NO_TOKENS = re.compile("image|video|speech|transcription|rerank|ocr|search")  # by its call_type


def recognises(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and "startTime" in record
        and bool({"spend", "response_cost"} & record.keys())
    )


def _refuse_daily_sums(record: Any, source: str) -> None:
    if not {"request_id", "id"} & record.keys():
        raise InputError(
            f"{source}: these are LiteLLM's daily sums, not calls. Use /spend/logs/v2, or summarize=false."
        )


def _parsed(record: Any, name: str) -> Any:
    value = record.get(name)
    try:
        return json.loads(value) if isinstance(value, str) and value else value
    except ValueError:
        raise spend.FieldError(f"its field {name!r} is not valid JSON") from None


def read(records: Iterable[Any], reading: FoundCalls) -> Iterator[Call]:
    for record in records:
        if "request_id" not in record:
            _refuse_daily_sums(record, reading.source)
        yield _call(record, reading)


def _call(record: Any, reading: FoundCalls) -> Call:
    metadata, tags = _parsed(record, "metadata") or {}, _parsed(record, "request_tags") or []
    labels = _labels(metadata, tags)
    details = (metadata.get("additional_usage_values") or {}) | (metadata.get("usage_object") or {})
    used, status = _usage_and_status(record, metadata, details)
    look_up = ChainMap(labels, record, metadata).get
    return Call(
        used,
        call_id=record.get("request_id") or record["id"],
        run_id=look_up(reading.run_field) if reading.run_field else _run_of(record, labels, tags),
        case=labels.get("case"),
        arm=labels.get("arm"),
        repeat=labels.get("repeat"),
        purpose=labels.get("purpose") or next((tag for tag in tags if tag in PURPOSES), None),
        model=record.get("model"),
        provider=record.get("custom_llm_provider"),
        price_context=_context(record, details),
        started_at=record["startTime"],
        status=status,
        fields=reading.fields_by(look_up),
    )


def _labels(metadata: Any, tags: Any) -> Any:
    in_tags = dict(tag.split(":", 1) for tag in tags if ":" in tag)
    return in_tags | (metadata.get("spend_logs_metadata") or {})


def _run_of(record: Any, labels: Any, tags: Any) -> Any:
    job = next((tag for tag in tags if is_job_name(tag)), None)
    return (
        labels.get("run_id")
        or labels.get("job_id")
        or job
        or record.get("session_id")
        or record.get("trace_id")
    )


def _usage_and_status(record: Any, metadata: Any, details: Any) -> tuple[Usage, str]:
    counts = {name: record.get(name) for name in ("prompt_tokens", "completion_tokens")}
    in_openais_shape = {"total_tokens": record.get("total_tokens")} | details | counts
    used = read_usage(in_openais_shape, None)
    tokens, cost = used.spend, spend.amount(record, "spend", "response_cost")
    if str(record.get("cache_hit")).lower() == "true":
        return Usage(spend.NOTHING, {}, used.unknown), "cached"
    parts = _parsed(record, "cost_breakdown") or metadata.get("cost_breakdown")
    if cost and isinstance(parts, dict):
        charged = {
            "prompt_tokens": (tokens.input_tokens, spend.amount(parts, "input_cost")),
            "completion_tokens": (tokens.output_tokens, spend.amount(parts, "output_cost")),
        }
        used = used._replace(unknown=(*used.unknown, *spend.left_out_of_cost(charged)))
    is_empty = not (cost or tokens.tokens)
    has_failed = _has_failed(record, metadata, is_empty=is_empty)
    if is_empty and not has_failed:  # such as a picture, from a model with no price
        tokens, cost = spend.UNKNOWN, None
    if not details and tokens.tokens:  # an export without the metadata, whose input may hold cached tokens
        tokens = spend.Spend(output_tokens=tokens.output_tokens)
    if not cost and tokens.tokens:  # 0 is what LiteLLM writes for a model with no price
        cost = used.spend.cost or None
    return Usage(tokens._replace(cost=cost), used.units, used.unknown), "error" if has_failed else "ok"


def _has_failed(record: Any, metadata: Any, *, is_empty: bool) -> bool:
    if "failure" in (record.get("status"), metadata.get("status")):
        return True
    return is_empty and not _HAS_NO_TOKENS.search(str(record.get("call_type")))


def _context(record: Any, details: Any) -> str | None:
    tier = details.get("service_tier") or (_parsed(record, "model_parameters") or {}).get("service_tier")
    is_batch = "batch" in str(record.get("call_type"))
    return spend.price_context(
        service_tier=tier, speed=details.get("speed"), processing="batch" if is_batch else None
    )
