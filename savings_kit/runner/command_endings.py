"""How a command's run ended: by the events of Claude Code or Codex, or else by its last words."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from savings_kit.io.calls import claude_code, codex


class Kind(Enum):
    FINISHED = auto()
    FAILED = auto()  # the agent's own failure
    OUTAGE = auto()
    REFUSED = auto()  # an outage that no retry mends: a usage limit, spent credit or an expired login


class Ending(NamedTuple):
    kind: Kind
    message: str = ""  # the tool's own, which may quote a prompt


_CLAUDE_ERRORS = {  # the `error` of an assistant's message
    "authentication_failed": Kind.REFUSED,
    "billing_error": Kind.REFUSED,
    "rate_limit": Kind.OUTAGE,
    "overloaded": Kind.OUTAGE,
    "server_error": Kind.OUTAGE,
    "max_output_tokens": Kind.FAILED,
}
# Anthropic gives spent credit the status of a bad request, and some versions give a refusal no status at all.
_CLAUDE_REFUSAL = re.compile(r"(?i)credit balance|usage limit|hit your .*limit|/login|login expired")
# Codex's events hold only a message. These are the fixed openings that its type `CodexErr` gives them.
_CODEX_OPENINGS = {
    Kind.FAILED: r"stream disconnected before completion: Incomplete response",  # filtered, or too long
    Kind.REFUSED: r"You.ve hit your |Your workspace is out of credits|You hit your spend cap|Quota exceeded"
    r"|To use Codex with your|Your access token could not be refreshed",
    Kind.OUTAGE: r"stream disconnected|Selected model is at capacity|We.re currently experiencing high demand"
    r"|Connection failed|Error while reading the server response|request timed out|rate limit exceeded"
    r"|exceeded retry limit|Reconnecting",
}
_OUTAGE_WORDS = re.compile(  # whole words, so that a failure in test_rate_limiter.py is none
    r"(?i)(?<![\w/-])(rate[ _]?limit(ed|[ _]?(error|exceeded|reached))|overloaded(_error)?|too many requests"
    r"|(error|status)\W{1,3}(429|503|529)|connection (error|refused|reset))\b"
)


def reported(events: Sequence[dict[str, Any]]) -> Ending | None:
    """By the last event that tells of an ending. An error that the tool got over is followed by another."""
    is_codex = any(map(codex.recognises, events))
    for at in reversed(range(len(events))):
        event = events[at]
        kind = event.get("type")
        if kind == "result" and claude_code.recognises(event):
            return _of_claude_code(event, events[:at])
        if kind == "turn.completed":
            return Ending(Kind.FINISHED)
        if kind == "turn.failed" or (is_codex and kind == "error" and event is events[-1]):
            error = event.get("error") or event
            return _of_codex(str(error.get("message") if isinstance(error, dict) else error))
    return None


def speaks_of_outage(text: str) -> bool:
    """For a program whose output has no structure that we know."""
    return bool(_OUTAGE_WORDS.search(text))


def is_waiting(events: Sequence[dict[str, Any]]) -> bool:
    """Whether the last thing that it told of was an outage, or a retry after one."""
    if events and events[-1].get("subtype") == "api_retry":
        return True
    ending = reported(events)
    return ending is not None and ending.kind in (Kind.OUTAGE, Kind.REFUSED)


def _of_status(status: int) -> Kind:
    if status in (401, 402, 403):
        return Kind.REFUSED
    return Kind.OUTAGE if status in (408, 429) or status >= 500 else Kind.FAILED


def _of_claude_code(result: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> Ending:
    """An error of the API has `is_error` with the subtype "success". Later versions add a `terminal_reason`."""
    subtype, reason = str(result.get("subtype")), result.get("terminal_reason")
    if not result.get("is_error") and not subtype.startswith("error"):
        return Ending(Kind.FINISHED)
    message = str(result.get("result") or reason or subtype)
    is_from_api = reason == "api_error" or (subtype == "success" and reason in (None, "completed"))
    if not is_from_api or result.get("stop_reason") in ("refusal", "max_tokens"):
        return Ending(Kind.FAILED, message)
    last_reply: dict[str, Any] = next(
        (event for event in reversed(earlier) if event.get("type") == "assistant"), {}
    )
    return Ending(_of_api_error(result, str(last_reply.get("error")), message), message)


def _of_api_error(result: dict[str, Any], category: str, message: str) -> Kind:
    if _CLAUDE_REFUSAL.search(message):
        return Kind.REFUSED
    if category in _CLAUDE_ERRORS:
        return _CLAUDE_ERRORS[category]
    if isinstance(status := result.get("api_error_status"), int):
        return _of_status(status)
    if stated := re.match(r"API Error: (\d{3})\b", message):
        return _of_status(int(stated[1]))
    if category == "invalid_request" or "output token maximum" in message:
        return Kind.FAILED
    # With no status, no reply came: the connection failed, or the stream dropped.
    has_no_reply = result.get("terminal_reason") == "api_error" or message.startswith("API Error")
    return Kind.OUTAGE if has_no_reply or speaks_of_outage(message) else Kind.FAILED


def _of_codex(message: str) -> Ending:
    if stated := re.match(r"unexpected status (\d{3})\b", message):
        return Ending(_of_status(int(stated[1])), message)
    kinds = (kind for kind, opening in _CODEX_OPENINGS.items() if re.match(opening, message))
    return Ending(next(kinds, Kind.FAILED), message)
