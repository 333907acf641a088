"""Records that once gave a wrong cost in silence. All are made by hand, from their makers' types."""

import json

import pandas as pd
import pytest

import savings_kit as sk
from tests.helpers import codes, noted

LIST, OWN = "genai-prices", {"input": 1, "output": 10, "cache_read": 0.1, "cache_write": 2}
USAGE = {"prompt_tokens": 10000, "completion_tokens": 2000}
AT_LIST, WHEN = 0.0325, "2026-12-20T10:00:00Z"  # of that usage on gpt-5
REPLY = {"id": "c1", "model": "gpt-5", "usage": USAGE}
ON_A_SPAN = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-5",
    "gen_ai.usage.input_tokens": 10000,
    "gen_ai.usage.output_tokens": 2000,
}
RUNS = pd.DataFrame(
    [
        {"run_id": arm + case, "case": case, "arm": arm, "passed": True}
        for arm in ("baseline", "variant")
        for case in "abc"
    ]
)


def span(attributes, name="1", parent=None):
    return {"context": {"trace_id": "t", "span_id": name}, "parent_id": parent, "attributes": attributes}


def gemini(model="gemini-2.5-flash", queries=(), **counts):
    return {
        "responseId": "g1",
        "modelVersion": model,
        "candidates": [{"groundingMetadata": {"webSearchQueries": list(queries)}}],
        "usageMetadata": {"promptTokenCount": 1000} | counts,
    }


def observation(name, **more):
    usage = {"input": 10000, "output": 2000}
    return {"id": name, "traceId": "t", "type": "GENERATION", "model": "gpt-5", "usageDetails": usage} | more


def message(name, **more):
    usage = {"input_tokens": 10, "output_tokens": 1}
    return {"type": "assistant", "message": {"id": name, "model": "claude-haiku-4-5", "usage": usage}, **more}


def lines(records):
    return "\n".join(map(json.dumps, records))


BEDROCK = {
    "ResponseMetadata": {"RequestId": "r"},
    "usage": {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100},
}
CHUNK = {"id": "c1", "object": "chat.completion.chunk", "model": "gpt-5", "choices": [{}]}
CASES = {
    "a table's tier": ([{"model": "gpt-5", "service_tier": "flex", **USAGE}], LIST, [AT_LIST / 2]),
    "a table's total": ([{"total_tokens": 13000, "reasoning_tokens": 1000, **USAGE}], OWN, [0.04]),
    "a table's total with the cache": (
        [{"total_tokens": 13000, "cache_read_tokens": 1000, **USAGE}],
        OWN,
        [0.0301],
    ),
    "a tier that was asked for": (
        [span(ON_A_SPAN | {"openai.request.service_tier": "flex"})],
        LIST,
        [AT_LIST / 2],
    ),
    "but not served": (
        [
            span(
                ON_A_SPAN | {"openai.request.service_tier": "flex", "openai.response.service_tier": "default"}
            )
        ],
        LIST,
        [AT_LIST],
    ),
    "OpenInference's tier": (
        [span(ON_A_SPAN | {"llm.invocation_parameters": '{"service_tier": "flex"}'})],
        LIST,
        [AT_LIST / 2],
    ),
    "one's own custom_id": ([{"custom_id": "run-1", "result": REPLY}], LIST, [AT_LIST]),
    "a cost beside the reply": ([{"cost_usd": 0.5, "response": REPLY}], LIST, [0.5]),
    "a span's cost in parts": (
        [span(ON_A_SPAN | {"llm.cost.prompt": 0.1, "llm.cost.completion": 0.2})],
        LIST,
        [0.3],
    ),
    "an agent's cost": (
        [
            span({"gen_ai.operation.name": "invoke_agent", "operation.cost": 0.5}, "0"),
            *(span(ON_A_SPAN, name, "0") for name in "12"),
        ],
        LIST,
        [0.25, 0.25],
    ),
    "the AI SDK's cache": ([span(ON_A_SPAN | {"ai.usage.cachedInputTokens": 8000})], OWN, [0.0228]),
    "Langfuse's cost in parts": ([observation("1", costDetails={"input": 0.1, "output": 0.2})], LIST, [0.3]),
    "a tool's cost": (
        [observation("1", type="TOOL", usageDetails={}, costDetails={"total": 0.2})],
        LIST,
        [0.2],
    ),
    "a generation in a generation": (
        [observation("1"), observation("2", parentObservationId="1")],
        LIST,
        [AT_LIST],
    ),
    "another generation in a generation": (
        [
            observation("1"),
            observation("2", parentObservationId="1", usageDetails={"input": 1000, "output": 100}),
        ],
        OWN,
        [0.03, 0.002],
    ),
    "Bedrock's reply twice": ([BEDROCK, BEDROCK], OWN, [0.002]),
    "Gemini's chunks": ([gemini(promptTokenCount=990), gemini(candidatesTokenCount=100)], OWN, [0.002]),
    "Gemini with no output": ([gemini()], OWN, [0.001]),
    "a failed line of Gemini's batch": ([{"key": "k", "error": {"code": 3}}], OWN, [0]),
    "one's own key, with only the fee stated": (
        [REPLY | {"usage": USAGE | {"is_byok": True, "cost": 0}}],
        OWN,
        [0.03],
    ),
    "a long stream": ([*[CHUNK] * 300, CHUNK | {"usage": USAGE}], LIST, [AT_LIST]),
    "Azure's first chunk": ([{"id": "", "choices": [], "prompt_filter_results": []}, REPLY], LIST, [AT_LIST]),
}


@pytest.mark.parametrize(("records", "prices", "costs"), CASES.values(), ids=CASES)
def test_the_cost_is_right(records, prices, costs):
    calls = sk.read_calls(records, prices=prices)
    assert calls["cost"].tolist() == pytest.approx(costs)
    assert "usage_unaccounted" not in noted(calls)


@pytest.mark.parametrize(("model", "billed"), [("gemini-2.5-flash", 1), ("gemini-3-flash-preview", 3)])
def test_grounding_is_billed_by_the_prompt_before_gemini_3(model, billed):
    assert sk.read_calls([gemini(model, "abc")])["web_searches"].tolist() == [billed]


def test_a_line_of_vertexs_batch_is_a_batch():
    calls = sk.read_calls([{"processed_time": WHEN, "status": "", "request": {}, "response": gemini()}])
    assert calls["price_context"].tolist() == ["processing=batch"]


DELEGATED = {
    "type": "user",
    "sessionId": "s",
    "toolUseResult": {"agentId": "a1", "usage": {"input_tokens": 5}},
}
DOUBTED = {
    "a picture": ([REPLY | {"output": [{"type": "image_generation_call"}]}], "usage_unaccounted"),
    "a tool's usage": (
        [REPLY | {"output": [], "tool_usage": {"image_gen": {"output_tokens": 9}}}],
        "usage_unaccounted",
    ),
    "Codex's search": (
        [
            {"type": "item.completed", "item": {"type": "web_search"}},
            {"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": 1}},
        ],
        "usage_unaccounted",
    ),
    "Anthropic's cache in the AI SDK 5": (
        [span(ON_A_SPAN | {"ai.usage.cachedInputTokens": 80, "ai.model.provider": "anthropic.messages"})],
        "usage_unaccounted",
    ),
    "a cut stream": ([message("m") | {"type": "message_start"}], "records_missing"),
    "a cut second turn": (
        [{"type": "result", "session_id": "s", "total_cost_usd": 0.1}, message("m", session_id="s")],
        "records_missing",
    ),
    "a subagent": ([message("m", sessionId="s"), DELEGATED], "records_missing"),
}


@pytest.mark.parametrize(("records", "code"), DOUBTED.values(), ids=DOUBTED)
def test_what_is_left_out_is_a_doubt_that_outlasts_a_merge(records, code):
    assert code in noted(sk.read_calls(records))
    runs = RUNS.merge(sk.sum_calls(records)[["known_cost", "calls_without_cost", "caveats"]], how="cross")
    found = codes(sk.compare(runs.assign(cost=1.0)))
    assert (code in found, "columns_not_read" in found) == (True, False)


def test_a_subagents_own_file_clears_the_doubt(saved):
    main = saved(lines([message("m", sessionId="s"), DELEGATED]), "s.jsonl")
    own = saved(lines([message("n", sessionId="s", agentId="a1")]), "agent-a1.jsonl")
    calls = sk.read_calls([main, own])
    assert (len(calls), "records_missing" in noted(calls)) == (2, False)


def test_calls_that_name_no_run_are_a_doubt_and_other_runs_calls_are_not():
    def doubts(stray):
        calls = pd.DataFrame({"run_id": [*RUNS["run_id"], stray], "cost": 0.1})
        return [doubt.code for doubt in sk.compare(RUNS, calls=calls).doubts]

    assert (doubts(None), doubts("other")) == (["usage_unaccounted"], [])


def test_an_unread_column_of_the_calls_is_named_in_the_comparison():
    calls = RUNS[["run_id"]].assign(cost=0.1, search_fee_usd=0.01)
    assert "columns_not_read" in codes(sk.compare(RUNS, calls=calls))


def test_prices_that_are_assumed_or_not_used_are_named():
    by_arm = sk.read_calls([REPLY | {"arm": "new"}], prices={"new": OWN})
    assert "that of its arm" in noted(by_arm)["price_assumed"]
    assert "'reasoning'" in noted(sk.read_calls([REPLY], prices=OWN | {"reasoning": 30}))["price_assumed"]


@pytest.mark.parametrize(
    "options",
    [{"columns": {"run_id": "jbo"}}, {"columns": {"cost": "paid"}}, {"input_includes_cache": False}],
)
def test_an_option_that_changes_nothing_is_named(options):
    assert "options_unused" in noted(sk.read_calls([REPLY], **options))


def test_a_picture_that_litellm_could_not_price_is_not_free():
    record = {
        "request_id": "1",
        "startTime": WHEN,
        "spend": 0,
        "status": "success",
        "call_type": "image_generation",
    }
    (call,) = sk.read_calls([record | {"prompt_tokens": 0, "completion_tokens": 0}]).itertuples()
    assert (call.status, pd.isna(call.cost)) == ("ok", True)


def page(number, **more):
    return {
        "data": [observation(str(number), **more)],
        "meta": {"page": number, "totalItems": 2, "totalPages": 2},
    }


def test_the_first_page_twice_is_not_the_log(saved):
    files = [saved(json.dumps(page(1, version=name)), f"{name}.json") for name in "ab"]
    assert "1 of its 2 records" in noted(sk.read_calls(files))["records_missing"]


def test_long_pages_one_after_another(saved):
    calls = sk.read_calls(saved(lines(page(number, input="x" * 600_000) for number in (1, 2)), "pages.jsonl"))
    assert (len(calls), "records_missing" in noted(calls)) == (2, False)


@pytest.mark.parametrize(("runs", "kept"), [((None, "r1"), ["r1"]), (("r1", "r2"), ["r1", "r2"])])
def test_one_reply_in_two_traces_counts_once_unless_two_runs_claim_it(runs, kept):
    records = [
        span(ON_A_SPAN | {"gen_ai.response.id": "chatcmpl-" + "x" * 29, "run_id": run})
        | {"context": {"trace_id": trace, "span_id": "1"}}
        for trace, run in zip("ab", runs, strict=True)
    ]
    assert sk.read_calls(records)["run_id"].tolist() == kept


def test_a_forked_codex_session_does_not_count_its_parents_requests(saved):
    def request(tokens, so_far):
        counts = {
            "total_token_usage": {"total_tokens": so_far},
            "last_token_usage": {"input_tokens": tokens, "output_tokens": 0},
        }
        return {"type": "event_msg", "payload": {"type": "token_count", "info": counts}}

    parent = [{"type": "session_meta", "payload": {"id": "p"}}, request(100, 100)]
    fork = [
        {"type": "session_meta", "payload": {"id": "f", "forked_from_id": "p"}},
        request(100, 100),
        request(50, 150),
    ]
    calls = sk.read_calls([saved(lines(parent), "p.jsonl"), saved(lines(fork), "f.jsonl")])
    assert calls["input_tokens"].sum() == 150


def test_a_blank_count_is_unknown():
    calls = sk.read_calls([REPLY | {"usage": USAGE | {"completion_tokens": ""}}], prices=LIST)
    assert calls[["output_tokens", "cost"]].isna().all(axis=None)


def test_a_second_usage_object_is_a_doubt():
    calls = sk.read_calls([gemini() | {"response": {"usage": USAGE}}])
    assert "response.usage.prompt_tokens" in noted(calls)["usage_unaccounted"]


def test_a_row_of_litellm_with_a_blank_id_is_refused():
    row = {"request_id": None, "startTime": WHEN, "spend": 1, **USAGE}
    with pytest.raises(sk.InputError, match="not as LiteLLM writes it"):
        sk.read_calls([row])


def test_anthropics_own_usage_explains_a_spans_total():
    own = {
        "input_tokens": 10000,
        "output_tokens": 2000,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 7,
    }
    more = {
        "ai.response.providerMetadata": json.dumps({"anthropic": {"usage": own}}),
        "ai.usage.totalTokens": 12007,
    }
    calls = sk.read_calls([span(ON_A_SPAN | more)])
    assert calls["cache_read_tokens"][0] == 7
    assert "usage_unaccounted" not in noted(calls)
