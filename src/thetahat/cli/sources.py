"""Opens a file of any format as a DuckDB view named `cells`, with columns c0, c1, ..."""

from __future__ import annotations

import codecs
import csv
import glob
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from thetahat.cli.layout import Row, find_separator, is_list, is_spaced, items, split
from thetahat.spec.errors import DataError, listing, unknown
from thetahat.spec.types import Ints

MAX_COLUMNS = 16_384
_HEAD_ROWS = 200
_SAMPLE_BYTES = 2**24
_PARALLEL_FROM = 2**23  # bytes
_NUMERIC_TYPES = ("tinyint", "smallint", "integer", "bigint", "hugeint", "float", "double", "decimal")


@dataclass(frozen=True)
class Dialect:
    """What the user said about the file. None is to be worked out."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    encoding: str | None = None
    sheet: str | None = None
    totals: str | None = None


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _only(path: Path) -> str:
    """DuckDB would take brackets and stars in a name for a pattern."""
    return _literal(glob.escape(str(path.resolve())))


class Source:
    """`head` is the first rows as text, the empty ones too."""

    head: list[Row]
    width: int
    separator = ","
    header: int | None = None  # its position, where the format fixes it
    rows_in_view = True  # whether the view begins with the file's first row
    typed: frozenset[int] = frozenset()  # the columns that are stored as numbers

    def __init__(self) -> None:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
        self.database = duckdb.connect(config=offline)  # type: ignore[arg-type]
        self.database.execute("SET enable_progress_bar = false")

    def select(self, expressions: Iterable[str], where: str = "true") -> list[Any]:
        """One array for each expression, in the file's order."""
        named = ", ".join(f"{expression} AS e{place}" for place, expression in enumerate(expressions))
        return list(self.database.sql(f"SELECT {named} FROM cells WHERE {where}").fetchnumpy().values())

    def row_numbers(self, count: int) -> Ints:
        return np.arange(1, count + 1)


class Parquet(Source):
    header, rows_in_view = 0, False

    def __init__(self, path: Path) -> None:
        super().__init__()
        table = f"read_parquet({_only(path)}, hive_partitioning = false)"
        relation = self.database.sql(f"FROM {table}")
        self.width = len(relation.columns)
        self.typed = frozenset(
            place for place, kind in enumerate(relation.types) if kind.id.removeprefix("u") in _NUMERIC_TYPES
        )
        columns = ", ".join(
            f"#{place + 1}{'' if place in self.typed else '::VARCHAR'} AS c{place}" for place in range(self.width)
        )
        self.database.execute(f"CREATE VIEW cells AS SELECT {columns}, NULL::VARCHAR AS c{self.width} FROM {table}")
        first = self.database.sql(f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM {table} LIMIT {_HEAD_ROWS}")
        self.head = [relation.columns, *first.fetchall()]


class Text(Source):
    """A UTF-8 file. The view has one column more than the first rows, to catch a later row that is too long."""

    def __init__(self, path: Path, separator: str) -> None:
        super().__init__()
        self.path, self.separator = path, separator
        self.head = list(split(_first_lines(path), separator))
        self.width = max(map(len, self.head), default=0)
        if self.width > MAX_COLUMNS:
            raise DataError(f"The file has {self.width:,} columns, and the limit is {MAX_COLUMNS:,}.")
        self._define(parallel=path.stat().st_size > _PARALLEL_FROM)

    def _define(self, parallel: bool) -> None:
        self._parallel = parallel
        columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(self.width + 1))
        self.database.execute(
            f"""CREATE OR REPLACE VIEW cells AS FROM read_csv({_only(self.path)}, columns = {{{columns}}},
            delim = {_literal(self.separator)}, quote = '"', escape = '"', header = false, auto_detect = false,
            null_padding = true, strict_mode = false, compression = 'none', hive_partitioning = false,
            parallel = {parallel})"""
        )

    def select(self, expressions: Iterable[str], where: str = "true") -> list[Any]:
        expressions = list(expressions)
        try:
            return super().select(expressions, where)
        except duckdb.Error:
            if not self._parallel:
                raise
        self._define(parallel=False)  # threads cannot share a file that has line breaks inside its cells
        return super().select(expressions, where)

    def row_numbers(self, count: int) -> Ints:
        """As a spreadsheet numbers them: DuckDB passes over empty lines."""
        if _count_lines(self.path) == count:
            return super().row_numbers(count)
        numbers, number = [], 0
        with self.path.open(encoding="utf-8-sig") as lines:
            try:
                for number, row in enumerate(split(lines, self.separator, strict=True), 1):
                    if row:
                        numbers.append(number)
            except csv.Error:
                raise DataError(f'Row {number + 1} has a quotation mark (") that is not closed properly.') from None
        if len(numbers) != count:
            raise DataError("The rows cannot be told apart. Check the file's quotation marks and line ends.")
        return np.array(numbers)


def _first_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as lines:
        return list(islice(iter(partial(lines.readline, _SAMPLE_BYTES), ""), _HEAD_ROWS))


def _count_lines(path: Path) -> int:
    count, last = 0, b""
    with path.open("rb") as stream:
        while block := stream.read(2**18):
            count, last = count + int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10)), block
    return count + 1 - last[len(last.rstrip(b"\r\n")) :].count(b"\n")


def _rewritten(rows: Iterable[Iterable[Any]], folder: Path, separator: str = ",") -> Text:
    path = folder / "rewritten.csv"
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=separator, lineterminator="\n").writerows(rows)
    return Text(path, separator)


def _excel_rows(path: Path, wanted: str | None) -> Iterator[Iterable[Any]]:
    from openpyxl import load_workbook

    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and validation rules, which are not read
        try:
            values, formulas = (load_workbook(stream, read_only=True, data_only=only) for only in (True, False))
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
            raise DataError(f"The file is not an Excel workbook that can be read: {error}") from None
        for sheet in (*values.worksheets, *formulas.worksheets):
            sheet.reset_dimensions()  # some programs record too small a size
        name = _choose_sheet(values.worksheets, wanted)
        for row, written in zip(values[name].values, formulas[name].values):
            # A formula that was never calculated is not an empty cell.
            yield [formula if value is None and _is_bare(formula) else value for value, formula in zip(row, written)]


def _is_bare(formula: Any) -> bool:
    """Whether a cell holds a formula that could not have given an empty text."""
    return formula is not None and '""' not in str(formula)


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


def open_source(name: str, dialect: Dialect, folder: Path) -> Source:
    """`folder` takes any copy that is needed."""
    path = Path(name)
    if name == "-" or not path.is_file():  # a pipe can be read only once
        path = folder / "input"
        with path.open("wb") as copy, sys.stdin.buffer if name == "-" else open(name, "rb") as stream:
            shutil.copyfileobj(stream, copy)
    with path.open("rb") as stream:
        signature = stream.read(4)
    if signature == b"PAR1":
        return Parquet(path)
    if signature == b"PK\x03\x04":
        return _rewritten(_excel_rows(path, dialect.sheet), folder)
    if signature == b"\xd0\xcf\x11\xe0":
        raise DataError("The workbook is in the old .xls format or has a password. Save it as plain .xlsx or CSV.")
    if dialect.encoding and codecs.lookup(dialect.encoding).name != "utf-8":
        text, path = path.read_text(dialect.encoding), folder / "decoded"
        path.write_text(text, "utf-8")
    return _open_text(path, dialect, folder)


def _open_text(path: Path, dialect: Dialect, folder: Path) -> Text:
    lines = _first_lines(path)
    separator = dialect.separator or find_separator(lines, dialect.decimal)
    if dialect.separator != "\t" and is_list(lines, separator):
        every = path.read_text("utf-8-sig").splitlines()
        return _rewritten(([item] for line in every for item in items(line, separator)), folder, "\t")
    if separator == " " or (not dialect.separator and is_spaced(lines, separator)):
        with path.open(encoding="utf-8-sig") as stream:
            return _rewritten(split((" ".join(line.split()) for line in stream), " "), folder, "\t")
    return Text(path, separator)
