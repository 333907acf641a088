"""Codex's ``exec --json`` events, and its session files."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from savings_kit.io.calls.rows import AS_A_RUNNING_TOTAL, REPEATABLY, Call, FoundCalls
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


def read(records: Iterable[Any], reading: FoundCalls) -> Iterator[Call]:
    """`turn.completed` has the thread's running total, and names no model. A session file has each request."""
    log = _Log(reading)
    for record in records:
        log.add(record)
    yield from log.calls()


class _Log:
    """What the events so far have said."""

    def __init__(self, reading: FoundCalls) -> None:
        self._reading = reading
        self._session = Call(Usage(spend.UNKNOWN, {}))  # what the next call inherits
        self._origin: Any = None  # the session, or the one that it is a fork of
        self._is_in_turn = False
        self._totals: dict[Any, Call] = {}
        self._unfinished: list[Call] = []
        # Two kinds of event describe the same requests.
        self._usage_records: dict[Any, Call] = {}
        self._token_counts: dict[Any, Call] = {}

    def add(self, record: Any) -> None:
        payload = record.get("payload") or {}
        kind = payload.get("type") if record.get("type") == "event_msg" else record.get("type")
        self._session = self._session._replace(
            started_at=record.get("timestamp"), model=record.get("model") or self._session.model
        )
        if kind in ("thread.started", "session_meta"):
            self._begin_session(record, payload)
        elif kind == "turn_context":
            self._session = self._session._replace(model=payload.get("model"))
        elif (record.get("item") or payload).get("type") in ("web_search", "web_search_call"):
            # Billed apart from the tokens, unless a subscription covers it.
            self._reading.unknown.add("web_search")
        elif kind == "token_usage_record":
            self._add_usage_record(payload)
        elif kind == "token_count":
            self._add_token_count(payload)
        else:
            self._follow_turn(kind, record, payload)

    def calls(self) -> Iterator[Call]:
        if self._is_in_turn:
            self._reading.failure = "unfinished"
            self._unfinished.append(self._session._replace(status="error"))
        yield from self._totals.values()
        for call in (*self._usage_records.values(), *self._token_counts.values()):
            self._reading.unknown.update(call.usage.unknown)
        for name, call in (self._usage_records or self._token_counts).items():
            yield call._replace(call_id=name if isinstance(name, str) else None, logged=REPEATABLY)
        yield from self._unfinished

    def _begin_session(self, record: Any, payload: Any) -> None:
        self._session = self._session._replace(run_id=record.get("thread_id") or payload.get("id"))
        self._origin = payload.get("forked_from_id") or self._session.run_id

    def _follow_turn(self, kind: Any, record: Any, payload: Any) -> None:
        if kind == "turn.started":
            self._is_in_turn = True
        elif kind == "turn.completed":
            name = self._session.run_id or self._reading.source
            self._totals[name] = self._session._replace(
                usage=read_usage(record["usage"], None), call_id=name, is_sum=True, logged=AS_A_RUNNING_TOTAL
            )
            self._end_turn(failure=None)
        elif kind == "turn.failed":  # it reports no usage
            self._unfinished.append(self._session._replace(status="error"))
            self._end_turn(failure=_why(record, payload))
        elif kind == "task_complete" and payload.get("error"):
            self._end_turn(failure=_why(record, payload))

    def _end_turn(self, failure: str | None) -> None:
        self._reading.failure = failure
        self._is_in_turn = False

    def _add_usage_record(self, payload: Any) -> None:
        name = payload.get("response_id") or len(self._usage_records)
        self._usage_records[name] = self._session._replace(
            usage=read_usage(payload["usage"], None), model=payload.get("model") or self._session.model
        )

    def _add_token_count(self, payload: Any) -> None:
        """The event can repeat, and a fork begins with a copy of its parent's."""
        if counts := payload.get("info"):
            so_far = f"{self._origin}/{counts['total_token_usage'].get('total_tokens')}"
            call = self._session._replace(usage=read_usage(counts["last_token_usage"], None))
            self._token_counts.setdefault(so_far, call)


def _why(record: Any, payload: Any) -> str:
    status = re.search(r"\b(429|5\d\d)\b", str(record.get("error") or payload.get("error")))
    return f"API error {status[0]}" if status else "turn failed"
