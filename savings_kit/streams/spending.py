"""The money in the records of both arms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Spending:
    recorded: float  # the sum of the costs that are known
    estimated: float  # the same, with a few blanks at their arm's mean
    records: int
    without_cost: int

    @property
    def spent(self) -> float | None:
        return self.recorded if self.without_cost < self.records else None
