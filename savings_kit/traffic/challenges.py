"""The challenges of an A/B test on live traffic."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import stdtr

from savings_kit.challenges.challenge import Challenge, Sums
from savings_kit.challenges.trials import Shown, Statistic, Trial, try_all
from savings_kit.effect import Effect
from savings_kit.stats.arrays import Ints
from savings_kit.stats.holdout import SUSPICIOUS
from savings_kit.streams.blank_costs import Filled, are_few
from savings_kit.streams.evidence import EvidenceSums, challenges_of
from savings_kit.traffic.arms import ArmTotals, clusters_keep_to_one_arm


def trials(
    arms: Sequence[ArmTotals],
    sums: EvidenceSums,
    effect: Effect,
    cluster: str | None,
    filled: Filled | None,
) -> tuple[Trial, ...]:
    names, is_graded = (arms[0].name, arms[1].name), effect.per == "success"
    requests = np.array([arm.requests for arm in arms], float)
    own = {
        "runs": requests,
        "graded": np.array([arm.rated for arm in arms], float) if is_graded else np.zeros(2),
        "cost": np.array([arm.cost for arm in arms], float),
        "passes": np.array([arm.passes for arm in arms], float),
    }
    by_arm = sums.by("name")
    evidence = sums.between([by_arm.get(names[:1])], [by_arm.get(names[1:])])
    cost = Statistic(effect.cost.relative, per_success=is_graded, unit=f" for each {effect.per}")
    challenges = [*challenges_of(own, evidence, names), *_rows_as_calls(own, arms, cluster)]
    challenges += filled.challenges(own) if filled else ()
    return try_all(Shown(names, own, cost, effect.quality.change), challenges)


def with_few_blanks_filled(
    arms: list[ArmTotals], sums: EvidenceSums
) -> tuple[list[ArmTotals], Filled | None]:
    costs = [arm.recorded_costs() for arm in arms]
    if not are_few(costs):
        return arms, None
    filled = Filled((arms[0].name, arms[1].name), costs, sums.costs.high([(arms[1].name,)]))
    return [arm.with_blanks_filled(at_its_mean=True) for arm in arms], filled


def _rows_as_calls(own: Sums, arms: Sequence[ArmTotals], cluster: str | None) -> Iterator[Challenge]:
    """A version that makes more and smaller calls for the same work looks cheaper by the row."""
    tables = [arm.clusters for arm in arms if arm.clusters is not None]
    if not clusters_keep_to_one_arm(arms):
        return
    rows = [table["requests"].to_numpy() for table in tables]
    if not _differ(*rows):
        return
    clusters = np.array([len(each) for each in rows], float)
    graded = np.array([arm.rated_units for arm in arms], float)
    passes = [
        (table["passes"].to_numpy() / np.maximum(table["rated"].to_numpy(), 1)).sum() for table in tables
    ]
    yield Challenge(
        "rows_are_calls",
        f"if each {cluster} is one request",
        {**own, "runs": clusters, "graded": graded, "passes": np.array(passes)},
        f"Each {cluster} has {rows[1].mean():.1f} rows on average in {arms[1].name}, and {rows[0].mean():.1f} in "
        f"{arms[0].name}.",
        "If a row is one call of a request, name the request's column with request= or --request.",
    )


def _differ(first: Ints, second: Ints) -> bool:
    """In their means, beyond chance. A small arm understates its variance, so the greater of the two is taken."""
    fewest = min(len(first), len(second))
    if fewest < 2:
        return False
    error = np.sqrt(max(first.var(ddof=1), second.var(ddof=1)) * (1 / len(first) + 1 / len(second)))
    gap = abs(first.mean() - second.mean())
    return bool(2 * stdtr(fewest - 1, -gap / error) < SUSPICIOUS if error else gap > 0)
