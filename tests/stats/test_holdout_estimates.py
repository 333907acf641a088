"""A holdout's figures, against plain implementations of their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import savings_kit as sk
from tests.helpers import codes, ends, joined

POLICY = sk.HoldoutPolicy(fraction=0.1)
Z = stats.norm.ppf(0.975)


def traffic(shaped, held, tenant="acme", scale=1):
    rng, is_shaped = np.random.default_rng([shaped, held]), np.arange(shaped + held) < shaped
    return pd.DataFrame(
        {
            "run_id": [f"{tenant}-{n}" for n in range(shaped + held)],
            "tenant": tenant,
            "arm": np.where(is_shaped, "shaped", "holdout"),
            "input_tokens_before": 1000,
            "input_tokens_after": 1000 - is_shaped * rng.integers(100, 500, shaped + held),
            "output_tokens": (scale * rng.lognormal(5, 0.8, shaped + held)).astype(int),
        }
    )


def by_arm(runs, values):
    return values[runs.arm == "shaped"], values[runs.arm == "holdout"]


def robust_interval(runs, z=Z):
    """One stratum's value and ends: the envelope of the unpooled interval and the one on the log scale."""
    shaped, held = by_arm(runs, runs.output_tokens)
    signs = np.array([-1, 1])
    value = held.mean() - shaped.mean()
    plain = value + signs * z * np.hypot(shaped.sem(), held.sem())
    error = stats.variation(shaped, ddof=1) * np.sqrt(1 / len(shaped) + 1 / len(held))
    logged = held.mean() * np.exp(signs * z * error) - shaped.mean()
    return len(shaped) * np.array([value, min(plain[0], logged[0]), max(plain[1], logged[1])])


@pytest.mark.parametrize(("shaped", "held"), [(300, 31), (201, 40), (150, 75)])
def test_the_robust_interval_is_the_envelope_with_the_log_scale(shaped, held):
    runs = traffic(shaped, held)
    output = sk.account(runs, policy=POLICY, method="robust").output
    assert (output.tokens, *ends(output)) == pytest.approx(robust_interval(runs))


def test_small_tenants_form_one_stratum_and_the_strata_add_in_quadrature():
    large, small = (
        [traffic(200, 30, "a"), traffic(300, 45, "b", 3)],
        [traffic(90, 29, "c", 2), traffic(40, 3, "d")],
    )
    parts = np.array([robust_interval(runs) for runs in (*large, joined(*small))])
    value, (below, above) = parts[:, 0].sum(), np.linalg.norm(parts[:, 1:] - parts[:, :1], axis=0)
    output = sk.account(joined(*large, *small), policy=POLICY, method="robust").output
    assert (output.tokens, *ends(output)) == pytest.approx((value, value - below, value + above))


@pytest.mark.parametrize("confidence", [0.9, 0.95])
def test_the_sequential_boundary_is_the_normal_mixture_that_is_narrowest_at_500_runs(confidence):
    def boundary(runs, prior):
        return np.sqrt((runs + prior) / runs * np.log((runs + prior) / prior / (1 - confidence) ** 2))

    prior = optimize.minimize_scalar(lambda prior: boundary(500, prior), bounds=(1, 500)).x
    runs = traffic(400, 50)
    output = sk.account(runs, policy=POLICY, sequential=True, confidence=confidence).output
    assert ends(output) == pytest.approx(robust_interval(runs, boundary(50, prior))[1:], rel=1e-5)


def test_forgone_input_is_a_prediction_from_the_shaped_runs():
    runs = traffic(301, 40)
    saved, _ = by_arm(runs, runs.input_tokens_before - runs.input_tokens_after)
    expected = stats.norm.interval(0.95, 40 * saved.mean(), 40 * saved.std() * np.sqrt(1 / 301 + 1 / 40))
    assert ends(sk.account(runs, policy=POLICY).forgone_input) == pytest.approx(expected)


def test_the_sized_traffic_is_the_first_with_80_percent_power_on_the_log_scale():
    runs, sizes = traffic(400, 50), np.arange(1, 20_000)
    variation = stats.variation(by_arm(runs, runs.output_tokens)[0], ddof=1)
    error = variation * np.sqrt(1 / (0.1 * sizes) + 1 / (0.9 * sizes))
    power = stats.norm.cdf(-np.log(0.85) / error - Z)
    assert sk.account(runs, policy=POLICY, detect=0.15).sizing.runs == sizes[power >= 0.8][0]


@pytest.mark.parametrize(("held", "warns"), [(13, True), (14, False), (48, False), (49, True)])
def test_a_lopsided_holdout_is_found_by_the_exact_binomial_test(held, warns):
    tails = stats.binom.cdf(held, 295, 0.1), stats.binom.sf(held - 1, 295, 0.1)
    assert (2 * min(tails) < 0.001) == warns
    assert ("sample_ratio_mismatch" in codes(sk.account(traffic(295 - held, held), policy=POLICY))) == warns


@pytest.mark.parametrize(("held", "warns"), [(42, False), (43, True)])
def test_uneven_tenants_are_found_by_the_chi_square_test_with_tiny_ones_pooled(held, warns):
    counts = [(200, 20), (180, 20), (170, held), (20, 0), (25, 3)]
    assert (stats.chi2_contingency([*counts[:3], (45, 3)]).pvalue < 0.001) == warns
    runs = joined(*(traffic(*count, f"t{n}") for n, count in enumerate(counts))).assign(output_tokens=100)
    assert ("tenant_imbalance" in codes(sk.account(runs, policy=POLICY))) == warns


def test_the_default_takes_out_what_the_size_of_the_prompt_predicts():
    runs = traffic(900, 80)
    sizes = np.random.default_rng(0).lognormal(7, 1, len(runs)).astype(int)
    runs = runs.assign(
        input_tokens_before=sizes,
        input_tokens_after=sizes,
        output_tokens=runs.output_tokens // 9 + sizes // 4,
    )
    bins = np.floor(4 * np.log2(runs.input_tokens_before))
    shaped, held = by_arm(runs, runs.output_tokens)
    known = shaped.groupby(bins).agg(["mean", "size"]).query("size >= 10")["mean"]
    expected, scale = bins.map(known).fillna(shaped.mean()), held.mean() / shaped.mean()
    adjusted = held.mean() - scale * np.diff([each.mean() for each in by_arm(runs, expected)])[0]
    signs, errors = (
        np.array([-1, 1]),
        [each.sem() for each in by_arm(runs, runs.output_tokens - scale * expected)],
    )
    plain = adjusted + signs * Z * np.hypot(*errors)
    variation = (shaped - expected).std() / shaped.mean()
    logged = adjusted * np.exp(signs * Z * variation * np.sqrt(1 / 900 + 1 / 80))
    wanted = 900 * (np.array([adjusted, min(plain[0], logged[0]), max(plain[1], logged[1])]) - shaped.mean())
    report, standard = sk.account(runs, policy=POLICY), sk.account(runs, policy=POLICY, method="standard")
    assert (report.output.tokens, *ends(report.output)) == pytest.approx(wanted)
    assert (report.method, report.method_version, report.published_output) == ("robust", 2, standard.output)
    assert report.sizing.runs < standard.sizing.runs
    with pytest.raises(sk.ConfigurationError, match="Unknown option 'method_version'"):
        sk.account(runs, policy=POLICY, method_version=2)
