"""A search for savings, as a document."""

from typing import Any

import numpy as np
import pandas as pd

from savings_kit import wording
from savings_kit.planning.settling import cheapest_to_settle
from savings_kit.replay.result import Savings
from savings_kit.results import estimate, facts_of, tone_of
from savings_kit.stats.resampled import BASELINE, COST, PASSES
from savings_kit.views import challenges, parts, phrases
from savings_kit.views.document import Cell, Document, Grid, Section

_DEAREST = 0.9  # the quantile of cost above which runs are called the dearest
_TOKENS = {
    "input": "uncached input",
    "cache_read": "cache reads",
    "cache_write": "cache writes",
    "output": "output",
}
_ASSUMES = {
    "cap": "It assumes that a run stops exactly at the cap, and then fails. Real runs overshoot by a request.",
    "switch": "It assumes that your work is like these cases.",
    "cascade": "It assumes the checker that you described, and a clean restart.",
}


def name_of(found: Savings, row: "pd.Series[Any]") -> str:
    if row["kind"] == "cap":
        return f"Stop any run at {wording.chosen_money(row['cap'], found.currency)}"
    if row["kind"] == "switch":
        return f"Switch to {phrases.short(row['arm'])}"
    return f"Try {phrases.short(row['arm'])} first, then {phrases.short(found.baseline)}"


def describe(found: Savings) -> Document:
    facts = facts_of(found)
    row, tried = (
        facts.answer,
        f"{len(found.policies):,} {'policy' if len(found.policies) == 1 else 'policies'}",
    )
    if row is None:
        title = f"No saving is proven, and there is no lead, in a replay of {tried}"
        lines = {
            "Money": _where_it_goes(found),
            "Next": "Run a change, such as a cheaper model, on these cases.",
        }
    else:
        less = f"each success would cost {wording.rounded(row['change'])} less"
        title = (
            f"{name_of(found, row)}: {less}"
            if row["proven"]
            else f"Not proven, but a lead. {name_of(found, row)}: {less}"
        )
        lines = {
            "Cost": _cost(found, row, tried),
            "Quality": _quality(found, row),
            "Worth": _worth(found, row),
            "Money": _where_it_goes(found),
            "Replay": f"This is a replay of runs that were made. {_ASSUMES[row['kind']]}",
            "Next": _next(found, row),
        }
    trials = facts_of(facts.behind).trials if facts.behind else ()
    return Document(
        [
            Section("verdict", "", [parts.answer(title, "", tone_of(found), found.findings, lines=lines)]),
            parts.findings_section(found.findings),
            Section("policies", "Every policy", [_policies(found)], brief=False),
            Section("tokens", "The baseline's tokens", _tokens(found), brief=False),
            challenges.section(trials),
        ]
    )


def _cost(found: Savings, row: "pd.Series[Any]", tried: str) -> str:
    after = row["cost_per_run"] / row["pass_rate"]
    now, before = (wording.money(each, found.currency) for each in (after, after / (1 + row["change"])))
    change = wording.less_or_more(row["change"]) + phrases.span(
        estimate(row["change"], row["low"], row["high"])
    )
    return f"{now} for a success, against {before}: {change}, allowing for the {tried} tried."


def _quality(found: Savings, row: "pd.Series[Any]") -> str:
    kept = f"It gives {100 * row['successes_kept']:.1f} successes for every 100 now"
    if row["pass_rate_low"] > -found.margin:
        return f"Held. {kept}; any fall in the pass rate is under {wording.margin_points(found.margin)}."
    most = wording.percent(-row["pass_rate_low"], edge=found.margin, unit="")
    return f"Not proven. {kept}, and a fall of up to {most} points is not ruled out."


def _worth(found: Savings, row: "pd.Series[Any]") -> str:
    if (spend := facts_of(found).spend) is None or not row["proven"]:
        return ""
    amount, currency = spend

    def write(share: float) -> str:
        return wording.rough_money(share * amount, currency)

    ends = (
        phrases.span_saved(-row["bill_high"], -row["bill_low"], write)
        if np.isfinite(row["bill_high"])
        else "no range"
    )
    way = "would fall" if row["bill"] < 0 else "would rise"
    bill = wording.chosen_money(amount, currency)
    return f"A bill of {bill} a month {way} by about {write(abs(row['bill']))} ({ends})."


def _where_it_goes(found: Savings) -> str:
    own = facts_of(found).own
    passed, cost = own.by_run[[PASSES, COST]][:, own.arm[own.rows] == BASELINE]
    if not cost.any():
        return "The baseline's runs cost nothing."
    failures = (
        f"Failed runs took {wording.percent(cost[passed == 0].sum() / cost.sum())} of the baseline's money."
    )
    is_dear = cost > np.quantile(cost, _DEAREST)
    if not is_dear.any():
        return failures
    share, rate = wording.percent(cost[is_dear].sum() / cost.sum()), wording.percent(passed[is_dear].mean())
    dearest = f"The dearest {int(is_dear.sum()):,} of {len(cost):,} runs"
    return f"{failures} {dearest} took {share}, and {rate} of those succeeded."


def _next(found: Savings, row: "pd.Series[Any]") -> str:
    behind = facts_of(found).behind
    if found.doubts:
        return "Clear up the doubt above before you rely on these figures."
    if row["proven"]:
        return "Make the change, and check it on live traffic."
    if row["kind"] == "cascade" or behind is None:
        return (
            "Run the cascade as a version of its own on a few cases, and plan a comparison from that pilot."
        )
    way = cheapest_to_settle(behind, "robust")
    if way is None or way.goal != "saving":
        return "No practical number of runs is likely to confirm it."
    repeats = f", {way.repeats:,} times each" if way.repeats > 1 else ""
    price = wording.rough_money(way.spend, found.currency)
    return f"To confirm it, compare it with the baseline on about {way.cases:,} new cases{repeats}, for about {price}."


def _policies(found: Savings) -> Grid:
    rows: list[list[str | Cell]] = [
        [
            name_of(found, row),
            "Proven" if row["proven"] else "Quality fell" if row["is_worse"] else "Not proven",
            parts.with_interval(estimate(row["change"], row["low"], row["high"]), parts.signed_percent),
            wording.percent(row["successes_kept"]),
        ]
        for _, row in facts_of(found).table.iterrows()
    ]
    return Grid(["Policy", "Answer", "Cost per success", "Successes kept"], rows, words=2)


def _tokens(found: Savings) -> list[Grid]:
    own = facts_of(found).own
    known = [kind for kind in _TOKENS if kind in own.known_token_kinds]
    counts = {kind: float(own.totals[own.token_rows[kind], BASELINE].sum()) for kind in known}
    rows = [[wording.capitalised(_TOKENS[kind]), wording.tokens(count)] for kind, count in counts.items()]
    if counts.get("cache_read") and "input" in counts:
        every = sum(count for kind, count in counts.items() if kind != "output")
        rows.append(["Input that the cache served", wording.percent(counts["cache_read"] / every)])
    return [Grid(["Kind", "In all"], rows)] if rows else []
