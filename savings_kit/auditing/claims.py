"""The statistics that savings are quoted in, and a claim beside the one that it is about."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.auditing.result import Claim
from savings_kit.comparison.compare import draw_with_progress
from savings_kit.comparison.result import Comparison
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.stats.arrays import ROUNDING, Floats
from savings_kit.stats.paired import Ratio
from savings_kit.stats.sums import COST, RUNS, VARIANT, Rule

Statistic = Literal["cost_per_success", "total_cost", "geometric_mean", "tokens"]
NAMES = {
    "cost_per_success": "cost per success",
    "total_cost": "total cost",
    "geometric_mean": "the geometric mean of the cases' cost ratios",
    "tokens": "tokens",
}
ALL, SUBSET, WITHOUT_EXCLUDED = "all", "subset", "without_excluded"
HALF_A_POINT = 0.005 + ROUNDING

Changes = Mapping[str, tuple[Estimate, int]]  # by statistic: the relative change, and the cases behind it


def changes(result: Comparison, rule: Rule) -> Changes:
    """Totals are taken per run, so that an arm which ran less often does not look cheaper for it."""
    paired, tokens = result._paired, UNDEFINED
    if result.cases and "all" in paired.token_rows:
        sums = draw_with_progress(paired.totals[[*range(COST), paired.token_rows["all"]]], rule)
        tokens = estimate(*Ratio(sums, COST, RUNS).relative_change())
    return {
        "cost_per_success": (result.change.relative_cost_per_success, result.cases),
        "total_cost": (result.change.relative_cost_per_run, result.cases),
        "geometric_mean": _geometric_mean(paired.totals, rule),
        "tokens": (tokens, result.cases),
    }


def counted_tokens(result: Comparison) -> list[str]:
    """The kinds of token that the `tokens` statistic adds up: those known for every run."""
    rows, totals = result._paired.token_rows, result._paired.totals
    return [kind for kind in schema.TOKEN_KINDS if kind in rows and not np.isnan(totals[rows[kind]]).any()]


def _geometric_mean(totals: Floats, rule: Rule) -> tuple[Estimate, int]:
    """Over the cases that cost something on both arms, since no other has a ratio with a logarithm."""
    per_run = totals[COST] / totals[RUNS]
    usable = per_run[:, (per_run > 0).all(axis=0)]
    if np.isnan(per_run).any() or not usable.size:
        return UNDEFINED, usable.shape[1]
    logs = np.ones((COST + 1, *usable.shape))
    logs[COST, VARIANT] += np.log(usable[VARIANT] / usable[1 - VARIANT])
    with np.errstate(over="ignore"):
        return estimate(*np.expm1(Ratio(draw_with_progress(logs, rule)).change())), usable.shape[1]


def table(scopes: Mapping[str, Changes]) -> pd.DataFrame:
    rows = [
        (statistic, scope, cases, change.value, change.low, change.high)
        for scope, every in scopes.items()
        for statistic, (change, cases) in every.items()
    ]
    frame = pd.DataFrame(rows, columns=["statistic", "scope", "cases", "value", "low", "high"])
    return frame.astype(dict.fromkeys(["value", "low", "high"], float))


def judge_claim(saving: float, statistic: str | None, scope: str, every: Changes) -> Claim:
    if statistic is None:
        known = {name: -value for name in list(NAMES)[:2] if (value := every[name][0].value) is not None}
        matched = [name for name in known if abs(known[name] - saving) <= HALF_A_POINT]
        statistic = matched[0] if matched else min(known, key=known.__getitem__, default="cost_per_success")
    change = every[statistic][0]
    if change.value is None or change.low is None or change.high is None:
        return Claim(saving, statistic, scope, change, False, False)
    inside = change.low - ROUNDING <= -saving <= change.high + ROUNDING
    return Claim(saving, statistic, scope, change, saving + change.value > HALF_A_POINT, inside)
