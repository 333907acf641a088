"""What to do next. `Standing.obstacle` says what is in the way, and this gives the words for it."""

import math

import numpy as np
import pandas as pd

from savings_kit import schema, wording
from savings_kit.auditing import claims
from savings_kit.auditing.result import Audit
from savings_kit.comparison.result import Comparison
from savings_kit.holdout.result import HoldoutReport
from savings_kit.planning.settling import Settlement, cheapest_to_settle, shows_sign_of_saving
from savings_kit.results import facts_of
from savings_kit.standing import Obstacle
from savings_kit.stats.holdout import MINIMUM_ARM
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views.production import NOT_CONCURRENT

_FOR_RUNS = {
    Obstacle.DOUBT: "Clear up the doubt above before you rely on these figures.",
    Obstacle.BUDGET: "Go on with a larger budget. The runs that are done need not be paid for again.",
    Obstacle.TOO_FEW: "Run more cases on both versions.",
    Obstacle.NO_SUCCESSES: "Find out why no run succeeded.",
    Obstacle.COST_UNKNOWN: "Fill in the missing costs, or give the tokens and their prices.",
    Obstacle.UNGRADED: "Grade the runs, to see whether the cheaper answers are as good.",
    Obstacle.QUALITY_FELL: "Take the change only if you can accept that fall in quality.",
    Obstacle.SINGLE_RUNS: "Some cases ran only once on a version. Run them again, or leave them out.",
}
_FOR_TRAFFIC = _FOR_RUNS | {
    Obstacle.NO_SUCCESSES: "Find out why no request succeeded.",
    Obstacle.COST_UNKNOWN: "Fill in the missing costs.",
    Obstacle.UNGRADED: "Grade the requests, to see whether the cheaper answers are as good.",
}
_FOR_HOLDOUT = {
    Obstacle.DOUBT: _FOR_RUNS[Obstacle.DOUBT],
    Obstacle.COST_UNKNOWN: "Fill in the missing costs, or give the cache counts and prices.",
    Obstacle.QUALITY_FELL: "Keep shaping only if you can accept that fall in quality.",
}
_NEARLY = 0.8
_SETTLED = {
    "robust": " for other cases like these",
    "suite": " for these cases",
    "standard": " by the published rule",
}
_MODEST_RUNS = 1000  # of each version
_SAVES_NOTHING = "Do not count on this change to save money."


def for_comparison(result: Comparison, question: str = "") -> str:
    obstacle = Obstacle.DOUBT if result.doubts else facts_of(facts_of(result).leading()).standing.obstacle
    if obstacle is Obstacle.WIDE_RANGES:
        return _more_runs(result, question)
    if obstacle is Obstacle.TOO_FEW and facts_of(result).is_one_task:
        return "That says nothing of other tasks. To speak of those, run more of them on both versions."
    if obstacle is Obstacle.COST_UNKNOWN and np.isnan(facts_of(result).paired.cost).all():
        return "To learn what the bill did, get each run's cost, or its tokens of each kind and their prices."
    if obstacle is Obstacle.TOO_FEW and result.excluded:
        return f"{_FOR_RUNS[obstacle]} {schema.ABOUT_TRAFFIC}"
    return _FOR_RUNS[obstacle]


def _more_runs(result: Comparison, question: str) -> str:
    """A `question` is about other cases, and so for the robust method alone."""
    facts = facts_of(result)
    way = cheapest_to_settle(result, "robust" if question else None)
    if facts.goal.name == "saving" and not shows_sign_of_saving(result):
        return f"These runs show no clear sign of a saving. {_to_show_no_worse(result, way)}"
    verdict = facts.leading().verdict
    unproven = [name for name in ("cost", "quality") if getattr(verdict, name) == "unproven"]
    what = question or ("it" if facts.goal.name == "no_worse" else " and ".join(unproven) or "it")
    if way is None:
        return f"No practical number of runs is likely to settle {what}: it lies too near the line, or beyond it."
    scope = "" if question else _scope(result, way)
    return f"To settle {what}{scope}, {_compare_again(result, way)}.{_if_it_was_chance(result)}"


def _to_show_no_worse(result: Comparison, way: Settlement | None) -> str:
    facts = facts_of(result)
    if facts.meets(facts.goal.unless_given("no_worse", None)):
        return "They do show that it is no worse."
    if way is None or way.cases * way.repeats > max(_MODEST_RUNS, 5 * result.baseline.runs):
        return "Even to show that it is no worse would take far more runs."
    condition = ", if it truly is" if _looks_worse(result) else ""
    return f"To show that it is no worse{_scope(result, way)}{condition}, {_compare_again(result, way)}."


def _scope(result: Comparison, way: Settlement) -> str:
    is_another_suite = way.method == "suite" and way.cases != result.cases
    return " for a fixed set of cases" if is_another_suite else _SETTLED[way.method]


def _compare_again(result: Comparison, way: Settlement) -> str:
    cases = (
        "the same cases"
        if (way.method, way.cases) == ("suite", result.cases)
        else f"about {way.cases:,} cases"
    )
    repeats = f", {way.repeats:,} times each" if way.repeats > 1 else ""
    if way.repeats == 1 and result.baseline.runs > result.cases:
        repeats = ", once each"
    return f"compare again on {cases}{repeats}, for about {wording.rough_money(way.spend, result.currency)}"


def _looks_worse(result: Comparison) -> bool:
    """By enough to matter to a design that takes the versions to be equally good, and the variant no dearer."""
    facts = facts_of(result)
    fell = (facts.measures.quality.change.value or 0) < -result.margin / 5
    return fell or (facts.measures.cost.relative.value or 0) > facts.goal.cost_margin / 5


def _if_it_was_chance(result: Comparison) -> str:
    return " That assumes that it did worse here partly by chance." if _looks_worse(result) else ""


def for_audit(audit: Audit) -> str:
    if audit.outcome == "mismatch":
        return "Ask for the complete, unedited file before you rely on it."
    if audit.doubts:
        return _FOR_RUNS[Obstacle.DOUBT]
    return _with_a_saving(audit) if audit.comparison.verdict.is_saving else _without_a_saving(audit)


def _without_a_saving(audit: Audit) -> str:
    verdict = audit.comparison.verdict
    if verdict.cost == "higher" and facts_of(audit.comparison).is_better:
        return "It saves nothing. Take the change only if the better quality is worth that to you."
    if audit.outcome == "contradicted" and verdict.cost != "lower":
        return _SAVES_NOTHING
    if audit.outcome == "contradicted" and verdict.quality != "worse":
        return "Do not rely on the quoted figure."
    if verdict.quality == "worse":
        return _FOR_RUNS[Obstacle.QUALITY_FELL]
    if audit.claim and audit.claim.status == "reversed" and audit.outcome == "overstated":
        return _SAVES_NOTHING
    return for_comparison(facts_of(audit).whole)


def _with_a_saving(audit: Audit) -> str:
    facts = facts_of(audit)
    if not all(facts_of(each).leading().gate() == "yes" for each in facts.segments.values()):
        return f"Go by the row for your own {facts.by} below, and not by the overall figure."
    if facts_of(facts.judged).bill_rose:
        return "Take the change for its extra successes. It lowers the bill only if you then make fewer runs."
    budget = _what_to_budget_on(audit)
    if audit.worth is not None and (audit.worth.high or 0) < 0:
        return f"{budget} The saving does not cover the fee.".strip()
    if facts.questions.best_of and not facts.questions.best_of.survives:
        return f"{budget} It may be the lucky one of several, so compare it again on new runs.".strip()
    if not audit.robust.verdict.is_saving:
        return f"{budget} {for_comparison(audit.robust, 'it for other cases')}".strip()
    if audit.outcome == "fragile":
        return budget or "Compare again on more cases before you rely on it."
    if audit.worth is not None and (audit.worth.low or 0) < 0:
        what = "cover the fee" if facts.bill and facts.bill.fee else "lower the bill"
        return f"{budget} The saving is real, but it may not {what}.".strip()
    return budget or "You can rely on this saving for work like these cases."


def _what_to_budget_on(audit: Audit) -> str:
    if audit.claim is None:
        return ""
    if audit.claim.scope == claims.SUBSET:
        return "Budget on the figure for all cases."
    if audit.claim.statistic not in claims.OF_COST and not is_like_the_bill(audit):
        return "Budget on what the bill did, not on the quoted figure."
    is_less = audit.outcome == "overstated" or any(each.code == "best_cases_only" for each in audit.findings)
    return "Budget on the measured figure, not on the quoted one." if is_less else ""


def is_like_the_bill(audit: Audit) -> bool:
    """Whether the bill fell about as far as the figure that the claim is about, or further."""
    claimed, bill = (
        audit.claim and audit.claim.change.value,
        audit.comparison.change.relative_cost_per_run.value,
    )
    return bill is not None and bill < 0 and bill <= _NEARLY * (claimed or 0)


def for_traffic(result: TrafficComparison) -> str:
    standing, needed = facts_of(result).standing, result.verdict.runs_needed
    if not facts_of(result).feed.is_concurrent:
        return NOT_CONCURRENT
    if standing.obstacle is Obstacle.TOO_FEW:
        fewest = min(result.clusters or (result.baseline.runs, result.variant.runs))
        days = _more_days(result, MINIMUM_ARM / fewest)
        return f"Let the test run on{f', for at least {days}' if days else ''}."
    grades_can_wait = standing.obstacle is Obstacle.UNGRADED and standing.cost != "lower"
    if standing.obstacle is not Obstacle.WIDE_RANGES and not grades_can_wait:
        return _FOR_TRAFFIC[standing.obstacle]
    if needed is None and _is_early(result):
        return "Let the test run on. It is too early to say how much more traffic it needs."
    if needed is None:
        return "More traffic is unlikely to settle it: the result lies too near the line, or beyond it."
    more = f", if the added ones come from new {units(result)}" if result.cluster else ""
    rough = float(f"{needed:.2g}")
    text = f"If these differences hold, about {rough:,.0f} requests in all would settle it{more}."
    days = _more_days(result, needed / (result.baseline.runs + result.variant.runs))
    return f"{text} At the pace so far, that is about {days}." if days else text


def _more_days(result: TrafficComparison, growth: float) -> str:
    """Until the traffic is `growth` times what it is; or nothing, where the requests have no times."""
    days, newest = facts_of(result).days, facts_of(result).feed.newest
    if not (days.since and days.until and newest):
        return ""
    has_only_dates = newest == newest.floor("D")
    so_far = ((days.until if has_only_dates else newest) - days.since) / pd.Timedelta(days=1)
    return wording.count(max(1, math.ceil(float(f"{so_far * (growth - 1):.2g}"))), "more day")


def units(result: TrafficComparison) -> str:
    noun = f"values of {result.cluster}" if result.cluster else "requests"
    return f"{noun} with a grade" if facts_of(result).unrated else noun


def _is_early(result: TrafficComparison) -> bool:
    """Whether a range that leaves the answer open is still wide."""
    measures, verdict = facts_of(result).measures, result.verdict
    ranges = [
        (verdict.cost, measures.cost.relative, 0.05),
        (verdict.quality, measures.quality.change, result.margin),
    ]
    return any(
        answer == "unproven" and (change.high or 0) - (change.low or 0) > narrow
        for answer, change, narrow in ranges
    )


def for_holdout(report: HoldoutReport) -> str:
    facts = facts_of(report)
    if not facts.feed.is_concurrent:
        return NOT_CONCURRENT
    if report.bill is None and not report.doubts:
        or_prices = ", or give the cache's prices" if facts.levels.cache_shares else ""
        return f"To learn what the bill did, record each run's cost{or_prices}."
    if not report.doubts and facts.standing.cost == "unproven":
        return "Wait for more runs, or hold out a larger share." if report.fraction else "Hold out some runs."
    if not report.doubts and facts.standing.cost == "higher":
        return ""
    return _FOR_HOLDOUT.get(facts.standing.obstacle, "")
