"""Formulas: the terms as they were written, and the frozen formula that fitting them to some rows makes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from thetahat.spec.errors import DataError, ModelError, ThetahatError, listing
from thetahat.spec.types import Floats
from thetahat.tables.columns import Column, same_rows
from thetahat.tables.table import as_table
from thetahat.terms.coding import Block, blocks_of, dense_columns, row_products, sparse_columns, suffixes
from thetahat.terms.expressions import Expression
from thetahat.terms.parsing import Parsed, parse
from thetahat.terms.variables import Values, Variable, check_width

_SPARSE_FROM = 80  # columns; below this a dense matrix is quicker
_SPARSE_SHARE = 0.2  # of a column's rows; with more that are not zero it is kept dense


class Matrix(NamedTuple):
    """A formula's columns. Each is an array, or a sparse column if it is mostly zero."""

    names: tuple[str, ...]
    dense: dict[str, Floats]
    sparse: Any  # the other columns, in order, as one SciPy matrix; or None
    offset: Floats | None
    rows: int

    def toarray(self) -> Floats:
        """Rows x columns."""
        thin = iter(() if self.sparse is None else self.sparse.toarray().T)
        columns = [self.dense[name] if name in self.dense else next(thin) for name in self.names]
        return np.array(columns).reshape(-1, self.rows).T


class Term(NamedTuple):
    """A main effect, an interaction or the intercept."""

    name: str
    variables: tuple[Variable, ...]  # each factor among them has its `levels` and `baseline`
    coefficients: tuple[str, ...]  # the columns of the matrix that it makes

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that it uses."""
        return _columns_of(each.expression for each in self.variables)


def _columns_of(expressions: Iterable[Expression]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for each in expressions for name in each.columns))


def _expressions(parsed: Parsed) -> list[Expression]:
    return list(dict.fromkeys([*(part for term in parsed.terms for part in term), *parsed.offsets]))


@dataclass(frozen=True, eq=False)
class Formula:
    """A right side with the levels, knots and summaries of the fitted rows. It holds none of the rows themselves."""

    text: str
    parsed: Parsed
    variables: Mapping[Expression, Variable]
    spans_intercept: bool = False  # whether its flags add up to 1 in every row, as dummy variables do
    sparse: frozenset[str] = frozenset()  # the columns of the matrix that are mostly zero

    @staticmethod
    def fit(text: str, parsed: Parsed, columns: Mapping[str, Column], rows: int) -> tuple[Formula, Matrix]:
        fitted = {each: Variable.fit(each, columns, rows) for each in _expressions(parsed)}
        values = dict(fitted.values())
        flags = [fitted[term[0]][1][0] for term in parsed.terms if len(term) == 1 and fitted[term[0]][0].is_flag]
        dummies = len(flags) > 1 and () not in parsed.terms and bool(np.all(sum(flags) == 1))
        formula = Formula(text, parsed, {each: variable for each, (variable, _) in fitted.items()}, dummies)
        matrix = formula._matrix(values, rows, None)
        if matrix.sparse is not None:
            formula = replace(formula, sparse=frozenset(matrix.names) - matrix.dense.keys())
        return formula, matrix

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that it uses."""
        return _columns_of(self.variables)

    @cached_property
    def _blocks(self) -> list[list[Block]]:
        terms = [[self.variables[part] for part in term] for term in self.parsed.terms]
        for term in terms:
            factors = {each.name: len(each.levels) for each in term if each.levels is not None}
            if len(factors) > 1:
                check_width(size := prod(factors.values()), f"{listing(factors)} makes {size:,} levels")
        blocks = blocks_of(terms, self.spans_intercept)
        width = sum(prod(len(suffixes(*part)) for part in block) for term in blocks for block in term)
        check_width(width, f"The formula '~ {self.text}' makes {width:,} columns")
        for variable, reduced in (part for term in blocks for block in term for part in block):
            if reduced and variable.levels and not variable.suffixes:
                raise DataError(
                    f"{variable.name} has only the level {variable.levels[0]!r} in the rows used. Remove it."
                )
        return blocks

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(
            Term(
                ":".join(part.name for part in term) or "Intercept",
                tuple(self.variables[part] for part in term),
                tuple(name for block in blocks for name in _names(block)),
            )
            for term, blocks in zip(self.parsed.terms, self._blocks)
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns of the matrix."""
        names = tuple(name for term in self.terms for name in term.coefficients)
        if "Intercept" in names and () not in self.parsed.terms:
            raise ModelError("A column named Intercept would pass for the intercept. Rename it, or write I(Intercept).")
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise ModelError(
                f"The formula '~ {self.text}' makes two coefficients named {twice}. Rename a column or label."
            )
        return names

    def design(self, data: Any) -> Matrix:
        """The matrix and offset for the rows of any table. Each row's are the same alone as among others."""
        table = as_table(data)
        columns = {name: table.column(name) for name in self.columns or table.names[:1]}
        for name in self.columns:
            columns[name].refuse(~np.isfinite(columns[name].values), "must have a finite value in every row")
        return self.matrix(columns, same_rows(columns.values())[0] if columns else 1)

    def matrix(self, columns: Mapping[str, Column], rows: int) -> Matrix:
        """The same, for columns that are known to be complete."""
        return self._matrix({each: each.values(columns, rows) for each in self.variables.values()}, rows, self.sparse)

    def _matrix(self, values: Mapping[Variable, Values], rows: int, sparse: frozenset[str] | None) -> Matrix:
        """With no `sparse` columns named, these rows decide which they are."""
        dense: dict[str, Floats] = {}
        thin, names = [], iter(self.names)
        for block in (block for term in self._blocks for block in term):
            if len(self.names) <= _SPARSE_FROM or all(variable.levels is None for variable, _ in block):
                made = dense_columns([(*part, values[part[0]]) for part in block], rows)
                dense.update((name, column) for column, name in zip(made, names))
                continue
            matrix = reduce(row_products, (sparse_columns(*part, values[part[0]]) for part in block)).tocsc()
            own = [next(names) for _ in range(matrix.shape[1])]
            keep = np.diff(matrix.indptr) < _SPARSE_SHARE * rows if sparse is None else np.isin(own, list(sparse))
            dense.update((own[k], matrix[:, [k]].toarray().ravel()) for k in np.flatnonzero(~keep))
            thin += [matrix[:, np.flatnonzero(keep)]] if keep.any() else []
        offsets = [values[self.variables[each]][0] for each in self.parsed.offsets]
        offset = reduce(np.add, offsets) if offsets else None
        if not thin:
            return Matrix(self.names, dense, None, offset, rows)
        from scipy.sparse import hstack

        return Matrix(self.names, dense, hstack(thin).tocsr(), offset, rows)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types. A term that uses anything outside the safe list is refused."""
        return {
            "text": self.text,
            "columns": list(self.parsed.mentioned),
            "variables": [variable.to_dict() for variable in self.variables.values()],
            "spans_intercept": self.spans_intercept,
            "names": list(self.names),
            "sparse": [place for place, name in enumerate(self.names) if name in self.sparse],
        }

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> Formula:
        """Nothing is evaluated here, and `design` will evaluate only what is on the safe list."""
        try:
            parsed, names = parse(stored["text"], tuple(stored["columns"])), tuple(stored["names"])
            pairs = zip(_expressions(parsed), stored["variables"], strict=True)
            variables = {each: Variable.from_dict(each, own) for each, own in pairs}
            sparse = frozenset(names[place] for place in stored["sparse"])
            formula = Formula(stored["text"], parsed, variables, bool(stored["spans_intercept"]), sparse)
            if formula.names != names:
                raise ValueError("its terms do not match its coefficients")
        except ThetahatError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ModelError(f"The stored formula is damaged: {cause}.") from None
        return formula


def _names(block: Block) -> list[str]:
    """The first variable's columns change fastest."""
    each = [[variable.name + suffix for suffix in suffixes(variable, reduced)] for variable, reduced in block]
    return [":".join(names[::-1]) or "Intercept" for names in product(*each[::-1])]


class Terms:
    """The right side of a formula as it was written. The first rows that it meets make it a frozen `formula`."""

    def __init__(self, text: str, available: Sequence[str] = ()) -> None:
        self.text, self._parsed = text, parse(text, tuple(available))
        self.variables = _columns_of(_expressions(self._parsed))
        self.has_offset = bool(self._parsed.offsets)
        self.formula: Formula | None = None

    @property
    def factors(self) -> set[str]:
        """The columns that are used as categories."""
        named = {each.column for each in _expressions(self._parsed) if each.wrapper == "C" and each.column}
        kinds = [each.constants.kinds for each in self.formula.variables.values()] if self.formula else []
        return named | {name for each in kinds for name, kind in each.items() if kind in ("labels", "dates")}

    def only_in_offset(self, name: str) -> bool:
        return not any(name in part.columns for term in self._parsed.terms for part in term)

    def matrix(self, columns: Mapping[str, Column], rows: int) -> Matrix:
        if self.formula is not None:
            return self.formula.matrix(columns, rows)
        self.formula, matrix = Formula.fit(self.text, self._parsed, columns, rows)
        return matrix
