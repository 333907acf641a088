"""The usage in a span's attributes, by OpenTelemetry's GenAI conventions, OpenInference's or the AI SDK's."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from savings_kit import schema
from savings_kit.io.calls.rows import CACHE_LIFETIME
from savings_kit.io.calls.usage_objects import Usage, read_usage
from savings_kit.io.costs import spend
from savings_kit.io.tables import json_text

_USAGE = re.compile(
    r"(?:gen_ai\.usage\.(?:details\.)?|anthropic\.usage\.|llm\.usage\.|llm\.token_count\.|ai\.usage\.)(.*)"
)
_COSTS = ("operation.cost", "gen_ai.usage.cost", "gen_ai.cost.total_cost", "llm.cost.total")
_COST_PARTS = ("llm.cost.prompt", "llm.cost.completion")
_MODELS = (
    "gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "llm.response.model_name",
    "embedding.model_name", "ai.model.id",
)  # fmt: skip
_LEAST_CACHED = 1024  # tokens. OpenAI and Google cache no shorter prompt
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
    inputs, output, read, write, whole = (counts.pop(name, None) for name in (*schema.TOKEN_COLUMNS, "total"))
    used, unnamed = spend.adding_up(
        spend.Spend(inputs, output if has_output else 0, read, write, _cost(attributes)),
        whole,
        counts.get("output_reasoning_tokens"),
        holds_reasoning="gemini" in str(model_in(attributes)),
    )
    units = {unit: count for unit, count in counts.items() if count}
    unknown += spend.left_out_of_cost(
        {
            f"llm.token_count.{part}": (count, spend.amount(attributes, f"llm.cost.{part}"))
            for part, count in (("prompt", inputs), ("completion", output))
            if used.cost and used.cost == sum(spend.amount(attributes, name) or 0 for name in _COST_PARTS)
        }
    )
    if own := _providers_usage(attributes, used):
        return Usage(own.spend._replace(cost=used.cost), units | own.units, (*unknown, *own.unknown))
    return Usage(used, units, (*unknown, *unnamed))


def is_usage(attribute: str) -> bool:
    """Whether `usage_in` accounts for it."""
    return _count_name(attribute) is not None


def model_in(attributes: Mapping[str, Any]) -> Any:
    return next(filter(None, map(attributes.get, _MODELS)), None)


def _anthropics_usage(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The AI SDK and OpenInference count less than Anthropic does, and may keep its usage object whole."""
    metadata = json_text.as_object(attributes.get("ai.response.providerMetadata")).get("anthropic")
    if metadata is None and attributes.get("openinference.span.kind") == "LLM":
        metadata = json_text.as_object(attributes.get("output.value"))
    usage = metadata.get("usage") if isinstance(metadata, dict) else None
    if (
        not isinstance(usage, dict)
        or "cache_creation_input_tokens" not in usage
        or "input_tokens" not in usage
    ):
        return {}
    return {name: value for name, value in usage.items() if name != "iterations"}


def _providers_usage(attributes: Mapping[str, Any], used: spend.Spend) -> Usage | None:
    """Where it is of the same request, and says at least as much."""
    if not (usage := _anthropics_usage(attributes)):
        return None
    own = read_usage(usage, "anthropic")
    return own if own.spend.output_tokens == used.output_tokens and own.spend.tokens >= used.tokens else None


def unsaid_in(attributes: Mapping[str, Any], used: Usage) -> str | None:
    """What the price depends on, and this span's conventions cannot say."""
    if used.spend.cost is not None:
        return None
    own = _anthropics_usage(attributes)
    is_claude = "claude" in str(model_in(attributes))
    if is_claude and used.spend.cache_write_tokens:
        is_said = own.get("cache_creation") or any("ephemeral" in name for name in attributes)
        return None if is_said or used.units.get("cache_write_1h_tokens") else CACHE_LIFETIME
    if own or "ai.usage.inputTokenDetails.cacheReadTokens" in attributes:
        return None
    # Before version 6, the AI SDK passes on Anthropic's input without its cache, and counts no cache writes.
    is_apart = is_claude or re.search("anthropic|bedrock", str(attributes.get("ai.model.provider")))
    if is_apart and spend.is_nonzero_number(attributes.get("ai.usage.cachedInputTokens")):
        return "whether its input holds ai.usage.cachedInputTokens, nor how much was written to the cache"
    may_be_cached = is_claude or (used.spend.input_tokens or 0) >= _LEAST_CACHED
    if "ai.usage.promptTokens" in attributes and may_be_cached and not used.spend.cache_read_tokens:
        return "how much of the input was cached, as the AI SDK before version 6 does not"
    return None


def _cost(attributes: Mapping[str, Any]) -> float | None:
    if (whole := spend.amount(attributes, *_COSTS)) is not None:
        return whole
    prompt, completion = (spend.amount(attributes, name) for name in _COST_PARTS)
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
