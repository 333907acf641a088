"""Bytes in and out: the limits on what is read, JSON, and writes that leave no half file."""

import filecmp
import glob
import gzip
import json
import os
import re
import secrets
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from bs4 import UnicodeDammit

from savings_kit.errors import ConfigurationError, InputError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 1 << 30  # of a file that is read whole
MAX_UNPACKED_BYTES = 1 << 30
MAX_JSON_DEPTH = 200
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx")  # read from a folder
ENCODINGS = ["utf-8", "windows-1252"]  # after any byte-order mark

_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def local_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on names like ~$runs.xlsx


def expand(source: PathLike) -> list[Path]:
    """A file; the tables in a folder and below it; or those that a pattern matches."""
    path = local_path(source)
    if path.is_file() or (not path.exists() and not glob.has_magic(str(path))):
        return [path]
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    found = set()
    for match in matches:
        members = (
            (member for member in match.rglob("*") if suffix(member) in SUFFIXES)
            if match.is_dir()
            else [match]
        )
        found |= {
            m
            for m in members
            if m.is_file() and not any(part.startswith((".", "~$")) for part in m.relative_to(match).parts)
        }
    if not found:
        raise InputError(
            f"{source}: no file to read is there. Check the path; a folder needs {', '.join(SUFFIXES)} files."
        )
    return sorted(found)


def paths_of(source: Any) -> list[Path] | None:
    """The files that a path, a folder, a pattern or a list of those names. None if it is no such thing."""
    items = source if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    return [path for item in items for path in expand(item)]


def refuse_same_file(paths: Iterable[Path], *, or_copy: bool) -> None:
    by_size: dict[int, list[Path]] = {}
    for path in filter(Path.exists, paths):
        alike = by_size.setdefault(path.stat().st_size, [])
        for other in alike:
            if other.samefile(path) or (or_copy and filecmp.cmp(other, path, shallow=False)):
                raise ConfigurationError(
                    f"{other} and {path} are the same file, so all of its rows would be counted twice. Give it once."
                )
        alike.append(path)


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise too_large(path, f"is {size / 2**20:,.0f} MiB,", MAX_FILE_BYTES)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            chunks, room = [], MAX_UNPACKED_BYTES
            while chunk := stream.read(max(size, 1 << 24)):
                chunks.append(chunk)
                if (room := room - len(chunk)) < 0:
                    raise too_large(path, "unpacks to", MAX_UNPACKED_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None
    return b"".join(chunks)


def unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path}: there is no such file. Check the path.")
    if isinstance(error, OSError) and error.strerror:
        return InputError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.")
    return InputError(f"{path}: the file is damaged or cut short. Export or copy it again.")


def too_large(path: Path, what: str, limit: int) -> InputError:
    return InputError(
        f"{path}: the file {what} more than the limit of {limit / 2**20:,.0f} MiB. "
        "Split it, or export it without prompts and replies."
    )


def check_unpacked_size(archive: zipfile.ZipFile, path: Path) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise too_large(path, "unpacks to", MAX_UNPACKED_BYTES)


def decode(data: bytes, source: str) -> str:
    text = data and UnicodeDammit(data, user_encodings=ENCODINGS).unicode_markup
    if not text or text.isspace():
        raise InputError(f"{source}: the file is empty. Export it again.")
    return text


def looks_like_json(text: str, path: Path) -> bool:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if suffixes & {".json", ".jsonl", ".ndjson"} and path.suffix.lower() not in (".csv", ".tsv"):
        return True
    return re.match(r'\s*(\{\s*"|\[\s*\{)', text) is not None


def parse_json(text: str, source: str, first_line: int = 1) -> list[tuple[int, Any]]:
    """The documents of a JSON or JSON Lines file, each with the line on which it starts."""
    _check_depth(text, source)
    decoder, visible = json.JSONDecoder(), re.compile(r"\S")
    documents, line, counted, end = [], first_line, 0, 0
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
        documents.append((line, document))
    return documents


def _check_depth(text: str, source: str) -> None:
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


def write_atomically(path: Path, text: str) -> None:
    """Afterwards `path` holds either what it held before or all of `text`."""
    partial = path.parent / f".{path.name}.{secrets.token_hex(4)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_durably(partial, text.encode())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def unwritable(path: Path, error: OSError) -> ConfigurationError:
    return ConfigurationError(
        f"{path}: cannot be written ({error.strerror or error}). Choose another place, or make room."
    )


def check_version(version: Any, newest: int, source: str) -> None:
    """Refuse a stored format that this release does not know."""
    if not re.fullmatch(r"0*[1-9]\d{0,8}(\.0*)?", str(version)):
        raise InputError(f"{source}: format_version is {version!r}, not a version number. Export it again.")
    if float(version) > newest:
        raise InputError(
            f"{source}: format_version {version} is newer than this savings_kit reads ({newest}). "
            "Upgrade savings_kit."
        )


def refuse_to_overwrite(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    read = {local_path(path).resolve() for path in inputs}
    for path in outputs:
        if local_path(path).resolve() in read:
            raise ConfigurationError(
                f"{path} is an input, and writing there would lose it. Choose another output."
            )
