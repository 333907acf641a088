"""Read production records a chunk at a time, and sum them on threads or on Dask."""

import math
import os
import re
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, progress, wording
from savings_kit.challenges import readings
from savings_kit.challenges.readings import (
    FEWEST_RISING,
    FREE,
    Challenge,
    Evidence,
    Key,
    Kind,
    Records,
    Rival,
    Sums,
    by_arm,
    free_passes,
    lost_to_errors,
    moved,
    other_costs,
    other_grades,
    running_totals,
    to_sum,
)
from savings_kit.errors import ConfigurationError, InputError, SavingsKitError
from savings_kit.findings import SIMULATED, Finding, with_cure
from savings_kit.options import TableOptions
from savings_kit.production.sums import DaySums, Groups, GroupSums, Window
from savings_kit.schema import Columns, Schema, plain_name
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.stored.export import from_lines, is_simulated
from savings_kit.tables import open, privacy, times
from savings_kit.tables.cells import Cells, blanks, take_by_words
from savings_kit.tables.chunks import ROWS, chunks, of_stream
from savings_kit.tables.files import passed_over, refuse_same_file
from savings_kit.tables.money import one_currency
from savings_kit.tables.open import Stream, is_stream
from savings_kit.tables.provenance import Provenance
from savings_kit.tables.table import (
    Table,
    as_text,
    from_frame,
    is_coded_text,
    plain_array,
    without_point_zero,
)
from savings_kit.tables.unused_columns import rivals_of

_NEGLIGIBLE = 0.01  # of an arm's money


@dataclass(frozen=True)
class ArmCosts:
    """A record that is a sum of rows has no cost if one of them has none. The others still cost what they did."""

    records: int
    without_cost: int
    cost: float  # of the records that have one
    cost_of_blanks: float  # what is known of the rest
    blanks_by_model: float  # the unknown costs at their own models' means, where the records name those

    @property
    def has_dear_blanks(self) -> bool:
        """Whether they may cost so much that the arm's mean cannot stand for them."""
        if self.without_cost == self.records:
            return False
        at_the_mean = self.without_cost * self.cost / (self.records - self.without_cost)
        return self.cost_of_blanks + self.blanks_by_model - at_the_mean > _NEGLIGIBLE * self.cost


@dataclass(frozen=True)
class Spending:
    recorded: float  # the sum of the costs that are known
    estimated: float  # the same, with a few blanks at their arm's mean
    records: int
    without_cost: int

    @classmethod
    def of(cls, arms: Sequence[ArmCosts], when_filled: float) -> "Spending":
        recorded = sum(arm.cost + arm.cost_of_blanks for arm in arms)
        return cls(
            recorded=recorded,
            estimated=max(recorded, when_filled),
            records=sum(arm.records for arm in arms),
            without_cost=sum(arm.without_cost for arm in arms),
        )

    @property
    def spent(self) -> float | None:
        return self.recorded if self.recorded or self.without_cost < self.records else None


_ONE_IN = 100  # at most, of each arm's costs, may be blank
_HIGH = 0.99  # the quantile of its arm's costs at which a challenge puts the variant's blanks
_SHIFT = 48  # leaves a float its exponent and 4 bits, so a bin of costs is at most a sixteenth wide


def are_few(arms: Sequence[ArmCosts]) -> bool:
    """Whether there are any, and neither arm has too many, or too dear ones."""
    if any(arm.without_cost * _ONE_IN > arm.records or arm.has_dear_blanks for arm in arms):
        return False
    return any(arm.without_cost for arm in arms)


def about_dear_blanks(arm: ArmCosts) -> str:
    """A sentence to follow the count of an arm's blanks, or nothing."""
    if not arm.has_dear_blanks:
        return ""
    if math.isinf(arm.blanks_by_model):
        return " Some are of a model that has no known cost in that arm, so the arm's mean cannot stand for them."
    if arm.blanks_by_model > arm.cost_of_blanks:
        return " Their models cost more than the arm's mean would give."
    share = wording.percent(arm.cost_of_blanks / (arm.cost + arm.cost_of_blanks))
    return f" The part that is known is {share} of the arm's money, more than its mean would give."


@dataclass
class CostSizes:
    """How many known costs of each size a group has. Read it only once every chunk has been added."""

    counts: GroupSums = field(default_factory=GroupSums)

    @classmethod
    def of(cls, groups: Groups, cost: Floats) -> "CostSizes":
        is_blank = np.isnan(cost)
        if is_blank.all():
            return cls()
        sizes = np.fmax(cost, FREE, dtype=np.float64).view(np.int64) >> _SHIFT
        return cls(groups.counts_by_size(sizes, ~is_blank, over="period"))

    def add(self, other: "CostSizes") -> None:
        self.counts.add(other.counts)

    def high(self, groups: Iterable[tuple[Any, ...]]) -> float:
        """The 99th percentile of these groups together, rounded up to the end of its bin."""
        rows = sorted(row for group in groups for row in self._rows.get(group, ()))
        if not rows:
            return 0.0
        sizes, counts = np.array(rows).T
        size = sizes[np.searchsorted(counts.cumsum(), _HIGH * counts.sum())]
        return float(np.int64((size + 1) << _SHIFT).view(np.float64))

    @cached_property
    def _rows(self) -> dict[tuple[Any, ...], list[tuple[int, int]]]:
        rows = defaultdict(list)
        for *group, size, count in self.counts.rows([*self.counts.keys, "count"]):
            rows[tuple(group)].append((size, count))
        return dict(rows)


@dataclass(frozen=True, eq=False)
class Filled:
    """The blanks that were given their arm's mean. The baseline is first."""

    names: tuple[str, str]
    arms: Sequence[ArmCosts]  # as they were recorded
    high: float  # a high cost of the variant's

    @property
    def blanks(self) -> Floats:
        return np.array([arm.without_cost for arm in self.arms], float)

    def finding(self, noun: str) -> Finding:
        text = (
            f"No cost was recorded for {wording.count(int(self.blanks.sum()), noun)}: "
            f"{by_arm(self.blanks, self.names)}. That is at most 1% of each arm, so they count at their arm's mean."
        )
        return Finding("missing_cost", text)

    def challenges(self, own: Sums) -> Iterator[Challenge]:
        """`own` has the blanks at their arm's mean. A rare, huge cost can put that above the 99th percentile."""
        at_the_mean = self.blanks * own["cost"] / own["runs"]
        high = max(self.blanks[1] * self.high, self.arms[1].cost_of_blanks, at_the_mean[1])
        yield Challenge(
            "other_cost",
            f"if the blank costs of {self.names[0]} were zero, and those of {self.names[1]} high",
            moved(own, cost=np.array([0, high]) - at_the_mean),
            f"Some costs are blank, and count at their arm's mean: {by_arm(self.blanks, self.names)}.",
            "Fill them in.",
        )


Values = TypeVar("Values")
Source = pd.DataFrame | Stream | list[Path]
# The names of columns that no figure needs, and that the checks of a holdout or an A/B test look at.
MODEL = ("model", "model_id", "model_name", "model_used")
CONVERSATION = tuple(
    word + ending
    for word in ("conversation", "session", "thread")
    for ending in ("", "id", "_id", "_key", "_uuid")
)


class _UnreadableCells(InputError):
    rows: Flags


class RecordCells(Cells):
    """One chunk, which has every required column that the user has not said to be absent."""

    _sparing: str | None = None  # the column whose unreadable cells are being made blank

    def __init__(self, table: Table, schema: Schema, columns: Columns, decimal: str | None) -> None:
        # A column that can be done without must not stop the count, so it is left out where it is not clear.
        optional = [name for name in schema.by_words if name not in (*schema.required, *columns)]
        self.unclear = {name: rivals for name in optional if (rivals := schema.rivals(name, table.header))}
        columns = {**columns, **dict.fromkeys(self.unclear)}
        super().__init__(table, schema, columns, decimal)
        # Remarks on what was read from it so far.
        self.remarks = [not_read_as(*each) for each in self.unclear.items()]
        take_by_words(self, [name for name in schema.by_words if name not in columns])

    def require(self, names: Iterable[str], advice: str = "") -> None:
        if missing := [name for name in names if name not in self]:
            raise InputError(f"{self.schema.missing(missing, self.table.header, self.table.source)}{advice}")

    def place(self, row: int) -> str:
        run = self.text("run_id")[row].as_py() if "run_id" in self else None
        return super().place(row) + (f" (run {run!r})" if run and re.fullmatch(r"\S{1,100}", run) else "")

    def quoted(self, name: str, row: int) -> str:
        """A prompt that slipped into the wrong column must not reach a log."""
        shown = super().quoted(name, row)
        return shown if re.fullmatch(r"the blank|'([-+\d., ]{1,25}|[a-zA-Z]{1,12})'", shown) else "the value"

    def refuse(self, name: str, bad: Flags, problem: str, kind: type[SavingsKitError] = InputError) -> None:
        try:
            super().refuse(name, bad, problem, _UnreadableCells if name == self._sparing else kind)
        except _UnreadableCells as error:
            error.rows = bad
            raise

    def readable(self, name: str, read: Callable[[], Values]) -> tuple[Values | None, int]:
        """What `read` gives once the cells that it refuses are blank, and their number. None if that is most."""
        self._sparing, unread = name, 0
        filled = len(self) - self.array(name).null_count
        try:
            while 2 * unread <= filled:
                try:
                    return read(), unread
                except _UnreadableCells as error:
                    unread += int(error.rows.sum())
                    self.rewrite(name, self.array(name).take(pa.array(np.arange(len(self)), mask=error.rows)))
        except InputError:  # of the column as a whole
            pass
        finally:
            self._sparing = None
        return None, unread

    def unread(self, is_wanted: Callable[[str], bool]) -> dict[str, pa.Array]:
        """By heading, the columns of plain values that were not read, and whose plain name is wanted."""
        found = {}
        for position, heading in enumerate(self.table.header):
            if position in self.positions.values() or not is_wanted(plain_name(heading)):
                continue
            column = self.table.column(position)
            column = column if is_coded_text(column) else plain_array(column)
            column = column if len(column) == len(self) else column.take(self.rows)
            if not pa.types.is_nested(column.type) and column.null_count < len(column):
                found[heading] = column
        return found

    def filled_text(self, name: str) -> pa.Array:
        values = self.text(name)
        if values.null_count:
            self.refuse(name, blanks(values), f"gives this run no {name}. Fill it in.")
        return values

    def names(self, name: str) -> pa.DictionaryArray:
        """A column of few values, none of them blank. A name stands twice where it was spelled in two ways."""
        names, index = self.distinct(name)
        is_blank = np.array([not name for name in names], bool)
        if is_blank.any():
            self.refuse(name, is_blank[index], f"gives this run no {name}. Fill it in.")
        return pa.DictionaryArray.from_arrays(index, pa.array(names, pa.large_string()), safe=False)

    def times(self) -> pd.DatetimeIndex:
        self.require(["time"])
        found = times.read_times(self, "time")
        self.refuse("time", np.asarray(found.isna()), "leaves this run in no date window. Fill it in.")
        return found

    def times_if_at_hand(self) -> pd.DatetimeIndex | None:
        """For the checks over time, where no figure depends on them. It never refuses."""
        return self.readable("time", partial(times.read_times, self, "time"))[0] if "time" in self else None

    def currencies(self) -> set[str | None]:
        """That of the costs that were read, if there are any. None stands for costs that state none."""
        return {self.currency} if self.has_amounts or self.currency else set()

    def findings(self) -> list[Finding]:
        found = [*self.table.findings, *Provenance.in_columns(self).findings, *self.remarks]
        found += [privacy.RENAMED] if self.renamed else []
        if is_simulated(from_lines(self.table.preamble, self.table.source)):
            found.append(SIMULATED)
        return found


@dataclass(frozen=True)
class Reading:
    """Which kind of record to read, and how."""

    schema: Schema
    options: TableOptions

    @property
    def columns(self) -> Columns:
        return self.options.get("columns") or {}

    def tables(self, source: Source, label: str = "the DataFrame") -> Iterator[Table]:
        if isinstance(source, pd.DataFrame):
            findings = Provenance.of(source).findings
            for start in range(0, len(source), ROWS):
                yield replace(from_frame(source.iloc[start : start + ROWS], label), findings=findings)
            return
        wanted = self.schema
        if "arm" in wanted.required:
            wanted = replace(wanted, names={**wanted.names, "model": MODEL, "conversation": CONVERSATION})
        if isinstance(source, Stream):
            yield from of_stream(source, wanted, self.columns)
            return
        filled, about_empty = _without_empty_files(source)
        size = sum(path.stat().st_size for path in source if path.is_file())
        with progress.bar(f"Reading {self.schema.what}", size, "B") as bar:
            for path in filled:
                for table in chunks(path, wanted, self.columns, self.options.get("sheet"), bar.update):
                    yield replace(table, findings=[*table.findings, *about_empty])

    def cells(self, table: Table) -> RecordCells:
        return RecordCells(table, self.schema, self.columns, self.options.get("decimal"))


def _without_empty_files(paths: list[Path]) -> tuple[list[Path], list[Finding]]:
    """A partition with no records is often a file of no bytes. If there is nothing else, reading it says so."""
    empty = {path for path in paths if path.is_file() and not path.stat().st_size}
    if len(empty) in (0, len(paths)):
        return paths, []
    names = checks.listing(sorted(path.name for path in empty), most=5)
    text = f"Some files are empty, and were passed over: {names}. If they should hold records, export them again."
    return [path for path in paths if path not in empty], [Finding("files_not_read", text)]


def open_records(source: Any) -> tuple[Source, str]:
    """A DataFrame, an Arrow stream, files or dictionaries; and what a message calls those that are in memory."""
    if is_stream(source):
        return open.opened(source), open.LABEL
    opened = open.open_source(source)
    if isinstance(opened, pd.DataFrame):
        return opened, "the DataFrame"
    if isinstance(opened, list):
        paths = [file.path for file in opened]
        refuse_same_file(paths, or_copy=False)
        return paths, ""
    if opened is not None and not isinstance(source, dict):
        return pd.DataFrame(opened.records), "the list"
    if isinstance(source, Iterable):
        raise ConfigurationError("A list must hold only records of one kind, or only paths.")
    raise ConfigurationError(
        f"Give records, a DataFrame, an Arrow stream or a path, not {type(source).__name__}."
    )


def not_read_as(ours: str, headings: list[str]) -> Finding:
    text = f"No column was read as {ours!r}, though {checks.listing(headings)} could be it."
    cure = f'If so, say which with columns={{"{ours}": "NAME"}} or --column {ours}=NAME.'
    return with_cure("columns_not_read", text, cure)


def counted_twice(run: str, first: str, second: str) -> ConfigurationError:
    return ConfigurationError(
        f"A run is counted twice: {first} and {second} both have the run_id {checks.listing([run])}. Remove one."
    )


RANGES = 16  # of hashes, searched one at a time, so that the search needs little more memory than they do
NO_HASHES: Ints = np.empty(0, np.uint64)

_NO_OUTSIDE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
}
_local = threading.local()

Sighting = tuple[str, str]  # a run's ID, and where it stands


def hashes_of(ids: pa.Array | pa.ChunkedArray) -> Ints:
    """DuckDB sees only a checked column in memory, under a fixed query: no path or name becomes SQL."""
    if not hasattr(_local, "engine"):
        import duckdb

        _local.engine = duckdb.connect(config=_NO_OUTSIDE)
    query = _local.engine.from_arrow(pa.table({"id": ids})).project("hash(id) AS h")
    hashes: Ints = pa.table(query)["h"].to_numpy()
    return hashes


def hash_ranges(hashes: Ints) -> list[Ints]:
    edges = np.arange(RANGES, dtype=np.uint64) * np.uint64(2**64 // RANGES)
    return np.split(hashes, np.searchsorted(hashes, edges[1:]))


def repeats_repeated(pieces: Sequence[Ints]) -> Ints:
    """The hashes that stand more than once in these pieces of one range."""
    merged = np.concatenate([NO_HASHES, *pieces])
    merged.sort()
    return np.unique(merged[1:][merged[1:] == merged[:-1]])


def sightings(cells: RecordCells, suspects: Ints) -> Iterator[Sighting]:
    """The first two places of each run in a chunk whose hash is among the `suspects`."""
    if "run_id" not in cells:
        return
    ids = cells.text("run_id")
    rows = np.flatnonzero(np.isin(hashes_of(ids), suspects, kind="sort"))  # NumPy 2.0's table overflows
    runs = pd.Series(ids.take(rows).to_pylist(), rows, dtype=object)
    for row, run in runs.groupby(runs).head(2).items():
        yield run, cells.table.place(int(cells.rows[row]))  # type: ignore[call-overload]


def refuse_twice(seen: Iterable[Sighting]) -> None:
    """Two IDs may share a hash, so only the IDs themselves prove a run counted twice."""
    first: dict[str, str] = {}
    for run, place in seen:
        if run in first:
            raise counted_twice(run, first[run], place)
        first[run] = place


_RISES = Key("rises")  # rows of a running total that are above the one before
_GLANCE = 50  # rows, which are enough to show of nearly any cost that it falls somewhere


@dataclass
class EvidenceSums:
    sums: GroupSums = field(default_factory=GroupSums)
    keys: dict[str, Key] = field(default_factory=dict)  # by the name of the column that holds each
    costs: CostSizes = field(default_factory=CostSizes)

    @classmethod
    def of(cls, groups: Groups, records: Records, lost_too: Mapping[str, Ints]) -> "EvidenceSums":
        """`lost_too` has any more quantities to sum over the runs that were lost to errors."""
        lost = lost_to_errors(records)
        sums = {key: groups.sum(values) for key, values in to_sum(records, lost)}
        if lost.any():
            sums |= {Key(f"lost_{name}"): groups.sum(each * lost) for name, each in lost_too.items()}
        for rival, steps in records.rivals.items():
            if rival.kind is Kind.STEPS:
                sums[_RISES] = groups.count(steps > 0)
        keys = {f"{key.part} {key.rival.column if key.rival else ''}": key for key in sums}
        costs = CostSizes.of(groups, records.cost)
        if not keys:
            return cls(costs=costs)
        return cls(groups.with_sums({name: sums[key] for name, key in keys.items()}), keys, costs)

    def add(self, other: "EvidenceSums") -> None:
        self.sums.add(other.sums)
        self.keys |= other.keys
        self.costs.add(other.costs)

    def by(self, *keys: str) -> dict[tuple[Any, ...], Floats]:
        """Each group's sums, for `between`."""
        found: dict[tuple[Any, ...], Floats] = defaultdict(lambda: np.zeros(len(self.keys)))
        for row in self.sums.rows([*keys, *self.keys]):
            found[row[: len(keys)]] += np.array(row[len(keys) :], float)
        return dict(found)

    def between(self, baseline: Iterable[Floats | None], variant: Iterable[Floats | None]) -> Evidence:
        """From the groups of each arm, as `by` gives them. None is a group with nothing to say."""
        none = np.zeros(len(self.keys))
        arms = [sum((each for each in arm if each is not None), none) for arm in (baseline, variant)]
        return dict(zip(self.keys.values(), np.column_stack(arms), strict=True))


def records_of(cells: RecordCells, *, arm: Ints | Flags, cost: Floats, quality: Floats | None) -> Records:
    # The steps of a running total are taken here, since a chunk may begin in the middle of one.
    rivals = rivals_of(cells, cost=None, quality=quality)
    if "cost" in cells and (steps := _steps(cost, arm)) is not None:
        rivals[Rival(Kind.STEPS, cells.heading("cost"))] = steps
    return Records(cost, quality, rivals)


def only(records: Records, kept: Flags) -> Records:
    return replace(
        records,
        cost=records.cost[kept],
        quality=None if records.quality is None else records.quality[kept],
        rivals={rival: values[kept] for rival, values in records.rivals.items()},
    )


def _steps(cost: Floats, arm: Ints | Flags) -> Floats | None:
    """Of a cost that never falls, over all rows or within an arm. A chunk cannot know what came before it, so its
    first step is taken to be like the others."""
    is_known = ~np.isnan(cost)
    if not is_known.all():  # a blank must not hide it
        known = _steps(cost[is_known], arm[is_known])
        if known is None:
            return None
        steps = np.full(len(cost), np.nan)
        steps[is_known] = known
        return steps
    start, arms = cost[:_GLANCE], arm[:_GLANCE]
    rising = [each for each in np.unique(arm[:_GLANCE]) if _never_falls(start[arms == each])]
    if not rising:
        return None
    if _never_falls(cost):
        series = [np.arange(len(cost))]
    else:
        series = [np.flatnonzero(arm == each) for each in np.flatnonzero(np.bincount(arm))]
    steps = np.full(len(cost), np.nan)
    for rows in series:
        if _never_falls(cost[rows]):
            rises = np.diff(cost[rows])
            steps[rows] = np.r_[rises.mean() if len(rises) else 0, rises]
    return None if np.isnan(steps).all() else steps


def _never_falls(values: Floats) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def challenges_of(own: Sums, evidence: Evidence, names: tuple[str, str]) -> Iterator[Challenge]:
    """Those of records that have a cost."""
    yield from other_costs(own, evidence)
    rises = evidence.get(_RISES, np.zeros(2))
    if ((rises >= FEWEST_RISING) & (rises > own["runs"] / 2)).any():
        yield from running_totals(own, evidence)
    if own["cost"].any():
        yield from free_passes(own, evidence, evidence.get(Key("free_passes"), np.zeros(2)), names)
    yield from challenges_of_outcomes(own, evidence, names)


def challenges_of_outcomes(own: Sums, evidence: Evidence, names: tuple[str, str]) -> Iterator[Challenge]:
    if own["graded"].all():
        yield from other_grades(own, evidence)
    lost = evidence.get(Key("lost_runs"), np.zeros(2))
    if lost.any() and own["cost"].any():
        challenge = readings.errors(readings.less_the_errors(own, evidence), lost, names)
        yield replace(challenge, cure="If an outage caused them, leave its hours out with since and until.")


# Each column's users with the lowest hashes are kept, with all their requests. That sample is the same however the
# records are cut into chunks, and holds no name.


_SAMPLE = 5000  # users of each column
_FEWEST_CHANGES = 7  # of arm that chance would give. To see none of 7 happens once in a thousand times
_MOST_SEEN = 0.1  # of those changes
_FEW_SPLIT = 0.01  # of the held-out runs
_KEYS = ["user", "arm", "cluster"]


@dataclass
class Users:
    """By heading, the hashes of the `_KEYS` and their `rows`."""

    samples: dict[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: RecordCells, is_wanted: Callable[[str], bool], arms: pa.DictionaryArray) -> "Users":
        columns = cells.unread(is_wanted)
        return cls({heading: _sample(cells, plain_array(each), arms) for heading, each in columns.items()})

    def add(self, other: "Users") -> None:
        for heading, sample in other.samples.items():
            both = _counted(pd.concat([self.samples[heading], sample])) if heading in self.samples else sample
            self.samples[heading] = both[both["user"].isin(np.unique(both["user"])[:_SAMPLE])]

    def findings(self, *, has_clusters: bool) -> list[Finding]:
        whole = [
            (sample["user"].nunique(), heading)
            for heading, sample in self.samples.items()
            if _keep_to_one_arm(sample.assign(rows=1) if has_clusters else sample)
        ]
        if not whole:
            return []
        name = min(whole)[1]
        text = (
            f"Requests with the same {name} are in the same arm, and were counted as unrelated, so the "
            "ranges may be far too narrow."
        )
        return [with_cure("clusters_ignored", text, f'Give cluster="{name}" or --cluster {name}.')]

    def about_single_turns(self) -> list[Finding]:
        """The doubt of a holdout whose conversations lie in both arms."""
        split = [heading for heading, sample in self.samples.items() if _are_split(sample)]
        if not split:
            return []
        text = (
            f"Runs with the same {min(split)} are in both arms. A turn that is held out alone misses its "
            "conversation's cache, which can read as a saving."
        )
        cure = (
            f'Ask the policy about whole conversations, and give cluster="{min(split)}". If their runs share no '
            "prompt, accept this."
        )
        return [with_cure("clusters_ignored", text, cure)]


def user_columns(cells: RecordCells, is_wanted: Callable[[str], bool]) -> dict[str, pa.Array]:
    """The unread columns of users, teams and the like, as text."""
    return {heading: as_text(plain_array(each)) for heading, each in cells.unread(is_wanted).items()}


def _sample(cells: RecordCells, column: pa.Array, arms: pa.DictionaryArray) -> pd.DataFrame:
    coded = column.dictionary_encode(null_encoding="encode")
    names = without_point_zero(pc.utf8_trim_whitespace(as_text(coded.dictionary))).fill_null("")
    hashes, index = hashes_of(names), coded.indices.to_numpy()
    is_named = pc.not_equal(names, "").to_numpy(zero_copy_only=False)
    highest = np.unique(hashes[is_named])[:_SAMPLE].max(initial=0)
    rows = np.flatnonzero((is_named & (hashes <= highest))[index])
    arm = hashes_of(arms.dictionary)[arms.indices.to_numpy()[rows]]
    seen = {"user": hashes[index[rows]], "arm": arm, "rows": 1}
    seen["cluster"] = _hashes(cells, "cluster", rows) if "cluster" in cells else 0
    return _counted(pd.DataFrame(seen))


def _hashes(cells: RecordCells, name: str, rows: Ints) -> Ints:
    texts, index = cells.distinct(name)
    return hashes_of(pa.array(texts, pa.large_string()))[index[rows]]


def _counted(seen: pd.DataFrame) -> pd.DataFrame:
    return seen.groupby(_KEYS, as_index=False, sort=False)[["rows"]].sum()


def _by_arm(sample: pd.DataFrame) -> Floats:
    """The rows of each user in each arm."""
    return sample.groupby(["user", "arm"])["rows"].sum().unstack(fill_value=0).to_numpy(float)


def _are_split(sample: pd.DataFrame) -> bool:
    """Whether more than a few of the smaller arm's runs have a conversation in the other arm too."""
    counts = _by_arm(sample)
    if len(counts) < 2 or counts.shape[1] < 2:  # one value for all is a placeholder
        return False
    smaller = counts[:, counts.sum(axis=0).argmin()]
    return bool(smaller[counts.all(axis=1)].sum() > _FEW_SPLIT * smaller.sum())


def _keep_to_one_arm(sample: pd.DataFrame) -> bool:
    """Whether two requests of one user are in different arms far less often than any two requests are."""
    counts = _by_arm(sample)
    rows = counts.sum(axis=1)
    if len(counts) <= counts.shape[1] or rows.sum() < 1.1 * len(counts):
        return False
    seen = (rows - (counts**2).sum(axis=1) / rows).sum()
    by_chance = (rows - 1).sum() * (1 - ((counts.sum(axis=0) / rows.sum()) ** 2).sum())
    return bool(by_chance >= _FEWEST_CHANGES and seen <= _MOST_SEEN * by_chance)


@dataclass
class ModelCosts:
    """Sums by arm, model and quantity."""

    sums: Counter[tuple[str, str, str]] = field(default_factory=Counter)

    @classmethod
    def of(cls, cells: RecordCells, cost: Floats, arms: pa.DictionaryArray) -> "ModelCosts":
        found, column = cls(), next(iter(cells.unread(MODEL.__contains__).values()), None)
        if column is None:
            return found
        models = column.dictionary_encode()
        names = [(name or "").strip() for name in as_text(models.dictionary).to_pylist()]
        codes = models.indices.fill_null(len(names))
        groups = Groups(pa.DictionaryArray.from_arrays(codes, [*names, ""]), arm=arms.indices.to_numpy())
        blanks = groups.count(is_blank := np.isnan(cost))
        total = groups.sum(np.where(is_blank, 0, cost) if blanks.any() else cost)
        for row in groups.table({"blanks": blanks, "known": groups.rows - blanks, "cost": total}).to_pylist():
            for quantity in ("blanks", "known", "cost") if row["name"] else ():
                found.sums[arms.dictionary[row["arm"]].as_py(), row["name"], quantity] += row[quantity]
        return found

    def add(self, other: "ModelCosts") -> None:
        self.sums.update(other.sums)

    def of_blanks(self, arm: str, count: int) -> float:
        """What so many of an arm's blanks cost at their models' means: infinite where a model has none."""
        if not count:
            return 0.0
        own: Counter[tuple[str, str]] = Counter()
        for (name, model, quantity), value in self.sums.items():
            if name in (arm, ""):  # a call may leave its arm to the request's other calls
                own[model, quantity] += value
        blanks = {model: value for (model, quantity), value in own.items() if quantity == "blanks" and value}
        if not all(own[model, "known"] for model in blanks):
            return math.inf
        cost = sum(number * own[model, "cost"] / own[model, "known"] for model, number in blanks.items())
        return cost * count / max(count, sum(blanks.values()))


_THREADS = min(4, os.cpu_count() or 1)
_SUSPECTS_AT_ONCE = 1000
_MERGED_AT_ONCE = 16


@dataclass
class Tally:
    """What is kept of some records. An analysis may add fields, and then extends `add`."""

    sums: GroupSums = field(default_factory=GroupSums)
    evidence: EvidenceSums = field(default_factory=EvidenceSums)  # by the same groups
    models: ModelCosts = field(default_factory=ModelCosts)
    users: Users = field(default_factory=Users)
    currencies: set[str | None] = field(default_factory=set)  # None is for costs that state none
    findings: set[Finding] = field(default_factory=set)
    by_day: DaySums = field(default_factory=DaySums)  # of the records that count
    undated: int = 0  # of those records
    has_time_column: bool = False
    outside_window: int = 0

    def date(self, times: pd.DatetimeIndex | None, records: int, *, has_column: bool) -> None:
        self.has_time_column = has_column
        self.undated = records if times is None else records - len(times.dropna())

    def arrivals(self) -> DaySums:
        """The sums that show on which days records came."""
        return self.by_day

    def span(self, chosen: Window) -> Window:
        """The days that the figures are of. They are unknown if any record has no time."""
        return Window() if self.undated else self.arrivals().span().within(chosen)

    def about_dates(self, noun: str) -> list[Finding]:
        found = []
        if self.outside_window:
            text = f"Left out, as outside the date window: {wording.count(self.outside_window, noun)}."
            found.append(Finding("outside_window", text))
        if self.undated and self.has_time_column:
            text = (
                f"The period is unknown, and the checks over time leave some records out: the time of "
                f"{wording.count(self.undated, noun)} is blank, or not written as 2026-01-31T09:30:00Z."
            )
            found.append(Finding("some_undated", text))
        return found

    def add(self, other: Self) -> None:
        self.sums.add(other.sums)
        self.evidence.add(other.evidence)
        self.models.add(other.models)
        self.users.add(other.users)
        self.currencies |= other.currencies
        self.findings |= other.findings
        self.by_day.add(other.by_day)
        self.undated += other.undated
        self.has_time_column |= other.has_time_column
        self.outside_window += other.outside_window

    def currency(self) -> str:
        return one_currency(list(self.currencies), ConfigurationError) or "$"

    def ordered_findings(self) -> list[Finding]:
        return sorted(self.findings, key=lambda found: found.text)


SomeTally = TypeVar("SomeTally", bound=Tally)


class Counting(Protocol[SomeTally]):
    """What an analysis counts. It is sent to Dask's workers, so it must be picklable."""

    @property
    def reading(self) -> Reading: ...

    def empty(self) -> SomeTally: ...

    def tally(self, cells: RecordCells, so_far: SomeTally) -> tuple[SomeTally, Ints]:
        """A chunk's totals, and the sorted hashes of all its IDs. `so_far` may still be growing."""


def tally_all(source: Any, counting: Counting[SomeTally]) -> SomeTally:
    if hasattr(source, "to_delayed"):
        return _on_cluster(source, counting)
    reading = counting.reading
    opened, label = open_records(source)
    total, hashes = _on_threads(reading.tables(opened, label), counting)
    total.findings.update(passed_over(source))
    with ThreadPoolExecutor(_THREADS) as pool:
        by_range = list(pool.map(repeats_repeated, zip(*map(hash_ranges, hashes), strict=True)))
    for suspects in _batches(by_range):
        refuse_twice(_sightings(reading.tables(opened, label), reading, suspects))
    return total


def _on_threads(tables: Iterator[Table], counting: Counting[SomeTally]) -> tuple[SomeTally, list[Ints]]:
    """Chunks are taken in order, so the first bad row is the one that is named."""
    total, hashes = counting.empty(), []
    waiting: deque[Future[tuple[SomeTally, Ints]]] = deque()

    def take() -> None:
        part, sorted_hashes = waiting.popleft().result()
        total.add(part)
        hashes.append(sorted_hashes)

    with ThreadPoolExecutor(_THREADS) as pool:
        for table in tables:
            waiting.append(pool.submit(copy_context().run, _tally_table, table, counting, total))
            if len(waiting) > _THREADS:
                take()
        while waiting:
            take()
    return total, hashes


def _tally_table(table: Table, counting: Counting[SomeTally], so_far: SomeTally) -> tuple[SomeTally, Ints]:
    return counting.tally(counting.reading.cells(table), so_far)


def _sightings(tables: Iterable[Table], reading: Reading, suspects: Ints) -> list[Sighting]:
    return [seen for table in tables for seen in sightings(reading.cells(table), suspects)]


def _batches(by_range: Iterable[Ints]) -> Iterator[Ints]:
    suspects = np.concatenate([NO_HASHES, *by_range])
    for start in range(0, len(suspects), _SUSPECTS_AT_ONCE):
        yield suspects[start : start + _SUSPECTS_AT_ONCE]


def _on_cluster(frame: Any, counting: Counting[SomeTally]) -> SomeTally:
    """Tasks are pure, so Dask can redo those of a lost worker. Only totals and suspects reach the client."""
    import dask

    partitions = list(enumerate(frame.to_delayed()))
    tally = dask.delayed(_tally_partition, nout=1 + RANGES)
    parts = [tally(each, number, counting) for number, each in partitions]
    totals = [part[0] for part in parts]
    while len(totals) > 1:
        totals = [
            dask.delayed(_merged)(totals[at : at + _MERGED_AT_ONCE], counting)
            for at in range(0, len(totals), _MERGED_AT_ONCE)
        ]
    by_range = [dask.delayed(repeats_repeated)([part[1 + at] for part in parts]) for at in range(RANGES)]
    total, *repeated = dask.compute(totals[0], *by_range)
    search = dask.delayed(_search_partition)
    for suspects in _batches(repeated):
        found = dask.compute(*(search(each, number, counting, suspects) for number, each in partitions))
        refuse_twice(seen for part in found for seen in part)
    return _merged([total], counting)


def _tables(frame: pd.DataFrame, number: int, reading: Reading) -> Iterator[Table]:
    return reading.tables(frame, f"the Dask DataFrame, partition {number}")


def _tally_partition(frame: pd.DataFrame, number: int, counting: Counting[SomeTally]) -> tuple[Any, ...]:
    tables = _tables(frame, number, counting.reading)
    parts = [_tally_table(table, counting, counting.empty()) for table in tables]
    hashes = np.sort(np.concatenate([NO_HASHES, *(hashes for _, hashes in parts)]))
    return _merged([total for total, _ in parts], counting), *hash_ranges(hashes)


def _search_partition(
    frame: pd.DataFrame, number: int, counting: Counting[SomeTally], suspects: Ints
) -> list[Sighting]:
    return _sightings(_tables(frame, number, counting.reading), counting.reading, suspects)


def _merged(parts: list[SomeTally], counting: Counting[SomeTally]) -> SomeTally:
    total = counting.empty()
    for part in parts:
        total.add(part)
    return total
