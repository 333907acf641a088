"""The runs of one source, whatever it is: a table in memory, one of our files, an eval tool's, or a plain table."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.errors import ConfigurationError
from savings_kit.io import files
from savings_kit.io.formats import exports, journal
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.importers import promptfoo, recognise
from savings_kit.io.runs.table import SourceRuns, columns_of, load_table
from savings_kit.io.tables.content import Json, open_content
from savings_kit.io.tables.table import from_frame
from savings_kit.option_declaration import only, refuse_unknown, resolved
from savings_kit.options import ReadOptions
from savings_kit.results import plain

_AFTER_READING = ("calls", "prices", "reprice")
_FOR_EVAL_TOOLS = ("scorer", "threshold")


def cell_options(options: ReadOptions) -> dict[str, Any]:
    """Those that say how cells become runs, and so must be applied only once."""
    return {
        name: plain(value) for name, value in only(ReadOptions, options).items() if name not in _AFTER_READING
    }


def read_source(source: object, options: ReadOptions, *, needs_arm: bool) -> list[SourceRuns]:
    """One item for each comparison that the source holds."""
    refuse_unknown(ReadOptions, options)
    resolved(ReadOptions, options)  # for its checks
    if isinstance(source, exports.Export):
        runs = _from_frame(source.runs, source.source, options, needs_arm)
        return [
            exports.with_settings(
                replace(runs, stated=source.stated, requests=source._requests), source._settings()
            )
        ]
    if isinstance(source, pd.DataFrame):
        return [_from_frame(source, "the DataFrame", options, needs_arm)]
    if not isinstance(source, str | os.PathLike):
        raise ConfigurationError(f"Runs must be a DataFrame or a path, not {type(source).__name__}.")
    every, used = _from_file(files.local_path(source), options, needs_arm)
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
    too_late = ["sheet"] if Provenance.is_on(frame) else []
    if "input_includes_cache" in before.read_with or any(
        found.code == "input_may_include_cache" for found in before.findings
    ):
        too_late.append("input_includes_cache")
    if refused := [option for option in too_late if option in new]:
        raise ConfigurationError(
            f"These runs were read already, so {refused[0]} comes too late. Give it with their file."
        )
    left: Any = {
        option: value for option, value in options.items() if option in new or option in _AFTER_READING
    }
    runs = load_table(replace(from_frame(frame, name), findings=before.findings), left, needs_arm=needs_arm)
    now = runs.provenance
    new.pop("sheet", None)
    provenance = replace(
        before,
        columns=now.columns | before.columns,
        findings=now.findings,
        currency=now.currency or before.currency,
        stopped=before.stopped or now.stopped,
        read_with=before.read_with | new,
    )
    return replace(runs, provenance=provenance)


def _from_file(path: Path, options: ReadOptions, needs_arm: bool) -> tuple[list[SourceRuns], Collection[str]]:
    """The runs, and the options that such a file has a use for."""
    if journal.is_journal(path):
        return [journal.read(path).source_runs()], ()
    imported = recognise.from_path(path, options)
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
            return [journal.from_events(events, content.source).source_runs()], ()
        imported = recognise.from_json(content, options) if isinstance(content, Json) else None
        if imported is None:
            used = options.keys() if files.suffix(path) in (".xlsx", ".xlsm") else options.keys() - {"sheet"}
            return exports.comparisons_in(content, options, needs_arm=needs_arm), used
        imported.provenance.findings += content.findings
    if needs_arm and "arm" not in imported.data.column_names:
        imported = imported.as_arm(imported.arm_name)
    return [imported], _FOR_EVAL_TOOLS
