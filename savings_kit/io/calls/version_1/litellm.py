"""LiteLLM's spend log rows, and the payloads that its callbacks receive."""

import json
from collections.abc import Iterator
from typing import Any

from savings_kit.io import jobs
from savings_kit.io.calls.version_1 import providers
from savings_kit.io.costs import spend

TOOL = "LiteLLM"


def recognises(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and "startTime" in record
        and bool({"spend", "response_cost"} & record.keys())
    )


def _parsed(record: Any, name: str) -> Any:
    value = record.get(name)
    try:
        return json.loads(value) if isinstance(value, str) and value else value
    except ValueError:
        raise spend.FieldError(f"its field {name!r} is not valid JSON") from None


def read(record: Any, run_field: str | None) -> Iterator[dict[str, Any]]:
    metadata, tags = _parsed(record, "metadata") or {}, _parsed(record, "request_tags") or []
    said = dict(tag.split(":", 1) for tag in tags if ":" in tag) | (metadata.get("spend_logs_metadata") or {})
    counts = {name: record.get(name) for name in ("prompt_tokens", "completion_tokens")}
    usage = (metadata.get("usage_object") or metadata.get("additional_usage_values") or {}) | counts
    used, cost = providers.tokens(usage), spend.amount(record, "spend", "response_cost")
    cached = str(record.get("cache_hit")).lower() == "true"
    failed = "failure" in (record.get("status"), metadata.get("status")) or not (used.tokens or cost)
    if usage.keys() == counts.keys() and used.tokens:  # an export without the metadata
        used = spend.Spend(output_tokens=used.output_tokens)
    if cached:
        used, cost = spend.NOTHING, 0.0
    elif not cost and used.tokens:  # 0 is what LiteLLM writes for a model with no price
        cost = None
    job = next((tag for tag in tags if jobs.is_job_name(tag)), None)
    run = (
        said.get("run_id") or said.get("job_id") or job or record.get("session_id") or record.get("trace_id")
    )
    yield {
        **{name: said.get(name) for name in providers.NAMES},
        **used._replace(cost=cost)._asdict(),
        "cache_write_1h_tokens": 0 if cached else providers.hour_writes(usage),
        "run_id": (record | said).get(run_field) if run_field else run,
        "call_id": record.get("request_id") or record["id"],
        "purpose": said.get("purpose") or next((tag for tag in tags if tag in jobs.PURPOSES), None),
        "model": record.get("model"),
        "provider": record.get("custom_llm_provider"),
        "started_at": record["startTime"],
        "status": "cached" if cached else "error" if failed else "ok",
    }
