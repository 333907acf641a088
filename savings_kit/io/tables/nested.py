"""Values inside nested records, as columns that dotted paths name."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from savings_kit.io.tables.table import Table, with_columns

_DEEPEST, _MOST_FIELDS, _SAMPLED = 5, 400, 200  # in looking for fields that nobody named


def at_path(value: Any, path: str) -> Any:
    """None where there is nothing. A key may hold dots itself, and a number picks an item of a list."""
    if isinstance(value, list):
        head, _, rest = path.partition(".")
        if not head.isdecimal() or int(head) >= len(value):
            return None
        return at_path(value[int(head)], rest) if rest else value[int(head)]
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    for cut in (at for at, mark in enumerate(path) if mark == "."):
        if (found := at_path(value.get(path[:cut]), path[cut + 1 :])) is not None:
            return found
    return None


def with_paths(table: Table, paths: Iterable[str | None]) -> Table:
    """The table with a column for each of these dotted paths that leads to something."""
    found = {}
    for path in dict.fromkeys(paths):
        if not path or path in table.header:
            continue
        for position, name in enumerate(table.header):
            if path.startswith(f"{name}."):
                values = [at_path(value, path[len(name) + 1 :]) for value in table.values(position)]
                if any(value is not None for value in values):
                    found[path] = values
    return with_columns(table, found)


def inner_paths(table: Table) -> list[str]:
    """The paths of the plain values inside the objects of the first and last rows."""
    paths: dict[str, None] = {}
    for position in table.nested():
        values = table.values(position)
        for value in (*values[:_SAMPLED], *values[_SAMPLED:][-_SAMPLED:]):
            paths |= dict.fromkeys(itertools.islice(_leaves(value, table.header[position], 1), _MOST_FIELDS))
    return [path for path in paths if path not in table.header][:_MOST_FIELDS]


def _leaves(value: Any, path: str, depth: int) -> Iterator[str]:
    if not isinstance(value, dict | list):
        yield path
    elif isinstance(value, dict) and depth < _DEEPEST:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}", depth + 1)
