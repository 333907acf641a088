"""What every price list gives: for like requests, their costs, and what there is to say of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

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
