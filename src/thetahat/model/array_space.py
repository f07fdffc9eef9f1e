"""The space of a function whose parameters are numbers and arrays, each entry with a link of its own."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any, Self

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.engine.kernel import evaluate
from thetahat.families.line import Line
from thetahat.model.space import AT_FINITE_END, FAR_OUT, Declared, ParameterSpace
from thetahat.spec.domains import Between
from thetahat.spec.entries import entry_names
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Flags, Floats, Ints


class Block:
    """One argument of the function: a number or an array, with its place among the coordinates."""

    def __init__(self, name: str, start: Any, domain: Between, first: int) -> None:
        try:
            self.start = np.array(start, float)
        except (TypeError, ValueError):
            raise ModelError(f"The start of {name} must be a number or an array, not {start!r:.60}.") from None
        if not self.start.size or not np.all((self.start > domain.low) & (self.start < domain.high)):
            raise ModelError(f"The start of {name} must be {domain}.")
        self.name, self.domain, self.span = name, domain, slice(first, first + self.start.size)

    @property
    def names(self) -> list[str]:
        return entry_names(self.name, self.start.shape)


class ArraySpace(ParameterSpace):
    """It may have millions of coordinates, so it works on whole arrays and compiles nothing."""

    axes = ()

    def __init__(self, blocks: Sequence[Block], linked: Flags = True) -> None:
        self.blocks, self.names = blocks, tuple(name for block in blocks for name in block.names)
        self.size, self.coefficients, self.natural = len(self.names), np.zeros(len(self.names)), False
        self.declared = Declared(self.names, {}, np.zeros((self.size, 0)), self.coefficients, self.coefficients)
        self._ends = np.hstack([np.tile([[each.domain.low], [each.domain.high]], each.start.size) for each in blocks])
        self._bounds = np.where(linked, self._ends, [[-inf], [inf]])
        finite = np.isfinite(self._bounds)
        self.linked = finite.any(axis=0)
        self.far = np.where(self.linked, np.where(finite, AT_FINITE_END, FAR_OUT), inf) * [[-1], [1]]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.blocks, self.linked)

    @property
    def constant(self) -> Flags:
        return np.zeros(self.size, bool)

    def problem(self, index: int) -> Self:
        return self

    def block_masks(self) -> Flags:
        """For each argument of the function, which coordinates are its."""
        places = np.arange(self.size)
        return np.array([(places >= block.span.start) & (places < block.span.stop) for block in self.blocks])

    def links(self, points: Floats) -> Floats:
        """The parameters, and the first and second slope of each in its own coordinate."""
        plain = np.array([points, np.ones(points.shape), np.zeros(points.shape)])
        if not self.linked.any():
            return plain
        (low, high), (has_low, has_high) = self._bounds, np.isfinite(self._bounds)
        with np.errstate(all="ignore"):
            rising, falling = np.exp(points), np.exp(-points)
            share, rest, width = 1 / (1 + falling), 1 / (1 + rising), high - low
            slope = width * share * rest
            between = [np.where(points < 0, low + width * share, high - width * rest), slope, slope * (rest - share)]
            above, below = [low + rising, rising, rising], [high - falling, falling, -falling]
            return np.where(has_low, np.where(has_high, between, above), np.where(has_high, below, plain))

    def natural_values(self, point: Floats) -> Floats:
        return self.links(point)[0]

    def parameters(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        values, stretch, _ = self.links(points)
        return values, stretch[:, :, None] * np.eye(self.size)

    def bend(self, points: Floats, weights: Floats, problems: Ints | None = None) -> Floats:
        return (self.links(points)[2] * weights)[:, :, None] * np.eye(self.size)

    def point(self, values: Floats) -> Floats:
        place = Line(symbol("low"), symbol("high")).place(symbol("value"))
        return np.clip(
            evaluate([place], {"value": values, "low": self._bounds[0], "high": self._bounds[1]})[0], *self.far
        )

    def domains(self) -> Floats:
        return self._ends
