"""Which fields are the cost, the tokens and the grade.

To name a column removes its rivals, and so their doubts. So where two candidates disagree, the choice is left open.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from savings_kit import schema
from savings_kit.io.proposal.candidate import Candidate, Ranking, naming
from savings_kit.io.proposal.fields import Field, Fields
from savings_kit.io.runs.grades import PASS_WORDS
from savings_kit.io.tables import column_words, numbers, rival_words
from savings_kit.io.tables.privacy import safe_name

UNGRADED = Candidate("no grade", {"ungraded": True})
_MOST_RATINGS = 12


def costs(fields: Fields) -> Ranking:
    found = [each for each in fields.free() if _is_spend(each) and rival_words.names_money(each.name)]
    found.sort(key=lambda each: (column_words.kind_of(each.name) != "cost", len(each.name)))
    return _ranking("cost", [fields.read["cost"]] if "cost" in fields.read else [], found)


def tokens(fields: Fields) -> Ranking:
    kinds = dict.fromkeys([*schema.TOKEN_COLUMNS, "total_tokens"])
    found = [each for each in fields.free() if _is_spend(each) and rival_words.names_tokens(each.name)]
    return _ranking("total_tokens", [fields.read[kind] for kind in kinds if kind in fields.read], found)


def _is_spend(field: Field) -> bool:
    return field.is_number and not rival_words.is_no_spend(field.name)


def _ranking(role: str, read: list[str], found: list[Field]) -> Ranking:
    others = tuple(naming(role, each.name) for each in found)
    if read:
        return Ranking((Candidate(", ".join(read), {}), *others))
    return Ranking(others, is_open=not all(found[0].agrees_with(each) for each in found[1:]))


def grades(fields: Fields, given: Mapping[str, Any]) -> Ranking:
    """A field that may count against a run comes after `UNGRADED`, so it is never proposed."""
    read = _grade_as_read(fields)
    named = [each for each in fields.free() if _names_a_grade(each.name)]
    against = [each for each in named if rival_words.lower_is_better(each.name) and len(each.values) > 1]
    usable = [each for each in named if not rival_words.lower_is_better(each.name) and _can_grade(each)]
    usable.sort(key=lambda each: not each.is_yes_or_no)
    means = _objects_of_scores(usable)
    found = [
        *(_scored(name, parts, fields, given) for name, parts in means.items()),
        *(_grading(each, fields, given) for each in usable),
    ]
    last = [UNGRADED, *(_turned(each) for each in against if each.is_yes_or_no)]
    if read and _holds_passes(read) and not _stated_top(fields):
        return Ranking((Candidate(read.name, {}), *found, *last))
    if read and _can_grade(read):
        found, usable = [_grading(read, fields, given), *found], [read, *usable]
    if scorer := given.get("scorer"):
        return Ranking((*sorted(found, key=lambda each: each.label != scorer), *last))
    return Ranking((*found, *last), is_open=_disagree(usable, means, against))


def _grade_as_read(fields: Fields) -> Field | None:
    """None if it is blank throughout an arm."""
    grade, arm = fields.read_as("passed"), fields.read_as("arm")
    if grade and arm and set(arm.codes[grade.codes >= 0].tolist()) != set(arm.codes.tolist()):
        return None
    return grade


def _holds_passes(field: Field) -> bool:
    """Perhaps with a slip in a few rows, which is to be corrected and not read as a rating."""
    if field.is_number:
        return field.is_yes_or_no
    is_word = np.array([numbers.tidy(value) in PASS_WORDS for value in field.values])
    return bool(is_word[field.codes[field.codes >= 0]].mean() > 0.5)


def _names_a_grade(name: str) -> bool:
    if column_words.names_the_top_score(name.rpartition(".")[2]) or column_words.looks_like_spend(name):
        return False
    return rival_words.names_a_grade(name) or column_words.names_success(name)


def _can_grade(field: Field) -> bool:
    are_ratings = field.is_label and 2 <= len(field.values) <= min(_MOST_RATINGS, len(field.codes) - 1)
    are_ratings = are_ratings and all(safe_name(value, field.name) == value for value in field.values)
    return field.is_yes_or_no or field.is_number or are_ratings


def _objects_of_scores(usable: list[Field]) -> dict[str, list[Field]]:
    parts: dict[str, list[Field]] = {}
    for field in usable:
        parent = field.name.rpartition(".")[0]
        if field.is_number and column_words.names_several_scores(parent):
            parts.setdefault(parent, []).append(field)
    return {parent: each for parent, each in parts.items() if len(each) > 1}


def _disagree(usable: list[Field], means: Mapping[str, list[Field]], against: list[Field]) -> bool:
    apart = [each for each in usable if each.name.rpartition(".")[0] not in means]
    if not apart:
        return len(means) > 1 or bool(means and against)
    is_opposite = [np.allclose(apart[0].amounts, 1 - each.amounts, equal_nan=True) for each in against]
    return bool(means) or not all(is_opposite) or not all(apart[0].agrees_with(each) for each in apart[1:])


def _grading(field: Field, fields: Fields, given: Mapping[str, Any]) -> Candidate:
    if field.is_number and (not field.is_yes_or_no or _stated_top(fields)):
        return _scored(field.name, [field], fields, given)
    is_told = field.is_yes_or_no or given.get("passing")
    return Candidate(field.name, {"scorer": field.name}, {} if is_told else {"passing": sorted(field.values)})


def _scored(name: str, parts: list[Field], fields: Fields, given: Mapping[str, Any]) -> Candidate:
    scores = np.concatenate([part.amounts for part in parts])
    scores = scores[~np.isnan(scores)]
    seen = (float(scores.min()), float(scores.max())) if len(scores) else (0.0, 0.0)
    if any(given.get(option) is not None for option in ("threshold", "score_range", "passing")):
        return Candidate(name, {"scorer": name}, seen=seen)
    if (top := _stated_top(fields)) and seen[0] >= 0 and seen[1] <= top:
        return Candidate(name, {"scorer": name, "score_range": [0, top]}, seen=seen)
    return Candidate(name, {"scorer": name}, {"score_range": []}, seen)


def _stated_top(fields: Fields) -> float | None:
    """The highest possible score, if the records state one and the same."""
    stated = [each for name, each in fields.every.items() if column_words.names_the_top_score(name)]
    if len(stated) != 1 or len(stated[0].values) != 1 or not stated[0].is_number:
        return None
    top = float(np.nanmax(stated[0].amounts))
    return int(top) if top.is_integer() else top


def _turned(field: Field) -> Candidate:
    no = sorted({field.values[code] for code in np.unique(field.codes[field.amounts == 0])})
    return Candidate(f"not {field.name}", {"scorer": field.name, "passing": no})
