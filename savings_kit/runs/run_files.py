"""One file a run, or several files a run, as one table."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, progress, schema, wording
from savings_kit.calls import claude_code
from savings_kit.calls.read import AGENTS, of_json
from savings_kit.calls.rows import Call, FoundCalls, counted_elsewhere
from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.prices import spend
from savings_kit.prices.apply import request_table
from savings_kit.runs.shapes import runs_in
from savings_kit.tables import column_words
from savings_kit.tables.cells import MAX_COUNT, Cells
from savings_kit.tables.files import Pattern
from savings_kit.tables.open import Json, open_content, open_table
from savings_kit.tables.table import Table, from_records

REQUESTS = "{requests}"  # the field of a run's record that holds what can be priced


@dataclass
class AgentRun:
    record: dict[str, Any]
    findings: list[Finding]


def is_log(documents: list[Any]) -> bool:
    """A result that the user has given a case or a grade is a row of their own table."""
    items = documents[0] if isinstance(documents[0], list) else documents
    is_theirs = any(
        isinstance(item, dict) and not {"case", "task_id", "arm"}.isdisjoint(item) for item in items[:1]
    )
    return not is_theirs and any(agent.recognises(item) for agent in AGENTS for item in items[:200])


def read_run(content: Json) -> AgentRun:
    opened, reading = of_json(content), FoundCalls(content.source)
    calls = list(opened.calls(reading))
    reading.unknown.update(name for call in calls for name in call.usage.unknown)
    requests = [
        spend.Request(
            each.model,
            each.usage.spend,
            each.started_at,
            each.provider,
            each.usage.units,
            each.price_context,
            not each.is_sum,
        )
        for each in _counted_once(calls)
    ]
    record = {
        **(spend.total(each.spend for each in requests) if requests else spend.UNKNOWN)._asdict(),
        "model": " + ".join(sorted({each.model for each in requests if each.model and each.spend.tokens}))
        or None,
        "seconds": reading.seconds,
        "status": "error" if reading.failure else "ok",
        "reason": reading.failure,
    }
    findings = [*reading.findings, *spend.unaccounted(reading.unknown, "An agent's log")]
    findings += claude_code.missing_subagents([reading])
    return AgentRun(
        {name: value for name, value in record.items() if value is not None or name == "cost"}
        | {REQUESTS: requests},
        findings,
    )


def _counted_once(calls: list[Call]) -> list[Call]:
    """A log may hold both running totals and their parts."""
    dropped = counted_elsewhere(
        np.array([str(call.session) for call in calls], object),
        np.array([call.logged for call in calls], int),
        np.array([min(call.usage.spend.tokens, MAX_COUNT) for call in calls], float),  # more is refused later
        np.array([bool(call.model) or call.usage.spend.cost is not None for call in calls], bool),
    )
    return list(itertools.compress(calls, ~dropped))


_ONLY_CASE = "task"
_SMALL = 1 << 16  # bytes of a file that is parsed at once
# A file's name, and a run's fields, with those that fill the placeholders.
Record = tuple[str, dict[str, Any]]


def table_of(
    patterns: Sequence[Pattern], grades: Sequence[Path], path: str | None, columns: schema.Columns
) -> tuple[Table, pd.DataFrame]:
    """The runs, and any requests that they are known to have made.

    Files of several patterns that have the same placeholders, filled alike, are one run. So is a row of a table of
    `grades` that has that arm, case and repeat.
    """
    matches = [pattern.matches() for pattern in patterns]
    every: list[list[Record]] = []
    findings: list[Finding] = []
    with progress.bar("Reading runs", sum(map(len, matches)), "files") as bar:
        for pattern, matched in zip(patterns, matches, strict=True):
            every.append([])
            root = os.path.join(pattern.root, "")  # noqa: PTH118 - a Path for each file would take longer than reading it
            for name, fills in matched.items():
                keys = {f"{{{key}}}": value for key, value in fills.items()}
                every[-1] += [
                    (name, record | keys) for record in _records(root + name, path, columns, findings)
                ]
                bar.update()
    every += [_graded(table, patterns[0].keys, columns) for table in grades]
    records = (
        every[0] if len(every) == 1 else _joined([*patterns, *grades], patterns[0].keys, every, findings)
    )
    findings += _about_folders(patterns[0], records)
    requests = {row: record.pop(REQUESTS) for row, (_, record) in enumerate(records) if REQUESTS in record}
    if requests and "case" not in patterns[0].keys:  # a log says nothing of its case
        for name, record in records:
            record["{case}"] = Path(name).stem if "*" in patterns[0].rest.rpartition("/")[2] else _ONLY_CASE
    names = " and ".join(map(str, [*patterns, *grades]))
    table = from_records([record for _, record in records], names, [name for name, _ in records])
    # Of thousands of files, the first will do.
    by_code = {finding.code: finding for finding in reversed(findings)}
    return replace(table, unit="file", findings=list(by_code.values())), request_table(requests)


def table_of_log(content: Json) -> tuple[Table, pd.DataFrame]:
    """The same, of one agent's log."""
    run = read_run(content)
    requests = request_table({0: run.record.pop(REQUESTS)})
    table = from_records([run.record | {"case": _ONLY_CASE}], content.source)
    return replace(table, findings=run.findings), requests


def _about_folders(pattern: Pattern, records: list[Record]) -> list[Finding]:
    """A wildcard may stand for a repeat, or for another experiment."""
    if pattern.keys != ["arm", "case"]:
        return []
    first: dict[tuple[str, str], str] = {}
    for name, record in records:
        if (other := first.setdefault((record["{arm}"], record["{case}"]), name)) != name:
            text = (
                f"Files like {other!r} and {name!r} are taken as repeats of one run. If they are of different "
                "experiments, such as two models, narrow the pattern to one."
            )
            return [Finding("files_taken_as_repeats", text)]
    return []


def holds_only_grades(path: Path, columns: schema.Columns) -> bool:
    """Whether it is a table of cases and arms with no cost of its own."""
    header = open_table(
        path, schema.RUNS, {name: theirs for name, theirs in columns.items() if name == "passed"}
    ).header
    found = {role for name in header for role in column_words.roles_of(name)}
    return not found & {"cost", "output_tokens"}


def _graded(path: Path, keys: list[str], columns: schema.Columns) -> list[Record]:
    named = {name: theirs for name, theirs in columns.items() if name in keys}
    cells = Cells(open_table(path, schema.RUNS, named), schema.RUNS, named)
    if missing := [key for key in keys if key not in cells]:
        raise schema.RUNS.missing(missing, cells.table.header, str(path))
    cells.kept_as_text.clear()  # they must match the paths, and are renamed with the whole table
    fields = {
        name: list(map(cells.table.values(at).__getitem__, cells.rows))
        for at, name in enumerate(cells.table.header)
        if at not in map(cells.positions.get, keys)
    }
    fields |= {f"{{{key}}}": cells.text(key).to_pylist() for key in keys}
    return [
        (f"{path.name}, row {cells.table.labels[row]}", {name: values[at] for name, values in fields.items()})
        for at, row in enumerate(cells.rows)
    ]


def _records(
    file: str, path: str | None, columns: schema.Columns, findings: list[Finding]
) -> list[dict[str, Any]]:
    if path is None and file.endswith(".json"):
        with suppress(OSError, ValueError, RecursionError), open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            if isinstance(document := json.loads(stream.read(_SMALL)), dict) and "type" not in document:
                return [document]
    # This reads any other file, or says what is wrong with it.
    content = open_content(Path(file), lambda cells: 1 + schema.RUNS.recognised(cells, columns))
    findings += content.findings
    if isinstance(content, Json) and is_log(content.documents):
        run = read_run(content)
        findings += run.findings
        return [run.record]
    if (
        isinstance(content, Json)
        and path is None
        and len(content.documents) == 1
        and isinstance(content.documents[0], dict)
    ):
        return content.documents
    table = runs_in(content, path, columns) if isinstance(content, Json) else content
    return [record for record in table.records() if any(cell is not None for cell in record.values())]


def _joined(
    patterns: Sequence[object], placeholders: list[str], every: list[list[Record]], findings: list[Finding]
) -> list[Record]:
    keys = [f"{{{key}}}" for key in placeholders]

    def key_of(record: Record, *, by_folder: bool) -> tuple[str, ...]:
        return (*(record[1][key] for key in keys), record[0].rpartition("/")[0] if by_folder else "")

    by_folder = any(len({key_of(record, by_folder=False) for record in each}) < len(each) for each in every)
    runs: dict[tuple[str, ...], list[Record | None]] = {}
    for at, records in enumerate(every):
        for record in records:
            parts = runs.setdefault(key_of(record, by_folder=by_folder), [None] * len(every))
            if earlier := parts[at]:
                raise InputError(
                    f"{patterns[at]}: {earlier[0]} and {record[0]} are of the same run, so it is not clear which goes "
                    "with the other files. Put {repeat} where the paths differ."
                )
            parts[at] = record
    if lone := [next(filter(None, parts))[0] for parts in runs.values() if None in parts]:
        text = f"A file is missing for {wording.count(len(lone), 'run')}, so what it holds is unknown: "
        text += f"{checks.listing(lone, most=3)}."
        findings.append(Finding("files_missing", text))
    clashing = {name for parts in runs.values() for name in _clashes([part[1] for part in parts if part])}
    prefixes = _prefixes(patterns)
    return [
        (
            next(filter(None, parts))[0],
            {
                f"{prefix}.{name}" if name in clashing else name: value
                for prefix, part in zip(prefixes, parts, strict=True)
                for name, value in (part[1] if part else {}).items()
            },
        )
        for parts in runs.values()
    ]


def _clashes(records: list[dict[str, Any]]) -> set[str]:
    """The fields that a run's files disagree on, such as the agent's cost and the judge's."""
    merged: dict[str, Any] = {}
    return {
        name
        for record in records
        for name, value in record.items()
        if merged.setdefault(name, value) != value
    }


def _prefixes(patterns: Sequence[object]) -> list[str]:
    """A word that only that pattern has, such as ``metrics`` or ``judge``."""
    words = [schema.plain_name(str(pattern)).split("_") for pattern in patterns]
    times = Counter(word for each in words for word in set(each))
    return [
        next((word for word in reversed(each) if times[word] == 1), f"file{at}")
        for at, each in enumerate(words, 1)
    ]
