"""Reads the columns that a command asks for, and names every cell that it cannot read."""

from __future__ import annotations

import csv
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np

from thetahat.cli import cells
from thetahat.cli.layout import find_header
from thetahat.cli.sources import Dialect, Source, open_source
from thetahat.cli.totals import totals_rows
from thetahat.spec.errors import DataError, listing, unknown
from thetahat.spec.types import Flags, Floats, Ints
from thetahat.tables.columns import Column

Note = Callable[[str], None]


@contextmanager
def open_sheet(name: str, dialect: Dialect, wanted: Collection[str], note: Note) -> Iterator[Sheet]:
    """`wanted` are names that the header is expected to hold."""
    with TemporaryDirectory() as folder:
        try:
            source = open_source(name, dialect, Path(folder))
            with source.database:
                yield Sheet(source, dialect, wanted, note)
        except (UnicodeError, duckdb.Error, csv.Error) as error:
            if isinstance(error, UnicodeError) or "utf-8" in str(error).lower():
                raise DataError(
                    f"The file is not {dialect.encoding or 'UTF-8'} text. Name its encoding, as in --encoding cp1252 "
                    "(Windows) or --encoding utf-16 (Excel's Unicode text)."
                ) from None
            raise DataError(f"The file cannot be read: {str(error).splitlines()[0]}") from None


class Named(ABC):
    """A table whose column names match whatever their letter case and spacing."""

    names: list[str]

    def has(self, name: str) -> bool:
        return cells.key(name) in map(cells.key, self.names)

    def place(self, name: str) -> int:
        for form in (cells.clean, cells.key):
            places = [place for place, each in enumerate(self.names) if form(each) == form(name)]
            if len(places) > 1:
                raise DataError(
                    f"Columns {listing(place + 1 for place in places)} are all named {name!r}. Rename them."
                )
            if places:
                return places[0]
        raise DataError(self._absent(name))

    def _only(self, places: Sequence[int]) -> str:
        if len(places) > 1:
            raise DataError(f"Choose a column with --column: {listing((repr(self.names[p]) for p in places), 30)}.")
        return self.names[places[0]]

    @abstractmethod
    def _absent(self, name: str) -> str:
        """The message for a name that no column has."""

    @abstractmethod
    def only_column(self, others: Collection[str]) -> str:
        """The column to fit when none is named: the only one with numbers, apart from `others`."""

    @abstractmethod
    def read(self, names: Sequence[str], as_labels: Collection[str] = (), groups: Collection[str] = ()) -> Any:
        """Those columns, as the `data` of a fit."""


class Sheet(Named):
    """The table in a file."""

    def __init__(self, source: Source, dialect: Dialect, wanted: Collection[str], note: Note) -> None:
        self._source, self._dialect, self._note = source, dialect, note
        head = source.head
        if not any(cells.clean(cell) for row in head for cell in row):
            raise DataError("The file is empty.")
        header = self._header(wanted)
        self._top = 0 if header is None else header + 1
        self._width = source.width if header is None else len(head[header])
        self._body = [[*row, *[""] * (self._width - len(row))] for row in head[self._top :]]
        self._given = [""] * self._width if header is None else [cells.clean(cell) for cell in head[header]]
        self.names = [name or f"column{place + 1}" for place, name in enumerate(self._given)]
        if self._given == [""]:
            self.names = ["value"]
        self._skipped = sum(map(bool, head[: self._top])) if source.rows_in_view else 0
        if any(cells.clean(cell) for row in head[: header or 0] for cell in row):
            note(f"The header is row {self._top}. The rows above it are not data.")

    def _header(self, wanted: Collection[str]) -> int | None:
        source, row = self._source, self._dialect.header_row
        if source.header is not None:
            return source.header
        if row is None:
            return find_header(source.head, wanted)
        if not 0 <= row <= len(source.head):
            raise DataError(f"--header-row must be between 0, for no header, and {len(source.head)}.")
        return row - 1 if row else None

    def _sample(self, place: int) -> list[str]:
        return [row[place] for row in self._body]

    def _absent(self, name: str) -> str:
        where = f"The names come from row {self._top}" if self._top else "No header was found"
        advice = f" {where}; --header-row changes that." if self._source.header is None else ""
        if self._width == 1 and cells.key(name) in cells.key(self.names[0]).split():
            advice = " If spaces part the columns, give --separator space."
        return unknown("column", name, self.names) + advice

    def only_column(self, others: Collection[str]) -> str:
        taken = set(map(self.place, others))
        free = [
            place for place in range(self._width) if place not in taken and any(map(str.strip, self._sample(place)))
        ]
        if not free:
            raise DataError("The file has no data to fit below its header.")
        named = [place for place in free if self._given[place]]
        numeric = [place for place in free if cells.mostly_numbers(self._sample(place))]
        if numeric[1:] and numeric[0] == 0 and named and 0 not in named:  # the row labels that pandas and R write
            numeric = numeric[1:]
        return self._only(numeric or free)

    def read(
        self, names: Sequence[str], as_labels: Collection[str] = (), groups: Collection[str] = ()
    ) -> dict[str, Column]:
        """Each column as numbers if most of its cells are, and otherwise as labels."""
        places = {name: self.place(name) for name in names}
        numeric = [
            name
            for name, place in places.items()
            if name not in groups and self._holds_numbers(place, strictly=name in as_labels)
        ]
        extra = " OR ".join(f"trim(c{place}) <> ''" for place in range(self._width, self._source.width + 1))
        too_long, *quick = self._select([f"coalesce({extra}, false)", *(self._quick(places[n]) for n in numeric)])
        numbers = self._source.row_numbers(self._skipped + len(too_long))[self._skipped :]
        if too_long.any():
            raise DataError(
                f"Row {numbers[too_long.argmax()]} has more cells than the {self._width} columns of the table. "
                "Put quotes round a value that holds the separator, or give --separator or --header-row."
            )
        columns, unread = {}, {}
        for name, values in zip(numeric, quick):
            columns[name], unread[name] = self._numbers(name, places[name], values, numbers)
        for name in places.keys() - columns.keys():
            columns[name] = self._labels(name, places[name], numbers, name in groups)
        unused = self._blank(columns.values(), len(numbers))
        unused[self._totals([columns[name] for name in numeric], numbers)] = True
        for name, found in unread.items():
            self._refuse_text(columns[name], {row: cell for row, cell in found.items() if not unused[row]})
        if unused.all():
            raise DataError("The file has no data below its header.")
        return {name: columns[name].take(np.flatnonzero(~unused)) if unused.any() else columns[name] for name in places}

    def _select(self, expressions: list[str]) -> list[Any]:
        return [array[self._skipped :] for array in self._source.select(expressions)]

    def _holds_numbers(self, place: int, strictly: bool) -> bool:
        sample = self._sample(place)
        if not any(map(cells.is_text, sample)):
            return True
        return not strictly and cells.mostly_numbers(sample)

    @cached_property
    def _file_mark(self) -> str | None:
        return cells.decimal_mark(cell for row in self._body for cell in row)

    def _mark(self, place: int) -> str | None:
        """The decimal mark, or None if nothing shows it."""
        return self._dialect.decimal or cells.decimal_mark(self._sample(place)) or self._file_mark

    def _quick(self, place: int) -> str:
        """SQL for the plain numbers of a column. It is NULL for any other cell, which `_numbers` then looks at."""
        cell = f"c{place}"
        if place in self._source.typed:
            return f"coalesce({cell}::DOUBLE, 'nan'::DOUBLE)"
        mark = self._mark(place)
        plain = f"replace({cell}, ',', '.')" if mark == "," else cell
        doubtful = [f"contains({cell}, '_')"] + [f"contains({cell}, '.')"] * (mark == "," or self._doubts_points(mark))
        cast = f"WHEN NOT ({' OR '.join(doubtful)}) THEN try_cast({plain} AS DOUBLE)"
        return f"CASE WHEN {cell} IS NULL THEN 'nan'::DOUBLE {cast} END"

    def _doubts_points(self, mark: str | None) -> bool:
        """Where semicolons part the cells, 1.234 often means 1234."""
        return mark is None and self._source.separator == ";"

    def _numbers(self, name: str, place: int, quick: Any, numbers: Ints) -> tuple[Column, dict[int, str]]:
        """The column, and the cells in it that are not numbers."""
        values, rows, unread = np.ma.getdata(quick), np.flatnonzero(np.ma.getmask(quick)), {}
        if len(rows):
            mark, read = self._mark(place), cache(cells.number)
            texts = self._source.select([f"c{place}"], f"({self._quick(place)}) IS NULL")[0][-len(rows) :]
            mark = mark or cells.decimal_mark(set(texts))
            for row, text in zip(rows.tolist(), texts):
                value = read(text, mark or ".")
                if mark is None and value and value == value and read(text, ",") not in (None, value):
                    raise DataError(
                        f"{name} can be read in two ways: row {numbers[row]} is {text.strip()!r}, which is {value:g} "
                        f"with --decimal . and {read(text, ','):g} with --decimal , so give one of those."
                    )
                values[row] = np.nan if value is None else value
                if value is None:
                    unread[row] = cells.clean(text)
        return Column(name, values, row_numbers=numbers), unread

    def _refuse_text(self, column: Column, unread: dict[int, str]) -> None:
        if not unread:
            return
        rows, codes = list(unread), np.full(len(column.values), np.nan)
        codes[rows] = range(len(rows))
        remedy = " Correct it, or empty it if the value is missing."
        if cells.is_number(unread[rows[0]]):
            remedy = " The decimal marks differ: make them agree, or give --decimal."
        elif rows[0] == 0:
            remedy += " If that row belongs to the header, give --header-row, or delete a row of units."
        column._replace(values=codes, levels=tuple(unread.values())).refuse(codes == codes, "must hold numbers", remedy)

    def _labels(self, name: str, place: int, numbers: Ints, are_groups: bool) -> Column:
        """Groups keep every label as it is written: NA may be a region, and 007 is not 7."""
        texts = self._select([f"coalesce(c{place}::VARCHAR, '')"])[0].tolist()
        labels = {text: cells.clean(text) for text in set(texts)}
        missing = {""} if are_groups else cells.MISSING
        levels = sorted({label for label in labels.values() if label.casefold() not in missing}, key=_natural)
        truth = bool(levels) and not are_groups and all(level.casefold() in cells.TRUTH for level in levels)
        codes = {level: cells.TRUTH[level.casefold()] if truth else code for code, level in enumerate(levels)}
        by_text = {text: codes.get(label, np.nan) for text, label in labels.items()}
        values: Floats = np.fromiter(map(by_text.__getitem__, texts), float, len(texts))
        if truth:
            return Column(name, values, boolean=True, row_numbers=numbers)
        spellings = {level: cells.key(level).rstrip(".") for level in levels}
        twice = next((form for form, count in Counter(spellings.values()).items() if count > 1), None)
        if alike := [level for level in levels if spellings[level] == twice]:
            shown = (f"{level!r} (row {numbers[np.argmax(values == codes[level])]})" for level in alike)
            self._note(f"{name} has labels that look alike but are kept apart: {listing(shown)}.")
        return Column(name, values, tuple(levels), row_numbers=numbers)

    def _blank(self, columns: Collection[Column], count: int) -> Flags:
        """Rows with nothing in them are layout, and not missing values."""
        if not all(np.isnan(column.values).any() for column in columns):
            return np.zeros(count, bool)
        joined = ", ".join(f"c{place}" for place in range(self._width))
        return np.array(self._select([f"trim(concat({joined}), ' \t\N{NO-BREAK SPACE}') = ''"])[0], bool)

    def _totals(self, columns: list[Column], numbers: Ints) -> list[int]:
        if self._dialect.totals == "keep" or self._source.header is not None:
            return []
        found = totals_rows(columns, len(numbers), self._width, self._select)
        if found and self._dialect.totals is None:
            row, reason = next(iter(found.items()))
            raise DataError(
                f"Row {numbers[row]} looks like a totals row: {reason}. "
                "Give --totals drop to leave it out, or --totals keep if it is an observation."
            )
        if found:
            self._note(f"Left out as totals: row {listing(numbers[list(found)])}.")
        return list(found)


def _natural(label: str) -> list[Any]:
    """Sorts 'lot 2' before 'lot 10'."""
    parts: list[Any] = re.split(r"([0-9]{1,18})", label)
    parts[1::2] = map(int, parts[1::2])
    return [parts, label]
