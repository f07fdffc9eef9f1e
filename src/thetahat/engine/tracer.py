"""The stand-in that a user's function is given in place of an array or a number."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from thetahat.engine.arrays.elements import ROW_AT_A_TIME, Element, apply, mapped
from thetahat.engine.arrays.rules import ARRAY_RULES, JOINING, MOVING, accumulated, looked_up, outer, reduced
from thetahat.engine.arrays.shapes import Array, across_rows, elementwise, rearranged
from thetahat.engine.graph import Expr, lift
from thetahat.engine.tracing import RULES, rule
from thetahat.spec.errors import ModelError


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise ModelError(message)

    return refuse


class _RowCount(NDArrayOperatorsMixin):
    """Stands in a shape for the number of rows, which no row's likelihood may depend on."""

    __index__ = __float__ = __array__ = __array_ufunc__ = _refusal(
        "len() and the shape of the data cannot be traced along the rows. In place of np.zeros(len(y)) write "
        "np.zeros_like(y), and in place of x[np.arange(len(y)), k] use np.take_along_axis."
    )


class Tracer(NDArrayOperatorsMixin):
    """A number, or with a `sample` of several values a column. `Tracer.of` makes arrays of more axes."""

    __slots__ = ("array",)
    __array_priority__ = __pandas_priority__ = 10_000  # so that a masked array or a Series on the left gives way

    def __init__(self, graph: Expr, sample: Any, is_data: bool = False) -> None:
        by_row = np.ndim(sample) > 0
        self.array = Array.of([Element(graph, sample, is_data)], (1,) * by_row, -1 if by_row else None)

    @staticmethod
    def of(value: Any) -> Tracer:
        """As np.asarray."""
        if isinstance(value, Tracer):
            return value
        if isinstance(value, (list, tuple)) and is_traced(value):
            return called(np.stack, (value,), {})  # type: ignore[no-any-return]
        made = object.__new__(Tracer)
        made.array = value if isinstance(value, Array) else Array.constant(value)
        return made

    @staticmethod
    def through(function: Callable[..., Any], *operands: Any) -> Tracer:
        """One of the library's own formulas, which takes nodes and gives a float, at each element."""

        def at(*cells: Element) -> Element:
            sample = np.ones(1) if any(np.ndim(each.sample) for each in cells) else np.float64(1)
            return Element(lift(function(*(each.graph for each in cells))), sample)

        return Tracer.of(elementwise(at, [Tracer.of(each).array for each in operands]))

    @property
    def graph(self) -> Expr:
        cells, rows = self.array
        if cells.size != 1 or (rows is not None and cells.ndim > 1):
            advice = "Add up within each row, as in np.sum(..., axis=1)." if rows else "Do the lengths differ?"
            raise ModelError(
                f"The function must return one value per row, not an array of shape {self.array}. {advice}"
            )
        return cells.item().graph  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return int(self.array.cells.ndim)

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes = enumerate(self.array.cells.shape, -self.ndim)
        return tuple(_RowCount() if axis == self.array.rows else size for axis, size in sizes)

    @property
    def size(self) -> Any:
        return _RowCount() if self.array.rows else self.array.cells.size

    @property
    def dtype(self) -> Any:
        return np.result_type(*{each.sample.dtype for each in self.array.cells.flat} or [float])

    @property
    def T(self) -> Any:
        return np.transpose(self)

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
        f"Code that turns data or parameters into a plain array cannot be traced. {ROW_AT_A_TIME} In place of "
        "constants[k] write np.take(constants, k); in place of filling an empty array, np.stack; for a masked array, "
        "use its .filled(np.nan)."
    )

    def __len__(self) -> int:
        if not self.ndim:
            raise ModelError(
                "A single number has no len() or entries. For a vector, write beta=np.zeros(3) after the *."
            )
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        if self.array.rows == -self.ndim:
            raise across_rows("A loop over the data")
        return (self[place] for place in range(len(self)))

    def __getitem__(self, index: Any) -> Tracer:
        index = index if isinstance(index, tuple) else (index,)
        if traced := [place for place, each in enumerate(index) if isinstance(each, Tracer)]:
            return looked_up(self, index, traced)  # type: ignore[no-any-return]
        return Tracer.of(rearranged("Indexing", lambda labels: np.asarray(labels)[index], [self.array]))

    def __setitem__(self, index: Any, value: Any) -> None:
        def assigned(labels: Any, new: Any) -> Any:
            labels[index] = new
            return labels

        if is_traced([index]):
            raise ModelError("Assigning by a condition or by data cannot be traced. Write np.where(condition, a, b).")
        self.array = rearranged("Indexing", assigned, [self.array, Tracer.of(value).astype(self.dtype).array])

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        name = f"{ufunc.__name__}.{method}"
        target = options.pop("out")[0] if isinstance(options.get("out", [None])[0], Tracer) else None
        if method in ("reduce", "accumulate") and options.keys() <= {"axis", "keepdims"}:
            result = (reduced if method == "reduce" else accumulated)(name, ufunc, *args, **{"axis": 0, **options})
        elif options or method not in ("__call__", "outer"):
            written = name if not options else f"{ufunc.__name__} with {next(iter(options))}="
            raise ModelError(f"{written} cannot be traced. {ROW_AT_A_TIME}")
        else:
            result = outer(ufunc, *map(Tracer.of, args)) if method == "outer" else called(ufunc, args, {})
        if target is None or not target.ndim:  # `a += b` leaves other names for a number be
            return result
        if np.can_cast(result.dtype, target.dtype, "same_kind"):
            result = _typed(result, target.dtype)
        target.array = result.array
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return called(function, args, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if not is_known(name):
            _refuse(name, self)

        def method(array: Any, *args: Any, **options: Any) -> Any:
            return getattr(array, name)(*args, **options)

        method.__name__ = name
        return lambda *args, **options: called(method, (self, *args), options)

    def __repr__(self) -> str:
        return f"<traced array of shape {self.array}>"


def is_traced(values: Sequence[Any]) -> bool:
    """Whether there is a stand-in among these values, or in any list among them."""
    return any(is_traced(each) if isinstance(each, (list, tuple)) else isinstance(each, Tracer) for each in values)


def is_known(name: str) -> bool:
    return name in RULES or name in ARRAY_RULES or name in MOVING or name in JOINING


def _refuse(name: str, first: Any) -> None:
    if name in ("median", "average", "sort", "quantile") and isinstance(first, Tracer) and first.array.rows == -1:
        raise across_rows(name)
    rule(name)


def _typed(tracer: Tracer, dtype: Any) -> Tracer:
    """The same values, as another dtype that holds them."""
    if all(each.sample.dtype == dtype for each in tracer.array.cells.flat):
        return tracer
    return Tracer.of(elementwise(lambda each: replace(each, sample=each.sample.astype(dtype)), [tracer.array]))


def called(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """A function of NumPy or scipy.special, where some of the arguments are traced."""
    name = function.__name__
    if not is_known(name):
        _refuse(name, args[0])
    if name in ARRAY_RULES:
        count, meaning = ARRAY_RULES[name]
        return meaning(*map(Tracer.of, args[:count]), *args[count:], **options)
    if name in MOVING or name in JOINING:
        parts = list(map(Tracer.of, args[0] if name in JOINING else args[:1]))
        if len(parts) > 1:
            dtype = np.result_type(*{each.dtype for each in parts})
            parts = [_typed(each, dtype) for each in parts]

        def moved(*labels: Any) -> Any:
            sizes = (
                mapped(lambda each: -1 if isinstance(each, _RowCount) else each, args[1:])
                if name == "reshape"
                else args[1:]
            )
            return function(labels if name in JOINING else np.asarray(labels[0]), *sizes, **options)

        return Tracer.of(rearranged(name, moved, [each.array for each in parts]))
    return _by_element(function, list(args), options)


def _by_element(function: Callable[..., Any], args: list[Any], options: dict[str, Any]) -> Tracer:
    lists = {"select": (0, 1), "polyval": (0,), "isin": (1,)}.get(function.__name__, ())  # that are not broadcast
    arrays: list[Array] = []

    def place(value: Any) -> Any:
        if isinstance(value, type) or not (isinstance(value, (Tracer, list, tuple)) or getattr(value, "shape", None)):
            return value
        arrays.append(Tracer.of(value).array)
        return slice(len(arrays) - 1)

    places = [list(map(place, each)) if index in lists else place(each) for index, each in enumerate(args)]
    named = mapped(place, options.values())

    def at(*cells: Element) -> Element:
        own, keywords = mapped(lambda each: cells[each.stop] if isinstance(each, slice) else each, [places, named])
        return apply(function, *own, **dict(zip(options, keywords)))

    return Tracer.of(elementwise(at, arrays))
