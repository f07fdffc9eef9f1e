"""Sets of values that several parameters must lie in together, each with coordinates that cannot leave it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np

from thetahat.spec.domains import POSITIVE, PROBABILITY, REAL, Between
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.types import Value

Values = Mapping[str, Value]
Triangle = list[list[Value]]  # the rows of a matrix, up to its diagonal
SUM_TOLERANCE = 1e-4  # shares that were typed to a few decimals still count as adding up to 1


class Parameterisation(NamedTuple):
    """Coordinates in place of some parameters. Each is keyed by the parameter that it chiefly stands for."""

    coordinates: Mapping[str, Between]
    to_parameters: Callable[[Values], Values]
    from_parameters: Callable[[Values], Values]


@dataclass(frozen=True)
class JointDomain:
    names: tuple[str, ...]

    def renamed(self, rename: Callable[[str], str]) -> Self:
        return replace(self, names=tuple(map(rename, self.names)))

    def parameterisation(self, held: Mapping[str, float], linear: bool) -> Parameterisation | None:
        """For the members that are not `held` at a value. With `linear`, it must be linear in the parameters.

        With None each keeps its own link, and it is for the likelihood to rule out what lies outside.
        """
        return None if held or linear else self._whole()

    def _whole(self) -> Parameterisation | None:
        return None


class Simplex(JointDomain):
    """Probabilities that add up to 1. By stick breaking, each coordinate is a share of what those before it left."""

    def parameterisation(self, held: Mapping[str, float], linear: bool) -> Parameterisation | None:
        free, total = [name for name in self.names if name not in held], 1 - sum(held.values())
        if total < -SUM_TOLERANCE or (not free and total > SUM_TOLERANCE):
            raise ModelError(f"{listing(self.names)} must add up to 1.")
        if total < 1e-12:
            return Parameterisation({}, lambda w: dict.fromkeys(free, 0.0), lambda p: {})

        def to_parameters(w: Values) -> Values:
            if linear:
                return {**w, free[-1]: total - sum(w.values())}
            left = accumulate((np.log1p(-w[name]) for name in free[:-1]), initial=np.log(total))
            taken = [*(np.log(w[name]) for name in free[:-1]), 0]
            return {name: np.exp(before + own) for name, before, own in zip(free, left, taken)}

        def from_parameters(p: Values) -> Values:
            left = list(accumulate(p[name] for name in reversed(free)))[::-1]
            return {name: p[name] if linear else p[name] / rest for name, rest in zip(free[:-1], left)}

        coordinates = dict.fromkeys(free[:-1], REAL if linear else PROBABILITY)
        return Parameterisation(coordinates, to_parameters, from_parameters) if free else None


@dataclass(frozen=True)
class Ordered(JointDomain):
    """Values that do not decrease. If they span a support, the last must exceed the first."""

    wording: str
    span: bool = False

    def holds(self, p: Values) -> Value:
        values = [p[name] for name in self.names]
        rising: Value = values[0] < values[-1] if self.span else True
        for gap in self.gaps(p) if self.span else (above - below for below, above in pairwise(values)):
            rising = rising & (gap >= 0)
        return rising

    def gaps(self, p: Values) -> list[Value]:
        """The differences that can be zero at a maximum."""
        return [p[above] - p[below] for below, above in pairwise(self.names)] * (self.span and len(self.names) > 2)


def cholesky(matrix: Triangle) -> Triangle:
    root: Triangle = []
    for i, line in enumerate(matrix):
        root.append([])
        for j, entry in enumerate(line):
            left = entry - sum(a * b for a, b in zip(root[i], root[j]))
            root[i].append(np.sqrt(left) if i == j else left / root[j][j])
    return root


def _times_transpose(root: Triangle, i: int, j: int) -> Value:
    return sum(a * b for a, b in zip(root[i], root[j]))


class Covariance(JointDomain):
    """The lower triangle of a positive definite matrix, by rows.

    The coordinates are its Cholesky factor, with the rest of each row divided by the entry on the diagonal.
    """

    def _whole(self) -> Parameterisation:
        size = int(np.sqrt(2 * len(self.names)))
        lines = [self.names[i * (i + 1) // 2 :][: i + 1] for i in range(size)]

        def to_parameters(w: Values) -> Values:
            root = [[*(w[name] * w[line[-1]] for name in line[:-1]), w[line[-1]]] for line in lines]
            return {name: _times_transpose(root, i, j) for i, line in enumerate(lines) for j, name in enumerate(line)}

        def from_parameters(p: Values) -> Values:
            root = cholesky([[p[name] for name in line] for line in lines])
            return {
                name: entry if name == line[-1] else entry / own[-1]
                for line, own in zip(lines, root)
                for name, entry in zip(line, own)
            }

        coordinates = {name: POSITIVE if name == line[-1] else REAL for line in lines for name in line}
        return Parameterisation(coordinates, to_parameters, from_parameters)


class Correlation(JointDomain):
    """The correlations of each pair of variables. The coordinates are partial correlations (Joe, 2006)."""

    @property
    def _places(self) -> dict[tuple[int, int], str]:
        size = int(np.sqrt(2 * len(self.names))) + 1
        return {(j, i): name for (i, j), name in zip(combinations(range(size), 2), self.names)}

    def root(self, values: Values, partial: bool = False) -> Triangle:
        """The Cholesky factor of the matrix, from its entries or from partial correlations."""
        lines: Triangle = []
        for i in range(int(np.sqrt(2 * len(self.names))) + 1):
            line: list[Value] = []
            for j in range(i):
                given, left = values[self._places[i, j]], 1 - sum(own * own for own in line)
                explained = sum(a * b for a, b in zip(line, lines[j]))
                line.append(given * np.sqrt(left) if partial else (given - explained) / (lines[j][j] + 1e-300))
            left = 1 - sum(own * own for own in line)
            lines.append([*line, np.sqrt(np.where(left > -1e-9, abs(left), np.nan)) if line else 1])
        return lines

    def _whole(self) -> Parameterisation | None:
        def to_parameters(w: Values) -> Values:
            root = self.root(w, partial=True)
            return {name: _times_transpose(root, i, j) for (i, j), name in self._places.items()}

        def from_parameters(p: Values) -> Values:
            root = self.root(p)
            return {
                name: root[i][j] / np.sqrt(1 - sum(own * own for own in root[i][:j]))
                for (i, j), name in self._places.items()
            }

        coordinates = dict.fromkeys(self.names, Between(-1, 1))
        return Parameterisation(coordinates, to_parameters, from_parameters) if len(self.names) > 1 else None


def from_partial(partial: Sequence[Value] | Value) -> list[Value]:
    """Autoregressive coefficients from partial autocorrelations, by Durbin and Levinson's recursion."""
    coefficients: list[Value] = []
    for last in partial:
        coefficients = [own - last * mirror for own, mirror in zip(coefficients, coefficients[::-1])] + [last]
    return coefficients


def to_partial(coefficients: Sequence[Value] | Value) -> list[Value]:
    partial: list[Value] = []
    while len(coefficients):
        *rest, last = coefficients
        coefficients = [(own + last * mirror) / (1 - last * last) for own, mirror in zip(rest, rest[::-1])]
        partial.insert(0, last)
    return partial


@dataclass(frozen=True)
class Stationary(JointDomain):
    """The coefficients of a stationary autoregression or, with `sign` -1, of an invertible moving average.

    The coordinates are partial autocorrelations (Barndorff-Nielsen and Schou, 1973).
    """

    sign: int = 1

    def _whole(self) -> Parameterisation:
        names, sign = self.names, self.sign
        inwards = 1 - 1e-5 * (sign < 0)  # moves a root on the unit circle to where the recursion is defined
        return Parameterisation(
            dict.fromkeys(names, Between(-1, 1)),
            lambda w: {name: sign * own for name, own in zip(names, from_partial([w[name] for name in names]))},
            lambda p: dict(zip(names, to_partial([sign * p[name] * inwards**k for k, name in enumerate(names, 1)]))),
        )


class Reparameterised(JointDomain):
    """No restriction, but coordinates in which the log-likelihood is nearer a quadratic. A subclass gives both maps."""

    coordinates: ClassVar[tuple[Between, ...]]
    to_parameters: ClassVar[Callable[..., Sequence[Value]]]
    from_parameters: ClassVar[Callable[..., Sequence[Value]]]

    def _whole(self) -> Parameterisation:
        names = self.names
        return Parameterisation(
            dict(zip(names, self.coordinates)),
            lambda w: dict(zip(names, self.to_parameters(*(w[name] for name in names)))),
            lambda p: dict(zip(names, self.from_parameters(*(p[name] for name in names)))),
        )
