"""The two arms of a test, from the tally of all requests; and the checks on how they were made up."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, wording
from savings_kit.comparison.settings import choose_arms
from savings_kit.errors import InputError
from savings_kit.findings import Finding, with_cure
from savings_kit.stats.holdout import SUSPICIOUS, balance_p_value, is_lopsided, ratio_p_value
from savings_kit.stats.unpaired import RATED, REQUESTS, Moments
from savings_kit.streams.blank_costs import about_dear_blanks
from savings_kit.streams.spending import ArmCosts
from savings_kit.traffic.tally import TrafficTally

_NEARLY_EVEN = 0.045  # from a half. A split of 45 to 55 may be meant; one closer than that hardly is
_PERIODS = 10  # of about equal traffic, in checking that the split stayed the same
_LEAST_SHIFT = 0.05  # in the variant's share, between two of those


class ArmTotals(NamedTuple):
    name: str
    requests: int
    without_cost: int
    cost: float
    cost_of_blanks: float
    cost_squares: float
    passes: float
    cost_of_passes: float
    rated: int  # requests with a grade: all of them, unless outcomes cover only some
    cost_of_rated: float
    clusters: pa.Table | None
    blanks_by_model: float = 0

    def recorded_costs(self) -> ArmCosts:
        return ArmCosts(
            self.requests, self.without_cost, self.cost, self.cost_of_blanks, self.blanks_by_model
        )

    def with_blanks_filled(self, *, at_its_mean: bool) -> "ArmTotals":
        """With the unknown costs at zero, or at the mean of the others."""
        scale = self.requests / (self.requests - self.without_cost) if at_its_mean else 1
        clusters = self.clusters
        if clusters is not None:
            costs = pa.array(clusters["cost"].to_numpy() * scale)
            clusters = clusters.drop_columns("cost").append_column("cost", costs)
        return self._replace(
            without_cost=0,
            cost_of_blanks=0,
            blanks_by_model=0,
            cost=self.cost * scale,
            cost_squares=self.cost_squares * scale**2,
            cost_of_passes=self.cost_of_passes * scale,
            cost_of_rated=self.cost_of_rated * scale,
            clusters=clusters,
        )

    @property
    def rated_units(self) -> int:
        """The requests, or the clusters, that have any grade."""
        return (
            self.rated if self.clusters is None else int(np.count_nonzero(self.clusters["rated"].to_numpy()))
        )

    def moments(self) -> Moments:
        if self.clusters is not None:
            columns = [self.clusters[name].to_numpy() for name in ("requests", "cost", "passes", "rated")]
            return Moments.of(np.column_stack(columns))
        sums = [self.requests, self.cost, self.passes, self.rated]
        products = [
            sums,
            [self.cost, self.cost_squares, self.cost_of_passes, self.cost_of_rated],
            [self.passes, self.cost_of_passes, self.passes, self.passes],
            [self.rated, self.cost_of_rated, self.passes, self.rated],
        ]
        return Moments(self.requests, np.array(sums, float), np.array(products, float))


def two_arms(tally: TrafficTally, options: Mapping[str, Any]) -> tuple[list[ArmTotals], list[Finding]]:
    """The baseline and the variant, and a finding on any other arm."""
    arms = {}
    for name, *sums in tally.sums.rows(ArmTotals._fields[:-2]):
        clusters = tally.clusters[name].table() if name in tally.clusters else None
        arm = ArmTotals._make([name, *sums, clusters, 0])
        arms[name] = arm._replace(blanks_by_model=tally.models.of_blanks(name, arm.without_cost))
    if not arms:
        why = (
            f"All {tally.outside_window:,} are outside the date window."
            if tally.outside_window
            else "Check the source."
        )
        raise InputError(f"There are no requests to compare. {why}")
    chosen = choose_arms(pd.DataFrame({"arm": list(arms)}), options["baseline"], options["variant"])
    others = [arm for name, arm in arms.items() if name not in chosen]
    text = (
        f"Left out, as in neither arm: {wording.count(sum(arm.requests for arm in others), 'request')} of "
        f"{checks.listing(arm.name for arm in others)}."
    )
    return [arms[name] for name in chosen], [Finding("other_arms", text)] if others else []


def findings(arms: Sequence[ArmTotals], cluster: str | None, fraction: float | None) -> Iterator[Finding]:
    first, second = arms
    counts, noun = (first.requests, second.requests), "requests"
    if first.clusters is not None and second.clusters is not None:
        if shared := _shared_clusters(first.clusters, second.clusters):
            yield Finding(
                "clusters_in_both_arms",
                f"{shared:,} of the {len(first.clusters) + len(second.clusters) - shared:,} values of {cluster} have "
                "requests in both arms. If each was meant to stay in one arm, some were assigned wrongly.",
            )
        if clusters_keep_to_one_arm(arms):
            counts, noun = (len(first.clusters), len(second.clusters)), f"values of {cluster}"
    yield from _split(second.name, counts[1], sum(counts), noun, fraction)


def about_costs(arms: Sequence[ArmTotals]) -> Iterator[Finding]:
    for arm in arms:
        if arm.without_cost:
            text = f"{arm.name} has {wording.count(arm.without_cost, 'request')} with no cost."
            yield Finding("missing_cost", text + about_dear_blanks(arm.recorded_costs()))


def about_grades(arms: Sequence[ArmTotals]) -> Iterator[Finding]:
    """Who gives a rating may depend on how the request went, so unequal shares make the pass rates unlike."""
    if all(arm.rated == arm.requests for arm in arms):
        return
    if is_lopsided([_independent_ratings(arm) for arm in arms]):
        shares = ", and ".join(f"{arm.rated:,} of {arm.requests:,} in {arm.name}" for arm in arms)
        yield Finding(
            "recorded_unevenly",
            f"Requests have a grade more often in one arm: {shares}. The graded ones may then be of different kinds. "
            "Grade a random sample of both.",
        )


def _independent_ratings(arm: ArmTotals) -> tuple[float, float]:
    """Some users rate everything, so count only as many requests as would vary alike if they were unrelated."""
    share, moments = arm.rated / arm.requests, arm.moments()
    variance = share**2 * float(moments.relative_variance(RATED, REQUESTS)) / moments.units
    size = min(arm.requests, share * (1 - share) / variance) if variance and share < 1 else arm.requests
    return share * size, size


def _shared_clusters(first: pa.Table, second: pa.Table) -> int:
    return int(pc.is_in(first["name"], second["name"].combine_chunks()).to_numpy().sum())


def clusters_keep_to_one_arm(arms: Sequence[ArmTotals]) -> bool:
    """Whether most do, so that they are what was assigned."""
    first, second = (arm.clusters for arm in arms)
    if first is None or second is None:
        return False
    return 2 * _shared_clusters(first, second) < min(len(first), len(second))


def about_timing(arms: Sequence[ArmTotals], tally: TrafficTally) -> list[Finding]:
    """If the split changed during the test, whatever else changed over time reads as the variant's doing."""
    if not tally.hours:
        return []
    hours = tally.hours.table().to_pandas().pivot(index="hour", columns="name", values="requests")
    counts = hours.reindex(columns=[arm.name for arm in arms]).fillna(0).sort_index().to_numpy()
    before = counts.sum(axis=1).cumsum() - counts.sum(axis=1)
    periods = pd.DataFrame(counts).groupby(_PERIODS * before // counts.sum()).sum().to_numpy()
    periods = periods[periods.any(axis=1)]
    shares = periods[:, 1] / periods.sum(axis=1)
    # A cluster's requests come together, so count as many units as there are clusters of equal weight.
    units = min(moments.sums[0] / moments.products[0, 0] for moments in (arm.moments() for arm in arms))
    if np.ptp(shares) < _LEAST_SHIFT or balance_p_value((periods * units).tolist()) >= SUSPICIOUS:
        return []
    text = (
        f"The split changed during the test: {arms[1].name} got between {shares.min():.0%} and {shares.max():.0%} of "
        "the requests. The versions then met different days and hours, which can read as a saving. Use since and until "
        "to keep a stretch with one split."
    )
    return [Finding("sample_ratio_mismatch", text)]


def _split(variant: str, got: int, among: int, noun: str, fraction: float | None) -> Iterator[Finding]:
    seen = f"{wording.percent(got / among)} of the {noun} went to {variant}"
    say = "Give the share that was meant with fraction= or --fraction."
    if ratio_p_value(got, among, fraction or 0.5) >= SUSPICIOUS:
        return
    lost = "That is beyond chance: records may be lost, or wrongly assigned."
    if fraction is not None:
        yield Finding(
            "sample_ratio_mismatch", f"{seen}, where {wording.level(fraction)} were meant to. {lost}"
        )
    elif abs(got / among - 0.5) < _NEARLY_EVEN:
        yield with_cure("sample_ratio_mismatch", f"{seen}, where half were probably meant to. {lost}", say)
    else:
        yield with_cure(
            "split_not_checked",
            f"{seen}. If another share was meant, records may be lost, and the figures wrong.",
            say,
        )
