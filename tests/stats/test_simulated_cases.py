"""The planner's model of a pilot recovers what made the pilot, and its closed form agrees with its simulation."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from savings_kit.planning.pilot import Study
from savings_kit.stats import simulation
from savings_kit.stats.closed_form import Spread
from savings_kit.stats.methods import METHODS
from savings_kit.stats.resampling import BASELINE, COST, PASSES, RUNS, VARIANT, Rule
from savings_kit.stats.simulation import Pilot, Shape

SHAPE = Shape(concentration=1.5, shared=0.7, case=0.5, effect=0.25, run=0.35)


def pilot_of(repeats, cases=3000, is_scored=False):
    whole = simulation.made_up(SHAPE, 0.7, is_scored=is_scored)
    kept = np.s_[:, :cases, :repeats]
    return Pilot(whole.passed[kept], whole.cost[kept], np.full((2, cases), repeats), is_scored)


def rule(method, grading="pass", margin=0.1):
    return Rule(METHODS[method], margin, 0.95, 400, 0, grading).with_method(METHODS[method])


def test_the_fit_recovers_the_shape_that_made_the_pilot():
    pilot = pilot_of(6)
    assert pilot.rates == pytest.approx([0.7, 0.7], abs=0.015)
    assert astuple(simulation.shape_of(pilot)) == pytest.approx(astuple(SHAPE), rel=0.1)
    assert pilot.within_cases[1] == pytest.approx(0, abs=0.03)


def test_the_fit_sees_that_failures_cost_more():
    pilot = pilot_of(4, 500)
    assert replace(pilot, cost=2 - pilot.passed).within_cases[1] == pytest.approx(-1)


def test_with_single_runs_all_that_the_arms_differ_by_is_noise():
    cost = np.array([[1.0, 3.0, 4.0], [3.0, 1.0, 4.0]])[..., None]
    scores = np.array([[0.2, 0.5, 0.8], [0.4, 0.5, 0.6]])[..., None]
    pilot = Pilot(scores, cost, np.ones((2, 3), int), is_scored=True)
    assert pilot.within_cases[0] == pytest.approx([1 / 3] * 3)
    assert pilot.score_noise == pytest.approx((np.var([0.2, 0, -0.2]) / 4, 0.5))


def test_the_noise_of_scores_is_recovered():
    pilot = pilot_of(4, is_scored=True)
    assert pilot.score_noise == pytest.approx((0.065**2, 1), rel=0.05)
    effects = np.random.default_rng(0).normal(
        0, 0.065 / 2, (2, 3000, 1)
    )  # as large as the noise in a mean of 4
    assert replace(pilot, passed=pilot.passed + effects).score_noise[1] == pytest.approx(0.5, abs=0.03)


def test_another_pass_rate_keeps_the_costs_and_the_likeness_of_the_cases():
    pilot = pilot_of(6)
    other = simulation.at_pass_rate(pilot, 0.4)
    assert other.rates == pytest.approx([0.4, 0.4], abs=0.015)
    assert other.costs == pytest.approx(pilot.costs)
    assert astuple(simulation.shape_of(other)) == pytest.approx(astuple(SHAPE), rel=0.15)


@pytest.mark.parametrize("is_scored", [False, True])
@pytest.mark.parametrize(("ran", "planned"), [(8, 3), (3, 8)])
def test_simulated_repeats_vary_as_real_ones_do(ran, planned, is_scored):
    pilot, real = pilot_of(ran, is_scored=is_scored), pilot_of(planned, is_scored=is_scored)
    per = RUNS if is_scored else PASSES
    totals = simulation.with_spread(simulation.population(pilot, planned, 0.0, 0.0, seed=1, size=6000), pilot)
    runs = np.stack([np.ones_like(real.cost), real.passed, real.cost])
    simulated, expected = Spread.of(totals, per), Spread.of(simulation.summed(runs), per)
    for name in ("rate", "between", "within", "cost_between", "cost_within", "unseen"):
        assert getattr(simulated, name) == pytest.approx(getattr(expected, name), rel=0.1), name


@pytest.mark.parametrize("is_scored", [False, True])
@pytest.mark.parametrize("change", [-0.04, 0.03])
def test_the_simulated_cases_have_the_assumed_truth(change, is_scored):
    totals = simulation.population(pilot_of(3, 200, is_scored), 3, 0.25, change, seed=1, size=2000).sum(
        axis=-1
    )
    rates, each = totals[PASSES] / totals[RUNS], totals[COST] / totals[RUNS if is_scored else PASSES]
    assert rates[VARIANT] - rates[BASELINE] == pytest.approx(change, abs=1e-4)
    assert each[VARIANT] / each[BASELINE] == pytest.approx(0.75)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("saving", "margin"), [(0.9, 0.1), (0.17, 0.9)])  # quality decides; cost decides
def test_the_closed_form_is_near_the_simulation(method, saving, margin):
    study = Study(pilot_of(3), rule(method, margin=margin), saving=saving)
    simulated = study.run(110, 3, 600).found.mean()
    assert 0.3 < simulated < 0.9
    assert study.rough_chance(110, 3) == pytest.approx(simulated, abs=0.06)


def test_resamples_of_a_pilot_vary_as_other_pilots_do():
    whole = pilot_of(3)
    totals = simulation.summed(np.stack([np.ones_like(whole.cost), whole.passed, whole.cost]))
    resampled = Spread.of(totals, PASSES).resampled(totals, PASSES, period=3000, cases=50, seed=0)
    rng = np.random.default_rng(0)
    others = [Spread.of(totals[..., rng.integers(3000, size=50)], PASSES) for _ in range(300)]
    for name in ("between", "within", "cost_between"):
        expected = np.quantile([getattr(each, name) for each in others], [0.1, 0.5, 0.9])
        assert np.quantile(getattr(resampled, name), [0.1, 0.5, 0.9]) == pytest.approx(expected, rel=0.12), (
            name
        )
    assert np.std(resampled.with_unsure_saving(0.2).log_ratio) == pytest.approx(0.2, rel=0.01)


def test_a_pilots_cases_weigh_alike_however_often_they_ran():
    cost = np.array([[[1.0, 3.0], [6.0, 0.0]]] * 2)
    pilot = Pilot(np.array([[[1.0, 0.0], [1.0, 0.0]]] * 2), cost, np.array([[2, 1]] * 2))
    assert (pilot.costs, pilot.rates) == (pytest.approx([4, 4]), pytest.approx([0.75, 0.75]))


def test_simulated_failures_cost_more_where_the_pilots_do():
    pilot = pilot_of(4)
    pilot = replace(pilot, cost=2 - pilot.passed)
    totals = simulation.with_spread(simulation.population(pilot, 4, 0.0, 0.0, seed=1, size=6000), pilot)
    real = simulation.summed(np.stack([np.ones_like(pilot.cost), pilot.passed, pilot.cost]))
    assert Spread.of(totals, PASSES).cost_within == pytest.approx(
        Spread.of(real, PASSES).cost_within, rel=0.15
    )
