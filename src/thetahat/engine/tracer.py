"""The stand-in that a user's function is given in place of an array or a number.

A node of the graph is an immutable float. What NumPy does depends also on dtypes and on who shares an array, so the
stand-in holds a small real value too, and NumPy itself says what type each result has and what it will not do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from thetahat.engine import exact
from thetahat.engine.graph import CONDITIONS, Expr, hold, lift
from thetahat.engine.tracing import rule
from thetahat.spec.errors import ModelError

# While set, each result is taken as written, without identities, and with these multiples of its rounding error.
rounding_errors: ContextVar[Iterator[float] | None] = ContextVar("rounding_errors", default=None)

_ROW_AT_A_TIME = (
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


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise ModelError(message)

    return refuse


class Tracer(NDArrayOperatorsMixin):
    """`sample` is an array or a NumPy scalar. `is_data` says that no parameter went into it."""

    __slots__ = ("graph", "is_data", "sample")
    __array_priority__ = __pandas_priority__ = 10_000  # so that a masked array or a Series on the left gives way

    def __init__(self, graph: Expr, sample: Any, is_data: bool = False) -> None:
        self.graph, self.sample, self.is_data = graph, sample, is_data

    @staticmethod
    def like(graph: Expr, operands: Iterable[Any]) -> Tracer:
        """For a float that the library computed from these."""
        by_row = any(np.ndim(_sample(each)) for each in operands)
        return Tracer(graph, np.ones(1) if by_row else np.float64(1))

    __bool__ = _refusal(
        "Python's `if`, `and`, `or`, `in`, `min` and `max` cannot branch on data or parameters. "
        "Write np.where(condition, a, b), & and |, np.isin, np.minimum or np.maximum instead."
    )
    __hash__ = _refusal(
        "Data and parameters cannot be looked up in a dict, a set or a cache. Write np.select or np.isin instead."
    )
    __float__ = __int__ = __index__ = _refusal(
        "float(), int(), range() and the math module need a plain number, not data or parameters. "
        "Write np.log in place of math.log, and scipy.special.gammaln in place of math.lgamma or a factorial."
    )
    __array__ = _refusal(
        "np.array and np.asarray cannot be traced, nor can code that calls them, such as scipy.stats. "
        f"{_ROW_AT_A_TIME} For a SciPy distribution use th.from_scipy; for logsumexp, np.logaddexp; "
        "for a masked array, its .filled(np.nan)."
    )
    __getitem__ = __setitem__ = __len__ = __iter__ = _refusal(
        f"Indexing, len() and loops over data cannot be traced. {_ROW_AT_A_TIME}"
    )
    __matmul__ = __rmatmul__ = _refusal(f"Matrix multiplication (@) cannot be traced. {_ROW_AT_A_TIME}")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        target = options.pop("out")[0] if isinstance(options.get("out", [None])[0], Tracer) else None
        if method != "__call__" or options:
            written = f"{ufunc.__name__}.{method}" if not options else f"{ufunc.__name__} with {next(iter(options))}="
            raise ModelError(f"{written} cannot be traced. {_ROW_AT_A_TIME}")
        result = _apply(ufunc.__name__, ufunc, args, {}, list(map(lift, args)))
        if target is None or not isinstance(target.sample, np.ndarray):  # `a += b` leaves other names for a number be
            return result
        target.graph, target.is_data = result.graph, result.is_data
        kept = np.can_cast(result.sample.dtype, target.sample.dtype, "same_kind")
        target.sample = np.asarray(result.sample, target.sample.dtype if kept else None)
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _apply(function.__name__, function, args, options, _mapped(_graph, args))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name == "dtype":
            return self.sample.dtype
        rule(name)
        method = getattr(type(self.sample), name)
        return lambda *args, **options: _apply(name, method, (self, *args), options, _mapped(_graph, (self, *args)))

    def __repr__(self) -> str:
        return repr(self.graph)


def _mapped(change: Callable[[Any], Any], values: Any) -> list[Any]:
    return [_mapped(change, value) if isinstance(value, (list, tuple)) else change(value) for value in values]


def _graph(value: Any) -> Any:
    return value.graph if isinstance(value, Tracer) else value


def _sample(value: Any) -> Any:
    if isinstance(value, Tracer):
        return value.sample
    if isinstance(value, type) or not getattr(value, "shape", None):
        return value
    return np.asarray(value)[:1]


def _apply(name: str, function: Callable[..., Any], args: Any, options: dict[str, Any], graphs: list[Any]) -> Tracer:
    meaning, samples = rule(name), _mapped(_sample, args)
    if options.get("out") is not None or (name == "where" and len(args) != 3):
        raise ModelError(f"This form of {name} cannot be traced. {_ROW_AT_A_TIME}")
    named_samples, named = ({} if not options else dict(zip(options, _mapped(each, options.values())))
                            for each in (_sample, _graph))  # fmt: skip
    if name in _BITWISE and np.result_type(*samples).kind == "f" and all(np.all(each % 1 == 0) for each in samples):
        sample = samples[0] * samples[1]  # whole numbers stored as floats, as gaps in a column leave them
    else:
        try:
            sample = function(*samples, **named_samples)
        except (ValueError, OverflowError):  # such as an integer to a negative power, which has one meaning
            sample = function(*_mapped(lambda each: 1.0 * each, samples), **named_samples)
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
    is_data = all(each.is_data for each in args if isinstance(each, Tracer))
    if is_data and name in _EXACT_WHEN_WHOLE:
        graph = exact.whole_if_nearly(graph)
    if (errors := rounding_errors.get()) is not None:
        rounded = kind == "f" and (name not in _SAME_BITS or sample.dtype.itemsize < 8)
        graph = hold(graph * (1 + next(errors) * max(float(np.finfo(sample.dtype).eps), 1e-13)) if rounded else graph)
    return Tracer(graph, sample, is_data)
