"""Write a journal: one process at a time, each event on the disk before the next."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from savings_kit.errors import ConfigurationError
from savings_kit.io import files
from savings_kit.io.formats import journal
from savings_kit.runner.halt import Halt


class Recorder:
    """Without a path, the journal is kept in memory alone."""

    journal: journal.Journal

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._stream: BinaryIO | None = None
        self.failure: Halt | None = None  # kept, since an arm may swallow it
        self.earlier = None
        if path is not None and path.exists() and (path.is_dir() or path.stat().st_size):
            if not journal.is_journal(path):
                raise ConfigurationError(
                    f"{path} is not a journal, so it is left alone. Choose another path."
                )
            self.earlier = journal.read(path)

    @contextmanager
    def writing(self, header: Mapping[str, Any]) -> Iterator[None]:
        """`header` is for a journal that is new."""
        header = {"format": journal.FORMAT, "format_version": journal.version_for(header), **header}
        self.journal = self.earlier or journal.Journal(str(self._path or "the comparison"), header)
        with ExitStack() as stack:
            if self._path is not None:
                if self.earlier is None:
                    files.write_atomically(self._path, json.dumps(header) + "\n")
                try:
                    self._stream = stack.enter_context(self._path.open("r+b", buffering=0))
                    self._stream.seek(len(journal.whole_lines(self._stream.read())))
                    self._stream.truncate()
                except OSError as error:
                    raise files.unwritable(self._path, error) from None
            try:
                yield
            finally:
                with self._lock:
                    self._stream = None

    def write(self, event: str, **fields: Any) -> None:
        record = {"event": event, **fields}
        with self._lock:
            self.journal.add(record)
            if self._stream is None or self._path is None:
                return
            line = json.dumps(record, allow_nan=False).encode() + b"\n"
            try:
                while line:
                    line = line[self._stream.write(line) :]
                os.fsync(self._stream.fileno())
            except OSError as error:
                self._stream = None  # nothing may follow part of a line
                self.failure = Halt(str(files.unwritable(self._path, error)))
                raise self.failure from None


@contextmanager
def recorder(given: files.PathLike | None) -> Iterator[Recorder]:
    if given is None:
        yield Recorder(None)
        return
    path = files.local_path(given).resolve()
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ConfigurationError(
            f"{given} is being written by another comparison. Wait for that one, or choose another journal."
        ) from None
    except OSError as error:
        raise files.unwritable(path, error) from None
    try:
        yield Recorder(path)
    finally:
        lock.release()
