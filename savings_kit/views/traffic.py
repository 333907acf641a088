"""Two versions on live traffic as a document."""

from functools import partial

from savings_kit import wording
from savings_kit.stats.holdout import MINIMUM_ARM
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views import challenges, first_screen, next_step, parts, production
from savings_kit.views.document import Bullets, Cell, Document, Grid, Paragraph, Section
from savings_kit.views.phrases import quality_words, span_saved
from savings_kit.wording import short

_COSTS = {  # by grading
    "pass": "Cost per success is all that a version spent, failed requests included, over its successes.",
    "none": "Cost per request is all that a version spent, over its requests.",
}
_METHOD = (
    "{cost} The versions got different requests, so the intervals allow for the luck of which {unit} went to which. "
    "They also allow for skewed costs in a small arm."
)
_LIMITS = Bullets(
    [
        "That the change caused the difference, unless the traffic was split at random and both versions ran at the "
        "same time.",
        "That the variant has no rare, very dear request that these records happened to miss.",
        "That it holds on other days, or for other kinds of traffic.",
    ]
)


def describe(result: TrafficComparison) -> Document:
    lines = {
        "Traffic": _traffic(result),
        "Checked": challenges.checked(result.trials),
        "Next": next_step.for_traffic(result) if _has_next_step(result) else "",
    }
    if result.effect.has_enough:
        about = {
            "Cost": first_screen.cost(result),
            "Bill": _bill(result),
            "Saving": _saving(result),
            "Lately": _lately(result),
            "Quality": _quality(result),
            "Goal": first_screen.goal(result),
        }
        lines = about | lines
    else:
        lines = {"Bill": _bill(result), "Lately": _lately(result)} | lines
    answer = parts.answer(_heading(result), "", result.gate(), result.findings, lines=lines)
    method = _METHOD.format(cost=_COSTS[result.grading], unit=result.cluster or "request")
    return Document(
        [
            Section("verdict", "", [answer]),
            parts.findings_section(result.findings),
            Section("figures", "The figures", [_figures(result)]),
            challenges.section(result.trials),
            Section("statement", "The verdict, to quote", [Paragraph(result.verdict.text)], brief=False),
            Section("method", "Method", [Paragraph(method)], brief=False),
            Section("limits", "What this does not prove", [_LIMITS], brief=False),
            production.footnote(result),
        ]
    )


def _requests(result: TrafficComparison) -> str:
    return wording.count(result.baseline.runs + result.variant.runs, "request")


def _has_next_step(result: TrafficComparison) -> bool:
    return result.gate() == "open" or not result.feed.is_concurrent


def _bill(result: TrafficComparison) -> str:
    otherwise = f"With {short(result.baseline.name)} alone"
    return production.bill(result.spending, result.saved, otherwise=otherwise)


def _saving(result: TrafficComparison) -> str:
    saved, write = result.saved, partial(wording.rough_money, currency=result.currency)
    if saved.amount is None:
        return ""
    text = f"{write(abs(saved.amount))} {'lost' if saved.amount < 0 else 'saved'} so far"
    if saved.low is not None and saved.high is not None:
        text += f" ({span_saved(saved.low, saved.high, write)})"
    text += f", on the requests that went to {short(result.variant.name)}."
    if result.effect.bill_rose:
        return f"{text} More of them succeed, so any saving is in needing fewer."
    return text


def _lately(result: TrafficComparison) -> str:
    recent = None if result.saved.amount is None else result.lately
    return production.lately(recent, result.feed, partial(wording.rough_money, currency=result.currency))


def _heading(result: TrafficComparison) -> str:
    if not result.feed.is_concurrent:
        figure = first_screen.costs_or_uses(result)
        seen = f": {short(result.variant.name)} {figure}, but on other dates" if figure else ""
        return f"No saving can be measured{seen}"
    if not result.effect.has_enough:
        return f"Too little traffic to tell: each version needs {MINIMUM_ARM} {next_step.units(result)}"
    return first_screen.judged_heading(result, f"in an A/B test of {_requests(result)}")


def _quality(result: TrafficComparison) -> str:
    if result.grading == "none":
        return "Not measured."
    before, after = (wording.percent(arm.pass_rate.value) for arm in (result.baseline, result.variant))
    rates, evidence = f"{after} succeeded, against {before}", _requests(result)
    if unrated := result.unrated:
        evidence = wording.count(result.baseline.runs + result.variant.runs - unrated, "graded request")
        rates += ", of those with a grade"
    change, start = result.change.pass_rate, result.baseline.pass_rate.value or 0
    return quality_words(result.verdict.quality, rates, change, result.margin, evidence, start=start)


def _traffic(result: TrafficComparison) -> str:
    before, after = result.baseline, result.variant
    text = (
        f"{wording.count(after.runs, 'request')} went to {short(after.name)} and {before.runs:,} to "
        f"{short(before.name)}{production.dates(result.days)}."
    )
    if result.clusters:
        text += (
            f" They were split by {result.cluster}: {result.clusters[1]:,} against {result.clusters[0]:,}."
        )
    return text


def _figures(result: TrafficComparison) -> Grid:
    arms, money = (result.baseline, result.variant), partial(wording.money, currency=result.currency)
    missing = "unknown" if any(arm.total_cost is None for arm in arms) else "undefined"
    rows: list[list[str | Cell]] = [
        [
            "Cost per request",
            *("unknown" if arm.total_cost is None else money(arm.total_cost / arm.runs) for arm in arms),
            parts.with_interval(result.change.relative_cost_per_run, parts.signed_percent, missing),
        ]
    ]
    if result.grading == "pass":
        per_success: list[str | Cell] = [
            "Cost per success",
            *(parts.with_interval(arm.cost_per_success, money, missing) for arm in arms),
            parts.with_interval(result.change.relative_cost_per_success, parts.signed_percent, missing),
        ]
        pass_rate: list[str | Cell] = [
            "Pass rate",
            *(parts.with_interval(arm.pass_rate, wording.percent) for arm in arms),
            parts.with_interval(result.change.pass_rate, partial(wording.points, margin=result.margin)),
        ]
        rows = [per_success, *rows, pass_rate]
    return Grid(["", *(arm.name for arm in arms), "Change"], rows)
