"""Tables in Parquet files and Excel workbooks."""

import io
import itertools
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from savings_kit import checks
from savings_kit.errors import InputError
from savings_kit.io import files
from savings_kit.io.tables.table import MAX_PREAMBLE_LINES, Score, Table, no_header, plain_array, to_arrow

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

    return Table(str(path), header, column, range(1, file.metadata.num_rows + 1))


def read_workbook(data: bytes, path: Path, score: Score, sheet: str | None) -> Table:
    sheets = _sheets(data, path)
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path}: there is no sheet {sheet!r}. The sheets are {checks.listing(sheets)}.")
        sheets = {sheet: sheets[sheet]}
    headers = {name: _header_row(rows, score) for name, rows in sheets.items()}
    best = max((merit for merit, _ in headers.values()), default=0)
    if best == 0:
        raise no_header(str(path))
    tables = [name for name, (merit, _) in headers.items() if merit >= min(best, 3)]
    if len(tables) > 1:
        raise InputError(
            f"{path}: the sheets {checks.listing(tables)} each hold a table. Choose one with sheet= or --sheet."
        )
    rows, start = sheets[tables[0]], headers[tables[0]][1]
    body = rows[start + 1 :]

    def column(position: int) -> pa.Array:
        return to_arrow([row[position] if position < len(row) else None for row in body])

    preamble = [",".join(_texts(row)).rstrip(",") for row in rows[:start]]
    return Table(str(path), _texts(rows[start]), column, range(start + 2, len(rows) + 1), "row", preamble, "")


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
            return {sheet.title: list(sheet.iter_rows(values_only=True)) for sheet in book.worksheets}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, OSError) as error:
        raise files.unreadable(path, error) from None


def _header_row(rows: list[tuple[Any, ...]], score: Score) -> tuple[int, int]:
    merits = [score(_texts(row)) for row in itertools.islice(rows, MAX_PREAMBLE_LINES)] or [0]
    return max(merits), merits.index(max(merits))


def _texts(row: tuple[Any, ...]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]
