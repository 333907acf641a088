"""The array types of the statistics."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

ROUNDING = 1e-9  # a difference this small, relative to its scale, never decides anything


class Interval(NamedTuple):
    """Arrays of one shape. A value of NaN is undefined; an infinite end is unbounded."""

    value: Floats
    low: Floats
    high: Floats

    def widened(self, low: Floats, high: Floats) -> "Interval":
        return Interval(self.value, np.minimum(self.low, low), np.maximum(self.high, high))
