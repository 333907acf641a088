"""The runs of one source, whatever it is: a table in memory, one of our files, an eval tool's, or a plain table."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.errors import ConfigurationError
from savings_kit.io import files
from savings_kit.io.formats import exports, journal, journal_runs
from savings_kit.io.patterns import Pattern
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs import agent_logs, documents, run_files
from savings_kit.io.runs.importers import promptfoo, recognise
from savings_kit.io.runs.importers.batch import APPLIED_OPTIONS
from savings_kit.io.runs.table import SourceRuns, columns_of, load_table
from savings_kit.io.tables import privacy
from savings_kit.io.tables.arrow_streams import as_frame
from savings_kit.io.tables.content import Json, open_content
from savings_kit.io.tables.table import from_frame
from savings_kit.option_declaration import only, refuse_unknown, resolved
from savings_kit.options import ReadOptions
from savings_kit.results import plain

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
        if isinstance(content, Json) and agent_logs.is_log(content.documents):
            return True
        document = content.documents[0] if isinstance(content, Json) and len(content.documents) == 1 else None
        return "case" in pattern.keys or (
            isinstance(document, dict)
            and not (options.get("records") or recognise.is_a_tools(document) or exports.is_export(document))
            and documents.is_one_run(document, columns_of(options))
        )


def cell_options(options: ReadOptions) -> dict[str, Any]:
    """Those that say how cells become runs, and so must be applied only once."""
    checked = resolved(ReadOptions, options)
    given = {name: plain(checked[name]) for name in only(ReadOptions, options) if name not in _AFTER_READING}
    for column, values in (given.get("where") or {}).items():  # a table carries these
        given["where"][column] = [
            privacy.safe_name(each, column) if isinstance(each, str) else each for each in values
        ]
    return given


def read_source(source: object, options: ReadOptions, *, needs_arm: bool) -> list[SourceRuns]:
    """One item for each comparison that the source holds."""
    refuse_unknown(ReadOptions, options)
    resolved(ReadOptions, options)  # for its checks
    if isinstance(source, exports.Export):
        runs = _from_frame(source.runs, source.source, options, needs_arm)
        return [
            exports.with_settings(
                replace(runs.with_requests(exports.requests_of(source)), stated=source.stated),
                exports.settings_of(source),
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
    left: Any = {
        option: value for option, value in options.items() if option in new or option in _AFTER_READING
    }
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
    imported = recognise.from_path(path, options, needs_arm=needs_arm)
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
            recognise.from_json(content, options)
            if isinstance(content, Json) and not options.get("records")
            else None
        )
        if imported is None and isinstance(content, Json) and agent_logs.is_log(content.documents):
            table, requests = run_files.table_of_log(content)
            imported = load_table(table, options, needs_arm=False).with_requests(requests)
        if imported is None:
            used = options.keys() if files.suffix(path) in (".xlsx", ".xlsm") else options.keys() - {"sheet"}
            used = used if isinstance(content, Json) else used - {"records"}
            return exports.comparisons_in(content, options, needs_arm=needs_arm), used
        imported.provenance.findings += content.findings
    imported.provenance.input_is_apart = True  # each tool's format settles it
    if needs_arm and "arm" not in imported.data.column_names:
        imported = imported.as_arm(imported.arm_name)
    return [imported], APPLIED_OPTIONS


def _from_journal(
    read: journal.Journal, options: ReadOptions, needs_arm: bool
) -> tuple[list[SourceRuns], Collection[str]]:
    used = {name: value for name, value in options.items() if name in ("where", "keep", "ungraded")}
    runs = journal_runs.source_runs(read, used)
    return [journal_runs.without_arm(runs, read) if read.is_one_arm and not needs_arm else runs], used
