"""A table with a column for each arm, case or repeat, turned into one with a row for each run."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, about_each
from savings_kit.io.tables import column_words, numbers, rival_words, units
from savings_kit.io.tables.table import Table, from_records

Fill = tuple[str, ...]  # a value for each placeholder


def is_wide(columns: schema.Columns) -> bool:
    return any(theirs and schema.PLACEHOLDER.search(theirs) for theirs in columns.values())


def one_row_a_run(table: Table, columns: schema.Columns) -> tuple[Table, schema.Columns]:
    """The long table, and the columns to take from it. A template is the heading of its own column there."""
    templates = [
        theirs for theirs in dict.fromkeys(columns.values()) if theirs and schema.PLACEHOLDER.search(theirs)
    ]
    keys = sorted(schema.PLACEHOLDER.findall(templates[0]))
    found = {template: _fills(table, template, keys) for template in templates}
    fills, findings = _shared_fills(table, found, keys)
    used = {position for each in found.values() for position in each.values()}
    if keys == ["arm"]:
        unnamed, about_them = _unnamed_columns(table, fills, used)
        found, findings = unnamed | found, findings + about_them
        used |= {position for each in unnamed.values() for position in each.values()}
    shared = {
        name: position
        for position, name in enumerate(table.header)
        if position not in used
        and name not in found
        and (name in columns.values() or not _is_of_one_run(name))
    }
    records, labels = _runs(table, keys, fills, found, shared)
    left = [name for position, name in enumerate(table.header) if position not in {*used, *shared.values()}]
    if left:
        said = "These columns are of no one run, and are in no figure"
        findings.append(about_each("columns_not_read", said, left))
    long = replace(
        from_records(records, table.source, labels),
        unit=table.unit,
        separator=table.separator,
        findings=[*table.findings, *findings],
    )
    return long, {**columns, **{key: f"{{{key}}}" for key in keys}}


def _runs(
    table: Table,
    keys: list[str],
    fills: list[Fill],
    found: Mapping[str, Mapping[Fill, int]],
    shared: Mapping[str, int],
) -> tuple[list[dict[str, Any]], list[str]]:
    """A record and a label for each row and fill, unless all of its own cells are blank."""
    used = {position for each in found.values() for position in each.values()}
    values = {position: table.values(position) for position in {*used, *shared.values()}}
    records, labels = [], []
    for row, fill in itertools.product(range(len(table.labels)), fills):
        record = {name: values[positions[_folded(fill)]][row] for name, positions in found.items()}
        if not all(
            value is None or numbers.tidy(str(value)) in numbers.UNKNOWN_WORDS for value in record.values()
        ):
            record |= {name: values[position][row] for name, position in shared.items()}
            records.append(record | {f"{{{key}}}": value for key, value in zip(keys, fill, strict=True)})
            labels.append(f"{table.labels[row]} ({', '.join(fill)})")
    return records, labels


def _is_of_one_run(name: str) -> bool:
    """Such a column cannot be copied to every run of its row."""
    kinds = {"passed", "cost", "seconds", "status", "run_id", *schema.TOKEN_COLUMNS}
    return bool(kinds & column_words.roles_of(name))


def _folded(fill: Fill) -> Fill:
    return tuple(value.casefold() for value in fill)


class _Positions(dict[Fill, int]):
    """By the fill in lower case. `spelled` has each as the file spells it."""

    spelled: dict[Fill, Fill]


def _fills(table: Table, template: str, keys: list[str]) -> _Positions:
    if sorted(schema.PLACEHOLDER.findall(template)) != keys or len(set(keys)) < len(keys):
        raise ConfigurationError(
            f"{template!r} must have the same placeholders as the other columns, once each."
        )
    positions, pattern = _Positions(), schema.name_pattern(template)
    positions.spelled = {}
    for position, name in enumerate(table.header):
        if len(name) < 200 and (match := pattern.fullmatch(name)):
            fill = tuple(match[key].strip(" _-.()") for key in keys)
            if positions.setdefault(_folded(fill), position) != position:
                raise InputError(
                    f"{table.source}: two columns could be {template!r} for {', '.join(fill)}. Rename one."
                )
            positions.spelled[_folded(fill)] = fill
    if not positions:
        raise InputError(
            f"{table.source}: no column is like {template!r}. The columns are {checks.listing(table.header, most=25)}."
        )
    for position in positions.values():
        table.check(position)
    return positions


def _shared_fills(
    table: Table, found: dict[str, _Positions], keys: list[str]
) -> tuple[list[Fill], list[Finding]]:
    """The fills that every template has. Where one says before and after for the others' arms, those are matched."""
    leader = max(
        found.values(), key=lambda each: sum(bool(each.keys() & other.keys()) for other in found.values())
    )
    findings = []
    for template, positions in found.items():
        if (
            not positions.keys() & leader.keys()
            and keys == ["arm"]
            and (roles := _by_role(list(leader), list(positions)))
        ):
            findings.append(
                _matched(table, {leader.spelled[fill]: positions[other] for fill, other in roles.items()})
            )
            positions.update({fill: positions.pop(other) for fill, other in roles.items()})
        if not positions.keys() & leader.keys():
            raise InputError(
                f"{table.source}: {template!r} has columns for {checks.listing(map(' '.join, positions))}, and the "
                f"others for {checks.listing(map(' '.join, leader))}. Rename the columns so that they agree."
            )
    shared = [fill for fill in leader if all(fill in positions for positions in found.values())]
    if odd := [
        table.header[at] for each in found.values() for fill, at in each.items() if fill not in shared
    ]:
        text = f"These columns have no partner among the others, and are in no figure: {checks.listing(odd)}."
        findings.append(Finding("columns_not_read", text))
    return [leader.spelled[fill] for fill in shared], findings


def _by_role(ours: list[Fill], theirs: list[Fill]) -> dict[Fill, Fill]:
    """Two pairs of names, each with one that is like "baseline", matched by that. Otherwise nothing."""
    ranked = [
        sorted(pair, key=lambda fill: -column_words.baseline_likeness(fill[0])) for pair in (ours, theirs)
    ]
    for pair in ranked:
        if len(pair) != 2 or len({column_words.baseline_likeness(fill[0]) for fill in pair}) != 2:
            return {}
    return dict(zip(*ranked, strict=True))


def _matched(table: Table, positions: Mapping[Fill, int]) -> Finding:
    pairs = ", and ".join(
        f"{table.header[position]!r} to be of {fill[0]!r}" for fill, position in positions.items()
    )
    return Finding(
        "arms_matched_by_name", f"Going by their names, {pairs.replace(' to be', ' is taken to be', 1)}."
    )


def _unnamed_columns(table: Table, arms: list[Fill], used: set[int]) -> tuple[dict[str, Any], list[Finding]]:
    """Tokens, times and the like that each arm has a column for, under the name that is left without the arm's."""
    groups: dict[str, dict[Fill, int]] = {}
    spellings = sorted({*map(_folded, arms), ("before",), ("after",)}, key=lambda fill: -len(fill[0]))
    for position, name in enumerate(table.header):
        for fill in spellings if position not in used else ():
            rest, times = re.subn(
                rf"(^|_){re.escape(schema.plain_name(fill[0]))}(?=_|$)", "", schema.plain_name(name)
            )
            is_of_a_run = _is_of_one_run(rest) or rival_words.may_be_rival(rest)
            if times == 1 and (is_of_a_run or units.names_a_unit(rest)):
                groups.setdefault(rest.strip("_"), {})[fill] = position
                break
    found, findings, ours = {}, [], list(map(_folded, arms))
    for name, positions in groups.items():
        if set(ours) <= positions.keys():
            found[name] = {fill: positions[fill] for fill in ours}
        elif roles := _by_role(ours, list(positions)):
            found[name] = {fill: positions[other] for fill, other in roles.items()}
            findings.append(_matched(table, found[name]))
    return found, findings
