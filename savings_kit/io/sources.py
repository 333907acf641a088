"""Whatever a user may pass as runs, to one table: a DataFrame, a file, several files, or a source an arm."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import pandas as pd

from savings_kit import checks, progress, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io import files, folders, opening, patterns
from savings_kit.io.calls import sums
from savings_kit.io.calls.table import load_calls
from savings_kit.io.costs import pricing, recounts
from savings_kit.io.formats import exports
from savings_kit.io.formats.exports import Export
from savings_kit.io.one_source import RunFiles, cell_options, read_source
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs import arm_order
from savings_kit.io.runs.importers import pydantic_evals
from savings_kit.io.runs.rows import NoRows
from savings_kit.io.runs.run_files import holds_only_grades
from savings_kit.io.runs.table import SourceRuns, columns_of
from savings_kit.io.tables import pages
from savings_kit.options import ReadOptions

OneSource: TypeAlias = files.PathLike | pd.DataFrame
Source: TypeAlias = OneSource | Export | Sequence[OneSource] | Mapping[str, OneSource]


def load(source: Source, options: ReadOptions, comparison_id: str | None = None) -> Export:
    """The runs of any source, with whatever it states about them."""
    export = as_recorded(source, options, comparison_id)
    exports.refuse_if_incomplete(export.stated, len(export.runs), export.source)
    return complete(export, options)


def as_recorded(source: Source, options: ReadOptions, comparison_id: str | None = None) -> Export:
    """`load`, before any calls or prices are applied, and even if an export has lost runs."""
    if isinstance(source, Mapping | list | tuple) and not source:
        raise ConfigurationError("No runs were given. Give at least one file.")
    source, options = inside_folders(source, options)
    if isinstance(source, Mapping):
        folders.refuse_same_file(files.paths_among(source.values()), or_copy=False)
        named = [(str(name), runs) for name, item in source.items() for runs in _of_one_arm(item, options)]
        each = pydantic_evals.alike([runs for _, runs in named])
        return combined([_as_arm(runs, name) for runs, (name, _) in zip(each, named, strict=True)], options)
    expanded = expand(files.listed(source), options)
    if len(expanded) == 1 and not expanded[0][1]:
        only = expanded[0][0]
        export = combined([_only(only, options, needs_arm=True, comparison_id=comparison_id)], options)
        return (
            exports.with_conflicts(export, exports.conflicts_of(only)) if isinstance(only, Export) else export
        )
    each = pydantic_evals.alike(_read_all(expanded, options, needs_arm=len(expanded) != 2))
    unnamed = any("arm" not in runs.data.column_names for runs in each)
    paths = files.paths_among(item for item, fills in expanded if not fills)
    folders.refuse_same_file(paths, or_copy=not unnamed)
    if not unnamed:
        return combined(each, options)
    if len(each) != 2:
        raise ConfigurationError(f"Only {each[0].source} has such rows, and a comparison needs two arms.")
    names, doubt = arm_order.baseline_and_variant(each)
    export = combined([_as_arm(runs, name) for runs, name in zip(each, names, strict=True)], options)
    return exports.with_conflicts(export, {"baseline": doubt}) if doubt else export


def inside_folders(source: Source, options: Any) -> tuple[Source, ReadOptions]:
    """For a folder, `records` are patterns of the files in it. Gives those as the source, and the other options."""
    inner = str(options.get("records") or "").split(",")
    items = files.listed(source)
    paths = files.paths_among(items)
    are_folders = len(paths) == len(items) and all(path.is_dir() for path in paths)
    if not are_folders or not all(map(patterns.is_pattern, inner)):
        return source, options
    others: Any = {name: value for name, value in options.items() if name != "records"}
    return [str(path / each) for path in paths for each in inner], others


def expand(items: Sequence[object], options: ReadOptions) -> list[tuple[object, dict[str, str]]]:
    """Each source that a pattern stands for, with the arm and the repeat that its path gives it."""
    expanded: list[tuple[object, dict[str, str]]] = []
    parts_of_runs: dict[tuple[str, ...], RunFiles] = {}
    for item in items:
        if not isinstance(item, str | os.PathLike) or not patterns.is_pattern(item):
            expanded.append((item, {}))
        elif not RunFiles.fit(pattern := patterns.Pattern.of(item), options):
            expanded += opening.matched_by(pattern)
        elif {"arm", "case"} <= set(pattern.keys) and tuple(pattern.keys) in parts_of_runs:
            parts_of_runs[tuple(pattern.keys)].patterns.append(pattern)
        else:
            parts_of_runs[tuple(pattern.keys)] = RunFiles([pattern])
            expanded.append((parts_of_runs[tuple(pattern.keys)], {}))
    runs = next((each for keys, each in parts_of_runs.items() if {"arm", "case"} <= set(keys)), None)
    if runs is None:
        return expanded
    columns = columns_of(options)
    for item, _ in list(expanded):
        if isinstance(item, str | os.PathLike) and holds_only_grades(files.local_path(item), columns):
            runs.grades.append(files.local_path(item))
            expanded = [each for each in expanded if each[0] is not item]
    return expanded


def _of_one_arm(item: object, options: ReadOptions) -> list[SourceRuns]:
    """The runs of one arm of a mapping."""
    items = files.listed(item)
    if len(items) > 1 and all(isinstance(each, str) and "{case}" in each for each in items):
        return [_only(RunFiles([patterns.Pattern.of(str(each)) for each in items]), options, needs_arm=False)]
    return _read_all(expand(items, options), options, needs_arm=False)


def _read_all(
    expanded: Sequence[tuple[object, dict[str, str]]], options: ReadOptions, *, needs_arm: bool
) -> list[SourceRuns]:
    """A source may have no row that `where` asks for, so long as another has."""
    each, empty = [], []
    with progress.bar("Reading runs", len(expanded), "files") as bar:
        for item, fills in expanded:
            try:
                runs = _only(item, options, needs_arm=needs_arm and "arm" not in fills)
            except NoRows as error:
                empty.append(error)
                continue
            runs = _as_arm(runs, fills["arm"]) if "arm" in fills else runs
            each.append(runs.in_round(fills["repeat"]) if "repeat" in fills else runs)
            bar.update()
    if empty and not each:
        raise empty[0]
    if empty:
        text = f"{wording.count(len(empty), 'source')} of {len(expanded):,} had no row that `where` asks for."
        each[0].provenance.findings.append(Finding("rows_selected", text))
    return each


def combined(sources: Sequence[SourceRuns], options: ReadOptions) -> Export:
    used = {name for runs in sources for name in runs.provenance.read_with}
    if unused := [name for name in cell_options(options) if name not in used]:
        text = f"This kind of source has no use for {checks.listing(unused)}, so that changed nothing."
        sources[0].provenance.findings.append(Finding("options_unused", text))
    sources[0].provenance.findings += pages.missing({each.source: each.page for each in sources if each.page})
    return exports.combined(sources)


def complete(export: Export, options: ReadOptions) -> Export:
    """Fill in what the runs lack from their calls, and then from prices, and keep any other cost they give."""
    runs, prices, requests = export.runs, options.get("prices"), exports.requests_of(export)
    if options.get("calls") is not None:
        calls = load_calls(options["calls"], {})
        rows = sums.rows_of(calls, runs)
        runs = sums.attach(runs, calls, rows)
        requests = sums.with_requests(requests, calls, rows) if prices is not None else requests
    if prices is not None and not options.get("reprice"):
        runs = recounts.by_prices(runs, prices, requests)
    runs = pricing.apply(runs, prices, options.get("reprice"), requests, "run")
    if options.get("calls") is not None:
        runs = recounts.by_calls(runs, calls, rows, options)
    if runs is export.runs:
        return export
    provenance = Provenance.of(runs)
    if "cost_basis" in runs and (runs["cost_basis"] == "computed").any():
        provenance.cost_basis = None  # the column says more than the file did
    return replace(export, runs=provenance.mark(runs), cost_basis=provenance.cost_basis)


def _only(
    source: object, options: ReadOptions, *, needs_arm: bool, comparison_id: str | None = None
) -> SourceRuns:
    every = read_source(source, options, needs_arm=needs_arm)
    if len(every) == 1:
        return every[0]
    chosen = [each for each in every if comparison_id and each.settings.get("comparison_id") == comparison_id]
    if len(chosen) != 1:
        ids = checks.listing(each.settings.get("comparison_id", "(no id)") for each in every)
        raise InputError(
            f"{source}: it holds {len(every)} comparisons ({ids}). Read them all with read_exports, or choose "
            "one with comparison_id= or --comparison-id."
        )
    return chosen[0]


def _as_arm(runs: SourceRuns, name: str) -> SourceRuns:
    if "arm" in runs.data.column_names and len(arms := runs.data["arm"].unique().to_pylist()) > 1:
        raise InputError(
            f"{runs.source}: it holds the arms {checks.listing(arms)}, so it cannot be the one arm {name!r}. "
            "Read it by itself, and choose with baseline= and variant=."
        )
    return runs.as_arm(name)
