"""The statistics that savings are quoted in, and a claim beside the one that it is about."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from savings_kit import checks, progress
from savings_kit.auditing.quoted import Bill, Quoted
from savings_kit.auditing.result import Claim
from savings_kit.comparison.compare import Comparison, draw_with_progress
from savings_kit.errors import ConfigurationError
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.stats.arrays import ROUNDING, Floats
from savings_kit.stats.methods import STANDARD
from savings_kit.stats.paired import Ratio, mean_difference
from savings_kit.stats.resampled import COST, PASSES, RUNS
from savings_kit.stats.rule import Rule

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
