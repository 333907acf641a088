"""The copy of a scheduled report that is kept for good. Its page links back, and says when it is out of date."""

import re
from collections.abc import Callable, Mapping
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from savings_kit.io import files
from savings_kit.io.tables import json_text
from savings_kit.reports import inputs, manifest, publish
from savings_kit.reports.config import ARCHIVE

_BANNER = re.compile(rb"<body>\n(<nav>.*</nav>\n)?")


def add(root: Path, name: str, made: dict[str, Any], contents: dict[str, bytes]) -> str:
    """Gives the copy's folder, from the root."""
    folder = f"{ARCHIVE}/{name}/{re.sub('[-:]', '', made['made_at'][:23])}Z"
    _publish(root / folder, name, _two_deeper(made), contents, f"Archived copy of {_when(made['made_at'])}.")
    return folder


def mark_out_of_date(root: Path, name: str, folder: str, replaced_at: str) -> None:
    """A copy that is gone or was altered is left as it is, so that `verify` still says so."""
    place = root / ARCHIVE / name / Path(folder).name
    made = manifest.read_if_there(place)
    if made and made["made_at"] < replaced_at and not manifest.altered_files(place, made):
        contents = {each: files.read_bytes(place / each) for each in made["files"]}
        note = f"Out of date: this report of {_when(made['made_at'])} was replaced on {_when(replaced_at)}."
        _publish(place, name, made, contents, note)


def _when(moment: str) -> str:
    return f"{moment[:10]} at {moment[11:16]} UTC"


def _publish(place: Path, name: str, made: dict[str, Any], contents: dict[str, bytes], note: str) -> None:
    links = f'<a href="../../../{quote(name)}/report.html">The report made last</a>'
    links += ' · <a href="../../../index.html">All reports</a>'
    banner = f"<body>\n<nav><b>{escape(note)}</b> {links}</nav>\n".encode()
    page = _BANNER.sub(lambda _: banner, contents[manifest.PAGE], count=1)
    made = made | {"files": made["files"] | {manifest.PAGE: inputs.digest_of(page)}}
    publish.publish(place, contents | {manifest.PAGE: page, manifest.NAME: json_text.to_json(made).encode()})


def _two_deeper(made: dict[str, Any]) -> dict[str, Any]:
    """The manifest for a copy in the archive, from where the inputs are further away."""

    return _with_inputs(made, lambda path: f"../../{path}" if path.startswith("../") else path)


def as_published(archived: Mapping[str, Any]) -> dict[str, Any]:
    """The manifest that an archived one was copied from."""
    return _with_inputs(archived, lambda path: path.removeprefix("../../"))


def _with_inputs(made: Mapping[str, Any], moved: Callable[[str], str]) -> dict[str, Any]:
    return {
        **made,
        "parameters": inputs.with_paths(made["parameters"], moved),
        "inputs": [each | {"path": moved(each["path"])} for each in made["inputs"]],
    }
