"""Traces a user's function, then runs it in plain NumPy on a few of the rows and refuses it if the two differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from math import inf
from typing import Any
from zlib import crc32

import numpy as np

from thetahat.engine.arrays.elements import mapped, rounding_errors
from thetahat.engine.arrays.shapes import captured, is_by_row
from thetahat.engine.graph import Expr, lift, symbol
from thetahat.engine.interpreter import interpret
from thetahat.engine.tracer import Tracer
from thetahat.families.rebinding import rebound
from thetahat.families.scipy_advice import scipy_advice
from thetahat.spec.entries import column_names
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.parameters import Param
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column, is_matrix, read_column, read_matrix
from thetahat.tables.table import Table

# Calls the user's code with the value of each input that it asks for by name, and lists the results.
Call = Callable[[Callable[[str], Any]], Sequence[Any]]

# By the identity of a function: how many arguments were positional, the names of the rest, their graphs, the result.
Tracings = dict[int, tuple[int, list[str], list[Any], Any]]

_ROWS = 8
_TOLERANCE = 1e-9  # relative. A larger difference may still be rounding error, and is looked into
_data: ContextVar[tuple[Table, Sequence[Column]] | None] = ContextVar("data", default=None)
_tracings: ContextVar[Tracings | None] = ContextVar("tracings", default=None)


@contextmanager
def tracing_for(table: Table, response: Sequence[Column]) -> Iterator[None]:
    """While open, functions are traced for the dtypes of these data, and tried on their rows."""
    token = _data.set((table, response))
    try:
        yield
    finally:
        _data.reset(token)


@contextmanager
def recording() -> Iterator[Tracings]:
    """While open, `called` notes what it traces, so that a saved model can have each function's graph."""
    tracings: Tracings = {}
    token = _tracings.set(tracings)
    try:
        yield tracings
    finally:
        _tracings.reset(token)


def called(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Every call of a user's function that is part of a model goes through here. The first is on traced values."""
    key = id(getattr(function, "rebound_from", function))
    if (tracings := _tracings.get()) is None or key in tracings:
        return function(*args, **options)
    inputs = _graphs_in([*args, *options.values()])  # now, since the function may change them in place
    result = function(*args, **options)
    tracings[key] = len(args), list(options), inputs, result
    return result


def _graphs_in(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_graphs_in, value))
    cells, rows = Tracer.of(value).array
    return mapped(lift, [cells.squeeze(rows or ()).tolist()])[0]


def responses() -> Sequence[Column]:
    return data[1] if (data := _data.get()) else ()


def response() -> Column | None:
    return next(iter(responses()), None)


def is_column(name: str) -> bool:
    return bool((data := _data.get()) and name in data[0])


def column(given: Any) -> Column | None:
    """What an array, or a column's name if there are data, stands for."""
    if isinstance(given, str):
        return data[0].column(given) if (data := _data.get()) and given in data[0] else None
    return read_column(given, "an array") if not isinstance(given, Tracer) and np.ndim(given) == 1 else None


def matrix(given: Any, least: int) -> list[Column] | None:
    """Likewise for a 2-D array of at least this width, its name, or a list of the names of its columns."""
    data = _data.get()
    if is_names(given):
        if not data:
            raise ModelError(f"{given!r:.60} is taken for a list of column names, but no data= was given.")
        return list(map(data[0].column, given))
    if isinstance(given, str):
        if data and least == 1 and given not in data[0]:
            data[0].column(given)  # which says that it is absent, before tracing fails for want of its shape
        return data[0].matrix(given, least) if data else None
    return read_matrix(given, "an array") if not isinstance(given, Tracer) and is_matrix(given, least) else None


def is_names(given: Any) -> bool:
    return isinstance(given, (list, tuple)) and len(given) > 0 and all(isinstance(each, str) for each in given)


def trial_value(name: str, parameter: Param | None = None) -> np.float64:
    """A value in the domain, near any start, and on no round number at which a function might jump."""
    share = np.float64(0.2 + 0.6 * crc32(name.encode()) / 2**32)
    if parameter is None:
        return share
    low, high, start = parameter.domain.low, parameter.domain.high, parameter.start
    if isinstance(start, (int, float)) and low < (near := start + 0.01 * share * (abs(start) or 1)) < high:
        return near
    if low == -inf:
        return share if high == inf else high - share
    return low + share * (1 if high == inf else high - low)


@contextmanager
def calling(function: Callable[..., Any]) -> Iterator[None]:
    """Around a call of a user's function on traced values."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (TypeError, AttributeError, np.exceptions.AxisError, ModelError) as error:
        if advice := scipy_advice(error):
            raise ModelError(advice) from None
        if isinstance(error, ModelError):
            raise
        raise ModelError(
            f"{_name(function)} cannot be traced: {error}. "
            "Use arithmetic, NumPy functions such as np.log and np.where, and scipy.special."
        ) from error


def _name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", "The function"))


def _one_per_row(result: Any) -> Expr:
    if result is None or isinstance(result, (tuple, list)):
        raise ModelError(f"The function must return one value per row, not {type(result).__name__}.")
    return Tracer.of(result).graph


def _first_reading(call: Call, count: int | None, graphs: Callable[[Call], list[Expr]]) -> tuple[Call, list[Expr]]:
    """The first way to trace the call that works, and its graphs.

    An array that it closes over has one value for each row if it has `count` of them, unless the shapes rule that out.
    """

    def reading(own: Call, by_row: bool) -> Call:
        def read(value: Callable[[str], Any]) -> Sequence[Any]:
            token = is_by_row.set(lambda shape: by_row and (len(shape) == 1 if count is None else shape[0] == count))
            try:
                return list(map(_one_per_row, own(value)))
            finally:
                is_by_row.reset(token)

        return read

    records: list[dict[Any, Any]] = [each for each in (captured(), _tracings.get()) if each is not None]
    errors, lengths = [], list(map(len, records))  # a reading that fails leaves no record
    for wrapped, by_row in ((False, True), (True, True), (True, False)):
        try:
            return (own := reading(rebound(call) if wrapped else call, by_row)), graphs(own)
        except (ValueError, TypeError, AttributeError, ModelError, DataError) as error:
            errors.append(error)
            for record, length in zip(records, lengths):
                while len(record) > length:
                    record.popitem()
    raise errors[1]


def trace(
    function: Callable[..., Any],
    call: Call,
    columns: Mapping[str, Column | list[Column] | None],
    number: Callable[[str], Any] = trial_value,
    *,
    by_row: bool = False,
) -> list[Expr]:
    """The graphs of what `call` returns. Inputs that are not `columns` are numbers, as are all if `by_row`.

    A list of columns is a matrix, whose inputs are named by `column_names`.
    """
    parts = {name: column_names(name, len(each)) for name, each in columns.items() if isinstance(each, list)}
    flat: dict[str, Column | None] = {}
    for name, each in columns.items():
        flat.update(zip(parts[name], each) if isinstance(each, list) else [(name, each)])
    own, length = _with_rows(flat), next((len(each.values) for each in (*responses(), *flat.values()) if each), None)
    rows, number = _few_rows(list(own.values())), cache(number)
    few = {name: _as_given(each, rows) for name, each in own.items()}

    def tracer(name: str) -> Tracer:
        sample = number(name) if name not in few else few[name][0] if by_row else few[name]
        return Tracer(symbol(name), sample, name in few)

    def whole(value: Callable[[str], Any]) -> Callable[[str], Any]:
        return lambda name: np.stack(list(map(value, parts[name])), -1) if name in parts else value(name)

    def graphs(reading: Call) -> list[Expr]:
        return list(reading(whole(tracer)))

    def values(roots: Sequence[Expr]) -> Floats:
        inputs = {name: each.values[rows] for name, each in own.items()} | {n: a[rows] for n, a in arrays.items()}
        inputs |= {name: np.float64(number(name)) for root in roots for name in root.inputs - inputs.keys()}
        return _by_row(interpret(roots, inputs), len(rows))

    def plain(data: Mapping[str, Any], count: int) -> Floats:
        if by_row:
            found = [call(whole(lambda name: data[name][k] if name in data else number(name))) for k in range(count)]  # noqa: B023
            return np.array(found, float).T
        return _by_row(call(whole(lambda name: data[name].copy() if name in data else number(name))), count)

    with calling(function):
        reading, made = _first_reading(call, length, graphs)
        used = frozenset().union(*(root.inputs for root in made))
        arrays = {name: np.asarray(array) for name, array in captured().items() if name in used}
        theirs, outside = None, None
        # What NumPy cannot compute at these values says nothing about the graph.
        with suppress(Exception):
            if arrays:  # they fit only the whole columns
                count = len(next(iter(arrays.values())))
                rows = rows if own else np.arange(min(count, _ROWS))
                theirs = plain({name: _as_given(each, slice(None)) for name, each in own.items()}, count)[:, rows]
            else:
                try:
                    theirs = plain(few, len(rows))
                except (TypeError, ValueError, OverflowError):  # such as `k -= 0.5` or k**-1 on integers
                    theirs = plain({name: 1.0 * each for name, each in few.items()}, len(rows))
                except IndexError as error:
                    outside = error if "out of bounds" in str(error) else None
        if outside:
            raise DataError(f"{_name(function)} fails on these data: {outside}. Indices count from 0.")
        if theirs is None or not np.any(abs(values(made) - theirs) > _TOLERANCE * abs(theirs)):
            return made
        # The graph may just be the more accurate. Rounding errors of random size show how far NumPy's can be off.
        tries = []
        for seed in range(6):
            token = rounding_errors.set(_random_errors(seed))
            try:
                tries.append(values(graphs(reading)))
            finally:
                rounding_errors.reset(token)
        room = _TOLERANCE * abs(theirs) + 10 * np.ptp(tries, axis=0)
        # A function that draws random numbers spreads its tries widely, but does not repeat itself.
        differs = (
            (abs(tries[0] - theirs) > room) if all(a is b for a, b in zip(graphs(reading), made)) else theirs == theirs
        )
        for result, row in zip(*np.nonzero(differs)):
            at = ", ".join(f"{each.name} = {few[name][row]}" for name, each in list(own.items())[:8])
            raise ModelError(
                f"{_name(function)} cannot be traced: {f'at {at} ' * bool(at)}NumPy gives {theirs[result, row]:.10g} "
                f"and tracing gives {values(made)[result, row]:.10g}. If integers overflow in it, convert them with "
                ".astype(float). It must not test the types of its arguments, catch errors, draw random numbers or "
                "remember earlier calls."
            )
    return made


def _random_errors(seed: int) -> Iterator[float]:
    rng = np.random.default_rng(seed)
    while True:
        yield rng.uniform(-2, 2) * bool(seed)


def _by_row(results: Sequence[Any], count: int) -> Floats:
    table = np.empty((len(results), count))
    for index, result in enumerate(results):
        table[index] = result
    return table


def _with_rows(columns: Mapping[str, Column | None]) -> dict[str, Column]:
    """Small whole numbers stand in for what is not there. Where that is a fault, binding the data will name it."""
    usable = {name: each for name, each in columns.items() if each and each.levels is None and len(each.values)}
    count = max((len(each.values) for each in usable.values()), default=_ROWS)
    for index, (name, each) in enumerate(columns.items()):
        if name not in usable or len(usable[name].values) != count:
            kind = each.dtype if each else float
            values = ((np.arange(count) + index) % 7).astype(kind).astype(float)
            usable[name] = Column(name.lstrip("="), values, dtype=kind)
    return {name: usable[name] for name in columns}


def _few_rows(columns: Sequence[Column]) -> Ints:
    """Complete rows from all over the table, and those where integers are likeliest to overflow."""
    if not columns:
        return np.zeros(1, np.int64)
    count = len(columns[0].values)
    rows = [count * k // _ROWS for k in range(_ROWS)]
    for each in columns:
        if np.dtype(each.dtype).kind in "iu":
            filled = each.values if each.extremes()[0] > -inf else np.nan_to_num(each.values)
            rows += [int(filled.argmin()), int(filled.argmax())]
    chosen = np.array(rows)
    for among in (chosen, slice(None)):
        complete = np.flatnonzero(~np.isnan(sum(each.values[among] for each in columns)))
        if len(complete):
            return chosen[complete] if among is chosen else complete[:_ROWS]
    return chosen


def _as_given(column: Column, rows: Any) -> Any:
    with np.errstate(invalid="ignore"):  # rows with a gap are not compared
        if column.integers is not None and column.integers.dtype != object:
            return column.integers[rows]
        return column.values[rows].astype(bool if column.boolean else column.dtype)
