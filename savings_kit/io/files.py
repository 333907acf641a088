"""Bytes in and out: the limits on what is read, and writes that leave no half file."""

import gzip
import io
import logging
import os
import re
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from bs4 import UnicodeDammit

from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, about_each
from savings_kit.io import databases

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 1 << 30  # of a file that is read whole
MAX_UNPACKED_BYTES = 1 << 30
ENCODINGS = ["utf-8", "windows-1252"]  # after any byte-order mark

# It warns of undecodable characters even in no bytes at all. Where there are some, `decode` gives a finding.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def local_path(path: PathLike) -> Path:
    databases.refuse_address(os.fspath(path))
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on names like ~$runs.xlsx


def listed(source: Any) -> list[Any]:
    """One source, or each of several."""
    return list(source) if isinstance(source, list | tuple) else [source]


def paths_among(items: Iterable[object]) -> list[Path]:
    return [local_path(item) for item in items if isinstance(item, str | os.PathLike)]


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The file as it is stored, and unpacked if it is gzipped. A fault in reading it becomes a message."""
    try:
        with path.open("rb") as raw:
            databases.refuse_file(path, raw.peek())
            yield raw, gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: the file is not in one text encoding throughout. Save it as UTF-8."
        ) from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise unreadable(path, error) from None


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    with opened(path) as (_, stream):
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise too_large(path, f"is {size / 2**20:,.0f} MiB,", MAX_FILE_BYTES)
        chunks, room = [], MAX_UNPACKED_BYTES
        while chunk := stream.read(max(size, 1 << 24)):
            chunks.append(chunk)
            if (room := room - len(chunk)) < 0:
                raise too_large(path, "unpacks to", MAX_UNPACKED_BYTES)
    return b"".join(chunks)


def head(path: Path) -> bytes:
    """The first bytes of a file as it is stored."""
    with opened(path) as (raw, _):
        return bytes(raw.read(64))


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


def decode(data: bytes, source: str) -> tuple[str, list[Finding]]:
    """The text, and a finding if it is not UTF-8."""
    text, encoding, has_replacements = _decoded(data)
    if not data or not text or text.isspace():
        raise InputError(f"{source}: the file is empty. Export it again.")
    if has_replacements:
        encoding = f"{encoding}, with a mark in place of each byte that does not fit"
    return text, about_encoding(encoding, source)


def as_text(stream: Any, start: bytes) -> tuple[io.TextIOWrapper, str]:
    """A stream from its beginning, in the encoding of the `start` that was read from it; and that as text."""
    stream.seek(0)
    whole_lines = start[: start.rfind(b"\n") // 2 * 2].rstrip(bytes(range(128, 256)))  # no half character
    text, encoding, _ = _decoded(whole_lines)
    return io.TextIOWrapper(stream, encoding or "utf-8", newline=""), text


def _decoded(data: bytes) -> tuple[str, str | None, bool]:
    """The text, its encoding, and whether any bytes had to be replaced."""
    if not data:
        return "", "utf-8", False
    decoded = UnicodeDammit(data, user_encodings=ENCODINGS)
    return decoded.unicode_markup or "", decoded.original_encoding, decoded.contains_replacement_characters


def about_encoding(encoding: str | None, source: str) -> list[Finding]:
    if encoding == "utf-8":
        return []
    said = f"These files are not UTF-8 throughout, so the whole of each was read as {encoding}"
    cure = "If their names look garbled, or their cases do not pair, save them as UTF-8."
    return [about_each("not_utf8", said, [Path(source).name], cure)]


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))[0]


def write_atomically(path: Path, text: str | bytes) -> None:
    """Afterwards `path` holds either what it held before or all of `text`, and has the permissions that it had."""
    try:
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
        with _writing_in(target.parent):
            try:
                write_durably(partial, text.encode() if isinstance(text, str) else text, replacing=target)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    """Writers share a lock on their folder. One that finds itself alone removes what killed writers left there."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):  # where a folder cannot be locked, nothing is removed
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for left in folder.glob(f".*.{'[0-9a-f]' * 8}.partial"):
                    left.unlink()
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


def write_durably(path: Path, data: bytes, *, replacing: Path) -> None:
    with path.open("wb") as stream:
        if replacing.is_file():
            shutil.copymode(replacing, path)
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
