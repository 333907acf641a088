"""Say why a bill moved between two periods."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit import checks, schema, wording
from savings_kit.answer import Answer, Blocker
from savings_kit.calls import read
from savings_kit.calls.read import load_calls, read_spend
from savings_kit.calls.rows import Columns
from savings_kit.challenges.readings import USUAL_PRICES
from savings_kit.errors import InputError
from savings_kit.findings import Finding, accepting, doubts_among, each_once, with_cure
from savings_kit.option_declaration import lists_options, resolved
from savings_kit.options import BillOptions, CallOptions, TableOptions
from savings_kit.prices.apply import open_prices, price_requests, refuse_other_currency
from savings_kit.prices.table import PriceList, Remark
from savings_kit.production import health, requests
from savings_kit.production.invoice import (
    Chosen,
    Invoice,
    Period,
    Walk,
    choose,
    date_of,
    read_invoice,
    walk,
    whole_days,
)
from savings_kit.production.records import NO_HASHES, Reading, RecordCells, Tally, hashes_of, tally_all
from savings_kit.production.requests import TABLES
from savings_kit.production.sums import Groups, Window, hours_of
from savings_kit.results import Gated, plain
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.tables import files, open
from savings_kit.tables.cells import about_the_rest, drop_unreadable, take_by_words
from savings_kit.tables.numbers import currency_code
from savings_kit.tables.open import is_stream
from savings_kit.tables.table import Table
from savings_kit.tables.times import read_times

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Spent:
    period: Period
    calls: int
    bill: float
    estimated: float  # the part of the bill that is for calls with no cost
    without_cost: int
    days_without_records: list[int]

    @property
    def per_day(self) -> float:
        return self.bill / self.period.days


@dataclass(frozen=True)
class CacheFall:
    """The share of a model's input that was read from the cache, in each period."""

    model: str
    before: float
    after: float


@dataclass(frozen=True, repr=False, eq=False)
class BillExplanation(Gated):
    """Why a bill moved between two periods. It describes, and shows no cause.

    Attributes:
        steps: A DataFrame of each `step` and its `change` in money: volume, mix, size, cache and price. They add up
            to the change in the bill, which is for a day where the periods differ in length. A step that the records
            cannot show is missing. Where some calls lack token counts, a sixth, unsplit, holds their part.
        reconciliation: A DataFrame of each `item` and its `amount`. The first is records, the last is invoice, and
            all before the last add up to it. None without an invoice.
        findings: What a reader should know about the records.
    """

    _FORMAT = ("savings-kit/bill", 1)

    steps: pd.DataFrame
    reconciliation: pd.DataFrame | None
    findings: tuple[Finding, ...]
    _: KW_ONLY
    before: Spent
    after: Spent
    earlier: list[Spent]  # in order of time
    every: str | None  # None where the day of a change was given
    currency: str
    by_day: "pd.Series[float]"  # the bill of each day that has records
    by_model: tuple[pd.DataFrame, pd.DataFrame]  # the sums of each period
    cache_falls: list[CacheFall]
    walk: Walk | None
    undated: int  # calls, which are in no period

    @property
    def is_per_day(self) -> bool:
        return self.before.period.days != self.after.period.days

    @property
    def compared(self) -> tuple[float, float]:
        """The two figures that the steps lie between."""
        before, after = self.before, self.after
        return (before.per_day, after.per_day) if self.is_per_day else (before.bill, after.bill)

    @property
    def relative_change(self) -> float | None:
        return self.after.per_day / self.before.per_day - 1 if self.before.bill else None

    @property
    def earlier_moves(self) -> list[float]:
        """The relative change in the bill for a day, from each earlier period to the next."""
        pairs = zip(self.earlier, [*self.earlier[1:], self.before], strict=False)
        return [second.per_day / first.per_day - 1 for first, second in pairs if first.bill and second.calls]

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values."""
        return super().to_dict() | {
            "currency": self.currency,
            "per_day": self.is_per_day,
            "before": _as_dict(self.before),
            "after": _as_dict(self.after),
            "earlier": [_as_dict(spent) for spent in self.earlier],
            "cache_falls": plain(self.cache_falls),
        }

    def plot(
        self, kind: Literal["steps", "trend"] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """Plot the steps from one bill to the other as a waterfall, and the bill of each day.

        Args:
            kind: "steps" or "trend". Without it, both are drawn, or the steps alone on `ax`.
            ax: The matplotlib axes to draw on. Without it, a new figure is made.

        Returns:
            The new figure, or `ax` if you gave one.
        """
        return self._plot(kind, ax)

    @property
    def answer(self) -> Answer:
        return Answer.unless({Blocker.DOUBT: doubts_among(self.findings)})

    def _window(self) -> Mapping[str, str | None]:
        """The later period, whose bill is the history's figure."""
        return {end: f"{day}T00:00:00+00:00" for end, day in self.after.period.as_text().items()}


def _as_dict(spent: Spent) -> dict[str, Any]:
    return {**spent.period.as_text(), "calls": spent.calls, "bill": spent.bill, "estimated": spent.estimated}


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
            return result, NO_HASHES
        cells.require(["started_at"])
        hashes = NO_HASHES
        if "call_id" in cells:
            hashes = np.sort(hashes_of(cells.text("run_id").drop_null()))
        findings: list[Finding] = []
        guessed = take_by_words(cells, {"cost", "model", *TOKENS} - cells.columns.keys())
        findings += drop_unreadable(cells, guessed)
        spent = read_spend(cells, self.includes_cache, findings)
        result.findings.update(findings, about_the_rest(cells))
        result.currencies = cells.currencies()
        if "status" in cells and np.isnan(spent["cost"]).any():
            # A reply from a response cache reached no model.
            spent["cost"][np.isnan(spent["cost"]) & (read.statuses(cells) == "cached")] = 0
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
            requests["is_sum"] = read.are_sums(cells)[rows]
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


_PROBE = 1000  # tokens: too few to reach the price of a long context


def by_hour(tally: BillTally) -> pd.DataFrame:
    if not tally.sums:
        raise InputError(
            "No call has a time, so there are no periods to compare. Name the column that holds it: "
            'columns={"started_at": "NAME"}, or --column started_at=NAME.'
            if tally.undated
            else "There are no model calls in the source. Export it again."
        )
    table: pd.DataFrame = tally.sums.table().to_pandas().rename(columns={"name": "model"})
    table = table.reindex(columns=["model", "hour", *SUMS], fill_value=0)
    return table.sort_values(["model", "hour"], ignore_index=True)


def listed_rates(hours: pd.DataFrame, prices: PriceList | None) -> pd.DataFrame:
    """Each model's price for a token of each kind, on the last day of the records. NaN where the list has none."""
    models = hours["model"].unique()
    if prices is None:
        return pd.DataFrame(np.nan, models, TOKENS)
    kinds = len(schema.TOKEN_COLUMNS)
    probes = pd.DataFrame(np.tile(_PROBE * np.eye(kinds), (len(models), 1)), columns=TOKENS)
    probes["model"] = models.repeat(kinds)
    probes["started_at"] = pd.Timestamp(int(hours["hour"].max()), unit="h", tz="UTC")
    return pd.DataFrame(price_requests(prices, probes)[0].reshape(-1, kinds) / _PROBE, models, TOKENS)


def fixed_rates(listed: pd.DataFrame) -> pd.DataFrame:
    """The one list by which both periods' tokens are weighed. Only the ratios within a model matter."""
    has_list = listed["input_tokens"] > 0
    scale = listed["input_tokens"].where(has_list, 1.0)
    usual = pd.DataFrame(np.outer(scale, USUAL_PRICES[0]), listed.index, TOKENS)
    return listed.where(has_list, axis=0).fillna(usual)


def by_day(hours: pd.DataFrame, rates: pd.DataFrame) -> pd.DataFrame:
    """With `estimated`, the cost of the calls that have none, and `bill`, which holds that too.

    Such a call takes its model's cost for like tokens, or else for a call, on that day or the nearest before or after.
    Where the model has no cost at all, it takes the mean of every call, and counts in `guessed`.
    """
    days = hours.assign(day=hours["hour"] // 24).groupby(["model", "day"], as_index=False)[SUMS].sum()
    weights = rates.loc[days["model"]].to_numpy()
    weight = (days[TOKENS].to_numpy() * weights).sum(axis=1)
    weight_without_cost = (days[TOKENS_WITHOUT_COST].to_numpy() * weights).sum(axis=1)
    with_cost = days["calls"] - days["without_cost"]
    with_both = with_cost - days["without_tokens"] + days["without_either"]

    def nearest(ratio: "pd.Series[float]") -> "pd.Series[float]":
        known = ratio.where(np.isfinite(ratio))
        return known.groupby(days["model"]).ffill().groupby(days["model"]).bfill()

    cost_with_tokens = (days["cost"] - days["cost_without_tokens"]).where(with_both > 0)
    per_weight = nearest(cost_with_tokens / (weight - weight_without_cost))
    per_call = nearest(days["cost"] / with_cost)
    days["guessed"] = days["without_cost"].where(per_call.isna(), 0)
    if not with_cost.any():
        raise InputError("No call has a cost. Compute the costs from the tokens, with prices= or --prices.")
    per_call = per_call.fillna(days["cost"].sum() / with_cost.sum())
    by_tokens = (per_weight * weight_without_cost).fillna(
        per_call * (days["without_cost"] - days["without_either"])
    )
    days["estimated"] = by_tokens + per_call * days["without_either"]
    days["bill"] = days["cost"] + days["estimated"]
    days["bill_with_tokens"] = days["cost"] - days["cost_without_tokens"] + by_tokens
    return days


_SAID_ANEW = ("calls_without_cost", "calls_without_input")  # of the two periods, and not of the whole source
_FEWEST_DAYS = 7  # with one row for each model, to suggest totals
_MOST_NAMED = 4  # days


def _some_days(days: list[int]) -> str:
    named = ", ".join(str(date_of(day)) for day in days[:_MOST_NAMED])
    return f"{named} and {len(days) - _MOST_NAMED:,} more" if len(days) > _MOST_NAMED else named


def of_the_source(tally: BillTally) -> Iterator[Finding]:
    yield from each_once(found for found in tally.ordered_findings() if found.code not in _SAID_ANEW)
    for remark in sorted(tally.remarks):
        yield Finding(remark.code, f"In computing the costs that the records lack: {remark.text}.")
    if tally.undated:
        yield Finding(
            "calls_undated", f"Left out, for want of a time: {wording.count(tally.undated, 'call')}."
        )


def of_the_days(result: BillExplanation, recorded: Period) -> Iterator[Finding]:
    if days := result.before.days_without_records + result.after.days_without_records:
        text = (
            f"There are no records for {_some_days(days)}. If calls were made then, their period's bill is too low, "
            "and the step for volume is wrong."
        )
        yield Finding("days_without_records", text)
    for day in sorted({result.by_day.index[0], result.by_day.index[-1]}):
        if not recorded.start <= day < recorded.end:
            is_used = result.before.period.start <= day < result.after.period.end
            outcome = "so its bill is too low" if is_used else "which is in neither period"
            yield Finding(
                "part_of_a_day", f"The records seem to hold only part of {date_of(day)}, {outcome}."
            )


def of_the_calls(rows: pd.DataFrame, currency: str, unlisted: list[str]) -> Iterator[Finding]:
    """`rows` are the days of both periods. The `unlisted` models have no row in the prices."""
    calls = int(rows["calls"].sum())

    def some(name: str) -> str:
        return f"{int(rows[name].sum()):,} of the {calls:,} calls"

    if rows["computed"].any():
        text = (
            f"The cost of {some('computed')} is computed from tokens and the prices. It is no bill, and shows no "
            "change of price that the list lacks."
        )
        yield Finding("costs_computed", text)
    if rows["without_cost"].any():
        estimate = wording.money(rows["estimated"].sum(), currency, total=True)
        text = (
            f"There is no cost for {some('without_cost')}. The bills hold an estimate of {estimate} for them."
        )
        yield with_cure("calls_without_cost", text, "To compute it, give prices= or --prices.")
    if rows["without_tokens"].any():
        text = f"With no token counts for {some('without_tokens')}, their part is not split into size, cache and price."
        yield Finding("bill_not_split", text)
    if (rows["model"] == NO_MODEL).all():
        yield Finding(
            "bill_not_split", "No call names its model, so a change of models shows in the other steps."
        )
    if rows["without_tokens"].sum() < calls:
        if not rows[["cache_read_tokens", "cache_write_tokens"]].to_numpy().any():
            text = "No call records cached tokens. If a cache was used, a change in its hits shows as one in prices."
            yield Finding("bill_not_split", text)
        if unlisted:
            text = (
                f"The tokens of {checks.listing(unlisted)} are weighed at the usual ratios of prices. Where the real "
                "ones differ, some of a change in size or cache shows as one in prices."
            )
            yield with_cure("usual_price_ratios", text, "To use the real ones, give prices= or --prices.")
    if (rows["calls"] == 1).all() and rows["day"].nunique() >= _FEWEST_DAYS:
        text = (
            "Each model has one row a day. If the rows are totals, a change in traffic shows as one in size."
        )
        yield Finding("bill_not_split", text)


_STREAMED = (*TABLES, ".jsonl", ".ndjson")


def tally_calls(source: Any, options: CallOptions, prices: PriceList | None) -> BillTally:
    reading = CallReading(schema.CALLS, TableOptions.among(options))
    if is_stream(source):
        source = open.opened(source)
    if _needs_a_reader(source, reading):
        calls = load_calls(requests.whole(source), options)
        return tally_all(calls, BillCounting(CallReading(schema.CALLS, TableOptions()), False, prices))
    return tally_all(source, BillCounting(reading, options.get("input_includes_cache"), prices))


def _needs_a_reader(source: Any, reading: Reading) -> bool:
    if not isinstance(source, str | os.PathLike | list | tuple):
        return requests.of_frame(source) is not None
    opened = open.open_source(source, placeholders=True)
    if not isinstance(opened, list) or any(file.fills for file in opened):
        return True
    paths = [file.path for file in opened if not file.path.is_file() or file.path.stat().st_size]
    return not all(_can_be_streamed(path, reading) for path in paths)


def _can_be_streamed(path: Path, reading: Reading) -> bool:
    if files.suffix(path) not in _STREAMED:
        return False
    found = requests.of_file(path, reading)
    return found.reader is None and not found.is_page


# bill = calls x the sum over models of: share x price level x (input x (cache shares . rates) + output x its rate)


STEPS = ("volume", "mix", "size", "cache", "price", "unsplit")
INPUTS = ["input_tokens", "cache_read_tokens", "cache_write_tokens"]


@dataclass(frozen=True)
class Factors:
    """Of one period. Each array has a row for each model."""

    volume: float  # calls
    mix: Floats  # the share of them
    size: Floats  # a call's input and output
    cache: Floats  # the input's shares: uncached, read and written
    price: Floats  # the real cost over that at the fixed rates
    unsplit: Floats  # what calls with no token counts do to the cost of a call. 1 where there are none

    def per_call(self, rates: pd.DataFrame) -> Floats:
        input_rate = (self.cache * rates[INPUTS].to_numpy()).sum(axis=1)
        weight = self.size[:, 0] * input_rate + self.size[:, 1] * rates["output_tokens"].to_numpy()
        cost: Floats = self.unsplit * self.price * weight
        return cost

    def bill(self, rates: pd.DataFrame) -> float:
        return self.volume * math.fsum(self.mix * self.per_call(rates))


def split(before: pd.DataFrame, after: pd.DataFrame, rates: pd.DataFrame) -> dict[str, float]:
    """Each table has a period's sums for the models of `rates`. A step that the records cannot show is NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        first, second, has_tokens = _factors(before, after, rates)
    bills = {
        frozenset(moved): replace(first, **{name: getattr(second, name) for name in moved}).bill(rates)
        for count in range(len(STEPS) + 1)
        for moved in itertools.combinations(STEPS, count)
    }
    steps = {
        name: math.fsum(
            (bills[others | {name}] - bill) / (len(STEPS) * math.comb(len(STEPS) - 1, len(others)))
            for others, bill in bills.items()
            if name not in others
        )
        for name in STEPS
    }
    if list(rates.index) == [NO_MODEL]:
        steps["mix"] = math.nan
    if not has_tokens.any():
        steps |= dict.fromkeys(["size", "cache", "price"], math.nan)
    elif has_tokens.all() and not (before["without_tokens"].any() or after["without_tokens"].any()):
        del steps["unsplit"]
    return steps


def _factors(
    before: pd.DataFrame, after: pd.DataFrame, rates: pd.DataFrame
) -> tuple[Factors, Factors, Flags]:
    """A model that one period lacks takes the other's figures, and so is all mix."""
    own = _own_factors(before, rates), _own_factors(after, rates)
    filled = [_filled(own[0], own[1]), _filled(own[1], own[0])]
    costs = [(sums["bill"] / sums["calls"]).to_numpy() for sums in (before, after)]
    costs = [_or_else(costs[0], costs[1]), _or_else(costs[1], costs[0])]
    has_tokens = np.ones(len(rates), bool)
    for sums, factors, cost in zip((before, after), filled, costs, strict=True):
        has_tokens &= ((sums["calls"] == 0) | (sums["without_tokens"] < sums["calls"])).to_numpy()
        has_tokens &= (factors.per_call(rates) > 0) | (cost == 0)
    first, second = (
        _with_the_rest(factors, cost, has_tokens, rates) for factors, cost in zip(filled, costs, strict=True)
    )
    return first, second, has_tokens


def _own_factors(sums: pd.DataFrame, rates: pd.DataFrame) -> Factors:
    calls, inputs = sums["calls"].to_numpy(), sums[INPUTS].to_numpy()
    counted = calls - sums["without_tokens"].to_numpy()
    return Factors(
        volume=float(calls.sum()),
        mix=calls / calls.sum(),
        size=np.column_stack([inputs.sum(axis=1), sums["output_tokens"]]) / counted[:, None],
        cache=inputs / inputs.sum(axis=1, keepdims=True),
        price=(sums["bill_with_tokens"] / (sums[TOKENS] * rates).sum(axis=1)).to_numpy(),
        unsplit=np.ones(len(sums)),
    )


def _or_else(values: Floats, others: Floats | float) -> Floats:
    return np.where(np.isfinite(values), values, others)


def _filled(own: Factors, other: Factors) -> Factors:
    return replace(
        own,
        size=_or_else(own.size, _or_else(other.size, 0)),
        cache=_or_else(own.cache, _or_else(other.cache, 0)),
        price=_or_else(own.price, _or_else(other.price, 0)),
    )


def _with_the_rest(factors: Factors, cost: Floats, has_tokens: Flags, rates: pd.DataFrame) -> Factors:
    """Put what the tokens do not give of a call's `cost` in `unsplit`. With no tokens, that is all that moves."""
    still = replace(
        factors,
        size=np.where(has_tokens[:, None], factors.size, [1, 0]),
        cache=np.where(has_tokens[:, None], factors.cache, [1, 0, 0]),
        price=np.where(has_tokens, factors.price, 1),
    )
    return replace(still, unsplit=_or_else(cost / still.per_call(rates), 1))


_MOST_GUESSED = 0.01  # of a period's calls
_LEAST_CACHE_FALL = 0.02  # of a model's input


@lists_options(BillOptions)
def explain_bill(calls: Any, **given: Any) -> BillExplanation:
    """Split the change in a bill between two periods into volume, mix of models, size of calls, cache and prices.

    It describes what changed. With no experiment it shows no cause, so it never gives a measured saving.

    Args:
        calls: One record for each model call, with its time, `model`, token counts and `cost`. Give anything that
            `read_calls` reads, or a Dask DataFrame. Plain tables are read a piece at a time.
        **given: Those of `BillOptions`.

    Returns:
        A result with `steps`, a DataFrame of each `step` and its `change`, which add up to the change in the bill:
        for a day, where the periods differ in length. With an invoice, `reconciliation` is a DataFrame of each
        `item` and its `amount`, from the records' sum to the invoice's. It also has `findings` and `plot()`.

    Raises:
        InputError: The calls or the invoice cannot be read, a period has no calls, or too few costs are known.
        ConfigurationError: An option is not valid, or a call is counted twice.

    Examples:
        >>> import savings_kit as sk
        >>> bill = sk.explain_bill(sk.example("calls"))  # simulated
        >>> bill.steps["step"].tolist()
        ['volume', 'mix', 'size', 'cache', 'price']
    """
    options = BillOptions(given)
    given = resolved(BillOptions, options)
    chosen = Chosen.of(given)
    prices = None if given["prices"] is None else open_prices(given["prices"])
    invoice = None if given["invoice"] is None else read_invoice(given["invoice"])
    tally = tally_calls(calls, CallOptions.among(given), prices)
    hours, currency = by_hour(tally), tally.currency()
    listed = listed_rates(hours, prices)
    rates = fixed_rates(listed)
    days, recorded = by_day(hours, rates), whole_days(hours)
    *earlier, before, after = choose(chosen, recorded)
    both = Period(before.start, after.end).rows(days)
    models = sorted(both["model"].unique())
    by_model = _by_model(days, before, models), _by_model(days, after, models)
    _refuse_other_currency(invoice, currency)
    lengths = (before.days, after.days) if before.days != after.days else (1, 1)
    changes = split(by_model[0] / lengths[0], by_model[1] / lengths[1], rates.loc[models])
    walked = walk(days, invoice) if invoice else None
    result = BillExplanation(
        steps=pd.DataFrame(changes.items(), columns=["step", "change"]),
        reconciliation=pd.DataFrame(walked.items.items(), columns=["item", "amount"]) if walked else None,
        findings=(),
        before=_spent(days, before),
        after=_spent(days, after),
        earlier=[_spent(days, period) for period in earlier],
        every=chosen.every if chosen.change_at is None else None,
        currency=currency,
        by_day=days.groupby("day")["bill"].sum(),
        by_model=by_model,
        undated=tally.undated,
        cache_falls=_cache_falls(*by_model),
        walk=walked,
    )
    unlisted = [model for model in models if pd.isna(listed.loc[model, "input_tokens"])]
    found = (
        *health.stale(tally.newest, Window.chosen(given), given["max_age"]),
        *of_the_days(result, recorded),
        *of_the_calls(both, currency, unlisted),
        *(walked.findings if walked else ()),
        *of_the_source(tally),
    )
    return replace(result, findings=accepting(found, given["accept"] or ()))


def _by_model(days: pd.DataFrame, period: Period, models: list[str]) -> pd.DataFrame:
    sums = period.rows(days).drop(columns="day").groupby("model").sum().reindex(models, fill_value=0)
    if not sums["calls"].any():
        recorded = Period(days["day"].min(), days["day"].max() + 1)
        raise InputError(f"There are no calls in the period {period}. The records cover {recorded}.")
    if sums["guessed"].sum() > _MOST_GUESSED * sums["calls"].sum():
        raise InputError(
            f"No call of {checks.listing(sums.index[sums['guessed'] > 0])} has a cost, so the bill is unknown. "
            "Compute it from the tokens, with prices= or --prices that list them."
        )
    return sums


def _spent(days: pd.DataFrame, period: Period) -> Spent:
    rows = period.rows(days)
    return Spent(
        period,
        calls=int(rows["calls"].sum()),
        bill=float(rows["bill"].sum()),
        estimated=float(rows["estimated"].sum()),
        without_cost=int(rows["without_cost"].sum()),
        days_without_records=period.days_without_records(rows),
    )


def _cache_falls(before: pd.DataFrame, after: pd.DataFrame) -> list[CacheFall]:
    """The model that now costs the most comes first."""
    first, second = (sums["cache_read_tokens"] / sums[INPUTS].sum(axis=1) for sums in (before, after))
    fallen = after["bill"][first - second >= _LEAST_CACHE_FALL].sort_values(ascending=False, kind="stable")
    return [CacheFall(model, float(first[model]), float(second[model])) for model in fallen.index]


def _refuse_other_currency(invoice: Invoice | None, currency: str) -> None:
    if invoice and invoice.currency not in (None, currency):
        raise InputError(
            f"The invoice is in {currency_code(invoice.currency or '$')}, and the records are read as "
            f"{currency_code(currency)}. Convert one of them, or give the records a column currency."
        )
