"""The rivals of a table of runs, as further columns of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import schema
from savings_kit.challenges.rivals import Kind, Rival
from savings_kit.io.provenance import Provenance
from savings_kit.io.tables import rival_words, rivals
from savings_kit.io.tables.cells import Cells, as_floats
from savings_kit.io.tables.table import plain_array, to_arrow
from savings_kit.io.tables.unread import Unread
from savings_kit.stats.arrays import Floats

_KIND_OF_ROLE = {"cost": Kind.COST, "passed": Kind.GRADE}


def found_in(
    cells: Cells,
    data: Mapping[str, pa.Array],
    grading: str | None,
    stored: Provenance | None,
    *,
    is_rated: bool,
) -> dict[Rival, Floats]:
    """`data` is what was read. A table that we made gains rivals only by the columns that were added to it."""
    found = rivals.rivals_of(cells, cost=as_floats(data["cost"]), quality=_quality(data, grading))

    def counts(rival: Rival) -> bool:
        if rival.kind is Kind.TURNED and is_rated:
            return False  # the user said which ratings are good
        if stored is None or rival.column in cells.table.header:
            return True
        return rival.kind is not Kind.STEPS and rival.name not in stored.labels

    return {rival: values for rival, values in found.items() if counts(rival)}


def of_scorers(
    runs: pa.Table, grading: str | None, chosen: str | None, others: Sequence[Mapping[str, Any]]
) -> dict[Rival, Floats]:
    """For an eval tool's runs. `others` has, for each of them, the scores that were not read."""
    data = {
        name: plain_array(runs[name]) for name in ("passed", "score", "status") if name in runs.column_names
    }
    if (quality := _quality(data, grading)) is None:
        return {}
    found = (
        {Rival(Kind.TURNED, chosen): 1 - quality} if chosen and rival_words.lower_is_better(chosen) else {}
    )
    for name in dict.fromkeys(name for scores in others for name in scores):
        found |= rivals.as_grade(
            Unread(name, to_arrow([scores.get(name) for scores in others]), "."), quality
        )
    return found


def as_columns(found: Mapping[Rival, Floats]) -> dict[str, pa.Array]:
    return {
        rival.column: pa.array(found[rival], pa.float64(), from_pandas=True)
        for rival in sorted(found, key=lambda rival: rival.column)
    }


def by_their_own_names(columns: schema.Columns, header: Sequence[str]) -> dict[str, str | None]:
    """So that the cure of a doubt, which names the source's column, works on a table that we made too."""
    named = dict(columns)
    for role, kind in _KIND_OF_ROLE.items():
        if (name := named.get(role)) and name not in header and Rival(kind, name).column in header:
            named[role] = Rival(kind, name).column
    return named


def _quality(data: Mapping[str, pa.Array], grading: str | None) -> Floats | None:
    """Unknown for a run that ended in an error."""
    column = data.get("score" if grading == "score" else "passed")
    if grading == "none" or column is None:
        return None
    errored = pc.equal(data["status"], "error").to_numpy(zero_copy_only=False)
    return np.where(errored, np.nan, as_floats(column))
