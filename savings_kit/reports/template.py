"""A report's notebook, before it runs."""

import ast
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from savings_kit.errors import InputError
from savings_kit.io import files


@dataclass(frozen=True)
class Template:
    path: Path
    notebook: NotebookNode
    parameters: frozenset[str]  # the names that its cell tagged `parameters` sets


def read_template(path: Path) -> Template:
    text = files.decode(files.read_bytes(path), str(path))
    try:
        notebook = nbformat.reads(text, as_version=4)
        cell = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
        names = (node for node in ast.walk(ast.parse(cell.source)) if isinstance(node, ast.Name))
        return Template(
            path, notebook, frozenset(node.id for node in names if isinstance(node.ctx, ast.Store))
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
