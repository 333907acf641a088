"""What can be learnt of an agent without sending a request, and the set-ups that are refused for it."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai import FunctionToolset, NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.models import Model

from savings_kit import checks
from savings_kit.errors import ConfigurationError
from savings_kit.findings import SIMULATED, Finding
from savings_kit.runner.agents.meter import is_scripted, leaves


@dataclass(frozen=True)
class Seen:
    """An arm's first request."""

    model: Model
    tools: frozenset[str]  # all that the agent has
    deferred: frozenset[str]
    native: frozenset[str]
    caches: bool
    digest: str  # of the parts that no case and no clock changes
    settings: Mapping[str, Any]  # as they are sent
    content: str  # a digest of its instructions, tools and output


def output_functions(spec: Any) -> Iterator[str]:
    if isinstance(spec, list | tuple):
        for each in spec:
            yield from output_functions(each)
    elif isinstance(spec, ToolOutput):
        yield from output_functions(spec.output)
    elif isinstance(spec, NativeOutput | PromptedOutput):
        yield from output_functions(spec.outputs)
    elif isinstance(spec, TextOutput):
        yield from output_functions(spec.output_function)
    elif isinstance(spec, functools.partial):
        yield from output_functions(spec.func)
    elif inspect.isroutine(spec):
        yield spec.__name__


def own_tools(agent: Any) -> dict[str, Any]:
    """The function tools that an agent is built with, whether or not they are offered at first."""
    toolsets = [toolset for toolset in agent.toolsets if isinstance(toolset, FunctionToolset)]
    return {name: tool for toolset in toolsets for name, tool in toolset.tools.items()}


def of_model(model: Any) -> object:
    """What tells one model from another."""
    if not isinstance(model, Model):
        return model
    return [[leaf.model_id, leaf.settings, getattr(leaf, "function", None)] for leaf in leaves(model)]


def about_guard(
    seen: Sequence[Seen], names: set[str], tools: set[str], read_only: frozenset[str]
) -> list[Finding]:
    """`names` is all that `read_only` could name, and `tools` the function tools among them."""
    findings = []
    if unmatched := sorted(read_only - names):
        for name in unmatched:
            if hint := checks.suggestion(name, names - read_only):
                raise ConfigurationError(f"read_only names {name!r}, which the agent does not have.{hint}")
        text = f"No tool called {checks.listing(unmatched)} was on offer at the start, though listed as read-only."
        findings.append(Finding("read_only_unmatched", text))
    if stubbed := sorted(tools - read_only):
        text = (
            f"These tools were stubbed, so what follows from them is not measured: {checks.listing(stubbed)}."
        )
        findings.append(Finding("tools_stubbed", text))
    if native := sorted({kind for each in seen for kind in each.native} - {"tool_search"}):
        findings.append(
            Finding("tool_fees", f"The provider's fees for {checks.listing(native)} are not in the costs.")
        )
    if any(is_scripted(leaf) for each in seen for leaf in leaves(each.model)):
        findings.append(SIMULATED)
    return findings
