"""What the runner knows of one run while it goes on. Its arm sees only the `RunContext`."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from savings_kit.errors import BudgetExceeded
from savings_kit.io.costs.prices import GENAI_PRICES, Prices, open_prices, price_one
from savings_kit.io.costs.spend import Request, Spend, total
from savings_kit.runner import replies
from savings_kit.runner.halt import NO_PRICE, Halt
from savings_kit.stats.arrays import ROUNDING


@dataclass(eq=False)
class RunState:
    budget: float
    on_spend: Callable[[float], None]
    arm: str = ""
    case: str = ""
    prices: Prices | None = None
    spent: float = 0.0  # the known costs alone
    recorded: Spend | None = None
    models: set[str] = field(default_factory=set)
    unaccounted: set[str] = field(default_factory=set)  # what its costs leave out
    is_cost_computed: bool = False
    seconds_waited: float = 0.0  # for an outage to end, with the tries that it spoilt
    is_in_outage: bool = False  # a command was still waiting for its provider when it was stopped
    requests_cut_off: int = 0  # by an outage, after they were sent
    tool_calls: dict[str, int] = field(default_factory=dict)  # an agent's, whose true cost is not known
    error: BaseException | None = None  # that the arm raised
    is_cut_short: bool = False  # by its budget
    has_ended: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def record(self, used: Spend) -> None:
        with self._lock:
            self.recorded = used if self.recorded is None else total([self.recorded, used])
            self.spent += used.cost or 0.0
        if used.cost:
            self.on_spend(used.cost)

    def record_calls(self, calls: pd.DataFrame) -> None:
        for used in replies.spends(calls):
            self.record(used)
        self.models |= set(calls["model"].dropna())
        self.is_cost_computed |= bool((calls["cost_basis"] == "computed").any())
        self.unaccounted |= replies.said(calls, "usage_unaccounted")
        if (calls["cost"].isna() & calls["output_tokens"].notna()).any():
            raise Halt(f"{'. '.join(replies.said(calls, 'not_priced')) or 'A call has no price'}. {NO_PRICE}")

    def priced(self, used: Spend, model: str) -> Spend:
        """With a cost, where it has only tokens and the prices give one."""
        if used.cost is not None or used.input_tokens is None or used.output_tokens is None:
            return used
        counts: list[Any] = [count or 0 for count in used[:4]]
        prices = open_prices(GENAI_PRICES if self.prices is None else self.prices)
        cost, _ = price_one(prices, Request(model, Spend(*counts), datetime.now(UTC), is_single=False))
        self.is_cost_computed |= cost is not None
        return used._replace(cost=cost)

    def check_may_go_on(self) -> None:
        if self.has_ended:
            self.is_cut_short = False
            raise BudgetExceeded("This run has ended.")
        if self.spent > self.budget * (1 + ROUNDING):
            self.is_cut_short = True
            raise BudgetExceeded("This run has used up its budget.")
