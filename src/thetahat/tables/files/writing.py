"""A table of results as bytes, in the format that the file's name asks for. Labels stay text."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from thetahat.spec.errors import DataError, ModelError, listing
from thetahat.tables.files.cells import is_number

Records = list[dict[str, Any]]
_EXCEL_ROWS = 2**20


def _rows(table: Records) -> list[list[Any]]:
    return [list(table[0]), *([None if cell != cell else cell for cell in row.values()] for row in table)]


def _delimited(separator: str, table: Records) -> bytes:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
        runs = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) and not is_number(cell)
        return f"'{cell}" if runs else cell

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(inert, row) for row in _rows(table))
    content = text.getvalue()
    return content.encode("utf-8" if content.isascii() else "utf-8-sig")  # Excel needs the mark to show accents


def _excel(table: Records) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(table) >= _EXCEL_ROWS:
        raise DataError(f"The table has {len(table):,} rows, which is more than Excel holds. Write .csv or .parquet.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("thetahat")

    def cell(value: Any) -> Any:
        if not (isinstance(value, str) or (isinstance(value, float) and math.isinf(value))):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", str(value)))
        text.data_type = "s"  # or a label that starts with = is stored as a formula
        return text

    for row in _rows(table):
        sheet.append([cell(value) for value in row])
    book.save(content := io.BytesIO())
    return content.getvalue()


def _parquet(table: Records) -> bytes:
    from pyarrow import Table, parquet

    parquet.write_table(
        Table.from_pylist([dict(zip(table[0], row)) for row in _rows(table)[1:]]), content := io.BytesIO()
    )
    return content.getvalue()


_FORMATS: dict[str, Callable[[Records], bytes]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".xlsx": _excel,
    ".parquet": _parquet,
}


def encoder(name: str) -> Callable[[Records], bytes]:
    if Path(name).suffix.lower() not in _FORMATS:
        raise ModelError(f"--out writes {listing(_FORMATS)} files, and {name!r} is none of them.")
    return _FORMATS[Path(name).suffix.lower()]
