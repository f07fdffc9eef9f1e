"""The multivariate normal log-likelihood, from sums of squares and products."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from math import inf
from typing import Any, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.engine.special import LOG_SQRT_2PI
from thetahat.families.continuous.multivariate_normal import MultivariateNormal, log_normal_density
from thetahat.families.description import Params
from thetahat.families.family import Family
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Starts, problem_of_each
from thetahat.likelihood.summands.checks import refuse_collinear
from thetahat.model.binding import Binding
from thetahat.model.space import Declared, ParameterSpace
from thetahat.spec.domains import POSITIVE
from thetahat.spec.errors import ModelError, NoMLEError, listing
from thetahat.spec.inputs import OFFSET, PREDICTOR
from thetahat.spec.types import Flags, Floats, Ints
from thetahat.terms.design import spread_rows

_BLOCK = 8192


class Gaussian(Bound):
    """The coordinates are the coefficients and the covariance of the data after whitening, so units do not matter."""

    def __init__(
        self,
        binding: Binding,
        rows: Rows | None = None,
        natural: bool = False,
        whitening: tuple[Floats, Floats] | None = None,
    ) -> None:
        self.binding, self.rows = binding, binding.rows if rows is None else rows
        family = binding.family
        assert isinstance(family, MultivariateNormal)
        labels = self.labels = family.labels
        self.weight = self.rows.weight
        self.dimension, self._cov = len(labels), family.given.get("cov")
        self._predictor = binding.arguments.predictors.get(PREDICTOR + "mu")
        self.x = self.design(self.rows)
        self._centre, self._factor = whitening or self._whitening()
        self._inverse_factor = np.linalg.inv(self._factor)
        self._products = np.array(list(map(self._sums_of_products, self.rows.bounds, self.rows.bounds[1:])))
        self._upper = np.triu_indices(0 if self._cov is not None else self.dimension)
        terms = [f".{name}" for name in self._predictor.basis.names] if self._predictor else [""] * self.x.shape[1]
        means = [f"mu[{label}]{term}" for label in labels for term in terms]
        self.declared = self._declared((*means, *(f"cov[{labels[i]},{labels[j]}]" for i, j in zip(*self._upper))))
        self.space, self.geometry, self.sampling = ParameterSpace(self.declared, natural), Geometry(), Sampling()

    def design(self, rows: Rows) -> Floats:
        if self._predictor:
            return rows.designs[PREDICTOR + "mu"].block(0, len(rows)).T
        return np.broadcast_to(1.0, (len(rows), 0 if "mu" in self.binding.family.given else 1))

    def known_mean(self, rows: Rows) -> Floats:
        if self._predictor or "mu" not in self.binding.family.given:
            return rows.columns.get(OFFSET + "mu", np.zeros(1))[:, None]
        mean: Floats = self.binding.family.given["mu"]
        if mean.ndim > 1 or np.isnan(mean).any():
            raise ModelError("A known mu of MultivariateNormal must be one vector of numbers.")
        return mean

    def _responses(self, rows: slice | Ints) -> Floats:
        """Less any known mean: columns x rows."""
        y = np.array([self.rows.columns[f"y{index}"][rows] for index in range(self.dimension)])
        mean = self.known_mean(self.rows)
        y -= mean[:, None] if mean.ndim == 1 else mean[rows if len(mean) > 1 else slice(1)].T
        return y

    def _whitened(self, rows: slice) -> Floats:
        y = self._responses(rows)
        y -= self._centre.T @ self.x[rows].T if self._predictor else self._centre.sum(0)[:, None]
        return self._inverse_factor @ y

    @cached_property
    def whitened(self) -> Floats:
        return self._whitened(slice(None)).T

    def _sums_of_products(self, start: int, stop: int) -> Floats:
        """Of the design's columns and the whitened responses, a block of rows at a time so that it stays in cache."""
        weights, total = self.rows.columns.get("weight"), np.zeros(())
        for first in range(start, stop, _BLOCK):
            rows = slice(first, min(first + _BLOCK, stop))
            both = np.vstack([self.x[rows].T, self._whitened(rows)])
            total = total + both @ (both if weights is None else both * weights[rows]).T
        return total

    def _whitening(self) -> tuple[Floats, Floats]:
        """A sample of the rows will do, unless it is flat, which only all of them can confirm."""
        if self.binding.model.memory is not None:
            return np.zeros((self.x.shape[1], self.dimension)), np.eye(self.dimension)
        found = self._whiten(slice(None) if self._predictor else spread_rows(len(self.rows), _BLOCK // 4))
        return self._whiten(slice(None)) if self._flat else found

    def _whiten(self, rows: slice | Ints) -> tuple[Floats, Floats]:
        x, y = self.x[rows], self._responses(rows).T
        weights = self.rows.columns["weight"][rows] if "weight" in self.rows.columns else np.ones(len(y))
        root = np.sqrt(weights / weights.sum())[:, None]
        centre = np.zeros((self.x.shape[1], self.dimension))
        for _ in range(2):  # the second round recovers what a large mean took from the first
            centre += np.linalg.lstsq((x * root**2).T @ x, (x * root**2).T @ (y - x @ centre))[0]
        self._flat: list[str] = []
        if self._cov is not None:
            return centre, np.linalg.cholesky(self._cov)
        factor = np.linalg.qr((y - x @ centre) * root, mode="r")
        sizes = np.hypot(np.linalg.norm(factor, axis=0), 1e-2 * abs(y).max(axis=0)) + 1e-300
        _, values, vectors = np.linalg.svd(factor / sizes)
        null = vectors[np.concatenate([values, np.zeros(self.dimension - len(values))]) < 1e-12]
        labels = [column.name for column in self.binding.response.columns.values()]
        self._flat = [label for label, share in zip(labels, np.linalg.norm(null, axis=0)) if share > 1e-6]
        return centre, np.diag(sizes) if self._flat else (factor * np.sign(np.diag(factor))[:, None]).T

    def _declared(self, names: tuple[str, ...]) -> Declared:
        factor, (i, j) = self._factor, self._upper
        basis = self._predictor.basis.to_coefficients if self._predictor else np.eye(self.x.shape[1])
        split = self._split = self.dimension * len(basis)
        linear = np.zeros((len(names), len(names)))
        linear[:split, :split] = np.kron(factor, basis)
        both_ways = factor[i][:, i] * factor[j][:, j] + factor[i][:, j] * factor[j][:, i]
        linear[split:, split:] = both_ways * np.where(i == j, 0.5, 1)
        origin = np.concatenate([(basis @ self._centre).T.ravel(), np.zeros(len(i))])
        sizes = np.zeros(len(names))
        if self._predictor:
            sizes[:split] = np.tile(self._predictor.basis.sizes, self.dimension)
        variances = {name: POSITIVE for name, own in zip(names[split:], i == j) if own}
        return Declared(names, {}, linear, origin, sizes, variances)

    def _unpack(self, points: Floats) -> tuple[Floats, Floats]:
        """The coefficients (points x responses x columns) and the covariance, both after whitening."""
        covariance, (i, j) = np.tile(np.eye(self.dimension), (len(points), 1, 1)), self._upper
        covariance[:, i, j] = covariance[:, j, i] = points[:, self._split :]
        return points[:, : self._split].reshape(len(points), self.dimension, -1), covariance

    def moments(self, point: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """The mean of each row, and the covariance."""
        coefficients, covariance = (part[0] for part in self._unpack(point[None]))
        mean = self.design(rows) @ (self._centre + coefficients.T @ self._factor.T) + self.known_mean(rows)
        return mean, self._factor @ covariance @ self._factor.T

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        which = problem_of_each(points, problems)
        return self._from_products(points, self._products[which], self.weight[which][:, None, None])

    def is_valid(self, points: Floats, least: float = 0.0) -> Flags:
        return np.linalg.eigvalsh(np.nan_to_num(self._unpack(points)[1]))[:, 0] > least

    def _weighted_products(self, weights: Floats, problem: int) -> Floats:
        both = np.hstack([self.x, self.whitened])[self.rows.bounds[problem] : self.rows.bounds[problem + 1]]
        return (both.T * weights[:, None, :]) @ both

    def weighted(self, points: Floats, weights: Floats, problem: int) -> Derivatives:
        """The derivatives at each point, with its own line of weights on the rows."""
        return self._from_products(points, self._weighted_products(weights, problem), weights.sum(1)[:, None, None])

    def closed_form(self, weights: Floats | None = None) -> Floats:
        """The maximum of each problem, or of the only problem under each line of weights."""
        products, width = self._products if weights is None else self._weighted_products(weights, 0), self.x.shape[1]
        cross, totals = products[:, :width, width:], self.weight if weights is None else weights.sum(1)
        coefficients = np.linalg.pinv(products[:, :width, :width]) @ cross
        covariance = (products[:, width:, width:] - cross.mT @ coefficients) / totals[:, None, None]
        return np.hstack([coefficients.mT.reshape(len(totals), -1), covariance[:, self._upper[0], self._upper[1]]])

    def log_densities(self, points: Floats) -> Floats:
        """Of every whitened row at each point."""
        moments = zip(*self._unpack(points))
        return np.array(
            [log_normal_density(self.whitened - self.x @ mean.T, np.linalg.cholesky(cov)) for mean, cov in moments]
        )

    def standardised(self) -> Floats:
        """The responses, each on the scale of its own spread."""
        return self.whitened @ self._factor.T / np.linalg.norm(self._factor, axis=1)

    def expected_information(self, point: Floats) -> Floats:
        (coefficients, covariance), width = self._unpack(point[None]), self.x.shape[1]
        spread = np.hstack([np.eye(width), coefficients[0].T])
        products = spread.T @ self._products[0, :width, :width] @ spread
        products[width:, width:] += self.weight[0] * covariance[0]
        return -self._from_products(point[None], products[None], self.weight[:1, None, None])[2][0]

    def _from_products(self, points: Floats, products: Floats, n: Floats) -> Derivatives:
        width = self.x.shape[1]
        coefficients, covariance = self._unpack(points)
        valid = self.is_valid(points)
        covariance[~valid] = np.eye(self.dimension)
        precision, gram = np.linalg.inv(covariance), products[:, :width, :width]
        cross = products[:, width:, :width] - coefficients @ gram
        scatter = products[:, width:, width:] - cross @ coefficients.mT - coefficients @ products[:, :width, width:]
        log_root = 0.5 * np.linalg.slogdet(covariance)[1] + np.log(np.diag(self._factor)).sum()
        values = -n[:, 0, 0] * (log_root + self.dimension * LOG_SQRT_2PI) - 0.5 * (precision * scatter).sum((1, 2))
        pull, spread, (i, j) = precision @ cross, precision @ scatter @ precision, self._upper
        halves, split = np.where(i == j, 0.5, 1), self._split
        gradients = np.hstack([pull.reshape(len(points), -1), (spread - n * precision)[:, i, j] * halves])

        def paired(a: Floats, b: Floats) -> Floats:
            return a[:, i][:, :, i] * b[:, j][:, :, j] + a[:, i][:, :, j] * b[:, j][:, :, i]

        hessians = np.empty((len(points), self.space.size, self.space.size))
        hessians[:, :split, :split] = -np.einsum("bij,bkl->bikjl", precision, gram).reshape(len(points), split, split)
        mixed = precision[:, i, :, None] * pull[:, j, None, :] + precision[:, j, :, None] * pull[:, i, None, :]
        hessians[:, split:, :split] = -mixed.reshape(len(points), len(i), split) * halves[:, None]
        hessians[:, :split, split:] = hessians[:, split:, :split].mT
        curvature = paired(n * precision - spread, precision) - paired(precision, spread)
        hessians[:, split:, split:] = curvature * halves * halves[:, None]
        return np.where(valid, values, -inf), gradients, hessians

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        values, scores, (i, j) = [], [], self._upper
        for index, (coefficients, covariance) in enumerate(zip(*self._unpack(points))):
            span = slice(*self.rows.bounds[0 if problems is None else problems[index] :][:2])
            residuals, precision = self.whitened[span] - self.x[span] @ coefficients.T, np.linalg.inv(covariance)
            values.append(
                log_normal_density(residuals, np.linalg.cholesky(covariance)) - np.log(np.diag(self._factor)).sum()
            )
            pull = residuals @ precision
            by_mean = (pull[:, :, None] * self.x[span, None, :]).reshape(len(pull), -1)
            scores.append(np.hstack([by_mean, (pull[:, i] * pull[:, j] - precision[i, j]) * np.where(i == j, 0.5, 1)]))
        return np.array(values), np.array(scores)

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        return Starts.free(self.closed_form()[None])

    def on(self, rows: Rows) -> Self:
        """In the same coordinates."""
        other = type(self)(self.binding, rows, self.space.natural, (self._centre, self._factor))
        other._flat = []
        return other

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        rows, complete = self.binding.rows_for(at)
        mean, covariance = self.moments(point, rows)
        given = {"mu": mean if self._predictor and len(mean) > 1 else mean[0], "cov": covariance}
        return self.binding.family.row_family.with_given(given), complete

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        mean, covariance = self.moments(point, rows)
        return self.binding.family.row_family.draw(rng, Params(mu=mean, cov=covariance), (len(rows),))

    def problem(self, index: int) -> Self:
        return self if len(self.weight) == 1 else self.on(self.rows.problem(index)).in_space(self.space)

    def refuse_early(self) -> None:
        refuse_collinear(self.binding)
        if self._flat:
            raise NoMLEError(
                f"The likelihood has no maximum: cov can shrink to a singular matrix, because {listing(self._flat)} "
                f"{'never varies' if len(self._flat) == 1 else 'lie exactly in a plane'}.\n"
                "Remove a column that the others determine, or collect more rows than there are columns.",
                ["cov"],
            )
