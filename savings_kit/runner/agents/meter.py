"""Price each request of one run as its reply arrives, and hold the next one to the run's budget."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import NoReturn

from pydantic_ai.exceptions import AgentRunError, ModelHTTPError, UserError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from savings_kit.io.costs import spend
from savings_kit.io.costs.prices import PriceList, Quote, quote
from savings_kit.runner.outcome import Halt, RunContext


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
        priced = quote(prices, spend.Request(leaf.model_name, spend.Spend(1, 1, 0, 0), provider=leaf.system))
        if priced.cost is None:
            raise _unpriced(priced, prices)


def _unpriced(priced: Quote, prices: PriceList) -> Halt:
    return Halt(f"In {prices.name}, {priced.remark}. Give a price for it with prices= or --prices.")


def _which(models: list[Model], name: str, provider: str | None) -> Model:
    """A reply names a dated snapshot, and a price table the model as it was asked for. Fallbacks go in order."""
    return max(
        models,
        key=lambda each: (name.startswith(each.model_name) * len(each.model_name), each.system == provider),
    )


class Meter:
    def __init__(self, context: RunContext, prices: PriceList) -> None:
        self.context, self.prices = context, prices
        self.models: set[str] = set()
        self.tool_was_cut_off = False
        self._halt: Halt | None = None
        self._turn = threading.Lock()  # a delegate may run on another thread's loop
        context._record(spend.NOTHING)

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
            self.context._check()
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
        self.context._record(spend.UNKNOWN)

    def unknown_if_waiting(self) -> None:
        if self._turn.locked():
            self.unknown()

    def reply(self, model: Model, response: ModelResponse) -> None:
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
        used = spend.inclusive(
            usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens, None
        )
        request = spend.Request(
            asked.model_name, used, response.timestamp, asked.system, usage.cache_write_1h_tokens
        )
        priced = quote(self.prices, request)
        self.context._record(used._replace(cost=priced.cost))
        if priced.cost is None and used.input_tokens is not None:
            self.halt(_unpriced(priced, self.prices))
