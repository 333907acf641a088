"""What an audit saw that only the vendor can explain. None of it changes the outcome."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from savings_kit.challenges.challenge import ratio
from savings_kit.challenges.tokens import Usage
from savings_kit.comparison.challenges import PairedChallenges
from savings_kit.comparison.compare import Comparison, analyse
from savings_kit.stats.multiplicity import confidence_of_each
from savings_kit.stats.resampled import BASELINE, COST, VARIANT
from savings_kit.stats.verdict import MINIMUM_CASES

_LEAST_WARMING = 0.05  # in the share of an arm's input that the cache served
_OUTLIERS = 0.05  # of an arm's runs, at either end of its time
_SENT = ["input_tokens", "cache_read_tokens", "cache_write_tokens"]


@dataclass(frozen=True)
class Apart:
    """One arm had ended before the other began."""

    first: str
    ended: pd.Timestamp
    second: str
    began: pd.Timestamp


@dataclass(frozen=True)
class Warming:
    """Of the arm whose cache warmed most. Each pair is of the first repeat, and then of the last."""

    arm: str
    served: tuple[float, float]
    cost_change: tuple[float, float]  # the variant's, against the baseline's. NaN where it is unknown


@dataclass(frozen=True)
class BestOf:
    variants: int
    survives: bool  # whatever was shown is still shown, at a confidence that allows for their number


@dataclass(frozen=True)
class Questions:
    absent: tuple[int, int] = (0, 0)  # the runs that each arm lacks
    apart: Apart | None = None
    warming: Warming | None = None
    constant: str = ""  # "cost" or "tokens", where every run of the baseline has the same
    input_if_cache_is_inside: float | None = None  # the relative change in input tokens
    best_of: BestOf | None = None


def raised_by(analysis: Comparison, every_arm: pd.DataFrame) -> Questions:
    paired, settings = analysis.paired, analysis.settings
    if len(paired.cases) < MINIMUM_CASES:
        return Questions()
    challenges, names = PairedChallenges(paired, settings), (settings.baseline, settings.variant)
    runs, is_ours = paired.runs[paired.counted], paired.provenance.ran_side_by_side
    before, after = (0, 0) if paired.provenance.knows_every_run else challenges.absent.sum(axis=1)
    return Questions(
        absent=(int(before), int(after)),
        apart=_apart(runs),
        warming=None if is_ours else _warming(runs, names),
        constant=_constant(analysis),
        input_if_cache_is_inside=_input_change(challenges),
        best_of=_best_of(analysis, every_arm),
    )


def _apart(runs: pd.DataFrame) -> Apart | None:
    if "started_at" not in runs or runs["started_at"].isna().any():
        return None
    by_arm = pd.to_datetime(runs["started_at"], utc=True).groupby(runs["arm"])
    began, ended = by_arm.quantile(_OUTLIERS), by_arm.quantile(1 - _OUTLIERS)
    first, second = began.sort_values().index
    return Apart(first, ended[first], second, began[second]) if ended[first] < began[second] else None


def _warming(runs: pd.DataFrame, names: tuple[str, str]) -> Warming | None:
    if not {"repeat", *_SENT[:2]} <= set(runs.columns):
        return None
    sent = runs.reindex(columns=_SENT).astype(float)
    table = pd.DataFrame({"read": sent["cache_read_tokens"], "sent": sent.sum(axis=1), "cost": runs["cost"]})
    if table["read"].isna().any() or runs["repeat"].isna().any():
        return None
    means = pd.DataFrame(table.groupby([runs["repeat"], runs["arm"]]).mean().unstack())
    means = means.dropna(subset=[("read", name) for name in names])
    if len(means) < 2:
        return None
    ends = means.iloc[[0, -1]]
    served = ends["read"] / ends["sent"]
    rises = (served.iloc[1] - served.iloc[0]).fillna(0)
    if rises.max() < _LEAST_WARMING:
        return None
    arm, change = str(rises.idxmax()), ends["cost"][names[VARIANT]] / ends["cost"][names[BASELINE]] - 1
    return Warming(arm, (served[arm].iloc[0], served[arm].iloc[1]), (change.iloc[0], change.iloc[1]))


def _constant(analysis: Comparison) -> str:
    paired = analysis.paired
    of_baseline = paired.by_run[:, paired.arm[paired.rows] == BASELINE]
    rows = {"cost": COST, **({"tokens": paired.token_rows["all"]} if "all" in paired.token_rows else {})}
    return next((name for name, row in rows.items() if np.ptp(of_baseline[row]) == 0), "")


def _input_change(challenges: PairedChallenges) -> float | None:
    if not challenges.input_may_hold_cache:
        return None
    usage = Usage.of(challenges.own)
    apart = usage.recounted(challenges.own, usage.with_cache_apart(), reprices=False)
    sent = tuple(kind for kind in ("input", "cache_read", "cache_write") if kind in apart)
    return ratio(apart, sent, per_success=False) - 1


def _best_of(analysis: Comparison, runs: pd.DataFrame) -> BestOf | None:
    settings, verdict = analysis.settings, analysis.before_doubts
    others = runs[runs["arm"] != settings.baseline]
    if verdict.cost != "lower" or (count := others["arm"].nunique()) < 2:
        return None
    by_arm = others[["cost", "passed"]].astype(float).groupby(others["arm"]).mean()
    costs = by_arm["cost"] / by_arm["passed"] if settings.rule.grading == "pass" else by_arm["cost"]
    if costs.idxmin() != settings.variant:
        return None
    stricter = settings.with_rule(confidence=confidence_of_each(settings.rule.confidence, count))
    corrected = analyse(analysis.paired.runs, stricter).before_doubts
    return BestOf(count, corrected.cost == "lower" and corrected.is_saving == verdict.is_saving)
