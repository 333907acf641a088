"""How often the default method says "yes" where nothing is saved, at every size from 3 cases up. Seeded.

The arms are simulated and equal, or are one public arm whose runs are dealt out as two. Doubts are left out, since
they only ever take a "yes" away. Run it with `python -m benchmarks.false_yes [TRIALS]`.
"""

import itertools
import sys
from collections.abc import Iterator

import numpy as np

import savings_kit as sk
from benchmarks import harness
from savings_kit.comparison.pair import rule_of
from savings_kit.stats.intervals import Floats, Ints
from savings_kit.stats.methods import method_for_design
from savings_kit.stats.simulation import Tables, judge_trials, summed

SIZES = (3, 4, 5, 6, 10, 15, 25, 50, 100, 300)
MARGIN = 0.2  # which few cases can meet. Whatever gets a "yes" at the default margin gets one at this
REAL = ("axi-github/runs.csv", "humaneval-agents/runs.csv", "lemoncrow-swebench/runs.csv")


def design(cases: int, baseline: int, variant: int, *, with_single_runs: bool = False) -> Ints:
    """The runs of each arm and case. As many cells as the suite method allows may have only one."""
    counts = np.repeat([[baseline], [variant]], cases, axis=1)
    if with_single_runs:
        counts[0, : cases // 5] = 1
    return counts


def equal_arms(counts: Ints, pass_rate: float, cost_spread: float) -> Tables:
    def tables(rng: np.random.Generator, count: int) -> Floats:
        shape, of_case = (count, 2, counts.shape[1], counts.max()), (count, 1, counts.shape[1], 1)
        chance = rng.beta(5 * pass_rate, 5 * (1 - pass_rate), of_case) if pass_rate < 1 else 1
        cost = rng.lognormal(0, 0.7, of_case) * rng.lognormal(0, cost_spread, shape)
        runs = np.stack([np.ones(shape), rng.random(shape) < chance, cost], axis=1)
        return summed(runs * (np.arange(counts.max()) < counts[..., None]))

    return tables


def against_itself(counts: Ints, runs: Floats) -> Tables:
    """`runs` is (quantity, case, run). Each trial draws its cases, and deals their runs out anew."""

    def tables(rng: np.random.Generator, count: int) -> Floats:
        chosen = rng.random((count, runs.shape[1])).argsort()[:, : counts.shape[1]]
        rank = rng.random((*chosen.shape, runs.shape[2])).argsort()
        first, second = counts[..., None]
        in_arm = np.stack([rank < first, (rank >= first) & (rank < first + second)], axis=1)
        return summed(np.moveaxis(runs[:, chosen], 0, 1)[:, :, None] * in_arm[:, None])

    return tables


def false_yes(tables: Tables, counts: Ints, trials: int, method: str | None = None) -> float:
    rule = rule_of({"method": method or method_for_design(counts).name, "margin": MARGIN})
    rows = slice(None) if rule.method.needs_moments else slice(3)
    batches = judge_trials(lambda rng, count: tables(rng, count)[:, rows], counts.shape[1], trials, rule)
    return float(np.concatenate([batch.is_saving for batch in batches]).mean())


def real_arms() -> Iterator[Floats]:
    for file in REAL:
        for _, runs in sk.read_runs(harness.PUBLIC / file).groupby("arm"):
            values = runs.sort_values("case").assign(runs=1)[["runs", "passed", "cost"]]
            yield values.to_numpy(float).T.reshape(3, -1, 5)


def main(trials: int) -> None:
    def simulated(cases: int, repeats: int, *, method: str | None = None, single: bool = False) -> float:
        counts = design(cases, repeats, repeats, with_single_runs=single)
        worlds = itertools.product((1.0, 0.8), (0.3, 0.8))
        return max(false_yes(equal_arms(counts, *each), counts, trials, method) for each in worlds)

    def real(cases: int, repeats: tuple[int, int], method: str | None = None) -> float | None:
        counts = design(cases, *repeats)
        large = (runs for runs in arms if runs.shape[1] >= cases)
        return max(
            (false_yes(against_itself(counts, runs), counts, trials, method) for runs in large), default=None
        )

    arms = list(real_arms())
    rows = {
        **{f"Equal arms x {n}": lambda cases, n=n: simulated(cases, n) for n in (1, 2, 3, 10, 30)},
        "Equal arms x 3, a tenth of the cells with one run": lambda cases: simulated(cases, 3, single=True),
        **{
            "A real arm, {} against {}".format(*split): lambda cases, split=split: real(cases, split)
            for split in ((1, 1), (2, 2), (2, 3), (3, 2))
        },
        "By `standard`: equal arms x 10": lambda cases: simulated(cases, 10, method="standard"),
        "By `standard`: a real arm, 2 against 3": lambda cases: real(cases, (2, 3), "standard"),
    }
    harness.table(
        ['False "yes", by cases', *map(str, SIZES)],
        (
            [name, *("" if (rate := row(size)) is None else f"{rate:.1%}" for size in SIZES)]
            for name, row in rows.items()
        ),
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
