"""The public functions that read runs and exports."""

from typing import Unpack

import pandas as pd

from savings_kit.io import files
from savings_kit.io.formats.exports import Export
from savings_kit.io.one_source import read_source
from savings_kit.io.proposal.refusal import explains_refusals
from savings_kit.io.sources import Source, as_recorded, combined, complete, load
from savings_kit.option_declaration import lists_options
from savings_kit.options import ReadOptions


@lists_options
@explains_refusals(arms=())
def read_runs(source: Source, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Read and check a table of runs.

    Args:
        source: A table, an export, an eval tool's results or a DataFrame; a list of them;
            or a mapping of each arm's name to its source. Two
            sources without an arm column are the baseline and the variant, in that order.
        **options: Those of `ReadOptions`.

    Returns:
        One row a run, with `case`, `arm`, `passed`, `cost`, `status`, and whichever optional columns the source has.

    Raises:
        InputError: A file or table cannot be read as it stands. The message names the place and the cure.
        ConfigurationError: An option is wrong, or a run is there twice.

    Examples:
        >>> import savings_kit as sk
        >>> runs = sk.read_runs(sk.example())  # simulated runs
        >>> runs.groupby("arm").size().to_dict()
        {'baseline': 360, 'short-prompt': 360}
    """
    return load(source, options).runs


@lists_options
def read_export(path: files.PathLike, **options: Unpack[ReadOptions]) -> Export:
    """Read one comparison export: CSV below ``#`` lines, or JSON with a list of runs.

    Args:
        path: The file, ours or another tool's.
        **options: Those of `ReadOptions`.

    Returns:
        The `Export`: its runs, and all that it states about them.

    Raises:
        InputError: A file or table cannot be read as it stands. The message names the place and the cure.
        ConfigurationError: An option is wrong, or a run is there twice.

    Examples:
        >>> import savings_kit as sk
        >>> path = sk.compare(sk.example(), margin=0.1).export("saving.json")  # simulated runs
        >>> sk.read_export(path).margin
        0.1
    """
    return complete(as_recorded(path, options), options)


@lists_options
def read_exports(path: files.PathLike, **options: Unpack[ReadOptions]) -> list[Export]:
    """Read every comparison in a file, such as a comparisons.jsonl with one a line.

    Args:
        path: The file, ours or another tool's.
        **options: Those of `ReadOptions`.

    Returns:
        An `Export` for each comparison, in the file's order.

    Raises:
        InputError: A file or table cannot be read as it stands. The message names the place and the cure.
        ConfigurationError: An option is wrong, or a run is there twice.

    Examples:
        >>> import savings_kit as sk
        >>> path = sk.compare(sk.example(), margin=0.1).export("saving.json")  # simulated runs
        >>> [export.variant for export in sk.read_exports(path)]
        ['short-prompt']
    """
    return [
        complete(combined([each], options), options) for each in read_source(path, options, needs_arm=True)
    ]
