"""Compute the costs of runs or calls from their tokens, and say that they are computed."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io.costs import prices as lists
from savings_kit.io.costs.spend import Request, Spend
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.table import from_frame
from savings_kit.io.tables.times import read_times
from savings_kit.results import Finding
from savings_kit.stats.arrays import Flags, Floats

Requests = Mapping[int, Sequence[Request]]  # by row, where a run's requests are known

_CODES = ("costs_computed", "not_priced", "price_assumed", "calls_without_cost")


def requests_of(table: pd.DataFrame, *, single: bool = True) -> list[Request]:
    """Each row as a request. A kind of cache token that the table never has is taken as unused."""

    def column(name: str, default: object = None) -> list:  # type: ignore[type-arg]
        if name not in table or table[name].isna().all():
            return [default] * len(table)
        return list(table[name].astype(object).where(table[name].notna(), None))

    times = column("started_at")
    if "started_at" in table and not isinstance(table["started_at"].dtype, pd.DatetimeTZDtype):
        dates = from_frame(table[["started_at"]].assign(case=0), "the runs")
        times = list(read_times(Cells(dates, schema.RUNS, {}), "started_at"))
    counts = (column(name, 0 if name.startswith("cache") else None) for name in schema.TOKEN_COLUMNS)
    columns = zip(
        column("model"),
        times,
        column("provider"),
        column("cache_write_1h_tokens"),
        *counts,
        column("cost"),
        strict=True,
    )
    return [
        Request(model, Spend(*used), time, provider, hours or 0, single)
        for model, time, provider, hours, *used in columns
    ]


def computed(
    table: pd.DataFrame,
    prices: lists.PriceList,
    requests: Requests,
    wanted: Flags,
    *,
    keep_known: bool = False,
) -> tuple[Floats, Counter[tuple[bool, str]]]:
    """The cost of each `wanted` row, and the number of rows for each (whether priced, remark)."""
    rows, costs, remarks = np.flatnonzero(wanted), np.full(len(table), np.nan), Counter[tuple[bool, str]]()
    arms = table["arm"].astype(object).where(table["arm"].notna(), None).to_numpy()
    wholes = requests_of(table, single="call_id" in table) if len(rows) else []
    for row in rows.tolist():
        quotes = [
            lists.Quote(each.spend.cost)
            if keep_known and each.spend.cost is not None
            else lists.quote(prices, each, arms[row])
            for each in requests.get(row) or [wholes[row]]
        ]
        known = [quote.cost for quote in quotes if quote.cost is not None]
        priced = len(known) == len(quotes)
        costs[row] = math.fsum(known) if priced else np.nan
        remarks.update(
            {(priced, quote.remark) for quote in quotes if quote.remark and (priced or quote.cost is None)}
        )
    return costs, remarks


def apply(
    table: pd.DataFrame, prices: lists.Prices | None, reprice: object, requests: Requests, noun: str
) -> pd.DataFrame:
    """Fill in the unknown costs or, to `reprice`, replace them all. What has no price is unknown."""
    everything = checks.flag("reprice", reprice or False)
    if prices is None:
        if everything:
            raise ConfigurationError("reprice needs prices. Give them with prices= or --prices.")
        return table
    price_list, provenance = lists.open_prices(prices), Provenance.of(table)
    wanted = (table["cost"].isna() | everything).to_numpy() & (table["status"] != "cached").to_numpy()
    if not wanted.any():
        text = (
            f"Every {noun} has a cost, so the prices were not used. To replace the costs, add reprice=True "
            "(--reprice)."
        )
        provenance.findings.append(Finding("prices_unused", text))
        return provenance.attach(table.copy())
    if not requests and not {"input_tokens", "output_tokens"} <= set(table):
        raise InputError(
            "Prices need the columns input_tokens and output_tokens. Add them, or name them with columns=."
        )
    if everything:
        provenance.currency = price_list.currency
    lists.refuse_other_currency(price_list, provenance.currency)
    provenance.currency = provenance.currency or price_list.currency
    costs, remarks = computed(table, price_list, requests, wanted, keep_known=not everything)
    priced, table = ~np.isnan(costs), table.copy()
    table.loc[wanted, "cost"] = costs[wanted]
    before = table["cost_basis"].astype(object) if "cost_basis" in table else None
    table["cost_basis"] = np.where(priced, "computed", before)  # type: ignore[arg-type]

    provenance.findings = [found for found in provenance.findings if found.code not in _CODES]
    if priced.any():
        text = (
            f"The cost of {wording.count(int(priced.sum()), noun)} of {len(table):,} is computed from "
            f"tokens and {price_list.name}. It is no bill."
        )
        if not requests and (
            unused := [
                name for name in schema.TOKEN_COLUMNS[2:] if name not in table or table[name].isna().all()
            ]
        ):
            text += f" There are no {' or '.join(unused)}, so none are priced."
        provenance.findings.append(Finding("costs_computed", text))
    for (has_price, remark), number in sorted(remarks.items()):
        rows = wording.count(number, noun)
        found = (
            Finding("price_assumed", f"For {rows}, {remark}.")
            if has_price
            else Finding("not_priced", f"The cost of {rows} cannot be computed: {remark}.")
        )
        provenance.findings.append(found)
    return provenance.attach(table)
