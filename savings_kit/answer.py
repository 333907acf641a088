"""A result's answer: yes, no or open, and what stands in the way of a yes."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

Gate = Literal["yes", "no", "open"]


class Blocker(enum.Enum):
    """In the order in which to deal with them. Each value ends the sentence "It is open because ..."."""

    BROKEN = "a version was broken"
    NO_PAIRS = "no case ran on both versions"
    DOUBT = "it has a doubt"
    NO_HOLDOUT = "it lacks shaped runs or held-out ones"
    BUDGET = "the money ran out"
    TOO_FEW = "there is too little data for any range"
    NO_SUCCESSES = "a version never succeeded"
    COST_UNKNOWN = "some costs are unknown"
    UNGRADED = "the runs have no grade"
    QUALITY_FELL = "quality is shown to have fallen"
    CUT_SHORT = "the budget cut short a run of the variant, whose full cost is unknown"
    LOST_CACHE = "less came from the cache, and there is no bill to show what that cost"
    ONLY_TOTALS = "totals give the cost no range"
    OTHER = "of something other than too few runs"
    WIDE_RANGES = "its ranges are too wide"


_REMOVED_BY_MORE_RUNS = {Blocker.BUDGET, Blocker.TOO_FEW, Blocker.WIDE_RANGES}


@dataclass(frozen=True)
class Answer:
    """What every view, file and exit code of a result says."""

    gate: Gate
    blockers: tuple[Blocker, ...] = ()

    @classmethod
    def unless(cls, holds: Mapping[Blocker, object]) -> "Answer":
        """Yes, unless any of these blockers holds."""
        blockers = tuple(blocker for blocker in Blocker if holds.get(blocker))
        return cls("open" if blockers else "yes", blockers)

    @classmethod
    def of_all(cls, answers: Iterable["Answer"], *, one_is_enough: bool = False) -> "Answer":
        """The worst of several answers, or the best if one yes is enough."""
        order = ["yes", "open", "no"] if one_is_enough else ["no", "open", "yes"]
        answers = list(answers)
        gate: Gate = "yes"
        if answers:
            gate = min(answers, key=lambda answer: order.index(answer.gate)).gate
        blockers = {blocker for answer in answers if answer.gate == gate for blocker in answer.blockers}
        return cls(gate, tuple(blocker for blocker in Blocker if blocker in blockers))

    @property
    def lasting_blocker(self) -> Blocker | None:
        """The first that more runs would not remove, where the answer is open."""
        lasting = (blocker for blocker in self.blockers if blocker not in _REMOVED_BY_MORE_RUNS)
        return next(lasting, None) if self.gate == "open" else None
