"""A design matrix in a basis where its columns are uncorrelated and of size one, whatever their units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from thetahat.engine.threads import share
from thetahat.spec.types import Floats, Ints
from thetahat.terms.formula import Formula, Matrix

_BLOCK, STRETCH = 4096, 256
_FILLED_AT_ONCE = 16_384
# A column counts as a combination of the others when they leave less than this share of it.
_RANK_TOLERANCE = 2e-13


@dataclass(frozen=True, eq=False)
class Design:
    """The dense columns, each stored as a row, followed by any sparse ones."""

    dense: Floats
    sparse: Any = None

    @property
    def width(self) -> int:
        return len(self.dense) + (0 if self.sparse is None else int(self.sparse.shape[1]))

    def take(self, rows: Ints) -> Design:
        return Design(self.dense.take(rows, axis=1), None if self.sparse is None else self.sparse[rows])

    def block(self, start: int, stop: int) -> Floats:
        """Some rows, written out in full: columns x rows."""
        dense = self.dense[:, start:stop]
        return dense if self.sparse is None else np.vstack([dense, self.sparse[start:stop].toarray().T])

    def pieces(self, starts: Ints, length: int) -> Pieces:
        if self.sparse is not None:
            rows = slice(starts[0], starts[0] + length)
            return _SparsePiece(
                self.dense[None, :, rows], self.sparse if length == self.dense.shape[1] else self.sparse[rows]
            )
        if len(starts) == 1 or not np.ptp(starts):
            return Pieces(self.dense[None, :, starts[0] : starts[0] + length])
        return Pieces(self.dense[:, starts[:, None] + np.arange(length)].swapaxes(0, 1))

    @cached_property
    def whole(self) -> Pieces:
        return self.pieces(np.zeros(1, np.int64), self.dense.shape[1])

    def least_squares(self, targets: Floats) -> Floats:
        """The coordinates that best match each target (targets x rows)."""
        gram = self.whole.gram(np.ones((1, targets.shape[1])), self.whole)[0]
        gram[np.diag_indices_from(gram)] += 1e-10 * targets.shape[1]
        return np.linalg.solve(gram, self.whole.cross(targets[None])[0]).T


class Pieces:
    """Equally long runs of a design's rows: pieces x columns x rows. One run may stand for many pieces."""

    def __init__(self, dense: Floats) -> None:
        self.dense = dense

    def times(self, coordinates: Floats) -> Floats:
        if len(self.dense) == 1:
            return coordinates @ self.dense[0]
        return (coordinates[:, None, :] @ self.dense)[:, 0]

    def cross(self, values: Floats) -> Floats:
        """X'v for each of several v: pieces x columns x values."""
        return _sum_of_products(self.dense, values)

    def gram(self, weights: Floats, other: Pieces) -> Floats:
        if isinstance(other, _SparsePiece):
            return other.gram(weights, self).swapaxes(1, 2)
        return _sum_of_products(self.dense * weights[:, None, :], other.dense)


def _sum_of_products(left: Floats, right: Floats) -> Floats:
    """left @ right', for long rows in short stretches.

    BLAS has a quicker routine for small products and starts no threads of its own for them, and NumPy frees the
    interpreter's lock only when a result is large enough, which a stack of them is.
    """
    whole = left.shape[2] // STRETCH * STRETCH
    if whole < 2 * STRETCH or not 0 < left.shape[1] * right.shape[1] <= 2000:
        return left @ right.mT
    stacks = [part[:, :, :whole].reshape(*part.shape[:2], -1, STRETCH).swapaxes(1, 2) for part in (left, right)]
    total: Floats = (stacks[0] @ stacks[1].mT).sum(axis=1)
    return total if whole == left.shape[2] else total + left[:, :, whole:] @ right[:, :, whole:].mT


class _SparsePiece(Pieces):
    """A single run."""

    def __init__(self, dense: Floats, sparse: Any) -> None:
        self.dense, self.sparse = dense, sparse

    def times(self, coordinates: Floats) -> Floats:
        split = self.dense.shape[1]
        return super().times(coordinates[:, :split]) + (self.sparse @ coordinates[:, split:].T).T

    def cross(self, values: Floats) -> Floats:
        return np.concatenate([super().cross(values), (self.sparse.T @ values[0].T)[None]], axis=1)

    def gram(self, weights: Floats, other: Pieces) -> Floats:
        left = self.cross(other.dense * weights[:, None, :])
        if not isinstance(other, _SparsePiece):
            return left
        weighted = other.sparse.multiply(weights.T).tocsr()
        right = np.vstack([(weighted.T @ self.dense[0].T).T, (self.sparse.T @ weighted).toarray()])
        return np.concatenate([left, right[None]], axis=2)


class Basis:
    """How a formula's columns become a design, and its coordinates become coefficients.

    `collinear` names the columns of each exact dependence; the basis then only scales. With `absorbed`, the intercept
    is left out because other parameters play its part, and `centre` is what they must take up.
    """

    def __init__(self, matrix: Matrix, absorbed: bool = False) -> None:
        self.names = tuple(name for name in matrix.names if not (absorbed and name == "Intercept"))
        self._dense_names = [name for name in self.names if name in matrix.dense]
        width, self.collinear = len(self._dense_names), list[str]()
        sampled = spread_rows(matrix.rows, max(2048, 8 * width))
        sample = np.array([matrix.dense[name][sampled] for name in self._dense_names]).reshape(width, len(sampled))
        self._centre = np.zeros(width)
        if absorbed or "Intercept" in self.names:
            self._centre = np.where([name == "Intercept" for name in self._dense_names], 0, sample.mean(axis=1))
        factor = _triangular_factor(sample - self._centre[:, None]) / np.sqrt(len(sampled))
        factor = abs(factor) if width == 1 else factor  # so that a lone intercept is its own coordinate
        if len(sampled) < matrix.rows and _weakest(factor, self._centre)[0] < 1e-5:
            blocks = [_triangular_factor(self._centred(matrix, start)) for start in range(0, matrix.rows, _BLOCK)]
            factor = _triangular_factor(np.vstack(blocks).T) / np.sqrt(matrix.rows)
        smallest, culprits = _weakest(factor, self._centre)
        if smallest < _RANK_TOLERANCE:
            self._transform = np.diag(1 / _sizes(factor, self._centre))
        else:
            sizes = _sizes(factor, 0 * self._centre)
            self._transform = np.linalg.inv(factor / sizes) / sizes[:, None]
            culprits[:] = 0
        self._sparse_scale = np.ones(0)
        if matrix.sparse is not None:
            size = np.sqrt(np.asarray(matrix.sparse.power(2).mean(axis=0)).ravel())
            self._sparse_scale = 1 / np.where(size > 0, size, 1)
        self._assemble()
        self.collinear = [name for name, share in zip(self._dense_names, culprits) if share > 1e-6]
        if len(self.collinear) == 1 and "Intercept" in self.names and np.any(matrix.dense[self.collinear[0]]):
            self.collinear.insert(0, "Intercept")

    def to_dict(self) -> dict[str, Any]:
        """It changes no prediction, but keeps their digits where columns are nearly collinear."""
        return {"centre": self._centre.tolist(), "transform": self._transform.tolist()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], formula: Formula, absorbed: bool) -> Basis:
        basis = cls.__new__(cls)
        basis.names = tuple(name for name in formula.names if not (absorbed and name == "Intercept"))
        basis._dense_names, basis.collinear = [name for name in basis.names if name not in formula.sparse], []
        width = len(basis._dense_names)
        basis._centre = np.array(stored["centre"], float).reshape(width)
        basis._transform = np.array(stored["transform"], float).reshape(width, width)
        basis._sparse_scale = np.ones(len(basis.names) - width)
        basis._assemble()
        return basis

    def _assemble(self) -> None:
        dense = [self.names.index(name) for name in self._dense_names]
        sparse = [index for index, name in enumerate(self.names) if name not in self._dense_names]
        self.to_coefficients = np.zeros((len(self.names), len(self.names)))
        self.to_coefficients[dense, : len(dense)] = self._transform
        self.to_coefficients[sparse, np.arange(len(dense), len(self.names))] = self._sparse_scale
        self.centre = np.zeros(len(self.names))
        self.centre[dense] = self._centre
        if "Intercept" in self.names:
            self.to_coefficients[self.names.index("Intercept")] -= self.centre @ self.to_coefficients
        # The typical size of each column, which says how much a change in its coefficient matters.
        self.sizes = np.ones(len(self.names))
        self.sizes[dense] = np.linalg.norm(np.linalg.inv(self._transform), axis=0) if dense else ()

    def _centred(self, matrix: Matrix, start: int, rows: int = _BLOCK) -> Floats:
        block = np.empty((len(self._centre), min(rows, matrix.rows - start)))
        for row, name, centre in zip(block, self._dense_names, self._centre):
            np.subtract(matrix.dense[name][start : start + rows], centre, out=row)
        return block

    def design(self, matrix: Matrix) -> Design:
        dense = np.empty((len(self._centre), matrix.rows))

        def fill(start: int) -> None:
            block = self._centred(matrix, start, _FILLED_AT_ONCE)
            target = dense[:, start : start + _FILLED_AT_ONCE]
            if block.shape[1] == _FILLED_AT_ONCE and len(block):
                block, target = (part.reshape(len(part), -1, STRETCH).swapaxes(0, 1) for part in (block, target))
            np.matmul(self._transform.T, block, out=target)

        share(fill, range(0, matrix.rows, _FILLED_AT_ONCE))
        return Design(dense, None if matrix.sparse is None else matrix.sparse.multiply(self._sparse_scale).tocsr())

    def check_sparse_rank(self, design: Design) -> None:
        """Adds the dependences that involve sparse columns, which the QR factor did not see."""
        rows = design.dense.shape[1]
        gram = design.whole.gram(np.ones((1, rows)), design.whole)[0] / rows
        try:
            np.linalg.cholesky(gram - 1e-11 * np.eye(len(gram)))
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(gram)
            shares = np.linalg.norm(self.to_coefficients @ vectors[:, values < 2e-11], axis=1) * self.sizes
            self.collinear = [name for name, share in zip(self.names, shares) if share > 1e-6 * shares.max()]


def _triangular_factor(columns: Floats) -> Floats:
    """R of the QR factorisation, from those of short stretches, so that BLAS leaves no threads spinning after it."""
    width, rows = columns.shape
    if rows < 2 * STRETCH or not 0 < 4 * width <= STRETCH:
        return np.linalg.qr(columns.T, mode="r")
    whole = rows // STRETCH * STRETCH
    factors = np.asarray(np.linalg.qr(columns[:, :whole].T.reshape(-1, STRETCH, width), mode="r"))
    return _triangular_factor(np.hstack([factors.reshape(-1, width).T, columns[:, whole:]]))


def _sizes(factor: Floats, centre: Floats) -> Floats:
    # Rounding is relative to a column's size before centring, so that counts too.
    sizes = np.hypot(np.linalg.norm(factor, axis=0), 1e-2 * centre)
    return np.where(sizes > 0, sizes, 1.0)


def _weakest(factor: Floats, centre: Floats) -> tuple[float, Floats]:
    """The smallest singular value of the scaled columns, and each column's share in those that are about zero."""
    if not factor.size:
        return 1.0, np.zeros(0)
    _, values, vectors = np.linalg.svd(factor / _sizes(factor, centre))
    values = np.concatenate([values, np.zeros(len(vectors) - len(values))])
    return float(values[-1]), np.linalg.norm(vectors[values < _RANK_TOLERANCE], axis=0)


@lru_cache(maxsize=8)
def _offsets(wanted: int) -> Floats:
    stretch = np.arange(wanted)
    return stretch + (stretch * stretch * 0.6180339887498949) % 1


def spread_rows(rows: int, wanted: int) -> Ints:
    """About `wanted` rows, one from each equal stretch, at offsets that do not line up with a period in the data."""
    if rows <= 2 * wanted:
        return np.arange(rows)
    return (_offsets(wanted) * (rows / wanted)).astype(np.int64)
