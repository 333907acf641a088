"""How each arm runs the agent. Changes of different kinds combine into one variant."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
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
    changes: Mapping[str, Any]  # as the user gave them: fields of `Setup`, or instructions, settings or agent

    def of_variant(self, change: str, setup: Setup) -> Any:
        """The variant's instructions, settings or agent, if that is among its changes and `setup` is its own."""
        return self.changes.get(change) if setup is self.variant else None


def setups(given: Mapping[str, Any], baseline_offload: Offload) -> tuple[list[Setups], bool]:
    """A variant for each way to take one value of every kind, and whether any kind came as a list."""
    baseline = Setup(offload=_threshold("baseline_offload", baseline_offload))
    choices = {
        change: value if _is_list(change, value) else [value]
        for change, value in given.items()
        if value is not None
    }
    every = []
    for values in product(*choices.values()):
        changes, variant = dict(zip(choices, values, strict=True)), replace(baseline)
        for change, value in changes.items():
            variant = _changed(variant, change, value)
        every.append(Setups(baseline, variant, changes))
    return every, any(_is_list(change, value) for change, value in given.items())


def _is_list(change: str, value: Any) -> bool:
    return isinstance(value, list | tuple) and (
        change != "tools" or any(not isinstance(each, str) for each in value)
    )


def _changed(setup: Setup, change: str, value: Any) -> Setup:
    kinds: dict[str, Any] = {"instructions": str, "settings": Mapping}
    if not issubclass(type(value), kinds.get(change, object)):
        raise ConfigurationError(
            f"variant_{change} must be {'text' if change == 'instructions' else 'a mapping'}."
        )
    if change == "tools":
        value = frozenset([value] if isinstance(value, str) else value)
    elif change in ("tool_loading", "cache"):
        value = checks.choice(f"variant_{change}", value, _LOADING if change == "tool_loading" else ["off"])
    elif change == "offload":
        value = _threshold("variant_offload", value)
    return replace(setup, **({change: value} if hasattr(setup, change) else {}))


def _threshold(name: str, value: Offload) -> int | None:
    if isinstance(value, str):
        return DEFAULT_OFFLOAD_TOKENS if checks.choice(name, value, ("off", "on")) == "on" else None
    return checks.whole(name, value)


def changes_nothing(why: str) -> ConfigurationError:
    return ConfigurationError(f"The variant would change nothing: {why}. Choose another change.")
