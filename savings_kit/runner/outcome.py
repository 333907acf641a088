"""What an arm is given and what it gives back."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io.costs.spend import Spend
from savings_kit.runner import replies
from savings_kit.runner.halt import Halt
from savings_kit.runner.state import RunState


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
        reason: Why the run failed or was skipped. Only an error's type or code is kept, such as
            ``KeyError`` or ``max_turns``, since other text may quote a reply.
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
            stated_spend(self)
        except ConfigurationError as error:
            raise Halt(f"In an Outcome, {error}") from None


def stated_spend(outcome: Outcome) -> Spend:
    return _checked(Spend(*(getattr(outcome, name) for name in Spend._fields)))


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
    """

    def __init__(self, run_id: str, repeat: int, budget: float, on_spend: Callable[[float], None]) -> None:
        self.run_id, self.repeat = run_id, repeat
        self._state = RunState(budget, on_spend)

    @property
    def budget(self) -> float:
        """The most that this run should spend."""
        return self._state.budget

    @budget.setter
    def budget(self, amount: float) -> None:
        self._state.budget = amount

    @property
    def spent(self) -> float:
        """The sum of the known costs that `spend` has recorded."""
        return self._state.spent

    @spent.setter
    def spent(self, amount: float) -> None:
        self._state.spent = amount

    def record(self, reply: Any) -> None:
        """Record one request from an SDK's reply. It is priced by `prices`, or else by genai-prices.

        Args:
            reply: A reply in any shape that `read_calls` reads, as an object or a dictionary; or its usage alone,
                which is priced as the model that has this arm's name. Or a LangChain message; or a response, a
                usage or a run's result of the OpenAI Agents SDK, which name no model either.

        Raises:
            BudgetExceeded: The run is now over its budget, or has timed out. Let it propagate.
            ConfigurationError: The reply cannot be read or priced. This ends the whole comparison.
        """
        state = self._state
        try:
            records = replies.as_records(reply, state.arm)
            state.record_calls(replies.priced_calls(records, state.prices, state.arm))
        except (InputError, ConfigurationError) as error:
            raise Halt(f"In context.record, {error}") from None
        state.check_may_go_on()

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
        state = self._state
        state.record(used if state.prices is None else state.priced(used, state.arm))
        state.check_may_go_on()


def state_of(context: RunContext) -> RunState:
    return context._state  # noqa: SLF001
