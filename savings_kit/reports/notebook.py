"""Run a report's notebook with papermill, and render the page that people get."""

import logging
import math
import sys
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
import nh3
import papermill
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from papermill.exceptions import PapermillExecutionError
from papermill.translators import translate_parameters

from savings_kit.errors import ReportError
from savings_kit.production.sums import as_environment
from savings_kit.reports.inputs import without_home
from savings_kit.results import Result, document_of
from savings_kit.show.document import page, picture

logging.getLogger("papermill").addHandler(logging.NullHandler())  # its complaints come back as a ReportError


def execute(
    notebook: NotebookNode, parameters: Mapping[str, Any], scratch: Path, folder: Path, timeout: float
) -> NotebookNode:
    """Run every cell in `folder`, within `timeout` seconds in all, or raise `ReportError`."""
    deadline = time.monotonic() + timeout
    try:
        done: NotebookNode = papermill.execute_notebook(
            notebook,
            None,
            dict(parameters),
            kernel_name="python3",
            language="python",
            progress_bar=False,
            request_save_on_cell_execute=False,
            kernel_manager_class=_manager(scratch),
            resources={"metadata": {"path": str(folder)}},
            timeout_func=lambda _: max(1, math.ceil(deadline - time.monotonic())),
            shutdown_kernel="immediate",
        )
    except PapermillExecutionError as error:
        raise ReportError(
            f"The notebook failed in cell {error.cell_index + 1}: {error.ename}: {error.evalue}"
        ) from None
    except CellTimeoutError:
        raise ReportError(f"The notebook did not finish in {timeout:g} seconds. Raise the timeout.") from None
    except RuntimeError as error:
        raise ReportError(f"The notebook's kernel died or did not start: {error}") from None
    for number, cell in enumerate(done.cells, 1):  # papermill takes sys.exit(0) for success
        failed = any(output.output_type == "error" for output in cell.get("outputs", []))
        if failed or cell.metadata.papermill.get("status") != "completed":
            raise ReportError(f"The notebook stopped early, in cell {number}. Remove any exit from it.")
    return done


def _manager(scratch: Path) -> type[AsyncKernelManager]:
    moment = as_environment()

    class ThisInterpreter(KernelSpecManager):
        def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
            return KernelSpec(
                argv=[
                    sys.executable,
                    "-m",
                    "ipykernel_launcher",
                    "-f",
                    "{connection_file}",
                    "--log-level=ERROR",
                ],
                language="python",
                env={
                    "IPYTHONDIR": str(scratch / "ipython"),  # so that no start-up script of the user's runs
                    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
                    **moment,
                },
            )

    class Manager(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options, kernel_spec_manager=ThisInterpreter())

    return Manager


_TAGS = nh3.ALLOWED_TAGS - {"img", "area", "map"}
_ATTRIBUTES = {
    "*": {"class"},
    "a": {"href"},
    "td": {"colspan", "rowspan", "data-label"},
    "th": {"colspan", "rowspan"},
}
_SHOWN = ["text/html", "text/markdown", "image/png", "image/jpeg", "text/plain"]  # no script, no widget


def without_machine(
    notebook: NotebookNode, parameters: Mapping[str, Any], paths: Mapping[str, str]
) -> NotebookNode:
    """The notebook with portable `parameters`, with `paths` replaced, and with nothing else of this machine."""
    notebook.metadata.pop("papermill", None)
    notebook.metadata.pop("widgets", None)
    replacements = sorted(paths.items(), key=lambda pair: -len(pair[0]))
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        cell.metadata.pop("execution", None)
        if "injected-parameters" in cell.metadata.get("tags", []):
            cell.source = translate_parameters("python3", "python", dict(parameters))
        cell.source = without_home(cell.source)
        if cell.cell_type == "code":  # standard error holds warnings, with paths in them
            kept = [
                output
                for output in cell.outputs
                if output.get("name") != "stderr" and output.get("data") != {}
            ]
            cell.outputs = [nbformat.from_dict(_replaced(output, replacements)) for output in kept]
    return notebook


def _replaced(value: Any, replacements: list[tuple[str, str]]) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key in ("image/png", "image/jpeg") else _replaced(item, replacements)
            for key, item in value.items()
            if not key.startswith("application/vnd.jupyter.widget")
        }
    if isinstance(value, str):
        for private, portable in replacements:
            value = value.replace(private, portable) if len(private) > 1 else value
    return without_home(value)


def verdicts_in(notebook: NotebookNode) -> str:
    """Give the HTML of the outputs that show a verdict."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}).get("text/html", "") for output in outputs]
    return "".join(each for each in shown if 'class="sk-answer' in each)


def refuse_other_answer(notebook: NotebookNode, result: Result) -> None:
    """A notebook need not show a verdict. If it shows any, the one in result.json must be among them."""
    shown = verdicts_in(notebook)
    if shown and document_of(result).answer.html() not in shown:
        raise ReportError(
            "The notebook shows another result than its parameters give, so the page would differ from result.json. "
            "Pass each parameter on unchanged, and show that result too."
        )


def to_text(notebook: NotebookNode) -> str:
    return str(nbformat.writes(notebook))


def to_page(notebook: NotebookNode, title: str, footer: str) -> str:
    exporter = HTMLExporter(
        template_name="basic",
        exclude_input=True,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
        exclude_raw=True,
        sanitize_html=True,
        filters={"clean_html": _clean},  # nbconvert's own would take headings and table heads too
    )
    exporter.config.NbConvertBase.display_data_priority = _SHOWN
    shown = nbformat.from_dict(
        {**notebook, "cells": [cell for cell in notebook.cells if not _is_hidden(cell)]}
    )
    pictures = _take_pictures(shown)
    body = exporter.from_notebook_node(shown)[0]
    for marker, markup in pictures.items():
        body = body.replace(marker, markup)
    return page(title, body, footer)


def _take_pictures(notebook: NotebookNode) -> dict[str, str]:
    """Put a marker in the place of each SVG, since the sanitizer lets no image through."""
    pictures = {}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if "image/svg+xml" in output.get("data", {}):
            about, marker = output["metadata"].get("image/svg+xml", {}), f"picture-{uuid.uuid4()}"
            pictures[marker] = picture(
                output["data"]["image/svg+xml"], about.get("narrow"), about.get("alt", "A plot")
            )
            output["data"] = nbformat.from_dict({"text/html": marker})
    return pictures


def _is_hidden(cell: NotebookNode) -> bool:
    return "remove-cell" in cell.metadata.get("tags", [])


def _clean(markup: object) -> str:
    return nh3.clean(str(markup), tags=_TAGS, attributes=_ATTRIBUTES)
