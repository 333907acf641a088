"""A journal resumes only if its fingerprints come out the same, so they are a stored format.

A function's fingerprint goes by its bytecode, which differs between Pythons, so none is pinned here.
"""

import json
from datetime import date

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel
from pydantic_evals import Case, Dataset

import savings_kit as sk

PRICES = {"large": {"input": 3, "output": 15}, "small": {"input": 1, "output": 5}}


def commands():
    printing = ["echo", '{"cost": 0.01, "input_tokens": 1, "output_tokens": 1}']
    arms = sk.command_arm(printing), sk.command_arm(printing, check=["test", "-d", "."])
    return arms, {"a": {"list": [1, None], "set": {2, 3}, "day": date(2026, 1, 31)}}, {"prices": PRICES}


def agents():
    changes = {"variant_model": TestModel(model_name="small"), "variant_offload": 9, "variant_tools": []}
    arms = sk.agent_arms(Agent(TestModel(model_name="large")), prices=PRICES, **changes)
    return (
        arms,
        sk.eval_cases(Dataset(name="d", cases=[Case(name="a", inputs="?", expected_output="ok")])),
        {},
    )


def fingerprints(make, journal):
    arms, cases, options = make()
    sk.run_comparison(*arms, cases, budget=1, cost_per_run=0.01, repeats=1, journal=journal, **options)
    header = json.loads(journal.read_text().splitlines()[0])
    return " ".join(header["fingerprints"][name][:8] for name in ("cases", "baseline", "variant", "prices"))


@pytest.mark.parametrize(
    ("make", "stored"),
    [(commands, "709cd364 21c0d1cd f2108a78 163766b5"), (agents, "b114dffa 2f3527d8 7de51beb 941dffce")],
)
def test_the_fingerprints_are_those_that_existing_journals_hold(make, stored, tmp_path):
    assert fingerprints(make, tmp_path / "j.jsonl") == stored
