"""promptfoo results, as JSON or JSON Lines. Each provider and prompt is an arm."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from savings_kit.errors import InputError
from savings_kit.options import ReadOptions
from savings_kit.prices import spend
from savings_kit.runs.table import SourceRuns
from savings_kit.runs.tools.batch import Batch

TOOL = "promptfoo"

_DETAILS = (
    "reasoning",
    "acceptedPrediction",
    "rejectedPrediction",
    "cacheReadInputTokens",
    "cacheCreationInputTokens",
)
_KNOWN_USAGE = (
    "prompt",
    "completion",
    "total",
    "cached",
    "numRequests",
    "assertions",
    *(f"completionDetails.{name}" for name in _DETAILS),
)
_ERROR = 2  # of failureReason; 1 is a failed assertion


def recognises(document: Any) -> bool:
    if isinstance(document, dict) and isinstance(results := document.get("results"), dict):
        return isinstance(results.get("results"), list) and ("evalId" in document or "version" in results)
    return isinstance(document, dict) and {"promptIdx", "testIdx", "provider"} <= document.keys()


def refuse_csv(head: str, source: str) -> None:
    line = head[:100_000].partition("\n")[0]
    if "Grader Reason" in line and "Named Scores" in line:
        raise InputError(
            f"{source}: promptfoo's CSV holds no costs or tokens. Export JSON instead: "
            "promptfoo eval --no-cache -o results.json"
        )


def read_json(documents: list[Any], source: str, options: ReadOptions) -> SourceRuns:
    batch = Batch(source, options)
    rows, started_at = _rows(documents, source)
    names = list(dict.fromkeys(name for row in rows for name in row.get("namedScores") or {}))
    scorer = batch.scorer and batch.choose_scorer(names)
    arms = _arms(rows)
    several = len(set(arms)) > 1
    for row, case, arm in zip(rows, _cases(rows), arms, strict=True):
        status, used = _status_and_spend(row, batch)
        batch.add(
            case,
            used,
            passed=_passed(row, scorer, batch),
            status=status,
            model=row["provider"].get("id"),
            started_at=started_at,
            arm=arm if several else None,
        )
    return batch.loaded()


def _rows(documents: list[Any], source: str) -> tuple[list[Any], Any]:
    """The results in the order of the tests, and the eval's time, which JSON Lines do not have."""
    wholes = [document["results"] for document in documents if "results" in document]
    if len(wholes) > 1:
        raise InputError(f"{source}: it holds {len(wholes)} promptfoo evals. Give each its own file.")
    rows, started_at = documents, None
    if wholes:
        rows, started_at = wholes[0]["results"], wholes[0].get("timestamp")
    return sorted(rows, key=lambda row: row.get("testIdx", 0)), started_at


def _status_and_spend(row: Any, batch: Batch) -> tuple[str, spend.Spend]:
    reply = row.get("response") or {}
    used, unnamed = _added_up(reply)
    batch.unknown_usage.update(spend.unknown_fields(reply.get("tokenUsage"), _KNOWN_USAGE), unnamed)
    if reply.get("cached"):
        batch.count(
            "replayed_from_cache",
            "came from promptfoo's cache. Such runs count for neither arm: run it with --no-cache.",
        )
        return "cached", spend.NOTHING
    if used.cost is None:
        batch.count(
            "cost_not_recorded",
            "had no cost recorded (an error, or a model with no price), so it is unknown.",
        )
    return "error" if _is_error(row) else "ok", used


def _is_error(row: Any) -> bool:
    if "failureReason" in row:
        return bool(row["failureReason"] == _ERROR)
    return bool(row.get("error") and not row.get("gradingResult"))


def _passed(row: Any, scorer: str | None, batch: Batch) -> Any:
    if scorer:
        return batch.passes((row.get("namedScores") or {}).get(scorer))
    return batch.passes(row.get("score")) if batch.by_score else row["success"]


def _added_up(reply: Any) -> tuple[spend.Spend, tuple[str, ...]]:
    """The row's own `cost` is 0 where the cost is unknown, so only the reply's is used."""
    usage = reply.get("tokenUsage") or {}
    details = usage.get("completionDetails")
    inputs, output, cost = (
        spend.count(usage, "prompt"),
        spend.count(usage, "completion"),
        spend.amount(reply, "cost"),
    )
    read, write = (spend.count(details, f"cache{kind}InputTokens") for kind in ("Read", "Creation"))
    # Google's providers put the prompt cache in `cached`, and leave thoughts out of the completion.
    counted = spend.Spend(inputs, output, read or spend.count(usage, "cached"), write, cost)
    return spend.adding_up(counted, spend.count(usage, "total"), spend.count(details, "reasoning"))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _cases(rows: Sequence[Any]) -> list[str]:
    """A test's description, or else a hash of its variables, which are part of the prompt. Repeats share both."""
    named = []
    for row in rows:
        test = row.get("testCase") or {}
        variables = test.get("vars") or row.get("vars") or {}
        variables = {name: value for name, value in variables.items() if not name.startswith("__")}
        name = test.get("description") or row.get("description") or f"test-{_digest(variables)}"
        named.append((str(name), _digest([variables, test.get("assert")])))
    tests = Counter(name for name, _ in set(named))
    return [name if tests[name] == 1 else f"{name} ({digest})" for name, digest in named]


def _arms(rows: Sequence[Any]) -> list[str]:
    """The provider's label; with the column's number where that is not enough. A prompt's label is often its text."""
    named = []
    for row in rows:
        provider = row["provider"]
        column = row["promptIdx"] if "promptIdx" in row else _digest(row["prompt"]["label"])
        named.append((str(provider.get("label") or provider["id"]), column))
    columns = Counter(name for name, _ in set(named))
    return [name if columns[name] == 1 else f"{name} #{column}" for name, column in named]
