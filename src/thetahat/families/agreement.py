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

from thetahat.engine.graph import Expr, lift, symbol
from thetahat.engine.interpreter import interpret
from thetahat.engine.tracer import Tracer, rounding_errors
from thetahat.engine.tracing import captured
from thetahat.spec.errors import ModelError
from thetahat.spec.parameters import Param
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column, read_column
from thetahat.tables.table import Table

# Calls the user's code with the value of each input that it asks for by name, and lists the results.
Call = Callable[[Callable[[str], Any]], Sequence[Any]]

# By the identity of a function: how many arguments were positional, the names of the rest, their graphs, the result.
Tracings = dict[int, tuple[int, list[str], list[Any], Any]]

_ROWS = 8
_TOLERANCE = 1e-9  # relative. A larger difference may still be rounding error, and is looked into
_data: ContextVar[tuple[Table, Column | None] | None] = ContextVar("data", default=None)
_tracings: ContextVar[Tracings | None] = ContextVar("tracings", default=None)


@contextmanager
def tracing_for(table: Table, response: Column | None) -> Iterator[None]:
    """While open, functions are traced for the dtypes of these data, and tried on their rows."""
    token = _data.set((table, response))
    try:
        yield
    finally:
        _data.reset(token)


@contextmanager
def recording() -> Iterator[Tracings]:
    """While open, `called` notes what it traces, so that a saved model can have each function's graph."""
    token = _tracings.set(tracings := {})
    try:
        yield tracings
    finally:
        _tracings.reset(token)


def called(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Every call of a user's function that is part of a model goes through here. The first is on traced values."""
    if (tracings := _tracings.get()) is None or id(function) in tracings:
        return function(*args, **options)
    inputs = _graphs_in([*args, *options.values()])  # now, since the function may change them in place
    result = function(*args, **options)
    tracings[id(function)] = len(args), list(options), inputs, result
    return result


def _graphs_in(value: Any) -> Any:
    return list(map(_graphs_in, value)) if isinstance(value, (list, tuple)) else lift(value)


def response() -> Column | None:
    return data[1] if (data := _data.get()) else None


def is_column(name: str) -> bool:
    return bool((data := _data.get()) and name in data[0])


def column(given: Any) -> Column | None:
    """What an array, or a column's name if there are data, stands for."""
    if isinstance(given, str):
        return data[0].column(given) if (data := _data.get()) and given in data[0] else None
    return read_column(given, "an array") if not isinstance(given, Tracer) and np.ndim(given) == 1 else None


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
    except (TypeError, AttributeError) as error:
        raise ModelError(
            f"{_name(function)} cannot be traced: {error}. "
            "Use arithmetic, NumPy functions such as np.log and np.where, and scipy.special."
        ) from error


def _name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", "The function"))


def _one_per_row(result: Any) -> Expr:
    if result is None or isinstance(result, (tuple, list)):
        raise ModelError(f"The function must return one value per row, not {type(result).__name__}.")
    return lift(result)


def trace(
    function: Callable[..., Any],
    call: Call,
    columns: Mapping[str, Column | None],
    number: Callable[[str], Any] = trial_value,
    *,
    by_row: bool = False,
) -> list[Expr]:
    """The graphs of what `call` returns. Inputs that are not `columns` are numbers, as are all if `by_row`."""
    own = _with_rows(columns)
    rows, number = _few_rows(list(own.values())), cache(number)
    few = {name: _as_given(each, rows) for name, each in own.items()}

    def tracer(name: str) -> Tracer:
        sample = number(name) if name not in few else few[name][0] if by_row else few[name]
        return Tracer(symbol(name), sample, name in few)

    def graphs() -> list[Expr]:
        return list(map(_one_per_row, call(tracer)))

    def values(roots: Sequence[Expr]) -> Floats:
        inputs = {name: each.values[rows] for name, each in own.items()} | {n: a[rows] for n, a in arrays.items()}
        inputs |= {name: np.float64(number(name)) for root in roots for name in root.inputs - inputs.keys()}
        return _by_row(interpret(roots, inputs), len(rows))

    def plain(data: Mapping[str, Any], count: int) -> Floats:
        if by_row:
            found = [call(lambda name: data[name][k] if name in data else number(name)) for k in range(count)]  # noqa: B023
            return np.array(found, float).T
        return _by_row(call(lambda name: data[name].copy() if name in data else number(name)), count)

    with calling(function):
        made = graphs()
        used = frozenset().union(*(root.inputs for root in made))
        arrays = {name: np.asarray(array) for name, array in captured().items() if name in used}
        theirs = None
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
        if theirs is None or not np.any(abs(values(made) - theirs) > _TOLERANCE * abs(theirs)):
            return made
        # The graph may just be the more accurate. Rounding errors of random size show how far NumPy's can be off.
        tries = []
        for seed in range(6):
            token = rounding_errors.set(_random_errors(seed))
            try:
                tries.append(values(graphs()))
            finally:
                rounding_errors.reset(token)
        room = _TOLERANCE * abs(theirs) + 10 * np.ptp(tries, axis=0)
        # A function that draws random numbers spreads its tries widely, but does not repeat itself.
        differs = (abs(tries[0] - theirs) > room) if all(a is b for a, b in zip(graphs(), made)) else theirs == theirs
        for result, row in zip(*np.nonzero(differs)):
            at = ", ".join(f"{each.name} = {few[name][row]}" for name, each in own.items()) if few else ""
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
