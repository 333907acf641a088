"""A comparison as a document."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from savings_kit import schema, wording
from savings_kit.comparison.result import Arm, Comparison
from savings_kit.method_words import METHOD_WORDS
from savings_kit.reasons import REASONS
from savings_kit.results import Estimate
from savings_kit.views import parts
from savings_kit.views.document import Answer, Block, Bullets, Cell, Document, Grid, Paragraph, Section
from savings_kit.views.parts import signed_percent, with_interval

_BASES = {
    "reported": "Costs are as the runs report them, and were not checked against an invoice.",
    "billed": "Costs are those billed, as stated by whoever supplied the runs.",
    "computed": "Costs were computed from token counts and prices. An invoice may differ.",
}
_WHY = {
    "budget": "cut short by the budget",
    "skipped": "skipped",
    "cached": "replayed from a response cache",
    "error": "ended in an error",
    "unpaired": "the other arm has no counted run of the case",
    "cost_unknown": "the case has a run of unknown cost",
}
NOT_PROVED = Bullets(
    [
        "That the result holds for cases unlike these, or on paths that the variant takes only on unseen inputs.",
        "That it holds on other days: models, prices and caching change.",
        "That it holds for other tenants, tools or policies.",
        "What follows a write, if tools that write were stubbed.",
        "That there is no rare, very dear run. No method sees one that the sample missed.",
    ]
)


def describe(result: Comparison) -> Document:
    title = parts.labelled(REASONS[result.verdict.reason].headline, result.findings)
    answer: list[Block] = [Answer(title, result.verdict.text, result._answer())]
    measured = result.cases > 0
    return Document(
        [
            Section("verdict", "", [*answer, *(key_figures(result) if measured else [])]),
            parts.findings_section(result.findings),
            Section("arms", "Each arm", _arms(result) if measured else [], brief=False),
            Section("changes", "Paired changes", _changes(result) if measured else [], brief=False),
            Section("excluded", "What was left out", _excluded(result), brief=False),
            Section("method", "Method", method(result), brief=False),
            Section("limits", "What this does not prove", [NOT_PROVED], brief=False),
            Section("footnote", "", [Paragraph(footnote(result), quiet=True)]),
        ]
    )


def _header(result: Comparison) -> list[str]:
    roles = {"baseline": result.baseline.name, "variant": result.variant.name}
    return ["", *(name if name == role else f"{name} ({role})" for role, name in roles.items())]


def _no_cost(arm: Arm) -> str:
    return "unknown" if arm.total_cost is None else "undefined"


def key_figures(result: Comparison) -> list[Block]:
    arms, change = (result.baseline, result.variant), result.change
    money = partial(wording.money, currency=result.currency)

    def per_success(arm: Arm, successes: int) -> str:
        value = arm.cost_per_success.value
        return _no_cost(arm) if value is None else money(value * successes, total=successes > 1)

    def per_thousand(value: float | None) -> str:
        return money(None if value is None else 1000 * value, total=True, signed=True)

    def bill(arm: Arm) -> Cell:
        return Cell(
            "unknown" if arm.total_cost is None else money(arm.total_cost, total=True),
            wording.count(arm.runs, "run"),
        )

    def passes(arm: Arm) -> Cell:
        return Cell(wording.percent(arm.pass_rate.value), f"{arm.passes:,} of {arm.runs:,}")

    per_run = with_interval(change.relative_cost_per_run, signed_percent)
    if change.relative_cost_per_run.value is not None:
        per_run = Cell(f"{per_run.main} a run", per_run.aside)
    in_points = with_interval(change.pass_rate, partial(wording.points, margin=result.margin, unit=""))
    rows: list[list[str | Cell]] = [
        [
            "Cost per success",
            *(per_success(arm, 1) for arm in arms),
            with_interval(change.relative_cost_per_success, signed_percent),
        ],
        [
            "Per 1,000 successes",
            *(per_success(arm, 1000) for arm in arms),
            with_interval(change.cost_per_success, per_thousand),
        ],
        ["Pass rate", *map(passes, arms), Cell(f"{in_points.main} points", in_points.aside)],
        ["Total bill", *map(bill, arms), per_run],
    ]
    return [Grid([*_header(result), f"Change ({wording.level(result.confidence)} interval)"], rows)]


def _arms(result: Comparison) -> list[Block]:
    money = partial(wording.money, currency=result.currency)

    def typical(arm: Arm) -> Cell:
        cost = arm.successful_run_cost
        return (
            Cell(_no_cost(arm))
            if cost.median is None
            else Cell(money(cost.median), f"{money(cost.q1)} to {money(cost.q3)}")
        )

    def tokens(kind: str, arm: Arm) -> Cell:
        return with_interval(
            arm.tokens_per_success[kind], wording.tokens, "unknown" if arm.passes else "undefined"
        )

    lines: dict[str, Callable[[Arm], str | Cell]] = {
        "Runs": lambda arm: f"{arm.runs:,}",
        "Passes": lambda arm: f"{arm.passes:,}",
        "Pass rate": lambda arm: with_interval(arm.pass_rate, wording.percent),
        "Total cost": lambda arm: "unknown" if arm.total_cost is None else money(arm.total_cost, total=True),
        "Cost per success": lambda arm: with_interval(arm.cost_per_success, money, _no_cost(arm)),
        "Median successful run, with quartiles": typical,
        **{_token_label(kind): partial(tokens, kind) for kind in schema.TOKEN_KINDS},
    }
    rows = [[label, write(result.baseline), write(result.variant)] for label, write in lines.items()]
    note = f"Ranges are {wording.level(result.confidence)} intervals, except for the quartiles."
    return [Grid(_header(result), rows), Paragraph(note, quiet=True)]


def _token_label(kind: str) -> str:
    return f"{kind.replace('_', ' ').capitalize()} tokens per success"


def _changes(result: Comparison) -> list[Block]:
    change = result.change
    lines: list[tuple[str, Estimate, parts.Writer]] = [
        ("Pass rate, in points", change.pass_rate, partial(wording.points, margin=result.margin, unit="")),
        (
            "Cost per success",
            change.cost_per_success,
            partial(wording.money, currency=result.currency, signed=True),
        ),
        ("Cost per success, relative", change.relative_cost_per_success, signed_percent),
        ("Cost per run, relative (what the bill does)", change.relative_cost_per_run, signed_percent),
        *(
            (_token_label(kind), change.tokens_per_success[kind], partial(wording.tokens, signed=True))
            for kind in schema.TOKEN_KINDS
        ),
    ]
    missing = "unknown" if result.baseline.passes and result.variant.passes else "undefined"
    rows = [
        [
            label,
            *([missing, "", ""] if step.value is None else map(write, (step.value, step.low, step.high))),
        ]
        for label, step, write in lines
    ]
    level = wording.level(result.confidence)
    note = (
        f"Variant minus baseline, so a saving is negative. Low and high are the ends of the {level} interval."
    )
    return [Grid(["", "Change", "Low", "High"], rows), Paragraph(note, quiet=True)]


def _excluded(result: Comparison) -> list[Block]:
    if not result.excluded:
        return [Paragraph("Nothing. Every run of these two arms counts.")]
    groups: dict[tuple[str, str, str], list[float | None]] = defaultdict(list)
    for run in result.excluded:
        code, colon, detail = run.reason.partition(":")
        groups[run.case, run.arm, _WHY[code] + colon + detail].append(run.cost)
    rows = [
        [
            *key,
            f"{len(costs):,}",
            "unknown" if None in costs else wording.money(sum(filter(None, costs)), result.currency),
        ]
        for key, costs in groups.items()
    ]
    return [
        Paragraph(
            f"{wording.count(len(result.excluded), 'run')} counted for neither arm, and never as a failure."
        ),
        *parts.first_rows(
            Grid(["Case", "Arm", "Why", "Runs", "Cost"], rows, words=3), "the JSON result, under excluded"
        ),
    ]


def method(result: Comparison) -> list[Block]:
    how = METHOD_WORDS[result.method].intervals
    return [
        Paragraph(
            "Cost per success is all that an arm spent, failed runs included, divided by its passes. A saving needs "
            "the whole interval of its change to lie below zero, and the whole interval of the change in pass rate "
            f"to lie above a fall of {wording.margin_points(result.margin)}. {how}"
        ),
        Paragraph(_BASES[result.cost_basis]),
    ]


def footnote(result: Comparison) -> str:
    notes = [
        f"{result.method.capitalize()} method (version {result.method_version}), "
        f"margin {wording.margin_points(result.margin)}, "
        f"confidence {wording.level(result.confidence)}, {result.resamples:,} resamples, seed {result.seed}."
    ]
    notes.append(METHOD_WORDS[result.method].scope)
    if result.comparison_id:
        notes.append(f"Comparison {result.comparison_id}.")
    if result.excluded:
        reasons = sorted({run.reason.partition(":")[0] for run in result.excluded})
        notes.append(f"Left out: {wording.count(len(result.excluded), 'run')} ({', '.join(reasons)}).")
    if columns := result._provenance.columns:
        notes.append("Columns: " + ", ".join(f"{theirs} as {ours}" for ours, theirs in columns.items()) + ".")
    return " ".join(notes)
