"""What an arm is given and what it gives back."""

import threading
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from typing import Any, cast

import pandas as pd

from savings_kit import checks, schema
from savings_kit.errors import BudgetExceeded, ConfigurationError, InputError
from savings_kit.io.costs.prices import GENAI_PRICES, Prices, open_prices, price_one
from savings_kit.io.costs.spend import Request, Spend, total
from savings_kit.runner import replies
from savings_kit.stats.arrays import ROUNDING

NO_PRICE = "Without a cost the budget cannot hold, so give a price with prices= or --prices."


class Halt(ConfigurationError):
    """A fault in the set-up, met during a run. It ends the comparison, and is no arm's failure."""


@dataclass(frozen=True)
class Outcome:
    """How one run went. An arm of `run_comparison` returns this.

    Attributes:
        passed: Whether the run's answer was right. None is an ungraded run, which counts as an error.
        score: In place of `passed`, as a share of its range, from 0 to 1. The scores are then compared.
        cost: The run's whole cost. If None, it is the sum of what `RunContext.spend` recorded, or else unknown.
            The same goes for each of the token counts.
        input_tokens: The input tokens, without those read from or written to the prompt cache.
        output_tokens: The tokens that the model wrote.
        cache_read_tokens: The input tokens that were read from the prompt cache.
        cache_write_tokens: The input tokens that were written to the prompt cache.
        status: "ok" for a run that finished, "error" for one that broke, "budget" for one that ran out of money,
            "skipped" for one that was not made, or "cached" for one that a response cache answered.
        reason: Why the run failed or was skipped. It is stored, so keep prompts and replies out of it.
        model: The name of the model that the run used.

    Raises:
        ConfigurationError: `passed`, the status, the cost or a count is not valid. This ends the whole comparison.
    """

    passed: bool | None = None
    cost: float | None = None
    _: KW_ONLY
    score: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    status: str = "ok"
    reason: str | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        try:
            if self.passed is not None:
                checks.flag("passed", self.passed)
            if self.score is not None:
                checks.fraction("score", self.score, zero=True, one=True)
            checks.choice("status", self.status, schema.STATUSES)
            self._spend()
        except ConfigurationError as error:
            raise Halt(f"In an Outcome, {error}") from None

    def _spend(self) -> Spend:
        return _checked(Spend(*(getattr(self, name) for name in Spend._fields)))


def _checked(spend: Spend) -> Spend:
    counts: list[Any] = [
        None if count is None else checks.whole(name, count, least=0)
        for name, count in zip(schema.TOKEN_COLUMNS, spend, strict=False)
    ]
    counts.append(None if spend.cost is None else checks.amount("cost", spend.cost, zero=True))
    if (spend.cost or 0) > schema.MAX_AMOUNT:
        raise ConfigurationError(f"cost is above the limit of {schema.MAX_AMOUNT:,}.")
    return Spend(*counts)


class RunContext:
    """One run, as its arm sees it. `run_comparison` makes it, and gives it to the arm as the second argument.

    Attributes:
        run_id: The run's ID, of the form ``cmp.<comparison>.<b|v>.<case>.<hash>.<n>``. Tag your requests with it
            to reconcile the costs later.
        repeat: Which repeat of its case this run is, counting from 1.
        budget: The most that this run should spend.
        spent: The sum of the known costs that `spend` has recorded.
    """

    def __init__(self, run_id: str, repeat: int, budget: float, on_spend: Callable[[float], None]) -> None:
        self.run_id, self.repeat, self.budget, self.spent = run_id, repeat, budget, 0.0
        self._on_spend, self._lock = on_spend, threading.Lock()
        self._recorded: Spend | None = None
        self._unaccounted: set[str] = set()  # what its costs leave out
        self._cut_short = self._ended = self._is_computed = False
        self._arm, self._prices = "", cast("Prices | None", None)
        self._models: set[str] = set()
        self._waited = 0.0  # for an outage to end, in seconds
        self._error: BaseException | None = None  # that the arm raised

    def record(self, reply: Any) -> None:
        """Record one request from an SDK's reply. It is priced by `prices`, or else by genai-prices.

        Args:
            reply: A reply in any shape that `read_calls` reads, as an object or a dictionary; or its usage alone,
                which is priced as the model that has this arm's name.

        Raises:
            BudgetExceeded: The run is now over its budget, or has timed out. Let it propagate.
            ConfigurationError: The reply cannot be read or priced. This ends the whole comparison.
        """
        try:
            self._record_calls(replies.priced_calls([replies.as_record(reply, self._arm)], self._prices))
        except (InputError, ConfigurationError) as error:
            raise Halt(f"In context.record, {error}") from None
        self._check()

    def _record_calls(self, calls: "pd.DataFrame") -> None:
        for used in replies.spends(calls):
            self._record(used)
        self._models |= set(calls["model"].dropna())
        self._is_computed |= bool((calls["cost_basis"] == "computed").any())
        self._unaccounted |= replies.said(calls, "usage_unaccounted")
        if (calls["cost"].isna() & calls["output_tokens"].notna()).any():
            raise Halt(f"{'. '.join(replies.said(calls, 'not_priced')) or 'A call has no price'}. {NO_PRICE}")

    def _priced(self, used: Spend, model: str) -> Spend:
        """With a cost, where it has only tokens and the prices give one."""
        if used.cost is not None or used.input_tokens is None or used.output_tokens is None:
            return used
        counts: list[Any] = [count or 0 for count in used[:4]]
        prices = open_prices(GENAI_PRICES if self._prices is None else self._prices)
        cost, _ = price_one(prices, Request(model, Spend(*counts), datetime.now(UTC), is_single=False))
        self._is_computed |= cost is not None
        return used._replace(cost=cost)

    def spend(
        self,
        cost: float | None,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
    ) -> None:
        """Record what one request used. Call it after each request, so that the cost is kept if the run fails.

        A cost or a count that is None is unknown, and is not taken for zero.

        Args:
            cost: What this one request cost.
            input_tokens: Its input tokens, without those read from or written to the prompt cache.
            output_tokens: The tokens that the model wrote.
            cache_read_tokens: The input tokens that were read from the prompt cache.
            cache_write_tokens: The input tokens that were written to the prompt cache.

        Raises:
            BudgetExceeded: The run is now over its budget, or has timed out. Let it propagate.
            ConfigurationError: The cost or a count is not valid. This ends the whole comparison.
        """
        try:
            used = _checked(Spend(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost))
        except ConfigurationError as error:
            raise Halt(f"In context.spend, {error}") from None
        self._record(used if self._prices is None else self._priced(used, self._arm))
        self._check()

    def _record(self, used: Spend) -> None:
        with self._lock:
            self._recorded = used if self._recorded is None else total([self._recorded, used])
            self.spent += used.cost or 0.0
        if used.cost:
            self._on_spend(used.cost)

    def _check(self) -> None:
        if self._ended or self.spent > self.budget * (1 + ROUNDING):
            self._cut_short = not self._ended
            raise BudgetExceeded("This run has ended." if self._ended else "This run has used up its budget.")
