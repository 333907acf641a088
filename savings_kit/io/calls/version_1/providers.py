"""Replies of the OpenAI and Anthropic APIs, or their usage objects alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from savings_kit.io.costs import spend
from savings_kit.io.costs.spend import Spend

TOOL = "OpenAI or Anthropic"

_ONLY_IN_USAGE = {"prompt_tokens_details", "input_tokens_details", "cache_creation"}
NAMES = ("run_id", "case", "arm", "repeat")  # which the user's own code may have written beside a call


def _reply(record: Any) -> Any:
    """A reply may stand inside a line of a batch's output, or of the user's own log."""
    while isinstance(record, dict) and not isinstance(record.get("usage"), dict):
        if _ONLY_IN_USAGE & record.keys():
            return {**record, "usage": record}
        record = next(
            (record[key] for key in ("response", "body", "result", "message") if key in record), None
        )
    return record


def recognises(record: Any) -> bool:
    return isinstance(_reply(record), dict)


def read(record: Any, run_field: str | None) -> Iterator[dict[str, Any]]:
    reply = _reply(record)
    names = {name: record.get(name) for name in NAMES}
    names["run_id"] = record.get(run_field) if run_field else names["run_id"] or record.get("custom_id")
    if not isinstance(reply, dict):
        yield {**names, "status": "error" if record.get("error") else "ok"}
        return
    usage = reply["usage"]
    apart = [each for each in usage.get("iterations") or [] if each.get("type") == "compaction"]
    yield {
        **names,
        **spend.total(map(tokens, [usage, *apart]))._asdict(),
        "cost": spend.amount(record, "cost"),
        "cache_write_1h_tokens": sum(hour_writes(each) for each in (usage, *apart)),
        "call_id": reply.get("id"),
        "model": reply.get("model"),
        "started_at": reply.get("created") or reply.get("created_at") or record.get("timestamp"),
    }


def tokens(usage: Mapping[str, Any]) -> Spend:
    """OpenAI's input holds the cache counts and Anthropic's does not, under one name. Their siblings tell."""
    output = spend.count(usage, "completion_tokens", "output_tokens")
    read, write = (spend.count(usage, f"cache_{kind}_input_tokens") for kind in ("read", "creation"))
    if not {"prompt_tokens", "input_tokens_details"} & usage.keys():
        return Spend(spend.count(usage, "input_tokens"), output, read or 0, write or 0)
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return spend.inclusive(
        spend.count(usage, "prompt_tokens", "input_tokens"),
        output,
        spend.count(details, "cached_tokens") or read,
        spend.count(details, "cache_write_tokens", "cache_creation_tokens") or write,
        None,
    )


def hour_writes(usage: Mapping[str, Any]) -> int:
    split = usage.get("cache_creation") or (usage.get("prompt_tokens_details") or {}).get(
        "cache_creation_token_details"
    )
    return spend.count(split, "ephemeral_1h_input_tokens") or 0
