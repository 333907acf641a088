"""The real bill and the pass rate decide, where the records hold them."""

import numpy as np
import pytest

import savings_kit as sk
from tests.helpers import usage

POLICY, PRICES = sk.HoldoutPolicy(fraction=0.1), {"input_price": 3, "output_price": 15}


def billed(cost, passes=1.0):
    """Shaping saves tokens. `cost` and `passes` are a shaped run's, as shares of a held-out one's."""
    runs, rng = usage(4000), np.random.default_rng(0)
    is_shaped = (runs["arm"] == "shaped").to_numpy()
    return runs.assign(
        cost=rng.lognormal(-5, 0.3, 4000) * np.where(is_shaped, cost, 1),
        passed=rng.random(4000) < 0.92 * np.where(is_shaped, passes, 1),
    )


def test_a_bill_that_rose_is_a_no_whatever_the_tokens_say(saved):
    runs = billed(1.3)
    report = sk.account(saved(runs.to_csv(index=False)), policy=POLICY, **PRICES)
    shaped, held = (runs["cost"][runs["arm"] == name] for name in ("shaped", "holdout"))
    assert report.bill.amount == pytest.approx((held.mean() - shaped.mean()) * len(shaped), rel=1e-6)
    assert (report.money.total.low > 0, report._answer()) == (True, "no")
    assert report.summary().startswith("Shaping cost $")
    assert sk.account(sk.read_usage(runs), policy=POLICY).bill.amount == pytest.approx(report.bill.amount)
    assert sk.by_tenant(runs, policy=POLICY)["acme"].bill.amount == pytest.approx(report.bill.amount)


def test_a_pass_rate_that_fell_stops_a_yes():
    assert sk.account(billed(0.7), policy=POLICY)._answer() == "yes"
    report = sk.account(billed(0.7, 0.85), policy=POLICY)
    assert (report._answer(), report.pass_rate.high < 0) == ("no", True)
    assert "but fewer runs succeeded" in report.summary()


def test_an_unknown_cost_is_not_zero():
    runs = billed(0.7)
    report = sk.account(runs.assign(cost=runs["cost"].mask(runs.index < 5)), policy=POLICY)
    assert (report.bill.amount, report._answer()) == (None, "open")
    assert sk.account(usage(600), policy=POLICY).bill is None


def test_lost_held_out_runs_are_a_doubt():
    runs = usage(4000)
    runs = runs[(runs["arm"] == "shaped") | (runs.index % 10 < 3)]
    report = sk.account(runs, policy=POLICY)
    assert (report._answer(), report.summary().startswith("In doubt")) == ("open", True)
    assert sk.account(runs, policy=POLICY, accept=["sample_ratio_mismatch"])._answer() == "yes"
