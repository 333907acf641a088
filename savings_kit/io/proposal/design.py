"""Which field is the case and which the arm. An arm is crossed with the cases, and a case recurs in each arm."""

import itertools
import re

import numpy as np
import pandas as pd

from savings_kit import schema
from savings_kit.io.proposal.candidate import Candidate, Ranking, merged, naming
from savings_kit.io.proposal.fields import Field, Fields
from savings_kit.io.tables import column_words, rival_words
from savings_kit.stats.arrays import Ints

ONE_TASK = Candidate("one task, run many times", {"columns": {"case": None}})
_MOST_ARMS, _MOST_FIELDS = 30, 12
_CROSSED = 0.5  # the least share of rows whose case is in several arms


def cases_and_arms(fields: Fields, *, needs_arm: bool, is_one_task: bool) -> tuple[Ranking, Ranking]:
    case, arm = fields.read_as("case"), fields.read_as("arm")
    cases = sorted(filter(_may_be_case, fields.free()), key=_merit_as_case, reverse=True)[:_MOST_FIELDS]
    labels = [*fields.free(), *filter(None, [fields.read_as("model")])]
    arms = sorted(filter(_may_be_arm, labels), key=_merit_as_arm, reverse=True)[:_MOST_FIELDS]
    if needs_arm:
        arms_seen = [arm] if arm else arms
        cases = [each for each in cases if any(_is_crossed(each, other) for other in arms_seen)]
    best = case or next(iter(cases), None)
    if best and not is_one_task:
        arms = [each for each in arms if _is_crossed(best, each)]
    of_cases = [*_as_read(case), *(naming("case", each.name) for each in cases), ONE_TASK]
    of_arms = [*_as_read(arm), *(naming("arm", each.name) for each in arms)]
    is_open = not arm and any(_is_as_likely(arms[0], other) for other in arms[1:])
    return Ranking(tuple(of_cases)), Ranking(tuple(of_arms), is_open)


def wide_templates(fields: Fields) -> list[Candidate]:
    """Where each arm has a column of its own for its cost, or else for its tokens."""
    arms_of: dict[tuple[str, str], list[str]] = {}
    for field in fields.every.values():
        if field.is_number and len(field.name) < 200:
            for role, template, arm in _splits(field.name):
                arms_of.setdefault((role, template), []).append(arm)
    found = [key for key, arms in arms_of.items() if len(arms) > 1 and not _are_kinds_of_token(key[1], arms)]
    order = ["cost", "input_tokens", "output_tokens", "total_tokens"]
    return [naming(role, template) for role, template in sorted(found, key=lambda key: order.index(key[0]))]


def _are_kinds_of_token(template: str, arms: list[str]) -> bool:
    """As in ``input_tokens`` and ``context_tokens``, which are of one run."""
    names = [template.replace("{arm}", arm) for arm in arms]
    return all(rival_words.names_tokens(name) and rival_words.side_of_tokens(name) for name in names)


def with_partner(candidate: Candidate, fields: Fields) -> Candidate:
    """Where a template fits a column of no arm, such as ``cost_delta``, a second one tells which are the arms."""
    pattern = schema.name_pattern(candidate.label)
    found = [match["arm"] for match in map(pattern.fullmatch, fields.every) if match]
    arms = list(filter(column_words.may_name_an_arm, found))
    if len(arms) == len(found):
        return candidate
    for name in fields.every:
        template = name.replace(arms[0], "{arm}", 1)
        roles = column_words.roles_of(template.replace("{arm}", "")) & {"passed", *schema.TOKEN_COLUMNS}
        is_whole = all(template.replace("{arm}", arm) in fields.every for arm in arms)
        if template not in (name, candidate.label) and len(roles) == 1 and is_whole:
            return Candidate(
                candidate.label, merged(naming(roles.pop(), template).options, candidate.options)
            )
    return candidate


def _splits(name: str) -> list[tuple[str, str, str]]:
    """Each way to take the name as a measure's and an arm's: our column, the template and the arm."""
    words = list(re.finditer(r"[^\W_]+", name))[:8]
    splits = []
    for first, last in itertools.combinations_with_replacement(words, 2):
        before, arm, after = name[: first.start()], name[first.start() : last.end()], name[last.end() :]
        rest = schema.plain_name(f"{before} {after}")
        role = "total_tokens" if rest in ("tokens", "total_tokens") else column_words.kind_of(rest)
        is_measure = role in ("cost", "input_tokens", "output_tokens", "total_tokens")
        if role and is_measure and column_words.may_name_an_arm(arm):
            splits.append((role, f"{before}{{arm}}{after}", arm))
    return splits


def _as_read(field: Field | None) -> list[Candidate]:
    return [Candidate(field.name, {})] if field else []


def _is_result(field: Field) -> bool:
    name = field.name
    return column_words.looks_like_outcome(name) or rival_words.may_be_rival(name)


def _may_be_case(field: Field) -> bool:
    is_named = column_words.looks_like_case(field.name, holds_numbers=field.is_number)
    if not field.is_label or len(field.values) < 2 or field.is_yes_or_no:
        return False
    return is_named or not (field.is_number or _is_result(field) or column_words.looks_like_arm(field.name))


def _may_be_arm(field: Field) -> bool:
    if (
        not field.is_label
        or not 2 <= len(field.values) <= min(_MOST_ARMS, len(field.codes) / 2)
        or _is_result(field)
    ):
        return False
    return column_words.looks_like_arm(field.name) or not (field.is_number or field.is_yes_or_no)


def _merit_as_case(field: Field) -> tuple[int, bool]:
    return len(field.values), column_words.looks_like_case(field.name, holds_numbers=True)


def _merit_as_arm(field: Field) -> tuple[bool, bool]:
    is_like_case = column_words.looks_like_case(field.name, holds_numbers=True)
    return column_words.looks_like_arm(field.name), not is_like_case


def _pairs(one: Field, other: Field) -> Ints:
    """The distinct pairs of their values, each as the position of the first."""
    known = (one.codes >= 0) & (other.codes >= 0)
    width = len(other.values)
    return pd.unique(one.codes[known].astype(np.int64) * width + other.codes[known]) // width


def _is_crossed(case: Field, arm: Field) -> bool:
    arms_of_case = np.bincount(_pairs(case, arm), minlength=len(case.values))
    return bool((arms_of_case[case.codes[case.codes >= 0]] > 1).mean() >= _CROSSED)


def _is_as_likely(best: Field, other: Field) -> bool:
    """And not the same arms under other names."""
    is_same = len(_pairs(best, other)) == len(best.values) == len(other.values)
    return _merit_as_arm(other) == _merit_as_arm(best) and not is_same
