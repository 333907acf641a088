"""The usage in LangChain's messages and in the OpenAI Agents SDK's responses, as records of a chat completion.

Both count the cache inside the input, whoever the provider is, and so does a chat completion.
"""

from collections.abc import Mapping
from typing import Any

from savings_kit.errors import InputError

_TIERS = ("priority", "flex")  # which LangChain puts before the names of OpenAI's counts
_CHAT_NAMES = {
    "cache_read": "cached_tokens",
    "cache_creation": "cache_write_tokens",
    "audio": "audio_tokens",
    "reasoning": "reasoning_tokens",
}
_WRITES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


def is_langchain_usage(record: Mapping[str, Any]) -> bool:
    """OpenAI's realtime usage has the same keys, but its details have other names."""
    details = record.get("input_token_details")
    return isinstance(details, Mapping) and not {*_CHAT_NAMES, *_TIERS}.isdisjoint(details)


def of_langchain(message: Mapping[str, Any], model: str) -> dict[str, Any]:
    counts, about = message.get("usage_metadata"), message.get("response_metadata") or {}
    if not counts:
        raise InputError(
            "this LangChain message has no usage_metadata. Give the model's reply; if it streams, set "
            "stream_usage=True and give the sum of its chunks."
        )
    inputs, outputs = counts.get("input_token_details") or {}, counts.get("output_token_details") or {}
    details = _chat_details(inputs)
    if written := sum(details.get(name) or 0 for name in _WRITES):  # cache_creation is then 0
        details["cache_write_tokens"] = written
    usage = _chat_usage(counts, details, _chat_details(outputs))
    providers_own = about.get("token_usage") or about.get("usage") or {}
    for name in (
        "cost",
        "cost_details",
        "is_byok",
        "server_tool_use",
        "service_tier",
        "speed",
        "inference_geo",
    ):
        if providers_own.get(name) is not None:
            usage[name] = providers_own[name]
    return {
        "model": about.get("model_name") or about.get("model") or about.get("model_id") or model,
        "service_tier": about.get("service_tier") or next((tier for tier in _TIERS if tier in inputs), None),
        "usage": usage,
    }


def of_agents_sdk(reply: Any, model: str) -> list[dict[str, Any]] | None:
    """Each request of a run's result, a `ModelResponse` or a `Usage`. None of them names its model."""
    # A run's usage is in its context, which also counts the agents that were called as tools.
    holder = getattr(reply, "context_wrapper", reply)
    usage = getattr(holder, "usage", holder)
    if not hasattr(usage, "requests") or not hasattr(usage, "input_tokens_details"):
        return None
    entries = list(getattr(usage, "request_usage_entries", ()))
    if not entries or sum(entry.total_tokens for entry in entries) != usage.total_tokens:
        entries = [usage]
    records = [{"model": model, "usage": _of_request(entry)} for entry in entries]
    if any(not response.usage.total_tokens for response in getattr(reply, "raw_responses", ())):
        records.append({"model": model, "usage": {}})
    return records


def _of_request(usage: Any) -> dict[str, Any]:
    if not usage.input_tokens and not usage.output_tokens:
        return {}  # the SDK puts zeros where the provider gave no usage
    inputs = usage.input_tokens_details.model_dump(exclude_none=True)
    outputs = usage.output_tokens_details.model_dump(exclude_none=True)
    return _chat_usage(vars(usage), inputs, outputs)


def _chat_usage(counts: Mapping[str, Any], inputs: dict[str, Any], outputs: dict[str, Any]) -> dict[str, Any]:
    return {
        "prompt_tokens": counts.get("input_tokens"),
        "completion_tokens": counts.get("output_tokens"),
        "total_tokens": counts.get("total_tokens"),
        "prompt_tokens_details": inputs,
        "completion_tokens_details": outputs,
    }


def _chat_details(details: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {}
    for name, count in details.items():
        if name not in _TIERS:
            plain = name.removeprefix("priority_").removeprefix("flex_")
            renamed[_CHAT_NAMES.get(plain, plain)] = count
    return renamed
