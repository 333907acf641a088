"""What shaping saved, overall and by tenant."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, astuple, dataclass, field, fields, replace
from datetime import date
from functools import partial
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from savings_kit import checks, schema, wording
from savings_kit.answer import Answer, Blocker
from savings_kit.challenges import readings
from savings_kit.challenges.readings import (
    OUTPUT,
    USUAL_PRICES,
    Challenge,
    Evidence,
    Key,
    Kind,
    Sums,
    if_that_is_the_cost,
    rivals_among,
)
from savings_kit.challenges.trials import Shown, Statistic, Trial, as_rows, as_table, doubts_from, try_all
from savings_kit.effect import Effect, Goal, Measure
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, accepting, doubts_among, with_cure
from savings_kit.option_declaration import lists_options, resolved
from savings_kit.options import AccountOptions, TableOptions
from savings_kit.prices.apply import refuse_other_currency
from savings_kit.production import holdout_sums
from savings_kit.production.health import Feed, Lately
from savings_kit.production.holdout_sums import (
    Arms,
    Totals,
    UsageCounting,
    check_feed,
    chosen_prices,
    misassigned,
    pooled,
    strata,
    tally_usage,
    with_few_blanks_filled,
)
from savings_kit.production.policy import Basis, Figure, HoldoutPolicy, Money, MoneyFigure, ShapedRun, Sizing
from savings_kit.production.records import (
    CostSizes,
    Filled,
    Reading,
    Spending,
    about_dear_blanks,
    are_few,
    challenges_of,
    challenges_of_outcomes,
)
from savings_kit.production.sums import Window, start_of
from savings_kit.results import (
    NOT_IN_JSON,
    UNDEFINED,
    Estimate,
    Gated,
    HoldsMappings,
    converted,
    estimate,
    plain,
    window_of,
)
from savings_kit.schema import TOKEN_KINDS
from savings_kit.stats import unpaired
from savings_kit.stats.intervals import Floats, Interval, newcombe, wilson
from savings_kit.stats.unpaired import (
    METHODS,
    MINIMUM_ARM,
    STANDARD,
    SUSPICIOUS,
    Bounds,
    HoldoutMethod,
    Sample,
    as_observed,
    by_prompt_size,
    for_costs,
    is_lopsided,
)
from savings_kit.stats.verdict import NO_INTERVAL, Intervals
from savings_kit.tables.open import is_stream

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Plot

NO_CONTROL = "no control exists, since the policy holds nothing out"
_POWER = 0.8


@dataclass(frozen=True)
class Estimator:
    """Where a figure takes `arms` and `tenants`, the first is the sum of the second."""

    fraction: float
    method: HoldoutMethod
    sequential: bool
    confidence: float
    currency: str = "$"

    def input(self, arms: Arms) -> Figure:
        before = arms.shaped.input + arms.holdout.input
        return Figure(arms.shaped.saved, Basis.MEASURED, share=arms.shaped.saved / before if before else None)

    def output(self, arms: Arms, tenants: Sequence[Arms]) -> Figure:
        if self.fraction == 0:
            return Figure(0, Basis.ESTIMATED, reason=NO_CONTROL)
        if arms.smaller < MINIMUM_ARM:
            return Figure(None, Basis.INSUFFICIENT, reason=_too_few(arms))
        (value, low, high), reason = self._saved(self.method, Totals.outputs, arms, tenants)
        unshaped = arms.shaped.output + arms.holdout.output + value
        share = value / unshaped if unshaped > 0 else None
        return Figure(value, Basis.ESTIMATED, low, high, reason, self.confidence, share)

    def bill(self, arms: Arms, tenants: Sequence[Arms]) -> MoneyFigure | None:
        """The method only says whether tenants are taken apart. Bins would make the interval cover too seldom."""
        unknown = arms.shaped.without_cost + arms.holdout.without_cost
        if unknown == arms.runs:
            return None
        if unknown:
            reason = f"{unknown:,} of the {arms.runs:,} runs {'has' if unknown == 1 else 'have'} no cost"
        elif self.fraction == 0 or arms.smaller < MINIMUM_ARM:
            reason = _too_few(arms) if self.fraction else NO_CONTROL
        else:
            method = self.method._replace(contrast=as_observed, interval=for_costs)
            (value, low, high), left_out = self._saved(method, Totals.costs, arms, tenants)
            return MoneyFigure(value, Basis.ESTIMATED, low, high, left_out, self.confidence, self.currency)
        return MoneyFigure(None, Basis.INSUFFICIENT, reason=reason, currency=self.currency)

    def least_loss(self, arms: Arms, tenants: Sequence[Arms]) -> MoneyFigure | None:
        """Where costs are unknown, and those that are known already show a loss. A cost is never below zero."""
        if not arms.lacks_costs or arms.holdout.recorded_costs().has_dear_blanks:
            return None
        bill = self.bill(arms.least_costs(), [each.least_costs() for each in tenants])
        return bill if bill and (bill.high or 0) < 0 else None

    def _saved(
        self,
        method: HoldoutMethod,
        quantity: Callable[[Totals], Sample],
        arms: Arms,
        tenants: Sequence[Arms],
    ) -> tuple[Bounds, str | None]:
        """With what it leaves out, if anything."""
        groups, uncontrolled = strata(tenants) if method.compares_within_tenants else ([arms], 0)
        samples = ((quantity(shaped), quantity(holdout)) for shaped, holdout in groups)
        bounds = method.estimate(samples, self._boundary(arms.smaller))
        if not uncontrolled:
            return bounds, None
        return (
            bounds,
            f"leaves out {wording.count(uncontrolled, 'shaped run')} of small tenants with no control",
        )

    def _boundary(self, runs: float) -> float:
        return unpaired.boundary(self.confidence, runs if self.sequential else None)

    def pass_rate(self, arms: Arms) -> Estimate | None:
        """Shaped less held out, by Newcombe's interval, of the runs that have a grade."""
        graded = [arm.graded for arm in arms]
        if not all(graded):
            return UNDEFINED if any(graded) else None
        confidence = min(2 * float(ndtr(self._boundary(min(graded)))) - 1, 1 - 1e-12)
        return estimate(*newcombe(*(wilson(arm.passes, arm.graded, confidence) for arm in arms)))

    def forgone(self, arms: Arms) -> Figure:
        if not arms.holdout.runs:
            return Figure(0, Basis.MEASURED)
        if arms.shaped.runs < MINIMUM_ARM:
            return Figure(None, Basis.INSUFFICIENT, reason=f"fewer than {MINIMUM_ARM} shaped runs")
        z = unpaired.boundary(self.confidence)
        value, low, high = unpaired.forgone(arms.shaped.savings(), arms.holdout.savings(), z)
        return Figure(value, Basis.ESTIMATED, low, high, confidence=self.confidence)

    def sizing(self, arms: Arms, fall: float) -> Sizing | None:
        larger = max(arms, key=lambda arm: (arm.runs, arm.output))
        if larger.runs < MINIMUM_ARM or not larger.output:
            return None
        outputs = larger.outputs()
        variation = self.method.contrast(outputs, outputs).variation
        needed = unpaired.effective_runs(variation, fall, self.confidence, _POWER, sequential=self.sequential)
        share, runs = min(self.fraction, 1 - self.fraction), arms.runs
        traffic = math.ceil(max(needed / (share * (1 - share)), MINIMUM_ARM / share)) if share else None
        room = 0.25 - needed / runs
        fraction = (
            max(0.5 - math.sqrt(room), MINIMUM_ARM / runs) if room >= 0 and runs >= 2 * MINIMUM_ARM else None
        )
        return Sizing(fall, _POWER, traffic, fraction)

    def at_list_prices(
        self, input: Figure, output: Figure, forgone: Figure, rates: Mapping[str, float]
    ) -> Money:
        def priced(figure: Figure, kind: str, plus: float = 0.0) -> MoneyFigure:
            value, low, high = (
                None if part is None else plus + part * rates[kind] / 1e6
                for part in (figure.tokens, figure.low, figure.high)
            )
            # The tokens may be measured. What they would have been billed, with the cache, is not.
            basis = Basis.ESTIMATED if figure.basis == Basis.MEASURED else figure.basis
            return MoneyFigure(value, basis, low, high, figure.reason, figure.confidence, self.currency)

        on_input = priced(input, "input")
        total = priced(output, "output", plus=on_input.amount or 0.0)
        return Money(
            rates["input"],
            rates["output"],
            on_input,
            priced(output, "output"),
            total,
            priced(forgone, "input"),
        )


def _too_few(arms: Arms) -> str:
    return f"{arms.shaped.runs:,} shaped and {arms.holdout.runs:,} held-out runs, where each arm needs {MINIMUM_ARM}"


def saved(figures: Mapping[str, Any]) -> Estimate:
    """What decides: the bill, where the records have it; or else input and output together."""
    bill, money, output = figures["bill"], figures["money"], figures["output"]
    if bill is not None:
        return Estimate(bill.amount, bill.low, bill.high)
    if output.low is None or output.high is None:
        return UNDEFINED
    if money:
        return Estimate(money.total.amount, money.total.low, money.total.high)
    return Estimate(*(figures["input"].tokens + part for part in (output.tokens, output.low, output.high)))


def effect_of(
    figures: Mapping[str, Any], arms: Arms, least_loss: MoneyFigure | None, margin: float
) -> Effect:
    """The held-out runs are the baseline."""

    def intervals(saving: Estimate, quality: Estimate) -> Intervals:
        value, low, high = np.array(astuple(saving), float)
        change = Interval(*np.array(astuple(quality), float))
        return Intervals(change, Interval(-value, -high, -low), NO_INTERVAL, margin, True, np.array(False))

    quality = figures["pass_rate"]
    loss = Estimate(least_loss.amount, least_loss.low, least_loss.high) if least_loss else UNDEFINED
    return Effect(
        per="run",
        is_graded=quality is not None,
        is_cost_known=not arms.lacks_costs,
        quality=Measure(change=quality or UNDEFINED),
        intervals=intervals(saved(figures), quality or UNDEFINED),
        at_least=intervals(loss, UNDEFINED),
    )


_MOST_NAMED = 5


def about_arms(
    estimator: Estimator, arms: Arms, tenants: Sequence[Arms], checked: int, misassigned: int
) -> Iterator[Finding]:
    if unpaired.ratio_p_value(arms.holdout.runs, arms.runs, estimator.fraction) < SUSPICIOUS:
        yield Finding(
            "sample_ratio_mismatch",
            f"{wording.percent(arms.holdout.runs / arms.runs)} of the runs are held out, where the policy holds "
            f"out {wording.level(estimator.fraction)}. That is beyond chance: runs may be lost or misassigned.",
        )
    if len(tenants) > 1 and (
        unpaired.balance_p_value([(each.shaped.runs, each.holdout.runs) for each in tenants]) < SUSPICIOUS
        or _mix_decides(arms, tenants, estimator.confidence)
    ):
        text = "The holdout's mix of tenants is not that of the shaped runs."
        if estimator.method.compares_within_tenants:
            yield Finding("tenant_imbalance", f"{text} The robust method allows for that.")
        else:
            yield with_cure("tenant_imbalance", f"{text} That can read as a saving.", 'Use method="robust".')
    if misassigned:
        yield Finding(
            "assignment_mismatch",
            f"{misassigned:,} of the {checked:,} runs checked are not in the arm that the policy gives them. "
            "Check the fraction and the salt; arms that were not drawn at random bias the estimate. If the policy was "
            "asked about whole conversations, name their column as the cluster.",
        )
    if shortened := arms.holdout.shortened:
        yield Finding(
            "holdout_was_shaped",
            f"The prompt was shortened in {wording.count(shortened, 'held-out run')}, so the "
            "control is not clean. Bypass shaping for those runs.",
        )


def about_records(arms: Arms) -> Iterator[Finding]:
    """A gap in the records that falls on one arm more than on the other reads as a difference between them."""
    shaped, holdout = arms

    def by_arm(counts: Sequence[int]) -> str:
        return f"{counts[0]:,} of {shaped.runs:,} shaped, and {counts[1]:,} of {holdout.runs:,} held out"

    for name, arm in (("shaped", shaped), ("held-out", holdout)):
        if dear := about_dear_blanks(arm.recorded_costs()):
            yield Finding(
                "missing_cost",
                f"There is no cost for {wording.count(arm.without_cost, f'{name} run')}.{dear}",
            )
    if (shaped.priced or holdout.priced) and is_lopsided([(arm.priced, arm.runs) for arm in arms]):
        yield Finding(
            "recorded_unevenly",
            f"Costs were computed from prices more often in one arm: {by_arm([shaped.priced, holdout.priced])}. Any "
            "gap between those prices and the billed ones then reads as a change. Record every cost, or none.",
        )
    if (shaped.graded or holdout.graded) and is_lopsided([(arm.graded, arm.runs) for arm in arms]):
        yield Finding(
            "recorded_unevenly",
            f"Runs lack a grade more often in one arm: {by_arm([arm.runs - arm.graded for arm in arms])}. If those "
            "failed, its pass rate is too high. Grade them.",
        )


def _mix_decides(arms: Arms, tenants: Sequence[Arms], confidence: float) -> bool:
    """Whether the standard figure excludes zero, and most of it goes once tenants are taken apart."""
    if arms.smaller < MINIMUM_ARM:
        return False
    whole = unpaired.STANDARD.estimate(
        [(arms.shaped.outputs(), arms.holdout.outputs())], unpaired.boundary(confidence)
    )
    apart = sum(
        holdout.output * shaped.runs / holdout.runs - shaped.output for shaped, holdout in strata(tenants)[0]
    )
    return whole.low * whole.high > 0 and apart / whole.value < 0.5


def other_spellings(names: Iterable[str]) -> dict[str, list[str]]:
    """For each tenant whose name another has too, but for its letter case: all those names."""
    alike = defaultdict(list)
    for name in sorted(names):
        alike[name.strip().casefold()].append(name)
    return {name: group for group in alike.values() if len(group) > 1 for name in group}


def about_spellings(groups: Iterable[Sequence[str]]) -> list[Finding]:
    named = list(dict.fromkeys(" and ".join(checks.listing([name]) for name in group) for group in groups))
    if not named:
        return []
    more = f"; and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
    text = (
        f"Some tenants' names differ only in letter case or spaces, and are counted apart: "
        f"{'; '.join(named[:_MOST_NAMED])}{more}. If they are one tenant, spell them alike."
    )
    return [Finding("tenant_spellings", text)]


_NAMES = ("the holdout", "shaping")


def trials(
    arms: Arms,
    figures: dict[str, Any],
    evidence: Evidence,
    rates: Mapping[str, float] | None,
    filled: Filled | None,
) -> tuple[Trial, ...]:
    """`rates` are the user's prices for a million tokens."""
    has_tokens_alone = figures["bill"] is None and not rates
    if arms.smaller < MINIMUM_ARM or not (
        evidence or filled or arms.shaped.cache_known_input or has_tokens_alone
    ):
        return ()
    pair = arms.holdout, arms.shaped
    own = {name: _of(pair, name) for name in ("runs", "cost", "passes", "graded")}
    if figures["bill"] is not None:
        challenges = [*challenges_of(own, evidence, _NAMES), *_cache(own, pair, rates)]
        challenges += filled.challenges(own) if filled else ()
    else:  # tokens stand in for the cost, as they do in the answer
        input, output = (rates["input"] / 1e6, rates["output"] / 1e6) if rates else (1, 1)
        own["cost"] = input * (_of(pair, "input") - _of(pair, "saved")) + output * _of(pair, "output")
        if Key("lost_runs") in evidence:
            lost = input * evidence[Key("lost_sent")] + output * evidence[Key("lost_written")]
            evidence = {**evidence, Key("lost_cost"): lost}
        challenges = [*_unread_costs(own, evidence), *challenges_of_outcomes(own, evidence, _NAMES)]
        challenges += _usual_prices(own, arms.shaped, figures) if has_tokens_alone else ()
    cost = Statistic(converted(saved(figures), partial(_change, spent=float(own["cost"][1]))))
    return try_all(Shown(_NAMES, own, cost, figures["pass_rate"] or UNDEFINED), challenges)


def filled_in(recorded: Arms, sizes: CostSizes, tenants: Iterable[str]) -> Filled | None:
    costs = [recorded.holdout.recorded_costs(), recorded.shaped.recorded_costs()]
    if not are_few(costs):
        return None
    return Filled(_NAMES, costs, sizes.high((tenant, 0) for tenant in tenants))


def _of(pair: tuple[Totals, Totals], name: str) -> Floats:
    return np.array([getattr(arm, name) for arm in pair], float)


def _change(amount: float, spent: float) -> float:
    """What the shaped runs spent, against what they would have without saving this amount."""
    return spent / (spent + amount) - 1 if spent + amount > 0 else math.inf


def _usual_prices(own: Sums, shaped: Totals, figures: dict[str, Any]) -> Iterator[Challenge]:
    """A saving in tokens must still be shown once output has its usual weight."""
    saving, weight = saved(figures), float(USUAL_PRICES[0, OUTPUT])
    if saving.value is None or saving.low is None or saving.low <= 0:
        return
    least = figures["input"].tokens + weight * figures["output"].low
    if least > 0:
        return
    stated = _change(saving.value, float(own["cost"][1]))
    weighed = _change(least, shaped.input - shaped.saved + weight * shaped.output)
    yield Challenge(
        "other_cost",
        "at usual prices and the worse end of the output's range",
        {**own, "cost": own["cost"] * [1, (1 + weighed) / (1 + stated)]},
        f"The answer comes from the tokens alone, and an output token usually costs {weight:g} input tokens.",
        "Record each run's cost, or give input_price and output_price.",
    )


def _unread_costs(own: Sums, evidence: Evidence) -> Iterator[Challenge]:
    """Money need not fall by the same share as tokens do, so it is enough that half of the saving is left."""
    for rival in rivals_among(evidence, Kind.COST):
        total, known = evidence[Key("total", rival)], evidence[Key("known", rival)]
        if total.any():
            yield Challenge(
                "other_cost",
                f"by the column {rival.name}",
                {**own, "cost": total / np.maximum(known, 1) * own["runs"]},
                f"The column {rival.name} holds money, and the answer comes from the tokens alone.",
                if_that_is_the_cost(rival),
                may_be_the_change=True,
            )


def _cache(own: Sums, pair: tuple[Totals, Totals], rates: Mapping[str, float] | None) -> Iterator[Challenge]:
    known, read, written = (_of(pair, name) for name in ("cache_known_input", "cache_read", "cache_write"))
    if not known.all():
        return
    holds_the_cache = (known >= read + written).all()
    uncached = known - read - written if holds_the_cache else known
    scale = (_of(pair, "input") - _of(pair, "saved")) / known  # to the runs whose cache counts are blank too
    counts = np.column_stack([uncached * scale, _of(pair, "output"), read * scale, written * scale])
    prices = USUAL_PRICES
    if rates:
        given = np.array([rates[kind] for kind in TOKEN_KINDS])
        prices = np.where(np.isnan(given), prices * rates["input"], given)
    yield from readings.cache(own, readings.Usage(counts, prices), _NAMES)


@dataclass(frozen=True)
class Levels:
    """What the first screen says of the arms themselves. Each pair is shaped and then held out, or None if unknown."""

    pass_rates: tuple[float, float] | None
    cache_shares: tuple[float, float] | None  # of the input as it was sent
    graded: int  # runs

    @property
    def cache_change(self) -> float:
        """In the share of the input that came from the cache. One too small to speak of is 0."""
        change = self.cache_shares[0] - self.cache_shares[1] if self.cache_shares else 0.0
        return change if abs(change) >= 0.02 else 0.0

    @classmethod
    def of(cls, arms: Arms) -> "Levels":
        shaped, holdout = arms
        pass_rates = cache_shares = None
        if shaped.graded and holdout.graded:
            pass_rates = shaped.passes / shaped.graded, holdout.passes / holdout.graded
        if all(arm.cache_known_input and arm.cache_read <= arm.cache_known_input for arm in arms):
            cache_shares = (
                shaped.cache_read / shaped.cache_known_input,
                holdout.cache_read / holdout.cache_known_input,
            )
        return cls(pass_rates, cache_shares, shaped.graded + holdout.graded)


@dataclass(frozen=True)
class Period:
    """One day, week or month of a trend. Its other fields are those of `HoldoutReport`."""

    start: date
    runs: int
    shaped: int
    holdout: int
    input: Figure
    output: Figure
    forgone_input: Figure
    money: Money | None
    bill: MoneyFigure | None
    pass_rate: Estimate | None
    lacks_costs: bool  # some of its runs have one, and some do not


_NUMBERS = re.compile(r"_(low|high)$|^(output_tokens|bill|list_price|pass_rate)$")


def _as_table(
    label: str, rows: "Mapping[Any, Period | HoldoutReport]", whole: "HoldoutReport"
) -> pd.DataFrame:
    """Each number stands beside its basis. It has the columns of the figures that the `whole` report has."""
    columns = {name: name for name in ("runs", "shaped", "holdout")}
    columns |= {
        "input_tokens": "input.tokens",
        "input_basis": "input.basis",
        "output_tokens": "output.tokens",
    }
    columns |= {f"output_{part}": f"output.{part}" for part in ("basis", "low", "high")}
    for name, path, is_known in (("bill", "bill", whole.bill), ("list_price", "money.total", whole.money)):
        if is_known:
            columns[name] = f"{path}.amount"
            columns |= {f"{name}_{part}": f"{path}.{part}" for part in ("basis", "low", "high")}
    if whole.pass_rate:
        columns |= {
            "pass_rate": "pass_rate.value",
            "pass_rate_low": "pass_rate.low",
            "pass_rate_high": "pass_rate.high",
        }
    table = {name: [_at(row, path) for row in rows.values()] for name, path in columns.items()}
    return pd.DataFrame({label: list(rows), **table}).astype(
        dict.fromkeys(filter(_NUMBERS.search, columns), float)
    )


def _at(value: Any, path: str) -> Any:
    """A part of a figure. One that a row lacks, such as the bill of a week with no costs, is insufficient."""
    for name in path.split("."):
        value = getattr(value, name, None)
    return str(value or Basis.INSUFFICIENT) if path.endswith("basis") else value


@dataclass(frozen=True, repr=False, eq=False)
class HoldoutReport(Gated):
    """What prompt shaping saved, as `account` returns it.

    Attributes:
        runs: How many runs were counted.
        shaped: How many of them are in the shaped arm.
        holdout: How many of them were held out.
        input: The input tokens saved, which are measured.
        output: The output tokens saved, which are estimated. With under 30 runs in an arm, it is insufficient.
            If the policy holds nothing out, it is 0 with no interval, and its `reason` says so.
        findings: What to know before relying on the figures. docs/findings.md lists the codes.
        forgone_input: The holdout's own cost: the input tokens that shaping the held-out runs would have saved.
        money: The tokens saved at list prices, or None unless you gave prices.
        sizing: How large a holdout it takes to detect a fall in output, or None if the runs cannot tell yet.
        fraction: The share of runs that the policy holds out.
        method: How the interval was made: "standard" or "robust".
        method_version: The version of that method's calculation.
        sequential: Whether the interval holds however often you look at it.
        margin: The largest fall in the pass rate that counts as equal.
        confidence: The two-sided confidence of the intervals.
        tenant: The tenant that the report is about, or None if it is about all of them.
        since: The time from which runs were counted, as ISO 8601 text, or None.
        until: The time before which runs were counted, as ISO 8601 text, or None.
        bill: What shaping saved of the real bill, which is estimated. A loss is negative. It is None without costs.
        pass_rate: The shaped runs' pass rate less that of the held-out runs. It is None without `passed`.
        every: The length of each of the `periods`, or None.
        spent: The money in the records, of both arms: the sum of the costs that are known. It is None without costs.
    """

    _FORMAT = ("savings-kit/holdout", 1)

    runs: int
    shaped: int
    holdout: int
    input: Figure
    output: Figure
    findings: tuple[Finding, ...]
    forgone_input: Figure
    money: Money | None
    sizing: Sizing | None
    fraction: float
    method: str
    method_version: int
    sequential: bool
    margin: float
    confidence: float
    tenant: str | None
    since: str | None
    until: str | None
    bill: MoneyFigure | None = None
    pass_rate: Estimate | None = None
    every: str | None = None
    spent: float | None = None
    _: KW_ONLY
    effect: Effect  # its cost is the bill's, or without one that of the tokens
    published_output: Figure  # by the standard method
    levels: Levels
    days: Window
    trend: tuple[Period, ...]
    lacks_costs: bool  # some runs have one, and some do not
    trials: tuple[Trial, ...]
    least_loss: MoneyFigure | None  # where costs are unknown, and the known ones already show a loss
    spending: Spending
    feed: Feed  # of all the tenants together
    lately: Lately | None  # in the unit that decides
    cluster: str | None  # the column whose values count as the runs

    @property
    def periods(self) -> pd.DataFrame | None:
        """The trend that `every` asks for, or None without it: a row for each day, week or month that has runs.

        `start` is its first day, in UTC. The other columns are those of `TenantReports.to_frame`. Each row is
        estimated from its own runs, so the rows need not add up to the whole.
        """
        if self.every is None:
            return None
        table = _as_table("start", {period.start: period for period in self.trend}, self)
        return table.assign(start=pd.to_datetime(table["start"]))

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        rows = {period.start.isoformat(): period for period in self.trend}
        return super().to_dict() | {
            "periods": plain(_as_table("start", rows, self)) if self.every else None,
            "challenges": as_rows(self.trials),
        }

    def _window(self) -> Mapping[str, str | None]:
        return self.days.unless_chosen(self.since, self.until)

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def challenges(self) -> pd.DataFrame:
        """The other readings of the data that were tried, as `Comparison.challenges` lists them.

        `cost` is the relative change in the bill, or in whatever decides the answer in its place.
        """
        return as_table(self.trials)

    def plot(self, *, ax: "Axes | None" = None) -> "Plot | Axes":
        """Plot what shaping saved: of the bill where that is known, and otherwise in tokens; and any trend.

        A measurement is a solid bar, and an estimate is a hollow point with its interval.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    @property
    def hides_a_lost_cache(self) -> bool:
        # With no bill, fewer tokens then say little.
        return self.bill is None and self.levels.cache_change < 0

    @property
    def answer(self) -> Answer:
        return self.effect.answer(
            Goal("saving", needs_grades=False),
            {
                Blocker.DOUBT: self.doubts,
                Blocker.NO_HOLDOUT: not (self.shaped and self.holdout),
                Blocker.LOST_CACHE: self.hides_a_lost_cache,
            },
        )


@dataclass(frozen=True, repr=False, eq=False)
class TenantReports(Gated, HoldsMappings, Mapping[str, HoldoutReport]):
    """What prompt shaping saved for each tenant, as `by_tenant` returns it.

    Use it like a dictionary: ``reports["search"]`` is that tenant's report. `to_frame` gives them all as a table.

    Attributes:
        overall: The `HoldoutReport` of all the tenants together.
        tenants: Each tenant's `HoldoutReport`, by name. It is made from that tenant's runs alone.
    """

    overall: HoldoutReport
    tenants: Mapping[str, HoldoutReport] = field(metadata=NOT_IN_JSON)

    def __getitem__(self, tenant: str) -> HoldoutReport:
        return self.tenants[tenant]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tenants)

    def __len__(self) -> int:
        return len(self.tenants)

    def to_dict(self) -> dict[str, Any]:
        """The overall report, with each tenant's under `tenants`."""
        return {**self.overall.to_dict(), "tenants": plain(self.tenants)}

    def to_frame(self) -> pd.DataFrame:
        """One row a tenant. Each number stands beside its basis, and an estimate's interval is `_low` to `_high`.

        Beside the counts of runs and the tokens saved, it has `bill`, `list_price` and `pass_rate`, where known.
        """
        return _as_table("tenant", self.tenants, self.overall)

    @property
    def periods(self) -> pd.DataFrame | None:
        """The overall report's trend."""
        return self.overall.periods

    @property
    def spent(self) -> float | None:
        """The money in the records of all the tenants."""
        return self.overall.spent

    @property
    def challenges(self) -> pd.DataFrame:
        """The overall report's challenges. Each tenant's report has its own."""
        return self.overall.challenges

    def plot(self, *, ax: "Axes | None" = None) -> "Plot | Axes":
        """Plot what shaping saved, overall and for the largest tenants, as `HoldoutReport.plot` does.

        Args:
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(None, ax)

    @property
    def answer(self) -> Answer:
        return self.overall.answer

    def _window(self) -> Mapping[str, str | None]:
        return window_of(self.overall)


class Ledger:
    def __init__(self, runs: Any, policy: HoldoutPolicy, options: AccountOptions) -> None:
        if not isinstance(policy, HoldoutPolicy):
            raise ConfigurationError("policy must be a HoldoutPolicy, such as HoldoutPolicy(fraction=0.05).")
        self._options = given = resolved(AccountOptions, options)
        method = METHODS["robust" if given["sequential"] else given["method"]]
        self._counting = counting = UsageCounting(
            Reading(schema.USAGE, TableOptions.among(given)),
            policy,
            Window.chosen(given),
            None if given["tenant"] is None else unicodedata.normalize("NFC", str(given["tenant"])),
            given["every"],
            chosen_prices(given),
            needs_bins=method.contrast is by_prompt_size,
            checks_all=given["check_assignment"] == "all",
        )
        self._tally = tally = tally_usage(_records_as_frame(runs), counting, given)
        self._periods = tally.by_tenant()
        self._evidence = tally.evidence.by("name", "held")
        self._tenants = {name: pooled(periods.values()) for name, periods in self._periods.items()}
        if counting.tenant is not None and not self._tenants and not tally.outside_window:
            raise ConfigurationError(
                f"There is no run of the tenant {counting.tenant!r}."
                f"{checks.suggestion(counting.tenant, sorted(tally.other_tenants)) or ' Check its name.'}"
            )
        self._estimator = Estimator(
            policy.fraction, method, given["sequential"], given["confidence"], self._currency()
        )
        sample = tally.sampled()
        self._misassigned = tally.misassigned + misassigned(sample, policy)
        self._sampled = Counter(tenant for _, tenant, _ in sample)
        self._spellings = other_spellings({*self._tenants, *tally.other_tenants})
        self._feed = check_feed(tally, list(self._tenants), given)
        self._single_turns = tally.users.about_single_turns()
        self._about_source, self._dates = tally.ordered_findings(), counting.window.as_text()

    def _currency(self) -> str:
        prices, stated = (
            self._counting.prices,
            self._tally.currency() if any(self._tally.currencies) else None,
        )
        if prices is not None:
            refuse_other_currency(prices, stated)
        return stated or (prices and prices.currency) or "$"

    def overall(self) -> HoldoutReport:
        return self._report(list(self._tenants), self._counting.tenant, self._tally.about_dates("run"))

    def by_tenant(self) -> dict[str, HoldoutReport]:
        return {name: self._report([name], name, []) for name in self._tenants}

    def _report(self, names: Sequence[str], tenant: str | None, more: list[Finding]) -> HoldoutReport:
        estimator, tenants = self._estimator, [self._tenants[name] for name in names]
        recorded = pooled(tenants)
        filled = filled_in(recorded, self._tally.evidence.costs, names)
        if filled:
            tenants, more = with_few_blanks_filled(tenants), [filled.finding("run"), *more]
        arms = pooled(tenants)
        figures = self._figures(arms, tenants)
        trials = self._trials(names, arms, figures, filled)
        costs_by_arm, lately = [arm.recorded_costs() for arm in recorded], None
        if not any(arm.has_dear_blanks for arm in costs_by_arm):  # the sums by day put blanks at the mean
            lately = holdout_sums.lately(self._tally, names, self._options, figures, saved(figures))
        more = [*self._feed.findings, *(lately.findings() if lately else ()), *more]
        if (saved(figures).high or 0) >= 0:  # single turns flatter shaping, so a loss stands
            more += self._single_turns
        found = accepting(
            [*doubts_from(trials), *self._findings(names, arms, tenants), *more, *self._about_source],
            self._options["accept"] or (),
        )
        spending = Spending.of(costs_by_arm, sum(arm.cost for arm in arms))
        least_loss, margin = estimator.least_loss(arms, tenants), self._options["margin"]
        return HoldoutReport(
            **figures,
            findings=found,
            sizing=estimator.sizing(arms, self._options["detect"]),
            fraction=estimator.fraction,
            method=estimator.method.name,
            method_version=estimator.method.version,
            sequential=estimator.sequential,
            confidence=estimator.confidence,
            tenant=tenant,
            **self._dates,
            every=self._counting.every,
            margin=margin,
            spent=spending.spent,
            effect=effect_of(figures, arms, least_loss, margin),
            published_output=replace(estimator, method=STANDARD, sequential=False).output(arms, tenants),
            levels=Levels.of(arms),
            days=self._tally.span(self._counting.window),
            trend=self._trend(names) if self._counting.every else (),
            lacks_costs=arms.lacks_costs,
            trials=trials,
            least_loss=least_loss,
            spending=spending,
            feed=self._feed,
            lately=lately,
            cluster=self._options["cluster"],
        )

    def _figures(self, arms: Arms, tenants: Sequence[Arms]) -> dict[str, Any]:
        """The fields that a report and a `Period` both have."""
        estimator, prices = self._estimator, self._counting.prices
        input, output, forgone = (
            estimator.input(arms),
            estimator.output(arms, tenants),
            estimator.forgone(arms),
        )
        return {
            "runs": arms.runs,
            "shaped": arms.shaped.runs,
            "holdout": arms.holdout.runs,
            "input": input,
            "output": output,
            "forgone_input": forgone,
            "money": prices
            and estimator.at_list_prices(input, output, forgone, holdout_sums.rates_of(prices)),
            "bill": estimator.bill(arms, tenants),
            "pass_rate": estimator.pass_rate(arms),
        }

    def _trials(
        self, names: Sequence[str], arms: Arms, figures: dict[str, Any], filled: Filled | None
    ) -> tuple[Trial, ...]:
        held, shaped = ([self._evidence.get((name, arm)) for name in names] for arm in (1, 0))
        prices = self._counting.prices
        rates = None if prices is None else holdout_sums.rates_of(prices)
        return trials(arms, figures, self._tally.evidence.between(held, shaped), rates, filled)

    def _findings(self, names: Sequence[str], arms: Arms, tenants: Sequence[Arms]) -> Iterable[Finding]:
        checked = arms.runs if self._counting.checks_all else sum(self._sampled[name] for name in names)
        wrong = sum(self._misassigned[name] for name in names)
        found = list(about_arms(self._estimator, arms, tenants, checked, wrong))
        found += about_records(arms)
        found += about_spellings(filter(None, map(self._spellings.get, names)))
        return found

    def _trend(self, names: Sequence[str]) -> tuple[Period, ...]:
        by_day = defaultdict(list)
        for name in names:
            for day, arms in self._periods[name].items():
                by_day[day].append(arms)
        periods = []
        for day, recorded in sorted(by_day.items()):
            tenants = holdout_sums.with_few_blanks_filled(recorded)
            arms, start = pooled(tenants), start_of(day).date()
            periods.append(Period(start, **self._figures(arms, tenants), lacks_costs=arms.lacks_costs))
        return tuple(periods)


def _records_as_frame(runs: Any) -> Any:
    """`ShapedRun`s become a DataFrame. Any other source is left as it is."""
    if isinstance(runs, str | pd.DataFrame) or hasattr(runs, "to_delayed") or not isinstance(runs, Iterable):
        return runs
    if is_stream(runs):
        return runs
    records = list(runs)
    if not records or not all(isinstance(record, ShapedRun) for record in records):
        return records
    names = [each.name for each in fields(ShapedRun)]
    names = [name for name in names if any(getattr(record, name) is not None for record in records)]
    return pd.DataFrame(map(attrgetter(*names), records), columns=names, dtype=object)


@lists_options(AccountOptions)
def account(runs: Any, *, policy: HoldoutPolicy, **given: Any) -> HoldoutReport:
    """Work out what prompt shaping saved in production, from runs of which some were held out of shaping.

    The input saved is measured, since each run has its count before and after shaping. The output saved can only
    be estimated, by setting the shaped runs against the held-out ones, and needs 30 runs in each arm. Where the
    records have a cost, or cache counts and you give `prices`, the bill is estimated too, and decides the answer.

    Args:
        runs: The usage records, with the fields of `ShapedRun`. Give `ShapedRun` objects, a DataFrame or a Dask
            DataFrame; or files, folders and patterns, which are read a piece at a time. With `request`, a record
            is one call, and the source may be anything that `read_calls` reads.
        policy: The `HoldoutPolicy` that assigned the runs, or with `cluster` whole conversations, to their arms.
        **given: Those of `AccountOptions`.

    Returns:
        A `HoldoutReport`, in which each figure says whether it is measured, estimated or insufficient.

    Raises:
        InputError: A file cannot be read, or a column or a value is missing.
        ConfigurationError: An option or the policy is not valid, the named tenant has no runs, a token count is
            not valid, a run is counted twice, or a prompt grew.

    Examples:
        >>> import savings_kit as sk
        >>> usage = sk.example("usage")  # simulated
        >>> report = sk.account(usage, policy=sk.HoldoutPolicy(fraction=0.1))
        >>> report.input.tokens, report.input.basis
        (1389012, 'measured')
        >>> round(report.output.tokens), report.output.basis
        (124109, 'estimated')
    """
    options = AccountOptions(given)
    return Ledger(runs, policy, options).overall()


@lists_options(AccountOptions)
def by_tenant(runs: Any, *, policy: HoldoutPolicy, **given: Any) -> TenantReports:
    """Work out what prompt shaping saved for each tenant, as `account` does for all of them together.

    No tenant's figure draws on another's traffic, so a small tenant's output figure may be insufficient.

    Args:
        runs: The usage records, in any form that `account` takes.
        policy: The `HoldoutPolicy` that assigned the runs to their arms.
        **given: Those of `AccountOptions`.

    Returns:
        A `TenantReports`, which maps each tenant's name to its `HoldoutReport`, and also has the `overall` one.

    Raises:
        InputError: A file cannot be read, or a column or a value is missing.
        ConfigurationError: An option or the policy is not valid, the named tenant has no runs, a token count is
            not valid, a run is counted twice, or a prompt grew.

    Examples:
        >>> import savings_kit as sk
        >>> usage = sk.example("usage")  # simulated
        >>> reports = sk.by_tenant(usage, policy=sk.HoldoutPolicy(fraction=0.1))
        >>> {name: reports[name].output.basis for name in sorted(reports)}
        {'billing': 'insufficient', 'search': 'estimated', 'support': 'estimated'}
    """
    options = AccountOptions(given)
    ledger = Ledger(runs, policy, options)
    return TenantReports(ledger.overall(), MappingProxyType(ledger.by_tenant()))
