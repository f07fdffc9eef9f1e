"""The rows of an Excel sheet, as a reader sees them."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries

from thetahat.spec.errors import DataError, listing, unknown


def excel_rows(path: Path, wanted: str | None) -> Iterator[list[Any]]:
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and validation rules, which are not read
        try:
            values, formulas = (load_workbook(stream, read_only=True, data_only=only) for only in (True, False))
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
            raise DataError(f"The file is not an Excel workbook that can be read: {error}") from None
        for sheet in (*values.worksheets, *formulas.worksheets):
            sheet.reset_dimensions()  # some programs record too small a size
        name = _choose_sheet(values.worksheets, wanted)
        merged, spans, width = _merged(values[name]), dict[int, tuple[int, Any]](), 0
        for number, (row, written) in enumerate(zip(values[name].values, formulas[name].values), 1):
            width = max(width, len(row))
            cells = [*map(_shown, row, written), *[None] * (width - len(row))]
            spans |= {column: (last, cells[column]) for column, last in merged.get(number, ()) if column < width}
            for column, (last, value) in spans.items():
                if number <= last and any(cell is not None for cell in row):
                    cells[column] = value
            yield cells


def _merged(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By their first row, the column and last row of merged cells. openpyxl lists them only for a sheet in memory."""
    found = dict[int, list[tuple[int, int]]]()
    with sheet._get_source() as source:
        for cells in re.findall(rb"mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)", source.read()):
            left, top, _, bottom = range_boundaries(cells.decode())
            found.setdefault(top, []).append((left - 1, bottom))
    return found


def _shown(value: Any, formula: Any) -> Any:
    if value is None and '""' not in str(formula):  # a formula that was never calculated is not an empty cell
        return formula
    return value.date() if isinstance(value, datetime) and value.time() == time() else value


def _choose_sheet(sheets: list[Any], wanted: str | None) -> str:
    if wanted is not None:
        titles = {sheet.title.casefold(): str(sheet.title) for sheet in sheets}
        if wanted.casefold() not in titles:
            raise DataError(unknown("sheet", wanted, titles.values()))
        return titles[wanted.casefold()]
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    used = [sheet for sheet in visible if any(cell is not None for row in sheet.values for cell in row)]
    if len(used) > 1:
        used = [s for s in used if any(isinstance(cell, (int, float)) for row in s.values for cell in row)] or used
    if len(used) > 1:
        raise DataError(f"The workbook has data in {listing(repr(s.title) for s in used)}. Choose one with --sheet.")
    return str((used or sheets)[0].title)
