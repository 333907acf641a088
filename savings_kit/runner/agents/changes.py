"""A variant's changes in words. A variant that would change nothing is refused."""

import sys
from collections.abc import Collection
from typing import Any, NamedTuple

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from savings_kit import checks
from savings_kit.runner.agents.meter import is_scripted, leaves
from savings_kit.runner.agents.preflight import Seen, own_tools
from savings_kit.runner.agents.setups import Setups, changes_nothing

_SAME_REQUEST = "both would send the same first request"


class _Effect(NamedTuple):
    is_real: bool
    words: str  # what the variant does, or else why nothing changes


def describe(
    setups: Setups, agent: Any, before: Seen, after: Seen, tools: set[str], read_only: frozenset[str]
) -> str:
    """`tools` is all that the variant could be offered."""
    differ, unread = _settings_that_differ(setups, before, after)
    effects = []
    for change in setups.changes:
        if change == "agent":
            is_alike = _later_behaviour(agent) == _later_behaviour(setups.changes["agent"])
            effects.append(_of_agent(before, after, has_other_ways=bool(differ) or not is_alike))
        elif change in ("model", "instructions", "settings"):
            effects.append(_of_request(change, before, after, differ))
        else:
            effects.append(_of_setup(change, setups, before, after, tools, read_only))
    if differ and "settings" not in setups.changes:
        effects.append(_of_request("settings", before, after, differ))
    real = [effect.words for effect in effects if effect.is_real]
    idle = [effect.words for effect in effects if not effect.is_real]
    ignored = (
        [f"{after.model.model_name!r} takes no setting called {checks.listing(unread)}"] if unread else []
    )
    if not real:
        raise changes_nothing(", and ".join([*ignored, *idle, _SAME_REQUEST]))
    text = f"The variant {', and '.join(real)}."
    if ignored or idle:
        text += f" Part of it changes nothing: {', and '.join(ignored or idle)}."
    return text


def _settings_that_differ(setups: Setups, before: Seen, after: Seen) -> tuple[list[str], list[str]]:
    """Those that a model reads, and those that it would drop in silence."""
    differ, unread = [], []
    for name in sorted({*before.settings, *after.settings}):
        if before.settings.get(name) == after.settings.get(name) or (
            setups.variant.cache and "cache" in name
        ):
            continue
        if _reads(after.model if name in after.settings else before.model, name):
            differ.append(name)
        elif name in after.settings:
            unread.append(name)
    return differ, unread


def _reads(model: Model, setting: str) -> bool:
    """A scripted model, or one of the user's own, may read any."""
    for each in (model, *leaves(model)):
        if is_scripted(each) or not type(each).__module__.startswith("pydantic_ai."):
            return True
    return any(setting in _declared_settings(leaf) for leaf in leaves(model))


def _declared_settings(leaf: Model) -> Collection[str]:
    """pydantic-ai declares a model's settings in its module, as in `AnthropicModelSettings`."""
    names = set(ModelSettings.__annotations__)
    for kind in type(leaf).__mro__:
        module = sys.modules[".".join(kind.__module__.split(".")[:3])]
        for name, declared in vars(module).items():
            if name.endswith("ModelSettings"):
                names.update(getattr(declared, "__annotations__", ()))
    return names


def _served_by(model: Model) -> object:
    return [
        [type(leaf), leaf.model_id, leaf.base_url, getattr(leaf, "function", None)] for leaf in leaves(model)
    ]


def _later_behaviour(agent: Any) -> object:
    """What shows only after the first request."""
    # pydantic-ai has no public view of these
    hidden = ("_output_validators", "_max_output_retries", "_max_tool_retries")
    return [
        {name: [tool.function, tool.max_retries, tool.prepare] for name, tool in own_tools(agent).items()},
        [toolset for toolset in agent.toolsets if not hasattr(toolset, "tools")],
        [agent.output_type, agent.end_strategy, agent.root_capability],
        [getattr(agent, name, None) for name in hidden],
    ]


def _of_agent(before: Seen, after: Seen, *, has_other_ways: bool) -> _Effect:
    is_same_model = _served_by(before.model) == _served_by(after.model)
    if has_other_ways or not is_same_model or before.content != after.content:
        return _Effect(True, f"is another agent, on the model {after.model.model_name!r}")
    return _Effect(False, "the two agents are built alike")


def _of_request(change: str, before: Seen, after: Seen, settings: list[str]) -> _Effect:
    old, new = before.model.model_name, after.model.model_name
    if change == "model":
        if _served_by(before.model) == _served_by(after.model):
            return _Effect(False, f"the agent already uses {old!r}")
        return _Effect(True, f"uses the model {new!r} in place of {old!r}")
    if change == "instructions":
        if before.content == after.content:
            return _Effect(False, "the agent already has these instructions")
        return _Effect(True, "has other instructions")
    if not settings:
        return _Effect(False, "no setting that is sent would differ")
    return _Effect(True, f"has other settings, in {checks.listing(settings)}")


def _of_setup(
    change: str, setups: Setups, before: Seen, after: Seen, tools: set[str], read_only: frozenset[str]
) -> _Effect:
    variant = setups.variant
    if change == "tools":
        kept = variant.tools or frozenset()
        checks.known_names("tool", sorted(kept), tools)
        if not tools - kept:
            return _Effect(False, "it keeps every tool")
        return _Effect(True, f"goes without {checks.listing(sorted(tools - kept))}")
    if change == "tool_loading":
        if before.deferred == after.deferred:
            return _Effect(False, f"no tool's loading would become {variant.tool_loading}")
        return _Effect(True, f"has {variant.tool_loading} loading of its tools")
    if change == "cache":
        if not before.caches:
            return _Effect(False, "the agent's first request has no prompt-cache setting and no cache point")
        return _Effect(
            True, "sends no prompt-cache settings or cache points; a provider's implicit cache remains"
        )
    if variant.offload == setups.baseline.offload:
        return _Effect(False, "both arms offload alike")
    if not tools & read_only:
        return _Effect(False, "only a read-only tool has a result to offload, and none is listed")
    sizes = [f"above {s.offload:,} tokens" if s.offload else "never" for s in (variant, setups.baseline)]
    return _Effect(True, "offloads a tool's result {}, and the baseline {}".format(*sizes))
