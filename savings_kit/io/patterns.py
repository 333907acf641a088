"""Paths with wildcards, and with {arm}, {case} or {repeat} for the parts that name those."""

import glob
import itertools
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from savings_kit import schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files

_SPECIAL = re.compile(r"(\{(?:arm|case|repeat)\}|\*\*/?|\*|\?|\[[^\]/]+\])")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def is_pattern(path: object) -> bool:
    """A file that has such a name is itself."""
    if not isinstance(path, str | os.PathLike):
        return False
    return bool(_SPECIAL.search(os.fspath(path))) and not files.local_path(path).exists()


def has_placeholders(path: str) -> bool:
    return bool(schema.PLACEHOLDER.search(path)) and is_pattern(path)


@dataclass(frozen=True)
class Pattern:
    root: Path  # the folder that it starts from
    rest: str

    @classmethod
    def of(cls, given: files.PathLike) -> "Pattern":
        parts = files.local_path(given).parts
        fixed = next(
            (
                at
                for at, part in enumerate(parts)
                if _SPECIAL.search(part) and not Path(*parts[: at + 1]).exists()
            ),
            0,
        )
        return cls(Path(*parts[:fixed]), "/".join(parts[fixed:]))

    def __str__(self) -> str:
        return str(self.root / self.rest)

    @property
    def keys(self) -> list[str]:
        return sorted(set(schema.PLACEHOLDER.findall(self.rest)))

    def found(self) -> list[str]:
        """What it matches, from its root, in order."""
        wild = re.sub(r"(?:\*?\{(?:arm|case|repeat)\}\*?)+", "*", self.rest)
        form = self._form(dict.fromkeys(self.keys, "[^/]+"))
        found = glob.glob(wild, root_dir=self.root, recursive=True)  # noqa: PTH207 - far faster, and skips what is hidden
        return sorted(
            name for each in found if form.fullmatch(name := each.replace(os.sep, "/")) and "~$" not in name
        )

    def names(self) -> list[str]:
        """`found`, which must be something."""
        if not (names := self.found()):
            raise InputError(
                f"{self}: no file matches this pattern. Check it, and put it in quotes in a shell."
            )
        return names

    def matches(self) -> dict[str, dict[str, str]]:
        """For each name, what fills the placeholders.

        ``{case}-{arm}`` can split ``task-1-with-tool`` in several ways. Of those that pair most files, the one
        with the fewest arms is taken.
        """
        names, readings = self.names(), list[list[dict[str, str]]]()
        for fills in self._ways_to_split():
            found = list(map(self._form(fills).fullmatch, names))
            if all(found) and (reading := [each.groupdict() for each in found if each]) not in readings:
                readings.append(reading)
        best = max(readings, key=_merit) if len(readings) > 1 else readings[0]
        if len(readings) > 1 and {"arm", "case"} <= set(self.keys) and not _merit(best)[0]:
            raise ConfigurationError(
                f"{self}: it is not clear where the case ends and the arm begins in {names[0]!r}. Give a pattern "
                'for each arm, as in {"old": "{case}-old.json", "new": "{case}-new.json"}.'
            )
        return dict(zip(names, best, strict=True))

    def _ways_to_split(self) -> list[dict[str, str]]:
        ways = {"arm": ["[^/]+?", "[^/]+"], "case": ["[^/]+?", "[^/]+"], "repeat": [r"\d+", "[^/]+?"]}
        if any(
            len(schema.PLACEHOLDER.findall(part)) > 1 or ("{" in part and "*" in part)
            for part in self.rest.split("/")
        ):
            return [
                dict(zip(self.keys, way, strict=True))
                for way in itertools.product(*(ways[key] for key in self.keys))
            ]
        return [dict.fromkeys(self.keys, "[^/]+")]

    def _form(self, fills: dict[str, str]) -> re.Pattern[str]:
        parts, seen = [], set()
        for at, piece in enumerate(_SPECIAL.split(self.rest)):
            if at % 2 == 0:
                parts.append(re.escape(piece))
            elif piece.startswith("{"):
                key = piece[1:-1]
                parts.append(f"(?P={key})" if key in seen else f"(?P<{key}>{fills[key]})")
                seen.add(key)
            else:
                parts.append(_WILDCARDS.get(piece, "[^/]"))  # glob has checked a set of characters
        return re.compile("".join(parts), re.DOTALL)


def _merit(reading: list[dict[str, str]]) -> tuple[bool, int, int]:
    """Whether most files have a partner in another arm; how few arms there are; and how many files have one."""
    arms_of: dict[str | None, set[str | None]] = defaultdict(set)
    for fill in reading:
        arms_of[fill.get("case")].add(fill.get("arm"))
    paired = sum(len(arms_of[fill.get("case")]) > 1 for fill in reading)
    return 2 * paired > len(reading), -len({fill.get("arm") for fill in reading}), paired
