"""An audit as a document."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from savings_kit import checks, wording
from savings_kit.answer import REASONS
from savings_kit.auditing.claim import (
    ALL,
    HALF_A_POINT,
    NAMES,
    OF_COST,
    SUBSET,
    WITHOUT_EXCLUDED,
    Audit,
    Bill,
    Claim,
)
from savings_kit.auditing.reproduce import AGREES, DIFFERS, NOT_UNDERSTOOD, SETTING
from savings_kit.auditing.robustness import BestOf, Questions, Warming
from savings_kit.auditing.totals import TotalsAudit
from savings_kit.comparison.compare import Comparison, explain_if_known
from savings_kit.findings import CODES, Trait, has_trait
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.show import comparison, parts
from savings_kit.show.document import Block, Bullets, Cell, Document, FirstScreen, Grid, Paragraph, Section
from savings_kit.show.parts import BUT, quality_words, span, span_saved
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.wording import short


def section(questions: Questions, names: tuple[str, str]) -> Section:
    asked = list(_asked(questions, names))
    return Section("questions", "Ask the vendor", [Bullets(asked)] if asked else [])


def _asked(questions: Questions, names: tuple[str, str]) -> Iterator[str]:
    for name, absent in zip(names, questions.absent, strict=True):
        if absent:
            yield f"{name} lacks {wording.count(absent, 'run')} that the other version has. What became of them?"
    if apart := questions.apart:
        yield (
            f"{apart.first} ran until about {apart.ended:%F %R}, and {apart.second} from {apart.began:%F %R} (UTC). "
            "Were the model, the prices and the load the same?"
        )
    if questions.warming:
        yield _about_warming(questions.warming, names[1])
    if questions.constant:
        what = "costs the same" if questions.constant == "cost" else "uses as many tokens"
        yield f"Every run of {names[0]} {what}. Was it measured, or assumed?"
    if (change := questions.input_if_cache_is_inside) is not None:
        moved = f"{'fell' if change < 0 else 'rose'} {wording.rounded(change)}"
        yield f"Do the input tokens include the cached ones? If so, input {moved}."
    if questions.best_of and not questions.best_of.survives:
        yield f"Was {names[1]} chosen before the {questions.best_of.variants} versions were run, or after?"


def _about_warming(warming: Warming, variant: str) -> str:
    first, last = warming.served
    text = f"The cache served {first:.0%} of the input of {warming.arm} in the first repeat, "
    text += f"and {last:.0%} in the last."
    if all(map(math.isfinite, warming.cost_change)):
        before, after = map(wording.less_or_more, warming.cost_change)
        text += f" A run of {variant} cost {before} in the first, and {after} in the last."
    return f"{text} Which is like everyday use?"


def best_of(best: BestOf | None) -> str:
    if best is None:
        return ""
    outcome = "and that is not just luck" if best.survives else "and that may be luck"
    return f"It is the best of {best.variants} versions in the file, {outcome}."


_SUBJECTS = NAMES | {"total_cost": "the bill", "geometric_mean": "the typical case's cost"}


def moved(statistic: str, change: Estimate, *, is_brief: bool = False) -> str:
    """``the bill fell 21.9%``"""
    if not change.value:
        return f"{_SUBJECTS[statistic]} did not change"
    size = wording.rounded(change.value) if is_brief else wording.percent(abs(change.value))
    return f"{_SUBJECTS[statistic]} {'fell' if change.value < 0 else 'rose'} {size}"


def _as_factor(claim: Claim) -> str:
    if claim.quoted.is_factor and claim.change.value and -1 < claim.change.value < 0:
        return f", which is {1 / (1 + claim.change.value):,.1f}x"
    return ""


def claim_heading(claim: Claim, outcome: str, quality: str, reservation: str, beside: str = "") -> str:
    """`beside` follows any figure. `reservation` follows one that is right, and begins with "but"."""
    subject = f"The claim of {claim.quoted}"
    if claim.change.value is None:
        return f"{subject} cannot be checked: there is no figure for {_SUBJECTS[claim.statistic]}"
    figure = moved(claim.statistic, claim.change, is_brief=abs(claim.saving + claim.change.value) > 0.02)
    figure += _as_factor(claim)
    figure += " on its own cases" if claim.scope == SUBSET else ""
    figure += beside
    if not claim.is_overstated:
        verdict = "holds" if outcome == "confirmed" else "is right"
        if not claim.quoted.is_near(
            -claim.change.value
        ):  # only its wide range holds it, or its best cases do
            verdict = "is true only of the best cases" if claim.quoted.is_ceiling else "is not ruled out"
        verdict = "is on the low side" if claim.status == "understated" else verdict
        return ", ".join(filter(None, [f"{subject} {verdict}: {figure}", reservation]))
    also = ", and quality fell" if quality == "worse" else ""
    if claim.status == "reversed" and claim.change.low is None and outcome != "contradicted":
        return f"{subject} is not borne out: {figure}{also}"
    if claim.status == "reversed" and outcome != "not_shown":
        return f"{subject} is wrong: {figure}{also}"
    if outcome == "not_shown" or (claim.is_inside_interval and outcome == "contradicted"):
        return f"{subject} is not proven: in these runs {figure}{also}"
    return f"{subject} is {'a little' if claim.is_inside_interval else 'too'} high: {figure}{also}"


def heading(audit: Audit) -> str:
    if audit.outcome == "mismatch":
        return "The file does not agree with its own runs"
    result, claim = audit.comparison, audit.claim
    is_too_few = result.cases < MINIMUM_CASES and not result.is_one_task
    if claim and is_too_few and claim.change.value is not None:
        figure = moved(claim.statistic, claim.change)
        return f"{comparison.screen_heading(audit.comparison)}. There {figure}, against the claim of {claim.quoted}"
    if claim is None or is_too_few or "no_successes" in result.verdict.reasons:
        reservation = _reservation(audit) if result.verdict.is_saving else ""
        title = comparison.screen_heading(audit.comparison)
        return f"{title}, {reservation}" if reservation and not result.effect.bill_rose else title
    title, overall = (
        claim_heading(claim, audit.outcome, result.verdict.quality, _reservation(audit), _beside(audit)),
        _on_all_cases(audit),
    )
    if overall.value is None:
        return title
    return f"{title}. On all {result.cases:,} cases, {moved(claim.statistic, overall, is_brief=True)}"


def _beside(audit: Audit) -> str:
    """What was compared; and the bill, where the claim is about something else."""
    result = audit.comparison
    text = f" from {short(result.baseline.name)} to {short(result.variant.name)}"
    if result.is_one_task:
        text += f", {comparison.on_few(result)}"
    bill = result.change.relative_cost_per_run
    if audit.claim is None or audit.claim.statistic in OF_COST or bill.value is None:
        return text
    if bill.value < 0 and not comparison.is_like_the_bill(audit):
        return f"{text}, while the bill fell only {wording.rounded(bill.value)}"
    return f"{text}, {'and' if bill.value < 0 else 'while'} {moved('total_cost', bill, is_brief=True)}"


def _changes(audit: Audit, scope: str) -> dict[str, Estimate]:
    rows = audit.statistics[audit.statistics["scope"] == scope].set_index("statistic")
    return {str(name): estimate(row["value"], row["low"], row["high"]) for name, row in rows.iterrows()}


def _on_all_cases(audit: Audit) -> Estimate:
    """The claim's statistic, where the claim is about some of the cases only."""
    if audit.claim is None or audit.claim.scope != SUBSET:
        return UNDEFINED
    return _changes(audit, ALL)[audit.claim.statistic]


def _overall(audit: Audit) -> str:
    if audit.claim is None or (change := _on_all_cases(audit)).value is None:
        return ""
    overall = f"{moved(audit.claim.statistic, change)}{span(change, 'down', 'up')}"
    return f"On all cases, {overall}. The lines below are of all."


def _weakness(audit: Audit) -> str:
    codes = {found.code for found in audit.findings} - {"best_cases_only"}  # which the heading opens with
    return next(
        (code.weakness.heading for name, code in CODES.items() if code.weakness and name in codes), ""
    )


def _reservation(audit: Audit) -> str:
    verdict, high = audit.comparison.before_doubts, audit.claim.change.high if audit.claim else None
    if audit.comparison.is_one_task:
        return ""
    if verdict.quality == "worse":
        return f"{BUT['worse']} on these cases" if audit.method == "suite" else BUT["worse"]
    if verdict.cost == "higher":
        return f"but each {audit.comparison.effect.per} costs more"
    if high is not None and high >= 0 and verdict.cost != "lower":
        return "but that may be chance"
    if verdict.cost == "unknown":
        return "but what it did to the bill is unknown"
    if verdict.cost != "lower":
        return "but no saving in money is proven"
    if not verdict.is_saving:
        return BUT.get(verdict.quality, "but the saving is not proven")
    if exception := _in_some_segments(audit.by_segment):
        return exception
    is_said = audit.claim is not None and audit.claim.statistic not in OF_COST
    if audit.comparison.effect.bill_rose and not is_said:
        return "but the bill rose"
    return f"but {weakness}" if (weakness := _weakness(audit)) else ""


def lines(audit: Audit) -> dict[str, str]:
    result, claim = audit.comparison, audit.claim
    if result.cases < MINIMUM_CASES:
        return {"File": _file(audit), **comparison.screen_lines(audit.comparison)}
    is_of_cost = claim is not None and claim.statistic in OF_COST and claim.change.value is not None
    return {
        "File": _file(audit),
        "Cost" if is_of_cost else "Claim": _claim(claim) if claim else "",
        "Tokens": "" if claim and claim.change.value is not None else comparison.tokens(result),
        **({} if is_of_cost else {"Cost": comparison.cost(result)}),
        "Also": _also(audit),
        "Overall": _overall(audit),
        "Quality": comparison.quality(audit.comparison),
        "Value": comparison.value(result),
        "Pass": comparison.pass_rule(result),
        "Segments": _audit_answer_segments(audit),
        "Why": comparison.why(audit.comparison),
        "Spread": _spread(audit),
        "Reach": comparison.reach(audit.comparison),
        "Published": comparison.published(result) if result.published.gate() != result.gate() else "",
        "Checked": _checked(audit),
        "Worth": "" if result.variant.passes == 0 else worth(audit.worth, audit.bill, result.currency),
        "Read": comparison.read_from(result),
        "Next": comparison.for_audit(audit),
    }


def _checked(audit: Audit) -> str:
    return f"{parts.checked(audit.trials)} {best_of(audit.questions.best_of)}".strip()


def _file(audit: Audit) -> str:
    if differing := list(audit.checks["key"][audit.checks["status"] == DIFFERS]):
        return (
            f"Its runs do not give what it states for {checks.listing(differing, most=3)}. What follows is "
            "recomputed."
        )
    if any(has_trait(found.code, Trait.DISPUTES_COSTS) for found in audit.findings):
        return "The costs are taken as stated, and the calls or the tokens do not bear them out."
    return ""


def figure_of(claim: Claim) -> str:
    """``The bill fell 21.9% (11.7% to 30.6%)``"""
    text = moved(claim.statistic, claim.change) + span(claim.change, "down", "up")
    text += _as_factor(claim)
    return f"On the claim's own cases, {text}" if claim.scope == SUBSET else wording.capitalised(text)


def _claim(claim: Claim) -> str:
    if claim.change.value is None:
        return ""
    if claim.is_overstated or (claim.quoted.is_rough and not claim.quoted.upper):
        where = "inside" if claim.is_inside_interval else "outside"
        return f"{figure_of(claim)}. The quoted figure is {where} that range."
    return f"{figure_of(claim)}."


def _also(audit: Audit) -> str:
    if audit.claim is None:
        change = audit.comparison.change
        return other_figures(
            None,
            {
                "cost_per_success": change.relative_cost_per_success,
                "total_cost": change.relative_cost_per_run,
            },
        )
    return other_figures(audit.claim, _changes(audit, audit.claim.scope))


def other_figures(claim: Claim | None, changes: Mapping[str, Estimate]) -> str:
    """What a wrong claim is true of, and what the other of the bill and the cost of a success did."""
    said = claim.statistic if claim else "cost_per_success"
    true_of = _true_of(claim, changes) if claim else None
    text = ""
    if true_of:
        only = "" if true_of in OF_COST else " only"
        text = f"The quoted figure is true{only} of {_SUBJECTS[true_of]}. "
    other = "cost_per_success" if said == "total_cost" else "total_cost"
    if said not in OF_COST and changes["cost_per_success"].value is None:
        return text.strip()  # the line on cost has the bill
    values = [changes[name].value for name in (said, other)]
    if values[0] is not None and values[1] is not None and abs(values[0] - values[1]) > HALF_A_POINT:
        sentence = moved(other, changes[other]) + span(changes[other], "down", "up")
        text += f"{wording.capitalised(sentence)}."
        if claim and not true_of and _would_fit(claim, changes[other]):
            text += " If the claim is about that, it may be right."
    return text.strip()


def _true_of(claim: Claim, changes: Mapping[str, Estimate]) -> str | None:
    """Another statistic, which a wrong claim does match."""
    if claim.status == "reproduced":
        return None
    others = (name for name in changes if name != claim.statistic)
    return next((name for name in others if claim.quoted.matches(-(changes[name].value or 0))), None)


def _would_fit(claim: Claim, other: Estimate) -> bool:
    """Whether a claim that names no statistic is too high for the one that was assumed, and not for the `other`."""
    best = other.value if other.low is None else other.low
    is_assumed = claim.quoted.statistic is None
    return (
        is_assumed and claim.is_overstated and not claim.is_inside_interval and claim.saving <= -(best or 0)
    )


def _in_some_segments(results: Mapping[str, Comparison]) -> str:
    """The worst that holds in any of them."""
    exceptions = {
        "but quality fell on": [name for name, each in results.items() if each.verdict.quality == "worse"],
        "but it costs more on": [name for name, each in results.items() if each.verdict.cost == "higher"],
        "but a saving is not proven on": [
            name for name, each in results.items() if each.verdict.cost != "lower"
        ],
    }
    return next(
        (f"{words} {_names(names, len(results))}" for words, names in exceptions.items() if names), ""
    )


def _audit_answer_segments(audit: Audit) -> str:
    by, results = audit.by, audit.by_segment
    if not results:
        return ""

    def clauses(part: str, words: Mapping[str, str]) -> str:
        groups = {
            text: [name for name, each in results.items() if getattr(each.verdict, part) == value]
            for value, text in words.items()
        }
        return ", and ".join(
            f"{text} on {_names(names, len(results))}" for text, names in groups.items() if names
        )

    cost = {"lower": "lower", "higher": "higher", "unproven": "not proven lower", "unknown": "unknown"}
    quality = {"worse": "worse", "held": "held", "unproven": "not proven", "not_measured": "not measured"}
    return f"By {by}, cost is {clauses('cost', cost)}. Quality is {clauses('quality', quality)}."


def _names(names: list[str], total: int) -> str:
    if len(names) == total > 1:
        return f"all {total}"
    return " and ".join(map(short, names)) if len(names) < 3 else f"{len(names)} of the {total}"


def _spread(audit: Audit) -> str:
    explained = explain_if_known(audit.comparison) if audit.comparison.verdict.cost == "lower" else None
    if explained is None or (explained.concentration.top_share or 0) < 0.5:
        return ""
    return comparison.spread(explained)


def worth(saved: Estimate | None, bill: Bill | None, currency: str) -> str:
    if saved is None or bill is None:
        return ""
    if saved.value is None:
        return "Unknown, since the change in the bill is."
    currency = bill.currency or currency
    money = partial(wording.rough_money, currency=currency)
    text = f"On {wording.chosen_money(bill.spend, currency)} a month, about {money(abs(saved.value))} "
    text += "saved" if saved.value >= 0 else "lost"
    if bill.fee:
        text += f" after the {wording.chosen_money(bill.fee, currency)} fee"
    if saved.low is not None and saved.high is not None and saved.low > -float("inf"):
        text += f" ({span_saved(saved.low, saved.high, money)})"
    before_fee = saved.value + bill.fee
    even = f" It breaks even at a fee of {money(before_fee)}." if before_fee > 0 else ""
    return f"{text}, if your work is like these cases.{even}"


STATISTICS = {
    "cost_per_success": "Cost per success",
    "total_cost": "Total cost",
    "geometric_mean": "Typical case",
    "median": "Median case",
    "median_tokens": "Median case's tokens",
    "tokens": "Tokens",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "seconds": "Time",
}
SCOPES = {
    ALL: "All runs",
    SUBSET: "The claim's cases",
    WITHOUT_EXCLUDED: "Without excluded runs",
}
_MOST_CASES = 8


def describe_audit(audit: Audit) -> Document:
    result = audit.comparison
    answer = parts.answer(heading(audit), "", audit.gate(), audit.findings, lines=lines(audit))
    unsaid = [found for found in audit.findings if found.code not in ("pass_rule", "robust_disagrees")]
    note = f"Outcome: {audit.outcome.replace('_', ' ')}. {comparison.footnote(result)}"
    is_mismatch = audit.outcome == "mismatch"
    return Document(
        [
            Section("verdict", "", [answer]),
            section(audit.questions, (result.baseline.name, result.variant.name)),
            Section(
                "checks", "Stated and recomputed", _checks(audit.checks, everything=False), brief=is_mismatch
            ),
            parts.findings_section(unsaid, more=comparison.dear_runs(result)),
            Section("segments", f"By {audit.by}", _segments(audit)),
            comparison.where_from(result),
            Section(
                "figures", "The figures", comparison.key_figures(result) if result.cases else [], brief=False
            ),
            parts.section(audit.trials),
            comparison.by_each_method(audit.comparison),
            Section("statistics", "Ways to quote it", _statistics(audit), brief=False),
            Section("reconciliation", "Costs against the call records", _reconciliation(audit), brief=False),
            Section("influence", "The cases that matter most", _influence(audit), brief=False),
            Section("all_checks", "Every stated value", _checks(audit.checks, everything=True), brief=False),
            Section("text", "The audit in full, to quote", [Paragraph(audit.text)], brief=False),
            *result.show("arms", "excluded", "method", "limits").sections,
            Section("footnote", "", [Paragraph(note, quiet=True)]),
        ]
    )


def _segments(audit: Audit) -> list[Block]:
    if not (results := audit.by_segment):
        return []
    rows: list[list[str | Cell]] = [
        [
            name,
            Cell(parts.in_brief(each), style="flagged" if each.gate(goal="saving") == "no" else ""),
            f"{each.cases:,}",
            *parts.changes(each),
        ]
        for name, each in results.items()
    ]
    note = (
        f"Each range is at {next(iter(results.values())).confidence:.2%}, so that all hold together at "
        f"{wording.level(audit.comparison.confidence)}."
    )
    return [
        Grid(["", "Answer", "Cases", *parts.change_headings(audit.comparison)], rows, words=2),
        Paragraph(note, quiet=True),
    ]


def _checks(table: pd.DataFrame, *, everything: bool) -> list[Block]:
    def written(value: Any) -> str:
        if isinstance(value, list):
            return (
                wording.count(len(value), "item")
                if any(isinstance(v, dict) for v in value)
                else ", ".join(map(str, value))
            )
        return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)[:80]

    shown = table if everything else table[table["status"] == DIFFERS]
    rows: list[list[str | Cell]] = [
        [key, Cell(status, style="flagged" if status == DIFFERS else ""), written(said), written(ours)]
        for key, said, ours, status in shown.itertuples(index=False)
    ]
    grid = Grid(["Value", "Status", "Stated", "Recomputed"], rows, words=2)
    listed = (
        parts.first_rows(grid, "the JSON result, under checks", 200 if everything else 12) if rows else []
    )
    if everything:
        return listed
    count = table["status"].tolist().count
    if not count(AGREES) + count(DIFFERS):
        return []
    tally = (
        f"Checked {wording.count(count(AGREES) + count(DIFFERS), 'stated value')}: {count(AGREES)} agree and "
        f"{count(DIFFERS)} differ. Took {wording.count(count(SETTING), 'setting')} as stated; "
        f"did not understand {count(NOT_UNDERSTOOD)}."
    )
    return [Paragraph(tally), *listed]


def _statistics(audit: Audit) -> list[Block]:
    table, claim = audit.statistics, audit.claim
    rows: list[list[str | Cell]] = []
    for statistic in table["statistic"].unique():
        label = STATISTICS[statistic]
        cells = (
            parts.with_interval(estimate(*ends), parts.signed_percent, "unknown")
            for ends in table.loc[table["statistic"] == statistic, ["value", "low", "high"]].to_numpy()
        )
        rows.append([label + (" (the claim)" if claim and claim.statistic == statistic else ""), *cells])
    kinds = (
        ", ".join(kind.replace("_", " ") for kind in audit.comparison.paired.known_token_kinds)
        or "none known"
    )
    with_ratio = table.loc[table["statistic"] == "geometric_mean", "cases"].iloc[0]
    note = (
        f"Changes with {wording.level(audit.comparison.confidence)} intervals. Total cost and tokens ({kinds}) are "
        f"for equal numbers of runs. The typical case is the geometric mean of the "
        f"cost ratios of {wording.count(with_ratio, 'case')} "
        "that cost something on both arms; it weighs a cheap case like a dear one, which no bill does."
    )
    if audit.without_excluded and audit.without_excluded.method != audit.method:
        note += f" The figures without excluded runs are by the {audit.without_excluded.method} method."
    return [
        Grid(["", *(SCOPES[scope] for scope in table["scope"].unique())], rows),
        Paragraph(note, quiet=True),
    ]


def _influence(audit: Audit) -> list[Block]:
    changes = audit.influence["change"].dropna()
    if len(changes) and not any(found.code == "one_case_drives" for found in audit.findings):
        ends = " to ".join(map(wording.less_or_more, (changes.min(), changes.max())))
        return [Paragraph(f"No one case decides it. Without any one, the cost is from {ends}.")]
    rows: list[list[str | Cell]] = [
        [
            row["case"],
            "" if pd.isna(row["reason"]) else REASONS[row["reason"]].headline,
            parts.with_interval(estimate(row["change"], row["low"], row["high"]), parts.signed_percent),
        ]
        for row in audit.influence.head(_MOST_CASES).to_dict("records")
    ]
    return (
        [Grid(["Without this case", "Verdict", parts.change_headings(audit.comparison)[0]], rows, words=2)]
        if rows
        else []
    )


def _reconciliation(audit: Audit) -> list[Block]:
    if audit.reconciliation is None:
        return []
    if audit.reconciliation.empty:
        return [Paragraph("Every run's cost is the sum of its calls, and no call is left out.")]

    money = partial(parts.money_or_unknown, currency=audit.comparison.currency, total=False)

    def name(row: Any) -> str:
        parts = [str(row[key]) for key in ("arm", "case", "repeat") if not pd.isna(row[key])]
        return ", ".join(parts) or ("(no ID)" if pd.isna(row["run_id"]) else str(row["run_id"]))

    rows = [
        [name(row), row["problem"].replace("_", " "), money(row["cost"]), money(row["calls_cost"])]
        for row in audit.reconciliation.to_dict("records")
    ]
    grid = Grid(["Run", "Problem", "In the runs", "In the calls"], rows, words=2)
    return parts.first_rows(grid, "the JSON result, under reconciliation")


_TO_ASK_FOR = [
    "case: which task it was, named alike for both versions.",
    "arm: which version ran it.",
    "passed, or score: how it did.",
    "cost: what it was billed, failed and retried runs included.",
    "If they have them: input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, model and seconds.",
]


def _answer(audit: TotalsAudit) -> FirstScreen:
    changes = {"cost_per_success": audit.relative_cost_per_success, "total_cost": audit.relative_cost_per_run}
    if audit.tokens.value is not None:
        changes["tokens"] = audit.tokens
    reservation = BUT["worse"] if audit.quality == "worse" else "but totals cannot prove a saving"
    statistic = "total_cost" if audit.relative_cost_per_success.value is None else "cost_per_success"
    if changes[statistic].value is None and "tokens" in changes:
        statistic = "tokens"
    figure = (
        "the cost is unknown" if changes[statistic].value is None else moved(statistic, changes[statistic])
    )
    if audit.quality == "worse" and not audit.claim and (changes[statistic].value or 0) > 0:
        reservation = "and quality fell"
    title, figure = f"In these totals {figure}, {reservation}", figure.capitalize()
    if audit.claim and audit.claim.change.value is not None:
        figure = figure_of(audit.claim)
    is_of_tokens = (audit.claim.statistic if audit.claim else statistic) == "tokens"
    lines = {
        "Tokens"
        if is_of_tokens
        else "Cost": f"{figure}. Totals give no range, so part of that may be chance.",
        "Also": other_figures(audit.claim, changes),
        "Quality": _quality(audit),
        "Worth": worth(audit.worth, audit.bill, audit.currency),
        "Next": "Ask for a table with one row for each run, and audit that.",
    }
    title = claim_heading(audit.claim, audit.outcome, audit.quality, reservation) if audit.claim else title
    return parts.answer(title, "", audit.gate(), audit.findings, lines=lines)


def describe_totals(audit: TotalsAudit) -> Document:
    rows = [
        [
            arm,
            f"{runs:,.0f}",
            "unknown" if pd.isna(passes) else f"{passes:,.0f}",
            parts.money_or_unknown(cost, audit.currency),
        ]
        for arm, runs, passes, cost in audit.totals[["arm", "runs", "passes", "cost"]].itertuples(index=False)
    ]
    note = (
        f"Margin {wording.margin_points(audit.margin)}, confidence {wording.level(audit.confidence)}. The range for "
        "quality is Newcombe's. It takes every run as a new case, so it is too narrow if cases were repeated."
    )
    return Document(
        [
            Section("verdict", "", [_answer(audit)]),
            Section("figures", "The totals", [Grid(["Version", "Runs", "Passes", "Cost"], rows)]),
            Section("request", "The columns to ask for", [Bullets(_TO_ASK_FOR)]),
            parts.findings_section(audit.findings),
            Section("footnote", "", [Paragraph(note, quiet=True)]),
        ]
    )


def _quality(audit: TotalsAudit) -> str:
    if audit.quality == "not_measured":
        return "Not measured. The totals have no passes."
    before, after = audit.totals["passes"] / audit.totals["runs"]
    levels = f"{wording.percent(after)} passed, against {wording.percent(before)}"
    sample = wording.count(int(audit.totals["runs"].min()), "run")
    return quality_words(audit.quality, levels, audit.pass_rate, audit.margin, sample, start=before)
