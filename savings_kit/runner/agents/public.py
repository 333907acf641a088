"""The public functions that need the extra `agents`. They import it when called."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from savings_kit import checks, extras
from savings_kit.io.costs.prices import GENAI_PRICES, Prices, open_prices
from savings_kit.io.files import PathLike
from savings_kit.runner.agents.setups import Offload, setups
from savings_kit.runner.arms import ArmFunction

if TYPE_CHECKING:
    from pydantic_ai import Agent
    from pydantic_ai.models import Model
    from pydantic_evals import Dataset


def agent_arms(
    agent: "Agent[Any, Any]",
    *,
    variant_model: "Model | str | None" = None,
    variant_tools: Collection[str] | None = None,
    variant_tool_loading: Literal["lazy", "eager"] | None = None,
    variant_cache: Literal["off"] | None = None,
    variant_offload: Offload | None = None,
    baseline_offload: Offload = "off",
    read_only: Collection[str] = (),
    delegates: "Sequence[Agent[Any, Any]]" = (),
    deps: Any = None,
    prices: Prices = GENAI_PRICES,
) -> tuple[ArmFunction, ArmFunction]:
    """A pydantic-ai agent as it is, and with one change, as the two arms for `run_comparison`.

    Every run is a shadow run. That guards tool calls, and is no sandbox: see docs/running.md.

    Args:
        variant_model: Another model.
        variant_tools: The only function tools to offer. A provider's own tools stay.
        variant_tool_loading: "lazy" hides every tool behind a search; "eager" offers them all at once.
        variant_cache: "off" sends no prompt-cache settings and no cache points.
        variant_offload, baseline_offload: The size in tokens above which a read-only tool's result is stored, and
            reaches the model as a stub; "on" for 2,000; or "off".
        read_only: The tools, provider tools and output functions that may execute, by name.
        delegates: The agents that its tools call. Any agent called within a run is shadowed and counted; these
            are also checked beforehand, and refuse a call that has lost track of its run.
        deps: The agent's dependencies, or a function that makes them from a case's input.
        prices: As for `read_runs`.
    """
    extras.require("agents", "pydantic_ai", "pydantic_evals")
    from savings_kit.runner.agents.arm import Subject

    both = setups(
        variant_model, variant_tools, variant_tool_loading, variant_cache, variant_offload, baseline_offload
    )
    names = [read_only] if isinstance(read_only, str) else read_only or ()
    delegates = list(delegates) if isinstance(delegates, Iterable) else [delegates] if delegates else []
    return Subject(agent, both, frozenset(names), delegates, deps, open_prices(prices)).arms()


def eval_cases(
    dataset: "PathLike | Dataset[Any, Any, Any]", *, max_cases: int = 50, evaluator_types: Sequence[Any] = ()
) -> dict[str, Any]:
    """The first cases of a pydantic-evals dataset, for `agent_arms`. Each is graded by its own expectation.

    `evaluator_types` are your own evaluator classes, where the file names any.
    """
    extras.require("agents", "pydantic_ai", "pydantic_evals")
    from savings_kit.runner.agents.evals import read_cases

    return read_cases(dataset, checks.whole("max_cases", max_cases), evaluator_types)
