"""A challenge: the two arms' sums under another reading of their records."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from savings_kit.stats.arrays import Floats

# By quantity, each with the baseline's and then the variant's. "runs", "cost" and "passes" are always there, and scores
# stand in for passes. There may be "graded", where only some runs have a grade; each kind of token; and "seconds".
Sums = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Challenge:
    code: str  # of the doubt that it raises
    assumption: str  # opens a sentence: "by the column total_cost"
    sums: Sums
    seen: str  # the sentence that says why the data may be read so
    cure: str = ""
    may_be_the_change: bool = False  # so it fails only if it takes away half of a saving


def moved(sums: Sums, **by: Floats) -> Sums:
    return {**sums, **{name: sums[name] + step for name, step in by.items()}}


def pass_rates(sums: Sums) -> Floats:
    with np.errstate(all="ignore"):
        return sums["passes"] / sums.get("graded", sums["runs"])


def ratio(sums: Sums, quantities: tuple[str, ...], *, per_success: bool) -> float:
    """The variant's over the baseline's, of these quantities together."""
    with np.errstate(all="ignore"):
        each = np.sum([sums[name] for name in quantities], axis=0) / sums["runs"]
        before, after = each / pass_rates(sums) if per_success else each
        return float(after / before)
