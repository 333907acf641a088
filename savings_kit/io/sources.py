"""Whatever a user may pass as runs, to one table: a DataFrame, a file, several files, or a source an arm."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TypeAlias, Unpack

import pandas as pd

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files, folders, jobs
from savings_kit.io.calls import sums
from savings_kit.io.calls.table import load_calls
from savings_kit.io.costs import pricing
from savings_kit.io.costs.spend import Request
from savings_kit.io.formats import journal
from savings_kit.io.formats.exports import Export, Part, parts_of, refuse_if_incomplete
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.importers import promptfoo, recognise
from savings_kit.io.runs.table import ReadOptions, SourceRuns, columns_of, load_table, to_frame
from savings_kit.io.tables.content import Json, open_content
from savings_kit.io.tables.table import from_frame
from savings_kit.stats.arrays import Ints

OneSource: TypeAlias = files.PathLike | pd.DataFrame
Source: TypeAlias = OneSource | Export | Sequence[OneSource] | Mapping[str, OneSource]


def read_runs(source: Source, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Read and check a table of runs.

    Args:
        source: A table, an export, an eval tool's results or a DataFrame; a list of them;
            or a mapping of each arm's name to its source. Two
            sources without an arm column are the baseline and the variant, in that order.
        columns: Our name to theirs, where theirs is not a usual one. None for theirs ignores that column.
        input_includes_cache: Whether the input tokens hold the cache counts.
        decimal: The decimal mark, "." or ",", for a file that does not show which it uses.
        sheet: The sheet to read, for a workbook with several tables.
        scorer: The score that decides a pass, where an eval tool has several; in a table, its column.
        threshold: The least score that passes. Default: a full score of 1.
        calls: Anything that `read_calls` reads. Each run's calls fill in the cost and tokens that it lacks.
        prices: Compute unknown costs from tokens. "genai-prices", or a file, DataFrame or mapping of each model
            (or arm, or "*") to its `input`, `output`, `cache_read` and `cache_write` prices for a million tokens.
        reprice: Compute every cost from `prices`, known or not.
    """
    return refuse_if_incomplete(load(source, options)).runs


def read_export(path: files.PathLike, **options: Unpack[ReadOptions]) -> Export:
    """Read one comparison export: CSV below ``#`` lines, or JSON with a list of runs."""
    return load(path, options)


def read_exports(path: files.PathLike, **options: Unpack[ReadOptions]) -> list[Export]:
    """Read every comparison in a file, such as a comparisons.jsonl with one a line."""
    return [
        complete(export_of([part.loaded], part), options) for part in _parts(path, options, needs_arm=True)
    ]


def load(source: Source, options: ReadOptions, comparison_id: str | None = None) -> Export:
    """The runs of any source, with whatever it states about them."""
    return complete(as_recorded(source, options, comparison_id), options)


def as_recorded(source: Source, options: ReadOptions, comparison_id: str | None = None) -> Export:
    """`load`, before any calls or prices are applied."""
    if isinstance(source, Export):
        return source
    if isinstance(source, Mapping):
        _refuse_same_file(list(source.values()), or_copy=False)
        return export_of(
            [
                _as_arm(_only(item, options, needs_arm=False).loaded, str(name))
                for name, item in source.items()
            ]
        )
    if not isinstance(source, list | tuple):
        part = _only(source, options, needs_arm=True, comparison_id=comparison_id)
        return export_of([part.loaded], part)
    if len(source) == 1:
        return as_recorded(source[0], options, comparison_id)
    parts = [_only(item, options, needs_arm=len(source) != 2).loaded for item in source]
    unnamed = ["arm" not in part.data.column_names for part in parts]
    _refuse_same_file(source, or_copy=not any(unnamed))
    return export_of(_baseline_and_variant(parts) if any(unnamed) else parts)


def complete(export: Export, options: ReadOptions) -> Export:
    """Fill in what the runs lack from their calls, and then from prices."""
    runs, prices, requests = export.runs, options.get("prices"), export._requests
    if options.get("calls") is not None:
        calls = load_calls(options["calls"], {})
        rows = sums.rows_of(calls, runs)
        runs = sums.attach(runs, calls, rows)
        requests = {**requests, **requests_by_row(calls, rows)} if prices is not None else requests
    runs = pricing.apply(runs, prices, options.get("reprice"), requests, "run")
    if runs is export.runs:
        return export
    computed = "cost_basis" in runs and (runs["cost_basis"] == "computed").any()
    return replace(export, runs=runs, cost_basis=None if computed else export.cost_basis)


def requests_by_row(calls: pd.DataFrame, rows: Ints) -> pricing.Requests:
    requests: dict[int, list[Request]] = {}
    for row, request, purpose in zip(
        rows.tolist(), pricing.requests_of(calls), calls["purpose"], strict=True
    ):
        if row != sums.NO_RUN and purpose != jobs.JUDGE:
            requests.setdefault(row, []).append(request)
    return requests


def _parts(source: object, options: ReadOptions, *, needs_arm: bool) -> list[Part]:
    checks.known_names("option", options, ReadOptions.__annotations__)
    if isinstance(source, pd.DataFrame):
        loaded = load_table(from_frame(source, "the DataFrame"), options, needs_arm=needs_arm)
        return [
            Part(replace(loaded, provenance=Provenance.merged([loaded.provenance, Provenance.of(source)])))
        ]
    if not isinstance(source, str | os.PathLike):
        raise ConfigurationError(f"Runs must be a DataFrame or a path, not {type(source).__name__}.")
    path, columns = files.local_path(source), columns_of(options)
    if journal.is_journal(path):
        return [journal.read(path).part()]
    imported = recognise.from_path(path, options)
    if imported is None:
        content = open_content(
            path,
            lambda cells: schema.RUNS.recognised(cells, columns),
            options.get("sheet"),
            promptfoo.refuse_csv,
        )
        if isinstance(content, Json) and journal.is_header(content.documents[0]):  # packed, or saved again
            events = list(zip(content.lines, content.documents, strict=True))
            return [journal.from_events(events, content.source).part()]
        imported = recognise.from_json(content, options) if isinstance(content, Json) else None
        if imported is None:
            return parts_of(content, options, needs_arm=needs_arm)
    lacks_arm = needs_arm and "arm" not in imported.data.column_names
    return [Part(imported.as_arm(_name(imported)) if lacks_arm else imported)]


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


def export_of(loaded: Sequence[SourceRuns], said: Part | None = None) -> Export:
    starts = itertools.accumulate((len(each.data) for each in loaded), initial=0)
    requests = {
        start + row: made
        for start, each in zip(starts, loaded, strict=False)
        for row, made in each.requests.items()
    }
    if said is None:
        return Export(to_frame(loaded), _requests=requests)
    stated = MappingProxyType(dict(said.stated))
    return Export(to_frame(loaded), stated, said.loaded.source, **said.settings, _requests=requests)


def _name(part: SourceRuns) -> str:
    return part.label or Path(part.source.removesuffix(".gz")).stem


def _as_arm(part: SourceRuns, name: str) -> SourceRuns:
    if "arm" in part.data.column_names and len(arms := part.data["arm"].unique().to_pylist()) > 1:
        raise InputError(
            f"{part.source}: it holds the arms {checks.listing(arms)}, so it cannot be the one arm {name!r}. "
            "Read it by itself, and choose with baseline= and variant=."
        )
    return part.as_arm(name)


def _baseline_and_variant(parts: list[SourceRuns]) -> list[SourceRuns]:
    names = [_name(part) for part in parts]
    if names[0].lower() == names[1].lower():
        names = ["baseline", "variant"]
    parts[0].provenance.baseline, parts[0].provenance.variant = names
    return [_as_arm(part, name) for part, name in zip(parts, names, strict=True)]


def _refuse_same_file(sources: Sequence[object], *, or_copy: bool) -> None:
    if not sources:
        raise ConfigurationError("No runs were given. Give at least one file.")
    paths = [files.local_path(item) for item in sources if isinstance(item, str | os.PathLike)]
    folders.refuse_same_file(paths, or_copy=or_copy)
