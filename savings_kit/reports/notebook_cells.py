"""The cells of the shipped notebooks that follow from the options. `make notebooks` writes them into the files."""

import textwrap

import nbformat
from nbformat import NotebookNode

from savings_kit import examples
from savings_kit.reports.kinds import KINDS

OTHER_PARAMETERS = "other-parameters"  # the tag of a folded cell, which sets those that are seldom needed


def with_option_cells(notebook: NotebookNode, kind: str) -> NotebookNode:
    options, usual = KINDS[kind].options, KINDS[kind].usual
    others = [name for name in options if name not in usual]
    defaults = ["# The parameters that are seldom needed. The last cell says what each is for."]
    defaults += [" = ".join([*line.split(), "None"]) for line in textwrap.wrap(" ".join(others), 75)]
    parameters = ["# With nothing set, an example is shown. The last cell lists what else you can set here."]
    parameters += [f"{name} = None  # such as {example}" for name, example in usual.items()]
    given = ["given = {", *(f'    "{name}": {name},' for name in options), "}"]
    given.append("options = {name: value for name, value in given.items() if value is not None}")
    guide = [
        "## Parameters that are seldom needed",
        "",
        "To use one, set it beside `source`, and run all cells.",
        "",
    ]
    guide += [f"- `{name}`: {options[name].description()}" for name in others]
    sources = {OTHER_PARAMETERS: defaults, "parameters": parameters, "options": given, "guide": guide}
    for cell in notebook.cells:
        for tag in sources.keys() & cell.metadata.get("tags", []):
            cell.source = "\n".join(sources[tag])
    return notebook


if __name__ == "__main__":
    for kind in KINDS:
        path = examples.shipped("notebooks", ".ipynb")[kind]
        nbformat.write(with_option_cells(nbformat.read(path, as_version=4), kind), path)
