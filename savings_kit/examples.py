"""The simulated examples and the notebooks that ship with the package."""

import os
from pathlib import Path

from savings_kit import checks
from savings_kit.errors import ConfigurationError


def shipped(folder: str, suffix: str) -> dict[str, Path]:
    """The files of `data/` or `notebooks/`, by name."""
    package = Path(__file__).parent  # a wheel has them inside it, and a checkout beside it
    paths = sorted(((package if (package / folder).is_dir() else package.parent) / folder).glob(f"*{suffix}"))
    return {path.stem: path for path in paths}


def example(name: str = "runs") -> Path:
    """The path of a small simulated file to try things on. data/README.md lists them."""
    paths = {stem.removeprefix("simulated_"): path for stem, path in shipped("data", ".csv").items()}
    return paths[checks.choice("example", name, paths)]


def copy_notebooks(folder: str | os.PathLike[str] = "notebooks") -> list[Path]:
    """Copy the explorers and report notebooks into `folder`. One that is there with other content is kept."""
    from savings_kit.io import files

    copies = {
        files.local_path(folder) / path.name: path.read_bytes()
        for path in shipped("notebooks", ".ipynb").values()
    }
    if edited := [path.name for path, data in copies.items() if path.exists() and path.read_bytes() != data]:
        raise ConfigurationError(
            f"{folder} has its own {checks.listing(edited)}, so nothing was copied. Choose another folder."
        )
    for path, data in copies.items():
        files.write_atomically(path, data.decode())
    return list(copies)
