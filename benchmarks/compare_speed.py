"""`compare` beside pandas and scipy.stats.bootstrap, and its memory on 200,000 cases."""

from functools import partial

import numpy as np

import savings_kit as sk
from benchmarks import harness


def row(cases: int) -> list[str]:
    runs = harness.simulated_runs(cases)
    ours, theirs = sk.compare(runs).change.cost_per_success, harness.scipy_intervals(runs)
    width = theirs.high[1] - theirs.low[1]
    np.testing.assert_allclose([ours.low, ours.high], [theirs.low[1], theirs.high[1]], atol=0.1 * width)
    own, peer = harness.best_times(
        partial(sk.compare, runs), partial(harness.scipy_intervals, runs), rounds=9
    )
    return [f"{cases:,}", f"{own * 1000:.0f} ms", f"{peer * 1000:.0f} ms", f"{peer / own:.1f}x"]


if __name__ == "__main__":
    harness.table(["Cases x 3 repeats", "compare", "pandas and SciPy", "Ratio"], map(row, (500, 5000)))
    setup = "import savings_kit as sk; from benchmarks.harness import simulated_runs; runs = simulated_runs(200_000)"
    print(
        "200,000 cases: {:.1f} s, peak {:.2f} GB".format(*harness.in_new_process("sk.compare(runs)", setup))
    )
