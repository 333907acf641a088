"""A pydantic-ai agent as the two arms of a comparison."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import pydantic_core
from pydantic_ai import Agent, RunUsage
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import CachePoint, ModelMessage, TextContent, is_multi_modal_content
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings

from savings_kit.errors import CannotReplay, ConfigurationError
from savings_kit.io.prices import PriceList
from savings_kit.results import Finding
from savings_kit.runner.agents import caching, delegates, offload, preflight
from savings_kit.runner.agents.evals import EvalCase
from savings_kit.runner.agents.meter import Meter, refuse_unpriced
from savings_kit.runner.agents.setups import Setup, Setups
from savings_kit.runner.agents.shadow import Shadow, cannot_stub
from savings_kit.runner.arms import PreparedArm
from savings_kit.runner.outcome import Halt, Outcome, RunContext


class _NotSent(Exception):
    """Ends a probe at its first request."""


@dataclass
class Subject:
    """The agent under test, and all that its two arms share."""

    agent: Agent[Any, Any]
    setups: Setups
    read_only: frozenset[str]
    delegates: Sequence[Agent[Any, Any]]
    deps: Any
    prices: PriceList
    lost: Halt | None = None

    def arms(self) -> tuple["AgentArm", "AgentArm"]:
        for each in (self.agent, *self.delegates):
            if not isinstance(each, Agent):
                raise ConfigurationError(f"An agent must be a pydantic_ai.Agent, not {type(each).__name__}.")
            if unlisted := sorted(set(preflight.output_functions(each.output_type)) - self.read_only):
                raise cannot_stub("output function", unlisted)
        return AgentArm(self, self.setups.baseline), AgentArm(self, self.setups.variant)

    def shadow(self, setup: Setup, context: RunContext) -> Shadow:
        store = offload.Store(setup.offload) if setup.offload else None
        return Shadow(Meter(context, self.prices), self.read_only, setup, store=store)

    async def answer(self, shadow: Shadow, given: Any) -> Any:
        """The agent's output, from one shadow run."""
        deps = self.deps(given) if inspect.isfunction(self.deps) else self.deps
        prompt, usage, meter = _prompt(given), RunUsage(), shadow.meter
        token = delegates.current.set(shadow)
        try:
            options: dict[str, Any] = {
                "deps": deps,
                "model": shadow.setup.model,
                "usage": usage,
                "infer_name": False,
            }
            return (await self.agent.run(prompt, capabilities=[shadow], **options)).output
        finally:
            delegates.current.reset(token)
            if shadow.store:
                shadow.store.clear()
            meter.unknown_if_waiting()
            meter.raise_if_halted()
            if self.lost:
                raise self.lost
            if usage.total_tokens > meter.tokens:
                meter.unknown()
                raise Halt(
                    "A tool ran an agent that is not listed as a delegate, so it was neither shadowed nor priced. "
                    "List it with delegates= or --delegate."
                )

    async def probe(self, setup: Setup, given: Any) -> preflight.Seen:
        """Go as far as the first request, and send nothing."""
        shadow, seen = self.shadow(setup, RunContext("probe", 1, 0.0, lambda _: None)), []

        def watch(
            model: Model,
            messages: list[ModelMessage],
            settings: ModelSettings | None,
            asked: ModelRequestParameters,
        ) -> None:
            caches = bool(caching.settings_in_use(model, settings)) or caching.has_points(messages)
            deferred = frozenset(tool.name for tool in asked.function_tools if tool.defer_loading)
            native = frozenset(tool.kind for tool in asked.native_tools)
            seen.append(preflight.Seen(model, dict(shadow.offered), deferred, native, caches))
            raise _NotSent

        shadow.watcher = watch
        try:
            await self.answer(shadow, given)
        except ConfigurationError:
            raise
        except Exception as error:
            if not seen:
                raise ConfigurationError(
                    f"The agent cannot start: {type(error).__name__}: {error}"
                ) from error
        if not seen:
            raise ConfigurationError("The agent made no request for the first case. Put another case first.")
        refuse_unpriced(seen[-1].model, self.prices)
        return seen[-1]


def _prompt(given: Any) -> Any:
    """Text and pydantic-ai's own content go as they are, and anything else as JSON."""
    if isinstance(given, str):
        return given
    if isinstance(given, list | tuple) and any(
        isinstance(item, CachePoint | TextContent) or is_multi_modal_content(item) for item in given
    ):
        return given
    try:
        return pydantic_core.to_json(given).decode()
    except pydantic_core.PydanticSerializationError:
        raise CannotReplay(f"an input of the type {type(given).__name__} cannot be a prompt") from None


class AgentArm(PreparedArm):
    cost_basis = "computed"

    def __init__(self, subject: Subject, setup: Setup) -> None:
        self._subject, self._setup, self.currency = subject, setup, subject.prices.currency
        self._offered: object = None

    async def __call__(self, given: Any, context: RunContext) -> Outcome:
        shadow = self._subject.shadow(self._setup, context)
        if isinstance(given, EvalCase):
            outcome = await given.grade(lambda inputs: self._subject.answer(shadow, inputs))
        else:
            await self._subject.answer(shadow, given)
            outcome = Outcome(True)
        return replace(outcome, model=" + ".join(sorted(shadow.meter.models)) or None)

    def guarded(self) -> AbstractContextManager[object]:
        self._subject.lost = None
        return delegates.shadowed(self._subject.delegates, lambda halt: setattr(self._subject, "lost", halt))

    async def check(self, given: Any) -> list[Finding]:
        subject, setups = self._subject, self._subject.setups
        inputs = given.case.inputs if isinstance(given, EvalCase) else given
        before, after = [await subject.probe(setup, inputs) for setup in (setups.baseline, setups.variant)]
        for delegate in subject.delegates:
            try:
                if delegate.model is not None:
                    refuse_unpriced(infer_model(delegate.model), subject.prices)
            except UserError as error:
                raise ConfigurationError(f"A delegate cannot start: {error}") from error
        self._offered = {
            name: [tool.description, tool.parameters_json_schema] for name, tool in before.tools.items()
        }

        own = {*before.tools, *preflight.own_tools(subject.agent)}
        tools = own.union(*map(preflight.own_tools, subject.delegates))
        outputs = preflight.output_functions(
            [agent.output_type for agent in (subject.agent, *subject.delegates)]
        )
        guard = preflight.about_guard(
            [before, after], {*tools, *outputs, *before.native}, tools, subject.read_only
        )
        change = preflight.describe_change(setups, before, after, own, subject.read_only)
        return [
            Finding("variant", f"The variant {change}."),
            *guard,
            Finding(
                "costs_computed",
                f"Costs are computed from tokens and {subject.prices.name}. They are no bill.",
            ),
        ]

    def identity(self) -> object:
        subject = self._subject
        agents = [
            [
                preflight.of_model(agent.model),
                agent.model_settings,
                agent.output_type,
                # pydantic-ai has no public view of these
                [agent._instructions, agent._system_prompts, agent._system_prompt_functions],
                {
                    name: [tool.description, tool.function]
                    for name, tool in preflight.own_tools(agent).items()
                },
            ]
            for agent in (subject.agent, *subject.delegates)
        ]
        setup = replace(self._setup, model=preflight.of_model(self._setup.model))
        prices = [subject.prices.name, getattr(subject.prices, "rates", None)]
        return [agents, self._offered, setup, subject.read_only, prices]
