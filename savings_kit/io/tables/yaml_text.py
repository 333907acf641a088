"""YAML, read as JSON would be. Plain values stay text, so a case called ``007`` or ``no`` keeps its name."""

import re
from pathlib import Path
from typing import Any

import yaml

from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.tables.json_text import MAX_JSON_DEPTH

_MOST_REPEATED = 1_000_000  # values that aliases may add


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML's own attribute
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def looks_like_yaml(text: str, path: Path) -> bool:
    if files.suffix(path) in (".yaml", ".yml"):
        return True
    return files.suffix(path) not in (".csv", ".tsv") and bool(
        re.match(r"\s*(---\s+|- \w+: |\w+:\s*\n\s*- )", text)
    )


def parse_yaml(text: str, source: str) -> list[Any]:
    try:
        _check_size(text, source)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{source}{line}: not valid YAML of plain values. Correct it, or export it again."
        ) from None
    if not documents:
        raise InputError(f"{source}: the file is empty. Export it again.")
    return documents


def _check_size(text: str, source: str) -> None:
    """A few lines of aliases can stand for billions of values, and deep nesting can crash the parser."""
    sizes: dict[str, int] = {}  # of the collections that have an anchor
    opened: list[tuple[str | None, int]] = []
    repeated = 0
    for values, event in enumerate(yaml.parse(text, _Loader)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values + repeated))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor or ""] = values + repeated - before
        elif isinstance(event, yaml.AliasEvent):
            is_loop = any(anchor == event.anchor for anchor, _ in opened)
            repeated += _MOST_REPEATED + 1 if is_loop else sizes.get(event.anchor, 1)
        if len(opened) > MAX_JSON_DEPTH or repeated > _MOST_REPEATED:
            raise InputError(
                f"{source}: the YAML is nested deeper than the limit of {MAX_JSON_DEPTH} levels, or its aliases add "
                f"more than the limit of {_MOST_REPEATED:,} values. Check that it is the right file."
            )
