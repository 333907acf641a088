"""Price each request of one run as its reply arrives, and hold the next one to the run's budget."""

import asyncio
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import urlsplit

from pydantic_ai import FunctionToolset, NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.exceptions import AgentRunError, ModelHTTPError, UserError
from pydantic_ai.messages import ModelResponse, NativeToolCallPart
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.usage import RequestUsage

from savings_kit import checks, schema
from savings_kit.calls import spans
from savings_kit.errors import ConfigurationError
from savings_kit.findings import SIMULATED, Finding
from savings_kit.prices import spend
from savings_kit.prices.apply import price_one
from savings_kit.prices.listed import ListPrices, provider_at
from savings_kit.prices.table import PriceList, Remark
from savings_kit.runner.outcome import Halt, RunState


def leaves(model: Model) -> Iterator[Model]:
    """The models that may answer a request to `model`."""
    if isinstance(model, WrapperModel):
        yield from leaves(model.wrapped)
    elif isinstance(model, FallbackModel):
        for each in model.models:
            yield from leaves(each)
    else:
        yield model


def is_scripted(leaf: Model) -> bool:
    return isinstance(leaf, FunctionModel | TestModel)


def refuse_unpriced(model: Model, prices: PriceList) -> None:
    for leaf in leaves(model):
        cost, remarks = price_one(
            prices, spend.Request(leaf.model_name, spend.Spend(1, 1, 0, 0), provider=leaf.system)
        )
        if cost is None:
            raise _unpriced(remarks, prices)


def _unpriced(remarks: list[Remark], prices: PriceList) -> Halt:
    why = next(remark.text for remark in remarks if remark.code == "not_priced")
    return Halt(f"In {prices.name}, {why}. Give a price for it with prices= or --prices.")


def _request(asked: Model, usage: RequestUsage, response: ModelResponse) -> tuple[spend.Request, list[str]]:
    """All that the reply says of its price, and the counts in it that we do not understand."""
    used = spend.inclusive(
        usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens, None
    )
    units = {spans.meaning(name): count for name, count in usage.details.items()}
    units |= {unit: count for unit in schema.UNITS if (count := getattr(usage, unit, 0))}
    details = response.provider_details or {}
    request = spend.Request(
        asked.model_name,
        used,
        response.timestamp,
        response.pricing_provider or provider_at(response.provider_url) or asked.system,
        {str(unit): count for unit, count in units.items() if unit in schema.UNITS and count},
        spend.price_context(
            **{name: details.get(name) for name in ("service_tier", "speed", "processing", "route")}
        ),
    )
    return request, [
        name for name in spend.unknown_fields(usage.details, ("is_byok",)) if spans.meaning(name) is None
    ]


def _which(models: list[Model], name: str, provider: str | None) -> Model:
    """A reply names a dated snapshot, and a price table the model as it was asked for. Fallbacks go in order."""

    def likeness(model: Model) -> tuple[int, bool]:
        shared_letters = len(model.model_name) if name.startswith(model.model_name) else 0
        return shared_letters, model.system == provider

    return max(models, key=likeness)


class Meter:
    def __init__(self, state: RunState, prices: PriceList) -> None:
        self.state, self.prices = state, prices
        self.models: set[str] = set()
        self.tool_was_cut_off = False
        self._halt: Halt | None = None
        self._turn = threading.Lock()  # a delegate may run on another thread's loop
        state.record(spend.NOTHING)
        state.tool_calls = {"stub_calls": 0, "provider_tool_calls": 0}

    def halt(self, halt: Halt) -> NoReturn:
        """End the comparison, even if a tool swallows the exception."""
        self._halt = halt
        raise halt

    def raise_if_halted(self) -> None:
        if self._halt:
            raise self._halt

    @asynccontextmanager
    async def request(self, model: Model) -> AsyncIterator[None]:
        """One request at a time, so that parallel delegates overshoot the budget by no more than one."""
        while not self._turn.acquire(blocking=False):
            await asyncio.sleep(0.005)
        try:
            self.raise_if_halted()
            try:
                refuse_unpriced(model, self.prices)
            except Halt as halt:
                self.halt(halt)
            self.state.check_may_go_on()
            try:
                yield
            except (ModelHTTPError, UserError):  # refused, so not billed
                raise
            except (AgentRunError, asyncio.CancelledError, TimeoutError):  # perhaps billed, for all we know
                self.unknown()
                raise
        finally:
            self._turn.release()

    def unknown(self) -> None:
        self.state.record(spend.UNKNOWN)

    def unknown_if_waiting(self) -> None:
        if self._turn.locked():
            self.unknown()

    def reply(self, model: Model, response: ModelResponse) -> None:
        self.state.tool_calls["provider_tool_calls"] += sum(
            isinstance(part, NativeToolCallPart) and part.tool_name != "tool_search"
            for part in response.parts
        )
        left = list(leaves(model))
        for attempt in response.failed_attempts or ():
            asked = _which(left, attempt.model_name, attempt.provider_name)
            if attempt.usage is not None and attempt.usage.total_tokens:
                self._record(asked, attempt.usage, response)
            left = [leaf for leaf in left if leaf is not asked] or left
        self._record(
            _which(left, response.model_name or "", response.provider_name), response.usage, response
        )

    def _record(self, asked: Model, usage: RequestUsage, response: ModelResponse) -> None:
        if usage.unmeasured_requests or not usage.total_tokens:
            self.unknown()
            return
        self.models.add(asked.model_name)
        request, unknown = _request(asked, usage, response)
        cost, remarks = price_one(self.prices, request)
        if usage.cost is not None and (
            isinstance(self.prices, ListPrices) or "cost" in (response.provider_details or {})
        ):
            cost, remarks = float(usage.cost), []  # a gateway's own charge
        self.state.unaccounted |= {f"the field {name!r} is not understood" for name in unknown}
        self.state.unaccounted |= {remark.text for remark in remarks if remark.code == "usage_unaccounted"}
        self.state.record(request.spend._replace(cost=cost))
        if cost is None and request.spend.input_tokens is not None:
            self.halt(_unpriced(remarks, self.prices))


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


def beside(own: Model | str | None, variant: str) -> Model | str:
    """The variant's model, reached as the agent reaches its `own`."""
    if own is None or variant == "test":
        return variant
    prefix, name = _split(variant)
    try:
        models = [leaf for leaf in leaves(infer_model(own)) if not is_scripted(leaf)]
    except UserError as error:
        raise ConfigurationError(f"The agent cannot start: {error}") from error
    models = [leaf for leaf in models if _is_served_by(leaf, prefix)]
    if not models:
        return variant
    if len({(type(leaf), leaf.base_url) for leaf in models}) > 1:
        raise ConfigurationError(
            f"The agent has several providers, so it is not clear which serves {name!r}. Give a Model."
        )
    kind: Any = type(models[0])
    provider: Any = models[0].provider
    try:
        if prefix and (isinstance(own, str) or prefix != models[0].system):  # it names an API too
            named = type(infer_model(variant, lambda _: provider))
            kind = kind if issubclass(kind, named) else named
        made: Model = kind(name, provider=provider, settings=models[0].settings)
    except (TypeError, UserError) as error:
        raise ConfigurationError(
            f"{name!r} cannot be reached as the agent's own model is. Give a Model."
        ) from error
    return made


def _is_served_by(leaf: Model, prefix: str) -> bool:
    """A provider has several names, such as ``openai`` and ``openai-chat``. A gateway's name asks for that gateway."""
    if prefix in ("", leaf.system):
        return True
    try:
        return not prefix.startswith("gateway/") and isinstance(leaf.provider, infer_provider_class(prefix))
    except ImportError:
        return False


def _split(name: str) -> tuple[str, str]:
    """A colon may be part of a model's own name, as in ``llama3:8b``."""
    prefix, colon, rest = name.partition(":")
    with suppress(ValueError, UserError):
        with suppress(ImportError):  # known, though its client is not installed
            infer_provider_class(prefix if colon else "")
        return prefix, rest
    return "", name


def where_requests_go(baseline: Model, variant: Model) -> str:
    before, after = destination(baseline), destination(variant)
    if before == after:
        return f"Both versions' requests go to {before}."
    return f"The baseline's requests go to {before}, and those for {variant.model_name!r} to {after}."


def destination(model: Model) -> str:
    """With no password or query, since it is stored."""
    places = []
    for leaf in leaves(model):
        address = urlsplit(leaf.base_url or "")
        place = (
            "nowhere" if is_scripted(leaf) else address.netloc.rpartition("@")[2] + address.path.rstrip("/")
        )
        places.append(f"{place or leaf.system} ({type(leaf).__name__})")
    return " or ".join(dict.fromkeys(places))
