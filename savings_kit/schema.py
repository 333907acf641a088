"""The one vocabulary of columns: each role with its type and its names, and the roles of each kind of table."""

import functools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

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


@functools.lru_cache(maxsize=4096)
def _match_key(name: str) -> str:
    return plain_name(name).replace("_", "")


class Role(NamedTuple):
    """What a column is for, in every kind of table that has it.

    Its type says how its cells are read. An "id" and a "label" are text that must give away no prompt, and an "id"
    also loses the ``.0`` that a spreadsheet adds. A "time" may also go by one of the `LIKELY_TIMES`.
    """

    type: Literal["id", "label", "time", "money", "count", "seconds", "other"]
    names: str = ""  # its other names, best first. New ones go last, so that no file that worked ever changes
    likely: str = ""  # names with no rank. One is taken only where no other column could be the same


ROLES = {
    "case": Role(
        "id",
        "task task_id case_id instance_id case_name task_name",
        "prompt_id problem_id question_id example_id sample_id test_id item_id test_case scenario_id",
    ),
    "repeat": Role("id", "run rep epoch"),
    "run_id": Role("id", "job job_id"),
    "job_id": Role("id", "job run_id id name"),
    "call_id": Role("id", "request_id response_id"),
    "request": Role("id", "run_id request_id id job_id"),
    "parent_id": Role("id", "parent_job_id parent_run_id parent"),
    "tenant": Role("id", "tenant_id"),
    "cluster": Role("id"),
    "arm": Role("label", "config condition variant"),
    "model": Role("label", likely="model_used model_name model_id"),
    "currency": Role("label", "currency_x"),  # as a merge renames it
    **dict.fromkeys(["reason", "provider", "price_context", "cost_basis"], Role("label")),
    "started_at": Role("time", "timestamp created_at date"),
    "time": Role("time", "completed_at finished_at started_at created_at timestamp date"),
    "charge_period_start": Role(
        "time",
        "usage_date usage_date_utc period_start start_date start_time start date day month timestamp created_at",
    ),
    "cost": Role("money", "cost_usd total_cost_usd billed_cost billed_cost_usd total_cost"),
    "billed_cost": Role("money", "amount amount_usd amount_eur amount_value cost cost_usd spend total"),
    "total_tokens": Role("count"),
    "input_tokens": Role("count"),
    "output_tokens": Role("count", "completion_tokens"),
    "cache_read_tokens": Role(
        "count", "cache_read_input_tokens input_tokens_cached cached_tokens cached_input_tokens"
    ),
    "cache_write_tokens": Role("count", "cache_creation_tokens cache_creation_input_tokens"),
    "input_tokens_before": Role("count", "input_before"),
    "input_tokens_after": Role("count", "input_after"),
    "input_saved": Role("count", "input_tokens_saved"),
    "runs": Role("count", "test_cases total_tests tasks cases n"),
    "passes": Role("count", "passed successes resolved solved"),
    "seconds": Role("seconds"),
    "passed": Role(
        "other",
        "success correct resolved pass",
        "is_correct is_success is_resolved is_passed solved successful",
    ),
    "caveats": Role("other", "caveats_x"),
    "kind": Role("other", "type trigger source"),
    "conversation_id": Role("other", "chat_id thread_id"),
    "schedule_id": Role("other", "schedule scheduled"),
    "data_subject": Role("other", "data_subject_id subject_id subject"),
    "charge_period_end": Role("other", "period_end end_date end_time end"),
    "charge_category": Role("other", "category type kind description item line_item"),
}
# Each may as well be a duration, a weekday or a flag, so it is taken only if its cells read as times.
LIKELY_TIMES = ("time", "ts", "created", "day")


def role(name: str) -> Role:
    return ROLES.get(name, Role("other"))


@dataclass(frozen=True)
class Schema:
    """A kind of table: its columns, each with its other names."""

    what: str
    names: Mapping[str, tuple[str, ...]]
    required: tuple[str, ...] = ()
    by_words: tuple[str, ...] = ()  # in streamed records, those also known by the words of their names

    @classmethod
    def of(cls, what: str, roles: str, *, required: str = "", by_words: str = "", **own: str) -> "Schema":
        """Make a kind of table from `ROLES`. `own` gives a role's names in this kind, with * for its usual ones."""
        names = {
            ours: tuple(own.get(ours, "*").replace("*", role(ours).names).split()) for ours in roles.split()
        }
        return cls(what, names, tuple(required.split()), tuple(by_words.split()))

    def of_type(self, *types: str) -> list[str]:
        return [ours for ours in self.names if role(ours).type in types]

    def recognised(self, header: Sequence[str], columns: Columns) -> int:
        """Count how many of our columns a row of cells names, as the test for a header."""
        cells = [cell for cell in header if len(cell) < 200]
        keys = set(map(_match_key, cells))
        known = sum(not keys.isdisjoint(self._keys(ours, columns)) for ours in self.names)
        templates = map(name_pattern, filter(PLACEHOLDER.search, filter(None, columns.values())))
        return known + sum(any(map(template.fullmatch, cells)) for template in templates)

    def locate(self, header: Sequence[str], columns: Columns, source: str) -> dict[str, int]:
        """Give the position in `header` of each of our columns that is there."""
        checks.known_names("column", columns, self.names)
        found: dict[str, int] = {}
        for ours in self._named_first(columns):
            theirs = columns.get(ours)
            places = self._places(ours, header, columns, taken=() if theirs else found.values())
            places = [at for at in places if header[at] == theirs] or places
            if len(places) > 1:
                raise InputError(
                    f"{source}: the columns {checks.listing(header[at] for at in places)} could each be "
                    f"{ours!r}. Rename or remove all but one."
                )
            if places:
                found[ours] = places[0]
            elif theirs:
                raise InputError(
                    f"{source}: there is no column {theirs!r} to take as {ours!r}."
                    f"{checks.suggestion(theirs, header)} The columns are {checks.listing(header, most=25)}."
                )
        return {ours: found[ours] for ours in self.names if ours in found}

    def rivals(self, ours: str, header: Sequence[str]) -> list[str]:
        """Give the headings that `locate` could not choose between, such as ``Cost`` and ``cost``."""
        places = self._places(ours, header, {})
        return [header[at] for at in places if len(places) > 1]

    def named_by(self, name: str, columns: Columns) -> str | None:
        """Say which of our columns this is a name for."""
        key = _match_key(name)
        found = [ours for ours in self._named_first(columns) if key in self._keys(ours, columns)]
        found += [ours for ours in self.of_type("time") if key in LIKELY_TIMES and ours not in columns]
        return found[0] if found else None

    def missing(self, names: Sequence[str], header: Sequence[str], source: str) -> InputError:
        return InputError(
            f"{source}: no column for {checks.listing(names)}. The columns are "
            f"{checks.listing(header, most=25)}. If one of them holds it, say which: "
            f'columns={{"{names[0]}": "NAME"}}, or --column {names[0]}=NAME.'
        )

    def _named_first(self, columns: Columns) -> list[str]:
        return sorted(self.names, key=lambda ours: ours not in columns)

    def _keys(self, ours: str, columns: Columns) -> list[str]:
        names = [columns[ours]] if ours in columns else [ours, *self.names[ours]]
        return [_match_key(name) for name in names if name is not None]

    def _places(
        self, ours: str, header: Sequence[str], columns: Columns, taken: Collection[int] = ()
    ) -> list[int]:
        """Give the positions of the headings that have the best of its names."""
        keys = list(map(_match_key, header))
        for key in filter(keys.__contains__, self._keys(ours, columns)):
            if places := [at for at, seen in enumerate(keys) if seen == key and at not in taken]:
                return places
        return []


_TOKENS = " ".join(TOKEN_COLUMNS)
RUNS = Schema.of(
    "runs",
    f"case arm repeat passed score cost {_TOKENS} total_tokens seconds status reason run_id model started_at "
    f"cost_basis currency caveats {CASE_ORDER}",
    required="case arm passed cost",
)
EXCLUSIONS = Schema.of("excluded runs", "case arm repeat run_id reason", reason="why error note kind")
TOTALS = Schema.of(
    "totals",
    "arm runs passes cost currency total_tokens",
    required="arm runs passes cost",
    arm="* model version name",
    cost="total_cost total_cost_usd cost_usd spend",
    total_tokens="tokens",
)
JOBS = Schema.of(
    "jobs",
    "job_id cost passed status time parent_id kind conversation_id schedule_id data_subject input currency",
    status="state",
    input="inputs prompt",
)
CALLS = Schema.of(
    "calls",
    f"call_id run_id case arm repeat purpose model provider started_at status {_TOKENS} {' '.join(UNITS)} "
    "total_tokens service_tier price_context is_sum cost cost_basis currency caveats",
    run_id="* session_id",
    started_at="start_time *",
    input_tokens="prompt_tokens",
    cost="* spend",
)
PRICES = Schema.of(
    "prices",
    "model input output cache_read cache_write cache_write_1h time",
    required="input output",
    model="arm",
    **{kind: f"{kind}_price {kind}_mtok {kind}_tokens" for kind in (*TOKEN_KINDS, "cache_write_1h")},
)
USAGE = Schema.of(
    "usage",
    "run_id tenant arm input_tokens_before input_tokens_after output_tokens input_saved cost passed "
    "cache_read_tokens cache_write_tokens time currency caveats",
    required="run_id tenant arm input_tokens_before input_tokens_after output_tokens",
    by_words="cost passed cache_read_tokens cache_write_tokens",
    run_id="id run request_id job_id",
    arm="",
    passed="* succeeded",
)
TRAFFIC = Schema.of(
    "requests",
    "run_id arm cost passed time currency caveats cluster",
    required="arm cost passed",
    by_words="cost passed",
    run_id="request_id id job_id",
    arm="* treatment",
    passed="* succeeded",
)
OUTCOMES = Schema.of(
    "outcomes",
    "request passed caveats",
    required="request passed",
    by_words="passed",
    passed="* succeeded outcome",
)
INVOICE = Schema.of(
    "invoice",
    "billed_cost charge_period_start charge_period_end model charge_category charge_class service_category "
    "billing_currency currency",
    model="x_model model_name model_id",
)
# cmp.<comparison>.<b|v>.<case>.<hash>.<n>, where only the case may hold dots
JOB_NAME = r"(?s)^cmp\.(?P<comparison>[^.]+)\.(?P<arm>[bv])\.(?P<case>.+)\.[^.]+\.(?P<repeat>\d+)$"

ABOUT_TRAFFIC = (
    "If the versions got different requests, as in an A/B test, use compare_traffic, or the command "
    "savings-kit traffic."
)
MAX_RUN_TOKENS = 2_000_000_000  # so that a count's square is a 64-bit integer, and totals are exact
MAX_AMOUNT = 10**12  # of money, in one cell; far above any bill, and far below where sums overflow
