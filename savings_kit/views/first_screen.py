"""The heading and the labelled lines with which a comparison opens. An audit shares most of them.

The reader controls a budget, and is no statistician. So: no signs, no options, and nothing said twice.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from savings_kit import schema, wording
from savings_kit.comparison.facts import Measure
from savings_kit.comparison.result import Comparison, explain_if_known
from savings_kit.findings import Finding, doubts_among, said_on_line, with_doubts_of
from savings_kit.results import Tone, facts_of
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views import challenges, explanation, next_step
from savings_kit.views.phrases import BUT, quality_words, span
from savings_kit.wording import short

TwoArms = Comparison | TrafficComparison


_BY_THE_GATE = {"yes": "says yes", "no": "says no", "open": "leaves it open"}


def findings(whole: Comparison) -> tuple[Finding, ...]:
    return with_doubts_of(whole.findings, facts_of(whole).leading().findings)


def tone(whole: Comparison) -> Tone:
    answer = facts_of(whole).leading().gate()
    return "open" if answer == "yes" and doubts_among(findings(whole)) else answer


def heading(whole: Comparison) -> str:
    result = facts_of(whole).leading()
    if result.stopped == "broken":
        return "It stopped early, since one version could not run"
    if result.verdict.reason == "budget_ran_out":
        return "The money ran out before there was an answer"
    if facts_of(result).is_one_task and (figure := costs_or_uses(result)):
        return f"{short(result.variant.name)} {figure}, {on_few(result)}"
    if result.cases < MINIMUM_CASES:
        return f"Too few cases to tell: {result.cases or 'none'} ran on both versions"
    scopes = {"suite": "on these {}", "robust": "on these {} and others like them"}
    return judged_heading(
        result, scopes.get(result.method, "in a test of {}").format(wording.count(result.cases, "case"))
    )


def on_few(result: Comparison) -> str:
    return "on this one task" if result.cases == 1 else f"on these {result.cases} cases alone"


def costs_or_uses(result: TwoArms) -> str:
    """What the variant costs; or without that, the tokens that it uses; or nothing."""
    measures = facts_of(result).measures
    if measures.cost.change.value is not None:
        return costs(result)
    if (change := measures.tokens.get("all", Measure()).relative.value) is None:
        return ""
    baseline = short(result.baseline.name)
    if not change:
        return f"uses as many tokens for each {measures.per} as {baseline}"
    direction = "fewer" if change < 0 else "more"
    return f"uses {wording.rounded(change)} {direction} tokens for each {measures.per} than {baseline}"


def judged_heading(result: TwoArms, scope: str) -> str:
    """Where there was enough to judge. `scope` says what a saving was shown on."""
    facts, verdict, name = facts_of(result), result.verdict, short(result.variant.name)
    if verdict.reason == "no_successes":
        never = [short(arm.name) for arm in (result.baseline, result.variant) if not arm.passes]
        return f"{' and '.join(never)} never succeeded"
    if facts.least_rise is not None:
        return f"{name} costs at least {wording.rounded(facts.least_rise)} more for each {facts.measures.per}"
    if verdict.cost == "unknown" and (uses := costs_or_uses(result)):
        return f"{name} {uses}, but {'quality fell, and ' if verdict.quality == 'worse' else ''}its cost is unknown"
    if verdict.cost == "unknown":
        opening = "Quality fell, and no" if verdict.quality == "worse" else "No"
        return f"{opening} saving can be measured: some costs are unknown"
    if facts.goal.name == "no_worse":
        return _whether_no_worse(result)
    its_cost = costs(result)
    if verdict.is_saving:
        return f"{name} {its_cost}, {scope}{', but the bill rose' if facts.bill_rose else ''}"
    if verdict.cost == "higher":
        return f"{name} {its_cost}{with_a_rise(result)}"
    if verdict.cost == "lower":
        return f"{name} {its_cost}, {BUT.get(verdict.quality, 'but the saving is not proven')}"
    if verdict.quality == "worse":
        return f"Quality fell with {name}, and no saving is proven"
    chance = ", which may be chance" if facts.measures.cost.change.value else ""
    return f"No saving is proven: in these runs {name} {its_cost}{chance}"


def with_a_rise(result: TwoArms) -> str:
    """What a heading says of quality, after a rise in cost."""
    if result.verdict.quality == "worse":
        return ", and quality fell"
    return ", but quality is better" if facts_of(result).is_better else ""


def _whether_no_worse(result: TwoArms) -> str:
    facts, name, its_cost = facts_of(result), short(result.variant.name), costs(result)
    harm = "quality fell" if result.verdict.quality == "worse" else f"it {its_cost}"
    if result.gate() == "no":
        return f"{name} is worse: {harm}"
    if facts.meets(facts.goal):
        return f"{name} is no worse: quality {'rose' if facts.is_better else 'held'}, and it {its_cost}"
    return f"{name} is not proven to be no worse: {harm}"


def bill(result: Comparison) -> str:
    change = result.change.relative_cost_per_run
    if not facts_of(result).bill_rose:
        return ""
    return f"As many runs cost {wording.percent(change.value)} more{span(change)}. The saving is in needing fewer."


def costs(result: TwoArms) -> str:
    change, per = facts_of(result).measures.cost.relative.value, f"for each {facts_of(result).measures.per}"
    if not facts_of(result).measures.cost.change.value:
        return f"costs the same {per} as {short(result.baseline.name)}"
    if change is None:
        return f"costs more than a free {short(result.baseline.name)}"
    direction = "less" if change < 0 else "more"
    return f"costs {wording.rounded(change)} {direction} {per} than {short(result.baseline.name)}"


def lines(whole: Comparison) -> dict[str, str]:
    result = facts_of(whole).leading()
    run = {"Run": said_on_line("Run", result.findings)}
    if result.stopped == "broken":
        return run
    if not result.cases:
        return run | {"Next": f"Run the same cases on both versions. {schema.ABOUT_TRAFFIC}"}
    return run | {
        "Tokens": tokens(result),
        "Cost": cost(result),
        "Bill": bill(result),
        "Quality": quality(whole),
        "Value": value(result),
        "Pass": pass_rule(result),
        "Time": _time(result),
        "Goal": goal(result),
        "Why": why(result),
        "Reach": reach(whole) if result.method != "robust" else "",
        "Gate": unlike_the_gate(tone(whole), whole.gate()),
        "Checked": challenges.checked(facts_of(result).trials),
        "Read": read_from(result),
        "Next": next_step.for_comparison(whole) if tone(whole) == "open" else "",
    }


def tokens(result: Comparison) -> str:
    """Where there is no cost to go by."""
    measures = facts_of(result).measures
    used = measures.tokens.get("all", Measure())
    if result.verdict.cost != "unknown" or used.relative.value is None:
        return ""
    change = f"{wording.percent(abs(used.relative.value))} {'more' if used.relative.value > 0 else 'fewer'}"
    return (
        f"{wording.tokens(used.variant.value)} for a {measures.per}, against {wording.tokens(used.baseline.value)}: "
        f"{change}{span(used.relative, 'fewer') if _has_ranges(result) else ''}."
    )


def cost(result: TwoArms) -> str:
    measure, arms = facts_of(result).measures.cost, (result.baseline, result.variant)
    if unknown := [short(arm.name) for arm in arms if arm.total_cost is None]:
        if isinstance(result, Comparison) and np.isnan(facts_of(result).paired.cost).all():
            return "Unknown. Tokens differ in price, so fewer of them need not mean a lower bill."
        lacking = f"runs of {' and '.join(unknown)} have no cost"
        if (rise := facts_of(result).least_rise) is None:
            return f"Unknown: some {lacking}."
        return f"Some {lacking}. The costs that are known already give {wording.less_or_more(rise)}."
    money = partial(wording.money, currency=result.currency, total=True)
    if measure.baseline.value is None or measure.variant.value is None:
        return (
            f"{money(arms[1].total_cost)} was spent, against {money(arms[0].total_cost)}. With no success, "
            "there is no cost for one."
        )
    unit = wording.count(1000, facts_of(result).measures.per)
    text = (
        f"{money(1000 * measure.variant.value)} for {unit}, against "
        f"{money(1000 * measure.baseline.value)} with {short(arms[0].name)}"
    )
    if isinstance(result, Comparison) and result.cases < MINIMUM_CASES:
        if facts_of(result).is_one_task and result.method == "suite" and measure.relative.value:
            return f"{text}: {wording.less_or_more(measure.relative.value)}{span(measure.relative)}."
        return f"{text}. So few cases give no range."
    if not measure.relative.value:
        return f"{text}{span(measure.relative) if measure.relative.high else ''}."
    text += f": {wording.less_or_more(measure.relative.value)}{span(measure.relative)}."
    return f"Not proven. {text}" if result.verdict.cost == "unproven" else text


def quality(whole: Comparison) -> str:
    result = facts_of(whole).leading()
    where = " on these cases" if result.method == "suite" else ""
    measure, answer = facts_of(result).measures.quality, result.verdict.quality
    if answer == "not_measured" or measure.change.value is None:
        return "Not measured. These runs have no grade."
    if result.baseline.passes == result.variant.passes == 0:
        return "No run passed on either version."
    before, after = (wording.percent(level.value) for level in (measure.baseline, measure.variant))
    levels = f"{after} passed, against {before}"
    if result.grading == "score":
        levels = f"The average score was {after} of the full mark, against {before}"
    sample, start = wording.count(result.cases, "case"), measure.baseline.value or 0
    return quality_words(answer, levels, measure.change, result.margin, sample, start=start, where=where)


def pass_rule(result: Comparison) -> str:
    return said_on_line("Pass", result.findings)


def _time(result: Comparison) -> str:
    change = result.change.relative_seconds
    ends = span(change) if _has_ranges(result) else ""
    return f"A run took {wording.less_or_more(change.value)} time{ends}." if change.value else ""


def _has_ranges(result: Comparison) -> bool:
    return result.cases >= MINIMUM_CASES or result.method == "suite"


def goal(result: TwoArms) -> str:
    if facts_of(result).goal.name != "no_worse":
        return ""
    return (
        f"Quality may fall by less than {wording.margin_points(result.margin)}, and cost may rise by less than "
        f"{wording.level(facts_of(result).goal.cost_margin)}."
    )


def why(result: Comparison) -> str:
    explained = explain_if_known(result) if result.verdict.cost in ("lower", "higher") else None
    return explanation.causes(explained) if explained else ""


def value(result: Comparison) -> str:
    """Where cost and score both rose, what a point of the score costs."""
    facts = facts_of(result)
    cost, score = facts.measures.cost.relative.value, facts.measures.quality
    if result.grading != "score" or not cost or not score.baseline.value or not score.variant.value:
        return ""
    if cost < 0 or score.variant.value <= score.baseline.value:
        return ""
    change = (1 + cost) * score.baseline.value / score.variant.value - 1
    return f"In these runs, a point of the score cost {wording.less_or_more(change)}."


def reach(whole: Comparison) -> str:
    if not facts_of(whole).leading().verdict.is_saving:
        return ""
    return {
        "other_cases": "The saving holds on other cases like these.",
        "these_cases": f"The saving holds on these {whole.cases:,} cases. It is not proven for others like them.",
        "published_rule": "The saving passes the test that vendors usually quote. It is not proven for other cases "
        f"like these {whole.cases:,}.",
    }[whole.reach]


def unlike_the_gate(shown: Tone, gate: Tone) -> str:
    if gate == shown:
        return ""
    return f"An automatic check goes by the test that vendors usually quote, which {_BY_THE_GATE[gate]}."


def read_from(result: Comparison) -> str:
    columns = facts_of(result).paired.provenance.columns
    roles = {"cost": "cost", "passed": "scores" if result.grading == "score" else "passes"}
    if "cost" not in columns and result.verdict.cost == "unknown":
        roles = {"total_tokens": "tokens", "input_tokens": "input", "output_tokens": "output"} | roles
    return columns_read(columns, roles)


def columns_read(columns: Mapping[str, str], roles: Mapping[str, str]) -> str:
    """The columns that the answer rests on, where the file calls them something else."""
    named = [
        f"{what} from {short(columns[role])}"
        for role, what in roles.items()
        if columns.get(role, "score") != "score"
    ]
    return f"{wording.capitalised(wording.joined(named))}." if named else ""
