"""What every price list gives: for like requests, their costs, and what there is to say of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import pandas as pd

from savings_kit.stats.arrays import Flags, Floats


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


def spellings(model: str) -> list[str]:
    """``anthropic:messages:claude``, ``messages:claude`` and ``claude``."""
    name = model.strip().lower()
    return [name, *(name[mark.end() :] for mark in re.finditer("[:/]", name))]
