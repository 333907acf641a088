"""Replies of the providers' APIs: whole, streamed, in a batch's output or in the user's own log; or their usage
alone.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from savings_kit import wording
from savings_kit.calls.rows import AS_A_RUNNING_TOTAL, REPEATABLY, Call, FoundCalls
from savings_kit.calls.usage import Usage, provider_of, read_usage, with_server_tools
from savings_kit.findings import Finding
from savings_kit.prices import spend
from savings_kit.prices.table import billed_model

MARKS = frozenset({"custom_id", "key", "recordId", "request", "processed_time"})  # every such line has one


def seller(record: Any) -> str | None:
    """The cloud that ran the batch, where its lines differ from those of the model's maker."""
    if "recordId" in record and ("modelInput" in record or "modelOutput" in record):
        return "aws"
    request = record.get("request")
    is_claudes = isinstance(request, dict) and str(request.get("anthropic_version")).startswith("vertex")
    is_vertexs = "processed_time" in record or (
        "custom_id" in record
        and "status" in record
        and request is not None
        and (is_claudes or record["status"] == "")
    )
    return "google" if is_vertexs else None


def has_succeeded(record: Any, reply: Any) -> bool:
    if seller(record):
        return True
    if "custom_id" in record:
        result = record.get("result")
        is_anthropics = isinstance(result, dict) and result.get("type") == "succeeded"
        return is_anthropics or "status_code" in (record.get("response") or ())
    return "key" in record and ("usageMetadata" in reply or "usage_metadata" in reply)


def has_failed(record: Any) -> bool:
    """Such a line is not billed."""
    cloud, error = seller(record), record.get("error")
    if cloud == "aws":
        return bool(error)
    if cloud == "google":  # its status is empty, or else the error
        return bool(record.get("status")) and record.get("response") in (None, "", {})
    if "custom_id" in record:
        response, result = record.get("response") or {}, record.get("result") or {}
        status_code = response.get("status_code") if isinstance(response, dict) else None
        is_anthropics = isinstance(result, dict) and result.get("type") in ("errored", "canceled", "expired")
        if is_anthropics or int(status_code or 0) >= 400 or (error and "response" in record):
            return True
    return "key" in record and isinstance(error, dict) and "code" in error  # Gemini's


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


TOOL = "the provider"
NAMES = ("run_id", "case", "arm", "repeat")  # which the user's own code may have written beside a call
_USAGE = ("usage", "usageMetadata", "usage_metadata", "tokenUsage", "usage_info")
_WRAPPERS = ("response", "body", "result", "message", "modelOutput", "metadata")
_ONLY_IN_USAGE = {"prompt_tokens_details", "input_tokens_details", "cache_creation", "promptTokenCount"}
_HOLDERS = {*_USAGE, "meta", *_ONLY_IN_USAGE}
_BESIDE_USAGE = {*NAMES, "id", "custom_id", "created", "created_at", "timestamp"}
_BETWEEN_EVENTS = ("content_block_", "message_stop", "ping", "response.")  # by the start of their type
_BEDROCK_EVENTS = {
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
}
_UNKNOWN, _NOT_BILLED = Usage(spend.UNKNOWN, {}), Usage(spend.NOTHING, {})


def _find(record: Any) -> tuple[Any, Any]:
    """The innermost reply, and its usage or None."""
    reply = record
    while True:
        # The usual log, quickly.
        if _HOLDERS.isdisjoint(reply) and type(inner := reply.get("response")) is dict:
            reply = inner
        for key in _USAGE:
            if type(usage := reply.get(key)) is dict:
                return reply, usage
        if type(meta := reply.get("meta")) is dict and "billed_units" in meta:
            return reply, {"billed_units": meta["billed_units"]}
        if not _ONLY_IN_USAGE.isdisjoint(reply):
            return reply, {key: value for key, value in reply.items() if key not in _BESIDE_USAGE}
        inside = [reply.get(key) for key in _WRAPPERS]
        if "schemaType" in reply:  # Bedrock's log of invocations
            inside.append((reply.get("output") or {}).get("outputBodyJson"))
        if (inner := next((each for each in inside if type(each) is dict), None)) is None:
            return reply, None
        reply = inner


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and (
        _find(record)[1] is not None
        or _failure(record) is _NOT_BILLED
        or record.get("object") == "chat.completion.chunk"  # a stream's usage comes last
        or record.get("type") == "response.created"
    )


@dataclass
class _Stream:
    """One of Anthropic's, from its first event. Later events bring the counts up to date."""

    record: Any
    reply: Any
    usage: dict[str, Any]
    has_ended: bool = False


def read(records: Iterable[Any], reading: FoundCalls) -> Iterator[Call]:
    """Events that repeat a reply under its ID are each a call here. The table keeps one of them."""
    streams: dict[Any, _Stream] = {}  # by run, as Anthropic's later events have no ID
    unended, gemini = 0, GeminiStreams()
    for record in records:
        reply, usage = _find(record)
        kind, run = record.get("type"), record.get("run_id")
        if kind == "message_start" and usage is not None:
            if earlier := streams.pop(run, None):
                unended += not earlier.has_ended
                yield from calls_of(earlier.record, earlier.reply, earlier.usage, reading)
            streams[run] = _Stream(record, reply, dict(usage))
        elif kind == "message_delta" and run in streams:
            streams[run].usage |= {name: value for name, value in (usage or {}).items() if value is not None}
            streams[run].has_ended = True
        elif "candidates" in reply:
            yield from gemini.settled(reply, calls_of(record, reply, usage, reading))
        elif usage is not None or reply.get("id") or not _is_between(record, kind):
            yield from calls_of(record, reply, usage, reading)
    for last in streams.values():
        unended += not last.has_ended
        yield from calls_of(last.record, last.reply, last.usage, reading)
    yield from gemini.left_over()
    if unended := unended + len(gemini.unended):
        lacking = wording.count(unended, "stream")
        text = f"{Path(reading.source).name} lacks the last event of {lacking}, which counts the output."
        reading.findings.append(Finding("records_missing", text))


def _is_between(record: Any, kind: Any) -> bool:
    """Whether it is an event of a stream that carries only content."""
    is_azures_first = record.get("choices") == [] and "prompt_filter_results" in record
    return str(kind).startswith(_BETWEEN_EVENTS) or not _BEDROCK_EVENTS.isdisjoint(record) or is_azures_first


def calls_of(record: Any, reply: Any, usage: dict[str, Any] | None, reading: FoundCalls) -> list[Call]:
    """One call, and one more for each part of it that ran apart, as on another model."""
    get = record.get
    model = reply.get("model") or _model_elsewhere(record, reply)
    if "modelId" in record:
        model = billed_model(record["modelId"], model)
    call_id = reply.get("id") or _id_elsewhere(record, reply)
    provider, failure = _provider(record, reply, model, call_id), _failure(record)
    parts, context = None, None
    if usage is None:
        used = failure or _UNKNOWN
    else:
        if "iterations" in usage:
            usage = dict(usage)
            parts = usage.pop("iterations")
        used, context = _used(record, reply, usage, model, provider), _context(record, reply, usage)
    look_up = partial(_named_field, record, reply)
    call = Call(
        used,
        call_id,
        look_up(reading.run_field) if reading.run_field else get("run_id") or get("custom_id"),
        get("case"),
        get("arm"),
        get("repeat"),
        None,
        model,
        provider,
        context,
        reply.get("created") or _time_elsewhere(record, reply),
        "error" if failure else "ok",
        False,
        # Gemini's chunks differ in their input too.
        AS_A_RUNNING_TOTAL if "candidates" in reply else REPEATABLY,
        fields=reading.fields_by(look_up),
    )
    return _with_parts(call, parts) if parts else [call]


def _used(record: Any, reply: Any, usage: dict[str, Any], model: str | None, provider: str | None) -> Usage:
    """The usage object's counts, with what the reply bills beside them, and any cost that the record states."""
    used = read_usage(usage, provider_of(model, provider))
    if "output" in reply or "candidates" in reply:
        used = with_server_tools(reply, used, model)
    elif reply.get("document_annotation"):  # Mistral counts annotated pages as it does others
        used.units["input_annotated_document_pages"] = used.units.get("input_document_pages", 0)
    if "cost" not in record and "cost_usd" not in record:
        return used
    cost = spend.amount(record, "cost", "cost_usd")
    return used if cost is None else used.costing(cost)


def _model_elsewhere(record: Any, reply: Any) -> Any:
    return (
        reply.get("modelVersion")
        or reply.get("model_version")
        or record.get("model")
        or record.get("modelId")
    )


def _named_field(record: Any, reply: Any, name: str) -> Any:
    """Beside the call, or else in the metadata of the record or of the reply."""
    places = (record, record.get("metadata"), reply.get("metadata"))
    values = (place.get(name) for place in places if isinstance(place, dict))
    return next((value for value in values if value is not None), None)


def _time_elsewhere(record: Any, reply: Any) -> Any:
    return (
        reply.get("created_at")
        or reply.get("createTime")
        or record.get("timestamp")
        or record.get("processed_time")
    )


def _id_elsewhere(record: Any, reply: Any) -> Any:
    """Where Gemini and Bedrock have it."""
    if geminis := reply.get("responseId") or reply.get("response_id"):
        return geminis
    if "schemaType" in record:
        return record.get("requestId")
    return (reply.get("ResponseMetadata") or {}).get("RequestId")


def _with_parts(call: Call, parts: list[Any]) -> list[Call]:
    """Anthropic's top-level usage holds the iterations of type message, and no others."""
    calls, is_stated = [call], call.usage.spend.cost is not None
    for at, part in enumerate(parts):
        used = read_usage(part, "anthropic")
        if part.get("type") in ("compaction", "advisor_message"):
            used = used.costing(0.0 if is_stated else None)
            model = part.get("model") or call.model
            calls.append(
                call._replace(usage=used, call_id=call.call_id and f"{call.call_id}#{at}", model=model)
            )
        else:
            is_odd = part.get("type") != "message" and used.spend.tokens
            names = [
                f"iterations.{name}" for name in (*used.unknown, *([part.get("type")] if is_odd else []))
            ]
            calls[0] = calls[0]._replace(
                usage=calls[0].usage._replace(unknown=(*calls[0].usage.unknown, *names))
            )
    return calls


def _provider(record: Any, reply: Any, model: Any, call_id: Any) -> str | None:
    """Who sends the bill. OpenRouter's own `provider` is whom it passed the request on to."""
    if str(call_id).startswith("gen-") or (
        isinstance(reply.get("usage"), dict) and "is_byok" in reply["usage"]
    ):
        return "openrouter"
    if named := record.get("provider") or record.get("provider_id"):
        return str(named)
    if "stopReason" in reply or "modelId" in record:
        return "aws"
    if not MARKS.isdisjoint(record) and (cloud := seller(record)):
        return cloud
    if "x_groq" in reply:
        return "groq"
    return "openai" if model and model.startswith("text-embedding-3") else None


def _failure(record: Any) -> Usage | None:
    """What a failed request used. A batch's failed lines are not billed; of any other, nothing is known."""
    if not MARKS.isdisjoint(record) and has_failed(record):
        return _NOT_BILLED
    return _UNKNOWN if record.get("error") or record.get("errorCode") else None


def _context(record: Any, reply: Any, usage: dict[str, Any]) -> str | None:
    tier = (
        reply.get("service_tier")
        or usage.get("service_tier")
        or usage.get("serviceTier")
        or usage.get("trafficType")
        or usage.get("traffic_type")
        or (reply.get("serviceTier") or {}).get("type")
    )
    speed = usage.get("speed") or reply.get("speed") or (reply.get("performanceConfig") or {}).get("latency")
    is_batch = record is not reply and not MARKS.isdisjoint(record) and has_succeeded(record, reply)
    return spend.price_context(
        service_tier=tier,
        speed=speed,
        inference_geo=usage.get("inference_geo"),
        processing="batch" if is_batch else None,
    )


def usage_of(record: Any) -> Any:
    """The usage object that is read of a record, or None."""
    return _find(record)[1]
