"""A mixture of multivariate normals. Each component is a `Gaussian` of the rows, weighted by their memberships."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.families.continuous.multivariate_normal import NormalMixture
from thetahat.families.family import Family
from thetahat.families.vector_mixture import nearest_of_random_centres
from thetahat.likelihood.checks import collapsed
from thetahat.likelihood.gaussian import Gaussian
from thetahat.likelihood.objective import Objective, Starts
from thetahat.likelihood.simulation import copies, resampled_rows, vector_columns, with_response
from thetahat.model.binding import Binding
from thetahat.model.rows import Rows
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Ints
from thetahat.terms.design import spread_rows

_MAX_SIZE = 1000
_EM_ROWS, _EM_STEPS, _KEPT = 3000, 40, 6


class GaussianMixture(Objective):
    """The coordinates are each weight's log-odds against the last, then each component's own."""

    several_peaks = has_equivalents = True
    unbounded = "as a component shrinks onto a point or a plane"

    def __init__(self, binding: Binding, rows: Rows | None = None, single: Gaussian | None = None) -> None:
        assert isinstance(binding.family, NormalMixture)
        self.binding, self._single, self.components = binding, single or Gaussian(binding, rows), binding.family.count
        self.rows, self.weight, self.labels = self._single.rows, self._single.weight, self._single.labels
        numbers = range(1, self.components + 1)
        self.names = (
            *(f"weight[{j}]" for j in numbers),
            *(name.replace("[", f"[{j}][", 1) for j in numbers for name in self._single.names),
        )
        if len(self.names) > _MAX_SIZE:
            raise ModelError(f"This mixture has {len(self.names):,} parameters, and the limit is {_MAX_SIZE:,}.")
        self.far = np.tile([[-inf], [inf]], len(self.names) - 1)
        self.far[:, : self.components - 1] = [[-800], [800]]

    def _split(self, point: Floats) -> tuple[Floats, Floats]:
        odds = np.append(point[: self.components - 1], 0)
        return np.exp(odds - np.logaddexp.reduce(odds)), point[self.components - 1 :].reshape(self.components, -1)

    def _by_row(self, point: Floats, problem: int) -> tuple[Floats, Floats, Floats]:
        """Each row's log-likelihood, its memberships (components x rows), and its score within each component."""
        weights, own = self._split(point)
        logs, scores = self._single.scores(own, np.full(self.components, problem))
        logs += np.log(weights)[:, None]
        top = logs.max(axis=0)
        shares = np.exp(logs - top)
        return top + np.log(shares.sum(0)), shares / shares.sum(0), scores

    def _scores(self, point: Floats, shares: Floats, within: Floats) -> Floats:
        return np.hstack([shares[:-1].T - self._split(point)[0][:-1], *(within * shares[:, :, None])])

    def scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        found = [
            self._by_row(point, 0 if problems is None else int(problems[index])) for index, point in enumerate(points)
        ]
        return np.array([own[0] for own in found]), np.array(
            [self._scores(point, *own[1:]) for point, own in zip(points, found)]
        )

    def memberships(self, point: Floats) -> Floats:
        return self._by_row(point, 0)[1]

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        """By Louis's identity: the mean curvature given the components, plus the variance of the score over them."""
        values, gradients, hessians = (
            np.full(len(points), -inf),
            np.zeros(points.shape),
            np.zeros((*points.shape, self.size)),
        )
        last, width = self.components - 1, self._single.size
        for index, point in enumerate(points):
            problem, (weights, own) = 0 if problems is None else int(problems[index]), self._split(point)
            if not self._single.is_valid(own).all():
                continue
            logs, shares, within = self._by_row(point, problem)
            repeats = self.row_weights()[self.rows.bounds[problem] : self.rows.bounds[problem + 1]]
            scores, hessian = self._scores(point, shares, within), hessians[index]
            values[index], gradients[index] = repeats @ logs, repeats @ scores
            hessian -= (scores.T * repeats) @ scores
            hessian[:last, :last] -= repeats.sum() * (np.diag(weights) - np.outer(weights, weights))[:last, :last]
            curvatures = self._single.weighted(own, shares * repeats, problem)[2]
            for j, (share, score, curvature) in enumerate(zip(shares * repeats, within, curvatures)):
                block, pull = (
                    slice(last + j * width, last + (j + 1) * width),
                    (np.eye(self.components)[j] - weights)[:last],
                )
                hessian[:last, :last] += share.sum() * np.outer(pull, pull)
                hessian[:last, block] += np.outer(pull, share @ score)
                hessian[block, :last] = hessian[:last, block].T
                hessian[block, block] += curvature + (score.T * share) @ score
        return values, gradients, hessians

    def parameters(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        count, last = self.components, self.components - 1
        values, jacobian = np.empty((len(points), len(self.names))), np.zeros((len(points), len(self.names), self.size))
        for index, point in enumerate(points):
            weights, own = self._split(point)
            found, slopes = self._single.parameters(own)
            values[index] = np.append(weights, found)
            jacobian[index, :count, :last] = (np.diag(weights) - np.outer(weights, weights))[:, :last]
            jacobian[index, count:, last:] = np.kron(np.eye(count), slopes[0])
        return values, jacobian

    def bend(self, points: Floats, weights: Floats, problems: Ints | None = None) -> Floats:
        total, last = np.zeros((*points.shape, self.size)), self.components - 1
        for index, point in enumerate(points):
            shares, own = self._split(point)[0], weights[index, : self.components]
            tilt = shares * (own - own @ shares)
            total[index, :last, :last] = (np.diag(tilt) - np.outer(tilt, shares) - np.outer(shares, tilt))[:last, :last]
        return total

    def point(self, values: Floats) -> Floats:
        own = [self._single.point(each) for each in values[self.components :].reshape(self.components, -1)]
        return np.append(np.log(values[: self.components - 1] / values[self.components - 1]), own)

    def domains(self) -> Floats:
        return np.hstack([np.tile([[0.0], [1.0]], self.components), np.tile(self._single.domains(), self.components)])

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        """The best few ends of short EM runs from random centres."""
        few, rng, found = self.thinned(_EM_ROWS) or self, np.random.default_rng(0), []
        y, repeats = few._single.whitened, few.row_weights()
        scaled = few._single.standardised()
        for trial in range(8 + 4 * self.components):
            nearest = nearest_of_random_centres(scaled if trial % 3 else y, self.components, rng)
            shares, height = np.where(nearest == np.arange(self.components)[:, None], 1.0, 0.01), -inf
            for _ in range(_EM_STEPS):
                own, totals = few._single.closed_form(shares * repeats), shares @ repeats
                if not few._single.is_valid(own).all():
                    break
                logs = few._single.log_densities(own) + np.log(totals / totals.sum())[:, None]
                shares, before = np.exp(logs - logs.max(0)), height
                height, shares = repeats @ (logs.max(0) + np.log(shares.sum(0))), shares / shares.sum(0)
                if height - before < 1e-5 * len(y):
                    break
            if few._single.is_valid(own).all():
                found.append((not few._is_collapsed(shares), height, np.append(np.log(totals[:-1] / totals[-1]), own)))
        ranked = sorted(found, key=lambda each: each[:2], reverse=True)
        kept = [
            each[2] for index, each in enumerate(ranked) if not index or abs(each[1] - ranked[index - 1][1]) > 0.05
        ][:_KEPT]
        points = np.array(kept or [np.append(np.zeros(self.components - 1), own)])[:, None]
        return Starts(points, np.zeros(points.shape, bool))

    def _is_collapsed(self, shares: Floats) -> bool:
        return collapsed(shares * self.row_weights(), [self._single.dimension + 1] * self.components)

    def is_spike(self, point: Floats, value: float) -> bool:
        own = self._split(point)[1]
        return not self._single.is_valid(own, 1e-12).all() or self._is_collapsed(self.memberships(point))

    def equivalents(self, point: Floats) -> Floats | None:
        weights, own = self._split(point)
        order = np.argsort(self._single.parameters(own)[0][:, 0])
        return (
            None
            if np.all(np.diff(order) > 0)
            else np.append(np.log(weights[order][:-1] / weights[order][-1]), own[order])
        )

    def row_weights(self) -> Floats:
        return self._single.row_weights()

    def on(self, rows: Rows) -> GaussianMixture:
        return GaussianMixture(self.binding, rows, self._single.on(rows))

    def problem(self, index: int) -> GaussianMixture:
        return self if self.count == 1 else self.on(self.rows.problem(index))

    def thinned(self, rows: int) -> GaussianMixture | None:
        wanted = max(rows, 50 * self.size)
        return (
            None
            if self.count > 1 or len(self.rows) < 4 * wanted
            else self.on(self.rows.take(spread_rows(len(self.rows), wanted)))
        )

    def distribution(self, point: Floats) -> Family:
        assert isinstance(self.binding.family, NormalMixture)
        values = dict(zip(self.names, self.parameters(point[None])[0][0].tolist()))
        return self.binding.family.general().resolved(self.labels).with_given(values)  # type: ignore[no-any-return]

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        weights, own = self._split(point)
        choices = np.array([self._single.drawn(each, rows, rng) for each in own])
        return choices[rng.choice(self.components, len(rows), p=weights), np.arange(len(rows))]

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> GaussianMixture:
        rows = copies(self.rows, self.binding.sampling, times)
        return self.on(rows.with_columns(vector_columns(self.drawn(point, rows, rng))))

    def resampled(self, rng: np.random.Generator, times: int, clusters: Ints | None = None) -> GaussianMixture:
        return self.on(resampled_rows(self.rows, self.binding.sampling, rng, times, clusters))

    def with_response_of(self, other: Objective) -> GaussianMixture:
        return self.on(with_response(self.rows, other))

    def refuse_early(self) -> None:
        self._single.refuse_early()
