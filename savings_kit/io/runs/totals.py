"""A table of totals: one row an arm, with its runs, its passes and what they cost together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io.tables.cells import Cells, blanks
from savings_kit.io.tables.content import open_table
from savings_kit.io.tables.money import read_amounts
from savings_kit.io.tables.table import Table


def open_totals(source: Any, columns: schema.Columns, sheet: str | None) -> Table:
    if isinstance(source, list | tuple) and source and not isinstance(source[0], Mapping):
        if len(source) > 1:
            raise ConfigurationError("Give the totals in one table, with a row for each version.")
        source = source[0]
    checks.known_names("column", columns, schema.TOTALS.names)
    return open_table(source, schema.TOTALS, columns, sheet)


def read_totals(source: Any, options: Mapping[str, Any]) -> tuple[pd.DataFrame, str, list[Finding]]:
    """The totals, their currency, and what reading them found. Unknown passes or costs are NaN."""
    columns = options["columns"] or {}
    table = open_totals(source, columns, options["sheet"])
    cells = Cells(table, schema.TOTALS, columns, options["decimal"])
    excused = {"passes": options["ungraded"], "cost": "total_tokens" in cells}
    if missing := [name for name in schema.TOTALS.required if name not in cells and not excused.get(name)]:
        or_ungraded = (
            " If nothing was graded, give ungraded=True or --ungraded." if "passes" in missing else ""
        )
        raise InputError(
            f"{table.source}: no column for {checks.listing(missing)}. The columns are "
            f"{checks.listing(table.header, most=30)}. Name it, as with --column {missing[0]}=NAME.{or_ungraded}"
        )
    if not len(cells):
        raise InputError(f"{table.source}: it has a header and no totals. Export it again.")
    arms, runs, unknown = cells.text("arm"), cells.counts("runs"), np.full(len(cells), np.nan)
    passes = unknown if options["ungraded"] else cells.counts("passes")
    cells.refuse("arm", blanks(arms), "names no version. Fill it in, or remove the row.")
    cells.refuse("runs", ~(runs > 0), "is not a number of runs. Give how many there were.")
    if not options["ungraded"]:
        cells.refuse("passes", np.greater(passes, runs), "is more than the runs. Correct one of them.")
    cost = read_amounts(cells, "cost") if "cost" in cells else unknown
    frame = pd.DataFrame({"arm": arms.to_pylist(), "runs": runs, "passes": passes, "cost": cost})
    if "total_tokens" in cells:
        frame["total_tokens"] = cells.values("total_tokens", whole=True)
    return frame, cells.currency or "$", list(table.findings)
