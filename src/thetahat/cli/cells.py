"""What the text of one cell means."""

import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
# These are missing among numbers, but could be real labels.
_NO_NUMBER = MISSING | {"none", "n.a.", "<na>", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}([{other} '])\d{{3}}(?:\1\d{{3}})*)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
        r"|[+-]?inf(?:inity)?"
    )
    for mark, other in (".,", ",.")
}


def clean(cell: str | None) -> str:
    """Without the differences that a reader cannot see."""
    return " ".join(unicodedata.normalize("NFC", cell or "").replace("\0", "").split())


def key(cell: str | None) -> str:
    """Equal for two spellings of one name or number."""
    return unicodedata.normalize("NFKC", clean(cell)).casefold().replace("\N{MINUS SIGN}", "-")


def number(cell: str, mark: str) -> float | None:
    """The value with this decimal mark: NaN if it is missing, and None if it is not a number."""
    text = key(cell)
    if text in _NO_NUMBER:
        return float("nan")
    found = _NUMBER[mark].fullmatch(text)
    if not found or any(character.isdigit() and not character.isdecimal() for character in cell):  # 10² is not 102
        return None
    return float((text.replace(found[1], "") if found[1] else text).replace(mark, "."))


def is_number(cell: str) -> bool:
    text = key(cell)
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def is_text(cell: str) -> bool:
    return key(cell) not in _NO_NUMBER and not is_number(cell)


def is_name(cell: str) -> bool:
    """Text, but not a spoilt number such as <0.5 or #DIV/0!, which must not be lost as a header."""
    return is_text(cell) and not re.fullmatch(r"\W*\d[\d\W]*|#[a-z/0]+[!?]", key(cell))


def mostly_numbers(cells: Iterable[str]) -> bool:
    votes = [is_number(cell) for cell in cells if key(cell) not in _NO_NUMBER]
    return bool(votes) and 2 * sum(votes) >= len(votes)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show, going by those that can be read in only one way."""
    lead = sum((number(cell, ",") is None) - (number(cell, ".") is None) for cell in cells)
    return None if lead == 0 else "." if lead > 0 else ","
