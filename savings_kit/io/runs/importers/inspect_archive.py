"""The members of an Inspect .eval log: a zip archive of JSON, compressed with Zstandard or deflate."""

import copy
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from savings_kit.io import files
from savings_kit.io.tables import json_text

MAX_UNPACKED_BYTES = 64 << 30  # of all samples, which are read one at a time

_ZSTANDARD = 93
_HEADERS = ("header.json", "_journal/start.json")  # an eval that never ended has only the second
_SAMPLE = re.compile(r"samples/(.+_epoch_\d+)(?:\.json|/sample\.json|/events/(\d+)\.json)")


def is_log(path: Path) -> bool:
    if not path.is_file() or not zipfile.is_zipfile(path):
        return path.suffix.lower() == ".eval" and path.is_file()
    with Archive(path) as archive:
        return bool(set(_HEADERS) & set(archive.namelist()))


class Archive(zipfile.ZipFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            super().__init__(path)
        except (OSError, zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise files.unreadable(path, error) from None

    def header(self) -> Any:
        return self._document(next(name for name in _HEADERS if name in self.NameToInfo))

    def summaries(self) -> Any:
        return self._document("summaries.json") if "summaries.json" in self.NameToInfo else None

    def samples(self) -> Iterator[dict[str, Any]]:
        """Each sample with its events, whether it is one member or is chunked into many."""
        if sum(member.file_size for member in self.infolist()) > MAX_UNPACKED_BYTES:
            raise files.too_large(self.path, "unpacks to", MAX_UNPACKED_BYTES)
        members: dict[str, dict[int, str]] = defaultdict(dict)
        for found in filter(None, map(_SAMPLE.fullmatch, self.namelist())):
            members[found[1]][int(found[2] or -1)] = found[0]
        for parts in members.values():
            sample = self._document(parts.pop(-1))
            if parts:
                sample["events"] = [
                    event for start in sorted(parts) for event in self._document(parts[start])
                ]
            yield sample

    def _document(self, name: str) -> Any:
        member = self.getinfo(name)
        if member.file_size > files.MAX_UNPACKED_BYTES:
            raise files.too_large(self.path, "has a member that unpacks to", files.MAX_UNPACKED_BYTES)
        try:
            data = self._zstandard(member) if member.compress_type == _ZSTANDARD else self.read(member)
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, pa.ArrowException) as error:
            raise files.unreadable(self.path, zipfile.BadZipFile(error)) from None
        return json_text.parse_json(data.decode(), f"{self.path}, member {name}")[0][1]

    def _zstandard(self, member: zipfile.ZipInfo) -> bytes:
        """`zipfile` reads this only from Python 3.14, and then only the first of a large member's frames."""
        packed = copy.copy(member)
        packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
        del packed.CRC  # it is that of the unpacked bytes
        with pa.input_stream(pa.py_buffer(self.read(packed)), compression="zstd") as stream:
            data: bytes = stream.read(member.file_size + 1)
        if len(data) != member.file_size or zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile
        return data
