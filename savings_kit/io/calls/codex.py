"""Codex's ``exec --json`` events, and its session files."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from savings_kit.io.calls.codex_requests import Requests
from savings_kit.io.calls.rows import AS_A_RUNNING_TOTAL, Call, FoundCalls
from savings_kit.io.calls.usage_objects import Usage, read_usage
from savings_kit.io.costs import spend

TOOL = "Codex"
_BILLED_APART = ("web_search", "web_search_call", "image_generation_call")
_DELEGATIONS = ("collab_tool_call", "collab_agent_spawn_end")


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
        self._is_in_turn = False
        self._totals: dict[Any, list[Call]] = {}  # by thread: its last, and any before the count began again
        self._unfinished: list[Call] = []
        self._files = [Requests({}, None, reading)]  # several, where session files were joined into one

    def add(self, record: Any) -> None:
        payload = record.get("payload") or {}
        kind = payload.get("type") if record.get("type") == "event_msg" else record.get("type")
        self._session = self._session._replace(
            started_at=record.get("timestamp"), model=record.get("model") or self._session.model
        )
        requests = self._files[-1]
        if kind in ("thread.started", "session_meta"):
            self._begin_session(record, payload)
        elif kind in ("turn_context", "task_started"):
            requests.begin_turn(payload.get("turn_id"))
            self._session = self._session._replace(model=payload.get("model") or self._session.model)
        elif kind == "thread_settings_applied":
            self._apply_settings(payload.get("thread_settings"))
        elif kind == "token_usage_record":
            requests.add_usage_record(payload, self._session)
        elif kind == "token_count":
            requests.add_token_count(payload.get("info"), self._session)
        elif kind == "compacted":
            requests.add_compaction(payload, self._session)
        else:
            self._note_item(record.get("item") or payload)
            self._follow_turn(kind, record, payload)

    def calls(self) -> Iterator[Call]:
        if self._is_in_turn:
            self._reading.failure = "unfinished"
            self._unfinished.append(self._session._replace(status="error"))
        for totals in self._totals.values():
            yield from totals
        for requests in self._files:
            self._reading.findings += requests.findings()
            yield from requests.calls.values()
        yield from self._unfinished

    def _begin_session(self, record: Any, payload: Any) -> None:
        thread = record.get("thread_id") or payload.get("id")
        if payload:
            if thread == self._session.run_id or self._files[-1].is_of_an_ancestor(record.get("timestamp")):
                return
            self._files.append(Requests(payload, record.get("timestamp"), self._reading))
        self._session = self._session._replace(run_id=thread, session=thread, price_context=None)
        self._reading.agents_held.add(thread)

    def _apply_settings(self, settings: Any) -> None:
        """They are given whole, so no tier means the usual one. "fast" is Codex's other name for priority."""
        if settings:
            tier = settings.get("service_tier")
            self._session = self._session._replace(
                model=settings.get("model") or self._session.model,
                price_context=spend.price_context(service_tier="priority" if tier == "fast" else tier),
            )

    def _note_item(self, item: Any) -> None:
        """Tools that are billed apart from the tokens, and subagents, whose usage is in files of their own."""
        kind, requests = item.get("type"), self._files[-1]
        if kind in ("reasoning", "function_call", "custom_tool_call") or item.get("role") == "assistant":
            requests.has_reply = True
        elif kind in _BILLED_APART and not requests.fork.is_copy(self._session.started_at):
            self._reading.unknown.add(kind.removesuffix("_call"))
        elif kind in _DELEGATIONS and not requests.fork.is_copy(self._session.started_at):
            threads = item.get("receiver_thread_ids") or [item.get("new_thread_id")]
            self._reading.agents_named.update(filter(None, threads))

    def _follow_turn(self, kind: Any, record: Any, payload: Any) -> None:
        if kind == "turn.started":
            self._is_in_turn = True
        elif kind == "turn.completed":
            self._add_total(read_usage(record["usage"], None))
            self._end_turn(failure=None)
        elif kind == "turn.failed":  # it reports no usage
            self._unfinished.append(self._session._replace(status="error"))
            self._end_turn(failure=_why(record, payload))
        elif kind == "task_complete":
            self._end_turn(failure=_why(record, payload) if payload.get("error") else None)

    def _add_total(self, usage: Usage) -> None:
        thread = self._session.run_id or self._reading.source
        earlier = self._totals.setdefault(thread, [])
        if earlier and usage.spend.tokens >= earlier[-1].usage.spend.tokens:
            earlier.pop()
        name = f"{thread}/{len(earlier)}" if earlier else thread
        earlier.append(
            self._session._replace(usage=usage, call_id=name, is_sum=True, logged=AS_A_RUNNING_TOTAL)
        )

    def _end_turn(self, failure: str | None) -> None:
        self._reading.failure = failure
        self._is_in_turn = False


def _why(record: Any, payload: Any) -> str:
    status = re.search(r"\b(429|5\d\d)\b", str(record.get("error") or payload.get("error")))
    return f"API error {status[0]}" if status else "turn failed"
