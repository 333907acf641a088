"""Join the grades of a second source to the requests, and account for each one that finds no place."""

from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema, wording
from savings_kit.errors import InputError
from savings_kit.findings import Finding
from savings_kit.io.runs.grades import read_passed
from savings_kit.io.streamed import Reading, RecordCells
from savings_kit.io.tables.cells import BLANK
from savings_kit.stats.arrays import Ints
from savings_kit.streams import repeats, units
from savings_kit.streams.engines import Tally, tally_all


@dataclass
class RowsTally(Tally):
    """Rows that are kept until all chunks are read. A column that only some chunks have is blank in the others."""

    parts: list[pa.Table] = field(default_factory=list)

    def add(self, other: Self) -> None:
        super().add(other)
        self.parts += other.parts

    def table(self) -> pa.Table:
        return pa.concat_tables(self.parts, promote_options="permissive")


@dataclass(frozen=True)
class _OutcomeCounting:
    reading: Reading
    heading: str  # of the requests' IDs

    def empty(self) -> RowsTally:
        return RowsTally()

    def tally(self, cells: RecordCells, so_far: RowsTally) -> tuple[RowsTally, Ints]:
        if "request" not in cells:
            raise InputError(
                f"{cells.table.source}: the outcomes need a column {self.heading!r}, which says whose each one is. "
                f"The columns are {checks.listing(cells.table.header, most=25)}."
            )
        cells.require(["passed"])
        passed = read_passed(cells)
        rows = {
            "request": cells.filled_text("request"),
            "passed": pa.array(passed == 1, mask=passed == BLANK),
        }
        return RowsTally(findings=set(cells.findings()), parts=[pa.table(rows)]), repeats.NO_HASHES


def with_outcomes(
    requests: pa.Table, source: Any, heading: str | None, grade: str | None
) -> tuple[pa.Table, list[Finding]]:
    """`heading` and `grade` are the columns of IDs and of grades, where the user named them."""
    read = tally_all(source, _OutcomeCounting(_reading(heading, grade), heading or "request_id"))
    if not sum(map(len, read.parts)):
        raise InputError("There are no outcomes in the source that `outcomes` names. Check it.")
    rows = read.table()
    filled = rows.drop_null()
    cures = {"passed": "Keep one outcome for each request, such as the latest."}
    grades = units.agreed(
        units.summed(filled, "request"), "request", f"{heading or 'ID'} in the outcomes", cures
    )
    passed = grades["passed"].take(pc.index_in(requests["request"], grades["request"].combine_chunks()))
    rated = len(passed) - passed.null_count
    if not rated:
        raise InputError(
            f"None of the {wording.count(len(rows), 'outcome')} grades any of these requests. Both need the same "
            f"{heading or 'IDs'}, spelled alike, and an outcome must not be blank."
        )
    text = f"The outcomes grade {rated:,} of the {wording.count(len(requests), 'request')} that were read."
    if rated < len(requests):
        text += " The pass rate is that of the graded ones, so it holds for the rest only if they are alike."
    left_out = {
        "Left out, as matching no request": len(grades) - rated,
        "Left out, as blank": len(rows) - len(filled),
        "Left out, as repeating a request's grade": len(filled) - len(grades),
    }
    for why, count in left_out.items():
        if count:
            text += f" {why}: {wording.count(count, 'outcome')}."
    return requests.append_column("passed", passed), [Finding("outcomes_joined", text), *read.findings]


def _reading(heading: str | None, grade: str | None) -> Reading:
    ids = ("run_id", *schema.TRAFFIC.names["run_id"])
    if heading:
        ids = tuple(schema.plain_name(name) for name in (heading, heading.rpartition(".")[2], *ids))
    names = {"request": ids, "passed": (*schema.USAGE.names["passed"], "outcome"), "caveats": ()}
    kind = schema.Schema("outcomes", names, required=("request", "passed"), by_words=("passed",))
    return Reading(kind, {"columns": {"passed": grade} if grade else {}})
