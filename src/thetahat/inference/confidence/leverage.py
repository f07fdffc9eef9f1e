"""Robust intervals for few clusters: Bell and McCaffrey's (2002) CR2 covariance and its degrees of freedom.

A fit pulls each cluster's residuals towards zero. For each parameter of the family, take the weighted least squares
problem that Newton's method solves, with design Z (Z'Z = I) and residuals e. CR2 replaces the rows Z_g of a cluster by
Z*_g = (I - Z_g Z_g')^(-1/2) Z_g in its score Z_g' e_g. With each row its own cluster, this is HC2.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine.derivative import slope
from thetahat.engine.graph import symbol
from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.student import Student, root_of
from thetahat.likelihood import replication
from thetahat.spec.types import Floats, Ints
from thetahat.terms.design import spread_rows

_MOST_CELLS = 2e7  # rows x coordinates, beyond which clusters are taken to have equal leverage
_SLIGHT = 2e-3  # a leverage that changes a standard error by 0.1%, and leaves 500 degrees of freedom or more
_MOST_TARGETS = 200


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
            found.append(_Block(design, slopes[index] / roots, triangle @ np.eye(columns.shape[1])[used]))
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
        self._blocks = [(block, _stretched(block.design, codes)) for block in blocks]
        scores = sum(
            self._members @ (own * block.residuals[:, None]) @ block.to_coordinates for block, own in self._blocks
        )
        self.filling: Floats = np.transpose(scores) @ scores

    def freedom(self, influence: Floats) -> float:
        """tr(W)^2 / tr(W^2), for the covariance W = diag(q) - TT' of the clusters' terms under the model."""
        own, shared = np.zeros(self._members.shape[0]), []
        for block, stretched in self._blocks:
            weights = stretched @ (block.to_coordinates @ influence)
            own += self._members @ weights**2
            shared.append(self._members @ (block.design * weights[:, None]))
        terms = np.hstack(shared)
        sizes, products = (terms**2).sum(1), terms.T @ terms if len(terms) > terms.shape[1] else terms @ terms.T
        return float((own - sizes).sum() ** 2 / ((own**2 - 2 * own * sizes).sum() + (products**2).sum()))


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
    if ways:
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
        found = np.clip(np.nan_to_num(found, nan=most), 1, most)
        return found if sample is gradients else np.full(len(gradients), found.min())

    return Student(fitted.objective, fitted.maximum.point, covariance, freedom, "t", np.ones(len(covariance), bool))
