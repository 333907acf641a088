"""What a column holds, by the words of its name, in whichever style and order they are written.

This comes after the exact names of `schema`, so a column that those took is still the one that is taken.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from savings_kit import schema
from savings_kit.tables import numbers

Words = frozenset[str]


def _set(text: str) -> Words:
    return frozenset(text.split())


@lru_cache(maxsize=4096)
def words(name: str) -> Words:
    return frozenset(schema.plain_name(name).split("_"))


@lru_cache(maxsize=4096)
def _stems(name: str) -> Words:
    """Give the words of a name in the singular."""
    return frozenset(_PLURAL.sub("", word) for word in words(name))


def _own(path: str) -> str:
    return path.rpartition(".")[2]


def _has_any(text: str, split: Callable[[str], Words] = words) -> Callable[[str], bool]:
    """Make a test for whether a name has any of these words."""
    wanted = _set(text)
    return lambda name: bool(split(name) & wanted)


_PLURAL = re.compile(r"(?<=\bpass)es\b|(?<=\w\w[^\Wsu])s\b")

# Money, from the surest words to the loosest: those of the cost itself, of any price, and of what may be an amount.
_COST = _set("cost costs spend spent")
_PRICE = _COST | _set("price usd eur gbp")
_MONEY = (
    _PRICE
    | numbers.CURRENCY_WORDS
    | _set(
        "spending bill billed billing charge charged surcharge fee cent money amount paid payment expense invoice "
        "invoiced credit"
    )
)
_ABOUT_COST = _COST | numbers.CURRENCY_WORDS | _set("estimated est billed actual run api in amount")

_FILLERS = _set("n num number of count total usage used llm metrics stats details")
_TOKENS = _set("tokens token tok toks")
_INPUT, _OUTPUT = _set("input prompt in"), _set("output completion out generated")
_CACHE = _set("cache cached")
_READ, _WRITE = _set("read reads"), _set("write writes written creation created create")
_REASONING = _set("reasoning thinking thought")
_ALL_TOKENS = (
    _TOKENS
    | _FILLERS
    | _set("metric stat detail step turn message call model response all sum overall billed billable")
)
_PARTS_OF_TOKENS = _set(
    "cache cached uncached read write creation hit miss ephemeral 5m 1h text audio image video system context tool "
    "accepted rejected prediction after new first last final"
)

_TIME = _set("duration elapsed latency wall clock time walltime runtime execution")
_SECONDS_IN = {
    word: seconds
    for seconds, names in {
        1.0: "s sec secs seconds",
        0.001: "ms msec millis milliseconds",
        60.0: "mins minutes",
        3600.0: "hrs hours",
        1e-6: "micros microseconds",
    }.items()
    for word in names.split()
}

_CASES = "name id task test case problem question example instance item scenario"
_ARMS = "setup arm variant condition modality mode method strategy treatment group version system approach setting"
_SUCCESS = "ok success pass passed resolved correct"
_GRADES = _set(
    f"{_SUCCESS} passing successful succeeded correctness solved score quality rating rated grade reward accuracy "
    "accurate acc verdict valid verified accepted approved match em f1 precision recall faithfulness relevance "
    "helpful helpfulness thumb feedback csat star satisfied win won"
)
_FAILURES = _set("fail failed failure failing incorrect wrong unresolved unsolved invalid rejected")
_FAULTS = _FAILURES | _set(
    "error hallucination hallucinated toxicity toxic violation mistake loss wer cer perplexity distance defect bug "
    "regression refusal refused harmful unsafe penalty mae mse rmse"
)
_NEGATIONS = _set("no not non free without")
_STATUSES = _set("status state exit exitcode returncode stop finish termination http")
_SETTINGS = _set("limit max maximum min cap budget quota threshold allowed remaining balance expected id")
_NO_MEASURES = _SETTINGS | _set(
    "seed trial attempt repeat rep index idx fold temperature second latency duration time"
)
_NO_GRADES = _TOKENS | _NO_MEASURES | _set("ms length char size weight")
_NO_SPEND = _SETTINGS | _set(
    "judge judging grader grading evaluator scorer rate unit mtok 1k 1m million saved saving discount delta diff pct "
    "percent ratio share cumulative running avg average mean median peak baseline before without counterfactual "
    "revenue"
)
_LIKELY = {name: ours for ours, role in schema.ROLES.items() for name in role.likely.split()}

looks_like_arm = _has_any(_ARMS)
looks_like_grade = _has_any("score scores quality rating grade reward accuracy verdict outcome result")
looks_like_outcome = _has_any(f"{_SUCCESS} outcome failed")
looks_like_reply = _has_any("reply response answer output completion text")
may_name_by_prompt = _has_any(f"prompt input query instruction title {_CASES} {_ARMS}")
names_a_share = _has_any("rate pct percent share ratio")
names_failures = _has_any("failures failed errors errored timeouts crashed skipped")
names_success = _has_any(f"{_SUCCESS} solved", lambda path: words(_own(path)))
names_several_scores = _has_any("scores ratings grades", lambda path: words(_own(path)))
is_no_measure = _has_any(" ".join(_NO_MEASURES), _stems)
names_reasoning = _has_any(" ".join(_REASONING), _stems)
_names_the_baseline = _has_any(
    "baseline base control old before orig original previous prev without off vanilla"
)
_names_the_variant = _has_any("variant treatment candidate new after with optimized optimised proposed")
_names_a_part = _has_any(
    "judge grader saved saving savings cumulative per delta diff pct limit max min avg mean reasoning thinking tool "
    "tools system subagent ratio"
)
_names_an_error = _has_any(
    "error err errored exception exc traceback timeout timedout timed crash crashed aborted killed", _stems
)
# Too loose to take a column by, but enough to say that it was not read.
HINTS = {"cost": _has_any(f"{' '.join(_PRICE)} billed charge cents"), "passed": looks_like_outcome}


def kind_of(name: str) -> str | None:
    """Give our name for a column, or None unless every word of its name is accounted for."""
    found = words(name) - _FILLERS
    units, tokens, rest = found & _SECONDS_IN.keys(), found & _TOKENS, found - _TOKENS
    of_cache = rest - _CACHE - _INPUT
    is_count = tokens or (found & _INPUT and not of_cache)  # `cached` and `cache_hit` are flags
    is_hit = is_count and (of_cache == {"hit"} or ("cached" in found and not of_cache))
    fits = {
        "currency": "currency" in found and found <= _COST | _set("currency code price"),
        "cost": found & _COST and found <= _ABOUT_COST,
        "seconds": len(units) == 1 and found - units <= _TIME | {"run", "in"} and found != {"s"},
        "cache_write_tokens": found & _CACHE and _is_within(of_cache, _WRITE),
        "cache_read_tokens": found & _CACHE and (is_hit or _is_within(of_cache, _READ)),
        "total_tokens": _is_within(found, _TOKENS),
        "input_tokens": tokens and rest <= _INPUT | {"uncached"},
        "output_tokens": tokens and rest <= _OUTPUT,
    }
    return _LIKELY.get(schema.plain_name(name)) or next(filter(fits.get, fits), None)


def _is_within(found: Words, allowed: Words) -> bool:
    return bool(found) and found <= allowed


def candidates(header: Sequence[str], taken: Collection[int]) -> dict[str, list[int]]:
    """Give, for each of our names, the positions that its words point to."""
    found: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        if position not in taken and len(name) < 200 and (kind := kind_of(name)):
            found.setdefault(kind, []).append(position)
    return found


def sole_candidates(header: Sequence[str], taken: Collection[int]) -> dict[str, int]:
    """A column is taken by its words only where no other could be the same."""
    return {ours: first for ours, (first, *others) in candidates(header, taken).items() if not others}


def roles_of(name: str) -> set[str]:
    """Say what a column of runs could be, by its exact name or by its words."""
    return {*schema.RUNS.locate([name], {}, ""), *candidates([name], [])}


def seconds_in(name: str) -> float:
    """Give the length of the unit that a column of durations names."""
    return _SECONDS_IN[min(words(name) & _SECONDS_IN.keys(), default="s")]


def looks_like_spend(name: str) -> bool:
    return bool(words(name) & (_TOKENS | _PRICE)) or kind_of(name) in schema.TOKEN_COLUMNS


def looks_like_time(name: str) -> bool:
    """Say whether it is a duration with a unit, even one that is not taken: ``min`` may be a minimum."""
    return kind_of(name) == "seconds" or bool("min" in words(name) and words(name) & _TIME)


def looks_like_case(name: str, *, holds_numbers: bool) -> bool:
    """Numbers may measure a case, as in ``task_length``, so then every word must fit."""
    return words(name) <= _set(_CASES) if holds_numbers else bool(words(name) & _set(_CASES))


def may_name_an_arm(part: str) -> bool:
    """Say whether a part of a heading like ``cost_old`` is an arm, and no part of the cost, limit or saving."""
    is_measure = words(part) <= _FILLERS | _INPUT | _OUTPUT | _CACHE | _READ | _WRITE | _ABOUT_COST
    return not (is_measure or _names_a_part(part) or words(part) & (_TOKENS | _COST | numbers.CURRENCY_WORDS))


def may_be_used(path: str) -> bool:
    """Say whether a nested field is worth making a column of."""
    return any(test(path) for test in (looks_like_spend, kind_of, looks_like_outcome, names_an_experiment))


def names_the_top_score(name: str) -> bool:
    return schema.plain_name(name) in _set("max_score score_max maximum_score max_points out_of")


def names_a_step(name: str) -> bool:
    return _is_one_of(name, "step turn call span", beside="id index idx no number")


def names_an_experiment(name: str) -> bool:
    return _is_one_of(
        name,
        "model llm agent scaffold harness benchmark dataset suite experiment provider",
        beside="name id used version meta metadata config",
    )


def _is_one_of(name: str, wanted: str, *, beside: str) -> bool:
    found = words(name) - _set(beside)
    return len(found) == 1 and found <= _set(wanted)


def names_a_group(name: str) -> bool:
    """Say whether it names something like a user or a team, whose requests may have been assigned together."""
    groups = _set(
        "user userid uid email device visitor customer account client tenant org organization organisation team "
        "workspace session conversation thread case task"
    )
    return _is_within(words(name) - _set("id name hash key uuid end"), groups)


def baseline_likeness(name: str) -> int:
    """Give 1 for a name like old or before, -1 for one like new or after, and otherwise 0."""
    return _names_the_baseline(name) - _names_the_variant(name)


# What follows tells the unread columns that could change an answer, so it errs towards saying yes.


def is_no_spend(name: str) -> bool:
    """Say whether it is a judge's, a limit, a rate, a stated saving, or the `known_cost` of `sum_calls`."""
    found = _stems(name)
    is_rate = "per" in found and not found & _set("run task case request")
    is_unit_price = "price" in found and found & (_TOKENS | _OUTPUT | _set("input prompt cache"))
    return bool(found & _NO_SPEND or is_rate or is_unit_price or name == "known_cost")


def names_money(name: str) -> bool:
    found, own = _stems(name), _stems(_own(name))
    if own & _TOKENS and not own & (numbers.CURRENCY_WORDS | {"cost", "price"}):
        return False
    return bool(found & _MONEY or re.search(r"\bcost|cost\b", " ".join(found)) or numbers.currency_in(name))


def names_tokens(name: str) -> bool:
    return bool(_stems(name) & _TOKENS) and not names_money(name)


def names_all_tokens(name: str) -> bool:
    return _stems(name) <= _ALL_TOKENS


def side_of_tokens(name: str) -> str | None:
    """Say which of "input" and "output" a count may be a part of. None is another's count, such as a subagent's."""
    found = _stems(name) - _ALL_TOKENS - _INPUT - _PARTS_OF_TOKENS
    if found - _OUTPUT - _REASONING:
        return None
    return "output" if found else "input"


def names_a_grade(name: str) -> bool:
    is_grade = _stems(name) & _GRADES or _stems(_own(name)) & (_FAULTS | {"result", "outcome"})
    return bool(is_grade) and not _stems(name) & _NO_GRADES


def names_a_failure(name: str) -> bool:
    return bool(_stems(_own(name)) & _FAILURES) and lower_is_better(name)


def lower_is_better(name: str) -> bool:
    """This is not so for ``error_free`` or ``pass_fail``."""
    return bool(_stems(name) & _FAULTS) and not _stems(name) & (_NEGATIONS | {"pass"})


def names_an_error(name: str) -> bool:
    return _names_an_error(name) and not _stems(name) & (_NEGATIONS | _SETTINGS - {"limit"})


def names_a_count(name: str) -> bool:
    """Say whether it counts the errors that a run met on its way, as with its tools."""
    return bool(_stems(name) & _set("count n num number total tool")) or schema.plain_name(name).endswith(
        "errors"
    )


def names_a_status(name: str) -> bool:
    found = _stems(_own(name))
    is_code = found in map(_set, ["return code", "error code", "response code", "end reason"])
    about = _set("code reason type kind return end run job agent final response result last")
    return is_code or _is_within(found - about, _STATUSES)


@lru_cache(maxsize=4096)
def may_be_rival(name: str) -> bool:
    """Judge by the name alone. A flag, or money that only its values give away, can have any name."""
    is_spend = (names_money(name) or names_tokens(name)) and not is_no_spend(name)
    return is_spend or names_a_grade(name) or names_an_error(name) or names_a_status(name)
