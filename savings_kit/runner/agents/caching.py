"""Take the prompt-cache settings and cache points out of a request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import CachePoint, ModelMessage, ModelRequest, UserPromptPart
from pydantic_ai.models import Model, ModelRequestParameters

from savings_kit.runner.agents.meter import is_scripted, leaves

# Not `google_cached_content`: that is part of the prompt.
_SETTING = re.compile(
    r"cache|(anthropic|bedrock|openrouter|openai|mistral)_(prompt_)?cache(?!_diagnostics)\w*"
)


def _in_use(model: Model, settings: Mapping[str, Any] | None) -> set[str]:
    merged: list[dict[str, Any]] = [{**(leaf.settings or {}), **(settings or {})} for leaf in leaves(model)]
    return {name for each in merged for name, value in each.items() if value and _SETTING.fullmatch(name)}


def is_asked_for(model: Model, settings: Any, parameters: ModelRequestParameters) -> bool:
    """A model ignores another provider's settings."""
    for leaf in leaves(model):
        family = " ".join(kind.__name__.lower() for kind in type(leaf).__mro__)
        heeded = (is_scripted(leaf) or name.split("_")[0] in family for name in _in_use(leaf, settings))
        if any(heeded) or leaf.prepare_request(settings, parameters)[1].cache:
            return True
    return False


def settings_without(model: Model, settings: Mapping[str, Any] | None) -> Any:
    """Each is overridden and not deleted, or the model's own setting would show through."""
    return {
        **(settings or {}),
        "cache": False,
        **{name: _off(name) for name in _in_use(model, settings)},
    }


def _off(name: str) -> object:
    if name.startswith("openai_prompt_cache"):  # these are sent as they stand
        from openai import omit

        return omit
    return None if name.endswith("_key") else False


def messages_without(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    def bare(part: Any) -> Any:
        if not isinstance(part, UserPromptPart) or isinstance(part.content, str):
            return part
        return replace(part, content=[item for item in part.content if not isinstance(item, CachePoint)])

    return [
        replace(message, parts=list(map(bare, message.parts)))
        if isinstance(message, ModelRequest)
        else message
        for message in messages
    ]


def has_points(messages: Sequence[ModelMessage]) -> bool:
    return any(
        isinstance(item, CachePoint)
        for message in messages
        for part in message.parts
        if isinstance(part, UserPromptPart)
        for item in part.content
    )
