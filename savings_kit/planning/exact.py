"""Exact power: the chance of showing an equal pass rate."""

from typing import overload

import numpy as np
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
    return rate, checks.fraction("margin", margin), checks.confidence(confidence)
