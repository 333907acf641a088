"""`read_runs` on 10,000 files of one simulated run each, beside `json.load` on each."""

import json
import tempfile
from pathlib import Path

import savings_kit as sk
from benchmarks import harness

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for run in harness.simulated_runs(5000, repeats=1).to_dict("records"):
            paths.append(f"{folder}/{run.pop('case')}-{run.pop('arm')}.json")
            Path(paths[-1]).write_text(json.dumps(run))

        def load_each() -> None:
            for path in paths:
                with open(path) as stream:  # noqa: PTH123 - the fastest way
                    json.load(stream)

        ours, theirs = harness.best_times(lambda: sk.read_runs(f"{folder}/{{case}}-{{arm}}.json"), load_each)
    print(f"read_runs {ours:.2f} s, json.load {theirs:.2f} s: {ours / theirs:.1f}x the time")
