"""Cases from a table of an agent's recent jobs."""

import json
from typing import Any

import numpy as np
import pandas as pd

from savings_kit import checks, extras, schema, wording
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.io import files, jobs
from savings_kit.io.tables.cells import Cells
from savings_kit.io.tables.content import open_table
from savings_kit.io.tables.times import Moment, moment, read_times
from savings_kit.runner.arms import Cases, Unreplayable

DAYS = 7


def recent_cases(
    source: files.PathLike | pd.DataFrame,
    *,
    max_cases: int = 10,
    input_type: Any = str,
    as_of: Moment | None = None,
    columns: schema.Columns | None = None,
) -> dict[str, Any]:
    """Take the inputs of an agent's newest jobs as cases, from those that completed in the last seven days.

    Child jobs, chat turns, scheduled jobs and jobs for a data subject are never taken, as far as the table's
    columns show them. No answer is graded: with `agent_arms`, a run passes if it completes with valid output.

    Args:
        source: A table of jobs, as a path or a DataFrame. It needs the columns `job_id`, `input` and `status`,
            and a time such as `completed_at`.
        max_cases: The most jobs with a valid input to take, from the newest back.
        input_type: The type of the agent's input, such as a pydantic model. A job whose input is not valid for it
            is still listed among the cases, but its runs are skipped.
        as_of: The date or time at which the seven days end. Without it, they end now.
        columns: Which column holds what, as a mapping from our name to the table's.

    Returns:
        Each job's input by its ID, newest first, to pass as the `cases` of `run_comparison`.

    Raises:
        InputError: The table cannot be read or lacks a column, a job's ID is blank or repeated, or no job qualifies.
        ConfigurationError: The extra `agents` is not installed, or an argument is not valid.

    Examples:
        >>> import savings_kit as sk
        >>> import pandas as pd
        >>> jobs = pd.DataFrame(
        ...     {
        ...         "job_id": ["job-1", "job-2"],
        ...         "input": ["Where is my refund?", "I cannot log in."],
        ...         "status": ["completed", "failed"],
        ...         "completed_at": ["2025-03-01", "2025-03-02"],
        ...     }
        ... )
        >>> dict(sk.recent_cases(jobs, as_of="2025-03-03"))
        {'job-1': 'Where is my refund?'}
    """
    extras.require("agents", "pydantic")
    most = checks.whole("max_cases", max_cases)
    cells = Cells(open_table(source, schema.JOBS, columns or {}), schema.JOBS, columns or {})
    jobs.require(cells, "job_id", "input", "status", "time")
    kinds = jobs.texts(cells, "kind")

    def marked(column: str, kind: str) -> Any:
        return ((jobs.texts(cells, column) != "") | kinds.str.contains(kind)).to_numpy(bool)

    others = {
        "not completed": jobs.outcomes(cells) != 1,
        "chat turns": marked("conversation_id", "chat|conversation"),
        "scheduled": marked("schedule_id", "schedul|cron"),
        "for a data subject": marked("data_subject", "subject"),
    }
    kept, left_out = jobs.recent(cells, moment("as_of", as_of), DAYS, others)
    names, times = cells.text("job_id").to_pylist(), read_times(cells, "time")
    cells.refuse("job_id", kept & pd.isna(np.array(names, object)), "names no job. Fill it in.")
    cells.refuse(
        "job_id", kept & pd.Series(names).where(kept).duplicated().to_numpy(), "is there twice. Remove one."
    )

    newest = sorted(np.flatnonzero(kept).tolist(), key=lambda row: (times[row], names[row]), reverse=True)
    cases: dict[str, Any] = {}
    inputs, valid = cells.as_given("input"), 0
    for row in newest:
        if valid == most:
            left_out["older than those taken"] = len(newest) - len(cases)
            break
        cases[names[row]] = _validated(inputs[row], input_type)
        valid += not isinstance(cases[names[row]], Unreplayable)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
    if not cases:
        raise InputError(f"{cells.table.source}: no job can be replayed ({reasons or 'it has none'}).")
    findings = list(cells.table.findings)
    if left_out:
        findings.append(
            Finding("jobs_left_out", f"Left out of {wording.count(len(cells), 'job')}: {reasons}.")
        )
    return Cases(cases, findings)


def _validated(value: Any, input_type: Any) -> Any:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    if value is None or value == "":
        return Unreplayable("the job has no input")
    try:
        adapter = TypeAdapter(input_type)
    except PydanticUserError:
        raise ConfigurationError(
            f"input_type must be a type that pydantic can check, such as a model or a dataclass, not {input_type!r}."
        ) from None
    try:
        if input_type is str:
            return adapter.validate_python(value)
        return adapter.validate_json(value if isinstance(value, str) else json.dumps(value, default=str))
    except ValidationError as error:
        kind = getattr(input_type, "__name__", input_type)
        return Unreplayable(f"the input is not a valid {kind} ({error.errors()[0]['type']})")
