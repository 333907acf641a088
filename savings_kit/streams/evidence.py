"""The sums that challenges need, by group. They merge like any others, and one that a chunk lacks is 0 there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from savings_kit.challenges import columns, runs
from savings_kit.challenges.challenge import Challenge, Sums
from savings_kit.challenges.evidence import Evidence, Key, Records, lost_to_errors, to_sum
from savings_kit.challenges.rivals import Kind, Rival
from savings_kit.io.streamed import RecordCells
from savings_kit.io.tables.rivals import rivals_of
from savings_kit.stats.arrays import Flags, Floats, Ints
from savings_kit.streams.blank_costs import CostSizes
from savings_kit.streams.sums import Groups, GroupSums

_RISES = Key("rises")  # rows of a running total that are above the one before
_GLANCE = 50  # rows, which are enough to show of nearly any cost that it falls somewhere


@dataclass
class EvidenceSums:
    sums: GroupSums = field(default_factory=GroupSums)
    keys: dict[str, Key] = field(default_factory=dict)  # by the name of the column that holds each
    costs: CostSizes = field(default_factory=CostSizes)

    @classmethod
    def of(cls, groups: Groups, records: Records, lost_too: Mapping[str, Ints]) -> "EvidenceSums":
        """`lost_too` has any more quantities to sum over the runs that were lost to errors."""
        lost = lost_to_errors(records)
        sums = {key: groups.sum(values) for key, values in to_sum(records, lost)}
        if lost.any():
            sums |= {Key(f"lost_{name}"): groups.sum(each * lost) for name, each in lost_too.items()}
        for rival, steps in records.rivals.items():
            if rival.kind is Kind.STEPS:
                sums[_RISES] = groups.count(steps > 0)
        keys = {f"{key.part} {key.rival.column if key.rival else ''}": key for key in sums}
        costs = CostSizes.of(groups, records.cost)
        if not keys:
            return cls(costs=costs)
        return cls(groups.with_sums({name: sums[key] for name, key in keys.items()}), keys, costs)

    def add(self, other: "EvidenceSums") -> None:
        self.sums.add(other.sums)
        self.keys |= other.keys
        self.costs.add(other.costs)

    def by(self, *keys: str) -> dict[tuple[Any, ...], Floats]:
        """Each group's sums, for `between`."""
        found: dict[tuple[Any, ...], Floats] = defaultdict(lambda: np.zeros(len(self.keys)))
        for row in self.sums.rows([*keys, *self.keys]):
            found[row[: len(keys)]] += np.array(row[len(keys) :], float)
        return dict(found)

    def between(self, baseline: Iterable[Floats | None], variant: Iterable[Floats | None]) -> Evidence:
        """From the groups of each arm, as `by` gives them. None is a group with nothing to say."""
        none = np.zeros(len(self.keys))
        arms = [sum((each for each in arm if each is not None), none) for arm in (baseline, variant)]
        return dict(zip(self.keys.values(), np.column_stack(arms), strict=True))


def records_of(cells: RecordCells, *, arm: Ints | Flags, cost: Floats, quality: Floats | None) -> Records:
    # The steps of a running total are taken here, since a chunk may begin in the middle of one.
    rivals = rivals_of(cells, cost=None, quality=quality)
    if "cost" in cells and (steps := _steps(cost, arm)) is not None:
        rivals[Rival(Kind.STEPS, cells.heading("cost"))] = steps
    return Records(cost, quality, rivals)


def only(records: Records, kept: Flags) -> Records:
    return replace(
        records,
        cost=records.cost[kept],
        quality=None if records.quality is None else records.quality[kept],
        rivals={rival: values[kept] for rival, values in records.rivals.items()},
    )


def _steps(cost: Floats, arm: Ints | Flags) -> Floats | None:
    """Of a cost that never falls, over all rows or within an arm. A chunk cannot know what came before it, so its
    first step is taken to be like the others."""
    is_known = ~np.isnan(cost)
    if not is_known.all():  # a blank must not hide it
        known = _steps(cost[is_known], arm[is_known])
        if known is None:
            return None
        steps = np.full(len(cost), np.nan)
        steps[is_known] = known
        return steps
    start, arms = cost[:_GLANCE], arm[:_GLANCE]
    rising = [each for each in np.unique(arm[:_GLANCE]) if _never_falls(start[arms == each])]
    if not rising:
        return None
    if _never_falls(cost):
        series = [np.arange(len(cost))]
    else:
        series = [np.flatnonzero(arm == each) for each in np.flatnonzero(np.bincount(arm))]
    steps = np.full(len(cost), np.nan)
    for rows in series:
        if _never_falls(cost[rows]):
            rises = np.diff(cost[rows])
            steps[rows] = np.r_[rises.mean() if len(rises) else 0, rises]
    return None if np.isnan(steps).all() else steps


def _never_falls(values: Floats) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def challenges_of(own: Sums, evidence: Evidence, names: tuple[str, str]) -> Iterator[Challenge]:
    """Those of records that have a cost."""
    yield from columns.other_costs(own, evidence)
    rises = evidence.get(_RISES, np.zeros(2))
    if ((rises >= columns.FEWEST_RISING) & (rises > own["runs"] / 2)).any():
        yield from columns.running_totals(own, evidence)
    if own["cost"].any():
        yield from runs.free_passes(own, evidence, evidence.get(Key("free_passes"), np.zeros(2)), names)
    yield from challenges_of_outcomes(own, evidence, names)


def challenges_of_outcomes(own: Sums, evidence: Evidence, names: tuple[str, str]) -> Iterator[Challenge]:
    if own["graded"].all():
        yield from columns.other_grades(own, evidence)
    lost = evidence.get(Key("lost_runs"), np.zeros(2))
    if lost.any() and own["cost"].any():
        challenge = runs.errors(runs.less_the_errors(own, evidence), lost, names)
        yield replace(challenge, cure="If an outage caused them, leave its hours out with since and until.")
