"""A plan and a design, as documents."""

import math
from functools import partial

from savings_kit import wording
from savings_kit.options import MOST_REPEATS_RUN
from savings_kit.planning.assumptions import HEADROOM
from savings_kit.planning.plan import Plan
from savings_kit.planning.power import Design
from savings_kit.planning.search import SEARCHED_CASES, Choice
from savings_kit.show import parts
from savings_kit.show.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section
from savings_kit.stats.power import MAX_RUNS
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


_LIMITS = Bullets(
    [
        (
            "What the comparison will cost. The estimate assumes runs like the past ones, and a rare, "
            "dear run is not in it."
        ),
        "That a saving will be found. The chance is under assumptions that the comparison exists to test.",
    ]
)


def describe_plan(plan: Plan) -> Document:
    answer = parts.answer(heading(plan), "", plan.gate(), plan.findings, lines=lines(plan))
    return Document(
        [
            Section("verdict", "", [answer]),
            parts.findings_section(plan.findings),
            Section("running", "For whoever runs it", _running(plan), brief=False),
            Section("choices", "Other designs, and what each would show", _choices(plan), brief=False),
            Section("published", "By the published rule's own formulas", _published(plan), brief=False),
            Section("simulation", "Other sizes, simulated from the pilot", _simulation(plan), brief=False),
            Section("limits", "What this does not prove", [_LIMITS], brief=False),
        ]
    )


def _running(plan: Plan) -> list[Block]:
    method = plan.outlook.own.method
    options, flags = f"repeats={plan.repeats}", f"--repeats {plan.repeats}"
    if not plan.outlook.study.is_method_open:
        options, flags = f'{options}, method="{method}"', f"{flags} --method {method}"
    if plan.expected_share is not None:
        options, flags = f"{options}, stop_early=True", f"{flags} --stop-early"
    text = f"The chance is for showing it {SCOPES[method]}. Run it with {options} ({flags})."
    return [Paragraph(text, quiet=True)]


def _choices(plan: Plan) -> list[Block]:
    outlook = plan.outlook
    choices = {f"Shown {SCOPES.get(name, name)} ({name})": each for name, each in outlook.scopes.items()}
    if outlook.wider:
        choices[
            f"With a margin of {wording.margin_points(outlook.wider.margin)} ({outlook.wider.method})"
        ] = outlook.wider
    rows = [
        [
            label,
            *(
                ("out of reach", "")
                if each is None
                else (f"{each.cases:,} x {each.repeats}", price(plan, each))
            ),
        ]
        for label, each in choices.items()
    ]
    how = (
        "The plan's own row is simulated, and the others are approximate."
        if outlook.is_simulated
        else "All chances here are approximate."
    )
    least = chance(plan.target_power)
    note = f"Each has {least} or better, at {wording.level(plan.confidence)} confidence. {how}"
    return [Grid(["", "Cases x repeats", "About"], rows), Paragraph(note, quiet=True)]


def _published(plan: Plan) -> list[Block]:
    money = partial(wording.money, currency=plan.currency, total=True)
    by_mean = "" if plan.estimate_from_mean is None else f"; {money(plan.estimate_from_mean)} by the mean"
    text = (
        f"Runs: {wording.count(plan.cases, 'case')} x {wording.count(plan.repeats, 'repeat')} x "
        f"{wording.count(plan.total_runs // (plan.cases * plan.repeats), 'arm')} = {plan.total_runs:,}. Estimate: "
        f"{money(plan.estimate)}, at {money(plan.cost_per_run, total=False)} a run ({plan.cost_source}) "
        f"plus {wording.level(HEADROOM - 1)} headroom{by_mean}."
    )
    return [Paragraph(text if plan.outlook.study.pilot.is_scored else f"{text} {_power(plan)}", quiet=True)]


def _power(plan: Plan) -> str:
    needed = f"more than {MAX_RUNS:,}" if plan.runs_needed is None else f"{plan.runs_needed:,}"
    return (
        f"Power: {wording.chance(plan.power)} to show an equal pass rate alone, at {wording.percent(plan.pass_rate)} "
        f"({plan.pass_rate_source}), if all runs were independent. {wording.level(plan.target_power)} needs "
        f"{needed} runs per arm."
    )


def pass_rates_label(name: str, change: float) -> str:
    return (
        "If pass rates are equal" if name == "equal" else f"If the pilot's {wording.points(change)} is real"
    )


def _simulation(plan: Plan) -> list[Block]:
    if plan.simulation is None:
        return []
    records = plan.simulation.to_dict("records")
    labels = dict.fromkeys(pass_rates_label(row["pass_rates"], row["pass_rate_change"]) for row in records)
    rows: dict[int, list[str | Cell]] = {}
    for row in records:
        design = f"{row['cases']:,} x {row['repeats']}" + (" (planned)" if row["cases"] == plan.cases else "")
        start: list[str | Cell] = [design, wording.money(row["spend"], plan.currency, total=True)]
        interval = f"{wording.percent(row['low'])} to {wording.percent(row['high'])}"
        rows.setdefault(row["cases"], start).append(
            Cell(wording.percent(row["power"]), interval, "estimated")
        )
    note = f"{plan.assumptions} The last column takes the pilot's pass rates instead. Ranges are Monte Carlo intervals."
    return [
        Grid(["Cases x repeats", "Expected spend", *labels], list(rows.values())),
        Paragraph(note, quiet=True),
    ]


def describe_design(design: Design) -> Document:
    title = "No design is enough" if design.cases is None else "The cheapest design"
    answer = parts.answer(title, design.text, design.gate(), design.findings)
    return Document([Section("verdict", "", [answer]), parts.findings_section(design.findings)])
