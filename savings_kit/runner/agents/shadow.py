"""The capability that makes a run a shadow run, and applies its arm's setup."""

import asyncio
import functools
import re
import threading
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, Literal, TypeAlias, TypeVar

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelRetry,
    RunContext,
    ToolDenied,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import (
    CachePoint,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from savings_kit import checks
from savings_kit.errors import ConfigurationError
from savings_kit.runner.agents.meter import Meter, is_scripted, leaves
from savings_kit.runner.outages import retried
from savings_kit.runner.outcome import Halt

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


_in_flight = Counter[int]()  # requests, by the identity of their client
_own_retries: dict[int, int] = {}
_changing = threading.Lock()


@contextmanager
def without_retries(model: Model) -> Iterator[None]:
    """A model with fallbacks keeps its retries, or it would fall back sooner than it really does."""
    first, *fallbacks = leaves(model)
    client: Any = getattr(first, "client", None)
    if fallbacks or not isinstance(getattr(client, "max_retries", None), int):
        yield
        return
    key = id(client)
    with _changing:
        _own_retries.setdefault(key, client.max_retries)
        _in_flight[key] += 1
        client.max_retries = 0
    try:
        yield
    finally:
        with _changing:
            _in_flight[key] -= 1
            if not _in_flight[key]:
                del _in_flight[key]
                client.max_retries = _own_retries.pop(key)


READER = "read_stored_result"
CHARACTERS_A_TOKEN = 4  # a rule of thumb: the provider's tokeniser is not at hand


class Store:
    """The results of one run."""

    def __init__(self, tokens: int) -> None:
        self._most = tokens * CHARACTERS_A_TOKEN
        self._texts: list[str] = []

    def toolset(self) -> FunctionToolset[Any]:
        async def read(result: int, start: int = 0) -> str:
            if not 1 <= result <= len(self._texts) or start < 0:
                raise ModelRetry("There is no such stored result, or no such place in it.")
            return self._texts[result - 1][start : start + self._most]

        toolset: FunctionToolset[Any] = FunctionToolset(id="savings-kit-offload")
        about = f"Read up to {self._most} characters of a stored result, from the character `start`."
        toolset.add_function(read, name=READER, description=about)
        return toolset

    def shrink(self, result: Any) -> Any:
        if isinstance(result, ToolReturn):
            return replace(result, return_value=self.shrink(result.return_value))
        part = ToolReturnPart(READER, result)
        text = part.model_response_str()
        if part.files or len(text) <= self._most:
            return result
        self._texts.append(text)
        return (
            f"This result has {len(text)} characters, so it is stored as result {len(self._texts)}. "
            f"Read it with {READER}."
        )

    def clear(self) -> None:
        self._texts.clear()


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


T = TypeVar("T")

STUB = "This tool was not run, because this is a shadow run. Go on as if it had succeeded."
DENIED = "Approval is denied, because this is a shadow run."

_FRAMEWORK_KINDS = ("tool-search", "capability-load")  # they only change what the model is offered

Watcher = Callable[[Model, list[ModelMessage], ModelSettings | None, ModelRequestParameters], None]


def cannot_stub(kind: str, names: list[str]) -> Halt:
    return Halt(
        f"The {kind} {checks.listing(names)} cannot be stubbed. If it changes nothing in the world, list it with "
        "read_only= or --read-only; otherwise take it off the agent."
    )


@dataclass
class Shadow(AbstractCapability[Any]):
    meter: Meter
    read_only: frozenset[str]
    setup: Setup
    watcher: Watcher | None = None  # sees each request before it is sent, and may raise
    is_metered: bool = True
    store: Store | None = None
    offered: dict[str, ToolDefinition] = field(
        default_factory=dict
    )  # the agent's own tools, before the setup

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_toolset(self) -> AbstractToolset[Any] | None:
        return self.store.toolset() if self.store else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Guarded(toolset, self)

    def get_wrapper_model(self, model: Model) -> Model:
        return _Metered(model, self) if self.is_metered else model

    def is_built_in(self, tool: ToolDefinition) -> bool:
        is_reader = self.store is not None and tool.name == READER
        return is_reader or tool.kind == "output" or tool.tool_kind in _FRAMEWORK_KINDS

    def may_run(self, tool: ToolDefinition) -> bool:
        return self.is_built_in(tool) or tool.name in self.read_only

    def stub(self, answer: str = STUB) -> str:
        """Count a call that is not executed, and give its answer."""
        self.meter.state.tool_calls["stub_calls"] += 1
        return answer

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        prepared, kept, loading = [], self.setup.tools, self.setup.tool_loading
        for tool in tool_defs:
            if self.is_built_in(tool):
                prepared.append(tool)
                continue
            self.offered[tool.name] = tool
            if kept is None or tool.name in kept:
                prepared.append(replace(tool, defer_loading=loading == "lazy") if loading else tool)
        return prepared

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        if not self.may_run(tool_def):
            return self.stub()
        try:
            result = await handler(args)
        except asyncio.CancelledError:
            self.meter.tool_was_cut_off = True
            raise
        return self.store.shrink(result) if self.store and not self.is_built_in(tool_def) else result

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        return requests.build_results(
            approvals={call.tool_call_id: ToolDenied(self.stub(DENIED)) for call in requests.approvals},
            calls={call.tool_call_id: self.stub() for call in requests.calls},
        )

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        if output_context.has_function and output_context.function_name not in self.read_only:
            self.meter.halt(cannot_stub("output function", [output_context.function_name]))
        return await handler(output)


@dataclass
class _Guarded(WrapperToolset[Any]):
    """A second guard, for calls that skip the hooks. It also keeps a stubbed tool's validator from running."""

    shadow: Shadow

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        return {
            name: tool if self.shadow.may_run(tool.tool_def) else replace(tool, args_validator_func=None)
            for name, tool in tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not self.shadow.may_run(tool.tool_def):
            return self.shadow.stub()
        return await super().call_tool(name, tool_args, ctx, tool)


class _Metered(WrapperModel):
    def __init__(self, wrapped: Model, shadow: Shadow) -> None:
        super().__init__(wrapped)
        self._shadow, self._meter = shadow, shadow.meter

    def _vetted(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]:
        allowed = {"tool_search", *self._shadow.read_only}
        if native := [tool.kind for tool in parameters.native_tools if tool.kind not in allowed]:
            self._meter.halt(cannot_stub("provider's tool", native))
        if self._shadow.setup.cache == "off":
            messages, settings = (
                messages_without(messages),
                settings_without(self.wrapped, settings),
            )
        if self._shadow.watcher:
            self._shadow.watcher(self.wrapped, messages, settings, parameters)
        return messages, settings, parameters

    async def _retried(self, send: Callable[[], Awaitable[T]]) -> T:
        async def once() -> T:
            with without_retries(self.wrapped):
                return await send()

        return await retried(once, self._meter.state)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        vetted = self._vetted(messages, model_settings, model_request_parameters)
        async with self._meter.request(self.wrapped):
            response = await self._retried(partial(super().request, *vetted))
            self._meter.reply(self.wrapped, response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        vetted = self._vetted(messages, model_settings, model_request_parameters)
        opening = partial(super().request_stream, *vetted, run_context)
        async with self._meter.request(self.wrapped), AsyncExitStack() as stack:
            stream = await self._retried(lambda: stack.enter_async_context(opening()))
            try:
                yield stream
            finally:
                response = stream.get()
                self._meter.reply(self.wrapped, response)
                if response.state in ("incomplete", "interrupted"):  # its last tokens were not reported
                    self._meter.unknown()

    async def compact_messages(
        self, request_context: Any, *, instructions: str | None = None
    ) -> ModelResponse:
        async with self._meter.request(self.wrapped):
            response = await self._retried(
                partial(super().compact_messages, request_context, instructions=instructions)
            )
            self._meter.reply(self.wrapped, response)
        return response


# `Agent.override` is lost in a plain thread pool, where a delegate would then run unguarded, and it cannot reach an
# agent that a tool makes for itself. So while a comparison runs, `Agent.iter`, which every way of running an agent
# calls, is wrapped. It leaves alone all calls from outside a run, but for those of the listed delegates.


current: ContextVar[Shadow | None] = ContextVar("savings_kit_shadow", default=None)


@dataclass(eq=False)
class Watch:
    """One comparison's listed delegates."""

    delegates: Sequence[Agent[Any, Any]]
    lost: Halt | None = None  # set by a call that belonged to no run
    has_strays: bool = False  # a tool was cut off, and may still be running in its thread
    is_over: bool = False

    def refuse_if_lost(self, agent: object) -> None:
        is_users_own = self.is_over and threading.current_thread() is threading.main_thread()
        if not is_users_own and any(agent is each for each in self.delegates):
            self.lost = Halt(
                "A delegate was called from outside any run, so it could be neither shadowed nor counted, and did "
                "not run. In a thread pool, carry the context: pool.submit(contextvars.copy_context().run, ...)."
            )
            raise self.lost


_watches: list[Watch] = []


def _guarded(original: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def iter(self: object, *arguments: Any, **options: Any) -> Any:
        outer, capabilities = current.get(), options.get("capabilities") or ()
        if outer is None:
            for watch in list(_watches):
                watch.refuse_if_lost(self)
        elif not any(isinstance(each, Shadow) for each in capabilities):
            inner = Shadow(outer.meter, outer.read_only, Setup(), is_metered=outer.watcher is None)
            options["capabilities"] = [inner, *capabilities]
            if outer.watcher:  # a probe sends nothing, so any valid answer must do
                options["model"] = TestModel(call_tools=[])
        return original(self, *arguments, **options)

    return iter


@contextmanager
def shadowed(watch: Watch) -> Iterator[None]:
    with _changing:
        if not _watches:
            Agent.iter = _guarded(Agent.iter)  # type: ignore[method-assign]
        _watches.append(watch)
    try:
        yield
    finally:
        with _changing:
            watch.is_over = True
            if not watch.has_strays:
                _watches.remove(watch)
            if not _watches:
                Agent.iter = Agent.iter.__wrapped__  # type: ignore[method-assign, attr-defined]
