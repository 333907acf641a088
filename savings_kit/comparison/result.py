"""The figures of two arms, the verdict on them, and its words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from savings_kit import schema, wording
from savings_kit.answer import IN_DOUBT, REASONS, SAVING
from savings_kit.comparison.pair import WHY_LEFT_OUT, Paired
from savings_kit.effect import Effect, Measure
from savings_kit.findings import Finding, in_doubt_because
from savings_kit.results import UNDEFINED, Estimate, estimate, finite
from savings_kit.stats import paired, power
from savings_kit.stats.intervals import Floats, Interval
from savings_kit.stats.paired import CASES, Ratio, pass_rates
from savings_kit.stats.resampling import BASELINE, COST, PASSES, RUNS, VARIANT, ResampledTotals
from savings_kit.stats.verdict import Judgement, clears_margin


@dataclass(frozen=True)
class Tokens:
    """An `Estimate` for each kind of token. `tokens[kind]` gives one by its name.

    Attributes:
        input: Input tokens that were neither read from the cache nor written to it.
        output: Output tokens, reasoning included.
        cache_read: Input tokens that were read from the cache.
        cache_write: Input tokens that were written to the cache.
    """

    input: Estimate
    output: Estimate
    cache_read: Estimate
    cache_write: Estimate

    def __getitem__(self, kind: str) -> Estimate:
        estimate: Estimate = vars(self)[kind]
        return estimate


@dataclass(frozen=True)
class Quartiles:
    """The spread of some costs. All are None if there is no cost, or one is unknown.

    Attributes:
        median: Half of the costs are lower.
        q1: A quarter of the costs are lower.
        q3: A quarter of the costs are higher.
    """

    median: float | None
    q1: float | None
    q3: float | None


@dataclass(frozen=True)
class Arm:
    """One arm, over the runs that count.

    Attributes:
        name: As the runs spell it.
        runs: How many runs count.
        passes: How many of those passed. Where runs do not pass or fail, it is None, and all that follows from it is
            undefined.
        total_cost: What they cost together, or None if any cost is unknown.
        pass_rate: Passes over runs, with its Wilson interval.
        cost_per_success: All that the arm spent, failed runs included, over its passes.
        tokens_per_success: The same for each kind of token.
        successful_run_cost: The spread of the costs of the runs that passed.
    """

    name: str
    runs: int
    passes: int | None
    total_cost: float | None
    pass_rate: Estimate
    cost_per_success: Estimate
    tokens_per_success: Tokens
    successful_run_cost: Quartiles


@dataclass(frozen=True)
class Change:
    """Variant minus baseline, so a saving is negative.

    Attributes:
        pass_rate: As a fraction: -0.02 is two points lower.
        cost_per_success: In money.
        relative_cost_per_success: As a share of the baseline's: -0.2 is 20% less.
        relative_cost_per_run: What the bill does, for an equal number of runs.
        tokens_per_success: In tokens of each kind.
        score: In the mean score, as a share of its range.
        relative_seconds: In the time that a run takes, as a share of the baseline's.
    """

    pass_rate: Estimate
    cost_per_success: Estimate
    relative_cost_per_success: Estimate
    relative_cost_per_run: Estimate
    tokens_per_success: Tokens
    score: Estimate = UNDEFINED
    relative_seconds: Estimate = UNDEFINED


@dataclass(frozen=True)
class ExcludedRun:
    """A run that counts for neither arm.

    Attributes:
        case: The run's case.
        arm: The run's arm.
        reason: budget, skipped, cached, error, unpaired or cost_unknown. The run's own reason follows a colon.
        cost: What it cost, or None if that is unknown.
    """

    case: str
    arm: str
    reason: str
    cost: float | None


def effect_of(paired: Paired, judgement: Judgement) -> Effect:
    resampled = judgement.cost.totals
    grading = resampled.rule.grading
    cost, quality = _measure(judgement.cost), Measure()
    if grading != "none":
        by_arm = pass_rates(resampled) if grading == "pass" else _mean_scores(resampled)
        quality = Measure(*_each_arm(by_arm), estimate(*judgement.pass_rate))
    return Effect(
        per="success" if grading == "pass" else "run",
        is_graded=grading != "none",
        is_cost_known=cost.change.value is not None,
        cost=cost,
        quality=quality,
        per_run=estimate(*Ratio(resampled, COST, RUNS).relative_change()),
        seconds=Measure()
        if paired.seconds_row is None
        else _measure(Ratio(resampled, paired.seconds_row, RUNS)),
        tokens={
            kind: _measure(Ratio(resampled, row, judgement.cost.bottom))
            for kind, row in paired.token_rows.items()
            if kind != "total"
        },
        intervals=judgement.intervals,
    )


def _mean_scores(resampled: ResampledTotals) -> Interval:
    value, low, high = Ratio(resampled, PASSES, RUNS if resampled.rule.method.needs_moments else CASES).arms()
    return Interval(value, low, np.minimum(high, 1))


def _measure(ratio: Ratio) -> Measure:
    return Measure(*_each_arm(ratio.arms()), estimate(*ratio.change()), estimate(*ratio.relative_change()))


def _each_arm(interval: Interval) -> tuple[Estimate, Estimate]:
    return estimate(*(part[BASELINE] for part in interval)), estimate(*(part[VARIANT] for part in interval))


def _by_passes(effect: Effect) -> Effect:
    """Where runs do not pass or fail, nothing is known per success."""
    return effect if effect.per == "success" else Effect("success", is_graded=False)


def _tokens(effect: Effect, part: str) -> Tokens:
    return Tokens(*(getattr(effect.tokens.get(kind, Measure()), part) for kind in schema.TOKEN_KINDS))


def arms(names: tuple[str, str], paired: Paired, effect: Effect) -> tuple[Arm, Arm]:
    observed, known = paired.totals.sum(axis=-1), _by_passes(effect)

    def arm(index: int, role: str) -> Arm:
        successes = paired.counted & paired.passed & (paired.arm == index) & (known is effect)
        return Arm(
            name=names[index],
            runs=int(observed[RUNS, index]),
            passes=int(observed[PASSES, index]) if known is effect else None,
            total_cost=finite(observed[COST, index]) if len(paired.cases) else None,
            pass_rate=getattr(known.quality, role),
            cost_per_success=getattr(known.cost, role),
            tokens_per_success=_tokens(known, role),
            successful_run_cost=_quartiles(paired.cost[successes]),
        )

    return arm(BASELINE, "baseline"), arm(VARIANT, "variant")


def _quartiles(costs: Floats) -> Quartiles:
    if not len(costs) or np.isnan(costs).any():
        return Quartiles(None, None, None)
    return Quartiles(*np.quantile(costs, [0.5, 0.25, 0.75]).tolist())


def change(effect: Effect, grading: str) -> Change:
    known = _by_passes(effect)
    return Change(
        pass_rate=known.quality.change,
        cost_per_success=known.cost.change,
        relative_cost_per_success=known.cost.relative,
        relative_cost_per_run=effect.per_run,
        tokens_per_success=_tokens(known, "change"),
        score=effect.quality.change if grading == "score" else UNDEFINED,
        relative_seconds=effect.seconds.relative,
    )


def excluded(paired: Paired) -> tuple[ExcludedRun, ...]:
    rows = np.flatnonzero(~paired.counted)
    if not len(rows):
        return ()
    runs = paired.runs.iloc[rows]
    details = runs["reason"].fillna("") if "reason" in runs else [""] * len(rows)
    found = [
        ExcludedRun(
            case, arm, WHY_LEFT_OUT[why] + (f": {detail}" if detail and why == status else ""), finite(cost)
        )
        for case, arm, detail, why, status, cost in zip(
            runs["case"],
            runs["arm"],
            details,
            paired.left_out[rows],
            paired.status[rows],
            paired.cost[rows],
            strict=True,
        )
    ]
    return tuple(sorted(found, key=lambda run: (run.case, run.arm, run.reason, run.cost is None, run.cost)))


TARGET_POWER = 0.8
QUALITY_WORDS = {"pass": "pass rate", "score": "average score", "none": "quality"}

BASIS_WORDS = {
    "reported": "reported costs",
    "billed": "billed costs",
    "computed": "costs computed from prices",
}


def interval_words(change: Estimate, confidence: float) -> str:
    """A relative change's interval: ``95% interval 5.0% to 35.0% less``."""
    low, high = change.low, change.high
    assert low is not None
    assert high is not None
    if high < 0:
        span = f"{wording.percent(-high)} to {wording.less_or_more(low)}"
    elif math.isinf(high):
        span = f"from {wording.less_or_more(low)}, with no upper limit"
    elif low > 0:
        span = f"{wording.percent(low)} to {wording.less_or_more(high)}"
    else:
        span = f"{wording.less_or_more(low)} to {wording.less_or_more(high)}"
    return f"{wording.level(confidence)} interval {span}"


@dataclass(frozen=True)
class Verdict:
    """Whether there is a measured saving, and if not, why not.

    Attributes:
        is_saving: The cost per success is shown to be lower, at a pass rate shown to be equal, and nothing is in doubt.
        reason: The first of `reasons`.
        reasons: Every one that holds, in this order:
            in_doubt: a finding could make the answer wrong, and `accept` does not name it.
            budget_ran_out: money stopped the comparison before it could decide.
            too_few_cases: fewer than 3 ran on both arms, or too few for the robust method.
            quality_unknown: the runs have no grade.
            no_successes: an arm never passed.
            cost_unknown: a run that counts has no cost.
            costs_more: the whole interval of the change in cost is above zero.
            pass_rate_not_equal: the observed fall reaches the margin. That may be luck: see `quality`.
            too_few_runs: the observed fall is inside the margin, but its interval is not.
            cost_includes_zero: the interval of the change in cost includes zero.
            measured_saving: none of those.
        text: The verdict as sentences, fit to quote.
        runs_needed: Where there are too few runs, how many each arm needs for an 80% chance.
        cases_needed: The same in cases, where it takes more cases.
        cost: lower or higher, where the whole interval says so; else unproven; or unknown, if there is no figure.
        quality: held, where a fall of the margin is ruled out; else worse, where the interval shows a fall; else
            unproven; or not_measured, for runs with no grade.
    """

    is_saving: bool
    reason: str
    reasons: tuple[str, ...]
    text: str
    runs_needed: int | None = None
    cases_needed: int | None = None
    cost: str = "unknown"
    quality: str = "unproven"


def with_doubts(verdict: Verdict, doubts: Sequence[Finding]) -> Verdict:
    """A doubt leads the verdict, which is then no saving."""
    return verdict_in_doubt(verdict, in_doubt_because(doubts)) if doubts else verdict


def verdict_in_doubt(verdict: Verdict, opening: str) -> Verdict:
    reasons = (IN_DOUBT, *(reason for reason in verdict.reasons if reason != SAVING))
    text = f"{opening}. So no saving is shown. As given, {verdict.text.partition(': ')[2]}"
    return replace(verdict, is_saving=False, reason=IN_DOUBT, reasons=reasons, text=text)


@dataclass(frozen=True)
class VerdictWords:
    """What a verdict's words are made from, in any design."""

    arms: tuple[Arm, Arm]
    effect: Effect
    grading: str
    margin: float
    confidence: float
    currency: str
    noun: str  # run or request
    scope: str  # such as "120 cases, suite method"
    too_few: str  # for any interval at all

    def verdict(
        self,
        reasons: tuple[str, ...],
        more: Sequence[str] = (),
        *,
        runs: int | None = None,
        cases: int | None = None,
    ) -> Verdict:
        """Before any doubt. Its text ends with `more` sentences."""
        phrases, effect = self._phrases(), self.effect
        clauses = "; ".join(REASONS[reason].clause.format_map(phrases) for reason in reasons)
        if reasons == (SAVING,):
            sentences = [
                f"Measured saving: {clauses}, at {'a' if self.grading == 'pass' else 'an'} {phrases['quality']} "
                f"shown no more than {phrases['margin']} lower ({phrases['pass_rate']}; {self.scope})."
            ]
        else:
            sentences = [f"No measured saving: {clauses} ({self.scope})."]
            if phrases["cost"] not in clauses:
                sentences.append(f"On cost alone, {phrases['cost']}.")
            if effect.quality_is == "worse" and "pass_rate_not_equal" not in reasons:
                sentences.append(f"The {phrases['quality']} fell, by the whole of its interval.")
            sentences.append(self._ruled_out())
        text = " ".join(filter(None, [*sentences, *more]))
        return Verdict(
            reasons == (SAVING,), reasons[0], reasons, text, runs, cases, effect.cost_is, effect.quality_is
        )

    def _ruled_out(self) -> str:
        """How large a fall in quality, and a rise in cost, an open answer does exclude."""
        effect, excluded = self.effect, []
        fall, rise = effect.quality.change.low, effect.cost.relative.high
        if effect.quality_is == "unproven" and fall is not None and -1 < fall < 0:
            points = wording.percent(-fall, unit=" points")
            excluded.append(f"a fall of more than {points} in the {QUALITY_WORDS[self.grading]}")
        if effect.cost_is == "unproven" and rise is not None and 0 < rise < math.inf:
            excluded.append(f"a rise in cost of more than {wording.percent(rise)}")
        return (
            f"These {self.noun}s rule out {', and '.join(excluded)}."
            if excluded and effect.has_enough
            else ""
        )

    def _phrases(self) -> dict[str, str]:
        """The fields of the reasons' clauses."""
        margin, pass_rate, what = (
            wording.margin_points(self.margin),
            self._pass_rate(),
            QUALITY_WORDS[self.grading],
        )
        fell = "fell," if self.effect.quality_is == "worse" else "is not shown to be equal, and was lower"
        too_few = f"there are too few cases to rule out a fall of {margin} in the {what} ({pass_rate})"
        return {
            "cost": "" if self.effect.cost.change.value is None else self._cost(),
            "pass_rate": pass_rate,
            "margin": margin,
            "quality": what,
            "noun": self.noun,
            "not_equal": f"the {what} {fell} in these {self.noun}s by the margin of {margin} or more",
            "too_few_cases": too_few if self.effect.has_enough else self.too_few,
            "without_passes": " and ".join(arm.name for arm in self.arms if not arm.passes),
            "without_cost": " and ".join(arm.name for arm in self.arms if arm.total_cost is None),
        }

    def _cost(self) -> str:
        relative, absolute = self.effect.cost.relative, self.effect.cost.change
        per = f"per successful {self.noun}" if self.effect.per == "success" else f"per {self.noun}"
        before, after = (arm.name for arm in self.arms)
        if relative.value is not None:
            interval = interval_words(relative, self.confidence)
            if relative.value == 0:
                return f"{after} cost the same {per} as {before} ({interval})"
            return f"{after} cost {wording.less_or_more(relative.value)} {per} than {before} ({interval})"
        value, low, high = (
            wording.money(part, self.currency, signed=True)
            for part in (absolute.value, absolute.low, absolute.high)
        )
        return (
            f"the cost {per} changed by {value} from {before}, which cost nothing, to {after} "
            f"({wording.level(self.confidence)} interval {low} to {high})"
        )

    def _pass_rate(self) -> str:
        change, margin = self.effect.quality.change, self.margin
        low, high = (wording.points(end, margin=margin, unit="") for end in (change.low, change.high))
        return f"{wording.points(change.value, margin=margin)}, interval {low} to {high}"


def size_advice(resampled: ResampledTotals, size: int | None) -> str:
    """For a paired comparison that is too small to show an equal quality."""
    rule = resampled.rule
    if_equal = f"If the {QUALITY_WORDS[rule.grading]}s are truly equal"
    if rule.method.needs_more == "cases":
        return f"{if_equal}, showing it takes about {wording.count(size or 0, 'case')}."
    runs = f"more than {power.MAX_RUNS:,}" if size is None else f"at least {size:,}"
    advice = f"{if_equal}, plan on {runs} runs per arm to show it."
    if size is not None and size < 1.1 * resampled.observed[RUNS].min():
        advice = "A few more runs are unlikely to settle it."
    is_resampled = rule.method.pass_rate_change is paired.bootstrap_and_newcombe
    if is_resampled and not clears_margin(paired.pass_rate_parts(resampled)[0].low, rule.margin):
        advice += " The cases disagree with each other, so it takes more cases, not repeats."
    return advice
