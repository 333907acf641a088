import json

import pytest

import savings_kit as sk
from tests.helpers import arm, codes, finding, joined, noted, tool

SONNET = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
HAIKU = {"input": 1, "output": 5, "cache_read": 0.1, "cache_write": 1.25}
ARMS = [tool("inspect/baseline.eval"), tool("inspect/variant.eval")]


def unpriced(**columns):
    return arm("x", 1, cost=None, **{"input_tokens": 1_000_000, "output_tokens": 0} | columns)


@pytest.mark.parametrize(("probe", "cost"), [("anthropic", 0.001965), ("openai-chat", 0.00017)])
def test_list_prices_give_what_promptfoo_and_litellm_computed(probe, cost):
    runs = sk.read_runs(tool(f"inspect/probe-{probe}.eval"), prices="genai-prices")
    assert runs.loc[0, ["cost", "cost_basis"]].tolist() == [pytest.approx(cost), "computed"]
    assert sk.read_calls(tool(f"otel/probe-{probe}.otlp.json"), prices="genai-prices", reprice=True)["cost"][
        0
    ] == pytest.approx(cost)


def test_other_prices_are_one_call_and_never_billed(saved, cli, tmp_path):
    same = sk.compare(ARMS, prices={"mockllm/baseline": SONNET, "variant": HAIKU}, reprice=True)
    assert [same.baseline.total_cost, same.variant.total_cost] == pytest.approx([0.131667, 0.044826])
    table = saved("Prices, EUR a million\nModel;Input;Output;Cache read;Cache write\n*;3;15;0,3;3,75\n")
    flat = json.loads(cli("compare", *ARMS, "--prices", table, "--reprice", "--json").stdout)
    assert flat["variant"]["total_cost"] == pytest.approx(3 * 0.044826)
    assert flat["cost_basis"] == "computed"
    assert "computed" in same.verdict.text
    assert "billed" not in same.summary()
    with pytest.raises(sk.ConfigurationError, match="computed from prices"):
        sk.compare(ARMS, prices=SONNET, reprice=True, cost_basis="billed")
    billed = sk.compare(ARMS, cost_basis="billed").export(tmp_path / "billed.json")
    again = sk.compare(billed, prices=SONNET, reprice=True).export(tmp_path / "again.csv")
    assert sk.compare(again).cost_basis == "computed"
    assert sk.audit(billed, prices=SONNET, reprice=True).outcome != "mismatch"


def test_known_costs_are_kept():
    runs = sk.read_runs(joined(unpriced(), unpriced().assign(case="other", cost=7.0)), prices=SONNET)
    assert runs["cost"].tolist() == [3, 7]
    assert "prices_unused" in codes(sk.compare(ARMS, prices=SONNET))
    assert sk.read_runs(unpriced().drop(columns="cost"), prices=SONNET)["cost"].tolist() == [3]


@pytest.mark.parametrize(
    ("columns", "prices", "why"),
    [
        ({"model": "mystery"}, "genai-prices", "no price for 'mystery'"),
        ({}, "genai-prices", "no model"),
        ({"model": "b"}, {"a": SONNET}, "no price for 'b'"),
        ({"output_tokens": None}, SONNET, "token count is unknown"),
        ({"cached_tokens": 5}, SONNET, "token count is unknown"),
        ({"cache_read_tokens": 5}, {"input": 1, "output": 1}, "no cache_read price"),
    ],
)
def test_what_has_no_price_is_unknown(columns, prices, why):
    runs = sk.read_runs(unpriced(**columns), prices=prices)
    assert runs["cost"].isna().all()
    assert why in noted(runs)["not_priced"]


@pytest.mark.parametrize(("date", "cost"), [("2025-05-01", 10), ("1 July 2025", 2)])
@pytest.mark.parametrize("model", ["o3", "openai/o3", "openai:chat:o3"])
def test_the_price_is_that_of_the_runs_date(model, date, cost):
    assert sk.read_runs(unpriced(model=model, date=date), prices="genai-prices")["cost"][0] == cost


def test_each_request_is_priced_by_itself():
    run = unpriced(model="claude-sonnet-4-5", run_id="r", input_tokens=300_000)

    def cost(*sizes):
        calls = [
            {"run_id": "r", "model": "claude-sonnet-4-5", "input_tokens": n, "output_tokens": 0}
            for n in sizes
        ]
        return sk.read_runs(run, calls=calls, prices="genai-prices")["cost"][0]

    assert [cost(300_000), cost(*[100_000] * 3)] == pytest.approx([1.8, 0.9])
    summed = sk.read_runs(run, prices="genai-prices")
    assert summed["cost"][0] == pytest.approx(0.9)
    assert "long-context" in noted(summed)["price_assumed"]


def test_cache_writes_for_an_hour_cost_more():
    usage = {
        "input_tokens": 0,
        "output_tokens": 0,
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_1h_input_tokens": 400},
    }
    calls = sk.read_calls([{"model": "claude-sonnet-4-5", "usage": usage}], prices="genai-prices")
    assert calls["cost"][0] == pytest.approx((600 * 3.75 + 400 * 6) / 1e6)


def test_an_audit_finds_spend_that_tokens_do_not_explain():
    runs, prices = sk.read_runs(ARMS), {"baseline": SONNET, "variant": HAIKU}
    assert "cost_explained_by_tokens" in codes(sk.audit(runs, prices=prices))
    runs.loc[(runs["arm"] == "baseline") & (runs["case"] == "case-2"), "cost"] += 1
    assert "+$3.00 for baseline, in 'case-2'" in finding(
        sk.audit(runs, prices=prices), "cost_not_explained_by_tokens"
    )


def test_refusals():
    with pytest.raises(sk.ConfigurationError, match="reprice needs prices"):
        sk.read_runs(unpriced(), reprice=True)
    with pytest.raises(sk.InputError, match="no column for 'output'"):
        sk.read_runs(unpriced(), prices={"input": 1})
    with pytest.raises(sk.ConfigurationError, match="Convert"):
        sk.read_runs(
            unpriced().rename(columns={"cost": "Cost (EUR)"}),
            columns={"cost": "Cost (EUR)"},
            prices="genai-prices",
        )
