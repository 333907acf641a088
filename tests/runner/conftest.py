import pytest

import savings_kit as sk
from tests.runner.provider import Provider


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.close()


@pytest.fixture
def pair(provider):
    """Run one case, the baseline and then the variant. Without a change, the variant is a smaller model."""

    def run(agent, prompt="hello", run_options=None, **options):
        if not any(name.startswith("variant_") for name in options):
            options["variant_model"] = provider.openai("gpt-4o-mini")
        settings = {"repeats": 1, "budget": 1, "cost_per_run": 0.01, "concurrency": 1} | (run_options or {})
        return sk.run_comparison(*sk.agent_arms(agent, **options), {"only": prompt}, **settings)

    return run
