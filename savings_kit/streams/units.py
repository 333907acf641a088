"""Sum rows into larger units: calls into requests, and runs into clusters. Sums of parts sum again."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, wording
from savings_kit.challenges.rivals import Kind, rival_in
from savings_kit.errors import InputError
from savings_kit.io.streamed import RecordCells
from savings_kit.io.usage import CACHE_COUNTS, COUNTS
from savings_kit.stats.arrays import Floats

KNOWN_COST = "known_cost"  # the sum of those of a unit's rows that have one
_ADDED = ("rows", "cost", *COUNTS, *CACHE_COUNTS, "graded", "passes")  # unknown, if any part is
_SHARED = ("arm", "tenant", "cluster", "passed")  # all of a unit's rows that state one must agree
_HIGHEST = "highest "


def summed(rows: pa.Table, key: str) -> pa.Table:
    """A row for each value of `key`. Of a label, the lowest is kept, so a unit's time is that of its first row."""
    for name in _SHARED:
        if name in rows.column_names and name != key and _HIGHEST + name not in rows.column_names:
            rows = rows.append_column(_HIGHEST + name, rows[name])
    steps = [(name, *_way_to_sum(name)) for name in rows.column_names if name != key]
    sums = rows.group_by(key, use_threads=False).aggregate(steps)
    return pa.table({key: sums[key], **{name: sums[f"{name}_{way}"] for name, way, _ in steps}})


def cost_of_blanks(cells: RecordCells, cost: Floats) -> Floats:
    """For each unit with no cost, what is known of it. It is 0 for any other, and where the records are no sums."""
    if KNOWN_COST not in cells:
        return np.zeros(len(cost))
    return np.where(np.isnan(cost), np.nan_to_num(cells.values(KNOWN_COST, whole=False)), 0)


def _way_to_sum(name: str) -> tuple[str, pc.ScalarAggregateOptions | None]:
    if name in _ADDED:
        return "sum", pc.ScalarAggregateOptions(skip_nulls=False)
    rival = rival_in(name)
    if name == KNOWN_COST or (rival and rival.is_amount):
        return "sum", None
    is_any = name == "priced" or (rival is not None and rival.kind is Kind.ERROR)
    return "max" if is_any or name.startswith(_HIGHEST) else "min", None


def agreed(sums: pa.Table, key: str, heading: str, cures: dict[str, str]) -> pa.Table:
    """Refuse a unit whose rows disagree on a label. `heading` is the user's name for `key`."""
    for name in _SHARED:
        if _HIGHEST + name not in sums.column_names:
            continue
        split = sums[key].filter(pc.not_equal(sums[name], sums[_HIGHEST + name]))
        if len(split):
            raise InputError(
                f"Rows with the same {heading} disagree on {name!r}, in {len(split):,} of "
                f"{wording.count(len(sums), key)}, such as {checks.listing([pc.min(split).as_py()])}. "
                f"{cures.get(name, f'A {key} can have only one, so correct the records.')}"
            )
        sums = sums.drop_columns(_HIGHEST + name)
    return sums
