"""A plan and a design, as documents."""

from functools import partial

from savings_kit import wording
from savings_kit.planning.design import Design
from savings_kit.planning.plan import Plan
from savings_kit.planning.spending import HEADROOM
from savings_kit.stats.power import MAX_RUNS
from savings_kit.views import parts, plan_answer
from savings_kit.views.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section

_LIMITS = Bullets(
    [
        (
            "What the comparison will cost. The estimate assumes runs like the past ones, and a rare, "
            "dear run is not in it."
        ),
        "That a saving will be found. The chance is under assumptions that the comparison exists to test.",
    ]
)


def describe(plan: Plan) -> Document:
    answer = parts.answer(
        plan_answer.heading(plan), "", plan.gate(), plan.findings, lines=plan_answer.lines(plan)
    )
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
    text = f"The chance is for showing it {plan_answer.SCOPES[method]}. Run it with {options} ({flags})."
    return [Paragraph(text, quiet=True)]


def _choices(plan: Plan) -> list[Block]:
    outlook = plan.outlook
    choices = {
        f"Shown {plan_answer.SCOPES.get(name, name)} ({name})": each for name, each in outlook.scopes.items()
    }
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
                else (f"{each.cases:,} x {each.repeats}", plan_answer.price(plan, each))
            ),
        ]
        for label, each in choices.items()
    ]
    how = (
        "The plan's own row is simulated, and the others are approximate."
        if outlook.is_simulated
        else "All chances here are approximate."
    )
    least = plan_answer.chance(plan.target_power)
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
