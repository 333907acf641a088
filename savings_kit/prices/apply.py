"""Compute the costs of runs or calls from their tokens, and say that they are computed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.challenges.readings import Kind
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, Trait, has_trait, with_cure
from savings_kit.prices.listed import ListPrices
from savings_kit.prices.spend import Request
from savings_kit.prices.table import LikeRequests, PriceList, Remark, read_prices
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.tables import files
from savings_kit.tables.cells import Cells
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import from_frame
from savings_kit.tables.times import read_times

Prices: TypeAlias = files.PathLike | pd.DataFrame | Mapping[str, Any]
GENAI_PRICES = "genai-prices"
_LIKE = ("model", "provider", "price_context", "arm", "is_sum")


def open_prices(prices: Prices) -> PriceList:
    return ListPrices() if isinstance(prices, str) and prices == GENAI_PRICES else read_prices(prices)


def request_table(by_row: Mapping[int, Sequence[Request]]) -> pd.DataFrame:
    """Requests in the columns of a table of calls, with the `row` of the run that each is of."""
    records = [
        {
            "row": row,
            "model": each.model,
            "provider": each.provider,
            "price_context": each.context,
            "is_sum": not each.is_single,
            "started_at": each.time,
            **each.spend._asdict(),
            **each.units,
        }
        for row, requests in by_row.items()
        for each in requests
    ]
    table = pd.DataFrame(records, columns=None if records else ["row"])
    if records:
        table["started_at"] = pd.to_datetime(table["started_at"], utc=True, format="mixed", errors="coerce")
    return table


def price_requests(prices: PriceList, requests: pd.DataFrame) -> tuple[Floats, dict[Remark, Ints]]:
    """Each row's cost or NaN, and the rows that each remark is about."""
    costs, remarks = np.full(len(requests), np.nan), dict[Remark, list[Ints]]()
    if not len(requests):
        return costs, {}
    key = np.zeros(len(requests), np.int64)
    for name in (name for name in _LIKE if name in requests):
        codes, distinct = pd.factorize(requests[name])
        key = pd.factorize(key * (len(distinct) + 1) + codes + 1)[0]
    order = np.argsort(key, kind="stable")
    models = requests.iloc[np.unique(key, return_index=True)[1]].reindex(columns=["arm", "model"]).dropna()
    for group in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        for rows in np.array_split(group, 1 + len(group) // 200_000):  # so that memory stays bounded
            costs[rows], found = _price_like(prices, _like(requests, rows, models))
            for remark, flags in found.items():
                if (about := rows[flags]).size:
                    remarks.setdefault(remark, []).append(about)
    return costs, {remark: np.concatenate(parts) for remark, parts in remarks.items()}


def _like(requests: pd.DataFrame, rows: Ints, models: pd.DataFrame) -> LikeRequests:
    first = {name: requests[name].iloc[rows[0]] if name in requests else None for name in _LIKE}
    model, provider, context, arm, is_sum = (None if pd.isna(value) else value for value in first.values())
    counts = {
        name: requests[name].iloc[rows].to_numpy(float, na_value=0 if name in schema.UNITS else np.nan)
        for name in (*schema.TOKEN_COLUMNS, *schema.UNITS)
        if name in requests
    }
    times = pd.DatetimeIndex(requests["started_at"].iloc[rows])
    models_of_arm = tuple(models["model"][models["arm"] == arm])
    return LikeRequests(model, provider, context, arm, not is_sum, counts, times, models_of_arm)


def _price_like(prices: PriceList, requests: LikeRequests) -> tuple[Floats, dict[Remark, Any]]:
    counts = dict(requests.counts)
    is_unknown = np.isnan([counts[name] for name in schema.TOKEN_COLUMNS]).any(axis=0)
    if "cache_write_1h_tokens" in counts:
        counts["cache_write_1h_tokens"] = np.minimum(
            counts["cache_write_1h_tokens"], counts["cache_write_tokens"]
        )
    is_empty = ~is_unknown & ~np.any(list(counts.values()), axis=0)
    costs, found = prices.price(replace(requests, counts=counts))
    remarks = {remark: flags & ~is_unknown & ~is_empty for remark, flags in found.items()}
    remarks[Remark("not_priced", "a token count is unknown")] = is_unknown
    # A refused call has no tokens, but a whole run with none was not counted.
    costs[is_empty] = 0.0 if requests.is_single else np.nan
    remarks[Remark("not_priced", "no tokens are recorded")] = is_empty & (not requests.is_single)
    costs[is_unknown] = np.nan
    return costs, remarks


def price_one(prices: PriceList, request: Request) -> tuple[float | None, list[Remark]]:
    counts = dict(zip(schema.TOKEN_COLUMNS, request.spend, strict=False)) | dict(request.units)
    like = LikeRequests(
        request.model,
        request.provider,
        request.context,
        None,
        request.is_single,
        {name: np.array([count], float) for name, count in counts.items()},
        pd.DatetimeIndex([request.time], tz="UTC"),
    )
    (cost,), remarks = _price_like(prices, like)
    return None if np.isnan(cost) else float(cost), [remark for remark, flags in remarks.items() if flags[0]]


def refuse_other_currency(prices: PriceList, currency: str | None) -> None:
    if currency and prices.currency and currency != prices.currency:
        raise ConfigurationError(
            f"The costs are in {currency} and the prices in {prices.currency}. Convert one of them."
        )


_AGREEMENT = 0.01  # between a stated total and a computed one


def _as_requests(table: pd.DataFrame) -> pd.DataFrame:
    """Each row of a table of runs as one sum of requests. A kind of cache token that it never has is taken as
    unused."""
    if "call_id" in table:
        return table
    requests = table.reindex(columns=["model", "arm", "cost", *schema.TOKEN_COLUMNS]).assign(is_sum=True)
    for name in schema.TOKEN_COLUMNS[2:]:
        requests[name] = requests[name] if requests[name].notna().any() else 0
    times = pd.DatetimeIndex([pd.NaT] * len(table), tz="UTC")  # type: ignore[list-item, unused-ignore]
    if "started_at" in table:
        dates = from_frame(table[["started_at"]].assign(case=0), "the runs")
        times = read_times(Cells(dates, schema.RUNS, {}), "started_at")
    return requests.assign(started_at=times)


def computed(
    table: pd.DataFrame,
    prices: PriceList,
    requests: pd.DataFrame | None,
    wanted: Flags,
    *,
    keep_known: bool = False,
) -> tuple[Floats, dict[Remark, int]]:
    """The cost of each `wanted` row, by its `requests` where those are known, and how many rows each remark is
    about."""
    costs, about = np.full(len(table), np.nan), dict[Remark, Flags]()
    parts, as_a_whole = [], wanted
    if requests is not None and len(requests):
        own = requests[wanted[requests["row"]]]
        parts.append((own.assign(arm=table["arm"].to_numpy()[own["row"]]), own["row"].to_numpy()))
        as_a_whole = wanted & ~np.isin(np.arange(len(table)), own["row"])
    if as_a_whole.any():
        whole = _as_requests(table)
        parts.append((whole if as_a_whole.all() else whole[as_a_whole], np.flatnonzero(as_a_whole)))
    for part, rows in parts:
        each, remarks = price_requests(prices, part)
        stated = part["cost"].to_numpy(float, na_value=np.nan) if keep_known else np.full(len(part), np.nan)
        costs[rows] = np.bincount(rows, np.where(np.isnan(stated), each, stated), len(table))[rows]
        for remark, which in remarks.items():
            about.setdefault(remark, np.zeros(len(table), bool))[rows[which[np.isnan(stated[which])]]] = True
    for remark in (remark for remark in about if remark.code == "price_assumed"):
        about[remark] &= ~np.isnan(costs)
    return costs, {
        remark: int(flags.sum())
        for remark, flags in sorted(about.items(), key=lambda pair: pair[0])
        if flags.any()
    }


def apply(
    table: pd.DataFrame,
    prices: Prices | None,
    reprice: object,
    requests: pd.DataFrame | None,
    noun: str,
) -> pd.DataFrame:
    """Fill in the unknown costs or, to `reprice`, replace them all. What has no price is unknown."""
    everything = checks.flag("reprice", reprice or False)
    if prices is None:
        if everything:
            raise ConfigurationError("reprice needs prices. Give them with prices= or --prices.")
        return table
    price_list, provenance = open_prices(prices), Provenance.of(table)
    wanted = (table["cost"].isna() | everything).to_numpy() & (table["status"] != "cached").to_numpy()
    if not wanted.any():
        text = f"Every {noun} has a cost, so the prices replaced none."
        cure = "To replace the costs, add reprice=True (--reprice)."
        provenance.findings.append(with_cure("prices_unused", text, cure))
        return provenance.attach(table.copy(deep=False))
    has_requests = requests is not None and len(requests) > 0
    if not has_requests and not {"input_tokens", "output_tokens"} <= set(table):
        raise InputError(
            "Prices need the columns input_tokens and output_tokens. Add them, or name them with columns=."
        )
    if everything:
        provenance.currency = price_list.currency
        table = table.drop(columns=[name for name in table if str(name).startswith(Kind.RECOUNT.value)])
    refuse_other_currency(price_list, provenance.currency)
    provenance.currency = provenance.currency or price_list.currency
    costs, remarks = computed(table, price_list, requests, wanted, keep_known=not everything)
    differences = list(_against_stated(table, costs, price_list, requests)) if everything else []
    table = _with_costs(table, costs, wanted)
    provenance.findings = [
        *_not_of_pricing(provenance.findings),
        *_say_computed(table, costs, price_list, noun, has_requests=has_requests),
        *_say_remarks(remarks, noun),
        *differences,
    ]
    return provenance.attach(table)


def _with_costs(table: pd.DataFrame, costs: Floats, wanted: Flags) -> pd.DataFrame:
    bases = np.full(len(table), None)
    if "cost_basis" in table:
        bases = table["cost_basis"].to_numpy(object, copy=True)
    bases[~np.isnan(costs)] = "computed"
    table = table.copy(deep=False)
    table["cost"] = np.where(wanted, costs, table["cost"])
    table["cost_basis"] = pd.Series(bases, table.index, dtype=object)
    return table


def _not_of_pricing(findings: list[Finding]) -> list[Finding]:
    """What an earlier pricing said no longer holds."""
    return [found for found in findings if not has_trait(found.code, Trait.OF_PRICING)]


def _say_computed(
    table: pd.DataFrame, costs: Floats, prices: PriceList, noun: str, *, has_requests: bool
) -> Iterator[Finding]:
    priced = int((~np.isnan(costs)).sum())
    if not priced:
        return
    text = (
        f"The cost of {wording.count(priced, noun)} of {len(table):,} is computed from "
        f"tokens and {prices.name}. It is no bill."
    )
    if not has_requests:
        absent = [name for name in schema.TOKEN_COLUMNS[2:] if name not in table or table[name].isna().all()]
        if absent:
            text += f" There are no {' or '.join(absent)}, so none are priced."
    yield Finding("costs_computed", text)


def _say_remarks(remarks: dict[Remark, int], noun: str) -> Iterator[Finding]:
    for (code, remark), number in remarks.items():
        rows = wording.count(number, noun)
        if code == "not_priced":
            yield Finding(code, f"The cost of {rows} cannot be computed: {remark}.")
        else:
            yield Finding(code, f"For {rows}, {remark}.")


def _against_stated(
    table: pd.DataFrame, costs: Floats, prices: PriceList, requests: pd.DataFrame | None
) -> Iterator[Finding]:
    """Where repricing moves the total, say so, and why if that is known."""
    stated = table["cost"].to_numpy(float)
    both = ~np.isnan(stated + costs)
    before, after = stated[both].sum(), costs[both].sum()
    is_same_currency = Provenance.of(table).currency in (None, prices.currency or "$")
    if abs(after - before) <= _AGREEMENT * before or not is_same_currency:
        return
    text = (
        f"At {prices.name} the total is {wording.money(after, prices.currency or '$', total=True)}, where the records "
        f"state {wording.money(before, prices.currency or '$', total=True)}."
    )
    hourly = "cache_write_1h_tokens"
    if any(part is not None and hourly in part and part[hourly].sum() for part in (table, requests)):
        short_lived = None if requests is None else requests.drop(columns=hourly, errors="ignore")
        otherwise = computed(table.drop(columns=hourly, errors="ignore"), prices, short_lived, both)[0]
        if abs(otherwise[both].sum() - before) <= _AGREEMENT * before:
            text += " The records price one-hour cache writes as five-minute ones, which are cheaper."
    yield Finding("repriced_differs", text)
