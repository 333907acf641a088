"""The fields of some records, nested ones too, with what their values are like."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.io.runs.grades import PASS_WORDS
from savings_kit.io.tables import column_words, nested, numbers
from savings_kit.io.tables.table import Table, plain_array
from savings_kit.stats.arrays import Floats, Ints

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
    paths = nested.inner_paths(table)
    if len(table.labels) > _MANY_ROWS:
        paths = [path for path in paths if _suggests_a_role(path)]
    return nested.with_paths(table, paths)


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
