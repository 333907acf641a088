"""How often each method makes a false claim, and how often it finds a true one. Seeded.

Counts are simulated, or are public runs with their arms swapped at random.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import savings_kit as sk
from benchmarks import harness
from savings_kit.comparison.settings import rule_of
from savings_kit.stats.arrays import Floats
from savings_kit.stats.methods import METHODS
from savings_kit.stats.trials import Tables, judge_trials

PAIRS = [
    ("axi-github/runs.csv", "cli", "axi"),
    ("humaneval-agents/runs.csv", "ldb-gpt-4", "warming-gpt-4"),
    ("humaneval-agents/runs.csv", "gpt-4", "escalation"),
    ("lemoncrow-swebench/runs.csv", "baseline", "lemoncrow"),
    ("context-guru/runs.csv", "baseline", "context-guru"),
    ("context-guru/runs_terminalbench.csv", "baseline", "context-guru"),
]
DESIGNS = [(10, 10), (25, 3), (75, 1), (100, 3), (500, 1)]


def world(cases: int, repeats: int, change: str, difficulty: tuple[float, float] | None = None) -> Tables:
    """The variant's pass rate is 5 points lower (`broken` cases or an `even` drop), or the same.

    With `rare_dear`, 3% of its runs are ten times dearer, and its true cost is the baseline's.
    """

    def tables(rng: np.random.Generator, count: int) -> Floats:
        shape = (count, 2, cases)
        chance = np.ones(shape) * (rng.beta(*difficulty, (count, 1, cases)) if difficulty else 1)
        loss = 0.05 / (difficulty[0] / sum(difficulty) if difficulty else 1)
        chance[:, 1] *= {"broken": rng.random((count, cases)) >= loss, "even": 1 - loss}.get(change, 1)
        cost = rng.lognormal(0, 0.3, (*shape, repeats))
        if change == "rare_dear":
            cost[:, 1] *= np.where(rng.random(cost[:, 1].shape) < 0.03, 10, 1) / 1.27
        return np.stack([np.full(shape, repeats), rng.binomial(repeats, chance), cost.sum(axis=-1)], axis=1)

    return tables


def share(says: str, tables: Tables, cases: int, trials: int, method: str) -> float:
    return float(
        np.concatenate(
            [
                getattr(batch, says)
                for batch in judge_trials(tables, cases, trials, rule_of({"method": method}))
            ]
        ).mean()
    )


def swaps(folder: Path, trials: int) -> Iterator[tuple[str, int, float, float]]:
    for file, baseline, variant in PAIRS:
        runs, arms = sk.read_runs(folder / file), {"baseline": baseline, "variant": variant}
        available = sk.compare(runs, **arms).cases
        for cases in sorted({min(size, available) for size in (6, 10, 25, 50)}):
            rates = sk.calibrate(runs, trials=trials, cases=cases, **arms)["false_claim_rate"]
            yield f"{file.removesuffix('/runs.csv').removesuffix('.csv')}, {variant}", cases, *rates


def main(trials: int = 10_000) -> None:
    rows: dict[str, list[str]] = {}
    for name, cases, standard, robust in swaps(harness.PUBLIC, trials):
        rows.setdefault(name, []).append(f"{standard:.1%} / {robust:.1%}" + f" ({cases})" * (cases == 17))
    harness.table(
        ["Arms swapped", "6 cases", "10", "25", "50"], ([name, *[*row, ""][:4]] for name, row in rows.items())
    )

    def line(label: str, says: str, change: str, difficulty: tuple[float, float] | None) -> list[str]:
        rates = (
            [
                share(says, world(cases, repeats, change, difficulty), cases, trials, method)
                for method in METHODS
            ]
            for cases, repeats in DESIGNS
        )
        return [label, *(f"{standard:.1%} / {robust:.1%}" for standard, robust in rates)]

    spread = (0.35, 0.15)
    harness.table(
        ["Cases x repeats", *(f"{cases} x {repeats}" for cases, repeats in DESIGNS)],
        [
            line('False "equal": 5% of cases broken, baseline 100%', "is_equal", "broken", None),
            line('False "equal": even drop, baseline 100%', "is_equal", "even", None),
            line('False "equal": broken cases, baseline 70%', "is_equal", "broken", spread),
            line('False "equal": even drop, baseline 70%', "is_equal", "even", spread),
            line('True "equal": both 70%', "is_equal", "none", spread),
            line('False "cheaper": rare, very dear runs', "is_cheaper", "rare_dear", None),
        ],
    )


if __name__ == "__main__":
    main()
