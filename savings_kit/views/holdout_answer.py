"""The heading and the labelled lines with which a holdout's report opens."""

from dataclasses import replace
from functools import partial

from savings_kit import wording
from savings_kit.holdout.amounts import Figure, MoneyFigure
from savings_kit.holdout.result import HoldoutReport
from savings_kit.views import challenges, next_step, parts, production
from savings_kit.views.document import FirstScreen
from savings_kit.views.phrases import BUT, span_saved


def answer(report: HoldoutReport) -> FirstScreen:
    lines = {
        "Bill": _bill(report),
        "Saving": _saving(report),
        "Money": _at_list_prices(report),
        "Lately": _lately(report),
        "Quality": _quality(report),
        "Input": _tokens(report.input, "input"),
        "Output": _tokens(report.output, "output"),
        "Runs": _runs(report),
        "Checked": challenges.checked(report.trials),
        "Next": next_step.for_holdout(report),
    }
    whose = f"Tenant {report.tenant}: " if report.tenant else ""
    return parts.answer(whose + _heading(report), "", report.gate(), report.findings, lines=lines)


def _heading(report: HoldoutReport) -> str:
    effect, days = report.effect, production.dates(report.days)
    if not report.runs:
        return f"No runs were counted{days}"
    if not report.feed.is_concurrent:
        return f"No saving can be measured{days}"
    cost = effect.cost_is
    if cost == "lower" and report.hides_a_lost_cache:
        cost, titles = "unproven", ("", "")
        unproven = f"No saving is proven{days}: shaping saved tokens, but less came from the cache"
    elif report.least_loss:
        cost, unproven = "higher", ""
        titles = "", f"Shaping cost more{days}, even with its unknown costs at zero"
    elif report.bill:
        amount = wording.rough_money(abs(report.bill.amount or 0), report.bill.currency)
        unshaped = report.spending.estimated + (report.bill.amount or 0)
        of_all = f" of {production.estimated_bill(unshaped, report.bill.currency)}"
        titles = f"Shaping saved {amount}{of_all}{days}", f"Shaping cost {amount} more{days}"
        unproven = f"No saving on the bill is proven{days}"
        if report.bill.amount is None:
            unproven = f"What shaping did to the bill is not known{days}"
    elif report.money:
        amount = wording.rough_money(abs(report.money.total.amount or 0), report.money.total.currency)
        estimate = f"{days}, by an estimate at list prices"
        titles = f"Shaping saved about {amount}{estimate}", f"Shaping cost about {amount} more{estimate}"
        unproven = f"No saving at list prices is proven{days}"
    else:
        amount = wording.rough_count(abs((report.input.tokens or 0) + (report.output.tokens or 0)))
        titles = (
            f"Shaping saved about {amount} tokens{days}",
            f"Shaping used about {amount} more tokens{days}",
        )
        unproven = f"No saving in tokens is proven{days}, once output is counted"
    title = {"lower": titles[0], "higher": titles[1]}.get(cost, unproven)
    if effect.quality_is == "worse":
        return f"{title}, {'but' if cost == 'lower' else 'and'} fewer runs succeeded"
    return f"{title}, {BUT['unproven']}" if cost == "lower" and effect.quality_is == "unproven" else title


def _saved(figure: MoneyFigure, how: str) -> str:
    write = partial(wording.rough_money, currency=figure.currency)
    assert figure.amount is not None
    span = (
        "" if figure.low is None or figure.high is None else f"{span_saved(figure.low, figure.high, write)}; "
    )
    left_out = f" That {figure.reason}." if figure.reason and span else ""
    return f"{write(abs(figure.amount))} {'lost' if figure.amount < 0 else 'saved'} ({span}{how}).{left_out}"


def _bill(report: HoldoutReport) -> str:
    saved = report.bill
    if saved is None:
        return f"Unknown. {_cache(report)}" if _cache(report) else ""
    if not report.feed.is_concurrent:
        saved = replace(saved, amount=None)
    return production.bill(report.spending, saved, otherwise="Without shaping")


def _lately(report: HoldoutReport) -> str:
    def write(amount: float) -> str:
        money = report.bill or (report.money.total if report.money else None)
        return (
            wording.rough_money(amount, money.currency) if money else f"{wording.rough_count(amount)} tokens"
        )

    return production.lately(report.lately, report.feed, write)


def _saving(report: HoldoutReport) -> str:
    if report.bill is None or not report.feed.is_concurrent:
        return ""
    if loss := report.least_loss:
        known = _saved(loss, "estimated with the shaped runs' unknown costs at zero")
        return f"Not known in full: {report.bill.reason}. By the rest, {known} {_cache(report)}".strip()
    if report.bill.amount is None:
        return f"Unknown: {report.bill.reason}. {_cache(report)}".strip()
    how = f"estimated from {wording.count(report.holdout, 'held-out run')}"
    return f"{_saved(report.bill, how)} {_cache(report)}".strip()


def _cache(report: HoldoutReport) -> str:
    if (shares := report.levels.cache_shares) is None or not report.levels.cache_change:
        return ""
    change = "Less" if shares[0] < shares[1] else "More"
    return f"{change} of the input came from the cache: {shares[0]:.0%}, against {shares[1]:.0%}."


def _at_list_prices(report: HoldoutReport) -> str:
    if report.money is None or report.bill is not None or not report.feed.is_concurrent:
        return ""
    if report.money.total.amount is None:
        return "Unknown, until the output can be estimated."
    saved = _saved(report.money.total, "an estimate at list prices")
    return f"{saved} It is no bill, and can have the wrong sign if shaping spoils the cache."


def _quality(report: HoldoutReport) -> str:
    levels, quality, change = report.levels, report.effect.quality_is, report.pass_rate
    if levels.pass_rates is None or change is None or change.low is None or change.high is None:
        if quality == "unproven":
            return "Not proven. Only one arm has grades."
        return "Not measured." if report.bill or report.money else ""
    text = "{} succeeded, against {}".format(*map(wording.percent, levels.pass_rates))
    if levels.graded < report.runs:
        text += f", of the {levels.graded:,} runs that have a grade"
    most, least = (wording.percent(-end, unit="") for end in (change.low, change.high))
    if quality == "worse":
        return f"Worse. {text}: a fall of {least} to {most} points."
    if quality == "unproven":
        return f"Not proven. {text}, which cannot rule out a fall of up to {most} points."
    return (
        f"{text}. A fall of more than {most} points is ruled out." if change.low < 0 else f"No worse. {text}."
    )


def _tokens(figure: Figure, kind: str) -> str:
    if figure.tokens is None:
        return f"Unknown, with insufficient runs: {figure.reason}."
    if figure.reason and figure.low is None:
        return f"Unknown: {figure.reason}."
    how, amount = str(figure.basis), wording.tokens(abs(figure.tokens))
    if figure.low is not None and figure.high is not None:
        how = f"{span_saved(figure.low, figure.high, wording.rough_count)}; {how}"
        amount = wording.rough_count(abs(figure.tokens))
    text = f"{amount} tokens {'lost' if figure.tokens < 0 else 'saved'} ({how})"
    text += "." if figure.share is None else f": {wording.percent(abs(figure.share))} of all {kind}."
    return f"{text} That {figure.reason}." if figure.reason else text


def _runs(report: HoldoutReport) -> str:
    cluster = report.cluster
    unit = f" All records with one {cluster} count as one run." if cluster else ""
    return (
        f"{report.shaped:,} shaped (their prompts were shortened to save money) and {report.holdout:,} held out "
        f"(left as they were, to compare with).{unit}"
    )
