"""A table of an agent's recent jobs: what plans take their cost from, and what comparisons can replay."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.errors import InputError
from savings_kit.io.runs.grades import read_passed
from savings_kit.io.tables import numbers
from savings_kit.io.tables.cells import BLANK, Cells
from savings_kit.io.tables.times import read_times
from savings_kit.stats.arrays import Flags, Ints

PRODUCTION, JUDGE = "production", "judge"
PURPOSES = (PRODUCTION, "comparison", "shadow", "eval", JUDGE)
_UNFINISHED = 2
_OUTCOMES = (
    dict.fromkeys(["completed", "complete", "ok", "done", "success", "succeeded", "passed", "finished"], 1)
    | dict.fromkeys(["failed", "failure", "error", "errored", "timeout", "timed_out"], 0)
    | dict.fromkeys(["running", "queued", "pending", "waiting", "cancelled", "canceled"], _UNFINISHED)
    | dict.fromkeys(["budget", "skipped", "cached"], _UNFINISHED)
)
_PURPOSES = {"comparison": r"cmp\.", "shadow": r"shadow(?:-|$)", "eval": r"eval(?:s|uation)?(?:[-._:]|$)"}


def is_job_name(text: str) -> bool:
    return text.startswith(("cmp.", "shadow-"))


def purposes(*labels: "pd.Series[str]") -> "pd.Series[str]":
    """Whether each job is a comparison's, a shadow's, an eval's or production's, by its name or its kind."""
    found = pd.Series(PRODUCTION, labels[0].index, dtype=object)
    for purpose, start in _PURPOSES.items():
        for label in labels:
            found[
                label.astype(object).fillna("").astype(str).str.match(start, case=False)
                & (found == PRODUCTION)
            ] = purpose
    return found


def texts(cells: Cells, name: str) -> "pd.Series[str]":
    """A column in lower case, with "" for a blank or a no."""
    if name not in cells:
        return pd.Series("", range(len(cells)), dtype=object)
    distinct, index = cells.distinct(name)
    words = [
        "" if (word := numbers.tidy(text)) in {*numbers.UNKNOWN_WORDS, "false", "no"} else word
        for text in distinct
    ]
    return pd.Series(np.array(words, object)[index], dtype=object)


def outcomes(cells: Cells) -> Ints:
    """1 for a job that completed, 0 for one that failed, 2 for one that is unfinished, or `BLANK`."""
    if "status" not in cells:
        return np.full(len(cells), BLANK)
    return cells.words("status", _OUTCOMES, "is not a job's status. Use completed, failed or running.")


def passes(cells: Cells) -> Ints:
    """1 or 0 by the column of passes, or else by the status; `BLANK` where neither tells."""
    status = outcomes(cells)
    return np.where(status == 0, 0, read_passed(cells)) if "passed" in cells else status


def recent(
    cells: Cells, now: pd.Timestamp, days: int, others: Mapping[str, Flags]
) -> tuple[Flags, dict[str, int]]:
    """The finished, top-level production jobs of the last `days`, and how many were left out for each reason."""
    reasons = {
        "comparison, shadow or eval": (
            purposes(texts(cells, "job_id"), texts(cells, "kind")) != PRODUCTION
        ).to_numpy(),
        "not top-level": (texts(cells, "parent_id") != "").to_numpy(),
        "unfinished": outcomes(cells) == _UNFINISHED,
    }
    if "time" in cells:
        times = read_times(cells, "time")
        reasons["undated"] = np.asarray(times.isna())
        reasons[f"outside the last {days} days"] = (times < now - pd.Timedelta(days=days)) | (times > now)
    kept, counts = np.ones(len(cells), bool), {}
    for reason, holds in (reasons | dict(others)).items():
        if count := int((kept & holds).sum()):
            counts[reason] = count
        kept &= ~holds
    return kept, counts


def require(cells: Cells, *names: str) -> None:
    if not len(cells) and not cells.table.header:
        raise InputError(f"{cells.table.source}: there are no jobs in it. Export it again.")
    cells.refuse_totals()
    if missing := [name for name in names if name not in cells]:
        raise schema.JOBS.missing(missing, cells.table.header, cells.table.source)
