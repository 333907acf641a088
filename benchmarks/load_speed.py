"""`read_runs` on a clean CSV of a million simulated runs, beside `pandas.read_csv`."""

import tempfile
from pathlib import Path

import pandas as pd

import savings_kit as sk
from benchmarks import harness

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.csv")
        harness.simulated_runs(100_000, repeats=5).to_csv(path, index=False)
        ours, theirs = harness.best_times(lambda: sk.read_runs(path), lambda: pd.read_csv(path))
    print(f"read_runs {ours:.2f} s, pandas.read_csv {theirs:.2f} s: {ours / theirs:.2f}x the time")
