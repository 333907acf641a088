"""A plan and a design, as documents."""

from functools import partial

from savings_kit import wording
from savings_kit.planning.design import Design
from savings_kit.planning.plan import HEADROOM, Plan
from savings_kit.stats.power import MAX_RUNS
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.views import parts
from savings_kit.views.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section

_LIMITS = Bullets(
    [
        (
            "What the comparison will cost. The estimate assumes runs like the past ones, and a rare, "
            "dear run is not in it."
        ),
        "That a saving will be found. Power is a chance, under assumptions that the comparison exists to test.",
        "That the exact power applies to repeats. It counts runs as independent, and only the pass rate; a pilot "
        "shows how alike repeats are, and adds the cost.",
    ]
)


def describe(plan: Plan) -> Document:
    title = (
        "The plan"
        if plan.budget is None
        else f"The plan {'fits' if plan.fits_budget else 'does not fit'} its budget"
    )
    tone = "open" if plan.fits_budget and plan.power < plan.target_power else plan._answer()
    if tone == "open":
        title += (
            f"{' is' if plan.budget is None else ', but is'} too small for "
            f"{wording.level(plan.target_power)} power"
        )
    runs = (
        f"Runs: {wording.count(plan.cases, 'case')} x {wording.count(plan.repeats, 'repeat')} x 2 arms = "
        f"{plan.total_runs:,}."
    )
    answer = parts.answer(title, runs, tone, plan.findings, (_estimate(plan), _power(plan)))
    return Document(
        [
            Section("verdict", "", [answer]),
            parts.findings_section(plan.findings),
            Section(
                "simulation", "The chance of the whole verdict, simulated from the pilot", _simulation(plan)
            ),
            Section("limits", "What this does not prove", [_LIMITS], brief=False),
        ]
    )


def _estimate(plan: Plan) -> str:
    money = partial(wording.money, currency=plan.currency, total=True)
    text = (
        f"Estimate: {money(plan.estimate)}, at {money(plan.cost_per_run, total=False)} a run ({plan.cost_source}) "
        f"plus {wording.level(HEADROOM - 1)} headroom"
    )
    if plan.estimate_from_mean is not None:
        text += f"; {money(plan.estimate_from_mean)} by the mean"
    if plan.budget is None:
        return f"{text}."
    if plan.fits_budget:
        return f"{text}. It fits the budget of {money(plan.budget)}."
    designs = [(plan.cases_that_fit or 0, plan.repeats), (plan.cases, plan.repeats_that_fit or 0)]
    designs += (
        [] if plan.repeats_that_fit else [(int(plan.budget / (plan.estimate / plan.total_runs) / 2), 1)]
    )
    fitting = [
        f"{n:,} cases x {wording.count(m, 'repeat')}"
        for n, m in dict.fromkeys(designs)
        if n >= MINIMUM_CASES and m
    ]
    cure = " or ".join(fitting) if fitting else f"No design of {MINIMUM_CASES} cases or more"
    return f"{text}. It does not fit the budget of {money(plan.budget)}. {cure} would fit."


def _power(plan: Plan) -> str:
    needed = f"more than {MAX_RUNS:,} runs per arm"
    if plan.runs_needed is not None:
        cost = wording.money(
            2 * plan.runs_needed * plan.estimate / plan.total_runs, plan.currency, total=True
        )
        needed = f"{plan.runs_needed:,} runs per arm (an estimated {cost})"
    return (
        f"Power: {wording.chance(plan.power)} to show an equal pass rate within {wording.margin_points(plan.margin)}, "
        f"at {wording.percent(plan.pass_rate)} ({plan.pass_rate_source}) and "
        f"{wording.level(plan.confidence)} confidence. "
        f"{wording.level(plan.target_power)} needs {needed}; the robust method needs about "
        f"{plan.cases_needed:,} cases x {wording.count(plan.repeats, 'repeat')}."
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
    answer = parts.answer(title, design.text, design._answer(), design.findings)
    return Document([Section("verdict", "", [answer]), parts.findings_section(design.findings)])
