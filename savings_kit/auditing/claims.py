"""The statistics that savings are quoted in, and a claim beside the one that it is about."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from savings_kit import progress
from savings_kit.auditing.result import Claim
from savings_kit.comparison.compare import Analysis, draw_with_progress
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.stats.arrays import ROUNDING, Floats
from savings_kit.stats.methods import STANDARD
from savings_kit.stats.paired import Ratio, mean_difference
from savings_kit.stats.resampled import COST, PASSES, RUNS
from savings_kit.stats.rule import Rule

NAMES = {
    "cost_per_success": "cost per success",
    "total_cost": "total cost",
    "geometric_mean": "the geometric mean of the cases' cost ratios",
    "tokens": "tokens",
}
ALL, SUBSET, WITHOUT_EXCLUDED = "all", "subset", "without_excluded"
HALF_A_POINT = 0.005 + ROUNDING

Changes = Mapping[str, tuple[Estimate, int]]  # by statistic: the relative change, and the cases behind it


def changes(analysis: Analysis) -> Changes:
    """Totals are taken per run, so that an arm which ran less often does not look cheaper for it."""
    result, paired, rule, tokens = analysis.result, analysis.paired, analysis.settings.rule, UNDEFINED
    if result.cases and "all" in paired.token_rows:
        resampled = draw_with_progress(
            paired.for_method(rule.method, (RUNS, PASSES, paired.token_rows["all"])), rule
        )
        tokens = estimate(*Ratio(resampled, COST, RUNS).relative_change())
    return {
        "cost_per_success": (result.change.relative_cost_per_success, result.cases),
        "total_cost": (result.change.relative_cost_per_run, result.cases),
        "geometric_mean": _geometric_mean(paired.totals, rule),
        "tokens": (tokens, result.cases),
    }


def _geometric_mean(totals: Floats, rule: Rule) -> tuple[Estimate, int]:
    """Over the cases that cost something on both arms, since no other has a ratio with a logarithm."""
    per_run = totals[COST] / totals[RUNS]
    usable = per_run[:, (per_run > 0).all(axis=0)]
    if np.isnan(per_run).any() or not usable.size:
        return UNDEFINED, usable.shape[1]
    if (
        rule.method.needs_moments or rule.grading == "score"
    ):  # a mean over cases has no noise between runs to go by
        rule = replace(rule, method=STANDARD, grading="pass")
    with progress.bar("Resampling", rule.total_draws, "draws") as bar, np.errstate(over="ignore"):
        return estimate(*np.expm1(mean_difference(np.log(usable), rule, bar.update))), usable.shape[1]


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
