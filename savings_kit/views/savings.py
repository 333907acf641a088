"""A search for savings, as a document."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import wording
from savings_kit.comparison.verdict_text import BASIS_WORDS
from savings_kit.replay.challenging import Challenged
from savings_kit.replay.confirming import cheapest_to_confirm
from savings_kit.replay.result import Savings
from savings_kit.results import estimate, facts_of, tone_of
from savings_kit.stats.arrays import Flags, Floats
from savings_kit.stats.resampled import BASELINE, COST, PASSES
from savings_kit.views import challenges, first_screen, parts, phrases
from savings_kit.views.document import Block, Cell, Document, Grid, Paragraph, Section

_DEAREST = 0.9  # the quantile of cost above which runs are called the dearest
_TOKENS = {
    "input": "input",
    "total": "in all",
    "cache_read": "cache reads",
    "cache_write": "cache writes",
    "output": "output",
}
_REPLAY = "This is a replay of runs that were made."
_ASSUMES = {
    "cap": "It assumes that a run stops exactly at the cap, and then fails. Real runs overshoot by a request.",
    "switch": "It assumes that your work is like these cases.",
    "cascade": "It assumes the checker that you described, and a clean restart.",
}


def describe(found: Savings) -> Document:
    facts = facts_of(found)
    answer = facts.answer
    title, lines = _with_answer(found, answer) if answer else _without_answer(found)
    lines["Read"] = first_screen.columns_read(
        facts.own.provenance.columns, {"cost": "cost", "passed": "passes"}
    )
    return Document(
        [
            Section("verdict", "", [parts.answer(title, "", tone_of(found), found.findings, lines=lines)]),
            Section("money", "Where the baseline's money goes", _money(found)),
            parts.findings_section(found.findings),
            Section("policies", "Every policy", _policies(found), brief=False),
            challenges.section(answer.trials if answer else ()),
            Section("footnote", "", [Paragraph(_footnote(found), quiet=True)]),
        ]
    )


def _footnote(found: Savings) -> str:
    return (
        f"Robust method (version {found.method_version}), margin {wording.margin_points(found.margin)}, confidence "
        f"{wording.level(found.confidence)} for all policies together, {facts_of(found).rule.resamples:,} resamples, "
        f"seed {found.seed}. It rests on {BASIS_WORDS[found.cost_basis]}."
    )


def _tried(found: Savings) -> str:
    return f"{len(found.policies):,} {'policy' if len(found.policies) == 1 else 'policies'}"


def _without_answer(found: Savings) -> tuple[str, dict[str, str]]:
    why = "None of them both lowered the cost of a success and kept the pass rate."
    lines = {
        "Replay": f"{_REPLAY} It tried {_tried(found)}. {why}"
        if len(found.policies)
        else f"{_REPLAY} Their costs are too alike for any cap, and there is no other arm to switch to.",
        "Next": "Run a change, such as a cheaper model, on these cases.",
    }
    return "No saving was found in these runs, and no lead", lines


def _with_answer(found: Savings, answer: Challenged) -> tuple[str, dict[str, str]]:
    row, policy = answer.row, answer.policy
    title = f"{policy.name}: each success would cost {wording.rounded(row['change'])} less"
    lines = {
        "Cost": _cost(found, row),
        "Quality": _quality(found, row),
        "Why": _why(found, policy.cap) if policy.kind == "cap" else "",
        "Worth": _worth(found, answer),
        "Replay": f"{_REPLAY} {_ASSUMES[policy.kind]}",
        "Next": _next(found, answer),
        "Checked": "" if answer.doubts else challenges.checked(answer.trials),
    }
    return title if row["is_saving"] else f"Not proven, but a lead. {title}", lines


def _cost(found: Savings, row: "pd.Series[Any]") -> str:
    after = row["cost_per_run"] / row["pass_rate"]
    now, before = (wording.money(each, found.currency) for each in (after, after / (1 + row["change"])))
    change = wording.less_or_more(row["change"]) + phrases.span(
        estimate(row["change"], row["low"], row["high"])
    )
    return f"{now} for a success, against {before}: {change}, allowing for the {_tried(found)} tried."


def _quality(found: Savings, row: "pd.Series[Any]") -> str:
    kept = f"It gives {100 * row['successes_kept']:.1f} successes for every 100 now"
    if row["pass_rate_low"] > -found.margin:
        return f"Held. {kept}; any fall in the pass rate is under {wording.margin_points(found.margin)}."
    most = wording.percent(-row["pass_rate_low"], edge=found.margin, unit="")
    return f"Not proven. {kept}, and a fall of up to {most} points is not ruled out."


def _why(found: Savings, cap: float) -> str:
    passed, cost = _baseline_runs(found)
    return _share_of(f"that cost over {wording.chosen_money(cap, found.currency)}", cost > cap, passed, cost)


def _worth(found: Savings, answer: Challenged) -> str:
    row = answer.row
    if (spend := facts_of(found).spend) is None:
        return ""
    if answer.doubts or not row["is_saving"]:
        return "No sum is put on your bill until the saving is proven."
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


def _next(found: Savings, answer: Challenged) -> str:
    if answer.doubts:
        return "Clear up the doubt above before you rely on these figures."
    if answer.row["is_saving"]:
        return "Make the change, and check it on live traffic."
    policy = answer.policy
    if (way := cheapest_to_confirm(policy, facts_of(found).rule)) is None:
        return "No practical number of runs is likely to confirm it."
    repeats = f", {way.repeats:,} times each" if way.repeats > 1 else ""
    design = f"on about {way.cases:,} new cases{repeats}, for about {wording.rough_money(way.spend, found.currency)}"
    baseline, arm = wording.short(found.baseline), wording.short(policy.arm)
    if policy.kind == "switch":
        return f"To confirm it, compare {arm} with {baseline} {design}."
    arms = baseline if policy.kind == "cap" else f"{arm} and {baseline}"
    return f"To confirm it, run {arms} {design}, and search those runs."


def _baseline_runs(found: Savings) -> Floats:
    """Whether each passed, and what it cost."""
    own = facts_of(found).own
    runs: Floats = own.by_run[[PASSES, COST]][:, own.arm[own.rows] == BASELINE]
    return runs


def _share_of(which: str, chosen: Flags, passed: Floats, cost: Floats) -> str:
    share, runs = wording.percent(cost[chosen].sum() / cost.sum()), wording.count(int(chosen.sum()), "run")
    return f"The {runs} {which} took {share} of the money, and {int(passed[chosen].sum()) or 'none'} of them succeeded."


def _money(found: Savings) -> list[Block]:
    passed, cost = _baseline_runs(found)
    if not cost.any():
        return [Paragraph("Its runs cost nothing."), *_tokens(found)]
    cases, total = len(facts_of(found).own.cases), wording.money(cost.sum(), found.currency, total=True)
    said = [f"{len(cost):,} runs of {cases:,} cases cost {total}."]
    if failed := int((passed == 0).sum()):
        share = wording.percent(cost[passed == 0].sum() / cost.sum())
        said.append(f"The {failed:,} that failed took {share} of it.")
    if (is_dear := cost > np.quantile(cost, _DEAREST)).any():
        said.append(_share_of("that cost most", is_dear, passed, cost))
    return [Paragraph(" ".join(said)), *_tokens(found)]


def _tokens(found: Savings) -> list[Paragraph]:
    facts = facts_of(found)
    own = facts.own
    counts = {kind: float(own.totals[own.token_rows[kind], BASELINE].sum()) for kind in own.known_token_kinds}
    if not counts:
        return []
    text = (
        f"Tokens: {', '.join(f'{wording.tokens(count)} {_TOKENS[kind]}' for kind, count in counts.items())}."
    )
    if counts.get("cache_read") and counts.get("input"):
        sent = sum(count for kind, count in counts.items() if kind != "output")
        text += f" The cache served {wording.percent(counts['cache_read'] / sent)} of the input"
        if facts.input_may_hold_cache:
            text += (
                f", or {wording.percent(counts['cache_read'] / counts['input'])} if that count includes it"
            )
        text += "."
    return [Paragraph(text)]


def _policies(found: Savings) -> list[Grid]:
    facts = facts_of(found)
    rows: list[list[str | Cell]] = [
        [
            facts.policies[place].name,
            _outcome(row),
            parts.with_interval(estimate(row["change"], row["low"], row["high"]), parts.signed_percent),
            wording.percent(row["successes_kept"]),
        ]
        for place, row in zip(facts.table.index, facts.table.to_dict("records"), strict=True)
    ]
    return [Grid(["Policy", "Answer", "Cost per success", "Successes kept"], rows, words=2)] if rows else []


def _outcome(row: Mapping[Any, Any]) -> str:
    if row["is_saving"]:
        return "Proven" if row["proven"] else "In doubt"
    if row["pass_rate_high"] < 0:
        return "Quality fell"
    return "Costs more" if row["low"] > 0 else "Not proven"
