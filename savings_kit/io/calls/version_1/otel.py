"""OpenTelemetry GenAI spans, as OTLP/JSON or as the Python SDK prints them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from savings_kit.io import jobs
from savings_kit.io.costs import spend
from savings_kit.io.runs.importers.pydantic_evals import repeat_in

TOOL = "OpenTelemetry"

_CALLS = ("chat", "text_completion", "generate_content", "embeddings")
_DEEPEST = 10_000  # spans above one, so that a loop of parents ends


@dataclass(frozen=True, eq=False)
class _Span:
    trace: str
    id: str
    parent: str
    time: Any
    failed: bool
    attributes: dict[str, Any]

    @property
    def operation(self) -> str | None:
        return self.attributes.get("gen_ai.operation.name")

    @property
    def used(self) -> spend.Spend:
        def count(*names: str) -> int | None:
            return spend.count(self.attributes, *(f"gen_ai.usage.{name}" for name in names))

        return spend.inclusive(
            count("input_tokens", "prompt_tokens"),
            0 if self.operation == "embeddings" else count("output_tokens", "completion_tokens"),
            count("cache_read.input_tokens", "details.cache_read_tokens", "cache_read_input_tokens"),
            count(
                "cache_creation.input_tokens",
                "cache_write.input_tokens",
                "details.cache_write_tokens",
                "cache_creation_input_tokens",
            ),
            spend.amount(self.attributes, "operation.cost", "gen_ai.usage.cost"),
        )


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and (
        "resourceSpans" in record or {"context", "attributes"} <= record.keys()
    )


def read_all(documents: Iterable[Any], run_field: str | None) -> Iterator[dict[str, Any]]:
    spans = [span for document in documents for span in _spans(document)]
    by_id = {(span.trace, span.id): span for span in spans}

    def above(span: _Span) -> list[_Span]:
        chain = [span]
        while len(chain) < _DEEPEST and (parent := by_id.get((span.trace, chain[-1].parent))):
            chain.append(parent)
        return chain

    chains = [above(span) for span in spans if span.operation in _CALLS or span.used != spend.UNKNOWN]
    dropped, replies = set[_Span](), dict[tuple[str, str], _Span]()
    for span, *parents in chains:
        dropped |= {parent for parent in parents if parent.operation not in _CALLS}  # they hold totals
        outer = next((parent for parent in parents[:2] if parent.operation in _CALLS), None)
        reply = span.attributes.get("gen_ai.response.id")
        twin = replies.setdefault((span.trace, reply), span) if reply else span
        if twin is span and outer and (outer.used.tokens == span.used.tokens or not outer.used.tokens):
            twin = outer
        if twin.id != span.id:  # one call, seen by two libraries
            dropped.add(
                min(
                    twin,
                    span,
                    key=lambda each: (each.used.cost is not None, each.used.tokens, each is outer, each.id),
                )
            )
    return (_call(chain, run_field) for chain in chains if chain[0] not in dropped)


def _call(chain: list[_Span], run_field: str | None) -> dict[str, Any]:
    """A trace may hold a whole evaluation, so the run is the nearest span that says that it is one."""
    span, said = (
        chain[0],
        {name: value for each in reversed(chain) for name, value in each.attributes.items()},
    )
    case = next((each for each in chain if "case_name" in each.attributes), None)
    agent = next((each for each in reversed(chain) if each.operation == "invoke_agent"), None)
    run = said.get("run_id") or said.get("job_id") or (case and case.id)
    run = run or (agent and (agent.attributes.get("gen_ai.agent.call.id") or agent.id))
    own = span.attributes
    return {
        **span.used._asdict(),
        "cache_write_1h_tokens": spend.count(own, "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"),
        "call_id": f"{span.trace}-{span.id}",
        "run_id": said.get(run_field) if run_field else run,
        "case": said.get("logfire.experiment.source_case_name") or said.get("case_name") or said.get("case"),
        "arm": said.get("arm"),
        "repeat": repeat_in(said["case_name"]) if case else said.get("repeat"),
        "purpose": jobs.JUDGE if "evaluator_name" in said else "eval" if case else None,
        "model": own.get("gen_ai.response.model") or own.get("gen_ai.request.model"),
        "provider": own.get("gen_ai.provider.name") or own.get("gen_ai.system"),
        "started_at": span.time,
        "status": "error" if span.failed else "ok",
    }


def _spans(document: Any) -> Iterator[_Span]:
    if "resourceSpans" not in document:
        ids = (
            document["context"]["trace_id"],
            document["context"]["span_id"],
            document.get("parent_id") or "",
        )
        trace, span, parent = (each.removeprefix("0x") for each in ids)
        failed = (document.get("status") or {}).get("status_code") == "ERROR"
        yield _Span(trace, span, parent, document.get("start_time"), failed, document["attributes"] or {})
        return
    for resource in document["resourceSpans"]:
        for span in (span for scope in resource.get("scopeSpans", []) for span in scope.get("spans", [])):
            attributes = {
                each["key"]: next(iter(each["value"].values()), None) for each in span.get("attributes", [])
            }
            failed = (span.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR")
            yield _Span(
                span["traceId"],
                span["spanId"],
                span.get("parentSpanId", ""),
                span.get("startTimeUnixNano"),
                failed,
                attributes,
            )
