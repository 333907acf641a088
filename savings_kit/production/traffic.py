"""Compare two versions on live traffic."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri, stdtr

from savings_kit import checks, schema, wording
from savings_kit.answer import Answer, Blocker, Gate
from savings_kit.challenges import trials
from savings_kit.challenges.readings import Challenge, Sums
from savings_kit.challenges.trials import Shown, Statistic, Trial, doubts_from, try_all
from savings_kit.comparison.pair import choose_arms
from savings_kit.comparison.result import (
    TARGET_POWER,
    Arm,
    Change,
    Quartiles,
    Tokens,
    Verdict,
    VerdictWords,
    with_doubts,
)
from savings_kit.effect import Effect, Goal, Measure
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, accepting, doubts_among, with_cure
from savings_kit.option_declaration import lists_options, resolved
from savings_kit.options import TableOptions, TrafficOptions
from savings_kit.production import health
from savings_kit.production.health import (
    Feed,
    Lately,
    Trend,
    saving_in,
    saving_per_record,
    saving_per_success,
)
from savings_kit.production.policy import Basis, MoneyFigure
from savings_kit.production.records import (
    NO_HASHES,
    ArmCosts,
    EvidenceSums,
    Filled,
    ModelCosts,
    Reading,
    RecordCells,
    Spending,
    Tally,
    Users,
    about_dear_blanks,
    are_few,
    challenges_of,
    hashes_of,
    records_of,
    tally_all,
    user_columns,
)
from savings_kit.production.requests import cost_of_blanks, read_requests, reading_of_sums
from savings_kit.production.sums import ArmDays, ArmKey, DaySums, Groups, GroupSums, Window, hours_of
from savings_kit.results import UNDEFINED, Estimate, Gated, converted, estimate
from savings_kit.runs.grades import read_passed
from savings_kit.stats import unpaired
from savings_kit.stats.intervals import Floats, Interval, Ints
from savings_kit.stats.unpaired import (
    COST,
    MINIMUM_ARM,
    PASSES,
    RATED,
    REQUESTS,
    SUSPICIOUS,
    Changes,
    Moments,
    balance_p_value,
    is_lopsided,
    ratio_p_value,
)
from savings_kit.stats.verdict import NO_INTERVAL, NOTHING_SHOWN, Intervals, objections_to, reasons_among
from savings_kit.tables.cells import BLANK
from savings_kit.tables.column_words import names_a_group
from savings_kit.tables.money import read_amounts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def saved(
    arms: tuple[Arm, Arm],
    per_request: Estimate,
    *,
    has_enough: bool,
    is_concurrent: bool,
    confidence: float,
    currency: str,
) -> MoneyFigure:
    """What they would have cost at the baseline's cost for a request, less what they did.

    `per_request` is the relative change in that cost. What they did cost is known, so its interval gives this one's.
    """
    baseline, variant = arms
    if not is_concurrent:
        reason = "the versions did not run at the same time"
    elif not has_enough:
        reason = f"each version needs {MINIMUM_ARM} requests, or clusters of them"
    elif baseline.total_cost is None or variant.total_cost is None:
        reason = "some requests have no cost"
    else:
        spent = variant.total_cost
        amount = baseline.total_cost / baseline.runs * variant.runs - spent
        if per_request.low is None or per_request.high is None or per_request.low <= -1:
            return MoneyFigure(amount, Basis.ESTIMATED, reason="the costs give no range", currency=currency)
        low, high = (spent / (1 + change) - spent for change in (per_request.high, per_request.low))
        return MoneyFigure(amount, Basis.ESTIMATED, low, high, None, confidence, currency)
    return MoneyFigure(None, Basis.INSUFFICIENT, reason=reason, currency=currency)


def check_feed(tally: Tally, names: Sequence[str], options: Mapping[str, Any]) -> Feed:
    arms: dict[ArmKey, ArmDays] = {name: tally.by_day.arm([name]) for name in names}
    return health.check(tally, arms, Window.chosen(options), options["max_age"])


def over_time_lately(
    tally: Tally, names: Sequence[str], options: Mapping[str, Any], effect: Effect
) -> Lately | None:
    """It gives the money, and is a reversal by what decides: the cost of a success, where there are grades."""
    baseline, variant = (tally.by_day.arm([name]) for name in names)
    trend = Trend(
        baseline, variant, tally.by_day.span().within(Window.chosen(options)), None, options["confidence"]
    )
    deciding = saving_per_success if effect.per == "success" else saving_per_record
    saved = converted(effect.cost.change, lambda change: -change)
    return trend.lately(saving_in("cost"), saved, deciding)


def about_lately(recent: Lately | None, effect: Effect) -> list[Finding]:
    return recent.findings(f"a higher cost for each {effect.per}") if recent else []


@dataclass(frozen=True, repr=False, eq=False)
class TrafficComparison(Gated):
    """A baseline against a variant that got different requests, as `compare_traffic` returns it.

    Attributes:
        verdict: The answer, by the rule of `compare`. "too_few_cases" here means that an arm has under 30 clusters,
            or requests. `runs_needed` is a rough number of requests, in both arms together, that would settle it.
        baseline, variant: Each arm's figures, in which a run is a request. Tokens and quartiles are undefined.
        change: The differences between them, with intervals. Tokens, scores and times are undefined.
        cluster: The column by which requests were assigned, or None if each was assigned by itself.
        clusters: How many clusters the baseline and the variant have, or None.
        findings: What else a reader should know. docs/findings.md lists the codes.
        grading: "pass", or "none" for requests with no grade. Cost per request then decides.
        currency: The sign that amounts are printed with.
        method, method_version: Which rule gave the figures.
        margin, confidence, sequential, fraction, since, until: The options, as they were resolved.
        spent: The money in the records, of both arms: the sum of the costs that are known. It is None if none is.
        saved: What the variant's requests saved so far: what they would have cost at the baseline's cost for a
            request, less what they did cost. A loss is negative. It takes no account of quality.
    """

    _FORMAT = ("savings-kit/traffic", 1)

    verdict: Verdict
    baseline: Arm
    variant: Arm
    change: Change
    cluster: str | None
    clusters: tuple[int, int] | None
    findings: tuple[Finding, ...]
    grading: str
    currency: str
    method: str
    method_version: int
    margin: float
    confidence: float
    sequential: bool
    fraction: float | None
    since: str | None
    until: str | None
    spent: float | None
    saved: MoneyFigure
    _: KW_ONLY
    effect: Effect
    goal: Goal
    trials: tuple[Trial, ...]
    days: Window  # that the requests span
    feed: Feed
    lately: Lately | None
    unrated: int  # requests that the outcomes do not grade
    spending: Spending

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def challenges(self) -> pd.DataFrame:
        """The other readings of the data that were tried, as `Comparison.challenges` lists them."""
        return trials.as_table(self.trials)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        return super().to_dict() | {"challenges": trials.as_rows(self.trials)}

    def gate(
        self, *, goal: Literal["saving", "no_worse"] | None = None, cost_margin: float | None = None
    ) -> Gate:
        """Whether the change meets a goal, as `Comparison.gate` says it.

        Args:
            goal: "saving" or "no_worse". Default: the goal that `compare_traffic` was given, or else "saving".
            cost_margin: The largest rise in cost that counts as no worse. Default: as given there, or else 0.05.

        Returns:
            "yes", "no" or "open".
        """
        return self.answer_to(self.goal.unless_given(goal, cost_margin)).gate

    def plot(self, *, ax: "Axes | None" = None) -> "Figure | Axes":
        """Plot the changes in cost and in the pass rate, with their intervals and the margin.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    @property
    def answer(self) -> Answer:
        return self.answer_to(self.goal)

    def answer_to(self, goal: Goal) -> Answer:
        never_passed = "no_successes" in self.verdict.reasons
        return self.effect.answer(goal, {Blocker.DOUBT: self.doubts, Blocker.NO_SUCCESSES: never_passed})

    def _window(self) -> Mapping[str, str | None]:
        return self.days.unless_chosen(self.since, self.until)


MOST_ARMS = 100
NO_GRADE = (
    " For requests with no grade, give ungraded=True or --ungraded. If a sample was graded, give that with "
    "outcomes= or --outcomes."
)


@dataclass
class TrafficTally(Tally):
    """`sums` are by arm. `clusters` has each arm's sums by cluster, where a cluster was named, and `hours` counts
    each arm's requests by the hour."""

    clusters: dict[str, GroupSums] = field(default_factory=dict)
    hours: GroupSums = field(default_factory=GroupSums)

    def add(self, other: Self) -> None:
        super().add(other)
        self.hours.add(other.hours)
        for arm, sums in other.clusters.items():
            self.clusters.setdefault(arm, GroupSums()).add(sums)


@dataclass(frozen=True)
class TrafficCounting:
    reading: Reading
    window: Window
    is_graded: bool
    allows_unrated: bool = False

    def empty(self) -> TrafficTally:
        return TrafficTally()

    def tally(self, cells: RecordCells, so_far: TrafficTally) -> tuple[TrafficTally, Ints]:
        cells.require(["arm", "cost"])
        cells.require(["passed"] if self.is_graded else [], NO_GRADE)
        hashes = hashes_of(cells.filled_text("run_id")) if "run_id" in cells else NO_HASHES
        result = TrafficTally(findings=set(cells.findings()))
        times = cells.times() if self.window else cells.times_if_at_hand()
        if self.window and times is not None:
            inside = self.window.holds(times)
            result.outside_window, times = int((~inside).sum()), times[inside]
            cells.keep_rows(inside)
        if len(cells):
            result.date(times, len(cells), has_column="time" in cells)
            self._sum(cells, times, result)
            if times is not None and (dated := np.asarray(times.notna())).any():
                groups = Groups(cells.names("arm").filter(dated), hour=hours_of(times[dated]))
                result.hours = groups.with_sums({"requests": groups.rows})
        return result, np.sort(hashes)

    def _sum(self, cells: RecordCells, times: pd.DatetimeIndex | None, result: TrafficTally) -> None:
        arms, cost, grades = cells.names("arm"), read_amounts(cells, "cost"), self._grades(cells)
        passed, rated = np.nan_to_num(grades), (~np.isnan(grades)).astype(int)
        names = arms.unique().to_pylist()
        if len(names) > MOST_ARMS:
            raise InputError(
                f"{cells.table.source}, column {cells.heading('arm')!r}: it must hold the short names of at most "
                f'{MOST_ARMS} arms. Name the right column with columns={{"arm": "NAME"}} or --column arm=NAME.'
            )
        result.currencies = cells.currencies()
        groups, known = Groups(arms), np.nan_to_num(cost)
        result.sums = groups.with_sums(
            {
                "requests": groups.rows,
                "without_cost": groups.count(np.isnan(cost)),
                "cost": groups.sum(known),
                "cost_of_blanks": groups.sum(cost_of_blanks(cells, cost)),
                "cost_squares": groups.sum(known**2),
                "passes": groups.sum(passed),
                "cost_of_passes": groups.sum(known * passed),
                "rated": groups.sum(rated),
                "cost_of_rated": groups.sum(known * rated),
            }
        )
        quality = grades if self.is_graded else None
        result.by_day = DaySums.of(arms, times, {"cost": cost, "passed": grades})
        records = records_of(cells, arm=arms.indices.to_numpy(), cost=cost, quality=quality)
        result.evidence = EvidenceSums.of(groups, records, {})
        result.users, result.models = Users.of(cells, names_a_group, arms), ModelCosts.of(cells, cost, arms)
        if not self.is_graded and "passed" in cells:
            text = f"{cells.heading('passed')!r} was not read, since the requests were said to be ungraded."
            result.findings.add(Finding("columns_not_read", text))
        if "cluster" not in cells:
            return
        clusters = cells.filled_text("cluster")
        for name in set(names):
            rows = np.flatnonzero((arms.dictionary.to_numpy(zero_copy_only=False) == name)[arms.indices])
            groups = Groups(clusters.take(rows).dictionary_encode())
            result.clusters[name] = groups.with_sums(
                {
                    "requests": groups.rows,
                    "cost": groups.sum(known[rows]),
                    "passes": groups.sum(passed[rows]),
                    "rated": groups.sum(rated[rows]),
                }
            )

    def _grades(self, cells: RecordCells) -> Floats:
        """NaN for a request that nobody rated."""
        if not self.is_graded:
            return np.zeros(len(cells))
        passed = read_passed(cells)
        if self.allows_unrated:
            return np.where(passed == BLANK, np.nan, passed)
        problem = (
            f"is no grade, and an unknown outcome is no failure. Fill it in, or remove the request.{NO_GRADE}"
        )
        cells.refuse("passed", passed == BLANK, problem)
        return passed.astype(float)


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


def arms_findings(
    arms: Sequence[ArmTotals], cluster: str | None, fraction: float | None
) -> Iterator[Finding]:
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


def challenges_trials(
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


_NO_TOKENS = Tokens(UNDEFINED, UNDEFINED, UNDEFINED, UNDEFINED)
_MOST_GROWTH = 100  # times the requests so far, beyond which no number is advised


class TrafficFigures:
    """The baseline is first, in every pair."""

    def __init__(self, totals: Sequence[ArmTotals], options: Mapping[str, Any]) -> None:
        self._totals, self._options = totals, options
        self._is_graded = not options["ungraded"]
        before, after = (arm.moments() for arm in totals)
        for arm, moments in zip(totals, (before, after), strict=True):
            if arm.without_cost:
                moments.sums[COST] = np.nan
        self.units = before.units, after.units
        self._reach = unpaired.quantile(
            before, after, options["confidence"], sequential=options["sequential"]
        )
        self._per_request = unpaired.cost_changes(before, after, REQUESTS, self._reach)
        self._per_success = unpaired.cost_changes(before, after, PASSES, self._reach)
        self._quality = Changes(NO_INTERVAL, NO_INTERVAL, NO_INTERVAL)
        if self._is_graded:
            self._quality = unpaired.pass_rate_changes(
                before,
                after,
                options["confidence"],
                sequential=options["sequential"],
                clustered=totals[0].clusters is not None,
            )
        self._cost = self._per_success if self._is_graded else self._per_request
        relative = self._cost.relative or NO_INTERVAL
        self.intervals = Intervals(
            self._quality.change,
            relative
            if np.isfinite(relative.value)
            else self._cost.change,  # the latter, if the baseline is free
            relative,
            options["margin"],
            min(arm.rated_units for arm in totals) >= MINIMUM_ARM,
            np.array(not totals[1].passes and totals[0].passes > 0),
        )

    @cached_property
    def effect(self) -> Effect:
        cost = _measure(self._cost)
        return Effect(
            per="success" if self._is_graded else "request",
            is_graded=self._is_graded,
            is_cost_known=cost.change.value is not None,
            cost=cost,
            quality=_measure(self._quality),
            per_run=_measure(self._per_request).relative,
            intervals=self.intervals,
            at_least=self._at_least(),
        )

    def _at_least(self) -> Intervals:
        """A cost is never below zero, so the costs that are known bound the variant's from below."""
        before, after = self._totals
        if not (before.without_cost or after.without_cost):
            return NOTHING_SHOWN
        if before.requests - before.without_cost < MINIMUM_ARM or before.recorded_costs().has_dear_blanks:
            return NOTHING_SHOWN
        known = [before.with_blanks_filled(at_its_mean=True), after.with_blanks_filled(at_its_mean=False)]
        return replace(TrafficFigures(known, self._options).intervals, quality=NO_INTERVAL)

    def arms(self) -> list[Arm]:
        return [
            Arm(
                totals.name,
                totals.requests,
                round(totals.passes) if self._is_graded else None,
                None if totals.without_cost else totals.cost,
                estimate(*pass_rate),
                estimate(*cost),
                _NO_TOKENS,
                Quartiles(None, None, None),
            )
            for totals, pass_rate, cost in zip(
                self._totals, self._quality[:2], self._per_success[:2], strict=True
            )
        ]

    def change(self) -> Change:
        per_success = _measure(self._per_success)
        return Change(
            self.effect.quality.change,
            per_success.change,
            per_success.relative,
            self.effect.per_run,
            _NO_TOKENS,
        )

    def verdict(self, currency: str) -> Verdict:
        intervals = self.intervals
        objections = objections_to(
            intervals.quality,
            intervals.cost,
            intervals.margin,
            has_enough_cases=intervals.has_enough_cases,
            is_graded=self._is_graded,
            an_arm_never_passed=np.array(self._is_graded and not all(arm.passes for arm in self._totals)),
            a_cost_is_unknown=np.array(any(arm.without_cost for arm in self._totals)),
            needs_more="runs",
        )
        units = "requests" if self._totals[0].clusters is None else "clusters"
        if any(arm.rated < arm.requests for arm in self._totals):
            units += " with a grade"
        before, after = self.arms()
        words = VerdictWords(
            (before, after),
            self.effect,
            grading="pass" if self._is_graded else "none",
            margin=intervals.margin,
            confidence=self._options["confidence"],
            currency=currency,
            noun="request",
            scope=f"{before.runs + after.runs:,} requests of live traffic",
            too_few=f"an arm has under {MINIMUM_ARM} {units}",
        )
        return words.verdict(reasons_among(objections), runs=self._requests_needed())

    def _requests_needed(self) -> int | None:
        """If the changes are what they seem, and errors shrink with the root of the traffic."""
        cost, quality = self.effect.cost_is, self.effect.quality_is
        if not self.effect.has_enough:
            return None
        if "unproven" not in (cost, quality) or cost in ("higher", "unknown") or quality == "worse":
            return None
        gaps = []  # how far an estimate lies inside its line, and how far its interval reaches towards that
        if cost == "unproven" and self._options["goal"] == "saving":
            gaps.append((-self.intervals.cost.value, self.intervals.cost.high - self.intervals.cost.value))
        elif cost == "unproven":
            value, _, high = self.intervals.relative_cost
            gaps.append((self._options["cost_margin"] - value, high - value))
        if quality == "unproven":
            value, low, _ = self.intervals.quality
            gaps.append((value + self.intervals.margin, value - low))
        if not all(room > 0 for room, _ in gaps):
            return None
        growth = max(reach / room for room, reach in gaps) ** 2 * (1 + ndtri(TARGET_POWER) / self._reach) ** 2
        return (
            math.ceil(growth * sum(arm.requests for arm in self._totals))
            if 1 < growth <= _MOST_GROWTH
            else None
        )


def _measure(changes: Changes) -> Measure:
    return Measure(*map(_estimate, changes))


def _estimate(interval: Interval | None) -> Estimate:
    return UNDEFINED if interval is None else estimate(*interval)


def tally_traffic(source: Any, counting: TrafficCounting, given: Mapping[str, Any]) -> TrafficTally:
    has_outcomes = given["outcomes"] is not None
    if given["request"] is None and not has_outcomes:
        return tally_all(source, counting)
    if has_outcomes and not counting.is_graded:
        raise ConfigurationError("Give either outcomes or ungraded.")
    read_rows = partial(_rows, needs_grades=counting.is_graded and not has_outcomes)
    requests = read_requests(source, counting.reading, given, read_rows, needs_times=bool(counting.window))
    if not has_outcomes:
        requests.refuse_blank("passed", f"An unknown outcome is no failure.{NO_GRADE}")
    frame = requests.table.drop_columns(["request", "rows"]).to_pandas()
    of_sums = replace(counting, reading=reading_of_sums(schema.TRAFFIC), allows_unrated=has_outcomes)
    return requests.tallied(frame, of_sums)


def _rows(cells: RecordCells, *, needs_grades: bool) -> tuple[dict[str, Any], list[Finding]]:
    cells.require(["arm", "cost"])
    rows, quality = {"arm": cells.text("arm"), "cost": read_amounts(cells, "cost")}, None
    if needs_grades:
        cells.require(["passed"], NO_GRADE)
        passed = read_passed(cells)
        rows["passed"] = quality = np.where(passed == BLANK, np.nan, passed)
    records = records_of(cells, arm=cells.distinct("arm")[1], cost=rows["cost"], quality=quality)
    rows |= {rival.column: values for rival, values in records.rivals.items()}
    return user_columns(cells, names_a_group) | rows, cells.findings()


METHOD, METHOD_VERSION = "unpaired", 1


@lists_options(TrafficOptions)
def compare_traffic(requests: Any, **given: Any) -> TrafficComparison:
    """Say whether a variant costs less for each success, in an A/B test whose arms got different requests.

    `compare` needs both arms to have run the same cases. Here each request, or each cluster of requests such as a
    user's, went to one arm at random. Each arm needs 30 of them.

    Args:
        requests: One record for each request, with its `arm`, its `cost` and whether it `passed`. A `request_id` is
            checked for repeats, and a `time` serves date windows. Give a DataFrame, a Dask DataFrame or a list of
            dictionaries; or files, folders and patterns, which are read a piece at a time. With `request`, a
            record is one call, and the source may be anything that `read_calls` reads.
        **given: Those of `TrafficOptions`.

    Returns:
        A `TrafficComparison`, whose `verdict`, `change` and `gate` are those of a `Comparison`.

    Raises:
        InputError: A file cannot be read, a column or a value is missing, or there are no requests.
        ConfigurationError: An option is not valid, it is not clear which arms to compare, or a request is counted
            twice.

    Examples:
        >>> import savings_kit as sk
        >>> requests = sk.example("traffic")  # simulated
        >>> result = sk.compare_traffic(requests, baseline="current", variant="routed", cluster="user_id")
        >>> result.verdict.reason, round(result.change.relative_cost_per_success.value, 2)
        ('measured_saving', -0.29)
    """
    options = TrafficOptions(given)
    given = resolved(TrafficOptions, options)
    table_options = TableOptions.among(given)
    columns = {"cluster": None, **table_options.get("columns", {})}
    if given["cluster"] is not None:
        columns["cluster"] = str(given["cluster"])
    reading, cluster = Reading(schema.TRAFFIC, table_options.replace(columns=columns)), columns["cluster"]
    dates = Window.chosen(given)
    tally = tally_traffic(requests, TrafficCounting(reading, dates, is_graded=not given["ungraded"]), given)
    recorded, about_others = two_arms(tally, given)
    totals, filled = with_few_blanks_filled(recorded, tally.evidence)
    figures = TrafficFigures(totals, given)
    has_enough = figures.effect.has_enough
    trials = challenges_trials(totals, tally.evidence, figures.effect, cluster, filled) if has_enough else ()
    names = [arm.name for arm in totals]
    feed = check_feed(tally, names, given)
    lately = over_time_lately(tally, names, given, figures.effect) if has_enough else None
    findings = [
        *feed.findings,
        *about_lately(lately, figures.effect),
        *doubts_from(trials),
        *arms_findings(totals, cluster, given["fraction"]),
        *about_costs(totals),
        *about_grades(totals),
        *(about_timing(totals, tally) if feed.is_concurrent else ()),
        *tally.users.findings(has_clusters=cluster is not None),
        *([filled.finding("request")] if filled else ()),
        *about_others,
        *tally.about_dates("request"),
        *tally.ordered_findings(),
    ]
    baseline, variant = figures.arms()
    every = accepting(findings, given["accept"] or ())
    spending = Spending.of([arm.recorded_costs() for arm in recorded], sum(arm.cost for arm in totals))
    return TrafficComparison(
        verdict=with_doubts(figures.verdict(tally.currency()), doubts_among(every)),
        baseline=baseline,
        variant=variant,
        change=figures.change(),
        cluster=cluster,
        clusters=figures.units if cluster else None,
        findings=every,
        grading="none" if given["ungraded"] else "pass",
        currency=tally.currency(),
        method=METHOD,
        method_version=METHOD_VERSION,
        **{name: given[name] for name in ("margin", "confidence", "sequential", "fraction")},
        **dates.as_text(),
        spent=spending.spent,
        saved=saved(
            (baseline, variant),
            figures.effect.per_run,
            has_enough=has_enough,
            is_concurrent=feed.is_concurrent,
            confidence=given["confidence"],
            currency=tally.currency(),
        ),
        effect=figures.effect,
        goal=Goal(given["goal"], given["cost_margin"]),
        trials=trials,
        days=tally.span(dates),
        feed=feed,
        lately=lately,
        unrated=sum(arm.requests - arm.rated for arm in totals),
        spending=spending,
    )
