"""What a schedule's reports have said over time: history.jsonl, and an archived copy of each report in it."""

import json
import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.costs import spend
from savings_kit.io.tables import json_text
from savings_kit.reports import inputs, manifest, publish
from savings_kit.reports.config import ARCHIVE
from savings_kit.reports.kinds import KINDS
from savings_kit.results import SIMULATED

NAME, FORMAT, FORMAT_VERSION = "history.jsonl", "savings-kit/history", 1

_FIGURES = ("value", "low", "high", "confidence", "input_tokens_saved")
_COLUMNS = (
    "report",
    "made_at",
    "kind",
    "verdict",
    "answer",
    "measure",
    "basis",
    *_FIGURES,
    "currency",
    "method",
    "simulated",
)


def read_history(path: files.PathLike) -> pd.DataFrame:
    """Read what the reports of `write_reports` have said over time.

    Args:
        path: The configuration's output folder, or the history.jsonl in it.

    Returns:
        A DataFrame with one row for each report that was published, in the order of publication.

        - `report`, `made_at` and `kind` say which report it is, and `folder` is where its copy is archived.
        - `verdict` is its code, and `answer` is "yes", "no" or "open". `verdict_changed` says whether the verdict
          differs from that of the same report's previous row.
        - `measure` is "relative_cost_per_success", "output_tokens_saved" or, for a plan, "estimate". `value` is
          that figure, `low` to `high` is its interval at `confidence`, and `basis` says how it is known.
        - `input_tokens_saved`, `currency` and `method` are filled in for the kinds that have them, and
          `simulated` marks a report of simulated data.

    Raises:
        InputError: There is no history there, or it is damaged, or it is in the format of a later release.

    Examples:
        >>> import savings_kit as sk
        >>> report = {"name": "short-prompt", "kind": "comparison", "source": sk.example("runs")}  # simulated
        >>> done = sk.write_reports({"output": "reports", "report": [report]})
        >>> sk.read_history("reports")[["report", "verdict", "verdict_changed"]].values.tolist()
        [['short-prompt', 'measured_saving', False]]
    """
    place = files.local_path(path)
    place = place / NAME if place.is_dir() else place
    entries = _entries(place)
    with spend.written_by("savings_kit", str(place)):
        rows = [[entry[name] for name in (*_COLUMNS, "folder")] for entry in entries]
        frame = pd.DataFrame(rows, columns=[*_COLUMNS, "folder"]).astype(dict.fromkeys(_FIGURES, float))
        frame["cautions"] = [" ".join(entry.get("cautions", ())) for entry in entries]
        frame["made_at"] = pd.to_datetime(frame["made_at"], utc=True, format="ISO8601")
    bounded = frame["value"].isna() | ~frame["measure"].astype(str).str.startswith("relative")
    for end, unbounded in (("low", -math.inf), ("high", math.inf)):
        frame[end] = frame[end].where(bounded | frame[end].notna(), unbounded)
    before = frame.groupby("report")["verdict"].shift()
    frame.insert(4, "verdict_changed", (before.notna() & (before != frame["verdict"])).astype(bool))
    return frame


def _entries(path: Path) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    if path.is_file() and not path.stat().st_size:
        return entries
    for line, entry in json_text.parse_json(files.read_text(path), str(path)):
        if not isinstance(entry, dict) or entry.get("format") != FORMAT:
            raise InputError(f"{path}, line {line}: this is not an entry of a history of reports. Remove it.")
        files.check_version(entry.get("format_version"), FORMAT_VERSION, f"{path}, line {line}")
        entries.append(entry)
    return entries


def record(root: Path, name: str) -> None:
    """Add the report that is published under this name, unless it is the last one there. Hold the root's lock."""
    path, folder = root / NAME, root / name
    entries = _entries(path) if path.exists() else []
    last: dict[str, Any] = next((entry for entry in reversed(entries) if entry.get("report") == name), {})
    with publish.lock(folder):
        made = manifest.read(folder)
        identity = {"key": made["key"], "result_sha256": made["files"][manifest.RESULT]}
        if identity.items() <= last.items():
            return
        contents = {each: files.read_bytes(folder / each) for each in made["files"]}
    archived = f"{ARCHIVE}/{name}/{re.sub('[-:]', '', made['made_at'][:23])}Z"
    publish.publish(
        root / archived, contents | {manifest.NAME: json_text.to_json(_two_deeper(made)).encode()}
    )
    result = json.loads(contents[manifest.RESULT])
    entry = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        **dict.fromkeys(_COLUMNS),
        "report": name,
        **{field: made[field] for field in ("made_at", "kind", "answer")},
        **KINDS[made["kind"]].headline(result, made["answer"]),
        "simulated": any(finding["code"] == SIMULATED.code for finding in result["findings"]),
        "cautions": [
            each["text"] for each in result["findings"] if each.get("is_doubt") or each["code"] == "pass_rule"
        ],
        "folder": archived,
        **identity,
    }
    files.write_atomically(
        path, "".join(json.dumps(each, allow_nan=False) + "\n" for each in [*entries, entry])
    )


def _two_deeper(made: dict[str, Any]) -> dict[str, Any]:
    """The manifest for a copy in the archive, from where the inputs are further away."""

    def moved(path: str) -> str:
        return f"../../{path}" if path.startswith("../") else path

    return made | {
        "parameters": inputs.with_paths(made["parameters"], moved),
        "inputs": [each | {"path": moved(each["path"])} for each in made["inputs"]],
    }
