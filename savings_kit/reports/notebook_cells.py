"""The cells of the shipped notebooks that follow from the options. `make notebooks` writes them into the files."""

import textwrap

import nbformat
from nbformat import NotebookNode

from savings_kit import examples
from savings_kit.reports.kinds import KINDS


def with_option_cells(notebook: NotebookNode, kind: str) -> NotebookNode:
    options = KINDS[kind].options
    parameters = ["# The files to read. Without any, a simulated example is shown.", "source = None"]
    for name, option in options.items():
        parameters += [
            textwrap.fill(option.description(), 110, initial_indent="# ", subsequent_indent="# "),
            f"{name} = None",
        ]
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
