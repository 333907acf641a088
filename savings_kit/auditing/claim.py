"""A saving as people quote it, and the statistic that it is set against."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.special import bdtr

from savings_kit import checks, progress, wording
from savings_kit.answer import Answer, Blocker
from savings_kit.auditing.robustness import Questions
from savings_kit.challenges import trials
from savings_kit.challenges.trials import Trial
from savings_kit.comparison.compare import Comparison, draw_with_progress, explain_if_known
from savings_kit.comparison.explain import Explanation
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, doubts_among
from savings_kit.results import UNDEFINED, Estimate, Gated, estimate
from savings_kit.stats.intervals import ROUNDING, Floats
from savings_kit.stats.methods import STANDARD
from savings_kit.stats.paired import Ratio, mean_difference
from savings_kit.stats.resampling import COST, PASSES, RUNS, Rule

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

HALF_A_POINT = 0.005 + ROUNDING
_ROUGHLY = 0.1  # of the quoted figure
_NUMBER = r"(?:\d+,\d{1,2}(?!\d)|\d+(?:\.\d+)?|\.\d+)"
_UNIT = r"(?:%|per ?cent|x(?![a-z])|\u00d7|times|-?fold)"
_FIGURE = re.compile(
    rf"(?P<minus>-\s*)?(?:(?P<low>{_NUMBER})\s*(?P<low_unit>{_UNIT})?\s*(?:-|to|and)\s*)?"
    rf"(?P<number>{_NUMBER})\s*(?P<unit>{_UNIT})(?P<plus>\+)?"
)
_FRACTIONS = {
    r"\b(in |by )?hal(f|ves|ved?)\b( of)?": "about 50%",
    r"\b(a|one)[ -]third\b": "about 33%",
    r"\btwo[ -]thirds\b": "about 67%",
    r"\b(a|one)[ -]quarter\b": "about 25%",
}
_AT_EQUAL_QUALITY = re.compile(
    r",? (at|with) (equal|the same|no loss (of|in)) (quality|accuracy|pass rate)\.?$"
)
_BOUNDS = {
    "up to": "ceiling",
    "as much as": "ceiling",
    "at least": "floor",
    "more than": "floor",
    "over": "floor",
}
_ABOUT = {"about", "around", "roughly", "approx", "approximately", "nearly", "almost", "~", "≈"}
_A_FALL = {
    "cheaper",
    "less",
    "lower",
    "fewer",
    "off",
    "save",
    "saves",
    "saved",
    "saving",
    "savings",
    "reduction",
}
_A_FALL |= {"reduce", "reduces", "reduced", "cut", "cuts", "down", "drop", "decrease", "smaller"}
_FILLERS = {
    "in",
    "on",
    "of",
    "the",
    "a",
    "by",
    "between",
    "from",
    "your",
    "uses",
    "usage",
    "use",
    "llm",
    "api",
    "average",
}
_MONEY = {"cost", "costs", "cheaper", "spend", "price", "money"}
_STATISTICS = {  # the words that are left, and what they name
    "": None,
    "per success": "cost_per_success",
    "total": "total_cost",
    "bill": "total_cost",
    "total bill": "total_cost",
    "tokens": "tokens",
    "total tokens": "tokens",
    "input tokens": "input_tokens",
    "output tokens": "output_tokens",
    "time": "seconds",
    "latency": "seconds",
    "faster": "seconds",
}


@dataclass(frozen=True)
class Bill:
    """For a month."""

    spend: float
    fee: float
    currency: str | None = None  # where the amounts were typed with one


@dataclass(frozen=True)
class Quoted:
    """`figure` is in percent, or a factor where `is_factor`. It keeps the digits that were quoted."""

    figure: Decimal  # of a range, its low end
    is_factor: bool = False
    is_rough: bool = False
    statistic: str | None = None
    upper: Decimal | None = None  # of a range. It is infinite for "at least"
    is_ceiling: bool = False  # "up to"
    is_median: bool = False
    names_money: bool = False

    @property
    def saving(self) -> float:
        return 1 - 1 / float(self.figure) if self.is_factor else float(self.figure / 100)

    def __str__(self) -> str:
        figure = f"{self.figure:f}"
        if self.upper is not None:
            figure = f"{figure} to {self.upper:f}" if self.upper.is_finite() else f"at least {figure}"
        opening = "up to " if self.is_ceiling else "about " if self.is_rough else ""
        return f"{opening}{figure}{'x' if self.is_factor else '%'}"

    def in_its_units(self, saving: float) -> float:
        if not self.is_factor:
            return 100 * saving
        return 1 / (1 - saving) if saving < 1 else float("inf")

    def is_near(self, saving: float) -> bool:
        """Near enough for "about", with no interval to go by."""
        return self.matches(saving) or abs(self.in_its_units(saving) / float(self.figure) - 1) <= _ROUGHLY

    def matches(self, saving: float) -> bool:
        """Inside its range, within half a point, or cut off after its last digit. Half a point is a lot of a large
        factor, so that must be within 5% too."""
        figure, ours = float(self.figure), self.in_its_units(saving)
        last_digit = 10.0 ** min(int(self.figure.as_tuple().exponent), 0)
        is_near = abs(saving - self.saving) <= HALF_A_POINT and (
            not self.is_factor or abs(ours / figure - 1) <= 0.05
        )
        return saving > 0 and (
            is_near or figure <= ours < float(self.upper or figure) + last_digit - ROUNDING
        )


def read(claim: object, claim_of: str | None) -> Quoted | None:
    if claim is None:
        if claim_of:
            raise ConfigurationError("claim_of needs a claim. Give the quoted saving with claim= or --claim.")
        return None
    if not isinstance(claim, str) or ("%" not in claim and checks.parse_fraction(claim) is not None):
        percent = wording.level(checks.fraction("claim", claim, one=True)).removesuffix("%")
        return Quoted(Decimal(percent), statistic=claim_of)
    text, bound = _tidied(claim)
    if not (found := _FIGURE.search(text)):
        raise _not_understood(claim)
    words = re.findall(r"[^\W\d_]+|[^\s.,()]", f"{text[: found.start()]} {text[found.end() :]}")
    is_factor = _is_factor(found["unit"])
    _refuse_two_meanings(claim, text[found.end() :], words, is_factor=is_factor)
    figure, upper = _figures(claim, found, is_factor=is_factor)
    return Quoted(
        figure,
        is_factor,
        is_rough=bool(_ABOUT & set(words)),
        statistic=_statistic(claim, words, claim_of),
        upper=Decimal("Infinity") if bound == "floor" or found["plus"] else upper,
        is_ceiling=bound == "ceiling" and upper is None,
        is_median="median" in words,
        names_money=bool(_MONEY & set(words)),
    )


def _tidied(claim: str) -> tuple[str, str]:
    """With plain dashes and fractions as figures; and whether it is a "ceiling" or a "floor"."""
    text = _AT_EQUAL_QUALITY.sub("", " ".join(re.sub("[\u2012-\u2014\u2212]", "-", claim.lower()).split()))
    for pattern, figure in _FRACTIONS.items():
        text = re.sub(pattern, figure, text)
    for words, bound in _BOUNDS.items():
        if re.search(rf"\b{words}\b", text):
            return text.replace(words, " ", 1), bound
    return text, ""


def _is_factor(unit: str) -> bool:
    return not unit.startswith(("%", "per"))


def _not_understood(claim: str) -> ConfigurationError:
    return ConfigurationError(
        "claim must be one saving, such as 30%, 30-65%, 'up to 44%', half, 14x or '33% fewer input tokens', not "
        f"{checks.listing([claim])}."
    )


def _refuse_two_meanings(claim: str, after: str, words: list[str], *, is_factor: bool) -> None:
    if "faster" in words and not is_factor:
        raise ConfigurationError(
            f"The claim {checks.listing([claim])} can mean more speed or less time, which differ. Write it as a "
            "factor, such as '1.3x faster', or as '30% less time'."
        )
    is_share = after.strip().startswith(("of ", "the ")) and not re.search("hal[fv]", claim.lower())
    if is_share and not (_A_FALL | {"total"}) & set(words):
        raise ConfigurationError(
            f"The claim {checks.listing([claim])} can mean what is saved or what is left. Write the saving, as in "
            "'70% less'."
        )


def _figures(claim: str, found: re.Match[str], *, is_factor: bool) -> tuple[Decimal, Decimal | None]:
    """The figure; or the ends of a range."""
    ends = [Decimal(found[name].replace(",", ".")) for name in ("low", "number") if found[name]]
    if (found["minus"] and is_factor) or _is_factor(found["low_unit"] or found["unit"]) != is_factor:
        raise _not_understood(claim)
    if not all(end > 1 if is_factor else 0 < end <= 100 for end in ends):
        limits = "above 1x" if is_factor else "above 0% and at most 100%"
        raise ConfigurationError(f"claim must be {limits}, not {checks.listing([claim])}.")
    return min(ends), max(ends) if len(ends) > 1 else None


def _statistic(claim: str, words: list[str], claim_of: str | None) -> str | None:
    """Every word must be known: one that is not, such as "more", may turn the meaning round."""
    known = _ABOUT | _A_FALL | _FILLERS | _MONEY | {"median"}
    left = " ".join("tokens" if word == "token" else word for word in words if word not in known)
    if left not in _STATISTICS:
        raise _not_understood(claim)
    named = _STATISTICS[left]
    if named and _MONEY & set(words) and named not in ("cost_per_success", "total_cost"):
        raise _not_understood(claim)  # the cost of the input tokens is neither of the two
    if named and claim_of not in (None, named):
        raise ConfigurationError(f"The claim speaks of {left}, and claim_of is {claim_of!r}. Leave one out.")
    if "median" in words and (claim_of or named) not in (None, "tokens"):
        raise ConfigurationError("A median can be checked for cost or for all tokens, and for nothing else.")
    return claim_of or named


@dataclass(frozen=True)
class Claim:
    """A quoted saving, beside what the runs give.

    Attributes:
        saving: As quoted: 0.3 is "30% cheaper".
        statistic: What it is taken to be about: one of the values of `claim_of`.
        scope: Whether it is about all cases, or a subset.
        change: The relative change that the runs give in that statistic. A saving is negative.
        is_overstated: The claim is higher than that, and does not match it.
        is_inside_interval: The claim lies within the interval of that change.
        status: reproduced, understated or overstated; reversed, where the statistic rose; or unknown, where the
            runs give no figure. It never depends on quality.
    """

    saving: float
    statistic: str
    scope: str
    change: Estimate
    is_overstated: bool
    is_inside_interval: bool
    status: str
    quoted: Quoted = field(kw_only=True, repr=False, compare=False)  # as it was typed


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Gated):
    """Whether a quoted saving is true, and what it rests on.

    Attributes:
        outcome: The first of these that applies:
            mismatch: the file states something that its own runs do not give.
            contradicted: an interval shows that it costs more, or that quality fell by the margin.
            overstated: the claim lies beyond its whole interval; or there is a saving, a little below the claim.
            not_shown: the runs do not establish a saving.
            fragile: there is a saving, but it rests on one case, one seed or one method, or is in doubt.
            confirmed: the runs bear the saving out.
        text: The outcome as sentences, fit to quote.
        claim: The quoted saving, if one was given.
        findings: What else a reader should know. docs/findings.md lists the codes.
        method: The one that you named, or else that of the design. One that the file states only serves to check it.
        comparison: The comparison by that method.
        reach: As `Comparison.reach` gives it.
        standard, robust, suite: The comparison by each of those methods. `suite` is None without repeats.
        segments: Given `by`, a row for each `segment`: its `cases`, `reason`, `cost` and `quality`, and its changes
            with their `_low` and `_high` ends.
        worth: Given `spend`, the money saved a month after the fee, by the robust method, since it is about other work.
        subset, without_excluded: The comparison on `cases`, and without `exclude`, where those were given.
        checks: Every value that the export states: `key`, `stated`, `recomputed` and `status`.
        statistics: Each `statistic` in each `scope`: its relative change `value`, from `low` to `high`.
        influence: A row a case: the relative change in cost per success, and the verdict, without that case.
        reconciliation: Given calls, the runs whose costs differ from theirs, and the spend left out.
    """

    _FORMAT = ("savings-kit/audit", 1)

    outcome: str
    text: str
    method: str
    claim: Claim | None
    findings: tuple[Finding, ...]
    standard: Comparison
    robust: Comparison
    subset: Comparison | None
    without_excluded: Comparison | None
    checks: pd.DataFrame
    statistics: pd.DataFrame
    influence: pd.DataFrame
    reconciliation: pd.DataFrame | None
    reach: str
    suite: Comparison | None
    segments: pd.DataFrame | None
    worth: Estimate | None
    _: KW_ONLY
    comparison: Comparison
    by: str  # the column that makes the segments, if any does
    by_segment: Mapping[str, Comparison]
    bill: Bill | None
    trials: tuple[Trial, ...]
    questions: Questions

    @property
    def doubts(self) -> tuple[Finding, ...]:
        """The findings that could make the answer wrong, less those that `accept` names."""
        return doubts_among(self.findings)

    @property
    def challenges(self) -> pd.DataFrame:
        """The other readings that were tried, as in `Comparison.challenges`. Here they move the claim's figure too."""
        return trials.as_table(self.trials)

    @property
    def published(self) -> Comparison:
        """The comparison by the published rule, which `standard` also names."""
        return self.standard

    def explain(self) -> Explanation:
        """Where the change in cost comes from, as `Comparison.explain` gives it."""
        return replace(self.comparison.explain(), findings=self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values. The comparison that judged it stands under its method's name."""
        explained = explain_if_known(self.comparison)
        return super().to_dict() | {
            "challenges": trials.as_rows(self.trials),
            "explanation": explained and explained.to_dict(),
        }

    def plot(
        self, kind: Literal["statistics", "influence", "segments"] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """A figure of one view, or of all. Given `ax`, draw one view there and return it."""
        return self._plot(kind, ax)

    @property
    def answer(self) -> Answer:
        if self.outcome == "confirmed":
            return Answer("yes")
        blockers = self.comparison.answer.blockers or (Blocker.WIDE_RANGES,)
        return Answer("open" if self.outcome in ("fragile", "not_shown") else "no", blockers)


NAMES = {
    "cost_per_success": "cost per success",
    "total_cost": "total cost",
    "geometric_mean": "the geometric mean of the cases' cost ratios",
    "median": "the median case's cost",
    "median_tokens": "the median case's tokens",
    "tokens": "tokens",
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "seconds": "time",
}
OF_COST = ("cost_per_success", "total_cost")
ALL, SUBSET, WITHOUT_EXCLUDED = "all", "subset", "without_excluded"

Changes = Mapping[str, tuple[Estimate, int]]  # by statistic: the relative change, and the cases behind it


def changes(result: Comparison, quote: Quoted | None) -> Changes:
    """The usual statistics, and the claimed one. Totals are taken per run, so that an arm which ran less often does
    not look cheaper for it."""
    paired = result.paired
    every = {
        "cost_per_success": (result.change.relative_cost_per_success, result.cases),
        "total_cost": (result.change.relative_cost_per_run, result.cases),
        "geometric_mean": _geometric_mean(paired.totals, result.settings.rule),
        "tokens": (_tokens(result, ["all"]), result.cases),
    }
    claimed = quote.statistic if quote else None
    if quote and quote.is_median:
        for name, per_case in (("median", "total_cost"), ("median_tokens", "tokens")):
            every[name] = (
                _median(by_case(result, per_case), result.settings.rule.confidence),
                result.cases,
            )
    elif claimed == "seconds":
        every[claimed] = (result.change.relative_seconds, result.cases)
    elif claimed == "output_tokens":
        every[claimed] = (_tokens(result, ["output"]), result.cases)
    elif claimed == "input_tokens":  # all that was sent, cached or not
        cached = [kind for kind in paired.known_token_kinds if kind.startswith("cache")]
        every[claimed] = (_tokens(result, ["input", *cached]), result.cases)
    return every


def by_case(result: Comparison, statistic: str) -> Floats:
    """Each case's relative change in what a run costs, uses or takes. NaN where it is unknown."""
    paired = result.paired
    kinds = {
        "tokens": ["all"],
        "output_tokens": ["output"],
        "input_tokens": ["input", "cache_read", "cache_write"],
    }
    rows = [paired.token_rows[kind] for kind in kinds.get(statistic, ()) if kind in paired.token_rows]
    if statistic == "seconds":
        rows = [] if paired.seconds_row is None else [paired.seconds_row]
    elif statistic not in kinds:
        rows = [COST]
    before, after = paired.totals[rows].sum(axis=0) / paired.totals[RUNS]
    with np.errstate(all="ignore"):
        return np.where((before == after) & bool(rows), 0.0, after / before - 1)


def _median(values: Floats, confidence: float) -> Estimate:
    """With the order statistics that hold it, whatever their distribution."""
    if not len(values) or np.isnan(values).any():
        return UNDEFINED
    ordered, outside = (
        np.sort(values),
        int((bdtr(np.arange(len(values)), len(values), 0.5) <= (1 - confidence) / 2).sum()),
    )
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (-1, np.inf)
    return estimate(np.median(values), low, high)


def _tokens(result: Comparison, kinds: list[str]) -> Estimate:
    paired, rule = result.paired, result.settings.rule
    if not result.cases or not paired.token_rows.keys() >= set(kinds):
        return UNDEFINED
    rows = [paired.token_rows[kind] for kind in kinds]
    totals, by_run = (
        np.stack([each[RUNS], each[PASSES], each[rows].sum(axis=0)])
        for each in (paired.totals, paired.by_run)
    )
    resampled = draw_with_progress(
        replace(paired, totals=totals, by_run=by_run).for_method(rule.method), rule
    )
    return estimate(*Ratio(resampled, COST, RUNS).relative_change())


def _geometric_mean(totals: Floats, rule: Rule) -> tuple[Estimate, int]:
    """Over the cases that cost something on both arms, since no other has a ratio with a logarithm."""
    per_run = totals[COST] / totals[RUNS]
    usable = per_run[:, (per_run > 0).all(axis=0)]
    if np.isnan(per_run).any() or not usable.size:
        return UNDEFINED, usable.shape[1]
    if (
        rule.method.needs_moments or rule.grading == "score"
    ):  # a mean over cases has no noise between runs to go by
        rule = replace(rule, method=STANDARD, grading="pass")
    with progress.bar("Resampling", rule.total_draws, "draws") as bar, np.errstate(over="ignore"):
        return estimate(*np.expm1(mean_difference(np.log(usable), rule, bar.update))), usable.shape[1]


def table(scopes: Mapping[str, Changes]) -> pd.DataFrame:
    rows = [
        (statistic, scope, cases, change.value, change.low, change.high)
        for scope, every in scopes.items()
        for statistic, (change, cases) in every.items()
    ]
    frame = pd.DataFrame(rows, columns=["statistic", "scope", "cases", "value", "low", "high"])
    return frame.astype(dict.fromkeys(["value", "low", "high"], float))


def judge_claim(quote: Quoted, scope: str, every: Changes) -> Claim:
    statistic = _statistic_of(quote, every)
    change, saving = every[statistic][0], quote.saving
    if change.value is None:
        return Claim(saving, statistic, scope, change, False, False, "unknown", quoted=quote)
    status = "overstated" if saving > -change.value else "understated"
    status = "reproduced" if matches(quote, change) else "reversed" if change.value > ROUNDING else status
    is_overstated = status in ("overstated", "reversed")
    return Claim(
        saving, statistic, scope, change, is_overstated, _holds(change, saving), status, quoted=quote
    )


def matches(quote: Quoted, change: Estimate) -> bool:
    if change.value is None or change.value >= 0:
        return False
    if quote.matches(-change.value) or not quote.is_rough:
        return quote.matches(-change.value)
    if change.low is None:
        return quote.is_near(-change.value)
    return _holds(change, quote.saving)


def _holds(change: Estimate, saving: float) -> bool:
    if change.low is None or change.high is None:
        return False
    return change.low - ROUNDING <= -saving <= change.high + ROUNDING


def _statistic_of(quote: Quoted, every: Changes) -> str:
    """A figure that names nothing is about cost; or about tokens, where those are all that there is."""
    has_only_tokens = (
        every["total_cost"][0].value is None and every.get("tokens", (UNDEFINED,))[0].value is not None
    )
    named = quote.statistic or ("tokens" if has_only_tokens and not quote.names_money else None)
    if quote.is_median:
        return "median_tokens" if named else "median"
    if named:
        return named
    known = {name: -value for name in OF_COST if (value := every[name][0].value) is not None}
    gaps = {name: round(abs(known[name] - quote.saving), 9) for name in known}
    matched = sorted((name for name in known if matches(quote, every[name][0])), key=gaps.__getitem__)
    return matched[0] if matched else min(known, key=known.__getitem__, default="cost_per_success")


def bill_of(options: Mapping[str, Any]) -> Bill | None:
    if options["spend"] is None:
        if options["fee"] is not None:
            raise ConfigurationError(
                "fee needs spend, your bill for a month. Give it with spend= or --spend."
            )
        return None
    (spend, sign), (fee, fee_sign) = (checks.money(name, options[name] or 0) for name in ("spend", "fee"))
    if sign and fee_sign and sign != fee_sign:
        raise ConfigurationError(
            f"spend is in {sign.strip()}, and fee in {fee_sign.strip()}. Give both in one."
        )
    return Bill(spend, fee, sign or fee_sign)


def worth(per_run: Estimate, bill: Bill | None) -> Estimate | None:
    if bill is None:
        return None
    ends = per_run.value, per_run.high, per_run.low
    return Estimate(*(None if end is None else -end * bill.spend - bill.fee for end in ends))
