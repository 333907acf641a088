"""Walk from the sum of the records to that of the invoice."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from savings_kit import checks
from savings_kit.billing.invoice import USAGE, Invoice
from savings_kit.billing.periods import Period
from savings_kit.findings import Finding, with_cure
from savings_kit.io.costs.rates import spellings

_OTHER_KINDS = ("tax", "credits", "purchases", "adjustments", "corrections", "other_services")
_POOLED = ""  # the key of the models that are not matched by name
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|latest)$")
_HALF_A_CENT = 0.005
# A difference in rates is steady where this share of at least so many lines lie this near to one ratio.
_STEADY_SHARE, _STEADY_LINES, _STEADY_WITHIN = 0.8, 3, 0.005
_LEAST_RATE = 0.001  # a smaller difference is rounding


@dataclass(frozen=True)
class Walk:
    period: Period
    items: dict[str, float]  # `records`, what lies between, and `invoice`
    days_without_records: list[int]
    models_without_records: list[str]
    rates: dict[str, float]  # by how much the invoice is steadily above the records, for a model or for ""
    findings: list[Finding]


def walk(daily: pd.DataFrame, invoice: Invoice) -> Walk:
    usage = invoice.lines[invoice.lines["kind"] == USAGE].astype({"start": int, "end": int})
    period = Period(int(usage["start"].min()), int(usage["end"].max()))
    records = period.rows(daily)
    usage, records, findings = _with_keys(usage, records)
    blocks = _blocks(usage, records)
    days = np.unique(records["day"])
    is_silent = np.searchsorted(days, blocks["start"]) == np.searchsorted(days, blocks["end"])
    silent, unrecorded = blocks[is_silent], blocks[~is_silent & (blocks["calls"] == 0)]
    matched = blocks[blocks["calls"] > 0]
    rates = _steady_rates(matched)
    between = {
        "days_without_records": silent["amount"].sum(),
        "models_without_records": unrecorded["amount"].sum(),
        "not_invoiced": matched["cost"].sum() - records["cost"].sum(),
        "calls_without_cost": matched["estimated"].sum(),
        "rates": sum(amount for _, amount in rates.values()),
        **{kind: invoice.lines["amount"][invoice.lines["kind"] == kind].sum() for kind in _OTHER_KINDS},
    }
    items = {"records": float(records["cost"].sum())}
    items |= {name: float(amount) for name, amount in between.items() if abs(amount) >= _HALF_A_CENT}
    total = math.fsum(invoice.lines["amount"])
    items |= {"unexplained": total - math.fsum(items.values()), "invoice": total}
    charged = silent[silent["amount"] != 0]
    return Walk(
        period,
        items,
        sorted(
            {
                day
                for start, end in zip(charged["start"], charged["end"], strict=True)
                for day in range(start, end)
            }
        ),
        sorted(set(unrecorded["key"][unrecorded["amount"] != 0])),
        {key: rate for key, (rate, _) in rates.items()},
        [*invoice.findings, *findings, *_about_offsets(matched, rates, total)],
    )


def _key(model: str) -> str:
    """One spelling for ``anthropic/claude-x-20260101`` and ``Claude X``."""
    return re.sub(r"[\W_]+", "-", _SNAPSHOT.sub("", spellings(model)[-1]))


def _with_keys(
    usage: pd.DataFrame, records: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[Finding]]:
    """Where each side has models that the other lacks, they may be the same ones, so they are pooled."""
    theirs = {model: _key(model) for model in usage["model"].unique()}
    ours = {model: _key(model) for model in records["model"].unique()}
    only_theirs = [model for model, key in theirs.items() if key not in ours.values()]
    only_ours = [model for model, key in ours.items() if key not in theirs.values()]
    findings = []
    if only_theirs and only_ours:
        theirs |= dict.fromkeys(only_theirs, _POOLED)
        ours |= dict.fromkeys(only_ours, _POOLED)
        if named := list(filter(None, only_theirs)):
            text = (
                f"Only the invoice names {checks.listing(named)}, and only the records name "
                f"{checks.listing(only_ours)}. They were set against each other as one."
            )
            cure = "If some are the same model, give them one name."
            findings.append(with_cure("invoice_models_unmatched", text, cure))
    return (
        usage.assign(key=usage["model"].map(theirs)),
        records.assign(key=records["model"].map(ours)),
        findings,
    )


def _blocks(usage: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """For each model, the stretches of days that its lines cover, joined where they overlap, with their records."""
    every = []
    for key, lines in usage.sort_values("start").groupby("key"):
        is_new = ~(lines["start"] < lines["end"].cummax().shift())
        blocks = lines.groupby(is_new.cumsum()).agg({"start": "min", "end": "max", "amount": "sum"})
        own = records[records["key"] == key]
        at = np.searchsorted(blocks["start"], own["day"], side="right") - 1
        is_inside = (at >= 0) & (own["day"].to_numpy() < blocks["end"].to_numpy()[at])
        for name in ("calls", "cost", "estimated", "bill"):
            blocks[name] = np.bincount(at[is_inside], own[name].to_numpy(float)[is_inside], len(blocks))
        every.append(blocks.assign(key=key))
    return pd.concat(every, ignore_index=True)


def _rate_keys(matched: pd.DataFrame) -> "pd.Series[str]":
    """Models with too few lines of their own are judged together."""
    has_enough = matched.groupby("key")["key"].transform("size") >= _STEADY_LINES
    return matched["key"].where(has_enough, _POOLED)


def _steady_rates(matched: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """Each steady relative difference, and the money that it comes to."""
    found = {}
    for key, blocks in matched.groupby(_rate_keys(matched)):
        spent = blocks[blocks["bill"] > 0]
        if len(spent) < _STEADY_LINES:
            continue
        expected = spent["bill"] * (spent["amount"] / spent["bill"]).median()
        near = spent[(spent["amount"] - expected).abs() <= _STEADY_WITHIN * expected + _HALF_A_CENT]
        if len(near) < _STEADY_SHARE * len(spent):
            continue
        rate = float(near["amount"].sum() / near["bill"].sum() - 1)
        if abs(rate) >= _LEAST_RATE and abs(rate) * near["bill"].sum() > _HALF_A_CENT * len(near):
            found[str(key)] = rate, rate * float(spent["bill"].sum())
    return found


def _about_offsets(
    matched: pd.DataFrame, rates: dict[str, tuple[float, float]], total: float
) -> list[Finding]:
    """A small remainder may hide large differences that cancel."""
    rate = _rate_keys(matched).map({key: rate for key, (rate, _) in rates.items()}).astype(float).fillna(0)
    left = matched["amount"] - matched["bill"] * (1 + rate)
    left = left[left.abs() > _HALF_A_CENT]
    cancelled = min(left[left > 0].sum(), -left[left < 0].sum())
    if not total or cancelled <= 0.01 * abs(total):
        return []
    text = (
        f"The invoice is above the records on some lines and below on others. Differences of "
        f"{cancelled / abs(total):.0%} of it cancel, and are not in what is unexplained. Its days may be in another "
        "time zone than UTC."
    )
    return [Finding("invoice_differences_cancel", text)]
