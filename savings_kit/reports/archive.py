"""The copy of a scheduled report that is kept for good. Its page links back, and says when it is out of date."""

import re
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from savings_kit.io import files
from savings_kit.io.tables import json_text
from savings_kit.reports import inputs, manifest, publish
from savings_kit.reports.config import ARCHIVE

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
    publish.publish(place, contents | {manifest.PAGE: page, manifest.NAME: json_text.to_json(made).encode()})
