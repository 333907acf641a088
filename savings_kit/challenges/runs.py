"""The challenges that come from the runs themselves: errors, and runs that cost nothing."""

from collections.abc import Iterator

import numpy as np

from savings_kit.challenges.challenge import Challenge, Sums, moved
from savings_kit.challenges.evidence import Evidence, Key
from savings_kit.stats.arrays import Floats


def by_arm(counts: Floats, names: tuple[str, str]) -> str:
    return f"{counts[0]:,.0f} of {names[0]}, and {counts[1]:,.0f} of {names[1]}"


def less_the_errors(own: Sums, evidence: Evidence) -> Sums:
    """For records that are not paired."""
    steps = {name: -evidence[Key(f"lost_{name}")] for name in own if Key(f"lost_{name}") in evidence}
    return moved(own, **steps)


def errors(without: Sums, lost: Floats, names: tuple[str, str]) -> Challenge:
    return Challenge(
        "errors_decide",
        "without the runs that ended in an error",
        without,
        f"Some runs ended in an error, or failed at no cost: {by_arm(lost, names)}.",
        "If that was not the agent's doing, run them again.",
    )


def free_passes(own: Sums, evidence: Evidence, counts: Floats, names: tuple[str, str]) -> Iterator[Challenge]:
    """An arm that is free throughout takes the other's mean."""
    free = evidence.get(Key("free_passes"))
    if free is None or not free.any():
        return
    paid = own["runs"] - evidence[Key("free_runs")]
    with np.errstate(all="ignore"):
        means = np.where(paid > 1e-9, own["cost"] / paid, np.nan)
    means = np.where(np.isnan(means), means[::-1], means)
    if not np.isnan(means).any():
        yield Challenge(
            "zero_cost_passes",
            "with the free runs at the usual cost",
            moved(own, cost=free * means),
            f"Some successful runs cost nothing, where others cost something: {by_arm(counts, names)}.",
            "If that is a missing price or a replay from a cache, give their real cost.",
        )
