"""From records to the sums that challenges need.

Each sum is 0 for records that have nothing to say on it. So the sums of any two parts of a source add up, though a
column be in only one of them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from savings_kit.challenges.rivals import Kind, Rival
from savings_kit.stats.arrays import Flags, Floats

FREE = 1e-7  # a cost below that of a single token stands for none
_ROUNDING = 0.005  # of a cost, as files print it


class Key(NamedTuple):
    part: str
    rival: Rival | None = None


Evidence = Mapping[Key, Floats]  # each the baseline's sum, and then the variant's


@dataclass(frozen=True, eq=False)
class Records:
    cost: Floats  # NaN where it is unknown
    quality: Floats | None  # a pass or a score, NaN where it is unknown; None where the records have no grade
    rivals: Mapping[Rival, Floats]
    errored: Flags | None = None  # by their status
    free_below: float = FREE


def lost_to_errors(records: Records) -> Flags:
    """The failures that ended in an error, whatever its words, or that cost nothing."""
    lost = records.cost < records.free_below
    if records.quality is None:  # a free run is then no known failure
        lost = np.zeros(len(lost), bool)
    if records.errored is not None:
        lost = lost | records.errored
    for rival, values in records.rivals.items():
        if rival.kind is Kind.ERROR:
            lost = lost | (values > 0)
    return lost & ~(records.quality > 0) if records.quality is not None and lost.any() else lost


def to_sum(records: Records, lost: Flags) -> Iterator[tuple[Key, Floats]]:
    """For each key, a value a record. The caller sums them by arm. `lost` is what `lost_to_errors` gives."""
    cost = records.cost
    if lost.any():
        yield Key("lost_runs"), lost.astype(float)
        yield Key("lost_cost"), np.where(lost, np.nan_to_num(cost), 0)
        if records.quality is not None:
            yield Key("lost_graded"), (lost & ~np.isnan(records.quality)).astype(float)
    if (free := cost < records.free_below).any():
        yield Key("free_runs"), free.astype(float)
        yield Key("free_passes"), (free & ~lost).astype(float)
    for rival, values in records.rivals.items():
        for part, each in _of_rival(rival.kind, values, records).items():
            yield Key(part, rival), np.nan_to_num(np.asarray(each, float))


def _of_rival(kind: Kind, values: Floats, records: Records) -> Mapping[str, Floats | Flags]:
    cost, quality, is_known = records.cost, records.quality, ~np.isnan(values)
    if kind is Kind.COST:
        is_smaller = values < cost * (1 - _ROUNDING)
        return {"total": values, "beyond_cost": values - cost, "smaller": is_smaller, "known": is_known}
    if kind in (Kind.STEPS, Kind.RECOUNT):
        return {"beyond_cost": values - cost, "known": is_known}
    if kind is Kind.TOKENS:
        return {"total": values}
    if quality is None:
        return {}
    if kind is Kind.TURNED:
        return {"beyond_passes": values - quality}
    agrees = 1 - values if kind is Kind.ERROR else values
    return {"beyond_passes": quality * (agrees - 1), "total": values, "known": is_known}


def rivals_among(evidence: Evidence, *kinds: Kind) -> list[Rival]:
    """In the order of their names, whatever that of the columns or the files."""
    rivals = {key.rival for key in evidence if key.rival and key.rival.kind in kinds}
    return sorted(rivals, key=lambda rival: rival.column)
