"""promptfoo results, as JSON or JSON Lines. Each provider and prompt is an arm."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from savings_kit.errors import InputError
from savings_kit.io.costs import spend
from savings_kit.io.runs.importers.batch import Batch
from savings_kit.io.runs.table import SourceRuns
from savings_kit.options import ReadOptions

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
    wholes = [document["results"] for document in documents if "results" in document]
    if len(wholes) > 1:
        raise InputError(f"{source}: it holds {len(wholes)} promptfoo evals. Give each its own file.")
    rows = wholes[0]["results"] if wholes else documents
    rows = sorted(rows, key=lambda row: row.get("testIdx", 0))
    names = list(dict.fromkeys(name for row in rows for name in row.get("namedScores") or {}))
    scorer = batch.scorer and batch.choose_scorer(names)
    arms = _arms(rows)
    several = len(set(arms)) > 1
    for row, case, arm in zip(rows, _cases(rows), arms, strict=True):
        reply = row.get("response") or {}
        failed = (
            row["failureReason"] == _ERROR
            if "failureReason" in row
            else bool(row.get("error") and not row.get("gradingResult"))
        )
        status, used = "error" if failed else "ok", _spend(reply)
        batch.unknown_usage.update(spend.unknown_fields(reply.get("tokenUsage"), _KNOWN_USAGE))
        if reply.get("cached"):
            status, used = "cached", spend.NOTHING
            batch.count(
                "replayed_from_cache",
                "came from promptfoo's cache. Such runs count for neither arm: run it with --no-cache.",
            )
        elif used.cost is None:
            batch.count(
                "cost_not_recorded",
                "had no cost recorded (an error, or a model with no price), so it is unknown.",
            )
        score = (row.get("namedScores") or {}).get(scorer) if scorer else row.get("score")
        batch.add(
            case,
            used,
            passed=batch.passes(score) if scorer or batch.by_score else row["success"],
            status=status,
            model=row["provider"].get("id"),
            started_at=wholes[0].get("timestamp") if wholes else None,
            arm=arm if several else None,
        )
    return batch.loaded()


def _spend(reply: Any) -> spend.Spend:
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
    return spend.adding_up(
        inputs, output, read or spend.count(usage, "cached"), write, spend.count(usage, "total"), cost
    )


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
