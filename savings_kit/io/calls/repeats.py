"""One call counts once, however often its log has it."""

from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, schema, wording
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding
from savings_kit.io.calls.rows import AS_A_RUNNING_TOTAL, ONCE, WITHIN_A_TOTAL, Columns
from savings_kit.stats.arrays import Flags, Floats, Ints


def count_each_once(columns: Columns) -> list[Finding]:
    """Take the repeats out of `columns`."""
    repeated = _repeated(columns)
    dropped = repeated | _covered(columns, ~repeated)
    if dropped.any():
        for name in columns:
            columns[name] = columns[name][~dropped]
    if not repeated.any():
        return []
    text = (
        f"{wording.count(int(repeated.sum()), 'record')} repeated a call under its ID. Each call counts once, "
        "in full."
    )
    return [Finding("calls_repeated", text)]


def _repeated(columns: Columns) -> Flags:
    """Of records under one ID, the fullest stands. Those with another input are other calls, with a careless ID."""
    ids, dropped = (
        pd.Series(columns["call_id"], dtype=object, copy=False),
        np.zeros(len(columns["cost"]), bool),
    )
    # Sorted hashes are far smaller than a set.
    hashes = np.sort(np.fromiter(map(hash, filter(None, columns["call_id"])), np.int64))
    rows = (
        np.flatnonzero(ids.duplicated(keep=False) & ids.notna())
        if (hashes[1:] == hashes[:-1]).any()
        else hashes[:0]
    )
    if not len(rows):
        return dropped
    part = pd.DataFrame(
        {
            name: columns[name][rows]
            for name in ("call_id", "arm", "case", "repeat", "model", "logged", *schema.TOKEN_COLUMNS)
        }
    )
    if (twice := part["call_id"][part["logged"] == ONCE]).size:
        raise ConfigurationError(
            f"A call is counted twice: {wording.count(max(1, int(twice.duplicated().sum())), 'record')} "
            f"repeat an earlier ID, the first being {checks.listing([twice.iloc[0]])}. Give each record once."
        )
    part["tokens"] = part[list(schema.TOKEN_COLUMNS)].sum(axis=1)
    part["prompt"] = (part["tokens"] - part["output_tokens"]).where(part["logged"] != AS_A_RUNNING_TOTAL, 0)
    run = ["call_id", "arm", "case", "repeat"]
    ordered = part.sort_values("tokens", kind="stable")
    is_repeat = ordered.duplicated([*run, "model", "prompt"], keep="last")
    # One with no tokens is an event before the counts came.
    is_repeat |= ordered.duplicated(run, keep="last") & (ordered["tokens"] == 0)
    dropped[rows[is_repeat.index[is_repeat]]] = True
    kept = part["call_id"][~is_repeat.sort_index()]
    for at, number in kept.groupby(kept).cumcount().items():
        columns["call_id"][rows[at]] += f"#{number + 1}" if number else ""  # type: ignore[call-overload]
    return dropped


def _covered(columns: Columns, kept: Flags) -> Flags:
    logged = np.where(kept, columns["logged"], ONCE)
    if (logged != WITHIN_A_TOTAL).all():
        return np.zeros(len(kept), bool)
    tokens = np.nansum([columns[name] for name in schema.TOKEN_COLUMNS], axis=0)
    can_be_priced = pd.notna(columns["model"]) | ~np.isnan(columns["cost"])
    return counted_elsewhere(columns["session"], logged, tokens, can_be_priced)


def counted_elsewhere(sessions: Any, logged: Ints, tokens: Floats, can_be_priced: Flags) -> Flags:
    """A session's messages, where its total holds them. A total that has less than they do is out of date."""
    totals, parts = logged == AS_A_RUNNING_TOTAL, logged == WITHIN_A_TOTAL
    session = pd.factorize(sessions, use_na_sentinel=False)[0]
    has_total, has_parts = np.bincount(session, totals) > 0, np.bincount(session, parts) > 0
    excess = np.bincount(session, tokens * totals) - np.bincount(session, tokens * parts)
    # A total with neither a model nor a cost says less than parts that come to the same.
    says_as_much = np.bincount(session, totals & can_be_priced) > 0
    is_whole = (has_total & (~has_parts | (excess > 0) | ((excess == 0) & says_as_much)))[session]
    covered: Flags = (parts & is_whole) | (totals & ~is_whole)
    return covered
