"""A comparison's figures, against plain implementations of their definitions."""

import itertools

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import savings_kit as sk
from tests.helpers import arm, ends, joined

Z = norm.ppf(0.975)


def runs_with(passes, repeats, cost=None):
    """Runs from each case's passes and cost of a run, by (arm, case)."""
    cost = np.ones(np.shape(passes)) if cost is None else cost
    return joined(
        *(
            arm(
                name,
                len(p),
                repeats,
                passed=lambda case, run, p=p: run < p[case],
                cost=lambda case, _, c=c: c[case],
            )
            for name, p, c in zip(("baseline", "variant"), passes, cost, strict=True)
        )
    )


def test_the_bootstrap_ends_are_the_quantiles_of_every_possible_resample():
    passes = np.array([[36, 10, 30, 21, 39], [12, 38, 33, 9, 25]])
    cost = np.array([[3, 5, 2, 7, 4], [2, 4.5, 1, 3, 3.5]])
    every = list(itertools.product(range(5), repeat=5))
    rates = passes[:, every].mean(axis=-1) / 40
    before, after = cost[:, every].mean(axis=-1) / rates
    change = sk.compare(runs_with(passes, 40, cost), resamples=100_000, method="standard").change
    for ours, draws in (
        (change.pass_rate, rates[1] - rates[0]),  # the cases differ so much that Newcombe's lies within it
        (change.cost_per_success, after - before),
        (change.relative_cost_per_success, after / before - 1),
    ):
        assert np.quantile(draws, 0.022) - 1e-9 <= ours.low <= np.quantile(draws, 0.028) + 1e-9
        assert np.quantile(draws, 0.972) - 1e-9 <= ours.high <= np.quantile(draws, 0.978) + 1e-9


@pytest.mark.parametrize("variant", [[4, 1, 2, 0, 3, 4], [1, 0, 0, 2, 1, 0]])
def test_the_robust_pass_rate_interval_inverts_the_score_test_on_cases(variant):
    passes = np.tile([[1, 3, 2, 1, 4, 2], variant], 3)
    differences = (passes[1] - passes[0]) / 4

    def low_end(d):
        def excess(null):
            share = (d.mean() - null) / (1 + d.mean())
            return len(d) * (d.mean() - null) ** 2 - Z**2 * ((1 - share) * (d**2).mean() + share - null**2)

        return brentq(excess, -1, d.mean())

    ours = sk.compare(runs_with(passes, 4), method="robust").change.pass_rate
    assert (ours.value, *ends(ours)) == pytest.approx(
        (differences.mean(), low_end(differences), -low_end(-differences))
    )


def test_five_cases_leave_the_robust_cost_unbounded_but_no_fall_passes_100_percent():
    change = sk.compare(joined(arm("baseline", 5), arm("new", 5, cost=0.005)), method="robust").change
    assert ends(change.cost_per_success) == (-np.inf, np.inf)
    assert ends(change.relative_cost_per_success) == (-1, np.inf)


def test_a_resample_with_no_pass_is_unbounded_even_if_it_cost_nothing():
    result = sk.compare(
        runs_with([[1, 1, 1, 1], [1, 0, 0, 0]], 1, [[3, 3, 3, 3], [1, 0, 0, 0]]), method="standard"
    )
    assert ends(result.variant.cost_per_success) == (1, np.inf)
    assert ends(result.change.cost_per_success) == (-2, np.inf)


def test_the_runs_needed_are_those_for_the_baselines_pass_rate():
    verdict = sk.compare(runs_with([[1] * 23 + [0] * 2, [1] * 25], 1), method="standard").verdict
    assert verdict.runs_needed == 472  # at 92%


@pytest.mark.parametrize(("broken", "confidence", "margin"), [(2, 0.95, 0.05), (5, 0.9, 0.1)])
def test_the_cases_needed_are_the_first_whose_score_test_has_the_power(broken, confidence, margin):
    passes = [[0] * broken + [2] * (30 - broken), [2] * (30 - broken) + [0] * broken]
    square, cases = 2 * broken / 30, np.arange(1, 2000)
    at_margin = (1 - margin) * square + margin - margin**2
    power = norm.cdf((margin * cases**0.5 - norm.ppf(0.5 + confidence / 2) * at_margin**0.5) / square**0.5)
    result = sk.compare(runs_with(passes, 2), method="robust", confidence=confidence, margin=margin)
    assert result.verdict.cases_needed == cases[power >= 0.8][0]


@pytest.mark.parametrize("cases", [200, 201])
@pytest.mark.parametrize(("method", "size"), [("standard", "runs_needed"), ("robust", "cases_needed")])
def test_an_open_answer_asks_for_more_than_it_had(method, size, cases):
    runs = runs_with([[1] * cases, [0] * 38 + [1] * (cases - 38)], 1)
    assert getattr(sk.compare(runs, method=method, margin=0.2).verdict, size) == cases + 1


@pytest.mark.parametrize(("method", "version"), [("standard", 1), ("robust", 3)])
def test_a_result_names_the_version_of_these_definitions(method, version):
    assert sk.compare(runs_with([[1] * 6] * 2, 1), method=method).method_version == version
