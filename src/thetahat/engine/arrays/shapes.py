"""The shape of a traced array: one axis may run over the rows of the data, and the others are written out."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.arrays.elements import Element
from thetahat.engine.graph import const, symbol
from thetahat.engine.tracing import real_numbers
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.types import Floats

MAX_ELEMENTS = 20_000  # of one array, in one row
_PROBE_ROWS = 97  # stands for the number of rows while NumPy rearranges an array

_captured: ContextVar[dict[str, Floats]] = ContextVar("captured")
# Whether an array that a function closes over has one value for each row, from its shape.
is_by_row: ContextVar[Callable[[tuple[int, ...]], bool]] = ContextVar("is_by_row", default=lambda shape: False)


@contextmanager
def capturing() -> Iterator[dict[str, Floats]]:
    """While open, a column that traced code closes over is copied into the dict and becomes an input of that name."""
    arrays: dict[str, Floats] = {}
    token = _captured.set(arrays)
    try:
        yield arrays
    finally:
        _captured.reset(token)


def captured() -> dict[str, Floats]:
    return _captured.get({})


def _column(values: Any, given: Any) -> Element:
    arrays = captured()
    same = (
        name
        for name, seen in arrays.items()
        if all(np.array_equal(np.asarray(seen)[:stop], values[:stop], equal_nan=True) for stop in (50, None))
    )
    name = next(same, f"array {len(arrays) + 1}")
    if name not in arrays:
        arrays[name] = (given if hasattr(given, "iloc") else values).astype(float)  # a Series keeps its index
    return Element(symbol(name), values[:1], True)


def across_rows(what: str) -> ModelError:
    return ModelError(
        f"{what} cannot be traced, because it looks across rows. Return one value per row, and thetahat sums them; "
        "compute any summary of the data beforehand. To work within each row of a 2-D array, write axis=1 or x[:, j]."
    )


class Array(NamedTuple):
    """`cells` holds the elements of one row. It has length 1 on `rows`, the axis of the rows, counted from the end."""

    cells: Any
    rows: int | None = None

    @staticmethod
    def of(elements: Sequence[Element], shape: Sequence[int], rows: int | None = None) -> Array:
        return Array(np.array(elements, object).reshape(shape), rows)

    @staticmethod
    def constant(given: Any) -> Array:
        values = real_numbers(given)
        if (
            values.ndim in (1, 2)
            and len(values) > 1
            and _captured.get(None) is not None
            and is_by_row.get()(values.shape)
        ):
            if values.ndim == 1:
                return Array.of([_column(values, given)], (1,), -1)
            columns = [given.iloc[:, j] for j in range(values.shape[1])] if hasattr(given, "iloc") else values.T
            return Array.of(list(map(_column, values.T, columns)), (1, -1), -2)
        if values.size > MAX_ELEMENTS:
            raise _mismatch(values.shape)
        return Array.of([Element(const(each), each, True) for each in values.flat], values.shape)

    def __str__(self) -> str:
        sizes = [
            "rows" if axis == self.rows else str(size) for axis, size in enumerate(self.cells.shape, -self.cells.ndim)
        ]
        return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def _mismatch(shape: object) -> DataError:
    return DataError(
        f"The lengths differ: the function sets an array of shape {shape} against the rows of the data. Give values "
        "that differ by row as columns of data=. To pair every row with every entry, write x[:, None]."
    )


def elementwise(function: Callable[..., Element], arrays: Sequence[Array]) -> Array:
    """The function of each set of elements that broadcasting brings together."""
    axes = {each.rows for each in arrays if each.rows is not None}
    if len(axes) > 1:
        raise across_rows(f"Combining the shapes {' and '.join(map(str, arrays))}")
    rows = next(iter(axes), None)
    for each in arrays:
        if rows is not None and each.cells.ndim >= -rows and each.cells.shape[rows] > 1:
            raise _mismatch(each)
    try:
        together = np.broadcast(*(each.cells for each in arrays), 0)
    except ValueError:
        raise ModelError(f"Arrays of the shapes {' and '.join(map(str, arrays))} do not broadcast together.") from None
    if together.size > MAX_ELEMENTS:
        raise ModelError(f"An array has {together.size:,} entries in each row, and the limit is {MAX_ELEMENTS:,}.")
    return Array.of([function(*cells[:-1]) for cells in together], together.shape, rows)


def rearranged(what: str, function: Callable[..., Any], arrays: Sequence[Array]) -> Array:
    """For a function that only moves entries. NumPy runs it on labels, which then show where each entry went."""
    cells, labels, row_numbers = list[Element](), [], np.arange(1, _PROBE_ROWS + 1)
    for each in arrays:
        own = (len(cells) + np.arange(each.cells.size).reshape(each.cells.shape)) * (_PROBE_ROWS + 1)
        labels.append(own if each.rows is None else own + row_numbers.reshape(-1, *[1] * (-1 - each.rows)))
        cells += each.cells.flat
    try:
        source, row = np.divmod(function(*labels), _PROBE_ROWS + 1)
    except (ValueError, IndexError) as error:
        reason = re.sub(rf"\b{_PROBE_ROWS}\b", "rows", str(error))
        raise ModelError(f"{what} fails for the shape {' and '.join(map(str, arrays))}: {reason}.") from None
    if not row.any():
        return Array.of([cells[index] for index in source.flat], source.shape)
    for axis in range(-row.ndim, 0):
        if row.shape[axis] == _PROBE_ROWS and np.all(np.moveaxis(row, axis, -1) == row_numbers):
            first = source.take([0], axis)
            if np.all(source == first):
                return Array.of([cells[index] for index in first.flat], first.shape, axis)
    raise across_rows(what)
