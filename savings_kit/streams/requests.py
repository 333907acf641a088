"""Records as they were logged, to one row for each request: calls are summed, and outcomes are joined.

A request's calls may lie anywhere in a source. So a row for each request is held in memory, and then tallied as any
table of requests is.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from savings_kit import checks, wording
from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.io import jobs
from savings_kit.io.calls.labelled import LabelledReading, calls_of_a_tool
from savings_kit.io.streamed import Reading, RecordCells
from savings_kit.io.tables import arrow_streams
from savings_kit.schema import Schema
from savings_kit.stats.arrays import Ints
from savings_kit.streams import repeats, units
from savings_kit.streams.engines import Counting, SomeTally, tally_all
from savings_kit.streams.models import ModelCosts
from savings_kit.streams.outcomes import RowsTally, with_outcomes

ReadRows = Callable[[RecordCells], tuple[dict[str, Any], list[Finding]]]  # an analysis's own columns, checked
_CURES = {
    "arm": "All calls of a request must be in one arm. Check that `request` names the right column.",
    "passed": "A grade is of a whole request. If these are of single calls, give the requests' own with `outcomes`.",
}
_OTHER_PURPOSES = [purpose for purpose in jobs.PURPOSES if purpose != jobs.PRODUCTION]


@dataclass
class CallsTally(RowsTally):
    other_purposes: Counter[str] = field(default_factory=Counter)  # calls that served no user

    def add(self, other: Self) -> None:
        super().add(other)
        self.other_purposes += other.other_purposes


@dataclass(frozen=True)
class _CallCounting:
    reading: Reading
    read_rows: ReadRows
    needs_times: bool
    has_outcomes: bool

    def empty(self) -> CallsTally:
        return CallsTally()

    def tally(self, cells: RecordCells, so_far: CallsTally) -> tuple[CallsTally, Ints]:
        result, key = CallsTally(), "request" if "request" in cells else "run_id"
        cells.require([key], " Each request needs an ID, by which its outcome is found." * self.has_outcomes)
        hashes = (
            repeats.hashes_of(cells.text("run_id").drop_null()) if "run_id" in cells else repeats.NO_HASHES
        )
        if "purpose" in cells:
            names, index = cells.distinct("purpose")
            purposes = np.array([name.lower() for name in names], object)[index]
            is_other = np.isin(purposes, _OTHER_PURPOSES)
            result.other_purposes.update(purposes[is_other])
            cells.keep_rows(~is_other)
        if not len(cells):
            return result, np.sort(hashes)
        if self.has_outcomes and "passed" in cells:
            text = f"{cells.heading('passed')!r} was not read, since the grades come from the outcomes."
            result.findings.add(Finding("columns_not_read", text))
        rows = {"request": cells.filled_text(key), "rows": np.ones(len(cells), int)}
        if "cluster" in cells:
            rows["cluster"] = cells.text("cluster")
        if "time" in cells or self.needs_times:
            times = cells.times() if self.needs_times else cells.times_if_at_hand()
            kind = pa.timestamp("us", "UTC")
            rows["time"] = (
                pa.nulls(len(cells), kind) if times is None else pa.array(times).cast(kind, safe=False)
            )
        own, found = self.read_rows(cells)
        if self.has_outcomes:
            own.pop("passed", None)
        rows |= {name: pa.array(values, from_pandas=True) for name, values in own.items()}
        if "cost" in own:
            rows[units.KNOWN_COST] = rows["cost"]
            result.models = ModelCosts.of(cells, own["cost"], rows["arm"].fill_null("").dictionary_encode())
        result.parts = [units.summed(pa.table(rows), "request")]
        result.findings.update(found)
        result.currencies = cells.currencies()
        return result, np.sort(hashes)


@dataclass(frozen=True)
class Requests:
    """`table` has the `request`, how many `rows` it had, and the columns of the analysis."""

    table: pa.Table
    findings: frozenset[Finding]
    currencies: frozenset[str | None]
    models: ModelCosts  # of the calls

    def refuse_blank(self, name: str, cure: str) -> None:
        if name in self.table.column_names and self.table[name].null_count:
            blank = self.table["request"].filter(self.table[name].is_null())
            raise InputError(
                f"No row gives {name!r} for {wording.count(len(blank), 'request')}, such as "
                f"{checks.listing([blank[0].as_py()])}. {cure}"
            )

    def tallied(self, frame: pd.DataFrame, counting: Counting[SomeTally]) -> SomeTally:
        """Tally a frame that was made from `table`. What is to be said of the source was found on reading that."""
        tally = tally_all(frame, counting)
        tally.findings, tally.currencies = set(self.findings), set(self.currencies)
        tally.models = self.models
        return tally


def reading_of_sums(kind: Schema, *more: str) -> Reading:
    """For a frame of our own making, whose columns have their exact names."""
    return Reading(
        Schema(kind.what, dict.fromkeys([*kind.names, units.KNOWN_COST, *more], ()), kind.required), {}
    )


def read_requests(
    source: Any, reading: Reading, given: Mapping[str, Any], read_rows: ReadRows, *, needs_times: bool
) -> Requests:
    """`given` has the options `request`, `outcomes` and `cluster`."""
    has_outcomes = given["outcomes"] is not None
    if arrow_streams.is_stream(source):
        source = arrow_streams.opened(source)
    of_calls = _reading_of_calls(reading, given)
    counting = _CallCounting(of_calls, read_rows, needs_times, has_outcomes)
    if given["request"] is not None and (calls := calls_of_a_tool(source, of_calls)) is not None:
        source, counting = calls, replace(counting, reading=of_calls.of_tool())
    read = tally_all(source, counting)
    if not read.parts:
        raise InputError("There are no requests from production in the records. Check the source.")
    heading = of_calls.columns.get("request") or of_calls.columns.get("run_id")
    table = units.agreed(units.summed(read.table(), "request"), "request", heading or "ID", _CURES)
    table, findings = table.sort_by("request"), set(read.findings)
    if given["request"] is not None:
        findings.add(_about_calls(table, str(heading), read.other_purposes))
    if has_outcomes:
        table, about_outcomes = with_outcomes(
            table, given["outcomes"], heading, reading.columns.get("passed")
        )
        findings.update(about_outcomes)
    requests = Requests(table, frozenset(findings), frozenset(read.currencies), read.models)
    for name in ("arm", "cluster"):
        requests.refuse_blank(name, "Fill it in.")
    return requests


def _reading_of_calls(reading: Reading, given: Mapping[str, Any]) -> LabelledReading:
    kind, columns = reading.schema, dict(reading.columns)
    names, required = {**kind.names, "cluster": ()}, kind.required
    columns["cluster"] = columns.get("cluster") if given["cluster"] is None else str(given["cluster"])
    if given["request"] is not None:
        columns["request"] = str(given["request"])
        names |= {
            "request": (),
            "purpose": (),
            "run_id": ("call_id", *names["run_id"]),
            "cost": (*names["cost"], "spend"),
            "time": (*names["time"], "start_time"),
        }
        required = tuple(name for name in required if name != "run_id")
    if given["outcomes"] is not None:
        required = tuple(name for name in required if name != "passed")
        if columns.get("passed"):  # it names the column of the outcomes
            del columns["passed"]
    return LabelledReading(
        replace(kind, names=names, required=required), reading.options | {"columns": columns}
    )


def _about_calls(requests: pa.Table, heading: str, other_purposes: Counter[str]) -> Finding:
    calls = wording.count(int(requests["rows"].to_numpy().sum()), "call")
    text = f"By their {heading}, {calls} were summed into {wording.count(len(requests), 'request')}."
    if "cost" in requests.column_names and (unknown := requests["cost"].null_count):
        text += f" A call with no cost leaves that of its request unknown, as it does in {unknown:,}."
    if other_purposes:
        text += (
            f" Left out, as no part of production: {wording.count(other_purposes.total(), 'call')} for "
            f"{checks.listing(sorted(other_purposes))}."
        )
    return Finding("rows_summed", text)
