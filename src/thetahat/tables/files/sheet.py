"""Reads the columns that a command asks for from text or Excel, and names every cell that it cannot read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.spec.errors import DataError, listing
from thetahat.spec.types import Ints
from thetahat.tables.columns import Column, read_column
from thetahat.tables.files import cells, layout
from thetahat.tables.files.named import Dialect, Named, Roles
from thetahat.tables.files.text import Text
from thetahat.tables.files.totals import totals_rows

Written = dict[int, tuple[str, cells.Number | None]]  # by its row, each cell that is not a plain number
_IDS = {"id", "no", "nr", "#", "row", "run", "obs", "index", "name", "sample", "subject", "unit", "case", "trial"}


class Sheet(Named):
    def __init__(self, text: Text, dialect: Dialect, wanted: Collection[str], note: Callable[[str], None]) -> None:
        self._text, self._dialect, self._note = text, dialect, note
        head, row = text.head, dialect.header_row
        if not any(cells.clean(cell) for row in head for cell in row):
            raise DataError("The file is empty.")
        if row is not None and not 0 <= row <= len(head):
            raise DataError(f"--header-row must be between 0, for no header, and {len(head)}.")
        self._numeric = numeric = layout.numeric_places(head)
        header = layout.find_header(head, numeric, wanted) if row is None else row - 1 if row else None
        self._header = top = 0 if header is None else header + 1
        body = [
            (place, row)
            for place, row in enumerate(head[top:], top + 1)
            if any(map(str.strip, row)) and not layout.is_remark(row, numeric, text.width)
        ]
        width = max((len(row) for _, row in body), default=0)
        given = list(map(cells.clean, layout.as_names(head[top - 1], width))) if top and head[top - 1] else []
        if any(any(map(cells.clean, row)) and not layout.is_remark(row, [0], 1) for row in head[: header or 0]):
            note(f"The header is row {top}. The rows above it are not data.")
        if top and body[1:] and layout.is_units(body[0][1], given, numeric):
            note(f"Row {(top := body.pop(0)[0])} is taken for units, and is not data.")
        self._top, rows = sum(map(bool, head[:top])), [row for _, row in body]  # as DuckDB counts
        given = self._matched(given, rows) if given else [""] * width
        if given and not any(cells.key(name) == cells.key(given[0]) for name in wanted):
            given[0] = given[0].lstrip("# ") or given[0]
        self._width, self._body = len(given), [[*row, *[""] * (len(given) - len(row))] for row in rows]
        self.names = ["value"] if given == [""] else [name or f"column{at + 1}" for at, name in enumerate(given)]
        self.row_labels = [at for at, name in enumerate(given) if not (name or any(map(str.strip, self._sample(at))))]
        if any(given) and not given[0] and any(map(self._has_numbers, range(1, self._width))):
            self.row_labels.append(0)

    def _matched(self, names: list[str], body: list[list[str]]) -> list[str]:
        """The header with one name for each column."""
        width, firsts = max(map(len, body), default=0), [row[0] for row in body]
        if 1 < width < len(names) and any(names[width:]):
            raise DataError(
                f"Row {self._header} has {len(names)} names, but the rows below it have {width} cells. "
                "Put quotes round a name of several words, or give --separator or --header-row."
            )
        # R's write.table has no name over its row names. Without its quotes, any other name might be the missing one.
        quoted, counting = self._text.quoted, cells.are_counting(firsts)
        if self._text.separator == ",":  # the extra cell may also be half of a number
            likely = quoted and counting
        else:
            likely = quoted or ((counting or all(map(cells.is_text, firsts))) and cells.key(names[0]) not in _IDS)
        one_short = all(len(row) == len(names) + 1 and row[-1].strip() for row in body)
        return [""] * (likely and one_short and len(set(firsts)) == len(body) > 1) + names

    def only_column(self, others: Collection[str]) -> str:
        name, free = super().only_column(others), self.rest(others)
        digits = [place for place in free if re.search(r"\d", "".join(self._sample(place)))]
        if digits[1:] and cells.are_counting(self._sample(self.place(name))):
            raise DataError(f"{name} only numbers the rows. {self._choice(digits)}")
        return name

    def _sample(self, place: int) -> list[str]:
        return [row[place] for row in self._body]

    def _advice(self, absent: str) -> str:
        if self._width == 1 and cells.key(absent) in cells.key(self.names[0]).split():
            return " If spaces part the columns, give --separator space."
        where = f"The names come from row {self._header}" if self._header else "No header was found"
        return f" {where}; --header-row changes that."

    def _has_numbers(self, place: int) -> bool:
        return any(map(cells.is_number, sample := self._sample(place))) or cells.mostly(cells.is_measured, sample)

    def read(self, names: Sequence[str], roles: Roles) -> dict[str, Column]:
        """Each column as numbers if most of its cells are, and otherwise as labels."""
        places = {name: self.place(name) for name in names}
        tried = [
            name
            for name, place in places.items()
            if name not in roles.groups
            and (self._has_numbers(place) or not any(map(cells.is_text, self._sample(place))))
        ]
        extra = " OR ".join(f"trim(c{place}) <> ''" for place in range(self._width, self._text.width + 1))
        short = f"c{self._width - 1} IS NULL" if self._text.spaced and self._width else "false"
        marked = self._text.marked()
        faults = [f"coalesce({test}, false)" for test in (extra, short, marked)]
        long, short, hashed, *quick = self._text.select(faults + [self._quick(places[name]) for name in tried])
        self._numbers = numbers = self._text.row_numbers(len(long))
        self._used = np.ones(len(numbers), bool)
        self._used[: self._top] = False
        if hashed.any():
            rows = zip(*self._text.select(["c0", f"concat('', {self._cells(1)})"], marked))
            self._used[hashed] &= [not layout.is_remark(row, self._numeric, self._width) for row in rows]
        remedy = "Name every column, quote a value that holds the separator, or give --separator or --header-row."
        self._refuse_rows(long, "more", remedy)
        written = {name: self._fill(name, places[name], values) for name, values in zip(tried, quick)}
        values = dict(zip(tried, map(np.ma.getdata, quick)))
        if all(np.isnan(each[self._top :]).any() for each in values.values()):  # a blank row is not a missing value
            self._used &= self._text.select([f"trim(concat({self._cells(0)}), ' \t\N{NO-BREAK SPACE}') <> ''"])[0]
        self._drop_totals([Column(name, self._kept(each)) for name, each in values.items()])
        self._refuse_rows(short, "fewer", "Where spaces part the columns, write NA in an empty cell.")
        if not self._used.any():
            raise DataError("The file has no data below its header.")
        columns = {}
        for name, place in places.items():
            column = Column(name, self._kept(values[name]), row_numbers=self._kept(numbers)) if name in values else None
            if column is None or not self._are_numbers(column, written[name], roles):
                column = self._labels(name, place, roles)
            columns[name] = column
        return columns

    def _cells(self, first: int) -> str:
        return ", ".join(f"c{place}" for place in range(first, self._text.width + 1))

    def _kept(self, values: Any) -> Any:
        return values[self._top :] if self._used[self._top :].all() else values[self._used]

    def _refuse_rows(self, bad: Any, more: str, remedy: str) -> None:
        if (bad := bad & self._used).any():
            row = self._numbers[bad.argmax()]
            raise DataError(f"Row {row} has {more} cells than the {self._width} columns of the table. {remedy}")

    @cached_property
    def _file_mark(self) -> str | None:
        return cells.decimal_mark(cell for row in self._body for cell in row)

    def _mark(self, place: int) -> str | None:
        """The decimal mark, or None if nothing shows it."""
        return self._dialect.decimal or cells.decimal_mark(self._sample(place)) or self._file_mark

    def _quick(self, place: int) -> str:
        """SQL for the plain numbers of a column. It is NULL for any other cell, which `_fill` then looks at."""
        cell, mark = f"c{place}", self._mark(place)
        # DuckDB takes 8_30 and +-3 for numbers. Where semicolons part the cells, 1.234 often means 1234.
        signs = ["_", "+-"] + ["."] * (mark == "," or (mark is None and self._text.separator == ";"))
        doubtful = " OR ".join(f"contains({cell}, '{sign}')" for sign in signs)
        plain = f"replace({cell}, ',', '.')" if mark == "," else cell
        return f"CASE WHEN {cell} IS NULL THEN 'nan'::DOUBLE WHEN NOT ({doubtful}) THEN try_cast({plain} AS DOUBLE) END"

    def _fill(self, name: str, place: int, quick: Any) -> Written:
        """Reads into `quick` the cells that SQL left, and returns them by their position in the file."""
        values, rows, written = np.ma.getdata(quick), np.flatnonzero(np.ma.getmask(quick)), Written()
        if not (used := self._used[rows]).any():
            return written
        texts = self._text.select([f"c{place}"], f"({self._quick(place)}) IS NULL")[0][used]
        mark = self._mark(place) or cells.decimal_mark(set(texts))
        for row, text in zip(rows[used].tolist(), texts):
            found = cells.parse(text, mark or ".")
            values[row] = value = found.value if found else np.nan
            if not mark and abs(value) > 0 and (other := cells.parse(text, ",")) and other != found:
                raise DataError(
                    f"{name} can be read in two ways: row {self._numbers[row]} is {text.strip()!r}, which is "
                    f"{value:g} with --decimal . and {other.value:g} with --decimal , so give one of those."
                )
            if not found or found.unit or found.relation:
                written[row] = text, found
        return written

    def _are_numbers(self, column: Column, written: Written, roles: Roles) -> bool:
        """False for labels. A column of numbers with other cells among them is refused."""
        name, values = column.name, column.values
        if name in roles.labels:  # beyond 2^53, neighbouring whole numbers are the same float
            return not any(self._used[row] for row in written) and not np.any(abs(values) >= 2**53)
        if not (written := {row: cell for row, cell in written.items() if self._used[row]}):
            return True
        words = {row: text for row, (text, found) in written.items() if not found}
        limits = {row: found.relation for row, (_, found) in written.items() if found and found.relation}
        count, distinct = np.count_nonzero(values == values), set(words.values())
        bands = name != roles.response and count == len(limits)  # as in <18, 18-65 and >65
        measured = 2 * len(distinct) > len(words) and cells.mostly(cells.is_measured, distinct)
        if (count < len(words) or bands) and not measured:
            return False

        def refuse(rows: Collection[int], problem: str, remedy: str) -> None:
            codes, texts = np.arange(len(rows), dtype=float), tuple(cells.clean(written[row][0]) for row in rows)
            Column(name, codes, texts, row_numbers=self._numbers[list(rows)]).refuse(codes >= 0, problem, remedy)

        remedy = f" Correct it, or empty it if the value is missing. For labels in a formula, write C({name})."
        if cells.is_number(next(iter(words.values()), "")):
            remedy = " The decimal marks differ: make them agree, or give --decimal."
        elif self._used.argmax() in words:
            remedy += " If that row belongs to the header, give --header-row."
        refuse(words, "must hold numbers", remedy)
        if name != roles.response:
            refuse(limits, "must hold exact numbers", " A limit is read as censored only in a plain response column.")
        elif limits:
            relations = np.full(len(self._used), "", "U2")
            relations[list(limits)] = list(limits.values())
            self.relations = self._kept(relations)
        units = {row: found.unit for row, (_, found) in written.items() if found and found.unit}
        percent = [row for row, unit in units.items() if unit == "%"]
        if percent and np.count_nonzero(abs(values) > 0) > sum(written[row][1].value != 0 for row in percent):  # type: ignore[union-attr]
            refuse(percent, "must have % in every cell or in none", " 10% is read as 0.1.")
        if len(examples := {unit: row for row, unit in units.items()}) > 1:
            refuse(sorted(examples.values()), "must be in one currency", "")
        if percent:
            self._note(f"{name} is in percentages, which are read as fractions: 10% is 0.1.")
        return True

    def _labels(self, name: str, place: int, roles: Roles) -> Column:
        texts, numbers = (
            self._kept(self._text.select([f"coalesce(c{place}, '')"])[0]).tolist(),
            self._kept(self._numbers),
        )
        grouping = name in roles.groups
        missing = {""} if grouping else cells.MISSING
        labels = {text: label for text in set(texts) if (label := cells.clean(text)).casefold() not in missing}
        levels = sorted(set(labels.values()), key=_natural)
        meanings: dict[str, Any] = dict(zip(levels, levels))
        if grouping:
            codes = {level: float(code) for code, level in enumerate(levels)}
            column = Column(name, np.array([codes.get(labels.get(text, "")) for text in texts], float), tuple(levels))
        elif all(level.casefold() in cells.TRUTH for level in levels):
            meanings = {level: bool(cells.TRUTH[level.casefold()]) for level in levels}
        elif all(isinstance(cells.exact(level, "."), int) for level in levels):
            meanings = {level: int(level) for level in levels}
        elif name not in roles.labels and cells.mostly(cells.is_date, levels):
            meanings = {level: cells.moment(name, level) for level in levels}
        if not grouping:
            column = read_column([meanings.get(labels.get(text, "")) for text in texts], name)
        spellings = {level: cells.key(level).rstrip(".") for level in levels if meanings[level] is level}
        twice = next((form for form, count in Counter(spellings.values()).items() if count > 1), None)
        if alike := [level for level, form in spellings.items() if form == twice]:
            rows: dict[str | None, int] = dict(zip(map(labels.get, reversed(texts)), numbers[::-1]))
            shown = listing(f"{level!r} (row {rows[level]})" for level in alike)
            self._note(f"{name} has labels that look alike but are kept apart: {shown}.")
        return column._replace(row_numbers=numbers)

    def _drop_totals(self, columns: list[Column]) -> None:
        if self._dialect.totals == "keep" or not self._used.any():
            return
        numbers: Ints = self._kept(self._numbers)
        found = totals_rows(columns, numbers, self._width, lambda sql: list(map(self._kept, self._text.select(sql))))
        if found and self._dialect.totals is None:
            row, reason = next(iter(found.items()))
            raise DataError(
                f"Row {numbers[row]} looks like a totals row: {reason}. "
                "Give --totals drop to leave it out, or --totals keep if it is an observation."
            )
        if found:
            self._note(f"Left out as totals: row {listing(numbers[list(found)])}.")
            self._used[np.flatnonzero(self._used)[list(found)]] = False


def _natural(label: str) -> list[Any]:
    """Sorts 'lot 2' before 'lot 10'."""
    parts: list[Any] = re.split(r"([0-9]{1,40})", label)
    parts[1::2] = map(int, parts[1::2])
    return [parts, label]
