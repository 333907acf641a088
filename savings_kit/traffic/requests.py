"""Tally traffic whose rows are calls, or whose grades lie in a second source."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from savings_kit import schema
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding
from savings_kit.io.runs.grades import read_passed
from savings_kit.io.streamed import RecordCells
from savings_kit.io.tables.cells import BLANK
from savings_kit.io.tables.column_words import names_a_group
from savings_kit.io.tables.money import read_amounts
from savings_kit.streams.engines import tally_all
from savings_kit.streams.evidence import records_of
from savings_kit.streams.requests import read_requests, reading_of_sums
from savings_kit.streams.users import user_columns
from savings_kit.traffic.tally import NO_GRADE, TrafficCounting, TrafficTally


def tally_traffic(source: Any, counting: TrafficCounting, given: Mapping[str, Any]) -> TrafficTally:
    has_outcomes = given["outcomes"] is not None
    if given["request"] is None and not has_outcomes:
        return tally_all(source, counting)
    if has_outcomes and not counting.is_graded:
        raise ConfigurationError("Give either outcomes or ungraded.")
    read_rows = partial(_rows, needs_grades=counting.is_graded and not has_outcomes)
    requests = read_requests(source, counting.reading, given, read_rows, needs_times=bool(counting.window))
    if not has_outcomes:
        requests.refuse_blank("passed", f"An unknown outcome is no failure.{NO_GRADE}")
    frame = requests.table.drop_columns(["request", "rows"]).to_pandas()
    of_sums = replace(counting, reading=reading_of_sums(schema.TRAFFIC), allows_unrated=has_outcomes)
    return requests.tallied(frame, of_sums)


def _rows(cells: RecordCells, *, needs_grades: bool) -> tuple[dict[str, Any], list[Finding]]:
    cells.require(["arm", "cost"])
    rows, quality = {"arm": cells.text("arm"), "cost": read_amounts(cells, "cost")}, None
    if needs_grades:
        cells.require(["passed"], NO_GRADE)
        passed = read_passed(cells)
        rows["passed"] = quality = np.where(passed == BLANK, np.nan, passed)
    records = records_of(cells, arm=cells.distinct("arm")[1], cost=rows["cost"], quality=quality)
    rows |= {rival.column: values for rival, values in records.rivals.items()}
    return user_columns(cells, names_a_group) | rows, cells.findings()
