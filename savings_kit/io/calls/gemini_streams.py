"""A stream of Gemini's is billed by its last chunk. An earlier one may count more input, and that is no other call."""

from collections.abc import Iterator
from typing import Any

from savings_kit.io.calls.rows import Call


class GeminiStreams:
    def __init__(self) -> None:
        self.unended: dict[tuple[str, str], list[Call]] = {}

    def settled(self, reply: Any, calls: list[Call]) -> list[Call]:
        """The calls that are certain, now that this chunk or whole reply has come."""
        stream = str(calls[0].run_id), str(calls[0].call_id)
        if _is_midway(reply):
            self.unended.setdefault(stream, []).extend(calls)
            return []
        earlier = self.unended.pop(stream, [])
        return calls if calls[0].usage.spend.tokens else [*earlier, *calls]

    def left_over(self) -> Iterator[Call]:
        for calls in self.unended.values():
            yield from calls


def _is_midway(reply: Any) -> bool:
    """Whether it has content, and no reason for having finished."""
    candidates = reply["candidates"] or ()
    if any(each.get("finishReason") or each.get("finish_reason") for each in candidates):
        return False
    return any((each.get("content") or {}).get("parts") for each in candidates)
