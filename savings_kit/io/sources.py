"""Whatever a user may pass as runs, to one table: a DataFrame, a file, several files, or a source an arm."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, Unpack

import pandas as pd

from savings_kit import checks
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files, folders, jobs
from savings_kit.io.calls import sums
from savings_kit.io.calls.table import load_calls
from savings_kit.io.costs import pricing
from savings_kit.io.costs.spend import Request
from savings_kit.io.formats import exports
from savings_kit.io.formats.exports import Export
from savings_kit.io.one_source import cell_options, read_source
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.table import SourceRuns
from savings_kit.option_declaration import lists_options
from savings_kit.options import ReadOptions
from savings_kit.results import Finding
from savings_kit.stats.arrays import Ints

OneSource: TypeAlias = files.PathLike | pd.DataFrame
Source: TypeAlias = OneSource | Export | Sequence[OneSource] | Mapping[str, OneSource]


@lists_options
def read_runs(source: Source, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Read and check a table of runs.

    Args:
        source: A table, an export, an eval tool's results or a DataFrame; a list of them;
            or a mapping of each arm's name to its source. Two
            sources without an arm column are the baseline and the variant, in that order.
        **options: Those of `ReadOptions`.

    Returns:
        One row a run, with `case`, `arm`, `passed`, `cost`, `status`, and whichever optional columns the source has.

    Raises:
        InputError: A file or table cannot be read as it stands. The message names the place and the cure.
        ConfigurationError: An option is wrong, or a run is there twice.

    Examples:
        >>> import savings_kit as sk
        >>> runs = sk.read_runs(sk.example())  # simulated runs
        >>> runs.groupby("arm").size().to_dict()
        {'baseline': 360, 'short-prompt': 360}
    """
    return load(source, options).runs


@lists_options
def read_export(path: files.PathLike, **options: Unpack[ReadOptions]) -> Export:
    """Read one comparison export: CSV below ``#`` lines, or JSON with a list of runs.

    Args:
        path: The file, ours or another tool's.
        **options: Those of `ReadOptions`.

    Returns:
        The `Export`: its runs, and all that it states about them.

    Raises:
        InputError: A file or table cannot be read as it stands. The message names the place and the cure.
        ConfigurationError: An option is wrong, or a run is there twice.

    Examples:
        >>> import savings_kit as sk
        >>> path = sk.compare(sk.example(), margin=0.1).export("saving.json")  # simulated runs
        >>> sk.read_export(path).margin
        0.1
    """
    return complete(as_recorded(path, options), options)


@lists_options
def read_exports(path: files.PathLike, **options: Unpack[ReadOptions]) -> list[Export]:
    """Read every comparison in a file, such as a comparisons.jsonl with one a line.

    Args:
        path: The file, ours or another tool's.
        **options: Those of `ReadOptions`.

    Returns:
        An `Export` for each comparison, in the file's order.

    Raises:
        InputError: A file or table cannot be read as it stands. The message names the place and the cure.
        ConfigurationError: An option is wrong, or a run is there twice.

    Examples:
        >>> import savings_kit as sk
        >>> path = sk.compare(sk.example(), margin=0.1).export("saving.json")  # simulated runs
        >>> [export.variant for export in sk.read_exports(path)]
        ['short-prompt']
    """
    return [
        complete(_combined([each], options), options) for each in read_source(path, options, needs_arm=True)
    ]


def load(source: Source, options: ReadOptions, comparison_id: str | None = None) -> Export:
    """The runs of any source, with whatever it states about them."""
    export = as_recorded(source, options, comparison_id)
    exports.refuse_if_incomplete(export.stated, len(export.runs), export.source)
    return complete(export, options)


def as_recorded(source: Source, options: ReadOptions, comparison_id: str | None = None) -> Export:
    """`load`, before any calls or prices are applied, and even if an export has lost runs."""
    if isinstance(source, Mapping):
        _refuse_same_file(list(source.values()), or_copy=False)
        arms = [_as_arm(_only(item, options, needs_arm=False), str(name)) for name, item in source.items()]
        return _combined(arms, options)
    items = source if isinstance(source, list | tuple) else [source]
    if len(items) == 1:
        export = _combined([_only(items[0], options, needs_arm=True, comparison_id=comparison_id)], options)
        return replace(export, _conflicts=items[0]._conflicts) if isinstance(items[0], Export) else export
    each = [_only(item, options, needs_arm=len(items) != 2) for item in items]
    unnamed = any("arm" not in runs.data.column_names for runs in each)
    _refuse_same_file(items, or_copy=not unnamed)
    return _combined(_baseline_and_variant(each) if unnamed else each, options)


def _combined(sources: Sequence[SourceRuns], options: ReadOptions) -> Export:
    used = {name for runs in sources for name in runs.provenance.read_with}
    if unused := [name for name in cell_options(options) if name not in used]:
        text = f"This kind of source has no use for {checks.listing(unused)}, so that changed nothing."
        sources[0].provenance.findings.append(Finding("options_unused", text))
    return exports.combined(sources)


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
    provenance = Provenance.of(runs)
    if "cost_basis" in runs and (runs["cost_basis"] == "computed").any():
        provenance.cost_basis = None  # the column says more than the file did
    return replace(export, runs=provenance.mark(runs), cost_basis=provenance.cost_basis)


def requests_by_row(calls: pd.DataFrame, rows: Ints) -> pricing.Requests:
    requests: dict[int, list[Request]] = {}
    for row, request, purpose in zip(
        rows.tolist(), pricing.requests_of(calls), calls["purpose"], strict=True
    ):
        if row != sums.NO_RUN and purpose != jobs.JUDGE:
            requests.setdefault(row, []).append(request)
    return requests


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


def _baseline_and_variant(sources: list[SourceRuns]) -> list[SourceRuns]:
    names = [runs.arm_name for runs in sources]
    if names[0].lower() == names[1].lower():
        names = ["baseline", "variant"]
    sources[0].provenance.baseline, sources[0].provenance.variant = names
    return [_as_arm(runs, name) for runs, name in zip(sources, names, strict=True)]


def _refuse_same_file(sources: Sequence[object], *, or_copy: bool) -> None:
    if not sources:
        raise ConfigurationError("No runs were given. Give at least one file.")
    paths = [files.local_path(item) for item in sources if isinstance(item, str | os.PathLike)]
    folders.refuse_same_file(paths, or_copy=or_copy)
