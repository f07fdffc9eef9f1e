"""A user's calls, written back as Python. Rows of data and functions are never written out: a name stands for each."""

from __future__ import annotations

import inspect
import keyword
import re
from abc import ABCMeta
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

import numpy as np

from thetahat.spec.censoring import Censored
from thetahat.spec.domains import Between
from thetahat.spec.parameters import Linear, Param, Ridge

# Here a list holds settings or parameters. Anywhere else it has a value for each row.
_TAKE_LISTS = frozenset({"Categorical", "Ordinal", "Dirichlet", "MultivariateNormal", "Mixture", "HiddenMarkov"})


# All that a saved model may call. Every class of model joins by itself, and anything else through `storable`.
CONSTRUCTORS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (Linear, Param, Between)}
BY_ROW = ...  # stands for an argument that had a value for each row
Constructor = TypeVar("Constructor", bound=Callable[..., Any])


def storable(constructor: Constructor) -> Constructor:
    """For a dataclass that a model takes as an argument, or a function that a `Call` names."""
    CONSTRUCTORS[constructor.__name__] = constructor
    return constructor


class Call(NamedTuple):
    """How a model was made: by a constructor, or by calling what another call made."""

    called: str | Call
    args: Sequence[Any] = ()
    options: Mapping[str, Any] = {}

    @staticmethod
    def of(called: str | Call, args: Sequence[Any], options: Mapping[str, Any], given: Mapping[str, Any]) -> Call:
        """An array that is `given` to a parameter just as it came has a value for each row. Any other is a setting."""

        def kept(value: Any) -> Any:
            if isinstance(value, Recorded) or isinstance(type(value), Recorded):
                return made_by(value)
            if isinstance(value, (str, Mapping)) or not hasattr(value, "__len__"):
                return value
            if isinstance(value, (list, tuple)) and all(isinstance(each, str) for each in value):
                return list(value)
            if any(value is each for each in given.values()):
                return value.item() if isinstance(value, np.ndarray) and not value.ndim else BY_ROW
            return value.copy() if isinstance(value, np.ndarray) else list(map(kept, value))

        return Call(called, tuple(map(kept, args)), {name: kept(value) for name, value in options.items()})


class Origin(NamedTuple):
    """The user's call that made a model."""

    call: Call | None = None  # for saving
    written: str | None = None  # as Python


def made_by(model: Any) -> Call:
    """One that the library made, such as a fitted distribution, is taken to be its class with its parameters."""
    if isinstance(model, type):
        return Call(model.__name__)
    return model.origin.call or Call.of(type(model).__name__, (), model.given, model.given)


class Recorded(ABCMeta):
    """An instance of such a class keeps the call that made it, in `origin`."""

    def __init__(cls, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        CONSTRUCTORS.setdefault(cls.__name__, cls)

    @property
    def __signature__(cls) -> inspect.Signature:
        """That of the constructor, which `__call__` would hide from `help`."""
        signature = inspect.signature(cls.__init__)  # type: ignore[misc]
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(cls, *args: Any, **options: Any) -> Any:
        made = super().__call__(*args, **options)
        written = made.origin.written
        if cls is not type(made) or ((args or options) and written is None):
            written = f"th.{cls.__name__}({arguments(*args, lists=cls.__name__ in _TAKE_LISTS, **options)})"
        made.origin = Origin(Call.of(cls.__name__, args, options, made.given), written)
        return made


def arguments(*args: Any, lists: bool = False, **options: Any) -> str:
    """What goes between the brackets of a call. Options that are None are left out."""
    parts = [code(value, "values", lists) for value in args]
    for name, value in options.items():
        if value is not None:
            text = code(value, name, lists or _is_setting(name, value))
            parts.append(f"{name}={text}" if _is_name(name) else f"**{{{name!r}: {text}}}")
    return ", ".join(parts)


def _is_setting(name: str, value: Any) -> bool:
    """Whether a sequence holds orders or the names of columns. Text for `cluster` may be a label for each row."""
    texts = isinstance(value, (list, tuple)) and all(isinstance(each, str) for each in value)
    return name in ("coords", "seasonal") or (texts and name != "cluster")


def data_arguments(model: Any, y: Any, columns: Collection[str] | None, weights: Any, sampling_weights: Any) -> str:
    """The arguments of `th.Likelihood`. `columns` are those of `data`, if it was given."""
    named = isinstance(y, (list, tuple)) and all(isinstance(each, str) and each in (columns or ()) for each in y)
    parts = [code(model, "model"), *[code(y, "y", named)] * (y is not None), *["data=data"] * (columns is not None)]
    return ", ".join(filter(None, [*parts, arguments(weights=weights, sampling_weights=sampling_weights)]))


def code(value: Any, role: str, lists: bool = False) -> str:
    """`role` is the name to use for a value that cannot be written out."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        value = value.item()
    if value is None or isinstance(value, (str, int, float)):
        return f"float('{value}')" if isinstance(value, float) and value - value != 0 else repr(value)
    if isinstance(value, Recorded):
        return f"th.{value.__name__}()"
    if isinstance(type(value), Recorded):
        # One that the library made, such as a fitted distribution, is written from its parameters.
        return value.origin.written or f"th.{type(value).__name__}({arguments(**value.given)})"
    if isinstance(value, Censored):
        time = [] if value.time is None else [code(value.time, "time")]
        return f"th.censored({', '.join([*time, arguments(event=value.event, lower=value.lower, upper=value.upper)])})"
    if isinstance(value, (Linear, Param, Ridge)):
        given = {field.name: getattr(value, field.name) for field in fields(value)}
        return f"th.{type(value).__name__}({arguments(**given)})"
    if isinstance(value, Mapping) and role in ("start", "penalty", "fixed"):
        return f"{{{', '.join(f'{name!r}: {code(each, str(name), lists)}' for name, each in value.items())}}}"
    if callable(value) and isinstance(getattr(value, "written", None), str):
        return str(value.written)
    if callable(value):
        role = getattr(value, "__name__", "").replace("<lambda>", "") or f"{role}_function"
    elif lists and hasattr(value, "__len__") and hasattr(value, "__iter__"):
        return f"[{', '.join(code(each, role, role == 'cov' or not np.ndim(each)) for each in value)}]"
    elif lists:  # a label such as a date
        return repr(value)
    return role if _is_name(role) else re.sub(r"\W", "_", f"my_{role}")


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)
