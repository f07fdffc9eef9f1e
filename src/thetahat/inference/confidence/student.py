"""Intervals from a covariance and Student's distribution: for linear normal models, and for robust fits."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from thetahat.inference.targets import Targets
from thetahat.likelihood.objective import Objective
from thetahat.spec.types import Flags, Floats, Ints

_SETTLED = 1e-6  # of a standard error
_DIRECTIONS = 20_000  # which give a simultaneous critical value to about 0.002


def critical(tail: float | Floats, freedom: Floats) -> Floats:
    """Student's upper quantile."""
    if np.isinf(freedom).all() and np.ndim(tail) == 0:
        return np.full(len(freedom), -NormalDist().inv_cdf(float(tail)))
    from scipy import special

    return -special.stdtrit(freedom, tail)


def two_sided(statistics: Floats, freedom: Floats) -> Floats:
    from scipy import special

    return 2 * special.stdtr(freedom, -abs(statistics))


def root_of(covariance: Floats) -> Floats:
    """R with R R' = the covariance, and a column for each direction in which that is not zero."""
    sizes = np.sqrt(np.nan_to_num(covariance.diagonal(), posinf=0).clip(0))
    units = np.where(sizes > 0, sizes, np.inf)
    values, vectors = np.linalg.eigh(np.nan_to_num(covariance / units / units[:, None]))
    return (sizes[:, None] * vectors * np.sqrt(values.clip(0)))[:, values > 1e-15]


class Student(NamedTuple):
    """Estimates of the coordinates, their covariance, and the degrees of freedom for each line of gradients.

    An interval is the range of its target over the ellipsoid (x - point)' covariance^-1 (x - point) <= t^2. For a
    linear target that is the estimate +- t standard errors, and it follows any monotone function of one.
    """

    objective: Objective
    point: Floats
    covariance: Floats
    freedom: Callable[[Floats], Floats]
    method: str
    moving: Flags  # the coordinates that a target may depend on

    def _slopes(self, targets: Targets, points: Floats, which: Ints) -> tuple[Floats, Floats, Floats]:
        """The values, standard errors, and the move that raises each value most within the unit ellipsoid."""
        values, gradients, _ = targets.function(self.objective, points, which, None, 1)
        gradients = np.where(self.covariance.diagonal() != 0, gradients, 0)
        moves = gradients @ self.covariance
        errors = np.sqrt((moves * gradients).sum(1))
        return values, errors, np.nan_to_num(moves / errors[:, None], posinf=0, neginf=0)

    def _keep_direction(self, targets: Targets, which: Ints, moves: Floats, size: float) -> Flags:
        """Whether each target has the same move at two opposite points of the ellipsoid, which lie on no axis."""
        root, sds = root_of(self.covariance), np.sqrt(self.covariance.diagonal())
        way = np.cos(np.arange(root.shape[1]))
        ends = (self.point + side * size * root @ way / np.linalg.norm(way) for side in (1, -1))
        there = np.array([self._slopes(targets, np.tile(end, (len(which), 1)), which)[2] for end in ends])
        same: Flags = (abs(there - moves) <= np.sqrt(_SETTLED) * sds).all(0).all(1)
        return same

    def ends(self, targets: Targets, which: Ints, sizes: Floats) -> Floats:
        """Lower and upper ends (2 x targets) at these critical values, by the method of Frank and Wolfe."""
        both, sizes = np.tile(which, 2), np.outer([-1, 1], sizes).ravel()
        points, active, strides = np.tile(self.point, (len(both), 1)), np.arange(len(both)), np.ones(len(both))
        best, errors, moves = self._slopes(targets, points, both)
        if targets.by_differences:  # a gradient at each end is costly, and needless where it keeps its direction
            straight = self._keep_direction(targets, both, moves, abs(sizes).max(initial=0))
            own, active = np.flatnonzero(straight), np.flatnonzero(~straight)
            if len(own):
                far = self.point + sizes[own, None] * moves[own]
                best[own] = targets.function(self.objective, far, both[own], None, 0)[0]
        for _ in range(40):
            steps = self.point + sizes[active, None] * moves[active] - points[active]
            going = (abs(steps) > _SETTLED * np.sqrt(self.covariance.diagonal())).any(1) & (strides[active] > 1e-3)
            if not len(active := active[going]):
                break
            trials = points[active] + strides[active, None] * steps[going]
            values, _, onward = self._slopes(targets, trials, both[active])
            gains = (values - best[active]) * np.sign(sizes[active])
            kept = active[gains > 0]
            best[kept], points[kept], moves[kept] = values[gains > 0], trials[gains > 0], onward[gains > 0]
            strides[active] *= np.where(gains > 0, 1, 0.4)
            active = active[~(abs(gains) < _SETTLED * errors[active])]
        return np.where(errors >= 0, best, np.nan).reshape(2, -1)

    def statistics(self, targets: Targets, which: Ints) -> Floats:
        """For each target, the radius of the least ellipsoid on which it is zero."""
        points, sizes = np.tile(self.point, (len(which), 1)), np.zeros(len(which))
        values, errors, moves = self._slopes(targets, points, which)
        first = values / errors
        for _ in range(12):
            steps = values / errors
            if not (abs(steps) > 1e-4).any():
                break
            sizes += steps
            values, errors, moves = self._slopes(targets, self.point - sizes[:, None] * moves, which)
        return np.where(abs(values / errors) < 1e-2, sizes, first)


def largest_of(loadings: Floats, freedom: float) -> Callable[[Floats], Floats]:
    """P(max |T| > c), for the t statistics of targets with these loadings on independent errors.

    With T = L u R, for a uniform direction u in k dimensions and R^2 / k ~ F(k, freedom), only u is simulated
    (the spherical-radial method).
    """
    from scipy import special

    left, sizes, _ = np.linalg.svd(loadings / (np.linalg.norm(loadings, axis=1)[:, None] + 1e-300), full_matrices=False)
    loadings = (left * sizes)[:, sizes > 1e-6 * sizes[0]]
    rank, directions = loadings.shape[1], np.random.default_rng(0).normal(size=(_DIRECTIONS, loadings.shape[1]))
    directions /= np.linalg.norm(directions, axis=1)[:, None]
    largest = np.concatenate(
        [abs(part @ loadings.T).max(1) for part in np.array_split(directions, 1 + len(left) // 50)]
    )
    largest = np.sort(largest).reshape(200, -1).mean(1)

    def exceeded(sizes: Floats) -> Floats:
        squares = (np.asarray(sizes)[..., None] / largest) ** 2
        return (special.chdtrc(rank, squares) if freedom > 1e7 else special.fdtrc(rank, freedom, squares / rank)).mean(
            -1
        )

    return exceeded
