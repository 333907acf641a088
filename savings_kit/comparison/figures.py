"""From resampled totals to the figures of a comparison's result."""

import numpy as np

from savings_kit import schema
from savings_kit.comparison.facts import Measure, Measures
from savings_kit.comparison.result import Arm, Change, Quartiles, Tokens
from savings_kit.comparison.totals import Paired
from savings_kit.results import UNDEFINED, Estimate, estimate, finite
from savings_kit.stats.arrays import Floats, Interval
from savings_kit.stats.paired import CASES, Ratio, pass_rates
from savings_kit.stats.resampled import BASELINE, COST, PASSES, RUNS, VARIANT
from savings_kit.stats.rule import ResampledTotals
from savings_kit.stats.verdict import Judgement


def measure(paired: Paired, resampled: ResampledTotals, judgement: Judgement, per: str) -> Measures:
    grading, unit = resampled.rule.grading, PASSES if per == "success" else RUNS
    quality = Measure()
    if grading != "none":
        by_arm = pass_rates(resampled) if grading == "pass" else _mean_scores(resampled)
        quality = Measure(*_each_arm(by_arm), estimate(*judgement.pass_rate))
    return Measures(
        per,
        _measure(judgement.cost),
        quality,
        Measure() if paired.seconds_row is None else _measure(Ratio(resampled, paired.seconds_row, RUNS)),
        {
            kind: _measure(Ratio(resampled, row, unit))
            for kind, row in paired.token_rows.items()
            if kind != "total"
        },
    )


def _mean_scores(resampled: ResampledTotals) -> Interval:
    value, low, high = Ratio(resampled, PASSES, RUNS if resampled.rule.method.needs_moments else CASES).arms()
    return Interval(value, low, np.minimum(high, 1))


def _measure(ratio: Ratio) -> Measure:
    return Measure(*_each_arm(ratio.arms()), estimate(*ratio.change()), estimate(*ratio.relative_change()))


def _each_arm(interval: Interval) -> tuple[Estimate, Estimate]:
    return estimate(*(part[BASELINE] for part in interval)), estimate(*(part[VARIANT] for part in interval))


def _by_passes(measures: Measures) -> Measures:
    """Where runs do not pass or fail, nothing is known per success."""
    return measures if measures.per == "success" else Measures("success")


def _tokens(measures: Measures, part: str) -> Tokens:
    return Tokens(*(getattr(measures.tokens.get(kind, Measure()), part) for kind in schema.TOKEN_KINDS))


def arms(names: tuple[str, str], paired: Paired, measures: Measures) -> tuple[Arm, Arm]:
    observed, known = paired.totals.sum(axis=-1), _by_passes(measures)

    def arm(index: int, role: str) -> Arm:
        successes = paired.counted & paired.passed & (paired.arm == index) & (known is measures)
        return Arm(
            name=names[index],
            runs=int(observed[RUNS, index]),
            passes=int(observed[PASSES, index]) if known is measures else None,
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


def change(measures: Measures, per_run: Estimate, grading: str) -> Change:
    known = _by_passes(measures)
    return Change(
        pass_rate=known.quality.change,
        cost_per_success=known.cost.change,
        relative_cost_per_success=known.cost.relative,
        relative_cost_per_run=per_run,
        tokens_per_success=_tokens(known, "change"),
        score=measures.quality.change if grading == "score" else UNDEFINED,
        relative_seconds=measures.seconds.relative,
    )
