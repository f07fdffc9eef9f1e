"""Evaluates a graph node by node in NumPy. For a few rows that is far quicker than compiling it."""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.engine.graph import Expr, node, symbol, topological
from thetahat.engine.kernel import evaluate
from thetahat.engine.routine import Orders, Routine, plan

_PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: getattr(np, name) for name in ("sqrt", "floor")},
    **dict.fromkeys(("hold", "linearised", "saturating"), lambda a: a),
    "div": operator.truediv,
    "fma": lambda a, b, c: a * b + c,
    "where": np.where,
}
_CONDITIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    **{name: getattr(np, f"logical_{name}") for name in ("and", "or", "not")},
}
_NATIVE: dict[str | None, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "power", "sin", "cos", "rint")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("atan", "asin", "acos", "asinh", "acosh", "atan2")},
    "log_abs": lambda x: np.log(abs(x)),
}
_IN_SCIPY = frozenset({"gammaln", "erf", "erfcx", "ndtr", "log_ndtr", "ndtri_exp", "exprel"})


def interpret(roots: Sequence[Expr], inputs: Mapping[str, Any]) -> list[Any]:
    """The inputs are float64. Floating-point warnings are the caller's to silence."""
    done = _run(topological(roots), inputs)
    return [done[root] for root in roots]


def _run(order: Sequence[Expr], inputs: Mapping[str, Any]) -> dict[Expr, Any]:
    done, special = dict[Expr, Any](), sys.modules.get("scipy.special")  # loaded if the function used it
    for each in order:
        args = [done[arg] for arg in each.args]
        if each.op in _PRIMITIVES:
            done[each] = _PRIMITIVES[each.op](*args)
        elif each.op in ("const", "input"):
            done[each] = np.float64(each.data) if each.op == "const" else inputs[each.data]
        elif each.op in _CONDITIONS:
            done[each] = _CONDITIONS[each.op](*args).astype(float)
        elif each.op == "call" and each.data[0].name in _NATIVE:
            done[each] = _NATIVE[each.data[0].name](*args)
        elif each.op == "call" and each.data[0].name in _IN_SCIPY and not each.data[1] and special:
            done[each] = getattr(special, each.data[0].name)(*args)
        else:
            named = {f"a{index}": arg for index, arg in enumerate(args)}
            if each.op == "call" and (body := _short_body(*each.data)):
                done[each] = _run(body, named)[body[-1]]
            else:  # compiled alone, once for all graphs
                done[each] = evaluate([node(each.op, tuple(map(symbol, named)), each.data)], named)[0]
    return done


@lru_cache(maxsize=256)
def _short_body(routine: Routine, orders: Orders) -> list[Expr] | None:
    """The nodes of a routine with no loop, if they take less time than a call of its compiled code."""
    if routine.body.start or routine.guarded:
        return None
    order = topological(plan(routine.body, [orders]).results)
    return order if len(order) <= 60 else None
