"""Price each request of one run as its reply arrives, and hold the next one to the run's budget."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import NoReturn

from pydantic_ai.exceptions import AgentRunError, ModelHTTPError, UserError
from pydantic_ai.messages import ModelResponse, NativeToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from savings_kit import schema
from savings_kit.io.calls import span_usage
from savings_kit.io.costs import spend
from savings_kit.io.costs.list_prices import ListPrices, provider_at
from savings_kit.io.costs.prices import price_one
from savings_kit.io.costs.rates import PriceList, Remark
from savings_kit.runner.halt import Halt
from savings_kit.runner.state import RunState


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
    units = {span_usage.meaning(name): count for name, count in usage.details.items()}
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
        name for name in spend.unknown_fields(usage.details, ("is_byok",)) if span_usage.meaning(name) is None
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
