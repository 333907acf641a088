"""pydantic-evals reports, as `EvaluationReportAdapter.dump_json` writes them. A report is one arm."""

import re
from dataclasses import replace
from typing import Any

from savings_kit import schema
from savings_kit.calls import spans
from savings_kit.calls.spans import repeat_in
from savings_kit.options import ReadOptions
from savings_kit.prices import spend
from savings_kit.runs.table import SourceRuns
from savings_kit.runs.tools.batch import Batch
from savings_kit.tables.privacy import safe_reason

TOOL = "pydantic-evals"
_DOUBLED = ("requests", "input_tokens", "output_tokens")
_EVIDENT = 8  # different sets of counts, all even
_LIKE_USAGE = re.compile(r"(?i)token|request|search|second|cost|credit|unit|usage")


def recognises(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(cases := document.get("cases"), list):
        return False
    return "failures" in document or any(
        isinstance(case, dict) and "assertions" in case for case in cases[:1]
    )


def read_json(documents: list[Any], source: str, options: ReadOptions) -> SourceRuns:
    (report,) = documents
    every = [case["metrics"] for case in report["cases"] if "input_tokens" in (case.get("metrics") or {})]
    counts = {tuple(metrics.get(name, 0) for name in _DOUBLED) for metrics in every}
    could_be = (
        bool(counts) and not any(n % 2 for each in counts for n in each) and all(each[0] for each in counts)
    )
    if not could_be:
        return _read(report, source, options, all_doubled=False)
    # Without a cache nothing marks it. But counts that differ are not all even by chance, unless they are round.
    is_evident = len(counts) >= _EVIDENT and any(n % 4 for each in counts for n in each[1:])
    halved = _read(report, source, options, all_doubled=True)
    if is_evident or any(map(_is_doubled, every)):
        return halved
    return replace(_read(report, source, options, all_doubled=False), if_doubled=halved)


def alike(sources: list[SourceRuns]) -> list[SourceRuns]:
    """Where one report's tokens were counted twice, so were those of another in which every count is even."""
    if not any(found.code == "tokens_doubled" for each in sources for found in each.provenance.findings):
        return sources
    return [
        each
        if each.if_doubled is None
        else replace(each.if_doubled, data=_with_labels(each.if_doubled, each))
        for each in sources
    ]


def _with_labels(halved: SourceRuns, labelled: SourceRuns) -> Any:
    """The other's table, which may have been given its arm and repeat since, with these counts."""
    halved.provenance.read_with, data = labelled.provenance.read_with, labelled.data
    for name in ("input_tokens", "output_tokens"):
        data = data.set_column(data.column_names.index(name), name, halved.data[name])
    return data


def _read(report: Any, source: str, options: ReadOptions, *, all_doubled: bool) -> SourceRuns:
    batch, cases = Batch(source, options), report["cases"]
    scorer = _choose_scorer(batch, cases)
    some_doubled = all_doubled or any(_is_doubled(case.get("metrics") or {}) for case in cases)
    for case in cases:
        metrics = case.get("metrics") or {}
        used = _spend(metrics, batch, some=some_doubled, every=all_doubled)
        passed = _passed(case, scorer, batch)
        columns = _identity(case)
        if passed is None and case.get("evaluator_failures"):
            columns = {"status": "error", "reason": "ungraded", **columns}
        results = (case.get("scores") or {}) | ({} if scorer is None else case.get("assertions") or {})
        scores = {name: result["value"] for name, result in results.items()}
        batch.add(_name(case), used, _requests(metrics, used), scores, passed=passed, **columns)
    for case in report.get("failures") or []:
        batch.count(
            "cost_not_recorded",
            "raised an error, and pydantic-evals drops the spend of those, so it is unknown. Logfire's spans have "
            "it: give them with calls= or --calls.",
        )
        reason = safe_reason(str(case.get("error_message"))) or "error"
        batch.add(_name(case), spend.UNKNOWN, passed=None, status="error", reason=reason, **_identity(case))
    return batch.loaded()


def _choose_scorer(batch: Batch, cases: list[Any]) -> str | None:
    """None where a case passes by all of its assertions."""
    assertions, scores, labels = (
        list(dict.fromkeys(name for case in cases for name in case.get(kind) or {}))
        for kind in ("assertions", "scores", "labels")
    )
    if batch.scorer is not None:
        return batch.choose_scorer(assertions + scores + labels)
    if batch.by_score or not assertions:
        return batch.choose_scorer(labels if batch.by_rating else scores)
    return None


def _requests(metrics: Any, used: spend.Spend) -> list[spend.Request]:
    """A case needs a request of its own only where it has units that are priced apart from its tokens."""
    by_meaning = {spans.meaning(name) or "": count for name, count in metrics.items()}
    units = {unit: count for unit, count in by_meaning.items() if unit in schema.UNITS}
    if units.keys() - {"output_reasoning_tokens"}:
        return [spend.Request(None, used, units=units, is_single=False)]
    return []


def _name(case: Any) -> Any:
    return case.get("source_case_name") or case["name"]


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


def _spend(metrics: Any, batch: Batch, *, some: bool, every: bool) -> spend.Spend:
    inputs, output = (spend.count(metrics, name) for name in ("input_tokens", "output_tokens"))
    cost = spend.amount(metrics, "cost")
    batch.unknown_usage.update(  # the others are the user's own metrics
        name
        for name in spend.unknown_fields(metrics, ())
        if _LIKE_USAGE.search(name) and spans.meaning(name) is None
    )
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
    if some and inputs is not None and output is not None:
        cure = "Costs are not affected. Set ANTHROPIC_OPEN_TELEMETRY=false to avoid it."
        if (every or _is_doubled(metrics)) and not any(metrics.get(name, 0) % 2 for name in _DOUBLED):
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
