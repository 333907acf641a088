"""The cells of the shipped notebooks that follow from the options. `make notebooks` writes them into the files."""

import textwrap

import nbformat
from nbformat import NotebookNode

from savings_kit import examples
from savings_kit.reports.kinds import KINDS


def with_option_cells(notebook: NotebookNode, kind: str) -> NotebookNode:
    options = KINDS[kind].options
    usual = KINDS[kind].usual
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
