"""Robust intervals for few clusters: Bell and McCaffrey's (2002) CR2 covariance and its degrees of freedom.

A fit pulls each cluster's residuals towards zero. For each parameter of the family, take the weighted least squares
problem that Newton's method solves, with design Z (Z'Z = I) and residuals e. CR2 replaces the rows Z_g of a cluster by
Z*_g = (I - Z_g Z_g')^(-1/2) Z_g in its score Z_g' e_g. With each row its own cluster, this is HC2.

The degrees of freedom come from a working covariance S of the errors, which is fitted to the residuals: a random
intercept for each cluster (Imbens and Kolesar, 2016), or for single rows a variance that is log-linear in their weight
in the target. The clusters' terms then have the covariance W = A'(I - ZZ') S (I - ZZ')A, for their weights A.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.engine.derivative import slope
from thetahat.engine.graph import symbol
from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.autocorrelation import in_time_order, prewhitened
from thetahat.inference.confidence.student import Student, root_of
from thetahat.likelihood import replication
from thetahat.spec.types import Floats, Ints
from thetahat.terms.design import spread_rows

_MOST_CELLS = 2e7  # rows x coordinates, beyond which clusters are taken to have equal leverage
_SLIGHT = 2e-3  # a leverage that changes a standard error by 0.1%, and leaves 500 degrees of freedom or more
_MOST_TARGETS = 200
_LARGEST = 60  # clusters, whose terms are taken exactly
_LEVEL = 0.05  # at which Student's distribution is matched to the statistic's own
_SINES = np.sin((np.arange(16) + 0.5) * np.pi / 32) ** 2  # the midpoint rule on (0, pi / 2)


def sandwich(fitted: Fitted, filling: Floats) -> Floats:
    bread, free = fitted.maximum.covariance, ~fitted.maximum.pinned
    return bread @ np.where(np.outer(free, free), filling, 0) @ bread


def cells(first: Ints, second: Ints) -> Ints:
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def positive_part(fitted: Fitted, filling: Floats) -> Floats:
    """Without its negative eigenvalues, relative to the information so that units do not matter."""
    root = root_of(fitted.maximum.covariance)
    values, vectors = np.linalg.eigh(root.T @ np.nan_to_num(filling) @ root)
    sizes = np.linalg.norm(root, axis=1) + fitted.maximum.pinned
    back = np.linalg.pinv(root.T / sizes) @ vectors / sizes[:, None]
    return (back * np.maximum(values, 0)) @ back.T


class _Block(NamedTuple):
    design: Floats  # Z
    residuals: Floats
    roots: Floats  # of the weights
    to_coordinates: Floats  # takes Z'e to the score


def _blocks(fitted: Fitted, written_out: bool) -> list[_Block]:
    objective = replication.written_out(fitted.objective) if written_out else fitted.objective
    (model,), into = replication.bound_parts(objective), objective.summands[0][1]
    point, row, found = into(fitted.maximum.point)[None], model.graphs.row, []
    total = model.of(row)
    slopes, scalars = np.nan_to_num(total.by_row("slopes", point)[1:, 0]), len(total.layout.scalars)
    curvatures, shares = -model.derivatives(point)[2][0].diagonal(), model.unit_weights() / model.weight[0]
    for index, name in enumerate(total.layout.scalars + total.layout.predictors):
        if index < scalars:
            weights = curvatures[index] * shares
            columns = np.tile(np.arange(model.space.size) == index, (len(shares), 1)).astype(float)
        else:
            weights = -model.of(slope(slope(row, name), name)).values(point)[0]
            columns = model.of(symbol(name)).gradients(point)[1][0]
        weights, columns = np.nan_to_num(weights), into.back(columns) * ~fitted.maximum.pinned
        roots = np.sqrt(np.maximum(weights, 1e-8 * abs(weights).mean())) if weights.any() else np.sqrt(shares)
        if (used := columns.any(0)).any():
            design, triangle = np.linalg.qr(columns[:, used] * roots[:, None])
            found.append(_Block(design, slopes[index] / roots, roots, triangle @ np.eye(columns.shape[1])[used]))
    return found


def _stretched(design: Floats, codes: Ints) -> Floats:
    """Z*, with the generalised inverse where a cluster alone determines a coefficient."""
    order, sizes, result = np.argsort(codes, kind="stable"), np.bincount(codes), design.copy()
    for size in np.unique(sizes[sizes > 0]):
        rows = order[sizes[codes[order]] == size].reshape(-1, size)
        own = design[rows]
        values, vectors = np.linalg.eigh(own @ own.mT if size <= own.shape[2] else own.mT @ own)
        factor = (vectors * np.where(values < 1 - 1e-9, abs(1 - values) ** -0.5, 0)[:, None]) @ vectors.mT
        result[rows] = factor @ own if size <= own.shape[2] else own @ factor
    return result


class _Way:
    """One way of clustering the rows."""

    def __init__(self, blocks: list[_Block], codes: Ints) -> None:
        from scipy import sparse

        self._members = sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))).tocsr()
        self._codes, self._alone = codes, np.bincount(codes).max() == 1
        self._blocks = [(block, _stretched(block.design, codes)) for block in blocks]
        self.scores: Floats = np.sum(
            [self._members @ (own * block.residuals[:, None]) @ block.to_coordinates for block, own in self._blocks],
            axis=0,
        )
        self.filling: Floats = self.scores.T @ self.scores

    def _sums(self, values: Floats, weights: Floats) -> Floats:
        return self._members @ (values * weights[:, None])

    @cached_property
    def _components(self) -> list[Floats]:
        """For each block, the variances within and between clusters, by matching the expected sums of squares."""
        found = []
        for (design, residuals, roots, _), _ in self._blocks:
            sizes, parts = self._members @ roots**2, self._sums(design, roots)
            left = sizes - (parts**2).sum(1)
            square = (left**2 - (sizes - left) ** 2).sum() + ((parts.T @ parts) ** 2).sum()
            moments = np.array([[len(roots) - design.shape[1], left.sum()], [left.sum(), square]])
            seen = np.array([residuals @ residuals, ((self._members @ (roots * residuals)) ** 2).sum()])
            # A coefficient for each cluster leaves nothing between them.
            apart = np.linalg.det(moments) > 1e-9 * moments[0, 0] * (sizes @ sizes)
            own = np.linalg.solve(moments, seen).clip(0) if apart else np.zeros(2)
            found.append(own if own[1] > 0 else np.array([seen[0] / moments[0, 0], 0]))
        return found

    def _working(self, index: int, weights: Floats, values: Floats) -> Floats:
        """S times each column, for one block and a target in which the rows have these weights."""
        design, residuals, roots, _ = self._blocks[index][0]
        if not self._alone:
            within, between = self._components[index]
            return within * values + between * roots[:, None] * self._sums(values, roots)[self._codes]
        squares = residuals**2 / np.maximum(1 - np.einsum("ij,ij->i", design, design), 1e-9)
        scaled = np.nan_to_num((weights - weights.mean()) / (weights.std() + 1e-6 * abs(weights).max()))
        logs = scaled * np.nan_to_num(squares @ scaled / squares.sum())  # one step of Fisher's scoring
        variances = np.exp(logs - logs.max())
        return (variances * squares.mean() / variances.mean())[:, None] * values

    def freedom(self, influence: Floats) -> float:
        """Those of the t that has the statistic's critical value. W is diag(q) - TF' - FT'."""
        from scipy import special

        own, variance, pieces = np.zeros(self._members.shape[0]), np.zeros(()), []
        with_estimate = np.zeros(len(own))  # the covariance of each cluster's term with it
        for index, (block, stretched) in enumerate(self._blocks):
            direction = block.to_coordinates @ influence
            weights = stretched @ direction
            times = self._working(index, block.design @ direction, np.column_stack([weights, block.design]))
            terms, sums = self._sums(block.design, weights), self._sums(times, weights)
            inner = block.design.T @ times[:, 1:]
            own, variance = own + sums[:, 0], variance + direction @ inner @ direction
            with_estimate += (sums[:, 1:] - terms @ inner) @ direction
            pieces.append((terms, sums[:, 1:] - 0.5 * terms @ inner))
        t, f = map(np.hstack, zip(*pieces))
        crossed, products = (t * f).sum(1), t.T @ f
        trace = (own - 2 * crossed).sum()
        square = own @ (own - 4 * crossed) + 2 * (products * products.T + (t.T @ t) * (f.T @ f)).sum()
        if not (trace > 0 and square > 0):
            return np.nan
        # CR2 is unbiased only if S is the identity.
        size = -special.stdtrit(trace**2 / square, _LEVEL / 2) * np.sqrt(variance / trace)
        if trace**2 / square < _LARGEST and variance > 0:
            largest = np.argsort(own - 2 * crossed)[-_LARGEST:]
            shared, links = t[largest] @ f[largest].T, with_estimate[largest] / variance
            terms = (np.diag(own[largest]) - shared - shared.T) / variance
            rest = trace / variance - terms.trace(), square / variance**2 - (terms**2).sum()
            exact = _exact_critical(terms, links, rest)
            # Variances that rest on the same few rows as the estimate need the margin that Satterthwaite's leaves.
            exact *= size / _exact_critical(terms, 0 * links, rest) if self._alone else 1
            size = size if np.isnan(exact) else exact
        return np.inf if size < 1.001 * -special.ndtri(_LEVEL / 2) else float(special.stdtridf(_LEVEL / 2, -size))


def _exact_critical(terms: Floats, links: Floats, rest: tuple[Floats, Floats]) -> float:
    """The c for which Z^2 > c^2 |T|^2 has the chance `_LEVEL`, for a standard normal Z and normal terms T.

    `terms` is their covariance and `links` that with Z. Further terms, whose covariance and its square have the traces
    `rest`, are taken as equal and independent. Z^2 - c^2 |T|^2 has one positive eigenvalue, and the others are -l times
    it. By Craig's (1991) form of the normal tail, the chance is the mean over an angle a of prod(1 + l / sin^2 a)^-1/2.
    """
    from scipy.optimize import brentq

    values, vectors = np.linalg.eigh(np.block([[np.ones(1), links], [links[:, None], terms]]))
    root, (total, square) = vectors * np.sqrt(values.clip(0)), np.maximum(rest, [1e-9, 1e-18])
    first, others = np.outer(root[0], root[0]), root[1:].T @ root[1:]
    counts = np.append(np.ones(len(links)), total**2 / square)

    def excess(log_size: float) -> float:
        *negative, positive = np.linalg.eigvalsh(first - np.exp(2 * log_size) * others)
        ratios = np.append(np.abs(negative), np.exp(2 * log_size) * square / total) / max(positive, 1e-100)
        return float(np.exp(-0.5 * counts @ np.log1p(ratios[:, None] / _SINES)).mean() - _LEVEL)

    return float(np.exp(brentq(excess, -2, 6, xtol=1e-7))) if excess(-2) > 0 > excess(6) else np.nan


def _ways(fitted: Fitted) -> list[_Way]:
    """None where the leverages are not known, or are all slight."""
    assert fitted.robust
    clusters, parts = fitted.robust.clusters, replication.bound_parts(fitted.objective)
    if clusters is None or fitted.penalty or len(fitted.objective.summands) > 1:
        return []
    if not (parts and parts[0].traced and parts[0].sampling.in_memory):
        return []
    written_out = not (clusters or parts[0].binding.sampling)
    if (fitted.nobs if written_out else len(parts[0].rows)) * fitted.objective.space.size > _MOST_CELLS:
        return []
    blocks = _blocks(fitted, written_out)
    clusters = clusters or tuple(np.arange(len(block.design)) for block in blocks[:1])
    if all(np.bincount(codes, (each.design**2).sum(1)).max() < _SLIGHT for each in blocks for codes in clusters):
        return []
    return [_Way(blocks, codes) for codes in (*clusters, *([cells(*clusters)] if len(clusters) == 2 else []))]


def robust_student(fitted: Fitted) -> Student:
    assert fitted.robust
    ways, covariance, most = _ways(fitted), fitted.robust.covariance, fitted.robust.freedom
    if lags := fitted.robust.lags:
        covariance = sandwich(fitted, prewhitened(in_time_order(fitted, ways[0].scores if ways else None), lags))
    elif ways:
        # Neither way of clustering is let make the estimate smaller than that of the cells.
        *larger, least = (way.filling for way in ways)
        covariance = sandwich(fitted, least + sum(positive_part(fitted, each - least) for each in larger))

    def freedom(gradients: Floats) -> Floats:
        """Among very many targets, each gets the least of a sample of them."""
        if not (ways and len(gradients)):
            return np.full(len(gradients), float(most))
        count = max(_MOST_TARGETS, len(fitted.names))
        sample = gradients if len(gradients) <= count else gradients[spread_rows(len(gradients), count)]
        found = np.array([min(way.freedom(own) for way in ways[:2]) for own in sample @ fitted.maximum.covariance])
        if lags:  # the window and the leverages each add to the estimate's variance
            found = 1 / (1 / found + 1 / most - 1 / fitted.nobs)
        found = np.clip(np.nan_to_num(found, nan=most), 1, most)
        return found if sample is gradients else np.full(len(gradients), found.min())

    return Student(fitted.objective, fitted.maximum.point, covariance, freedom, "t", np.ones(len(covariance), bool))
