"""Formulas, through formulaic: which columns they use, and the matrix that they make of them."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from thetahat.spec.errors import DataError, ModelError, ThetahatError, listing
from thetahat.spec.types import Floats
from thetahat.tables.columns import Column

MAX_COEFFICIENTS = 5000
_SPARSE_FROM = 80  # columns; below this a dense matrix is quicker
_QUOTED = re.compile(r"""\bQ\(\s*(["'])(.*?)\1\s*\)""")
_FACTOR = re.compile(r"C\(\s*`?([^`,()]+?)`?\s*[,)]")


class Matrix(NamedTuple):
    """A formula's columns. Each is an array, or a sparse column if it is mostly zero."""

    names: tuple[str, ...]
    dense: dict[str, Floats]
    sparse: Any  # the other columns, in order, as one SciPy matrix; or None
    offset: Floats | None
    rows: int


def split(formula: str) -> tuple[str, str]:
    """The two sides of a formula. A tilde between backticks is part of a name."""
    found = re.fullmatch(r"((?:`[^`]*`|[^~`])*)~(.*)", formula, re.DOTALL)
    return (found[1].strip(), found[2].strip()) if found else ("", formula.strip())


@lru_cache(maxsize=256)
def _parse(text: str, available: tuple[str, ...]) -> tuple[Any, tuple[str, ...], tuple[str, ...] | None]:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    try:
        parsed = Formula(text, _context={"__formulaic_variables_available__": list(available)})
        if not isinstance(parsed, SimpleFormula):
            raise ModelError(f"The formula '~ {text}' must have one part, with no | or second ~.")
        factors = [factor for term in parsed for factor in term.factors]
        rest = [
            name
            for factor in factors
            if factor.eval_method.value == "python"
            for name in _names_in(factor.expr, available)
        ]
    except (FormulaicError, SyntaxError) as error:
        raise ModelError(f"The formula '~ {text}' cannot be read: {str(error).splitlines()[0]}") from None
    lookups = [factor.expr for factor in factors if factor.eval_method.value == "lookup"]
    plain = tuple(str(term.factors[0].expr) for term in parsed)
    is_plain = all(len(term.factors) == 1 for term in parsed) and set(plain) <= {"1", *lookups}
    return parsed, tuple(dict.fromkeys(lookups + rest)), plain if is_plain else None


def _names_in(expression: str, available: Sequence[str]) -> list[str]:
    """The columns in a term such as `bs(x, df=4)`. formulaic's own list leaves out those inside such transforms."""
    from formulaic.transforms import TRANSFORMS

    quoted = re.findall("`([^`]*)`", expression) + [found[2] for found in _QUOTED.finditer(expression)]
    nodes = list(ast.walk(ast.parse(re.sub("`[^`]*`", "(0)", expression).strip(), mode="eval")))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
    return quoted + [name for name in names if name in available or name not in TRANSFORMS]


class Terms:
    """The right side of a formula. The first matrix that it makes fixes its factor levels, knots and centring."""

    def __init__(self, text: str, available: Sequence[str] = ()) -> None:
        self.text = text
        self._parsed, self.variables, self._plain = _parse(text, tuple(available))
        self._spec: Any = None
        self.levels: dict[str, tuple[Any, ...]] = {}
        self._factor_values: list[set[Any]] = []  # what each C(...) saw, in the order of the calls
        self._first = True

    @property
    def factors(self) -> set[str]:
        """The columns that are used as categories."""
        return {*self.levels, *_FACTOR.findall(self.text)} & set(self.variables)

    def only_in_offset(self, name: str) -> bool:
        users = [
            factor.expr
            for term in self._parsed
            for factor in term.factors
            if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", factor.expr)
        ]
        return all(expr.startswith("offset(") for expr in users)

    def matrix(self, columns: Mapping[str, Column], rows: int) -> Matrix:
        used = {name: columns[name] for name in self.variables}
        if self._first:
            self.levels = {name: column.labelled().levels or () for name, column in used.items() if column.levels}
        if self._plain is not None and not self.levels:
            dense = {name: used[name].numbers() for name in self._plain if name != "1"}
            dense = {"Intercept": np.broadcast_to(1.0, rows)} | dense if "1" in self._plain else dense
            made = Matrix(tuple(dense), dense, None, None, rows)
        else:
            made = self._materialise(used, rows)
            numbers = next((column.row_numbers for column in used.values()), None)
            for name, values in [*made.dense.items(), ("The offset", made.offset)]:
                if values is not None:
                    Column(name, values, row_numbers=numbers).refuse(~np.isfinite(values), "must be finite")
        self._first = False
        return made

    def _materialise(self, used: Mapping[str, Column], rows: int) -> Matrix:
        import pandas as pd
        from formulaic.errors import FormulaicError
        from formulaic.transforms import TRANSFORMS

        frame = pd.DataFrame(
            {name: self._series(column) for name, column in used.items()}, pd.RangeIndex(rows), copy=False
        )
        calls = iter(range(10**6))

        def factor(values: Any, *args: Any, **options: Any) -> Any:
            return TRANSFORMS["C"](self._factor(values, next(calls)), *args, **options)

        context = {"offset": lambda values: values * 1.0, "C": factor, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos}
        try:
            with np.errstate(all="ignore"):
                if self._first:
                    output = "sparse" if self._width(used, rows) > _SPARSE_FROM else "numpy"
                    made = self._parsed.get_model_matrix(frame, context=context, output=output, na_action="ignore")
                    self._spec = made.model_spec
                else:
                    made = self._spec.get_model_matrix(frame, context=context)
        except (FormulaicError, ValueError, TypeError) as error:
            ours = next((cause for cause in (error, error.__cause__) if isinstance(cause, ThetahatError)), None)
            raise ours or ModelError(f"The formula '~ {self.text}' failed: {str(error).splitlines()[0]}") from None
        return _split_up(made.__wrapped__, self._spec.column_names, rows)

    def _series(self, column: Column) -> Any:
        import pandas as pd

        levels = self.levels.get(column.name)
        if levels is None:
            return column.values.astype(bool) if column.boolean else column.numbers()
        return pd.Categorical.from_codes(column.recode(levels).astype(np.int64), list(levels))

    def _factor(self, values: Any, call: int) -> Any:
        if values.dtype.kind == "f" and np.all(values % 1 == 0) and np.all(abs(values) < 2**53):
            values = values.astype(np.int64)
        seen = set(np.unique(values).tolist() if values.dtype.kind in "biuf" else values.tolist())
        name = getattr(values, "name", None) or "A factor"
        if self._first:
            self._factor_values.append(seen)
            _check_width(len(seen), f"{name} has {len(seen):,} levels")
        elif unseen := seen - set().union(*self._factor_values[call : call + 1] or self._factor_values):
            raise DataError(f"{name} has the level {listing(sorted(unseen), 5)}, which the fit never saw.")
        return values

    def _width(self, used: Mapping[str, Column], rows: int) -> int:
        """About how many columns the matrix will have. One that is too large is refused before it is built."""
        counts = {name: len(self.levels.get(name) or np.unique(used[name].values)) for name in self.factors}
        for name, count in counts.items():
            if count == 1 and name in self.levels:
                raise DataError(f"{name} has only the level {self.levels[name][0]!r} in the rows used. Remove it.")
        total = 0
        for term in self._parsed:
            named = [found[1] if (found := _FACTOR.match(factor.expr)) else factor.expr for factor in term.factors]
            size = prod(counts.get(name, 1) for name in named)
            _check_width(size, f"{listing(name for name in named if name in counts)} makes {size:,} levels")
            total += size
        _check_width(total, f"The formula '~ {self.text}' makes about {total:,} columns")
        return total if counts else 0


def _check_width(width: int, cause: str) -> None:
    if width > MAX_COEFFICIENTS:
        raise ModelError(
            f"{cause}, and a formula takes at most {MAX_COEFFICIENTS:,} coefficients. If that is an identifier, "
            "remove it; if it holds numbers as text, convert them."
        )


def _split_up(matrix: Any, names: Sequence[str], rows: int) -> Matrix:
    is_sparse = hasattr(matrix, "tocsc")
    matrix = matrix.tocsc() if is_sparse else np.asarray(matrix, float)
    thin = np.diff(matrix.indptr) < 0.2 * rows if is_sparse else np.zeros(len(names), bool)
    thin &= [not name.startswith("offset(") for name in names]
    dense = {
        name: matrix[:, [index]].toarray().ravel().astype(float) if is_sparse else matrix[:, index]
        for index, name in enumerate(names)
        if not thin[index]
    }
    offsets = [name for name in names if "offset(" in name]
    if any(":" in re.sub(r"\(.*\)", "", name) or not name.startswith("offset(") for name in offsets):
        raise ModelError("offset(...) must be a term of its own, as in '~ x + offset(log(t))'.")
    offset = np.sum([dense.pop(name) for name in offsets], axis=0) if offsets else None
    sparse = matrix[:, np.flatnonzero(thin)].astype(float).tocsr() if thin.any() else None
    if sparse is not None and not np.isfinite(sparse.data).all():
        raise DataError("The formula makes values that are not finite.")
    return Matrix(tuple(name for name in names if name not in offsets), dense, sparse, offset, rows)
