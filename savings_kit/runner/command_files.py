"""Digests of the files that commands depend on, by which a journal tells that its agent has changed."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from savings_kit.io.formats.journal import is_journal
from savings_kit.runner.fingerprint import of_data

_MOST_FILES, _MOST_BYTES = 5000, 2**20  # of one workspace, and of one file
_PASSED_OVER = (".git", ".venv", "node_modules", "__pycache__", ".*_cache", ".*.lock", ".DS_Store")


class CommandFiles:
    """`paths` has each case's files and folders, and `written` the IDs of the files that the commands write."""

    def __init__(self, paths: Mapping[str, list[Path]], written: Iterable[str]) -> None:
        self._paths, self._written = paths, set(written)
        self._roots = {root for roots in paths.values() for root in roots}
        self._folders = set(filter(os.path.isdir, self._roots))  # not those that a command goes on to make
        self._digests: dict[Path, dict[str, str]] = {}

    def look(self, *, learn_written: bool = False) -> dict[str, Any]:
        """Give the header's fields; with `learn_written`, what changed since the last look is the commands' own."""
        before, now = self._digests, {root: self._digests_under(root) for root in self._roots}
        if learn_written:
            for root in self._roots:
                self._written |= {name for name, _ in before[root].items() ^ now[root].items()}
        kept = {
            root: of_data({name: digest for name, digest in digests.items() if name not in self._written})
            for root, digests in now.items()
        }
        self._digests, empty = now, of_data({})
        by_case = {
            case: of_data([kept[root] for root in roots if kept[root] != empty])
            for case, roots in self._paths.items()
        }
        return {"files": by_case, "written": sorted(self._written)}

    def _digests_under(self, root: Path) -> dict[str, str]:
        found = _files(root) if root in self._folders else filter(os.path.isfile, [root])
        files = islice((path for path in found if not is_journal(path)), _MOST_FILES)
        return {of_data(str(path.relative_to(root.parent))): _digest(path) for path in files}


def _files(root: Path) -> Iterator[Path]:
    """Nearest the top first, and not through links to folders."""
    waiting = deque([root])
    while waiting:
        path = waiting.popleft()
        if not os.access(path, os.R_OK):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and (path == root or not path.is_symlink()):
            waiting += sorted(each for each in path.iterdir() if not any(map(each.match, _PASSED_OVER)))


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return f"{path.stat().st_size} {hashlib.sha256(stream.read(_MOST_BYTES)).hexdigest()}"
    except OSError:
        return ""
