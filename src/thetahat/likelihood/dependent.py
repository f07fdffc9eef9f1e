"""What the log-likelihoods of dependent rows share: an exact gradient, and curvature from differences of it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.families.family import Family
from thetahat.likelihood.charted import Charted
from thetahat.likelihood.objective import Objective, Starts
from thetahat.likelihood.simulation import copies, vector_columns, with_response
from thetahat.model.rows import Rows
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Flags, Floats, Ints, Value

_STEP = 2e-5  # of a coordinate's natural unit; near the cube root of the precision
_MANY_ROWS = 30_000


class Dependent(Charted):
    _approximate = False
    _units: Floats | None = None

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        family = self.binding.family
        self.dependence, self.many_limits = family.dependence, self.many_limits or family.many_limits
        self.has_corners = self.has_walls = False
        self.has_kinks = self.has_kinks and bool(self.graphs.jumps) and family is family.innermost

    @abstractmethod
    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        """Values and gradients; and with `products`, a cheap estimate of the information that is never negative."""

    @abstractmethod
    def drawn(self, point: Floats, rng: np.random.Generator, times: int) -> Floats:
        """New responses for the same rows: data sets x rows."""

    @abstractmethod
    def predicted(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        """The distribution of each row, old or new, given what the fit has seen; and which new rows are complete."""

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        problems = np.zeros(len(points), int) if problems is None else problems
        if self._approximate:
            values, gradients, information = self.slopes(points, problems, True)
            return values, gradients, -information
        units = np.broadcast_to(self._units_near(points, problems), points.shape)
        values, gradients, hessians = self._by_differences(points, problems, units)
        # A coordinate can be far sharper here than where its unit was found, as a GARCH beta is near 1.
        with np.errstate(all="ignore"):
            own = np.sqrt(self.weight[problems, None] / abs(hessians.diagonal(0, 1, 2)))
        sharp = (own < 0.01 * units) & (own > 0)
        if (again := sharp.any(1)).any():
            shorter = np.where(sharp, own, units)[again]
            hessians[again] = self._by_differences(points[again], problems[again], shorter)[2]
        return values, gradients, hessians

    def _by_differences(self, points: Floats, problems: Ints, units: Floats) -> Derivatives:
        count, size = points.shape
        # Over many rows rounding averages out, so a shorter step to one side is as exact, at half the cost.
        one_sided = len(self.rows) > _MANY_ROWS * self.count or self.has_kinks
        steps = np.maximum(_STEP * (0.01 if one_sided else 1) * units, 2e-15 * abs(points))
        if self.has_kinks:  # a step inwards would drop the row that an end lies on
            steps = np.where(self.chart.sides(self.graphs.jumps) < 0, -steps, steps)
        shifts = np.concatenate(
            [np.zeros((count, 1, size)), *(side * steps[:, None] * np.eye(size) for side in (1, -1))], axis=1
        )
        trials = points[:, None] + shifts
        # A coordinate at the end of its domain is never moved, and needs no curvature.
        needed = np.hstack([np.ones((count, 1), bool), *[(points > self.far[0]) & (points < self.far[1])] * 2])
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
            if not np.all(np.isfinite(units) | self.linked):
                return np.where(self.linked, 1, 0.1 * abs(points) + 1e-3)
            self._units = np.where(self.linked, 1, units)
        return np.maximum(self._units, 1e-10 * abs(points))

    def values(self, points: Floats) -> Floats:
        return self.slopes(points, np.zeros(len(points), int))[0]

    def far_from_peak(self) -> Self:
        other = self._variant(self.rows)
        other._approximate = True
        return other

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        if self.count == 1:
            return super().starts(given, rest)
        return Starts(
            *(
                np.concatenate(parts, axis=1)
                for parts in zip(*(self.problem(k).starts(given, rest) for k in range(self.count)))
            )
        )

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Self:
        if "kind" in self.rows.columns:
            raise ModelError(f"How new data would be censored is not known for {self.binding.family.name}.")
        drawn = self.drawn(point, rng, times)
        columns = {"y": drawn.ravel()} if drawn.ndim == 2 else vector_columns(drawn.reshape(-1, drawn.shape[2]))
        return self.on(copies(self.rows, False, times).with_columns(columns))

    def with_response_of(self, other: Objective) -> Self:
        return self.on(with_response(self.rows, other))

    def on(self, rows: Rows) -> Self:
        other = self._variant(rows)
        other._approximate = False
        return other
