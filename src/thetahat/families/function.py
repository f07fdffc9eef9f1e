"""A user's plain NumPy function, traced once into a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from thetahat.engine.arrays.shapes import capturing
from thetahat.engine.graph import Expr, substitute, topological
from thetahat.families import agreement
from thetahat.families.curve import Curve
from thetahat.families.description import MAX_SCALARS
from thetahat.spec import domains
from thetahat.spec.domains import Between, domain_of
from thetahat.spec.entries import column_names, entry_names, gathered, shapes_of
from thetahat.spec.errors import ModelError, listing, unknown
from thetahat.spec.parameters import Param
from thetahat.spec.types import Floats, Value
from thetahat.tables.columns import Column

MAX_ENTRIES = 2000  # of the parameters that are arrays


def arguments_of(function: Callable[..., Any]) -> tuple[tuple[str, ...], dict[str, Param]]:
    """The names of the data, which are positional, and the parameters, which are keyword-only.

    A parameter whose default is an array has each entry listed, as `beta[1]`.
    """
    data, parameters, preset = [], dict[str, Param](), []
    for name, argument in inspect.signature(function).parameters.items():
        if isinstance(function, partial) and name in function.keywords:
            continue
        if argument.kind is argument.KEYWORD_ONLY:
            domain = declared_domain(function, name, argument.annotation)
            start = None if argument.default is argument.empty else argument.default
            starts = np.array(start, object)
            if starts.ndim and not 0 < starts.size <= MAX_ENTRIES - len(parameters):
                raise ModelError(
                    f"{name} has {starts.size:,} entries. Arrays of parameters take 1 to {MAX_ENTRIES:,} in all."
                )
            for entry, own in zip(entry_names(name, starts.shape), starts.flat):
                parameters[entry] = Param(entry, start=own, low=domain.low, high=domain.high)
        elif argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            raise ModelError(f"Name every argument, as in f(y, *, a, b): {argument} cannot be traced.")
        elif argument.default is argument.empty:
            data.append(name)
        elif agreement.is_column(name):
            raise ModelError(f"{name} is a column, but has a default in the function. Remove it, or rename one.")
        elif isinstance(argument.default, Real) and not isinstance(argument.default, bool):
            preset.append(name)
    if preset and not parameters:
        raise ModelError(
            f"The function has no parameters, only defaults for {listing(preset)}. To estimate them, put a * before "
            f"them: lambda {', '.join([*data, '*', *(f'{name}=...' for name in preset)])}: ... To keep them fixed, "
            "write their values in the function's body."
        )
    if (count := len(shapes_of(parameters))) > MAX_SCALARS:
        raise ModelError(f"The function has {count:,} parameters, and the limit is {MAX_SCALARS}. Use a formula.")
    return tuple(data), parameters


def declared_domain(function: Callable[..., Any], name: str, annotation: Any) -> Between:
    if not isinstance(annotation, str):
        return domain_of(annotation)
    # `from __future__ import annotations` leaves the user's own annotation as text.
    try:
        return domain_of(eval(annotation, {"th": domains, **vars(domains), **getattr(function, "__globals__", {})}))
    except (NameError, AttributeError) as error:
        raise ModelError(f"The annotation of {name}, {annotation}, cannot be read: {error}.") from None


def trial_values(parameters: Mapping[str, Param]) -> Callable[[str], Any]:
    """For each input named after a parameter, a number to try the function at."""
    return lambda name: agreement.trial_value(name, parameters.get(name.lstrip("=")))


def keywords(parameters: Iterable[str], value: Callable[[str], Any], prefix: str = "") -> dict[str, Any]:
    """The function's keyword arguments, from the value of each entry, whose input has this prefix."""
    shapes = shapes_of(parameters)
    return {name: gathered(prefix + name, shape, value) for name, shape in shapes.items()}


def data_for(
    function: Callable[..., Any], name: str, given: Any, parameters: Iterable[str]
) -> Column | list[Column] | None:
    """A column or a matrix. An array with one value in each row is a column, unless some parameters are arrays."""
    if width := getattr(function, "widths", {}).get(name):  # a function that was loaded from a file, with no data
        labels = given if agreement.is_names(given) else column_names(given if isinstance(given, str) else name, width)
        return [Column(label, np.full(1, np.nan)) for label in labels]
    return agreement.matrix(given, 1 if any(shapes_of(parameters).values()) else 2) or agreement.column(given)


def nonsmooth_points(graph: Expr) -> list[Value]:
    """Expressions that are zero where the graph changes from one formula to another.

    A comparison of values that are held constant picks among ways to compute one smooth function, and is left out.
    """
    nodes = topological([graph], lambda node: node.op != "hold")
    switches = [
        node
        for node in nodes
        if node.op in ("abs", "lt", "le") and not all(arg.op in ("hold", "const") for arg in node.args)
    ]
    return [node.args[0] if node.op == "abs" else node.args[0] - node.args[1] for node in switches]


@dataclass(frozen=True, eq=False)
class Traced:
    """A parameter given as a function of columns and new parameters. `arrays` are those that it closed over.

    `references` are other parameters of the family, which it takes as it would columns.
    """

    graph: Expr
    columns: tuple[str, ...]
    parameters: Mapping[str, Param]
    arrays: Mapping[str, Floats]
    references: tuple[str, ...] = ()
    given: Mapping[str, Any] = field(default_factory=dict)  # what a Curve says of its parameters

    @staticmethod
    def of(function: Callable[..., Any], others: Container[str] = ()) -> Traced:
        if isinstance(function, Traced):
            return function
        if isinstance(function, Curve):
            traced = Traced.of(function.function, others)
            for name in function.given.keys() - traced.parameters.keys():
                raise ModelError(unknown("parameter of the curve", name, traced.parameters))
            return replace(
                traced, given={k: Traced.of(own) if callable(own) else own for k, own in function.given.items()}
            )
        columns, parameters = arguments_of(function)
        references = tuple(name for name in columns if name in others and not agreement.is_column(name))

        def call(value: Callable[[str], Any]) -> list[Any]:
            return [agreement.called(function, *map(value, columns), **keywords(parameters, value))]

        with capturing() as arrays:
            data = {name: data_for(function, name, name, parameters) for name in columns if name not in references}
            [graph] = agreement.trace(function, call, data, trial_values(parameters))
        entries = [column_names(name, len(each)) if isinstance(each, list) else [name] for name, each in data.items()]
        return Traced(graph, tuple(name for each in entries for name in each), parameters, arrays, references)

    def __call__(self, inputs: Mapping[str, Value]) -> Expr:
        return substitute([self.graph], inputs)[0]
