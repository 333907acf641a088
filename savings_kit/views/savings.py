"""A search for savings, as a document."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from savings_kit import wording
from savings_kit.comparison.verdict import BASIS_WORDS
from savings_kit.replay.result import Savings
from savings_kit.results import estimate
from savings_kit.stats.resampled import BASELINE
from savings_kit.views import challenges, first_screen, parts
from savings_kit.views.document import Block, Cell, Document, Grid, Paragraph, Section
from savings_kit.views.savings_answer import baseline_runs, share_of, with_answer, without_answer

_DEAREST = 0.9  # the quantile of cost above which runs are called the dearest
_TOKENS = {
    "input": "input",
    "total": "in all",
    "cache_read": "cache reads",
    "cache_write": "cache writes",
    "output": "output",
}


def describe(found: Savings) -> Document:
    answer = found.chosen
    title, lines = with_answer(found, answer) if answer else without_answer(found)
    lines["Read"] = first_screen.columns_read(
        found.own.provenance.columns, {"cost": "cost", "passed": "passes"}
    )
    return Document(
        [
            Section("verdict", "", [parts.answer(title, "", found.gate(), found.findings, lines=lines)]),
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
