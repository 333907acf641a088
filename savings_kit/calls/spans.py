"""OpenTelemetry GenAI and OpenInference spans, as OTLP/JSON or as the Python SDK prints them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from savings_kit import schema, wording
from savings_kit.calls.rows import CACHE_LIFETIME, Call, Count, FoundCalls, Place, forms_of, not_copies
from savings_kit.calls.sums import JUDGE
from savings_kit.calls.usage import Usage, read_usage
from savings_kit.findings import Finding
from savings_kit.prices import spend
from savings_kit.prices.table import billed_model
from savings_kit.tables.documents import as_object

_USAGE = re.compile(
    r"(?:gen_ai\.usage\.(?:details\.)?|anthropic\.usage\.|llm\.usage\.|llm\.token_count\.|ai\.usage\.)(.*)"
)
_COSTS = ("operation.cost", "gen_ai.usage.cost", "gen_ai.cost.total_cost", "llm.cost.total")
_COST_PARTS = ("llm.cost.prompt", "llm.cost.completion")
_MODELS = (
    "gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "llm.response.model_name",
    "embedding.model_name", "ai.model.id",
)  # fmt: skip
_LEAST_CACHED = 1024  # tokens. OpenAI and Google cache no shorter prompt
_TIER_ASKED_FOR = re.compile(r'"service_tier":\s*"(\w+)"')
_NAMES = {
    "input_tokens": r"(input|prompt)(_tokens|Tokens)?",
    "output_tokens": r"(output|completion)(_tokens|Tokens)?",
    "total": r"total(_tokens|Tokens)?",
    "cache_read_tokens": r"cache_read([._]input)?_tokens|prompt_details\.cache_(read|input)|cached_content_tokens"
    r"|(input_)?cached_tokens|input_tokens\.cached|prompt_cache_hit_tokens|cachedInputTokens"
    r"|inputTokenDetails\.cacheReadTokens",
    "cache_write_tokens": r"cache_(creation|write)([._]input)?_tokens|prompt_details\.cache_write"
    r"|inputTokenDetails\.cacheWriteTokens",
    "cache_write_1h_tokens": r"(cache_creation\.)?ephemeral_1h_input_tokens",
    "output_reasoning_tokens": r"(reasoning|thoughts|thinking)([._]output)?_tokens|completion_details\.reasoning"
    r"|(outputTokenDetails\.)?reasoningTokens",
    "input_audio_tokens": r"prompt_details\.audio|audio_prompt_tokens",
    "output_audio_tokens": r"completion_details\.audio|audio_tokens|audio_candidates_tokens",
    "input_image_tokens": r"image_prompt_tokens",
    "input_video_tokens": r"video_prompt_tokens",
    "output_image_tokens": r"image_candidates_tokens",
    "web_searches": r"(server_tool_use\.)?web_search_requests",
    "": r"cost|requests|(.*\.)?ephemeral_5m_input_tokens|(accepted|rejected)_prediction_tokens|text(_\w+)?_tokens"
    r"|inputTokenDetails\.noCacheTokens|outputTokenDetails\.textTokens"
    r"|prompt_cache_miss_tokens|tool_use_prompt_tokens|(server_tool_use\.)?web_fetch_requests",  # not billed apart
}


@lru_cache(maxsize=4096)
def meaning(name: str) -> str | None:
    """Our name for a count; "" for one that is not billed apart; None for one that we do not know."""
    return (
        name
        if name in schema.UNITS
        else next((ours for ours, form in _NAMES.items() if re.fullmatch(form, name)), None)
    )


@lru_cache(maxsize=4096)
def _count_name(attribute: str) -> str | None:
    found = _USAGE.fullmatch(attribute)
    return found[1] if found else None


def usage_in(attributes: Mapping[str, Any], *, has_output: bool) -> Usage:
    counts: dict[str, Any] = {}
    unknown = []
    for attribute, value in attributes.items():
        if (name := _count_name(attribute)) is None:
            continue
        if (ours := meaning(name)) is None:
            unknown += [attribute] if spend.is_nonzero_number(value) else []
        elif (
            ours
            and not counts.get(ours)
            and (ours not in ("input_tokens", "output_tokens") or ".details." not in attribute)
        ):
            counts[ours] = (
                spend.amount(attributes, attribute)
                if "seconds" in ours
                else spend.count(attributes, attribute)
            )
    inputs, output, read, write, whole = (counts.pop(name, None) for name in (*schema.TOKEN_COLUMNS, "total"))
    used, unnamed = spend.adding_up(
        spend.Spend(inputs, output if has_output else 0, read, write, _cost(attributes)),
        whole,
        counts.get("output_reasoning_tokens"),
        holds_reasoning="gemini" in str(model_in(attributes)),
    )
    units = {unit: count for unit, count in counts.items() if count}
    unknown += spend.left_out_of_cost(
        {
            f"llm.token_count.{part}": (count, spend.amount(attributes, f"llm.cost.{part}"))
            for part, count in (("prompt", inputs), ("completion", output))
            if used.cost and used.cost == sum(spend.amount(attributes, name) or 0 for name in _COST_PARTS)
        }
    )
    if own := _providers_usage(attributes, used):
        return Usage(own.spend._replace(cost=used.cost), units | own.units, (*unknown, *own.unknown))
    return Usage(used, units, (*unknown, *unnamed))


def is_usage(attribute: str) -> bool:
    """Whether `usage_in` accounts for it."""
    return _count_name(attribute) is not None


def model_in(attributes: Mapping[str, Any]) -> Any:
    return next(filter(None, map(attributes.get, _MODELS)), None)


def _anthropics_usage(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The AI SDK and OpenInference count less than Anthropic does, and may keep its usage object whole."""
    metadata = as_object(attributes.get("ai.response.providerMetadata")).get("anthropic")
    if metadata is None and attributes.get("openinference.span.kind") == "LLM":
        metadata = as_object(attributes.get("output.value"))
    usage = metadata.get("usage") if isinstance(metadata, dict) else None
    if (
        not isinstance(usage, dict)
        or "cache_creation_input_tokens" not in usage
        or "input_tokens" not in usage
    ):
        return {}
    return {name: value for name, value in usage.items() if name != "iterations"}


def _providers_usage(attributes: Mapping[str, Any], used: spend.Spend) -> Usage | None:
    """Where it is of the same request, and says at least as much."""
    if not (usage := _anthropics_usage(attributes)):
        return None
    own = read_usage(usage, "anthropic")
    return own if own.spend.output_tokens == used.output_tokens and own.spend.tokens >= used.tokens else None


def unsaid_in(attributes: Mapping[str, Any], used: Usage) -> str | None:
    """What the price depends on, and this span's conventions cannot say."""
    if used.spend.cost is not None:
        return None
    own = _anthropics_usage(attributes)
    is_claude = "claude" in str(model_in(attributes))
    if is_claude and used.spend.cache_write_tokens:
        is_said = own.get("cache_creation") or any("ephemeral" in name for name in attributes)
        return None if is_said or used.units.get("cache_write_1h_tokens") else CACHE_LIFETIME
    if own or "ai.usage.inputTokenDetails.cacheReadTokens" in attributes:
        return None
    # Before version 6, the AI SDK passes on Anthropic's input without its cache, and counts no cache writes.
    is_apart = is_claude or re.search("anthropic|bedrock", str(attributes.get("ai.model.provider")))
    if is_apart and spend.is_nonzero_number(attributes.get("ai.usage.cachedInputTokens")):
        return "whether its input holds ai.usage.cachedInputTokens, nor how much was written to the cache"
    may_be_cached = is_claude or (used.spend.input_tokens or 0) >= _LEAST_CACHED
    if "ai.usage.promptTokens" in attributes and may_be_cached and not used.spend.cache_read_tokens:
        return "how much of the input was cached, as the AI SDK before version 6 does not"
    return None


def _cost(attributes: Mapping[str, Any]) -> float | None:
    if (whole := spend.amount(attributes, *_COSTS)) is not None:
        return whole
    prompt, completion = (spend.amount(attributes, name) for name in _COST_PARTS)
    return None if prompt is None or completion is None else prompt + completion


def context_in(attributes: Mapping[str, Any]) -> str | None:
    """The tier that served it, or else the one that was asked for."""
    owners = (
        "openai.response",
        "gen_ai.openai.response",
        "anthropic.response",
        "gen_ai.response",
        "openai.request",
        "gen_ai.openai.request",
    )
    tier = next(filter(None, (attributes.get(f"{owner}.service_tier") for owner in owners)), None)
    asked = None if tier else _TIER_ASKED_FOR.search(str(attributes.get("llm.invocation_parameters")))
    return spend.price_context(
        service_tier=asked[1] if asked else tier,
        speed=attributes.get("anthropic.response.speed") or attributes.get("anthropic.usage.speed"),
    )


TOOL = "OpenTelemetry"
_CALLS = {
    "chat",
    "text_completion",
    "generate_content",
    "embeddings",
    "completion",
    "acompletion",
    "LLM",
    "EMBEDDING",
}
_LABELS = {  # the attributes that are kept of every span, for the calls below it
    "run_id", "job_id", "case", "arm", "repeat", "case_name", "evaluator_name", "gen_ai.agent.call.id", "session.id",
    "logfire.experiment.source_case_name",
}  # fmt: skip
_AROUND_ATTRIBUTES = Place(skipped=r"(resource_spans\.scope_spans\.spans\.)?attributes")
_IN_A_REQUEST = Place()
_IN_ANOTHER_SPAN = Place(skipped=r"(input|output)(\.value)?")  # a tool's or the user's own
_REAL_ID = 20  # characters. A shorter ID of a reply is a stand-in's, and may be the same for all
_DEEPEST = 10_000  # spans above one, so that a loop of parents ends


@dataclass(eq=False, slots=True)
class _Span:
    trace: str
    id: str
    parent: str
    operation: str | None
    labels: dict[str, Any]
    call: Call | None  # where it has usage, or is a request
    reply: str | None
    unread: list[str]  # counts of known kinds that are not in its usage
    unsaid: str | None

    @property
    def used(self) -> spend.Spend:
        return self.call.usage.spend if self.call else spend.UNKNOWN


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and (
        "resourceSpans" in record or {"context", "attributes"} <= record.keys()
    )


def read(documents: Iterable[Any], reading: FoundCalls) -> Iterator[Call]:
    """A span that is there twice counts once, since it has one place among the spans."""
    spans = {(span.trace, span.id): span for document in documents for span in _spans(document, reading)}

    def above(span: _Span) -> list[_Span]:
        chain = [span]
        while len(chain) < _DEEPEST and (parent := spans.get((span.trace, chain[-1].parent))):
            chain.append(parent)
        return chain

    chains = {span: above(span) for span in spans.values() if span.call}
    reading.unknown.update(name for span in chains if span.call for name in span.call.usage.unknown)
    dropped = _counted_elsewhere(chains)
    if again := _in_another_trace([span for span in chains if span not in dropped], chains):
        text = f"{wording.count(len(again), 'span')} repeated a reply of another trace under its ID. Each counts once."
        reading.findings.append(Finding("calls_repeated", text))
    dropped |= again
    _note_the_unread(spans.values(), chains, dropped, reading)
    _share_agents_costs({span: chain for span, chain in chains.items() if span not in dropped})
    return (_labelled(chain, reading) for span, chain in chains.items() if span not in dropped)


def _note_the_unread(
    spans: Iterable[_Span], chains: dict[_Span, list[_Span]], dropped: set[_Span], reading: FoundCalls
) -> None:
    """A span above requests may restate their totals, and another view of a request may restate that."""
    restating = dropped | {parent for chain in chains.values() for parent in chain[1:] if not parent.call}
    for span in spans:
        if span in restating:
            continue
        reading.unknown.update(span.unread)
        if span.unsaid and span.call and span.used.cost is None:
            reading.unsaid.add(span.unsaid)


def _unread(attributes: dict[str, Any], used: Usage, *, is_request: bool) -> list[Count]:
    others = {
        name: value
        for name, value in attributes.items()
        if isinstance(value, dict | list) or not is_usage(name)
    }
    counts = (_IN_A_REQUEST if is_request else _IN_ANOTHER_SPAN).counts(others)
    return not_copies(counts, forms_of(used.spend, used.units.values())) if counts else []


def _counted_elsewhere(chains: dict[_Span, list[_Span]]) -> set[_Span]:
    """An agent's span holds totals. A request's span may hold another library's spans of the same requests."""
    dropped = {parent for chain in chains.values() for parent in chain[1:] if parent.operation not in _CALLS}
    dropped |= _nested_views(chains, dropped)
    return dropped | _views_of_one_reply([span for span in chains if span not in dropped])


def _request_above(chain: list[_Span]) -> _Span | None:
    return next((parent for parent in chain[1:] if parent.operation in _CALLS), None)


def _nested_views(chains: dict[_Span, list[_Span]], totals: set[_Span]) -> set[_Span]:
    """Where a request's span and those below it are the same requests, the worse view. The deepest go first."""
    below = defaultdict[_Span, list[_Span]](list)
    for span, chain in chains.items():
        if outer := _request_above(chain):
            below[outer].append(span)
    worse = set[_Span]()
    for outer in sorted(below, key=lambda span: -len(chains[span])):
        inner = [span for span in below[outer] if span not in totals and span not in worse]
        if inner and _are_the_same(outer, inner):
            kept = _keep_the_better(outer, inner)
            worse |= {outer, *inner} - set(kept)
            if further := _request_above(chains[outer]):
                below[further] += [span for span in kept if span is not outer]
    return worse


def _views_of_one_reply(spans: list[_Span]) -> set[_Span]:
    """Where spans of one trace name the same reply, all but the best."""
    best: dict[tuple[str, str], _Span] = {}
    worse = set[_Span]()
    for span in spans:
        if not span.reply:
            continue
        key = span.trace, str(span.reply)
        twin = best.setdefault(key, span)
        if twin is not span and twin.call and span.call and twin.call.status == span.call.status:
            (best[key],) = _keep_the_better(twin, [span])
            worse |= {twin, span} - {best[key]}
    return worse


def _in_another_trace(spans: list[_Span], chains: dict[_Span, list[_Span]]) -> set[_Span]:
    """Two libraries may each begin a trace for one request. The view that names a run is the one to keep."""
    first: dict[tuple[Any, ...], _Span] = {}
    again = set()
    with_ids = [span for span in spans if len(span.reply or "") >= _REAL_ID]
    runs = {span: _run_of(chains[span], _labels(chains[span])) for span in with_ids}
    for span in sorted(runs, key=lambda span: runs[span] is None):
        twin = first.setdefault((span.reply, span.used.output_tokens), span)
        if twin.trace != span.trace and runs[span] in (None, runs[twin]) and twin.call and span.call:
            twin.call = _enriched(twin.call, [span.call])
            again.add(span)
    return again


def _share_agents_costs(chains: dict[_Span, list[_Span]]) -> None:
    """Where only an agent's span states a cost, that is shared among its requests, by their tokens."""
    below = defaultdict[_Span, list[_Span]](list)
    for span, (_, *parents) in chains.items():
        if agent := next(
            (each for each in parents[::-1] if each.operation not in _CALLS and each.used.cost), None
        ):
            below[agent].append(span)
    for agent, spans in below.items():
        tokens = sum(span.used.tokens for span in spans)
        for span in spans if tokens and all(span.used.cost is None for span in spans) else ():
            assert span.call is not None
            share = (agent.used.cost or 0) * span.used.tokens / tokens
            span.call = span.call._replace(usage=span.call.usage.costing(share))


def _are_the_same(outer: _Span, inner: list[_Span]) -> bool:
    """One library may count the cache where the other does not, so equal outputs are enough."""
    if not outer.used.tokens or (outer.reply and any(span.reply == outer.reply for span in inner)):
        return True
    return (outer.used.output_tokens or 0) == sum(span.used.output_tokens or 0 for span in inner) and (
        bool(outer.used.output_tokens) or outer.used.tokens == sum(span.used.tokens for span in inner)
    )


def _keep_the_better(one: _Span, others: list[_Span]) -> list[_Span]:
    """The view that has a cost, or more tokens, with whatever only the other says of the price."""
    assert one.call is not None
    calls = [span.call for span in others if span.call]
    theirs = spend.total(call.usage.spend for call in calls)
    tokens = sum(call.usage.spend.tokens for call in calls)

    def merit(used: spend.Spend, count: int) -> tuple[bool, int, bool]:
        return (
            used.cost is not None and bool(count),
            count,
            bool(used.cache_read_tokens or used.cache_write_tokens),
        )

    if merit(theirs, tokens) > merit(one.used, one.used.tokens) or not one.used.tokens:
        if len(others) == 1:
            others[0].call = _enriched(calls[0], [one.call])
        return others
    one.call = _enriched(one.call, calls)._replace(is_sum=len(calls) > 1)
    return [one]


def _enriched(call: Call, others: list[Call]) -> Call:
    units = {
        unit: sum(each.usage.units.get(unit, 0) for each in others)
        for other in others
        for unit in other.usage.units
    }
    used, theirs = call.usage.spend, spend.total(each.usage.spend for each in others)
    if theirs.tokens >= used.tokens and not (used.cache_read_tokens or used.cache_write_tokens):
        used = theirs._replace(cost=theirs.cost if used.cost is None else used.cost)
    return call._replace(
        usage=Usage(used, units | call.usage.units),
        price_context=call.price_context or others[0].price_context,
        model=call.model or others[0].model,
    )


def _labels(chain: list[_Span]) -> dict[str, Any]:
    return {name: value for each in reversed(chain) for name, value in each.labels.items()}


def _labelled(chain: list[_Span], reading: FoundCalls) -> Call:
    labels = _labels(chain)
    is_of_a_case = "case_name" in labels
    purpose = "eval" if is_of_a_case else None
    assert chain[0].call is not None
    return chain[0].call._replace(
        run_id=labels.get(reading.run_field) if reading.run_field else _run_of(chain, labels),
        case=labels.get("logfire.experiment.source_case_name")
        or labels.get("case_name")
        or labels.get("case"),
        arm=labels.get("arm"),
        repeat=repeat_in(labels["case_name"]) if is_of_a_case else labels.get("repeat"),
        purpose=JUDGE if "evaluator_name" in labels else purpose,
        fields=reading.fields_by(labels.get),
    )


def _run_of(chain: list[_Span], labels: dict[str, Any]) -> Any:
    """A trace may hold a whole evaluation, so the run is the nearest span that says that it is one."""
    if named := labels.get("run_id") or labels.get("job_id"):
        return named
    case = next((each for each in chain if "case_name" in each.labels), None)
    if case and case.id:
        return case.id
    agent = next((each for each in reversed(chain) if each.operation in ("invoke_agent", "AGENT")), None)
    agents_run = agent and (agent.labels.get("gen_ai.agent.call.id") or agent.id)
    return agents_run or labels.get("session.id")


def repeat_in(case_name: object) -> int:
    """The 2 of ``case-1 [2/3]``, as pydantic-evals names a repeat."""
    found = re.search(r" \[(\d+)/\d+\]$", str(case_name))
    return int(found[1]) if found else 1


def _span(
    ids: tuple[str, str, str], time: Any, failed: bool, attributes: dict[str, Any], reading: FoundCalls
) -> _Span:
    """Nothing of a prompt or a reply is kept."""
    get = attributes.get
    operation = get("gen_ai.operation.name") or get("openinference.span.kind")
    used = usage_in(attributes, has_output=operation not in ("embeddings", "EMBEDDING"))
    unread = _unread(attributes, used, is_request=operation in _CALLS)
    reading.unknown.update(count.path for count in unread if not count.is_known_kind)
    status = "error" if failed else "ok"
    if str(get("litellm.cache_hit")).lower() == "true":
        used, status = Usage(spend.NOTHING, {}, used.unknown), "cached"
    elif get("gen_ai.cost.total_cost") == 0 and used.spend.tokens:  # LiteLLM's for a model with no price
        used = used.costing(None)
    call = None
    if operation in _CALLS or used.spend != spend.UNKNOWN or used.unknown:
        call = Call(
            used,
            f"{ids[0]}-{ids[1]}",
            model=billed_model(get("gen_ai.request.model"), get("gen_ai.response.model"))
            or model_in(attributes),
            provider=get("gen_ai.provider.name")
            or get("gen_ai.system")
            or get("llm.provider")
            or get("llm.system"),
            price_context=context_in(attributes),
            started_at=time,
            status=status,
        )
    labels = {
        name: attributes[name] for name in attributes.keys() & {*_LABELS, reading.run_field, *reading.fields}
    }
    labels |= {"evaluator_name": "span"} if operation == "EVALUATOR" else {}
    paths, unsaid = [count.path for count in unread], unsaid_in(attributes, used)
    return _Span(*ids, operation, labels, call, get("gen_ai.response.id"), paths, unsaid)


def _spans(document: Any, reading: FoundCalls) -> Iterator[_Span]:
    reading.unknown.update(count.path for count in _AROUND_ATTRIBUTES.counts(document))
    if "resourceSpans" not in document:
        ids = (
            document["context"]["trace_id"],
            document["context"]["span_id"],
            document.get("parent_id") or "",
        )
        trace, span, parent = (each.removeprefix("0x") for each in ids)
        failed = (document.get("status") or {}).get("status_code") == "ERROR"
        yield _span(
            (trace, span, parent), document.get("start_time"), failed, document["attributes"] or {}, reading
        )
        return
    for resource in document["resourceSpans"]:
        for span in (span for scope in resource.get("scopeSpans", []) for span in scope.get("spans", [])):
            attributes = {
                each["key"]: next(iter(each["value"].values()), None) for each in span.get("attributes", [])
            }
            failed = (span.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR")
            place = span["traceId"], span["spanId"], span.get("parentSpanId", "")
            yield _span(place, span.get("startTimeUnixNano"), failed, attributes, reading)
