"""Exact derivatives of a function written in JAX, in float64, with the user's global settings left as they are."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from thetahat.spec.types import Floats

_COLUMNS_AT_ONCE = 16


class JaxFunction:
    """Only what compiles is trusted: run step by step, JAX silently takes `x.item()` for a constant."""

    def __init__(self, function: Callable[[Any], Any], start: Floats) -> None:
        def columns(values: Any, directions: Any) -> Any:
            return jax.vmap(lambda direction: jax.jvp(jax.grad(function), (values,), (direction,))[1])(directions)

        def by_reverse_mode(values: Any, directions: Any) -> Any:
            return jax.vmap(jax.vjp(jax.grad(function), values)[1])(directions)[0]

        self._both, self._columns = jax.jit(jax.value_and_grad(function)), [jax.jit(columns), jax.jit(by_reverse_mode)]
        self.value_and_gradient(start)

    def value_and_gradient(self, values: Floats) -> tuple[float, Floats]:
        with jax.enable_x64(True):
            value, gradient = self._both(values)
        return float(value), np.asarray(gradient, float)

    def hessian(self, values: Floats) -> Floats:
        size = len(values)
        width = min(size, _COLUMNS_AT_ONCE)
        while self._columns:
            try:
                with jax.enable_x64(True):
                    found = [self._columns[0](values, np.eye(width, size, first)) for first in range(0, size, width)]
                break
            # A custom reverse rule, as an ODE solver has, allows no forward mode, and some have no second derivative.
            except (TypeError, ValueError, NotImplementedError):
                del self._columns[0]
        else:
            steps = 1e-5 * np.maximum(abs(values), 1e-3)
            found = [
                (self.value_and_gradient(values + step)[1] - self.value_and_gradient(values - step)[1]) / (2 * length)
                for step, length in zip(np.diag(steps), steps)
            ]
        hessian = np.vstack(found)[:size]
        return 0.5 * (hessian + hessian.T)
