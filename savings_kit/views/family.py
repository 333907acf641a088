"""Many variants against one baseline, as a document."""

import math
from collections.abc import Iterable

from savings_kit import wording
from savings_kit.comparison.family import Comparisons, goal_of, tone_of_all
from savings_kit.comparison.result import Comparison
from savings_kit.findings import Finding
from savings_kit.results import facts_of, tone_of
from savings_kit.views import first_screen, parts
from savings_kit.views.comparison import NOT_PROVED
from savings_kit.views.document import Cell, Document, Grid, Paragraph, Section
from savings_kit.wording import short


def describe(family: Comparisons) -> Document:
    wholes = sorted(family.values(), key=_cost)
    leading = [facts_of(each).leading() for each in wholes]
    first, findings = leading[0], findings_of(wholes)
    savers = [each for each in leading if each.verdict.is_saving]
    title = _no_worse(wholes) if goal_of(family) == "no_worse" else _best(savers, family.baseline)
    sentence = (
        f"{len(savers)} of {wording.count(len(family), 'variant')} showed a measured saving against {family.baseline}"
        f"{': ' + ', '.join(each.variant.name for each in savers) if savers else ''}. The cheapest is listed first."
    )
    rows: list[list[str | Cell]] = [
        [each.variant.name, Cell(parts.in_brief(each), _scope(each)), f"{each.cases:,}", *parts.changes(each)]
        for each in leading
    ]
    table = Grid(["Variant", "Answer", "Cases", *parts.change_headings(first)], rows, words=2)
    tone = tone_of_all(map(first_screen.tone, wholes), goal_of(family))
    gate = first_screen.unlike_the_gate(tone, tone_of(family))
    methods = " and ".join(dict.fromkeys(each.method for each in leading))
    note = (
        f"Each interval is at {wording.level(first.confidence)}, so that all hold together at "
        f"{wording.level(family.confidence)} ({methods} method, margin {wording.margin_points(first.margin)}, "
        f"{first.cost_basis} costs)."
    )
    answer = parts.answer(title, "", tone, findings, [sentence, gate])
    return Document(
        [
            Section("verdict", "", [answer, table]),
            parts.findings_section(findings),
            Section("limits", "What this does not prove", [NOT_PROVED], brief=False),
            Section("footnote", "", [Paragraph(note, quiet=True)]),
        ]
    )


def findings_of(wholes: Iterable[Comparison]) -> list[Finding]:
    return list(dict.fromkeys(found for each in wholes for found in first_screen.findings(each)))


def _cost(result: Comparison) -> float:
    change = facts_of(facts_of(result).leading()).measures.cost.relative.value
    return math.inf if change is None else change


def _scope(result: Comparison) -> str:
    scopes = {"robust": "on other cases too", "suite": "on these cases"}
    return scopes.get(result.method, "") if result.verdict.is_saving else ""


def _best(savers: list[Comparison], baseline: str) -> str:
    if not savers:
        return f"No variant is proven to save money against {short(baseline)}"
    best = savers[0]
    opening = "The cheapest proven saving" if len(savers) > 1 else "One saving is proven"
    return f"{opening}: {short(best.variant.name)} {first_screen.costs(best)}"


def _no_worse(results: list[Comparison]) -> str:
    groups = {
        words: [each.variant.name for each in results if first_screen.tone(each) == answer]
        for answer, words in (("no", "Worse"), ("open", "Not proven to be no worse"), ("yes", "No worse"))
    }
    return ". ".join(f"{words}: {', '.join(names)}" for words, names in groups.items() if names)
