"""Claude Code's results (``--output-format json`` and ``stream-json``) and its transcript files.

A result's `modelUsage` is the session's running total, with its subagents. Its `usage` is not, and a stream's messages
have only the output that they began with. So messages count only where no total covers them.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from savings_kit import wording
from savings_kit.calls import replies
from savings_kit.calls.rows import AS_A_RUNNING_TOTAL, WITHIN_A_TOTAL, Call, FoundCalls
from savings_kit.calls.usage import Usage, read_usage
from savings_kit.findings import Finding
from savings_kit.prices import spend

TOOL = "Claude Code"
_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_KNOWN = (
    *_COUNTS, "webSearchRequests", "costUSD", "contextWindow", "maxOutputTokens", "thinkingTokens",
    "cacheCreationEphemeral5mInputTokens", "cacheCreationEphemeral1hInputTokens",
)  # fmt: skip
_HOURLY = "cache_write_1h_tokens"
_ROUNDING = 1e-6  # of a dollar


def recognises(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    kind = record.get("type")
    if kind in ("summary", "file-history-snapshot"):  # all that some transcripts hold
        return not {"leafUuid", "snapshot"}.isdisjoint(record)
    if kind == "result":
        return "total_cost_usd" in record or "modelUsage" in record
    return kind in ("assistant", "user", "system", "cost-state", "queue-operation") and (
        "session_id" in record or "sessionId" in record
    )


def read(records: Iterable[Any], reading: FoundCalls) -> Iterator[Call]:
    log = _Log(reading)
    for number, record in enumerate(records):
        log.add(record, number)
    yield from log.calls()


class _Log:
    """What the records so far have said. A record's number stands in for an ID that it lacks."""

    def __init__(self, reading: FoundCalls) -> None:
        self._reading = reading
        self._messages: dict[Any, Call] = {}
        # By session: its last total, and any before the count began again.
        self._results: dict[Any, list[Any]] = {}
        self._unended: set[Any] = set()  # the sessions whose stream has messages after its last result
        self._delegated: dict[Any, Any] = {}  # the session of each subagent that has reported back

    def add(self, record: Any, number: int) -> None:
        session, kind = record.get("session_id") or record.get("sessionId"), record.get("type")
        if kind in ("result", "cost-state"):
            self._add_result(record, session, number)
        elif kind in ("assistant", "progress"):
            self._add_message(record, session, number)
        elif isinstance(done := record.get("toolUseResult"), dict) and "usage" in done and "agentId" in done:
            self._delegated[done["agentId"]] = session

    def calls(self) -> Iterator[Call]:
        reading = self._reading
        reading.agents_named |= {
            agent for agent, session in self._delegated.items() if session not in self._results
        }
        for session, results in self._results.items():
            own = [call for call in self._messages.values() if call.session == session]
            name = session if isinstance(session, str) else reading.source
            for at, result in enumerate(results):
                yield from _totals(result, f"{name}/{at}", own, reading)
        if self._unended:
            text = (
                f"{Path(reading.source).name} ends before its result, and a stream's messages lack most of their "
                "output."
            )
            reading.findings.append(Finding("records_missing", text))
        yield from self._messages.values()

    def _add_result(self, record: Any, session: Any, number: int) -> None:
        earlier = self._results.setdefault(session or number, [])
        if earlier and (_stated(record) or 0) >= (_stated(earlier[-1]) or 0):
            earlier.pop()
        earlier.append(record)
        self._unended.discard(session)
        self._reading.unknown.update(_main_usage(record).unknown)
        if milliseconds := spend.amount(record, "duration_ms"):
            self._reading.seconds = (self._reading.seconds or 0) + milliseconds / 1000

    def _add_message(self, record: Any, session: Any, number: int) -> None:
        """Of the records of one message, that with the most tokens stands."""
        for call in _message(record, session, self._reading):
            name = call.call_id or number
            known = self._messages.setdefault(name, call)
            if call.usage.spend.tokens >= known.usage.spend.tokens:
                self._messages[name] = call
            self._reading.unknown.update(call.usage.unknown)
        if "session_id" in record:  # as a stream spells it, and a transcript does not
            self._unended.add(session)
        self._reading.agents_held.add(record.get("agentId") or (record.get("data") or {}).get("agentId"))


def missing_subagents(readings: Sequence[FoundCalls]) -> list[Finding]:
    """A transcript holds only a subagent's last request. The rest are in a file of its own."""
    named, held = set[Any](), set[Any]()
    for reading in readings:
        named |= reading.agents_named
        held |= reading.agents_held
    if not named - held:
        return []
    text = (
        f"The usage of {wording.count(len(named - held), 'subagent')} is in no cost. Read the subagents' own files "
        "with the logs, as calls. Claude Code keeps them in the folder 'subagents'."
    )
    return [Finding("records_missing", text)]


def _stated(result: Any) -> float | None:
    return spend.amount(result, "total_cost_usd", "totalCostUSD", "cost_usd")


def _main_usage(result: Any) -> Usage:
    """The main agent's own, without the parts that it lists."""
    usage = result.get("usage") or {}
    return read_usage({name: value for name, value in usage.items() if name != "iterations"}, "anthropic")


def _message(record: Any, session: Any, reading: FoundCalls) -> list[Call]:
    inner: Any = (record.get("data") or {}).get("message") if record["type"] == "progress" else record
    message = inner.get("message") if isinstance(inner, dict) else None
    if not isinstance(message, dict) or not isinstance(message.get("usage"), dict):
        return []
    calls = replies.calls_of(
        {**inner, "cost": inner.get("costUSD") or None}, message, message["usage"], reading
    )
    has_failed = record.get("isApiErrorMessage") or record.get("error")
    return [
        call._replace(
            run_id=call.run_id or session,
            session=session,
            status="error" if has_failed else "ok",
            logged=WITHIN_A_TOTAL,
        )
        for call in calls
    ]


def _totals(result: Any, name: str, messages: list[Call], reading: FoundCalls) -> Iterator[Call]:
    """One call for each model."""
    call = _as_one_call(result, name, messages, reading)
    reading.failure = _why(result) if call.status == "error" else None
    main, stated = call.usage, _stated(result)
    records = result.get("modelUsage") or {}
    if not records:
        is_unpriced = stated == 0 and main.spend.tokens
        yield call._replace(usage=main.costing(None if is_unpriced else stated))
        return
    by_model = {model: _model_usage(model, record, main, messages) for model, record in records.items()}
    costs = _costs_by_model(by_model, records, stated)
    for model, used in by_model.items():
        is_main = len(by_model) == 1 or used.spend[:4] == main.spend[:4]
        yield call._replace(
            usage=used.costing(costs[model]),
            call_id=f"{name}/{model}",
            model=model.removesuffix("[1m]"),
            price_context=call.price_context if is_main else None,
        )


def _as_one_call(result: Any, name: str, messages: list[Call], reading: FoundCalls) -> Call:
    has_failed = result.get("is_error") or str(result.get("subtype")).startswith("error")
    usage = result.get("usage") or {}
    session = result.get("session_id") or result.get("sessionId")
    return Call(
        _main_usage(result),
        call_id=name,
        run_id=result.get(reading.run_field or "run_id") or session,
        case=result.get("case"),
        arm=result.get("arm"),
        repeat=result.get("repeat"),
        model=next((each.model for each in messages), None),
        price_context=spend.price_context(service_tier=usage.get("service_tier"), speed=usage.get("speed")),
        started_at=next((each.started_at for each in messages), None) or result.get("timestamp"),
        status="error" if has_failed else "ok",
        is_sum=True,
        logged=AS_A_RUNNING_TOTAL,
        session=session,
    )


def _costs_by_model(
    by_model: dict[str, Usage], records: Any, stated: float | None
) -> dict[str, float | None]:
    """Where the models' costs do not add up to the stated total, that is shared among them."""
    costs = {model: used.spend.cost for model, used in by_model.items()}
    if not stated:
        return costs
    summed = sum(filter(None, costs.values()))
    adds_up = abs(stated - summed) <= _ROUNDING
    for at, (model, cost) in enumerate(costs.items()):
        if adds_up and "costUSD" in records[model]:
            continue
        if summed:
            costs[model] = stated * (cost or 0) / summed
        else:  # with nothing to share it by, the first model has it all
            costs[model] = stated if at == 0 else 0.0
    return costs


def _why(result: Any) -> str:
    status = result.get("api_error_status")
    return (
        f"API error {int(status)}" if status else str(result.get("terminal_reason") or result.get("subtype"))
    )


def _model_usage(model: str, usage: Any, main: Usage, messages: list[Call]) -> Usage:
    inputs, output, read, write = (spend.count(usage, name) for name in _COUNTS)
    is_guessed = usage.get("costBasis") == "unknown"  # it had no price, and took another model's
    used = spend.Spend(
        inputs, output, read or 0, write or 0, None if is_guessed else spend.amount(usage, "costUSD") or None
    )
    hourly: float | None = spend.count(usage, "cacheCreationEphemeral1hInputTokens")
    if hourly is None and used.cache_write_tokens == main.spend.cache_write_tokens:
        hourly = main.units.get(_HOURLY)
    elif hourly is None:
        hourly = sum(call.usage.units.get(_HOURLY, 0) for call in messages if call.model == model)
    units = {_HOURLY: hourly, "web_searches": spend.count(usage, "webSearchRequests")}
    unknown = tuple(f"modelUsage.{name}" for name in spend.unknown_fields(usage, _KNOWN))
    return Usage(used, {unit: count for unit, count in units.items() if count}, unknown)
