"""What an interval or a test is about: parameters, functions of them, or a property of the distribution at new rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement
from math import inf
from typing import Any, Protocol

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.engine.graph import Expr
from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.latent import NUDGE, nudged
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.quantity import of_parameters
from thetahat.likelihood.replication import bound_parts
from thetahat.spec.types import Floats, Ints, Value

_STEP, _SECOND_STEP = 1e-3, 3e-2  # of a standard error, for gradients and for Hessians
_CELLS_AT_ONCE = 2**21

Ends = tuple[float, float]


class TargetFunction(Protocol):
    def __call__(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
        """For each point, its target's derivatives in the coordinates. Those beyond `order` may be left as zeros."""


def _zeros(points: Floats) -> Floats:
    return np.broadcast_to(0.0, (*points.shape, points.shape[1]))


@dataclass(frozen=True)
class Targets:
    """Several scalar functions of the coordinates, each with the range that it stays in."""

    labels: Sequence[str]
    function: TargetFunction
    low: Floats
    high: Floats
    are_parameters: bool = False
    whole: bool = False  # whether each is a smooth stand-in, whose ceiling is the target
    by_differences: bool = False  # whether each derivative takes many calls of a function
    by_row: bool = False  # whether each is a prediction for one row
    _known: dict[Any, Any] = field(default_factory=dict, init=False, compare=False)  # as differences are costly

    def __len__(self) -> int:
        return len(self.low)

    def at(self, objective: Objective, point: Floats) -> tuple[Floats, Floats]:
        """Every target's value and gradient at one point."""
        if self.are_parameters:
            values, jacobian = objective.space.parameters(point[None])
            places = [objective.space.names.index(label) for label in self.labels]
            return values[0, places], jacobian[0, places]
        if (key := (objective, point.tobytes())) not in self._known:
            parts = in_parts(np.arange(len(self)), 1 if self.by_differences else len(point))
            found = [self.function(objective, np.tile(point, (len(part), 1)), part, None, 1)[:2] for part in parts]
            self._known[key] = [np.concatenate(each) for each in zip(*found)]
        values, gradients = self._known[key]
        return values.copy(), gradients.copy()

    def latent_loadings(self, fitted: Fitted) -> Floats:
        """How each moves with the latent coefficients, in directions that are independent: targets x directions."""
        if (key := (fitted.objective, fitted.point.tobytes(), "latent")) not in self._known:
            moved = nudged(fitted, self.by_row) if self.by_differences else []
            points, which = np.broadcast_to(fitted.point, (len(self), len(fitted.point))), np.arange(len(self))
            values = [self.function(each, points, which, None, 0)[0] for each in [fitted.objective, *moved] if moved]
            self._known[key] = np.reshape([own - values[0] for own in values[1:]], (len(moved), len(self))).T / NUDGE
        return np.array(self._known[key])

    def of(self, objective: Objective) -> Targets:
        """The same targets of this objective, whichever other one in the same coordinates they are asked about."""
        return replace(self, function=_Of(self.function, objective))

    def combined(self, labels: Sequence[str], matrix: Floats) -> Targets:
        """Linear combinations, such as differences: one for each line of the matrix."""
        ends = np.full(len(labels), inf)
        return Targets(labels, _Combined(self.function, matrix), -ends, ends, by_differences=self.by_differences)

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

    def stretch(self, values: Floats, which: Ints) -> Floats:
        """The slope of `to_line`."""
        return np.where(self.has_ends[which], 1 / (values - self.low[which]) + 1 / (self.high[which] - values), 1)

    def around(self, values: Floats, reach: Floats) -> Floats:
        """The delta method's lower and upper ends, formed on the line so that they stay in range."""
        which = np.arange(len(self))
        places, reach = self.to_line(values, which), reach * self.stretch(values, which)
        return np.array([self.from_line(places + side * reach, which) for side in (-1, 1)])

    def on_line(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
        values, gradients, hessians = self.function(objective, points, which, problems, order)
        if not self.has_ends[which].any():
            return values, gradients, hessians
        with np.errstate(all="ignore"):
            above, below = 1 / (values - self.low[which])[:, None], 1 / (self.high[which] - values)[:, None]
            stretch, up, down = (
                np.where(self.has_ends[which, None], above + below, 1),
                gradients * above,
                gradients * below,
            )
            if order == 2:
                bends = down[:, :, None] * down[:, None, :] - up[:, :, None] * up[:, None, :]
                hessians = hessians * stretch[:, :, None] + bends
            return self.to_line(values, which), gradients * stretch, hessians

    @property
    def has_ends(self) -> np.ndarray:
        return (self.low > -inf) | (self.high < inf)


def variances(gradients: Floats, covariance: Floats) -> Floats:
    """By the delta method, for each line of gradients."""
    return ((gradients @ covariance) * gradients).sum(-1)


def in_parts(which: Ints, size: int) -> list[Ints]:
    """Few enough targets at a time that a matrix in the coordinates for each takes little memory."""
    at_once = max(_CELLS_AT_ONCE // max(size, 1) ** 2, 1)
    return [which[first : first + at_once] for first in range(0, len(which), at_once)]


@dataclass(frozen=True)
class _Of:
    function: TargetFunction
    objective: Objective

    def __call__(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
        return self.function(self.objective, points, which, problems, order)


@dataclass(frozen=True)
class _Combined:
    function: TargetFunction
    matrix: Floats

    def __call__(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
        entries, terms = np.nonzero(self.matrix[which])
        found = self.function(objective, points[entries], terms, None if problems is None else problems[entries], order)
        factors, firsts = self.matrix[which[entries], terms], np.searchsorted(entries, np.arange(len(which)))
        values, gradients, *hessians = (
            np.add.reduceat((part.T * factors).T, firsts) for part in found[: max(order, 1) + 1]
        )
        return values, gradients, hessians[0] if hessians else _zeros(points)


@dataclass(frozen=True)
class _Parameters:
    places: Ints

    def __call__(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
        (values, jacobian), index = (
            objective.space.parameters(points, problems),
            (np.arange(len(points)), self.places[which]),
        )
        if order < 2:
            return values[index], jacobian[index], _zeros(points)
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

    def __call__(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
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

    def __call__(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
        (model,), into = bound_parts(objective), objective.summands[0][1]
        # Each point gets a row of its own, with the scalars of the problem that it belongs to.
        scalars = {name: value[problems] for name, value in model.rows.scalars.items() if np.ndim(value)}
        rows = self.rows.take(which).each_alone().with_scalars(scalars)
        own, asked = model.of(self.graph, rows), (into(points), np.arange(len(points)))
        if order == 2:
            return into.derivatives(own.derivatives(*asked))
        values, gradients = own.gradients(*asked)
        return values[:, 0], into.back(gradients[:, 0]), _zeros(points)


def at_rows(label: str, graph: Value, rows: Rows, ends: Ends = (-inf, inf)) -> Targets:
    """One expression in the model's inputs, at each of these rows."""
    return Targets([label] * len(rows), _AtRows(graph, rows), np.full(len(rows), ends[0]), np.full(len(rows), ends[1]))


@dataclass(frozen=True)
class _Totals:
    graph: Expr
    rows: Callable[[int], Rows]

    def __call__(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
        (model,), into = bound_parts(objective), objective.summands[0][1]
        found = np.empty(len(points)), np.empty(points.shape), np.empty((*points.shape, points.shape[1]))
        for index in np.unique(which).tolist():
            total, own = model.of(self.graph, self.rows(index)), which == index
            asked = into(points[own]), None if problems is None else problems[own]
            for whole, part in zip(found, into.derivatives(total.derivatives(*asked))):
                whole[own] = part
        return found


def totals(labels: Sequence[str], graph: Value, rows: Callable[[int], Rows], ends: Ends = (-inf, inf)) -> Targets:
    """One expression in the model's inputs, summed over the rows that `rows` gives for each target's position."""
    return Targets(labels, _Totals(graph, rows), *np.repeat([ends], len(labels), 0).T.astype(float))


# Given the model, a point in its own coordinates and the positions of some targets, their values.
Numbers = Callable[[Bound, Floats, Ints], Floats]


@dataclass(frozen=True)
class _Numerical:
    function: Numbers
    errors: Floats

    def __call__(
        self, objective: Objective, points: Floats, which: Ints, problems: Ints | None, order: int = 2
    ) -> Derivatives:
        (model,), into = bound_parts(objective), objective.summands[0][1]
        values, gradients, hessians = np.empty(len(points)), np.zeros(points.shape), _zeros(points)
        errors = np.where(self.errors > 0, self.errors, objective.space.linked)  # a pinned coordinate may be let go
        hessians = hessians.copy() if order == 2 else hessians
        alike = (points == points[:1]).all()
        distinct, index = (
            (points[:1], np.zeros(len(points), int)) if alike else np.unique(points, axis=0, return_inverse=True)
        )
        for place, point in enumerate(distinct):
            own, moves = np.flatnonzero(index.ravel() == place), np.diag(errors)

            def at(move: Value, point: Floats = point, own: Ints = own) -> Floats:
                return self.function(model, into(point + move), which[own])

            values[own] = at(0)
            for k in np.flatnonzero((errors > 0) & ~objective.space.at_ends(point)) if order else ():
                gradients[own, k] = (at(_STEP * moves[k]) - at(-_STEP * moves[k])) / (2 * _STEP * errors[k])
            used = np.flatnonzero(gradients[own].any(0) & (order == 2))
            single = {k: at(_SECOND_STEP * moves[k]) for k in used}
            for j, k in combinations_with_replacement(used, 2):
                change = at(_SECOND_STEP * (moves[j] + moves[k])) - single[j] - single[k] + values[own]
                hessians[own, j, k] = hessians[own, k, j] = change / (_SECOND_STEP**2 * errors[j] * errors[k])
        return values, gradients, hessians


def numerical(labels: Sequence[str], function: Numbers, covariance: Floats, ends: Ends = (-inf, inf)) -> Targets:
    """The values of a function that has no graph. The covariance of the coordinates sets the steps."""
    low, high = np.repeat([ends], len(labels), 0).T.astype(float)
    return Targets(labels, _Numerical(function, np.sqrt(covariance.diagonal())), low, high, by_differences=True)


def reported(fitted: Fitted, targets: Targets) -> tuple[Floats, Floats]:
    """As `estimates`, with the smooth stand-in for a whole number taken back to it."""
    values, errors = estimates(fitted, targets)
    return np.ceil(values - 1e-9) + 0.0 if targets.whole else values, errors


def estimates(fitted: Fitted, targets: Targets) -> tuple[Floats, Floats]:
    """Each target's value and standard error."""
    if targets.are_parameters:
        places = [fitted.names.index(label) for label in targets.labels]
        return fitted.values[places], fitted.errors[places]
    values, gradients = targets.at(fitted.objective, fitted.point)
    gradients = np.where(fitted.maximum.pinned, 0, gradients)
    with np.errstate(all="ignore"):
        latent = (targets.latent_loadings(fitted) ** 2).sum(1)
        errors = np.sqrt(variances(gradients, fitted.coordinate_covariance) + latent)
        if fitted.maximum.ends:
            return np.where(abs(values) > fitted.objective.geometry.huge, values * np.inf, values), np.where(
                errors > 0, errors, np.nan
            )
    return values, errors
