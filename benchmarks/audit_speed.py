"""A whole audit of 500 cases, beside one scipy.stats.bootstrap call for the comparison's intervals."""

import tempfile
from functools import partial
from pathlib import Path

import savings_kit as sk
from benchmarks import harness

if __name__ == "__main__":
    harness.grow_heap()
    runs = harness.simulated_runs(500)
    with tempfile.TemporaryDirectory() as folder:
        export = sk.compare(runs).export(Path(folder, "saving.csv"))
        own, peer = harness.best_times(
            lambda: sk.audit(export, claim=0.2).explain(), partial(harness.scipy_intervals, runs)
        )
    print(f"audit {own * 1000:.0f} ms, one bootstrap {peer * 1000:.0f} ms: as long as {own / peer:.1f} calls")
