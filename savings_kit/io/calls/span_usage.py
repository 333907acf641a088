"""The usage in a span's attributes, by OpenTelemetry's GenAI conventions, OpenInference's or the AI SDK's."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from savings_kit import schema
from savings_kit.io.calls.usage_objects import Usage
from savings_kit.io.costs import spend

_USAGE = re.compile(
    r"(?:gen_ai\.usage\.(?:details\.)?|anthropic\.usage\.|llm\.usage\.|llm\.token_count\.|ai\.usage\.)(.*)"
)
_COSTS = ("operation.cost", "gen_ai.usage.cost", "gen_ai.cost.total_cost", "llm.cost.total")
_TIER_ASKED_FOR = re.compile(r'"service_tier":\s*"(\w+)"')
_NAMES = {
    "input_tokens": r"(input|prompt)(_tokens|Tokens)?",
    "output_tokens": r"(output|completion)(_tokens|Tokens)?",
    "total": r"total(_tokens|Tokens)?",
    "cache_read_tokens": r"cache_read([._]input)?_tokens|prompt_details\.cache_(read|input)|cached_content_tokens"
    r"|(input_)?cached_tokens|input_tokens\.cached|prompt_cache_hit_tokens|cachedInputTokens"
    r"|inputTokenDetails\.cacheReadTokens",
    "cache_write_tokens": r"cache_(creation|write)([._]input)?_tokens|prompt_details\.cache_write"
    r"|inputTokenDetails\.cacheWriteTokens",
    "cache_write_1h_tokens": r"(cache_creation\.)?ephemeral_1h_input_tokens",
    "output_reasoning_tokens": r"(reasoning|thoughts|thinking)([._]output)?_tokens|completion_details\.reasoning"
    r"|(outputTokenDetails\.)?reasoningTokens",
    "input_audio_tokens": r"prompt_details\.audio|audio_prompt_tokens",
    "output_audio_tokens": r"completion_details\.audio|audio_tokens|audio_candidates_tokens",
    "input_image_tokens": r"image_prompt_tokens",
    "input_video_tokens": r"video_prompt_tokens",
    "output_image_tokens": r"image_candidates_tokens",
    "web_searches": r"(server_tool_use\.)?web_search_requests",
    "": r"cost|requests|(.*\.)?ephemeral_5m_input_tokens|(accepted|rejected)_prediction_tokens|text(_\w+)?_tokens"
    r"|inputTokenDetails\.noCacheTokens|outputTokenDetails\.textTokens"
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
    if _cache_is_apart(attributes):
        unknown.append("ai.usage.cachedInputTokens")
    inputs, output, read, write, whole = (counts.pop(name, None) for name in (*schema.TOKEN_COLUMNS, "total"))
    used = spend.adding_up(inputs, output if has_output else 0, read, write, whole, _cost(attributes))
    return Usage(used, {unit: count for unit, count in counts.items() if count}, tuple(unknown))


def _cache_is_apart(attributes: Mapping[str, Any]) -> bool:
    """Before version 6, the AI SDK passes on Anthropic's input without its cache, and counts no cache writes."""
    return (
        spend.is_nonzero_number(attributes.get("ai.usage.cachedInputTokens"))
        and "ai.usage.inputTokenDetails.cacheReadTokens" not in attributes
        and bool(re.search("anthropic|bedrock", str(attributes.get("ai.model.provider"))))
    )


def _cost(attributes: Mapping[str, Any]) -> float | None:
    if (whole := spend.amount(attributes, *_COSTS)) is not None:
        return whole
    prompt, completion = (spend.amount(attributes, f"llm.cost.{part}") for part in ("prompt", "completion"))
    return None if prompt is None or completion is None else prompt + completion


def context_in(attributes: Mapping[str, Any]) -> str | None:
    """The tier that served it, or else the one that was asked for."""
    owners = (
        "openai.response",
        "gen_ai.openai.response",
        "anthropic.response",
        "gen_ai.response",
        "openai.request",
        "gen_ai.openai.request",
    )
    tier = next(filter(None, (attributes.get(f"{owner}.service_tier") for owner in owners)), None)
    asked = None if tier else _TIER_ASKED_FOR.search(str(attributes.get("llm.invocation_parameters")))
    return spend.price_context(
        service_tier=asked[1] if asked else tier,
        speed=attributes.get("anthropic.response.speed") or attributes.get("anthropic.usage.speed"),
    )
