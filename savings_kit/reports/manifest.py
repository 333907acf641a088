"""manifest.json: all that is needed to make a report's result again."""

import json
import platform
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from savings_kit import __version__, checks
from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.costs.prices import GENAI_PRICES
from savings_kit.io.tables import json_text
from savings_kit.reports import inputs
from savings_kit.reports.kind import Kind
from savings_kit.results import Gated, document_of, window_of
from savings_kit.stored import upgrade

FILES = ("manifest.json", "result.json", "report.html", "report.ipynb", "summary.md")
NAME, RESULT, PAGE, NOTEBOOK, SUMMARY = FILES
RUNS = "runs.json"  # there only if the runs were given in memory
FORMAT, FORMAT_VERSION = "savings-kit/manifest", 2

_LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "duckdb", "matplotlib", "papermill", "nbconvert")
_ASKED = ("kind", "title", "parameters", "inputs", "template", "versions")
_FIELDS = {"kind": str, "parameters": dict, "inputs": list, "files": dict, "versions": dict, "made_at": str}


def versions(parameters: Mapping[str, Any]) -> dict[str, str]:
    names = _LIBRARIES + (GENAI_PRICES,) * (parameters.get("prices") == GENAI_PRICES)
    found = {"python": platform.python_version(), "savings-kit": __version__}
    for name in names:
        found[name] = next((each.version for each in metadata.distributions(name=name)), "not installed")
    return found


def is_of_this_release(manifest: Mapping[str, Any]) -> bool:
    return bool(manifest["versions"].get("savings-kit") == __version__)


def outcome(kind: Kind, result: Gated, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Give the fields that follow from the result."""
    answer, impasse = document_of(result).answer, result.answer.lasting_blocker
    return {
        "seed": kind.seed(result.to_dict(), parameters),
        "answer": result.answer.gate,
        "impasse": impasse.name.lower() if impasse else None,
        "first_screen": {
            "heading": answer.title,
            "tone": answer.tone,
            "lines": dict(answer.lines),
            "doubts": [doubt.without_cure for doubt in answer.doubts],
        },
        "window": window_of(result),
    }


def request_key(manifest: Mapping[str, Any]) -> str:
    """Hash what was asked, which decides whether a report must be made again."""
    return _hash({name: manifest.get(name) for name in _ASKED})


def with_key(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Set the key to the hash of every other field."""
    if upgrade.is_old_manifest(manifest):
        return dict(manifest)
    return {**manifest, "key": _hash({**manifest, "key": None})}


def is_intact(manifest: Mapping[str, Any]) -> bool:
    """Say whether a manifest still gives its own key."""
    if upgrade.is_old_manifest(manifest):  # an archived copy kept the key of its original
        original = with_paths(manifest, lambda path: path.removeprefix("../../"))
        return manifest.get("key") in (*upgrade.old_keys(manifest), *upgrade.old_keys(original))
    return bool(manifest.get("key") == with_key(manifest)["key"])


def footer(manifest: Mapping[str, Any]) -> str:
    """Give the page's last line, whose fingerprint ties the page to the manifest and to every other file."""
    names = [Path(path).name for path in inputs.paths_in(manifest["parameters"])]
    text = f"Made on {manifest['made_at'][:10]} by savings_kit {manifest['versions']['savings-kit']}"
    text += f", from {checks.listing(names, most=5)}." if names else "."
    if upgrade.is_old_manifest(manifest):
        return text
    rest = with_paths(manifest, lambda path: path.replace("../", ""))  # an archived copy lies deeper
    rest |= {"key": None, "files": manifest["files"] | {PAGE: None}}
    return f"{text} Fingerprint {_hash(rest)[:16]}."


def with_paths(manifest: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    return {
        **manifest,
        "parameters": inputs.with_paths(manifest["parameters"], change),
        "inputs": [each | {"path": change(each["path"])} for each in manifest["inputs"]],
    }


def _hash(fields: Mapping[str, Any]) -> str:
    return inputs.digest_of(json.dumps(fields, sort_keys=True).encode())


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
    return all(isinstance(manifest.get(name), kind) for name, kind in _FIELDS.items()) and all(
        isinstance(each, dict) and isinstance(each.get("path"), str) and "sha256" in each
        for each in manifest["inputs"]
    )


def read_if_there(folder: Path) -> dict[str, Any] | None:
    try:
        return read(folder)
    except InputError:
        return None


def is_unchanged(folder: Path, manifest: Mapping[str, Any]) -> bool:
    return is_intact(manifest) and not altered_files(folder, manifest)


def altered_files(folder: Path, manifest: Mapping[str, Any]) -> list[str]:
    """A file that every report has, and whose hash the manifest lacks, cannot be vouched for."""
    hashes = dict.fromkeys(FILES[1:]) | manifest["files"]
    return [
        name
        for name, digest in hashes.items()
        if not (folder / name).is_file() or inputs.digest(folder / name) != digest
    ]
