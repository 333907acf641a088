"""How often `compare_traffic`'s intervals mislead, on costs from the Azure code trace. Seeded."""

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.holdout_coverage import LOOKS, read_trace
from savings_kit.stats import unpaired
from savings_kit.stats.unpaired import PASSES, Moments

CONFIDENCE, MARGIN, PASS_RATE = 0.95, 0.05, 0.9
_BATCH = 200


def costs_of(trace: pd.DataFrame) -> dict[str, np.ndarray]:
    """At $3 and $15 a million tokens. The output's cost alone is far more skewed."""
    output = trace["GeneratedTokens"].to_numpy() * 15 / 1e6
    return {"whole": trace["ContextTokens"].to_numpy() * 3 / 1e6 + output, "output": output}


def requests(rng: np.random.Generator, costs: np.ndarray, count: int) -> Moments:
    shape = (_BATCH, count)
    return Moments.of(np.stack([np.ones(shape), rng.choice(costs, shape), rng.random(shape) < PASS_RATE], -1))


def clusters(rng: np.random.Generator, costs: np.ndarray, count: int) -> Moments:
    """A user makes 8 requests on average, and has a level of cost and a pass rate of their own."""
    sizes = rng.geometric(1 / 8, _BATCH * count)
    cost = np.add.reduceat(rng.choice(costs, sizes.sum()), np.cumsum(sizes) - sizes)
    passes = rng.binomial(sizes, rng.beta(9, 1, len(sizes)))
    totals = np.stack([sizes, cost * rng.lognormal(0, 0.6, len(sizes)), passes], -1)
    return Moments.of(totals.reshape(_BATCH, count, 3))


def _is_cheaper(baseline: Moments, variant: Moments, *, sequential: bool = False) -> np.ndarray:
    reach = unpaired.quantile(baseline, variant, CONFIDENCE, sequential=sequential)
    return unpaired.cost_changes(baseline, variant, PASSES, reach).relative.high < 0


def false_cheaper(draw, costs: np.ndarray, baseline: int, variant: int, trials: int) -> float:
    """The arms are truly alike."""
    rng = np.random.default_rng([baseline, variant])
    found = [
        _is_cheaper(draw(rng, costs, baseline), draw(rng, costs, variant)) for _ in range(trials // _BATCH)
    ]
    return float(np.mean(found))


def ever_cheaper(costs: np.ndarray, a_look: int, trials: int) -> np.ndarray:
    """At any of the looks, by the ordinary interval and by the sequential one."""
    rng, found = np.random.default_rng(a_look), []
    for _ in range(trials // _BATCH):
        arms, ever = [Moments(0, 0.0, 0.0)] * 2, np.zeros((2, _BATCH), bool)
        for _ in range(LOOKS):
            arms = [Moments(*map(sum, zip(arm, requests(rng, costs, a_look), strict=True))) for arm in arms]
            ever |= [_is_cheaper(*arms, sequential=sequential) for sequential in (False, True)]
        found.append(ever.mean(axis=1))
    return np.mean(found, axis=0)


def false_held(count: int, trials: int) -> float:
    """Every request passes, but for the variant's of one user in twenty: a fall of exactly the margin."""
    rng = np.random.default_rng(count)
    sizes = np.full((trials, count), 50.0)
    passes = sizes, sizes * (rng.random(sizes.shape) >= MARGIN)
    arms = (Moments.of(np.stack([sizes, sizes, each], -1)) for each in passes)
    change = unpaired.pass_rate_changes(*arms, CONFIDENCE, sequential=False, clustered=True).change
    return float(np.mean(change.low > -MARGIN))


if __name__ == "__main__":
    every, trials = costs_of(read_trace(harness.PUBLIC, "code")), 20_000
    designs = [(requests, *sizes) for sizes in ((100, 2000), (2000, 100), (30, 30), (30, 2000), (2000, 30))]
    designs += [(clusters, *sizes) for sizes in ((100, 100), (30, 30), (2000, 100))]
    rows = [
        [f"{first:,} against {second:,} {draw.__name__}"]
        + [f"{false_cheaper(draw, costs, first, second, trials):.1%}" for costs in every.values()]
        for draw, first, second in designs
    ]
    looks = ("{:.1%} / {:.1%}".format(*ever_cheaper(costs, 100, trials)) for costs in every.values())
    rows.append([f"At any of {LOOKS} looks of 100 requests an arm (ordinary / sequential)", *looks])
    harness.table(['False "cheaper", baseline against variant', "Whole cost", "Output's cost alone"], rows)
    harness.table(
        ["Clusters an arm", 'False "held"'],
        ([count, f"{false_held(count, trials):.1%}"] for count in (30, 100, 300)),
    )
