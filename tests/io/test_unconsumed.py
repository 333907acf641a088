"""Usage that no reader took is a doubt. The records are made by hand, or by real tools against scripted replies."""

import gzip
import json
import random
from pathlib import Path

import pytest

import savings_kit as sk
from tests.helpers import noted

FIXTURES = Path(__file__).parents[1] / "fixtures"
DOUBT = "usage_unaccounted"
REPLY = {"id": "c", "model": "gpt-5", "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
ROW = {"model": "gpt-5", "input_tokens": 100, "output_tokens": 10}
OBSERVATION = {"id": "o", "traceId": "t", "type": "GENERATION", "model": "gpt-5"}


def load(name):
    data = (FIXTURES / name).read_bytes()
    text = (gzip.decompress(data) if name.endswith(".gz") else data).decode()
    return [json.loads(line) for line in text.splitlines()] if ".jsonl" in name else [json.loads(text)]


@pytest.mark.parametrize(
    ("name", "cost", "doubt"),
    [
        ("v5-anthread-generateText.json", 0.0255, None),
        ("v5-anthwrite-generateText.json", 0.198, "one hour"),
        ("v5-oai-generateText.json", None, "was cached"),
        ("unnamed-cache.jsonl", None, "cache_read_input_tokens"),
        ("langfuse-inside.jsonl", 0.03375, None),
        ("oi-anthropic-1h.jsonl", 0.3105, None),
        ("langfuse-trace.json", 0.001, None),
    ],
)
def test_the_cost_is_right_or_in_doubt(name, cost, doubt):
    calls = sk.read_calls(FIXTURES / "unconsumed" / name, prices="genai-prices")
    assert cost is None or calls["cost"].sum() == pytest.approx(cost)
    assert doubt in noted(calls)[DOUBT] if doubt else DOUBT not in noted(calls)


def test_a_span_without_its_reply_cannot_say_how_long_the_cache_lasts():
    (span,) = load("unconsumed/oi-anthropic-1h.jsonl")
    del span["attributes"]["output.value"]
    assert "one hour" in noted(sk.read_calls([span]))[DOUBT]


@pytest.mark.parametrize(
    "record",
    [
        ROW | {"total_tokens": 500},
        REPLY | {"usage": REPLY["usage"] | {"total_tokens": 500}},
        OBSERVATION | {"usageDetails": {"input": 100, "output": 10, "total": 500}},
    ],
)
def test_a_total_beyond_its_parts_is_not_output(record):
    calls = sk.read_calls([record])
    assert calls["output_tokens"].sum() == 10
    assert "beyond its parts" in noted(calls)[DOUBT]


def test_a_stated_cost_that_leaves_out_a_part():
    used = OBSERVATION | {"usageDetails": {"input": 100, "output": 10, "output_reasoning": 50}}
    costs = {"input": 0.1, "output": 0.1}
    assert "output_reasoning" in noted(sk.read_calls([used | {"costDetails": costs}]))[DOUBT]
    assert DOUBT not in noted(sk.read_calls([used | {"costDetails": costs | {"output_reasoning": 0.5}}]))


def test_limits_copies_and_arguments_are_harmless_and_other_usage_is_not():
    harmless = {"max_tokens": 9, "tokens_per_second": 3, "input_tokens": 100, "arguments": {"tokens": 4}}
    assert DOUBT not in noted(sk.read_calls([REPLY | {"about": harmless}]))
    assert "about.input_tokens" in noted(sk.read_calls([REPLY | {"about": {"input_tokens": 77}}]))[DOUBT]


def objects_in(value):
    """All but a tool's own, a prompt, money, limits, and OTLP's wrappers of one value."""
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)
    elif isinstance(value, dict) and "key" not in value:
        yield value
        for name, inner in value.items():
            if name not in ("input", "tools", "messages", "cost_breakdown", "costDetails", "rate_limits"):
                yield from objects_in(inner)


@pytest.mark.parametrize(
    "name",
    [
        "tools/claude-code/result.json",
        "tools/claude-code/transcript/subagents/agent.jsonl",
        "tools/codex/exec.jsonl",
        "tools/codex/session.jsonl",
        "tools/litellm/spend-log-rows.jsonl.gz",
        "tools/litellm/standard-logging-payloads.jsonl.gz",
        "tools/otel/probe-anthropic.otlp.json",
        "tools/otel/baseline.spans.jsonl.gz",
        "tools/raw-usage/anthropic-messages.json",
        "tools/raw-usage/openai-chat.json",
        "tools/raw-usage/openai-responses.json",
        "unconsumed/oi-anthropic-1h.jsonl",
        "unconsumed/langfuse-inside.jsonl",
        "unconsumed/langfuse-trace.json",
        "a table",
    ],
)
def test_an_unknown_count_at_any_depth_is_a_doubt(name):
    clean = json.dumps([ROW | {"about": {"step": {"n": 1}}}] if name == "a table" else load(name)[:30])
    assert DOUBT not in noted(sk.read_calls(json.loads(clean)))
    rng = random.Random(0)
    for _ in range(5):
        records = json.loads(clean)
        record = rng.choice([each for each in records if "oken" in json.dumps(each)] or records)
        place = rng.choice([each for each in objects_in(record) if each is not record.get("modelUsage")])
        field = rng.choice(["quantum_tokens", "draftTokenCount"])
        place[field] = rng.randint(1, 9999)
        assert field in noted(sk.read_calls(records)).get(DOUBT, ""), list(place)
