"""Check a chunk of calls, and reduce it to sums by model and hour, which merge."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit import schema
from savings_kit.findings import Finding
from savings_kit.io.calls import plain
from savings_kit.io.calls.rows import Columns
from savings_kit.io.costs.prices import price_requests, refuse_other_currency
from savings_kit.io.costs.rates import PriceList, Remark
from savings_kit.io.streamed import Reading, RecordCells
from savings_kit.io.tables import by_words
from savings_kit.io.tables.table import Table
from savings_kit.io.tables.times import read_times
from savings_kit.stats.arrays import Flags, Ints
from savings_kit.streams import repeats
from savings_kit.streams.engines import Tally
from savings_kit.streams.sums import Groups
from savings_kit.streams.window import hours_of

NO_MODEL = "(no model)"
TOKENS = list(schema.TOKEN_COLUMNS)
TOKENS_WITHOUT_COST = [f"{name}_without_cost" for name in TOKENS]
SUMS = [
    "calls",
    "cost",
    *TOKENS,
    "computed",  # calls whose cost is from the prices
    "without_cost",
    *TOKENS_WITHOUT_COST,
    "without_tokens",
    "cost_without_tokens",
    "without_either",
]


class CallReading(Reading):
    """A run may have many calls, so the ID that must not repeat is the call's."""

    def cells(self, table: Table) -> RecordCells:
        cells = super().cells(table)
        if "call_id" in cells:
            cells.take("run_id", cells.positions["call_id"])
        elif "run_id" in cells:
            cells.drop("run_id")
        return cells


@dataclass
class BillTally(Tally):
    remarks: set[Remark] = field(default_factory=set)  # on the costs that were computed
    newest: pd.Timestamp | None = None

    def add(self, other: Self) -> None:
        super().add(other)
        self.newest = max(filter(None, [self.newest, other.newest]), default=None)
        self.remarks |= other.remarks


@dataclass(frozen=True)
class BillCounting:
    reading: Reading
    includes_cache: bool | None
    prices: PriceList | None

    def empty(self) -> BillTally:
        return BillTally()

    def tally(self, cells: RecordCells, so_far: BillTally) -> tuple[BillTally, Ints]:
        result = BillTally(findings=set(cells.findings()))
        if not len(cells):
            return result, repeats.NO_HASHES
        cells.require(["started_at"])
        hashes = repeats.NO_HASHES
        if "call_id" in cells:
            hashes = np.sort(repeats.hashes_of(cells.text("run_id").drop_null()))
        findings: list[Finding] = []
        guessed = by_words.take_by_words(cells, {"cost", "model", *TOKENS} - cells.columns.keys())
        findings += by_words.drop_unreadable(cells, guessed)
        spent = plain.read_spend(cells, self.includes_cache, findings)
        result.findings.update(findings, by_words.about_the_rest(cells))
        result.currencies = cells.currencies()
        if "status" in cells and np.isnan(spent["cost"]).any():
            # A reply from a response cache reached no model.
            spent["cost"][np.isnan(spent["cost"]) & (plain.statuses(cells) == "cached")] = 0
        times, models = read_times(cells, "started_at"), _models(cells)
        is_computed = self._compute_costs(cells, spent, models, times, result)
        if times.hasnans:
            is_dated = np.asarray(times.notna())
            result.undated = int((~is_dated).sum())
            times, models, is_computed = times[is_dated], models.filter(is_dated), is_computed[is_dated]
            spent = {name: values[is_dated] for name, values in spent.items()}
        if len(times):
            result.newest = times.max()
            groups = Groups(models, hour=hours_of(times))
            result.sums = groups.with_sums({**_sums(groups, spent), "computed": groups.count(is_computed)})
        return result, hashes

    def _compute_costs(
        self,
        cells: RecordCells,
        spent: Columns,
        models: pa.DictionaryArray,
        times: pd.DatetimeIndex,
        result: BillTally,
    ) -> Flags:
        """Fill in the unknown costs that the prices give, and say which they are."""
        is_computed = np.zeros(len(cells), bool)
        if self.prices is None or not len(rows := np.flatnonzero(np.isnan(spent["cost"]))):
            return is_computed
        refuse_other_currency(self.prices, cells.currency)
        requests = pd.DataFrame({name: values[rows] for name, values in spent.items()})
        requests["model"], requests["started_at"] = models.take(rows).to_pylist(), times[rows]
        for name in ("provider", "price_context", "arm"):
            if name in cells and name not in requests:
                requests[name] = cells.text(name).take(rows).to_pylist()
        if "is_sum" in cells:
            requests["is_sum"] = plain.are_sums(cells)[rows]
        costs, remarks = price_requests(self.prices, requests)
        spent["cost"][rows], is_computed[rows] = costs, ~np.isnan(costs)
        result.remarks = set(remarks)
        if is_computed.any() and self.prices.currency:
            result.currencies.add(self.prices.currency)
        return is_computed


def _models(cells: RecordCells) -> pa.DictionaryArray:
    names, index = cells.distinct("model") if "model" in cells else ([""], np.zeros(len(cells), np.intp))
    named = pa.array([name or NO_MODEL for name in names], pa.large_string())
    return pa.DictionaryArray.from_arrays(index, named, safe=False)


def _sums(groups: Groups, spent: Columns) -> dict[str, Any]:
    """A call's tokens count only if all four kinds are known. One that cost money and has none was not counted."""
    cost, total = spent["cost"], sum(spent[name] for name in TOKENS)
    no_cost, no_tokens = np.isnan(cost), np.isnan(total) | ((total == 0) & (cost > 0))
    tokens, sums = [spent[name] for name in TOKENS], {"calls": groups.rows}
    if no_cost.any():
        cost = np.nan_to_num(cost)
    if no_tokens.any():
        tokens = [np.where(no_tokens, 0, counts) for counts in tokens]
        sums["without_tokens"] = groups.count(no_tokens)
        sums["cost_without_tokens"] = groups.sum(cost * no_tokens)
    if no_cost.any():
        sums["without_cost"] = groups.count(no_cost)
        sums["without_either"] = groups.count(no_cost & no_tokens)
        for name, counts in zip(TOKENS_WITHOUT_COST, tokens, strict=True):
            sums[name] = groups.sum(counts * no_cost)
    return sums | {"cost": groups.sum(cost)} | dict(zip(TOKENS, map(groups.sum, tokens), strict=True))
