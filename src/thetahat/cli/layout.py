"""Finds the table in a file's first rows: its separator and its header.

DuckDB's own detection is not used. Given a title or one ragged row, it skips rows or returns a single column, and
says nothing.
"""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import zip_longest

from thetahat.cli.cells import clean, is_name, is_number, is_text, key, mostly_numbers
from thetahat.spec.errors import DataError

Row = Sequence[str]
SEPARATORS = "\t;|,"  # a tie goes to the one that is least likely to be part of a value
_MAX_TITLE_ROWS = 100


def split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=not strict, strict=strict)


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """The one that gives the most rows the same number of cells. A file with one column gets a tab."""

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in split(lines, separator) if len(row) > 1)
        return max(widths.values(), default=0)

    separator = max(SEPARATORS, key=agreement)
    if separator == "," and _commas_are_in_numbers(lines, decimal):
        return "\t"
    return separator if 4 * agreement(separator) >= sum(bool(line.strip()) for line in lines) else "\t"


def _commas_are_in_numbers(lines: Sequence[str], decimal: str | None) -> bool:
    """Whether lines such as 1,5 are one number each, and not two."""
    lines = [line.strip() for line in lines if line.strip()]
    first = next((place for place, line in enumerate(lines) if is_number(line)), len(lines))
    body, above = lines[first:], lines[first - 1] if first else None
    if not any("," in line for line in body) or not mostly_numbers(body):
        return False
    if any(is_text(line) and "," in line for line in body) or (above and is_number(above.split(",")[-1])):
        return False
    if decimal == "," or (above and len(next(split([above], ","))) == 1):
        return True
    if above and ", " not in above:
        return False
    example = next(line for line in body if "," in line)
    raise DataError(
        f"The line {example!r} could be one number or two columns. "
        "Give --decimal , if the comma is a decimal mark, or --separator , if it parts two columns."
    )


def items(line: str, separator: str) -> list[str]:
    return list(filter(str.strip, line.split(separator))) if separator in line else line.split()


def is_list(lines: Sequence[str], separator: str) -> bool:
    """Whether the file is a bare list of numbers that runs along its lines."""
    lines = [line for line in lines if line.strip()]
    rows = [items(line, separator) for line in lines]
    if not rows or not all(is_number(cell) for row in rows for cell in row):
        return False
    return len(rows) == 1 or (len(set(map(len, rows))) > 1 and is_spaced(lines, separator))


def is_spaced(lines: Sequence[str], separator: str) -> bool:
    """Whether only spaces part the columns."""
    lines = [line.strip() for line in lines if line.strip()]
    spaced = [line for line in lines if " " in line and separator not in line and all(map(is_number, line.split()))]
    if len(spaced) <= len(lines) // 3 or any(is_number(line) and " " not in line for line in lines[:-1]):
        return False
    if all(map(is_number, spaced)):
        raise DataError(
            f"The line {spaced[0]!r} could be one number or several. "
            "Give --separator space if spaces part the columns, or --separator tab if there is only one."
        )
    return True


def numeric_places(rows: Sequence[Row]) -> list[int]:
    return [place for place, cells in enumerate(zip_longest(*rows, fillvalue="")) if mostly_numbers(cells)]


def find_header(head: Sequence[Row], wanted: Collection[str]) -> int | None:
    """The position of the row that names the columns, or None if the data start at once."""
    filled = [[clean(cell) for cell in row if clean(cell)] for row in head]
    used = [row for row, cells in zip(head, filled) if cells]
    numeric, names = numeric_places(used[len(used) // 2 :]), {key(name) for name in wanted}
    names -= {name for name in names if name.isdigit() and len(name) < 4}  # meant as a position, and no header
    # Above such a table, a row like "Exported, 2024" cannot be mistaken for data.
    details_stand_out = 0 in numeric or max(map(len, filled)) > 2
    ranks, gaps = dict[int, tuple[int, ...]](), 0
    for place, (row, cells) in enumerate(zip(head[:_MAX_TITLE_ROWS], filled)):
        if not cells:
            gaps += bool(numeric)
            continue
        above_numbers = [row[column] for column in numeric if column < len(row)]
        named = len(names & set(map(key, cells)))
        if any(map(is_number, above_numbers)):
            if details_stand_out and len(cells) <= 2 and is_text(row[0]) and not named:
                continue
            if named and not any(rank[0] for rank in ranks.values()):  # columns named by years, say
                return place
            break
        if not numeric or any(map(is_name, above_numbers)):
            order = place - _MAX_TITLE_ROWS * 2 if cells[0].startswith("#") else -place  # of comments, the last
            ranks[place] = (named, len(cells) if numeric else min(len(cells), 2), gaps, order)
    return max(ranks, key=ranks.__getitem__, default=None)
