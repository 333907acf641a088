"""All that is done only to open the files of earlier releases."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from savings_kit import checks
from savings_kit.findings import Finding
from savings_kit.stats.methods import METHODS

Fields = Mapping[str, Any]

_REMOVED_OPTION = "method_version"
_IN_OLD_KEY = ("kind", "title", "parameters", "inputs", "template", "versions", "rule_versions")


def options(given: Fields) -> dict[str, Any]:
    """Leave out the option that no analysis takes any more."""
    return {name: value for name, value in given.items() if name != _REMOVED_OPTION}


def config(document: Fields) -> tuple[dict[str, Any], str]:
    """Give a reports.toml as this release takes it, and a sentence on what was left out, if anything was."""
    upgraded = dict(document)
    if isinstance(defaults := document.get("defaults"), Mapping):
        upgraded["defaults"] = options(defaults)
    if isinstance(reports := document.get("report"), list):
        upgraded["report"] = [options(each) if isinstance(each, Mapping) else each for each in reports]
    if upgraded == dict(document):
        return upgraded, ""
    return (
        upgraded,
        f"{_REMOVED_OPTION} is no longer an option, so each method's newest version is used. Remove it.",
    )


def is_old_manifest(manifest: Fields) -> bool:
    """Say whether it is of version 1, whose key leaves out the page and whose page has no fingerprint."""
    return float(manifest["format_version"]) == 1


def old_keys(manifest: Fields) -> list[str]:
    """Give each key that a manifest of version 1 may rightly have."""
    asked = {name: manifest[name] for name in _IN_OLD_KEY if name in manifest}
    given = {name: value for name, value in manifest["parameters"].items() if name != "as_of"}
    # It does not say whether the clock gave its `as_of`. If so, the day was hashed in its place.
    requests = [[asked, False], [asked | {"parameters": given}, manifest["made_at"][:10]]]
    outcome = str(manifest.get("answer"))
    if manifest.get("impasse"):
        outcome += f" {manifest['impasse']}"
    outcomes = [outcome, f"{outcome} {manifest['files'].get('result.json')}"]  # 0.3.0 added the result
    texts = [f"{json.dumps(request, sort_keys=True)} {each}" for request in requests for each in outcomes]
    return [hashlib.sha256(text.encode()).hexdigest() for text in texts]


def first_screen(manifest: Fields, result: Fields) -> Fields:
    """Give a report's first screen, of which 0.1.0 stored only the sentence in its result."""
    if "first_screen" in manifest:
        return dict(manifest["first_screen"])
    return {"heading": result.get("verdict", result).get("text", "")}


def outcome(manifest: Fields) -> dict[str, Any]:
    """Give what another release's manifest says of its result, as far as every release means the same by it."""
    said = {name: manifest.get(name) for name in ("answer", "seed")}
    if manifest.get("impasse") == "no_experiment":  # a bill had no gate
        del said["answer"]
    if isinstance(window := manifest.get("window"), Mapping):  # 0.2.0 stored only the ends that were given
        said["window"] = {end: moment for end, moment in window.items() if moment}
    if isinstance(screen := manifest.get("first_screen"), Mapping):
        said["first_screen"] = {name: screen[name] for name in ("tone", "figure") if name in screen}
    return said


def changed_options(parameters: Fields, stored: Fields, now: Fields) -> list[str]:
    """Say where the parameters of an earlier release's report now ask for another result."""
    notes = []
    if "method" not in parameters and stored.get("method", now.get("method")) != now.get("method"):
        notes.append(
            f"It names no method. That meant {stored['method']} then, and means {now.get('method')} now."
        )
    if _REMOVED_OPTION in parameters:
        notes.append(f"It names a {_REMOVED_OPTION}, and only each method's newest version can be computed.")
    return notes


def history_entry(entry: Fields, root: Path) -> dict[str, Any]:
    """Give an entry of 0.1.0 its window, which only its archived result holds."""
    if "window" not in entry and entry["kind"] in ("holdout", "traffic"):
        with suppress(OSError, ValueError, RecursionError, AttributeError):
            result = json.loads((root / entry["folder"] / "result.json").read_bytes())
            return {**entry, "window": {end: result.get(end) for end in ("since", "until")}}
    return dict(entry)


def about_other_version(values: Mapping[str, Any]) -> list[Finding]:
    """Of our own export or journal. Only the newest version of a method is kept, since the others erred."""
    method, version = METHODS.get(str(values.get("method"))), str(values.get("method_version", 1))
    if method is None or version == str(method.version):
        return []
    text = (
        f"The file was made under version {checks.listing([version])} of the {method.name} method. These figures "
        f"are by version {method.version}, so its ranges and its verdict may differ."
    )
    return [Finding("older_method", text)]


BEGAN_OTHERWISE = Finding(
    "older_method",
    "The journal began under another method than its design gets today, and that one still decides. To judge the "
    "same runs by today's, audit the journal.",
)


def journal_settings(header: Fields, given: Fields) -> dict[str, Any]:
    """Give the defaults that a journal began with. It goes on under those, whatever a later release has."""
    settings = header["settings"]
    names = ("method", "method_version", "resamples")
    return {name: settings[name] for name in names if given.get(name) is None and name in settings}


def as_shown(entry: Fields) -> dict[str, Any]:
    """Give an entry of the history its first screen. 0.1.0 stored none, and 0.3.0's might have another figure."""
    words = (
        "No budget was set"
        if entry["verdict"] == "no_budget"
        else entry["verdict"].replace("_", " ").capitalize()
    )
    # Before 0.3.0, a doubt's fact and its cure were one text among the cautions.
    cautions = [each for each in entry.get("cautions", ()) if each != (entry.get("lines") or {}).get("Pass")]
    return {
        **entry,
        **entry.get("figure", {}),
        "heading": entry.get("heading") or words + (" (simulated data)" if entry["simulated"] else ""),
        "tone": entry.get("tone") or entry["answer"],
        "doubts": entry.get("doubts") or cautions,
    }
