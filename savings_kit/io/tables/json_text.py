"""JSON and JSON Lines, read within a limit on nesting, and written strictly."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from savings_kit.errors import InputError
from savings_kit.io import files

MAX_JSON_DEPTH = 200


_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def looks_like_json(text: str, path: Path) -> bool:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if suffixes & {".json", ".jsonl", ".ndjson"} and path.suffix.lower() not in (".csv", ".tsv"):
        return True
    return re.match(r'\s*(\{\s*"|\[\s*\{)', text) is not None


def starts_with_a_record(text: str) -> bool:
    """Whether its first line is JSON by itself, as in JSON Lines."""
    first, line_end, _ = text.lstrip().partition("\n")
    try:
        return bool(line_end) and len(parse_json(first, "")) == 1
    except InputError:
        return False


def parse_json(text: str, source: str, first_line: int = 1) -> list[tuple[int, Any]]:
    """The documents of a JSON or JSON Lines file, each with the line on which it starts."""
    return list(each_document(text, source, first_line))


def each_document(text: str, source: str, first_line: int) -> Iterator[tuple[int, Any]]:
    """One at a time. Many that are held at once make the garbage collector walk the whole heap."""
    check_depth(text, source)
    decoder, visible = json.JSONDecoder(), re.compile(r"\S")
    line, counted, end = first_line, 0, 0
    while found := visible.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            document, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise InputError(
                f"{source}, line {error.lineno + first_line - 1}, column {error.colno}: not valid JSON ({error.msg}). "
                "If the file was cut short, export or copy it again."
            ) from None
        except ValueError:
            raise InputError(f"{source}, line {line}: a number is too long to read. Correct it.") from None
        yield line, document


def as_object(value: Any) -> dict[str, Any]:
    """An object, which may be JSON text, as in a CSV file or a span's attribute. Anything else is an empty one."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}


def read_document(path: Path) -> Any:
    """The first document of a file."""
    return parse_json(files.read_text(path), str(path))[0][1]


def check_depth(text: str, source: str) -> None:
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_JSON_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_JSON_DEPTH:
        raise InputError(
            f"{source}: the JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels. "
            "Check that it is the right file, and whole."
        )


def to_json(document: Any) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"
