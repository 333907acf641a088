"""Audit a saving that comes with totals only."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks
from savings_kit.answer import Answer, Blocker
from savings_kit.auditing.claim import ALL, OF_COST, Bill, Claim, bill_of, judge_claim, read, worth
from savings_kit.comparison.pair import choose_arms
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.option_declaration import lists_options, resolved
from savings_kit.options import TotalsOptions
from savings_kit.results import UNDEFINED, Estimate, Gated, estimate
from savings_kit.runs.suggest import explains_refusals
from savings_kit.runs.table import read_totals
from savings_kit.stats.intervals import newcombe, wilson
from savings_kit.stats.verdict import NO_INTERVAL, Intervals


@dataclass(frozen=True, repr=False, eq=False)
class TotalsAudit(Gated):
    """What totals can say of a quoted saving. They give cost no interval, so they never confirm one.

    Attributes:
        outcome: contradicted, where the pass rate is shown to fall or both the bill and the cost of a success
            rose; overstated; or else not_shown.
        claim: The quoted saving, if one was given. Its change has no `low` or `high`.
        quality: held, worse, unproven, or not_measured where the passes are blank.
        totals: The baseline's row and the variant's: `arm`, `runs`, `passes`, `cost` and any `total_tokens`.
        pass_rate: The change, with Newcombe's interval, which takes every run as independent.
        relative_cost_per_success, relative_cost_per_run: The changes in cost, which have no interval.
        worth: Given `spend`, the money saved a month after the fee, with no interval.
        margin, confidence: As they were resolved.
        currency: The sign that amounts are printed with.
        findings: What else a reader should know.
    """

    _FORMAT = ("savings-kit/totals-audit", 1)

    outcome: str
    claim: Claim | None
    quality: str
    totals: pd.DataFrame
    pass_rate: Estimate
    relative_cost_per_success: Estimate
    relative_cost_per_run: Estimate
    worth: Estimate | None
    margin: float
    confidence: float
    currency: str
    findings: tuple[Finding, ...]
    _: KW_ONLY
    bill: Bill | None
    tokens: Estimate  # the relative change in those of a run

    @property
    def answer(self) -> Answer:
        return Answer("open" if self.outcome == "not_shown" else "no", (Blocker.ONLY_TOTALS,))


@lists_options(TotalsOptions)
@explains_refusals(of_totals=True)
def audit_totals(table: Any, **given: Any) -> TotalsAudit:
    """Check a quoted saving against each version's totals, where the runs themselves are not published.

    Args:
        table: A file, a DataFrame or a list of records, with the columns arm, runs, passes, and cost or total_tokens.
        **given: Those of `TotalsOptions`.

    Returns:
        The `TotalsAudit`, which also lists what to ask the vendor for.

    Raises:
        InputError: The table cannot be read, or has a version twice.
        ConfigurationError: An option is wrong, or the claim is about something that totals do not hold.

    Examples:
        >>> import savings_kit as sk
        >>> old = {"arm": "old", "runs": 200, "passes": 150, "cost": 80}
        >>> new = {"arm": "new", "runs": 200, "passes": 152, "cost": 20}
        >>> checked = sk.audit_totals([old, new], baseline="old", claim="4x")  # invented totals
        >>> checked.claim.status, checked.quality
        ('reproduced', 'unproven')
    """
    options = TotalsOptions(given)
    asked = resolved(TotalsOptions, options)
    quote, bill = read(asked["claim"], asked["claim_of"]), bill_of(asked)
    every, currency, findings = read_totals(table, asked)
    statistics = (None, *OF_COST, *(["tokens"] if "total_tokens" in every else []))
    if quote and (quote.statistic not in statistics or quote.is_median):
        raise ConfigurationError(
            "These totals do not hold what the claim is about. They give cost, passes and any total_tokens, so the "
            "claim must be about cost or all tokens. Ask for the runs."
        )
    totals = _two_arms(every, asked["baseline"], asked["variant"])
    runs, passes, cost = (totals[name].to_numpy(float) for name in ("runs", "passes", "cost"))
    per_success, per_run = _relative(cost, passes), _relative(cost, runs)
    changes = {"cost_per_success": (per_success, 0), "total_cost": (per_run, 0)}
    tokens = (
        _relative(totals["total_tokens"].to_numpy(float), runs) if "total_tokens" in totals else UNDEFINED
    )
    claim = judge_claim(quote, ALL, changes | {"tokens": (tokens, 0)}) if quote else None
    before, after = (wilson(*counts, asked["confidence"]) for counts in zip(passes, runs, strict=True))
    change = newcombe(after, before)
    answers = Intervals(change, NO_INTERVAL, NO_INTERVAL, asked["margin"], True, np.array(passes[1] == 0))
    quality = "held" if answers.is_held else "worse" if answers.is_worse else "unproven"
    if runs[0] != runs[1]:
        text = f"The versions made {runs[0]:,.0f} and {runs[1]:,.0f} runs, so their bills are compared run for run."
        findings.append(Finding("uneven_repeats", text))
    return TotalsAudit(
        outcome="contradicted" if answers.fails_on_quality else _outcome(claim, per_success, per_run),
        claim=claim,
        quality="not_measured" if np.isnan(passes).any() else quality,
        totals=totals,
        pass_rate=estimate(*change),
        relative_cost_per_success=per_success,
        relative_cost_per_run=per_run,
        worth=worth(per_run, bill),
        margin=asked["margin"],
        confidence=asked["confidence"],
        currency=currency,
        findings=tuple(findings),
        bill=bill,
        tokens=tokens,
    )


def _outcome(claim: Claim | None, *costs: Estimate) -> str:
    if claim is None or not claim.is_overstated:
        return "not_shown"
    if claim.status == "reversed":
        return "contradicted" if all(each.value is None or each.value > 0 for each in costs) else "overstated"
    return (
        "not_shown" if claim.quoted.is_ceiling else "overstated"
    )  # totals cannot say what the best case did


def _two_arms(every: pd.DataFrame, baseline: str | None, variant: str | None) -> pd.DataFrame:
    arms = list(choose_arms(every, baseline, variant))
    totals = every.set_index("arm").loc[arms].reset_index()
    if len(totals) > 2:
        raise InputError(
            f"The totals have several rows for {checks.listing(totals['arm'][totals['arm'].duplicated()].unique())}. "
            "Keep one row for each version. If the rows are runs, audit them as runs."
        )
    return totals


def _relative(cost: Any, units: Any) -> Estimate:
    with np.errstate(all="ignore"):
        before, after = cost / units
        change = float(after / before - 1)
    return Estimate(change, None, None) if math.isfinite(change) and math.isfinite(before) else UNDEFINED
