"""OpenTelemetry GenAI and OpenInference spans, as OTLP/JSON or as the Python SDK prints them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from savings_kit import wording
from savings_kit.findings import Finding
from savings_kit.io import jobs
from savings_kit.io.calls import span_usage, unconsumed
from savings_kit.io.calls.rows import Call, FoundCalls
from savings_kit.io.calls.usage_objects import Usage
from savings_kit.io.costs import spend
from savings_kit.io.costs.rates import billed_model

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
_AROUND_ATTRIBUTES = unconsumed.Place(skipped=r"(resource_spans\.scope_spans\.spans\.)?attributes")
_IN_A_REQUEST = unconsumed.Place()
_IN_ANOTHER_SPAN = unconsumed.Place(skipped=r"(input|output)(\.value)?")  # a tool's or the user's own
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


def _unread(attributes: dict[str, Any], used: Usage, *, is_request: bool) -> list[unconsumed.Count]:
    others = {
        name: value
        for name, value in attributes.items()
        if isinstance(value, dict | list) or not span_usage.is_usage(name)
    }
    counts = (_IN_A_REQUEST if is_request else _IN_ANOTHER_SPAN).counts(others)
    return (
        unconsumed.not_copies(counts, unconsumed.forms_of(used.spend, used.units.values())) if counts else []
    )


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
        purpose=jobs.JUDGE if "evaluator_name" in labels else purpose,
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
    used = span_usage.usage_in(attributes, has_output=operation not in ("embeddings", "EMBEDDING"))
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
            or span_usage.model_in(attributes),
            provider=get("gen_ai.provider.name")
            or get("gen_ai.system")
            or get("llm.provider")
            or get("llm.system"),
            price_context=span_usage.context_in(attributes),
            started_at=time,
            status=status,
        )
    labels = {
        name: attributes[name] for name in attributes.keys() & {*_LABELS, reading.run_field, *reading.fields}
    }
    labels |= {"evaluator_name": "span"} if operation == "EVALUATOR" else {}
    paths, unsaid = [count.path for count in unread], span_usage.unsaid_in(attributes, used)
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
