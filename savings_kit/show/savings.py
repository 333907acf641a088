"""A search for savings, as a document."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import wording
from savings_kit.comparison.result import BASIS_WORDS
from savings_kit.planning.find import Challenged, Savings, case_means, cheapest_to_confirm, judging_leads
from savings_kit.results import estimate
from savings_kit.show import parts
from savings_kit.show.comparison import columns_read
from savings_kit.show.document import Block, Cell, Document, Grid, Paragraph, Section
from savings_kit.stats.intervals import Flags, Floats
from savings_kit.stats.power import robust_cases
from savings_kit.stats.resampling import BASELINE, COST, PASSES

_REPLAY = "This is a replay of runs that were made."
_ASSUMES = {
    "cap": "It assumes that a run stops exactly at the cap, and then fails. Real runs overshoot by a request.",
    "switch": "It assumes that your work is like these cases.",
    "cascade": "It assumes the checker that you described, and a clean restart.",
}
_NEARLY_ALL = 0.995


def without_answer(found: Savings) -> tuple[str, dict[str, str]]:
    title = "No saving was found in these runs, and no lead"
    run_a_change = "Run a change, such as a cheaper model, on these cases."
    if found.table.empty:
        why = "Their costs are too alike for any cap, and there is no other arm to switch to."
        return title, {"Replay": f"{_REPLAY} {why}", "Next": run_a_change}
    why = "None of them both lowered the cost of a success and kept the pass rate."
    cheaper = found.table[found.table["change"] < 0]
    could_cascade = found.checker is None and (cheaper["kind"] == "switch").any()
    return title, {
        "Replay": f"{_REPLAY} It tried {_tried(found)}. {why}",
        "Cheapest": _in_brief(found, cheaper.index[0]) if len(cheaper) else "",
        "Next": "If you can check an answer in production, describe that checker with false_accepts= or "
        "--false-accepts. Cascades are then tried too."
        if could_cascade
        else run_a_change,
    }


def with_answer(found: Savings, answer: Challenged) -> tuple[str, dict[str, str]]:
    row, policy = answer.row, answer.policy
    title = f"{policy.name}: each success would cost {wording.rounded(row['change'])} less"
    lines = {
        "Cost": _cost(found, row),
        "Quality": _quality(found, answer),
        "Why": _why(found, policy.cap) if policy.kind == "cap" else "",
        "Worth": _worth(found, answer),
        "Also": _other_kinds(found, answer),
        "Replay": f"{_REPLAY} {_ASSUMES[policy.kind]}",
        "Next": _next(found, answer),
        "Checked": "" if answer.doubts else parts.checked(answer.trials),
    }
    return title if row["is_saving"] else f"Not proven, but a lead. {title}", lines


def _tried(found: Savings) -> str:
    return f"{len(found.policies):,} {'policy' if len(found.policies) == 1 else 'policies'}"


def _in_brief(found: Savings, place: int) -> str:
    change, kept = found.table["change"][place], found.table["successes_kept"][place]
    standing = "proven" if found.table["proven"][place] else "not proven"
    return (
        f"{found.replayed[place].name} ({standing}): {wording.less_or_more(change)}, with {100 * kept:.1f} successes "
        "for every 100 now."
    )


def _other_kinds(found: Savings, answer: Challenged) -> str:
    """The best of each other kind of policy, which may be easier to put in place. Beside a lead, leads count too."""
    table = found.table
    good = table[table["proven"]] if answer.row["is_saving"] else judging_leads(table, found.margin)
    others = good[good["kind"] != answer.policy.kind].drop_duplicates("kind")
    return " ".join(_in_brief(found, place) for place in others.index)


def _cost(found: Savings, row: "pd.Series[Any]") -> str:
    after = row["cost_per_run"] / row["pass_rate"]
    now, before = (wording.money(each, found.currency) for each in (after, after / (1 + row["change"])))
    change = wording.less_or_more(row["change"]) + parts.span(
        estimate(row["change"], row["low"], row["high"])
    )
    return f"{now} for a success, against {before}: {change}, allowing for the {_tried(found)} tried."


def _quality(found: Savings, answer: Challenged) -> str:
    row = answer.row
    after, before = wording.percent(row["pass_rate"]), wording.percent(_start(row))
    kept = f"{after} would pass, against {before}: {100 * row['successes_kept']:.1f} successes for every 100 now."
    if row["pass_rate_low"] > -found.margin:
        held = f"Held. {kept} Any fall is under {wording.margin_points(found.margin)}."
        return f"{held} {_much_at_stake(row)}".strip()
    most = wording.percent(-row["pass_rate_low"], edge=found.margin, unit="")
    return f"Not proven. {kept} A fall of up to {most} points is not ruled out. {_too_few(found, answer)}".strip()


def _start(row: "pd.Series[Any]") -> float:
    """The baseline's pass rate, on the policy's cases."""
    return float(row["pass_rate"] - row["pass_rate_change"])


def _much_at_stake(row: "pd.Series[Any]") -> str:
    return parts.much_at_stake(row["pass_rate_low"], _start(row))


def _too_few(found: Savings, answer: Challenged) -> str:
    cases = len(answer.policy.paired.cases)
    fewest = robust_cases(0.0, found.margin, found.rule.confidence, power=0.5)
    if cases >= fewest:
        return ""
    return f"Even a policy that loses no success needs {fewest:,} cases in this search, and it has {cases:,}."


def _why(found: Savings, cap: float) -> str:
    passed, cost = baseline_runs(found)
    return share_of(f"that cost over {wording.chosen_money(cap, found.currency)}", cost > cap, passed, cost)


def _worth(found: Savings, answer: Challenged) -> str:
    row = answer.row
    if (spend := found.spend) is None:
        return ""
    if answer.doubts or not row["is_saving"]:
        return "No sum is put on your bill until the saving is proven."
    amount, currency = spend
    covered = _share_covered(found, answer)

    def write(share: float) -> str:
        return wording.rough_money(share * covered * amount, currency)

    ends = (
        parts.span_saved(-row["bill_high"], -row["bill_low"], write)
        if np.isfinite(row["bill_high"])
        else "no range"
    )
    way = "would fall" if row["bill"] < 0 else "would rise"
    bill = wording.chosen_money(amount, currency)
    worth = f"A bill of {bill} a month {way} by about {write(abs(row['bill']))} ({ends})."
    if covered < _NEARLY_ALL:
        worth += (
            f" That counts only the cases that both arms ran, with {wording.percent(covered)} of the money."
        )
    return worth


def _share_covered(found: Savings, answer: Challenged) -> float:
    """Of the baseline's money, the share in the cases that the policy was replayed on."""
    whole = case_means(found.own)[COST, BASELINE].sum()
    return float(answer.policy.means[COST, BASELINE].sum() / whole)


def _next(found: Savings, answer: Challenged) -> str:
    if answer.doubts:
        return "Clear up the doubt above before you rely on these figures."
    if answer.row["is_saving"]:
        make = "If you can spare those successes, make" if _much_at_stake(answer.row) else "Make"
        return f"{make} the change, and check it on live traffic."
    policy = answer.policy
    if (way := cheapest_to_confirm(policy, found.rule)) is None:
        return "No practical number of runs is likely to confirm it."
    repeats = f", {way.repeats:,} times each" if way.repeats > 1 else ""
    design = f"on about {way.cases:,} new cases{repeats}, for about {wording.rough_money(way.spend, found.currency)}"
    baseline, arm = wording.short(found.baseline), wording.short(policy.arm)
    if policy.kind == "switch":
        return f"To confirm it, compare {arm} with {baseline} {design}."
    arms = baseline if policy.kind == "cap" else f"{arm} and {baseline}"
    return f"To confirm it, run {arms} {design}, and search those runs."


def baseline_runs(found: Savings) -> Floats:
    """Whether each passed, and what it cost."""
    own = found.own
    runs: Floats = own.by_run[[PASSES, COST]][:, own.arm[own.rows] == BASELINE]
    return runs


def share_of(which: str, chosen: Flags, passed: Floats, cost: Floats) -> str:
    share, runs = wording.percent(cost[chosen].sum() / cost.sum()), wording.count(int(chosen.sum()), "run")
    return f"The {runs} {which} took {share} of the money, and {int(passed[chosen].sum()) or 'none'} of them succeeded."


_DEAREST = 0.9  # the quantile of cost above which runs are called the dearest
_TOKENS = {
    "input": "input",
    "total": "in all",
    "cache_read": "cache reads",
    "cache_write": "cache writes",
    "output": "output",
}


def describe_savings(found: Savings) -> Document:
    answer = found.chosen
    title, lines = with_answer(found, answer) if answer else without_answer(found)
    lines["Read"] = columns_read(found.own.provenance.columns, {"cost": "cost", "passed": "passes"})
    return Document(
        [
            Section("verdict", "", [parts.answer(title, "", found.gate(), found.findings, lines=lines)]),
            Section("money", "Where the baseline's money goes", _money(found)),
            parts.findings_section(found.findings),
            Section("policies", "Every policy", _policies(found), brief=False),
            parts.section(answer.trials if answer else ()),
            Section("footnote", "", [Paragraph(_footnote(found), quiet=True)]),
        ]
    )


def _footnote(found: Savings) -> str:
    return (
        f"Robust method (version {found.method_version}), margin {wording.margin_points(found.margin)}, confidence "
        f"{wording.level(found.confidence)} for all policies together, {found.rule.resamples:,} resamples, "
        f"seed {found.seed}. It rests on {BASIS_WORDS[found.cost_basis]}.{_checker(found)}"
    )


def _checker(found: Savings) -> str:
    if (checker := found.checker) is None:
        return ""
    return (
        f" Cascades assume a checker that passes {wording.level(checker.false_accepts)} of wrong answers, rejects "
        f"{wording.level(checker.false_rejects)} of right ones, and costs "
        f"{wording.chosen_money(checker.cost, found.currency)} a check."
    )


def _money(found: Savings) -> list[Block]:
    passed, cost = baseline_runs(found)
    if not cost.any():
        return [Paragraph("Its runs cost nothing."), *_tokens(found)]
    cases, total = len(found.own.cases), wording.money(cost.sum(), found.currency, total=True)
    said = [f"{len(cost):,} runs of {cases:,} cases cost {total}."]
    if failed := int((passed == 0).sum()):
        share = wording.percent(cost[passed == 0].sum() / cost.sum())
        said.append(f"The {failed:,} that failed took {share} of it.")
    if (is_dear := cost > np.quantile(cost, _DEAREST)).any():
        said.append(share_of("that cost most", is_dear, passed, cost))
    return [Paragraph(" ".join(said)), *_tokens(found)]


def _tokens(found: Savings) -> list[Paragraph]:
    own = found.own
    counts = {kind: float(own.totals[own.token_rows[kind], BASELINE].sum()) for kind in own.known_token_kinds}
    if not counts:
        return []
    text = (
        f"Tokens: {', '.join(f'{wording.tokens(count)} {_TOKENS[kind]}' for kind, count in counts.items())}."
    )
    if counts.get("cache_read") and counts.get("input"):
        sent = sum(count for kind, count in counts.items() if kind != "output")
        text += f" The cache served {wording.percent(counts['cache_read'] / sent)} of the input"
        if found.input_may_hold_cache:
            text += (
                f", or {wording.percent(counts['cache_read'] / counts['input'])} if that count includes it"
            )
        text += "."
    return [Paragraph(text)]


def _policies(found: Savings) -> list[Grid]:
    rows: list[list[str | Cell]] = [
        [
            found.replayed[place].name,
            _outcome(row),
            parts.with_interval(estimate(row["change"], row["low"], row["high"]), parts.signed_percent),
            wording.percent(row["successes_kept"]),
        ]
        for place, row in zip(found.table.index, found.table.to_dict("records"), strict=True)
    ]
    return [Grid(["Policy", "Answer", "Cost per success", "Successes kept"], rows, words=2)] if rows else []


def _outcome(row: Mapping[Any, Any]) -> str:
    if row["is_saving"]:
        return "Proven" if row["proven"] else "In doubt"
    if row["pass_rate_high"] < 0:
        return "Quality fell"
    return "Costs more" if row["low"] > 0 else "Not proven"
