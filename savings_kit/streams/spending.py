"""The money in the records of both arms."""

from collections.abc import Sequence
from dataclasses import dataclass

_NEGLIGIBLE = 0.01  # of an arm's money


@dataclass(frozen=True)
class ArmCosts:
    """A record that is a sum of rows has no cost if one of them has none. The others still cost what they did."""

    records: int
    without_cost: int
    cost: float  # of the records that have one
    cost_of_blanks: float  # what is known of the rest
    blanks_by_model: float  # the unknown costs at their own models' means, where the records name those

    @property
    def has_dear_blanks(self) -> bool:
        """Whether they may cost so much that the arm's mean cannot stand for them."""
        if self.without_cost == self.records:
            return False
        at_the_mean = self.without_cost * self.cost / (self.records - self.without_cost)
        return self.cost_of_blanks + self.blanks_by_model - at_the_mean > _NEGLIGIBLE * self.cost


@dataclass(frozen=True)
class Spending:
    recorded: float  # the sum of the costs that are known
    estimated: float  # the same, with a few blanks at their arm's mean
    records: int
    without_cost: int

    @classmethod
    def of(cls, arms: Sequence[ArmCosts], when_filled: float) -> "Spending":
        recorded = sum(arm.cost + arm.cost_of_blanks for arm in arms)
        return cls(
            recorded=recorded,
            estimated=max(recorded, when_filled),
            records=sum(arm.records for arm in arms),
            without_cost=sum(arm.without_cost for arm in arms),
        )

    @property
    def spent(self) -> float | None:
        return self.recorded if self.recorded or self.without_cost < self.records else None
