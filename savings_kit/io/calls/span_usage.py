"""The usage in a span's attributes, by OpenTelemetry's GenAI conventions or by OpenInference's."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from savings_kit import schema
from savings_kit.io.calls.usage_objects import Usage
from savings_kit.io.costs import spend

_USAGE = re.compile(
    r"(?:gen_ai\.usage\.(?:details\.)?|anthropic\.usage\.|llm\.usage\.|llm\.token_count\.)(.*)"
)
_COSTS = ("operation.cost", "gen_ai.usage.cost", "gen_ai.cost.total_cost", "llm.cost.total")
_NAMES = {
    "input_tokens": r"(input|prompt)(_tokens)?",
    "output_tokens": r"(output|completion)(_tokens)?",
    "total": r"total(_tokens)?",
    "cache_read_tokens": r"cache_read([._]input)?_tokens|prompt_details\.cache_(read|input)|cached_content_tokens"
    r"|(input_)?cached_tokens|input_tokens\.cached|prompt_cache_hit_tokens",
    "cache_write_tokens": r"cache_(creation|write)([._]input)?_tokens|prompt_details\.cache_write",
    "cache_write_1h_tokens": r"(cache_creation\.)?ephemeral_1h_input_tokens",
    "output_reasoning_tokens": r"(reasoning|thoughts|thinking)([._]output)?_tokens|completion_details\.reasoning",
    "input_audio_tokens": r"prompt_details\.audio|audio_prompt_tokens",
    "output_audio_tokens": r"completion_details\.audio|audio_tokens|audio_candidates_tokens",
    "input_image_tokens": r"image_prompt_tokens",
    "input_video_tokens": r"video_prompt_tokens",
    "output_image_tokens": r"image_candidates_tokens",
    "web_searches": r"(server_tool_use\.)?web_search_requests",
    "": r"cost|requests|(.*\.)?ephemeral_5m_input_tokens|(accepted|rejected)_prediction_tokens|text(_\w+)?_tokens"
    r"|prompt_cache_miss_tokens|tool_use_prompt_tokens|(server_tool_use\.)?web_fetch_requests",  # not billed apart
}


@lru_cache(maxsize=4096)
def meaning(name: str) -> str | None:
    """Our name for a count; "" for one that is not billed apart; None for one that we do not know."""
    return (
        name
        if name in schema.UNITS
        else next((ours for ours, form in _NAMES.items() if re.fullmatch(form, name)), None)
    )


@lru_cache(maxsize=4096)
def _count_name(attribute: str) -> str | None:
    found = _USAGE.fullmatch(attribute)
    return found[1] if found else None


def usage_in(attributes: Mapping[str, Any], *, has_output: bool) -> Usage:
    counts: dict[str, Any] = {}
    unknown = []
    for attribute, value in attributes.items():
        if (name := _count_name(attribute)) is None:
            continue
        if (ours := meaning(name)) is None:
            unknown += [attribute] if spend.is_nonzero_number(value) else []
        elif (
            ours
            and not counts.get(ours)
            and (ours not in ("input_tokens", "output_tokens") or ".details." not in attribute)
        ):
            counts[ours] = (
                spend.amount(attributes, attribute)
                if "seconds" in ours
                else spend.count(attributes, attribute)
            )
    inputs, output, read, write, whole = (counts.pop(name, None) for name in (*schema.TOKEN_COLUMNS, "total"))
    used = spend.adding_up(
        inputs, output if has_output else 0, read, write, whole, spend.amount(attributes, *_COSTS)
    )
    return Usage(used, {unit: count for unit, count in counts.items() if count}, tuple(unknown))


def context_in(attributes: Mapping[str, Any]) -> str | None:
    tiers = ("openai.response", "gen_ai.openai.response", "anthropic.response", "gen_ai.response")
    return spend.price_context(
        service_tier=next(filter(None, (attributes.get(f"{owner}.service_tier") for owner in tiers)), None),
        speed=attributes.get("anthropic.response.speed") or attributes.get("anthropic.usage.speed"),
    )
