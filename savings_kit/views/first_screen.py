"""The heading and the labelled lines with which a comparison opens. An audit shares most of them.

The reader controls a budget, and is no statistician. So: no signs, no options, and nothing said twice.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from savings_kit import schema, wording
from savings_kit.answer import Blocker
from savings_kit.comparison.compare import Comparison, explain_if_known
from savings_kit.comparison.verdict import QUALITY_WORDS
from savings_kit.effect import Measure
from savings_kit.findings import said_on_line
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views import challenges, explanation, next_step
from savings_kit.views.phrases import BUT, quality_words, span
from savings_kit.wording import short

TwoArms = Comparison | TrafficComparison

_BY_THE_PUBLISHED_RULE = {"yes": "would say yes", "no": "would say no", "open": "would leave it open"}


def heading(result: Comparison) -> str:
    if result.stopped == "broken":
        return "It stopped early, since one version could not run"
    if Blocker.BUDGET in result.answer.blockers or result.verdict.reasons[-1] == "budget_ran_out":
        return "The money ran out before there was an answer"
    if result.is_one_task and (figure := costs_or_uses(result)):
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
    effect = result.effect
    if effect.cost.change.value is not None:
        return costs(result)
    if (change := effect.tokens.get("all", Measure()).relative.value) is None:
        return ""
    baseline = short(result.baseline.name)
    if not change:
        return f"uses as many tokens for each {effect.per} as {baseline}"
    direction = "fewer" if change < 0 else "more"
    return f"uses {wording.rounded(change)} {direction} tokens for each {effect.per} than {baseline}"


def judged_heading(result: TwoArms, scope: str) -> str:
    """Where there was enough to judge. `scope` says what a saving was shown on."""
    effect, verdict, name = result.effect, result.verdict, short(result.variant.name)
    if "no_successes" in verdict.reasons:
        never = [short(arm.name) for arm in (result.baseline, result.variant) if not arm.passes]
        return f"{' and '.join(never)} never succeeded"
    if effect.least_rise is not None:
        return f"{name} costs at least {wording.rounded(effect.least_rise)} more for each {effect.per}"
    if verdict.cost == "unknown" and (uses := costs_or_uses(result)):
        return f"{name} {uses}, but {'quality fell, and ' if verdict.quality == 'worse' else ''}its cost is unknown"
    if verdict.cost == "unknown":
        opening = "Quality fell, and no" if verdict.quality == "worse" else "No"
        return f"{opening} saving can be measured: some costs are unknown"
    if result.goal.name == "no_worse":
        return _whether_no_worse(result)
    its_cost = costs(result)
    if effect.meets(result.goal) and "budget_ran_out" not in verdict.reasons:
        return f"{name} {its_cost}, {scope}{', but the bill rose' if effect.bill_rose else ''}"
    if verdict.cost == "higher":
        return f"{name} {its_cost}{with_a_rise(result)}"
    if verdict.cost == "lower":
        return f"{name} {its_cost}, {BUT.get(verdict.quality, 'but the saving is not proven')}"
    if verdict.quality == "worse":
        return f"Quality fell with {name}, and no saving is proven"
    chance = ", which may be chance" if effect.cost.change.value else ""
    return f"No saving is proven: in these runs {name} {its_cost}{chance}"


def with_a_rise(result: TwoArms) -> str:
    """What a heading says of quality, after a rise in cost."""
    if result.verdict.quality == "worse":
        return ", and quality fell"
    return ", but quality is better" if result.effect.is_better else ""


def _whether_no_worse(result: TwoArms) -> str:
    effect, name, its_cost = result.effect, short(result.variant.name), costs(result)
    harm = "quality fell" if result.verdict.quality == "worse" else f"it {its_cost}"
    if result.gate() == "no":
        return f"{name} is worse: {harm}"
    if effect.meets(result.goal):
        return f"{name} is no worse: quality {'rose' if effect.is_better else 'held'}, and it {its_cost}"
    return f"{name} is not proven to be no worse: {harm}"


def bill(result: Comparison) -> str:
    change = result.change.relative_cost_per_run
    if not result.effect.bill_rose:
        return ""
    return f"As many runs cost {wording.percent(change.value)} more{span(change)}. The saving is in needing fewer."


def costs(result: TwoArms) -> str:
    change, per = result.effect.cost.relative.value, f"for each {result.effect.per}"
    if not result.effect.cost.change.value:
        return f"costs the same {per} as {short(result.baseline.name)}"
    if change is None:
        return f"costs more than a free {short(result.baseline.name)}"
    direction = "less" if change < 0 else "more"
    return f"costs {wording.rounded(change)} {direction} {per} than {short(result.baseline.name)}"


def lines(result: Comparison) -> dict[str, str]:
    run = {"Run": said_on_line("Run", result.findings)}
    if result.stopped == "broken":
        return run
    if not result.cases:
        return run | {"Next": f"Run the same cases on both versions. {schema.ABOUT_TRAFFIC}"}
    return run | {
        "Tokens": tokens(result),
        "Cost": cost(result),
        "Bill": bill(result),
        "Quality": quality(result),
        "Value": value(result),
        "Pass": pass_rule(result),
        "Time": _time(result),
        "Goal": goal(result),
        "Why": why(result),
        "Reach": reach(result) if result.method != "robust" else "",
        "Published": published(result) if result.published.gate() != result.gate() else "",
        "Checked": challenges.checked(result.trials),
        "Read": read_from(result),
        "Next": next_step.for_comparison(result) if result.gate() == "open" else "",
    }


def tokens(result: Comparison) -> str:
    """Where there is no cost to go by."""
    effect = result.effect
    used = effect.tokens.get("all", Measure())
    if result.verdict.cost != "unknown" or used.relative.value is None:
        return ""
    change = f"{wording.percent(abs(used.relative.value))} {'more' if used.relative.value > 0 else 'fewer'}"
    return (
        f"{wording.tokens(used.variant.value)} for a {effect.per}, against {wording.tokens(used.baseline.value)}: "
        f"{change}{span(used.relative, 'fewer') if _has_ranges(result) else ''}."
    )


def cost(result: TwoArms) -> str:
    measure, arms = result.effect.cost, (result.baseline, result.variant)
    if unknown := [short(arm.name) for arm in arms if arm.total_cost is None]:
        if isinstance(result, Comparison) and np.isnan(result.paired.cost).all():
            return "Unknown. Tokens differ in price, so fewer of them need not mean a lower bill."
        lacking = f"runs of {' and '.join(unknown)} have no cost"
        if (rise := result.effect.least_rise) is None:
            return f"Unknown: some {lacking}."
        return f"Some {lacking}. The costs that are known already give {wording.less_or_more(rise)}."
    money = partial(wording.money, currency=result.currency, total=True)
    if measure.baseline.value is None or measure.variant.value is None:
        return (
            f"{money(arms[1].total_cost)} was spent, against {money(arms[0].total_cost)}. With no success, "
            "there is no cost for one."
        )
    unit = wording.count(1000, result.effect.per)
    text = (
        f"{money(1000 * measure.variant.value)} for {unit}, against "
        f"{money(1000 * measure.baseline.value)} with {short(arms[0].name)}"
    )
    if isinstance(result, Comparison) and result.cases < MINIMUM_CASES:
        if result.is_one_task and result.method == "suite" and measure.relative.value:
            return f"{text}: {wording.less_or_more(measure.relative.value)}{span(measure.relative)}."
        return f"{text}. So few cases give no range."
    if not measure.relative.value:
        return f"{text}{span(measure.relative) if measure.relative.high else ''}."
    text += f": {wording.less_or_more(measure.relative.value)}{span(measure.relative)}."
    return f"Not proven. {text}" if result.verdict.cost == "unproven" else text


def quality(result: Comparison) -> str:
    where = " on these cases" if result.method == "suite" else ""
    measure, answer = result.effect.quality, result.verdict.quality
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
    if result.goal.name != "no_worse":
        return ""
    return (
        f"Quality may fall by less than {wording.margin_points(result.margin)}, and cost may rise by less than "
        f"{wording.level(result.goal.cost_margin)}."
    )


def why(result: Comparison) -> str:
    explained = explain_if_known(result) if result.verdict.cost in ("lower", "higher") else None
    return explanation.causes(explained) if explained else ""


def value(result: Comparison) -> str:
    """Where cost and score both rose, what a point of the score costs."""
    cost, score = result.effect.cost.relative.value, result.effect.quality
    if result.grading != "score" or not cost or not score.baseline.value or not score.variant.value:
        return ""
    if cost < 0 or score.variant.value <= score.baseline.value:
        return ""
    change = (1 + cost) * score.baseline.value / score.variant.value - 1
    return f"In these runs, a point of the score cost {wording.less_or_more(change)}."


def reach(result: Comparison) -> str:
    if not result.verdict.is_saving:
        return ""
    return {
        "other_cases": "The saving holds on other cases like these.",
        "these_cases": f"The saving holds on these {result.cases:,} cases. It is not proven for others like them.",
        "published_rule": "The saving passes the test that vendors usually quote. It is not proven for other cases "
        f"like these {result.cases:,}.",
    }[result.reach]


def published(result: Comparison) -> str:
    """What the published rule gives, and whether it answers alike."""
    theirs, gate = result.published, result.published.gate()
    if theirs is result or not result.cases:
        return ""
    change, ends = theirs.effect.quality.change, []
    if (cost := theirs.effect.cost.relative).value is not None:
        ends.append(f"{wording.less_or_more(cost.value)}{span(cost)}")
    if change.value is not None:
        low, high = (wording.points(end, margin=theirs.margin, unit="") for end in (change.low, change.high))
        ends.append(f"{QUALITY_WORDS[theirs.grading]} {low} to {high} points")
    says = "agrees" if gate == result.gate() else _BY_THE_PUBLISHED_RULE[gate]
    return f"The published rule (bootstrap and Newcombe) {says}{': ' if ends else ''}{', '.join(ends)}."


def read_from(result: Comparison) -> str:
    columns = result.paired.provenance.columns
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
