"""The heading and the labelled lines with which a comparison opens. An audit shares most of them.

The reader controls a budget, and is no statistician. So: no signs, no options, and nothing said twice.
"""

from functools import partial

from savings_kit import schema, wording
from savings_kit.comparison.result import Comparison, explain_if_known
from savings_kit.findings import said_on_line
from savings_kit.results import facts_of
from savings_kit.stats.power import robust_cases
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views import challenges, explanation, next_step
from savings_kit.views.phrases import BUT, quality_words, short, span

TwoArms = Comparison | TrafficComparison


def heading(result: Comparison) -> str:
    if result.stopped == "broken":
        return "It stopped early, since one version could not run"
    if result.verdict.reason == "budget_ran_out":
        return "The money ran out before there was an answer"
    if result.cases < MINIMUM_CASES:
        return f"Too few cases to tell: {result.cases or 'none'} ran on both versions"
    scopes = {"suite": "on these {}", "robust": "on these {} and others like them"}
    return judged_heading(
        result, scopes.get(result.method, "in a test of {}").format(wording.count(result.cases, "case"))
    )


def judged_heading(result: TwoArms, scope: str) -> str:
    """Where there was enough to judge. `scope` says what a saving was shown on."""
    verdict, name = result.verdict, short(result.variant.name)
    if verdict.reason == "no_successes":
        return (
            f"{' and '.join(short(arm.name) for arm in (result.baseline, result.variant) if not arm.passes)} "
            "never succeeded"
        )
    if (rise := facts_of(result).least_rise) is not None:
        return f"{name} costs at least {wording.rounded(rise)} more for each {facts_of(result).measures.per}"
    if verdict.cost == "unknown":
        return (
            f"{'Quality fell, and no' if verdict.quality == 'worse' else 'No'} saving can be measured: some "
            "costs are unknown"
        )
    costs = _costs(result)
    if facts_of(result).goal.name == "no_worse":
        fell = "quality fell" if verdict.quality == "worse" else f"it {costs}"
        return {
            "yes": f"{name} is no worse: quality held, and it {costs}",
            "no": f"{name} is worse: {fell}",
            "open": f"{name} is not proven to be no worse: {fell}",
        }["yes" if result.doubts and facts_of(result).meets(facts_of(result).goal) else result.gate()]
    if verdict.is_saving:
        return f"{name} {costs}, {scope}{', but the bill rose' if facts_of(result).bill_rose else ''}"
    if verdict.cost == "higher":
        return f"{name} {costs}, and quality fell" if verdict.quality == "worse" else f"{name} {costs}"
    if verdict.cost == "lower":
        return f"{name} {costs}, {BUT.get(verdict.quality, 'but the saving is not proven')}"
    if verdict.quality == "worse":
        return f"Quality fell with {name}, and no saving is proven"
    chance = ", which may be chance" if facts_of(result).measures.cost.change.value else ""
    return f"No saving is proven: {name} {costs} in these runs{chance}"


def bill(result: TwoArms) -> str:
    change = result.change.relative_cost_per_run
    if not facts_of(result).bill_rose:
        return ""
    return f"As many runs cost {wording.percent(change.value)} more{span(change)}. The saving is in needing fewer."


def _costs(result: TwoArms) -> str:
    change, per = facts_of(result).measures.cost.relative.value, f"for each {facts_of(result).measures.per}"
    if not facts_of(result).measures.cost.change.value:
        return f"costs the same {per}"
    if change is None:
        return f"costs more than a free {short(result.baseline.name)}"
    return f"costs {wording.rounded(change)} {'less' if change < 0 else 'more'} {per}"


def lines(result: Comparison) -> dict[str, str]:
    run = {"Run": said_on_line("Run", result.findings)}
    if result.stopped == "broken":
        return run
    if not result.cases:
        return run | {"Next": f"Run the same cases on both versions. {schema.ABOUT_TRAFFIC}"}
    return run | {
        "Cost": cost(result),
        "Bill": bill(result),
        "Quality": quality(result),
        "Pass": pass_rule(result),
        "Time": _time(result),
        "Goal": goal(result),
        "Why": why(result),
        "Reach": _reach(result),
        "Checked": challenges.checked(facts_of(result).trials),
        "Next": "" if result.gate() != "open" else next_step.for_comparison(result),
    }


def cost(result: TwoArms) -> str:
    measure, arms = facts_of(result).measures.cost, (result.baseline, result.variant)
    if unknown := [short(arm.name) for arm in arms if arm.total_cost is None]:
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
        return f"{text}. So few cases give no range."
    if not measure.relative.value:
        return f"{text}{span(measure.relative) if measure.relative.high else ''}."
    text += f": {wording.less_or_more(measure.relative.value)}{span(measure.relative)}."
    return f"Not proven. {text}" if result.verdict.cost == "unproven" else text


def quality(result: Comparison, *, where: str = "") -> str:
    measure, answer = facts_of(result).measures.quality, result.verdict.quality
    if answer == "not_measured" or measure.change.value is None:
        return "Not measured. These runs have no grade."
    if result.baseline.passes == result.variant.passes == 0:
        return "No run passed on either version."
    before, after = (wording.percent(level.value) for level in (measure.baseline, measure.variant))
    levels = f"{after} passed, against {before}"
    if result.grading == "score":
        levels = f"The average score was {after} of the full mark, against {before}"
    return quality_words(
        answer, levels, measure.change, result.margin, wording.count(result.cases, "case"), where=where
    )


def pass_rule(result: Comparison) -> str:
    return said_on_line("Pass", result.findings)


def _time(result: Comparison) -> str:
    change = result.change.relative_seconds
    return f"A run took {wording.less_or_more(change.value)} time{span(change)}." if change.value else ""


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


def _reach(result: Comparison) -> str:
    if not result.verdict.is_saving or result.method == "robust":
        return ""
    least = robust_cases(0.0, result.margin, result.confidence, 0.8)
    shown = "Shown on these cases only." if result.method == "suite" else "Shown by the published rule."
    if result.cases < least:
        return f"{shown} To speak for other cases like them takes at least {least:,}."
    return f"{shown} An audit of the same runs says whether it holds for other cases like them."
