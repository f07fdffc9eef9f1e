"""Reads a formula, in the notation of Wilkinson and Rogers (1973), into terms that are products of expressions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, NoReturn

from thetahat.spec.errors import ModelError
from thetahat.terms.expressions import QUOTED, Expression, expression

MAX_COEFFICIENTS = 5000

_TOKEN = re.compile(r"\s*(`[^`]*`|[\w.]+|\*\*|%in%|\S)")
_TRAILER = re.compile(r"\s*[(\[]|\.\w+")
_BRACKETS = re.compile(rf"{QUOTED}|[][(){{}}]")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e\d+)?")
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 2, ":": 3, "^": 4, "**": 4}

Product = tuple[Expression, ...]  # the intercept is the empty one
_Sum = dict[frozenset[Expression], Product]  # a:b and b:a are one term
_INTERCEPT = frozenset[Expression]()


class Parsed(NamedTuple):
    terms: tuple[Product, ...]  # main effects before interactions
    offsets: tuple[Expression, ...]
    mentioned: tuple[str, ...]  # every column that was named, even to be removed


def split(formula: str) -> tuple[str, str]:
    """The two sides of a formula. A tilde between backticks is part of a name."""
    found = re.fullmatch(r"((?:`[^`]*`|[^~`])*)~(.*)", formula, re.DOTALL)
    return (found[1].strip(), found[2].strip()) if found else ("", formula.strip())


def summands(text: str) -> list[str]:
    """The pieces of one side that lie between plus signs outside any brackets."""
    pieces, depth = [list[str]()], 0
    for token in tokens(text):
        depth += (token == "(") - (token == ")")
        if token == "+" and not depth:
            pieces.append([])
        else:
            pieces[-1].append(token)
    return [" ".join(piece) for piece in pieces]


def tokens(text: str) -> Iterator[str]:
    """Operators, brackets and operands. A call, with all that is in it, is one operand."""
    end = 0
    while found := _TOKEN.match(text, end):
        start, end = found.span(1)
        if found[1] == "{":
            end = _closing(text, start)
        elif re.match(r"[^\W\d]|`", found[1]):
            while trailer := _TRAILER.match(text, end):
                end = trailer.end() if trailer[0][0] == "." else _closing(text, end)
        yield text[start:end]


def _closing(text: str, start: int) -> int:
    depth = 0
    for found in _BRACKETS.finditer(text, start):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if not depth:
            return found.end()
    raise ModelError(f"The formula {text!r} cannot be read: a bracket is never closed.")


@lru_cache(maxsize=256)
def parse(text: str, available: tuple[str, ...]) -> Parsed:
    """The right side of a formula. `available` names the table's columns, which a dot stands for."""
    reader = _Reader(text, available)
    terms = reader.sum({_INTERCEPT: ()}) if reader.tokens else {_INTERCEPT: ()}
    if reader.tokens:
        reader.unexpected(reader.tokens[-1])
    offsets = [term for term in terms.values() if any(part.wrapper == "offset" for part in term)]
    if any(len(term) > 1 for term in offsets):
        reader.refuse("offset(...) must be a term of its own, as in '~ x + offset(log(t))'")
    rest = sorted((term for term in terms.values() if term not in offsets), key=len)
    return Parsed(tuple(rest), tuple(term[0] for term in offsets), tuple(reader.mentioned))


class _Reader:
    """Precedence climbing. Whatever the notation would silently drop, as it does in `x^2`, is refused."""

    def __init__(self, text: str, available: tuple[str, ...]) -> None:
        self.text, self.available = text, available
        self.tokens = list(tokens(text))[::-1]
        self.mentioned: dict[str, None] = {}

    def refuse(self, cause: str) -> NoReturn:
        raise ModelError(f"The formula '~ {self.text}' cannot be read: {cause}.")

    def unexpected(self, token: str) -> NoReturn:
        if token == "|":
            self.refuse(
                "a | goes inside a term of its own that is added, as in '~ x + (1 | g)'. "
                "Give another parameter a formula of its own, as in zero='~ z'"
            )
        self.refuse(f"{token} is out of place. Put arithmetic inside I(...), and an unusual name between backticks")

    def next_is(self, *tokens: str) -> str:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in tokens else ""

    def sum(self, terms: _Sum, bracketed: bool = False) -> _Sum:
        sign = "+"
        while sign:
            while more := self.next_is("+", "-"):
                sign = "+" if sign == more else "-"
            zero = self.next_is("0")
            other: _Sum = {_INTERCEPT: ()} if zero else self.product(2)
            adding = (sign == "+") != bool(zero)
            if bracketed and not adding and _INTERCEPT in other:
                self.refuse("0 and - 1 remove the intercept, outside any brackets. Arithmetic goes inside I(...)")
            terms = terms | other if adding else self.without(terms, other)
            sign = self.next_is("+", "-")
        return terms

    def without(self, terms: _Sum, other: _Sum) -> _Sum:
        if other.keys().isdisjoint(terms) and (term := next(filter(None, other.values()), None)):
            name = ":".join(part.name for part in term)
            self.refuse(
                "an offset cannot be subtracted. Put the sign inside it, as in + offset(-z)"
                if term[0].wrapper == "offset"
                else f"a minus removes a term, but {name} is not one before it. To subtract, write I(x - z)"
            )
        return {key: term for key, term in terms.items() if key not in other}

    def product(self, binding: int) -> _Sum:
        left = self.operand()
        while self.tokens and _BINDING.get(self.tokens[-1], 0) >= binding:
            operator = self.tokens.pop()
            if operator in ("^", "**"):
                left = self.power(left, operator)
                continue
            right = self.product(_BINDING[operator] + 1)
            if not (any(left) and any(right)) or (len(left) == 1 and left.keys() == right.keys()):
                self.refuse(f"here {operator} combines terms and is not arithmetic, which goes inside I(...)")
            if operator == "%in%":
                left, right = right, left
            if operator in ("/", "%in%"):
                whole = tuple(dict.fromkeys(part for term in left.values() for part in term))
                left = left | self.crossed({frozenset(whole): whole}, right)
            else:
                left = (left | right if operator == "*" else {}) | self.crossed(left, right)
        return left

    def power(self, terms: _Sum, operator: str) -> _Sum:
        order = self.tokens.pop() if self.tokens else ""
        if sum(map(bool, terms)) < 2 or not re.fullmatch("[1-9][0-9]*", order):
            self.refuse(f"{operator} makes the interactions of a sum, as in (a + b + c)^2. For a power, write I(x**2)")
        result = terms
        for _ in range(min(int(order), len(terms)) - 1):
            result = self.crossed(result, terms)
        return result

    def crossed(self, left: _Sum, right: _Sum) -> _Sum:
        terms: _Sum = {}
        for first in left.values():
            for second in right.values():
                terms.setdefault(frozenset(first + second), tuple(dict.fromkeys(first + second)))
            if len(terms) > MAX_COEFFICIENTS:
                self.refuse(f"it makes more than {MAX_COEFFICIENTS:,} terms")
        return terms

    def operand(self) -> _Sum:
        if not self.tokens:
            self.refuse("it ends too soon")
        token = self.tokens.pop()
        if token == "(":
            terms = self.sum({}, bracketed=True)
            if not self.next_is(")"):
                self.unexpected(self.tokens[-1] if self.tokens else "(")
            return terms
        if token == "1":
            return {_INTERCEPT: ()}
        if token == ".":
            return self.each([Expression.of_column(name) for name in self.available])
        if _NUMBER.fullmatch(token):
            self.refuse(f"{token} is no term. Put arithmetic inside I(...), and a column's name between backticks")
        if re.fullmatch(r"`[^`]*`|[\w.]+", token):
            return self.each([Expression.of_column(token.strip("`"))])
        if len(token) == 1 or token in _BINDING:
            self.unexpected(token)
        return self.each([expression(token[1:-1] if token[0] == "{" else token, self.available)])

    def each(self, parts: Sequence[Expression]) -> _Sum:
        self.mentioned |= dict.fromkeys(name for part in parts for name in part.columns)
        return {frozenset([part]): (part,) for part in parts}
