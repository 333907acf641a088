"""Cells to values. A cell that cannot be read stops the load, with its row, its column and the cure."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit import checks, schema
from savings_kit.challenges.readings import Rival
from savings_kit.errors import InputError, SavingsKitError
from savings_kit.findings import Finding, about_each, with_cure
from savings_kit.schema import Columns, Schema
from savings_kit.stats.intervals import Flags, Floats, Ints
from savings_kit.tables import column_words, numbers, privacy
from savings_kit.tables.table import (
    Table,
    as_text,
    is_coded_text,
    is_text,
    plain_array,
    with_paths,
    without_point_zero,
)

MAX_COUNT = 10**15  # above this a float no longer holds every whole number
BLANK = -1
_TOTALS = ("total", "totals", "grand total", "sum")
_IDS = {name for name, role in schema.ROLES.items() if role.type == "id"}
_KEPT_AS_TEXT = {name for name, role in schema.ROLES.items() if role.type in ("id", "label")} | {"started_at"}
# A count since 1970, a serial number, a date in digits, or one with its month in letters.
_TIME = re.compile(
    r"(?i)\s*((\d{8,}|(4\d|5[0-4])\d{3})([.,][\de+]*)?\s*$|\d+[./-]\w+[./-]\d|20\d\d-\d\d|[\w ,.]*[a-z]{3}.* 20\d\d\b)"
)


def blanks(array: pa.Array) -> Flags:
    missing: Flags = array.is_null().to_numpy(zero_copy_only=False)
    return missing


def named(codes: Ints, names: Sequence[str]) -> pa.Array:
    """The reverse of `Cells.words`."""
    return pa.array(names, pa.large_string()).take(pa.array(codes, mask=codes == BLANK))


class Cells:
    """The known columns of one table, less its empty rows."""

    def __init__(self, table: Table, schema: Schema, columns: Columns, decimal: str | None = None) -> None:
        self.table = table = with_paths(table, columns.values())
        self.schema, self.columns = schema, columns
        self.positions = schema.locate(table.header, columns, table.source)
        self.currency: str | None = None
        self.has_amounts = False
        self.kept_as_text = set(_KEPT_AS_TEXT)  # the columns that must give out no prompt or reply
        self.renamed: dict[str, dict[str, str]] = {}  # by column, the short name of each such text
        self._texts: dict[str, tuple[pa.Array, pa.Array]] = {}  # a column as it was, and as `text` gave it
        self.signs: dict[str, str] = {}  # the currency in the cells of each column that was read
        self._chosen_mark = None if decimal is None else checks.choice("decimal", decimal, (".", ","))
        self._mark = self._chosen_mark
        for name in schema.of_type("time"):
            if name not in self and name not in columns and (times := self._likely_times()):
                self.positions[name] = times[0]
        self._arrays = {name: self._column(position) for name, position in self.positions.items()}
        self.rows = self._filled_rows()
        if len(self.rows) < len(table.labels):
            self._arrays = {name: array.take(self.rows) for name, array in self._arrays.items()}

    @property
    def decimal_mark(self) -> str:
        """The one that was given or that the numbers read so far have shown, or else the likely one."""
        return self._mark or ("," if self.table.separator == ";" else ".")

    def _likely_times(self) -> list[int]:
        """The positions of the free columns whose names may be a time's, and most of whose first cells are times."""
        found = []
        names = list(map(schema.plain_name, self.table.header))
        for position in (names.index(name) for name in schema.LIKELY_TIMES if name in names):
            sample = self.table.column(position).drop_null()[:_SAMPLED].to_pylist()
            times = [value for value in sample if _TIME.match(str(value))]
            if 2 * len(times) > len(sample) and position not in self.positions.values():
                found.append(position)
        return found

    def _column(self, position: int) -> pa.Array:
        self.table.check(position)
        return self.table.column(position)

    def take(self, name: str, position: int) -> None:
        """Use one more column, under this name."""
        array = self._column(position)
        self.positions[name] = position
        self._arrays[name] = array if len(self.rows) == len(array) else array.take(self.rows)

    def take_path(self, path: str) -> None:
        self.table = with_paths(self.table, [path])
        self.take(path, list(self.table.header).index(path))

    def rewrite(self, name: str, array: pa.Array) -> None:
        self._arrays[name] = array

    def drop(self, name: str) -> None:
        del self.positions[name], self._arrays[name]

    def keep_rows(self, kept: Flags) -> None:
        self.rows = self.rows[kept]
        self._arrays = {name: array.filter(kept) for name, array in self._arrays.items()}

    def array(self, name: str) -> pa.Array:
        """Unchecked, in the type that the table gave it."""
        return plain_array(self._arrays[name])

    def is_boolean(self, name: str) -> bool:
        return bool(pa.types.is_boolean(self._arrays[name].type))

    def __contains__(self, name: str) -> bool:
        return name in self.positions

    def __len__(self) -> int:
        return len(self.rows)

    def heading(self, name: str) -> str:
        return self.table.header[self.positions[name]]

    def place(self, row: int) -> str:
        return self.table.place(int(self.rows[row]))

    def quoted(self, name: str, row: int) -> str:
        """A cell as a message may show it."""
        value = self._arrays[name][row].as_py()
        if value is None or value == "":
            return "the blank"
        if isinstance(value, dict | list):
            return "a list or an object"
        return repr(str(value)) if privacy.may_quote(str(value), self.heading(name)) else "a long text"

    def refuse(self, name: str, bad: Flags, problem: str, kind: type[SavingsKitError] = InputError) -> None:
        """Raise if any row is `bad`. `problem` goes on from the cell's value."""
        if bad.any():
            row, others = int(bad.argmax()), int(bad.sum()) - 1
            also = f" The same holds for {others:,} more." if others else ""
            raise kind(
                f"{self.place(row)}, column {self.heading(name)!r}: {self.quoted(name, row)} {problem}{also}"
            )

    def refuse_totals(self) -> None:
        """For a table with no required text column, whose blank would give a row of totals away."""
        for name, array in self._arrays.items():
            if len(array) > 1 and str(array[-1].as_py()).strip(" :").lower() in _TOTALS:
                self.refuse(name, self.rows == self.rows[-1], "marks a row of totals. Remove that row.")
        if "cost" in self and len(self) > 1:
            costs = self.values("cost", whole=False)
            above = costs[:-1][np.isfinite(costs[:-1])]
            if numbers.are_varied(above) and numbers.is_sum(costs[-1], above):
                problem = "is the sum of the costs above it, as in a row of totals. Remove that row."
                self.refuse("cost", self.rows == self.rows[-1], problem)

    def text(self, name: str) -> pa.Array:
        """Text, with null for a blank. Spaces around what a person typed are not part of it."""
        if name in self._texts and self._texts[name][0] is self._arrays[name]:
            return self._texts[name][1]
        array = self.array(name)
        if not is_text(array.type):
            try:
                array = as_text(array) if name in _IDS else array.cast(pa.large_string())
            except pa.ArrowException:
                self.refuse(name, ~blanks(array), "is not a single value. Give one plain value a cell.")
                return pa.nulls(len(array), pa.large_string())
        self._texts[name] = self._arrays[name], self._tidied(name, array)
        return self._texts[name][1]

    def holds_labels(self, name: str) -> bool:
        """Whether a column that nobody asked for has only IDs and titles."""
        self.kept_as_text.add(name)
        self.text(name)
        return name not in self.renamed

    def as_given(self, name: str) -> list[Any]:
        """Untrimmed, and with any nesting."""
        values = self.table.values(self.positions[name])
        return [values[row] for row in self.rows]

    def _tidied(self, name: str, array: pa.Array) -> pa.Array:
        if self.table.separator is not None:
            array = pc.utf8_trim_whitespace(array)
        if np.frombuffer(array.buffers()[2] or b"", np.uint8).max(initial=0) > 127:
            # An accent is one name, however it was typed. Older Arrow's own NFC does not compose.
            array = _rewritten(array, lambda text: unicodedata.normalize("NFC", text))
        if name in _IDS:
            array = without_point_zero(array)
        if self.table.is_guarded:
            array = pc.replace_substring_regex(array, r"(?s)^'(.*?)'?$", r"\1")
        if name in self.kept_as_text:
            array = self._without_content(name, array)
        lengths = pc.binary_length(array)
        if pc.min(lengths).as_py() == 0:
            array = pc.if_else(pc.equal(lengths, 0), None, array)
        return array.cast(pa.large_string())

    def _without_content(self, name: str, array: pa.Array) -> pa.Array:
        if name == "reason":
            return _rewritten(array, privacy.safe_reason)
        if not (names := privacy.new_names(array, self.heading(name))):
            return array
        self.renamed.setdefault(name, {}).update(names)
        return _rewritten(array, lambda text: names.get(text, text))

    def words(self, name: str, meanings: Mapping[str, int], problem: str) -> Ints:
        """Each cell's meaning, in any letter case, or `BLANK`."""
        if self.is_boolean(name) and {"true", "false"} <= meanings.keys():
            flags = self._arrays[name]
            meant = np.where(np.asarray(flags.fill_null(False)), meanings["true"], meanings["false"])
            return np.where(blanks(flags), BLANK, meant) if flags.null_count else meant
        distinct, index = self.distinct(name)
        words = [numbers.tidy(word) for word in distinct]
        codes = np.array(
            [meanings.get(word, BLANK if word in numbers.UNKNOWN_WORDS else -2) for word in words]
        )
        found: Ints = codes.take(index)
        self.refuse(name, found < BLANK, problem)
        return found

    def counts(self, name: str, negative: type[SavingsKitError] = InputError) -> Floats:
        """Whole numbers: NaN where unknown."""
        values = self.values(name, whole=True)
        if (
            pa.types.is_integer(self._arrays[name].type)
            and len(values)
            and 0 <= values.min() <= values.max() <= MAX_COUNT
        ):
            return values
        self.refuse(name, values < 0, "is negative, which no count is. Correct it.", negative)
        self.refuse(name, values > MAX_COUNT, "is too large to be a count. Correct it.")
        self.refuse(
            name,
            values > np.floor(values),
            "is not a whole number. Correct it; if its mark separates thousands, give the file's decimal mark "
            "with decimal= or --decimal.",
        )
        return values

    def seconds(self, name: str) -> Floats:
        """Times, in the unit that the column's name gives, or else in seconds."""
        values = self.values(name, whole=False)
        self.refuse(name, (values < 0) | (values > MAX_COUNT), "is no length of time. Correct it.")
        return values * column_words.seconds_in(self.heading(name))

    def scores(self, name: str) -> tuple[Floats, Flags]:
        """The numbers, with ``90%`` as 0.9, and which were written as percentages."""
        if not is_text(self.array(name).type):
            return self.values(name, whole=False), np.zeros(len(self), bool)
        given = self._arrays[name]
        is_percent = np.asarray(pc.match_substring_regex(plain_array(given), r"%\s*$").fill_null(False))
        self._arrays[name] = pc.replace_substring_regex(plain_array(given), r"\s*%\s*$", "")
        values = self.values(name, whole=False)
        self._arrays[name] = given
        return np.where(is_percent, values / 100, values), is_percent

    def values(self, name: str, *, whole: bool) -> Floats:
        array = self.array(name)
        kind = array.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_null(kind):
            return as_floats(array)
        if is_text(array.type) and (whole or (self._mark != "," and self.table.separator != ";")):
            try:
                return as_floats(array.cast(pa.int64() if whole else pa.float64()))
            except pa.ArrowInvalid:
                pass
        return self._spelled_numbers(name, whole=whole)

    def _spelled_numbers(self, name: str, *, whole: bool) -> Floats:
        distinct, index = self.distinct(name)
        spellings = [numbers.spell(text) for text in distinct]
        found = [spelled for spelled in spellings if spelled]
        proven = {spelled.decimal_mark for spelled in found} - {None}
        if self._mark is None and len(proven) == 1:
            self._mark = proven.pop()
        currencies = sorted({spelled.currency for spelled in found if spelled.currency})
        if len(currencies) > 1:
            raise InputError(
                f"{self.table.source}, column {self.heading(name)!r}: it mixes the currencies "
                f"{checks.listing(currencies)}. Convert them to one."
            )
        if currencies:
            self.signs[name] = currencies[0]

        values = np.full(len(distinct), np.nan)
        ambiguous, unreadable = np.zeros((2, len(distinct)), bool)
        for at, spelled in enumerate(spellings):
            if spelled is None:
                unreadable[at] = numbers.tidy(distinct[at]) not in numbers.UNKNOWN_WORDS
            elif (mark := self._mark_for(spelled, whole=whole)) is None:
                ambiguous[at] = True
            elif (value := spelled.value(mark)) is None:
                unreadable[at] = True
            else:
                values[at] = value
        self.refuse(
            name, unreadable[index], "is not a number. Correct it, or leave it blank if it is unknown."
        )
        self.refuse(
            name,
            ambiguous[index],
            'is ambiguous: its mark may separate thousands or decimals. Give the decimal mark with decimal="," '
            'or decimal="." (--decimal).',
        )
        return values[index]

    def _mark_for(self, spelled: numbers.Spelled, *, whole: bool) -> str | None:
        if not spelled.is_ambiguous:
            return self._chosen_mark or spelled.decimal_mark or "."
        if self._mark is not None:
            return self._mark
        continental = self.table.separator == ";"
        if "," in spelled.digits:
            return "." if whole else None
        if continental:
            return "," if whole else None
        return "."

    def distinct(self, name: str) -> tuple[list[str], Ints]:
        """A column's different texts, and each row's place among them."""
        if is_coded_text(coded := self._arrays[name]):
            words = self._tidied(name, coded.dictionary).fill_null("").to_pylist()
            if not coded.null_count:
                return words, coded.indices.to_numpy().astype(np.intp)
            return [*words, ""], coded.indices.cast(pa.int64()).fill_null(len(words)).to_numpy()
        encoded = self.text(name).dictionary_encode(null_encoding="encode")
        return encoded.dictionary.fill_null("").to_pylist(), encoded.indices.to_numpy()

    def _filled_rows(self) -> Ints:
        rows = np.arange(len(self.table.labels))
        if any(pa.types.is_primitive(each.type) and not each.null_count for each in self._arrays.values()):
            return rows
        first = min(self.positions.values(), default=0)
        empty = rows
        width = len(self.table.header) - self.table.from_folders
        for position in [min(first, width - 1), *range(width)] if width else []:
            if not len(empty):
                return rows
            array = plain_array(self.table.column(position))
            array = array if empty is rows else array.take(empty)
            if is_text(array.type):
                blank = pc.or_(pc.utf8_is_space(array), pc.equal(pc.binary_length(array), 0)).fill_null(True)
            else:
                blank = array.is_null()
            empty = empty[blank.to_numpy(zero_copy_only=False)]
        return np.delete(rows, empty)


def _rewritten(texts: pa.Array, rewrite: Callable[[str], str | None]) -> pa.Array:
    coded = texts.dictionary_encode()
    return pa.array(map(rewrite, coded.dictionary.to_pylist()), pa.large_string()).take(coded.indices)


def as_floats(array: pa.Array) -> Floats:
    values: Floats = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


_SAMPLED = 200  # cells, to tell a column of numbers


def take_by_words(cells: Cells, wanted: Collection[str]) -> list[str]:
    """Take each of the `wanted` that the table lacks, if just one column could be it. Gives those that it took."""
    found = column_words.sole_candidates(cells.table.header, list(cells.positions.values()))
    taken = [ours for ours in found if ours in wanted and ours not in cells]
    for ours in taken:
        cells.take(ours, found[ours])
    return taken


def drop_unreadable(cells: Cells, guessed: Collection[str]) -> list[Finding]:
    """A count or a time that nobody asked for must not stop the load."""
    findings = []
    for name in guessed:
        try:
            if name == "seconds":
                cells.seconds(name)
            elif name in (*schema.TOKEN_COLUMNS, "total_tokens"):
                cells.counts(name)
            elif name == "model" and not cells.holds_labels(name):
                raise InputError("places it reads like a prompt or a reply.")
        except InputError as error:
            why = str(error).removeprefix(f"{cells.table.source}, ")
            findings.append(
                Finding("columns_not_read", f"{cells.heading(name)!r} was not read as {name}: in {why}")
            )
            cells.drop(name)
    return findings


def about_the_rest(cells: Cells, rivals: Collection[Rival] = ()) -> list[Finding]:
    """The challenges tell of the `rivals`."""
    taken = set(cells.positions.values())
    challenged = {name for rival in rivals for name in (rival.name, rival.column)}
    names = [
        name
        for position, name in enumerate(cells.table.header)
        if position not in taken
        and name not in challenged
        and name not in ("known_cost", "calls_without_cost")  # of `sum_calls`, which only describe its cost
        and (
            column_words.looks_like_spend(name)
            or ("seconds" not in cells and column_words.looks_like_time(name))
        )
        and holds_numbers(cells.table.column(position))
    ]
    if not names:
        return []
    said = "These columns look like tokens, money or time, and are in no figure"
    return [
        about_each("columns_not_read", said, names, "If one should be, name it with columns= or --column.")
    ]


def holds_numbers(column: pa.Array) -> bool:
    values = column.drop_null()[:_SAMPLED].to_pylist()
    return any(
        not isinstance(value, bool) and numbers.spell(str(value)[:50].removesuffix("%")) for value in values
    )


def read_tokens(cells: Cells, includes_cache: bool | None, findings: list[Finding]) -> dict[str, Floats]:
    checks.flag("input_includes_cache", includes_cache or False)
    tokens = {name: cells.counts(name) for name in (*schema.TOKEN_COLUMNS, "total_tokens") if name in cells}
    if "input_tokens" not in tokens:
        return tokens
    cached = [tokens[name] for name in ("cache_read_tokens", "cache_write_tokens") if name in tokens]
    if includes_cache:
        if not cached:
            raise schema.RUNS.missing(["cache_read_tokens"], cells.table.header, cells.table.source)
        cells.refuse(
            "input_tokens",
            tokens["input_tokens"] < np.nansum(cached, axis=0),
            "is below the run's cache counts, so it cannot include them. Leave out input_includes_cache.",
        )
        tokens["input_tokens"] = tokens["input_tokens"] - np.sum(cached, axis=0)
    elif includes_cache is None and (heading := _suggests_inclusion(cells, tokens)):
        tokens["input_tokens"] = np.full(len(cells), np.nan)
        text = (
            f"The column {heading!r} suggests that the input tokens include cached ones, so no input-token "
            "figure is given. Costs are not affected."
        )
        cure = (
            "Settle it with input_includes_cache=True or False "
            "(--input-includes-cache or --input-excludes-cache)."
        )
        findings.append(with_cure("input_may_include_cache", text, cure))
    return tokens


def is_input_apart(cells: Cells, includes_cache: bool | None) -> bool:
    """Whether the user or the names settle it. Those say "uncached", or are the names in Anthropic's replies."""
    if includes_cache is not None:
        return True
    if "input_tokens" not in cells or "cache_read_tokens" not in cells:
        return False
    own_names = [
        schema.plain_name(cells.heading(name).rpartition(".")[2])
        for name in ("input_tokens", "cache_read_tokens")
    ]
    return "uncached" in own_names[0] or own_names == ["input_tokens", "cache_read_input_tokens"]


def _suggests_inclusion(cells: Cells, tokens: dict[str, Floats]) -> str | None:
    """The heading that suggests it, where the counts allow it."""
    if "cache_read_tokens" not in cells:
        return None
    reads = tokens["cache_read_tokens"]
    if not (reads > 0).any() or (reads > tokens["input_tokens"]).any():
        return None  # it makes no difference, or the input cannot hold them
    return column_words.suggests_cache_in_input(
        cells.heading("cache_read_tokens"), cells.heading("input_tokens")
    )
