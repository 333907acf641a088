"""Write a comparison export, as JSON or as CSV below ``# key: value`` lines."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from savings_kit.errors import ConfigurationError
from savings_kit.io import files
from savings_kit.io.formats import stated
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables import json_text
from savings_kit.results import plain

FORMATS = ("csv", "json")

# Text that a spreadsheet would run as a formula, trim, or turn into a number, a date or a truth value.
_FRAGILE = re.compile(
    r"(?is)[=+\-@'\s].*|.*\s|true|false|(?!(?:0|[1-9]\d{0,10})$)(?=.*\d)[\d.,/:e+\-%$ ]+|#.*|.*[;\t][=+\-@].*"
)


def refuse_other_file(path: Path) -> None:
    """Only an earlier export is written over, since any other file may be an input."""
    start = files.head(path) if path.is_file() else b""
    if start and not re.match(rf'\W*format\W+{stated.FORMAT}[",\s]'.encode(), start):
        raise ConfigurationError(
            f"{path} is not an export, and writing there would lose it. Choose another file, or delete it."
        )


def render(result: Mapping[str, Any], runs: pd.DataFrame, form: str) -> str:
    result = {**result, **facts_about(runs)}
    if form == "json":
        return json_text.to_json({**result, "runs": plain(runs)})
    out = io.StringIO()
    for key, value in _header(result, len(runs)):
        out.write(f"# {key}: {_header_value(value)}".rstrip() + "\n")
    minimal = csv.writer(out, lineterminator="\n")
    quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    minimal.writerow(map(_cell, runs.columns))
    for run in plain(runs):
        cells = [_cell(value) for value in run.values()]
        (quoted if re.search(r"[\r;\t]", "".join(cells)) else minimal).writerow(cells)
    return out.getvalue()


def facts_about(runs: pd.DataFrame) -> dict[str, bool]:
    """What the challenges know of the runs, and the rows do not show. Each is stated only where it matters."""
    provenance = Provenance.of(runs)
    facts = {"ran_side_by_side": True} if provenance.ran_side_by_side else {}
    if provenance.runs_accounted_for:
        facts["runs_accounted_for"] = True
    if not provenance.input_is_apart and {"cache_read_tokens", "cache_write_tokens"} & set(runs.columns):
        facts["input_is_apart"] = False
    return facts


def _header(result: Mapping[str, Any], rows: int) -> Iterator[tuple[str, Any]]:
    yield from ((key, value) for key, value in result.items() if not isinstance(value, dict | list))
    yield "rows", rows
    for role in ("baseline", "variant"):
        yield role, result[role]["name"]
        yield from ((f"{role}.{key}", result[role][key]) for key in ("runs", "passes", "total_cost"))
    for prefix, judged in (("", result), ("published.", result["published"])):
        yield f"{prefix}verdict", judged["verdict"]["reason"]
        yield f"{prefix}is_saving", judged["verdict"]["is_saving"]
        yield from _leaves(f"{prefix}change", judged["change"])
    yield "published.method_version", result["published"]["method_version"]
    for number, finding in enumerate(result["findings"], 1):
        yield f"finding.{number}.{finding['code']}", finding["text"]


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield key, value
        return
    for name, item in value.items():
        yield from _leaves(f"{key}.{name}", item)


def _header_value(value: Any) -> str:
    """Text that could end the line or start a cell is written as a JSON string with those marks escaped."""
    if not isinstance(value, str):
        return _cell(value)
    if re.fullmatch(r"[\w$€£(][\w ./()$%'+:=-]*(?<! )|[$€£]", value):
        return value
    return re.sub(r"[,;|]", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(value))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and _FRAGILE.fullmatch(value):
        return "'" + value + ("'" if value[-1].isspace() or value[-1] == "'" else "")
    return str(value)
