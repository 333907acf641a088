import pytest

import savings_kit as sk
from benchmarks import error_rates, worlds
from tests.helpers import arm, at_most, joined


def pair(cases, *, fails=0, cost=1.0):
    return joined(
        arm("baseline", cases, cost=lambda case, _: 1 + case % 5),
        arm("new", cases, passed=lambda case, _: case >= fails, cost=lambda case, _: cost * (1 + case % 5)),
    )


@pytest.mark.parametrize(
    ("runs", "cost", "quality", "saving", "no_worse"),
    [
        (pair(100, cost=0.8), "lower", "held", "yes", "yes"),
        (pair(100), "unproven", "held", "open", "yes"),
        (pair(400, cost=1.02), "higher", "held", "no", "yes"),
        (pair(100, cost=1.2), "higher", "held", "no", "no"),
        (pair(10, fails=1, cost=0.5), "lower", "unproven", "open", "open"),
        (pair(100, fails=20, cost=0.5), "lower", "worse", "no", "no"),
        (pair(400, fails=16, cost=0.5), "lower", "worse", "open", "open"),
    ],
)
def test_cost_and_quality_are_answered_apart_and_no_needs_evidence(runs, cost, quality, saving, no_worse):
    result = sk.compare(runs)
    assert (result.verdict.cost, result.verdict.quality) == (cost, quality)
    assert (result.gate(), result.gate(goal="no_worse")) == (saving, no_worse)


def test_no_worse_needs_the_upper_end_of_the_cost_within_the_margin():
    runs = joined(arm("baseline", 100, cost=1), arm("new", 100, cost=lambda case, _: 0.4 + 1.2 * (case % 2)))
    result = sk.compare(runs)
    rise = result.change.relative_cost_per_success
    assert (result.verdict.quality, rise.value < 0.05 < rise.high < 0.2) == ("held", True)
    assert result.gate(goal="no_worse", cost_margin=0.05) == "open"
    assert result.gate(goal="no_worse", cost_margin=0.2) == "yes"


@pytest.mark.parametrize(("passes", "answer"), [(0, "no"), (1, "open")])
def test_a_fall_within_the_margin_is_a_no_only_if_the_variant_never_passed(passes, answer):
    baseline = arm("baseline", 400, passed=lambda case, _: case < 18)
    result = sk.compare(joined(baseline, arm("new", 400, passed=lambda case, _: case < passes, cost=0.0005)))
    assert (result.verdict.quality, result.change.pass_rate.value > -result.margin) == ("worse", True)
    assert (result.gate(), result.gate(goal="no_worse")) == (answer, answer)


def test_one_more_failure_in_ten_is_not_called_a_fall():
    result = sk.compare(pair(10, fails=1, cost=0.5))
    assert result.verdict.reason == "pass_rate_not_equal"
    assert "fell" not in result.verdict.text


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([], 3),
        (["--allow-open"], 0),
        (["--goal", "no-worse"], 0),
        (["--goal", "no-worse", "--margin", "1%"], 3),
    ],
)
def test_exit_codes(cli, saved, flags, code):
    assert cli("compare", saved(pair(100).to_csv(index=False)), "--gate", *flags).exit_code == code


def test_allow_open_does_not_allow_no(cli, saved):
    assert (
        cli("compare", saved(pair(100, cost=2).to_csv(index=False)), "--gate", "--allow-open").exit_code == 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["standard", "robust", "suite"])
def test_an_unchanged_agent_seldom_gets_no(method):
    tables = worlds.world(40, 3, "none", error_rates.SPREAD)
    noes = error_rates.shares(["no to a saving", "no to no_worse"], tables, 40, 500, method)
    assert max(noes) <= at_most(0.06, 500)
