"""How each arm runs the agent. The variant differs from the baseline in one thing."""

from collections.abc import Mapping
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
    change: str  # what differs: a field of `Setup`, or instructions, settings or agent
    value: Any  # of that, as the user gave it

    def of_variant(self, change: str, setup: Setup) -> Any:
        """The variant's instructions, settings or agent, if that is its change and `setup` is its own."""
        return self.value if self.change == change and setup is self.variant else None


def setups(given: Mapping[str, Any], baseline_offload: Offload) -> tuple[list[Setups], bool]:
    """Each variant's, and whether they came as a list."""
    changes = [name for name, value in given.items() if value is not None]
    if len(changes) != 1:
        raise ConfigurationError(
            f"The variant must be one change, and {checks.listing(changes) or 'none'} were given. Give one of "
            + ", ".join(f"variant_{name} (--variant-{name.replace('_', '-')})" for name in given)
            + "."
        )
    (change,), baseline = changes, Setup(offload=_threshold("baseline_offload", baseline_offload))
    value = given[change]
    is_list = isinstance(value, list | tuple) and (
        change != "tools" or any(not isinstance(each, str) for each in value)
    )
    return [
        Setups(baseline, _changed(baseline, change, each), change, each)
        for each in (value if is_list else [value])
    ], is_list


def _changed(baseline: Setup, change: str, value: Any) -> Setup:
    kinds: dict[str, Any] = {"instructions": str, "settings": Mapping}
    if not issubclass(type(value), kinds.get(change, object)):
        raise ConfigurationError(
            f"variant_{change} must be {'text' if change == 'instructions' else 'a mapping'}."
        )
    if change == "tools":
        value = frozenset([value] if isinstance(value, str) else value)
    elif change in ("tool_loading", "cache"):
        value = checks.choice(f"variant_{change}", value, _LOADING if change == "tool_loading" else ["off"])
    elif change == "offload" and (value := _threshold("variant_offload", value)) == baseline.offload:
        raise changes_nothing("both arms offload alike")
    return replace(baseline, **({change: value} if hasattr(baseline, change) else {}))


def _threshold(name: str, value: Offload) -> int | None:
    if isinstance(value, str):
        return DEFAULT_OFFLOAD_TOKENS if checks.choice(name, value, ("off", "on")) == "on" else None
    return checks.whole(name, value)


def changes_nothing(why: str) -> ConfigurationError:
    return ConfigurationError(f"The variant would change nothing: {why}. Choose another change.")
