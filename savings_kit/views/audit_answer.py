"""The heading and the labelled lines with which an audit opens."""

from collections.abc import Mapping
from functools import partial

from savings_kit import checks, wording
from savings_kit.auditing import claims, reconciliation
from savings_kit.auditing.quoted import HALF_A_POINT
from savings_kit.auditing.reproduction import DIFFERS
from savings_kit.auditing.result import Audit, Claim
from savings_kit.comparison.explanation import explain_if_known
from savings_kit.results import Estimate, estimate
from savings_kit.views import explanation, first_screen
from savings_kit.views.first_screen import BUT, span

_SUBJECTS = claims.NAMES | {"total_cost": "the bill", "geometric_mean": "the typical case's cost"}
_REACH = {
    "other_cases": "The saving holds on other cases like these.",
    "these_cases": "The saving holds on these {} cases. It is not proven for others like them.",
    "published_rule": "The saving is shown by the published rule. It is not proven for other cases like these {}.",
    "none": "",
}
_WEAK = {
    "one_case_drives": "it rests on a single case",
    "robust_disagrees": "it is not proven beyond this test",
    "seed_sensitive": "it is only just shown",
}


def moved(statistic: str, change: Estimate, *, is_brief: bool = False) -> str:
    """``the bill fell 21.9%``"""
    if not change.value:
        return f"{_SUBJECTS[statistic]} did not change"
    size = first_screen.rounded(change.value) if is_brief else wording.percent(abs(change.value))
    return f"{_SUBJECTS[statistic]} {'fell' if change.value < 0 else 'rose'} {size}"


def _as_factor(claim: Claim) -> str:
    if claim._quoted and claim._quoted.is_factor and claim.change.value and -1 < claim.change.value < 0:
        return f", which is {1 / (1 + claim.change.value):,.1f}x"
    return ""


def claim_heading(claim: Claim, outcome: str, reservation: str) -> str:
    """`reservation` follows a figure that is right, and begins with "but"."""
    subject = f"The claim of {claim._quoted}"
    if claim.change.value is None:
        return f"{subject} cannot be checked: there is no figure for {_SUBJECTS[claim.statistic]}"
    figure = moved(claim.statistic, claim.change, is_brief=abs(claim.saving + claim.change.value) > 0.02)
    figure += _as_factor(claim)
    if not claim.is_overstated:
        verdict = "holds" if outcome == "confirmed" else "is right"
        verdict = "is on the low side" if claim.status == "understated" else verdict
        return f"{subject} {verdict}: {figure}{', ' * bool(reservation)}{reservation}"
    also = ", and quality fell" * (reservation == BUT["worse"])
    if claim.status == "reversed" and outcome != "not_shown":
        return f"{subject} is wrong: {figure}{also}"
    if outcome == "not_shown" or (claim.is_inside_interval and outcome == "contradicted"):
        return f"{subject} is not proven: {figure} in these runs{also}"
    return f"{subject} is {'a little' if claim.is_inside_interval else 'too'} high: {figure}{also}"


def heading(audit: Audit) -> str:
    if audit.outcome == "mismatch":
        return "The file does not agree with its own runs"
    if audit.claim is None or not audit.comparison.cases:
        reservation = _reservation(audit) if audit.comparison.verdict.is_saving else ""
        return first_screen.heading(audit.comparison) + (f", {reservation}" if reservation else "")
    return claim_heading(audit.claim, audit.outcome, _reservation(audit))


def _weakness(audit: Audit) -> str:
    codes = {found.code for found in audit.findings}
    return next((words for code, words in _WEAK.items() if code in codes), "")


def _reservation(audit: Audit) -> str:
    verdict, high = audit.comparison.verdict, audit.claim.change.high if audit.claim else None
    if verdict.quality == "worse":
        return BUT["worse"]
    if verdict.cost == "higher":
        return f"but each {audit.comparison._measures.per} costs more"
    if high is not None and high >= 0 and verdict.cost != "lower":
        return "but that may be chance"
    if verdict.cost != "lower":
        return "but no saving in money is proven"
    if not verdict.is_saving:
        return BUT.get(verdict.quality, "but the saving is not proven")
    if failing := _failing(audit):
        return f"but not reliably on {_names(failing, len(audit._segments[1]))}"
    return f"but {weakness}" if (weakness := _weakness(audit)) else ""


def lines(audit: Audit) -> dict[str, str]:
    result, claim = audit.comparison, audit.claim
    if not result.cases:
        return {"File": _file(audit), **first_screen.lines(result)}
    is_of_cost = claim is not None and claim.statistic in claims.OF_COST and claim.change.value is not None
    return {
        "File": _file(audit),
        "Cost" if is_of_cost else "Claim": _claim(claim) if claim else "",
        **({} if is_of_cost else {"Cost": first_screen.cost(result)}),
        "Also": _also(audit),
        "Quality": first_screen.quality(result),
        "Pass": first_screen.pass_rule(result),
        "Segments": _segments(audit),
        "Why": first_screen.why(audit._priced),
        "Spread": _spread(audit),
        "Reach": _REACH[audit.reach].format(f"{result.cases:,}"),
        "Worth": worth(audit.worth, audit._bill, result.currency),
        "Next": _next(audit),
    }


def _file(audit: Audit) -> str:
    if differing := list(audit.checks["key"][audit.checks["status"] == DIFFERS]):
        return (
            f"Its runs do not give what it states for {checks.listing(differing, most=3)}. What follows is "
            "recomputed."
        )
    if any(found.code in reconciliation.CODES for found in audit.findings):
        return "The costs are taken as stated, and the calls or the tokens do not bear them out."
    return ""


def figure_of(claim: Claim) -> str:
    """``The bill fell 21.9% (11.7% to 30.6%)``"""
    text = moved(claim.statistic, claim.change) + span(claim.change, "down", "up")
    text += _as_factor(claim)
    return f"On the claim's own cases, {text}" if claim.scope == claims.SUBSET else text[0].upper() + text[1:]


def _claim(claim: Claim) -> str:
    if claim.change.value is None:
        return ""
    if claim.is_overstated or (claim._quoted and claim._quoted.is_rough):
        where = "inside" if claim.is_inside_interval else "outside"
        return f"{figure_of(claim)}. The quoted figure is {where} that range."
    return f"{figure_of(claim)}."


def _also(audit: Audit) -> str:
    if audit.claim is None:
        change = audit._priced.change
        return other_figures(
            None,
            {
                "cost_per_success": change.relative_cost_per_success,
                "total_cost": change.relative_cost_per_run,
            },
        )
    rows = audit.statistics[audit.statistics["scope"] == audit.claim.scope].set_index("statistic")
    return other_figures(
        audit.claim,
        {str(name): estimate(row["value"], row["low"], row["high"]) for name, row in rows.iterrows()},
    )


def other_figures(claim: Claim | None, changes: Mapping[str, Estimate]) -> str:
    """What a wrong claim is true of, and what the other of the bill and the cost of a success did."""
    said, text = claim.statistic if claim else "cost_per_success", ""
    if claim and claim._quoted and claim.status != "reproduced":
        quote = claim._quoted
        if true_of := [
            name for name, each in changes.items() if name != said and quote.matches(-(each.value or 0))
        ]:
            only = "" if true_of[0] in claims.OF_COST else " only"
            text = f"The quoted figure is true{only} of {_SUBJECTS[true_of[0]]}. "
    other = "cost_per_success" if said == "total_cost" else "total_cost"
    if said not in claims.OF_COST and changes["cost_per_success"].value is None:
        return text.strip()  # the line on cost has the bill
    values = [changes[name].value for name in (said, other)]
    if values[0] is not None and values[1] is not None and abs(values[0] - values[1]) > HALF_A_POINT:
        sentence = moved(other, changes[other]) + span(changes[other], "down", "up")
        text += f"{sentence[0].upper()}{sentence[1:]}."
    return text.strip()


def _failing(audit: Audit) -> list[str]:
    """The segments in which the saving is refuted; or else those in which not even a lower cost is shown."""
    results = audit._segments[1]
    refuted = [
        name
        for name, each in results.items()
        if each.gate(goal="saving") == "no" or each.verdict.quality == "worse"
    ]
    return refuted or [name for name, each in results.items() if each.verdict.cost != "lower"]


def _segments(audit: Audit) -> str:
    by, results = audit._segments
    if not results:
        return ""

    def clauses(part: str, words: Mapping[str, str]) -> str:
        groups = {
            text: [name for name, each in results.items() if getattr(each.verdict, part) == value]
            for value, text in words.items()
        }
        return ", and ".join(
            f"{text} on {_names(names, len(results))}" for text, names in groups.items() if names
        )

    cost = {"lower": "lower", "higher": "higher", "unproven": "not proven lower", "unknown": "unknown"}
    quality = {"worse": "worse", "held": "held", "unproven": "not proven", "not_measured": "not measured"}
    return f"By {by}, cost is {clauses('cost', cost)}. Quality is {clauses('quality', quality)}."


def _names(names: list[str], total: int) -> str:
    if len(names) == total > 1:
        return f"all {total}"
    return " and ".join(map(first_screen.short, names)) if len(names) < 3 else f"{len(names)} of the {total}"


def _spread(audit: Audit) -> str:
    explained = explain_if_known(audit._priced) if audit._priced.verdict.cost == "lower" else None
    if explained is None or (explained.concentration.top_share or 0) < 0.5:
        return ""
    return explanation.spread(explained)


def worth(saved: Estimate | None, bill: tuple[float, float] | None, currency: str) -> str:
    if saved is None or bill is None:
        return ""
    if saved.value is None:
        return "Unknown, since the change in the bill is."
    money, (spend, fee) = partial(wording.rough_money, currency=currency), bill
    text = f"On {wording.chosen_money(spend, currency)} a month, about {money(abs(saved.value))} "
    text += ("saved" if saved.value >= 0 else "lost") + (
        f" after the {wording.chosen_money(fee, currency)} fee" if fee else ""
    )
    if saved.low is not None and saved.high is not None and saved.low > -float("inf"):
        ends = sorted((abs(saved.low), abs(saved.high)))
        text += (
            f" ({money(ends[0])} to {money(ends[1])})"
            if saved.low * saved.high > 0
            else f" (from {money(-saved.low)} lost to {money(saved.high)} saved)"
        )
    even = f" It breaks even at a fee of {money(saved.value + fee)}." if saved.value + fee > 0 else ""
    return f"{text}, if your work is like these cases.{even}"


def _next(audit: Audit) -> str:
    result, claim = audit.comparison, audit.claim
    if audit.outcome == "mismatch":
        return "Ask for the complete, unedited file before you rely on it."
    if audit.doubts:
        return "Clear up the doubt above before you rely on these figures."
    if audit.outcome == "contradicted" and (
        result.verdict.quality != "worse" or result.verdict.cost != "lower"
    ):
        return (
            "Do not count on this change to save money."
            if result.verdict.cost != "lower"
            else "Do not rely on the quoted figure."
        )
    if not result.verdict.is_saving:
        if claim and claim.status == "reversed" and audit.outcome == "overstated":
            return "Do not count on this change to save money."
        return first_screen.what_would_settle(result)
    if not all(each.gate(goal="saving") == "yes" for each in audit._segments[1].values()):
        return f"Go by the row for your own {audit._segments[0]} below, and not by the overall figure."
    advice = "Budget on the measured figure, not on the quoted one. " if audit.outcome == "overstated" else ""
    if not audit.robust.verdict.is_saving:
        return advice + first_screen.what_would_settle(audit.robust, "it for other cases")
    if audit.outcome == "fragile":
        return "Compare again on more cases before you rely on it."
    if audit.worth is not None and (audit.worth.low or 0) < 0:
        return advice + "The saving is real, but it may not cover the fee."
    return advice.strip() or "You can rely on this saving for work like these cases."
