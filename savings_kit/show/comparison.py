"""A comparison, several of them, and where a change comes from, as documents."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from savings_kit import schema, wording
from savings_kit.answer import METHOD_WORDS, Blocker
from savings_kit.auditing.claim import OF_COST, SUBSET, Audit
from savings_kit.comparison.compare import Comparison, Comparisons, explain_if_known
from savings_kit.comparison.explain import Explanation
from savings_kit.comparison.result import BASIS_WORDS, QUALITY_WORDS, Arm
from savings_kit.effect import Measure
from savings_kit.findings import Finding, declared, said_on_line
from savings_kit.planning.search import Settlement, cheapest_to_settle, shows_sign_of_saving
from savings_kit.production.holdout import HoldoutReport
from savings_kit.production.traffic import TrafficComparison
from savings_kit.results import Estimate
from savings_kit.show import parts
from savings_kit.show.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section
from savings_kit.show.parts import BUT, NOT_CONCURRENT, quality_words, signed_percent, span, with_interval
from savings_kit.stats.methods import METHODS
from savings_kit.stats.unpaired import MINIMUM_ARM
from savings_kit.stats.verdict import MINIMUM_CASES
from savings_kit.wording import short


class _Words(NamedTuple):
    label: str
    as_saving: str
    as_loss: str


_STEPS = {
    "pass_rate": _Words("Failed runs", "fewer failures", "more failures"),
    "input": _Words("Input tokens", "less input", "more input"),
    "output": _Words("Output tokens", "less output", "more output"),
    "cache_read": _Words("Cache reads", "fewer cache reads", "more cache reads"),
    "cache_write": _Words("Cache writes", "fewer cache writes", "more cache writes"),
    "prices": _Words("Prices", "lower prices", "higher prices"),
    "unexplained": _Words("Unexplained", "not explained by tokens", "not explained by tokens"),
}
_COST_OF_A_RUN = _Words("Cost of a run", "cheaper runs", "dearer runs")
_SMALL = 0.1  # of the change


def _words(explained: Explanation, step: str) -> _Words:
    return _COST_OF_A_RUN if step == "unexplained" and explained.prices is None else _STEPS[step]


def labelled_steps(explained: Explanation) -> dict[str, float]:
    """Less those that are too small to show beside the change."""
    least = 1e-4 * explained.steps["change"].abs().max()
    return {
        _words(explained, step).label: change
        for step, change in explained.steps.itertuples(index=False)
        if abs(change) > least
    }


def causes(explained: Explanation) -> str:
    """Empty where it would say only that the runs cost less."""
    total = explained.variant - explained.baseline
    if not total:
        return ""
    shares = (explained.steps.set_index("step")["change"] / total).sort_values(ascending=False)
    if explained.prices is None and abs(shares["pass_rate"]) < _SMALL:
        return ""

    def cause(step: str) -> str:
        words = _words(explained, step)
        return words.as_saving if shares[step] * total < 0 else words.as_loss

    noun = "saving" if total < 0 else "rise"
    main, *more = map(cause, shares.index[(shares >= _SMALL) | (shares == shares.max())])
    against = [
        cause(step) for step in shares.index[::-1] if shares[step] <= -_SMALL and step != "unexplained"
    ]
    if against or shares.iloc[0] > 1:
        offset = f", partly offset by {' and '.join(against[:2])}" if against else ""
        return f"The {noun} is {' and '.join([main, *more[:1]])}{offset}."
    rest = f"; most of the rest is {' and '.join(more[:2])}" if more else ""
    return f"{shares.iloc[0]:.0%} of the {noun} is {main}{rest}."


def spread(explained: Explanation) -> str:
    found, text = explained.concentration, ""
    is_saving = explained.variant < explained.baseline
    fall, each = ("saving", "") if is_saving else ("fall in the bill", " a run")
    if found.top_share is not None:
        top = (
            "5% of the cases give"
            if found.top_cases > 2
            else ("One case gives", "Two cases give")[found.top_cases - 1]
        )
        text = (
            f"{top} {f'{found.top_share:.0%}' if found.top_share <= 1 else 'more than all'} of the {fall}. "
        )
    median = (
        "is dearer" if found.median_change is None else f"costs {wording.less_or_more(found.median_change)}"
    )
    median = "costs the same" if found.median_change == 0 else median
    return f"{text}The median case {median}{each}, and {found.share_dearer:.0%} of the cases cost more."


def amount(explained: Explanation, value: float) -> str:
    """A step of the cost of 1,000. All are given to the cent, unless that cost is itself small."""
    if 1000 * explained.baseline >= 10:
        return f"{explained.currency}{value:,.2f}"
    return wording.money(value, explained.currency, total=True)


def saved_or_lost(explained: Explanation, change: float) -> str:
    return f"{amount(explained, abs(change))} {'lost' if change > 0 else 'saved'}"


def explanation_blocks(explained: Explanation) -> list[Block]:
    changes = labelled_steps(explained) | {"In all": explained.variant - explained.baseline}
    rows = [[label, saved_or_lost(explained, 1000 * change)] for label, change in changes.items()]
    table = Grid(["Cause", f"For {wording.count(1000, explained.per)}"], rows)
    return [table, Paragraph(_about_prices(explained), quiet=True)]


def _about_prices(explained: Explanation) -> str:
    if explained.prices is None:
        return "The cost of a run is not split by tokens: no prices were given, and the runs imply none."
    lists = {
        row["arm"]: ", ".join(
            f"{_STEPS[str(kind)].label.lower()} {wording.chosen_money(float(f'{price:.3g}'), explained.currency)}"
            for kind, price in row.items()
            if kind in _STEPS and pd.notna(price)
        )
        for row in explained.prices.to_dict("records")
    }
    each = (
        next(iter(lists.values()))
        if len(set(lists.values())) == 1
        else "; ".join(f"for {arm}, {text}" for arm, text in lists.items())
    )
    source = (
        "implied by the runs' own costs" if explained.prices["basis"].iloc[0] == "implied" else "as given"
    )
    return f"Prices for a million tokens, {source}: {each}."


def describe_explanation(explained: Explanation) -> Document:
    total = explained.variant - explained.baseline
    title = f"Where the {'saving' if total < 0 else 'change in cost'} comes from"
    lines = {"Why": causes(explained), "Spread": spread(explained)}
    note = Paragraph(
        "These are the observed changes, with no intervals. The comparison says whether the total is proven.",
        quiet=True,
    )
    answer = parts.answer(title, "", "open", explained.findings, lines=lines)
    return Document([Section("verdict", "", [answer, *explanation_blocks(explained), note])])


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
    if audit.claim.scope == SUBSET:
        return "Budget on the figure for all cases."
    if audit.claim.statistic not in OF_COST and not is_like_the_bill(audit):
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


# The reader controls a budget, and is no statistician. So: no signs, no options, and nothing said twice.


TwoArms = Comparison | TrafficComparison

_BY_THE_PUBLISHED_RULE = {"yes": "would say yes", "no": "would say no", "open": "would leave it open"}


def screen_heading(result: Comparison) -> str:
    if result.stopped == "broken":
        return "It stopped early, since one version could not run"
    if Blocker.BUDGET in result.answer.blockers or result.verdict.reasons[-1] == "budget_ran_out":
        return "The money ran out before there was an answer"
    if result.is_one_task and (figure := costs_or_uses(result)):
        return f"{short(result.variant.name)} {figure}, {on_few(result)}"
    if result.cases < MINIMUM_CASES:
        return f"Too few cases to tell: {result.cases or 'none'} ran on both versions"
    scopes = {"suite": "on these {}", "robust": "on these {} and others like them"}
    return judged_heading(
        result, scopes.get(result.method, "in a test of {}").format(wording.count(result.cases, "case"))
    )


def on_few(result: Comparison) -> str:
    return "on this one task" if result.cases == 1 else f"on these {result.cases} cases alone"


def costs_or_uses(result: TwoArms) -> str:
    """What the variant costs; or without that, the tokens that it uses; or nothing."""
    effect = result.effect
    if effect.cost.change.value is not None:
        return costs(result)
    if (change := effect.tokens.get("all", Measure()).relative.value) is None:
        return ""
    baseline = short(result.baseline.name)
    if not change:
        return f"uses as many tokens for each {effect.per} as {baseline}"
    direction = "fewer" if change < 0 else "more"
    return f"uses {wording.rounded(change)} {direction} tokens for each {effect.per} than {baseline}"


def judged_heading(result: TwoArms, scope: str) -> str:
    """Where there was enough to judge. `scope` says what a saving was shown on."""
    effect, verdict, name = result.effect, result.verdict, short(result.variant.name)
    if "no_successes" in verdict.reasons:
        never = [short(arm.name) for arm in (result.baseline, result.variant) if not arm.passes]
        return f"{' and '.join(never)} never succeeded"
    if effect.least_rise is not None:
        return f"{name} costs at least {wording.rounded(effect.least_rise)} more for each {effect.per}"
    if verdict.cost == "unknown" and (uses := costs_or_uses(result)):
        return f"{name} {uses}, but {'quality fell, and ' if verdict.quality == 'worse' else ''}its cost is unknown"
    if verdict.cost == "unknown":
        opening = "Quality fell, and no" if verdict.quality == "worse" else "No"
        return f"{opening} saving can be measured: some costs are unknown"
    if result.goal.name == "no_worse":
        return _whether_no_worse(result)
    its_cost = costs(result)
    if effect.meets(result.goal) and "budget_ran_out" not in verdict.reasons:
        return f"{name} {its_cost}, {scope}{', but the bill rose' if effect.bill_rose else ''}"
    if verdict.cost == "higher":
        return f"{name} {its_cost}{with_a_rise(result)}"
    if verdict.cost == "lower":
        return f"{name} {its_cost}, {BUT.get(verdict.quality, 'but the saving is not proven')}"
    if verdict.quality == "worse":
        return f"Quality fell with {name}, and no saving is proven"
    chance = ", which may be chance" if effect.cost.change.value else ""
    return f"No saving is proven: in these runs {name} {its_cost}{chance}"


def with_a_rise(result: TwoArms) -> str:
    """What a heading says of quality, after a rise in cost."""
    if result.verdict.quality == "worse":
        return ", and quality fell"
    return ", but quality is better" if result.effect.is_better else ""


def _whether_no_worse(result: TwoArms) -> str:
    effect, name, its_cost = result.effect, short(result.variant.name), costs(result)
    harm = "quality fell" if result.verdict.quality == "worse" else f"it {its_cost}"
    if result.gate() == "no":
        return f"{name} is worse: {harm}"
    if effect.meets(result.goal):
        return f"{name} is no worse: quality {'rose' if effect.is_better else 'held'}, and it {its_cost}"
    return f"{name} is not proven to be no worse: {harm}"


def bill(result: Comparison) -> str:
    change = result.change.relative_cost_per_run
    if not result.effect.bill_rose:
        return ""
    return f"As many runs cost {wording.percent(change.value)} more{span(change)}. The saving is in needing fewer."


def costs(result: TwoArms) -> str:
    change, per = result.effect.cost.relative.value, f"for each {result.effect.per}"
    if not result.effect.cost.change.value:
        return f"costs the same {per} as {short(result.baseline.name)}"
    if change is None:
        return f"costs more than a free {short(result.baseline.name)}"
    direction = "less" if change < 0 else "more"
    return f"costs {wording.rounded(change)} {direction} {per} than {short(result.baseline.name)}"


def screen_lines(result: Comparison) -> dict[str, str]:
    run = {"Run": said_on_line("Run", result.findings)}
    if result.stopped == "broken":
        return run
    if not result.cases:
        return run | {"Next": f"Run the same cases on both versions. {schema.ABOUT_TRAFFIC}"}
    return run | {
        "Tokens": tokens(result),
        "Cost": cost(result),
        "Bill": bill(result),
        "Quality": quality(result),
        "Value": value(result),
        "Pass": pass_rule(result),
        "Time": _time(result),
        "Goal": goal(result),
        "Why": why(result),
        "Reach": reach(result) if result.method != "robust" else "",
        "Published": published(result) if result.published.gate() != result.gate() else "",
        "Checked": parts.checked(result.trials),
        "Read": read_from(result),
        "Next": for_comparison(result) if result.gate() == "open" else "",
    }


def tokens(result: Comparison) -> str:
    """Where there is no cost to go by."""
    effect = result.effect
    used = effect.tokens.get("all", Measure())
    if result.verdict.cost != "unknown" or used.relative.value is None:
        return ""
    change = f"{wording.percent(abs(used.relative.value))} {'more' if used.relative.value > 0 else 'fewer'}"
    return (
        f"{wording.tokens(used.variant.value)} for a {effect.per}, against {wording.tokens(used.baseline.value)}: "
        f"{change}{span(used.relative, 'fewer') if _has_ranges(result) else ''}."
    )


def cost(result: TwoArms) -> str:
    measure, arms = result.effect.cost, (result.baseline, result.variant)
    if unknown := [short(arm.name) for arm in arms if arm.total_cost is None]:
        if isinstance(result, Comparison) and np.isnan(result.paired.cost).all():
            return "Unknown. Tokens differ in price, so fewer of them need not mean a lower bill."
        lacking = f"runs of {' and '.join(unknown)} have no cost"
        if (rise := result.effect.least_rise) is None:
            return f"Unknown: some {lacking}."
        return f"Some {lacking}. The costs that are known already give {wording.less_or_more(rise)}."
    money = partial(wording.money, currency=result.currency, total=True)
    if measure.baseline.value is None or measure.variant.value is None:
        return (
            f"{money(arms[1].total_cost)} was spent, against {money(arms[0].total_cost)}. With no success, "
            "there is no cost for one."
        )
    unit = wording.count(1000, result.effect.per)
    text = (
        f"{money(1000 * measure.variant.value)} for {unit}, against "
        f"{money(1000 * measure.baseline.value)} with {short(arms[0].name)}"
    )
    if isinstance(result, Comparison) and result.cases < MINIMUM_CASES:
        if result.is_one_task and result.method == "suite" and measure.relative.value:
            return f"{text}: {wording.less_or_more(measure.relative.value)}{span(measure.relative)}."
        return f"{text}. So few cases give no range."
    if not measure.relative.value:
        return f"{text}{span(measure.relative) if measure.relative.high else ''}."
    text += f": {wording.less_or_more(measure.relative.value)}{span(measure.relative)}."
    return f"Not proven. {text}" if result.verdict.cost == "unproven" else text


def quality(result: Comparison) -> str:
    where = " on these cases" if result.method == "suite" else ""
    measure, answer = result.effect.quality, result.verdict.quality
    if answer == "not_measured" or measure.change.value is None:
        return "Not measured. These runs have no grade."
    if result.baseline.passes == result.variant.passes == 0:
        return "No run passed on either version."
    before, after = (wording.percent(level.value) for level in (measure.baseline, measure.variant))
    levels = f"{after} passed, against {before}"
    if result.grading == "score":
        levels = f"The average score was {after} of the full mark, against {before}"
    sample, start = wording.count(result.cases, "case"), measure.baseline.value or 0
    return quality_words(answer, levels, measure.change, result.margin, sample, start=start, where=where)


def pass_rule(result: Comparison) -> str:
    return said_on_line("Pass", result.findings)


def _time(result: Comparison) -> str:
    change = result.change.relative_seconds
    ends = span(change) if _has_ranges(result) else ""
    return f"A run took {wording.less_or_more(change.value)} time{ends}." if change.value else ""


def _has_ranges(result: Comparison) -> bool:
    return result.cases >= MINIMUM_CASES or result.method == "suite"


def goal(result: TwoArms) -> str:
    if result.goal.name != "no_worse":
        return ""
    return (
        f"Quality may fall by less than {wording.margin_points(result.margin)}, and cost may rise by less than "
        f"{wording.level(result.goal.cost_margin)}."
    )


def why(result: Comparison) -> str:
    explained = explain_if_known(result) if result.verdict.cost in ("lower", "higher") else None
    return causes(explained) if explained else ""


def value(result: Comparison) -> str:
    """Where cost and score both rose, what a point of the score costs."""
    cost, score = result.effect.cost.relative.value, result.effect.quality
    if result.grading != "score" or not cost or not score.baseline.value or not score.variant.value:
        return ""
    if cost < 0 or score.variant.value <= score.baseline.value:
        return ""
    change = (1 + cost) * score.baseline.value / score.variant.value - 1
    return f"In these runs, a point of the score cost {wording.less_or_more(change)}."


def reach(result: Comparison) -> str:
    if not result.verdict.is_saving:
        return ""
    return {
        "other_cases": "The saving holds on other cases like these.",
        "these_cases": f"The saving holds on these {result.cases:,} cases. It is not proven for others like them.",
        "published_rule": "The saving passes the test that vendors usually quote. It is not proven for other cases "
        f"like these {result.cases:,}.",
    }[result.reach]


def published(result: Comparison) -> str:
    """What the published rule gives, and whether it answers alike."""
    theirs, gate = result.published, result.published.gate()
    if theirs is result or not result.cases:
        return ""
    change, ends = theirs.effect.quality.change, []
    if (cost := theirs.effect.cost.relative).value is not None:
        ends.append(f"{wording.less_or_more(cost.value)}{span(cost)}")
    if change.value is not None:
        low, high = (wording.points(end, margin=theirs.margin, unit="") for end in (change.low, change.high))
        ends.append(f"{QUALITY_WORDS[theirs.grading]} {low} to {high} points")
    says = "agrees" if gate == result.gate() else _BY_THE_PUBLISHED_RULE[gate]
    return f"The published rule (bootstrap and Newcombe) {says}{': ' if ends else ''}{', '.join(ends)}."


def read_from(result: Comparison) -> str:
    columns = result.paired.provenance.columns
    roles = {"cost": "cost", "passed": "scores" if result.grading == "score" else "passes"}
    if "cost" not in columns and result.verdict.cost == "unknown":
        roles = {"total_tokens": "tokens", "input_tokens": "input", "output_tokens": "output"} | roles
    return columns_read(columns, roles)


def columns_read(columns: Mapping[str, str], roles: Mapping[str, str]) -> str:
    """The columns that the answer rests on, where the file calls them something else."""
    named = [
        f"{what} from {short(columns[role])}"
        for role, what in roles.items()
        if columns.get(role, "score") != "score"
    ]
    return f"{wording.capitalised(wording.joined(named))}." if named else ""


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


def describe_comparison(result: Comparison) -> Document:
    findings = result.findings
    heading, lines = screen_heading(result), screen_lines(result)
    unsaid = [found for found in findings if declared(found.code).line not in lines]
    measured = result.cases > 0
    return Document(
        [
            Section("verdict", "", [parts.answer(heading, "", result.gate(), findings, lines=lines)]),
            parts.findings_section(unsaid, dear_runs(result)),
            Section("figures", "The figures", key_figures(result) if measured else []),
            where_from(result),
            parts.section(result.trials),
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
    if (explained := explain_if_known(result)) and labelled_steps(explained):
        blocks = [Paragraph(spread(explained)), *explanation_blocks(explained)]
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
        notes.append(published(result))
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


def describe_comparisons(family: Comparisons) -> Document:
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
    return f"{opening}: {short(best.variant.name)} {costs(best)}"


def _no_worse(results: list[Comparison]) -> str:
    groups = {
        words: [each.variant.name for each in results if each.gate() == answer]
        for answer, words in (("no", "Worse"), ("open", "Not proven to be no worse"), ("yes", "No worse"))
    }
    return ". ".join(f"{words}: {', '.join(names)}" for words, names in groups.items() if names)
