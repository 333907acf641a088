"""The requests of a Codex session file, each once, checked against its running total."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from savings_kit import wording
from savings_kit.findings import Finding
from savings_kit.io.calls.codex_forks import Fork
from savings_kit.io.calls.rows import WITHIN_A_TOTAL, Call, FoundCalls
from savings_kit.io.calls.usage_objects import Usage, read_usage
from savings_kit.io.costs import spend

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
