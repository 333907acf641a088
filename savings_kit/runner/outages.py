"""A provider's bad day: a rate limit, an overload or a lost connection. It is retried, and is no arm's failure."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from savings_kit.errors import CannotReplay
from savings_kit.runner.outcome import RunState

_REFUSALS = (401, 402)  # a key or its credit has run out, which no retry mends
_GATEWAY_GAVE_UP = (504, 524)  # the model behind it may have gone on
_PASSING = (408, 429, 500, 502, 503, 504, *range(520, 525), 529)
_SECONDS = r"\d+(\.\d+)?"

# These are sought in the names of an exception's classes and in its codes, without underscores.
_REFUSED = re.compile(
    "InsufficientQuota|ModelQuotaExceeded|BillingError|BillingHardLimit|ExpiredToken|TokenExpired"
    "|TokenRetrievalError|UnauthorizedSSOToken",
    re.IGNORECASE,
)
_BUSY = re.compile("RateLimit|Overloaded|Throttling|(Service|Model)Unavailable|ModelServerError")
_BUSY_CODE = re.compile(
    "RateLimit|Overloaded|Throttl|Unavailable|ResourceExhausted|ServerError|InternalServer|ModelStreamError"
    "|^(Api|Timeout)Error$",
    re.IGNORECASE,
)
_THROTTLED = re.compile("Throttl")  # which AWS says with a 400 too
_NO_CONNECTION = re.compile(
    "Connect(ion)?(Error|Timeout|Closed)|RemoteProtocolError|Read(Error|Timeout)|IncompleteRead"
    "|ResponseStreamingError|ChunkedEncodingError"
)
_NEVER_SENT = re.compile(
    "Connect(Error|Timeout)|ConnectionRefused|(Endpoint|New|Proxy)ConnectionError|PoolTimeout|gaierror"
)
# Anthropic's spent credit and Gemini's expired key are a plain 400, which only the message tells from a bad request.
_REFUSED_IN_WORDS = re.compile(
    r"credit balance is too low|reached your specified .{0,20}usage limits"
    r"|(API key|(security|bearer|access|OAuth) token)( included in the request)?( has| is)? expired",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ProviderError:
    is_lasting: bool  # no retry mends it
    may_be_billed: bool  # the request was sent, and its reply was cut off
    wait: float | None  # the seconds that the provider asks for


def read(error: BaseException) -> ProviderError | None:
    """None if the error is the arm's own."""
    if isinstance(error, BaseExceptionGroup):
        return _of_group(error)
    chain = list(_with_causes(error))
    if any(type(each) is RuntimeError and "loop" in str(each) for each in chain):
        return None  # a client that was shared between event loops
    if any(map(_is_refusal, chain)):
        return ProviderError(is_lasting=True, may_be_billed=False, wait=None)
    if not _is_passing(chain):
        return None
    waits = [wait for each in chain if (wait := _stated_wait(each)) is not None]
    return ProviderError(is_lasting=False, may_be_billed=_was_cut_off(chain), wait=max(waits, default=None))


def _of_group(group: BaseExceptionGroup[BaseException]) -> ProviderError | None:
    parts = [part for each in group.exceptions if (part := read(each))]
    if len(parts) < len(group.exceptions):
        return None
    return ProviderError(
        is_lasting=all(part.is_lasting for part in parts),
        may_be_billed=any(part.may_be_billed for part in parts),
        wait=min((part.wait for part in parts if part.wait is not None), default=None),
    )


def _is_refusal(error: BaseException) -> bool:
    if _status(error) in _REFUSALS or _is_named(error, _REFUSED) or _has_code(error, _REFUSED):
        return True
    messages = _stated(_body(error), "message")
    return _status(error) in (400, 403) and any(_REFUSED_IN_WORDS.search(str(each)) for each in messages)


def _is_passing(chain: list[BaseException]) -> bool:
    for each in chain:
        if (status := _status(each)) is not None:
            return status in _PASSING or _has_code(each, _THROTTLED)
        if _is_named(each, _BUSY) or _is_named(each, _NO_CONNECTION) or _has_code(each, _BUSY_CODE):
            return True
    return False


def _was_cut_off(chain: list[BaseException]) -> bool:
    if any(getattr(each, "in_stream", False) or _status(each) in _GATEWAY_GAVE_UP for each in chain):
        return True
    if any(_status(each) is not None for each in chain):
        return False
    if any(_has_code(each, _BUSY_CODE) for each in chain):
        return True  # a code with no status of its own came inside a stream
    # botocore and requests do not name the cause, and raise their own error while they handle it
    behind = [*chain, *(each.__context__ for each in chain if each.__context__)]
    is_unsent = any(_is_named(each, _NEVER_SENT) for each in behind)
    return not is_unsent and any(_is_named(each, _NO_CONNECTION) for each in chain)


def _stated_wait(error: BaseException) -> float | None:
    response = getattr(error, "response", None)
    given = getattr(error, "headers", None) or getattr(response, "headers", None)
    given = given or next(_stated(response, "httpheaders"), None)
    headers = {str(name).lower(): str(given[name]) for name in given} if isinstance(given, Mapping) else {}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(_SECONDS, headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, TypeError):
        until = parsedate_to_datetime(headers.get("retry-after", ""))
        return max((until - datetime.now(UTC)).total_seconds(), 0)
    for delay in _stated(_body(error), "retrydelay"):
        if re.fullmatch(f"{_SECONDS}s", str(delay)):
            return float(delay[:-1])
    return None


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """The status of the failure. That of a stream which had opened well says nothing."""
    response = getattr(error, "response", None)
    given = [
        getattr(error, "status_code", None),
        getattr(response, "status_code", None),
        *_stated(response, "httpstatuscode"),
        getattr(error, "code", None),
        *_stated(_body(error), "code"),
    ]
    return next((each for each in given if isinstance(each, int) and 300 <= each < 600), None)


def _body(error: BaseException) -> object:
    for name in ("body", "details", "response"):
        if isinstance(body := getattr(error, name, None), Mapping | list):
            return body
    response: Any = getattr(error, "response", None)
    if hasattr(response, "status_code"):
        with suppress(Exception):  # it is no JSON, or was never read
            return response.json()
    return None


def _stated(body: object, *names: str) -> Iterator[Any]:
    """The values of these keys, in any case and at any depth."""
    if isinstance(body, Mapping):
        for name, value in body.items():
            if str(name).lower() in names:
                yield value
            yield from _stated(value, *names)
    elif isinstance(body, list):
        for each in body:
            yield from _stated(each, *names)


def _is_named(error: BaseException, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(kind.__name__) for kind in type(error).__mro__)


def _has_code(error: BaseException, pattern: re.Pattern[str]) -> bool:
    codes = [getattr(error, "provider_error_code", None), *_stated(_body(error), "code", "type", "status")]
    return any(pattern.search(code.replace("_", "")) for code in codes if isinstance(code, str))


T = TypeVar("T")

RETRIES, FIRST_WAIT, LONGEST_WAIT = 4, 0.5, 60.0  # in seconds


class Outage(CannotReplay):
    """One that outlasted the retries. It names the error's type alone, since a message may quote a prompt."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"outage ({kind})")


async def retried(call: Callable[[], Awaitable[T]], state: RunState) -> T:
    """A call that has spent something is not made again: that would pay twice, and favour the runs that end early."""
    tries, recorded = 0, state.recorded
    while True:
        began = time.monotonic()
        try:
            return await call()
        except Exception as error:
            if isinstance(error, CannotReplay) or (met := read(error)) is None:
                raise
            state.requests_cut_off += met.may_be_billed
            wait = FIRST_WAIT * 2.0**tries * random.uniform(0.75, 1.25) if met.wait is None else met.wait
            if met.is_lasting or tries == RETRIES or state.recorded != recorded or wait > LONGEST_WAIT:
                raise Outage(type(error).__name__) from error
        tries += 1
        state.seconds_waited += time.monotonic() - began + wait
        await asyncio.sleep(wait)
