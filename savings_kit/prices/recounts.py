"""The cost of each run by its calls or at given prices, kept as a rival where it is not the stated one."""

import numpy as np
import pandas as pd

from savings_kit.calls import sums
from savings_kit.challenges.readings import Kind, Rival
from savings_kit.options import ReadOptions
from savings_kit.prices import apply
from savings_kit.stats.intervals import Floats, Ints
from savings_kit.tables.provenance import Provenance

_ROUNDING = 0.005  # of a cost


def by_calls(runs: pd.DataFrame, calls: pd.DataFrame, rows: Ints, options: ReadOptions) -> pd.DataFrame:
    """An arm's runs share its stray calls, and strays of no known arm are tried on each arm in turn."""
    calls = apply.apply(calls, options.get("prices"), options.get("reprice"), None, "call")
    own = sums.by_row(calls, rows, len(runs))
    at_least = np.fmax(own["known_cost"].to_numpy(float), runs["cost"].to_numpy(float))
    costs = np.where(own["cost"].isna(), at_least, own["cost"].to_numpy(float))
    if "arm" not in runs:
        return _with_rival(runs, "calls", costs)
    strays = calls[sums.strays(calls, rows)]
    share = 1 / runs.groupby("arm")["arm"].transform("size").to_numpy(float)
    of_its_arm = strays.groupby("arm")["cost"].sum().reindex(runs["arm"], fill_value=0).to_numpy(float)
    costs = costs + share * of_its_arm
    runs = _with_rival(runs, "calls", costs)
    if unowned := strays["cost"][strays["arm"].isna()].sum():
        for arm in runs["arm"].unique():
            is_charged = (runs["arm"] == arm).to_numpy(bool)
            runs = _with_rival(runs, f"calls, with strays as {arm}'s", costs + share * unowned * is_charged)
    return runs


def by_prices(runs: pd.DataFrame, prices: apply.Prices, requests: pd.DataFrame | None) -> pd.DataFrame:
    price_list = apply.open_prices(prices)
    apply.refuse_other_currency(price_list, Provenance.of(runs).currency)
    is_stated = (runs["cost"].notna() & (runs["status"] != "cached")).to_numpy()
    return _with_rival(runs, "prices", apply.computed(runs, price_list, requests, is_stated)[0])


def _with_rival(runs: pd.DataFrame, name: str, costs: Floats) -> pd.DataFrame:
    column, stated = Rival(Kind.RECOUNT, name).column, runs["cost"].to_numpy(float)
    if column in runs or (np.abs(costs - stated) > _ROUNDING * stated).any():
        return runs.assign(**{column: costs})
    return runs
