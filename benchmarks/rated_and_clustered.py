"""Error rates with a fifth of the requests rated, and in a holdout of conversations. Simulated, and seeded."""

import numpy as np

from benchmarks import harness
from savings_kit.production.experiment import Arms, Totals
from savings_kit.production.usage import Estimator
from savings_kit.stats import unpaired
from savings_kit.stats.unpaired import PASSES, Moments

CONFIDENCE, RATED_SHARE, TRIALS = 0.95, 0.2, 10_000
_BATCH = 200
_HEADINGS = ['False "cheaper"', "Coverage"]


def rated_arm(rng: np.random.Generator, units: int, mean_size: int) -> Moments:
    """Each unit has a level of cost and a pass rate of its own, which is 80% on average."""
    sizes = rng.geometric(1 / mean_size, _BATCH * units)
    cost = np.add.reduceat(rng.lognormal(0, 0.8, sizes.sum()), np.cumsum(sizes) - sizes)
    rated = rng.binomial(sizes, RATED_SHARE)
    passes = rng.binomial(rated, rng.beta(8, 2, len(sizes)))
    totals = np.stack([sizes, cost * rng.lognormal(0, 0.6, len(sizes)), passes, rated], -1)
    return Moments.of(totals.reshape(_BATCH, units, 4))


def with_a_fifth_rated(units: int, mean_size: int, trials: int) -> tuple[float, float]:
    """The arms are truly alike. A change in cost would only scale the interval."""
    rng, lows, highs = np.random.default_rng([units, mean_size]), [], []
    for _ in range(trials // _BATCH):
        arms = rated_arm(rng, units, mean_size), rated_arm(rng, units, mean_size)
        reach = unpaired.quantile(*arms, CONFIDENCE, sequential=False)
        _, low, high = unpaired.cost_changes(*arms, PASSES, reach).relative
        lows.append(low)
        highs.append(high)
    low, high = np.concatenate(lows), np.concatenate(highs)
    return float(np.mean(high < 0)), float(np.mean((low <= 0) & (high >= 0)))


def conversations(rng: np.random.Generator, count: int) -> np.ndarray:
    """Their costs. Each has 8 turns on average, and every turn reads the earlier ones from the cache."""
    turns = rng.geometric(1 / 8, count)
    return rng.lognormal(0, 0.5, count) * (turns + 0.1 * turns * (turns - 1) / 2)


def _totals(costs: np.ndarray) -> Totals:
    return Totals(
        runs=len(costs), with_cost=len(costs), cost=float(costs.sum()), cost_squares=float(costs @ costs)
    )


def in_a_holdout(shaped: int, held: int, trials: int) -> tuple[float, float]:
    """False "cheaper" where shaping changes nothing, and coverage where it takes a tenth off the cost."""
    rng = np.random.default_rng([shaped, held])
    estimator = Estimator(held / (shaped + held), unpaired.STANDARD, False, CONFIDENCE)
    cheaper = covered = 0
    for _ in range(trials):
        unshaped, control = conversations(rng, shaped), _totals(conversations(rng, held))
        alike, saving = (Arms(control, _totals(unshaped * scale)) for scale in (1, 0.9))
        cheaper += estimator.bill(alike, [alike]).low > 0
        bill = estimator.bill(saving, [saving])
        covered += bill.low <= 0.1 * unshaped.sum() <= bill.high
    return cheaper / trials, covered / trials


def _row(design: str, rates: tuple[float, float]) -> list[str]:
    return [design, *(f"{rate:.1%}" for rate in rates)]


if __name__ == "__main__":
    designs = {"200 requests": (200, 1), "2,000 requests": (2000, 1), "100 users": (100, 8)}
    harness.table(
        ["A fifth rated, in each arm", *_HEADINGS],
        [_row(name, with_a_fifth_rated(*design, TRIALS)) for name, design in designs.items()],
    )
    harness.table(
        ["Conversations, held out against shaped", *_HEADINGS],
        [
            _row(f"{held} against {shaped}", in_a_holdout(shaped, held, TRIALS))
            for shaped, held in ((900, 100), (50, 50), (70, 30))
        ],
    )
