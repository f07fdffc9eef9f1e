"""One number in a row of a traced array, and what NumPy's functions make of it.

A node of the graph is an immutable float. What NumPy does depends also on dtypes, so an element holds a small real
value too, and NumPy itself says what type each result has and what it will not do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.engine import exact
from thetahat.engine.graph import CONDITIONS, Expr, hold, lift
from thetahat.engine.tracing import rule
from thetahat.spec.errors import ModelError

# While set, each result is taken as written, without identities, and with these multiples of its rounding error.
rounding_errors: ContextVar[Iterator[float] | None] = ContextVar("rounding_errors", default=None)

ROW_AT_A_TIME = (
    "The function is traced for one row at a time, so use arithmetic, NumPy functions such as np.log and np.where, "
    "and scipy.special."
)
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
# NumPy gives log10(1000) and 2**k exactly, and a floor or a comparison may follow.
_EXACT_WHEN_WHOLE = frozenset("log2 log10 exp2 exp10 cbrt power float_power gamma binom poch".split())
_SAME_BITS = frozenset(
    "add subtract multiply divide negative positive absolute square sqrt floor ceil trunc rint round floor_divide "
    "remainder fmod sign where select clip maximum minimum astype copy ones_like zeros_like full_like".split()
)
_COMPARISONS = frozenset("less less_equal greater greater_equal equal not_equal".split())


@dataclass(eq=False, slots=True)
class Element:
    """`sample` is its value in a few rows, or a NumPy scalar. `is_data` says that no parameter went into it."""

    graph: Expr
    sample: Any
    is_data: bool = False


def mapped(change: Callable[[Any], Any], values: Any) -> list[Any]:
    return [mapped(change, value) if isinstance(value, (list, tuple)) else change(value) for value in values]


def _graph(value: Any) -> Any:
    return value.graph if isinstance(value, Element) else value


def _sample(value: Any) -> Any:
    return value.sample if isinstance(value, Element) else value


def apply(function: Callable[..., Any], *args: Any, **options: Any) -> Element:
    """A NumPy function that works element by element, on elements and constants."""
    name = function.__name__
    meaning, samples, graphs = rule(name), mapped(_sample, args), mapped(_graph, args)
    if hasattr(function, "nin"):  # a ufunc
        graphs = list(map(lift, graphs))
    if options.get("out") is not None or (name == "where" and len(args) != 3):
        raise ModelError(f"This form of {name} cannot be traced. {ROW_AT_A_TIME}")
    named_samples, named = ({} if not options else dict(zip(options, mapped(each, options.values())))
                            for each in (_sample, _graph))  # fmt: skip
    if name in _BITWISE and np.result_type(*samples).kind == "f" and all(np.all(each % 1 == 0) for each in samples):
        sample = samples[0] * samples[1]  # whole numbers stored as floats, as gaps in a column leave them
    else:
        try:
            sample = function(*samples, **named_samples)
        except (ValueError, OverflowError):  # such as an integer to a negative power, which has one meaning
            sample = function(*mapped(lambda each: 1.0 * each, samples), **named_samples)
        except TypeError as error:
            if name in (*_BITWISE, "invert"):
                raise ModelError("& | ^ and ~ take conditions or integers. Write a condition, as in x == 1.") from None
            raise ModelError(
                f"NumPy refuses this {name}: {error}. To compute with a condition, multiply it by 1."
            ) from None
    kind = sample.dtype.kind
    if kind not in "biuf":
        raise ModelError(f"A traced function works on real numbers, and {name} gave {sample.dtype}.")
    if kind == "b" and name == "add":
        if not np.ndim(sample):
            raise ModelError(
                "The sum of two conditions is their `or` in NumPy and their count in Python. Write a | b or 1 * a + b."
            )
        meaning = rule("logical_or")
    elif kind != "b" and name in exact.ON_INTEGERS and (kind != "f" or name in _BITWISE):
        meaning = exact.ON_INTEGERS[name]
    elif name in _COMPARISONS and (common := np.result_type(*samples)).kind == "f" and common.itemsize < 8:
        graphs = [lift(common.type(each.data)) if each.op == "const" else each for each in graphs]  # as x == 0.1 does
    graph = lift(meaning(*graphs, **named))
    if name == "full_like" and kind != "f" and not (graph.op in CONDITIONS or graph.data == np.ravel(sample)[0]):
        raise ModelError(f"np.full_like would round its value to {sample.dtype}. Give it dtype=float.")
    is_data = all(each.is_data for each in args if isinstance(each, Element))
    if is_data and name in _EXACT_WHEN_WHOLE:
        graph = exact.whole_if_nearly(graph)
    if (errors := rounding_errors.get()) is not None:
        rounded = kind == "f" and (name not in _SAME_BITS or sample.dtype.itemsize < 8)
        graph = hold(graph * (1 + next(errors) * max(float(np.finfo(sample.dtype).eps), 1e-13)) if rounded else graph)
    return Element(graph, sample, is_data)
