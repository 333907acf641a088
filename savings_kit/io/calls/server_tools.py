"""Searches and other tools that a provider runs itself. OpenAI and Google count them nowhere in the usage, and bill
for them."""

import re
from collections import Counter
from typing import Any

from savings_kit.io.calls.usage_objects import Usage
from savings_kit.io.costs import spend

_SERVER_TOOLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
}
_GROUNDED_BY_THE_PROMPT = re.compile(r"gemini-[12]\.")  # later models are billed for each search


def with_server_tools(reply: Any, used: Usage, model: str | None) -> Usage:
    tool_usage = reply.get("tool_usage") or {}
    unknown = list(spend.unknown_fields(tool_usage, ["tool_usage.web_search.num_requests"], "tool_usage."))
    found, unpriced = _in_output(reply.get("output"))
    found["web_searches"] += _grounding_searches(reply)
    if found["web_searches"] and _GROUNDED_BY_THE_PROMPT.search(model or ""):
        found["web_searches"] = 1
    if stated := spend.count(tool_usage.get("web_search"), "num_requests"):
        found["web_searches"] = stated
    units = {unit: count for unit, count in found.items() if count and not used.units.get(unit)}
    return Usage(used.spend, used.units | units, (*used.unknown, *unknown, *unpriced))


def _in_output(output: Any) -> tuple[Counter[str], list[str]]:
    """The tools among OpenAI's output items: the units that have a price, and the kinds that have none."""
    found: Counter[str] = Counter()
    unpriced = []
    for item in output if isinstance(output, list) else ():
        kind = item.get("type") if isinstance(item, dict) else None
        if kind in _SERVER_TOOLS:
            action = (item.get("action") or {}).get("type", "search")
            if action == "search":
                found[_SERVER_TOOLS[kind]] += 1
        elif kind == "image_generation_call":
            unpriced.append(kind)
    return found, unpriced


def _grounding_searches(reply: Any) -> int:
    searches = 0
    for candidate in reply.get("candidates") or ():
        grounding = candidate.get("groundingMetadata") or candidate.get("grounding_metadata") or {}
        searches += len(grounding.get("webSearchQueries") or grounding.get("web_search_queries") or ())
    return searches
