"""Tell a line of a batch's output, which has its own price, from the same reply in the user's own log."""

from typing import Any

MARKS = frozenset({"custom_id", "key", "recordId", "request", "processed_time"})  # every such line has one


def seller(record: Any) -> str | None:
    """The cloud that ran the batch, where its lines differ from those of the model's maker."""
    if "recordId" in record and ("modelInput" in record or "modelOutput" in record):
        return "aws"
    request = record.get("request")
    is_claudes = isinstance(request, dict) and str(request.get("anthropic_version")).startswith("vertex")
    is_vertexs = "processed_time" in record or (
        "custom_id" in record
        and "status" in record
        and request is not None
        and (is_claudes or record["status"] == "")
    )
    return "google" if is_vertexs else None


def has_succeeded(record: Any, reply: Any) -> bool:
    if seller(record):
        return True
    if "custom_id" in record:
        result = record.get("result")
        is_anthropics = isinstance(result, dict) and result.get("type") == "succeeded"
        return is_anthropics or "status_code" in (record.get("response") or ())
    return "key" in record and ("usageMetadata" in reply or "usage_metadata" in reply)


def has_failed(record: Any) -> bool:
    """Such a line is not billed."""
    cloud, error = seller(record), record.get("error")
    if cloud == "aws":
        return bool(error)
    if cloud == "google":  # its status is empty, or else the error
        return bool(record.get("status")) and record.get("response") in (None, "", {})
    if "custom_id" in record:
        response, result = record.get("response") or {}, record.get("result") or {}
        status_code = response.get("status_code") if isinstance(response, dict) else None
        is_anthropics = isinstance(result, dict) and result.get("type") in ("errored", "canceled", "expired")
        if is_anthropics or int(status_code or 0) >= 400 or (error and "response" in record):
            return True
    return "key" in record and isinstance(error, dict) and "code" in error  # Gemini's
