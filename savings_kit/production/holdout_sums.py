"""Reduce a chunk of usage records to totals that merge."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema, wording
from savings_kit.challenges.readings import FREE, Records
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding, with_cure
from savings_kit.prices.apply import GENAI_PRICES
from savings_kit.prices.table import OwnPrices, read_prices
from savings_kit.production import health
from savings_kit.production.health import Feed, Lately, Saving, Sums, Trend, saving_in
from savings_kit.production.policy import HoldoutPolicy, Money
from savings_kit.production.records import (
    CONVERSATION,
    ArmCosts,
    EvidenceSums,
    ModelCosts,
    Reading,
    RecordCells,
    Tally,
    Users,
    are_few,
    hashes_of,
    only,
    records_of,
    tally_all,
    user_columns,
)
from savings_kit.production.requests import (
    CACHE_COUNTS,
    COUNTS,
    KNOWN_COST,
    Requests,
    agreed,
    check,
    cost_of_blanks,
    findings,
    read_requests,
    reading_of_sums,
    summed,
)
from savings_kit.production.sums import ArmDays, ArmKey, DaySums, Groups, GroupSums, Window, period_starts
from savings_kit.results import Estimate, converted
from savings_kit.stats.intervals import Floats, Ints
from savings_kit.stats.unpaired import BINS, MINIMUM_ARM, Sample, bin_of
from savings_kit.tables.table import plain_array

BIN_COLUMNS = ("bin", "runs", "output")
# Of the mean: far above the rounding in sums of costs, and far below any real spread.
_LEAST_COST_SPREAD = 1e-6


class Totals(NamedTuple):
    """One arm's. Those of tokens are exact, so every way of reading gives the same figures."""

    runs: int = 0
    input: int = 0  # before shaping
    saved: int = 0
    saved_squares: int = 0
    shortened: int = 0  # runs with any input saved
    output: int = 0
    output_squares: int = 0
    without_cost: int = 0  # runs
    priced: int = 0  # runs whose cost was computed from prices
    cost: float = 0
    cost_of_blanks: float = 0
    blanks_by_model: float = 0
    cost_squares: float = 0
    graded: int = 0  # runs
    passes: float = 0
    cache_read: float = 0
    cache_write: float = 0
    cache_known_input: int = 0  # as sent, in the runs whose cache reads are known
    bins: tuple[Ints, ...] = ()  # pieces of a table with the `BIN_COLUMNS`, where the method needs them

    def outputs(self) -> Sample:
        return Sample(self.runs, self.output, self.output_squares, 1.0, self._by_bin())

    def costs(self) -> Sample:
        least_variance = (_LEAST_COST_SPREAD * self.cost / self.runs) ** 2
        return Sample(self.runs, self.cost, self.cost_squares, least_variance)

    def recorded_costs(self) -> ArmCosts:
        return ArmCosts(self.runs, self.without_cost, self.cost, self.cost_of_blanks, self.blanks_by_model)

    def savings(self) -> Sample:
        return Sample(self.runs, self.saved, self.saved_squares)

    def _by_bin(self) -> tuple[Floats, Floats] | None:
        if not self.bins:
            return None
        place, *columns = np.concatenate(self.bins).T
        runs, output = (np.asarray(np.bincount(place, each, BINS), float) for each in columns)
        return runs, output


SUMS = Totals._fields[:-1]


class Arms(NamedTuple):
    shaped: Totals = Totals()
    holdout: Totals = Totals()

    @property
    def runs(self) -> int:
        return self.shaped.runs + self.holdout.runs

    @property
    def lacks_costs(self) -> bool:
        """Whether some runs have a cost, and some do not."""
        return 0 < self.shaped.without_cost + self.holdout.without_cost < self.runs

    def least_costs(self) -> "Arms":
        """With the shaped runs' unknown costs at zero, and without the held-out runs that have none."""
        known = self.holdout.runs - self.holdout.without_cost
        return Arms(self.shaped._replace(without_cost=0), self.holdout._replace(runs=known, without_cost=0))

    @property
    def smaller(self) -> int:
        return min(self.shaped.runs, self.holdout.runs)


def pooled(every: Iterable[Arms]) -> Arms:
    if len(every := list(every)) == 1:
        return every[0]
    return Arms(*map(_pooled_arm, zip(Arms(), *every, strict=True)))


def _pooled_arm(parts: Iterable[Totals]) -> Totals:
    *sums, bins = zip(*parts, strict=True)
    return Totals._make([*map(sum, sums), tuple(chain.from_iterable(bins))])


def strata(tenants: Iterable[Arms]) -> tuple[list[Arms], int]:
    """Each large tenant, and the small ones together; and the shaped runs for which that leaves no control."""
    large: list[Arms] = []
    small: list[Arms] = []
    for arms in tenants:
        (large if arms.smaller >= MINIMUM_ARM else small).append(arms)
    rest = pooled(small) if small else Arms()
    return ([*large, rest], 0) if rest.smaller >= 2 else (large, rest.shaped.runs)


_EXAMPLE = '{"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}'


def chosen_prices(given: Mapping[str, Any]) -> OwnPrices | None:
    """With one row. Usage records name no model, so one set of prices serves them all."""
    rates = {
        kind: given[f"{kind}_price"] for kind in ("input", "output") if given[f"{kind}_price"] is not None
    }
    if len(rates) == 1:
        raise ConfigurationError("Give both input_price and output_price, each for a million tokens.")
    if rates and given["prices"] is not None:
        raise ConfigurationError("Give either prices, or input_price and output_price.")
    if given["prices"] is None:
        return read_prices(rates) if rates else None
    is_list = isinstance(given["prices"], str) and given["prices"] == GENAI_PRICES
    prices = None if is_list else read_prices(given["prices"])
    if (
        prices is None
        or len(prices.rates) != 1
        or math.isnan(rates_of(prices)["input"] + rates_of(prices)["output"])
    ):
        raise ConfigurationError(
            f"Usage records name no model, so give one set of prices for a million tokens, such as {_EXAMPLE}. "
            "For traffic of several models, record each run's cost."
        )
    return prices


def rates_of(prices: OwnPrices) -> Mapping[str, float]:
    return next(iter(prices.rates.values()))


def with_costs(
    data: pa.Table, cells: RecordCells, prices: OwnPrices | None
) -> tuple[pa.Table, list[Finding]]:
    """A stated cost is kept. Without cache reads and their price, tokens times prices would be no bill."""
    if prices is None or "cache_read_tokens" not in data.column_names:
        return data, []
    stated = data["cost"].to_numpy() if "cost" in data.column_names else np.full(len(data), np.nan)
    wanted = np.isnan(stated) & ~np.isnan(data["cache_read_tokens"].to_numpy())
    if not wanted.any():
        return data, []
    rates, cached = rates_of(prices), {name: data[name].to_numpy() for name in CACHE_COUNTS if name in cells}
    if math.isnan(rates["cache_read"]):
        text = "The cache counts would give the bill, if the cache had prices."
        return data, [with_cure("not_priced", text, f"Give prices={_EXAMPLE}, or --prices.")]
    uncached: Floats = data["input_tokens_after"].to_numpy() - np.sum(list(cached.values()), axis=0)
    cells.refuse(
        "input_tokens_after",
        wanted & (uncached < 0),
        "is below the run's cache counts. It must be the whole prompt as it was sent, with its cached part.",
    )
    costs = uncached * rates["input"] + data["output_tokens"].to_numpy() * rates["output"]
    for name, counts in cached.items():
        kind = name.removesuffix("_tokens")
        if math.isnan(rates[kind]) and (counts[wanted] > 0).any():
            raise ConfigurationError(
                f"The records have {name}, and the prices have no {checks.listing([kind])}. Add it."
            )
        costs += counts * np.nan_to_num(rates[kind])
    text = "Where a run has no cost, it is computed from its tokens, cache counts and the given prices."
    if "cache_write_tokens" not in cached:
        text += " There are no cache_write_tokens, so none are priced."
    data = data.select([name for name in data.column_names if name != "cost"])
    data = data.append_column("cost", pa.array(np.where(wanted, costs / 1e6, stated)))
    return data.append_column("priced", pa.array(wanted)), [Finding("costs_computed", text)]


def with_few_blanks_filled(tenants: Sequence[Arms]) -> list[Arms]:
    """At the mean of the whole arm. They take its mean square too, so that they do not narrow its spread."""
    arms = pooled(tenants)
    if not are_few([arm.recorded_costs() for arm in arms]):
        return list(tenants)

    def filled(part: Totals, arm: Totals) -> Totals:
        if not part.without_cost:
            return part
        share = part.without_cost / (arm.runs - arm.without_cost)
        return part._replace(
            without_cost=0,
            cost_of_blanks=0,
            blanks_by_model=0,
            cost=part.cost + share * arm.cost,
            cost_squares=part.cost_squares + share * arm.cost_squares,
        )

    return [Arms(*map(filled, tenant, arms)) for tenant in tenants]


def sums_by_day(data: pa.Table, times: pd.DatetimeIndex | None) -> DaySums:
    """Of the cost; or without one, of the tokens that decide in its place."""
    if times is None:
        return DaySums()
    if "cost" in data.column_names and not pd.isna(cost := data["cost"].to_numpy()).all():
        values = {"cost": cost}
    else:
        saved = data["input_tokens_before"].to_numpy() - data["input_tokens_after"].to_numpy()
        values = {"output": data["output_tokens"].to_numpy(), "input_saved": saved}
    return DaySums.of(data["tenant"].combine_chunks(), times, values, data["held"].to_numpy())


def check_feed(tally: Tally, tenants: Sequence[str], options: Mapping[str, Any]) -> Feed:
    arms: dict[ArmKey, ArmDays] = {held: tally.arrivals().arm(tenants, held=held) for held in (True, False)}
    return health.check(tally, arms, Window.chosen(options), options["max_age"])


def lately(
    tally: Tally,
    tenants: Sequence[str],
    options: Mapping[str, Any],
    figures: Mapping[str, Any],
    whole: Estimate,
) -> Lately | None:
    """In the unit that decides: the bill, or else list prices, or else tokens."""
    if not (span := tally.arrivals().span().within(Window.chosen(options))):
        return None
    held, shaped = (tally.by_day.arm(tenants, held=held) for held in (True, False))
    saving = saving_in("cost") if figures["bill"] else _in_tokens(figures["money"])
    return Trend(held, shaped, span, options["every"], options["confidence"]).lately(saving, whole)


def _in_tokens(prices: Money | None) -> Saving:
    for_input, for_output = (prices.input_price / 1e6, prices.output_price / 1e6) if prices else (1.0, 1.0)

    def saving(held: Sums, shaped: Sums, z: float) -> Estimate:
        output = saving_in("output")(held, shaped, z)
        return converted(output, lambda tokens: for_input * shaped["input_saved"] + for_output * tokens)

    return saving


SAMPLE = 10_000  # runs whose arms are checked against the policy: those with the lowest hashes
ARMS = ("shaped", "holdout")  # by whether a run is held out
_KEYS = ("name", "period", "held")


@dataclass
class UsageTally(Tally):
    """`sums` are by tenant, period and arm, and `bins` by the size of the prompt too."""

    bins: GroupSums = field(default_factory=GroupSums)
    sample: pa.Table | None = None  # hash, run_id, tenant and held, in the order of the hashes
    misassigned: Counter[str] = field(default_factory=Counter)  # by tenant, where all runs are checked
    other_tenants: set[str] = field(default_factory=set)  # where only one is counted
    runs_by_day: DaySums | None = None  # where `by_day` counts clusters, each on the day that it began

    def add(self, other: Self) -> None:
        super().add(other)
        self.bins.add(other.bins)
        if other.sample:
            self.sample = _lowest(
                pa.concat_tables([self.sample, other.sample]) if self.sample else other.sample
            )
        self.misassigned += other.misassigned
        self.other_tenants |= other.other_tenants

    def arrivals(self) -> DaySums:
        return self.runs_by_day or self.by_day

    def sampled(self) -> list[Sequence[Any]]:
        return [] if self.sample is None else list(_assignments(self.sample))

    def highest_in_sample(self) -> int:
        """The highest hash that can still make the sample."""
        sample = self.sample
        return int(sample["hash"][-1].as_py()) if sample and len(sample) == SAMPLE else 2**64 - 1

    def by_tenant(self) -> dict[str, dict[int, Arms]]:
        """Each tenant's arms in each period, both in order."""
        found: dict[str, dict[int, Arms]] = defaultdict(dict)
        rows = list(self.sums.rows([*_KEYS, *SUMS]))
        bins = self._bin_tables() if self.bins else [()] * len(rows)
        for (tenant, period, held, *sums), table in zip(rows, bins, strict=True):
            totals = Totals._make([*sums, table])
            if totals.without_cost:
                blanks = self.models.of_blanks(ARMS[held], totals.without_cost)
                totals = totals._replace(blanks_by_model=blanks)
            shaped = found[tenant].get(period, Arms()).shaped
            found[tenant][period] = Arms(shaped, totals) if held else Arms(totals)
        return dict(found)

    def _bin_tables(self) -> Sequence[tuple[Ints, ...]]:
        """One for each row of `sums`, in their order."""
        table = self.bins.table()
        coded = table["name"].combine_chunks().dictionary_encode()
        keys = [np.asarray(pc.rank(coded.dictionary).take(coded.indices))]
        keys += [table[name].to_numpy() for name in _KEYS[1:]]
        order = np.lexsort([table["bin"].to_numpy(), *reversed(keys)])
        starts = np.flatnonzero(np.any([np.diff(key[order]) != 0 for key in keys], axis=0)) + 1
        values = np.column_stack([table[name].to_numpy() for name in BIN_COLUMNS])[order]
        return [(piece,) for piece in np.split(values, starts)]


@dataclass(frozen=True)
class UsageCounting:
    """Which records count, and what is summed of them."""

    reading: Reading
    policy: HoldoutPolicy
    window: Window
    tenant: str | None
    every: str | None
    prices: OwnPrices | None
    needs_bins: bool
    checks_all: bool

    def empty(self) -> UsageTally:
        return UsageTally()

    def tally(self, cells: RecordCells, so_far: UsageTally) -> tuple[UsageTally, Ints]:
        data, findings = self.checked(cells)
        result = UsageTally(findings=set(findings))
        result.currencies = cells.currencies()
        hashes = hashes_of(data["run_id"])
        ordered = np.sort(hashes)
        times = cells.times() if self.window or self.every else cells.times_if_at_hand()
        kept = np.ones(len(data), bool)
        if self.tenant is not None:
            kept = pc.equal(data["tenant"], self.tenant).to_numpy()
            result.other_tenants = set(data["tenant"].filter(~kept).unique().to_pylist())
        if self.window and times is not None:
            inside = kept & self.window.holds(times)
            result.outside_window, kept = int(kept.sum() - inside.sum()), inside
        records = self.records(cells, data)
        if not kept.all():
            cells.keep_rows(kept)
            records = only(records, kept)
            data, hashes, times = data.filter(kept), hashes[kept], None if times is None else times[kept]
        if not len(data):
            return result, ordered
        result.date(times, len(data), has_column="time" in cells)
        keys = {"period": period_starts(times, self.every)} if self.every and times is not None else {}
        self._sum(data, records, keys, result)
        arms = pa.DictionaryArray.from_arrays(
            data["held"].to_numpy().view(np.int8), pa.array(ARMS, pa.large_string()), safe=False
        )
        result.users = Users.of(cells, CONVERSATION.__contains__, arms)
        result.models = ModelCosts.of(cells, records.cost, arms)
        result.by_day = sums_by_day(data, times)
        if self.checks_all:
            result.misassigned = misassigned(_assignments(data), self.policy)
        else:
            highest = (ordered if kept.all() else np.sort(hashes))[:SAMPLE][-1]
            result.sample = _sample(data, hashes, min(int(highest), so_far.highest_in_sample()))
        return result, ordered

    def checked(self, cells: RecordCells) -> tuple[pa.Table, list[Finding]]:
        data = check(cells, self.reading.columns)
        data, about_costs = with_costs(data, cells, self.prices)
        if "pass_share" in cells:  # only sums of our own making have these three
            data = data.append_column("passed", pa.array(cells.values("pass_share", whole=False)))
        if KNOWN_COST in cells:
            known = cost_of_blanks(cells, data["cost"].to_numpy())
            data = data.append_column("cost_of_blanks", pa.array(known))
        if "priced" in cells:
            data = data.append_column("priced", pa.array(cells.counts("priced") > 0))
        return data, [*findings(cells, self.reading.columns), *about_costs]

    def records(self, cells: RecordCells, data: pa.Table) -> Records:
        cost = data["cost"].to_numpy() if "cost" in data.column_names else np.full(len(data), np.nan)
        quality = data["passed"].to_numpy() if "passed" in data.column_names else None
        return records_of(cells, arm=data["held"].to_numpy(), cost=cost, quality=quality)

    def _sum(self, data: pa.Table, records: Records, keys: dict[str, Any], result: UsageTally) -> None:
        (tenants,) = data["tenant"].chunks
        values = {name: data[name].to_numpy() for name in data.column_names[2:]}
        keys = {"period": np.zeros(1, int), **keys, "held": values["held"]}
        groups = Groups(tenants, **keys)
        result.sums = groups.with_sums(_token_sums(groups, values) | _optional_sums(groups, values))
        spent = {"sent": values["input_tokens_after"], "written": values["output_tokens"]}
        if (is_free := records.cost < FREE).any():  # with no reply either, such a run is no success
            records = replace(records, errored=is_free & (spent["written"] == 0))
        result.evidence = EvidenceSums.of(groups, records, spent)
        if self.needs_bins:
            groups = Groups(tenants, **keys, bin=bin_of(values["input_tokens_before"]))
            result.bins = groups.with_sums(
                {"runs": groups.rows, "output": groups.sum(values["output_tokens"])}
            )


def _token_sums(groups: Groups, values: dict[str, Any]) -> dict[str, Any]:
    before, after, output = (values[name] for name in COUNTS)
    sums = {"runs": groups.rows, "input": groups.sum(before), "output": groups.sum(output)}
    work = np.square(output)  # one array for all steps: fresh memory costs more than the sums do
    sums["output_squares"] = groups.exact_sum(work)
    sums["saved"] = groups.sum(np.subtract(before, after, out=work))
    sums["saved_squares"] = groups.exact_sum(np.square(work, out=work))
    sums["shortened"] = groups.sum(np.sign(work, out=work))
    return sums


def _optional_sums(groups: Groups, values: dict[str, Any]) -> dict[str, Any]:
    def known(name: str) -> tuple[Floats, Ints]:
        """The values with 0 for a blank, and how many in each group are blank."""
        is_blank = np.isnan(values[name])
        return np.where(is_blank, 0, values[name]) if is_blank.any() else values[name], groups.count(is_blank)

    sums = {"without_cost": groups.rows}
    if "cost" in values:
        cost, sums["without_cost"] = known("cost")
        sums |= {"cost": groups.sum(cost), "cost_squares": groups.sum(cost**2)}
    if "cost_of_blanks" in values:
        sums["cost_of_blanks"] = groups.sum(values["cost_of_blanks"])
    if "priced" in values:
        sums["priced"] = groups.count(values["priced"])
    if "passed" in values:
        passed, blanks = known("passed")
        sums |= {"graded": groups.rows - blanks, "passes": groups.sum(passed)}
    if "cache_read_tokens" in values:
        reads, blanks = known("cache_read_tokens")
        sent = values["input_tokens_after"]
        sent = np.where(np.isnan(values["cache_read_tokens"]), 0, sent) if blanks.any() else sent
        sums |= {"cache_read": groups.sum(reads), "cache_known_input": groups.sum(sent)}
        if "cache_write_tokens" in values:
            writes = known("cache_write_tokens")[0]
            writes = np.where(np.isnan(values["cache_read_tokens"]), 0, writes) if blanks.any() else writes
            sums["cache_write"] = groups.sum(writes)
    return sums


def _sample(data: pa.Table, hashes: Ints, highest: int) -> pa.Table:
    rows = np.flatnonzero(hashes <= np.uint64(highest))
    runs = data.select(["run_id", "tenant", "held"]).take(rows)
    chosen = {"hash": hashes[rows], "run_id": runs["run_id"], "tenant": plain_array(runs["tenant"])}
    return _lowest(pa.table({**chosen, "held": runs["held"]}))


def _lowest(sample: pa.Table) -> pa.Table:
    return sample.take(np.argsort(sample["hash"].to_numpy(), kind="stable")[:SAMPLE])


def _assignments(data: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*(plain_array(data[name]).to_pylist() for name in ("run_id", "tenant", "held")), strict=True)


def misassigned(runs: Iterable[Sequence[Any]], policy: HoldoutPolicy) -> Counter[str]:
    """By tenant, the (run, tenant, held out) whose arm is not the policy's."""
    return Counter(tenant for run, tenant, held in runs if (policy.position(run) < policy.fraction) != held)


_CURES = {
    "arm": "So the policy was not asked about whole clusters. Leave `cluster` out, or name what it was asked about.",
    "tenant": 'Give each tenant\'s clusters their own IDs, or leave the tenants out with columns={"tenant": None}.',
}


def tally_usage(source: Any, counting: UsageCounting, given: Mapping[str, Any]) -> UsageTally:
    if all(given[name] is None for name in ("request", "outcomes", "cluster")):
        return tally_all(source, counting)
    needs_times = bool(counting.window or counting.every)
    requests = read_requests(
        source, counting.reading, given, partial(_rows, counting), needs_times=needs_times
    )
    of_sums = replace(counting, reading=reading_of_sums(schema.USAGE, "pass_share", "priced"), prices=None)
    if given["cluster"] is None:
        return requests.tallied(_as_runs(_with_counts_of_grades(requests.table), "request"), of_sums)
    return _by_cluster(requests, of_sums, str(given["cluster"]))


def _rows(counting: UsageCounting, cells: RecordCells) -> tuple[dict[str, Any], list[Finding]]:
    if "run_id" not in cells and "request" in cells:  # a call needs no ID of its own
        cells.take("run_id", cells.positions["request"])
    data, findings = counting.checked(cells)
    rows = {name: data[name].to_numpy() for name in data.column_names if name not in ("run_id", "tenant")}
    rows["arm"] = np.where(rows.pop("held"), "holdout", "shaped")
    rows["tenant"] = plain_array(data["tenant"])
    rows |= {rival.column: values for rival, values in counting.records(cells, data).rivals.items()}
    return user_columns(cells, CONVERSATION.__contains__) | rows, findings


def _by_cluster(requests: Requests, counting: UsageCounting, heading: str) -> UsageTally:
    """The dates choose runs, and not clusters, which may last for weeks."""
    runs = _with_counts_of_grades(requests.table).drop_columns("request")
    counted = np.ones(len(runs), bool)
    if counting.tenant is not None:
        counted = pc.equal(runs["tenant"], counting.tenant).to_numpy()
    times = pd.DatetimeIndex(runs["time"].to_pandas()) if "time" in runs.column_names else None
    inside = counting.window.holds(times) if times is not None else np.ones(len(runs), bool)
    clusters = agreed(summed(runs.filter(inside), "cluster"), "cluster", heading, _CURES)
    tally = requests.tallied(_as_runs(clusters, "cluster"), counting)
    tally.outside_window, kept = int((counted & ~inside).sum()), counted & inside
    if times is not None and kept.any():
        tally.date(times[kept], int(kept.sum()), has_column=True)
        tenants = plain_array(runs["tenant"].filter(kept)).dictionary_encode()
        held = pc.equal(runs["arm"], "holdout").to_numpy()[kept]
        tally.runs_by_day = DaySums.of(tenants, times[kept], {}, held)
    text = (
        f"The policy was asked about each {heading}, so {wording.count(int(inside.sum()), 'run')} were summed into "
        f"{wording.count(len(clusters), 'cluster')}. Each cluster counts as one run in the figures."
    )
    tally.findings.add(Finding("rows_summed", text))
    return tally


def _with_counts_of_grades(runs: pa.Table) -> pa.Table:
    if "passed" not in runs.column_names:
        return runs
    passed = runs["passed"].cast(pa.float64())
    runs = runs.drop_columns("passed").append_column("passes", passed.fill_null(0))
    return runs.append_column("graded", passed.is_valid().cast(pa.int64()))


def _as_runs(sums: pa.Table, key: str) -> pd.DataFrame:
    """A cluster passes by the share of its graded runs that did."""
    frame: pd.DataFrame = sums.drop_columns("rows").to_pandas().rename(columns={key: "run_id"})
    if "cost" in frame and frame[KNOWN_COST].notna().any() and frame["cost"].isna().all():
        raise InputError(
            f"Every {key} has a row with no cost, so the cost of none is known. Fill those in, or give prices. To "
            'judge by the tokens alone, give columns={"cost": None} or --column cost=.'
        )
    if "graded" in frame:
        frame["pass_share"] = frame.pop("passes") / frame.pop("graded")
    if "priced" in frame:
        frame["priced"] = frame["priced"].eq(True).astype(int)
    return frame
