"""What the log-likelihoods of dependent rows share: an exact gradient, and curvature from differences of it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.likelihood.geometry import Geometry
from thetahat.likelihood.objective import Starts, problem_of_each
from thetahat.likelihood.summands.parameterised import Parameterised
from thetahat.likelihood.summands.starting import sides
from thetahat.model.space import ParameterSpace
from thetahat.spec.errors import CannotSimulateError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats, Ints

_STEP = 2e-5  # of a coordinate's natural unit; near the cube root of the precision
_MANY_ROWS = 30_000


class Dependent(Parameterised):
    _approximate = False
    _units: Floats | None = None

    def _geometry(self, geometry: Geometry) -> Geometry:
        family = self.binding.family
        jumps = geometry.nonsmooth_at_data and bool(self.graphs.jumps) and family is family.innermost
        return geometry._replace(nonsmooth_at_data=jumps, nonsmooth_elsewhere=False, constrained=False)

    @abstractmethod
    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        """Values and gradients; and with `products`, a cheap estimate of the information that is never negative."""

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        problems = problem_of_each(points, problems)
        if self._approximate:
            values, gradients, information = self.slopes(points, problems, True)
            return values, gradients, -information
        units = np.broadcast_to(self._units_near(points, problems), points.shape)
        values, gradients, hessians = self._by_differences(points, problems, units)
        # A coordinate can be far sharper here than where its unit was found, as a GARCH beta is near 1.
        with np.errstate(all="ignore"):
            local = np.sqrt(self.weight[problems, None] / abs(hessians.diagonal(0, 1, 2)))
        sharp = (local < 0.01 * units) & (local > 0)
        if (again := sharp.any(1)).any():
            shorter = np.where(sharp, local, units)[again]
            hessians[again] = self._by_differences(points[again], problems[again], shorter)[2]
        return values, gradients, hessians

    def _by_differences(self, points: Floats, problems: Ints, units: Floats) -> Derivatives:
        count, size = points.shape
        # Over many rows rounding averages out, so a shorter step to one side is as exact, at half the cost.
        one_sided = len(self.rows) > _MANY_ROWS * len(self.weight) or self.geometry.nonsmooth_at_data
        steps = np.maximum(_STEP * (0.01 if one_sided else 1) * units, 2e-15 * abs(points))
        if self.geometry.nonsmooth_at_data:  # a step inwards would drop the row that an end lies on
            steps = np.where(sides(self.space, self.graphs.jumps) < 0, -steps, steps)
        shifts = np.concatenate(
            [np.zeros((count, 1, size)), *(side * steps[:, None] * np.eye(size) for side in (1, -1))], axis=1
        )
        trials = points[:, None] + shifts
        # A coordinate at the end of its domain is never moved, and needs no curvature.
        needed = np.hstack([np.ones((count, 1), bool), *[~self.space.at_ends(points)] * 2])
        values, gradients, run = np.zeros(needed.shape), np.zeros(trials.shape), needed.copy()
        run[:, size + 1 :] &= not one_sided
        values[run], gradients[run], _ = self.slopes(trials[run], np.repeat(problems, run.sum(1)))
        if one_sided:
            trials[:, size + 1 :] = points[:, None]
            gradients[:, size + 1 :] = np.where(needed[:, size + 1 :, None], gradients[:, :1], 0)
        with np.errstate(all="ignore"):
            spans = (trials[:, 1 : size + 1] - trials[:, size + 1 :]).diagonal(0, 1, 2)
            change = (gradients[:, 1 : size + 1] - gradients[:, size + 1 :]) / spans[:, :, None]
        return values[:, 0], gradients[:, 0], 0.5 * (change + change.mT)

    def _units_near(self, points: Floats, problems: Ints) -> Floats:
        """How far each coordinate moves for one row's worth of information, as found at the first usable point."""
        if self._units is None:
            with np.errstate(all="ignore"):
                units = np.sqrt(self.weight[problems[0]] / self.slopes(points[:1], problems[:1], True)[2][0].diagonal())
            if not np.all(np.isfinite(units) | self.space.linked):
                return np.where(self.space.linked, 1, 0.1 * abs(points) + 1e-3)
            self._units = np.where(self.space.linked, 1, units)
        return np.maximum(self._units, 1e-10 * abs(points))

    def values(self, points: Floats) -> Floats:
        return self.slopes(points, np.zeros(len(points), int))[0]

    def gradients(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        return self.slopes(points, problem_of_each(points, problems))[:2]

    def in_space(self, space: ParameterSpace) -> Self:
        other = super().in_space(space)
        other._units = None
        return other

    def far_from_peak(self) -> Self:
        other = self._variant(self.rows)
        other._approximate = True
        return other

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        if len(self.weight) == 1:
            return super().starts(given, rest)
        return Starts.of_batch([self.problem(k).starts(given, rest) for k in range(len(self.weight))])

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Self:
        if CENSORING in self.rows.columns:
            raise CannotSimulateError(f"How new data would be censored is not known for {self.binding.family.name}.")
        return super().simulated(point, rng, times)

    def on(self, rows: Rows) -> Self:
        other = self._variant(rows)
        other._approximate = False
        return other
