"""Where an answer stands, and what is in its way. Every kind of comparison climbs this one ladder."""

import enum
from collections.abc import Mapping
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


class Impasse(enum.Enum):
    """Why an open answer is not merely short of runs. Each value ends the sentence "It is open because ..."."""

    BROKEN = "a version was broken"
    NO_PAIRS = "no case ran on both versions"
    NO_HOLDOUT = "it lacks shaped runs or held-out ones"
    DOUBT = "it has a doubt"
    NO_SUCCESSES = "a version never succeeded"
    COST_UNKNOWN = "some costs are unknown"
    CUT_SHORT = "the budget cut short a run of the variant, whose full cost is unknown"
    UNGRADED = "the runs have no grade"
    QUALITY_FELL = "quality is shown to have fallen"
    SINGLE_RUNS = "some cases ran only once, and the suite method needs repeats"
    ONLY_TOTALS = "totals give the cost no range"
    LOST_CACHE = "less came from the cache, and there is no bill to show what that cost"
    NO_EXPERIMENT = "it describes a bill, and is no experiment"
    OTHER = "of something other than too few runs"


def first_impasse(holds: Mapping[Impasse, bool]) -> Impasse | None:
    return next((impasse for impasse in holds if holds[impasse]), None)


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

    @property
    def impasse(self) -> Impasse | None:
        """What more runs would not remove, wherever it stands on the ladder."""
        return first_impasse(
            {
                Impasse.DOUBT: self.has_doubts,
                Impasse.NO_SUCCESSES: self.an_arm_never_passed,
                Impasse.COST_UNKNOWN: self.cost == "unknown",
                Impasse.UNGRADED: self.quality == "not_measured",
                Impasse.QUALITY_FELL: self.quality == "worse",
                Impasse.SINGLE_RUNS: self.has_single_runs,
            }
        )
