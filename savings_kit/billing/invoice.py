"""Read an invoice: a FOCUS file, or a table of dates and amounts."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.findings import Finding, about_each
from savings_kit.io.tables import by_words
from savings_kit.io.tables.cells import BLANK, Cells
from savings_kit.io.tables.content import open_table
from savings_kit.io.tables.money import read_amounts
from savings_kit.io.tables.table import Table, is_text, plain_array
from savings_kit.io.tables.times import read_times
from savings_kit.stats.arrays import Floats
from savings_kit.streams.window import period_starts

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
        if position not in cells.positions.values() and by_words.holds_numbers(cells.table.column(position))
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
