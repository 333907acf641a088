"""What to do next. `Answer.blockers` says what is in the way, and this gives the words for it."""

import math

import numpy as np
import pandas as pd

from savings_kit import schema, wording
from savings_kit.answer import Blocker
from savings_kit.auditing import claims
from savings_kit.auditing.result import Audit
from savings_kit.comparison.compare import Comparison
from savings_kit.holdout.result import HoldoutReport
from savings_kit.planning.settling import Settlement, cheapest_to_settle, shows_sign_of_saving
from savings_kit.stats.holdout import MINIMUM_ARM
from savings_kit.traffic.result import TrafficComparison
from savings_kit.views.production import NOT_CONCURRENT

_FOR_RUNS = {
    Blocker.DOUBT: "Clear up the doubt above before you rely on these figures.",
    Blocker.BUDGET: "Go on with a larger budget. The runs that are done need not be paid for again.",
    Blocker.TOO_FEW: "Run more cases on both versions.",
    Blocker.NO_SUCCESSES: "Find out why no run succeeded.",
    Blocker.COST_UNKNOWN: "Fill in the missing costs, or give the tokens and their prices.",
    Blocker.UNGRADED: "Grade the runs, to see whether the cheaper answers are as good.",
    Blocker.QUALITY_FELL: "Take the change only if you can accept that fall in quality.",
    Blocker.CUT_SHORT: "Go on with a larger budget, since it cut short a run of the new version.",
    Blocker.NO_PAIRS: "Run the same cases on both versions.",
    Blocker.BROKEN: "Find out why one version could not run.",
}
_FOR_TRAFFIC = _FOR_RUNS | {
    Blocker.NO_SUCCESSES: "Find out why no request succeeded.",
    Blocker.COST_UNKNOWN: "Fill in the missing costs.",
    Blocker.UNGRADED: "Grade the requests, to see whether the cheaper answers are as good.",
}
_FOR_HOLDOUT = {
    Blocker.DOUBT: _FOR_RUNS[Blocker.DOUBT],
    Blocker.COST_UNKNOWN: "Fill in the missing costs, or give the cache counts and prices.",
    Blocker.QUALITY_FELL: "Keep shaping only if you can accept that fall in quality.",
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
    blocker = next(iter(result.answer.blockers), Blocker.WIDE_RANGES)
    if blocker is Blocker.WIDE_RANGES:
        return _more_runs(result, question)
    if blocker is Blocker.TOO_FEW and result.is_one_task:
        return "That says nothing of other tasks. To speak of those, run more of them on both versions."
    if blocker is Blocker.COST_UNKNOWN and np.isnan(result.paired.cost).all():
        return "To learn what the bill did, get each run's cost, or its tokens of each kind and their prices."
    if blocker is Blocker.TOO_FEW and result.excluded:
        return f"{_FOR_RUNS[blocker]} {schema.ABOUT_TRAFFIC}"
    return _FOR_RUNS[blocker]


def _more_runs(result: Comparison, question: str) -> str:
    """A `question` is about other cases, and so for the robust method alone."""
    way = cheapest_to_settle(result, "robust" if question else None)
    if result.goal.name == "saving" and not shows_sign_of_saving(result):
        return f"These runs show no clear sign of a saving. {_to_show_no_worse(result, way)}"
    verdict = result.verdict
    unproven = [name for name in ("cost", "quality") if getattr(verdict, name) == "unproven"]
    what = question or ("it" if result.goal.name == "no_worse" else " and ".join(unproven) or "it")
    if way is None:
        return f"No practical number of runs is likely to settle {what}: it lies too near the line, or beyond it."
    scope = "" if question else _scope(result, way)
    return f"To settle {what}{scope}, {_compare_again(result, way)}.{_if_it_was_chance(result)}"


def _to_show_no_worse(result: Comparison, way: Settlement | None) -> str:
    if result.effect.meets(result.goal.unless_given("no_worse", None)):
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
    fell = (result.effect.quality.change.value or 0) < -result.margin / 5
    return fell or (result.effect.cost.relative.value or 0) > result.goal.cost_margin / 5


def _if_it_was_chance(result: Comparison) -> str:
    return " That assumes that it did worse here partly by chance." if _looks_worse(result) else ""


def for_audit(audit: Audit) -> str:
    if audit.outcome == "mismatch":
        return "Ask for the complete, unedited file before you rely on it."
    if audit.doubts:
        return _FOR_RUNS[Blocker.DOUBT]
    return _with_a_saving(audit) if audit.comparison.verdict.is_saving else _without_a_saving(audit)


def _without_a_saving(audit: Audit) -> str:
    verdict = audit.comparison.verdict
    if verdict.cost == "higher" and audit.comparison.effect.is_better:
        return "It saves nothing. Take the change only if the better quality is worth that to you."
    if audit.outcome == "contradicted" and verdict.cost != "lower":
        return _SAVES_NOTHING
    if audit.outcome == "contradicted" and verdict.quality != "worse":
        return "Do not rely on the quoted figure."
    if verdict.quality == "worse":
        return _FOR_RUNS[Blocker.QUALITY_FELL]
    if audit.claim and audit.claim.status == "reversed" and audit.outcome == "overstated":
        return _SAVES_NOTHING
    return for_comparison(audit.comparison)


def _with_a_saving(audit: Audit) -> str:
    if not all(each.gate() == "yes" for each in audit.by_segment.values()):
        return f"Go by the row for your own {audit.by} below, and not by the overall figure."
    if audit.comparison.effect.bill_rose:
        return "Take the change for its extra successes. It lowers the bill only if you then make fewer runs."
    budget = _what_to_budget_on(audit)
    if audit.worth is not None and (audit.worth.high or 0) < 0:
        return f"{budget} The saving does not cover the fee.".strip()
    if audit.questions.best_of and not audit.questions.best_of.survives:
        return f"{budget} It may be the lucky one of several, so compare it again on new runs.".strip()
    if not audit.robust.verdict.is_saving:
        return f"{budget} {for_comparison(audit.robust, 'it for other cases')}".strip()
    if audit.outcome == "fragile":
        return budget or "Compare again on more cases before you rely on it."
    if audit.worth is not None and (audit.worth.low or 0) < 0:
        what = "cover the fee" if audit.bill and audit.bill.fee else "lower the bill"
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
    blockers, needed = result.answer.blockers, result.verdict.runs_needed
    if not result.feed.is_concurrent:
        return NOT_CONCURRENT
    if blockers[0] is Blocker.TOO_FEW:
        fewest = min(result.clusters or (result.baseline.runs, result.variant.runs))
        days = _more_days(result, MINIMUM_ARM / fewest)
        return f"Let the test run on{f', for at least {days}' if days else ''}."
    grades_can_wait = blockers[0] is Blocker.UNGRADED and result.verdict.cost != "lower"
    if blockers[0] is not Blocker.WIDE_RANGES and not grades_can_wait:
        return _FOR_TRAFFIC[blockers[0]]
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
    days, newest = result.days, result.feed.newest
    if not (days.since and days.until and newest):
        return ""
    has_only_dates = newest == newest.floor("D")
    so_far = ((days.until if has_only_dates else newest) - days.since) / pd.Timedelta(days=1)
    return wording.count(max(1, math.ceil(float(f"{so_far * (growth - 1):.2g}"))), "more day")


def units(result: TrafficComparison) -> str:
    noun = f"values of {result.cluster}" if result.cluster else "requests"
    return f"{noun} with a grade" if result.unrated else noun


def _is_early(result: TrafficComparison) -> bool:
    """Whether a range that leaves the answer open is still wide."""
    effect, verdict = result.effect, result.verdict
    ranges = [
        (verdict.cost, effect.cost.relative, 0.05),
        (verdict.quality, effect.quality.change, result.margin),
    ]
    return any(
        answer == "unproven" and (change.high or 0) - (change.low or 0) > narrow
        for answer, change, narrow in ranges
    )


def for_holdout(report: HoldoutReport) -> str:
    if not report.feed.is_concurrent:
        return NOT_CONCURRENT
    if report.answer.blockers == (Blocker.WIDE_RANGES,) and report.effect.cost_is == "lower":
        return _to_show_quality(report)
    if report.bill is None and not report.doubts and report.effect.quality_is != "worse":
        or_prices = ", or give the cache's prices" if report.levels.cache_shares else ""
        return f"To learn what the bill did, record each run's cost{or_prices}."
    if report.gate() == "yes" or (report.effect.cost_is == "higher" and not report.doubts):
        return ""
    more = "Wait for more runs, or hold out a larger share." if report.fraction else "Hold out some runs."
    return _FOR_HOLDOUT.get(report.answer.blockers[0], more)


def _to_show_quality(report: HoldoutReport) -> str:
    if report.pass_rate is None or report.pass_rate.low is None:
        return "Grade runs in both arms, to see whether the cheaper answers are as good."
    more = "grade more runs" if report.levels.graded < report.runs else "wait for more runs"
    return (
        f"To show that any fall in quality is under {wording.margin_points(report.margin)}, {more}, or hold out a "
        "larger share. If you can accept a larger fall, give it as margin."
    )
