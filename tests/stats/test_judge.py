import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import savings_kit as sk
from savings_kit.comparison.pair import rule_of
from savings_kit.stats.paired import SignFlip
from savings_kit.stats.resampling import draw
from savings_kit.stats.verdict import judge
from tests.helpers import arm, ends, joined

METHODS = ["standard", "robust"]


def totals(cases, *, runs=(1, 1), passes=(1, 1), cost=(2, 1)):
    """Totals by (quantity, arm, case). Each pair is (baseline, variant), and a list repeats over the cases."""
    return np.array([[np.resize(values, cases) for values in pair] for pair in (runs, passes, cost)], float)


def judged(table, method="standard", *, confidence=0.95, resamples=2000, **budget):
    rule = rule_of({"method": method, "confidence": confidence, "resamples": resamples})
    if method == "robust":  # less its allowance for unseen cases, which test_unseen_cases.py tests
        rule = replace(rule, method=replace(rule.method, ratio_intervals=SignFlip))
    return judge(draw(table, rule), **budget)


# The totals, and their reasons in order. "too_few" is of runs for the standard method, and of cases for the robust.
TABLE = {
    "cheaper": (totals(80), "measured_saving"),
    "free": (totals(80, cost=(2, 0)), "measured_saving"),
    "cheaper by a hair": (totals(80, cost=(2, 1.999999)), "measured_saving"),
    "cheaper by rounding": (totals(80, cost=(2e9, 2e9 - 1)), "cost_includes_zero"),
    "the same cost": (totals(80, cost=(2, 2)), "cost_includes_zero"),
    "cheaper by chance": (totals(80, cost=(2, [0.9, 3])), "cost_includes_zero"),
    "dearer by chance": (totals(80, cost=(2, [1, 3.1])), "cost_includes_zero"),
    "dearer by rounding": (totals(80, cost=(2e9, 2e9 + 1)), "cost_includes_zero"),
    "dearer by a hair": (totals(80, cost=(2, 2.000001)), "costs_more"),
    "dearer": (totals(80, cost=(2, 4)), "costs_more"),
    "dearer a run, cheaper a pass": (totals(80, passes=([1, 0], 1), cost=(2, 2.5)), "measured_saving"),
    "just enough": (totals(73), "measured_saving"),
    "one short": (totals(72), "too_few"),
    "few, at the same cost": (totals(20, cost=(2, 2)), "too_few cost_includes_zero"),
    "few and dearer": (totals(20, cost=(2, 4)), "costs_more too_few"),
    "a fall inside the margin": (totals(80, passes=(1, [0] * 3 + [1] * 77)), "too_few"),
    "a fall of the margin": (totals(80, passes=(1, [0] * 4 + [1] * 76)), "pass_rate_not_equal"),
    "worse and dearer": (totals(80, passes=(1, [1, 0]), cost=(2, 2)), "costs_more pass_rate_not_equal"),
    "the baseline never passes": (totals(80, passes=(0, 1)), "no_successes"),
    "the variant never passes": (totals(80, passes=(1, 0)), "no_successes pass_rate_not_equal"),
    "neither passes": (totals(80, passes=(0, 0)), "no_successes"),
    "one pass each": (totals(200, passes=[[1] + [0] * 199] * 2), "cost_includes_zero"),
    "a baseline's cost is unknown": (totals(80, cost=([np.nan] + [2] * 79, 1)), "cost_unknown"),
    "a variant's cost is unknown": (totals(80, cost=(2, [np.nan] + [1] * 79)), "cost_unknown"),
    "everything is lacking": (
        totals(2, passes=(1, 0), cost=(np.nan, 1)),
        "too_few_cases no_successes cost_unknown pass_rate_not_equal",
    ),
}


@pytest.mark.parametrize(("method", "too_few"), [("standard", "too_few_runs"), ("robust", "too_few_cases")])
@pytest.mark.parametrize(("table", "reasons"), TABLE.values(), ids=TABLE)
def test_the_reasons(table, reasons, method, too_few):
    judgement = judged(table, method)
    assert judgement.reasons() == tuple(too_few if name == "too_few" else name for name in reasons.split())
    assert judgement.is_saving == (reasons == "measured_saving")


@pytest.mark.parametrize(
    ("cases", "reason"), [(1, "too_few_cases"), (2, "too_few_cases"), (3, "measured_saving")]
)
def test_it_takes_three_cases_however_many_runs(cases, reason):
    assert judged(totals(cases, runs=(100, 100), passes=(100, 100))).reasons() == (reason,)


@pytest.mark.parametrize(
    ("name", "is_cheaper"),
    [
        ("cheaper by a hair", True),
        ("one short", True),
        ("the same cost", False),
        ("cheaper by chance", False),
        ("dearer", False),
        ("the baseline never passes", False),
    ],
)
def test_cheaper_means_a_defined_change_wholly_below_zero(name, is_cheaper):
    assert judged(TABLE[name][0]).is_cheaper == is_cheaper


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_is_judged_as_each_of_its_tables(method):
    tables = [table for table, _ in TABLE.values() if table.shape[-1] == 80]
    batch = judged(np.stack(tables), method, stopped=True, resamples=200)
    alone = [judged(table, method, stopped=True, resamples=200).reasons() for table in tables]
    assert [batch.reasons(at) for at in range(len(tables))] == alone


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "is_open"),
    [
        ("one short", True),
        ("the same cost", True),
        ("few, at the same cost", True),
        ("everything is lacking", True),
        ("cheaper", False),
        ("few and dearer", False),
        ("a fall of the margin", False),
        ("neither passes", False),
        ("a variant's cost is unknown", False),
    ],
)
def test_a_stop_is_blamed_only_for_an_inconclusive_first_reason(name, is_open, method):
    table, _ = TABLE[name]
    reasons = judged(table, method).reasons()
    expected = ("budget_ran_out", *reasons) if is_open else reasons
    assert judged(table, method, stopped=True).reasons() == expected


def test_a_variant_cut_short_loses_a_robust_saving_and_nothing_else():
    saving, dearer = (
        judged(totals(80, cost=(2, cost)), "robust", stopped=True, variant_cut_short=True) for cost in (1, 4)
    )
    assert (saving.reasons(), saving.is_saving) == (("budget_ran_out",), False)
    assert (dearer.reasons(), dearer.is_saving) == (("costs_more",), False)


@pytest.mark.parametrize(
    ("method", "cut", "reason"),
    [
        ("robust", "variant", "budget_ran_out"),
        ("robust", "baseline", "measured_saving"),
        ("standard", "variant", "measured_saving"),
        ("standard", "baseline", "measured_saving"),
    ],
)
def test_only_a_budget_cut_in_the_variant_counts_against_it(method, cut, reason):
    runs = joined(
        arm("baseline", 80, status="ok"),
        arm("variant", 80, cost=0.005, status="ok"),
        arm(cut, 1, passed=False, status="budget").assign(repeat=2),
    )
    result = sk.compare(runs, method=method)
    assert (result.stopped, result.verdict.reasons) == ("budget", (reason,))


def sign_flip_ends(passes, cost, confidence):
    """By listing every subset, from each case's pass rate and mean cost by (arm, case)."""
    (pb, pv), (cb, cv), n = passes, cost, passes.shape[1]
    rb, rv = sum(cb) / sum(pb), sum(cv) / sum(pv)
    shares = [
        rv - rb + n * ((cv[i] - rv * pv[i]) / sum(pv) - (cb[i] - rb * pb[i]) / sum(pb)) for i in range(n)
    ]
    means = sorted(
        sum(subset) / size for size in range(1, n + 1) for subset in itertools.combinations(shares, size)
    )
    k = math.floor(2**n * (1 - confidence) / 2)
    return means[k - 1], means[-k]


@pytest.mark.parametrize(("cases", "confidence"), [(6, 0.95), (7, 0.95), (8, 0.9), (9, 0.99), (10, 0.95)])
def test_the_robust_cost_interval_is_the_envelope_with_a_brute_force_sign_flip_test(cases, confidence):
    rng = np.random.default_rng(cases)
    runs = rng.integers(3, 8, (2, cases))
    passes, cost = rng.integers(1, runs + 1) / runs, rng.lognormal(0, 0.3, runs.shape) * [[3], [2]]
    robust = judged(np.stack([runs, passes * runs, cost * runs]), "robust", confidence=confidence).cost
    bootstrap = judged(np.stack([np.ones_like(runs), passes, cost]), confidence=confidence).cost
    flip, baseline = np.array(sign_flip_ends(passes, cost, confidence)), cost[0].sum() / passes[0].sum()

    def envelope(interval, low, high):
        return np.array([min(interval.low, low), max(interval.high, high)])

    expected = envelope(bootstrap.change(), *flip)
    assert np.isin(flip, expected).any(), "the bootstrap alone would give these ends"
    assert ends(robust.change()) == pytest.approx(expected)
    assert ends(robust.relative_change()) == pytest.approx(
        envelope(bootstrap.relative_change(), *np.maximum(flip / baseline, -1))
    )


@pytest.mark.parametrize(("resamples", "is_bounded"), [(198, False), (199, True)])
def test_random_sign_flips_count_the_observed_signs_as_one_more(resamples, is_bounded):
    judgement = judged(totals(80), "robust", confidence=0.99, resamples=resamples)
    assert np.isfinite(judgement.cost_change.high) == is_bounded
