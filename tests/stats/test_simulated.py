"""Simulated cases and trials, from pilots whose truth is known."""

import numpy as np
import pytest

from savings_kit.comparison.pair import rule_of
from savings_kit.stats.simulation import Pilot, judge_trials, population


def pilot(cases, repeats, shared=1.0):
    """Beta(2, 1) difficulty. The arms' costs of a case differ with variance 2, and a run adds variance 4."""
    rng = np.random.default_rng(0)
    chance = rng.beta(2, 1, (2, cases, 1))
    chance = np.where(rng.random((cases, 1)) < shared, chance[0], chance)
    passed = rng.random((2, cases, repeats)) < chance
    cost = 20 + rng.normal(0, 1, chance.shape) + rng.normal(0, 2, passed.shape)
    return Pilot(passed.astype(float), cost, np.full((2, cases), repeats))


def test_the_fit_recovers_the_difficulty_and_how_often_the_arms_share_it():
    a, b, shared = pilot(3000, 8, shared=0.7).difficulty
    assert (a, b, shared.mean()) == pytest.approx((2, 1, 0.7), rel=0.1)


@pytest.mark.parametrize("repeats", [1, 3, 12])
def test_more_repeats_average_out_the_noise_between_runs_and_not_the_cases_own(repeats):
    _, _, cost = population(pilot(4000, 3), repeats, 0, 0, 0)
    assert np.var((cost[1] - cost[0]) / repeats) == pytest.approx(2 + 2 * 4 / repeats, rel=0.1)


def test_assuming_the_pilots_own_change_keeps_its_cases_as_they_were():
    passed = np.ones((2, 10, 3))
    passed[0, 0] = 0  # the baseline fails one case in ten, and the variant none
    _, passes, _ = population(Pilot(passed, np.ones_like(passed), np.full((2, 10), 3)), 3, 0, 0.1, 0)
    assert np.unique(passes, axis=1).T.tolist() == [[0, 3], [3, 3]]


def test_every_trial_is_judged_once_and_each_batch_has_its_own_resamples():
    table = np.ones((3, 2, 20))
    table[2] = np.random.default_rng(0).lognormal(size=(2, 20))
    batches = list(
        judge_trials(lambda _, count: np.stack([table] * count), 20, 390, rule_of({"method": "standard"}))
    )
    assert sum(len(batch.is_saving) for batch in batches) == 390
    assert len({batch.cost_change.high[0].round(9) for batch in batches}) == len(batches) > 2
