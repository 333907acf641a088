"""The explanation of a bill as a document."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from savings_kit import schema, wording
from savings_kit.findings import Finding, doubts_among
from savings_kit.production.bill import INPUTS, BillExplanation
from savings_kit.production.invoice import Period, Walk, date_of
from savings_kit.results import Result
from savings_kit.show import parts
from savings_kit.show.document import Block, Bullets, Cell, Document, Grid, Paragraph, Section
from savings_kit.tables.provenance import Provenance
from savings_kit.wording import short

_CAUSES = {  # of a fall, and of a rise
    "volume": ("less traffic", "more traffic"),
    "mix": ("cheaper models", "dearer models"),
    "size": ("smaller calls", "larger calls"),
    "cache": ("better use of the cache", "worse use of the cache"),
    "price": ("lower prices", "higher prices"),
    "unsplit": ("cheaper calls", "dearer calls"),
}
STEP_NAMES = {
    "volume": "Volume",
    "mix": "Mix of models",
    "size": "Size of calls",
    "cache": "Cache",
    "price": "Prices",
    "unsplit": "Not split",
}
_ITEMS = {
    "not_invoiced": "records that it has no line for",
    "calls_without_cost": "an estimate for calls with no cost",
    "corrections": "corrections to earlier invoices",
    "other_services": "other services",
}
_MOST_NAMED = 3
_MOST_UNKNOWN = 0.01  # of a period's calls, before the heading says so


def money(amount: float, result: BillExplanation, *, signed: bool = False) -> str:
    """To the cent, unless the bill is too small for cents to tell."""
    digits = _digits(result)
    shown = round(amount, digits)
    sign = "-" if shown < 0 else "+" if signed and shown > 0 else ""
    return f"{sign}{result.currency}{abs(shown):,.{digits}f}"


def _digits(result: BillExplanation) -> int:
    largest = max(result.compared)
    return 2 - math.floor(math.log10(largest)) if 0 < largest < 1 else 2


def _adding_up(
    amounts: dict[str, float], first: float, last: float, result: BillExplanation
) -> dict[str, float]:
    """Rounded so that, as they are shown, they lead from `first` to `last`. Those nearest to a half give way."""
    digits = _digits(result)
    shown = {name: round(amount, digits) for name, amount in amounts.items()}
    lacking = round((round(last, digits) - round(first, digits) - sum(shown.values())) * 10**digits)
    nearest = sorted(amounts, key=lambda name: (not shown[name], (shown[name] - amounts[name]) * lacking))
    for name in nearest[: abs(lacking)]:
        shown[name] += math.copysign(10**-digits, lacking)
    return shown


def between(walk: Walk, result: BillExplanation) -> dict[str, float]:
    """The items between the records and the invoice, as they are shown."""
    items = dict(walk.items)
    records, invoice = items.pop("records"), items.pop("invoice")
    return _adding_up(items, records, invoice, result)


def name_of(period: Period, result: BillExplanation) -> str:
    return f"{date_of(period.start):%B %Y}" if result.every == "month" else str(period)


def changes(result: BillExplanation) -> dict[str, float]:
    """The steps that the records give, as they are shown."""
    pairs = zip(result.steps["step"], result.steps["change"], strict=True)
    known = {step: change for step, change in pairs if not math.isnan(change)}
    return _adding_up(known, *result.compared, result)


def heading(result: BillExplanation) -> str:
    before, after = (round(bill, _digits(result)) for bill in result.compared)
    start = date_of(result.after.period.start)
    when = {"month": f"in {start:%B}", "week": f"in the week of {start}", "day": f"on {start}"}.get(
        result.every or "", f"from {start} on"
    )
    size, a_day = money(abs(after - before), result), " a day" if result.is_per_day else ""
    if size == money(0, result):
        return f"The bill{a_day} did not move {when}{_caveat(result)}"
    moved = f"The bill {'rose' if after > before else 'fell'} {size}{a_day} {when}"
    return f"{moved}, {_main_step(changes(result), after > before)}{_caveat(result)}"


def _main_step(steps: dict[str, float], has_risen: bool) -> str:
    along = {step: abs(change) for step, change in steps.items() if (change > 0) == has_risen}
    largest = max(along, key=lambda step: along[step])
    extent = "mostly" if along[largest] > sum(along.values()) / 2 else "partly"
    return f"{extent} from {_CAUSES[largest][has_risen]}"


def _caveat(result: BillExplanation) -> str:
    both, gaps = (result.before, result.after), []
    if days := sum(len(spent.days_without_records) for spent in both):
        gaps.append(f"{wording.count(days, 'day')} with no records")
    if any(spent.without_cost > _MOST_UNKNOWN * spent.calls for spent in both):
        gaps.append(f"{wording.count(sum(spent.without_cost for spent in both), 'call')} with no cost")
    if result.undated > _MOST_UNKNOWN * sum(spent.calls for spent in both):
        gaps.append(f"{wording.count(result.undated, 'call')} with no time")
    return f", but the data has {_and(gaps)}" if gaps else ""


def lines(result: BillExplanation) -> dict[str, str]:
    steps = sorted(changes(result).items(), key=lambda pair: -abs(pair[1]))
    listed = ", ".join(
        f"{STEP_NAMES[step].lower()} {money(change, result, signed=True)}" for step, change in steps
    )
    return {
        "Bill": _bill(result),
        "Steps": f"For a day: {listed}." if result.is_per_day else f"{wording.capitalised(listed)}.",
        "Cache": _cache(result),
        "Earlier": _earlier(result),
        "Invoice": _invoice(result.walk, result) if result.walk else "",
        "Cause": "Not shown: this is no experiment, and so no measured saving. A holdout or an A/B test can show one.",
    }


def _bill(result: BillExplanation) -> str:
    after, before = (
        f"{'about ' if spent.without_cost else ''}{money(spent.bill, result)} for {name_of(spent.period, result)}"
        for spent in (result.after, result.before)
    )
    text, relative = f"{wording.capitalised(after)}, against {before}", result.relative_change
    change = f": {wording.less_or_more(relative)}" if relative and abs(relative) > 1e-9 else ""
    if not result.is_per_day:
        return f"{text}{change}."
    earlier, later = (money(bill, result) for bill in result.compared)
    return f"{text}. A day cost {later}, against {earlier}{change}."


def _cache(result: BillExplanation) -> str:
    falls = [
        f"{short(fall.model)} ({fall.before:.0%} of its input to {fall.after:.0%})"
        for fall in result.cache_falls[:_MOST_NAMED]
    ]
    if len(result.cache_falls) > _MOST_NAMED:
        falls.append(wording.count(len(result.cache_falls) - _MOST_NAMED, "other model"))
    return f"Hits fell for {_and(falls)}." if falls else ""


def _and(phrases: list[str]) -> str:
    return " and ".join(phrases) if len(phrases) == 2 else wording.joined(phrases)


def _earlier(result: BillExplanation) -> str:
    moves, relative = result.earlier_moves, result.relative_change
    if not moves or relative is None:
        return "The records have no earlier period to show how much the bill usually moves."
    low, high = (wording.percent(move, signed=True) for move in (min(moves), max(moves)))
    unit = result.every or "period"
    if len(moves) == 1:
        return f"In the {unit} before, the bill for a day moved by {low}."
    is_usual = abs(relative) <= max(map(abs, moves))
    return (
        f"In the {len(moves)} {unit}s before, the bill for a day moved by {low} to {high}. "
        f"This move is {'no larger than the largest' if is_usual else 'larger than any'} of those."
    )


def item_words(item: str, walk: Walk) -> str:
    if item == "days_without_records":
        return f"{wording.count(len(walk.days_without_records), 'day')} with no records"
    if item == "models_without_records":
        named = [short(model) for model in walk.models_without_records[:_MOST_NAMED] if model]
        more = " and others" if len(named) < len(walk.models_without_records) else ""
        return f"usage of {', '.join(named)}{more} with no records" if named else "usage with no records"
    if item == "rates":
        sizes = [wording.percent(rate, signed=True) for rate in sorted(walk.rates.values())]
        size = sizes[0] if sizes[0] == sizes[-1] else f"{sizes[0]} to {sizes[-1]}"
        of_one = f" for {short(model)}" if len(sizes) == 1 and (model := next(iter(walk.rates))) else ""
        return f"a steady difference of {size} in rates{of_one}"
    return _ITEMS.get(item, item)


def _invoice(walk: Walk, result: BillExplanation) -> str:
    said = [
        f"{money(amount, result)} is {item_words(item, walk)}"
        for item, amount in between(walk, result).items()
    ]
    return (
        f"{money(walk.items['invoice'], result)} for {walk.period}, against {money(walk.items['records'], result)} in "
        f"the records. Of the difference, {_and(said)}."
    )


_METHOD = (
    "A bill is the number of calls, times each model's share of them, times the tokens of a call, weighed by how "
    "many came from the cache, times the level of prices. Each step is what its factor changes, averaged over every "
    "order in which the factors could have moved, so the steps add up exactly. Days are in UTC."
)
_LIMITS = Bullets(
    [
        "That anything you changed caused the move. The work itself may have changed at the same time.",
        "That quality held, or that a success costs less. Calls have no grade.",
        "That a steady difference from the invoice is one of rates. A steady share of calls that were never logged "
        "looks the same.",
    ]
)


def describe_bill(result: BillExplanation) -> Document:
    answer = parts.answer(heading(result), "", result.gate(), result.findings, lines=lines(result))
    return Document(
        [
            Section("verdict", "", [answer]),
            parts.findings_section(result.findings),
            Section("invoice", "From the records to the invoice", _walk(result), brief=False),
            Section("models", "By model, before and after", _models(result), brief=False),
            Section("periods", "By period", [_periods(result)], brief=False),
            Section("method", "Method", [Paragraph(_METHOD)], brief=False),
            Section("limits", "What this does not prove", [_LIMITS], brief=False),
        ]
    )


def _walk(result: BillExplanation) -> list[Block]:
    if result.walk is None:
        return []
    rows: list[list[str | Cell]] = [
        [
            wording.capitalised(item_words(item, result.walk)),
            Cell(
                money(amount, result, signed=item not in ("records", "invoice")),
                style="estimated" if item == "calls_without_cost" else "",
            ),
        ]
        for item, amount in (result.walk.items | between(result.walk, result)).items()
    ]
    return [Grid([str(result.walk.period), "Amount"], rows)]


def _models(result: BillExplanation) -> list[Block]:
    before, after = result.by_model
    rows = []
    for model in (before["bill"] + after["bill"]).sort_values(ascending=False, kind="stable").index:
        pairs = zip(*(_of_a_model(sums.loc[model], result) for sums in result.by_model), strict=True)
        rows.append([model, *(f"{first} to {second}" for first, second in pairs)])
    grid = Grid(["Model", "Bill", "Calls", "Tokens in a call", "Input from the cache"], rows)
    return parts.first_rows(grid, "the steps, and are not listed")


def _of_a_model(sums: "pd.Series[float]", result: BillExplanation) -> list[str]:
    counted, inputs = sums["calls"] - sums["without_tokens"], sums[INPUTS].sum()
    blank = "unknown" if sums["calls"] and not counted else "none"
    return [
        money(sums["bill"], result),
        f"{sums['calls']:,.0f}",
        wording.tokens((inputs + sums["output_tokens"]) / counted) if counted else blank,
        f"{sums['cache_read_tokens'] / inputs:.0%}" if inputs else blank,
    ]


def _periods(result: BillExplanation) -> Grid:
    rows = [
        [
            name_of(spent.period, result),
            f"{spent.calls:,}",
            *(money(amount, result) if spent.calls else "unknown" for amount in (spent.bill, spent.per_day)),
            str(len(spent.days_without_records)),
        ]
        for spent in (*result.earlier, result.before, result.after)
    ]
    return Grid(["Period", "Calls", "Bill", "For a day", "Days with no records"], rows)


@dataclass(frozen=True, repr=False, eq=False)
class Spending(Result):
    _FORMAT = ("savings-kit/spend", 1)

    currency: str
    sums: pd.DataFrame
    findings: tuple[Finding, ...]

    @classmethod
    def of(cls, sums: pd.DataFrame) -> "Spending":
        notes = Provenance.of(sums)
        return cls(notes.currency or "$", sums, tuple(notes.findings))

    def _document(self) -> Document:
        keys = [name for name in ("run_id", "purpose") if name in self.sums]
        rows = [
            [
                *("(none)" if pd.isna(row[key]) else row[key] for key in keys),
                *(
                    "unknown" if pd.isna(row[name]) else f"{row[name]:,}"
                    for name in ("calls", *schema.TOKEN_COLUMNS)
                ),
                self._cost(row),
            ]
            for row in self.sums.to_dict("records")
        ]
        header = [
            name.replace("_", " ").capitalize() for name in (*keys, "calls", *schema.TOKEN_KINDS, "cost")
        ]
        doubts = [Paragraph(f"In doubt: {found.text}") for found in doubts_among(self.findings)]
        rest = [found for found in self.findings if not found.is_doubt]
        return Document(
            [Section("sums", "", [*doubts, Grid(header, rows, len(keys))]), parts.findings_section(rest)]
        )

    def _cost(self, row: Any) -> str:
        known = f"{wording.money(row['known_cost'], self.currency, total=True)} {row['cost_basis']}"
        return f"unknown (at least {known})" if row["calls_without_cost"] else known
