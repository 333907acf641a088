"""Many variants against one baseline, as a document."""

import math
from collections.abc import Iterable

from savings_kit import wording
from savings_kit.comparison.compare import Comparison
from savings_kit.comparison.family import Comparisons
from savings_kit.findings import Finding
from savings_kit.method_words import METHOD_WORDS
from savings_kit.views import first_screen, parts
from savings_kit.views.comparison import NOT_PROVED
from savings_kit.views.document import Block, Cell, Document, Grid, Paragraph, Section
from savings_kit.wording import short


def describe(family: Comparisons) -> Document:
    results = sorted(family.values(), key=_cost)
    first, findings = results[0], findings_of(results)
    savers = [each for each in results if each.verdict.is_saving]
    title = _no_worse(results) if family.goal.name == "no_worse" else _best(savers, family.baseline)
    sentence = (
        f"{len(savers)} of {wording.count(len(family), 'variant')} showed a measured saving against {family.baseline}"
        f"{': ' + ', '.join(each.variant.name for each in savers) if savers else ''}. The cheapest is listed first."
    )
    methods = " and ".join(dict.fromkeys(each.method for each in results))
    note = (
        f"Each interval is at {wording.level(first.confidence)}, so that all hold together at "
        f"{wording.level(family.confidence)} ({methods} method, margin {wording.margin_points(first.margin)}, "
        f"{first.cost_basis} costs)."
    )
    otherwise = [each.variant.name for each in results if each.published.gate() != each.gate()]
    published = (
        f"The published rule would answer otherwise for {wording.joined(otherwise)}." if otherwise else ""
    )
    # A doubt about one variant does not hold another's saving open.
    leading, more = findings, [sentence, published]
    if family.gate() == "yes":
        leading = [found for found in findings if not found.is_doubt]
        more += [
            f"{each.variant.name} is in doubt: {found.text}" for each in results for found in each.doubts
        ]
    by_rule: list[Block] = [
        _table([each.published for each in results]),
        Paragraph(METHOD_WORDS["standard"].intervals, quiet=True),
    ]
    return Document(
        [
            Section("verdict", "", [parts.answer(title, "", family.gate(), leading, more), _table(results)]),
            parts.findings_section(findings),
            Section("methods", "By the published rule", by_rule, brief=False),
            Section("limits", "What this does not prove", [NOT_PROVED], brief=False),
            Section("footnote", "", [Paragraph(note, quiet=True)]),
        ]
    )


def _table(results: list[Comparison]) -> Grid:
    scopes = {"other_cases": "on other cases too", "these_cases": "on these cases"}
    rows: list[list[str | Cell]] = [
        [
            each.variant.name,
            Cell(parts.in_brief(each), scopes.get(each.reach, "")),
            f"{each.cases:,}",
            *parts.changes(each),
        ]
        for each in results
    ]
    return Grid(["Variant", "Answer", "Cases", *parts.change_headings(results[0])], rows, words=2)


def findings_of(results: Iterable[Comparison]) -> list[Finding]:
    return list(dict.fromkeys(found for each in results for found in each.findings))


def _cost(result: Comparison) -> float:
    change = result.effect.cost.relative.value
    return math.inf if change is None else change


def _best(savers: list[Comparison], baseline: str) -> str:
    if not savers:
        return f"No variant is proven to save money against {short(baseline)}"
    best = savers[0]
    opening = "The cheapest proven saving" if len(savers) > 1 else "One saving is proven"
    return f"{opening}: {short(best.variant.name)} {first_screen.costs(best)}"


def _no_worse(results: list[Comparison]) -> str:
    groups = {
        words: [each.variant.name for each in results if each.gate() == answer]
        for answer, words in (("no", "Worse"), ("open", "Not proven to be no worse"), ("yes", "No worse"))
    }
    return ". ".join(f"{words}: {', '.join(names)}" for words, names in groups.items() if names)
