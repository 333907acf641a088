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
    """Work out the chance that a comparison shows an equal pass rate, when the arms truly pass equally often.

    The figure is exact for the standard method. It treats runs as independent and ignores cost; `simulate_power`
    gives the chance of the whole verdict.

    Args:
        runs: The number of runs in each arm, which is cases times repeats. It may be a list or an array of sizes.
        pass_rate: The true pass rate of both arms, from 0 to 1.
        margin: The largest fall in pass rate that counts as equal; 0.05 is five points.
        confidence: The two-sided confidence of the interval for the change in pass rate.

    Returns:
        The chance, from 0 to 1. For several sizes, it is an array of the same shape as `runs`.

    Raises:
        ConfigurationError: A size is not a whole number from 1 to a billion, or a fraction is out of range.

    Examples:
        >>> import savings_kit as sk
        >>> round(sk.power(300, pass_rate=0.92), 2)
        0.6
        >>> sk.power([100, 1000], pass_rate=0.92).round(2).tolist()
        [0.23, 0.98]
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
    """Find how many runs each arm needs for a good chance of showing an equal pass rate.

    Like `power`, this assumes independent runs, and arms that truly pass equally often.

    Args:
        pass_rate: The true pass rate of both arms, from 0 to 1.
        margin: The largest fall in pass rate that counts as equal; 0.05 is five points.
        confidence: The two-sided confidence of the interval for the change in pass rate.
        power: The chance of showing an equal pass rate that you want.

    Returns:
        The smallest number of runs per arm whose chance reaches `power`.

    Raises:
        ConfigurationError: A fraction is out of range, or more than a million runs per arm would be needed.

    Examples:
        >>> import savings_kit as sk
        >>> sk.runs_needed(0.92)
        472
        >>> sk.runs_needed(0.92, margin=0.1)
        127
    """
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
    """Tabulate `power` for several pass rates, margins and sizes, ready for `plot_power`.

    Args:
        pass_rates: One true pass rate, or several.
        margins: One margin, or several. A margin is the largest fall in pass rate that counts as equal.
        runs: The numbers of runs per arm. Without it, they go from 5 to where the slowest curve reaches 99%.
        confidence: The two-sided confidence of the interval for the change in pass rate.

    Returns:
        A DataFrame with one row for each combination, and the columns `pass_rate`, `margin`, `runs` and `power`.

    Raises:
        ConfigurationError: A list is empty, or a value is out of range.

    Examples:
        >>> import savings_kit as sk
        >>> sk.power_curves(pass_rates=0.92, margins=0.05, runs=[100, 500]).round(2)
           pass_rate  margin  runs  power
        0       0.92    0.05   100   0.23
        1       0.92    0.05   500   0.82
    """
    grid = product(checks.several("pass_rates", pass_rates), checks.several("margins", margins))
    settings = [checked_setting(rate, margin, confidence) for rate, margin in grid]
    if runs is None:
        last = max(first_size(*setting, 0.99) or MAX_RUNS for setting in settings)
        runs = np.geomspace(5, max(last, 50), 80).round().astype(int).tolist()
    sizes = sorted({checks.whole("runs", size, most=MAX_POWER_RUNS) for size in checks.several("runs", runs)})
    rows = [(*setting[:2], size, exact_power(size, *setting)) for setting in settings for size in sizes]
    return pd.DataFrame(rows, columns=["pass_rate", "margin", "runs", "power"])
