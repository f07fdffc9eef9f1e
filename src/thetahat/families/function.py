"""A user's plain NumPy function, traced once into a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

from thetahat.engine.graph import Expr, substitute, topological
from thetahat.engine.tracing import capturing
from thetahat.families import agreement
from thetahat.families.description import MAX_SCALARS
from thetahat.spec import domains
from thetahat.spec.domains import Between, domain_of
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.parameters import Param
from thetahat.spec.types import Floats, Value


def arguments_of(function: Callable[..., Any]) -> tuple[tuple[str, ...], dict[str, Param]]:
    """The names of the data, which are positional, and the parameters, which are keyword-only."""
    data, parameters, preset = [], {}, []
    for name, argument in inspect.signature(function).parameters.items():
        if isinstance(function, partial) and name in function.keywords:
            continue
        if argument.kind is argument.KEYWORD_ONLY:
            domain = declared_domain(function, name, argument.annotation)
            start = None if argument.default is argument.empty else argument.default
            parameters[name] = Param(name, start=start, low=domain.low, high=domain.high)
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
    if len(parameters) > MAX_SCALARS:
        raise ModelError(
            f"The function has {len(parameters):,} parameters, and the limit is {MAX_SCALARS}. Use a formula."
        )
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


def corners_of(graph: Expr) -> list[Value]:
    """Expressions that are zero where the graph changes from one formula to another."""
    switches = [node for node in topological([graph]) if node.op in ("abs", "lt", "le")]
    return [node.args[0] if node.op == "abs" else node.args[0] - node.args[1] for node in switches]


@dataclass(frozen=True, eq=False)
class Traced:
    """A parameter given as a function of columns and new parameters. `arrays` are those that it closed over."""

    graph: Expr
    columns: tuple[str, ...]
    parameters: Mapping[str, Param]
    arrays: Mapping[str, Floats]

    @staticmethod
    def of(function: Callable[..., Any]) -> Traced:
        if isinstance(function, Traced):
            return function
        columns, parameters = arguments_of(function)

        def call(value: Callable[[str], Any]) -> list[Any]:
            return [agreement.called(function, *map(value, columns), **{name: value(name) for name in parameters})]

        with capturing() as arrays:
            data = {name: agreement.column(name) for name in columns}
            [graph] = agreement.trace(function, call, data, trial_values(parameters))
        return Traced(graph, columns, parameters, arrays)

    def __call__(self, inputs: Mapping[str, Value]) -> Expr:
        return substitute([self.graph], inputs)[0]
