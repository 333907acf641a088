import numpy as np
import pytest
from scipy.optimize import linprog

import savings_kit as sk
from savings_kit.stats import implied_prices
from tests.helpers import arm, joined, noisy, strict


def steps(result):
    return dict(result.explain().steps.itertuples(index=False))


def priced(seed=0, prices=((3, 15), (1, 15))):
    rng = np.random.default_rng(seed)
    runs = noisy(seed, cases=20, rate=0.8).assign(input_tokens=lambda t: rng.integers(1000, 9000, len(t)))
    each = np.array(prices)[(runs["arm"] == "variant").to_numpy(int)]
    return runs.assign(
        cost=(each * runs[["input_tokens", "output_tokens"]]).sum(axis=1) / 1e6, model=runs["arm"]
    )


@pytest.mark.parametrize("method", ["standard", "robust", "suite"])
@pytest.mark.parametrize("runs", [priced().iloc[1:], noisy(rate=0.7).iloc[1:]], ids=["priced", "not"])
def test_the_steps_add_up_and_swapping_the_arms_negates_each(runs, method):
    forward, back = (sk.compare(runs, method=method, baseline=name) for name in ("baseline", "variant"))
    assert sum(steps(forward).values()) == pytest.approx(forward.change.cost_per_success.value, rel=1e-12)
    assert steps(back) == pytest.approx({name: -change for name, change in steps(forward).items()}, abs=1e-12)


def test_prices_are_recovered_and_a_change_of_price_is_its_own_step():
    explained = sk.compare(priced()).explain()
    assert explained.prices[["input", "output"]].to_numpy() == pytest.approx(np.array([[3, 15], [1, 15]]))
    assert explained.steps.set_index("step")["change"].idxmin() == "prices"
    assert strict(explained)["prices"][0]["basis"] == "implied"
    assert "lower prices" in explained.summary()
    assert "Prices" in explained.plot().svg()


def test_the_users_prices_are_taken_and_what_they_miss_is_unexplained():
    prices = {"baseline": {"input": 3, "output": 15}, "variant": {"input": 1, "output": 15}}
    runs = priced().assign(passed=True)
    runs.loc[runs["arm"] == "variant", "cost"] += 0.002
    explained = sk.compare(runs, prices=prices).explain()
    assert set(explained.prices["basis"]) == {"given"}
    assert explained.steps["change"].iloc[-1] == pytest.approx(0.002)


def test_runs_that_imply_no_prices_get_two_steps():
    alike = joined(*(arm(name, 9, input_tokens=100, output_tokens=10) for name in ("baseline", "new")))
    for runs in (noisy(), alike):
        assert list(steps(sk.compare(runs))) == ["pass_rate", "unexplained"]


def test_an_unknown_cost_cannot_be_explained():
    with pytest.raises(sk.ConfigurationError, match="no change in cost"):
        sk.compare(noisy().assign(cost=lambda runs: runs["cost"].mask(runs.index == 0))).explain()


def test_the_fit_is_that_of_the_linear_program():
    rng = np.random.default_rng(0)
    tokens = rng.integers(100, 9000, (60, 3)).astype(float)
    costs = tokens @ [3, 15, 0.3] * rng.normal(1, 0.002, 60) * np.where(np.arange(60) < 6, 3, 1)
    slack = np.eye(60)
    exact = linprog(
        [0] * 3 + [1] * 120, A_eq=np.hstack([tokens / costs[:, None], slack, -slack]), b_eq=np.ones(60)
    )
    assert implied_prices.fit(tokens, costs) == pytest.approx(exact.x[:3], rel=0.01)


def test_the_public_runs(public):
    axi = sk.compare(public / "axi-github/runs.csv", baseline="cli", variant="axi")
    assert axi.explain().prices.iloc[:, 1:5].to_numpy() == pytest.approx(
        np.array([[3, 15, 0.3, 3.75]] * 2), abs=0.005
    )
    pinned = {"pass_rate": -0.008557, "output": -0.001693, "cache_read": -0.000009, "cache_write": -0.002375}
    assert {name: steps(axi)[name] for name in pinned} == pytest.approx(pinned, abs=1e-6)
    runs = sk.read_runs(public / "humaneval-agents/runs.csv")
    assert steps(sk.compare(runs, baseline="gpt-4", variant="gpt-3.5"))["prices"] == pytest.approx(
        -0.010823, abs=1e-6
    )
    assert sk.compare(runs, baseline="gpt-4", variant="escalation").explain().prices is None
    lemoncrow = sk.compare(public / "lemoncrow-swebench/runs.csv").explain()
    assert lemoncrow.prices.iloc[:, 1:5].to_numpy() == pytest.approx(
        np.array([[5, 25, 0.5, 10]] * 2), abs=0.005
    )
