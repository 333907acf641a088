"""What a verdict rests on: one case, one seed, or the method."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, progress, wording
from savings_kit.comparison.compare import Comparison, judge_paired
from savings_kit.findings import Finding
from savings_kit.reasons import IN_DOUBT
from savings_kit.stats.arrays import ROUNDING, Floats, Ints
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT, draw, draw_leaving_out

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
