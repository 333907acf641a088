"""Stopping early, through the rule that the runner uses: its false savings, the power that it loses, and what it
spends.

Simulated: 500 cases run once each, of which 70% pass; or, for `suite`, 60 cases run five times.
"""

from dataclasses import replace

import numpy as np

from benchmarks import harness
from savings_kit.comparison.pair import rule_of
from savings_kit.stats import looks
from savings_kit.stats.resampling import draw
from savings_kit.stats.simulation import summed
from savings_kit.stats.verdict import judge

WORLDS = {  # the variant's cost per success, and its change in pass rate
    "The same cost, and 10 points better": (1.0, 0.1),
    "50% cheaper, and 5 points worse": (0.5, -0.05),
    "The same": (1.0, 0.0),
    "30% cheaper": (0.7, 0.0),
    "30% cheaper, and 5 points better": (0.7, 0.05),
    "20% dearer": (1.2, 0.0),
    "15 points worse": (1.0, -0.15),
}
_RATE, _BATCH = 0.7, 100


def runs(rng: np.random.Generator, cases: int, repeats: int, ratio: float, change: float) -> np.ndarray:
    """(trial, quantity, arm, case, run). Every trial of a suite has the same cases."""
    each = (1 if repeats > 1 else _BATCH, 1, cases, 1)
    chance = rng.beta(0.35, 0.15, each)
    rate = chance.mean() if repeats > 1 else _RATE
    moved = chance * (1 + change / rate) if change < 0 else chance + (1 - chance) * change / (1 - rate)
    shape = (_BATCH, 2, cases, repeats)
    cost = rng.lognormal(0, 0.7, each) * rng.lognormal(0, 0.3, shape)
    cost[:, 1] *= ratio * (rate + change) / rate
    return np.stack(
        [np.ones(shape), rng.random(shape) < np.concatenate([chance, moved], axis=1), cost], axis=1
    )


def measure(method: str, cases: int, repeats: int, world: tuple[float, float], trials: int) -> list[float]:
    """The share of savings with looks, with futility overruled, and with no looks; and the share of the plan spent."""
    rng, rule = np.random.default_rng(0), rule_of({"method": method})
    ends = looks.planned(cases, repeats, by_rounds=method == "suite")
    shares, results = tuple(end / ends[-1] for end in ends), []
    for batch in range(trials // _BATCH):
        every, last = runs(rng, cases, repeats, *world), looks.last_z(shares, rule.confidence)
        is_on, is_on_anyway = np.ones((2, _BATCH), bool)
        saved, saved_anyway, spent = np.zeros((3, _BATCH))
        for end, share in zip(ends, shares, strict=True):
            totals = summed(every[..., : end // cases]) if method == "suite" else every[..., :end, 0]
            confidence, resamples = looks.settings_at(
                rule.confidence, rule.resamples, shares, is_last=share == 1
            )
            judged = judge(
                draw(totals, replace(rule, confidence=confidence, resamples=resamples, seed=batch))
            )
            spent[is_on] = share
            saved += is_on & judged.is_saving
            saved_anyway += is_on_anyway & judged.is_saving
            if share < 1:
                is_decided, is_futile = looks.decide(judged, share, last, "saving", 0.0)
                is_on, is_on_anyway = is_on & ~is_decided & ~is_futile, is_on_anyway & ~is_decided
        results.append([saved, saved_anyway, judge(draw(totals, replace(rule, seed=batch))).is_saving, spent])
    return np.mean(results, axis=(0, 2)).tolist()


if __name__ == "__main__":
    for method, cases, repeats, trials in (("robust", 500, 1, 1000), ("suite", 60, 5, 10_000)):
        harness.table(
            [
                f"`{method}`, {cases} x {repeats}",
                "A saving is shown",
                "With futility overruled",
                "With no looks",
                "Share of the plan run",
            ],
            (
                [name, *(f"{each:.1%}" for each in measure(method, cases, repeats, world, trials))]
                for name, world in WORLDS.items()
            ),
        )
