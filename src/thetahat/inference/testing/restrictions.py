"""Reads a hypothesis such as "a = 0, b = 2 * c" into graphs that are zero under it. Nothing is evaluated as code."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from math import inf

from thetahat.engine.elementary import exp, log, sqrt
from thetahat.engine.graph import Expr, lift, symbol
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Value

_OPERATORS: dict[type, Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[[Value], Value]] = {"exp": exp, "log": log, "sqrt": sqrt}
_MAX_LENGTH = 100_000


def equations(text: str, names: Sequence[str]) -> list[tuple[Expr, Expr]]:
    """The two sides of each equation. `a = b = 0` is two equations."""
    if not isinstance(text, str) or "=" not in text or len(text) > _MAX_LENGTH:
        raise ModelError(f"Write the hypothesis as equations, such as '{names[0]} = 0', not {text!r:.60}.")
    # Names may hold brackets, commas and signs, so they are swapped for plain ones before anything else is read.
    pattern = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    plain = re.sub(rf"(?<![\w.])(?:{pattern})(?![\w.\[])", lambda found: f"_{names.index(found[0])}", text)
    for word in re.findall(r"(?<![\w.])[^\W\d_][\w.]*(?:\[[^\]]*\])?", plain):
        if word not in (*_FUNCTIONS, "inf"):
            raise ModelError(unknown("parameter", word, names))

    def read(node: ast.expr) -> Value:
        match node:
            case ast.Constant(int() | float() as value):
                return lift(value)
            case ast.Name("inf"):
                return lift(inf)
            case ast.Name(name):
                return symbol(names[int(name[1:])])
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](read(left), read(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](read(operand))
            case ast.Call(ast.Name(name), [argument], []):
                return _FUNCTIONS[name](read(argument))
        raise SyntaxError

    found = []
    try:
        for equation in re.split("[,;]", plain.replace("==", "=")):
            sides = [read(ast.parse(side.strip(), mode="eval").body) for side in equation.split("=")]
            if len(sides) < 2 or not all(side.inputs or sides[-1].inputs for side in sides[:-1]):
                raise SyntaxError
            found += [(side, sides[-1]) if side.inputs else (sides[-1], side) for side in sides[:-1]]
    except (SyntaxError, KeyError, ValueError, IndexError, RecursionError):
        raise ModelError(
            f"The hypothesis {text!r:.80} cannot be read. Write equations in the parameters, with numbers, + - * / **, "
            "exp, log and sqrt, separated by commas."
        ) from None
    return found
