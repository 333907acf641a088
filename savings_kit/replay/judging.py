"""Judge every policy by the verdict of a comparison."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from savings_kit.comparison.compare import draw_with_progress
from savings_kit.replay.policies import Policy
from savings_kit.stats.paired import Ratio
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT
from savings_kit.stats.rule import Rule
from savings_kit.stats.verdict import judge

FIGURES = ["cost_per_run", "pass_rate", "change", "low", "high", "pass_rate_change", "pass_rate_low"]
COLUMNS = ["kind", "arm", "cap", *FIGURES, "successes_kept"]
_PRIVATE = ["bill", "bill_low", "bill_high", "pass_rate_high", "is_saving"]  # a saving may still be in doubt
_LEAST_LEAD = 0.02  # a smaller saving is not worth confirming


def judged(policies: Sequence[Policy], rule: Rule) -> pd.DataFrame:
    """A row for each, by its place in `policies`. Those with as many cases share their draws."""
    batches = defaultdict(list)
    for place, policy in enumerate(policies):
        batches[policy.means.shape[-1]].append(place)
    tables = [_batch([policies[at] for at in places], rule).set_axis(places) for places in batches.values()]
    if not tables:
        return pd.DataFrame(columns=[*COLUMNS, *_PRIVATE]).astype({"is_saving": bool})
    return pd.concat(tables).sort_index().sort_values("change", kind="stable")


def leads(table: pd.DataFrame, margin: float) -> pd.DataFrame:
    """The policies that saved money, and whose observed fall leaves room to prove it. The cheapest is first."""
    return table[(table["change"] < -_LEAST_LEAD) & (table["pass_rate_change"] > -margin / 2)]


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
            "pass_rate_high": judgement.pass_rate.high,
            "successes_kept": pd.Series(means[:, PASSES, VARIANT]) / means[:, PASSES, BASELINE],
            "is_saving": judgement.is_saving & is_whole,
            "bill": bill.value,
            "bill_low": bill.low,
            "bill_high": bill.high,
        }
    )
