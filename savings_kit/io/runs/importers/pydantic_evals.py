"""pydantic-evals reports, as `EvaluationReportAdapter.dump_json` writes them. A report is one arm."""

import re
from typing import Any

from savings_kit.io.costs import spend
from savings_kit.io.runs.importers.batch import Batch, error_type
from savings_kit.io.runs.table import SourceRuns
from savings_kit.options import ReadOptions

TOOL = "pydantic-evals"


def recognises(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(cases := document.get("cases"), list):
        return False
    return "failures" in document or any(
        isinstance(case, dict) and "assertions" in case for case in cases[:1]
    )


def read_json(documents: list[Any], source: str, options: ReadOptions) -> SourceRuns:
    (report,) = documents
    batch, cases = Batch(source, options), report["cases"]
    assertions, scores, labels = (
        list(dict.fromkeys(name for case in cases for name in case.get(kind) or {}))
        for kind in ("assertions", "scores", "labels")
    )
    scorer = None
    if batch.scorer is not None:
        scorer = batch.choose_scorer(assertions + scores + labels)
    elif batch.by_score or not assertions:
        scorer = batch.choose_scorer(labels if batch.by_rating else scores)
    some_doubled = any(_is_doubled(case.get("metrics") or {}) for case in cases)
    for case in cases:
        used, passed = _spend(case.get("metrics") or {}, some_doubled, batch), _passed(case, scorer, batch)
        crashed: dict[str, Any] = (
            {"status": "error", "reason": "ungraded"}
            if passed is None and case.get("evaluator_failures")
            else {}
        )
        batch.add(
            case.get("source_case_name") or case["name"],
            used,
            passed=passed,
            **crashed,
            **_identity(case),
        )
    for case in report.get("failures") or []:
        batch.count(
            "cost_not_recorded",
            "raised an error, and pydantic-evals drops the spend of those, so it is unknown. Logfire's spans have "
            "it: give them with calls= or --calls.",
        )
        reason = error_type(case.get("error_message"))
        name = case.get("source_case_name") or case["name"]
        batch.add(name, spend.UNKNOWN, passed=None, status="error", reason=reason, **_identity(case))
    return batch.loaded()


def repeat_in(name: object) -> int:
    """The 2 of ``case-1 [2/3]``."""
    found = re.search(r" \[(\d+)/\d+\]$", str(name))
    return int(found[1]) if found else 1


def _identity(case: Any) -> dict[str, Any]:
    span = case.get("span_id") or ""  # all zeros without Logfire
    repeat = repeat_in(case["name"]) if case.get("source_case_name") else 1
    return {"repeat": repeat, "run_id": span if span.strip("0") else None}


def _passed(case: Any, scorer: str | None, batch: Batch) -> Any:
    assertions = case.get("assertions") or {}
    if scorer is not None:
        result = assertions.get(scorer) or (case.get("scores") or {}).get(scorer)
        if batch.by_rating:
            return (result or (case.get("labels") or {}).get(scorer) or {}).get("value")
        return batch.passes(float(result["value"])) if result else None
    if not all(result["value"] for result in assertions.values()):
        return False
    if case.get("evaluator_failures"):
        batch.count("evaluator_failed", "had an evaluator crash, and so no grade.")
        return None
    return True if assertions else None


def _is_doubled(metrics: Any) -> bool:
    """The Anthropic client adds a span of its own inside pydantic-ai's, and both are summed."""
    read = metrics.get("cache_read_tokens")
    return "cache_write.input_tokens" in metrics or bool(
        read and metrics.get("cache_read.input_tokens") == 2 * read
    )


def _spend(metrics: Any, some_doubled: bool, batch: Batch) -> spend.Spend:
    inputs, output = (spend.count(metrics, name) for name in ("input_tokens", "output_tokens"))
    cost = spend.amount(metrics, "cost")
    if inputs is None and cost is None:
        batch.count(
            "cost_not_recorded",
            "had no metrics, so the cost is unknown. Instrument the agent, and set a tracer provider.",
        )
        return spend.UNKNOWN
    read = spend.count(metrics, "cache_read_tokens", "cache_read_input_tokens", "cache_read.input_tokens")
    write = spend.count(
        metrics, "cache_write_tokens", "cache_creation_input_tokens", "cache_creation.input_tokens"
    )
    output = None if inputs is None else output or 0  # a count of 0 is left out
    if some_doubled and inputs is not None and output is not None:
        cure = "Costs are not affected. Set ANTHROPIC_OPEN_TELEMETRY=false to avoid it."
        if _is_doubled(metrics) and not any(n % 2 for n in (inputs, output, metrics.get("requests", 0))):
            inputs, output = inputs // 2, output // 2
            batch.count(
                "tokens_doubled", f"had every token counted by two spans, so the counts are halved. {cure}"
            )
        else:
            inputs = output = None
            batch.count(
                "tokens_doubled",
                f"may have had tokens counted by two spans, so the counts are unknown. {cure}",
            )
    return spend.inclusive(inputs, output, read, write, cost)
