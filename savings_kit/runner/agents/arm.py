"""A pydantic-ai agent as the two arms of a comparison."""

import inspect
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pydantic_core
from pydantic_ai import Agent
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import CachePoint, ModelMessage, TextContent, is_multi_modal_content
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings, merge_model_settings

from savings_kit import checks, progress
from savings_kit.errors import CannotReplay, ConfigurationError
from savings_kit.findings import Finding
from savings_kit.prices.table import PriceList
from savings_kit.runner.agents import meter
from savings_kit.runner.agents.evals import EvalCase, refuse_untraced
from savings_kit.runner.agents.meter import (
    Meter,
    Seen,
    is_scripted,
    leaves,
    output_functions,
    own_tools,
    refuse_unpriced,
)
from savings_kit.runner.agents.shadow import (
    Setup,
    Setups,
    Shadow,
    Store,
    Watch,
    cannot_stub,
    changes_nothing,
    current,
    has_points,
    is_asked_for,
    shadowed,
)
from savings_kit.runner.experiment import of_data
from savings_kit.runner.outcome import NOT_GRADED, Outcome, PreparedArm, RunContext, state_of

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


class _NotSent(Exception):
    """Ends a probe at its first request."""


@dataclass
class Subject:
    """The agent under test, and all that its arms share."""

    agent: Agent[Any, Any]
    read_only: frozenset[str]
    listed: Sequence[Agent[Any, Any]]  # its delegates
    deps: Any
    prices: PriceList
    watch: Watch = field(default_factory=lambda: Watch((), is_over=True))  # of the comparison that is running
    arms_checked: int = 0  # in that comparison
    _models: dict[tuple[int, str], Any] = field(
        default_factory=dict
    )  # by agent, and the name that a variant gave

    def arms(self, every: Sequence[Setups]) -> tuple["AgentArm", dict[str, "AgentArm"]]:
        """The baseline, and the variants by name."""
        if not every:
            raise ConfigurationError("The list of variants is empty. Give at least one.")
        for each in (
            self.agent,
            *self.listed,
            *(each.changes["agent"] for each in every if "agent" in each.changes),
        ):
            if not isinstance(each, Agent):
                raise ConfigurationError(f"An agent must be a pydantic_ai.Agent, not {type(each).__name__}.")
            if unlisted := sorted(set(output_functions(each.output_type)) - self.read_only):
                raise cannot_stub("output function", unlisted)
        names = [_name_of(each) for each in every]
        names = [
            name if name and names.count(name) == 1 else f"variant-{n}" for n, name in enumerate(names, 1)
        ]
        variants = {name: AgentArm(self, each, each.variant) for name, each in zip(names, every, strict=True)}
        return AgentArm(self, every[0], every[0].baseline), variants

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Both arms enter this, and share the first one's watch."""
        if not self.watch.is_over:
            yield
            return
        self.watch, self.arms_checked = Watch(self.listed), 0
        with shadowed(self.watch):
            yield

    def shadow(self, setup: Setup, context: RunContext) -> Shadow:
        store = Store(setup.offload) if setup.offload else None
        return Shadow(Meter(state_of(context), self.prices), self.read_only, setup, store=store)

    async def answer(self, shadow: Shadow, setups: Setups, given: Any) -> Any:
        """The agent's output, from one shadow run."""
        prompt, meter, token = _prompt(given), shadow.meter, current.set(shadow)
        try:
            deps = (
                self.deps(given)
                if inspect.isroutine(self.deps) or isinstance(self.deps, partial)
                else self.deps
            )
            deps = await deps if inspect.iscoroutine(deps) else deps
            agent = setups.of_variant("agent", shadow.setup) or self.agent
            options: dict[str, Any] = {
                "deps": deps,
                "model": self._model_of(agent, shadow.setup),
                "infer_name": False,
            }
            options["model_settings"] = setups.of_variant("settings", shadow.setup)
            instructions = setups.of_variant("instructions", shadow.setup)
            with nullcontext() if instructions is None else agent.override(instructions=instructions):
                return (await agent.run(prompt, capabilities=[shadow], **options)).output
        finally:
            current.reset(token)
            if shadow.store:
                shadow.store.clear()
            self.watch.has_strays |= meter.tool_was_cut_off
            meter.unknown_if_waiting()
            meter.raise_if_halted()
            if self.watch.lost:
                raise self.watch.lost

    def _model_of(self, agent: Agent[Any, Any], setup: Setup) -> Any:
        if not isinstance(setup.model, str):
            return setup.model
        key = id(agent), setup.model
        if key not in self._models:
            self._models[key] = meter.beside(agent.model, setup.model)
        return self._models[key]

    async def probe(self, setups: Setups, setup: Setup, given: Any) -> meter.Seen:
        """Go as far as the first request, and send nothing."""
        shadow, seen = self.shadow(setup, RunContext("probe", 1, 0.0, lambda _: None)), []

        def watch(
            model: Model,
            messages: list[ModelMessage],
            settings: ModelSettings | None,
            asked: ModelRequestParameters,
        ) -> None:
            caches = is_asked_for(model, settings, asked) or has_points(messages)
            deferred = frozenset(tool.name for tool in asked.function_tools if tool.defer_loading)
            native = frozenset(tool.kind for tool in asked.native_tools)
            fixed = [
                settings,
                [part.content for part in asked.instruction_parts or () if not part.dynamic],
                [asked.output_object, *(tool.parameters_json_schema for tool in asked.output_tools)],
                {
                    name: [tool.description, tool.parameters_json_schema]
                    for name, tool in shadow.offered.items()
                },
            ]
            told = [part.content for part in asked.instruction_parts or ()]
            told += [
                part.content for each in messages for part in each.parts if part.part_kind == "system-prompt"
            ]
            sent = dict(merge_model_settings(model.settings, settings) or {})
            seen.append(
                meter.Seen(
                    model,
                    frozenset(shadow.offered),
                    deferred,
                    native,
                    caches,
                    of_data(fixed),
                    sent,
                    of_data([told, fixed[2:]]),
                )
            )
            raise _NotSent

        shadow.watcher = watch
        try:
            await self.answer(shadow, setups, given)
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


def _name_of(setups: Setups) -> str:
    """From those of its changes that have a short name. It may be empty."""
    names = [
        value.name if change == "agent" else str(getattr(value, "model_name", value))
        for change, value in setups.changes.items()
        if change not in ("instructions", "settings", "tools")
    ]
    return " + ".join(filter(None, names))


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

    def __init__(self, subject: Subject, setups: Setups, setup: Setup) -> None:
        self._setups = setups
        self._subject, self._setup, self.currency = subject, setup, subject.prices.currency
        self._first_request = ""

    async def __call__(self, given: Any, context: RunContext) -> Outcome:
        shadow = self._subject.shadow(self._setup, context)
        if isinstance(given, EvalCase):
            outcome = await given.grade(lambda inputs: self._subject.answer(shadow, self._setups, inputs))
        else:
            await self._subject.answer(shadow, self._setups, given)
            outcome = Outcome(True)
        return replace(outcome, model=" + ".join(sorted(shadow.meter.models)) or None)

    def guarded(self) -> AbstractContextManager[object]:
        return self._subject.watched()

    async def check(self, given: Sequence[Any]) -> list[Finding]:
        subject, setups = self._subject, self._setups
        subject.arms_checked += 1
        if not setups.changes and subject.arms_checked > 1:  # beside itself, and not against stored runs
            raise ConfigurationError(
                "The variant needs at least one change, such as variant_model (--variant-model), "
                "variant_instructions or variant_settings."
            )
        inputs = given[0].inputs if isinstance(given[0], EvalCase) else given[0]
        await refuse_untraced(given, lambda: subject.probe(setups, self._setup, inputs))
        before, after = [
            await subject.probe(setups, setup, inputs) for setup in (setups.baseline, setups.variant)
        ]
        for delegate in subject.listed:
            try:
                if delegate.model is not None:
                    refuse_unpriced(infer_model(delegate.model), subject.prices)
            except UserError as error:
                raise ConfigurationError(f"A delegate cannot start: {error}") from error
        self._first_request = (before if self._setup is setups.baseline else after).digest

        own = {*before.tools, *meter.own_tools(subject.agent)}
        others = [*subject.listed, *([setups.changes["agent"]] if "agent" in setups.changes else [])]
        tools = own.union(after.tools, *map(meter.own_tools, others))
        outputs = meter.output_functions([agent.output_type for agent in (subject.agent, *others)])
        guard = meter.about_guard(
            [before, after], {*tools, *outputs, *before.native}, tools, subject.read_only
        )
        return [
            *self._about_change(before, after),
            *([] if isinstance(given[0], EvalCase) else [NOT_GRADED]),
            *guard,
            Finding(
                "costs_computed",
                f"Costs are computed from tokens and {subject.prices.name}. They are no bill.",
            ),
        ]

    def _about_change(self, before: meter.Seen, after: meter.Seen) -> list[Finding]:
        subject, setups = self._subject, self._setups
        if not setups.changes:
            return [Finding("destinations", f"Requests go to {meter.destination(before.model)}.")]
        tools = {*after.tools, *meter.own_tools(setups.changes.get("agent", subject.agent))}
        change = describe(setups, subject.agent, before, after, tools, subject.read_only)
        if self._setup is setups.baseline:
            return []
        where = meter.where_requests_go(before.model, after.model)
        if meter.destination(before.model) != meter.destination(after.model):
            progress.tell(where)
        return [Finding("variant", change), Finding("destinations", where)]

    def identity(self) -> object:
        subject = self._subject
        agents = [
            [
                meter.of_model(agent.model),
                agent.model_settings,
                agent.output_type,
                # pydantic-ai has no public view of these
                [agent._instructions, agent._system_prompts, agent._system_prompt_functions],  # noqa: SLF001
                {name: [tool.description, tool.function] for name, tool in meter.own_tools(agent).items()},
            ]
            for agent in (self._setups.of_variant("agent", self._setup) or subject.agent, *subject.listed)
        ]
        setup = replace(self._setup, model=meter.of_model(self._setup.model))
        deps = (
            subject.deps if inspect.isroutine(subject.deps) or isinstance(subject.deps, str | int) else None
        )
        prices = [subject.prices.name, getattr(subject.prices, "rates", None)]
        return [agents, self._first_request, deps, setup, subject.read_only, prices]
