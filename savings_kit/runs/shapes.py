"""Runs in other shapes than one row each: inside a document, or in a wide table."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from savings_kit import checks, schema, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, about_each, with_cure
from savings_kit.tables import column_words, numbers
from savings_kit.tables.money import names_a_unit
from savings_kit.tables.open import Json, list_under
from savings_kit.tables.table import Table, from_records

_INHERITED = ("arm", "case", "currency")  # what a record says of all the runs below it
_DEEPEST, _MOST_KEYS = 6, 200  # in looking for lists
_SAY_WHERE = "Say where they are with records= or --records."
_roles_of = lru_cache(maxsize=4096)(column_words.roles_of)


def runs_in(content: Json, path: str | None, columns: schema.Columns) -> Table:
    """The records at `path`; or else the only list that could be the runs; or else the documents themselves."""
    first = content.documents[0]
    if path is None:
        if len(content.documents) > 1 or not isinstance(first, dict) or is_one_run(first, columns):
            return content.table("runs")
        if (usual := list_under(first, "runs", "data", "records", "rows")) is not None:
            path = next(key for key, value in first.items() if value is usual)
        if (path := path or _only_list(first, columns, content.source)) is None or usual == []:
            return content.table("runs")
    paths = [path] if path in dict(_lists(first, "", 0)) else path.split(",")
    records = [
        record
        for document in content.documents
        for each in paths
        for record in _walk(document, each.split("."), {}, {} if len(content.documents) > 1 else None)
    ]
    if not records:
        lists = checks.listing(dict(_lists(first, "", 0))) or "none"
        raise InputError(
            f"{content.source}: there are no records at {path!r}. The lists of records are: {lists}."
        )
    return replace(
        from_records(records, content.source), findings=[*content.findings, *failures_apart(first, paths)]
    )


def failures_apart(document: Any, read: list[str]) -> list[Finding]:
    """Some harnesses list the runs that failed beside those that did not."""
    beside = {path.rpartition(".")[0] for path in read}
    apart = {
        path: len(items)
        for path, items in _lists(document, "", 0)
        if path not in read
        and path.rpartition(".")[0] in beside
        and column_words.names_failures(path.rpartition(".")[2])
    }
    if not apart or any(map(schema.PLACEHOLDER.search, read)):
        return []
    text = (
        f"Beside the runs, {checks.listing(apart)} lists {wording.count(sum(apart.values()), 'record')} that count in "
        "no figure."
    )
    cure = f"If those are runs that failed, read them too: --records {','.join([*read, *apart])}."
    return [with_cure("records_missing", text, cure)]


def is_one_run(document: dict[str, Any], columns: schema.Columns) -> bool:
    """Whether it has a grade or a cost of its own, and no list in it is more like the runs."""
    own = _likeness(document, columns)
    return own > 0 and all(_likeness(items[0], columns) < max(own, 2) for _, items in _lists(document, "", 0))


def _likeness(record: dict[str, Any], columns: schema.Columns) -> int:
    names = [str(name) for name in record]
    return schema.RUNS.recognised(names, columns) + len(
        column_words.candidates(names, []).keys() - {"cost", "model"}
    )


def _likely_lists(document: Any, columns: schema.Columns) -> dict[str, list[Any]]:
    lists = dict(_lists(document, "", 0))
    return {path: items for path, items in lists.items() if _likeness(items[0], columns) >= 2} or lists


def _only_list(document: dict[str, Any], columns: schema.Columns, source: str) -> str | None:
    likely = _likely_lists(document, columns)
    if not likely and (keyed := _keyed(document, columns)):
        raise InputError(f"{source}: the runs seem to stand under keys, as in {keyed!r}. {_SAY_WHERE}")
    if len(likely) > 1:
        raise InputError(f"{source}: the lists {checks.listing(likely)} could each be the runs. {_SAY_WHERE}")
    return next(iter(likely), None)


def ways_in(content: Json, columns: schema.Columns) -> tuple[list[str | None], bool]:
    """The paths that could lead to the runs, best first, with None for the one that is taken unasked; and whether
    several are as likely."""
    first = content.documents[0]
    if len(content.documents) > 1 or not isinstance(first, dict):
        record = first[0] if isinstance(first, list) and first else first
        return [None, *_below("", record)], False
    lists = _likely_lists(first, columns)
    below = [inner for path, items in lists.items() for inner in _below(path, items[0])]
    if not lists and (keyed := _keyed(first, columns)):
        return [keyed], False
    if is_one_run(first, columns):
        return [None, *(path for path, items in lists.items() if _holds_spend(items[0])), *below], False
    if len(lists) < 2:
        return [None, *below], False
    longest_first = sorted(lists, key=lambda path: -len(lists[path]))
    if together := _together(lists):
        return [together, *longest_first], False
    spending = [path for path in longest_first if _holds_spend(lists[path][0])]
    return [*spending, *below], len(spending) > 1


def _together(lists: dict[str, list[Any]]) -> str | None:
    """Lists that are parts of one experiment: its arms, or its runs and its failures."""
    parents = {path.rpartition(".")[0] for path in lists}
    records = [items[0] for items in lists.values()]
    are_alike = len(parents) == 1 and len(set(map(frozenset, records))) == 1
    if any(map(column_words.names_failures, lists)) or (are_alike and _has_role(records[0], "arm")):
        return ",".join(lists)
    return f"{parents.pop()}.{{arm}}".lstrip(".") if are_alike else None


def _below(path: str, record: Any) -> list[str]:
    """Where a record holds runs of its own: under each arm's name, or in a list."""
    inner = {}
    for key, value in record.items() if isinstance(record, dict) else ():
        run = value[0] if isinstance(value, list) and value else value
        if isinstance(run, dict) and _holds_spend(run):
            inner[str(key)] = (frozenset(run), isinstance(value, list))
    steps = ["{arm}"] if len(inner) > 1 and len(set(inner.values())) == 1 else []
    steps += [key for key, (_, is_list) in inner.items() if is_list and not steps]
    return [f"{path}.{step}".lstrip(".") for step in steps]


def _holds_spend(record: dict[str, Any]) -> bool:
    return any(
        column_words.looks_like_spend(str(key)) or (isinstance(value, dict) and _holds_spend(value))
        for key, value in record.items()
    )


def _has_role(record: dict[str, Any], role: str) -> bool:
    return any(role in _roles_of(str(name)) for name in record)


def _keyed(document: Any, columns: schema.Columns) -> str | None:
    """The path of runs that stand under their arm's and their case's name. There are fewer arms than cases."""
    keys: list[str] = []
    sizes: list[int] = []
    while isinstance(document, dict) and len(keys) < _DEEPEST and not _likeness(document, columns) >= 2:
        key = max(
            document, key=lambda key: isinstance(document[key], dict) and len(document[key]), default=None
        )
        keys, sizes, document = [*keys, str(key)], [*sizes, len(document)], document.get(key)
    if not isinstance(document, dict) or len(keys) < 2:
        return None
    return ".".join([*keys[:-2], "{arm}.{case}" if sizes[-2] <= sizes[-1] else "{case}.{arm}"])


def _lists(value: Any, path: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        yield path, value
        if isinstance(inner := value[0].get("runs") or value[0].get("results"), list) and isinstance(
            inner[0], dict
        ):
            yield f"{path}.{'runs' if 'runs' in value[0] else 'results'}", inner
    elif isinstance(value, dict) and depth < _DEEPEST:
        for key, item in list(value.items())[:_MOST_KEYS]:
            yield from _lists(item, f"{path}.{key}".lstrip("."), depth + 1)


def _walk(
    value: Any, steps: list[str], filled: dict[str, Any], labels: dict[str, Any] | None = None
) -> Iterator[Any]:
    """`labels` are those of the records above. They are None until a list is reached."""
    if isinstance(value, list):
        if steps and steps[0].isdecimal():
            value, steps = value[int(steps[0]) :][:1], steps[1:]
        for item in value:
            yield from _walk(item, steps, filled, labels or {})
    elif not steps:
        yield _inherited(labels, value) | filled | value if isinstance(value, dict) else value
    elif isinstance(value, dict):
        labels = None if labels is None else labels | _labels_of(value)
        if schema.PLACEHOLDER.fullmatch(steps[0]):
            for key, item in value.items():
                if isinstance(item, dict | list):
                    yield from _walk(item, steps[1:], filled | {steps[0]: str(key)}, labels)
        elif steps[0] in value:
            shared = {key: item for key, item in value.items() if key in _INHERITED and isinstance(item, str)}
            yield from _walk(value[steps[0]], steps[1:], filled | shared, labels)


def _labels_of(parent: dict[str, Any]) -> dict[str, Any]:
    """What may name the runs below it. Its cost or its grade is of them all, and so of none."""
    labels = {
        key: value for key, value in parent.items() if isinstance(value, str | int) and _may_label(str(key))
    }
    short = {key: value for key, value in labels.items() if not checks.is_long_text(str(value))}
    return short if _has_role(short, "case") else labels  # an ID names a case better than its prompt does


@lru_cache(maxsize=4096)
def _may_label(name: str) -> bool:
    is_measure = column_words.may_be_rival(name) or column_words.looks_like_spend(name)
    return _roles_of(name) <= {"case", "arm"} and not is_measure and not column_words.names_a_step(name)


def _inherited(labels: dict[str, Any] | None, record: dict[str, Any]) -> dict[str, Any]:
    """A record's own case or arm stands, under whichever name."""
    return {
        name: value
        for name, value in (labels or {}).items()
        if not any(_has_role(record, role) for role in _roles_of(str(name)))
    }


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
            is_of_a_run = _is_of_one_run(rest) or column_words.may_be_rival(rest)
            if times == 1 and (is_of_a_run or names_a_unit(rest)):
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
