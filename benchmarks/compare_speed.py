"""`compare` beside pandas and scipy.stats.bootstrap, and its memory on 200,000 cases."""

import itertools
from functools import partial

import numpy as np

import savings_kit as sk
from benchmarks import harness


def row(cases: int) -> list[str]:
    runs = harness.simulated_runs(cases)
    ours, theirs = sk.compare(runs, method="standard").change.cost_per_success, harness.scipy_intervals(runs)
    width = theirs.high[1] - theirs.low[1]
    np.testing.assert_allclose([ours.low, ours.high], [theirs.low[1], theirs.high[1]], atol=0.1 * width)
    seeds = itertools.count(1)
    new, again, by_design, peer = harness.best_times(
        lambda: sk.compare(runs, method="standard", seed=next(seeds)),
        partial(sk.compare, runs, method="standard"),
        partial(sk.compare, runs),
        partial(harness.scipy_intervals, runs),
        rounds=25,
    )
    return [
        f"{cases:,}",
        f"{peer * 1000:.0f} ms",
        *(f"{own * 1000:.1f} ms, {peer / own:.1f}x" for own in (new, again, by_design)),
    ]


if __name__ == "__main__":
    harness.grow_heap()
    harness.table(
        [
            "Cases x 3 repeats",
            "pandas and SciPy",
            "standard, with a new seed",
            "standard, run again",
            "The default",
        ],
        map(row, (500, 5000)),
    )
    setup = "import savings_kit as sk; from benchmarks.harness import simulated_runs; runs = simulated_runs(200_000)"
    print(
        "200,000 cases: {:.1f} s, peak {:.2f} GB".format(
            *harness.in_new_process("sk.compare(runs, method='standard')", setup)
        )
    )
