import numpy as np
import pytest

import savings_kit as sk
from benchmarks import error_rates, worlds
from savings_kit.comparison.settings import rule_of
from savings_kit.stats.closed_form import Spread
from savings_kit.stats.resampled import PASSES
from tests.helpers import arm, at_most, ends, joined


def slightly_cheaper():
    """Nine cases in ten pass in both arms. The variant costs 2% less, and 30% less in one case."""
    grade = {"passed": lambda case, _: case % 10 > 0}
    runs = joined(
        arm("baseline", 100, cost=lambda case, _: 1 + case % 5 / 10, **grade),
        arm("new", 100, cost=lambda case, _: (1 + case % 5 / 10) * (0.7 if case == 1 else 0.98), **grade),
    )
    return runs.assign(case=runs["case"].str[1:].astype(int).astype(str))


@pytest.mark.parametrize(
    ("version", "released"),
    [
        (1, (-0.027824043829561114, -0.018972859744990165)),
        (2, (-0.030572278847825762, -0.014494943495490631)),
    ],
)
def test_earlier_versions_give_what_their_release_gave(version, released):
    result = sk.compare(slightly_cheaper(), method="robust", method_version=version)
    assert ends(result.change.relative_cost_per_success) == pytest.approx(released, rel=1e-12)
    assert result.verdict.is_saving


def test_version_3_allows_for_a_pass_that_was_not_seen_to_be_lost():
    result = sk.compare(slightly_cheaper(), method="robust")
    change = result.change.relative_cost_per_success
    assert (result.method_version, result.verdict.reason) == (3, "cost_includes_zero")
    # The cases hardly vary, so the half width is nearly z^2 / passes.
    assert np.log((1 + change.high) / (1 + change.value)) == pytest.approx(1.96**2 / 90, rel=0.02)


def test_cost_per_run_has_no_pass_to_lose():
    second, third = (sk.compare(slightly_cheaper(), method="robust", method_version=each) for each in (2, 3))
    assert second.change.relative_cost_per_run == third.change.relative_cost_per_run


def test_lost_passes_fool_version_2_and_not_version_3():
    second, third = (
        error_rates.share("saving", worlds.lost_passes(100), 100, 200, each)
        for each in ("robust 2", "robust 3")
    )
    assert second > 0.25
    assert third <= at_most(0.025, 200)


@pytest.mark.parametrize(("version", "chance"), [(2, 1), (3, 0)])
def test_the_closed_form_follows_the_version(version, chance):
    paired = sk.compare(slightly_cheaper())._facts.paired
    spread = Spread.of(paired.for_method(rule_of({"method": "suite"}).method), PASSES)
    rule = rule_of({"method": "robust", "method_version": version})
    assert spread.chance(100, rule, 0.0) == pytest.approx(chance, abs=0.01)
