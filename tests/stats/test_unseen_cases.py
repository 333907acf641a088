import numpy as np
import pytest

import savings_kit as sk
from benchmarks import error_rates, worlds
from savings_kit.comparison.pair import rule_of
from savings_kit.stats.closed_form import Spread
from savings_kit.stats.resampling import PASSES
from tests.helpers import arm, at_most, joined


def slightly_cheaper():
    """Nine cases in ten pass in both arms. The variant costs 2% less, and 30% less in one case."""
    grade = {"passed": lambda case, _: case % 10 > 0}
    runs = joined(
        arm("baseline", 100, cost=lambda case, _: 1 + case % 5 / 10, **grade),
        arm("new", 100, cost=lambda case, _: (1 + case % 5 / 10) * (0.7 if case == 1 else 0.98), **grade),
    )
    return runs.assign(case=runs["case"].str[1:].astype(int).astype(str))


def test_robust_allows_for_a_pass_that_was_not_seen_to_be_lost():
    result = sk.compare(slightly_cheaper(), method="robust")
    change = result.change.relative_cost_per_success
    assert (result.method_version, result.verdict.reason) == (3, "cost_includes_zero")
    # The cases hardly vary, so the half width is nearly z^2 / passes.
    assert np.log((1 + change.high) / (1 + change.value)) == pytest.approx(1.96**2 / 90, rel=0.02)


def test_cost_per_run_has_no_pass_to_lose():
    assert sk.compare(slightly_cheaper()).change.relative_cost_per_run.high < 0


def test_lost_passes_do_not_fool_it():
    assert error_rates.share("saving", worlds.lost_passes(100), 100, 200, "robust") <= at_most(0.025, 200)


def test_the_closed_form_allows_for_a_lost_pass_too():
    paired = sk.compare(slightly_cheaper()).paired
    spread = Spread.of(paired.for_method(rule_of({"method": "suite"}).method), PASSES)
    assert spread.chance([100, 1000], rule_of({"method": "robust"}), 0.0) == pytest.approx([0, 1], abs=0.01)
