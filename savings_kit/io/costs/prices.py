"""Price lists: the user's own table, or genai-prices. Each prices one request, or says why it cannot."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from savings_kit import checks, extras, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.io import files
from savings_kit.io.costs.spend import Request
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.content import Json, open_content, open_table
from savings_kit.io.tables.table import Table, from_records

Prices: TypeAlias = files.PathLike | pd.DataFrame | Mapping[str, Any]

GENAI_PRICES, ANY_MODEL = "genai-prices", "*"
_KINDS = (*schema.TOKEN_KINDS, "cache_write_1h")


class Quote(NamedTuple):
    """A cost, or None. `remark` says why there is none, or what it assumes."""

    cost: float | None
    remark: str = ""


class PriceList(Protocol):
    name: str
    currency: str | None

    def quote(self, request: Request, counts: Mapping[str, int], arm: str | None) -> Quote:
        """`counts` has each of `_KINDS`, and they are disjoint."""


def open_prices(prices: Prices) -> PriceList:
    return _GenaiPrices() if isinstance(prices, str) and prices == GENAI_PRICES else _own_table(prices)


def quote(prices: PriceList, request: Request, arm: str | None = None) -> Quote:
    if None in request.spend[:4]:
        return Quote(None, "a token count is unknown")
    counts: dict[str, Any] = dict(zip(schema.TOKEN_KINDS, request.spend[:4], strict=True))
    counts["cache_write_1h"] = min(request.hour_writes, counts["cache_write"])
    counts["cache_write"] -= counts["cache_write_1h"]
    if not any(counts.values()):  # a refused call has no tokens, but a whole run with none was not counted
        return Quote(0.0) if request.is_single else Quote(None, "no tokens are recorded")
    return prices.quote(request, counts, arm)


def _spellings(model: str) -> list[str]:
    """``anthropic:messages:claude``, ``messages:claude`` and ``claude``."""
    name = model.strip().lower()
    return [name, *(name[mark.end() :] for mark in re.finditer("[:/]", name))]


@dataclass
class _OwnTable:
    rates: dict[str, dict[str, float]]  # by model, and kind of token
    currency: str | None
    name: str = "the given prices"

    def quote(self, request: Request, counts: Mapping[str, int], arm: str | None) -> Quote:
        model = request.model or ""
        names = [*([] if " + " in model else _spellings(model)), (arm or "").lower(), ANY_MODEL]
        rates = next((self.rates[name] for name in names if name in self.rates), None)
        if rates is None:
            return Quote(
                None, f"there is no price for {checks.listing([model or arm or 'a call with no model'])}"
            )
        if lacking := [kind for kind, count in counts.items() if count and math.isnan(rates[kind])]:
            return Quote(None, f"there is no {lacking[0]} price for {checks.listing([model or arm])}")
        return Quote(math.fsum(count * rates[kind] for kind, count in counts.items() if count) / 1e6)


def _own_table(prices: Any) -> _OwnTable:
    source = "the prices"
    if isinstance(prices, str | os.PathLike):
        content = open_content(files.local_path(prices), lambda cells: schema.PRICES.recognised(cells, {}))
        source = content.source
        if (
            isinstance(content, Json)
            and len(content.documents) == 1
            and isinstance(content.documents[0], dict)
        ):
            prices = content.documents[0]
        else:
            prices = content.table("prices") if isinstance(content, Json) else content
    if isinstance(prices, Mapping):
        by_model = all(isinstance(rates, Mapping) for rates in prices.values())
        records = (
            [{"model": model, **rates} for model, rates in prices.items()] if by_model else [dict(prices)]
        )
        prices = from_records(records, source)
    table = prices if isinstance(prices, Table) else open_table(prices, schema.PRICES, {})
    cells = Cells(table, schema.PRICES, {})
    if missing := [kind for kind in schema.PRICES.required if kind not in cells]:
        raise InputError(
            f"{table.source}: no column for {checks.listing(missing)}. Prices are for a million tokens, under "
            f"model, {', '.join(_KINDS)}."
        )
    rates = {kind: cells.amounts(kind) if kind in cells else np.full(len(cells), np.nan) for kind in _KINDS}
    models = cells.text("model").to_pylist() if "model" in cells else [ANY_MODEL] * len(cells)
    names = pd.Series([(model or "").strip().lower() for model in models], dtype=object)
    if (bad := names.duplicated() | (names == "")).any():
        raise InputError(
            f"{cells.place(int(bad.argmax()))}: this row's model is blank, or has a row already. Give each one row."
        )
    by_name = {name: {kind: float(rates[kind][at]) for kind in _KINDS} for at, name in enumerate(names)}
    return _OwnTable(by_name, cells.currency)


class _GenaiPrices:
    """List prices from the package's own data. Nothing is fetched."""

    currency: str | None = "$"

    def __init__(self) -> None:
        extras.require("prices", "genai_prices")
        self.name = f"the list prices of genai-prices {metadata.version('genai-prices')}"
        self._models: dict[tuple[str, str | None], Any] = {}

    def quote(self, request: Request, counts: Mapping[str, int], arm: str | None) -> Quote:
        from genai_prices import types

        model = self._model(request.model or "", request.provider)
        if model is None:
            return Quote(
                None,
                f"there is no price for {checks.listing([request.model])}"
                if request.model
                else "no model is named",
            )
        dated = not pd.isna(request.time)
        time = pd.to_datetime(request.time, utc=True) if dated else pd.Timestamp.now("UTC")
        rates = model.get_prices(time.floor("s").to_pydatetime())
        if not vars(rates) or rates.input_mtok is None:
            return Quote(None, f"there is no price by the token for {checks.listing([request.model])}")
        writes = counts["cache_write"] + counts["cache_write_1h"]
        usage = types.Usage(
            input_tokens=counts["input"] + counts["cache_read"] + writes,
            output_tokens=counts["output"],
            cache_read_tokens=counts["cache_read"],
            cache_write_tokens=writes,
            cache_write_1h_tokens=counts["cache_write_1h"] or None,
        )
        cost = rates.calc_price(usage)["total_price"]
        remark = (
            ""
            if dated or not isinstance(model.prices, list)
            else "there is no date, so today's price is taken"
        )
        if not request.is_single:
            lowest = types.ModelPrice(
                **{name: getattr(rate, "base", rate) for name, rate in vars(rates).items()}
            )
            if (base := lowest.calc_price(usage)["total_price"]) != cost:
                cost, remark = (
                    base,
                    "the requests are not known, so none is taken to reach the dearer long-context rate",
                )
        return Quote(float(cost), remark)

    def _model(self, name: str, provider: str | None) -> Any:
        from genai_prices.data_snapshot import get_snapshot

        if (name, provider) not in self._models:
            prefix = re.split("[:/]", name)[0]
            tries = [
                (each, owner)
                for owner in (provider, prefix)
                if owner and owner != name
                for each in _spellings(name)[::-1]
            ]
            self._models[name, provider] = None
            for spelling, owner in [] if " + " in name else [*tries, (name, None)]:
                try:
                    self._models[name, provider] = get_snapshot().find_provider_model(
                        spelling, None, owner, None
                    )[1]
                    break
                except LookupError:
                    continue
        return self._models[name, provider]


def refuse_other_currency(prices: PriceList, currency: str | None) -> None:
    if currency and prices.currency and currency != prices.currency:
        raise ConfigurationError(
            f"The costs are in {currency} and the prices in {prices.currency}. Convert one of them."
        )
