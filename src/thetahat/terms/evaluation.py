"""Evaluates an expression so that each row's value depends on that row alone.

A summary of a column, such as `x.mean()`, is worked out on the fitted rows, and from then on is a constant.
"""

from __future__ import annotations

import ast
import builtins
import datetime as dt
import operator
import re
from collections.abc import Mapping
from functools import reduce
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from thetahat.spec.errors import DataError, ModelError, ThetahatError
from thetahat.tables.columns import Column, plain_label
from thetahat.terms.expressions import CONTRASTS, FUNCTIONS, Expression, column_of, evaluated_nodes, marked
from thetahat.terms.transforms import TRANSFORMS, State

_ARITHMETIC: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos},
    ast.Pow: lambda base, power: (base * 1.0) ** power,  # whole numbers could grow without limit
}
_LOGIC: dict[type, Any] = {
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    ast.Invert: operator.invert,
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
}
_BY_ROW = (np.where, np.clip, *FUNCTIONS.values())
_SUMMARIES = ("quantile", "percentile", "unique")  # however many values they give


class Constants(NamedTuple):
    """What an expression took from the fitted rows."""

    kinds: dict[str, str]  # what each column held: "numbers", "flags", "labels" or "dates"
    summaries: dict[str, Any]  # by their text
    states: dict[str, State]  # of the transforms, likewise


def kind_of(column: Column) -> str:
    return (
        "dates" if column.dates else "labels" if column.levels is not None else "flags" if column.boolean else "numbers"
    )


def plain(value: Any) -> Any:
    """NumPy's numbers and arrays, at any depth, as Python's."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, (np.ndarray, np.number, np.bool_)) else value


class Evaluation:
    """One pass over some rows. With no `constants` they are the fitted rows, and the constants are learnt."""

    _unwanted: Any = None  # the node whose value nothing reads

    def __init__(
        self, expression: Expression, columns: Mapping[str, Column], rows: int, constants: Constants | None = None
    ) -> None:
        self._expression, self._columns, self._rows, self._learning = expression, columns, rows, constants is None
        self._constants = constants or Constants({name: kind_of(columns[name]) for name in expression.columns}, {}, {})
        self.by_row = True  # whether every step is known to treat each row alone
        # Methods are pandas'. Without any, arrays do the same and are quicker.
        self._series = any(
            isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "np"
            for node in evaluated_nodes(expression.tree, self._constants.summaries)
        )

    def of(self, node: ast.AST) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self._value(node)
        except ThetahatError:
            raise
        except Exception as error:
            cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
            if any(isinstance(each, ast.BitXor) for each in ast.walk(node)):
                cause = "^ is not a power in Python, so write **"
            elif worded := [name for name, kind in self._constants.kinds.items() if kind in ("labels", "dates")]:
                cause += f". Note that {worded[0]} holds {self._constants.kinds[worded[0]]}"
            raise ModelError(f"In the formula, {self._expression.name} failed: {cause}.") from None

    def learn(self) -> Constants:
        """The constants alone, without the memory that all the columns of a spline would take."""
        self._unwanted = self._expression.tree
        self.of(self._unwanted)
        return self.learnt()

    def learnt(self) -> Constants:
        """The constants that new rows need, which leaves out any steps on the way to a summary."""
        kinds, summaries, states = self._constants
        reached = {getattr(node, "text", "") for node in evaluated_nodes(self._expression.tree, summaries)}
        return Constants(
            kinds,
            {text: value for text, value in summaries.items() if text in reached},
            {text: plain(state) for text, state in states.items() if text in reached or text.endswith(".cat")},
        )

    def _value(self, node: Any) -> Any:
        text, summaries = getattr(node, "text", None), self._constants.summaries
        if text in summaries:
            return summaries[text]
        by_row, value = self.by_row, self._computed(node)
        if text and self._learning and any(map(column_of, ast.walk(node))) and self._is_summary(node, value):
            summaries[text], self.by_row = value, by_row and np.ndim(value) == 0
        return value

    def _is_summary(self, node: Any, value: Any) -> bool:
        if node is self._unwanted and node.text in self._constants.states:  # a transform, of one row only
            return False
        if isinstance(value, (Number, str, np.generic, dt.date, dt.timedelta, tuple)):
            return True
        listed = isinstance(value, list) or getattr(value, "__array__", None) is not None
        named = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _SUMMARIES
        return listed and (named or np.shape(value)[:1] != (self._rows,))

    def _computed(self, node: Any) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._named(name) if (column := column_of(node)) is None else self._input(column)
            case ast.Attribute(owner, name):
                return getattr(self._value(owner), name)
            case ast.Call() if not any(isinstance(each, ast.Starred) for each in node.args):
                return self._called(node)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC or type(op) in _LOGIC:
                return _operation(op, self._value(left), self._value(right))
            case ast.UnaryOp(op, operand) if not isinstance(op, ast.Not):
                return _operation(op, self._value(operand))
            case ast.Compare(left, ops, rest) if all(type(op) in _LOGIC for op in ops):
                sides = list(map(self._value, [left, *rest]))
                return reduce(operator.and_, map(_operation, ops, sides, sides[1:]))
            case ast.List(items) | ast.Tuple(items):
                return (list if isinstance(node, ast.List) else tuple)(map(self._value, items))
            case ast.Dict(keys, values):
                return dict(zip(map(self._value, keys), map(self._value, values)))
            case ast.Slice(lower, upper, step):
                return slice(*(part and self._value(part) for part in (lower, upper, step)))
        self.by_row = False
        if isinstance(node, ast.Subscript):
            return self._value(node.value)[self._value(node.slice)]
        if isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Compare)):
            raise ValueError("its operator does not work row by row. Use ~ for not, and x.isin([...]) for in")
        # What is left, such as a lambda, is not on the safe list, so a stored formula never comes this far.
        names = FUNCTIONS | {"np": np} | {marked(name): self._input(name) for name in self._expression.columns}
        return eval(compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval"), names)

    def _named(self, name: str) -> Any:
        if name in CONTRASTS:
            from formulaic.transforms import TRANSFORMS as provided

            return provided[name]
        return np if name == "np" else FUNCTIONS.get(name) or getattr(builtins, name)

    def _called(self, node: Any) -> Any:
        args, options = list(map(self._value, node.args)), {each.arg: self._value(each.value) for each in node.keywords}
        if transform := TRANSFORMS.get(getattr(node.func, "id", "")):
            states = self._constants.states
            state = states.setdefault(node.text, {}) if self._learning else dict(states[node.text])
            if getattr(getattr(args[0], "dtype", None), "kind", "?") in "Mm":
                raise ValueError("dates need a unit, as in (day - day.min()).dt.days")
            x = np.asarray(args[0], float)
            return transform(x[:1] if node is self._unwanted else x, *args[1:], **options, state=state, fitted=x)
        function = self._value(node.func)
        if isinstance(function, np.ufunc) and not function.signature:
            if len(args) > function.nin or options:
                raise ValueError(f"{function.__name__} takes {function.nin} argument{'s' * (function.nin > 1)}")
            if not function.__name__.startswith(("logical", "bitwise", "invert")):
                args = [_counted(each, "bO") for each in args]
        elif not any(function is each for each in _BY_ROW):
            self.by_row = False
        return function(*args, **options)

    def _input(self, name: str) -> Any:
        column, kind = self._columns[name], self._constants.kinds[name]
        if kind in ("labels", "dates"):
            return self._labels(column, kind)
        values: Any = column.numbers()
        if kind == "flags":
            column.refuse((values != 0) & (values != 1), "must be True or False")
        # A copy, since the expression is free to change it. Python's own integers neither round nor overflow.
        exact = column.integers is not None
        values = column.integers.astype(object) if exact else values.astype(bool if kind == "flags" else float)
        if self._series:
            import pandas as pd

            return pd.Series(values)
        return values

    def _labels(self, column: Column, kind: str) -> Any:
        import pandas as pd

        # Codes and comparisons follow the declared levels. Mapped to scores, though, a Categorical would stay a factor.
        states, key, text = self._constants.states, f"{column.name}.cat", self._expression.name
        ranked = kind == "labels" and column.ordered and not re.search(r"\.(map|apply|replace)\(", text)
        if self._learning and (ranked or ".cat." in text):
            states[key] = {"levels": list(map(plain_label, column.levels or ())), "ordered": column.ordered}
        if state := states.get(key):
            codes = column.recode(state["levels"]).astype(int)
            return pd.Series(pd.Categorical.from_codes(codes, state["levels"], state["ordered"]))
        column = column.labelled()
        levels = list(column.levels or ())
        if kind == "dates" and not column.dates:
            raise DataError(f"{column.name} must hold dates, as it did in the fit.")
        labels = pd.Series(pd.to_datetime(levels) if kind == "dates" and type(levels[0]) is dt.date else levels)
        return labels.take(column.values.astype(np.int64)).reset_index(drop=True)


def _counted(value: Any, kinds: str = "b") -> Any:
    """In arithmetic True is 1, where NumPy would take a sum of conditions for their union."""
    return value.astype(float) if getattr(getattr(value, "dtype", None), "kind", "?") in kinds else value


def _operation(op: ast.AST, *operands: Any) -> Any:
    if type(op) in _LOGIC:
        return _LOGIC[type(op)](*operands)
    if isinstance(op, (ast.Mult, ast.Mod)) and any(isinstance(each, (str, bytes, list, tuple)) for each in operands):
        raise TypeError("text and lists are not numbers")
    return _ARITHMETIC[type(op)](*map(_counted, operands))
