"""What an arm is given and what it gives back."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from savings_kit import checks, schema
from savings_kit.calls.read import CallSource, load_calls
from savings_kit.errors import BudgetExceeded, ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.options import CallOptions
from savings_kit.prices import apply
from savings_kit.prices.apply import GENAI_PRICES, Prices, open_prices, price_one
from savings_kit.prices.spend import Request, Spend, total
from savings_kit.stats.intervals import ROUNDING
from savings_kit.tables.privacy import safe_name
from savings_kit.tables.provenance import Provenance

NO_PRICE = "Without a cost the budget cannot hold, so give a price with prices= or --prices."


class Halt(ConfigurationError):
    """A fault in the set-up, met during a run. It ends the comparison, and is no arm's failure."""


# Both count the cache inside the input, whoever the provider is, and so does a chat completion.


_TIERS = ("priority", "flex")  # which LangChain puts before the names of OpenAI's counts
_CHAT_NAMES = {
    "cache_read": "cached_tokens",
    "cache_creation": "cache_write_tokens",
    "audio": "audio_tokens",
    "reasoning": "reasoning_tokens",
}
_WRITES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


def is_langchain_usage(record: Mapping[str, Any]) -> bool:
    """OpenAI's realtime usage has the same keys, but its details have other names."""
    details = record.get("input_token_details")
    return isinstance(details, Mapping) and not {*_CHAT_NAMES, *_TIERS}.isdisjoint(details)


def of_langchain(message: Mapping[str, Any], model: str) -> dict[str, Any]:
    counts, about = message.get("usage_metadata"), message.get("response_metadata") or {}
    if not counts:
        raise InputError(
            "this LangChain message has no usage_metadata. Give the model's reply; if it streams, set "
            "stream_usage=True and give the sum of its chunks."
        )
    inputs, outputs = counts.get("input_token_details") or {}, counts.get("output_token_details") or {}
    details = _chat_details(inputs)
    if written := sum(details.get(name) or 0 for name in _WRITES):  # cache_creation is then 0
        details["cache_write_tokens"] = written
    usage = _chat_usage(counts, details, _chat_details(outputs))
    providers_own = about.get("token_usage") or about.get("usage") or {}
    for name in (
        "cost",
        "cost_details",
        "is_byok",
        "server_tool_use",
        "service_tier",
        "speed",
        "inference_geo",
    ):
        if providers_own.get(name) is not None:
            usage[name] = providers_own[name]
    return {
        "model": about.get("model_name") or about.get("model") or about.get("model_id") or model,
        "service_tier": about.get("service_tier") or next((tier for tier in _TIERS if tier in inputs), None),
        "usage": usage,
    }


def of_agents_sdk(reply: Any, model: str) -> list[dict[str, Any]] | None:
    """Each request of a run's result, a `ModelResponse` or a `Usage`. None of them names its model."""
    # A run's usage is in its context, which also counts the agents that were called as tools.
    holder = getattr(reply, "context_wrapper", reply)
    usage = getattr(holder, "usage", holder)
    if not hasattr(usage, "requests") or not hasattr(usage, "input_tokens_details"):
        return None
    entries = list(getattr(usage, "request_usage_entries", ()))
    if not entries or sum(entry.total_tokens for entry in entries) != usage.total_tokens:
        entries = [usage]
    records = [{"model": model, "usage": _of_request(entry)} for entry in entries]
    if any(not response.usage.total_tokens for response in getattr(reply, "raw_responses", ())):
        records.append({"model": model, "usage": {}})
    return records


def _of_request(usage: Any) -> dict[str, Any]:
    if not usage.input_tokens and not usage.output_tokens:
        return {}  # the SDK puts zeros where the provider gave no usage
    inputs = usage.input_tokens_details.model_dump(exclude_none=True)
    outputs = usage.output_tokens_details.model_dump(exclude_none=True)
    return _chat_usage(vars(usage), inputs, outputs)


def _chat_usage(counts: Mapping[str, Any], inputs: dict[str, Any], outputs: dict[str, Any]) -> dict[str, Any]:
    return {
        "prompt_tokens": counts.get("input_tokens"),
        "completion_tokens": counts.get("output_tokens"),
        "total_tokens": counts.get("total_tokens"),
        "prompt_tokens_details": inputs,
        "completion_tokens_details": outputs,
    }


def _chat_details(details: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {}
    for name, count in details.items():
        if name not in _TIERS:
            plain = name.removeprefix("priority_").removeprefix("flex_")
            renamed[_CHAT_NAMES.get(plain, plain)] = count
    return renamed


def as_records(reply: Any, model: str) -> list[dict[str, Any]]:
    """One for each request. A usage by itself names no model, so it takes this one."""
    if (requests := of_agents_sdk(reply, model)) is not None:
        return requests
    if hasattr(reply, "response_metadata"):  # not dumped whole, as its content may hold any object
        reply = {name: getattr(reply, name, None) for name in ("response_metadata", "usage_metadata")}
    record = reply.model_dump(mode="json", exclude_none=True) if hasattr(reply, "model_dump") else reply
    if not isinstance(record, Mapping):
        raise InputError(
            f"give an SDK's reply, its usage or a dictionary of either, not {type(reply).__name__}."
        )
    if "response_metadata" in record:
        return [of_langchain(record, model)]
    if is_langchain_usage(record):
        return [of_langchain({"usage_metadata": record}, model)]
    is_whole = any("usage" in str(key).lower() for key in record)
    return [dict(record) if is_whole else {"model": model, "usage": dict(record)}]


def priced_calls(source: CallSource, prices: Prices | None, model: str) -> pd.DataFrame:
    """Tokens with no cost and no model, as Codex prints them, are priced as `model`."""
    calls = load_calls(source, CallOptions())
    calls.loc[calls["model"].isna() & calls["cost"].isna() & calls["output_tokens"].notna(), "model"] = model
    return apply.apply(calls, GENAI_PRICES if prices is None else prices, False, None, "call")


def spends(calls: pd.DataFrame) -> Iterator[Spend]:
    for *counts, cost in calls[[*schema.TOKEN_COLUMNS, "cost"]].itertuples(index=False):
        known: list[Any] = [None if pd.isna(count) else int(count) for count in counts]
        known.append(None if pd.isna(cost) else float(cost))
        yield Spend(*known)


def said(calls: pd.DataFrame, code: str) -> set[str]:
    return {found.text.rstrip(".") for found in Provenance.of(calls).findings if found.code == code}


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
        for used in spends(calls):
            self.record(used)
        self.models |= set(calls["model"].dropna())
        self.is_cost_computed |= bool((calls["cost_basis"] == "computed").any())
        self.unaccounted |= said(calls, "usage_unaccounted")
        if (calls["cost"].isna() & calls["output_tokens"].notna()).any():
            raise Halt(f"{'. '.join(said(calls, 'not_priced')) or 'A call has no price'}. {NO_PRICE}")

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
            records = as_records(reply, state.arm)
            state.record_calls(priced_calls(records, state.prices, state.arm))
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


ArmFunction: TypeAlias = Callable[[Any, RunContext], Any]

NOT_GRADED = Finding(
    "not_graded",
    "A run passes if it completes. Nothing checks that its answer is right: that takes a command's check, or "
    "an agent's eval cases.",
)


class PreparedArm:
    """An arm that checks itself before any run, and knows how its costs come about."""

    currency: str | None = None
    cost_basis: str | None = None

    def grading(self) -> list[str]:
        """How it grades a run, where the cases do not say."""
        return []

    def paths(self, case: str) -> list[Path]:
        """The files and folders that its runs of a case depend on."""
        return []

    async def __call__(self, given: Any, context: RunContext) -> Outcome:
        raise NotImplementedError

    async def check(self, given: Sequence[Any]) -> list[Finding]:
        """Refuse a bad set-up, spending nothing. `given` holds the cases' inputs."""
        raise NotImplementedError

    def check_names(self, cases: Iterable[str]) -> None:
        """Refuse a case by its name, where the arm makes use of that."""

    def identity(self) -> object:
        """What must stay the same throughout a comparison."""
        raise NotImplementedError

    def guarded(self) -> AbstractContextManager[object]:
        """Held from before the check until after the last run."""
        return nullcontext()


@dataclass(frozen=True)
class Unreplayable:
    """Stands for the input of a case that is known not to replay. Its runs are skipped."""

    reason: str


def case_name(key: str, given: Any) -> str:
    """What a case is called in the journal, where a key that is cut from its input counts as a prompt."""
    return safe_name(key, "input" if key in str(getattr(given, "inputs", given)) else "")


class Cases(dict[str, Any]):
    """Cases, with what their loader has to say about them."""

    def __init__(self, cases: Mapping[str, Any], findings: Iterable[Finding] = ()) -> None:
        super().__init__(cases)
        self.findings = tuple(findings)
