"""The policies that runs can be replayed under, each as its totals beside the baseline's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from savings_kit.comparison.settings import Settings
from savings_kit.comparison.totals import Paired, pair
from savings_kit.stats.arrays import Floats
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT

_ROUND_NUMBERS = (1, 1.5, 2, 3, 5, 7)
_LOWEST_CAP = 0.2  # as a quantile of the baseline's costs


@dataclass(frozen=True)
class Checker:
    """What decides in production whether the cheap arm's answer stands."""

    false_accepts: float
    false_rejects: float
    cost: float

    def cascade(self, cost: Floats, passes: Floats) -> tuple[Floats, Floats]:
        """The cost and the pass rate, from each arm's mean cost and pass rate."""
        kept = passes[VARIANT] * (1 - self.false_rejects)
        again = 1 - kept - (1 - passes[VARIANT]) * self.false_accepts
        return cost[VARIANT] + self.cost + again * cost[BASELINE], kept + again * passes[BASELINE]


@dataclass(frozen=True, eq=False)
class Policy:
    kind: str
    settings: Settings  # whose variant is the arm that it uses, or for a cap the baseline's copy
    paired: Paired  # the runs that it rests on
    means: Floats  # (quantity, arm, case), with one run a case
    cap: float = math.nan

    @property
    def arm(self) -> str:
        return self.settings.baseline if self.kind == "cap" else self.settings.variant


def case_means(paired: Paired) -> Floats:
    means: Floats = paired.totals[[RUNS, PASSES, COST]] / paired.totals[RUNS]
    return means


def beside_itself(runs: pd.DataFrame, settings: Settings) -> Paired:
    """The baseline's runs as both arms, so that the runs which count are those of any comparison."""
    own = runs[runs["arm"] == settings.baseline]
    both = own.iloc[np.tile(np.arange(len(own)), 2)].reset_index(drop=True)
    return pair(both.assign(arm=np.repeat([settings.baseline, settings.variant], len(own))), settings)


def round_caps(costs: Floats) -> list[float]:
    paid = costs[costs > 0]
    if not len(paid):
        return []
    lowest, dearest = max(np.quantile(costs, _LOWEST_CAP), paid.min()), paid.max()
    powers = range(math.floor(math.log10(lowest)), math.floor(math.log10(dearest)) + 1)
    every = [float(f"{number}e{power}") for power in powers for number in _ROUND_NUMBERS]
    return [cap for cap in every if lowest <= cap < dearest]


def caps(own: Paired, settings: Settings) -> Iterator[Policy]:
    is_copy = own.arm[own.rows] == VARIANT
    cost, passed = own.by_run[COST, is_copy], own.by_run[PASSES, is_copy]
    case, runs = own.cells[is_copy] - len(own.cases), own.totals[RUNS, VARIANT]
    for cap in round_caps(cost):
        means = case_means(own)
        means[COST, VARIANT] = np.bincount(case, np.minimum(cost, cap)) / runs
        means[PASSES, VARIANT] = np.bincount(case, passed * (cost <= cap)) / runs
        yield Policy("cap", settings, own, means, cap)


def with_arm(paired: Paired, settings: Settings, checker: Checker | None) -> Iterator[Policy]:
    switch = Policy("switch", settings, paired, case_means(paired))
    yield switch
    cost = switch.means[COST].sum(axis=-1)
    if checker and cost[VARIANT] < cost[BASELINE]:
        means = switch.means.copy()
        means[COST, VARIANT], means[PASSES, VARIANT] = checker.cascade(means[COST], means[PASSES])
        yield replace(switch, kind="cascade", means=means)
