"""Exact power: the chance of showing an equal pass rate."""

from collections.abc import Iterable
from itertools import product
from typing import overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from savings_kit import checks
from savings_kit.errors import ConfigurationError
from savings_kit.stats.arrays import Floats
from savings_kit.stats.power import MAX_RUNS, exact_power, first_size

MAX_POWER_RUNS = 1_000_000_000


@overload
def power(runs: int, pass_rate: float, *, margin: float = ..., confidence: float = ...) -> float: ...
@overload
def power(runs: ArrayLike, pass_rate: float, *, margin: float = ..., confidence: float = ...) -> Floats: ...
def power(
    runs: ArrayLike, pass_rate: float, *, margin: float = 0.05, confidence: float = 0.95
) -> float | Floats:
    """The chance that `runs` independent runs per arm show an equal pass rate, if both truly pass at `pass_rate`.

    An array of sizes gives an array.
    """
    setting = checked_setting(pass_rate, margin, confidence)
    sizes = np.asarray(runs)
    chances = [
        exact_power(checks.whole("runs", size, most=MAX_POWER_RUNS), *setting)
        for size in sizes.ravel().tolist()
    ]
    return chances[0] if sizes.ndim == 0 else np.reshape(chances, sizes.shape)


def runs_needed(
    pass_rate: float, *, margin: float = 0.05, confidence: float = 0.95, power: float = 0.8
) -> int:
    """The first number of runs per arm whose chance of showing an equal pass rate reaches `power`."""
    size = first_size(*checked_setting(pass_rate, margin, confidence), checks.fraction("power", power))
    if size is None:
        raise ConfigurationError(
            f"A margin of {margin:g} needs more than {MAX_RUNS:,} runs per arm, where the search stops. "
            "Choose a wider margin, or a lower power or confidence."
        )
    return size


def checked_setting(pass_rate: float, margin: float, confidence: float) -> tuple[float, float, float]:
    rate = checks.fraction("pass_rate", pass_rate, zero=True, one=True)
    return rate, checks.fraction("margin", margin), checks.confidence("confidence", confidence)


def power_curves(
    *,
    pass_rates: float | Iterable[float] = (0.7, 0.9),
    margins: float | Iterable[float] = (0.02, 0.05, 0.1),
    runs: Iterable[int] | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """`power` for each `pass_rate`, `margin` and number of `runs` per arm, as a table for `plot_power`.

    By default the runs go from 5 to where the last curve reaches 99%.
    """
    grid = product(checks.several("pass_rates", pass_rates), checks.several("margins", margins))
    settings = [checked_setting(rate, margin, confidence) for rate, margin in grid]
    if runs is None:
        last = max(first_size(*setting, 0.99) or MAX_RUNS for setting in settings)
        runs = np.geomspace(5, max(last, 50), 80).round().astype(int).tolist()
    sizes = sorted({checks.whole("runs", size, most=MAX_POWER_RUNS) for size in checks.several("runs", runs)})
    rows = [(*setting[:2], size, exact_power(size, *setting)) for setting in settings for size in sizes]
    return pd.DataFrame(rows, columns=["pass_rate", "margin", "runs", "power"])
