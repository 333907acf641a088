"""A coding agent's log as one run: its cost, its tokens and its time. The grade comes from elsewhere."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from savings_kit.findings import Finding
from savings_kit.io.calls import claude_code, records, repeats
from savings_kit.io.calls.rows import Call, FoundCalls
from savings_kit.io.costs import spend
from savings_kit.io.tables.cells import MAX_COUNT
from savings_kit.io.tables.content import Json

REQUESTS = "{requests}"  # the field of a run's record that holds what can be priced


@dataclass
class AgentRun:
    record: dict[str, Any]
    findings: list[Finding]


def is_log(documents: list[Any]) -> bool:
    """A result that the user has given a case or a grade is a row of their own table."""
    items = documents[0] if isinstance(documents[0], list) else documents
    is_theirs = any(
        isinstance(item, dict) and not {"case", "task_id", "arm"}.isdisjoint(item) for item in items[:1]
    )
    return not is_theirs and any(agent.recognises(item) for agent in records.AGENTS for item in items[:200])


def read_run(content: Json) -> AgentRun:
    opened, reading = records.of_json(content), FoundCalls(content.source)
    calls = list(opened.calls(reading))
    reading.unknown.update(name for call in calls for name in call.usage.unknown)
    requests = [
        spend.Request(
            each.model,
            each.usage.spend,
            each.started_at,
            each.provider,
            each.usage.units,
            each.price_context,
            not each.is_sum,
        )
        for each in _counted_once(calls)
    ]
    record = {
        **(spend.total(each.spend for each in requests) if requests else spend.UNKNOWN)._asdict(),
        "model": " + ".join(sorted({each.model for each in requests if each.model and each.spend.tokens}))
        or None,
        "seconds": reading.seconds,
        "status": "error" if reading.failure else "ok",
        "reason": reading.failure,
    }
    findings = [*reading.findings, *spend.unaccounted(reading.unknown, "An agent's log")]
    findings += claude_code.missing_subagents([reading])
    return AgentRun(
        {name: value for name, value in record.items() if value is not None or name == "cost"}
        | {REQUESTS: requests},
        findings,
    )


def _counted_once(calls: list[Call]) -> list[Call]:
    """A log may hold both running totals and their parts."""
    dropped = repeats.counted_elsewhere(
        np.array([str(call.session) for call in calls], object),
        np.array([call.logged for call in calls], int),
        np.array([min(call.usage.spend.tokens, MAX_COUNT) for call in calls], float),  # more is refused later
        np.array([bool(call.model) or call.usage.spend.cost is not None for call in calls], bool),
    )
    return list(itertools.compress(calls, ~dropped))
