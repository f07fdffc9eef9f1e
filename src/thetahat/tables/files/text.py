"""Opens text for DuckDB, as cells in columns c0, c1, ..."""

from __future__ import annotations

import codecs
import csv
import glob
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import numpy as np

from thetahat.spec.errors import DataError
from thetahat.spec.types import Ints
from thetahat.tables.files import layout
from thetahat.tables.files.named import Dialect

MAX_COLUMNS = 16_384
_MAX_LINE = 2**27  # bytes
_HEAD_ROWS, _MAX_COMMENTS = 200, 10_000
_PARALLEL_UP_TO = 2_000_000  # bytes in a line; DuckDB's own limit, which sets the size of each thread's buffer
_PARALLEL_FROM = 2**23  # bytes in the file
Line = TypeVar("Line", str, list[str])


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _first(lines: Iterable[Line]) -> Iterator[Line]:
    """The first lines or rows, however many comments come before them."""
    left = _HEAD_ROWS
    for _, line in zip(range(_MAX_COMMENTS), lines):
        yield line
        if not (left := left - (left < _HEAD_ROWS or not layout.has_hash("".join(line) or "#"))):
            break


class Text:
    """A UTF-8 file. It is read with one column more than the first rows, to catch a later row that is too long."""

    def __init__(self, path: Path, separator: str, lines: int, spaced: bool = False) -> None:
        self.path, self.separator, self._lines, self.spaced = path, separator, lines, spaced
        self.quoted = False  # whether the rows start with a quotation mark
        with path.open(encoding="utf-8-sig") as stream:
            self.head = list(_first(layout.split(stream, separator)))  # the empty rows too
        self.width = max(map(len, self.head), default=0)
        if self.width > MAX_COLUMNS:
            raise DataError(f"The file has {self.width:,} columns, and the limit is {MAX_COLUMNS:,}.")
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
        self.database = duckdb.connect(config=offline)  # type: ignore[arg-type]
        self.database.execute("SET enable_progress_bar = false")
        self._parallel = path.stat().st_size > _PARALLEL_FROM

    def select(self, expressions: list[str], where: str = "true") -> list[Any]:
        """One array for each expression, in the file's order."""
        columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(self.width + 1))
        line = min(self.path.stat().st_size + _PARALLEL_UP_TO, _MAX_LINE)
        pace = (
            "parallel = true" if self._parallel else f"parallel = false, max_line_size = {line}, buffer_size = {line}"
        )
        query = f"""SELECT {", ".join(f"{each} AS e{place}" for place, each in enumerate(expressions))}
            FROM read_csv({_literal(glob.escape(str(self.path.resolve())))}, columns = {{{columns}}},
            delim = {_literal(self.separator)}, quote = '"', escape = '"', header = false, auto_detect = false,
            null_padding = true, strict_mode = false, compression = 'none', hive_partitioning = false, {pace})
            WHERE {where}"""
        try:
            return list(self.database.sql(query).fetchnumpy().values())
        except duckdb.Error as error:
            if not self._parallel:
                raise DataError(f"The file cannot be read: {str(error).splitlines()[0]:.300}") from None
        self._parallel = False  # threads cannot share a file with very long cells, or line breaks inside them
        return self.select(expressions, where)

    def marked(self) -> str:
        """SQL for the rows that may be comments. A file with no such sign is spared the reading of its first column."""
        found = any(sign in block for block in _blocks(self.path) for sign in (b"#", b"`", b"="))
        return "contains(c0, '#') OR prefix(c0, '```') OR prefix(c0, 'sep=')" if found else "false"

    def row_numbers(self, count: int) -> Ints:
        """As a spreadsheet numbers them: DuckDB passes over empty lines."""
        if self._lines == count:
            return np.arange(1, count + 1)
        numbers, number = [], 0
        with self.path.open(encoding="utf-8-sig") as lines:
            try:
                for number, row in enumerate(layout.split(lines, self.separator, strict=True), 1):
                    if row:
                        numbers.append(number)
            except csv.Error:
                raise DataError(f'Row {number + 1} has a quotation mark (") that is not closed properly.') from None
        if len(numbers) != count:
            raise DataError("The rows cannot be told apart. Check the file's quotation marks and line ends.")
        return np.array(numbers)


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        yield from iter(lambda: stream.read(2**18), b"")


def _count_lines(path: Path) -> int:
    """Up to the last that is not empty. Raises UnicodeError unless the file is UTF-8."""
    count, last, decoder = 0, b"", codecs.getincrementaldecoder("utf-8")()
    for last in _blocks(path):
        decoder.decode(last)
        count += int(np.count_nonzero(np.frombuffer(last, np.uint8) == 10))
    decoder.decode(b"", final=True)
    return count + 1 - last[len(last.rstrip(b"\r\n")) :].count(b"\n")


def rewritten(rows: Iterable[Iterable[Any]], folder: Path, spaced: bool = False) -> Text:
    path = folder / "rewritten"
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(rows)
    return Text(path, "\t", _count_lines(path), spaced)


def _decoded(path: Path, encoding: str | None, note: Callable[[str], None]) -> str:
    from charset_normalizer import from_path

    advice = "Name its encoding, as in --encoding cp1250 or --encoding shift_jis."
    if encoding:
        try:
            return path.read_text(encoding)
        except UnicodeError:
            raise DataError(f"The file is not {encoding} text. {advice}") from None
    # No threshold: to a measure made for prose, a table of numbers and symbols looks like a wrong guess.
    found = from_path(path, cp_isolation=["utf_16", "cp1252"], threshold=np.inf, preemptive_behaviour=False).best()
    if found is None:
        raise DataError(f"The file is not UTF-8, UTF-16 or Windows-1252 text. {advice}")
    if not found.bom:
        note("The file is read as Windows-1252. If its labels look wrong, give --encoding.")
    return str(found)


def open_text(path: Path, dialect: Dialect, wanted: Collection[str], folder: Path, note: Callable[[str], None]) -> Text:
    """`folder` takes any copy that is needed."""
    try:
        count = 0 if dialect.encoding else _count_lines(path)
    except UnicodeError:
        count = 0
    if not count:  # DuckDB reads UTF-8
        (folder / "decoded").write_text(_decoded(path, dialect.encoding, note), "utf-8", newline="")
        count = _count_lines(path := folder / "decoded")
    with path.open(encoding="utf-8-sig") as stream:
        head = list(_first(stream))
        stream.seek(0)
        separator, lines = dialect.separator or layout.find_separator(head, dialect.decimal), layout.uncommented(head)
        if dialect.separator != "\t" and layout.is_list(lines, separator):
            cells = ([line.strip()] if layout.has_hash(line) else layout.items(line, separator) for line in stream)
            return rewritten(([cell] for line in cells for cell in line), folder)
        named = any(layout.names_columns(line, wanted) for line in head if any(map(str.isalpha, line)))
        if separator == " " or (not dialect.separator and layout.is_spaced(lines, separator, named)):
            width = layout.spaced_width(lines)
            text = rewritten((layout.words(line, width) for line in stream), folder, spaced=True)
        else:
            text = Text(path, separator, count)
    text.quoted = all(line.startswith('"') for line in lines[-2:])
    return text
