"""What an interval or a test is about: parameters, functions of them, or a property of the distribution at new rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.engine.graph import Expr
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.quantity import of_parameters
from thetahat.likelihood.replication import bound_parts
from thetahat.spec.types import Floats, Ints, Value

_STEP = 1e-3  # of a standard error

# (objective, points, which target for each point, problems) -> derivatives in the coordinates
TargetFunction = Callable[[Objective, Floats, Ints, Ints | None], Derivatives]


@dataclass(frozen=True)
class Targets:
    """Several scalar functions of the coordinates, each with the range that it stays in."""

    labels: Sequence[str]
    function: TargetFunction
    low: Floats
    high: Floats
    are_parameters: bool = False
    whole: bool = False  # whether each is a smooth stand-in, whose ceiling is the target
    curved: bool = True  # whether `function` gives true Hessians, which a profile needs

    def __len__(self) -> int:
        return len(self.low)

    def at(self, objective: Objective, point: Floats) -> tuple[Floats, Floats]:
        """Every target's value and gradient at one point."""
        if self.are_parameters:
            values, jacobian = objective.space.parameters(point[None])
            places = [objective.space.names.index(label) for label in self.labels]
            return values[0, places], jacobian[0, places]
        parts = [np.arange(first, min(first + 256, len(self))) for first in range(0, len(self), 256)]
        found = [self.function(objective, np.tile(point, (len(part), 1)), part, None)[:2] for part in parts]
        return np.concatenate([part[0] for part in found]), np.concatenate([part[1] for part in found])

    def to_line(self, values: Floats, which: Ints) -> Floats:
        """Values on a scale with no ends: a logarithm or logit wherever the range has them."""
        low, high = self.low[which], self.high[which]
        with np.errstate(all="ignore"):
            above, below = np.where(low > -inf, np.log(values - low), 0), np.where(high < inf, np.log(high - values), 0)
        return np.where((low > -inf) | (high < inf), above - below, values)

    def from_line(self, places: Floats, which: Ints) -> Floats:
        low, high = self.low[which], self.high[which]
        with np.errstate(all="ignore"):
            rising, falling = np.exp(places), np.exp(-places)
            between = np.where(places < 0, low + (high - low) / (1 + falling), high - (high - low) / (1 + rising))
            return np.where(
                low > -inf, np.where(high < inf, between, low + rising), np.where(high < inf, high - falling, places)
            )

    def on_line(self, objective: Objective, points: Floats, which: Ints, problems: Ints | None) -> Derivatives:
        values, gradients, hessians = self.function(objective, points, which, problems)
        if not self.has_ends[which].any():
            return values, gradients, hessians
        with np.errstate(all="ignore"):
            above, below = 1 / (values - self.low[which])[:, None], 1 / (self.high[which] - values)[:, None]
            stretch, up, down = (
                np.where(self.has_ends[which, None], above + below, 1),
                gradients * above,
                gradients * below,
            )
            bends = down[:, :, None] * down[:, None, :] - up[:, :, None] * up[:, None, :]
            return self.to_line(values, which), gradients * stretch, hessians * stretch[:, :, None] + bends

    @property
    def has_ends(self) -> np.ndarray:
        return (self.low > -inf) | (self.high < inf)


@dataclass(frozen=True)
class _Parameters:
    places: Ints

    def __call__(self, objective: Objective, points: Floats, which: Ints, problems: Ints | None) -> Derivatives:
        (values, jacobian), index = (
            objective.space.parameters(points, problems),
            (np.arange(len(points)), self.places[which]),
        )
        chosen = np.zeros(values.shape)
        chosen[index] = 1
        return values[index], jacobian[index], objective.space.bend(points, chosen, problems)


def parameters(objective: Objective, names: Sequence[str] | None = None) -> Targets:
    names = objective.space.names if names is None else names
    places = np.array([objective.space.names.index(name) for name in names], int)
    low, high = objective.problem(0).space.domains()[:, places]
    return Targets(names, _Parameters(places), low, high, are_parameters=True)


@dataclass(frozen=True)
class _Graphs:
    graphs: Sequence[Expr]

    def __call__(self, objective: Objective, points: Floats, which: Ints, problems: Ints | None) -> Derivatives:
        found = np.empty(len(points)), np.empty(points.shape), np.empty((*points.shape, points.shape[1]))
        for index in np.unique(which):
            own = which == index
            for whole, part in zip(
                found,
                of_parameters(self.graphs[index], objective, points[own], None if problems is None else problems[own]),
            ):
                whole[own] = part
        return found


def functions(labels: Sequence[str], graphs: Sequence[Expr]) -> Targets:
    """Graphs whose inputs are named after parameters."""
    return Targets(labels, _Graphs(graphs), np.full(len(graphs), -inf), np.full(len(graphs), inf))


@dataclass(frozen=True)
class _AtRows:
    graph: Expr
    rows: Rows

    def __call__(self, objective: Objective, points: Floats, which: Ints, problems: Ints | None) -> Derivatives:
        (model,), into = bound_parts(objective), objective.summands[0][1]
        # Each point gets a row of its own, with the scalars of the problem that it belongs to.
        scalars = {name: value[problems] for name, value in model.rows.scalars.items() if np.ndim(value)}
        rows = self.rows.take(which).each_alone().with_scalars(scalars)
        return into.derivatives(model.of(self.graph, rows).derivatives(into(points), np.arange(len(points))))


def at_rows(label: str, graph: Value, rows: Rows, ends: tuple[float, float] = (-inf, inf)) -> Targets:
    """One expression in the model's inputs, at each of these rows."""
    return Targets([label] * len(rows), _AtRows(graph, rows), np.full(len(rows), ends[0]), np.full(len(rows), ends[1]))


def by_differences(function: Callable[[Floats], Floats], point: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The values of any function of the coordinates, and their gradients by central differences."""
    values, steps = function(point), _STEP * np.sqrt(covariance.diagonal())
    gradients = np.zeros((len(values), len(point)))
    for k in np.flatnonzero(steps > 0):
        move = steps[k] * (np.arange(len(point)) == k)
        gradients[:, k] = (function(point + move) - function(point - move)) / (2 * steps[k])
    return values, gradients


@dataclass(frozen=True)
class _Numerical:
    function: Callable[[Floats], Floats]
    covariance: Floats

    def __call__(self, objective: Objective, points: Floats, which: Ints, problems: Ints | None) -> Derivatives:
        distinct, index = np.unique(points, axis=0, return_inverse=True)
        values, gradients = map(
            np.array, zip(*(by_differences(self.function, own, self.covariance) for own in distinct))
        )
        return values[index, which], gradients[index, which], np.zeros((*points.shape, points.shape[1]))


def numerical(labels: Sequence[str], function: Callable[[Floats], Floats], covariance: Floats) -> Targets:
    """The values of a function that has no graph. The covariance of the coordinates sets the steps."""
    ends = np.full(len(labels), inf)
    return Targets(labels, _Numerical(function, covariance), -ends, ends, curved=False)
