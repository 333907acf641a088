"""The heading and the labelled lines with which a comparison opens. An audit shares most of them.

The reader controls a budget, and is no statistician. So: no signs, no options, and nothing said twice.
"""

import math
from functools import partial

from savings_kit import schema, wording
from savings_kit.comparison.explanation import explain_if_known
from savings_kit.comparison.result import Comparison
from savings_kit.comparison.settling import size_to_settle
from savings_kit.findings import said_on_line
from savings_kit.results import Estimate
from savings_kit.stats.power import robust_cases
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views import explanation, parts

Judged = Comparison | TrafficComparison
_LONGEST_NAME = 48
BUT = {
    "worse": "but quality fell",
    "unproven": "but equal quality is not proven",
    "not_measured": "but quality was not measured",
}


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:30]}…{name[-16:]}"


def rounded(share: float) -> str:
    return (
        f"{abs(share):,.0%}"
        if 0.02 <= abs(share) <= 0.98 or abs(share) > 1.02
        else wording.percent(abs(share))
    )


def span(change: Estimate, down: str = "less", up: str = "more") -> str:
    """`` (5.2% to 35.9%)``, with a word for each end where they are on either side of zero."""
    low, high = change.low, change.high
    if low is None or high is None:
        return ""
    if math.isinf(high) or low <= -1 < (change.value or 0):
        return " (too few runs to give a range)"
    if low * high > 0:
        return " ({} to {})".format(*map(wording.percent, sorted((abs(low), abs(high)))))
    return f" (from {wording.percent(-low)} {down} to {wording.percent(high)} {up})"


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


def judged_heading(result: Judged, scope: str) -> str:
    """Where there was enough to judge. `scope` says what a saving was shown on."""
    verdict, name = result.verdict, short(result.variant.name)
    if verdict.reason == "no_successes":
        return (
            f"{' and '.join(short(arm.name) for arm in (result.baseline, result.variant) if not arm.passes)} "
            "never succeeded"
        )
    if verdict.cost == "unknown":
        return (
            f"{'Quality fell, and no' if verdict.quality == 'worse' else 'No'} saving can be measured: some "
            "costs are unknown"
        )
    costs = _costs(result)
    if result._goal[0] == "no_worse":
        fell = "quality fell" if verdict.quality == "worse" else f"it {costs}"
        return {
            "yes": f"{name} is no worse: quality held, and it {costs}",
            "no": f"{name} is worse: {fell}",
            "open": f"{name} is not proven to be no worse: {fell}",
        }["yes" if result.doubts and result._is_met("no_worse", result._goal[1]) else result.gate()]
    if verdict.is_saving:
        return f"{name} {costs}, {scope}{', but the bill rose' if bill_rose(result) else ''}"
    if verdict.cost == "higher":
        return f"{name} {costs}{', and quality fell' * (verdict.quality == 'worse')}"
    if verdict.cost == "lower":
        return f"{name} {costs}, {BUT.get(verdict.quality, 'but the saving is not proven')}"
    if verdict.quality == "worse":
        return f"Quality fell with {name}, and no saving is proven"
    return (
        f"No saving is proven: {name} {costs} in these "
        f"runs{', which may be chance' * bool(result._measures.cost.change.value)}"
    )


def bill_rose(result: Judged) -> bool:
    """As it can while each success costs less, if more runs succeed."""
    return result.verdict.cost == "lower" and (result.change.relative_cost_per_run.low or 0) > 0


def bill(result: Judged) -> str:
    change = result.change.relative_cost_per_run
    if not bill_rose(result):
        return ""
    return f"As many runs cost {wording.percent(change.value)} more{span(change)}. The saving is in needing fewer."


def _costs(result: Judged) -> str:
    change, per = result._measures.cost.relative.value, f"for each {result._measures.per}"
    if not result._measures.cost.change.value:
        return f"costs the same {per}"
    if change is None:
        return f"costs more than a free {short(result.baseline.name)}"
    return f"costs {rounded(change)} {'less' if change < 0 else 'more'} {per}"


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
        "Next": "" if result.gate() != "open" else what_would_settle(result),
    }


def cost(result: Judged) -> str:
    measure, arms = result._measures.cost, (result.baseline, result.variant)
    if unknown := [short(arm.name) for arm in arms if arm.total_cost is None]:
        return f"Unknown: some runs of {' and '.join(unknown)} have no cost."
    money = partial(wording.money, currency=result.currency, total=True)
    if measure.baseline.value is None or measure.variant.value is None:
        return (
            f"{money(arms[1].total_cost)} was spent, against {money(arms[0].total_cost)}. With no success, "
            "there is no cost for one."
        )
    unit = wording.count(1000, result._measures.per)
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


def quality(result: Comparison) -> str:
    measure, answer = result._measures.quality, result.verdict.quality
    if answer == "not_measured" or measure.change.value is None:
        return "Not measured. These runs have no grade."
    if result.baseline.passes == result.variant.passes == 0:
        return "No run passed on either version."
    before, after = (wording.percent(level.value) for level in (measure.baseline, measure.variant))
    levels = f"{after} passed, against {before}"
    if result.grading == "score":
        levels = f"The average score was {after} of the full mark, against {before}"
    return quality_words(answer, levels, measure.change, result.margin, wording.count(result.cases, "case"))


def quality_words(answer: str, levels: str, change: Estimate, margin: float, sample: str) -> str:
    assert change.low is not None
    assert change.high is not None
    most, least = (wording.percent(-end, edge=margin, unit="") for end in (change.low, change.high))
    if answer == "worse":
        return f"Worse. {levels}: a fall of {least} to {most} points."
    if answer == "held":
        return (
            f"Held. {levels}."
            if change.low >= 0
            else f"Held. {levels}; any fall is under {wording.margin_points(margin)}."
        )
    if -change.low < margin:
        return f"Not proven. {levels}, in only {sample}."
    return f"Not proven. {levels}, and {sample} cannot rule out a fall of up to {most} points."


def pass_rule(result: Comparison) -> str:
    return said_on_line("Pass", result.findings)


def _time(result: Comparison) -> str:
    change = result.change.relative_seconds
    return f"A run took {wording.less_or_more(change.value)} time{span(change)}." if change.value else ""


def goal(result: Judged) -> str:
    if result._goal[0] != "no_worse":
        return ""
    return (
        f"Quality may fall by less than {wording.margin_points(result.margin)}, and cost may rise by less than "
        f"{wording.level(result._goal[1])}."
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


def what_would_settle(result: Comparison, question: str = "") -> str:
    verdict = result.verdict
    if result.doubts:
        return parts.CLEAR_THE_DOUBT
    if verdict.reason == "budget_ran_out":
        return "Go on with a larger budget. The runs that are done need not be paid for again."
    if result.cases < MINIMUM_CASES:
        return f"Run more cases on both versions. {schema.ABOUT_TRAFFIC if result.excluded else ''}".strip()
    if verdict.reason == "no_successes":
        return "Find out why no run succeeded."
    if verdict.cost == "unknown":
        return "Fill in the missing costs, or give the tokens and their prices."
    if verdict.quality == "not_measured":
        return "Grade the runs, to see whether the cheaper answers are as good."
    if verdict.quality == "worse":
        return "Take the change only if you can accept that fall in quality."
    if any(found.code == "too_few_repeats" for found in result.findings):
        return "Some cases ran only once on a version. Run them again, or leave them out."
    question = question or " and ".join(
        name for name in ("cost", "quality") if getattr(verdict, name) == "unproven"
    )
    if (size := size_to_settle(result)) is None:
        return f"No practical number of runs is likely to settle {question or 'it'}: the result lies too near the line."
    design = f"about {size.cases:,} cases" + (f", {size.repeats:,} times each" if size.repeats > 1 else "")
    if result.method == "suite":
        design = f"these cases, about {size.repeats:,} times each"
    price = "" if size.cost is None else f", for about {wording.rough_money(size.cost, result.currency)}"
    return f"To settle {question or 'it'}, compare again on {design}{price}."
