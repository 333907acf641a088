"""Tally usage whose rows are calls, whose grades lie in a second source, or which was held out by the cluster."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import schema, wording
from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.holdout.tally import UsageCounting, UsageTally
from savings_kit.io.streamed import CONVERSATION, RecordCells
from savings_kit.io.tables.table import plain_array
from savings_kit.streams import units
from savings_kit.streams.days import DaySums
from savings_kit.streams.engines import tally_all
from savings_kit.streams.requests import Requests, read_requests, reading_of_sums
from savings_kit.streams.users import user_columns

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
    clusters = units.agreed(units.summed(runs.filter(inside), "cluster"), "cluster", heading, _CURES)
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
    if "cost" in frame and frame[units.KNOWN_COST].notna().any() and frame["cost"].isna().all():
        raise InputError(
            f"Every {key} has a row with no cost, so the cost of none is known. Fill those in, or give prices. To "
            'judge by the tokens alone, give columns={"cost": None} or --column cost=.'
        )
    if "graded" in frame:
        frame["pass_share"] = frame.pop("passes") / frame.pop("graded")
    if "priced" in frame:
        frame["priced"] = frame["priced"].eq(True).astype(int)
    return frame
