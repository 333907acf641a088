"""Run a notebook with papermill, under this interpreter and apart from the user's Jupyter set-up."""

import logging
import math
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError
from nbformat import NotebookNode
from papermill.exceptions import PapermillExecutionError

from savings_kit.errors import ReportError
from savings_kit.streams import clock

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
    moment = clock.as_environment()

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
