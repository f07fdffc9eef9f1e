"""The sum over rows and its derivatives on a JAX device. The data go there once, and only the sums come back."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives, Layout, RowSum
from thetahat.engine.derivative import gradient_and_hessian
from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.lowering import device_named, evaluate_with_jax
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints

_ROWS_AT_ONCE = 2**22


@lru_cache(maxsize=32)
def _compiled(root: Expr, layout: Layout) -> Callable[..., Any]:
    names = layout.scalars + layout.predictors
    gradient, hessian = gradient_and_hessian(root, names)
    pairs = [(a, b) for a in range(len(names)) for b in range(a, len(names)) if hessian[a][b] is not ZERO]
    places = [slice(k, k + 1) for k in range(len(layout.scalars))] + layout.blocks

    def sums(point: Any, inputs: dict[str, Any], designs: dict[str, Any]) -> Any:
        inputs = (
            inputs
            | dict(zip(layout.scalars, point))
            | {key: point[block] @ designs[key] for key, block in zip(layout.predictors, layout.blocks)}
        )
        shape = jnp.broadcast_shapes(*map(jnp.shape, inputs.values()))
        found = evaluate_with_jax([root, *gradient, *(hessian[a][b] for a, b in pairs)], inputs)
        value, *found = (jnp.broadcast_to(each, shape) for each in found)

        def summed(weights: Any, *involved: int) -> Any:
            matrices = [designs[names[k]] for k in involved if names[k] in designs]
            if len(matrices) == 2:
                return (matrices[0] * weights) @ matrices[1].T
            return (matrices[0] @ weights if matrices else weights.sum()).reshape(
                [places[k].stop - places[k].start for k in involved]
            )

        total = jnp.zeros((layout.size, layout.size))
        for (a, b), weights in zip(pairs, found[len(names) :]):
            block = summed(weights, a, b)
            total = total.at[places[b], places[a]].set(block.T).at[places[a], places[b]].set(block)
        return value.sum(), jnp.concatenate([summed(found[k], k) for k in range(len(names))]), total

    return jax.jit(sums)  # type: ignore[no-any-return]


class DeviceSum(RowSum):
    def __init__(self, root: Expr, rows: Rows, layout: Layout, device: str) -> None:
        super().__init__(root, rows, layout)
        self._name, self._device = device, device_named(device)
        if any(design.sparse is not None for design in rows.designs.values()):
            raise ModelError("A factor with so many levels is fitted as a sparse matrix, which needs the CPU.")

    def __reduce__(self) -> tuple[Any, ...]:
        return RowSum, (self.root, self.rows, self.layout)  # the process that receives it may have no device

    @cached_property
    def _chunks(self) -> list[Any]:
        spans = [slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(self.rows), _ROWS_AT_ONCE)]
        scalars = {name: np.float64(value) for name, value in self.rows.scalars.items()}
        return [
            jax.device_put(
                (
                    scalars | {name: values[span] for name, values in self.rows.columns.items()},
                    {key: design.dense[:, span] for key, design in self.rows.designs.items()},
                ),
                self._device,
            )
            for span in spans
        ]

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        sums = _compiled(self.root, self.layout)
        with jax.enable_x64(True):
            found = [[sums(point, *chunk) for chunk in self._chunks] for point in points]
            values, gradients, hessians = (
                np.array([np.sum([np.asarray(each[k]) for each in own], axis=0) for own in found]) for k in range(3)
            )
        return values, gradients, hessians
