"""Tiers, batches and regions are never the plain rate in silence, and ordinary forms of replies are read."""

import json

import pytest

import savings_kit as sk
from tests.helpers import noted

OCTOBER, NOVEMBER = "2026-10-01T00:00:00Z", "2026-11-01T00:00:00Z"  # either side of the first listed tiers
SONNET = "claude-sonnet-4-5-20250929"
TOKENS = {"input_tokens": 100_000, "output_tokens": 10_000}
CLAUDE = {"id": "msg_1", "type": "message", "model": SONNET, "usage": TOKENS}
GEMINI = {
    "candidates": [{"finishReason": "STOP"}],
    "modelVersion": "gemini-2.5-flash",
    "usageMetadata": {"promptTokenCount": 100_000, "candidatesTokenCount": 10_000},
}


def priced(source, prices="genai-prices"):
    """The costs, and the codes of what is said beyond that they are computed."""
    calls = sk.read_calls(source, prices=prices)
    return calls["cost"].tolist(), noted(calls).keys() - {"costs_computed"}


def reply(model="gpt-5", when=NOVEMBER, **stated):
    return {"model": model, "created_at": when, "usage": TOKENS, **stated}


@pytest.mark.parametrize(("tier", "cost"), [("priority", 0.45), ("flex", 0.1125), ("batch", 0.1125)])
def test_a_tier_before_its_date_takes_the_first_listed_ratio(tier, cost):
    assert priced([reply(service_tier=tier)]) == ([pytest.approx(cost)], set())
    assert priced([reply(when=OCTOBER, service_tier=tier)]) == ([pytest.approx(cost)], {"price_assumed"})


def test_only_the_calls_before_the_date_are_said_to_be_assumed():
    calls = [reply(when=when, service_tier="flex") for when in (OCTOBER, NOVEMBER, NOVEMBER)]
    assumed = noted(sk.read_calls(calls, prices="genai-prices"))["price_assumed"]
    assert assumed.startswith("For 1 call,")
    assert assumed.count("For ") == 1
    assert "2026-10-12" in assumed


def test_the_ratio_applies_to_the_price_of_that_day():
    """Until March this model had a long-context rate, of $10 and $37.50."""
    usage = {"input_tokens": 300_000, "output_tokens": 10_000}
    call = reply("claude-opus-4-6", "2026-03-01T00:00:00Z", service_tier="batch", usage=usage)
    assert priced([call]) == ([pytest.approx(3.375 / 2)], {"price_assumed"})


@pytest.mark.parametrize(
    "stated",
    [
        {"service_tier": "overnight"},
        {"speed": "slow"},
        {"usage": TOKENS | {"inference_geo": "moon"}},
        {"service_tier": "batch", "speed": "fast", "model": "claude-opus-4-8"},
    ],
)
def test_a_condition_that_is_listed_nowhere_is_a_doubt(stated):
    assert "usage_unaccounted" in priced([reply(**stated)])[1]


@pytest.mark.parametrize(
    ("succeeded", "failed", "cost"),
    [
        (
            {"custom_id": "a", "request": {}, "response": CLAUDE, "status": ""},
            {
                "custom_id": "b",
                "request": {"anthropic_version": "vertex-2023-10-16"},
                "status": "Bad Request",
            },
            0.225,
        ),
        (
            {"recordId": "a", "modelInput": {}, "modelOutput": CLAUDE},
            {"recordId": "b", "modelInput": {}, "error": {"errorCode": 400, "errorMessage": "bad request"}},
            0.225,
        ),
        (
            {"status": "", "processed_time": OCTOBER, "request": {}, "response": GEMINI},
            {"status": "Bad Request", "processed_time": OCTOBER, "request": {}, "response": {}},
            0.0275,
        ),
        ({"key": "a", "response": GEMINI}, {"key": "b", "error": {"code": 3}}, 0.0275),
    ],
    ids=["Claude on Vertex", "Bedrock", "Gemini on Vertex", "Gemini"],
)
def test_a_batch_costs_half_and_its_failed_lines_nothing(tmp_path, succeeded, failed, cost):
    path = tmp_path / "batch.jsonl.out"
    path.write_text(f"{json.dumps(failed)}\n{json.dumps(succeeded)}\n")
    costs, codes = priced(path)
    assert costs == pytest.approx([0, cost])
    assert codes <= {"price_assumed"}


def test_a_log_with_a_request_and_a_status_is_no_batch():
    logged = {"custom_id": "a", "request": {}, "response": CLAUDE, "status": "ok"}
    assert priced([logged]) == ([pytest.approx(0.45)], set())


@pytest.mark.parametrize(
    ("profile", "cost"),
    [
        ("global.", 0.45),
        ("us.", 0.495),
        ("", 0.495),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/global.", 0.45),
    ],
)
def test_bedrocks_profile_sets_the_price(profile, cost):
    model = f"{profile}anthropic.{SONNET}-v1:0"
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "aws.bedrock",
        "gen_ai.request.model": model,
        "gen_ai.response.model": SONNET,
        **{f"gen_ai.usage.{name}": count for name, count in TOKENS.items()},
    }
    span = {"name": "chat", "context": {"trace_id": "0x1", "span_id": "0x2"}, "attributes": attributes}
    invocation = {"schemaType": "ModelInvocationLog", "modelId": model, "output": {"outputBodyJson": CLAUDE}}
    for record in (span, invocation, reply(model)):
        assert priced([record]) == ([pytest.approx(cost)], set())
        assert priced([record], {"claude-sonnet-4-5": {"input": 1, "output": 10}})[0] == [pytest.approx(0.2)]


def test_a_profile_that_is_not_named_is_said_to_be_assumed():
    assert priced([reply(SONNET, provider="aws")]) == ([pytest.approx(0.45)], {"price_assumed"})


@pytest.mark.parametrize("path", ["models/", "projects/p/locations/global/publishers/google/models/"])
def test_googles_path_names_its_model(path):
    assert priced([reply(f"{path}gemini-2.5-pro")]) == ([pytest.approx(0.225)], set())


@pytest.mark.parametrize("ids", [{"responseId": "r"}, {}])
def test_the_last_chunk_of_a_gemini_stream_counts(ids):
    first = GEMINI | ids | {"candidates": [{"content": {"parts": [{"text": "x"}]}}]}
    first["usageMetadata"] = {"promptTokenCount": 169}
    last = GEMINI | ids | {"usageMetadata": {"promptTokenCount": 79, "candidatesTokenCount": 12}}
    calls = sk.read_calls([first, first, last])
    assert calls[["input_tokens", "output_tokens"]].to_numpy().tolist() == [[79, 12]]
    assert "records_missing" not in priced([first, last])[1]
    assert "records_missing" in priced([first])[1]


@pytest.mark.parametrize(
    "opening",
    [": OPENROUTER PROCESSING\n\n", "id: 1\n", "retry: 10\r\n\r\n", ": waiting\n\n" * 100_000],
    ids=["comment", "id", "retry", "large"],
)
def test_a_stream_may_open_with_other_lines_than_data(tmp_path, opening):
    chunk = {"id": "gen-1", "object": "chat.completion.chunk", "usage": TOKENS | {"cost": 0.00225}}
    path = tmp_path / "stream.sse"
    path.write_text(f"{opening}data: {json.dumps(chunk)}\n\n: again\n\ndata: [DONE]\n")
    assert sk.read_calls(path)["cost"].tolist() == [0.00225]
