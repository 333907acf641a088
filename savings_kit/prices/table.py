"""What every price list gives, and the user's own table of prices."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd

from savings_kit import checks, schema
from savings_kit.errors import InputError
from savings_kit.stats.intervals import Flags, Floats
from savings_kit.tables import files
from savings_kit.tables.cells import Cells, holds_numbers
from savings_kit.tables.money import names_a_unit, read_amounts, stated_in
from savings_kit.tables.open import Json, open_content, open_table
from savings_kit.tables.table import Table, from_records


@dataclass(frozen=True)
class LikeRequests:
    """Requests that one set of prices serves. `counts` has the four kinds of token, disjoint, and any
    `schema.UNITS`."""

    model: str | None
    provider: str | None
    context: str | None
    arm: str | None
    is_single: bool
    counts: Mapping[str, Floats]
    times: pd.DatetimeIndex
    models_of_arm: tuple[str, ...] = ()


class Remark(NamedTuple):
    """Why there is no cost; what a cost assumes; or what it leaves out."""

    code: Literal["not_priced", "price_assumed", "usage_unaccounted"]
    text: str


Remarks = dict[Remark, Flags | bool]  # and which of the requests each is about


class PriceList(Protocol):
    name: str
    currency: str | None

    def price(self, requests: LikeRequests) -> tuple[Floats, Remarks]:
        """NaN where there is no price."""


_BEDROCK_ID = re.compile(
    r"(?:^|[/:])(?:[a-z-]+\.)?"  # the profile, such as us. or global.
    r"(?:ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral|moonshot(?:ai)?|nvidia|openai|qwen|writer|xai|zai)"
    r"\.([a-z][^/]*?)(?:-v\d+)?(?::\w+)*$"
)


@lru_cache(maxsize=1024)
def name_in_bedrock_id(model: str) -> str | None:
    """``claude-opus-4-6`` of ``us.anthropic.claude-opus-4-6-v1:0``. None of any name that is not Bedrock's."""
    found = _BEDROCK_ID.search(model.lower())
    return found[1] if found else None


def billed_model(requested: Any, answered: Any) -> Any:
    """The model that answered, except on Bedrock, where only the request has the profile that sets the price."""
    if isinstance(requested, str) and name_in_bedrock_id(requested):
        return requested
    return answered or requested


def spellings(model: str) -> list[str]:
    """``anthropic:messages:claude``, ``messages:claude`` and ``claude``; and the maker's name in Bedrock's ID."""
    name = model.strip().lower()
    endings = [name, *(name[mark.end() :] for mark in re.finditer("[:/]", name))]
    return [*endings, makers] if (makers := name_in_bedrock_id(name)) else endings


ANY_MODEL = "*"
_KINDS = (*schema.TOKEN_KINDS, "cache_write_1h")
# A reply names one, and a price table seldom does.
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|latest)$")
_PRICED_AS_TEXT = (
    "cache_write_1h_tokens",
    "output_reasoning_tokens",
    "input_image_tokens",
    "cache_image_read_tokens",
)


@dataclass
class OwnPrices:
    rates: dict[str, dict[str, float]]  # by model, and kind of token
    currency: str | None
    unread: tuple[str, ...]  # its other columns of numbers
    name: str = "the given prices"

    def price(self, requests: LikeRequests) -> tuple[Floats, Remarks]:
        row, name = (
            self._row(requests),
            checks.listing([requests.model or requests.arm or "a call with no model"]),
        )
        if row is None:
            return np.full(len(requests.times), np.nan), {
                Remark("not_priced", f"there is no price for {name}"): True
            }
        counts = {
            kind: requests.counts.get(f"{kind}_tokens", np.zeros(len(requests.times))) for kind in _KINDS
        }
        counts["cache_write"] = counts["cache_write"] - counts["cache_write_1h"]
        costs, remarks = np.zeros(len(requests.times)), Remarks()
        for kind, used in counts.items():
            if not math.isnan(rate := self.rates[row][kind]):
                costs += used * rate
                continue
            costs[used > 0] = np.nan
            remarks[Remark("not_priced", f"there is no {kind} price for {name}")] = used > 0
            remarks[Remark("usage_unaccounted", f"there is no {kind} price for {name}")] = used > 0
        for unit in requests.counts.keys() & schema.UNITS.keys() - {*_PRICED_AS_TEXT}:
            remarks[Remark("usage_unaccounted", f"there is no price for {unit}")] = requests.counts[unit] > 0
        if requests.context:
            text = f"there is no price for {requests.context}, so the usual one is taken"
            remarks[Remark("usage_unaccounted", text)] = True
        if row == ANY_MODEL and len(self.rates) > 1:
            remarks[Remark("price_assumed", f"there is no row for {name}, so the row '*' is taken")] = True
        elif requests.model and row != ANY_MODEL and row not in _names_of(requests.model):
            remarks[self._about_arms_row(requests, name)] = True
        if self.unread:
            text = f"these columns of the prices are not used: {checks.listing(self.unread)}"
            remarks[Remark("price_assumed", text)] = True
        return costs / 1e6, remarks

    def _about_arms_row(self, requests: LikeRequests, name: str) -> Remark:
        """One row cannot be right for several models."""
        rowless = [model for model in requests.models_of_arm if not self.rates.keys() & _names_of(model)]
        models = sorted({_names_of(part)[-1] for model in rowless for part in model.split(" + ")})
        if len(models) > 1:
            text = f"one arm's row prices several models alike: {checks.listing(models)}"
            return Remark("usage_unaccounted", text)
        return Remark("price_assumed", f"there is no row for {name}, so that of its arm is taken")

    def _row(self, requests: LikeRequests) -> str | None:
        names = (*_names_of(requests.model or ""), (requests.arm or "").lower(), ANY_MODEL)
        return next((name for name in names if name in self.rates), None)


def _names_of(model: str) -> list[str]:
    names = [] if " + " in model else spellings(model)
    return [*names, *(_SNAPSHOT.sub("", name) for name in names)]


def read_prices(prices: Any) -> OwnPrices:
    table = _as_table(prices)
    cells = Cells(table, schema.PRICES, {})
    _take_headings_with_units(cells)
    if missing := [kind for kind in schema.PRICES.required if kind not in cells]:
        raise InputError(
            f"{table.source}: no column for {checks.listing(missing)}. Prices are for a million tokens, "
            "unless they state a unit, under "
            f"model, {', '.join(_KINDS)}."
        )
    rates = {
        kind: read_amounts(cells, kind, per_tokens=1e6) if kind in cells else np.full(len(cells), np.nan)
        for kind in _KINDS
    }
    by_model = {
        model: {kind: float(rates[kind][at]) for kind in _KINDS} for at, model in enumerate(_models(cells))
    }
    return OwnPrices(by_model, cells.currency, _unread_columns(table, cells))


def _take_headings_with_units(cells: Cells) -> None:
    """Such as ``Input (EUR per 1K tokens)`` and ``input_cost_per_token``."""
    for position, heading in enumerate(cells.table.header):
        unit, words = stated_in(heading)
        kind = schema.PRICES.named_by("_".join(words), {})
        if unit and kind in _KINDS and kind not in cells and position not in cells.positions.values():
            cells.take(str(kind), position)


def _as_table(prices: Any) -> Table:
    source = "the prices"
    if isinstance(prices, str | os.PathLike):
        content = open_content(files.local_path(prices), lambda cells: schema.PRICES.recognised(cells, {}))
        source = content.source
        prices = _in_json(content) if isinstance(content, Json) else content
    if isinstance(prices, Mapping):
        return from_records(_as_records(prices), source)
    return prices if isinstance(prices, Table) else open_table(prices, schema.PRICES, {})


def _in_json(content: Json) -> Mapping[str, Any] | Table:
    if len(content.documents) == 1 and isinstance(content.documents[0], dict):
        return content.documents[0]
    return content.table("prices")


def _as_records(prices: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A mapping holds each model's rates, or one set of rates for every model."""
    if all(isinstance(rates, Mapping) for rates in prices.values()):
        return [{"model": model, **rates} for model, rates in prices.items()]
    return [dict(prices)]


def _models(cells: Cells) -> list[str]:
    models = cells.text("model").to_pylist() if "model" in cells else [ANY_MODEL] * len(cells)
    names = pd.Series([(model or "").strip().lower() for model in models], dtype=object)
    if (bad := names.duplicated() | (names == "")).any():
        raise InputError(
            f"{cells.place(int(bad.argmax()))}: this row's model is blank, or has a row already. Give each one row."
        )
    return list(names)


def _unread_columns(table: Table, cells: Cells) -> tuple[str, ...]:
    others = [at for at in range(len(table.header)) if at not in cells.positions.values()]
    others = [at for at in others if not names_a_unit(table.header[at])]
    return tuple(table.header[at] for at in others if holds_numbers(table.column(at)))
