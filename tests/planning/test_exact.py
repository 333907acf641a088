import numpy as np
import pytest
from scipy.stats import binom
from statsmodels.stats.proportion import proportion_confint

import savings_kit as sk


def brute_force(runs, rate, margin, confidence=0.95):
    passes = np.arange(runs + 1)
    share, mass = passes / runs, binom.pmf(passes, runs, rate)
    low, high = proportion_confint(passes, runs, 1 - confidence, "wilson")
    end = share[:, None] - share - np.hypot((share - low)[:, None], high - share)
    return float(mass @ (end > 1e-9 - margin) @ mass)


def test_the_published_planning_values():
    assert sk.runs_needed(1.0) == 73
    assert sk.runs_needed(1.0, margin=0.2) == 16
    assert sk.power(12, pass_rate=0.92) == pytest.approx(0.0246, abs=5e-5)
    assert sk.runs_needed(0.92) == 472
    assert sk.power(475, pass_rate=0.92) >= 0.8


@pytest.mark.parametrize("rate", [0, 0.02, 0.5, 0.92, 0.999, 1])
@pytest.mark.parametrize(("margin", "confidence"), [(0.05, 0.95), (0.3, 0.8), (0.01, 0.99)])
def test_power_agrees_with_brute_force(rate, margin, confidence):
    sizes = [1, 2, 7, 30, 151, 900]
    expected = [brute_force(size, rate, margin, confidence) for size in sizes]
    assert sk.power(sizes, rate, margin=margin, confidence=confidence) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.5, 0.8, 0.97, 0.995])
@pytest.mark.parametrize(("margin", "power"), [(0.1, 0.8), (0.2, 0.5), (0.15, 0.95), (0.1, 0.1)])
def test_runs_needed_is_the_first_size_despite_the_saw_teeth(rate, margin, power):
    size = sk.runs_needed(rate, margin=margin, power=power)
    reached = sk.power(np.arange(1, size + 1), rate, margin=margin) >= power
    assert np.flatnonzero(reached).tolist() == [size - 1]


def test_a_narrow_margin():
    assert sk.runs_needed(0.5, margin=0.01) == pytest.approx(39_200, rel=0.005)


def test_a_search_that_cannot_end_says_so():
    with pytest.raises(sk.ConfigurationError, match="1,000,000 runs per arm, where the search stops"):
        sk.runs_needed(0.5, margin=0.0001)


@pytest.mark.parametrize(
    "option", [{"pass_rate": 92}, {"margin": 0}, {"power": 1}, {"confidence": 0.05}, {"margin": float("nan")}]
)
def test_a_value_out_of_range_is_refused_by_name(option):
    with pytest.raises(sk.ConfigurationError, match=f"^{next(iter(option))} must"):
        sk.runs_needed(**{"pass_rate": 0.9, **option})
