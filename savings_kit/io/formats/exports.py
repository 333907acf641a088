"""Read comparison exports, ours and other tools': their runs, their settings, and all that they state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.costs.spend import Request
from savings_kit.io.formats import stated
from savings_kit.io.runs.table import ReadOptions, SourceRuns, load_table
from savings_kit.io.tables.content import Json, list_under
from savings_kit.io.tables.table import Table, from_records
from savings_kit.results import SIMULATED, Finding


@dataclass(frozen=True, eq=False)
class Export:
    """A comparison as a file tells it. A setting that the file does not state is None.

    `stated` holds every value that the file states, known to us or not, under lower-case dotted keys.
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
    _requests: Mapping[int, Sequence[Request]] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Part:
    """One table of runs, and what its file states about it."""

    loaded: SourceRuns
    stated: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)


def parts_of(content: Table | Json, options: ReadOptions, *, needs_arm: bool) -> list[Part]:
    if isinstance(content, Table):
        return [_part(content, stated.from_lines(content.preamble, content.source), options, needs_arm)]
    first = content.documents[0]
    documents = first if isinstance(first, list) else list_under(first, "comparisons") or content.documents
    if not any(_is_export(document) for document in documents):
        return [Part(load_table(content.table("runs"), options, needs_arm=needs_arm))]
    if documents is not content.documents and len(content.documents) > 1:
        raise InputError(f"{content.source}, line {content.lines[1]}: more follows the list. Split the file.")
    parts = []
    for number, document in enumerate(documents, 1):
        source = content.source if len(documents) == 1 else f"{content.source}, comparison {number}"
        said = stated.from_document(document) if isinstance(document, dict) else {}
        _check_format(said, source)
        if (records := list_under(document, "runs")) is None:
            raise InputError(f"{source}: it holds no list of runs. Export the comparison with its runs.")
        parts.append(_part(from_records(records, source), said, options, needs_arm))
    return parts


def _is_export(document: Any) -> bool:
    return list_under(document, "runs") is not None or (
        isinstance(document, dict) and stated.is_ours(document)
    )


def _check_format(said: Mapping[str, Any], source: str) -> None:
    if stated.is_ours(said):
        files.check_version(said.get("format_version"), stated.FORMAT_VERSION, source)


def _part(table: Table, said: dict[str, Any], options: ReadOptions, needs_arm: bool) -> Part:
    _check_format(said, table.source)
    settings = stated.settings(said, table.source)
    ours = stated.is_ours(said)
    if ours:
        options = {**options, "input_includes_cache": False}
    loaded = load_table(table, options, needs_arm=needs_arm)
    if ours and table.separator is not None:
        loaded = _unguarded(loaded)
    provenance = loaded.provenance
    arms = (
        set(loaded.data["arm"].unique().to_pylist()) if said and "arm" in loaded.data.column_names else set()
    )
    for role in ("baseline", "variant"):
        if settings.get(role) not in arms and not ours:
            settings.pop(role, None)  # another tool may describe an arm there, and not name it
    provenance.baseline, provenance.variant = settings.get("baseline"), settings.get("variant")
    provenance.currency = settings.pop("currency", provenance.currency)
    if ours:
        provenance.findings += _findings(said)
    if stated.is_simulated(said):
        provenance.findings.append(SIMULATED)
    return Part(loaded, said, settings)


def _unguarded(loaded: SourceRuns) -> SourceRuns:
    """Take off the apostrophes that `export_writer` puts around text that a spreadsheet would change."""
    for name in ("case", "arm", "repeat", "reason", "run_id", "model", "started_at"):
        if name in loaded.data.column_names:
            bare = pc.replace_substring_regex(loaded.data[name], r"(?s)^'(.*?)'?$", r"\1")
            loaded = loaded.with_text(name, bare)
    return loaded


def _findings(said: Mapping[str, Any]) -> list[Finding]:
    listed = said.get("findings")
    found = [
        Finding(str(item.get("code")), str(item.get("text")))
        for item in (listed if isinstance(listed, list) else [])
        if isinstance(item, dict)
    ]
    lines = ((key.split(".")[-1], text) for key, text in said.items() if key.startswith("finding."))
    return found + [Finding(code, str(text)) for code, text in lines]


def refuse_if_incomplete(export: Export) -> Export:
    """Our own export says how many runs it holds. Only an audit may go on when that is not so."""
    written = export.stated.get("rows")
    if stated.is_ours(export.stated) and written is not None and str(written) != str(len(export.runs)):
        raise InputError(
            f"{export.source}: it was written with {written} runs and now holds {len(export.runs)}, so it was "
            "cut short or edited. Export it again, or see what differs with `savings-kit audit`."
        )
    return export
