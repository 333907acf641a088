"""Make one report: check, compute, run the notebook, publish."""

import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import nbformat

from savings_kit import checks, examples
from savings_kit.io import files
from savings_kit.reports import inputs, render
from savings_kit.reports.execute import execute
from savings_kit.reports.kinds import KINDS
from savings_kit.reports.publish import MANIFEST, publish
from savings_kit.reports.template import read_template
from savings_kit.results import Result

FORMAT, FORMAT_VERSION = "savings-kit/manifest", 1


@dataclass(frozen=True)
class Report:
    """A published report. `page` is the file to open or send."""

    folder: Path
    result: Result

    @property
    def page(self) -> Path:
        return self.folder / "report.html"


def write_report(
    kind: str,
    source: Any = None,
    *,
    output: files.PathLike,
    title: str | None = None,
    timeout: float = 600,
    **parameters: Any,
) -> Report:
    """Run a report's notebook, and publish it with its page, its result and a manifest in the folder `output`."""
    spec = KINDS[checks.choice("kind", kind, KINDS)]
    checks.known_names("parameter", parameters, spec.options)
    folder = files.local_path(output)
    notebook = read_template(examples.shipped("notebooks", ".ipynb")[kind])
    given = inputs.with_paths(spec, {"source": source, **parameters}, inputs.absolute)
    given = {name: value for name, value in given.items() if value is not None}
    result = spec.result(given)
    names = {path: inputs.portable(path, folder) for path in inputs.paths_in(spec, given)}
    shown = inputs.with_paths(spec, given, names.__getitem__)
    with tempfile.TemporaryDirectory() as scratch:
        done = execute(
            notebook.notebook, given, Path(scratch), Path(scratch), checks.amount("timeout", timeout)
        )
    done = render.without_machine(done, shown, names)
    now, version = datetime.now(UTC), metadata.version("savings-kit")
    footer = f"Made on {now:%Y-%m-%d} by savings_kit {version}, from {', '.join(Path(name).name for name in names)}."
    texts = {
        "report.ipynb": nbformat.writes(done),
        "report.html": render.to_page(done, title or spec.title, footer),
        "result.json": files.to_json(result.to_dict()),
    }
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "parameters": shown,
        "inputs": [{"path": name, "sha256": inputs.digest(Path(path))} for path, name in names.items()],
    }
    publish(
        folder, {name: text.encode() for name, text in {**texts, MANIFEST: files.to_json(manifest)}.items()}
    )
    return Report(folder, result)
