"""Inspect AI logs, as .eval or .json. A log is one arm."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from savings_kit import wording
from savings_kit.io.costs import spend
from savings_kit.io.costs.spend import Request, Spend
from savings_kit.io.runs.importers.batch import Batch, error_type
from savings_kit.io.runs.importers.inspect_archive import Archive
from savings_kit.io.runs.table import SourceRuns
from savings_kit.options import ReadOptions

TOOL = "Inspect AI"

_WORDS = {"c": 1.0, "i": 0.0, "p": 0.5, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "input_tokens_cache_read",
    "input_tokens_cache_write",
    "total_tokens",
)
_KNOWN_USAGE = (*_COUNTS, "reasoning_tokens", "total_cost")
_CALL_NO_MODEL = {"match", "includes", "pattern", "answer", "exact", "f1", "choice"}  # Inspect's own scorers


def recognises(document: Any) -> bool:
    return (
        isinstance(document, dict) and isinstance(document.get("eval"), dict) and "task" in document["eval"]
    )


def read_json(documents: list[Any], source: str, options: ReadOptions) -> SourceRuns:
    (log,) = documents
    return _read(log, log.get("samples") or [], source, options)


def read_archive(path: Path, options: ReadOptions) -> SourceRuns:
    with Archive(path) as archive, spend.written_by(TOOL, str(path)):
        header, summaries = archive.header(), archive.summaries()
        enough = options.get("prices") is None and _suffice(header, summaries)  # prices go by request
        return _read(header, summaries if enough else archive.samples(), str(path), options)


def _suffice(header: Any, summaries: Any) -> bool:
    """Only a sample's events show a judge that has no role, a retry's spend, or a replay from the cache."""
    if not summaries or any(
        row.get("retries") or not (row.get("model_usage") or row.get("error")) for row in summaries
    ):
        return False
    scorers = {name for row in summaries for name in row.get("scores") or {}}
    settings = json.dumps([header.get("plan"), header["eval"].get("model_generate_config")])
    return scorers <= _CALL_NO_MODEL and not re.search(r'"cache": (?!false|null)', settings)


@dataclass
class _Sample:
    """What is kept of a sample. `requests` are the agent's; `seen` is every token that it accounts for."""

    columns: dict[str, Any]
    scores: dict[str, Any]
    requests: list[Request] = field(default_factory=list)
    judge: list[Spend] = field(default_factory=list)
    seen: int = 0
    retried: bool = False
    unknown: set[str] = field(default_factory=set)


def _read(header: Any, samples: Iterable[Any], source: str, options: ReadOptions) -> SourceRuns:
    batch, about = Batch(source, options), header["eval"]
    kept = {
        (sample["id"], sample["epoch"]): _sample(sample, about) for sample in samples
    }  # the last one stands
    names = list(dict.fromkeys(name for sample in kept.values() for name in sample.scores))
    headline = ((header.get("results") or {}).get("headline") or {}).get("scorer")
    scorer = batch.choose_scorer(names, headline or next((name for name in names if "." not in name), None))
    billed = spend.total(_by_model((header.get("stats") or {}).get("model_usage")).values())
    batch.unknown_usage |= _unknown_in(((header.get("stats") or {}).get("model_usage") or {}).values())
    lost = billed.tokens - sum(sample.seen for sample in kept.values())

    for (case, epoch), sample in kept.items():
        columns, requests = (
            sample.columns,
            [each._replace(context=_context(about)) for each in sample.requests],
        )
        batch.unknown_usage |= sample.unknown
        if sample.retried and (lost > 0 or not billed.tokens):
            requests = []
            batch.count(
                "retries_unknown",
                "had earlier attempts that the log does not keep whole, so the cost is unknown.",
            )
        elif sample.retried:
            batch.count("retries_counted", "had earlier attempts, whose spend is counted in.")
        if columns["status"] == "cached":
            batch.count(
                "replayed_from_cache", "had replies from Inspect's cache. Such runs count for neither arm."
            )
        elif columns["status"] == "ok" and columns["reason"]:
            batch.count(
                "limit_reached", "stopped at one of the task's limits. Such runs count as they were scored."
            )
        used, score = spend.total(request.spend for request in requests), sample.scores.get(scorer or "")
        batch.add(
            case,
            used if requests or columns["status"] == "cached" else spend.UNKNOWN,
            requests,
            repeat=epoch,
            passed=batch.passes(score if batch.by_rating else _number(score)),
            model=" + ".join(sorted({str(request.model) for request in requests})) or about.get("model"),
            **columns,
        )
    _note_the_whole(batch, header, list(kept.values()), lost)
    is_dated = re.match(r"\d{4}-\d\d-\d\dT", Path(source).name)  # as Inspect names its logs
    return batch.loaded(about.get("model") if is_dated else None)


def _note_the_whole(batch: Batch, header: Any, samples: list[_Sample], lost: int) -> None:
    if header.get("status") != "success":
        batch.note(
            "eval_incomplete",
            f"the eval did not finish, and holds {wording.count(len(samples), 'run')}. Those that it cancelled "
            "count for neither arm.",
            "Run it with --no-fail-on-error, so that one error does not end it.",
        )
    if lost > 0:
        batch.note("spend_outside_runs", f"the log's total has {lost:,} tokens that no run accounts for.")
    if (judge := spend.total(each for sample in samples for each in sample.judge)).tokens:
        cost = "" if judge.cost is None else f" ({wording.money(judge.cost, total=True)})"
        batch.note(
            "judge_left_out", f"the judge's {judge.tokens:,} tokens{cost} are not counted as the agent's."
        )


def _sample(sample: Any, about: Any) -> _Sample:
    error, limit = sample.get("error"), sample.get("limit")
    reason = error and error_type(error["message"] if isinstance(error, dict) else error)
    status = "ok" if not error else "skipped" if reason == "CancelledError" else "error"
    if limit and not error:
        reason = f"{limit['type'] if isinstance(limit, dict) else limit} limit"
    time = sample.get("started_at") or about.get("created")
    kept = _Sample({"status": status, "reason": reason, "started_at": time}, dict(_scores(sample)))

    totals = _by_model(sample.get("model_usage"))
    kept.seen = spend.total(totals.values()).tokens
    events = [
        (event.get("output") or {}).get("usage") for event, _ in _model_events(sample.get("events") or [])
    ]
    kept.unknown = _unknown_in([*(sample.get("model_usage") or {}).values(), *events])
    calls, judged = list[Request](), list[Request]()
    for event, is_judge in _model_events(sample.get("events") or []):
        if event.get("cache") == "read":
            kept.columns["status"] = kept.columns["status"] if is_judge else "cached"
        elif usage := (event.get("output") or {}).get("usage"):
            (judged if is_judge else calls).append(
                Request(event["model"], _spend(event["model"], usage), time)
            )
    if not judged and (grader := (sample.get("role_usage") or {}).get("grader")):
        model = about["model_roles"]["grader"]["model"]
        judged = [Request(model, _spend(model, grader))]
    kept.judge = [request.spend for request in judged]
    for model, whole in totals.items():
        own = whole.less(spend.total(request.spend for request in judged if request.model == model))
        each = [request for request in calls if request.model == model]
        if spend.total(request.spend for request in each)[:4] == own[:4] and (
            own.cost is None or all(request.spend.cost is not None for request in each)
        ):
            kept.requests += each
        elif own.tokens:
            kept.requests.append(Request(model, own, time, is_single=False))

    for attempt in sample.get("error_retries") or []:  # Inspect keeps only an attempt's last call
        kept.retried = True
        for event, is_judge in _model_events(attempt.get("events") or []):
            if event.get("cache") != "read" and (usage := (event.get("output") or {}).get("usage")):
                request = Request(event["model"], _spend(event["model"], usage), time)
                kept.seen += request.spend.tokens
                kept.requests += [] if is_judge else [request]
    return kept


def _model_events(events: list[Any]) -> Iterator[tuple[Any, bool]]:
    """Each model call, and whether it is a judge's. Scoring comes last: a span now, and a step in old logs."""
    scoring = False
    for event in events:
        scoring |= (event["event"], event.get("type")) in (("span_begin", "scorers"), ("step", "scorer"))
        if event["event"] == "model":
            yield event, scoring or event.get("role") == "grader"


def _unknown_in(usages: Iterable[Any]) -> set[str]:
    return {name for usage in usages for name in spend.unknown_fields(usage, _KNOWN_USAGE)}


def _context(about: Any) -> str | None:
    """Inspect records what was asked for, and not the tier that served."""
    settings, arguments = about.get("model_generate_config") or {}, about.get("model_args") or {}
    tier = arguments.get("service_tier") or (settings.get("extra_body") or {}).get("service_tier")
    return spend.price_context(service_tier=tier, processing=bool(settings.get("batch")) and "batch")


def _by_model(usages: Any) -> dict[str, Spend]:
    return {model: _spend(model, usage) for model, usage in (usages or {}).items()}


def _spend(model: str, usage: Any) -> Spend:
    inputs, output, read, write, whole = (spend.count(usage, name) or 0 for name in _COUNTS)
    cost = spend.amount(usage, "total_cost")
    # Before 0.3.260 some providers' input held cache counts. The total, which holds each token once, shows it.
    twice = inputs + output + read + write - whole
    held = (
        twice if whole and twice in (read, write, read + write) and not model.startswith("anthropic/") else 0
    )
    if whole and twice < 0:
        output -= twice  # billed reasoning, which some providers leave out of the output
    return Spend(inputs - held if held <= inputs else None, output, read, write, cost)


def _scores(sample: Any) -> Iterator[tuple[str, Any]]:
    for name, score in (sample.get("scores") or {}).items():
        value = score["value"]
        if isinstance(value, dict | list):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}.{key}", item) for key, item in parts)
        else:
            yield name, value


def _number(value: Any) -> float | None:
    """None for what is no score, which leaves the run ungraded."""
    try:
        return float(_WORDS.get(str(value).lower(), value))
    except (TypeError, ValueError):
        return None
