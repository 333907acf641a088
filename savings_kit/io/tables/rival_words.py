"""What the name of an unread column says. Some lists recognise, broadly. The others excuse what is harmless."""

from functools import lru_cache

from savings_kit import schema
from savings_kit.io.tables import numbers
from savings_kit.io.tables.column_words import INPUT, OUTPUT, word_set

_MONEY = numbers.CURRENCY_WORDS | word_set(
    "cost spend spent spending price bill billed billing charge charged surcharge fee cent dollar euro money amount "
    "paid payment expense invoice invoiced credit"
)
_TOKENS = word_set("token tok")
_OF_A_JUDGE = word_set("judge judging grader grading evaluator scorer")
_SETTINGS = word_set("limit max maximum min cap budget quota threshold allowed remaining balance expected id")
_DERIVED = word_set(
    "rate unit mtok 1k 1m million saved saving discount delta diff pct percent ratio share cumulative running avg "
    "average mean median peak baseline before without counterfactual revenue"
)
_ONE_RUN = word_set("run task case request")
_GRADES = word_set(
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
_FILLERS = word_set(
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
    is_unit_price = "price" in found and found & (_TOKENS | INPUT - {"in"} | OUTPUT | {"cache"})
    return bool(
        found & (_OF_A_JUDGE | _SETTINGS | _DERIVED) or is_rate or is_unit_price or name == "known_cost"
    )


def names_money(name: str) -> bool:
    found = _words(name)
    if _last(name) & _TOKENS and not _last(name) & (numbers.CURRENCY_WORDS | {"cost", "price"}):
        return False
    is_joined = any(word.endswith("cost") or word.startswith("cost") for word in found)
    return bool(found & _MONEY or is_joined or numbers.currency_in(name))


def names_tokens(name: str) -> bool:
    return bool(_words(name) & _TOKENS) and not names_money(name)


def names_all_tokens(name: str) -> bool:
    return _words(name) <= _TOKENS | _FILLERS | _TOTALS


def names_reasoning(name: str) -> bool:
    return bool(_words(name) & _REASONING)


def side_of_tokens(name: str) -> str | None:
    """Which of "input" and "output" such a count may be a part of. None for another's, such as a subagent's."""
    found = _words(name)
    if not found <= _TOKENS | _FILLERS | _TOTALS | INPUT | OUTPUT | _REASONING | _PARTS:
        return None
    return "output" if found & (OUTPUT | _REASONING) else "input"


def names_a_grade(name: str) -> bool:
    found = _words(name)
    is_grade = _last(name) & (_GRADES | _FAILURES | _FAULTS) or found & (_GRADES - {"result", "outcome"})
    is_measure = found & (_TOKENS | _SETTINGS | _NO_MEASURES | {"ms", "length", "char", "size", "weight"})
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
