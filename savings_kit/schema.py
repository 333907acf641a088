"""The columns of the tables, and the other names that they go by."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from savings_kit import checks
from savings_kit.errors import InputError

TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")
TOKEN_COLUMNS = tuple(f"{kind}_tokens" for kind in TOKEN_KINDS)
# What else a call may be billed for, by genai-prices' names, each with the count that holds it too. A table of calls
# has a column for each that it uses.
UNITS = {
    "cache_write_1h_tokens": "cache_write_tokens",
    **dict.fromkeys(["input_audio_tokens", "input_image_tokens", "input_video_tokens"], "input_tokens"),
    **dict.fromkeys(["cache_audio_read_tokens", "cache_image_read_tokens"], "cache_read_tokens"),
    **{
        f"output_{kind}_tokens": "output_tokens"
        for kind in ("audio", "image", "video", "reasoning", "citation")
    },
    **dict.fromkeys(["web_searches", "storage_searches", "code_executions", "input_text_messages"], None),
    **dict.fromkeys(["audio_seconds", "input_document_pages", "input_characters"], None),
    "input_audio_seconds": "audio_seconds",
    "input_annotated_document_pages": "input_document_pages",
}
ONE_TASK = "the task"  # the case of every run, where the user says that there is no column of cases
TIMEOUT = "timeout"  # the reason of a run that took too long
PAIR_COULD_NOT_RUN = "its pair could not run"  # the reason of a run that we count as skipped
CASE_ORDER = (
    "case_name_order"  # the column with each case's place in the sorted order that it had before renaming
)
STATUSES = ("ok", "error", "budget", "skipped", "cached")
COST_BASES = ("reported", "billed", "computed")

PLACEHOLDER = re.compile(r"\{(arm|case|repeat)\}")
Columns = Mapping[str, str | None]  # ours: theirs. None says that the file has no such column


@functools.lru_cache(maxsize=4096)  # each chunk of a large file asks for the same few
def plain_name(name: str) -> str:
    """One spelling for ``Cost (USD)``, ``costUSD`` and ``cost_usd``."""
    split = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "_", split).strip("_").lower()


def plain_path(path: str) -> str:
    """`plain_name`, for each part of a dotted path."""
    return ".".join(map(plain_name, path.split(".")))


def name_pattern(template: str) -> re.Pattern[str]:
    """For the columns that a name like ``cost_{arm}`` stands for, in any letter case and with any separators."""
    parts: list[str] = []
    for at, piece in enumerate(PLACEHOLDER.split(template)):
        parts += [rf"(?P<{piece}>.+?)"] if at % 2 else map(re.escape, re.findall(r"[^\W_]+", piece))
    return re.compile(r"[\W_]*" + r"[\W_]*".join(parts) + r"[\s)\]]*", re.IGNORECASE)


def placeholder_columns(header: Sequence[str]) -> dict[str, str]:
    """Those that a path, a key or a heading filled. Each is headed by its placeholder, such as ``{arm}``."""
    return {found[1]: found[0] for found in map(PLACEHOLDER.fullmatch, header) if found}


def _match_key(name: str) -> str:
    return plain_name(name).replace("_", "")


@dataclass(frozen=True)
class Schema:
    """A kind of table. Other names are ranked, and new ones go last, so no file that worked ever changes."""

    what: str
    names: Mapping[str, tuple[str, ...]]
    required: tuple[str, ...]
    by_words: tuple[str, ...] = ()  # in streamed records, those also known by the words of their names

    def recognised(self, header: Sequence[str], columns: Columns) -> int:
        """How many of our columns a row of cells names: the test for a header."""
        cells = [cell for cell in header if len(cell) < 200]
        keys = {_match_key(cell) for cell in cells}
        known = sum(any(key in keys for key in self._keys(ours, columns)) for ours in self.names)
        templates = [name_pattern(name) for name in columns.values() if name and PLACEHOLDER.search(name)]
        return known + sum(any(map(template.fullmatch, cells)) for template in templates)

    def locate(self, header: Sequence[str], columns: Columns, source: str) -> dict[str, int]:
        """The position in `header` of each of our columns that is there."""
        checks.known_names("column", columns, self.names)
        keys = [_match_key(cell) for cell in header]
        found: dict[str, int] = {}
        for ours in sorted(self.names, key=lambda name: name not in columns):
            theirs = columns.get(ours)
            for key in self._keys(ours, columns):
                places = [i for i, seen in enumerate(keys) if seen == key]
                places = [i for i in places if header[i] == theirs] or places
                places = [i for i in places if theirs or i not in found.values()]
                if len(places) > 1:
                    raise InputError(
                        f"{source}: the columns {checks.listing(header[i] for i in places)} could each be "
                        f"{ours!r}. Rename or remove all but one."
                    )
                if places:
                    found[ours] = places[0]
                    break
            if theirs and ours not in found:
                raise InputError(
                    f"{source}: there is no column {theirs!r} to take as {ours!r}."
                    f"{checks.suggestion(theirs, header)} The columns are {checks.listing(header, most=25)}."
                )
        return {ours: found[ours] for ours in self.names if ours in found}

    def rivals(self, ours: str, header: Sequence[str]) -> list[str]:
        """The headings that `locate` could not choose between, such as ``Cost`` and ``cost``."""
        for key in self._keys(ours, {}):
            if alike := [name for name in header if _match_key(name) == key]:
                return alike if len(alike) > 1 else []
        return []

    def named_by(self, name: str, columns: Columns) -> str | None:
        """Which of our columns this is a name for."""
        ranked = sorted(self.names, key=lambda ours: ours not in columns)
        return next((ours for ours in ranked if _match_key(name) in self._keys(ours, columns)), None)

    def missing(self, names: Sequence[str], header: Sequence[str], source: str) -> InputError:
        return InputError(
            f"{source}: no column for {checks.listing(names)}. The columns are "
            f"{checks.listing(header, most=25)}. If one of them holds it, say which: "
            f'columns={{"{names[0]}": "NAME"}}, or --column {names[0]}=NAME.'
        )

    def _keys(self, ours: str, columns: Columns) -> list[str]:
        if ours in columns:
            theirs = columns[ours]
            return [] if theirs is None else [_match_key(theirs)]
        return [name.replace("_", "").lower() for name in (ours, *self.names[ours])]


RUNS = Schema(
    "runs",
    {
        "case": ("task", "task_id", "case_id", "instance_id", "case_name", "task_name"),
        "arm": ("config", "condition", "variant"),
        "repeat": ("run", "rep", "epoch"),
        "passed": ("success", "correct", "resolved", "pass"),
        "score": (),
        "cost": ("cost_usd", "total_cost_usd", "billed_cost", "billed_cost_usd", "total_cost"),
        "input_tokens": (),
        "output_tokens": ("completion_tokens",),
        "cache_read_tokens": (
            "cache_read_input_tokens",
            "input_tokens_cached",
            "cached_tokens",
            "cached_input_tokens",
        ),
        "cache_write_tokens": ("cache_creation_tokens", "cache_creation_input_tokens"),
        "total_tokens": (),
        "seconds": (),
        "status": (),
        "reason": (),
        "run_id": ("job", "job_id"),
        "model": (),
        "started_at": ("timestamp", "created_at", "date"),
        "cost_basis": (),
        "currency": ("currency_x",),  # as a merge renames it
        "caveats": ("caveats_x",),
        CASE_ORDER: (),
    },
    required=("case", "arm", "passed", "cost"),
)

# Unlike a schema's own names, these have no rank. One is taken only where no other column could be the same.
LIKELY_NAMES = {
    "case": (
        "prompt_id", "problem_id", "question_id", "example_id", "sample_id", "test_id", "item_id", "test_case",
        "scenario_id",
    ),
    "passed": ("is_correct", "is_success", "is_resolved", "is_passed", "solved", "successful"),
    "model": ("model_used", "model_name", "model_id"),
}  # fmt: skip

# cmp.<comparison>.<b|v>.<case>.<hash>.<n>, where only the case may hold dots
JOB_NAME = r"(?s)^cmp\.(?P<comparison>[^.]+)\.(?P<arm>[bv])\.(?P<case>.+)\.[^.]+\.(?P<repeat>\d+)$"

EXCLUSIONS = Schema(
    "excluded runs",
    {name: RUNS.names[name] for name in ("case", "arm", "repeat", "run_id")}
    | {"reason": ("why", "error", "note", "kind")},
    required=(),
)

_TIME_NAMES = ("completed_at", "finished_at", "started_at", "created_at", "timestamp", "date")

TOTALS = Schema(
    "totals",
    {
        "arm": (*RUNS.names["arm"], "model", "version", "name"),
        "runs": ("test_cases", "total_tests", "tasks", "cases", "n"),
        "passes": ("passed", "successes", "resolved", "solved"),
        "cost": ("total_cost", "total_cost_usd", "cost_usd", "spend"),
        "currency": (),
        "total_tokens": ("tokens",),
    },
    ("arm", "runs", "passes", "cost"),
)

JOBS = Schema(
    "jobs",
    {
        "job_id": ("job", "run_id", "id", "name"),
        "cost": RUNS.names["cost"],
        "passed": RUNS.names["passed"],
        "status": ("state",),
        "time": _TIME_NAMES,
        "parent_id": ("parent_job_id", "parent_run_id", "parent"),
        "kind": ("type", "trigger", "source"),
        "conversation_id": ("chat_id", "thread_id"),
        "schedule_id": ("schedule", "scheduled"),
        "data_subject": ("data_subject_id", "subject_id", "subject"),
        "input": ("inputs", "prompt"),
        "currency": (),
    },
    required=(),
)

CALLS = Schema(
    "calls",
    {
        "call_id": ("request_id", "response_id"),
        "run_id": ("job", "job_id", "session_id"),
        **{name: RUNS.names[name] for name in ("case", "arm", "repeat")},
        "purpose": (),
        "model": (),
        "provider": (),
        "started_at": ("start_time", *RUNS.names["started_at"]),
        "status": (),
        "input_tokens": ("prompt_tokens",),
        **{name: RUNS.names[name] for name in TOKEN_COLUMNS[1:]},
        **dict.fromkeys(UNITS, ()),
        "total_tokens": (),
        "service_tier": (),
        "price_context": (),
        "is_sum": (),
        "cost": (*RUNS.names["cost"], "spend"),
        "cost_basis": (),
        "currency": ("currency_x",),  # as a merge renames it
        "caveats": ("caveats_x",),
    },
    required=(),
)

PRICES = Schema(
    "prices",
    {
        "model": ("arm",),
        **{
            kind: (f"{kind}_price", f"{kind}_mtok", f"{kind}_tokens")
            for kind in (*TOKEN_KINDS, "cache_write_1h")
        },
    },
    required=("input", "output"),
)

USAGE = Schema(
    "usage",
    {
        "run_id": ("id", "run", "request_id", "job_id"),
        "tenant": ("tenant_id",),
        "arm": (),
        "input_tokens_before": ("input_before",),
        "input_tokens_after": ("input_after",),
        "output_tokens": ("completion_tokens",),
        "input_saved": ("input_tokens_saved",),
        "cost": RUNS.names["cost"],
        "passed": (*RUNS.names["passed"], "succeeded"),
        **{name: RUNS.names[name] for name in TOKEN_COLUMNS[2:]},
        "time": _TIME_NAMES,
        "currency": (),
        "caveats": (),
    },
    required=("run_id", "tenant", "arm", "input_tokens_before", "input_tokens_after", "output_tokens"),
    by_words=("cost", "passed", *TOKEN_COLUMNS[2:]),
)

TRAFFIC = Schema(
    "requests",
    {
        "run_id": ("request_id", "id", "job_id"),
        "arm": (*RUNS.names["arm"], "treatment"),
        **{name: USAGE.names[name] for name in ("cost", "passed", "time", "currency", "caveats")},
        "cluster": (),
    },
    required=("arm", "cost", "passed"),
    by_words=("cost", "passed"),
)
ABOUT_TRAFFIC = (
    "If the versions got different requests, as in an A/B test, use compare_traffic, or the command "
    "savings-kit traffic."
)
MAX_RUN_TOKENS = 2_000_000_000  # so that a count's square is a 64-bit integer, and totals are exact
MAX_AMOUNT = 10**12  # of money, in one cell; far above any bill, and far below where sums overflow
