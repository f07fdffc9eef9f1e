"""The calls that made a model, in plain JSON types, and the model that they make again.

Only what `spec.calls.CONSTRUCTORS` lists can be called. A user's function is kept as the steps that tracing saw.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any

import numpy as np

from thetahat.engine.graph import Expr, lift
from thetahat.engine.listing import listed, replayed
from thetahat.engine.tracer import Tracer
from thetahat.families.agreement import Tracings
from thetahat.families.curve import Curve
from thetahat.families.function import declared_domain
from thetahat.families.specification import Specification
from thetahat.spec.calls import BY_ROW, CONSTRUCTORS, Call, made_by
from thetahat.spec.domains import Between
from thetahat.tables.columns import plain_label


def recipe_of(model: Any, tracings: Tracings) -> dict[str, Any]:
    """Where the model cannot be written down, the reason, under "unsaved"."""
    try:
        return dict(written(made_by(model), tracings))
    except (ValueError, TypeError) as error:
        return {"unsaved": str(error)}


def written(value: Any, tracings: Tracings) -> Any:
    if isinstance(value, Call):
        return {
            "call": written(value.called, tracings),
            "args": written(value.args, tracings),
            "options": {name: written(each, tracings) for name, each in value.options.items()},
        }
    if value is BY_ROW or isinstance(value, Tracer):
        return {"by_row": True}
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {"number": str(value)}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return [written(each, tracings) for each in value]
    if isinstance(value, Mapping):
        return {"items": written(list(value.items()), tracings)}
    if hasattr(value, "__metadata__"):  # a domain such as th.Positive
        return written(value.__metadata__[0], tracings)
    if isinstance(value, Curve):
        return written(Call("Curve", (value.function,), value.given), tracings)
    if is_dataclass(value) and type(value).__name__ in CONSTRUCTORS:
        options = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
        return written(Call(type(value).__name__, (), options), tracings)
    return _written_function(value, tracings) if callable(value) else plain_label(value)


def read(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(read, stored))
    if not isinstance(stored, dict):
        return stored
    if "call" in stored:
        called = CONSTRUCTORS[stored["call"]] if isinstance(stored["call"], str) else read(stored["call"])
        return called(*read(stored["args"]), **{name: read(each) for name, each in stored["options"].items()})
    if "function" in stored:
        return _read_function(stored)
    if "items" in stored:
        return dict(read(stored["items"]))
    return np.full(1, np.nan) if "by_row" in stored else float(stored["number"])


def _nested(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(_nested(change, each) for each in value)
    return None if value is None else change(value)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        yield from (leaf for each in value for leaf in _leaves(each))
    elif value is not None:
        yield value


def _written_function(function: Callable[..., Any], tracings: Tracings) -> dict[str, Any]:
    name = str(getattr(function, "__name__", getattr(function, "name", "function")))
    if id(function) not in tracings:
        raise ValueError(f"{name} is Python code, and a saved file holds none")
    count, names, inputs, result = tracings[id(function)]
    family = {}
    if isinstance(result, tuple) and isinstance(last := result[-1], Specification):  # as the step of a recursion gives
        family = {"family": written(made_by(last), tracings), "given": list(last.given)}
        result = *result[:-1], tuple(last.given.values())
    if not all(isinstance(leaf, (Tracer, Expr, Real, np.bool_)) for leaf in _leaves(result)):
        raise ValueError(f"{name} uses an array with a value for each row; make that a column")
    result = _nested(lift, result)
    given = list(_leaves(inputs))
    if not frozenset().union(*(root.inputs for root in _leaves(result))) <= {each.data for each in given}:
        raise ValueError(f"{name} uses an array with a value for each row; make that a column")
    steps, places = listed([*given, *_leaves(result)])
    declared = inspect.signature(function).parameters
    arguments = []
    for place, (own, nodes) in enumerate(zip([*list(declared)[:count], *names], inputs, strict=True)):
        arguments.append({"name": own, "steps": _nested(places.get, nodes)})
        if place >= count:
            parameter = declared.get(own, inspect.Parameter(own, inspect.Parameter.KEYWORD_ONLY))
            domain = declared_domain(function, own, parameter.annotation)
            arguments[-1]["domain"] = written([domain.low, domain.high], {})
            arguments[-1]["start"] = None if parameter.default is parameter.empty else written(parameter.default, {})
    return {"function": name, "arguments": arguments, "steps": steps, "returns": _nested(places.get, result)} | family


def _read_function(stored: Mapping[str, Any]) -> Callable[..., Any]:
    """A function with the user's signature, which can only be traced."""
    kinds = inspect.Parameter
    signature = inspect.Signature(
        [
            kinds(
                each["name"],
                kinds.KEYWORD_ONLY,
                default=kinds.empty if each["start"] is None else read(each["start"]),
                annotation=Between(*read(each["domain"])),
            )
            if "domain" in each
            else kinds(each["name"], kinds.POSITIONAL_OR_KEYWORD)
            for each in stored["arguments"]
        ]
    )

    def function(*args: Any, **options: Any) -> Any:
        values = list(_leaves(list(signature.bind(*args, **options).arguments.values())))
        if not all(isinstance(value, Tracer) for value in values):
            raise NotImplementedError("A saved function is only its graph.")
        places = _leaves([each["steps"] for each in stored["arguments"]])
        entries = (cell.graph for value in values for cell in value.array.cells.flat)
        nodes = replayed(stored["steps"], dict(zip(places, entries, strict=True)))
        sample = np.ones(1) if any(value.array.rows for value in values) else np.float64(1)
        result = _nested(lambda place: Tracer(nodes[place], sample), stored["returns"])
        if "family" not in stored:
            return result
        return *result[:-1], read(stored["family"]).with_given(dict(zip(stored["given"], result[-1], strict=True)))

    function.__name__, vars(function)["__signature__"] = str(stored["function"]), signature
    vars(function)["widths"] = {
        each["name"]: len(each["steps"]) for each in stored["arguments"] if isinstance(each["steps"], (list, tuple))
    }
    return function
