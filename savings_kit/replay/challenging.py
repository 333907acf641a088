"""Set a policy against the challenges of a comparison."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from savings_kit.challenges.challenge import Challenge, Sums, moved
from savings_kit.challenges.trials import Shown, Statistic, Trial, try_all
from savings_kit.comparison import findings
from savings_kit.comparison.challenges import PairedChallenges
from savings_kit.findings import Finding, doubts_among
from savings_kit.replay import policies
from savings_kit.replay.policies import Checker, Policy
from savings_kit.results import estimate
from savings_kit.stats.resampled import BASELINE, COST, PASSES, VARIANT

_RECOUNT_MONEY = ("other_cost", "usage_unaccounted")


@dataclass(frozen=True, eq=False)
class Challenged:
    policy: Policy
    row: "pd.Series[Any]"  # its figures
    trials: tuple[Trial, ...]
    findings: tuple[Finding, ...]

    @property
    def doubts(self) -> tuple[Finding, ...]:
        return doubts_among(self.findings)


def challenged(policy: Policy, row: "pd.Series[Any]") -> Challenged:
    settings = policy.settings
    paired = policies.capped(policy) if policy.kind == "cap" else policy.paired
    of_runs = PairedChallenges(paired, settings)
    name, sums, challenges = settings.variant, of_runs.own, list(of_runs)
    if policy.kind == "cap":
        challenges = list(_of_cap(policy, sums, challenges))
    if policy.checker:
        name, sums = "the cascade", _of_cascade(policy, policy.checker, of_runs.own, of_runs.own)
        challenges = [
            replace(each, sums=_of_cascade(policy, policy.checker, of_runs.own, each.sums))
            for each in challenges
        ]
    cost = Statistic(
        estimate(row["change"], row["low"], row["high"]), per_success=True, unit=" for each success"
    )
    quality = estimate(row["pass_rate_change"], row["pass_rate_low"], row["pass_rate_high"])
    trials = try_all(Shown((settings.baseline, name), sums, cost, quality), challenges)
    return Challenged(policy, row, trials, findings.gathered(paired, settings, trials))


def _of_cap(policy: Policy, own: Sums, challenges: list[Challenge]) -> Iterator[Challenge]:
    """A cap is an amount of money. So if runs really cost twice what was read, it stops them at half the cap."""
    for each in challenges:
        scale = each.sums["cost"][BASELINE] / own["cost"][BASELINE]
        if each.code in _RECOUNT_MONEY and scale > 0:
            step = (policies.means_at(policy.cap / scale, policy.paired) - policy.means).sum(axis=-1)
            yield replace(each, sums=moved(each.sums, cost=step[COST] * scale, passes=step[PASSES]))
        elif each.code != "cache_decides":  # the two arms are the same runs, on the same cache
            yield each


def _of_cascade(policy: Policy, checker: Checker, own: Sums, other: Sums) -> Sums:
    """The cascade's own means, moved by what the `other` sums of its two arms would do to it."""
    before, after = (
        np.array(checker.cascade(each["cost"] / each["runs"], each["passes"] / each["runs"]))
        for each in (own, other)
    )
    cost, passes = policy.means[[COST, PASSES], VARIANT].mean(axis=-1) + after - before
    runs = other["runs"]
    return {
        "runs": runs,
        "cost": np.array([other["cost"][BASELINE], cost * runs[VARIANT]]),
        "passes": np.array([other["passes"][BASELINE], passes * runs[VARIANT]]),
    }
