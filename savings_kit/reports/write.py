"""Make one report: check, compute, run the notebook, publish."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field
from functools import cache, partial
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from savings_kit import checks, examples
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.planning.find import with_an_arm
from savings_kit.production import sums
from savings_kit.production.sums import held_at
from savings_kit.reports import inputs, manifest
from savings_kit.reports.kinds import KINDS
from savings_kit.reports.template import read_template
from savings_kit.results import Gated
from savings_kit.show.document import NO_MATHS, printable
from savings_kit.tables import files
from savings_kit.tables.documents import read_document, to_json
from savings_kit.tables.times import moment


class Recipe:
    """Relative paths start from `base`, and recorded ones from `folder`. Runs from memory are saved in `scratch`."""

    def __init__(self, kind: str, given: Mapping[str, Any], base: Path, folder: Path, scratch: Path) -> None:
        self.kind, self.made_at = checks.choice("kind", kind, KINDS), sums.now().to_pydatetime()
        self.spec = spec = KINDS[kind]
        given, self.stored = dict(given), dict[str, bytes]()
        if spec.stores_runs and inputs.holds_frame(given.get("source")):
            if spec.takes_one_arm:
                given["source"], _ = with_an_arm(given["source"], given)
            self.stored[manifest.RUNS], given = inputs.as_file(given)
            given["source"] = scratch / manifest.RUNS
            given["source"].write_bytes(self.stored[manifest.RUNS])
        given = inputs.as_plain(given)
        self.title, own = str(given.pop("title", spec.title)), given.pop("template", None)
        self.is_shipped = own is None
        if own is None:
            self.template = read_template(examples.shipped("notebooks", ".ipynb")[kind], shipped_for=kind)
        else:
            self.template = read_template(base / files.local_path(str(own)))
        self.parameters = self._resolved(given, base)
        self.is_from_pattern = isinstance(self.parameters.get("source"), list) and (
            len(checks.several("source", given.get("source"))) == 1
        )
        self.hashes = self._hash_inputs()
        self.names = inputs.portable_names(inputs.paths_in(self.parameters), folder) | {
            str(scratch / name): name for name in self.stored
        }

        self._follows_clock = spec.follows_clock_with in self.parameters and "as_of" not in self.parameters
        if self._follows_clock:
            self.parameters["as_of"] = self.made_at.isoformat()

    def _hash_inputs(self) -> dict[str, str]:
        paths = inputs.paths_in(self.parameters)
        return {file: inputs.digest(Path(file)) for path in paths for file in inputs.files_of(path)}

    def _resolved(self, given: Mapping[str, Any], base: Path) -> dict[str, Any]:
        ours = {"source", *self.spec.parameters}
        checks.known_names("parameter", given, {*ours, *self.template.parameters})
        if given.get("max_age") == "auto" and not self.template.leaves_open("max_age"):
            given = {name: value for name, value in given.items() if name != "max_age"}
        # The template's own defaults shape its page, so they must shape the result too.
        defaults = self.template.defaults(ours - set(given))
        resolved = {
            **inputs.located(defaults, self.template.path.parent, streamed=self.spec.streams),
            **inputs.located(given, base, streamed=self.spec.streams),
        }
        resolved = inputs.with_window(resolved, self.made_at) if self.spec.has_window else resolved
        if "source" not in resolved and self.spec.needs_source:
            raise ConfigurationError(f"A {self.kind} report needs a source: the files to read.")
        self.template.refuse_undeclared(resolved)
        return resolved

    def recorded(self) -> dict[str, Any]:
        """As a manifest holds it, with nothing of this machine."""
        own = {
            name: value
            for name, value in self.parameters.items()
            if name not in ("source", *self.spec.options)
        }
        return {
            "kind": self.kind,
            "title": self.title,
            "parameters": inputs.with_paths(self.parameters, self.names.__getitem__)
            | inputs.without_home(own),
            "inputs": [{"path": self.names[path], "sha256": digest} for path, digest in self.hashes.items()],
            "template": {"name": self.template.path.name, "sha256": inputs.digest(self.template.path)},
            "versions": manifest.versions(self.parameters),
        }

    def adopt_if_current(self, folder: Path) -> bool:
        """Whether the report in `folder` was made from this recipe, and is intact. If so, take its moment."""
        there = manifest.read_if_there(folder)
        if not there or not manifest.is_unchanged(folder, there):
            return False
        asked, moment_there = self.recorded(), {}
        if self._follows_clock and there["made_at"][:10] == f"{self.made_at:%F}":
            moment_there = {"as_of": there["made_at"]}
        asked["parameters"] |= moment_there
        if manifest.request_key(asked) != manifest.request_key(there):
            return False
        self.parameters |= moment_there
        return True

    def result(self) -> Gated:
        with sums.held_at(self.made_at):
            return self.spec.result(self.parameters)

    def is_overtaken(self, folder: Path, result: Callable[[], Gated]) -> bool:
        """Whether time alone has changed what the current report in `folder` would find, as when a feed dies."""
        if not self.spec.has_window:
            return False
        until, made_at = self.parameters.get("until"), manifest.read(folder)["made_at"]
        was_still_open = until is not None and moment("until", until) > moment("made_at", made_at)
        if "max_age" not in self.parameters and not was_still_open:
            return False
        stored = read_document(folder / manifest.RESULT)
        return _codes(stored) != _codes(result().to_dict())

    def refuse_changed_inputs(self) -> None:
        now = self._hash_inputs()
        for path in now | self.hashes:
            if now.get(path) != self.hashes.get(path):
                raise InputError(f"{path} changed while the report was being made. Make it again.")


def _codes(figures: Any) -> set[str]:
    return {finding["code"] for finding in figures["findings"]}


@dataclass(frozen=True)
class Report:
    """A published report, as `write_report` returns it. In Jupyter it displays a link to its page.

    Attributes:
        folder: The folder that holds the report's files.
        is_new: Whether this call published it. It is False if nothing had changed, or if a call that began later
            published first.
        page: The HTML file to open or send.
        result: What the report is about: the result of its kind's function, such as a `Comparison`. A holdout's is a
            `TenantReports`.
    """

    folder: Path
    is_new: bool
    _result: Callable[[], Gated] = field(repr=False, compare=False)

    @property
    def page(self) -> Path:
        return self.folder / manifest.PAGE

    @property
    def result(self) -> Gated:
        return self._result()

    def _repr_html_(self) -> str:
        try:  # Jupyter follows a link from the notebook's folder, and a browser refuses one to file://
            link = quote(os.fsencode(Path(os.path.relpath(self.page)).as_posix()))
        except ValueError:  # it is on another drive
            link = self.page.resolve().as_uri()
        return (
            f'<p class="{NO_MATHS}">{"Published" if self.is_new else "Already published"}: '
            f'<a href="{link}" target="_blank">{escape(printable(str(self.page)))}</a></p>'
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self.folder, self.is_new, partial(copy, self.result))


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
    """Run a report's notebook, and publish it in a folder as a page that you can send to others.

    The folder gets report.html, report.ipynb, result.json, summary.md and manifest.json. If the notebook fails,
    a report that was already there is kept.

    Args:
        kind: Which report to make: "comparison", "audit", "find", "plan", "bill", "holdout" or "traffic".
        source: The runs, the pilot, the usage records or the requests, as paths or patterns. The runs of a
            comparison, an audit or a search may also be a DataFrame. Only a plan can do without a source.
        output: The folder to publish in. It is made if it does not exist.
        title: The heading of the page. Without it, each kind has its own.
        template: Your own notebook to run in place of ours. It needs a cell tagged ``parameters``.
        timeout: How many seconds the notebook may take.
        force: Run the notebook even if the inputs, parameters and versions are those of the report that is there.
        **options: The options of `compare`, `audit`, `find_savings`, `plan`, `explain_bill`, `account` or
            `compare_traffic`, according to the kind, and any parameters that the template declares. A holdout takes
            `fraction` and `salt` for its policy. It, a bill and traffic take `days`, for a window of whole days
            before today.

    Returns:
        A `Report`, whose `page` is the file to open.

    Raises:
        InputError: The source or the template cannot be read, or an input changed while the report was being made.
        ConfigurationError: The kind or an option is not valid, the folder cannot be written, or the report would
            overwrite a file that is not its own.
        ReportError: The notebook failed, ran out of time, or showed another verdict than the report's.

    Examples:
        >>> import savings_kit as sk
        >>> report = sk.write_report("comparison", sk.example("runs"), output="report")  # simulated
        >>> report.page.name, report.result.verdict.reason
        ('report.html', 'measured_saving')
    """
    given = {"source": source, "title": title, "template": template, "timeout": timeout, **options}
    return Draft(
        kind, given, files.local_path(output), Path.cwd(), force=checks.flag("force", force)
    ).publish()


class Draft:
    """A report that has passed every check that needs no kernel. Relative paths start from `base`."""

    def __init__(self, kind: str, given: Mapping[str, Any], folder: Path, base: Path, *, force: bool) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        self._folder, self._timeout = folder, checks.amount("timeout", given.pop("timeout", 600))
        real = folder.resolve()
        with ExitStack() as stack:
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            self._recipe = recipe = Recipe(kind, given, base, real, self._scratch)
            self._result = cache(recipe.result)
            self._is_current = (
                not force and recipe.adopt_if_current(real) and not recipe.is_overtaken(real, self._result)
            )
            if not self._is_current or recipe.stored:  # runs from memory go with the scratch folder
                written = [*manifest.FILES, *recipe.stored]
                files.refuse_to_overwrite(
                    [real / name for name in written], [*recipe.hashes, recipe.template.path]
                )
                manifest.refuse_foreign(real, written)
                result = self._result()
                if recipe.is_from_pattern:
                    recipe.spec.check_matches(result, recipe.parameters)
            self._clean_up = stack.pop_all()

    def publish(self) -> Report:
        recipe, is_new = self._recipe, False
        with self._clean_up:
            if not self._is_current:
                contents = self._contents()
                recipe.refuse_changed_inputs()
                is_new = manifest.publish(
                    self._folder, contents, list(map(Path, recipe.hashes)), recipe.made_at
                )
        return Report(self._folder, is_new, self._result)

    def _contents(self) -> dict[str, bytes]:
        from savings_kit.reports import notebook
        from savings_kit.reports.notebook import execute

        recipe, result, scratch = self._recipe, self._result(), self._scratch
        recorded = recipe.recorded()
        folder = scratch if recipe.is_shipped else recipe.template.path.parent
        with held_at(recipe.made_at):
            done = execute(recipe.template.notebook, recipe.parameters, scratch, folder, self._timeout)
        notebook.refuse_other_answer(done, result)
        given = {path: recipe.names[path] for path in inputs.paths_in(recipe.parameters)}
        hidden = {**given, str(folder.resolve()): ".", str(scratch): "."}
        done = notebook.without_machine(done, recorded["parameters"], hidden)
        texts = {
            manifest.NOTEBOOK: notebook.to_text(done),
            manifest.RESULT: to_json(result.to_dict()),
            manifest.SUMMARY: result.to_markdown() + "\n",
        }
        contents = {name: text.encode() for name, text in texts.items()} | recipe.stored
        made = {
            "format": manifest.FORMAT,
            "format_version": manifest.FORMAT_VERSION,
            "made_at": recipe.made_at.isoformat(),
            **recorded,
            **manifest.outcome(recipe.spec, result, recipe.parameters),
            "files": {name: inputs.digest_of(data) for name, data in contents.items()},
        }
        contents[manifest.PAGE] = notebook.to_page(done, recipe.title, manifest.footer(made)).encode()
        made["files"][manifest.PAGE] = inputs.digest_of(contents[manifest.PAGE])
        return contents | {manifest.NAME: to_json(manifest.with_key(made)).encode()}
