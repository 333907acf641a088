"""The runner's costs are pydantic-ai's. Each reply comes from a mock transport, and nothing is sent."""

import httpx2
import pytest
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.openrouter import OpenRouterModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openrouter import OpenRouterProvider

import savings_kit as sk
from tests.helpers import finding

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")


def model(name, usage=(), **more):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "native_finish_reason": "stop",
        "message": {"role": "assistant", "content": "ok"},
    }
    counts = {"prompt_tokens": 10000, "completion_tokens": 2000, "total_tokens": 12000, **dict(usage)}
    body = {
        "id": "c1",
        "object": "chat.completion",
        "created": 1797800000,
        "model": name,
        "choices": [choice],
        "usage": counts,
        **more,
    }
    client = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=body)))
    kind, provider = (
        (OpenRouterModel, OpenRouterProvider) if "provider" in more else (OpenAIChatModel, OpenAIProvider)
    )
    return kind(name, provider=provider(api_key="none", http_client=client))


def compared(baseline, **options):
    arms = sk.agent_arms(Agent(baseline), variant_model=model("gpt-5-mini"), **options)
    return sk.run_comparison(*arms, {"a": "hi"}, repeats=1, budget=50, cost_per_run=1)


@pytest.mark.parametrize(
    ("name", "usage", "more", "cost"),
    [
        ("gpt-5", {}, {"service_tier": "flex"}, 0.01625),
        ("gpt-5", {}, {"service_tier": "priority"}, 0.065),
        ("gpt-audio", {"completion_tokens_details": {"audio_tokens": 1800}}, {}, 0.1422),
        ("deepseek/deepseek-r1", {"cost": 0.044, "is_byok": False}, {"provider": "Together"}, 0.044),
    ],
)
def test_the_meter_agrees_with_pydantic_ai(name, usage, more, cost):
    result = compared(model(name, usage, **more))
    assert result.baseline.total_cost == pytest.approx(cost)
    assert [doubt.code for doubt in result.doubts] == ["not_graded"]


def test_what_the_given_prices_leave_out_is_a_doubt():
    result = compared(model("gpt-5", service_tier="flex"), prices={"input": 1, "output": 1})
    assert "service_tier=flex" in finding(result, "usage_unaccounted")
