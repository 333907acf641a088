"""Read an invoice: a FOCUS file, or a table of dates and amounts."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, about_each, with_cure
from savings_kit.prices.table import spellings
from savings_kit.production.sums import day_of, period_start, period_starts, start_of
from savings_kit.stats.intervals import Floats
from savings_kit.tables.cells import BLANK, Cells, holds_numbers
from savings_kit.tables.money import read_amounts
from savings_kit.tables.open import open_table
from savings_kit.tables.table import Table, is_text, plain_array
from savings_kit.tables.times import moment, read_times

_INVOICE = schema.Schema(
    "invoice",
    {
        "billed_cost": (
            "amount",
            "amount_usd",
            "amount_eur",
            "amount_value",
            "cost",
            "cost_usd",
            "spend",
            "total",
        ),
        "charge_period_start": (
            "usage_date",
            "usage_date_utc",
            "period_start",
            "start_date",
            "start_time",
            "start",
            "date",
            "day",
            "month",
        ),
        "charge_period_end": ("period_end", "end_date", "end_time", "end"),
        "model": ("x_model", "model_name", "model_id"),
        "charge_category": ("category", "type", "kind", "description", "item", "line_item"),
        "charge_class": (),
        "service_category": (),
        "billing_currency": (),
        "currency": (),
    },
    required=(),
)
_AMOUNT, _START, _END = "billed_cost", "charge_period_start", "charge_period_end"
USAGE = "usage"
_FOCUS_KINDS = {
    "usage": USAGE,
    "tax": "tax",
    "credit": "credits",
    "purchase": "purchases",
    "adjustment": "adjustments",
}
_KINDS_BY_WORDS = {
    "total": r"^\W*(sub|grand )?totals?\b",
    "tax": r"^(?!.*\b(ex|excl|excluding|before|incl|including|pre)\b).*\b(tax|taxes|vat|gst)\b",
    "purchases": r"\b(purchases?|prepaid|subscriptions?|seats?)\b",
    "credits": r"\b(credits?|refunds?|discounts?)\b",
    "adjustments": r"\badjustments?\b",
}
_MODELS_SERVICE = "ai and machine learning"  # FOCUS's ServiceCategory
_NEGATIVE = r"^([^\d.,]*)[-\x{2212}]|^\s*\((.*)\)\s*$"  # in Arrow's syntax
_A_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Invoice:
    """`lines` has a `kind` and an `amount`. Those of usage have a `model`, and the days from `start` up to `end`."""

    lines: pd.DataFrame
    currency: str | None
    findings: list[Finding]


def read_invoice(source: Any) -> Invoice:
    cells = Cells(open_table(source, _INVOICE, {}), _INVOICE, {})
    if _AMOUNT not in cells or _START not in cells:
        raise InputError(
            f"{cells.table.source}: an invoice needs the columns date and amount, or those of FOCUS: "
            "ChargePeriodStart, ChargePeriodEnd, ChargeCategory and BilledCost."
        )
    is_focus = all(
        name in cells and schema.plain_name(cells.heading(name)) == name
        for name in (_AMOUNT, _START, _END, "charge_category")
    )
    amounts, currency = _amounts(cells)
    kinds = _focus_kinds(cells) if is_focus else _kinds_by_words(cells)
    lines = pd.DataFrame({"kind": kinds, "amount": amounts, "model": _texts(cells, "model")})
    is_usage = kinds == USAGE
    if not is_usage.any():
        raise InputError(f"{cells.table.source}: no line of this invoice is for usage. Export it again.")
    findings = [*cells.table.findings, *([] if is_focus else _about_other_numbers(cells))]
    cells.keep_rows(is_usage)
    starts = _times(cells, _START)
    if _END not in cells:
        starts, ends = _from_dates_alone(cells, starts.floor("D"))
    else:
        ends = _times(cells, _END)
        ends = ends if is_focus or _end_is_outside(starts, ends) else ends.floor("D") + _A_DAY
        cells.refuse(_END, np.asarray(ends < starts), "is before the line's start. Correct it.")
    first = period_starts(starts, "day")
    lines.loc[is_usage, "start"] = first
    lines.loc[is_usage, "end"] = np.maximum(period_starts(ends.ceil("D"), "day"), first + 1)
    return Invoice(lines, currency, findings)


def _about_other_numbers(cells: Cells) -> list[Finding]:
    names = [
        name
        for position, name in enumerate(cells.table.header)
        if position not in cells.positions.values() and holds_numbers(cells.table.column(position))
    ]
    said = f"The invoice's amounts are read from {cells.heading(_AMOUNT)!r}, and not from these columns"
    return (
        [about_each("columns_not_read", said, names, "Give tax or a credit a line of its own.")]
        if names
        else []
    )


def _texts(cells: Cells, name: str) -> "pd.Series[str]":
    texts, index = cells.distinct(name) if name in cells else ([""], np.zeros(len(cells), int))
    return pd.Series(np.array(texts, object)[index], dtype=object)


def _amounts(cells: Cells) -> tuple[Floats, str | None]:
    """An invoice's amounts may be negative, as no other cost may. So the sizes are read apart from the signs."""
    position = cells.positions[_AMOUNT]
    given = plain_array(cells.table.column(position))
    if is_text(given.type) or pa.types.is_null(given.type):
        given = given.cast(pa.large_string())
        is_negative = pc.match_substring_regex(given, _NEGATIVE)
        sizes = pc.replace_substring_regex(given, _NEGATIVE, r"\1\2", max_replacements=1)
    else:
        is_negative, sizes = pc.less(given, 0), pc.abs(given)
    table: Table = replace(cells.table, column=lambda at: sizes if at == position else cells.table.column(at))
    named = {"currency": cells.heading("billing_currency")} if "billing_currency" in cells else {}
    unsigned = Cells(table, _INVOICE, named)
    amounts = read_amounts(unsigned, _AMOUNT)
    cells.refuse(_AMOUNT, np.isnan(amounts), "is no amount, and an unknown one is not zero. Fill it in.")
    return np.where(
        np.asarray(is_negative.fill_null(False))[cells.rows], -amounts, amounts
    ), unsigned.currency


def _focus_kinds(cells: Cells) -> Any:
    problem = "is none of FOCUS's Usage, Purchase, Tax, Credit and Adjustment. Correct it."
    codes = cells.words("charge_category", {name: at for at, name in enumerate(_FOCUS_KINDS)}, problem)
    cells.refuse("charge_category", codes == BLANK, problem)
    kinds = np.array(list(_FOCUS_KINDS.values()), object)[codes]
    services = _texts(cells, "service_category").str.lower()
    if (services == _MODELS_SERVICE).any():
        kinds[(kinds == USAGE) & ~services.isin([_MODELS_SERVICE, ""]).to_numpy()] = "other_services"
    kinds[(_texts(cells, "charge_class").str.lower() == "correction").to_numpy()] = "corrections"
    return kinds


def _kinds_by_words(cells: Cells) -> Any:
    words = (_texts(cells, "charge_category") + " " + _texts(cells, "model")).str.lower()
    kinds = words.map({text: _kind_of(text) for text in words.unique()}).to_numpy(object)
    cells.refuse(_AMOUNT, kinds == "total", "is in a row of totals. Remove that row.")
    return kinds


def _kind_of(text: str) -> str:
    return next((kind for kind, words in _KINDS_BY_WORDS.items() if re.search(words, text)), USAGE)


def _times(cells: Cells, name: str) -> pd.DatetimeIndex:
    times = read_times(cells, name)
    cells.refuse(name, np.asarray(times.isna()), "is no date. Fill it in, or remove a row of totals.")
    return times


def _end_is_outside(starts: pd.DatetimeIndex, ends: pd.DatetimeIndex) -> bool:
    """People write a period's last day, and programs the moment at which the next begins."""
    if (ends == starts).any():
        return False
    return bool(ends.isin(starts).any() or (ends.is_month_start & (ends == ends.floor("D"))).all())


def _from_dates_alone(cells: Cells, dates: pd.DatetimeIndex) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """Each date is a day. Where all begin a month, or all end one, each is that month."""
    if dates.is_month_start.all() or dates.is_month_end.all():
        starts = dates - pd.to_timedelta(dates.day - 1, "D")
        return starts, starts + pd.to_timedelta(dates.days_in_month, "D")
    if not (np.diff(np.unique(period_starts(dates, "day"))) < 7).any():
        raise InputError(
            f"{cells.table.source}: its dates do not show which days each amount is for. Give each line's first "
            "and last day, in the columns start and end."
        )
    return dates, dates + _A_DAY


_MOST_EARLIER = 12
_CUT_SHARE, _CUT_CALLS = 0.05, 5  # that a day must lack, of a usual day's calls, to count as cut short


def date_of(day: int) -> date:
    return start_of(day).date()


@dataclass(frozen=True)
class Period:
    """From the day `start`, and before the day `end`."""

    start: int
    end: int

    @property
    def days(self) -> int:
        return self.end - self.start

    def rows(self, daily: pd.DataFrame) -> pd.DataFrame:
        return daily[(daily["day"] >= self.start) & (daily["day"] < self.end)]

    def days_without_records(self, daily: pd.DataFrame) -> list[int]:
        return sorted(set(range(self.start, self.end)) - set(daily["day"]))

    def as_text(self) -> dict[str, str]:
        return {"since": date_of(self.start).isoformat(), "until": date_of(self.end).isoformat()}

    def __str__(self) -> str:
        first, last = date_of(self.start), date_of(self.end - 1)
        return f"{first}" if first == last else f"{first} to {last}"


@dataclass(frozen=True)
class Chosen:
    """The days that the options name."""

    since: int | None
    change_at: int | None
    until: int | None
    every: str

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Chosen":
        days = {name: _day(name, given[name]) for name in ("since", "change_at", "until")}
        named = {name: day for name, day in days.items() if day is not None}
        if list(named.values()) != sorted(set(named.values())):
            raise ConfigurationError(f"The dates must be in this order, and differ: {', '.join(named)}.")
        return cls(days["since"], days["change_at"], days["until"], given["every"])


def _day(name: str, value: Any) -> int | None:
    if value is None:
        return None
    time = moment(name, value)
    if time != time.floor("D"):
        raise ConfigurationError(
            f"A bill is counted in whole days, in UTC. Give {name} as a date, such as {time:%Y-%m-%d}."
        )
    return day_of(time)


def whole_days(hours: pd.DataFrame) -> Period:
    """The days of the records, less a first or last one that lacks hours in which the other days have calls."""
    first, last = int(hours["hour"].min()), int(hours["hour"].max())
    start, end = first // 24, last // 24 + 1
    of_day, calls = hours["hour"] % 24, hours["calls"]

    def is_cut(absent: "pd.Series[bool]") -> bool:
        lacking = calls[absent].sum()
        return bool(lacking > _CUT_SHARE * calls.sum() and lacking >= _CUT_CALLS * (end - start))

    return Period(start + is_cut(of_day < first % 24), end - is_cut(of_day > last % 24))


def choose(chosen: Chosen, recorded: Period) -> list[Period]:
    """Periods in order of time. The last two are compared."""
    if chosen.change_at is None:
        return _by_calendar(chosen, recorded)
    after = Period(chosen.change_at, recorded.end if chosen.until is None else chosen.until)
    start = max(recorded.start, after.start - after.days) if chosen.since is None else chosen.since
    periods = [Period(start, after.start), after]
    if min(period.days for period in periods) < 1:
        raise ConfigurationError(
            f"change_at ({date_of(after.start)}) needs a whole day of records on each side. {_covering(recorded)}"
        )
    length = periods[0].days
    while periods[0].start - length >= recorded.start and len(periods) < _MOST_EARLIER + 2:
        periods.insert(0, Period(periods[0].start - length, periods[0].start))
    return periods


def _by_calendar(chosen: Chosen, recorded: Period) -> list[Period]:
    start = recorded.start if chosen.since is None else chosen.since
    end = period_start(recorded.end if chosen.until is None else chosen.until, chosen.every)
    periods: list[Period] = []
    while (first := period_start(end - 1, chosen.every)) >= start and len(periods) < _MOST_EARLIER + 2:
        periods.insert(0, Period(first, end))
        end = first
    if len(periods) < 2:
        raise InputError(
            f"There are not two whole {chosen.every}s to compare{_asked_for(chosen)}. {_covering(recorded)} "
            "Give the day of the change with change_at= or --change-at, or a shorter period with every= or --every."
        )
    return periods


def _asked_for(chosen: Chosen) -> str:
    ends = {"from": chosen.since, "before": chosen.until}
    window = " and ".join(f"{word} {date_of(day)}" for word, day in ends.items() if day is not None)
    return f" in the window that was asked for, {window}" if window else ""


def _covering(recorded: Period) -> str:
    return f"The records cover {recorded}." if recorded.days > 0 else "The records cover no whole day."


_OTHER_KINDS = ("tax", "credits", "purchases", "adjustments", "corrections", "other_services")
_POOLED = ""  # the key of the models that are not matched by name
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|latest)$")
_HALF_A_CENT = 0.005
# A difference in rates is steady where this share of at least so many lines lie this near to one ratio.
_STEADY_SHARE, _STEADY_LINES, _STEADY_WITHIN = 0.8, 3, 0.005
_LEAST_RATE = 0.001  # a smaller difference is rounding


@dataclass(frozen=True)
class Walk:
    period: Period
    items: dict[str, float]  # `records`, what lies between, and `invoice`
    days_without_records: list[int]
    models_without_records: list[str]
    rates: dict[str, float]  # by how much the invoice is steadily above the records, for a model or for ""
    findings: list[Finding]


def walk(daily: pd.DataFrame, invoice: Invoice) -> Walk:
    usage = invoice.lines[invoice.lines["kind"] == USAGE].astype({"start": int, "end": int})
    period = Period(int(usage["start"].min()), int(usage["end"].max()))
    records = period.rows(daily)
    usage, records, findings = _with_keys(usage, records)
    blocks = _blocks(usage, records)
    days = np.unique(records["day"])
    is_silent = np.searchsorted(days, blocks["start"]) == np.searchsorted(days, blocks["end"])
    silent, unrecorded = blocks[is_silent], blocks[~is_silent & (blocks["calls"] == 0)]
    matched = blocks[blocks["calls"] > 0]
    rates = _steady_rates(matched)
    between = {
        "days_without_records": silent["amount"].sum(),
        "models_without_records": unrecorded["amount"].sum(),
        "not_invoiced": matched["cost"].sum() - records["cost"].sum(),
        "calls_without_cost": matched["estimated"].sum(),
        "rates": sum(amount for _, amount in rates.values()),
        **{kind: invoice.lines["amount"][invoice.lines["kind"] == kind].sum() for kind in _OTHER_KINDS},
    }
    items = {"records": float(records["cost"].sum())}
    items |= {name: float(amount) for name, amount in between.items() if abs(amount) >= _HALF_A_CENT}
    total = math.fsum(invoice.lines["amount"])
    items |= {"unexplained": total - math.fsum(items.values()), "invoice": total}
    charged = silent[silent["amount"] != 0]
    return Walk(
        period,
        items,
        sorted(
            {
                day
                for start, end in zip(charged["start"], charged["end"], strict=True)
                for day in range(start, end)
            }
        ),
        sorted(set(unrecorded["key"][unrecorded["amount"] != 0])),
        {key: rate for key, (rate, _) in rates.items()},
        [*invoice.findings, *findings, *_about_offsets(matched, rates, total)],
    )


def _key(model: str) -> str:
    """One spelling for ``anthropic/claude-x-20260101`` and ``Claude X``."""
    return re.sub(r"[\W_]+", "-", _SNAPSHOT.sub("", spellings(model)[-1]))


def _with_keys(
    usage: pd.DataFrame, records: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[Finding]]:
    """Where each side has models that the other lacks, they may be the same ones, so they are pooled."""
    theirs = {model: _key(model) for model in usage["model"].unique()}
    ours = {model: _key(model) for model in records["model"].unique()}
    only_theirs = [model for model, key in theirs.items() if key not in ours.values()]
    only_ours = [model for model, key in ours.items() if key not in theirs.values()]
    findings = []
    if only_theirs and only_ours:
        theirs |= dict.fromkeys(only_theirs, _POOLED)
        ours |= dict.fromkeys(only_ours, _POOLED)
        if named := list(filter(None, only_theirs)):
            text = (
                f"Only the invoice names {checks.listing(named)}, and only the records name "
                f"{checks.listing(only_ours)}. They were set against each other as one."
            )
            cure = "If some are the same model, give them one name."
            findings.append(with_cure("invoice_models_unmatched", text, cure))
    return (
        usage.assign(key=usage["model"].map(theirs)),
        records.assign(key=records["model"].map(ours)),
        findings,
    )


def _blocks(usage: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """For each model, the stretches of days that its lines cover, joined where they overlap, with their records."""
    every = []
    for key, lines in usage.sort_values("start").groupby("key"):
        is_new = ~(lines["start"] < lines["end"].cummax().shift())
        blocks = lines.groupby(is_new.cumsum()).agg({"start": "min", "end": "max", "amount": "sum"})
        own = records[records["key"] == key]
        at = np.searchsorted(blocks["start"], own["day"], side="right") - 1
        is_inside = (at >= 0) & (own["day"].to_numpy() < blocks["end"].to_numpy()[at])
        for name in ("calls", "cost", "estimated", "bill"):
            blocks[name] = np.bincount(at[is_inside], own[name].to_numpy(float)[is_inside], len(blocks))
        every.append(blocks.assign(key=key))
    return pd.concat(every, ignore_index=True)


def _rate_keys(matched: pd.DataFrame) -> "pd.Series[str]":
    """Models with too few lines of their own are judged together."""
    has_enough = matched.groupby("key")["key"].transform("size") >= _STEADY_LINES
    return matched["key"].where(has_enough, _POOLED)


def _steady_rates(matched: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """Each steady relative difference, and the money that it comes to."""
    found = {}
    for key, blocks in matched.groupby(_rate_keys(matched)):
        spent = blocks[blocks["bill"] > 0]
        if len(spent) < _STEADY_LINES:
            continue
        expected = spent["bill"] * (spent["amount"] / spent["bill"]).median()
        near = spent[(spent["amount"] - expected).abs() <= _STEADY_WITHIN * expected + _HALF_A_CENT]
        if len(near) < _STEADY_SHARE * len(spent):
            continue
        rate = float(near["amount"].sum() / near["bill"].sum() - 1)
        if abs(rate) >= _LEAST_RATE and abs(rate) * near["bill"].sum() > _HALF_A_CENT * len(near):
            found[str(key)] = rate, rate * float(spent["bill"].sum())
    return found


def _about_offsets(
    matched: pd.DataFrame, rates: dict[str, tuple[float, float]], total: float
) -> list[Finding]:
    """A small remainder may hide large differences that cancel."""
    rate = _rate_keys(matched).map({key: rate for key, (rate, _) in rates.items()}).astype(float).fillna(0)
    left = matched["amount"] - matched["bill"] * (1 + rate)
    left = left[left.abs() > _HALF_A_CENT]
    cancelled = min(left[left > 0].sum(), -left[left < 0].sum())
    if not total or cancelled <= 0.01 * abs(total):
        return []
    text = (
        f"The invoice is above the records on some lines and below on others. Differences of "
        f"{cancelled / abs(total):.0%} of it cancel, and are not in what is unexplained. Its days may be in another "
        "time zone than UTC."
    )
    return [Finding("invoice_differences_cancel", text)]
