"""Which field of some records could fill each role: the case, the arm, the cost, the tokens and the grade."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.runs.grades import PASS_WORDS
from savings_kit.stats.intervals import Floats, Ints
from savings_kit.tables import column_words, numbers
from savings_kit.tables.privacy import safe_name
from savings_kit.tables.table import Table, inner_paths, plain_array, with_paths

_SAMPLED = 200  # distinct values, to tell what a field holds
_BLANKS = ["", "nan", "null", "n/a", "na"]
_MANY_ROWS = 20_000  # above this, a nested field is looked at only if its name suggests a role


@dataclass(frozen=True)
class Field:
    name: str
    codes: Ints  # each row's position in `values`, or -1 for a blank
    values: list[str]  # the distinct ones

    @cached_property
    def is_number(self) -> bool:
        return all(_number(value) is not None for value in self.values[:_SAMPLED])

    @cached_property
    def is_yes_or_no(self) -> bool:
        return all(numbers.tidy(value) in PASS_WORDS for value in self.values[:_SAMPLED])

    @cached_property
    def is_label(self) -> bool:
        """Short text, prompts or whole numbers, on nearly every row."""
        sample = self.values[:_SAMPLED]
        may_be_long = column_words.may_name_by_prompt(self.name)
        if (self.codes < 0).mean() > 0.1 or (not may_be_long and any(map(checks.is_long_text, sample))):
            return False
        return not self.is_number or all(float(_number(value) or 0).is_integer() for value in sample)

    @cached_property
    def amounts(self) -> Floats:
        """A number for each row: 1 for a pass, and NaN where there is none."""
        if self.is_yes_or_no:
            each = [PASS_WORDS.get(numbers.tidy(value), np.nan) for value in self.values]
        else:
            each = list(pd.to_numeric(pd.Series(self.values).str.strip("$€£% "), errors="coerce"))
        return np.array([*each, np.nan], float)[self.codes]

    def agrees_with(self, other: "Field") -> bool:
        return bool(np.allclose(self.amounts, other.amounts, rtol=1e-3, atol=0, equal_nan=True))


@dataclass(frozen=True)
class Fields:
    every: dict[str, Field]  # by name, without those that are blank throughout
    read: dict[str, str]  # for each of our columns, the field that is read as it already

    def free(self) -> list[Field]:
        return [field for name, field in self.every.items() if name not in self.read.values()]

    def read_as(self, ours: str) -> Field | None:
        return self.every.get(self.read.get(ours, ""))


def with_inner_fields(table: Table) -> Table:
    paths = inner_paths(table)
    if len(table.labels) > _MANY_ROWS:
        paths = [path for path in paths if _suggests_a_role(path)]
    return with_paths(table, paths)


def fields_of(table: Table, columns: schema.Columns) -> Fields:
    header = list(table.header)
    every = {}
    for position, name in enumerate(header):
        column = plain_array(table.column(position))
        is_plain = not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type))
        if is_plain and (field := _field(name, column)).values:
            every[name] = field
    placed = schema.placeholder_columns(header)
    plain = {ours: None if theirs not in header else theirs for ours, theirs in columns.items()}
    positions = schema.RUNS.locate(header, {"score": None, **placed, **plain}, table.source)
    for ours, position in column_words.sole_candidates(header, list(positions.values())).items():
        if ours not in columns:
            positions.setdefault(ours, position)
    read = {ours: header[position] for ours, position in positions.items()}
    return Fields(
        every, read | {ours: theirs for ours, theirs in columns.items() if theirs and ours not in read}
    )


def _field(name: str, column: pa.Array) -> Field:
    encoded = column.cast(pa.large_string()).dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    tidied = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    is_known = ~pc.is_in(tidied, pa.array(_BLANKS, pa.large_string())).to_numpy(zero_copy_only=False)
    renumbered = np.append(np.where(is_known, np.cumsum(is_known) - 1, -1), -1)
    return Field(name, renumbered[codes], encoded.dictionary.filter(is_known).to_numpy(False).tolist())


def _number(text: str) -> float | None:
    number = checks.parse_fraction(text[:50].strip("$€£ ").replace(",", "."))
    return number if number is not None and np.isfinite(number) else None


def _suggests_a_role(path: str) -> bool:
    return (
        column_words.may_be_used(path)
        or column_words.looks_like_grade(path)
        or column_words.looks_like_arm(path)
        or column_words.looks_like_case(path, holds_numbers=False)
    )


@dataclass(frozen=True)
class Candidate:
    """`options` choose it. They are empty for what is read unasked, since to name a column removes its rivals."""

    label: str
    options: Mapping[str, Any]
    asks: Mapping[str, list[Any]] = dataclasses.field(
        default_factory=dict
    )  # what it needs as well, with the values seen
    seen: tuple[float, ...] = ()  # a score's lowest and highest value

    def on_trial(self) -> dict[str, Any]:
        """Its options, with stand-ins for what it asks. They show that the source reads, and give no figure."""
        options = dict(self.options)
        if "passing" in self.asks:
            options["passing"] = self.asks["passing"][:1]
        if "score_range" in self.asks:
            options["score_range"] = [self.seen[0] - 1, self.seen[1] + 1]
        return options


@dataclass(frozen=True)
class Ranking:
    """The candidates for a role, best first. Where it `is_open`, only the user can choose among them."""

    candidates: tuple[Candidate, ...] = ()
    is_open: bool = False


def naming(role: str, column: str) -> Candidate:
    return Candidate(column, {"columns": {role: column}})


def merged(*each: Mapping[str, Any]) -> dict[str, Any]:
    """Several sets of options as one. The later wins, and `columns` add up."""
    options: dict[str, Any] = {}
    for more in each:
        columns = {**(options.get("columns") or {}), **(more.get("columns") or {})}
        options |= more
        if columns:
            options["columns"] = columns
    return options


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
    return all(column_words.names_tokens(name) and column_words.side_of_tokens(name) for name in names)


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
    return column_words.looks_like_outcome(name) or column_words.may_be_rival(name)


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


# To name a column removes its rivals, and so their doubts. So where two candidates disagree, the choice is left open.


UNGRADED = Candidate("no grade", {"ungraded": True})
_MOST_RATINGS = 12


def costs(fields: Fields) -> Ranking:
    found = [each for each in fields.free() if _is_spend(each) and column_words.names_money(each.name)]
    found.sort(key=lambda each: (column_words.kind_of(each.name) != "cost", len(each.name)))
    return _ranking("cost", [fields.read["cost"]] if "cost" in fields.read else [], found)


def tokens(fields: Fields) -> Ranking:
    kinds = dict.fromkeys([*schema.TOKEN_COLUMNS, "total_tokens"])
    found = [each for each in fields.free() if _is_spend(each) and column_words.names_tokens(each.name)]
    return _ranking("total_tokens", [fields.read[kind] for kind in kinds if kind in fields.read], found)


def _is_spend(field: Field) -> bool:
    return field.is_number and not column_words.is_no_spend(field.name)


def _ranking(role: str, read: list[str], found: list[Field]) -> Ranking:
    others = tuple(naming(role, each.name) for each in found)
    if read:
        return Ranking((Candidate(", ".join(read), {}), *others))
    return Ranking(others, is_open=not all(found[0].agrees_with(each) for each in found[1:]))


def grades(fields: Fields, given: Mapping[str, Any]) -> Ranking:
    """A field that may count against a run comes after `UNGRADED`, so it is never proposed."""
    read = _grade_as_read(fields)
    named = [each for each in fields.free() if _names_a_grade(each.name)]
    against = [each for each in named if column_words.lower_is_better(each.name) and len(each.values) > 1]
    usable = [each for each in named if not column_words.lower_is_better(each.name) and _can_grade(each)]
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
    return column_words.names_a_grade(name) or column_words.names_success(name)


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
