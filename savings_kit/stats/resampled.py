"""Case totals to the sums that every interval is made from.

Totals have the shape ``(..., quantity, arm, case)``. Any leading axes are a batch of comparisons, which share
their draws just as separate calls with one seed would.
"""

from collections.abc import Callable

import numpy as np

from savings_kit.progress import Tick, no_tick
from savings_kit.stats.arrays import Floats, Ints
from savings_kit.stats.resampling import Draw
from savings_kit.stats.rule import ResampledTotals, Rule

RUNS, PASSES, COST = 0, 1, 2  # further quantities, such as tokens, follow these. Scores stand in for passes
BASELINE, VARIANT = 0, 1
_BATCH_CELLS = 1 << 20


def with_moments(totals: Floats, squares: Floats, products: Floats) -> Floats:
    """Below the totals, the sum of each quantity's squares, and of its products with the run's pass or score."""
    return np.concatenate([totals, squares, products], axis=-3)


def moments(totals: Floats) -> list[Floats]:
    """The three parts of `with_moments`."""
    return np.split(totals, 3, axis=-3)


def draw(totals: Floats, rule: Rule, tick: Tick = no_tick) -> ResampledTotals:
    cases = totals.shape[-1]
    table = rule.method.weigh(totals)
    rows = np.ascontiguousarray(table.reshape(-1, cases))

    def multiply(weights: Floats) -> Floats:
        return (rows @ weights.T).reshape(*table.shape[:-1], -1)

    drawn = _over_draws(multiply, cases, rule, tick)
    return ResampledTotals(
        rule, cases, table.sum(axis=-1), drawn, _squares(totals).mean(axis=-1), lambda apply: apply(totals)
    )


def draw_leaving_out(totals: Floats, left_out: Ints, rule: Rule, tick: Tick = no_tick) -> ResampledTotals:
    """What `draw` gives without each of the ascending cases `left_out`, as a batch, for the price of two draws.

    All of these tables have one case fewer, so they share their weights. Cases before the missing one keep
    their place and those after it move up by one, so each sum is a running total from either side.
    """
    table = rule.method.weigh(totals)
    cases = table.shape[-1] - 1

    def without_each(values: Floats, weights: Floats) -> Floats:
        before = np.zeros((*values.shape[:-1], len(weights), cases + 1))
        after = np.zeros_like(before)
        np.cumsum(values[..., None, :-1] * weights, axis=-1, out=before[..., 1:])
        np.cumsum(values[..., None, :0:-1] * weights[:, ::-1], axis=-1, out=after[..., 1:])
        return np.moveaxis(before[..., left_out] + after[..., cases - left_out], -1, 0)

    def over_cases(apply: Callable[[Floats], Floats]) -> Floats:
        parts, places = [], np.arange(cases)
        for some in np.array_split(
            left_out, min(len(left_out), 1 + len(left_out) * totals.size // _BATCH_CELLS)
        ):
            parts.append(apply(np.moveaxis(totals[..., places + (places >= some[:, None])], -2, 0)))
        return np.concatenate(parts)

    once = np.ones((1, cases))
    drawn = _over_draws(lambda weights: without_each(table, weights), cases, rule, tick)
    mean_square = without_each(_squares(totals), once)[..., 0] / cases
    return ResampledTotals(rule, cases, without_each(table, once)[..., 0], drawn, mean_square, over_cases)


def _over_draws(total: Callable[[Floats], Floats], cases: int, rule: Rule, tick: Tick) -> dict[Draw, Floats]:
    drawn = {}
    for way in rule.method.draws:
        parts = []
        for weights in way(cases, rule.resamples, rule.seed):
            parts.append(total(weights))
            tick(len(weights))
        drawn[way] = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    return drawn


def _squares(totals: Floats) -> Floats:
    rates = totals[..., PASSES, :, :] / totals[..., RUNS, :, :]
    squares: Floats = (rates[..., VARIANT, :] - rates[..., BASELINE, :]) ** 2
    return squares
