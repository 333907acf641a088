"""How each run did: a pass or a failure, a score, or no grade; and its status."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.errors import ConfigurationError, InputError
from savings_kit.findings import Finding
from savings_kit.stats.intervals import ROUNDING, Flags, Floats, Ints
from savings_kit.tables import numbers, privacy
from savings_kit.tables.cells import BLANK, Cells, named
from savings_kit.tables.provenance import Provenance

_YES = "true t yes y pass passed success correct resolved ok 1 1.0 1.00 1,0 1,00 wahr vrai verdadero ✓ ✔ ✅"
_NO = "false f no n fail failed failure incorrect unresolved 0 0.0 0.00 0,0 0,00 falsch faux falso ✗ ✘ ❌"
PASS_WORDS = dict.fromkeys(_YES.split(), 1) | dict.fromkeys(_NO.split(), 0)
_OK, _ERROR = schema.STATUSES.index("ok"), schema.STATUSES.index("error")
_FAILED = ("failed", "failure")  # may be said of the run, or of its answer
_STATUS = (
    {status: code for code, status in enumerate(schema.STATUSES)}
    | dict.fromkeys(["completed", "done", "success", "succeeded", "pass", "passed", "fail"], _OK)
    | dict.fromkeys(["complete", "finished", "successful"], _OK)
    | dict.fromkeys(["errored", "timeout", "timed_out", "timed out", "crashed", *_FAILED], _ERROR)
)


def refuse_mixed_options(options: Mapping[str, Any]) -> None:
    given = [
        name
        for name in ("ungraded", "passing", "threshold", "score_range")
        if options[name] not in (None, False, [])
    ]
    given += ["scorer"] if options["ungraded"] and options["scorer"] else []
    if len(given) > 1 and given != ["threshold", "score_range"]:
        raise ConfigurationError(f"{given[0]} and {given[1]} are two ways to grade a run. Give one of them.")


def read_grades(
    cells: Cells, options: Mapping[str, Any], provenance: Provenance, reason: pa.Array | None
) -> dict[str, pa.Array]:
    """The columns `passed` and `status`, and `score` and `reason` where there are any."""
    status = _statuses(cells)
    passed, score = _passes_and_scores(cells, options, provenance)
    if provenance.grading == "none":
        return {"passed": pa.nulls(len(cells), pa.bool_()), "status": named(status, schema.STATUSES)}
    if passed is not None and "status" in cells:
        status[_only_failed_the_task(cells, passed, status)] = _OK
    ungraded = (np.isnan(score) if passed is None else passed == BLANK) & (status == _OK)  # type: ignore[arg-type]
    status[ungraded] = _ERROR
    grades = {
        "passed": pa.nulls(len(cells), pa.bool_())
        if passed is None
        else pa.array((passed == 1) & (status != _ERROR)),
        "status": named(status, schema.STATUSES),
    }
    if score is not None:
        grades["score"] = pa.array(score, from_pandas=True)
    if ungraded.any():
        why = named(np.where(ungraded, 0, BLANK), ["ungraded"])
        grades["reason"] = why if reason is None else pc.coalesce(reason, why)
    return grades


def take_shares(cells: Cells, options: Mapping[str, Any], provenance: Provenance) -> None:
    """A table with no passes may have our own column `score`, which runs from 0 to 1. Any other needs its range."""
    is_told = any(options[name] is not None for name in ("threshold", "score_range", "passing"))
    if (
        is_told
        or options["ungraded"]
        or provenance.grading
        or "passed" in cells
        or "score" not in cells.table.header
    ):
        return
    cells.take("score", list(cells.table.header).index("score"))
    with suppress(InputError):
        scores = cells.scores("score")[0]
        if ((scores > 0) & (scores < 1)).any() and not ((scores < 0) | (scores > 1)).any():
            provenance.grading = "score"
            provenance.findings.append(
                Finding("score_is_share", "The column 'score' is taken to run from 0 to 1.")
            )
            return
    cells.drop("score")


def has_no_grade(cells: Cells) -> bool:
    """Whether the column of grades is blank throughout, or throughout an arm, though some run there ended well."""
    if cells.positions["passed"] in cells.table.nested():
        return False
    texts, index = cells.distinct("passed")
    is_blank = np.array([numbers.tidy(text) in numbers.UNKNOWN_WORDS for text in texts])[index]
    arms = cells.distinct("arm")[1] if "arm" in cells else np.zeros(len(cells), int)
    lacking = (np.bincount(arms, ~is_blank) == 0) & (np.bincount(arms, _statuses(cells) == _OK) > 0)
    is_whole_arm = np.bincount(arms) > 1
    return bool((lacking & is_whole_arm).any() or (is_blank.all() and lacking.any()))


def read_passed(cells: Cells) -> Ints:
    return cells.words("passed", PASS_WORDS, "is neither a pass nor a failure. Use true or false, or 1 or 0.")


def _statuses(cells: Cells) -> Ints:
    if "status" not in cells:
        return np.full(len(cells), _OK)
    stated = cells.words(
        "status",
        _STATUS,
        f"is not one of {', '.join(schema.STATUSES)}. Correct it, or ignore the column with "
        'columns={"status": None} or --column status=.',
    )
    return np.where(stated == BLANK, _OK, stated)


def _only_failed_the_task(cells: Cells, passed: Ints, status: Ints) -> Flags:
    """A status of "failed" is an error, unless the column only repeats the grade."""
    words, index = cells.distinct("status")
    says_failed = np.array([numbers.tidy(word) in _FAILED for word in words], bool)[index]
    repeats_the_grade = not ((status == _OK) & (passed == 0)).any()
    only_failed: Flags = says_failed & (passed == 0) & repeats_the_grade
    return only_failed


def _passes_and_scores(
    cells: Cells, options: Mapping[str, Any], provenance: Provenance
) -> tuple[Ints | None, Floats | None]:
    """Passes are 1, 0 or `BLANK`. Scores are shares of their range."""
    threshold, ends = options["threshold"], options["score_range"]
    if options["ungraded"]:
        provenance.grading = "none"
    if threshold is None and ends is None and not options["passing"]:
        # Any scores are as we stored them.
        shares = _scores(cells, "score", [0, 1], provenance)[0] if "score" in cells else None
        return None if provenance.grading else read_passed(cells), shares
    heading = cells.heading("passed")
    are_shares = provenance.grading == "score" and heading == "score"  # as we stored them
    provenance.grading = None
    if options["passing"]:
        rule = " or ".join(map(repr, options["passing"]))
        provenance.findings.append(Finding("pass_rule", f"A run passes if its {heading} is {rule}."))
        return _rated(cells, options["passing"]), None
    if cells.is_boolean("passed"):
        if ends is None and 0 < threshold <= 1:
            text = f"{heading!r} holds passes and failures, so the threshold changed nothing."
            provenance.findings.append(Finding("options_unused", text))
            return read_passed(cells), None
        raise ConfigurationError(
            f"{cells.table.source}: {heading!r} holds passes and failures, so threshold and score_range have no "
            "score to go by. Give them where the scores are read, or name their column with scorer= or --scorer."
        )
    scores, is_percent = _scores(cells, "passed", [0, 1] if are_shares else ends, provenance)
    if are_shares:
        scores, is_percent = (
            (scores if ends is None else ends[0] + scores * (ends[1] - ends[0])),
            ~np.isnan(scores),
        )
    shares = None if ends is None else (scores - ends[0]) / (ends[1] - ends[0])
    if threshold is None:
        provenance.grading = "score"
        return None, shares
    if ends is None and threshold > 1:
        cells.refuse(
            "passed",
            is_percent,
            f"is a share, and the threshold is {threshold:g}. For {threshold:g}%, say so.",
        )
    provenance.findings.append(
        Finding("pass_rule", f"A run passes if its {heading} is at least {threshold:g}.")
    )
    return np.where(np.isnan(scores), BLANK, scores >= threshold - ROUNDING * abs(threshold)), shares


def _rated(cells: Cells, passing: list[str]) -> Ints:
    ratings, index = cells.distinct("passed")
    shown = [privacy.safe_name(rating, cells.heading("passed")) for rating in ratings]
    keys, wanted = [numbers.comparable(rating) for rating in ratings], set(map(numbers.comparable, passing))
    for rating in passing:
        typo = (
            ""
            if numbers.comparable(rating) in keys
            else checks.suggestion(
                rating,
                [
                    each
                    for each, key in zip(shown, keys, strict=True)
                    if key not in wanted and not key[-1:].isdigit()
                ],
            )
        )
        if typo or not wanted & set(keys):
            raise InputError(
                f"{cells.table.source}: no run is rated {rating!r}.{typo} The ratings in {cells.heading('passed')!r} "
                f"are {checks.listing(filter(None, shown))}."
            )
    codes: Ints = np.array(
        [1 if key in wanted else BLANK if key in numbers.UNKNOWN_WORDS else 0 for key in keys]
    )[index]
    return codes


def _scores(
    cells: Cells, name: str, ends: list[float] | None, provenance: Provenance
) -> tuple[Floats, Flags]:
    """In the scorer's own units. A percentage is that share of the range."""
    parts = _parts(cells, name, provenance) if cells.positions[name] in cells.table.nested() else [name]
    every, percents = [], []
    for part in parts:
        scores, is_percent = cells.scores(part)
        if ends is not None:
            scores = np.where(is_percent, ends[0] + scores * (ends[1] - ends[0]), scores)
            outside = (scores < ends[0]) | (scores > ends[1])
            cells.refuse(
                part, outside, f"is outside the score_range, {ends[0]:g} to {ends[1]:g}. Correct one of them."
            )
        every.append(scores)
        percents.append(is_percent)
    return np.mean(every, axis=0), np.any(percents, axis=0)


def _parts(cells: Cells, name: str, provenance: Provenance) -> list[str]:
    """An object of scores gives their mean. A run that lacks one of them has no score."""
    heading = cells.heading(name)
    objects = [value for value in cells.as_given(name) if isinstance(value, dict)]
    keys = list(dict.fromkeys(key for value in objects for key, item in value.items() if _is_number(item)))
    if not keys:
        raise InputError(
            f"{cells.table.source}: {heading!r} holds no scores. Name one with scorer= or --scorer."
        )
    for key in keys:
        cells.take_path(f"{heading}.{key}")
    text = f"A run's score is the mean of {checks.listing(keys)}, under {heading!r}."
    provenance.findings.append(Finding("score_is_mean", text))
    return [f"{heading}.{key}" for key in keys]


def _is_number(value: Any) -> bool:
    return (
        not isinstance(value, bool | dict | list) and numbers.spell(str(value).removesuffix("%")) is not None
    )
