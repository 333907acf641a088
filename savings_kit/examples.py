"""The simulated examples that ship with the package."""

from importlib import resources
from pathlib import Path

from savings_kit import checks


def shipped(folder: str, suffix: str) -> dict[str, Path]:
    """The files of `data/` or `notebooks/`, by name."""
    paths = sorted(Path(str(resources.files(f"savings_kit.{folder}"))).glob(f"*{suffix}"))
    return {path.stem: path for path in paths}


def example(name: str = "runs") -> Path:
    """The path of a small simulated file to try things on. data/README.md lists them."""
    paths = {stem.removeprefix("simulated_"): path for stem, path in shipped("data", ".csv").items()}
    return paths[checks.choice("example", name, paths)]
