"""Tell a Codex fork's own requests from the copy of its ancestors' history that it begins with."""

import re
from datetime import datetime
from typing import Any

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
