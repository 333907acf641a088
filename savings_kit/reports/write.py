"""Make one report: check, compute, run the notebook, publish."""

import glob
import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from savings_kit import checks, examples
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files
from savings_kit.reports import inputs, manifest, parameters, publish
from savings_kit.reports.kinds import KINDS, refuse_guessed_baseline
from savings_kit.reports.template import read_template
from savings_kit.results import Result


@dataclass(frozen=True)
class Report:
    """A published report. `page` is the file to open or send. `is_new` is False if nothing had changed."""

    folder: Path
    is_new: bool
    _result: Callable[[], Result] = field(repr=False, compare=False)

    @property
    def page(self) -> Path:
        return self.folder / manifest.PAGE

    @property
    def result(self) -> Result:
        return self._result()


def write_report(
    kind: str,
    source: Any = None,
    *,
    output: files.PathLike,
    title: str | None = None,
    template: files.PathLike | None = None,
    timeout: float = 600,
    force: bool = False,
    **options: Any,
) -> Report:
    """Run a report's notebook, and publish it with its page, its result and a manifest in the folder `output`.

    Args:
        kind: "comparison", "audit", "plan" or "holdout".
        source: The runs, the pilot or the usage, as paths or patterns. Runs may be a DataFrame.
        template: Your own notebook, with a cell tagged ``parameters``.
        timeout: Seconds that the notebook may take.
        force: Run it even if the inputs, the parameters and the versions are those of the report that is there.
        **options: Those of `compare`, `audit`, `plan` or `account`, and any that the template declares. A holdout
            takes `fraction` and `salt` for its policy, and `days` for a window of whole days before today.
    """
    given = {"source": source, "title": title, "template": template, "timeout": timeout, **options}
    return Draft(
        kind, given, files.local_path(output), Path.cwd(), force=checks.flag("force", force)
    ).publish()


class Draft:
    """A report that has passed every check that needs no kernel. Relative paths start from `base`."""

    def __init__(self, kind: str, given: Mapping[str, Any], folder: Path, base: Path, *, force: bool) -> None:
        spec = KINDS[checks.choice("kind", kind, KINDS)]
        given = {name: value for name, value in given.items() if value is not None}
        self._folder, self._title = folder, str(given.pop("title", spec.title))
        self._timeout = checks.amount("timeout", given.pop("timeout", 600))
        self._own = base / files.local_path(given.pop("template")) if "template" in given else None
        self._template = read_template(self._own or examples.shipped("notebooks", ".ipynb")[kind])
        checks.known_names(
            "parameter", given, {"source", *spec.options, *spec.more, *self._template.parameters}
        )

        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        try:
            self._prepare(kind, given, base, force)
        except BaseException:
            self._scratch.cleanup()
            raise

    def _prepare(self, kind: str, given: dict[str, Any], base: Path, force: bool) -> None:
        spec, real, now = KINDS[kind], self._folder.resolve(), datetime.now(UTC)
        self._stored: dict[str, bytes] = {}
        stored = str(Path(self._scratch.name, manifest.RUNS))
        if spec.stores_runs and parameters.holds_frame(given.get("source")):
            self._stored[manifest.RUNS], given = parameters.as_file(given)
            Path(stored).write_bytes(self._stored[manifest.RUNS])
            given["source"] = stored
        given = (
            parameters.with_window(parameters.as_plain(given), now)
            if spec.more
            else parameters.as_plain(given)
        )
        by_pattern = isinstance(given.get("source"), str) and glob.has_magic(given["source"])
        # The template's own defaults shape its page, so they must shape the result too.
        defaults = self._template.defaults({"source", *spec.options} - set(given))
        self._parameters = {
            **inputs.located(defaults, self._template.path.parent, streamed=spec.streams),
            **inputs.located(given, base, streamed=spec.streams),
        }
        if "source" not in self._parameters and kind != "plan":
            raise ConfigurationError(f"A {kind} report needs a source: the files to read.")

        self._hashes = {path: inputs.digest(Path(path)) for path in inputs.paths_in(self._parameters)}
        self._names = inputs.portable(self._hashes, real) | ({stored: manifest.RUNS} if self._stored else {})
        recipe = {
            "kind": kind,
            "title": self._title,
            "parameters": inputs.with_paths(self._parameters, self._names.__getitem__),
            "inputs": [
                {"path": self._names[path], "sha256": digest} for path, digest in self._hashes.items()
            ],
            "template": {"name": self._template.path.name, "sha256": inputs.digest(self._template.path)},
            "versions": manifest.versions(self._parameters),
        }
        follows_clock = "history" in self._parameters and "as_of" not in self._parameters
        key = inputs.digest_of(json.dumps([recipe, follows_clock and f"{now:%F}"], sort_keys=True).encode())
        there = manifest.read_if_there(real)
        self._is_current = bool(
            not force and there and there.get("key") == key and not manifest.altered_files(real, there)
        )
        if follows_clock:
            as_of = there["parameters"]["as_of"] if there and self._is_current else now.isoformat()
            self._parameters["as_of"] = recipe["parameters"]["as_of"] = as_of  # type: ignore[index]
        self._recipe, self._made_at = {**recipe, "key": key}, now
        self._result = cache(lambda: spec.result(self._parameters))
        if self._is_current and not self._stored:
            return
        self._template.refuse_undeclared(self._parameters)
        written = [
            manifest.NAME,
            manifest.RESULT,
            manifest.PAGE,
            manifest.NOTEBOOK,
            manifest.SUMMARY,
            *self._stored,
        ]
        files.refuse_to_overwrite([real / name for name in written], [*self._hashes, self._template.path])
        publish.refuse_foreign(real, written)
        result = self._result()
        if by_pattern:
            refuse_guessed_baseline(result, self._parameters)

    def publish(self) -> Report:
        with self._scratch:
            if not self._is_current:
                contents = self._contents()
                for path, digest in self._hashes.items():
                    if inputs.digest(Path(path)) != digest:
                        raise InputError(f"{path} changed while the report was being made. Make it again.")
                publish.publish(self._folder, contents, keep=[Path(path) for path in self._hashes])
        return Report(self._folder, not self._is_current, self._result)

    def _contents(self) -> dict[str, bytes]:
        from savings_kit.reports import render  # papermill and nbconvert are slow to import
        from savings_kit.reports.execute import execute

        recipe: dict[str, Any] = self._recipe
        result, scratch = self._result(), Path(self._scratch.name)
        folder = self._own.parent if self._own else scratch
        done = execute(self._template.notebook, self._parameters, scratch, folder, self._timeout)
        hidden = {**self._names, str(folder.resolve()): ".", str(scratch): "."}
        done = render.without_machine(done, recipe["parameters"], hidden)
        footer = f"Made on {self._made_at:%F} by savings_kit {recipe['versions']['savings-kit']}"
        names = [Path(name).name for name in self._names.values()]
        footer += f", from {checks.listing(names, most=5)}." if names else "."
        figures = result.to_dict()
        texts = {
            manifest.NOTEBOOK: render.to_text(done),
            manifest.PAGE: render.to_page(done, self._title, footer),
            manifest.RESULT: files.to_json(figures),
            manifest.SUMMARY: result.to_markdown() + "\n",
        }
        contents = {name: text.encode() for name, text in texts.items()} | self._stored
        document = {
            "format": manifest.FORMAT,
            "format_version": manifest.FORMAT_VERSION,
            "made_at": self._made_at.isoformat(),
            **recipe,
            "seed": KINDS[recipe["kind"]].seed(figures, self._parameters),
            "answer": result._answer(),
            "files": {name: inputs.digest_of(data) for name, data in contents.items()},
        }
        return contents | {manifest.NAME: files.to_json(document).encode()}
