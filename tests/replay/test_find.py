import json

import numpy as np
import pandas as pd
import pytest

import savings_kit as sk


def runaway(cases=400):
    """Simulated: every tenth run fails at great cost, and the rest pass cheaply."""
    is_lost = np.arange(cases) % 10 == 0
    cost = np.where(is_lost, 9.0, np.linspace(0.5, 0.95, cases))
    return pd.DataFrame({"case": np.arange(cases), "passed": ~is_lost, "cost": cost})


def test_a_cap_is_found_in_runs_that_name_no_arm():
    runs = runaway()
    found = sk.find_savings(runs, spend=1000)
    assert (found.best["kind"], found.best["cap"], found.best["successes_kept"]) == ("cap", 1, 1)
    assert found.best["change"] == pytest.approx(runs["cost"].clip(upper=1).sum() / runs["cost"].sum() - 1)
    assert found.summary().startswith("Stop any run at $1")
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["policies"]


def test_few_cases_give_only_a_lead():
    found = sk.find_savings(runaway(40))
    assert found.best is None
    assert found.summary().startswith("Not proven, but a lead")


def test_half_a_checker_is_refused():
    with pytest.raises(sk.ConfigurationError, match="false_accepts"):
        sk.find_savings(runaway(), check_cost=0.1)


def test_the_public_caps(public):
    runs = sk.read_runs(public / "complexity-trap/runs.csv").query("arm == 'Raw Agent'")
    qwen = sk.find_savings(runs[runs["model"] == "Qwen3-Coder_480B_A35B"]).policies.set_index("cap").loc[2]
    assert list(qwen[["cost_per_run", "pass_rate", "change"]]) == pytest.approx(
        [0.7689344, 0.506, -0.368931], abs=1e-6
    )
    gemini = sk.find_savings(runs[runs["model"] == "gemini_2.5_flash_thinking"])
    assert (len(gemini.policies), gemini.best["cap"], round(gemini.best["change"], 3)) == (14, 1, -0.461)


@pytest.mark.parametrize(
    ("checker", "figures", "is_proven"),
    [
        ({"false_accepts": 0}, [0.003779760, 0.935122, -0.692156], True),
        (
            {"false_accepts": 0.2, "false_rejects": 0.05, "check_cost": 0.0005},
            [0.004006888, 0.893963, -0.658632],
            False,
        ),
    ],
)
def test_the_public_cascades(public, checker, figures, is_proven):
    runs = sk.read_runs(public / "humaneval-agents/runs.csv").query("arm in ['gpt-4', 'gpt-3.5']")
    row = sk.find_savings(runs, baseline="gpt-4", **checker).policies.set_index("kind").loc["cascade"]
    assert list(row[["cost_per_run", "pass_rate", "change"]]) == pytest.approx(figures, rel=1e-5)
    assert row["proven"] == is_proven
