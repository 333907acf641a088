"""Codex's ``exec --json`` events, and its session files."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from savings_kit import wording
from savings_kit.calls.rows import AS_A_RUNNING_TOTAL, WITHIN_A_TOTAL, Call, FoundCalls
from savings_kit.calls.usage import Usage, read_usage
from savings_kit.findings import Finding
from savings_kit.prices import spend

# A copy is written in one burst, and a reply takes longer. Between the two, times cannot tell.
_BURST_SECONDS = 0.25
_REPLY_SECONDS = 1.0
_UUID_7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class Fork:
    """Follows one session file, from its first `session_meta`. `parent` is None where it is no fork."""

    def __init__(self, meta: Any, timestamp: Any) -> None:
        source = meta.get("source")
        subagent = source.get("subagent") if isinstance(source, dict) else None
        spawn = subagent.get("thread_spawn") if isinstance(subagent, dict) else None
        self.parent = meta.get("forked_from_id") or (spawn or {}).get("parent_thread_id")
        self._created = _minted(meta.get("id"))
        self._turn_began: int | None = None
        self._copied_until = _seconds(timestamp)
        self._has_own_work = self.parent is None

    def begin_turn(self, turn_id: Any) -> None:
        self._turn_began = _minted(turn_id)

    def is_copy(self, timestamp: Any) -> bool | None:
        """Whether what was logged at that time is an ancestor's. None where the log cannot tell."""
        if self._has_own_work:
            return False
        if self._created is not None and self._turn_began is not None:
            self._has_own_work = self._turn_began >= self._created
            return not self._has_own_work
        logged = _seconds(timestamp)
        if logged is None or self._copied_until is None:
            return None
        wait = logged - self._copied_until
        if wait <= _BURST_SECONDS:
            self._copied_until = max(logged, self._copied_until)
            return True
        self._has_own_work = True
        return False if wait >= _REPLY_SECONDS else None


def _minted(identifier: Any) -> int | None:
    """A UUID of version 7 begins with its time in milliseconds, which a copy keeps."""
    if isinstance(identifier, str) and _UUID_7.fullmatch(identifier):
        return int(identifier[:13].replace("-", ""), 16)
    return None


def _seconds(timestamp: Any) -> float | None:
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except ValueError:
        return None


_MAY_REPEAT = (
    "has equal counts in a row, and no running total to tell a repeat by. Each counts, which may be too much."
)
_MAY_BE_COPIED = (
    "is a fork, and does not show which requests are copies of its parent's. The figures may be too high."
)
_LACKS_REQUESTS = "has a running total above the sum of its requests. The figures are too low."
_COMPACTED = "has a compaction with no usage. If it is billed, the figures are too low."


class Requests:
    """The requests of one session file.

    A `token_count` has the last request and a running total. It is also sent where nothing was spent: again with
    each rate limit, and with a bare `total_tokens` after a compaction or when the context is full. Newer versions
    write a `token_usage_record` before it, and one file may have been written by both.
    """

    def __init__(self, meta: Any, timestamp: Any, reading: FoundCalls) -> None:
        self.fork = Fork(meta, timestamp)
        self.calls: dict[str, Call] = {}
        self.has_reply = False  # whether the model has written anything yet
        self._reading = reading
        self._last_counts: Any = None
        self._so_far: int | None = None
        self._recorded: list[Usage] = []  # the usage records since the last new count
        self._counted: Usage | None = None  # this turn's last count, if it had no usage record
        self._copies = 0
        self._doubts: set[str] = set()

    def is_of_an_ancestor(self, timestamp: Any) -> bool:
        return not self.calls and self.fork.is_copy(timestamp) is not False

    def begin_turn(self, turn_id: Any) -> None:
        self.fork.begin_turn(turn_id)
        self._counted = None

    def add_usage_record(self, payload: Any, session: Call) -> None:
        usage = read_usage(payload["usage"], None)
        if usage == self._counted:  # its count came first
            self._counted = None
            return
        self._recorded.append(usage)
        call = session._replace(
            usage=usage, call_id=payload.get("response_id"), model=payload.get("model") or session.model
        )
        self._keep(call, f"record {len(self.calls)}", self.fork.is_copy(session.started_at))

    def add_token_count(self, counts: Any, session: Call) -> None:
        if not counts:
            return
        before, so_far = self._so_far, _size(counts.get("total_token_usage") or {})
        is_as_before = counts == self._last_counts
        self._so_far, self._last_counts = so_far, counts
        if so_far is not None and so_far == before:
            return
        usage = _last_request(counts)
        self._reading.unknown.update(usage.unknown)
        recorded, self._recorded = self._recorded, []
        is_new = usage.spend.tokens > 0 and all(usage.spend != each.spend for each in recorded)
        is_copy = self.fork.is_copy(session.started_at)
        if not is_copy:
            self._check_growth(before, so_far, [*recorded, usage] if is_new else recorded)
        self._counted = usage if is_new and not is_copy else None
        if not is_new:
            return
        if so_far is None and is_as_before:
            self._doubts.add(_MAY_REPEAT)
        is_inherited = self.fork.parent and before is None and (so_far or 0) > usage.spend.tokens
        if is_inherited and not is_copy and not self.has_reply:
            is_copy = None  # perhaps the parent's last count, sent again
        self._keep(session._replace(usage=usage), str(so_far), is_copy)

    def add_compaction(self, payload: Any, session: Call) -> None:
        """One that the server made leaves no summary, and older versions log no usage for it."""
        has_usage = payload.get("message") or payload.get("compaction_response_id") or self._recorded
        if not has_usage and not self.fork.is_copy(session.started_at):
            self._doubts.add(_COMPACTED)

    def findings(self) -> Iterator[Finding]:
        name = Path(self._reading.source).name
        for doubt in sorted(self._doubts):
            yield Finding("usage_unaccounted", f"{name} {doubt}")
        if self._copies:
            copies = wording.count(self._copies, "request")
            text = (
                f"{name} begins with a copy of {copies} of its parent, which only the parent's file counts."
            )
            yield Finding("calls_repeated", text)

    def _check_growth(self, before: int | None, so_far: int | None, requests: list[Usage]) -> None:
        """The running total may hold no more than the requests. A fork's begins at its parent's."""
        if so_far is None or (before is None and self.fork.parent):
            return
        growth = so_far - before if before is not None and so_far > before else so_far
        if growth > sum(usage.spend.tokens for usage in requests):
            self._doubts.add(_LACKS_REQUESTS)

    def _keep(self, call: Call, position: str, is_copy: bool | None) -> None:
        if is_copy:
            self._copies += 1
            return
        thread = call.run_id or self._reading.source
        if is_copy is None:  # under the parent's name, it counts once if the parent's file has it too
            self._doubts.add(_MAY_BE_COPIED)
            thread = self.fork.parent
        name = call.call_id or f"{thread}/{position}"
        if name in self.calls and not call.call_id:  # the count began again
            name += f"/{len(self.calls)}"
        self._reading.unknown.update(call.usage.unknown)
        self.calls[name] = call._replace(call_id=name, logged=WITHIN_A_TOTAL)


def _last_request(counts: Any) -> Usage:
    last = counts.get("last_token_usage") or {}
    if last.keys() - {"total_tokens"} and not last.get("input_tokens") and not last.get("output_tokens"):
        last = last | {"total_tokens": 0}  # the size of the context, which nobody was billed for
    return read_usage(last, None)


def _size(total: Any) -> int | None:
    """By its parts where it has them, since a full context overwrites `total_tokens` with the window's size."""
    inputs = spend.count(total, "input_tokens")
    if inputs is None:
        return spend.count(total, "total_tokens")
    return inputs + (spend.count(total, "output_tokens") or 0)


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
