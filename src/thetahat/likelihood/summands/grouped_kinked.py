"""Each group's integral over one effect, for a family with kinks: piece by piece between them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.engine.derivative import slope
from thetahat.engine.graph import ZERO, Expr, lift, symbol
from thetahat.engine.quadrature import gauss_rule
from thetahat.likelihood.geometry import Geometry
from thetahat.likelihood.objective import Starts, Summand
from thetahat.likelihood.summands.grouped import Grouped
from thetahat.likelihood.summands.independent import Independent
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints, Value

MAX_PAIRS = 5_000_000  # the rows times the size of the largest group
_GRID = np.arange(-9.0, 10.0)  # in standard deviations of the effect
_FALL = 30.0  # of the log-integrand, past which it counts for nothing


class GroupedKinked(Grouped):
    def _geometry(self, geometry: Geometry) -> Geometry:
        return super()._geometry(geometry)._replace(multimodal=True, nonsmooth_elsewhere=True)

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        self.__dict__.pop("_without_effects", None)
        if len(self.family.effects) > 1 or self.family.nodes:
            raise ModelError(
                f"{self.family.base.name} has kinks, so it takes one effect for each group, and no nodes=."
            )
        if self._codes is None:  # a loaded model, which has no rows
            return
        order, sizes = np.argsort(self._codes, kind="stable"), np.bincount(self._codes)
        if len(order) * sizes.max() > MAX_PAIRS:
            raise ModelError(
                f"{self.family.base.name} has kinks, so the rows times the size of the largest group must be at most "
                f"{MAX_PAIRS:,}."
            )
        self._rank = (np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes))[np.argsort(order)]
        corners = (self._conditional(lift(each)) for each in self.family.corners(symbol("y"), self.binding.params()))
        self._corners: list[Expr] = [corner for corner in corners if self._shifts[0] in corner.inputs]

    @property
    def work(self) -> float:
        return (2.0 * self.space.size + 1) * (100 * len(self.rows) * (20 + int(self._rank.max())) + 5e5)

    def _kink(self, rows: Rows, corner: Expr, point: Floats) -> Floats:
        """For each row, the shift at which it meets this corner."""
        shifts, straight = np.zeros((1, 1, len(rows))), slope(slope(corner, self._shifts[0]), self._shifts[0]) is ZERO
        for _ in range(1 if straight else 50):
            found = self._rows_at(rows, corner, point, shifts)[:, 0]
            step = np.nan_to_num(-found[0] / self._by_channel(found[1:])[0])
            shifts += step if straight else np.clip(step, -2, 2)
            if abs(step).max() < 1e-10:
                break
        return shifts[0, 0]

    def _heights(self, rows: Rows, point: Floats, loadings: Floats, places: Floats) -> Floats:
        """The log-integrand at each group's own places."""
        lines = (places.T[part][:, self._codes] * loadings for part in self._parts(places.shape[1]))
        sums = np.hstack(
            [self._totals(self._rows_at(rows, self._row, point, own[None], "values")[0].T) for own in lines]
        )
        return np.nan_to_num(sums, nan=-np.inf, neginf=-np.inf) - 0.5 * places**2

    def _nodes(self, rows: Rows, point: Floats, loadings: Floats) -> tuple[Floats, Floats, Floats]:
        """Each group's log-likelihood, its nodes, and their shares of it."""
        groups = self._members.shape[0]
        kinks = np.zeros((groups, len(self._corners), self._rank.max() + 1))
        for index, corner in enumerate(self._corners):
            kinks[self._codes, index, self._rank] = np.nan_to_num(self._kink(rows, corner, point) / loadings)
        centres = np.zeros((groups, 1))
        for _ in range(20):  # the grid follows an outlying group
            grid = centres + _GRID
            edges = np.sort(np.hstack([grid, np.clip(kinks.reshape(groups, -1), grid[:, :1], grid[:, -1:])]))
            heights = self._heights(rows, point, loadings, edges)
            moves = np.take_along_axis(edges, heights.argmax(1)[:, None], 1) - centres
            if abs(moves).max() < 2:
                break
            centres += np.where(abs(moves) < 2, 0, moves)
        tops = np.where(np.diff(edges) > 0, np.maximum(heights[:, 1:], heights[:, :-1]), -np.inf)
        needed = max((tops > tops.max(1, keepdims=True) - _FALL).sum(1).max(), 1)
        pieces = np.argsort(-tops)[:, :needed]
        low, high, left, right = (np.take_along_axis(own, pieces + k, 1) for own in (edges, heights) for k in (0, 1))
        # Each piece runs from its higher end for as far as matters.
        drops = abs(left - right)
        lengths = np.where(left > right, high - low, low - high) * np.where(
            (drops > _FALL) & (drops < np.inf), _FALL / drops, 1
        )
        nodes, weights = np.array(gauss_rule(16)).T
        places = (np.where(left > right, low, high)[:, :, None] + lengths[:, :, None] * nodes).reshape(groups, -1)
        log_weights = np.log(abs(lengths)[:, :, None] * weights / np.sqrt(2 * np.pi)).reshape(groups, -1)
        values, shares = self._normalised(self._heights(rows, point, loadings, places) + log_weights)
        return values, places, shares

    def _by_group(self, point: Floats, problem: int) -> tuple[Floats, Floats, Floats] | None:
        rows, loadings = self.problem(problem).rows, self._loadings(self._factor(point)[0])[:, 0, 0]
        values, places, shares = self._nodes(rows, point, loadings)
        slopes: Value = 0
        tilted: Value = 0
        for part in self._parts(places.shape[1]):
            own, weights = (each.T[part][:, self._codes] for each in (places, shares))
            found = self._rows_at(rows, self._row, point, (own * loadings)[None])[1:]
            weighted = np.where(weights > 1e-300, found * weights, 0)
            slopes += weighted.sum(1)
            tilted += (self._by_channel(weighted)[0] * own).sum(0)
        return values, slopes, self._z * tilted[:, None, None]

    @np.errstate(all="ignore")
    def effects(self, point: Floats, problem: int = 0) -> tuple[Floats, Floats]:
        """Their means, since a kinked density may have no one likeliest value."""
        factor = self._factor(point)[0]
        _, places, shares = self._nodes(self.problem(problem).rows, point, self._loadings(factor)[:, 0, 0])
        means = (shares * places).sum(1, keepdims=True)
        return means * factor, np.sqrt((shares * (places - means) ** 2).sum(1))[:, None, None] * factor

    # With no spread between groups nothing rounds the kinks off, and the rows are simply independent.

    @cached_property
    def _without_effects(self) -> Independent:
        return Independent(self.binding, self.rows).in_space(self.space)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        if any(self._factor(point)[0].any() for point in points):
            return super().derivatives(points, problems)
        return self._without_effects.derivatives(points, problems)

    def smoothed(self, point: Floats, softness: float) -> Summand | None:
        return None if self._factor(point)[0].any() else self._without_effects.smoothed(point, softness)

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        points, held = super().starts(given, rest)
        own = np.array([axis.name.startswith("sd.") for axis in self.space.axes] + [False] * sum(self.layout.widths))
        if not (rest and own.any()):
            return Starts(points, held)
        return Starts(
            np.concatenate([points, np.where(own, self.space.far[0], points[:1])]),
            np.concatenate([held, held[:1] | own]),
        )
