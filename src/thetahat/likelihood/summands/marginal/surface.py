"""The marginal log-likelihood of one data set as a function of the coordinates: value, gradient and curvature."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.engine.special import LOG_SQRT_2PI
from thetahat.likelihood.summands.marginal.covariances import Block
from thetahat.likelihood.summands.marginal.laplace import Integral, Mode, Scales, Slopes
from thetahat.model.arguments import Arguments
from thetahat.model.space import ParameterSpace
from thetahat.spec.inputs import PREDICTOR, SCALAR
from thetahat.spec.types import Floats, Value

_STEP = 1e-6  # for differences of the gradient, in what moves one row's log-likelihood by about 1/2
_THIN = 2e-3  # a scaled curvature below this is checked by a difference to the other side
_INERT = 1e-13  # the curvature given to a coordinate at its end, so that a peak in the others is seen to be one
_LONGEST_FALL = 3.0  # of the logarithm of a standard deviation, in one step


class Coupling(NamedTuple):
    """Minus the second derivatives of the log-integrand: in the coordinates; and R, in those and u, with R H^-1."""

    direct: Floats
    crossed: Floats
    solved: Floats


class Surface:
    """With a `joint` integral, over some fixed coefficients b too, it is the restricted likelihood.

    That is f(b, u(b)) - log|H| / 2, where H is that of u and b together at their joint mode. Its maximum over b is
    Laplace's approximation to the integral over b, which for a linear model is exact (Harville, 1974).
    """

    _last: tuple[bytes, float, Floats] = b"none", 0.0, np.zeros(0)  # a point, its value and its gradient
    _informed: tuple[bytes, Floats] = b"none", np.zeros(0)

    def __init__(
        self,
        integral: Integral,
        joint: Integral | None,
        arguments: Arguments,
        space: ParameterSpace,
        known: Mapping[str, Value],
    ) -> None:
        self.integral, self.joint, self.space, self._known = integral, joint, space, known
        self.design, self.conditional, latent = integral.design, integral.conditional, arguments.latent
        self.blocks = {term: own for term in latent.random if (own := Block.of(term, space))}
        self._latent, self._direct, self._in_entries = latent, False, np.zeros(0)
        self._set_entries()
        used = frozenset().union(*(space.graph(entry).inputs for entry in self._entries))
        self.of_scales = np.array([f"u{index}" in used for index in range(space.size)], bool)
        sds = {name for name, domain in latent.scalars().items() if domain.low == 0}
        self.of_sds = np.array(
            [axis.name in sds for axis in space.axes] + [False] * (space.size - len(space.axes)), bool
        )
        shifted = {PREDICTOR + name for channel in latent.channels for name in channel}
        moved = [
            graph
            for name, graph in arguments.graphs.items()
            if graph.inputs & shifted or name in arguments.family.traits.intercepts
        ]
        self._of_means = self.conditional.layout.coordinates_of(
            frozenset().union(*(space.graph(graph).inputs for graph in moved))
        )
        self._constant, self._weight = 0.0, float(self.conditional.rows.weight[0])
        for name in joint.design.fixed if joint else ():  # the flat prior is on the coefficients as they are reported
            change = arguments.predictors[PREDICTOR + name].basis.to_coefficients
            self._constant += np.linalg.slogdet(change)[1] + len(change) * LOG_SQRT_2PI

    def _set_entries(self) -> None:
        """The graph of every entry of each grouping's L, by rows, and then of each curve's standard deviation."""
        self._entries: list[Value] = []
        for groups in self.design.groups:
            before = 0
            for term in self._latent.terms_of(groups.name):
                lines = self.blocks[term].factor(self._direct) if term in self.blocks else term.factor()
                self._entries += [
                    own for line in lines for own in [*[0] * before, *line, *[0] * groups.size][: groups.size]
                ]
                before += len(lines)
        self._entries += [symbol(SCALAR + curve.sd) for curve in self.design.curves]

    def in_entries(self) -> Surface:
        """The same function, with the entries of L for the coordinates of each of the `blocks`."""
        if not self.blocks:
            return self
        other, own = copy.copy(self), np.zeros(self.space.size, bool)
        own[np.concatenate([block.coordinates for block in self.blocks.values()])] = True
        other.space, other._direct, other.of_sds = copy.copy(self.space), True, self.of_sds & ~own
        other.space.linked, other.space.far = (
            self.space.linked & ~own,
            np.where(own, [[-np.inf], [np.inf]], self.space.far),
        )
        other.integral, other.joint = copy.copy(self.integral), copy.copy(self.joint)
        other._last, other._informed = Surface._last, Surface._informed
        other._set_entries()
        return other

    def _bend(self, scales: Scales, jacobian: Floats) -> Floats:
        """The curvature that comes of L L' being quadratic: 2 tr(dL' G dL), with G the slope in the covariance."""
        total, first = np.zeros((self.space.size, self.space.size)), 0
        for factor in scales.factors:
            own = slice(first, first := first + factor.size)
            moves = jacobian[own].T.reshape(-1, *factor.shape) * ~self.space.linked[:, None, None]
            if moves.any() and np.linalg.slogdet(factor)[0]:
                moves, pull = np.linalg.solve(factor, moves), factor.T @ self._in_entries[own].reshape(factor.shape)
                sizes, ways = np.linalg.eigh(0.5 * (pull + pull.T))
                roots = (np.sqrt(abs(sizes))[:, None] * ways.T @ moves).reshape(len(moves), -1)
                total += roots @ roots.T
        return total

    def scales(self, point: Floats) -> tuple[Scales, Floats]:
        """And the slopes of all their entries in the coordinates."""
        (values,), (slopes,) = self.space.functions(self._entries, point[None], self._known)
        factors, first = [], 0
        for groups in self.design.groups:
            factors.append(values[first : (first := first + groups.size**2)].reshape(groups.size, -1))
        return Scales(factors, values[first:]), np.where(np.isfinite(slopes), slopes, 0)

    def mode(self, point: Floats) -> Mode:
        return self.integral.required_mode(point, self.scales(point)[0])

    def _gradient(self, integral: Integral, found: Slopes) -> Floats:
        """The slopes in the coordinates at fixed scales, and then those in the entries of the scales."""
        values = integral.design.values
        in_factors = [
            np.einsum("cna,cni->ai", values[..., groups.slots], found.in_loadings[..., groups.slots]).ravel()
            for groups in self.design.groups
        ]
        return np.concatenate([self.conditional.total(found.in_variables), *in_factors, found.in_sds])

    @np.errstate(all="ignore")
    def slopes(self, point: Floats) -> tuple[float, Floats]:
        if point.tobytes() == self._last[0]:
            return self._last[1], self._last[2].copy()
        (scales, jacobian), integral, joint = self.scales(point), self.integral, self.joint
        value, gradient = -np.inf, np.zeros(len(point))
        if not all(np.isfinite(each).all() for each in (point, *scales.factors, scales.sds)):
            return value, gradient
        if joint is None and (found := integral.slopes(point, scales)):
            value, gradient = found.value, self._gradient(integral, found)
        elif joint and (mode := integral.mode(point, scales)) and (both := joint.mode(point, scales)):
            height, rest = integral.of_height(mode), joint.of_determinant(both)
            value = height.value + rest.value + self._constant
            gradient = self._gradient(integral, height) + self._gradient(joint, rest)
        if len(gradient) > len(point):
            self._in_entries = gradient[len(point) :]
            gradient = gradient[: len(point)] + self._in_entries @ jacobian
        self._last = point.tobytes(), value, gradient
        return value, gradient.copy()

    @np.errstate(all="ignore")
    def unit_scores(self, point: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood and score of each independent group; if there are none, of the whole."""
        (scales, jacobian), design, conditional = self.scales(point), self.design, self.conditional
        if self.joint or not design.units:
            value, gradient = self.slopes(point)
            return np.array([value]), gradient[None]
        scores = np.zeros((len(design.units.seen), len(point)))
        if not (found := self.integral.slopes(point, scales)):
            return np.full(len(scores), -np.inf), scores
        for variable, slopes in enumerate(found.in_variables):
            block, columns = conditional.design(variable)
            scores[:, block] = design.totals((columns * slopes).T)
        in_factors = [
            design.totals(np.einsum("cna,cni->nai", design.values[..., each.slots], found.in_loadings[..., each.slots]))
            for each in design.groups
        ]
        scores += np.hstack([each.reshape(len(scores), -1) for each in in_factors]) @ jacobian
        return self.integral.unit_values(self.mode(point)) if found.by_unit is None else found.by_unit, scores

    def _working(self, mode: Mode, jacobian: Floats) -> Floats:
        """For each coordinate of the scales, dV times the rows' slopes, with V the covariance of the shifts."""
        design, pulls, first = self.design, np.zeros(self.design.plan.size), 0
        moves = np.zeros((jacobian.shape[1], design.plan.size))
        for values, own in zip(design.values, mode.first) if design.groups else ():
            design.plan.rows.add_transposed(values, own, pulls)
        for groups, factor in zip(design.groups, mode.loadings.scales.factors):
            change = jacobian[first : (first := first + factor.size)].T.reshape(-1, *factor.shape) @ factor.T
            moved = (change + change.mT) @ pulls[groups.span].reshape(groups.size, -1)
            moves[:, groups.span] = moved.reshape(len(moves), moved.shape[1] * moved.shape[2])
        for curve, change in zip(design.curves, jacobian[first:]):
            moves[:, design.plain :][:, curve.splines] = np.outer(
                2 * change, curve.basis @ mode.u[design.plain :][curve.span]
            )
        return np.array([design.plan.rows.times(values, moves) for values in design.values])

    def coupling(self, mode: Mode, jacobian: Floats | None = None) -> Coupling:
        """With the scales' `jacobian`, each of their coordinates counts as the coefficient of a working column."""
        conditional, size, count = self.conditional, self.space.size, len(self.conditional.variables)
        second = conditional.run(conditional.graphs.information, mode.place, mode.shifts).reshape(count, count, -1)
        designs = [conditional.design(variable) for variable in range(count)]
        direct, by_row = np.zeros((size, size)), np.zeros((len(mode.first), size, len(mode.values)))
        for (block, columns), line in zip(designs, second):
            by_row[:, block] = conditional.by_channel(line)[:, None] * columns
            for (other, more), weights in zip(designs, line):
                direct[block, other] = (columns * weights) @ more.T
        if jacobian is not None and self.of_scales.any():
            working = self._working(mode, jacobian[:, self.of_scales])
            by_row[:, self.of_scales] = np.einsum("cen,ejn->cjn", mode.weights, working)
            direct[self.of_scales] = (working @ by_row.mT).sum(0)
            direct[:, self.of_scales] = direct[self.of_scales].T
        crossed = mode.loadings.cross(by_row)
        return Coupling(direct, crossed, mode.factor.solve(crossed))

    def information(self, point: Floats) -> Floats:
        if point.tobytes() != self._informed[0]:
            self._informed = point.tobytes(), self._information(point)
        return self._informed[1]

    @np.errstate(all="ignore")
    def _information(self, point: Floats) -> Floats:
        """Nearly minus the Hessian: for a linear model, the average information (Gilmour and others, 1995).

        For coefficients it is the curvature of the log-integrand at its best u. For spreads it is half of that.
        """
        scales, jacobian = self.scales(point)
        if not self.integral.smooth:
            scores = self.unit_scores(point)[1]
            return scores.T @ scores
        if not (mode := self.integral.mode(point, scales)):
            return np.eye(len(point))
        (direct, crossed, solved), spreads, scaling = self.coupling(mode, jacobian), ~self._of_means, self.of_scales
        shares = np.where(np.outer(spreads, spreads), 0.5, 1.0)
        information = np.where(scaling | scaling[:, None], 0.5, 1) * direct - shares * (crossed @ solved.T)
        information[np.outer(scaling, ~spreads) | np.outer(~spreads, scaling)] = 0
        return information + self._bend(scales, jacobian) if self._direct else information

    @np.errstate(all="ignore")
    def for_steps(self, information: Floats, gradient: Floats) -> Floats:
        """Changed for a standard deviation's logarithm: a rise is Newton's in the variance, a fall in its inverse."""
        own, linked = information.diagonal(), self.space.linked
        steps = np.maximum(0.5 * np.sign(gradient) * np.log1p(2 * abs(gradient / own)), -_LONGEST_FALL)
        wanted = np.where(self.of_sds & linked & (abs(steps) > 1e-9), gradient / steps, own)
        wanted += abs(gradient) * (self.of_scales & ~self.of_sds & linked)
        shrink = np.where((wanted > 0) & (wanted < own), np.sqrt(wanted / own), 1)
        return information * shrink * shrink[:, None] + np.diag(np.fmax(wanted - own, 0))

    @np.errstate(all="ignore")
    def hessian(self, point: Floats) -> Floats:
        """From differences of the gradient. For the coefficients of a linear model it is known."""
        (value, gradient), space, conditional = self.slopes(point), self.space, self.conditional
        if not value > -np.inf:
            return np.zeros((len(point), len(point)))
        information = self.information(point)
        units = np.sqrt(self._weight / abs(information.diagonal()))
        units = np.where(space.linked, np.fmin(units, 1), np.where(np.isfinite(units), units, 1e-3 + abs(point)))
        # Far from the origin, the predictors are rounded, and the step must be long enough to be felt.
        steps = units * max(_STEP, np.sqrt(1e-16 * abs(point / units)[~space.linked].max(initial=0)))
        steps = (point + steps) - point
        known = self._of_means & ~self.conditional.layout.coordinates_of(conditional.in_weights) & ~self.of_scales
        known &= conditional.quadratic and type(self.integral) is Integral
        moved, centre, last = np.flatnonzero(~known & ~space.at_ends(point)), self.integral.last, self._last

        def differences(side: int) -> Floats:
            found = np.where(np.outer(known, known), -information, 0)
            for index in moved:
                other = self.slopes(point + side * steps * (np.arange(len(point)) == index))
                found[index] = side * (other[1] - gradient) / steps[index] if other[0] > -np.inf else np.nan
                self.integral.last = centre
            found[known] = np.where(known, found[known], found[:, known].T)
            return 0.5 * (found + found.T)

        hessian = differences(1)
        felt = np.flatnonzero(abs(hessian.diagonal()) > 1e-4 * space.linked)
        sizes = np.sqrt(abs(hessian.diagonal()[felt]))
        if not np.isfinite(hessian).all():
            hessian = differences(-1)
        elif len(felt) and abs(np.linalg.eigvalsh(hessian[np.ix_(felt, felt)] / sizes / sizes[:, None])).min() < _THIN:
            hessian = 0.5 * (hessian + np.where(np.isfinite(other := differences(-1)), other, hessian))
        self._last = last
        return hessian - np.diag(_INERT * space.at_ends(point))
