"""A log-likelihood that is any Python function of its parameters, and not a traceable sum over rows."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from math import inf
from typing import Any, Self

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.differences import differences
from thetahat.families.function import declared_domain
from thetahat.likelihood.bound import Function
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Described, Starts
from thetahat.model.array_space import ArraySpace, Block
from thetahat.model.space import ParameterSpace
from thetahat.spec.copying import shallow_copy
from thetahat.spec.domains import REAL, Between, domain_of
from thetahat.spec.errors import ModelError, listing, unknown
from thetahat.spec.types import Flags, Floats, Ints, Value

MAX_PARAMETERS, MAX_FOR_CURVATURE = 10**7, 5000
_NOMINAL_ROWS = 100.0  # sets the solver's tolerances, since the function has no rows to count


class WholeData(Function):
    sampling = Sampling(
        "whatever structure the function has", uncorrelated_scores=False, complete=False, in_memory=False
    )

    def __init__(
        self, function: Callable[..., Any], start: Any, domains: Mapping[str, Any] | None, nobs: int | None
    ) -> None:
        if not callable(function) or not isinstance(start, Mapping) or not start:
            raise ModelError("Write th.maximize(function, start={name: value, ...}), with a start for every parameter.")
        self.function, self._nobs, blocks, first = function, nobs, list[Block](), 0
        for name, domain in _domains(function, start, domains or {}).items():
            blocks.append(Block(name, start[name], domain, first))
            first = blocks[-1].span.stop
        if first > MAX_PARAMETERS:
            raise ModelError(f"The function has {first:,} parameters, and the limit is {MAX_PARAMETERS:,}.")
        self.space, self.weight = ArraySpace(blocks), np.array([_NOMINAL_ROWS])
        self._jax: Any = None
        self._start = np.concatenate([block.start.ravel() for block in self.space.blocks])
        self._steps = np.where(self.space.linked, 1e-2, 1e-3 * abs(self._start) + 1e-5 * (self._start == 0))
        self._first_call()

    @property
    def described(self) -> Described:
        return Described(f"{getattr(self.function, '__name__', 'function').strip('<>')}(...)", self._nobs or 0)

    def in_space(self, space: ParameterSpace) -> Self:
        raise ModelError("To add to a whole-data function, or to fix a parameter, do so inside the function.")

    def without_links(self, which: Flags = True) -> Self:
        other = shallow_copy(self)
        other._steps = np.where(which, 1e-3 * abs(self._start) + 1e-5, self._steps)
        other.space = ArraySpace(self.space.blocks, ~np.asarray(which))
        return other

    def _first_call(self) -> None:
        """Errors in the function surface here, where they are plainly its own."""
        had_jax, result = "jax" in sys.modules, self._result(self._start)
        if not had_jax and "jax" in sys.modules:  # the function imported it, and so ran in float32
            result = self._result(self._start)
        if np.shape(result) != () or not np.isfinite(float(result)):
            raise ModelError(f"The function must return one finite number at the start, and returned {result!r:.60}.")
        if "jax" in sys.modules and isinstance(result, sys.modules["jax"].Array):
            from thetahat.compute.with_jax import JaxFunction

            # It has just run on numbers, so whatever fails now is JAX's tracing, and differences must do.
            with suppress(Exception):
                self._jax = JaxFunction(lambda values: self.function(**self._arguments(values)), self._start)
        if not self._jax and (kind := str(getattr(result, "dtype", ""))).endswith(("float16", "float32")):
            raise ModelError(f"The function returns {kind}, too coarse for numerical derivatives. Work in float64.")
        unlinked = frozenset(name for name, linked in zip(self.space.names, self.space.linked) if not linked)
        self.geometry = Geometry(
            often_on_boundary=True, curve_parameters=unlinked, precision=1e-7 if self._jax else 3e-5
        )

    def _result(self, values: Floats) -> Any:
        jax = sys.modules.get("jax")
        with jax.enable_x64(True) if jax else nullcontext():
            return self.function(**self._arguments(values.copy()))

    def _arguments(self, values: Value) -> dict[str, Value]:
        return {block.name: values[block.span].reshape(block.start.shape)[()] for block in self.space.blocks}

    def _call(self, values: Floats) -> float:
        if self._jax:
            return float(self._jax.value_and_gradient(values)[0])
        try:
            with np.errstate(all="ignore"):
                result = float(self._result(values))
        except (ArithmeticError, ValueError):  # such as a covariance that is not definite: no likelihood here
            return -inf
        except Exception:
            if (values == self.space.domains()).any():  # the very end of a domain, which the function need not expect
                return -inf
            raise
        return result if result == result else -inf

    def values(self, points: Floats) -> Floats:
        return np.array([self._call(values) for values in self.space.links(points)[0]], float)

    def value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        if self._jax:
            values, stretch, _ = self.space.links(point)
            value, gradient = self._jax.value_and_gradient(values)
            return value, gradient * stretch
        steps = 0.02 * np.minimum(self._steps, 1e-3 * np.where(self.space.linked, 1, abs(point) + self._steps))
        # At an end of a domain that has no link here, the difference is one-sided.
        low, high = np.where(self.space.linked, [[-inf], [inf]], self.space.domains())
        above, below = np.minimum(point + steps, high), np.maximum(point - steps, low)
        values = self.space.links(np.array([point, above, below]))[0]
        moved = [
            [self._call(np.where(np.arange(self.space.size) == k, side, values[0])) for k in range(self.space.size)]
            for side in values[1:]
        ]
        return self._call(values[0]), (np.array(moved[0]) - moved[1]) / (above - below)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        if self.space.size > MAX_FOR_CURVATURE:
            raise ModelError(f"A covariance takes at most {MAX_FOR_CURVATURE:,} parameters, not {self.space.size:,}.")
        values, gradients, hessians = map(np.array, zip(*map(self._at, points)))
        return values, gradients, hessians

    def _at(self, point: Floats) -> tuple[float, Floats, Floats]:
        if self._jax:
            values, stretch, bend = self.space.links(point)
            value, gradient = self._jax.value_and_gradient(values)
            return (
                value,
                gradient * stretch,
                self._jax.hessian(values) * np.outer(stretch, stretch) + np.diag(gradient * bend),
            )
        moving = ~self.space.at_ends(point)
        value, gradient, hessian, self._steps = differences(
            self.values, point, self._steps, np.where(self.space.linked, 0.1, inf), moving
        )
        return value, gradient, hessian

    @property
    def work(self) -> float:
        return 2e4 * (self.space.size + 2) ** 2 * (1 + 4 * (self.space.size > 8))

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        values = np.array(list(map(given.get, self.space.names, self._start))) if given else self._start
        return Starts.free(self.space.point(values)[None, None])

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        raise ModelError("A whole-data function has no rows, so it has no scores by row, residuals or resampling.")

    def unit_weights(self) -> Floats:
        return np.ones(1)

    def problem(self, index: int) -> Self:
        return self

    def settles(self, before: Floats, after: Floats) -> bool:
        """With no distribution to look at, only a limit that a parameter's domain names is taken for one."""
        return bool(np.all(self.space.linked | (abs(after - before) <= 1e-3 * (abs(after) + abs(before)))))

    def is_current(self, point: Floats, value: float) -> bool:
        return bool(abs(self.values(point[None])[0] - value) < 1e-3 + 1e-9 * abs(value))

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        return self.__dict__ | {"function": cloudpickle.dumps(self.function), "_jax": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import cloudpickle

        self.__dict__.update(state, function=cloudpickle.loads(state["function"]))
        self._first_call()


def _domains(function: Callable[..., Any], start: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Between]:
    try:
        arguments = inspect.signature(function).parameters
    except ValueError:  # compiled code may have no signature
        arguments = {}  # type: ignore[assignment]
    named = {name: each for name, each in arguments.items() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    for name in given.keys() - start.keys():
        raise ModelError(unknown("parameter", name, start))
    for name in start.keys() - named.keys() if len(named) == len(arguments) > 0 else ():
        raise ModelError(unknown("argument", name, named))
    if absent := [name for name, each in named.items() if name not in start and each.default is each.empty]:
        raise ModelError(f"Give a start for {listing(absent)} too.")
    declared = {name: declared_domain(function, name, each.annotation) for name, each in named.items() if name in start}
    return {name: domain_of(given[name]) if name in given else declared.get(name, REAL) for name in start}
