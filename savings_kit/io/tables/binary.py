"""Tables in Parquet files and Excel workbooks."""

import io
import itertools
import re
import warnings
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from savings_kit import checks
from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.tables import numbers, units
from savings_kit.io.tables.table import (
    MAX_PREAMBLE_LINES,
    Score,
    Table,
    no_header,
    plain_array,
    struct_positions,
    to_arrow,
)

PARQUET_MAGIC, ZIP_MAGIC, OLD_EXCEL_MAGIC = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_parquet(data: bytes, path: Path) -> Table:
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    except (pa.ArrowException, OSError) as error:
        raise files.unreadable(path, error) from None
    groups = (file.metadata.row_group(index) for index in range(file.num_row_groups))
    if (
        max(sum(group.total_byte_size for group in groups), 8 * file.metadata.num_rows)
        > files.MAX_UNPACKED_BYTES
    ):
        raise files.too_large(path, "unpacks to", files.MAX_UNPACKED_BYTES)
    header = file.schema_arrow.names

    def column(position: int) -> pa.Array:
        try:
            return plain_array(file.read([header[position]]).column(0))
        except (pa.ArrowException, OSError) as error:
            raise files.unreadable(path, error) from None

    structs = struct_positions(file.schema_arrow)
    return Table(str(path), header, column, range(1, file.metadata.num_rows + 1), nested=structs.copy)


def read_workbook(data: bytes, path: Path, score: Score, sheet: str | None) -> Table:
    sheets = _sheets(data, path)
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path}: there is no sheet {sheet!r}. The sheets are {checks.listing(sheets)}.")
        sheets = {sheet: sheets[sheet]}
    headers = {name: _header_row(rows, score) for name, rows in sheets.items()}
    best = max((merit for merit, _ in headers.values()), default=0)
    if best == 0:
        raise no_header(str(path), next((_texts(rows[0]) for rows in sheets.values() if rows), []))
    tables = [name for name, (merit, _) in headers.items() if merit >= min(best, 3)]
    if len(tables) > 1:
        raise InputError(
            f"{path}: the sheets {checks.listing(tables)} each hold a table. Choose one with sheet= or --sheet."
        )
    rows, start = sheets[tables[0]], headers[tables[0]][1]
    body = rows[start + 1 :]

    def column(position: int) -> pa.Array:
        return to_arrow([row[position] if position < len(row) else None for row in body])

    def refuse_formulas(position: int) -> None:
        blank = {
            at for at, row in enumerate(body, start + 2) if position >= len(row) or row[position] is None
        }
        if blank and (uncomputed := sorted(blank & _uncomputed(data, tables[0], position))):
            raise InputError(
                f"{path}, row {uncomputed[0]}, column {_texts(rows[start])[position]!r}: this is a formula with no "
                "stored value, as a program writes it. Open the workbook in Excel or LibreOffice and save it, which "
                "stores the values; or save it from there as CSV."
            )

    preamble = [",".join(_texts(row)).rstrip(",") for row in rows[:start]]
    labels = range(start + 2, len(rows) + 1)
    return Table(str(path), _texts(rows[start]), column, labels, "row", preamble, "", check=refuse_formulas)


def _sheets(data: bytes, path: Path) -> dict[str, list[tuple[Any, ...]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files.check_unpacked_size(archive, path)
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(
                    f"{path}: this archive is not an .xlsx workbook. Unpack it, or save it as CSV."
                )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which we do not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers record too small a range, which would drop rows
            return {
                sheet.title: [tuple(map(_with_unit, row)) for row in sheet.iter_rows()]
                for sheet in book.worksheets
            }
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, OSError) as error:
        raise files.unreadable(path, error) from None


def _with_unit(cell: Any) -> Any:
    """A cell's value. A number whose format shows a currency becomes text with it, as if it had been typed so."""
    if type(cell.value) not in (int, float) or not (unit := _unit_in_format(cell.number_format)):
        return cell.value
    spelled = numbers.spell(repr(cell.value))
    padding = "0" if spelled and spelled.is_ambiguous else ""  # 1.234 could be read as 1234
    return f"{cell.value!r}{padding} {unit}"


@lru_cache(maxsize=256)
def _unit_in_format(number_format: str) -> str:
    """A currency stands in brackets with its locale, as in ``[$€-407]``, or else as literal text."""
    positive = number_format.partition(";")[0]
    if tagged := re.search(r"\[\$([^\]-]+)", positive):
        return tagged[1]
    literal = re.sub(r'\[.*?\]|[_*].|General|[\\"#0?.,()]', "", positive).strip()
    unit = units.alone_in(literal)
    if unit.parts and unit.parts < 1:  # shown in thousands, and stored whole
        return (unit.currency or "").strip()
    return literal if unit else ""


def _uncomputed(data: bytes, sheet: str, position: int) -> set[int]:
    """The rows whose cell in this column is a formula that never gave a text, not even an empty one."""
    import openpyxl

    def rows_of_type(kind: str, *, data_only: bool) -> set[int]:
        with warnings.catch_warnings(action="ignore"):
            table = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)[sheet]
            table.reset_dimensions()
            cells = table.iter_rows(min_col=position + 1, max_col=position + 1)
            return {number for number, (cell,) in enumerate(cells, 1) if cell.data_type == kind}

    formulas = rows_of_type("f", data_only=False)
    return formulas and formulas - rows_of_type("str", data_only=True)


def _header_row(rows: list[tuple[Any, ...]], score: Score) -> tuple[int, int]:
    merits = [score(_texts(row)) for row in itertools.islice(rows, MAX_PREAMBLE_LINES)] or [0]
    return max(merits), merits.index(max(merits))


def _texts(row: tuple[Any, ...]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]
