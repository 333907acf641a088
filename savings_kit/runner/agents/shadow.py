"""The capability that makes a run a shadow run, and applies its arm's setup."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from savings_kit import checks
from savings_kit.runner.agents import caching, clients, offload
from savings_kit.runner.agents.meter import Meter
from savings_kit.runner.agents.setups import Setup
from savings_kit.runner.halt import Halt
from savings_kit.runner.outages import retried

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
    store: offload.Store | None = None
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
        is_reader = self.store is not None and tool.name == offload.READER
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
                caching.messages_without(messages),
                caching.settings_without(self.wrapped, settings),
            )
        if self._shadow.watcher:
            self._shadow.watcher(self.wrapped, messages, settings, parameters)
        return messages, settings, parameters

    async def _retried(self, send: Callable[[], Awaitable[T]]) -> T:
        async def once() -> T:
            with clients.without_retries(self.wrapped):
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
