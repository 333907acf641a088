"""The policies that runs can be replayed under, each as its totals beside the baseline's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from savings_kit import schema, wording
from savings_kit.challenges.rivals import Kind, rival_in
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
    checker: Checker | None = None  # of a cascade

    @property
    def arm(self) -> str:
        return self.settings.baseline if self.kind == "cap" else self.settings.variant

    @property
    def name(self) -> str:
        if self.kind == "cap":
            return f"Stop any run at {wording.chosen_money(self.cap, self.paired.currency)}"
        if self.kind == "switch":
            return f"Switch to {wording.short(self.arm)}"
        return f"Try {wording.short(self.arm)} first, then {wording.short(self.settings.baseline)}"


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
    for cap in round_caps(own.by_run[COST, own.arm[own.rows] == BASELINE]):
        yield Policy("cap", settings, own, means_at(cap, own), cap)


def means_at(cap: float, own: Paired) -> Floats:
    is_copy = own.arm[own.rows] == VARIANT
    cost, passed = own.by_run[COST, is_copy], own.by_run[PASSES, is_copy]
    case, runs = own.cells[is_copy] - len(own.cases), own.totals[RUNS, VARIANT]
    means = case_means(own)
    means[COST, VARIANT] = np.bincount(case, np.minimum(cost, cap)) / runs
    means[PASSES, VARIANT] = np.bincount(case, passed * (cost <= cap)) / runs
    return means


def capped(policy: Policy) -> Paired:
    """The runs of a cap. Other columns of money and tokens shrink with the cost, so that their challenges stay fair."""
    runs, cap = policy.paired.runs, policy.cap
    is_stopped = (policy.paired.arm == VARIANT) & (policy.paired.cost > cap)
    share = (cap / runs["cost"]).where(is_stopped, 1.0)
    amounts = [name for name in runs.columns if _is_amount(name)]
    stopped = runs.assign(
        **{name: runs[name].astype("Float64") * share for name in amounts},
        **{name: runs[name].mask(is_stopped, 0.0) for name in runs.columns if _is_turned_grade(name)},
        cost=runs["cost"].mask(is_stopped, cap),
        passed=runs["passed"].mask(is_stopped, False),
    )
    return pair(stopped, policy.settings)


def _is_amount(column: str) -> bool:
    rival = rival_in(column)
    return rival.is_amount if rival else column in schema.TOKEN_COLUMNS


def _is_turned_grade(column: str) -> bool:
    rival = rival_in(column)
    return rival is not None and rival.kind is Kind.TURNED


def with_arm(paired: Paired, settings: Settings, checker: Checker | None) -> Iterator[Policy]:
    switch = Policy("switch", settings, paired, case_means(paired))
    yield switch
    cost = switch.means[COST].sum(axis=-1)
    if checker and cost[VARIANT] < cost[BASELINE]:
        means = switch.means.copy()
        means[COST, VARIANT], means[PASSES, VARIANT] = checker.cascade(means[COST], means[PASSES])
        yield replace(switch, kind="cascade", means=means, checker=checker)
