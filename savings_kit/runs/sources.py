"""Whatever a user may pass as runs, to one table: a DataFrame, a file, several files, or a source an arm."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from savings_kit import checks, progress, schema, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.option_declaration import resolved
from savings_kit.options import ReadOptions
from savings_kit.prices import spend
from savings_kit.results import plain
from savings_kit.runs import run_files
from savings_kit.runs.rows import NoRows
from savings_kit.runs.run_files import holds_only_grades, is_log
from savings_kit.runs.shapes import is_one_run
from savings_kit.runs.table import SourceRuns, baseline_and_variant, columns_of, load_table
from savings_kit.runs.tools import harbor, inspect_ai, promptfoo, pydantic_evals
from savings_kit.runs.tools.batch import APPLIED_OPTIONS
from savings_kit.stored import export as stored_export
from savings_kit.stored import journal
from savings_kit.stored.export import Export, conflicts_of, with_conflicts
from savings_kit.tables import documents, files, privacy
from savings_kit.tables.files import Pattern
from savings_kit.tables.open import Json, as_frame, matched_by, open_content
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import from_frame

_TOOLS = (inspect_ai, promptfoo, pydantic_evals)  # that write JSON


def from_path(path: Path, options: ReadOptions, *, needs_arm: bool) -> SourceRuns | None:
    """The runs of what is not read whole: a folder, or an archive."""
    if path.is_dir():
        return harbor.read_job(path, options, needs_arm=needs_arm)
    if inspect_ai.is_log(path):
        return inspect_ai.read_archive(path, options)
    return None


def from_json(content: Json, options: ReadOptions) -> SourceRuns | None:
    first, documents = content.documents[0], content.documents
    if len(documents) == 1 and isinstance(first, list) and first:
        first, documents = first[0], first
    harbor.refuse_part(first, content.source)
    for tool in _TOOLS:
        if tool.recognises(first):
            with spend.written_by(tool.TOOL, content.source):
                loaded: SourceRuns = tool.read_json(documents, content.source, options)
                return loaded
    return None


def is_a_tools(document: object) -> bool:
    return any(tool.recognises(document) for tool in _TOOLS)


_AFTER_READING = ("calls", "prices", "reprice")


@dataclass(frozen=True)
class RunFiles:
    """Patterns whose files are each one run, or part of one."""

    patterns: list[Pattern]
    grades: list[Path] = field(default_factory=list)  # tables that hold what those files lack

    @staticmethod
    def fit(pattern: Pattern, options: ReadOptions) -> bool:
        first = pattern.root / pattern.names()[0]
        if not first.is_file() or files.suffix(first) not in (".json", ".jsonl", ".yaml", ".yml"):
            return "case" in pattern.keys and first.is_file()
        content = open_content(first, len)
        if isinstance(content, Json) and is_log(content.documents):
            return True
        document = content.documents[0] if isinstance(content, Json) and len(content.documents) == 1 else None
        return "case" in pattern.keys or (
            isinstance(document, dict)
            and not (options.get("records") or is_a_tools(document) or stored_export.is_export(document))
            and is_one_run(document, columns_of(options))
        )


def cell_options(options: ReadOptions) -> dict[str, Any]:
    """Those that say how cells become runs, and so must be applied only once."""
    checked = resolved(ReadOptions, options)
    given = {name: plain(checked[name]) for name in ReadOptions.among(options) if name not in _AFTER_READING}
    for column, values in (given.get("where") or {}).items():  # a table carries these
        given["where"][column] = [
            privacy.safe_name(each, column) if isinstance(each, str) else each for each in values
        ]
    return given


def read_source(source: object, options: ReadOptions, *, needs_arm: bool) -> list[SourceRuns]:
    """One item for each comparison that the source holds."""
    if isinstance(source, stored_export.Export):
        runs = _from_frame(source.runs, source.source, options, needs_arm)
        return [
            stored_export.with_settings(
                replace(runs.with_requests(stored_export.requests_of(source)), stated=source.stated),
                stored_export.settings_of(source),
            )
        ]
    source = as_frame(source)
    if isinstance(source, pd.DataFrame):
        return [_from_frame(source, "the DataFrame", options, needs_arm)]
    used: Collection[str]
    if isinstance(source, RunFiles):
        table, requests = run_files.table_of(
            source.patterns, source.grades, options.get("records"), columns_of(options)
        )
        loaded = load_table(table, options, needs_arm=needs_arm).with_requests(requests)
        loaded.provenance.input_is_apart |= loaded.requests is not None  # they are agents' logs
        every, used = [loaded], options.keys() - {"sheet"}
    elif isinstance(source, str | os.PathLike):
        every, used = _from_file(files.local_path(source), options, needs_arm)
    else:
        raise ConfigurationError(f"Runs must be a DataFrame or a path, not {type(source).__name__}.")
    for runs in every:
        runs.provenance.read_with = {
            name: value for name, value in cell_options(options).items() if name in used
        }
    return every


def _from_frame(frame: pd.DataFrame, name: str, options: ReadOptions, needs_arm: bool) -> SourceRuns:
    """A table that we loaded is checked again, since it may have been changed. What was applied to it is not."""
    if not isinstance(frame, pd.DataFrame):
        raise ConfigurationError(f"An Export's runs must be a DataFrame, not {type(frame).__name__}.")
    before = Provenance.of(frame)
    new = {
        option: value
        for option, value in cell_options(options).items()
        if before.read_with.get(option) != value
    }
    _refuse_too_late(new, frame, before, options)
    left = ReadOptions(
        {option: value for option, value in options.items() if option in new or option in _AFTER_READING}
    )
    runs = load_table(
        replace(from_frame(frame, name), findings=before.findings),
        left,
        needs_arm=needs_arm,
        stored=before if Provenance.is_on(frame) else None,
    )
    now = runs.provenance
    new = {option: value for option, value in new.items() if option not in ("sheet", "records")}
    provenance = replace(
        before,
        columns=now.columns | before.columns,
        findings=now.findings,
        currency=now.currency or before.currency,
        stopped=before.stopped or now.stopped,
        grading=now.grading,
        input_is_apart=before.input_is_apart or now.input_is_apart,
        labels=now.labels,
        read_with=before.read_with | new,
    )
    return replace(runs, provenance=provenance)


def _refuse_too_late(
    new: Collection[str], frame: pd.DataFrame, before: Provenance, options: ReadOptions
) -> None:
    """Some options need what only the file had."""
    too_late = ["sheet", "records"] if Provenance.is_on(frame) else []
    if "input_includes_cache" in before.read_with or any(
        found.code == "input_may_include_cache" for found in before.findings
    ):
        too_late.append("input_includes_cache")
    if Provenance.is_on(frame) and not (options.get("scorer") or "score" in frame):
        too_late.append("threshold")
    if refused := [option for option in too_late if option in new]:
        raise ConfigurationError(
            f"These runs were read already, so {refused[0]} comes too late. Give it with their file."
        )


def _from_file(path: Path, options: ReadOptions, needs_arm: bool) -> tuple[list[SourceRuns], Collection[str]]:
    """The runs, and the options that such a file has a use for."""
    if journal.is_journal(path):
        return _from_journal(journal.read(path), options, needs_arm)
    imported = from_path(path, options, needs_arm=needs_arm)
    if imported is None:
        columns = columns_of(options)
        content = open_content(
            path,
            lambda cells: schema.RUNS.recognised(cells, columns),
            options.get("sheet"),
            promptfoo.refuse_csv,
        )
        if isinstance(content, Json) and journal.is_header(content.documents[0]):  # packed, or saved again
            events = list(zip(content.lines, content.documents, strict=True))
            return _from_journal(journal.from_events(events, content.source), options, needs_arm)
        imported = (
            from_json(content, options) if isinstance(content, Json) and not options.get("records") else None
        )
        if imported is None and isinstance(content, Json) and run_files.is_log(content.documents):
            table, requests = run_files.table_of_log(content)
            imported = load_table(table, options, needs_arm=False).with_requests(requests)
        if imported is None:
            used = options.keys() if files.suffix(path) in (".xlsx", ".xlsm") else options.keys() - {"sheet"}
            used = used if isinstance(content, Json) else used - {"records"}
            return stored_export.comparisons_in(content, options, needs_arm=needs_arm), used
        imported.provenance.findings += content.findings
    imported.provenance.input_is_apart = True  # each tool's format settles it
    if needs_arm and "arm" not in imported.data.column_names:
        imported = imported.as_arm(imported.arm_name)
    return [imported], APPLIED_OPTIONS


def _from_journal(
    read: journal.Journal, options: ReadOptions, needs_arm: bool
) -> tuple[list[SourceRuns], Collection[str]]:
    used = {name: value for name, value in options.items() if name in ("where", "keep", "ungraded")}
    runs = journal.source_runs(read, used)
    return [journal.without_arm(runs, read) if read.is_one_arm and not needs_arm else runs], used


OneSource: TypeAlias = files.PathLike | pd.DataFrame
Source: TypeAlias = OneSource | Export | Sequence[OneSource] | Mapping[str, OneSource]


def as_recorded(source: Source, options: ReadOptions, comparison_id: str | None = None) -> Export:
    """`load`, before any calls or prices are applied, and even if an export has lost runs."""
    if isinstance(source, Mapping | list | tuple) and not source:
        raise ConfigurationError("No runs were given. Give at least one file.")
    source, options = inside_folders(source, options)
    if isinstance(source, Mapping):
        files.refuse_same_file(files.paths_among(source.values()), or_copy=False)
        named = [(str(name), runs) for name, item in source.items() for runs in _of_one_arm(item, options)]
        each = pydantic_evals.alike([runs for _, runs in named])
        return combined([_as_arm(runs, name) for runs, (name, _) in zip(each, named, strict=True)], options)
    expanded = expand(files.listed(source), options)
    if len(expanded) == 1 and not expanded[0][1]:
        only = expanded[0][0]
        export = combined([_only(only, options, needs_arm=True, comparison_id=comparison_id)], options)
        return with_conflicts(export, conflicts_of(only)) if isinstance(only, Export) else export
    each = pydantic_evals.alike(_read_all(expanded, options, needs_arm=len(expanded) != 2))
    unnamed = any("arm" not in runs.data.column_names for runs in each)
    paths = files.paths_among(item for item, fills in expanded if not fills)
    files.refuse_same_file(paths, or_copy=not unnamed)
    if not unnamed:
        return combined(each, options)
    if len(each) != 2:
        raise ConfigurationError(f"Only {each[0].source} has such rows, and a comparison needs two arms.")
    names, doubt = baseline_and_variant(each)
    export = combined([_as_arm(runs, name) for runs, name in zip(each, names, strict=True)], options)
    return with_conflicts(export, {"baseline": doubt}) if doubt else export


def inside_folders(source: Source, options: Any) -> tuple[Source, ReadOptions]:
    """For a folder, `records` are patterns of the files in it. Gives those as the source, and the other options."""
    inner = str(options.get("records") or "").split(",")
    items = files.listed(source)
    paths = files.paths_among(items)
    are_folders = len(paths) == len(items) and all(path.is_dir() for path in paths)
    if not are_folders or not all(map(files.is_pattern, inner)):
        return source, options
    return [str(path / each) for path in paths for each in inner], ReadOptions(options).replace(records=None)


def expand(items: Sequence[object], options: ReadOptions) -> list[tuple[object, dict[str, str]]]:
    """Each source that a pattern stands for, with the arm and the repeat that its path gives it."""
    expanded: list[tuple[object, dict[str, str]]] = []
    parts_of_runs: dict[tuple[str, ...], RunFiles] = {}
    for item in items:
        if not isinstance(item, str | os.PathLike) or not files.is_pattern(item):
            expanded.append((item, {}))
        elif not RunFiles.fit(pattern := files.Pattern.of(item), options):
            expanded += matched_by(pattern)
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
        return [_only(RunFiles([files.Pattern.of(str(each)) for each in items]), options, needs_arm=False)]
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
    sources[0].provenance.findings += documents.missing(
        {each.source: each.page for each in sources if each.page}
    )
    return stored_export.combined(sources)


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
