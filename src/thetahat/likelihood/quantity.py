"""A function of the parameters, with its derivatives in the coordinates."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.derivative import gradient_and_hessian
from thetahat.engine.graph import Expr, symbol
from thetahat.engine.kernel import NO_COLUMNS, Kernel, compile_kernel
from thetahat.engine.loops import Signature
from thetahat.engine.segments import repeated
from thetahat.families.agreement import trace
from thetahat.likelihood.objective import Objective
from thetahat.spec.entries import gathered, shapes_of
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Floats, Ints, Value


class Symbols(Mapping[str, Value]):
    """The parameters by name, each made only when it is asked for."""

    def __init__(self, names: tuple[str, ...], value: Callable[[str], Value] = symbol) -> None:
        self._names, self._value = names, value

    def __getitem__(self, name: str) -> Value:
        shape = () if name in self._names else shapes_of(self._names).get(name)
        if shape is None:
            raise ModelError(unknown("parameter", name, self._names))
        return gathered(name, shape, self._value)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def traced_quantity(function: Callable[[Mapping[str, Value]], Value], names: tuple[str, ...]) -> Expr:
    return trace(function, lambda value: [function(Symbols(names, value))], {})[0]


@lru_cache(maxsize=256)
def _kernel(graph: Expr) -> Kernel:
    used = tuple(sorted(graph.inputs))
    gradient, hessian = gradient_and_hessian(graph, used)
    return compile_kernel(Signature((graph, *gradient, *(entry for line in hessian for entry in line)), scalars=used))


def of_parameters(graph: Expr, objective: Objective, points: Floats, problems: Ints | None = None) -> Derivatives:
    """The value, gradient and Hessian of a graph whose inputs are named after the objective's parameters."""
    kernel, (values, jacobian) = _kernel(graph), objective.space.parameters(points, problems)
    places = [objective.space.names.index(name) for name in kernel.signature.scalars]
    sums = kernel(np.ascontiguousarray(values[:, places]), NO_COLUMNS, repeated(0, 1, len(points)))[0]
    count, weights = len(places), np.zeros(values.shape)
    weights[:, places], slopes = sums[:, 1 : count + 1], jacobian[:, places]
    with np.errstate(all="ignore"):
        hessians = slopes.mT @ sums[:, count + 1 :].reshape(len(points), count, count) @ slopes
        gradients = (weights[:, None, places] @ slopes)[:, 0]
        return sums[:, 0], gradients, hessians + objective.space.bend(points, weights, problems)
