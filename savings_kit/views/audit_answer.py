"""The heading and the labelled lines with which an audit opens."""

from collections.abc import Mapping
from functools import partial

from savings_kit import checks, wording
from savings_kit.auditing import claims
from savings_kit.auditing.quoted import HALF_A_POINT, Bill
from savings_kit.auditing.reproduction import DIFFERS
from savings_kit.auditing.result import Audit, Claim
from savings_kit.comparison.compare import Comparison, explain_if_known
from savings_kit.finding_codes import CODES, Trait, has_trait
from savings_kit.results import UNDEFINED, Estimate, estimate
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.views import challenges, explanation, first_screen, next_step, questions
from savings_kit.views.phrases import BUT, span, span_saved
from savings_kit.wording import short

_SUBJECTS = claims.NAMES | {"total_cost": "the bill", "geometric_mean": "the typical case's cost"}


def moved(statistic: str, change: Estimate, *, is_brief: bool = False) -> str:
    """``the bill fell 21.9%``"""
    if not change.value:
        return f"{_SUBJECTS[statistic]} did not change"
    size = wording.rounded(change.value) if is_brief else wording.percent(abs(change.value))
    return f"{_SUBJECTS[statistic]} {'fell' if change.value < 0 else 'rose'} {size}"


def _as_factor(claim: Claim) -> str:
    if claim.quoted.is_factor and claim.change.value and -1 < claim.change.value < 0:
        return f", which is {1 / (1 + claim.change.value):,.1f}x"
    return ""


def claim_heading(claim: Claim, outcome: str, quality: str, reservation: str, beside: str = "") -> str:
    """`beside` follows any figure. `reservation` follows one that is right, and begins with "but"."""
    subject = f"The claim of {claim.quoted}"
    if claim.change.value is None:
        return f"{subject} cannot be checked: there is no figure for {_SUBJECTS[claim.statistic]}"
    figure = moved(claim.statistic, claim.change, is_brief=abs(claim.saving + claim.change.value) > 0.02)
    figure += _as_factor(claim)
    figure += " on its own cases" if claim.scope == claims.SUBSET else ""
    figure += beside
    if not claim.is_overstated:
        verdict = "holds" if outcome == "confirmed" else "is right"
        if not claim.quoted.is_near(
            -claim.change.value
        ):  # only its wide range holds it, or its best cases do
            verdict = "is true only of the best cases" if claim.quoted.is_ceiling else "is not ruled out"
        verdict = "is on the low side" if claim.status == "understated" else verdict
        return ", ".join(filter(None, [f"{subject} {verdict}: {figure}", reservation]))
    also = ", and quality fell" if quality == "worse" else ""
    if claim.status == "reversed" and claim.change.low is None and outcome != "contradicted":
        return f"{subject} is not borne out: {figure}{also}"
    if claim.status == "reversed" and outcome != "not_shown":
        return f"{subject} is wrong: {figure}{also}"
    if outcome == "not_shown" or (claim.is_inside_interval and outcome == "contradicted"):
        return f"{subject} is not proven: in these runs {figure}{also}"
    return f"{subject} is {'a little' if claim.is_inside_interval else 'too'} high: {figure}{also}"


def heading(audit: Audit) -> str:
    if audit.outcome == "mismatch":
        return "The file does not agree with its own runs"
    result, claim = audit.comparison, audit.claim
    is_too_few = result.cases < MINIMUM_CASES and not result.is_one_task
    if claim and is_too_few and claim.change.value is not None:
        figure = moved(claim.statistic, claim.change)
        return (
            f"{first_screen.heading(audit.comparison)}. There {figure}, against the claim of {claim.quoted}"
        )
    if claim is None or is_too_few or "no_successes" in result.verdict.reasons:
        reservation = _reservation(audit) if result.verdict.is_saving else ""
        title = first_screen.heading(audit.comparison)
        return f"{title}, {reservation}" if reservation and not result.effect.bill_rose else title
    title, overall = (
        claim_heading(claim, audit.outcome, result.verdict.quality, _reservation(audit), _beside(audit)),
        _on_all_cases(audit),
    )
    if overall.value is None:
        return title
    return f"{title}. On all {result.cases:,} cases, {moved(claim.statistic, overall, is_brief=True)}"


def _beside(audit: Audit) -> str:
    """What was compared; and the bill, where the claim is about something else."""
    result = audit.comparison
    text = f" from {short(result.baseline.name)} to {short(result.variant.name)}"
    if result.is_one_task:
        text += f", {first_screen.on_few(result)}"
    bill = result.change.relative_cost_per_run
    if audit.claim is None or audit.claim.statistic in claims.OF_COST or bill.value is None:
        return text
    if bill.value < 0 and not next_step.is_like_the_bill(audit):
        return f"{text}, while the bill fell only {wording.rounded(bill.value)}"
    return f"{text}, {'and' if bill.value < 0 else 'while'} {moved('total_cost', bill, is_brief=True)}"


def _changes(audit: Audit, scope: str) -> dict[str, Estimate]:
    rows = audit.statistics[audit.statistics["scope"] == scope].set_index("statistic")
    return {str(name): estimate(row["value"], row["low"], row["high"]) for name, row in rows.iterrows()}


def _on_all_cases(audit: Audit) -> Estimate:
    """The claim's statistic, where the claim is about some of the cases only."""
    if audit.claim is None or audit.claim.scope != claims.SUBSET:
        return UNDEFINED
    return _changes(audit, claims.ALL)[audit.claim.statistic]


def _overall(audit: Audit) -> str:
    if audit.claim is None or (change := _on_all_cases(audit)).value is None:
        return ""
    overall = f"{moved(audit.claim.statistic, change)}{span(change, 'down', 'up')}"
    return f"On all cases, {overall}. The lines below are of all."


def _weakness(audit: Audit) -> str:
    codes = {found.code for found in audit.findings} - {"best_cases_only"}  # which the heading opens with
    return next(
        (code.weakness.heading for name, code in CODES.items() if code.weakness and name in codes), ""
    )


def _reservation(audit: Audit) -> str:
    verdict, high = audit.comparison.before_doubts, audit.claim.change.high if audit.claim else None
    if audit.comparison.is_one_task:
        return ""
    if verdict.quality == "worse":
        return f"{BUT['worse']} on these cases" if audit.method == "suite" else BUT["worse"]
    if verdict.cost == "higher":
        return f"but each {audit.comparison.effect.per} costs more"
    if high is not None and high >= 0 and verdict.cost != "lower":
        return "but that may be chance"
    if verdict.cost == "unknown":
        return "but what it did to the bill is unknown"
    if verdict.cost != "lower":
        return "but no saving in money is proven"
    if not verdict.is_saving:
        return BUT.get(verdict.quality, "but the saving is not proven")
    if exception := _in_some_segments(audit.by_segment):
        return exception
    is_said = audit.claim is not None and audit.claim.statistic not in claims.OF_COST
    if audit.comparison.effect.bill_rose and not is_said:
        return "but the bill rose"
    return f"but {weakness}" if (weakness := _weakness(audit)) else ""


def lines(audit: Audit) -> dict[str, str]:
    result, claim = audit.comparison, audit.claim
    if result.cases < MINIMUM_CASES:
        return {"File": _file(audit), **first_screen.lines(audit.comparison)}
    is_of_cost = claim is not None and claim.statistic in claims.OF_COST and claim.change.value is not None
    return {
        "File": _file(audit),
        "Cost" if is_of_cost else "Claim": _claim(claim) if claim else "",
        "Tokens": "" if claim and claim.change.value is not None else first_screen.tokens(result),
        **({} if is_of_cost else {"Cost": first_screen.cost(result)}),
        "Also": _also(audit),
        "Overall": _overall(audit),
        "Quality": first_screen.quality(audit.comparison),
        "Value": first_screen.value(result),
        "Pass": first_screen.pass_rule(result),
        "Segments": _segments(audit),
        "Why": first_screen.why(audit.comparison),
        "Spread": _spread(audit),
        "Reach": first_screen.reach(audit.comparison),
        "Published": first_screen.published(result) if result.published.gate() != result.gate() else "",
        "Checked": _checked(audit),
        "Worth": "" if result.variant.passes == 0 else worth(audit.worth, audit.bill, result.currency),
        "Read": first_screen.read_from(result),
        "Next": next_step.for_audit(audit),
    }


def _checked(audit: Audit) -> str:
    return f"{challenges.checked(audit.trials)} {questions.best_of(audit.questions.best_of)}".strip()


def _file(audit: Audit) -> str:
    if differing := list(audit.checks["key"][audit.checks["status"] == DIFFERS]):
        return (
            f"Its runs do not give what it states for {checks.listing(differing, most=3)}. What follows is "
            "recomputed."
        )
    if any(has_trait(found.code, Trait.DISPUTES_COSTS) for found in audit.findings):
        return "The costs are taken as stated, and the calls or the tokens do not bear them out."
    return ""


def figure_of(claim: Claim) -> str:
    """``The bill fell 21.9% (11.7% to 30.6%)``"""
    text = moved(claim.statistic, claim.change) + span(claim.change, "down", "up")
    text += _as_factor(claim)
    return f"On the claim's own cases, {text}" if claim.scope == claims.SUBSET else wording.capitalised(text)


def _claim(claim: Claim) -> str:
    if claim.change.value is None:
        return ""
    if claim.is_overstated or (claim.quoted.is_rough and not claim.quoted.upper):
        where = "inside" if claim.is_inside_interval else "outside"
        return f"{figure_of(claim)}. The quoted figure is {where} that range."
    return f"{figure_of(claim)}."


def _also(audit: Audit) -> str:
    if audit.claim is None:
        change = audit.comparison.change
        return other_figures(
            None,
            {
                "cost_per_success": change.relative_cost_per_success,
                "total_cost": change.relative_cost_per_run,
            },
        )
    return other_figures(audit.claim, _changes(audit, audit.claim.scope))


def other_figures(claim: Claim | None, changes: Mapping[str, Estimate]) -> str:
    """What a wrong claim is true of, and what the other of the bill and the cost of a success did."""
    said = claim.statistic if claim else "cost_per_success"
    true_of = _true_of(claim, changes) if claim else None
    text = ""
    if true_of:
        only = "" if true_of in claims.OF_COST else " only"
        text = f"The quoted figure is true{only} of {_SUBJECTS[true_of]}. "
    other = "cost_per_success" if said == "total_cost" else "total_cost"
    if said not in claims.OF_COST and changes["cost_per_success"].value is None:
        return text.strip()  # the line on cost has the bill
    values = [changes[name].value for name in (said, other)]
    if values[0] is not None and values[1] is not None and abs(values[0] - values[1]) > HALF_A_POINT:
        sentence = moved(other, changes[other]) + span(changes[other], "down", "up")
        text += f"{wording.capitalised(sentence)}."
        if claim and not true_of and _would_fit(claim, changes[other]):
            text += " If the claim is about that, it may be right."
    return text.strip()


def _true_of(claim: Claim, changes: Mapping[str, Estimate]) -> str | None:
    """Another statistic, which a wrong claim does match."""
    if claim.status == "reproduced":
        return None
    others = (name for name in changes if name != claim.statistic)
    return next((name for name in others if claim.quoted.matches(-(changes[name].value or 0))), None)


def _would_fit(claim: Claim, other: Estimate) -> bool:
    """Whether a claim that names no statistic is too high for the one that was assumed, and not for the `other`."""
    best = other.value if other.low is None else other.low
    is_assumed = claim.quoted.statistic is None
    return (
        is_assumed and claim.is_overstated and not claim.is_inside_interval and claim.saving <= -(best or 0)
    )


def _in_some_segments(results: Mapping[str, Comparison]) -> str:
    """The worst that holds in any of them."""
    exceptions = {
        "but quality fell on": [name for name, each in results.items() if each.verdict.quality == "worse"],
        "but it costs more on": [name for name, each in results.items() if each.verdict.cost == "higher"],
        "but a saving is not proven on": [
            name for name, each in results.items() if each.verdict.cost != "lower"
        ],
    }
    return next(
        (f"{words} {_names(names, len(results))}" for words, names in exceptions.items() if names), ""
    )


def _segments(audit: Audit) -> str:
    by, results = audit.by, audit.by_segment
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
    return " and ".join(map(short, names)) if len(names) < 3 else f"{len(names)} of the {total}"


def _spread(audit: Audit) -> str:
    explained = explain_if_known(audit.comparison) if audit.comparison.verdict.cost == "lower" else None
    if explained is None or (explained.concentration.top_share or 0) < 0.5:
        return ""
    return explanation.spread(explained)


def worth(saved: Estimate | None, bill: Bill | None, currency: str) -> str:
    if saved is None or bill is None:
        return ""
    if saved.value is None:
        return "Unknown, since the change in the bill is."
    currency = bill.currency or currency
    money = partial(wording.rough_money, currency=currency)
    text = f"On {wording.chosen_money(bill.spend, currency)} a month, about {money(abs(saved.value))} "
    text += "saved" if saved.value >= 0 else "lost"
    if bill.fee:
        text += f" after the {wording.chosen_money(bill.fee, currency)} fee"
    if saved.low is not None and saved.high is not None and saved.low > -float("inf"):
        text += f" ({span_saved(saved.low, saved.high, money)})"
    before_fee = saved.value + bill.fee
    even = f" It breaks even at a fee of {money(before_fee)}." if before_fee > 0 else ""
    return f"{text}, if your work is like these cases.{even}"
