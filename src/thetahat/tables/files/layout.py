"""Finds the table in a file's first rows: its separator, its header and any row of units.

DuckDB's own detection is not used. Given a title or one ragged row, it skips rows or returns a single column, and
says nothing.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from operator import itemgetter

from thetahat.spec.errors import DataError
from thetahat.tables.files.cells import clean, is_comment, is_name, is_number, is_text, is_unit, key, mostly

Row = Sequence[str]
_SEPARATORS = "\t;|,"  # a tie goes to the one that is least likely to be part of a value
_GAP = re.compile(r"\s\s+|\t")
_REMARK = re.compile(r"(?<=\d) +# .*")  # after a line's last number


def split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(lines, delimiter=separator, skipinitialspace=not strict, strict=strict)


def has_hash(line: str) -> bool:
    return line.lstrip().startswith("#")


def uncommented(lines: Sequence[str]) -> list[str]:
    lines = [line for line in lines if line.strip()]
    return [_REMARK.sub("", line) for line in lines if not has_hash(line)] or lines


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """The one that gives the most rows the same number of cells. A file with one column, or with spaces, gets a tab."""
    widths = {each: Counter(map(len, split(uncommented(lines), each))) for each in _SEPARATORS}
    agreement = {each: max((n for width, n in widths[each].items() if width > 1), default=0) for each in widths}
    separator = max(agreement, key=agreement.__getitem__)
    if separator == "," and _commas_are_in_numbers([line.strip() for line in lines if line.strip()], decimal):
        return "\t"
    return separator if 4 * agreement[separator] >= widths[separator].total() else "\t"


def _commas_are_in_numbers(lines: Sequence[str], decimal: str | None) -> bool:
    """Whether lines such as 1,5 are one number each, and not two."""
    first = next((place for place, line in enumerate(lines) if is_number(line)), len(lines))
    body, above = uncommented(lines[first:]), lines[first - 1] if first else None
    if not any("," in line for line in body) or not mostly(is_number, body):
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


def words(line: str, width: int = 0) -> list[str]:
    """The cells of a line parted by spaces. Single spaces are within cells if only that gives `width` of them."""
    if has_hash(line):
        return [f"# {word}" if not place else word for place, word in enumerate(words(line.lstrip("# \t"), width))]
    if '"' in line:
        return [bare or quoted or " " for quoted, bare in re.findall(r'"((?:[^"\\]|\\.)*)"|(\S+)', line)]
    found = (line := _REMARK.sub("", line) if "#" in line else line).split()
    wide = _GAP.split(line.strip()) if len(found) > width > 0 else found
    return wide if len(wide) == width else found


def spaced_width(lines: Sequence[str]) -> int:
    """The number of columns on which most lines agree, whether single spaces part cells or only wider gaps do."""
    widths = [len(words(line)) for line in reversed(lines)]
    rows = (_GAP.split(line.strip()) for line in lines)
    wide = [len(row) for row in rows if len(row) > 1 and not any(re.search(r"\d [-.]?\d", cell) for cell in row)]
    return max(Counter(widths).most_common(1) + Counter(wide).most_common(1), key=itemgetter(1), default=(0,))[0]


def items(line: str, separator: str) -> list[str]:
    return list(filter(str.strip, line.split(separator))) if separator in line else words(line)


def is_list(lines: Sequence[str], separator: str) -> bool:
    """Whether the file is a bare list of numbers that runs along its lines, and not a table with gaps."""
    rows = [items(line, separator) for line in lines]
    if not rows or not all(is_number(cell) for row in rows for cell in row):
        return False
    width = max(map(len, rows))
    full = {len(line.rstrip()) for line, row in zip(lines, rows) if len(row) == width}
    gaps = any(len(row) < width and "  " in line and len(line.rstrip()) in full for line, row in zip(lines, rows))
    return len(rows) == 1 or (min(map(len, rows)) < width and not gaps and is_spaced(lines, separator))


def is_spaced(lines: Sequence[str], separator: str, named: bool = False) -> bool:
    """Whether only spaces part the columns. `named` says that a line has a wanted name among its words."""
    if 2 * sum(len(row) > 1 for row in split(lines, separator)) > len(list(split(lines, separator))):
        return False
    rows = {place: row for place, line in enumerate(lines) if separator not in line and len(row := words(line)) > 1}
    numeric = [lines[place].strip() for place, row in rows.items() if all(map(is_number, row))]
    if any(is_number(line) and len(words(line)) == 1 for line in lines[:-1]):
        return False
    if len(numeric) > len(lines) // 3 and not named and all(is_number(line) and "  " not in line for line in numeric):
        raise DataError(
            f"The line {numeric[0]!r} could be one number or several. "
            "Give --separator space if spaces part the columns, or --separator tab if there is only one."
        )
    # Text such as "lot 1" or "830 h" is one column, unless the line above it names several.
    mixed = [place for place, row in rows.items() if any(map(is_number, row)) and not is_number(lines[place])]
    headed = any(place - 1 in rows.keys() - mixed or lines[place].startswith('"') for place in mixed)
    return len(numeric) > len(lines) // 3 or (headed and len(mixed) > len(lines) // 3)


def numeric_places(rows: Sequence[Row]) -> list[int]:
    """Going by the later half of the rows, which is clear of titles."""
    rows = [row for row in rows if any(map(clean, row)) and not is_comment(row[0], False, False)]
    return [
        at for at, cells in enumerate(zip_longest(*rows[len(rows) // 2 :], fillvalue="")) if mostly(is_number, cells)
    ]


def names_columns(line: str, wanted: Collection[str]) -> bool:
    names = [key(word) for word in words(line.lstrip("# "))]
    return len(names) > 1 and not any(map(is_unit, names[1:])) and any(key(name) in names for name in wanted)


def as_names(comment: Row, width: int) -> Row:
    """A comment as a header, which may be parted otherwise than the rows are."""
    names = re.findall(r"[^\s,;]+", " ".join(comment).lstrip("# "))
    return [f"# {names[0]}", *names[1:]] if len(names) == width > 1 and has_hash(comment[0]) else comment


def is_remark(row: Row, numeric: Collection[int], width: int) -> bool:
    return bool(row) and is_comment(row[0], width > 1 and not any(map(str.strip, row[1:])), 0 in numeric)


def find_header(head: Sequence[Row], numeric: Collection[int], wanted: Collection[str]) -> int | None:
    """The position of the row that names the columns, or None if the data start at once."""
    names = {key(name).lstrip("# ") for name in wanted if not (name.isdigit() and len(name) < 4)}  # 2 is a position
    width = max((len(row) for row in head if row and not is_remark(row, numeric, 1)), default=0)
    # Above such a table, a row like "Exported, 2024" cannot be mistaken for data.
    details_stand_out = 0 in numeric or max(sum(map(bool, map(clean, row))) for row in head) > 2
    ranks, gaps = dict[int, tuple[int, ...]](), 0
    for place, row in enumerate(head):
        if not (cells := list(filter(clean, row))):
            gaps += bool(numeric)
            continue
        above_numbers = [row[column] for column in numeric if column < len(row)]
        named = len(names & {key(cell).lstrip("# ") for cell in cells})
        if is_remark(row, numeric, width):  # NumPy writes its header as the last comment
            named = len(names & {key(cell).lstrip("# ") for cell in (*cells, *as_names(row, width))})
            if (fits := len(as_names(row, width)) == width and all(map(is_name, row))) or named:
                ranks[place] = (named, False, fits and has_hash(row[0]), place)
        elif any(map(is_number, above_numbers)):
            if details_stand_out and len(cells) <= 2 and is_text(row[0]) and not named:
                continue
            if named and not any(rank[0] for rank in ranks.values()):  # columns named by years, say
                return place
            break
        elif not numeric or any(map(is_name, above_numbers)):
            ranks[place] = (named, True, len(cells) if numeric else min(len(cells), 2), gaps, -place)
    return max(ranks, key=ranks.__getitem__, default=None)


def is_units(row: Row, names: Row, numeric: Collection[int]) -> bool:
    """Whether the row below the header gives units, and is not a first observation with words for its numbers."""
    over_numbers = [cell for place, cell in enumerate(row) if place in numeric and clean(cell)]
    labels = [cell for place, cell in enumerate(row) if place not in numeric and is_text(cell) and cell not in names]
    if any(map(is_number, row)) or not over_numbers:
        return False
    if not (texts := [cell for cell in over_numbers if not re.fullmatch(r"[-\N{EN DASH}=:]+", key(cell))]):
        return not any(map(str.isalpha, "".join(labels)))  # a rule, or the dashes of pure numbers
    plain = not labels and (len(set(texts)) > 1 or (len(row) > 1 and not clean(row[0])))
    return all(map(is_name, texts)) and (plain or any(is_unit(text) or "/" in text for text in texts))
