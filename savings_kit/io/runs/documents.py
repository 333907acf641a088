"""Find the runs inside a JSON or YAML document."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from savings_kit import checks, schema, wording
from savings_kit.errors import InputError
from savings_kit.findings import Finding, with_cure
from savings_kit.io.tables import column_words, rival_words
from savings_kit.io.tables.content import Json, list_under
from savings_kit.io.tables.table import Table, from_records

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
    is_measure = rival_words.may_be_rival(name) or column_words.looks_like_spend(name)
    return _roles_of(name) <= {"case", "arm"} and not is_measure and not column_words.names_a_step(name)


def _inherited(labels: dict[str, Any] | None, record: dict[str, Any]) -> dict[str, Any]:
    """A record's own case or arm stands, under whichever name."""
    return {
        name: value
        for name, value in (labels or {}).items()
        if not any(_has_role(record, role) for role in _roles_of(str(name)))
    }
