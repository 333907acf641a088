"""A comparison report, beside papermill plus nbconvert on a notebook that imports pandas and draws one plot.

Each side is one new process, so imports and the start of a kernel count for both.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_notebook

import savings_kit as sk
from benchmarks import harness

PEER = """
import papermill, nbconvert
papermill.execute_notebook("plain.ipynb", "done.ipynb", kernel_name="python3", progress_bar=False)
open("done.html", "w").write(nbconvert.HTMLExporter().from_filename("done.ipynb")[0])
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments: str) -> None:
            subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)

        cell = new_code_cell("import pandas as pd\npd.Series([1, 3, 2]).plot();")
        nbformat.write(new_notebook(cells=[cell]), Path(folder, "plain.ipynb"))
        ours, theirs = harness.best_times(
            lambda: run(
                "-m", "savings_kit", "report", "comparison", str(sk.example()), "-o", "out", "--force"
            ),
            lambda: run("-c", PEER),
        )
    print(f"report {ours:.2f} s, papermill and nbconvert {theirs:.2f} s: {ours / theirs:.2f}x the time")
