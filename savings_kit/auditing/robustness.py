"""What a verdict rests on, and what only the vendor can explain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, progress, wording
from savings_kit.answer import IN_DOUBT
from savings_kit.challenges.readings import Usage, ratio
from savings_kit.comparison.checks import PairedChallenges
from savings_kit.comparison.compare import Comparison, analyse, judge_paired
from savings_kit.findings import Finding
from savings_kit.stats.intervals import ROUNDING, Floats, Ints, confidence_of_each
from savings_kit.stats.resampling import BASELINE, COST, PASSES, RUNS, VARIANT, draw, draw_leaving_out
from savings_kit.stats.verdict import MINIMUM_CASES

OTHER_SEEDS = 16
MOST_JUDGED = 1000  # cases whose absence gets an interval and a verdict of its own

_COLUMNS: dict[str, Any] = {
    "case": str,
    "change": float,
    "low": float,
    "high": float,
    "shift": float,
    "is_saving": "boolean",
    "reason": object,
}


def findings(result: Comparison, influence: pd.DataFrame, known: Sequence[Finding]) -> list[Finding]:
    """All that the verdict rests on, any doubt aside. `known` may say already that it depends on the seed."""
    found = [*_about_other_cases(result), *_about_cases(result, influence)]
    if not any(finding.code == "seed_sensitive" for finding in known):
        found += _about_seeds(result)
    return found


def in_doubt(influence: pd.DataFrame) -> pd.DataFrame:
    """Leaving a case out settles no doubt."""
    is_judged = influence["reason"].notna()
    return influence.assign(
        is_saving=influence["is_saving"].mask(is_judged, False),
        reason=influence["reason"].mask(is_judged, IN_DOUBT),
    )


def influence(result: Comparison) -> pd.DataFrame:
    """What `compare` gives without each case, the largest shift first."""
    paired, rule = result.paired, result.settings.rule
    if result.cases < 2:
        return pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS)
    table = rule.method.weigh(paired.for_method(rule.method))
    rest = table.sum(axis=-1, keepdims=True) - table
    units = rest[PASSES if rule.grading == "pass" else RUNS]
    with np.errstate(all="ignore"):
        each = np.where(units > ROUNDING, rest[COST] / units, np.nan)
        change = np.where(each[BASELINE] > 0, each[VARIANT] / each[BASELINE] - 1, np.nan)
    rates = rest[PASSES] / rest[RUNS]
    telling = _most_telling(change, rates[VARIANT] - rates[BASELINE], rule.resamples)
    with progress.bar("Leaving each case out", rule.total_draws, "draws") as bar:
        judgement = judge_paired(
            draw_leaving_out(paired.for_method(rule.method), telling, rule, bar.update), paired
        )
    relative = judgement.cost.relative_change()
    change[telling] = relative.value
    verdicts = pd.DataFrame(
        {
            "low": np.where(np.isnan(relative.value), np.nan, relative.low),
            "high": np.where(np.isnan(relative.value), np.nan, relative.high),
            "is_saving": judgement.is_saving,
            "reason": [judgement.reasons(at)[0] for at in range(len(telling))],
        },
        index=telling,
    )
    whole = result.effect.cost.relative.value
    frame = pd.DataFrame(
        {"case": paired.cases, "change": change, "shift": change - (np.nan if whole is None else whole)}
    )
    frame = frame.join(verdicts)[list(_COLUMNS)].astype(_COLUMNS)
    order = frame["shift"].abs().round(9).sort_values(ascending=False, kind="stable").index
    return frame.loc[order].reset_index(drop=True)


def _most_telling(cost: Floats, pass_rate: Floats, resamples: int) -> Ints:
    """The cases at either extreme of either change: all of them, unless they are very many."""
    most = max(40, min(MOST_JUDGED, MOST_JUDGED * 2000 // resamples))
    if len(cost) <= most:
        return np.arange(len(cost))
    orders = [np.argsort(values, kind="stable") for values in (cost, -cost, pass_rate, -pass_rate)]
    return np.unique(np.concatenate([order[: most // 4] for order in orders]))


def _about_cases(result: Comparison, table: pd.DataFrame) -> Iterator[Finding]:
    whole = result.effect.cost.relative.value
    flips = table["is_saving"].ne(result.before_doubts.is_saving).fillna(False).to_numpy(bool)
    limit = np.inf if whole is None or whole >= 0 else -whole / 3
    moves = table["shift"].abs().to_numpy() > limit + ROUNDING
    if not (flips | moves).any():
        return
    at = int((flips | moves).argmax())
    row, others = table.iloc[at], int((flips | moves).sum()) - 1
    text = (
        f"Without the case {checks.listing([row['case']])}, the variant costs {wording.less_or_more(row['change'])} "
        f"per {result.effect.per}, against {wording.less_or_more(whole)} with it"
    )
    if flips[at] and not result.doubts:
        text += ", and the saving is measured" if row["is_saving"] else ", and no saving is measured"
    text += (
        f". Leaving out any one of {wording.count(others, 'other case')} also changes the picture."
        if others
        else "."
    )
    yield Finding("one_case_drives", text)


def _about_seeds(result: Comparison) -> Iterator[Finding]:
    paired, rule, flips = result.paired, result.settings.rule, 0
    if not result.cases or not rule.method.draws:
        return
    with progress.bar("Trying other seeds", OTHER_SEEDS, "seeds") as bar:
        for step in range(1, OTHER_SEEDS + 1):
            judgement = judge_paired(
                draw(paired.for_method(rule.method), replace(rule, seed=rule.seed + step)), paired
            )
            flips += bool(judgement.is_saving) != result.before_doubts.is_saving
            bar.update()
    if flips:
        yield Finding(
            "seed_sensitive",
            f"The verdict is the opposite with {flips} of {OTHER_SEEDS} other seeds, so it is a matter of the "
            "resampling's luck. More cases would settle it.",
        )


def _about_other_cases(result: Comparison) -> Iterator[Finding]:
    if result.verdict.is_saving and not (robust := result.by_method("robust")).verdict.is_saving:
        needed = robust.verdict.cases_needed
        yield Finding(
            "robust_disagrees",
            "The saving is shown, but these runs cannot show that "
            "it holds for other cases like them."
            + (f" That would take about {wording.count(needed, 'case')}." if needed else ""),
        )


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
