"""reports.toml: which reports a schedule makes."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from savings_kit import checks
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files
from savings_kit.reports.kinds import KINDS
from savings_kit.stored import upgrade

FORMAT_VERSION = 1
ARCHIVE = "archive"

_OF_EVERY_KIND = ("timeout",)


@dataclass(frozen=True)
class Config:
    base: Path  # where relative paths start
    output: Path
    title: str
    reports: dict[str, dict[str, Any]]  # by name
    note: str  # on what an earlier release took, and this one leaves out


def read_config(source: files.PathLike | Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """`overrides` go to every report whose kind takes them."""
    if isinstance(source, Mapping):
        place, base, document = "The configuration", Path.cwd(), source
    else:
        path = files.local_path(source)
        place, base = str(path), path.absolute().parent
        try:
            document = tomllib.loads(files.read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{place}: not valid TOML: {error}. Correct that line.") from None
    files.check_version(document.get("format_version", 1), FORMAT_VERSION, place)
    document, note = upgrade.config(document)
    try:
        checks.known_names("key", document, ("format_version", "output", "title", "defaults", "report"))
        output = document.get("output", "reports")
        if not isinstance(output, str | Path):
            raise ConfigurationError("output must be the path of a folder.")
        reports = _reports(document.get("report"), document.get("defaults", {}))
        for report in reports.values():
            kind = KINDS.get(str(report.get("kind")))
            report |= {name: value for name, value in overrides.items() if kind and name in kind.options}
    except ConfigurationError as error:
        raise ConfigurationError(f"{place}: {error}") from None
    title = str(document.get("title", "Savings over time"))
    return Config(base, base / files.local_path(output), title, reports, note)


def _reports(listed: Any, defaults: Any) -> dict[str, dict[str, Any]]:
    if (
        not listed
        or not isinstance(listed, list)
        or not all(isinstance(each, Mapping) for each in [*listed, defaults])
    ):
        raise ConfigurationError("it needs a [[report]] table for each report, with a name and a kind.")
    takes = {kind: {*_OF_EVERY_KIND, *spec.parameters} for kind, spec in KINDS.items()}
    checks.known_names("default", defaults, set().union(*takes.values()))
    reports: dict[str, dict[str, Any]] = {}
    for number, report in enumerate(listed, 1):
        name = report.get("name")
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]{0,99}", name) or name.lower() == ARCHIVE:
            raise ConfigurationError(
                f"report {number} needs a name of letters, digits, - and _ for its folder, other than {ARCHIVE!r}."
            )
        if name.lower() in map(str.lower, reports):
            raise ConfigurationError(f"two reports are called {name!r}. Rename one.")
        inherited = {
            key: value for key, value in defaults.items() if key in takes.get(str(report.get("kind")), ())
        }
        reports[name] = inherited | {key: value for key, value in report.items() if key != "name"}
    return reports
