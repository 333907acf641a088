"""All that decides what a report says: its template, its parameters as resolved, and its inputs' hashes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from savings_kit import checks, examples
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files
from savings_kit.io.tables import json_text
from savings_kit.io.tables.times import moment
from savings_kit.replay.find import with_an_arm
from savings_kit.reports import inputs, manifest, parameters
from savings_kit.reports.kinds import KINDS
from savings_kit.reports.template import read_template
from savings_kit.results import Gated
from savings_kit.streams import clock


class Recipe:
    """Relative paths start from `base`, and recorded ones from `folder`. Runs from memory are saved in `scratch`."""

    def __init__(self, kind: str, given: Mapping[str, Any], base: Path, folder: Path, scratch: Path) -> None:
        self.kind, self.made_at = checks.choice("kind", kind, KINDS), clock.now().to_pydatetime()
        self.spec = spec = KINDS[kind]
        given, self.stored = dict(given), dict[str, bytes]()
        if spec.stores_runs and parameters.holds_frame(given.get("source")):
            if spec.takes_one_arm:
                given["source"], _ = with_an_arm(given["source"], given)
            self.stored[manifest.RUNS], given = parameters.as_file(given)
            given["source"] = scratch / manifest.RUNS
            given["source"].write_bytes(self.stored[manifest.RUNS])
        given = parameters.as_plain(given)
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
        resolved = parameters.with_window(resolved, self.made_at) if self.spec.has_window else resolved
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
        with clock.held_at(self.made_at):
            return self.spec.result(self.parameters)

    def is_overtaken(self, folder: Path, result: Callable[[], Gated]) -> bool:
        """Whether time alone has changed what the current report in `folder` would find, as when a feed dies."""
        if not self.spec.has_window:
            return False
        until, made_at = self.parameters.get("until"), manifest.read(folder)["made_at"]
        was_still_open = until is not None and moment("until", until) > moment("made_at", made_at)
        if "max_age" not in self.parameters and not was_still_open:
            return False
        stored = json_text.read_document(folder / manifest.RESULT)
        return _codes(stored) != _codes(result().to_dict())

    def refuse_changed_inputs(self) -> None:
        now = self._hash_inputs()
        for path in now | self.hashes:
            if now.get(path) != self.hashes.get(path):
                raise InputError(f"{path} changed while the report was being made. Make it again.")


def _codes(figures: Any) -> set[str]:
    return {finding["code"] for finding in figures["findings"]}
