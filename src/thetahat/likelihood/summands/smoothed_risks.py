"""A partial likelihood with smooths, whose coefficients are integrated out by Laplace's approximation.

With the splines' coefficients c = A u, u standard normal and J the partial likelihood's information, the value is
l - u'u / 2 - log|I + A'J A| / 2 at the mode in u (Ripatti and Palmgren, 2000). The risk sets tie all the rows together,
so J is dense, and the row-by-row sums of `marginal` do not apply.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.engine.graph import symbol
from thetahat.families.family import Family
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Starts
from thetahat.likelihood.summands.dependent import Dependent
from thetahat.likelihood.summands.marginal import bases, implied
from thetahat.likelihood.summands.marginal.design import LatentDesign, splines_of
from thetahat.likelihood.summands.partial import Contrasted
from thetahat.model.binding import Binding
from thetahat.model.posterior import Posterior
from thetahat.model.space import Declared
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import SCALAR
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.terms.latent import MOST_SPLINES

_SETTLED = 1e-14  # a Newton decrement after which one more step leaves only rounding
_MOST_STEPS = 100


class _Mode(NamedTuple):
    value: float
    gradient: Floats
    information: Floats  # an estimate that is never negative
    whole: Floats  # the fixed coefficients, and then the splines'
    moves: Floats  # the slopes of those in the coordinates, as the mode follows them
    root: Floats  # a factor of the splines' covariance at known coordinates
    covariance: Floats  # of the whole, at known standard deviations
    freedom: Floats  # what each latent coefficient counts for


class SmoothedRisks(Dependent):
    _nudge: tuple[str, int, float] | None = None

    def __init__(self, plain: Contrasted) -> None:
        self._plain = plain
        super().__init__(plain.binding, plain.rows, plain.space.natural)

    def _declared(self, declared: Declared) -> Declared:
        return declared.with_scalars(self.binding.arguments.latent.scalars())

    def _sampling(self, sampling: Sampling) -> Sampling:
        return sampling._replace(dependence="the smooths, which tie the rows together", uncorrelated_scores=False)

    def _geometry(self, geometry: Geometry) -> Geometry:
        return Geometry(often_on_boundary=True, precision=1e-6)

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        self._problems: dict[int, SmoothedRisks] = {}
        self._last: tuple[bytes, _Mode] | None = None
        for name in ("_design", "_widened"):
            vars(self).pop(name, None)

    @cached_property
    def _design(self) -> LatentDesign:
        return LatentDesign(self.binding.arguments.latent, self.rows, self.binding.integration)

    @cached_property
    def _widened(self) -> Contrasted:
        blank = Posterior({}, tuple(self._design.splines), np.zeros(len(self._design.basis)), np.zeros((0, 0)))
        return self._plain.widened(self.rows, partial(blank.columns, self.binding.arguments.latent))

    def _sds(self, point: Floats) -> tuple[Floats, Floats]:
        """Each curve's, and its slopes in the coordinates."""
        graphs = [symbol(SCALAR + curve.sd) for curve in self._design.curves]
        (values,), (slopes,) = self.space.functions(graphs, point[None], self.rows.scalars)
        return values, np.where(np.isfinite(slopes), slopes, 0)

    def _climb(self, fixed: Floats, loadings: Floats) -> Floats:
        """The mode in u, by Newton's method with step halving. The integrand is concave."""
        u, step, best, own = np.zeros(loadings.shape[1]), np.zeros(loadings.shape[1]), -np.inf, slice(len(fixed), None)
        for _ in range(_MOST_STEPS):
            value, score, hessian = self._widened.derivatives_at(np.append(fixed, loadings @ u))
            if not value - 0.5 * u @ u >= best - 1e-10 * (1 + abs(best)):
                u = u - (step := 0.5 * step)
                continue
            best, slope = float(value - 0.5 * u @ u), score[own] @ loadings - u
            step = np.linalg.solve(np.eye(len(u)) - loadings.T @ hessian[own, own] @ loadings, slope)
            u = u + step
            if step @ slope < _SETTLED:
                return u
        raise np.linalg.LinAlgError

    @np.errstate(all="ignore")
    def _mode(self, point: Floats) -> _Mode:
        if self._last and self._last[0] == point.tobytes():
            return self._last[1]
        design, first, (sds, by_sds) = self._design, len(self.space.axes), self._sds(point)
        members = np.repeat(np.eye(len(sds)), [curve.basis.shape[1] for curve in design.curves], axis=0)
        fixed, loadings = point[first:], design.basis * (members @ sds)
        u, own, size = self._climb(fixed, loadings), slice(len(fixed), None), len(fixed)
        value, score, hessian = self._widened.derivatives_at(whole := np.append(fixed, loadings @ u))
        crossed = -loadings.T @ hessian[own]
        factor = np.linalg.cholesky(np.eye(len(u)) + crossed[:, own] @ loadings)
        inverse = (half := np.linalg.inv(factor)).T @ half
        # How the coefficients move with the coordinates: first at a fixed u, and then as the mode follows.
        rescaled, direct = members @ by_sds, np.zeros((len(whole), len(point)))
        direct[:size, first:], direct[own] = np.eye(size), design.basis * u @ rescaled
        moves, root = direct.copy(), loadings @ half.T
        moves[own] += loadings @ inverse @ ((score[own] @ design.basis)[:, None] * rescaled - crossed @ direct)
        gradient = score @ direct - np.sum(inverse @ crossed[:, own] * design.basis.T, axis=1) @ rescaled
        gradient -= 0.5 * self._widened.trace_slopes(whole, np.vstack([np.zeros((size, len(u))), root])) @ moves
        solved, shares = inverse @ crossed[:, :size], np.eye(len(u)) - inverse
        relative = np.where(sds[:, None] > 0, by_sds / sds[:, None], 0)
        information = 2 * relative.T @ (members.T @ shares**2 @ members) @ relative
        information[first:, first:] = -hessian[:size, :size] - crossed[:, :size].T @ solved
        variance, following = np.linalg.pinv(information[first:, first:]), moves[:, first:]
        covariance = following @ variance @ following.T + np.pad(root @ root.T, (size, 0))
        freedom = shares.diagonal() - np.sum(solved @ variance * solved, axis=1)
        value -= 0.5 * u @ u + np.log(factor.diagonal()).sum()
        self._last = point.tobytes(), _Mode(value, gradient, information, whole, moves, root, covariance, freedom)
        return self._last[1]

    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        values, gradients = np.full(len(points), -np.inf), np.zeros(points.shape)
        information = np.zeros((*points.shape, points.shape[1]))
        for k, (point, index) in enumerate(zip(points, problems.tolist())):
            if index not in self._problems:
                self._problems[index] = self.problem(index)
            try:
                values[k], gradients[k], information[k] = self._problems[index]._mode(point)[:3]
            except np.linalg.LinAlgError:  # the risks overflow here
                continue
        return values, gradients, information

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        values, gradients = self.gradients(points, problems)
        return values[:, None], gradients[:, None]

    def unit_weights(self) -> Floats:
        return np.ones(1)

    @property
    def work(self) -> float:
        return (2 * self.space.size + 1) * (1e6 + 1e3 * len(self.rows) / len(self.weight))

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        if len(self.weight) > 1:
            return super().starts(given, rest)
        design, size = self._design, self._plain.space.size
        information = -self._widened.derivatives_at(np.zeros(size + len(design.basis)))[2][size:, size:]
        found = {curve.sd: curve.first_sd(information[curve.splines, curve.splines]) for curve in design.curves}
        point = self.space.point(np.array([{**found, **(given or {})}.get(name, 0.0) for name in self.space.names]))
        return Starts(point[None, None], np.zeros((1, 1, len(point)), bool))

    def refine(self, point: Floats) -> bool:
        """Takes more splines for a smooth that uses most of those that it has."""
        integration, freedom, grown = self.binding.integration, self._mode(point).freedom, {}
        for curve in self._design.curves:
            term = self.binding.arguments.latent.smooths[curve.smooth]
            size = splines_of(term, curve.smooth, integration, len(self.rows))
            most = MOST_SPLINES[len(term.smooth.inputs) - 1]
            free = not term.smooth.size and integration.splines.get(curve.smooth, 0) <= size < most
            if free and curve.sd not in self.space.declared.held and freedom[curve.span].mean() > bases.FULL:
                grown[curve.smooth] = min(size * 3 // 2, most)
        if grown:
            splines = {**integration.splines, **grown}
            self.binding = replace(self.binding, integration=integration._replace(splines=splines))
            self._set_rows(self.rows, self.root)
        return bool(grown)

    def refuse_early(self) -> None:
        self._plain.refuse_early()

    def cause(self) -> str:
        return ""

    # What it says of the rows, and of new ones.

    def remarks(self, point: Floats) -> list[str]:
        latent = self.binding.arguments.latent
        return implied.curve_lines(self._design, latent, self._sds(point)[0], self._mode(point).freedom)

    def latent_coefficients(self, point: Floats) -> float:
        return float(self._mode(point).freedom.sum())

    def _posterior(self, point: Floats) -> Posterior:
        if (memory := self.binding.model.memory) is not None:
            return Posterior.from_dict(memory, lambda name: memory.array(name, self.space, point))
        mode = self._mode(point)
        return Posterior({}, tuple(self._design.splines), mode.whole[self._plain.space.size :], mode.root)

    def memory(self, point: Floats) -> dict[str, Any]:
        return self._posterior(point).to_dict()

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        posterior, latent = self._posterior(point), self.binding.arguments.latent
        moved, direction, size = self._nudge or ("smooths", 0, 0.0)

        def shifts(rows: Rows) -> Floats:
            columns = posterior.columns(latent, rows)
            doubts = columns @ posterior.root
            nudge = doubts[:, direction] if moved == "smooths" else np.linalg.norm(doubts, axis=1)
            return (columns @ posterior.coefficients + size * nudge)[:, None]

        return self._plain.widened(self.rows, shifts).distribution(np.append(point[len(self.space.axes) :], 1), at)

    def nudged(self, point: Floats, size: float, moved: str) -> list[Bound]:
        found: list[Any] = [
            copy.copy(self) for _ in range(self._posterior(point).root.shape[1] if moved == "smooths" else 1)
        ]
        for direction, other in enumerate(found):
            other._nudge = moved, direction, size
        return found

    def refuse_confidence(self, at: Any) -> None: ...

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        return self._plain.drawn(point, rows, rng)

    def cumulative_hazards(self, point: Floats, at: Any, times: Floats) -> tuple[Floats, Floats, Floats] | None:
        mode = self._mode(point)
        if (found := self._widened.cumulative_hazards(mode.whole, at, times)) is None:
            return None
        values, slopes, variances = found
        return values, slopes @ mode.moves, variances + np.sum((slopes[:, -len(mode.root) :] @ mode.root) ** 2, axis=1)

    def score_tests(self, point: Floats, covariance: Floats) -> dict[str, tuple[float, int]] | None:
        """A smooth is tested by its straight part."""
        mode = self._mode(point)
        return self._widened.score_tests(mode.whole, mode.covariance)


def with_smooths(kind: Callable[..., Contrasted], binding: Binding, rows: Rows | None, natural: bool) -> SmoothedRisks:
    if binding.arguments.latent.random or binding.integration.restricted:
        raise ModelError(f"{binding.family.name} takes no random effects or reml=True. Use strata, or fit.robust().")
    if binding.sampling:
        raise ModelError("Smooths take weights=, but no sampling_weights=.")
    return SmoothedRisks(kind(binding, rows, natural))
