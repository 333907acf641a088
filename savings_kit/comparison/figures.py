"""The figures of two arms, and how resampled totals give them."""

from dataclasses import dataclass

import numpy as np

from savings_kit import schema
from savings_kit.comparison.totals import WHY_LEFT_OUT, Paired
from savings_kit.effect import Effect, Measure
from savings_kit.results import UNDEFINED, Estimate, estimate, finite
from savings_kit.stats.arrays import Floats, Interval
from savings_kit.stats.paired import CASES, Ratio, pass_rates
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT
from savings_kit.stats.rule import ResampledTotals
from savings_kit.stats.verdict import Judgement


@dataclass(frozen=True)
class Tokens:
    """An `Estimate` for each kind of token. `tokens[kind]` gives one by its name.

    Attributes:
        input: Input tokens that were neither read from the cache nor written to it.
        output: Output tokens, reasoning included.
        cache_read: Input tokens that were read from the cache.
        cache_write: Input tokens that were written to the cache.
    """

    input: Estimate
    output: Estimate
    cache_read: Estimate
    cache_write: Estimate

    def __getitem__(self, kind: str) -> Estimate:
        estimate: Estimate = vars(self)[kind]
        return estimate


@dataclass(frozen=True)
class Quartiles:
    """The spread of some costs. All are None if there is no cost, or one is unknown.

    Attributes:
        median: Half of the costs are lower.
        q1: A quarter of the costs are lower.
        q3: A quarter of the costs are higher.
    """

    median: float | None
    q1: float | None
    q3: float | None


@dataclass(frozen=True)
class Arm:
    """One arm, over the runs that count.

    Attributes:
        name: As the runs spell it.
        runs: How many runs count.
        passes: How many of those passed. Where runs do not pass or fail, it is None, and all that follows from it is
            undefined.
        total_cost: What they cost together, or None if any cost is unknown.
        pass_rate: Passes over runs, with its Wilson interval.
        cost_per_success: All that the arm spent, failed runs included, over its passes.
        tokens_per_success: The same for each kind of token.
        successful_run_cost: The spread of the costs of the runs that passed.
    """

    name: str
    runs: int
    passes: int | None
    total_cost: float | None
    pass_rate: Estimate
    cost_per_success: Estimate
    tokens_per_success: Tokens
    successful_run_cost: Quartiles


@dataclass(frozen=True)
class Change:
    """Variant minus baseline, so a saving is negative.

    Attributes:
        pass_rate: As a fraction: -0.02 is two points lower.
        cost_per_success: In money.
        relative_cost_per_success: As a share of the baseline's: -0.2 is 20% less.
        relative_cost_per_run: What the bill does, for an equal number of runs.
        tokens_per_success: In tokens of each kind.
        score: In the mean score, as a share of its range.
        relative_seconds: In the time that a run takes, as a share of the baseline's.
    """

    pass_rate: Estimate
    cost_per_success: Estimate
    relative_cost_per_success: Estimate
    relative_cost_per_run: Estimate
    tokens_per_success: Tokens
    score: Estimate = UNDEFINED
    relative_seconds: Estimate = UNDEFINED


@dataclass(frozen=True)
class ExcludedRun:
    """A run that counts for neither arm.

    Attributes:
        case: The run's case.
        arm: The run's arm.
        reason: budget, skipped, cached, error, unpaired or cost_unknown. The run's own reason follows a colon.
        cost: What it cost, or None if that is unknown.
    """

    case: str
    arm: str
    reason: str
    cost: float | None


def effect_of(paired: Paired, judgement: Judgement) -> Effect:
    resampled = judgement.cost.totals
    grading = resampled.rule.grading
    cost, quality = _measure(judgement.cost), Measure()
    if grading != "none":
        by_arm = pass_rates(resampled) if grading == "pass" else _mean_scores(resampled)
        quality = Measure(*_each_arm(by_arm), estimate(*judgement.pass_rate))
    return Effect(
        per="success" if grading == "pass" else "run",
        is_graded=grading != "none",
        is_cost_known=cost.change.value is not None,
        cost=cost,
        quality=quality,
        per_run=estimate(*Ratio(resampled, COST, RUNS).relative_change()),
        seconds=Measure()
        if paired.seconds_row is None
        else _measure(Ratio(resampled, paired.seconds_row, RUNS)),
        tokens={
            kind: _measure(Ratio(resampled, row, judgement.cost.bottom))
            for kind, row in paired.token_rows.items()
            if kind != "total"
        },
        intervals=judgement.intervals,
    )


def _mean_scores(resampled: ResampledTotals) -> Interval:
    value, low, high = Ratio(resampled, PASSES, RUNS if resampled.rule.method.needs_moments else CASES).arms()
    return Interval(value, low, np.minimum(high, 1))


def _measure(ratio: Ratio) -> Measure:
    return Measure(*_each_arm(ratio.arms()), estimate(*ratio.change()), estimate(*ratio.relative_change()))


def _each_arm(interval: Interval) -> tuple[Estimate, Estimate]:
    return estimate(*(part[BASELINE] for part in interval)), estimate(*(part[VARIANT] for part in interval))


def _by_passes(effect: Effect) -> Effect:
    """Where runs do not pass or fail, nothing is known per success."""
    return effect if effect.per == "success" else Effect("success", is_graded=False)


def _tokens(effect: Effect, part: str) -> Tokens:
    return Tokens(*(getattr(effect.tokens.get(kind, Measure()), part) for kind in schema.TOKEN_KINDS))


def arms(names: tuple[str, str], paired: Paired, effect: Effect) -> tuple[Arm, Arm]:
    observed, known = paired.totals.sum(axis=-1), _by_passes(effect)

    def arm(index: int, role: str) -> Arm:
        successes = paired.counted & paired.passed & (paired.arm == index) & (known is effect)
        return Arm(
            name=names[index],
            runs=int(observed[RUNS, index]),
            passes=int(observed[PASSES, index]) if known is effect else None,
            total_cost=finite(observed[COST, index]) if len(paired.cases) else None,
            pass_rate=getattr(known.quality, role),
            cost_per_success=getattr(known.cost, role),
            tokens_per_success=_tokens(known, role),
            successful_run_cost=_quartiles(paired.cost[successes]),
        )

    return arm(BASELINE, "baseline"), arm(VARIANT, "variant")


def _quartiles(costs: Floats) -> Quartiles:
    if not len(costs) or np.isnan(costs).any():
        return Quartiles(None, None, None)
    return Quartiles(*np.quantile(costs, [0.5, 0.25, 0.75]).tolist())


def change(effect: Effect, grading: str) -> Change:
    known = _by_passes(effect)
    return Change(
        pass_rate=known.quality.change,
        cost_per_success=known.cost.change,
        relative_cost_per_success=known.cost.relative,
        relative_cost_per_run=effect.per_run,
        tokens_per_success=_tokens(known, "change"),
        score=effect.quality.change if grading == "score" else UNDEFINED,
        relative_seconds=effect.seconds.relative,
    )


def excluded(paired: Paired) -> tuple[ExcludedRun, ...]:
    rows = np.flatnonzero(~paired.counted)
    if not len(rows):
        return ()
    runs = paired.runs.iloc[rows]
    details = runs["reason"].fillna("") if "reason" in runs else [""] * len(rows)
    found = [
        ExcludedRun(
            case, arm, WHY_LEFT_OUT[why] + (f": {detail}" if detail and why == status else ""), finite(cost)
        )
        for case, arm, detail, why, status, cost in zip(
            runs["case"],
            runs["arm"],
            details,
            paired.left_out[rows],
            paired.status[rows],
            paired.cost[rows],
            strict=True,
        )
    ]
    return tuple(sorted(found, key=lambda run: (run.case, run.arm, run.reason, run.cost is None, run.cost)))
