"""How each arm runs the agent. The variant differs from the baseline in one thing."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from savings_kit import checks
from savings_kit.errors import ConfigurationError

Offload: TypeAlias = Literal["off", "on"] | int

DEFAULT_OFFLOAD_TOKENS = 2000
_LOADING = ("lazy", "eager")


@dataclass(frozen=True)
class Setup:
    """None leaves a thing as the agent has it."""

    model: Any = None
    tools: frozenset[str] | None = None
    tool_loading: str | None = None
    cache: str | None = None
    offload: int | None = None  # in tokens


@dataclass(frozen=True)
class Setups:
    baseline: Setup
    variant: Setup
    change: str  # the field in which they differ


def setups(
    model: Any,
    tools: Collection[str] | None,
    tool_loading: str | None,
    cache: str | None,
    offload: Offload | None,
    baseline_offload: Offload,
) -> Setups:
    given = {"model": model, "tools": tools, "tool_loading": tool_loading, "cache": cache, "offload": offload}
    changes = [name for name, value in given.items() if value is not None]
    if len(changes) != 1:
        raise ConfigurationError(
            f"The variant must be one change, and {checks.listing(changes) or 'none'} were given. Give one of "
            + ", ".join(f"variant_{name} (--variant-{name.replace('_', '-')})" for name in given)
            + "."
        )
    baseline = Setup(offload=_threshold("baseline_offload", baseline_offload))
    variant = replace(
        baseline,
        model=model,
        tools=None if tools is None else frozenset([tools] if isinstance(tools, str) else tools),
        tool_loading=None
        if tool_loading is None
        else checks.choice("variant_tool_loading", tool_loading, _LOADING),
        cache=None if cache is None else checks.choice("variant_cache", cache, ["off"]),
        offload=baseline.offload if offload is None else _threshold("variant_offload", offload),
    )
    if variant.offload == baseline.offload and offload is not None:
        raise changes_nothing("both arms offload alike")
    return Setups(baseline, variant, changes[0])


def _threshold(name: str, value: Offload) -> int | None:
    if isinstance(value, str):
        return DEFAULT_OFFLOAD_TOKENS if checks.choice(name, value, ("off", "on")) == "on" else None
    return checks.whole(name, value)


def changes_nothing(why: str) -> ConfigurationError:
    return ConfigurationError(f"The variant would change nothing: {why}. Choose another change.")
