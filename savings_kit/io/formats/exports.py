"""Read comparison exports, ours and other tools': their runs, their settings, and all that they state."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.challenges.rivals import rival_in
from savings_kit.errors import InputError
from savings_kit.findings import SIMULATED, Finding, from_stored
from savings_kit.io import files
from savings_kit.io.formats import export_writer, stated
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.documents import failures_apart, runs_in
from savings_kit.io.runs.join import to_frame
from savings_kit.io.runs.table import SourceRuns, columns_of, load_table
from savings_kit.io.tables import json_text, pages
from savings_kit.io.tables.content import Json, list_under
from savings_kit.io.tables.table import Table, from_records
from savings_kit.options import ReadOptions
from savings_kit.results import HoldsMappings, plain
from savings_kit.stored import upgrade

_FACTS = ("baseline", "variant", "stopped", "cost_basis")
_ABOUT_THE_RUNS = ("grading", "findings", "ran_side_by_side", "runs_accounted_for", "input_is_apart")


@dataclass(frozen=True, eq=False)
class Export(HoldsMappings):
    """A comparison as a file tells it. A setting that the file does not state is None.

    Attributes:
        runs: The table of runs, as `read_runs` gives it.
        stated: Every value that the file states, known to us or not, under lower-case dotted keys.
        source: The file's name, for messages.
        baseline, variant: The arms' names.
        method, margin, confidence, resamples, seed: As for `compare`.
        comparison_id, errors, missing_cost, cost_basis: As for `compare`.
        stopped: Why the comparison ended early, if it did.
    """

    runs: pd.DataFrame = field(repr=False)
    stated: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}), repr=False)
    source: str = "runs"
    baseline: str | None = None
    variant: str | None = None
    method: str | None = None
    margin: float | None = None
    confidence: float | None = None
    resamples: int | None = None
    seed: int | None = None
    comparison_id: str | None = None
    errors: str | None = None
    missing_cost: str | None = None
    cost_basis: str | None = None
    stopped: str | None = None
    _requests: pd.DataFrame | None = field(default=None, repr=False)
    # By setting, where sources disagree.
    _conflicts: Mapping[str, str] = field(default_factory=dict, repr=False)


def settings_of(export: Export) -> dict[str, Any]:
    """The settings that it states."""
    return {
        name: value
        for name in (*stated.STATED_OPTIONS, "stopped")
        if (value := getattr(export, name, None)) is not None
    }


def requests_of(export: Export) -> pd.DataFrame | None:
    """The model requests that its runs are known to have made, each with its run's `row`."""
    return export._requests  # noqa: SLF001


def with_requests(export: Export, requests: pd.DataFrame | None) -> Export:
    return replace(export, _requests=requests)


def conflicts_of(export: Export) -> Mapping[str, str]:
    """For each setting that the user must settle, why."""
    return export._conflicts  # noqa: SLF001


def with_conflicts(export: Export, conflicts: Mapping[str, str]) -> Export:
    """With these beside those that it has."""
    return replace(export, _conflicts={**conflicts_of(export), **conflicts})


def combined(sources: Sequence[SourceRuns]) -> Export:
    """The sources as one comparison. Every `Export` that we make is made here."""
    runs = to_frame(sources)
    provenance = Provenance.of(runs)
    starts = itertools.accumulate((len(each.data) for each in sources), initial=0)
    known = [
        each.requests.assign(row=each.requests["row"] + start)
        for start, each in zip(starts, sources, strict=False)
        if each.requests is not None
    ]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # pandas 2, of a column of blanks
        requests = pd.concat(known, ignore_index=True) if known else None
    settings, conflicts = {name: getattr(provenance, name) for name in _FACTS}, {}
    for name in dict.fromkeys(name for each in sources for name in each.settings):
        stated_by = {each.settings[name]: each.source for each in sources if name in each.settings}
        if len(stated_by) == 1:
            (settings[name],) = stated_by
        elif name not in ("comparison_id", "seed"):  # together they are a new comparison, with its own
            told = " and ".join(f"{source} states {value}" for value, source in stated_by.items())
            conflicts[name] = f"The sources disagree about {name}: {told}."
    if len(sources) > 1:
        for each in sources:
            refuse_if_incomplete(each.stated, len(each.data), each.source)
        return Export(runs, **settings, _requests=requests, _conflicts=conflicts)
    return Export(
        runs, MappingProxyType(dict(sources[0].stated)), sources[0].source, **settings, _requests=requests
    )


def with_settings(runs: SourceRuns, settings: Mapping[str, Any]) -> SourceRuns:
    """Facts about the runs go into their provenance, and travel with them. How to judge them stays beside them."""
    facts = {name: value for name, value in settings.items() if name in (*_FACTS, "currency")}
    rest = {name: value for name, value in settings.items() if name not in facts}
    return replace(runs, provenance=replace(runs.provenance, **facts), settings=rest)


def comparisons_in(content: Table | Json, options: ReadOptions, *, needs_arm: bool) -> list[SourceRuns]:
    if isinstance(content, Table):
        return [
            _exported_runs(content, stated.from_lines(content.preamble, content.source), options, needs_arm)
        ]
    first = content.documents[0]
    documents = first if isinstance(first, list) else list_under(first, "comparisons") or content.documents
    if options.get("records") or not any(is_export(document) for document in documents):
        table = runs_in(content, options.get("records"), columns_of(options))
        runs = load_table(table, options, needs_arm=needs_arm)
        return [replace(runs, page=pages.page_of(first, len(table.labels)))]
    if documents is not content.documents and len(content.documents) > 1:
        raise InputError(f"{content.source}, line {content.lines[1]}: more follows the list. Split the file.")
    comparisons = []
    for number, document in enumerate(documents, 1):
        source = content.source if len(documents) == 1 else f"{content.source}, comparison {number}"
        values = stated.from_document(document) if isinstance(document, dict) else {}
        _check_format(values, source)
        if (records := list_under(document, "runs")) is None:
            raise InputError(f"{source}: it holds no list of runs. Export the comparison with its runs.")
        found = [*content.findings, *([] if stated.is_ours(values) else failures_apart(document, ["runs"]))]
        comparisons.append(
            _exported_runs(replace(from_records(records, source), findings=found), values, options, needs_arm)
        )
    return comparisons


def is_export(document: Any) -> bool:
    return list_under(document, "runs") is not None or (
        isinstance(document, dict) and stated.is_ours(document)
    )


def _check_format(values: Mapping[str, Any], source: str) -> None:
    if stated.is_ours(values):
        files.check_version(values.get("format_version"), stated.FORMAT_VERSION, source)


def _exported_runs(table: Table, values: dict[str, Any], options: ReadOptions, needs_arm: bool) -> SourceRuns:
    _check_format(values, table.source)
    settings = stated.settings(values, table.source)
    ours = stated.is_ours(values)
    stored = None
    if ours:
        is_apart = stated.says(values, "input_is_apart", unless_stated=True)
        includes_cache = None if is_apart else options.get("input_includes_cache")
        options = {**options, "input_includes_cache": bool(includes_cache)}
        stored, table = _stored(table, values), replace(table, is_guarded=table.separator is not None)
    loaded = load_table(table, options, needs_arm=needs_arm, stored=stored)
    arms = (
        set(loaded.data["arm"].unique().to_pylist())
        if values and "arm" in loaded.data.column_names
        else set()
    )
    for role in ("baseline", "variant"):
        if settings.get(role) not in arms and not ours:
            settings.pop(role, None)  # another tool may describe an arm there, and not name it
    statements = _statements(values)
    if ours:
        loaded.provenance.findings += _findings(values)
        loaded.provenance.findings += upgrade.about_other_version(values) if statements is values else []
        loaded.provenance.input_is_apart = is_apart or includes_cache is not None
        loaded.provenance.ran_side_by_side = stated.says(values, "ran_side_by_side", unless_stated=False)
        loaded.provenance.runs_accounted_for = stated.says(values, "runs_accounted_for", unless_stated=False)
    if stated.is_simulated(values):
        loaded.provenance.findings.append(SIMULATED)
    return with_settings(replace(loaded, stated=statements), settings)


def as_read(export: Export, statements: Mapping[str, Any]) -> str:
    """A file of the runs alone, which passes on these `statements` of their source for an audit to check."""
    provenance = Provenance.of(export.runs)
    document = {
        "format": stated.FORMAT,
        "format_version": stated.FORMAT_VERSION,
        **settings_of(export),
        **export_writer.facts_about(export.runs),
        "currency": provenance.currency,
        "grading": provenance.grading,
        "findings": plain(provenance.findings),
        "source_states": [{"key": key, "value": value} for key, value in statements.items()],
        "runs": plain(export.runs),
    }
    return json_text.to_json(document)


def _statements(values: dict[str, Any]) -> dict[str, Any]:
    """What a file states, which for one from `as_read` is what its source stated."""
    passed_on = values.get("source_states")
    own = {key for key in values if not stated.is_setting(key)} - {*_ABOUT_THE_RUNS}
    if own != {"format", "format_version", "source_states"} or not isinstance(passed_on, list):
        return values
    return {str(each.get("key")): each.get("value") for each in passed_on if isinstance(each, dict)}


def _stored(table: Table, values: Mapping[str, Any]) -> Provenance:
    """What we know of the table in our own export."""
    grading = values.get("grading")
    labels = [name for name in table.header if name and name not in schema.RUNS.names and not rival_in(name)]
    labels += ["model"] if "model" in table.header else []
    return Provenance(grading=grading if grading in ("score", "none") else None, labels=labels)


def _findings(values: Mapping[str, Any]) -> list[Finding]:
    listed = values.get("findings")
    found = [
        from_stored(item) for item in (listed if isinstance(listed, list) else []) if isinstance(item, dict)
    ]
    lines = ((key.split(".")[-1], text) for key, text in values.items() if key.startswith("finding."))
    return found + [from_stored({"code": code, "text": text}) for code, text in lines]


def refuse_if_incomplete(values: Mapping[str, Any], rows: int, source: str) -> None:
    """Our own export says how many runs it holds. Only an audit of it alone may go on when that is not so."""
    written = values.get("rows")
    if stated.is_ours(values) and written is not None and str(written) != str(rows):
        raise InputError(
            f"{source}: it was written with {written} runs and now holds {rows}, so it was "
            "cut short or edited. Export it again, or see what differs with `savings-kit audit`."
        )
