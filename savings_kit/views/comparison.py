"""A comparison as a document."""

from collections import defaultdict
from functools import partial

from savings_kit import schema, wording
from savings_kit.comparison.compare import Comparison, explain_if_known
from savings_kit.comparison.figures import Arm
from savings_kit.comparison.verdict import BASIS_WORDS
from savings_kit.effect import Measure
from savings_kit.finding_codes import declared
from savings_kit.method_words import METHOD_WORDS
from savings_kit.results import Estimate
from savings_kit.stats.methods import METHODS
from savings_kit.views import challenges, explanation, first_screen, parts
from savings_kit.views.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section
from savings_kit.views.parts import signed_percent, with_interval

_BASES = {
    "reported": "Costs are as the runs report them, and were not checked against an invoice.",
    "billed": "Costs are those billed, as stated by whoever supplied the runs.",
    "computed": "Costs were computed from token counts and prices. An invoice may differ.",
}
_RULES = {  # by grading
    "pass": "Cost per success is all that an arm spent, failed runs included, divided by its passes. A saving needs "
    "the whole interval of its change to lie below zero, and the whole interval of the change in pass rate to lie "
    "above a fall of {margin}.",
    "score": "Cost per run is all that an arm spent, divided by its runs. A saving needs the whole interval of its "
    "change to lie below zero, and the whole interval of the change in average score to lie above a fall of {margin}.",
    "none": "Cost per run is all that an arm spent, divided by its runs. Runs with no grade never show a saving.",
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
    findings = result.findings
    heading, lines = first_screen.heading(result), first_screen.lines(result)
    unsaid = [found for found in findings if declared(found.code).line not in lines]
    measured = result.cases > 0
    return Document(
        [
            Section("verdict", "", [parts.answer(heading, "", result.gate(), findings, lines=lines)]),
            parts.findings_section(unsaid, dear_runs(result)),
            Section("figures", "The figures", key_figures(result) if measured else []),
            where_from(result),
            challenges.section(result.trials),
            Section("arms", "Each version", _arms(result) if measured else [], brief=False),
            Section("changes", "Paired changes", _changes(result) if measured else [], brief=False),
            Section("excluded", "What was left out", _excluded(result), brief=False),
            Section("text", "The verdict in full, to quote", [Paragraph(result.verdict.text)], brief=False),
            by_each_method(result),
            Section("method", "Method", method(result), brief=False),
            Section("limits", "What this does not prove", [NOT_PROVED], brief=False),
            Section("footnote", "", [Paragraph(footnote(result), quiet=True)]),
        ]
    )


def dear_runs(result: Comparison) -> str:
    return result.about_dear_runs if result.verdict.is_saving else ""


def where_from(result: Comparison) -> Section:
    blocks: list[Block] = []
    if (explained := explain_if_known(result)) and explanation.labelled_steps(explained):
        blocks = [Paragraph(explanation.spread(explained)), *explanation.blocks(explained)]
    return Section("explanation", "Where the change comes from", blocks, brief=False)


def by_each_method(result: Comparison) -> Section:
    rows: list[list[str | Cell]] = [
        [METHOD_WORDS[each.method].question, parts.headline(each), *parts.changes(each)]
        for each in map(result.by_method, result.methods)
    ]
    table = Grid(["", "Verdict", *parts.change_headings(result)], rows, words=2)
    why = "was named" if result.settings.named_method else "suits how these cases were run"
    note = f"The {result.method} method decides, as it {why}. {METHOD_WORDS['standard'].intervals}"
    return Section("methods", "By each method", [table, Paragraph(note, quiet=True)], brief=False)


def _header(result: Comparison) -> list[str]:
    roles = {"baseline": result.baseline.name, "variant": result.variant.name}
    return ["", *(name if name == role else f"{name} ({role})" for role, name in roles.items())]


def _no_cost(arm: Arm) -> str:
    return "unknown" if arm.total_cost is None else "undefined"


def key_figures(result: Comparison) -> list[Block]:
    arms, effect = (result.baseline, result.variant), result.effect
    money = partial(wording.money, currency=result.currency)

    def each_arm(measure: Measure, write: parts.Writer) -> list[str | Cell]:
        values = (measure.baseline.value, measure.variant.value)
        return [
            _no_cost(arm) if value is None else write(value) for arm, value in zip(arms, values, strict=True)
        ]

    def thousandfold(value: float | None, *, signed: bool = False) -> str:
        return money(None if value is None else 1000 * value, total=True, signed=signed)

    def relative(label: str, measure: Measure, write: parts.Writer) -> list[str | Cell]:
        return [label, *each_arm(measure, write), with_interval(measure.relative, signed_percent, "unknown")]

    rows = [relative(f"Cost per {effect.per}", effect.cost, money)]
    if result.grading == "pass":
        change = with_interval(effect.cost.change, partial(thousandfold, signed=True))
        rows.append(["Per 1,000 successes", *each_arm(effect.cost, thousandfold), change])
    if result.grading != "none":
        levels = [
            Cell(
                wording.percent(level.value), "" if arm.passes is None else f"{arm.passes:,} of {arm.runs:,}"
            )
            for arm, level in zip(arms, (effect.quality.baseline, effect.quality.variant), strict=True)
        ]
        points = with_interval(effect.quality.change, partial(wording.points, margin=result.margin, unit=""))
        rows.append([parts.QUALITY[result.grading], *levels, Cell(f"{points.main} points", points.aside)])
    per_run = with_interval(result.change.relative_cost_per_run, signed_percent, "unknown")
    bills = [
        Cell(parts.money_or_unknown(arm.total_cost, result.currency), wording.count(arm.runs, "run"))
        for arm in arms
    ]
    rows.append(
        ["Total bill", *bills, Cell(f"{per_run.main} a run", per_run.aside) if per_run.aside else per_run]
    )
    if effect.cost.change.value is None:  # tokens are then all that there is to see
        rows += [
            relative(_token_label(kind, effect.per), measure, wording.tokens)
            for kind, measure in effect.tokens.items()
            if measure.relative.value is not None
        ]
    if effect.seconds.change.value is not None:
        rows.append(relative("Seconds per run", effect.seconds, wording.tokens))
    return [Grid([*_header(result), f"Change ({wording.level(result.confidence)} interval)"], rows)]


def _arms(result: Comparison) -> list[Block]:
    money, effect = partial(wording.money, currency=result.currency), result.effect
    arms = (result.baseline, result.variant)

    def typical(arm: Arm) -> Cell:
        cost = arm.successful_run_cost
        return (
            Cell(_no_cost(arm))
            if cost.median is None
            else Cell(money(cost.median), f"{money(cost.q1)} to {money(cost.q3)}")
        )

    def row(label: str, measure: Measure, write: parts.Writer) -> list[str | Cell]:
        levels = zip(arms, (measure.baseline, measure.variant), strict=True)
        return [
            label,
            *(
                with_interval(level, write, "undefined" if arm.passes == 0 else "unknown")
                for arm, level in levels
            ),
        ]

    rows: list[list[str | Cell]] = [["Runs", *(f"{arm.runs:,}" for arm in arms)]]
    if result.grading == "pass":
        rows.append(["Passes", *(f"{arm.passes:,}" for arm in arms)])
    if result.grading != "none":
        rows.append(row(parts.QUALITY[result.grading], effect.quality, wording.percent))
    rows.append(["Total cost", *(parts.money_or_unknown(arm.total_cost, result.currency) for arm in arms)])
    rows.append(row(f"Cost per {effect.per}", effect.cost, money))
    if result.grading == "pass":
        rows.append(["Median successful run, with quartiles", *map(typical, arms)])
    rows += [
        row(_token_label(kind, effect.per), effect.tokens.get(kind, Measure()), wording.tokens)
        for kind in schema.TOKEN_KINDS
    ]
    note = f"Ranges are {wording.level(result.confidence)} intervals, except for any quartiles."
    return [Grid(_header(result), rows), Paragraph(note, quiet=True)]


def _token_label(kind: str, per: str) -> str:
    return f"{kind.replace('_', ' ').capitalize()} tokens per {per}"


def _changes(result: Comparison) -> list[Block]:
    effect, in_points = result.effect, partial(wording.points, margin=result.margin, unit="")
    lines: dict[str, tuple[Estimate, parts.Writer]] = {}
    if result.grading != "none":
        lines[f"{parts.QUALITY[result.grading]}, in points"] = (effect.quality.change, in_points)
    lines[f"Cost per {effect.per}"] = (
        effect.cost.change,
        partial(wording.money, currency=result.currency, signed=True),
    )
    if result.grading == "pass":
        lines["Cost per success, relative"] = (effect.cost.relative, signed_percent)
    lines["Cost per run, relative (what the bill does)"] = (
        result.change.relative_cost_per_run,
        signed_percent,
    )
    for kind in schema.TOKEN_KINDS:
        lines[_token_label(kind, effect.per)] = (
            effect.tokens.get(kind, Measure()).change,
            partial(wording.tokens, signed=True),
        )
    if effect.seconds.change.value is not None:
        lines["Time per run, relative"] = (effect.seconds.relative, signed_percent)
    missing = "undefined" if 0 in (result.baseline.passes, result.variant.passes) else "unknown"
    rows = [
        [label, *([missing, "", ""] if step.value is None else map(write, (step.value, step.low, step.high)))]
        for label, (step, write) in lines.items()
    ]
    level = wording.level(result.confidence)
    note = (
        f"Variant minus baseline, so a saving is negative. Low and high are the ends of the {level} interval."
    )
    return [Grid(["", "Change", "Low", "High"], rows), Paragraph(note, quiet=True)]


def _excluded(result: Comparison) -> list[Block]:
    if not result.excluded:
        return []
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
    rule = _RULES[result.grading].format(margin=wording.margin_points(result.margin))
    return [
        Paragraph(f"{rule} {METHOD_WORDS[result.method].intervals}"),
        Paragraph(f"{METHOD_WORDS[result.method].scope} {_BASES[result.cost_basis]}"),
    ]


def footnote(result: Comparison) -> str:
    notes = [
        f"{parts.headline(result)}.",
        f"{result.method.capitalize()} method (version {result.method_version}), "
        f"margin {wording.margin_points(result.margin)}, "
        f"confidence {wording.level(result.confidence)}, "
        + (
            f"{result.resamples:,} resamples, seed {result.seed}."
            if METHODS[result.method].draws
            else "no resampling."
        ),
    ]
    notes.append(f"It rests on {BASIS_WORDS[result.cost_basis]}.")
    if result.published.gate() == result.gate():  # otherwise the first screen says it
        notes.append(first_screen.published(result))
    if result.comparison_id:
        notes.append(f"Comparison {result.comparison_id}.")
    if result.excluded:
        reasons = sorted({run.reason.partition(":")[0] for run in result.excluded})
        notes.append(f"Left out: {wording.count(len(result.excluded), 'run')} ({', '.join(reasons)}).")
    if columns := result.paired.provenance.columns:
        roles = {"passed": "score"} if result.grading == "score" else {}
        read = [f"{theirs} as {roles.get(ours, ours)}" for ours, theirs in columns.items()]
        notes.append(f"Columns: {', '.join(read)}.")
    return " ".join(filter(None, notes))
