"""A holdout and an A/B test, as documents."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from savings_kit import wording
from savings_kit.findings import Trait, has_trait
from savings_kit.production.holdout import HoldoutReport, Period, TenantReports
from savings_kit.production.policy import Basis, Figure, MoneyFigure
from savings_kit.production.traffic import TrafficComparison
from savings_kit.results import UNDEFINED
from savings_kit.show import comparison, parts
from savings_kit.show.comparison import for_holdout, for_traffic
from savings_kit.show.document import Block, Bullets, Cell, Document, FirstScreen, Grid, Paragraph, Section
from savings_kit.show.parts import BUT, quality_words, span_saved
from savings_kit.stats.unpaired import MINIMUM_ARM
from savings_kit.wording import short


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
        "Checked": parts.checked(report.trials),
        "Next": for_holdout(report),
    }
    whose = f"Tenant {report.tenant}: " if report.tenant else ""
    return parts.answer(whose + _heading(report), "", report.gate(), report.findings, lines=lines)


def _heading(report: HoldoutReport) -> str:
    effect, days = report.effect, parts.production_dates(report.days)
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
        of_all = f" of {parts.estimated_bill(unshaped, report.bill.currency)}"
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
    return parts.bill(report.spending, saved, otherwise="Without shaping")


def _lately(report: HoldoutReport) -> str:
    def write(amount: float) -> str:
        money = report.bill or (report.money.total if report.money else None)
        return (
            wording.rough_money(amount, money.currency) if money else f"{wording.rough_count(amount)} tokens"
        )

    return parts.lately(report.lately, report.feed, write)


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


_METHODS = {
    "standard": "The standard interval is too narrow when outputs are skewed and few runs are held out.",
    "robust": "The robust interval allows for skewed outputs, and compares like with like. It assumes that "
    "shaping changes outputs roughly in proportion. Where shaping caps long outputs, it tends to understate the "
    "saving.",
}
_BILL = (
    "The bill is estimated in the same way, from each run's cost, and its interval allows for skewed costs."
)
_LIMITS = Bullets(
    [
        "That shaping caused the difference. The interval says how noisy the comparison is, and it "
        "assumes that both arms saw like traffic.",
        "That the answers were as good, beyond what any grade in the records says.",
        "That it holds on other days, or for other tenants.",
    ]
)
_NO_BILL = Cell("unknown", "costs are missing")
_PERIODS_NOTE = (
    "Each {} is estimated from its own runs, so the rows need not add up to the whole. The first and the last may be "
    "incomplete."
)


def overall_and_tenants(
    result: HoldoutReport | TenantReports,
) -> tuple[HoldoutReport, Mapping[str, HoldoutReport]]:
    return (result.overall, result) if isinstance(result, TenantReports) else (result, {})


def describe_holdout(result: HoldoutReport | TenantReports) -> Document:
    report, tenants = overall_and_tenants(result)
    method = (
        "Input saved is counted: each shaped prompt's tokens before, minus after. Output saved cannot be, so it is "
        f"estimated from the {wording.level(report.fraction)} of runs that the policy holds out of shaping. "
        f"{_METHODS[report.method]} {_BILL if report.bill else ''}"
    )
    published = f"By the published rule (standard), the output saved is {report.published_output}."
    return Document(
        [
            Section("verdict", "", [answer(report)]),
            parts.findings_section(report.findings),
            Section("periods", f"By {report.every}", _periods(report)),
            Section("tenants", "By tenant", _tenants(report, tenants) if report.tenant is None else []),
            parts.section(report.trials),
            Section("money", "At list prices", _money(report), brief=False),
            Section("holdout", "The holdout itself", list(map(Paragraph, _holdout(report))), brief=False),
            Section("method", "Method", [Paragraph(method.strip()), Paragraph(published)], brief=False),
            Section("limits", "What this does not prove", [_LIMITS], brief=False),
            parts.footnote(report),
        ]
    )


def largest(tenants: Mapping[str, HoldoutReport]) -> list[tuple[str, HoldoutReport]]:
    return sorted(tenants.items(), key=lambda item: -item[1].runs)


def money_of(row: HoldoutReport | Period, whole: HoldoutReport) -> MoneyFigure | None:
    """The bill, where the `whole` report has one, and otherwise the estimate at list prices."""
    if whole.bill:
        return row.bill
    return row.money.total if row.money else None


def _cell(figure: Figure | MoneyFigure) -> Cell:
    def write(value: float | None) -> str:
        if isinstance(figure, MoneyFigure):
            return wording.money(value, figure.currency, total=True)
        return wording.tokens(value)

    value = figure.tokens if isinstance(figure, Figure) else figure.amount
    if value is None:
        return Cell("insufficient", "too few runs")
    if figure.basis == Basis.MEASURED:
        return Cell(write(value), "measured")
    if figure.low is None:
        return Cell(write(value), "estimated, no control" if figure.reason else "estimated", "estimated")
    return Cell(write(value), f"estimated, {write(figure.low)} to {write(figure.high)}", "estimated")


def _money(report: HoldoutReport) -> list[Block]:
    if (money := report.money) is None:
        return []
    prices = (
        wording.chosen_money(price, money.total.currency) for price in (money.input_price, money.output_price)
    )
    note = (
        "At {} a million input tokens and {} a million output tokens. This is an estimate at list prices, and no "
        "bill. Cached input is cheaper, so it can have the wrong sign if shaping spoils the cache."
    ).format(*prices)
    row: list[str | Cell] = ["Saved at list prices", *map(_cell, (money.input, money.output, money.total))]
    return [Grid(["", "Input", "Output", "Together"], [row]), Paragraph(note, quiet=True)]


def _row(each: HoldoutReport | Period, whole: HoldoutReport) -> dict[str, str | Cell]:
    """By heading. Where the bill is known, it and the pass rate stand in the place of the tokens."""
    cells: dict[str, str | Cell] = {"Shaped": f"{each.shaped:,}", "Held out": f"{each.holdout:,}"}
    if whole.bill:
        cells["Saved on the bill"] = _NO_BILL if each.bill is None or each.lacks_costs else _cell(each.bill)
    else:
        cells |= {"Input tokens saved": _cell(each.input), "Output tokens saved": _cell(each.output)}
        cells |= {"Saved at list prices": _cell(each.money.total)} if each.money else {}
    if whole.pass_rate:
        cells["Pass rate, in points"] = parts.with_interval(
            each.pass_rate or UNDEFINED, partial(wording.points, unit=""), "unknown"
        )
    return cells


def _grid(label: str, rows: list[tuple[Cell, HoldoutReport | Period]], whole: HoldoutReport) -> Grid:
    return Grid([label, *_row(whole, whole)], [[name, *_row(each, whole).values()] for name, each in rows])


def _periods(report: HoldoutReport) -> list[Block]:
    if not report.trend or report.every is None:
        return []
    form = "%Y-%m" if report.every == "month" else "%F"
    rows: list[tuple[Cell, HoldoutReport | Period]] = [
        (Cell(f"{period.start:{form}}"), period) for period in report.trend[-parts.MOST_ROWS :]
    ]
    note = _PERIODS_NOTE.format(report.every)
    if earlier := len(report.trend) - len(rows):
        note += f" {earlier:,} earlier rows are in the JSON result, under periods."
    label = "Week from" if report.every == "week" else report.every.capitalize()
    return [_grid(label, rows, report), Paragraph(note, quiet=True)]


def _tenants(whole: HoldoutReport, tenants: Mapping[str, HoldoutReport]) -> list[Block]:
    rows: list[tuple[Cell, HoldoutReport | Period]] = []
    for name, each in largest(tenants):
        challenged = {trial.challenge.code for trial in each.trials}
        warnings = [
            found.code.replace("_", " ")
            for found in each.findings
            if has_trait(found.code, Trait.OF_ONE_TENANT) or found.code in challenged
        ]
        rows.append((Cell(name, ", ".join(warnings)), each))
    return parts.first_rows(_grid("Tenant", rows, whole), "the JSON result, under tenants") if rows else []


def _holdout(report: HoldoutReport) -> list[str]:
    cost = f", or {report.money.forgone_input}" if report.money and report.money.forgone_input.amount else ""
    lines = [f"Input savings that it gave up: {report.forgone_input}{cost}."]
    if sizing := report.sizing:
        ways = [f"about {sizing.runs:,} runs at this fraction"] if sizing.runs else []
        ways += (
            [f"a fraction of {wording.percent(sizing.fraction)} at this traffic"] if sizing.fraction else []
        )
        lines.append(
            f"Detecting a {wording.level(sizing.fall)} fall in output with {wording.level(sizing.power)} power takes "
            f"{', or '.join(ways) or 'a holdout, and more runs'}."
            + (" No fraction is enough at this traffic." if sizing.runs and not sizing.fraction else "")
        )
    return lines


_COSTS = {  # by grading
    "pass": "Cost per success is all that a version spent, failed requests included, over its successes.",
    "none": "Cost per request is all that a version spent, over its requests.",
}
_METHOD = (
    "{cost} The versions got different requests, so the intervals allow for the luck of which {unit} went to which. "
    "They also allow for skewed costs in a small arm."
)
_TRAFFIC_LIMITS = Bullets(
    [
        "That the change caused the difference, unless the traffic was split at random and both versions ran at the "
        "same time.",
        "That the variant has no rare, very dear request that these records happened to miss.",
        "That it holds on other days, or for other kinds of traffic.",
    ]
)


def describe_traffic(result: TrafficComparison) -> Document:
    lines = {
        "Traffic": _traffic(result),
        "Checked": parts.checked(result.trials),
        "Next": for_traffic(result) if _has_next_step(result) else "",
    }
    if result.effect.has_enough:
        about = {
            "Cost": comparison.cost(result),
            "Bill": _traffic_bill(result),
            "Saving": _traffic_saving(result),
            "Lately": _traffic_lately(result),
            "Quality": _traffic_quality(result),
            "Goal": comparison.goal(result),
        }
        lines = about | lines
    else:
        lines = {"Bill": _traffic_bill(result), "Lately": _traffic_lately(result)} | lines
    answer = parts.answer(_traffic_heading(result), "", result.gate(), result.findings, lines=lines)
    method = _METHOD.format(cost=_COSTS[result.grading], unit=result.cluster or "request")
    return Document(
        [
            Section("verdict", "", [answer]),
            parts.findings_section(result.findings),
            Section("figures", "The figures", [_figures(result)]),
            parts.section(result.trials),
            Section("statement", "The verdict, to quote", [Paragraph(result.verdict.text)], brief=False),
            Section("method", "Method", [Paragraph(method)], brief=False),
            Section("limits", "What this does not prove", [_TRAFFIC_LIMITS], brief=False),
            parts.footnote(result),
        ]
    )


def _requests(result: TrafficComparison) -> str:
    return wording.count(result.baseline.runs + result.variant.runs, "request")


def _has_next_step(result: TrafficComparison) -> bool:
    return result.gate() == "open" or not result.feed.is_concurrent


def _traffic_bill(result: TrafficComparison) -> str:
    otherwise = f"With {short(result.baseline.name)} alone"
    return parts.bill(result.spending, result.saved, otherwise=otherwise)


def _traffic_saving(result: TrafficComparison) -> str:
    saved, write = result.saved, partial(wording.rough_money, currency=result.currency)
    if saved.amount is None:
        return ""
    text = f"{write(abs(saved.amount))} {'lost' if saved.amount < 0 else 'saved'} so far"
    if saved.low is not None and saved.high is not None:
        text += f" ({span_saved(saved.low, saved.high, write)})"
    text += f", on the requests that went to {short(result.variant.name)}."
    if result.effect.bill_rose:
        return f"{text} More of them succeed, so any saving is in needing fewer."
    return text


def _traffic_lately(result: TrafficComparison) -> str:
    recent = None if result.saved.amount is None else result.lately
    return parts.lately(recent, result.feed, partial(wording.rough_money, currency=result.currency))


def _traffic_heading(result: TrafficComparison) -> str:
    if not result.feed.is_concurrent:
        figure = comparison.costs_or_uses(result)
        seen = f": {short(result.variant.name)} {figure}, but on other dates" if figure else ""
        return f"No saving can be measured{seen}"
    if not result.effect.has_enough:
        return f"Too little traffic to tell: each version needs {MINIMUM_ARM} {comparison.units(result)}"
    return comparison.judged_heading(result, f"in an A/B test of {_requests(result)}")


def _traffic_quality(result: TrafficComparison) -> str:
    if result.grading == "none":
        return "Not measured."
    before, after = (wording.percent(arm.pass_rate.value) for arm in (result.baseline, result.variant))
    rates, evidence = f"{after} succeeded, against {before}", _requests(result)
    if unrated := result.unrated:
        evidence = wording.count(result.baseline.runs + result.variant.runs - unrated, "graded request")
        rates += ", of those with a grade"
    change, start = result.change.pass_rate, result.baseline.pass_rate.value or 0
    return quality_words(result.verdict.quality, rates, change, result.margin, evidence, start=start)


def _traffic(result: TrafficComparison) -> str:
    before, after = result.baseline, result.variant
    text = (
        f"{wording.count(after.runs, 'request')} went to {short(after.name)} and {before.runs:,} to "
        f"{short(before.name)}{parts.production_dates(result.days)}."
    )
    if result.clusters:
        text += (
            f" They were split by {result.cluster}: {result.clusters[1]:,} against {result.clusters[0]:,}."
        )
    return text


def _figures(result: TrafficComparison) -> Grid:
    arms, money = (result.baseline, result.variant), partial(wording.money, currency=result.currency)
    missing = "unknown" if any(arm.total_cost is None for arm in arms) else "undefined"
    rows: list[list[str | Cell]] = [
        [
            "Cost per request",
            *("unknown" if arm.total_cost is None else money(arm.total_cost / arm.runs) for arm in arms),
            parts.with_interval(result.change.relative_cost_per_run, parts.signed_percent, missing),
        ]
    ]
    if result.grading == "pass":
        per_success: list[str | Cell] = [
            "Cost per success",
            *(parts.with_interval(arm.cost_per_success, money, missing) for arm in arms),
            parts.with_interval(result.change.relative_cost_per_success, parts.signed_percent, missing),
        ]
        pass_rate: list[str | Cell] = [
            "Pass rate",
            *(parts.with_interval(arm.pass_rate, wording.percent) for arm in arms),
            parts.with_interval(result.change.pass_rate, partial(wording.points, margin=result.margin)),
        ]
        rows = [per_success, *rows, pass_rate]
    return Grid(["", *(arm.name for arm in arms), "Change"], rows)
