"""A report's notebook, before it runs."""

import ast
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from savings_kit import checks, examples
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.reports.inputs import as_plain
from savings_kit.reports.kinds import KINDS
from savings_kit.tables import files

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


@dataclass(frozen=True)
class Template:
    path: Path
    notebook: NotebookNode
    parameters: Mapping[str, ast.expr | None]  # what its cells of parameters set, with each default

    def defaults(self, names: Collection[str]) -> dict[str, Any]:
        """Those of `names` that the notebook gives a value of its own."""
        found = {}
        for name, node in self.parameters.items():
            try:
                if name in names and node is not None and (value := ast.literal_eval(node)) is not None:
                    found[name] = value
            except ValueError:
                raise InputError(
                    f"{self.path}: the default of {name} is computed, so result.json could differ from the page. "
                    "Make it None or a plain value."
                ) from None
        return as_plain(found)

    def leaves_open(self, name: str) -> bool:
        """Whether it takes this parameter, and has no value of its own for it."""
        return name in self.parameters and not self.defaults([name])

    def refuse_undeclared(self, given: Collection[str]) -> None:
        if undeclared := [name for name in given if name not in self.parameters]:
            raise ConfigurationError(
                f"{self.path} does not take {checks.listing(undeclared)}, so its page would differ from the result. "
                "Add each to its cell tagged 'parameters', and use it."
            )


def assignments(source: str) -> dict[str, ast.expr | None]:
    found: dict[str, ast.expr | None] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found |= {target.id: node.value for target in targets if isinstance(target, ast.Name)}
    return found


def read_template(path: Path, shipped_for: str | None = None) -> Template:
    """A notebook that is `shipped_for` a kind of report takes every option of that kind."""
    text = files.read_text(path)
    try:
        notebook = nbformat.reads(text, as_version=4)
        if shipped_for:
            notebook = with_option_cells(notebook, shipped_for)
        tags = [cell.metadata.get("tags", []) for cell in notebook.cells]
        at = next(at for at, its_tags in enumerate(tags) if "parameters" in its_tags)
        # What papermill is given goes just after that cell, so a later one would overwrite it.
        cells = [notebook.cells[before] for before in range(at) if OTHER_PARAMETERS in tags[before]]
        return Template(
            path, notebook, assignments("\n".join(cell.source for cell in [*cells, notebook.cells[at]]))
        )
    except StopIteration:
        raise InputError(
            f"{path}: no cell is tagged 'parameters'. Tag the cell that sets the defaults."
        ) from None
    except SyntaxError:
        raise InputError(
            f"{path}: the cell tagged 'parameters' must be plain Python. Move the rest out."
        ) from None
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise InputError(
            f"{path}: this is not a Jupyter notebook, or it is damaged. Save it again."
        ) from None
