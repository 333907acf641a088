"""Where an answer stands, and what is in its way. Every kind of comparison climbs this one ladder."""

import enum
from dataclasses import dataclass


class Obstacle(enum.Enum):
    DOUBT = enum.auto()
    BUDGET = enum.auto()
    TOO_FEW = enum.auto()  # cases or requests, for any interval at all
    NO_SUCCESSES = enum.auto()
    COST_UNKNOWN = enum.auto()
    UNGRADED = enum.auto()
    QUALITY_FELL = enum.auto()
    SINGLE_RUNS = enum.auto()  # of some cases, where the method needs repeats
    WIDE_RANGES = enum.auto()  # nothing else: if the answer is open, more runs could settle it


@dataclass(frozen=True)
class Standing:
    cost: str  # lower, higher, unproven or unknown
    quality: str  # held, worse, unproven or not_measured
    has_doubts: bool = False
    has_enough: bool = True
    ran_out_of_money: bool = False
    an_arm_never_passed: bool = False
    has_single_runs: bool = False

    @property
    def obstacle(self) -> Obstacle:
        """The first thing to deal with."""
        holds = {
            Obstacle.DOUBT: self.has_doubts,
            Obstacle.BUDGET: self.ran_out_of_money,
            Obstacle.TOO_FEW: not self.has_enough,
            Obstacle.NO_SUCCESSES: self.an_arm_never_passed,
            Obstacle.COST_UNKNOWN: self.cost == "unknown",
            Obstacle.UNGRADED: self.quality == "not_measured",
            Obstacle.QUALITY_FELL: self.quality == "worse",
            Obstacle.SINGLE_RUNS: self.has_single_runs,
        }
        return next((obstacle for obstacle in holds if holds[obstacle]), Obstacle.WIDE_RANGES)
