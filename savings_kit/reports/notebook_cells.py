"""The cells of the shipped notebooks that follow from the options. `make notebooks` writes them into the files."""

import textwrap

import nbformat
from nbformat import NotebookNode

from savings_kit import examples
from savings_kit.reports.kinds import KINDS

_ARMS = {"source": '"runs.csv"', "baseline": '"old"', "variant": '"new"'}
_USUAL = {  # each with an example
    "comparison": {**_ARMS, "method": '"suite", for these very cases, or "robust", for others like them'},
    "audit": {
        **_ARMS,
        "claim": '"30%", "about 50%" or "14x"',
        "by": '"model", for the answer on each',
        "spend": "10_000, your bill for a month",
        "fee": "500, the tool's price for a month",
    },
    "plan": {
        "source": '"pilot.csv", if you have a pilot',
        "pass_rate": '"90%"',
        "cost_per_run": "0.05",
        "saving": '"20%", the saving that you expect',
        "cases": "100",
        "budget": "50",
    },
    "traffic": {
        **_ARMS,
        "source": '"requests/*.parquet"',
        "cluster": '"user_id", if each user stayed in one arm',
        "fraction": '"50%", the share that was meant to get the variant',
    },
    "holdout": {
        "source": '"usage/*.parquet"',
        "fraction": '"10%", the share that is held out',
        "every": '"week", for the trend',
    },
}


def with_option_cells(notebook: NotebookNode, kind: str) -> NotebookNode:
    options = KINDS[kind].options
    usual = _USUAL[kind]
    parameters = ["# What most people set. With nothing set, an example is shown."]
    parameters += [f"{name} = None  # such as {example}" for name, example in usual.items()]
    parameters += ["", "# The rest are seldom needed. None takes the default."]
    for name, option in options.items():
        if name not in usual:
            comment = textwrap.fill(option.description(), 110, initial_indent="# ", subsequent_indent="# ")
            parameters += [comment, f"{name} = None"]
    given = ["given = {", *(f'    "{name}": {name},' for name in options), "}"]
    given.append("options = {name: value for name, value in given.items() if value is not None}")
    for cell in notebook.cells:
        for tag, lines in (("parameters", parameters), ("options", given)):
            if tag in cell.metadata.get("tags", []):
                cell.source = "\n".join(lines)
    return notebook


if __name__ == "__main__":
    for kind in KINDS:
        path = examples.shipped("notebooks", ".ipynb")[kind]
        nbformat.write(with_option_cells(nbformat.read(path, as_version=4), kind), path)
