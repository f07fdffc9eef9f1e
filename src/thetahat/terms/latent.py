"""The terms of a formula whose coefficients are latent: random effects, as in `(1 + x | g)`, and smooths, `s(x)`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column, plain_labels
from thetahat.terms.expressions import QUOTED, Expression, expression
from thetahat.terms.formula import Terms
from thetahat.terms.parsing import Product, parse, tokens
from thetahat.terms.variables import Variable

MOST_SPLINES = (400, 40)  # along each column, for a smooth of one and of two


class Effects(NamedTuple):
    """`(text | by)`, or with two bars if they are not `correlated`."""

    text: str
    by: tuple[str, ...]
    correlated: bool = True


@dataclass(frozen=True, eq=False)
class Grouping:
    """The groups that some columns make: the `labels` of each column, and each group's place among those."""

    columns: tuple[str, ...]
    labels: tuple[tuple[Any, ...], ...]
    places: Ints  # columns x groups

    @staticmethod
    def fit(names: tuple[str, ...], columns: Mapping[str, Column]) -> tuple[Grouping, Ints]:
        labelled = [columns[name].labelled() for name in names]
        own = np.array([column.values for column in labelled], np.int64)
        codes, places = own[0], np.arange(own[0].max() + 1)[None]
        if len(names) > 1:
            _, first, codes = np.unique(_combined(own), return_index=True, return_inverse=True)
            places = own[:, first]
        labels = tuple(plain_labels(column.levels or ()) for column in labelled)
        return Grouping(names, labels, places), codes

    @property
    def count(self) -> int:
        return int(self.places.shape[1])

    def names(self, groups: Ints) -> list[Any]:
        parts = [[labels[place] for place in own] for labels, own in zip(self.labels, self.places[:, groups].tolist())]
        return parts[0] if len(parts) == 1 else [":".join(map(str, each)) for each in zip(*parts)]

    def codes(self, columns: Mapping[str, Column], rows: int) -> Ints:
        """Each row's group. New groups are numbered on from `count`; without its columns each row is one."""
        if not all(name in columns for name in self.columns):
            return self.count + np.arange(rows)
        own = []
        for name, labels in zip(self.columns, self.labels):
            column = columns[name].labelled()
            known = column.positions(labels)
            new = np.where(np.isnan(known), rows + np.arange(rows), column.values)
            own.append(np.where(known >= 0, known, len(labels) + new).astype(np.int64))
        keys = np.unique(_combined(np.hstack([self.places, own])), return_inverse=True)[1]
        found = self.count + np.arange(keys.max() + 1)
        found[keys[: self.count]] = np.arange(self.count)
        return found[keys[self.count :]]

    def to_dict(self) -> dict[str, Any]:
        return {"columns": list(self.columns), "labels": list(map(list, self.labels)), "places": self.places.tolist()}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> Grouping:
        return Grouping(tuple(stored["columns"]), tuple(map(tuple, stored["labels"])), np.array(stored["places"], int))


def _combined(codes: Ints) -> Ints:
    """One number for each combination, in their order."""
    key = codes[0]
    for index, more in enumerate(codes[1:]):
        key = (np.unique(key, return_inverse=True)[1] if index else key) * (more.max() + 1) + more
    return key


@dataclass(frozen=True, eq=False)
class Smooth:
    """`s(x, z, by=, period=, k=)`. Once fitted it has a variable for each expression, and last for any `by`."""

    name: str
    inputs: tuple[Expression, ...]
    by: Expression | None = None
    period: float | None = None
    size: int | None = None
    straight: tuple[Product, ...] = ()  # the fixed terms that it adds, for the functions that its penalty leaves free
    variables: tuple[Variable, ...] = ()

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return (*self.inputs, self.by) if self.by else self.inputs

    @property
    def levels(self) -> tuple[Any, ...] | None:
        return self.variables[-1].levels if self.by else None

    @property
    def label(self) -> str:
        return f"{self.name}:{self.by.name}" if self.by else self.name

    @property
    def curves(self) -> list[str]:
        """The name of each function that it makes."""
        return [self.label] if self.levels is None else [f"{self.label}[{level}]" for level in self.levels]

    def fit(self, columns: Mapping[str, Column], rows: int) -> tuple[Smooth, list[Floats]]:
        variables, values = zip(*(Variable.fit(each, columns, rows) for each in self.expressions))
        for index, (variable, own) in enumerate(zip(variables, values)):
            smoothed = index < len(self.inputs)
            if len(own) > 1 or (smoothed and variable.levels is not None):
                raise DataError(
                    f"{self.name} needs {variable.name} to be one column of numbers. For a curve at each level of a "
                    "factor write s(x, by=f), and for its random effects (1 | f)."
                )
            if smoothed and not np.any((own[0] > own[0].min()) & (own[0] < own[0].max())):
                raise DataError(f"{variable.name} has fewer than 3 distinct values, too few for {self.name}.")
        return replace(self, variables=variables), [own[0] for own in values]

    def values(self, columns: Mapping[str, Column], rows: int) -> list[Floats]:
        return [variable.values(columns, rows)[0] for variable in self.variables]

    def restored(self, stored: Sequence[Mapping[str, Any]]) -> Smooth:
        """With the variables that were stored."""
        pairs = zip(self.expressions, stored, strict=True)
        return replace(self, variables=tuple(Variable.from_dict(*pair) for pair in pairs))


class Split(NamedTuple):
    fixed: str  # the other terms, with the part of each smooth that is not penalised
    effects: tuple[Effects, ...] = ()
    smooths: tuple[Smooth, ...] = ()


@lru_cache(maxsize=256)
def split_latent(text: str, available: tuple[str, ...]) -> Split:
    """Takes the latent terms out of the right side of a formula. One that is not simply added stays, to be refused."""
    if not re.search(r"\||\bs\s*\(", text):
        return Split(text)
    pieces, depth = [["+"]], 0
    for token in tokens(text):
        depth += (token == "(") - (token == ")")
        if token in "+-" and not depth:
            pieces.append([])
        pieces[-1].append(token)
    taken = {token for piece in pieces if "|" not in piece for token in piece}
    taken |= set(re.findall(r"\bby\s*=\s*(`[^`]*`|[\w.]+)", text))
    fixed, effects, smooths, written = list[str](), list[Effects](), dict[str, Smooth](), list[str]()
    for sign, *piece in pieces:
        inside = piece[1:-1] if piece[:1] == ["("] and piece[-1] == ")" else []
        if sign == "+" and "|" in inside and min(np.cumsum([(t == "(") - (t == ")") for t in inside])) >= 0:
            effects += _effects(inside, available)
        elif sign == "+" and len(piece) == 1 and re.fullmatch(r"s\s*\(.*\)", piece[0], re.DOTALL):
            smooth, straight = _smooth(piece[0], available, taken)
            if smooths.setdefault(smooth.label, smooth) is not smooth:
                raise ModelError(f"The formula '~ {text}' has {smooth.name} twice.")
            fixed += [f"+ {term}" for term in straight]
        else:
            fixed += [" ".join([sign, *piece])] if piece or len(pieces) == 1 or fixed or written else []
            continue
        written.append(" ".join(piece))
    rest = " ".join(fixed).removeprefix("+ ") or "1"
    return Split(rest, tuple(dict.fromkeys(effects)), tuple(smooths.values())) if written else Split(text)


def columns_in(text: str, available: Sequence[str]) -> tuple[list[str], set[str], list[str]]:
    """All the columns that a right side uses; those of them that are factors; and those that name groups."""
    found = split_latent(text, tuple(available))
    groups = [name for each in found.effects for name in each.by]
    rest = [name for name in available if name not in groups]
    terms = [Terms(each, rest) for each in (found.fixed, *(own.text for own in found.effects))]
    names = [name for each in terms for name in each.variables]
    names += [name for smooth in found.smooths for each in smooth.expressions for name in each.columns]
    return [*names, *groups], {name for each in terms for name in each.factors}, groups


def _effects(inside: list[str], available: tuple[str, ...]) -> list[Effects]:
    bar, bars = inside.index("|"), inside.count("|")
    left, right = " ".join(inside[:bar]), inside[bar + bars :]
    plain = left and right and bars <= 2 and "|" not in right
    terms = [term for term in parse(" ".join(right), available).terms if term] if plain else []
    if not terms or not all(part.column for term in terms for part in term):
        raise ModelError(
            f"In the formula, ({' '.join(inside)}) cannot be read. Write the effects, a bar, and the columns that name "
            "the groups, as in (1 + x | g), (1 | a:b) or (1 | a/b)."
        )
    return [Effects(left, tuple(str(part.column) for part in term), bars == 1) for term in terms]


def _arguments(call: str) -> list[str]:
    text, depth, cuts = call[call.index("(") + 1 : -1], 0, [-1]
    for found in re.finditer(rf"{QUOTED}|[][(){{}},]", text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        cuts += [found.start()] * (found[0] == "," and not depth)
    return [text[start + 1 : stop].strip() for start, stop in zip(cuts, [*cuts[1:], len(text)])]


def _smooth(call: str, available: tuple[str, ...], taken: set[str]) -> tuple[Smooth, list[str]]:
    """The smooth, and all the fixed terms that it needs. A column is centred unless other terms have `taken` it."""
    inputs, options = [], {}
    for text in filter(None, _arguments(call)):
        if named := re.fullmatch(r"(\w+)\s*=(?!=)\s*(.+)", text, re.DOTALL):
            options[named[1]] = named[2]
        else:
            inputs.append(text)
    if not (len(inputs) in (1, 2) and options.keys() <= {"by", "period", "k"}) or ("period" in options and inputs[1:]):
        raise ModelError(
            f"In the formula, {call} cannot be read. A smooth takes one or two columns, by= and k=, and for one column "
            "period=. Its basis and smoothness are chosen for you."
        )
    texts = [
        text if re.fullmatch(r"[\w.]+|`[^`]*`", text) or len(list(tokens(text))) == 1 else f"I({text})"
        for text in (*inputs, *filter(None, [options.get("by")]))
    ]
    parts = [parse(f"0 + {text}", available).terms for text in texts]
    period, size = (_number(options.get(key), call) for key in ("period", "k"))
    most = MOST_SPLINES[len(inputs) - 1] ** len(inputs)
    if (period is not None and period <= 0) or (size is not None and not (3 <= size <= most and size % 1 == 0)):
        raise ModelError(f"In {call}, period= must be positive, and k= a whole number from 3 to {most:,}.")
    if any(len(terms) != 1 or len(terms[0]) != 1 for terms in parts):
        raise ModelError(f"In the formula, {call} must be a smooth of columns.")
    found = [terms[0][0] for terms in parts]
    name, by = f"s({', '.join(each.name for each in found[: len(inputs)])})", found.pop() if "by" in options else None
    straight = [] if period else [text if text in taken else f"center({text})" for text in texts[: len(inputs)]]
    straight = [f"{texts[-1]}:{text}" for text in straight] if by else straight
    products = parse(" + ".join(["0", *straight]), available).terms
    smooth = Smooth(name, tuple(found), by, period, None if size is None else int(size), products)
    return smooth, [*texts[len(inputs) :], *straight]


def _number(text: str | None, call: str) -> float | None:
    if text is None:
        return None
    found = expression(text, ())
    try:
        if not found.columns:
            return float(text) if not re.search(r"pi|[*/]", text) else _product(text)
    except (ValueError, ZeroDivisionError):
        pass
    raise ModelError(f"In {call}, {text} must be a number.")


def _product(text: str) -> float:
    """Of numbers and pi, as in 2 * np.pi or 365.25 / 7."""
    total = 1.0
    for sign, part in re.findall(r"([*/])([^*/]*)", f"*{text}"):
        value = np.pi if part.strip() == "np.pi" else float(part)
        total = total * value if sign == "*" else total / value
    return total
