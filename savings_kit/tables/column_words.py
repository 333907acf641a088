"""What a column holds, by the words of its name, in whichever style and order they are written.

This comes after the exact names of `schema`, so a column that those took is still the one that is taken.
"""

from collections.abc import Sequence
from functools import lru_cache

from savings_kit import schema
from savings_kit.tables import numbers


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LIKELY = {name: ours for ours, role in schema.ROLES.items() for name in role.likely.split()}
_FILLERS = word_set("n num number of count total usage used llm metrics stats details")
_TOKENS = word_set("tokens token tok toks")
INPUT, OUTPUT = word_set("input prompt in"), word_set("output completion out generated")
_CACHE = word_set("cache cached")
_READ, _WRITE = word_set("read reads"), word_set("write writes written creation created create")
_MONEY = word_set("cost costs spend spent")
_ABOUT_MONEY = word_set("estimated est billed actual run api in dollars amount")
_TIME = word_set("duration elapsed latency wall clock time walltime run runtime execution in")
_SECONDS_IN = {
    **dict.fromkeys(["s", "sec", "secs", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 0.001),
    **dict.fromkeys(["mins", "minutes"], 60.0),
    **dict.fromkeys(["hrs", "hours"], 3600.0),
    **dict.fromkeys(["micros", "microseconds"], 1e-6),
}
_EXPERIMENT = word_set("model llm agent scaffold harness benchmark dataset suite experiment provider")
_GROUPS = word_set(
    "user userid uid email device visitor customer account client tenant org organization organisation "
    "team workspace session conversation thread case task"
)
_BASELINE = word_set("baseline base control old before orig original previous prev without off vanilla")
_VARIANT = word_set("variant treatment candidate new after with optimized optimised proposed")
_CASES = word_set("name id task test case problem question example instance item scenario")
_ARMS = word_set(
    "setup arm variant condition modality mode method strategy treatment group version system approach "
    "setting"
)
_GRADES = word_set("score scores quality rating grade reward accuracy verdict outcome result")
_NO_ARMS = word_set(
    "judge grader saved saving savings cumulative per delta diff pct limit max min avg mean reasoning "
    "thinking tool tools system subagent ratio"
)


def words(name: str) -> set[str]:
    return set(schema.plain_name(name).split("_"))


def kind_of(name: str) -> str | None:
    """Our name for the column, or None unless every word of its name is accounted for."""
    if likely := _LIKELY.get(schema.plain_name(name)):
        return likely
    found = words(name) - _FILLERS
    if "currency" in found and found <= {"currency", "code", "price", *_MONEY}:
        return "currency"
    if found & _MONEY and found <= _MONEY | _ABOUT_MONEY | numbers.CURRENCY_WORDS:
        return "cost"
    if len(found & _SECONDS_IN.keys()) == 1 and found <= _TIME | _SECONDS_IN.keys() and found != {"s"}:
        return "seconds"
    return _kind_of_cache(found) if found & _CACHE else _kind_of_tokens(found)


def _kind_of_cache(found: set[str]) -> str | None:
    rest = found - _TOKENS - _CACHE - INPUT
    if rest and rest <= _WRITE:
        return "cache_write_tokens"
    if rest and rest <= _READ:
        return "cache_read_tokens"
    is_count = found & _TOKENS or (found & INPUT and not rest)  # `cached` and `cache_hit` are flags
    is_read = rest == {"hit"} or ("cached" in found and not rest)
    return "cache_read_tokens" if is_count and is_read else None


def _kind_of_tokens(found: set[str]) -> str | None:
    rest = found - _TOKENS
    if found and not rest:
        return "total_tokens"
    if not (found & _TOKENS and rest):
        return None
    if rest <= INPUT | {"uncached"}:
        return "input_tokens"
    return "output_tokens" if rest <= OUTPUT else None


def candidates(header: Sequence[str], taken: Sequence[int]) -> dict[str, list[int]]:
    """For each of our names, the positions that its words point to."""
    found: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        if position not in taken and len(name) < 200 and (kind := kind_of(name)):
            found.setdefault(kind, []).append(position)
    return found


def sole_candidates(header: Sequence[str], taken: Sequence[int]) -> dict[str, int]:
    """A column is taken by its words only where no other could be the same."""
    return {
        ours: positions[0] for ours, positions in candidates(header, taken).items() if len(positions) == 1
    }


def roles_of(name: str) -> set[str]:
    """What a column of runs could be, by its exact name or by its words."""
    return {*schema.RUNS.locate([name], {}, ""), *candidates([name], [])}


def worth_reading(header: Sequence[str], kind: schema.Schema, columns: schema.Columns) -> list[int]:
    """The positions of the columns that may be ours, or that a finding may name. If a required one is lacking, all of
    them, for the refusal."""
    known = {at: ours for at, name in enumerate(header) if (ours := kind.named_by(name, columns))}
    for ours, positions in candidates(header, list(known)).items():
        known |= dict.fromkeys(positions, ours) if ours in kind.by_words else {}
    named = [ours for ours, theirs in columns.items() if theirs]
    if not {*kind.required, *named} <= set(known.values()):
        return list(range(len(header)))
    hints = [hint for ours, hint in HINTS.items() if ours not in known.values()]
    hints += [names_a_group] if "cluster" in kind.names else []
    return [at for at, name in enumerate(header) if at in known or any(hint(name) for hint in hints)]


def seconds_in(name: str) -> float:
    """The unit that a column of times names."""
    return next((_SECONDS_IN[word] for word in sorted(words(name)) if word in _SECONDS_IN), 1.0)


def looks_like_spend(name: str) -> bool:
    found = words(name)
    return bool(
        found & (_TOKENS | _MONEY | {"price", "usd", "eur", "gbp"}) or kind_of(name) in schema.TOKEN_COLUMNS
    )


def looks_like_money(name: str) -> bool:
    return bool(words(name) & (_MONEY | {"price", "billed", "charge", "cents", "usd", "eur", "gbp"}))


def looks_like_outcome(name: str) -> bool:
    return bool(words(name) & {"outcome", "success", "ok", "pass", "passed", "resolved", "correct", "failed"})


def may_name_an_arm(part: str) -> bool:
    """In a heading like ``cost_old``. Not so for a part of the cost, a limit or a saving."""
    measures = _FILLERS | _TOKENS | INPUT | OUTPUT | _CACHE | _READ | _WRITE | _MONEY | _ABOUT_MONEY
    return not (
        words(part) <= measures or words(part) & (_NO_ARMS | _TOKENS | _MONEY | numbers.CURRENCY_WORDS)
    )


def names_success(name: str) -> bool:
    found = words(name.rpartition(".")[2])
    return bool(found & {"ok", "success", "pass", "passed", "resolved", "correct", "solved"})


def looks_like_case(name: str, *, holds_numbers: bool) -> bool:
    """Numbers may measure a case, as in ``task_length``, so then every word must fit."""
    return words(name) <= _CASES if holds_numbers else bool(words(name) & _CASES)


def looks_like_arm(name: str) -> bool:
    return bool(words(name) & _ARMS)


def looks_like_grade(name: str) -> bool:
    return bool(words(name) & _GRADES)


def names_the_top_score(name: str) -> bool:
    return schema.plain_name(name) in word_set("max_score score_max maximum_score max_points out_of")


def names_several_scores(path: str) -> bool:
    return bool(words(path.rpartition(".")[2]) & {"scores", "ratings", "grades"})


def names_a_share(name: str) -> bool:
    return bool(words(name) & {"rate", "pct", "percent", "share", "ratio"})


def may_name_by_prompt(name: str) -> bool:
    """Whether a column of long texts may still be the case or the arm."""
    return bool(words(name) & {"prompt", "input", "query", "instruction", "title", *_CASES, *_ARMS})


def looks_like_reply(name: str) -> bool:
    return bool(words(name) & {"reply", "response", "answer", "output", "completion", "text"})


def suggests_cache_in_input(cache_name: str, input_name: str) -> str | None:
    """The name that does. Those who write "cached", "prompt" or "total" mostly count the cache inside the input."""
    if words(cache_name) & {"cached", "hit"}:
        return cache_name
    return input_name if words(input_name) & {"prompt", "total"} else None


def may_be_used(path: str) -> bool:
    """Whether a nested field is worth making a column of."""
    return bool(
        looks_like_spend(path) or kind_of(path) or looks_like_outcome(path) or names_an_experiment(path)
    )


def names_a_step(name: str) -> bool:
    return words(name) - {"id", "index", "idx", "no", "number"} in ({"step"}, {"turn"}, {"call"}, {"span"})


def names_failures(name: str) -> bool:
    return bool(words(name) & {"failures", "failed", "errors", "errored", "timeouts", "crashed", "skipped"})


def looks_like_time(name: str) -> bool:
    """With a unit, even one that is not taken: ``min`` may be a minimum."""
    return kind_of(name) == "seconds" or bool("min" in words(name) and words(name) & _TIME - {"run", "in"})


def names_a_group(name: str) -> bool:
    """Such as a user or a team, whose requests may have been assigned together."""
    found = words(name) - {"id", "name", "hash", "key", "uuid", "end"}
    return bool(found) and found <= _GROUPS


def names_an_experiment(name: str) -> bool:
    found = words(name) - {"name", "id", "used", "version", "meta", "metadata", "config"}
    return len(found) == 1 and found <= _EXPERIMENT


def baseline_likeness(name: str) -> int:
    """1 for a name like old or before, -1 for one like new or after, and otherwise 0."""
    found = words(name)
    return bool(found & _BASELINE) - bool(found & _VARIANT)


HINTS = {"cost": looks_like_money, "passed": looks_like_outcome}  # too loose to take a column by


_RIVAL_WORDS_MONEY = numbers.CURRENCY_WORDS | word_set(
    "cost spend spent spending price bill billed billing charge charged surcharge fee cent dollar euro money amount "
    "paid payment expense invoice invoiced credit"
)
_RIVAL_WORDS_TOKENS = word_set("token tok")
_OF_A_JUDGE = word_set("judge judging grader grading evaluator scorer")
_SETTINGS = word_set("limit max maximum min cap budget quota threshold allowed remaining balance expected id")
_DERIVED = word_set(
    "rate unit mtok 1k 1m million saved saving discount delta diff pct percent ratio share cumulative running avg "
    "average mean median peak baseline before without counterfactual revenue"
)
_ONE_RUN = word_set("run task case request")
_RIVAL_WORDS_GRADES = word_set(
    "pass passed passing success successful succeeded ok correct correctness resolved solved score quality rating "
    "rated grade reward accuracy accurate acc verdict outcome result valid verified accepted approved match em f1 "
    "precision recall faithfulness relevance helpful helpfulness thumb feedback csat star satisfied win won"
)
_FAILURES = word_set("fail failed failure failing incorrect wrong unresolved unsolved invalid rejected")
_FAULTS = word_set(
    "error hallucination hallucinated toxicity toxic violation mistake loss wer cer perplexity distance defect bug "
    "regression refusal refused harmful unsafe penalty mae mse rmse"
)
_NEGATIONS = word_set("no not non free without")
_ERRORS = word_set(
    "error err errored exception exc traceback timeout timedout timed crash crashed aborted killed"
)
_COUNTS = word_set("count n num number total")
_STATUSES = word_set("status state exit exitcode returncode stop finish termination http")
_ABOUT_STATUS = word_set("code reason type kind return end run job agent final response result last")
_REASONING = word_set("reasoning thinking thought")
_PARTS = word_set(
    "cache cached uncached read write creation hit miss ephemeral 5m 1h text audio image video system context tool "
    "accepted rejected prediction after new first last final"
)
_RIVAL_WORDS_FILLERS = word_set(
    "n num number of count usage used llm metric stat detail step turn message call model response"
)
_TOTALS = word_set("total all sum overall billed billable")
_NO_MEASURES = word_set(
    "seed trial attempt repeat rep index idx fold temperature second latency duration time"
)


@lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    """In the singular."""
    return frozenset(
        word.removesuffix("s") if len(word) > 3 and not word.endswith(("ss", "us")) else word
        for word in schema.plain_name(name).replace("passes", "pass").split("_")
    )


def _last(name: str) -> frozenset[str]:
    """The words of a nested field's own name."""
    return _words(name.rpartition(".")[2])


def is_no_spend(name: str) -> bool:
    """A judge's, a limit, a rate, a stated saving, or the `known_cost` of `sum_calls`."""
    found = _words(name)
    is_rate = "per" in found and not found & _ONE_RUN
    is_unit_price = "price" in found and found & (_RIVAL_WORDS_TOKENS | INPUT - {"in"} | OUTPUT | {"cache"})
    return bool(
        found & (_OF_A_JUDGE | _SETTINGS | _DERIVED) or is_rate or is_unit_price or name == "known_cost"
    )


def names_money(name: str) -> bool:
    found = _words(name)
    if _last(name) & _RIVAL_WORDS_TOKENS and not _last(name) & (numbers.CURRENCY_WORDS | {"cost", "price"}):
        return False
    is_joined = any(word.endswith("cost") or word.startswith("cost") for word in found)
    return bool(found & _RIVAL_WORDS_MONEY or is_joined or numbers.currency_in(name))


def names_tokens(name: str) -> bool:
    return bool(_words(name) & _RIVAL_WORDS_TOKENS) and not names_money(name)


def names_all_tokens(name: str) -> bool:
    return _words(name) <= _RIVAL_WORDS_TOKENS | _RIVAL_WORDS_FILLERS | _TOTALS


def names_reasoning(name: str) -> bool:
    return bool(_words(name) & _REASONING)


def side_of_tokens(name: str) -> str | None:
    """Which of "input" and "output" such a count may be a part of. None for another's, such as a subagent's."""
    found = _words(name)
    if (
        not found
        <= _RIVAL_WORDS_TOKENS | _RIVAL_WORDS_FILLERS | _TOTALS | INPUT | OUTPUT | _REASONING | _PARTS
    ):
        return None
    return "output" if found & (OUTPUT | _REASONING) else "input"


def names_a_grade(name: str) -> bool:
    found = _words(name)
    is_grade = _last(name) & (_RIVAL_WORDS_GRADES | _FAILURES | _FAULTS) or found & (
        _RIVAL_WORDS_GRADES - {"result", "outcome"}
    )
    is_measure = found & (
        _RIVAL_WORDS_TOKENS | _SETTINGS | _NO_MEASURES | {"ms", "length", "char", "size", "weight"}
    )
    return bool(is_grade and not is_measure)


def names_a_failure(name: str) -> bool:
    return bool(_last(name) & _FAILURES) and lower_is_better(name)


def lower_is_better(name: str) -> bool:
    """Not so for ``error_free`` or ``pass_fail``."""
    found = _words(name)
    return bool(found & (_FAILURES | _FAULTS)) and not found & (_NEGATIONS | {"pass"})


def names_an_error(name: str) -> bool:
    return bool(_words(name) & _ERRORS) and not _words(name) & (_NEGATIONS | _SETTINGS - {"limit"})


def names_a_count(name: str) -> bool:
    """Of errors that a run met on its way, as with its tools."""
    return bool(_words(name) & (_COUNTS | {"tool"})) or schema.plain_name(name).endswith("errors")


def names_a_status(name: str) -> bool:
    found = _last(name)
    is_code = found in ({"return", "code"}, {"error", "code"}, {"response", "code"}, {"end", "reason"})
    return is_code or bool(found & _STATUSES and found <= _STATUSES | _ABOUT_STATUS)


def is_no_measure(name: str) -> bool:
    return bool(_words(name) & (_NO_MEASURES | _SETTINGS))


@lru_cache(maxsize=4096)
def may_be_rival(name: str) -> bool:
    """By its name alone. A flag, or money that only its values give away, can have any name."""
    is_spend = (names_money(name) or names_tokens(name)) and not is_no_spend(name)
    return is_spend or names_a_grade(name) or names_an_error(name) or names_a_status(name)
