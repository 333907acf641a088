"""What a run costs and how often it passes, from the agent's recent jobs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from savings_kit import schema, wording
from savings_kit.findings import Finding
from savings_kit.io import jobs
from savings_kit.io.tables.cells import BLANK, Cells
from savings_kit.io.tables.content import open_table
from savings_kit.io.tables.money import read_amounts
from savings_kit.io.tables.times import Moment, moment
from savings_kit.stats.arrays import Floats, Ints

DAYS = 30


@dataclass(frozen=True)
class PastRuns:
    """Known costs and known passes of like runs. `what` names them, after their number."""

    what: str
    costs: Floats
    passes: Ints
    currency: str | None
    findings: tuple[Finding, ...] = ()


def recent_jobs(source: object, as_of: Moment | None, options: Mapping[str, Any]) -> PastRuns:
    columns = options.get("columns") or {}
    table = open_table(source, schema.JOBS, columns, options.get("sheet"))
    cells = Cells(table, schema.JOBS, columns, options.get("decimal"))
    jobs.require(cells, "cost")
    costs, passes = read_amounts(cells, "cost"), jobs.passes(cells)
    kept, left_out = jobs.recent(cells, moment("as_of", as_of), DAYS, {})
    if unknown := int(np.isnan(costs[kept]).sum()):
        left_out["of unknown cost"] = unknown
    findings = list(table.findings)
    if left_out:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        findings.append(
            Finding("jobs_left_out", f"Left out of {wording.count(len(cells), 'job')}: {reasons}.")
        )
    if "time" not in cells:
        findings.append(Finding("history_undated", "The jobs have no dates, so all are taken to be recent."))
    what = f"jobs of the last {DAYS} days" if "time" in cells else "jobs"
    return PastRuns(
        what,
        costs[kept & ~np.isnan(costs)],
        passes[kept & (passes != BLANK)],
        cells.currency,
        tuple(findings),
    )
