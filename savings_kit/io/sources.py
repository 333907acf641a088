"""Whatever a user may pass as runs, to one table: a DataFrame, a file, several files, or a source an arm."""

import filecmp
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TypeAlias, Unpack

import pandas as pd

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files
from savings_kit.io.content import open_content
from savings_kit.io.exports import Export, Part, parts_of, refuse_if_incomplete
from savings_kit.io.notes import Notes
from savings_kit.io.runs import Loaded, ReadOptions, load_table, to_frame
from savings_kit.io.table import from_frame

OneSource: TypeAlias = files.PathLike | pd.DataFrame
Source: TypeAlias = OneSource | Export | Sequence[OneSource] | Mapping[str, OneSource]


def read_runs(source: Source, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Read and check a table of runs.

    Args:
        source: A file, a DataFrame, a list of them, or a mapping of each arm's name to its source. Two
            sources without an arm column are the baseline and the variant, in that order.
        columns: Our name to theirs, where theirs is not a usual one. None for theirs ignores that column.
        input_includes_cache: Whether the input tokens hold the cache counts.
        decimal: The decimal mark, "." or ",", for a file that does not show which it uses.
        sheet: The sheet to read, for a workbook with several tables.
    """
    return refuse_if_incomplete(load(source, options)).runs


def read_export(path: files.PathLike, **options: Unpack[ReadOptions]) -> Export:
    """Read one comparison export: CSV below ``#`` lines, or JSON with a list of runs."""
    return load(path, options)


def read_exports(path: files.PathLike, **options: Unpack[ReadOptions]) -> list[Export]:
    """Read every comparison in a file, such as a comparisons.jsonl with one a line."""
    return [_export(part) for part in _parts(path, options, needs_arm=True)]


def load(source: Source, options: ReadOptions, comparison_id: str | None = None) -> Export:
    """The runs of any source, with whatever it states about them."""
    if isinstance(source, Export):
        return source
    if isinstance(source, Mapping):
        _refuse_same_file(list(source.values()), or_copy=False)
        arms = [
            _as_arm(_only(item, options, needs_arm=False).loaded, str(name)) for name, item in source.items()
        ]
        return Export(to_frame(arms))
    if not isinstance(source, list | tuple):
        return _export(_only(source, options, needs_arm=True, comparison_id=comparison_id))
    if len(source) == 1:
        return load(source[0], options, comparison_id)
    parts = [_only(item, options, needs_arm=len(source) != 2).loaded for item in source]
    unnamed = ["arm" not in part.data.column_names for part in parts]
    _refuse_same_file(source, or_copy=not any(unnamed))
    return Export(to_frame(_baseline_and_variant(parts) if any(unnamed) else parts))


def _parts(source: object, options: ReadOptions, *, needs_arm: bool) -> list[Part]:
    checks.known_names("option", options, ReadOptions.__annotations__)
    if isinstance(source, pd.DataFrame):
        loaded = load_table(from_frame(source, "the DataFrame"), options, needs_arm=needs_arm)
        notes = Notes.merged([loaded.notes, Notes.of(source)])
        return [Part(Loaded(loaded.source, loaded.data, notes, loaded.place))]
    if not isinstance(source, str | os.PathLike):
        raise ConfigurationError(f"Runs must be a DataFrame or a path, not {type(source).__name__}.")
    columns = options.get("columns") or {}
    content = open_content(
        files.local_path(source), lambda cells: schema.RUNS.recognised(cells, columns), options.get("sheet")
    )
    return parts_of(content, options, needs_arm=needs_arm)


def _only(source: object, options: ReadOptions, *, needs_arm: bool, comparison_id: str | None = None) -> Part:
    parts = _parts(source, options, needs_arm=needs_arm)
    chosen = [
        part for part in parts if len(parts) == 1 or part.settings.get("comparison_id") == comparison_id
    ]
    if len(chosen) != 1 or (len(parts) > 1 and comparison_id is None):
        ids = checks.listing(part.settings.get("comparison_id", "(no id)") for part in parts)
        raise InputError(
            f"{source}: it holds {len(parts)} comparisons ({ids}). Read them all with read_exports, or choose "
            "one with comparison_id= or --comparison-id."
        )
    return chosen[0]


def _export(part: Part) -> Export:
    return Export(
        to_frame([part.loaded]), MappingProxyType(dict(part.stated)), part.loaded.source, **part.settings
    )


def _as_arm(part: Loaded, name: str) -> Loaded:
    if "arm" in part.data.column_names and len(arms := part.data["arm"].unique().to_pylist()) > 1:
        raise InputError(
            f"{part.source}: it holds the arms {checks.listing(arms)}, so it cannot be the one arm {name!r}. "
            "Read it by itself, and choose with baseline= and variant=."
        )
    return part.as_arm(name)


def _baseline_and_variant(parts: list[Loaded]) -> list[Loaded]:
    names = [Path(part.source.removesuffix(".gz")).stem for part in parts]
    if names[0].lower() == names[1].lower():
        names = ["baseline", "variant"]
    parts[0].notes.baseline, parts[0].notes.variant = names
    return [_as_arm(part, name) for part, name in zip(parts, names, strict=True)]


def _refuse_same_file(sources: Sequence[object], *, or_copy: bool) -> None:
    if not sources:
        raise ConfigurationError("No runs were given. Give at least one file.")
    paths = [files.local_path(item) for item in sources if isinstance(item, str | os.PathLike)]
    for first, second in itertools.combinations([path for path in paths if path.exists()], 2):
        if first.samefile(second) or (or_copy and filecmp.cmp(first, second, shallow=False)):
            raise ConfigurationError(
                f"{first} and {second} are the same file, so all of its rows would be counted twice. Give it once."
            )
