"""CSV and its kin: find the header below any titles, then read every cell as text."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv

from savings_kit.errors import InputError
from savings_kit.io.tables.table import MAX_PREAMBLE_LINES, Score, Table, no_header, plain_array

SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 1 << 20
_SURELY_A_HEADER = 3  # known column names in one row


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    preamble: list[str]
    lines: int  # up to the end of the header
    characters: int
    padded: bool  # a space follows each separator


def find_layout(text: str, source: str, score: Score) -> Layout:
    lines = list(itertools.islice(io.StringIO(text[:_HEAD_CHARACTERS], newline=""), MAX_PREAMBLE_LINES))
    best, found = 0.0, None
    for start, line in enumerate(lines):
        remark = line.lstrip('" ').startswith("#")
        for separator in (mark for mark in SEPARATORS if mark in line):
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            try:
                cells = [cell.strip() for cell in next(reader)]
            except csv.Error:
                continue
            merit = score(cells) - remark / 2
            if merit > best and merit >= 1:
                best, found = merit, (start, start + reader.line_num, separator, cells)
        if best >= _SURELY_A_HEADER and best.is_integer():
            break
    if found is None:
        raise no_header(source, re.split(f"[{SEPARATORS}]", lines[0] if lines else ""))
    start, end, separator, header = found
    preamble = [_as_typed(line, separator) for line in lines[:start]]
    return Layout(
        separator, header, preamble, end, sum(map(len, lines[:end])), separator + " " in lines[start]
    )


def _as_typed(line: str, separator: str) -> str:
    """A line above the header, without the padding and quotes that a spreadsheet adds."""
    line = line.rstrip().rstrip(separator)
    if line.startswith('"') or f'{separator}"' in line:
        try:
            return separator.join(next(csv.reader([line], delimiter=separator))).rstrip(separator)
        except csv.Error:
            pass
    return line


def read_delimited(text: str, source: str, score: Score) -> Table:
    layout = find_layout(text, source, score)
    return read_body(text, layout, source, layout.lines + 1, start=layout.characters)


def read_body(text: str, layout: Layout, source: str, first_line: int, start: int = 0) -> Table:
    """The rows of `text` from the character `start`."""
    labels: Sequence[int]
    columns = None if layout.padded else _read_regular(text, start, layout)
    if columns is None:
        labels, columns = _read_irregular(text[start:], layout, source, first_line)
    else:
        labels = range(first_line, first_line + len(columns[0]))

    def column(position: int) -> pa.Array:
        return plain_array(columns[position])

    return Table(source, layout.header, column, labels, "row", layout.preamble, layout.separator)


def _read_regular(text: str, start: int, layout: Layout) -> list[pa.Array] | None:
    """The fast way, for one full row a line. Anything else is left to the reader that can name the fault."""
    names = [str(position) for position in range(len(layout.header))]
    data, skip = text.encode(), len(text[:start].encode())
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[skip:]),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if data.find(b'"', skip) >= 0 and (
        data.count(b'"', skip) % 2 or table.num_rows != data.count(b"\n", skip) + (data[-1:] != b"\n")
    ):
        return None
    return list(table.columns)


def _read_irregular(
    body: str, layout: Layout, source: str, first_line: int
) -> tuple[list[int], list[pa.Array]]:
    width = len(layout.header)
    named = max(position for position, name in enumerate(layout.header) if name) + 1
    labels, rows = [], []
    for line, cells in _records(body, layout.separator, source, first_line):
        filled = [cell for cell in cells if cell.strip()]
        if not filled or (len(cells) == 1 and cells[0].lstrip().startswith("#")):
            continue
        if len(cells) < named or any(cell.strip() for cell in cells[width:]):
            cure = (
                "If the file was cut short, export it again; if the row is a note, remove it."
                if len(cells) < named
                else f"Put quotes around any value that holds {layout.separator!r}."
            )
            raise InputError(
                f"{source}, row {line}: {len(cells)} cells, where the header has {named}. {cure}"
            )
        labels.append(line)
        rows.append(cells + [""] * (width - len(cells)))
    return labels, [
        pa.array([row[position] or None for row in rows], pa.string()) for position in range(width)
    ]


def _records(body: str, separator: str, source: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    # A cell may hold a transcript.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(body), 2**31 - 1)))
    reader = csv.reader(
        io.StringIO(body, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(
            f"{source}, row {line}: a quoted value does not close where its cell ends. "
            "If the file was cut short, export it again; otherwise correct the quotes."
        ) from None
