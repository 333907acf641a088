"""What a user gave as a source: a DataFrame, records in memory, or the files that some paths name."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from savings_kit.io import files, folders, patterns
from savings_kit.io.tables import arrow_streams


class SourceFile(NamedTuple):
    path: Path
    fills: dict[str, str]  # the arm, case and repeat that its path gives it


@dataclass(frozen=True)
class InMemory:
    records: list[dict[str, Any]]


def open_source(
    source: Any, *, placeholders: bool = False
) -> pd.DataFrame | InMemory | list[SourceFile] | None:
    """None if it is none of these, so that each reader can say what it takes. An Arrow stream is read whole."""
    source = arrow_streams.as_frame(source)
    if isinstance(source, pd.DataFrame):
        return source
    is_several = isinstance(source, Iterable) and not isinstance(source, str | os.PathLike | dict)
    items = list(source) if is_several else [source]
    if all(isinstance(item, dict) for item in items):
        return InMemory(items)
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [file for item in items for file in _named_by(item, placeholders)]
    return None


def matched_by(pattern: patterns.Pattern) -> list[SourceFile]:
    """A folder stays whole, since it may be one job of an eval tool."""
    return [SourceFile(pattern.root / name, fills) for name, fills in pattern.matches().items()]


def _named_by(path: files.PathLike, placeholders: bool) -> list[SourceFile]:
    if placeholders and patterns.has_placeholders(os.fspath(path)):
        return matched_by(patterns.Pattern.of(path))
    return [SourceFile(file, {}) for file in folders.expand(path)]
