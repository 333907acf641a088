"""LiteLLM's spend log rows, and the payloads that its callbacks receive."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from savings_kit.errors import InputError
from savings_kit.io import jobs
from savings_kit.io.calls.rows import Call, Reading
from savings_kit.io.calls.usage_objects import Usage, read_usage
from savings_kit.io.costs import spend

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


def read(records: Iterable[Any], reading: Reading) -> Iterator[Call]:
    for record in records:
        if "request_id" not in record:
            _refuse_daily_sums(record, reading.source)
        yield _call(record, reading.run_field)


def _call(record: Any, run_field: str | None) -> Call:
    metadata, tags = _parsed(record, "metadata") or {}, _parsed(record, "request_tags") or []
    labels = dict(tag.split(":", 1) for tag in tags if ":" in tag) | (
        metadata.get("spend_logs_metadata") or {}
    )
    details = (metadata.get("additional_usage_values") or {}) | (metadata.get("usage_object") or {})
    counts = {name: record.get(name) for name in ("prompt_tokens", "completion_tokens")}
    used = read_usage(
        {"total_tokens": record.get("total_tokens")} | details | counts, None
    )  # it is in OpenAI's shape
    tokens, cost = used.spend, spend.amount(record, "spend", "response_cost")
    cached = str(record.get("cache_hit")).lower() == "true"
    statuses, is_empty = (record.get("status"), metadata.get("status")), not (cost or tokens.tokens)
    failed = "failure" in statuses or (is_empty and not _HAS_NO_TOKENS.search(str(record.get("call_type"))))
    if is_empty and not failed:  # such as a picture, from a model with no price
        tokens, cost = spend.UNKNOWN, None
    if not details and tokens.tokens:  # an export without the metadata, whose input may hold cached tokens
        tokens = spend.Spend(output_tokens=tokens.output_tokens)
    if not cost and tokens.tokens:  # 0 is what LiteLLM writes for a model with no price
        cost = used.spend.cost or None
    job = next((tag for tag in tags if jobs.is_job_name(tag)), None)
    run = (
        labels.get("run_id")
        or labels.get("job_id")
        or job
        or record.get("session_id")
        or record.get("trace_id")
    )
    return Call(
        Usage(spend.NOTHING, {}, used.unknown)
        if cached
        else Usage(spend.Spend(*tokens[:4], cost), used.units, used.unknown),
        record.get("request_id") or record["id"],
        (record | labels).get(run_field) if run_field else run,
        labels.get("case"),
        labels.get("arm"),
        labels.get("repeat"),
        labels.get("purpose") or next((tag for tag in tags if tag in jobs.PURPOSES), None),
        record.get("model"),
        record.get("custom_llm_provider"),
        spend.price_context(
            service_tier=details.get("service_tier")
            or (record.get("model_parameters") or {}).get("service_tier"),
            speed=details.get("speed"),
            processing="batch" in str(record.get("call_type")) and "batch",
        ),
        record["startTime"],
        "cached" if cached else "error" if failed else "ok",
    )
