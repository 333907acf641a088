"""Find the runs inside a JSON or YAML document."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from savings_kit import checks, schema, wording
from savings_kit.errors import InputError
from savings_kit.findings import Finding, with_cure
from savings_kit.io.runs.advice import as_options
from savings_kit.io.tables import column_words
from savings_kit.io.tables.content import Json, list_under
from savings_kit.io.tables.table import Table, from_records

_INHERITED = ("arm", "case", "currency")  # what a record says of all the runs below it
_DEEPEST, _MOST_KEYS = 6, 200  # in looking for lists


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
        for record in _walk(document, each.split("."), {})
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


def _only_list(document: dict[str, Any], columns: schema.Columns, source: str) -> str | None:
    lists = dict(_lists(document, "", 0))
    likely = [path for path, items in lists.items() if _likeness(items[0], columns) >= 2] or list(lists)
    if not likely:
        _refuse_keyed(document, columns, source)
    if len(likely) < 2:
        return next(iter(likely), None)
    parents = {path.rpartition(".")[0] for path in likely}
    are_arms = len(parents) == 1 and len({frozenset(lists[path][0]) for path in likely}) == 1
    guess = max(likely, key=lambda path: len(lists[path]))
    if any(map(column_words.names_failures, likely)) or (are_arms and "arm" in lists[guess][0]):
        guess = ",".join(likely)
    elif are_arms:
        guess = f"{parents.pop()}.{{arm}}".lstrip(".")
    raise InputError(
        f"{source}: the lists {checks.listing(likely)} could each be the runs. Say which."
        + as_options({"records": guess})
    )


def _refuse_keyed(document: Any, columns: schema.Columns, source: str) -> None:
    """Runs under their arm's and their case's name. Only the user can say which level is which."""
    keys: list[str] = []
    while isinstance(document, dict) and len(keys) < _DEEPEST and not _likeness(document, columns) >= 2:
        key = max(
            document, key=lambda key: isinstance(document[key], dict) and len(document[key]), default=None
        )
        keys, document = [*keys, str(key)], document.get(key)
    if isinstance(document, dict) and len(keys) >= 2:
        guess = ".".join([*keys[:-2], "{arm}", "{case}"])
        raise InputError(
            f"{source}: the runs seem to stand under keys, as in {'.'.join(keys)!r}.{as_options({'records': guess})}"
        )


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


def _walk(value: Any, steps: list[str], filled: dict[str, str]) -> Iterator[Any]:
    if isinstance(value, list):
        if steps and steps[0].isdecimal():
            value, steps = value[int(steps[0]) :][:1], steps[1:]
        for item in value:
            yield from _walk(item, steps, filled)
    elif not steps:
        yield filled | value if isinstance(value, dict) else value
    elif isinstance(value, dict) and schema.PLACEHOLDER.fullmatch(steps[0]):
        for key, item in value.items():
            if isinstance(item, dict | list):
                yield from _walk(item, steps[1:], filled | {steps[0]: str(key)})
    elif isinstance(value, dict) and steps[0] in value:
        shared = {key: item for key, item in value.items() if key in _INHERITED and isinstance(item, str)}
        yield from _walk(value[steps[0]], steps[1:], filled | shared)
