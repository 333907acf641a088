"""Read a journal as docs/formats.md describes it."""

import json
from pathlib import Path


def events(path, kind="run"):
    _, *lines = map(json.loads, Path(path).read_text().splitlines())
    return [line for line in lines if line["event"] == kind]


def charged(path):
    return sum(run["charged"] for run in events(path))
