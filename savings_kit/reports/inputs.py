"""A report's input files: their hashes, and names for them that hold nothing of this machine."""

import getpass
import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from savings_kit.errors import ConfigurationError
from savings_kit.io import files
from savings_kit.reports.kinds import Kind


def with_paths(kind: Kind, parameters: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The parameters, with `change` applied to every path among them."""

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return change(os.fspath(value))
        if isinstance(value, list | tuple):
            return [changed(name, item) for item in value]
        if isinstance(value, Mapping) and name == "source":
            return {str(arm): changed(name, item) for arm, item in value.items()}
        if hasattr(value, "columns"):
            raise ConfigurationError(
                f"A report takes {name} as a file, so that it can be verified. Save it, and give the path."
            )
        return value

    return {
        name: changed(name, value) if name in ("source", *kind.inputs) else value
        for name, value in parameters.items()
    }


def paths_in(kind: Kind, parameters: Mapping[str, Any]) -> list[str]:
    found: dict[str, str] = {}
    with_paths(kind, parameters, lambda path: found.setdefault(path, path))
    return list(found)


def absolute(path: str) -> str:
    return str(files.local_path(path).resolve())


def portable(path: str, folder: Path) -> str:
    """The path from the report's folder, or else from ``~``; or the bare name, if those would name the user."""
    candidates, private = [], {Path.home().name}
    with suppress(KeyError, OSError):
        private.add(getpass.getuser())
    with suppress(ValueError):
        candidates.append(Path(os.path.relpath(path, folder.resolve())))
    with suppress(ValueError):
        candidates.append("~" / Path(path).relative_to(Path.home()))
    return next((name.as_posix() for name in candidates if not private & set(name.parts)), Path(path).name)


def digest(path: Path) -> str:
    """The SHA-256 of a file, or of the names and hashes of a folder's files."""
    try:
        if not path.is_dir():
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        members = sorted(member for member in path.rglob("*") if member.is_file())
        listing = "".join(f"{digest(member)} {member.relative_to(path).as_posix()}\n" for member in members)
    except OSError as error:
        raise files.unreadable(path, error) from None
    return hashlib.sha256(os.fsencode(listing)).hexdigest()
