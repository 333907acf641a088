"""What a schedule's reports have said over time: history.jsonl, and an archived copy of each report in it."""

import json
import math
import re
import tomllib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from savings_kit import checks
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import SIMULATED, declared
from savings_kit.prices import spend
from savings_kit.production.sums import Window
from savings_kit.reports import inputs, manifest
from savings_kit.reports.kinds import KINDS, MEASURES
from savings_kit.stored import upgrade
from savings_kit.tables import files
from savings_kit.tables.documents import read_document, to_json

ANSWERS: Mapping[str | None, str] = {"yes": "yes", "no": "no", "open": "inconclusive", None: ""}


@dataclass(frozen=True)
class Said:
    answer: str
    doubts: tuple[str, ...]  # their codes
    heading: str


def said_in(folder: Path) -> Said | None:
    """None where there is no report, or it cannot be read."""
    try:
        stored, result = manifest.read(folder), read_document(folder / manifest.RESULT)
        doubts = dict.fromkeys(each["code"] for each in result["findings"] if each.get("is_doubt"))
        return Said(ANSWERS[stored["answer"]], tuple(doubts), upgrade.first_screen(stored, result)["heading"])
    except (InputError, KeyError, TypeError, ValueError, AttributeError):
        return None


def change(before: Said | None, now: Said | None) -> str:
    """It goes on from the report's name. A new doubt counts too, since an open answer would hide a dead feed."""
    if before is None or now is None:
        return ""
    if before.answer != now.answer:
        return f"was {before.answer}, and is now {now.answer}. {now.heading}"
    if new := [declared(code).doubt for code in now.doubts if code not in before.doubts]:
        return f"is still {now.answer}, but has a new doubt: {' and '.join(new)}."
    return ""


CONFIG_FORMAT_VERSION = 1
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
    files.check_version(document.get("format_version", 1), CONFIG_FORMAT_VERSION, place)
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


_WHEN = r"[\d-]{10} at [\d:]{5} UTC"
_BANNER = re.compile(
    rf"(?<=<body>\n)<nav><b>(Archived copy of|Out of date: this report of {_WHEN} was replaced on) {_WHEN}\.</b> "
    r'<a href="\.\./[^"]*">[A-Za-z ]+</a> · <a href="\.\./[^"]*">All reports</a></nav>\n'
)


def add(root: Path, name: str, made: dict[str, Any], contents: dict[str, bytes]) -> str:
    """Gives the copy's folder, from the root."""
    folder = f"{ARCHIVE}/{name}/{re.sub('[-:]', '', made['made_at'][:23])}Z"
    deeper = manifest.with_paths(made, lambda path: f"../../{path}" if path.startswith("../") else path)
    _publish(root / folder, name, deeper, contents, f"Archived copy of {_when(made['made_at'])}.")
    return folder


def mark_out_of_date(root: Path, name: str, folder: str, replaced_at: str) -> None:
    """A copy that is gone or was altered is left as it is, so that `verify` still says so."""
    place = root / ARCHIVE / name / Path(folder).name
    made = manifest.read_if_there(place)
    if made and made["made_at"] < replaced_at and manifest.is_unchanged(place, made):
        contents = {each: files.read_bytes(place / each) for each in made["files"]}
        note = f"Out of date: this report of {_when(made['made_at'])} was replaced on {_when(replaced_at)}."
        _publish(place, name, made, contents, note)


def without_banner(page: str) -> str:
    return _BANNER.sub("", page, count=1)


def _when(moment: str) -> str:
    return f"{moment[:10]} at {moment[11:16]} UTC"


def _publish(place: Path, name: str, made: dict[str, Any], contents: dict[str, bytes], note: str) -> None:
    links = f'<a href="../../../{quote(name)}/report.html">The report made last</a>'
    links += ' · <a href="../../../index.html">All reports</a>'
    banner = f"<body>\n<nav><b>{escape(note)}</b> {links}</nav>\n"
    page = without_banner(contents[manifest.PAGE].decode()).replace("<body>\n", banner, 1).encode()
    made = manifest.with_key(made | {"files": made["files"] | {manifest.PAGE: inputs.digest_of(page)}})
    manifest.publish(place, contents | {manifest.PAGE: page, manifest.NAME: to_json(made).encode()})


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
        - `measure` is "relative_cost_per_success", "relative_cost_per_run", "bill_saved", "output_tokens_saved",
          for a bill "spent", or for a plan "estimate". `value` is that figure, `low` to `high` is its interval at
          `confidence`, and `basis` says how it is known.
        - `since` and `until` are the window of a holdout or of traffic: the one that was asked for, or else the days
          that its records span. `until` is the first moment outside it.
        - `input_tokens_saved`, `currency` and `method` are filled in for the kinds that have them, and
          `simulated` marks a report of simulated data. `heading` is the report's own.

    Warns:
        UserWarning: Some lines are damaged. They stay in the file, and are left out of the table.

    Raises:
        InputError: There is no history there, or it is in the format of a later release.

    Examples:
        >>> import savings_kit as sk
        >>> report = {"name": "short-prompt", "kind": "comparison", "source": sk.example("runs")}  # simulated
        >>> done = sk.write_reports({"output": "reports", "report": [report]})
        >>> sk.read_history("reports")[["report", "verdict", "verdict_changed"]].values.tolist()
        [['short-prompt', 'measured_saving', False]]
    """
    place = files.local_path(path)
    frame, damage = read(place / NAME if place.is_dir() else place)
    if damage:
        warnings.warn(damage, stacklevel=2)
    return frame.drop(columns=["lines", "doubts", "tone", "claim"])


def read(place: Path, *, as_shown: bool = False) -> tuple[pd.DataFrame, str]:
    """With what the index needs too; and a sentence on any damaged lines.

    `as_shown` gives each entry as its first screen showed it."""
    entries, damaged = _entries(place)
    if as_shown:
        entries = [upgrade.as_shown(entry) for entry in entries]
    with spend.written_by("savings_kit", str(place)):
        rows = [[entry[name] for name in (*_COLUMNS, "folder")] for entry in entries]
        frame = pd.DataFrame(rows, columns=[*_COLUMNS, "folder"]).astype(dict.fromkeys(_FIGURES, float))
        frame["cautions"] = [" ".join(entry.get("cautions", ())) for entry in entries]
        for name in ("heading", "lines", "doubts", "tone", "claim"):
            frame[name] = pd.Series([entry.get(name) for entry in entries], dtype=object)
        frame["made_at"] = pd.to_datetime(frame["made_at"], utc=True, format="ISO8601")
        windows = [_window(entry) for entry in entries]
        for end in ("since", "until"):
            ends = pd.Series([getattr(window, end) for window in windows], dtype=object)
            frame[end] = pd.to_datetime(ends, utc=True)
    changes = [name for name, measure in MEASURES.items() if measure.unit == "change"]
    bounded = frame["value"].isna() | ~frame["measure"].isin(changes)
    for end, unbounded in (("low", -math.inf), ("high", math.inf)):
        frame[end] = frame[end].where(bounded | frame[end].notna(), unbounded)
    before = frame.groupby("report")["verdict"].shift()
    frame.insert(4, "verdict_changed", (before.notna() & (before != frame["verdict"])).astype(bool))
    numbers = ", ".join(map(str, damaged[:10])) + (" and more" if len(damaged) > 10 else "")
    damage = (
        f"{place.name} is damaged at {'lines' if len(damaged) > 1 else 'line'} {numbers}. That is kept in the "
        "file, and left out here."
    )
    return frame, damage if damaged else ""


def agrees_with(folder: Path, made: Mapping[str, Any]) -> bool:
    """Say whether a report is as its history recorded it, where there is a history that did."""
    folder = folder.resolve()
    root = folder.parents[2] if folder.parent.parent.name == ARCHIVE else folder.parent
    try:
        entries, _ = _entries(root / NAME)
    except InputError:
        return True
    said = {**_taken_over(made), "result_sha256": made["files"][manifest.RESULT]}
    its_own = [entry for entry in entries if entry["made_at"] == made["made_at"]]
    return not its_own or any(said.items() <= entry.items() for entry in its_own)


def _taken_over(made: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{name: made.get(name) for name in ("made_at", "kind", "answer")},
        **made.get("first_screen", {}),
    }


def _window(entry: dict[str, Any]) -> Window:
    stated = entry.get("window") or {}
    ends = [
        pd.to_datetime(stated.get(end) or "", utc=True, format="ISO8601", errors="coerce")
        for end in ("since", "until")
    ]
    return Window(*(None if pd.isna(end) else end for end in ends))


def _replaces(later: Window, earlier: Window) -> bool:
    """The same window again does, and so does a running total that has grown. Another window's figure still stands."""
    if not (later and earlier):
        return True
    if later.since != earlier.since:
        return False
    return later.until is None or (earlier.until is not None and later.until >= earlier.until)


def _replaced_by(new: dict[str, Any], entries: list[dict[str, Any]]) -> list[str]:
    """The folders of the entries that stood until the `new` one came."""
    window, folders = _window(new), []
    windows = [_window(entry) for entry in entries]
    for at, (entry, its_window) in enumerate(zip(entries, windows, strict=True)):
        if _replaces(window, its_window) and not any(
            _replaces(later, its_window) for later in windows[at + 1 :]
        ):
            folders.append(entry["folder"])
    return folders


def _entries(path: Path) -> tuple[list[dict[str, Any]], list[int]]:
    """Those that can be read, and the numbers of the other lines."""
    entries, damaged = [], []
    for number, line in enumerate(files.read_bytes(path).splitlines(), 1):
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            entry = None
        if isinstance(entry, dict) and entry.get("format") == FORMAT:
            files.check_version(entry.get("format_version"), FORMAT_VERSION, f"{path}, line {number}")
        if _is_whole(entry):
            entries.append(upgrade.history_entry(entry, path.parent))
        elif line.strip():
            damaged.append(number)
    return entries, damaged


def _is_whole(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and entry.get("format") == FORMAT
        and entry.keys() >= set(_COLUMNS)
        and all(
            isinstance(entry.get(name), str) for name in ("report", "made_at", "verdict", "measure", "folder")
        )
        and entry["answer"] in ("yes", "no", "open")
        and _holds_figures(entry)
        and _holds_figures(entry.get("figure", {}))
        and isinstance(entry.get("window") or {}, dict)
        and pd.notna(pd.to_datetime(entry["made_at"], format="ISO8601", errors="coerce"))
    )


def _holds_figures(fields: Any) -> bool:
    return isinstance(fields, dict) and all(
        isinstance(fields.get(name), int | float | None) for name in _FIGURES
    )


def record(root: Path, name: str) -> None:
    """Add the report that is published under this name, unless it is the last one there. Hold the root's lock."""
    path, folder = root / NAME, root / name
    entries = _entries(path)[0] if path.exists() else []
    earlier = [entry for entry in entries if entry["report"] == name]
    with manifest.lock(folder):
        made = manifest.read(folder)
        identity = {"key": manifest.request_key(made), "result_sha256": made["files"][manifest.RESULT]}
        if earlier and identity.items() <= earlier[-1].items():
            return
        contents = {each: files.read_bytes(folder / each) for each in made["files"]}
    archived = add(root, name, made, contents)
    result = json.loads(contents[manifest.RESULT])
    entry = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        **dict.fromkeys(_COLUMNS),
        "report": name,
        **KINDS[made["kind"]].headline(result, made["answer"]),
        "simulated": any(finding["code"] == SIMULATED.code for finding in result["findings"]),
        "cautions": [
            each["text"] for each in result["findings"] if each.get("is_doubt") or each["code"] == "pass_rule"
        ],
        **_taken_over(made),
        "window": made["window"] or {end: result.get(end) for end in ("since", "until")},
        "folder": archived,
        **identity,
    }
    for replaced in _replaced_by(entry, earlier):
        mark_out_of_date(root, name, replaced, made["made_at"])
    before = files.read_bytes(path) if path.exists() else b""
    before += b"\n" if before and not before.endswith(b"\n") else b""
    files.write_atomically(path, before + json.dumps(entry, allow_nan=False).encode() + b"\n")
