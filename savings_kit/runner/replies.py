"""What a run used, from an SDK's reply or a command's output, through the readers of call records."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.io.calls.table import CallSource, load_calls
from savings_kit.io.costs import pricing
from savings_kit.io.costs.prices import GENAI_PRICES, Prices
from savings_kit.io.costs.spend import Spend
from savings_kit.io.provenance import Provenance
from savings_kit.runner import frameworks


def as_records(reply: Any, model: str) -> list[dict[str, Any]]:
    """One for each request. A usage by itself names no model, so it takes this one."""
    if (requests := frameworks.of_agents_sdk(reply, model)) is not None:
        return requests
    if hasattr(reply, "response_metadata"):  # not dumped whole, as its content may hold any object
        reply = {name: getattr(reply, name, None) for name in ("response_metadata", "usage_metadata")}
    record = reply.model_dump(mode="json", exclude_none=True) if hasattr(reply, "model_dump") else reply
    if not isinstance(record, Mapping):
        raise InputError(
            f"give an SDK's reply, its usage or a dictionary of either, not {type(reply).__name__}."
        )
    if "response_metadata" in record:
        return [frameworks.of_langchain(record, model)]
    if frameworks.is_langchain_usage(record):
        return [frameworks.of_langchain({"usage_metadata": record}, model)]
    is_whole = any("usage" in str(key).lower() for key in record)
    return [dict(record) if is_whole else {"model": model, "usage": dict(record)}]


def priced_calls(source: CallSource, prices: Prices | None, model: str) -> pd.DataFrame:
    """Tokens with no cost and no model, as Codex prints them, are priced as `model`."""
    calls = load_calls(source, {})
    calls.loc[calls["model"].isna() & calls["cost"].isna() & calls["output_tokens"].notna(), "model"] = model
    return pricing.apply(calls, GENAI_PRICES if prices is None else prices, False, None, "call")


def spends(calls: pd.DataFrame) -> Iterator[Spend]:
    for *counts, cost in calls[[*schema.TOKEN_COLUMNS, "cost"]].itertuples(index=False):
        known: list[Any] = [None if pd.isna(count) else int(count) for count in counts]
        known.append(None if pd.isna(cost) else float(cost))
        yield Spend(*known)


def said(calls: pd.DataFrame, code: str) -> set[str]:
    return {found.text.rstrip(".") for found in Provenance.of(calls).findings if found.code == code}
