"""manifest.json: all that is needed to make a report's result again."""

import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.costs.prices import GENAI_PRICES
from savings_kit.io.tables import json_text
from savings_kit.reports import inputs

FILES = ("manifest.json", "result.json", "report.html", "report.ipynb", "summary.md")
NAME, RESULT, PAGE, NOTEBOOK, SUMMARY = FILES
RUNS = "runs.json"  # there only if the runs were given in memory
FORMAT, FORMAT_VERSION = "savings-kit/manifest", 1

_LIBRARIES = (
    "savings-kit",
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
    "duckdb",
    "matplotlib",
    "papermill",
    "nbconvert",
)
_FIELDS = {"kind": str, "parameters": dict, "inputs": list, "files": dict, "versions": dict, "made_at": str}


def versions(parameters: Mapping[str, Any]) -> dict[str, str]:
    names = _LIBRARIES + (GENAI_PRICES,) * (parameters.get("prices") == GENAI_PRICES)
    found = {"python": platform.python_version()}
    for name in names:
        found[name] = next((each.version for each in metadata.distributions(name=name)), "not installed")
    return found


def read(folder: Path) -> dict[str, Any]:
    path = folder / NAME
    manifest = json_text.read_document(path)
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{path}: this is not the manifest of a report. Give the folder that holds {PAGE}.")
    files.check_version(manifest.get("format_version"), FORMAT_VERSION, str(path))
    if not _is_whole(manifest):
        raise InputError(f"{path}: the manifest is damaged. Copy it again.")
    return manifest


def _is_whole(manifest: Mapping[str, Any]) -> bool:
    rules = manifest.get("rule_versions", {})
    return (
        all(isinstance(manifest.get(name), kind) for name, kind in _FIELDS.items())
        and all(
            isinstance(each, dict) and isinstance(each.get("path"), str) and "sha256" in each
            for each in manifest["inputs"]
        )
        and isinstance(rules, dict)
        and all(isinstance(version, int) for version in rules.values())
    )


def read_if_there(folder: Path) -> dict[str, Any] | None:
    try:
        return read(folder)
    except InputError:
        return None


def altered_files(folder: Path, manifest: Mapping[str, Any]) -> list[str]:
    """A file that every report has, and whose hash the manifest lacks, cannot be vouched for."""
    hashes = dict.fromkeys(FILES[1:]) | manifest["files"]
    return [
        name
        for name, digest in hashes.items()
        if not (folder / name).is_file() or inputs.digest(folder / name) != digest
    ]
