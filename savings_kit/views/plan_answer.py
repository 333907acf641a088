"""The heading and the labelled lines with which a plan opens. It has one chance and one price."""

import math

from savings_kit import wording
from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.planning.outlook import Choice
from savings_kit.planning.plan import Plan
from savings_kit.planning.search import SEARCHED_CASES
from savings_kit.stats.verdict import MINIMUM_CASES

SCOPES = {
    "suite": "on these cases",
    "robust": "on other cases like them",
    "standard": "by the published rule",
}
_SHOWN = {"suite": " on these very cases", "robust": " on other cases like these", "standard": ""}


def design(cases: int, repeats: int) -> str:
    return f"{wording.count(cases, 'case')} {times(repeats)}"


def times(repeats: int) -> str:
    return {1: "once", 2: "twice"}.get(repeats, f"{repeats:,} times")


def price(plan: Plan, choice: Choice) -> str:
    return wording.rough_money(
        plan.price * choice.cases * choice.repeats / (plan.cases * plan.repeats), plan.currency
    )


def chance(value: float) -> str:
    """No finer than a simulation can tell."""
    if not 0.01 <= value <= 0.99:
        return "less than a 1% chance" if value < 0.01 else "more than a 99% chance"
    percent = int(100 * value + 1e-9)
    return f"{'an' if percent in (8, 11, 18) or percent // 10 == 8 else 'a'} {percent}% chance"


def heading(plan: Plan) -> str:
    outlook, size = plan.outlook, design(plan.cases, plan.repeats)
    if not outlook.is_asked and outlook.cheapest is None:
        return f"No comparison of up to {SEARCHED_CASES:,} cases is likely to show it"
    if not plan.fits_budget:
        budget = wording.chosen_money(plan.budget or 0, plan.currency)
        return f"Running {size} is over the budget: about {price(plan, outlook.own)}, against {budget}"
    if plan.is_ungraded:
        return f"Running {size} compares costs alone, for about {price(plan, outlook.own)}"
    if plan.chance < plan.target_power:
        return f"Running {size} is too little: {chance(plan.chance)}, for about {price(plan, outlook.own)}"
    duration = "" if plan.duration is None else f" and {wording.duration(plan.duration)}"
    whole = f"{price(plan, outlook.own)}{duration}"
    if plan.total_runs > plan.cases * plan.repeats:
        size += " on each version"
    if expected := _stopping_early(plan):
        return f"Run up to {size}, and stop early: about {expected}, or {whole} if it runs to the end"
    return f"Run {size}: about {whole}"


def _stopping_early(plan: Plan) -> str:
    """The spend to expect, or nothing where the plan is not likely to end sooner."""
    if plan.expected_share is None:
        return ""
    expected = wording.rough_money(plan.price * plan.expected_share, plan.currency)
    return "" if expected == price(plan, plan.outlook.own) else expected


def _percent(value: float) -> str:
    """Never none, and never certain."""
    return f"{min(max(int(100 * value + 1e-9), 1), 99)}%"


def lines(plan: Plan) -> dict[str, str]:
    if plan.is_ungraded:
        return {
            "Chance": "None. Runs with no grade never show a saving, since their quality is not measured."
        }
    return {
        "Chance": _chance(plan),
        "Assumes": _assumes(plan),
        "Stops": _stops(plan),
        "Budget": _budget(plan),
        "Instead": _instead(plan),
        "Or": _within_reach(plan),
    }


def _chance(plan: Plan) -> str:
    study = plan.outlook.study
    what = "a saving" if study.goal == "saving" else "that it is no worse"
    cost = f"is {wording.level(round(study.saving, 3))} cheaper" if study.saving > 0 else "costs the same"
    cost = f"is {wording.level(round(-study.saving, 3))} dearer" if study.saving < 0 else cost
    quality = "scores as well" if study.pilot.is_scored else "passes as often"
    if study.pass_rate_change:
        verb = "scores" if study.pilot.is_scored else "passes"
        way = "better" if study.pass_rate_change > 0 else "worse"
        quality = f"{verb} {100 * abs(study.pass_rate_change):.1f} points {way}"
    shown = what + _SHOWN[plan.outlook.own.method]
    aim = f"of showing {shown}, if the new version {cost} and {quality}."
    low, high = map(_percent, plan.chance_range)
    own = chance(plan.chance).capitalize()
    if low == high:
        return f"{own} {aim}"
    if study.has_pilot:
        size = wording.count(study.pilot_cases, "case")
        return f"{own} {aim} From a pilot of {size}, it is likely {low} to {high}."
    return (
        f"Between {low} and {high} {aim} It is {_percent(plan.chance)} for a typical agent, and a trial run of "
        "30 cases would tell more about yours."
    )


def _assumes(plan: Plan) -> str:
    pilot = plan.outlook.study.pilot
    rate = float(pilot.rates.mean()) if plan.is_pass_rate_from_pilot else plan.pass_rate  # of both its arms
    level = (
        f"The average score is {wording.percent(rate)}"
        if pilot.is_scored
        else f"{wording.percent(rate)} of runs pass"
    )
    guessed = f" ({plan.pass_rate_source})" if plan.is_pass_rate_assumed else ""
    warning = _against_the_pilot(plan) if plan.outlook.study.has_pilot else ""
    allowed = f"a fall of under {wording.margin_points(plan.margin)} is acceptable"
    return f"{level}{guessed}, and {allowed}. {warning}".strip()


def _against_the_pilot(plan: Plan) -> str:
    """Where it already shows, beyond chance, that the variant does worse than the plan takes it to."""
    pilot = plan.outlook.study.pilot
    before, after = pilot.rates
    noise = math.sqrt((pilot.rates * (1 - pilot.rates) / pilot.runs.sum(axis=-1)).sum())
    if before - after <= max(plan.margin, 2 * noise):
        return ""
    return (
        f"But in the pilot the new version reached {wording.percent(after)}, against {wording.percent(before)}: "
        "if that holds, no number of runs will show it."
    )


def _stops(plan: Plan) -> str:
    expected = _stopping_early(plan)
    if not expected or (plan.fits_budget and plan.chance >= plan.target_power):  # the heading then says it
        return ""
    return f"It stops once the answer is known, so expect about {expected}."


def _budget(plan: Plan) -> str:
    outlook = plan.outlook
    if plan.budget is None or (not outlook.is_asked and outlook.cheapest is None):
        return ""
    if plan.fits_budget:
        return f"It fits the budget of {wording.chosen_money(plan.budget, plan.currency)}."
    sizes = [
        (plan.cases_that_fit or 0, plan.repeats),
        (plan.cases, min(plan.repeats_that_fit or 0, MOST_REPEATS_RUN)),
    ]
    sizes += [(int(plan.budget / plan.price * plan.cases * plan.repeats), 1)]
    if not (fitting := [size for size in sizes if size[0] >= MINIMUM_CASES and size[1]]):
        return f"It does not cover {MINIMUM_CASES} cases."
    chances = {size: float(outlook.study.rough_chance(*size)) for size in fitting}
    best = max(chances, key=chances.__getitem__)
    return f"It covers {design(*best)}, with {chance(chances[best])}."


def _instead(plan: Plan) -> str:
    outlook = plan.outlook
    cheapest = outlook.cheapest
    if cheapest is None:
        return (
            ""
            if not outlook.is_asked
            else f"No design of up to {SEARCHED_CASES:,} cases reaches {chance(plan.target_power)}."
        )
    if not outlook.is_asked or (plan.chance >= plan.target_power and plan.fits_budget):
        return ""
    if plan.chance >= plan.target_power and cheapest.cases * cheapest.repeats >= plan.cases * plan.repeats:
        return ""
    return (
        f"For {chance(plan.target_power)} or better, run {design(cheapest.cases, cheapest.repeats)}, "
        f"for about {price(plan, cheapest)}."
    )


def _within_reach(plan: Plan) -> str:
    way = plan.outlook.within_reach
    if plan.chance >= plan.target_power:
        return ""
    if way is None:
        return f"With {wording.count(plan.cases, 'case')}, neither repeating them nor accepting a larger fall would do."
    wider = (
        ""
        if way.margin == plan.margin
        else f" if a fall of {wording.margin_points(way.margin)} is acceptable"
    )
    return (
        f"With {plan.cases:,} cases, running each {times(way.repeats)} would probably show it{_SHOWN[way.method]}"
        f"{wider} (about {price(plan, way)})."
    )
