"""Judge every policy by the verdict of a comparison, and challenge the one that is the answer."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.challenges.rivals import rival_in
from savings_kit.comparison.compare import analyse, draw_with_progress
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settings import Settings
from savings_kit.replay.policies import Policy
from savings_kit.stats.paired import Ratio
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT
from savings_kit.stats.rule import Rule
from savings_kit.stats.verdict import judge

FIGURES = ["cost_per_run", "pass_rate", "change", "low", "high", "pass_rate_change", "pass_rate_low"]
COLUMNS = ["kind", "arm", "cap", *FIGURES, "successes_kept", "proven"]
_FOR_VIEWS = ["bill", "bill_low", "bill_high", "is_worse"]


def judged(policies: Sequence[Policy], rule: Rule) -> pd.DataFrame:
    """A row for each, by its place in `policies`. Those with as many cases share their draws."""
    batches = defaultdict(list)
    for place, policy in enumerate(policies):
        batches[policy.means.shape[-1]].append(place)
    tables = [_batch([policies[at] for at in places], rule).set_axis(places) for places in batches.values()]
    if not tables:
        return pd.DataFrame(columns=[*COLUMNS, *_FOR_VIEWS]).astype({"proven": bool, "is_worse": bool})
    return pd.concat(tables).sort_index().sort_values("change", kind="stable")


def _batch(policies: Sequence[Policy], rule: Rule) -> pd.DataFrame:
    totals = np.stack([each.means for each in policies])
    resampled = draw_with_progress(totals, rule)
    judgement, means = judge(resampled), totals.mean(axis=-1)
    change, bill = judgement.cost.relative_change(), Ratio(resampled, COST, RUNS).relative_change()
    is_whole = np.array([not each.paired.variant_was_cut_short for each in policies])
    return pd.DataFrame(
        {
            "kind": [each.kind for each in policies],
            "arm": [each.arm for each in policies],
            "cap": [each.cap for each in policies],
            "cost_per_run": means[:, COST, VARIANT],
            "pass_rate": means[:, PASSES, VARIANT],
            "change": change.value,
            "low": change.low,
            "high": change.high,
            "pass_rate_change": judgement.pass_rate.value,
            "pass_rate_low": judgement.pass_rate.low,
            "successes_kept": pd.Series(means[:, PASSES, VARIANT]) / means[:, PASSES, BASELINE],
            "proven": judgement.is_saving & is_whole,
            "bill": bill.value,
            "bill_low": bill.low,
            "bill_high": bill.high,
            "is_worse": judgement.pass_rate.high < 0,
        }
    )


def as_comparison(policy: Policy, settings: Settings) -> Comparison:
    """The runs behind a policy, with their challenges and doubts. A cascade rests on those of its two arms."""
    runs = policy.paired.runs
    if policy.kind == "cap":
        runs = _capped(runs, policy.cap, settings.variant)
    return analyse(runs, settings).result


def _capped(runs: pd.DataFrame, cap: float, arm: str) -> pd.DataFrame:
    """Other columns of money and tokens shrink with the cost, so that their challenges stay fair."""
    is_stopped = ((runs["arm"] == arm) & (runs["cost"] > cap)).fillna(False).astype(bool)
    share = (cap / runs["cost"]).where(is_stopped, 1.0)
    amounts = [name for name in runs.columns if _is_amount(name)]
    return runs.assign(
        **{name: runs[name].astype("Float64") * share for name in amounts},
        cost=runs["cost"].mask(is_stopped, cap),
        passed=runs["passed"].mask(is_stopped, False),
    )


def _is_amount(column: str) -> bool:
    rival = rival_in(column)
    return rival.is_amount if rival else column in schema.TOKEN_COLUMNS
