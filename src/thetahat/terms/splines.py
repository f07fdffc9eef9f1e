"""Cubic B-splines with a penalty on curvature, as a basis for normal coefficients (Wand and Ormerod, 2008).

For one column the penalty is the integral of f''^2. For two it is the thin plate's, of f_xx^2 + 2 f_xz^2 + f_zz^2. Each
column is first scaled to run from 0 to 1, so that its units do not matter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np

from thetahat.spec.types import Floats, Ints

# Makes a standard deviation of 1 a departure of about 1 from a straight line: integrated Brownian motion leaves 1/420.
_UNIT = 20.0


@dataclass(frozen=True, eq=False)
class Margin:
    """The splines of one column. They go on straight beyond its range, or wrap around if they are `periodic`."""

    low: float
    span: float
    knots: Floats  # from 0 to 1
    periodic: bool = False

    @staticmethod
    def of(x: Floats, size: int, period: float | None) -> Margin:
        """With about `size` splines. The knots are spaced half by the distinct values' ranks, half by their range."""
        if period:
            return Margin(0.0, period, np.linspace(0, 1, max(size, 4) + 1), True)
        ordered = np.sort(x)
        distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
        low, span = float(distinct[0]), float(np.ptp(distinct)) or 1.0
        scaled = (distinct - low) / span if len(distinct) > 1 else np.array([0.0, 1.0])
        shares = 0.5 * (scaled + np.linspace(0, 1, len(scaled)))
        return Margin(low, span, np.interp(np.linspace(0, 1, max(size - 2, 2)), shares, scaled))

    @property
    def size(self) -> int:
        return len(self.knots) + 2

    @cached_property
    def _splines(self) -> Any:
        from scipy.interpolate import BSpline

        knots = self.knots
        ends = (knots[-4:-1] - 1, knots[1:4] + 1) if self.periodic else (np.zeros(3), np.ones(3))
        return BSpline(np.concatenate([ends[0], knots, ends[1]]), np.eye(self.size), 3)

    def scaled(self, x: Floats) -> Floats:
        return (x - self.low) / self.span % 1 if self.periodic else (x - self.low) / self.span

    def entries(self, x: Floats) -> tuple[Ints, Floats]:
        """For each row, the four splines that are not zero and their values."""
        place = self.scaled(x)
        inside = np.clip(place, 0, 1)
        matrix = self._splines.design_matrix(inside, self._splines.t, 3, extrapolate=True)  # which skips a slow check
        index, values, beyond = matrix.indices.reshape(-1, 4), matrix.data.reshape(-1, 4), place != inside
        slopes = self._splines([0, 1], 1)[inside[beyond].astype(int)[:, None], index[beyond]]
        values[beyond] += slopes * (place - inside)[beyond, None]
        return index, values

    def products(self, order: int) -> Floats:
        """The integrals of the products of these derivatives, by a Gauss rule that is exact for them."""
        nodes, weights = np.polynomial.legendre.leggauss(4)
        halves = np.diff(self.knots)[:, None] / 2
        values = self._splines((self.knots[:-1, None] + halves * (1 + nodes)).ravel(), order)
        return (values.T * (halves * weights).ravel()) @ values

    @property
    def line(self) -> Floats:
        """The coefficients of the scaled column itself."""
        return np.convolve(self._splines.t[1:-1], np.ones(3) / 3, "valid")


@dataclass(frozen=True, eq=False)
class Spline:
    """The products of one spline from each margin."""

    margins: tuple[Margin, ...]

    @property
    def size(self) -> int:
        return prod(margin.size for margin in self.margins)

    def entries(self, columns: Sequence[Floats]) -> tuple[Ints, Floats]:
        index, values = self.margins[0].entries(columns[0])
        for margin, x in zip(self.margins[1:], columns[1:]):
            own, more = margin.entries(x)
            index = (index[:, :, None] * margin.size + own[:, None]).reshape(len(x), -1)
            values = (values[:, :, None] * more[:, None]).reshape(len(x), -1)
        return index, values

    def bins(self, columns: Sequence[Floats], first: Ints) -> Ints:
        """Each row's bin, given its first spline. There are eight between two knots, or two by two."""
        fineness, found = 8 if len(columns) == 1 else 2, np.zeros(len(first), np.int64)
        for margin, x, own in zip(self.margins, columns, np.unravel_index(first, [each.size for each in self.margins])):
            share = (margin.scaled(x) - margin.knots[own]) / np.diff(margin.knots)[own]
            found = found * fineness + np.minimum(share * fineness, fineness - 1).astype(np.int64)
        return found + first.astype(np.int64) * fineness ** len(columns)

    @cached_property
    def free(self) -> Floats:
        """The coefficients of the functions that have no penalty: a constant, and unless it is periodic each column."""
        ones = [np.ones(margin.size) for margin in self.margins]
        lines = [[*ones[:k], each.line, *ones[k + 1 :]] for k, each in enumerate(self.margins) if not each.periodic]
        return np.array([reduce(np.kron, factors) for factors in (ones, *lines)]).T

    @cached_property
    def _whitened(self) -> Floats:
        """T such that the penalty of T u is a constant times u'u."""
        first, last = self.margins[0], self.margins[-1]
        penalty, wrap = first.products(2), np.eye(self.size)
        if len(self.margins) == 2:
            penalty = sum(k * np.kron(first.products(2 - j), last.products(j)) for j, k in enumerate((1, 2, 1)))
        elif first.periodic:
            wrap = np.eye(self.size - 3)[np.arange(self.size) % (self.size - 3)]
            penalty = wrap.T @ penalty @ wrap
        scale, free = penalty.diagonal() ** -0.5, self.free.shape[1]  # uneven knots make the diagonal very uneven
        values, vectors = np.linalg.eigh(penalty * scale * scale[:, None])
        return wrap @ (vectors[:, free:] * scale[:, None] * _UNIT / np.sqrt(np.maximum(values[free:], 1e-16)))

    def basis(self, index: Ints, values: Floats, weights: Floats) -> Floats:
        """That T, less what the free functions can fit of it over these rows."""
        from scipy import sparse

        matrix = sparse.csr_array(
            (values.ravel(), index.ravel(), np.arange(len(index) + 1) * index.shape[1]), (len(index), self.size)
        )
        return self.centred((matrix.T @ (matrix @ self.free * weights[:, None])).T)

    def centred(self, crossed: Floats) -> Floats:
        """The same, from the sums over the rows of each free function times each spline."""
        return self._whitened - self.free @ np.linalg.lstsq(crossed @ self.free, crossed @ self._whitened)[0]

    def to_dict(self) -> list[dict[str, Any]]:
        return [
            {"low": each.low, "span": each.span, "knots": each.knots.tolist(), "periodic": each.periodic}
            for each in self.margins
        ]

    @staticmethod
    def from_dict(stored: Sequence[Mapping[str, Any]]) -> Spline:
        return Spline(
            tuple(
                Margin(float(own["low"]), float(own["span"]), np.array(own["knots"], float), bool(own["periodic"]))
                for own in stored
            )
        )
