"""Codex's ``exec --json`` events, and its session files."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from savings_kit.io.calls.rows import AS_A_RUNNING_TOTAL, REPEATABLY, Call, Reading
from savings_kit.io.calls.usage_objects import Usage, read_usage
from savings_kit.io.costs import spend

TOOL = "Codex"


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and record.get("type") in (
        "thread.started",
        "turn.completed",
        "turn.failed",
        "session_meta",
    )


def read(records: Iterable[Any], reading: Reading) -> Iterator[Call]:
    """`turn.completed` has the thread's running total, and names no model. A session file has each request."""
    session = Call(Usage(spend.UNKNOWN, {}), run_id=None)
    totals: dict[Any, Call] = {}
    requests: dict[str, dict[Any, Call]] = {"token_usage_record": {}, "token_count": {}}
    unfinished: list[Call] = []
    is_in_turn, origin = False, None
    for record in records:
        payload = record.get("payload") or {}
        kind = payload.get("type") if record.get("type") == "event_msg" else record.get("type")
        session = session._replace(
            started_at=record.get("timestamp"), model=record.get("model") or session.model
        )
        if kind in ("thread.started", "session_meta"):
            session = session._replace(run_id=record.get("thread_id") or payload.get("id"))
            origin = payload.get("forked_from_id") or session.run_id
        elif kind == "turn_context":
            session = session._replace(model=payload.get("model"))
        elif (record.get("item") or payload).get("type") in ("web_search", "web_search_call"):
            reading.unknown.add("web_search")  # billed apart from the tokens, unless a subscription covers it
        elif kind == "turn.started":
            is_in_turn = True
        elif kind == "turn.completed":
            used, name = read_usage(record["usage"], None), session.run_id or reading.source
            totals[name] = session._replace(usage=used, call_id=name, is_sum=True, logged=AS_A_RUNNING_TOTAL)
            reading.failure, is_in_turn = None, False
        elif kind == "turn.failed" or (kind == "task_complete" and payload.get("error")):
            status = re.search(r"\b(429|5\d\d)\b", str(record.get("error") or payload.get("error")))
            reading.failure, is_in_turn = f"API error {status[0]}" if status else "turn failed", False
            unfinished += (
                [session._replace(status="error")] if kind == "turn.failed" else []
            )  # it reports no usage
        elif kind == "token_usage_record":
            call = session._replace(
                usage=read_usage(payload["usage"], None), model=payload.get("model") or session.model
            )
            requests[kind][payload.get("response_id") or len(requests[kind])] = call
        elif kind == "token_count" and (counts := payload.get("info")):
            # The event can repeat, and a fork begins with a copy of its parent's.
            so_far = f"{origin}/{counts['total_token_usage'].get('total_tokens')}"
            requests[kind].setdefault(
                so_far, session._replace(usage=read_usage(counts["last_token_usage"], None))
            )
    if is_in_turn:
        reading.failure = "unfinished"
        unfinished.append(session._replace(status="error"))
    yield from totals.values()
    reading.unknown.update(
        name for each in requests.values() for call in each.values() for name in call.usage.unknown
    )
    each_request = (
        requests["token_usage_record"] or requests["token_count"]
    )  # both describe the same requests
    for name, call in each_request.items():
        yield call._replace(call_id=name if isinstance(name, str) else None, logged=REPEATABLY)
    yield from unfinished
