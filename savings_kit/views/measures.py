"""What the index needs to know of a figure in order to write it and draw it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Measure:
    """Figures of one `unit` share a plot. A `price` is a forecast and `money_spent` a sum, so neither has one."""

    label: str
    unit: Literal["change", "money_saved", "money_spent", "tokens_saved", "price", "unknown"]


UNKNOWN = Measure("", "unknown")  # a later release wrote it
