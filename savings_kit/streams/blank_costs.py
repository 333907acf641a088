"""A few blank costs take their arm's mean, so that one gap in a large log does not withhold the bill."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from savings_kit import wording
from savings_kit.challenges.challenge import Challenge, Sums, moved
from savings_kit.challenges.evidence import FREE
from savings_kit.challenges.runs import by_arm
from savings_kit.findings import Finding
from savings_kit.stats.arrays import Floats
from savings_kit.streams.spending import ArmCosts
from savings_kit.streams.sums import Groups, GroupSums

_ONE_IN = 100  # at most, of each arm's costs, may be blank
_HIGH = 0.99  # the quantile of its arm's costs at which a challenge puts the variant's blanks
_SHIFT = 48  # leaves a float its exponent and 4 bits, so a bin of costs is at most a sixteenth wide


def are_few(arms: Sequence[ArmCosts]) -> bool:
    """Whether there are any, and neither arm has too many, or too dear ones."""
    if any(arm.without_cost * _ONE_IN > arm.records or arm.has_dear_blanks for arm in arms):
        return False
    return any(arm.without_cost for arm in arms)


def about_dear_blanks(arm: ArmCosts) -> str:
    """A sentence to follow the count of an arm's blanks, or nothing."""
    if not arm.has_dear_blanks:
        return ""
    if math.isinf(arm.blanks_by_model):
        return " Some are of a model that has no known cost in that arm, so the arm's mean cannot stand for them."
    if arm.blanks_by_model > arm.cost_of_blanks:
        return " Their models cost more than the arm's mean would give."
    share = wording.percent(arm.cost_of_blanks / (arm.cost + arm.cost_of_blanks))
    return f" The part that is known is {share} of the arm's money, more than its mean would give."


@dataclass
class CostSizes:
    """How many known costs of each size a group has. Read it only once every chunk has been added."""

    counts: GroupSums = field(default_factory=GroupSums)

    @classmethod
    def of(cls, groups: Groups, cost: Floats) -> "CostSizes":
        is_blank = np.isnan(cost)
        if is_blank.all():
            return cls()
        sizes = np.fmax(cost, FREE, dtype=np.float64).view(np.int64) >> _SHIFT
        return cls(groups.counts_by_size(sizes, ~is_blank, over="period"))

    def add(self, other: "CostSizes") -> None:
        self.counts.add(other.counts)

    def high(self, groups: Iterable[tuple[Any, ...]]) -> float:
        """The 99th percentile of these groups together, rounded up to the end of its bin."""
        rows = sorted(row for group in groups for row in self._rows.get(group, ()))
        if not rows:
            return 0.0
        sizes, counts = np.array(rows).T
        size = sizes[np.searchsorted(counts.cumsum(), _HIGH * counts.sum())]
        return float(np.int64((size + 1) << _SHIFT).view(np.float64))

    @cached_property
    def _rows(self) -> dict[tuple[Any, ...], list[tuple[int, int]]]:
        rows = defaultdict(list)
        for *group, size, count in self.counts.rows([*self.counts.keys, "count"]):
            rows[tuple(group)].append((size, count))
        return dict(rows)


@dataclass(frozen=True, eq=False)
class Filled:
    """The blanks that were given their arm's mean. The baseline is first."""

    names: tuple[str, str]
    arms: Sequence[ArmCosts]  # as they were recorded
    high: float  # a high cost of the variant's

    @property
    def blanks(self) -> Floats:
        return np.array([arm.without_cost for arm in self.arms], float)

    def finding(self, noun: str) -> Finding:
        text = (
            f"No cost was recorded for {wording.count(int(self.blanks.sum()), noun)}: "
            f"{by_arm(self.blanks, self.names)}. That is at most 1% of each arm, so they count at their arm's mean."
        )
        return Finding("missing_cost", text)

    def challenges(self, own: Sums) -> Iterator[Challenge]:
        """`own` has the blanks at their arm's mean. A rare, huge cost can put that above the 99th percentile."""
        at_the_mean = self.blanks * own["cost"] / own["runs"]
        high = max(self.blanks[1] * self.high, self.arms[1].cost_of_blanks, at_the_mean[1])
        yield Challenge(
            "other_cost",
            f"if the blank costs of {self.names[0]} were zero, and those of {self.names[1]} high",
            moved(own, cost=np.array([0, high]) - at_the_mean),
            f"Some costs are blank, and count at their arm's mean: {by_arm(self.blanks, self.names)}.",
            "Fill them in.",
        )
