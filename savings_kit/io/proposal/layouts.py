"""Where in a source its records could be, and those records as they were found."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.io import files, patterns, sources
from savings_kit.io.one_source import RunFiles
from savings_kit.io.proposal.candidate import Candidate, Ranking
from savings_kit.io.runs import agent_logs, documents, run_files
from savings_kit.io.runs.table import columns_of
from savings_kit.io.tables import column_words
from savings_kit.io.tables.content import Json, open_content
from savings_kit.io.tables.table import Table, from_frame, from_records

AS_IT_IS = Candidate("as it is", {})
_MOST_FILES = 50  # of a list of sources, in looking at their records
_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml", ".csv")


@dataclass(frozen=True)
class Opened:
    """A source, with its first file parsed once for all the layouts."""

    source: Any
    options: Any
    first: Any
    content: Table | Json | None

    @classmethod
    def of(cls, source: Any, options: Mapping[str, Any]) -> "Opened":
        first = next(iter(_items(source)), None)
        return cls(source, options, first, _content(first, options))

    def layouts(self) -> Ranking:
        if given := self.options.get("records"):
            return Ranking((Candidate(given, {}),))
        if isinstance(self.content, Json):
            paths, is_open = documents.ways_in(self.content, columns_of(self.options))
            found = [AS_IT_IS if path is None else Candidate(path, {"records": path}) for path in paths]
            return Ranking(tuple(found), is_open)
        if isinstance(self.first, str | os.PathLike) and (folder := files.local_path(self.first)).is_dir():
            return Ranking(tuple(Candidate(each, {"records": each}) for each in _patterns_in(folder)))
        return Ranking((AS_IT_IS,))

    def records(self, layout: Candidate) -> tuple[Table | None, bool]:
        """The records, and whether one of their fields must be the arm."""
        if self.first is None:
            return None, True
        source, options = sources.inside_folders(self.source, {**self.options, **layout.options})
        if isinstance(source, Mapping):
            found = sources.expand(_items(source)[:1], options)
            return self._table(found[0][0], options), False
        found = sources.expand(_items(source), options)
        needs_arm = len(found) != 2 and "arm" not in found[0][1]
        if len(found) == 1 or not needs_arm:
            return self._table(found[0][0], options), needs_arm
        tables = [self._table(item, options) for item, _ in found[:_MOST_FILES]]
        return _stacked([table for table in tables if table]), True

    def _table(self, item: object, options: Mapping[str, Any]) -> Table | None:
        columns = columns_of(options)
        if isinstance(item, RunFiles):
            return run_files.table_of(item.patterns, item.grades, options.get("records"), columns)[0]
        content = self.content if item is self.first else _content(item, options)
        if not isinstance(content, Json):
            return content
        if agent_logs.is_log(content.documents):
            return run_files.table_of_log(content)[0]
        return documents.runs_in(content, options.get("records"), columns)


def _items(source: Any) -> list[Any]:
    if isinstance(source, Mapping):
        return [each for item in source.values() for each in _items(item)]
    return files.listed(source)


def _content(item: object, options: Mapping[str, Any]) -> Table | Json | None:
    if isinstance(item, pd.DataFrame):
        return from_frame(item, "the DataFrame")
    if not isinstance(item, str | os.PathLike) or not files.local_path(item).is_file():
        return None
    columns = columns_of(options)

    def likeness(cells: Sequence[str]) -> int:
        """To a header, which may have none of our names."""
        has_spend = any(len(cell) < 60 and column_words.looks_like_spend(cell) for cell in cells)
        return schema.RUNS.recognised(cells, columns) or int(has_spend and len(cells) > 1)

    return open_content(files.local_path(item), likeness, options.get("sheet"))


def _stacked(tables: list[Table]) -> Table | None:
    records = [record for table in tables for record in table.records()]
    return replace(from_records(records, tables[0].source), unit="row") if tables else None


def _patterns_in(folder: Path) -> list[str]:
    """For a folder of a file or two a run. The case and the arm are in the files, or else in their paths."""
    names = [name for name in patterns.Pattern(folder, "**/*").found() if name.endswith(_SUFFIXES)]
    if not names:
        return []
    shapes = Counter((name.count("/"), Path(name).suffix) for name in names)
    depth, suffix = shapes.most_common(1)[0][0]
    names = [name for name in names if (name.count("/"), Path(name).suffix) == (depth, suffix)]
    stems = [Path(name).stem for name in names]
    above = "*/" * depth
    if parts := _parts_of_a_run(folder, names):
        return [",".join(f"{above}{part}{suffix}" for part in parts)]
    found = [f"{above}*", *(above + name for name in _named_by_both(stems))]
    if depth:
        folders = {name.split("/")[depth - 1] for name in names}
        levels = "{case}/{arm}" if len(folders) > len(set(stems)) else "{arm}/{case}"
        found.insert(1, "*/" * (depth - 1) + levels)
    else:
        found.append("{arm}")
    return [each + suffix for each in found]


def _separator(stems: list[str]) -> str:
    return max("-_.", key=lambda mark: sum(mark in stem for stem in stems))


def _last_words(stems: list[str]) -> list[str]:
    return sorted({re.split(r"[-_.]", stem)[-1] for stem in stems})


def _named_by_both(stems: list[str]) -> list[str]:
    """For names like ``task1-old``. There are fewer arms than cases."""
    mark = _separator(stems)
    if not all(mark in stem for stem in stems):
        return []
    is_arm_last = len(_last_words(stems)) <= len({stem.split(mark)[0] for stem in stems})
    return [mark.join(["{case}", "{arm}"] if is_arm_last else ["{arm}", "{case}"])]


def _parts_of_a_run(folder: Path, names: list[str]) -> list[str]:
    """For names like ``task1-old-metrics`` and ``task1-old-judge``."""
    stems = [Path(name).stem for name in names]
    mark, ends = _separator(stems), _last_words(stems)
    if (
        all(stem.count(mark) >= 2 for stem in stems)
        and 2 <= len(ends) <= 3
        and _hold_parts(folder, names, ends)
    ):
        return [mark.join(["{case}", "{arm}", end]) for end in ends]
    return []


def _hold_parts(folder: Path, names: list[str], ends: list[str]) -> bool:
    """Whether files whose names end differently hold different fields, as a run's metrics and its grade do."""
    fields = set()
    for end in ends:
        name = next(name for name in names if Path(name).stem.endswith(end))
        content = _content(folder / name, {})
        if isinstance(content, Json) and isinstance(content.documents[0], dict):
            fields.add(frozenset(content.documents[0]))
    return len(fields) == len(ends)
