"""What a provider's usage object counts, by the mappings of genai-prices' extractors.

Every field of the object is accounted for: an extractor maps it, or it is another name for what one maps, or it is
known not to be billed, or it is reported as unknown. That is worked out once for each shape, since a log has few.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

from savings_kit import schema
from savings_kit.prices import spend
from savings_kit.prices.spend import Spend

# Extractors to try after the provider's own, since most providers copy one of these shapes.
_COMMON = (
    "openai/chat openai/responses anthropic/default aws/default google/default openai/images openai/realtime "
    "openai/embeddings cohere/default cohere/embeddings cursor/usage-event google/decisions mistral/ocr openai/live"
)
_DETAILS = r"((prompt|input)_?tokens?_details\.)"
_OUTPUT_DETAILS = r"((completion|output)_?tokens?_details\.)"
_OTHER_NAMES = {  # for counts that lie inside the input or the output, where no extractor has them
    "cache_read_tokens": rf"{_DETAILS}?(cached_tokens|cache_read(_input)?(_tokens)?)|prompt_cache_hit_tokens"
    r"|num_cached_tokens|cached_input_tokens",
    "cache_write_tokens": rf"{_DETAILS}?cache_(write|creation)(_input)?(_tokens)?",
    "cache_write_1h_tokens": r"(.*\.)?ephemeral_1_?h_input_tokens",
    "output_reasoning_tokens": rf"{_OUTPUT_DETAILS}?(reasoning|thinking)(_output)?(_tokens)?",
    "input_audio_tokens": rf"{_DETAILS}audio(_tokens)?",
    "input_image_tokens": rf"{_DETAILS}image_tokens",
    "input_video_tokens": rf"{_DETAILS}video_tokens",
    "output_audio_tokens": rf"{_OUTPUT_DETAILS}audio(_tokens)?",
    "output_image_tokens": rf"{_OUTPUT_DETAILS}image_tokens",
    "web_searches": rf"(server_tool_use(_details)?\.|{_DETAILS})web_search_requests",
    "total": r"total_tokens|total_token_count",
    "cost": r"cost|cost\.total_cost|total_cost|estimated_cost",
    "ticks": r"cost_in_usd_ticks",
    "upstream": r"cost_details\.upstream_inference_cost",
}
_NOT_BILLED_APART = re.compile(
    r".*\.(text|accepted_prediction|rejected_prediction)_tokens|(.*\.)?ephemeral_5_?m_input_tokens"
    r"|prompt_cache_miss_tokens|server_tool_use\.web_fetch_requests|(queue|prompt|completion|total)_time"
    r"|cost(_details)?\..*|tokens\.(input|output)_tokens|cache_(read|write)_input_token_count"
)
_MONEY = ("cost", "ticks", "upstream")
_TICK = 1e-10  # of a dollar, as xAI counts
_COUNTED = (*schema.TOKEN_COLUMNS, "total", *_MONEY)


class Usage(NamedTuple):
    spend: Spend
    units: dict[str, float]
    unknown: tuple[str, ...] = ()  # fields that are not zero, and not understood

    def costing(self, cost: float | None) -> "Usage":
        return Usage(self.spend._replace(cost=cost), self.units, self.unknown)


class _Plan(NamedTuple):
    """Positions among the object's values."""

    summed: tuple[tuple[int, str], ...]
    other_names: tuple[tuple[int, str], ...]
    unknown: tuple[tuple[int, str], ...]
    has_output: bool
    reasoning_is_apart: bool
    total_holds_reasoning: bool


def read_usage(usage: dict[str, Any], provider: str | None) -> Usage:
    """`provider` chooses among extractors, where providers count alike fields differently."""
    paths: list[Any] = []
    values: list[Any] = []
    _flatten(usage, paths, values)
    plan = _plan(tuple(paths), provider)
    counts = _counts(plan, paths, values)
    cost = counts.pop("cost", None)
    if ticks := counts.pop("ticks", None):
        cost = ticks * _TICK
    upstream = counts.pop("upstream", None)
    if usage.get("is_byok"):  # the gateway's cost is then only its fee
        cost = (cost or 0) + upstream if upstream else None
    used, unnamed = _take_tokens(counts, plan, usage, cost)
    if not plan.unknown:
        return Usage(used, counts, unnamed)
    unknown = [path for at, path in plan.unknown if spend.is_nonzero_number(values[at])]
    return Usage(used, counts, (*unknown, *unnamed))


def _counts(plan: _Plan, paths: list[Any], values: list[Any]) -> dict[str, Any]:
    """Under our names. Another name for a count is taken only where that count is missing or 0."""
    counts: dict[str, Any] = {}
    for at, name in plan.summed:
        value = values[at]
        if type(value) is not int or value < 0:
            value = _checked(value, paths, at, name)
        counts[name] = counts.get(name, 0) + value
    for at, name in plan.other_names:
        value = values[at]
        if type(value) is not int or value < 0:
            value = _checked(value, paths, at, name)
        if not counts.get(name):
            counts[name] = value
    return counts


def _take_tokens(
    counts: dict[str, Any], plan: _Plan, usage: dict[str, Any], cost: float | None
) -> tuple[Spend, tuple[str, ...]]:
    """Take the four kinds of token and their total out of `counts`, which leaves the other units."""
    inputs = counts.pop("input_tokens", None)
    output = counts.pop("output_tokens", None if plan.has_output else 0)
    read, write = counts.pop("cache_read_tokens", 0), counts.pop("cache_write_tokens", 0)
    whole = counts.pop("total", None)
    if output is None and ("promptTokenCount" in usage or "prompt_token_count" in usage):
        output = 0  # Gemini leaves out a count that is 0
    if plan.reasoning_is_apart and whole and inputs is not None and inputs + output > whole:
        output = whole - inputs  # a gateway has moved it inside already
    if inputs is None and counts and not plan.has_output:
        inputs = 0  # it is billed by another unit, such as pages
    return spend.adding_up(
        (inputs, output, read, write, cost),
        whole,
        counts.get("output_reasoning_tokens"),
        holds_reasoning=plan.total_holds_reasoning,
    )


def _flatten(usage: dict[str, Any], paths: list[Any], values: list[Any]) -> None:
    """Names and values in step. A name that opens an object has None for its value, and a None closes it."""
    for name, value in usage.items():
        kind = type(value)
        if kind is int:
            paths.append(name)
            values.append(value)
        elif kind is dict or kind is list:
            paths.append((name,))
            values.append(None)
            _flatten(value if kind is dict else _by_kind(value), paths, values)
            paths.append(None)
            values.append(None)
        elif value is not None:
            paths.append(name)
            values.append(value)


def _by_kind(items: list[Any]) -> dict[str, Any]:
    """Gemini lists counts by their modality, and Bedrock by how long they are cached."""
    named = {}
    for at, item in enumerate(items):
        kind = str((item.get("modality") or item.get("ttl") or at) if isinstance(item, dict) else at)
        named[kind if kind not in named else f"{kind}_{at}"] = item
    return named


def _dotted(paths: Any) -> Iterator[tuple[int, str]]:
    above: list[str] = []
    for at, name in enumerate(paths):
        if name is None:
            above.pop()
        elif isinstance(name, tuple):
            above.append(str(name[0]))
        else:
            yield at, ".".join([*above, str(name)])


def _checked(value: Any, paths: list[Any], at: int, name: str) -> float:
    is_whole = name not in _MONEY and not name.endswith("seconds")
    number = spend.amount({paths[at]: value}, paths[at], whole=is_whole) or 0
    return int(number) if is_whole else number


@lru_cache(maxsize=4096)
def _plan(paths: tuple[Any, ...], provider: str | None) -> _Plan:
    fields = {path: at for at, path in _dotted(paths)}
    mappings = _best_mappings(fields.keys(), provider)
    summed = [
        (fields[path], name)
        for path, name, _ in mappings
        if path in fields and name in (*_COUNTED, *schema.UNITS)
    ]
    mapped = {path for path, _, _ in mappings}
    others, unknown = [], []
    for path, at in fields.items():
        if path in mapped:
            continue
        if other_name := _other_name(path):
            others.append((at, other_name))
        elif not _NOT_BILLED_APART.fullmatch(schema.plain_path(path)):
            unknown.append((at, path))
    has_output = any(name == "output_tokens" for _, name, _ in mappings)
    return _Plan(
        tuple(summed), tuple(others), tuple(unknown), has_output, provider == "x-ai", provider == "google"
    )


def _best_mappings(fields: Collection[str], provider: str | None) -> list[tuple[str, str, bool]]:
    """Those of the extractor that reads the most of these fields."""
    fitting = [
        (is_own, mappings)
        for is_own, mappings in _extractors(provider)
        if all(path in fields for path, _, is_required in mappings if is_required)
        and any(path in fields for path, _, _ in mappings)
    ]

    def merit(fit: tuple[bool, Any]) -> tuple[int, bool]:
        """A provider's own extractor need not map what has another name, which is read anyway."""
        is_own, mappings = fit
        read = {path for path, _, _ in mappings if path in fields}
        if is_own:
            read |= {path for path in fields if _other_name(path) and "cache" not in path}
        return len(read), is_own

    _, mappings = max(fitting, key=merit, default=(False, _LAST_RESORT))
    return mappings


_LAST_RESORT = [  # for an object that lacks a count which every extractor requires
    *((path, "input_tokens", False) for path in ("input_tokens", "prompt_tokens")),
    *((path, "output_tokens", False) for path in ("output_tokens", "completion_tokens")),
]


def _other_name(path: str) -> str | None:
    return next(
        (name for name, form in _OTHER_NAMES.items() if re.fullmatch(form, schema.plain_path(path))), None
    )


@cache
def _extractors(provider: str | None) -> list[tuple[bool, list[tuple[str, str, bool]]]]:
    """Whether each is the provider's own, and its mappings: a dotted path, the count it adds to, and if it must be
    there."""
    from genai_prices.data_snapshot import get_snapshot

    every = {
        f"{each.id}/{one.api_flavor}": one
        for each in get_snapshot().providers
        for one in each.extractors or ()
    }
    own = [name for name in every if name.startswith(f"{provider}/")]
    found = []
    for name in (name for name in dict.fromkeys([*own, *_COMMON.split()]) if name in every):
        root = [every[name].root] if isinstance(every[name].root, str) else list(every[name].root)
        inside = ["billed_units"] if root[-1] == "billed_units" else []
        # Google's SDK dumps the names in another spelling.
        for spell in (str, schema.plain_name) if name == "google/default" else (str,):
            paths = [_path([*inside, *_steps(each.path)], spell) for each in every[name].mappings]
            mappings = [
                (path, each.dest, each.required)
                for path, each in zip(paths, every[name].mappings, strict=True)
            ]
            found.append((name in own, mappings))
    return found


def _steps(path: Any) -> list[Any]:
    return [path] if isinstance(path, str) else list(path)


def _path(steps: list[Any], spell: Callable[[str], str]) -> str:
    return ".".join(spell(step) if isinstance(step, str) else step.match.equals for step in steps)


@lru_cache(maxsize=1024)
def provider_of(model: str | None, named: str | None) -> str | None:
    """genai-prices' ID of the provider that is named, or else of the model's maker."""
    from genai_prices.data_snapshot import get_snapshot

    for by_model, by_name in ((None, named), (model and model.lower(), None)):
        if by_model or by_name:
            with suppress(LookupError):
                return get_snapshot().find_provider(by_model, by_name, None).id
    return None


_SERVER_TOOLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
}
_GROUNDED_BY_THE_PROMPT = re.compile(r"gemini-[12]\.")  # later models are billed for each search


def with_server_tools(reply: Any, used: Usage, model: str | None) -> Usage:
    tool_usage = reply.get("tool_usage") or {}
    unknown = list(spend.unknown_fields(tool_usage, ["tool_usage.web_search.num_requests"], "tool_usage."))
    found, unpriced = _in_output(reply.get("output"))
    found["web_searches"] += _grounding_searches(reply)
    if found["web_searches"] and _GROUNDED_BY_THE_PROMPT.search(model or ""):
        found["web_searches"] = 1
    if stated := spend.count(tool_usage.get("web_search"), "num_requests"):
        found["web_searches"] = stated
    units = {unit: count for unit, count in found.items() if count and not used.units.get(unit)}
    return Usage(used.spend, used.units | units, (*used.unknown, *unknown, *unpriced))


def _in_output(output: Any) -> tuple[Counter[str], list[str]]:
    """The tools among OpenAI's output items: the units that have a price, and the kinds that have none."""
    found: Counter[str] = Counter()
    unpriced = []
    for item in output if isinstance(output, list) else ():
        kind = item.get("type") if isinstance(item, dict) else None
        if kind in _SERVER_TOOLS:
            action = (item.get("action") or {}).get("type", "search")
            if action == "search":
                found[_SERVER_TOOLS[kind]] += 1
        elif kind == "image_generation_call":
            unpriced.append(kind)
    return found, unpriced


def _grounding_searches(reply: Any) -> int:
    searches = 0
    for candidate in reply.get("candidates") or ():
        grounding = candidate.get("groundingMetadata") or candidate.get("grounding_metadata") or {}
        searches += len(grounding.get("webSearchQueries") or grounding.get("web_search_queries") or ())
    return searches
