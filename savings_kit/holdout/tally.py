"""Reduce a chunk of usage records to totals that merge."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit.challenges.evidence import FREE, Records
from savings_kit.findings import Finding
from savings_kit.holdout import costs, over_time
from savings_kit.holdout.records import HoldoutPolicy
from savings_kit.holdout.totals import BIN_COLUMNS, SUMS, Arms, Totals
from savings_kit.io import usage
from savings_kit.io.costs.own_prices import OwnPrices
from savings_kit.io.streamed import CONVERSATION, Reading, RecordCells
from savings_kit.io.tables.table import plain_array
from savings_kit.stats.arrays import Floats, Ints
from savings_kit.stats.holdout import bin_of
from savings_kit.streams import repeats, units
from savings_kit.streams.days import DaySums
from savings_kit.streams.engines import Tally
from savings_kit.streams.evidence import EvidenceSums, only, records_of
from savings_kit.streams.models import ModelCosts
from savings_kit.streams.sums import Groups, GroupSums
from savings_kit.streams.users import Users
from savings_kit.streams.window import Window, period_starts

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
        hashes = repeats.hashes_of(data["run_id"])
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
        result.by_day = over_time.sums_by_day(data, times)
        if self.checks_all:
            result.misassigned = misassigned(_assignments(data), self.policy)
        else:
            highest = (ordered if kept.all() else np.sort(hashes))[:SAMPLE][-1]
            result.sample = _sample(data, hashes, min(int(highest), so_far.highest_in_sample()))
        return result, ordered

    def checked(self, cells: RecordCells) -> tuple[pa.Table, list[Finding]]:
        data = usage.check(cells, self.reading.columns)
        data, about_costs = costs.with_costs(data, cells, self.prices)
        if "pass_share" in cells:  # only sums of our own making have these three
            data = data.append_column("passed", pa.array(cells.values("pass_share", whole=False)))
        if units.KNOWN_COST in cells:
            known = units.cost_of_blanks(cells, data["cost"].to_numpy())
            data = data.append_column("cost_of_blanks", pa.array(known))
        if "priced" in cells:
            data = data.append_column("priced", pa.array(cells.counts("priced") > 0))
        return data, [*usage.findings(cells, self.reading.columns), *about_costs]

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
    before, after, output = (values[name] for name in usage.COUNTS)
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
