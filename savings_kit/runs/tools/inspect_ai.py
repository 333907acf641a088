"""Inspect AI logs, as .eval or .json. A log is one arm."""

import copy
import json
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from savings_kit import wording
from savings_kit.options import ReadOptions
from savings_kit.prices import spend
from savings_kit.prices.spend import Request, Spend
from savings_kit.runs.table import SourceRuns
from savings_kit.runs.tools.batch import Batch
from savings_kit.tables import files
from savings_kit.tables.documents import parse_json
from savings_kit.tables.privacy import safe_reason

MAX_UNPACKED_BYTES = 64 << 30  # of all samples, which are read one at a time

_ZSTANDARD = 93
_HEADERS = ("header.json", "_journal/start.json")  # an eval that never ended has only the second
_SAMPLE = re.compile(r"samples/(.+_epoch_\d+)(?:\.json|/sample\.json|/events/(\d+)\.json)")


def is_log(path: Path) -> bool:
    if not path.is_file() or not zipfile.is_zipfile(path):
        return path.suffix.lower() == ".eval" and path.is_file()
    with Archive(path) as archive:
        return bool(set(_HEADERS) & set(archive.namelist()))


class Archive(zipfile.ZipFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            super().__init__(path)
        except (OSError, zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise files.unreadable(path, error) from None

    def header(self) -> Any:
        return self._document(next(name for name in _HEADERS if name in self.NameToInfo))

    def summaries(self) -> Any:
        return self._document("summaries.json") if "summaries.json" in self.NameToInfo else None

    def samples(self) -> Iterator[dict[str, Any]]:
        """Each sample with its events, whether it is one member or is chunked into many."""
        if sum(member.file_size for member in self.infolist()) > MAX_UNPACKED_BYTES:
            raise files.too_large(self.path, "unpacks to", MAX_UNPACKED_BYTES)
        members: dict[str, dict[int, str]] = defaultdict(dict)
        for found in filter(None, map(_SAMPLE.fullmatch, self.namelist())):
            members[found[1]][int(found[2] or -1)] = found[0]
        for parts in members.values():
            sample = self._document(parts.pop(-1))
            if parts:
                sample["events"] = [
                    event for start in sorted(parts) for event in self._document(parts[start])
                ]
            yield sample

    def _document(self, name: str) -> Any:
        member = self.getinfo(name)
        if member.file_size > files.MAX_UNPACKED_BYTES:
            raise files.too_large(self.path, "has a member that unpacks to", files.MAX_UNPACKED_BYTES)
        try:
            data = self._zstandard(member) if member.compress_type == _ZSTANDARD else self.read(member)
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, pa.ArrowException) as error:
            raise files.unreadable(self.path, zipfile.BadZipFile(error)) from None
        return parse_json(data.decode(), f"{self.path}, member {name}")[0][1]

    def _zstandard(self, member: zipfile.ZipInfo) -> bytes:
        """`zipfile` reads this only from Python 3.14, and then only the first of a large member's frames."""
        packed = copy.copy(member)
        packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
        del packed.CRC  # it is that of the unpacked bytes
        with pa.input_stream(pa.py_buffer(self.read(packed)), compression="zstd") as stream:
            data: bytes = stream.read(member.file_size + 1)
        if len(data) != member.file_size or zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile
        return data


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
    # Where a sample is there twice, the last one stands.
    kept = {(sample["id"], sample["epoch"]): _sample(sample, about) for sample in samples}
    scorer = _choose_scorer(batch, header, kept.values())
    usage_by_model = (header.get("stats") or {}).get("model_usage") or {}
    billed = spend.total(_by_model(usage_by_model).values())
    batch.unknown_usage |= _unknown_in(usage_by_model.values())
    lost = billed.tokens - sum(sample.seen for sample in kept.values())
    are_retries_whole = lost <= 0 and billed.tokens > 0

    for (case, epoch), sample in kept.items():
        _note_the_sample(batch, sample, are_retries_whole=are_retries_whole)
        requests = _known_requests(sample, about, are_retries_whole=are_retries_whole)
        score = sample.scores.get(scorer or "")
        batch.add(
            case,
            _used(sample, requests),
            requests,
            sample.scores,
            repeat=epoch,
            passed=batch.passes(score if batch.by_rating else _number(score)),
            model=_models(requests) or about.get("model"),
            **sample.columns,
        )
    _note_the_whole(batch, header, list(kept.values()), lost)
    is_dated = re.match(r"\d{4}-\d\d-\d\dT", Path(source).name)  # as Inspect names its logs
    return batch.loaded(about.get("model") if is_dated else None)


def _choose_scorer(batch: Batch, header: Any, samples: Iterable[_Sample]) -> str | None:
    names = list(dict.fromkeys(name for sample in samples for name in sample.scores))
    headline = ((header.get("results") or {}).get("headline") or {}).get("scorer")
    first_whole_score = next((name for name in names if "." not in name), None)
    return batch.choose_scorer(names, headline or first_whole_score)


def _known_requests(sample: _Sample, about: Any, *, are_retries_whole: bool) -> list[Request]:
    if sample.retried and not are_retries_whole:
        return []
    return [each._replace(context=_context(about)) for each in sample.requests]


def _used(sample: _Sample, requests: list[Request]) -> Spend:
    if requests or sample.columns["status"] == "cached":
        return spend.total(request.spend for request in requests)
    return spend.UNKNOWN


def _models(requests: list[Request]) -> str:
    return " + ".join(sorted({str(request.model) for request in requests}))


def _note_the_sample(batch: Batch, sample: _Sample, *, are_retries_whole: bool) -> None:
    batch.unknown_usage |= sample.unknown
    if sample.retried and are_retries_whole:
        batch.count("retries_counted", "had earlier attempts, whose spend is counted in.")
    elif sample.retried:
        batch.count(
            "retries_unknown",
            "had earlier attempts that the log does not keep whole, so the cost is unknown.",
        )
    if sample.columns["status"] == "cached":
        batch.count(
            "replayed_from_cache", "had replies from Inspect's cache. Such runs count for neither arm."
        )
    elif sample.columns["status"] == "ok" and sample.columns["reason"]:
        batch.count(
            "limit_reached", "stopped at one of the task's limits. Such runs count as they were scored."
        )


def _note_the_whole(batch: Batch, header: Any, samples: list[_Sample], lost: int) -> None:
    if header.get("status") != "success":
        batch.note(
            "eval_incomplete",
            f"the eval did not finish, and holds {wording.count(len(samples), 'run')}. Those that it cancelled "
            "count for neither arm.",
            "Run it with --no-fail-on-error, so that one error does not end it.",
        )
    if lost > 0:
        batch.note("usage_unaccounted", f"the log's total has {lost:,} tokens that no run accounts for.")
    if (judge := spend.total(each for sample in samples for each in sample.judge)).tokens:
        cost = "" if judge.cost is None else f" ({wording.money(judge.cost, total=True)})"
        batch.note(
            "judge_left_out", f"the judge's {judge.tokens:,} tokens{cost} are not counted as the agent's."
        )


def _sample(sample: Any, about: Any) -> _Sample:
    status, reason = _ending(sample)
    time = sample.get("started_at") or about.get("created")
    kept = _Sample({"status": status, "reason": reason, "started_at": time}, dict(_scores(sample)))

    usage_by_model = sample.get("model_usage") or {}
    totals = _by_model(usage_by_model)
    kept.seen = spend.total(totals.values()).tokens
    agent_events, judge_events = _model_events(sample)
    kept.unknown = _unknown_in([*usage_by_model.values(), *map(_usage_of, agent_events + judge_events)])
    if any(map(_is_replayed, agent_events)):
        kept.columns["status"] = "cached"

    calls = _requests(agent_events, time)
    judged = _requests(judge_events, time) or _graders_total(sample, about)
    kept.judge = [request.spend for request in judged]
    for model, whole in totals.items():
        kept.requests += _agents_requests(model, whole, calls, judged, time)
    for attempt in sample.get("error_retries") or []:
        _add_earlier_attempt(kept, attempt, time)
    return kept


def _ending(sample: Any) -> tuple[str, str | None]:
    """A sample's status, and the reason if it stopped early."""
    if error := sample.get("error"):
        reason = safe_reason(str(error["message"] if isinstance(error, dict) else error)) or "error"
        return "skipped" if reason == "CancelledError" else "error", reason
    if limit := sample.get("limit"):
        return "ok", f"{limit['type'] if isinstance(limit, dict) else limit} limit"
    return "ok", None


def _graders_total(sample: Any, about: Any) -> list[Request]:
    """The judge's spend, for a sample whose events do not show it."""
    grader = (sample.get("role_usage") or {}).get("grader")
    if not grader:
        return []
    model = about["model_roles"]["grader"]["model"]
    return [Request(model, _spend(model, grader))]


def _agents_requests(
    model: str, whole: Spend, calls: list[Request], judged: list[Request], time: Any
) -> list[Request]:
    """One model's total less the judge's part: request by request where those add up to it, or else as one sum."""
    own = whole.less(spend.total(request.spend for request in judged if request.model == model))
    requests = [request for request in calls if request.model == model]
    summed = spend.total(request.spend for request in requests)
    loses_cost = own.cost is not None and summed.cost is None
    if summed[:4] == own[:4] and not loses_cost:
        return requests
    return [Request(model, own, time, is_single=False)] if own.tokens else []


def _add_earlier_attempt(kept: _Sample, attempt: Any, time: Any) -> None:
    """Inspect keeps only an attempt's last call."""
    agent_events, judge_events = _model_events(attempt)
    calls, judged = _requests(agent_events, time), _requests(judge_events, time)
    kept.retried = True
    kept.seen += sum(request.spend.tokens for request in calls + judged)
    kept.requests += calls


def _requests(events: list[Any], time: Any) -> list[Request]:
    return [
        Request(event["model"], _spend(event["model"], _usage_of(event)), time)
        for event in events
        if _usage_of(event) and not _is_replayed(event)
    ]


def _usage_of(event: Any) -> Any:
    return (event.get("output") or {}).get("usage")


def _is_replayed(event: Any) -> bool:
    return bool(event.get("cache") == "read")


def _model_events(attempt: Any) -> tuple[list[Any], list[Any]]:
    """The agent's model calls, and the judge's. Scoring comes last: a span now, and a step in old logs."""
    agent_events, judge_events = [], []
    is_scoring = False
    for event in attempt.get("events") or []:
        is_scoring |= (event["event"], event.get("type")) in (("span_begin", "scorers"), ("step", "scorer"))
        if event["event"] != "model":
            continue
        if is_scoring or event.get("role") == "grader":
            judge_events.append(event)
        else:
            agent_events.append(event)
    return agent_events, judge_events


def _unknown_in(usages: Iterable[Any]) -> set[str]:
    names = set[str]()
    for usage in usages:
        names.update(
            spend.unknown_fields(usage, _KNOWN_USAGE), spend.UNNAMED if _beyond_parts(usage)[1] else ()
        )
    return names


def _beyond_parts(usage: Any) -> tuple[int, int]:
    """Some providers leave billed reasoning out of the output."""
    *parts, whole = (spend.count(usage, name) or 0 for name in _COUNTS)
    return spend.beyond_parts(whole - sum(parts), 0, spend.count(usage, "reasoning_tokens"))


def _context(about: Any) -> str | None:
    """Inspect records what was asked for, and not the tier that served."""
    settings, arguments = about.get("model_generate_config") or {}, about.get("model_args") or {}
    tier = arguments.get("service_tier") or (settings.get("extra_body") or {}).get("service_tier")
    return spend.price_context(service_tier=tier, processing="batch" if settings.get("batch") else None)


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
    output += _beyond_parts(usage)[0]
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
