"""Many variants against one baseline, as a document."""

from functools import partial

from savings_kit import wording
from savings_kit.comparison.family import Comparisons, goal_of
from savings_kit.method_words import METHOD_WORDS
from savings_kit.reasons import REASONS
from savings_kit.results import facts_of, tone_of
from savings_kit.views import parts
from savings_kit.views.comparison import NOT_PROVED
from savings_kit.views.document import Cell, Document, Grid, Paragraph, Section


def describe(family: Comparisons) -> Document:
    first = next(iter(family.values()))
    savers = [name for name, each in family.items() if each.verdict.is_saving]
    findings = list(dict.fromkeys(found for each in family.values() for found in each.findings))
    sentence = (
        f"{len(savers)} of {wording.count(len(family), 'variant')} showed a measured saving against "
        f"{family.baseline}{': ' + ', '.join(savers) if savers else ''}. Each interval is at "
        f"{wording.level(first.confidence)}, so that all hold together at {wording.level(family.confidence)} "
        f"({first.method} method, margin {wording.margin_points(first.margin)}, {first.cost_basis} costs)."
    )
    in_points = partial(wording.points, margin=first.margin, unit="")
    rows: list[list[str | Cell]] = [
        [
            name,
            REASONS[each.verdict.reason].brief,
            f"{each.cases:,}",
            parts.with_interval(facts_of(each).measures.cost.relative, parts.signed_percent),
            parts.with_interval(facts_of(each).measures.quality.change, in_points),
        ]
        for name, each in family.items()
    ]
    title = "Measured saving" if savers else "No measured saving"
    if goal_of(family) == "no_worse":
        title = _no_worse(family)
        sentence = f"{title}. {sentence}"
    table = Grid(["Variant", "Saving", "Cases", *parts.change_headings(first)], rows, words=2)
    return Document(
        [
            Section("verdict", "", [parts.answer(title, sentence, tone_of(family), findings), table]),
            parts.findings_section(findings),
            Section("limits", "What this does not prove", [NOT_PROVED], brief=False),
            Section("footnote", "", [Paragraph(METHOD_WORDS[first.method].scope, quiet=True)]),
        ]
    )


def _no_worse(family: Comparisons) -> str:
    groups = {
        words: [name for name, each in family.items() if each.gate() == answer]
        for answer, words in (("no", "Worse"), ("open", "Not proven to be no worse"), ("yes", "No worse"))
    }
    return ". ".join(f"{words}: {', '.join(names)}" for words, names in groups.items() if names)
