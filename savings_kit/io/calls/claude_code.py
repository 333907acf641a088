"""Claude Code's results (``--output-format json`` and ``stream-json``) and its transcript files.

A result's `modelUsage` is the session's running total, with its subagents. Its `usage` is not, and a stream's messages
have only the output that they began with. So messages count only where no total covers them.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from savings_kit import wording
from savings_kit.findings import Finding
from savings_kit.io.calls import replies
from savings_kit.io.calls.rows import AS_A_RUNNING_TOTAL, WITHIN_A_TOTAL, Call, Reading
from savings_kit.io.calls.usage_objects import Usage, read_usage
from savings_kit.io.costs import spend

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


def read(records: Iterable[Any], reading: Reading) -> Iterator[Call]:
    messages: dict[Any, Call] = {}
    totals: dict[Any, list[Any]] = {}  # by session: its last total, and any before the count began again
    unended = set()  # the sessions whose stream has messages after its last result
    delegated: dict[Any, Any] = {}  # the session of each subagent that has reported back
    for number, record in enumerate(records):
        session, kind = record.get("session_id") or record.get("sessionId"), record.get("type")
        if kind in ("result", "cost-state"):
            earlier = totals.setdefault(session or number, [])
            if earlier and (_stated(record) or 0) >= (_stated(earlier[-1]) or 0):
                earlier.pop()
            earlier.append(record)
            unended.discard(session)
            reading.unknown.update(read_usage(_without_parts(record.get("usage") or {}), "anthropic").unknown)
            reading.seconds = (reading.seconds or 0) + (
                spend.amount(record, "duration_ms") or 0
            ) / 1000 or None
        elif kind in ("assistant", "progress"):
            for call in _message(record, session, reading):
                known = messages.setdefault(call.call_id or number, call)
                if call.usage.spend.tokens >= known.usage.spend.tokens:
                    messages[call.call_id or number] = call
                reading.unknown.update(call.usage.unknown)
            unended |= {session} if "session_id" in record else set()
            reading.agents_held.add(record.get("agentId") or (record.get("data") or {}).get("agentId"))
        elif isinstance(done := record.get("toolUseResult"), dict) and "usage" in done and "agentId" in done:
            delegated[done["agentId"]] = session
    reading.agents_named |= {agent for agent, session in delegated.items() if session not in totals}
    for session, results in totals.items():
        own = [call for call in messages.values() if call.run_id == session]
        for at, result in enumerate(results):
            yield from _totals(
                result, f"{session if isinstance(session, str) else reading.source}/{at}", own, reading
            )
    if unended:
        text = f"{Path(reading.source).name} ends before its result, and a stream's messages lack most of their output."
        reading.findings.append(Finding("records_missing", text))
    yield from messages.values()


def missing_subagents(readings: Sequence[Reading]) -> list[Finding]:
    """A transcript holds only a subagent's last request. The rest are in a file of its own."""
    named, held = set[Any](), set[Any]()
    for reading in readings:
        named |= reading.agents_named
        held |= reading.agents_held
    if not named - held:
        return []
    text = (
        f"The usage of {wording.count(len(named - held), 'subagent')} is in no cost. Read the files of the folder "
        "'subagents' with the transcripts, as calls."
    )
    return [Finding("records_missing", text)]


def _stated(result: Any) -> float | None:
    return spend.amount(result, "total_cost_usd", "totalCostUSD", "cost_usd")


def _without_parts(usage: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in usage.items() if name != "iterations"}


def _message(record: Any, session: Any, reading: Reading) -> list[Call]:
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
            run_id=call.run_id or session, status="error" if has_failed else "ok", logged=WITHIN_A_TOTAL
        )
        for call in calls
    ]


def _totals(result: Any, name: str, messages: list[Call], reading: Reading) -> Iterator[Call]:
    """One call for each model. Where their costs do not add up to the stated total, that is shared among them."""
    main, stated = read_usage(_without_parts(result.get("usage") or {}), "anthropic"), _stated(result)
    has_failed = result.get("is_error") or str(result.get("subtype")).startswith("error")
    reading.failure = _why(result) if has_failed else None
    usage = result.get("usage") or {}
    call = Call(
        main,
        name,
        result.get(reading.run_field or "run_id") or result.get("session_id") or result.get("sessionId"),
        result.get("case"),
        result.get("arm"),
        result.get("repeat"),
        model=next((each.model for each in messages), None),
        price_context=spend.price_context(service_tier=usage.get("service_tier"), speed=usage.get("speed")),
        started_at=next((each.started_at for each in messages), None) or result.get("timestamp"),
        status="error" if has_failed else "ok",
        is_sum=True,
        logged=AS_A_RUNNING_TOTAL,
    )
    by_model = {
        model: _model_usage(model, each, main, messages)
        for model, each in (result.get("modelUsage") or {}).items()
    }
    if not by_model:
        yield call._replace(
            usage=main._replace(
                spend=main.spend._replace(cost=stated or (None if main.spend.tokens else stated))
            )
        )
        return
    costs = [used.spend.cost for used in by_model.values()]
    rest = None if stated is None or not stated else stated - sum(filter(None, costs))
    for at, (model, used) in enumerate(by_model.items()):
        cost = used.spend.cost
        if rest is not None and (abs(rest) > _ROUNDING or "costUSD" not in result["modelUsage"][model]):
            cost = (
                (stated or 0) * (cost or 0) / sum(filter(None, costs))
                if any(costs)
                else stated
                if at == 0
                else 0.0
            )
        is_main = len(by_model) == 1 or used.spend[:4] == main.spend[:4]
        yield call._replace(
            usage=used._replace(spend=used.spend._replace(cost=cost)),
            call_id=f"{name}/{model}",
            model=model.removesuffix("[1m]"),
            price_context=call.price_context if is_main else None,
        )


def _why(result: Any) -> str:
    status = result.get("api_error_status")
    return (
        f"API error {int(status)}"
        if status
        else str(result.get("terminal_reason") or result.get("subtype"))[:50]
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
