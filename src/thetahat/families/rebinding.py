"""Copies of a user's functions in which NumPy and scipy.special accept stand-ins that they would turn into arrays.

NumPy hands a call to a stand-in only if that is itself an argument. So `np.array([a, b])`, `np.sum([a, b], axis=0)` and
SciPy's `logsumexp` never reach one. A copy of the function reads the same names, but finds wrappers under them. Nothing
outside the copy is changed.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from thetahat.engine.tracer import Tracer, called, is_known, is_traced


class _Wrapper:
    """A module, a library's function, or a method of a ufunc."""

    def __init__(self, inner: Any, rebind: Callable[[Any], Any]) -> None:
        self._inner, self._rebind = inner, rebind

    def __getattr__(self, name: str) -> Any:
        return self._rebind(getattr(self._inner, name))

    def __call__(self, *args: Any, **options: Any) -> Any:
        function = self._inner
        if not is_traced([*args, *options.values()]):
            return function(*args, **options)
        if isinstance(function, np.ufunc) or isinstance(getattr(function, "__self__", None), np.ufunc):
            return function(*(Tracer.of(each) if is_traced([each]) else each for each in args), **options)
        return called(function, args, options) if is_known(function.__name__) else function(*args, **options)

    def __getitem__(self, parts: Any) -> Any:
        if not is_traced([parts]):
            return self._inner[parts]
        return called(np.hstack if self._inner is np.r_ else np.column_stack, (parts,), {})


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _marked(new: Any, old: Any) -> Any:
    new.rebound_from = old
    return new


def rebound(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, and those of the user's that it names, with the libraries wrapped."""
    copies: dict[FunctionType, FunctionType] = {}

    def rebind(value: Any) -> Any:
        if isinstance(value, (ModuleType, np.ufunc)) or value is np.r_ or value is np.c_:
            return _Wrapper(value, rebind)
        if isinstance(value, (type, Tracer, _Wrapper)) or not callable(value):
            return value
        if isinstance(value, partial):
            return _marked(partial(rebind(value.func), *value.args, **value.keywords), value)
        home = str(getattr(value, "__module__", ""))
        if home.startswith(("numpy", "scipy.special")) or isinstance(getattr(value, "__self__", None), np.ufunc):
            return _Wrapper(value, rebind) if hasattr(value, "__name__") else value
        if home.partition(".")[0] in ("scipy", "thetahat", "pandas") and value is not function:
            return value
        if isinstance(value, MethodType):
            return _marked(partial(rebind(value.__func__), value.__self__), value)
        return copies.get(value) or copy(value) if isinstance(value, FunctionType) else value

    def copy(old: FunctionType) -> FunctionType:
        names = old.__globals__ | {
            "__builtins__": vars(builtins) | {"__import__": lambda *args: rebind(__import__(*args))}
        }
        cells, changed = list(old.__closure__ or ()), []
        for place, cell in enumerate(cells):
            with suppress(ValueError):  # a cell that is still empty
                if callable(value := cell.cell_contents) or isinstance(value, ModuleType):
                    cells[place] = CellType()
                    changed.append((cells[place], value))
        new = copies[old] = FunctionType(old.__code__, names, old.__name__, old.__defaults__, tuple(cells))
        new.__kwdefaults__ = old.__kwdefaults__
        for cell, value in changed:
            cell.cell_contents = rebind(value)
        names.update({name: rebind(names[name]) for name in set(_names(old.__code__)) & names.keys()})
        return _marked(new, old)  # type: ignore[no-any-return]

    return rebind(function)  # type: ignore[no-any-return]
