"""What the text of one cell means."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from math import nan
from typing import NamedTuple

from thetahat.spec.errors import DataError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
# These are missing among numbers, but could be real labels.
_NO_NUMBER = MISSING | {"none", "n.a.", "<na>", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_MONEY = "[$€£¥₹₩₽₺₪]|(?:us|r|a|c)[$]|usd|eur|gbp|chf"
_NUMBER = {
    mark: re.compile(
        rf"(?P<relation>[<>]=?|[≤≥])? ?(?P<sign>[+-])?(?:(?P<before>{_MONEY}) ?(?(sign)|(?P<minus>-)?))?"
        rf"(?P<digits>(?:(?:\d+|[1-9]\d{{0,2}}(?P<gap>[{other} '])\d{{3}}(?:(?P=gap)\d{{3}})*)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:e[+-]?\d+)?|inf(?:inity)?)(?(before)|(?: ?(?P<after>%|{_MONEY}))?)(?: #.*)?"
    )
    for mark, other in (".,", ",.")
}
_DEBIT = re.compile(rf"^(?=.*(?:{_MONEY}|%))(\D{{0,4}}?)\((.*)\)$")  # accountants write -$5 as ($5) or $(5)
_SYMBOL = (
    r"[kmcdμnpgh]?(?:m|g|s|l|pa|w|wh|v|hz|j|mol|bar|cal|b)|[acfknth]|sec|min|hr|hour|day|week|month|yr|year|lb|oz|ft"
    r"|in|mi|mph|rpm|psi|pp[mb]|db|deg|mmhg|ha|(?:kilo|milli|centi)?(?:gram|metre|meter|second|litre|liter)|unit|count"
)
_UNIT = re.compile(rf"[(\[].*[)\]]|(?:(?:{_SYMBOL}|{_MONEY})s?(?![a-z])(?:\^?-?\d)?|1/|[%°/·*. ])++")
_DATE = re.compile(
    r"\d{4}-\d\d|(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})([ t].*)?|(\d+ days?,? )?\d+:\d\d.*"
    r"|(\d\d?[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[-., ]+(\d\d?,? )?(\d\d){1,2}( .*)?"
)
_ERROR = r"#(n/a|[a-z/0]+[!?])"  # of a spreadsheet, as in #DIV/0!


class Number(NamedTuple):
    value: float
    unit: str = ""  # a currency, or %
    relation: str = ""  # where the cell is only a limit, as in <3.2


def clean(cell: str | None) -> str:
    """Without the differences that a reader cannot see."""
    return " ".join(unicodedata.normalize("NFC", cell or "").replace("\0", "").split())


@lru_cache(maxsize=4096)
def key(cell: str | None) -> str:
    """Equal for two spellings of one name or number."""
    return unicodedata.normalize("NFKC", clean(cell)).casefold().replace("\N{MINUS SIGN}", "-")


@lru_cache(maxsize=4096)
def parse(cell: str, mark: str) -> Number | None:
    """The cell with this decimal mark: NaN if it is missing, and None if it is not a number. 10% is 0.1."""
    text = key(cell)
    if text in _NO_NUMBER:
        return Number(nan)
    found = _NUMBER[mark].fullmatch(_DEBIT.sub(r"-\1\2", text) if text[-1] == ")" else text)
    if not found or any(character.isdigit() and not character.isdecimal() for character in cell):  # 10² is not 102
        return None
    value = float(found["digits"].replace(found["gap"] or " ", "").replace(mark, "."))
    value *= -1 if found["sign"] == "-" or found["minus"] else 1
    unit, relation = found["before"] or found["after"] or "", found["relation"] or ""
    return Number(value / 100 if unit == "%" else value, unit, {"≤": "<=", "≥": ">="}.get(relation, relation))


def exact(cell: str, mark: str) -> float | None:
    """The value, unless it is only a limit. A whole number is an int, which keeps every digit of a long label."""
    if re.fullmatch(r"-?[0-9]{1,40}", cell):
        return int(cell)
    return found.value if (found := parse(cell, mark)) and not found.relation else None


def is_number(cell: str) -> bool:
    return key(cell) not in _NO_NUMBER and bool(parse(cell, ".") or parse(cell, ","))


def is_text(cell: str) -> bool:
    return key(cell) not in _NO_NUMBER and not is_number(cell)


def is_name(cell: str) -> bool:
    """Text, but not a spoilt number such as ~0.5 or #DIV/0!, which must not be lost as a header."""
    return is_text(cell) and not re.fullmatch(rf"\W*\d[\d\W]*|{_ERROR}", key(cell))


def is_unit(cell: str) -> bool:
    return bool(_UNIT.fullmatch(key(cell)))


def is_measured(cell: str) -> bool:
    """A number, with or without a unit after it, as in 830 h."""
    found = re.fullmatch(r"\W?\d+([.,]\d+)?+ ?(\D.*)", key(cell))
    return is_number(cell) or bool(found and (found[1] or is_unit(found[2])) and not is_date(cell))


def is_date(cell: str) -> bool:
    """A date, a time of day or a duration."""
    return bool(_DATE.fullmatch(key(cell)))


def is_comment(first: str, alone: bool, among_numbers: bool) -> bool:
    """Whether a row that starts with this cell is a comment. At the start of a full row, #12 may be a label."""
    text = key(first)
    marked = text.startswith("#") and not re.fullmatch(_ERROR, text)
    return text.startswith(("# ", "##", "```", "sep=")) or (marked and (alone or (among_numbers and text != "#")))


def moment(name: str, text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise DataError(
            f"{name} holds dates or times, such as {text!r:.40}. Write dates as 2024-01-31 and durations as numbers. "
            f"For labels in a formula, write C({name})."
        ) from None


def are_counting(cells: Sequence[str]) -> bool:
    """Whether they number the rows."""
    return len(cells) > 1 and any(list(cells) == list(map(str, range(n, n + len(cells)))) for n in (0, 1))


def mostly(test: Callable[[str], bool], cells: Iterable[str]) -> bool:
    votes = [test(cell) for cell in cells if key(cell) not in _NO_NUMBER]
    return bool(votes) and 2 * sum(votes) >= len(votes)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show, going by those that can be read in only one way."""
    lead = sum((parse(cell, ",") is None) - (parse(cell, ".") is None) for cell in cells)
    return None if lead == 0 else "." if lead > 0 else ","
