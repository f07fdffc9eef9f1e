"""The factorisation H = L D L' of I + A' W A, and those entries of its inverse that lie in its own pattern.

The leading columns are eliminated in rounds, within each of which no two are coupled, so that a round is one pass over
a sparse matrix. What remains is factored densely. The inverse follows by the recursion of Takahashi, Fagan
and Chin (1973).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from thetahat.engine.algebra.dense import factorise, invert
from thetahat.engine.algebra.runs import Runs
from thetahat.engine.algebra.sparse import Pattern, Symmetric
from thetahat.spec.types import Floats, Ints


class Elimination:
    """The patterns for an A whose row n has its entries in the columns `index[n]`, which rise.

    Entry k of every row lies between `bounds[k]` and `bounds[k + 1]`, and those columns are round k. Rows that share a
    column of one round must share those of the later rounds too. With `splines`, every column goes through a basis.
    """

    def __init__(self, index: Ints, bounds: Sequence[int], size: int, splines: bool = False) -> None:
        self.size = size
        kind, entries = (Runs, index[:, ::4]) if splines and Runs.suit(index) else (Pattern, index)
        starts = np.arange(len(index) + 1) * entries.shape[1]
        self.rows = kind(starts[:-1], starts[1:], entries, size)
        lengths, places = [np.zeros(1, np.int64)], [np.zeros(0, np.int64)]
        for slot, (low, high) in enumerate(pairwise(bounds)):
            keys = np.sort((index[:, slot, None] - low) * np.int64(size) + index[:, slot:], axis=None)
            lines, columns = np.divmod(keys[np.append(True, keys[1:] > keys[:-1])], size)
            lengths.append(np.bincount(lines, minlength=high - low))
            places.append(columns)
        self.form = form = Symmetric(np.cumsum(np.concatenate(lengths)), np.concatenate(places), size)
        self.rounds = [
            (slice(low, high), Pattern(form.lines[low:high] + 1, form.lines[low + 1 : high + 1], form.places, size))
            for low, high in pairwise(bounds)
        ]


class Factor:
    """Of several matrices I + A' W A, whose second terms are `cells` and are overwritten.

    The last columns of each A are first multiplied by its `basis`, and for those the identity is replaced by
    diag(`prior`). A matrix that is not definite has the log-determinant NaN.
    """

    def __init__(self, plan: Elimination, cells: Floats, basis: Floats, prior: Floats) -> None:
        self.plan, self.cells, self.basis, form = plan, cells, basis, plan.form
        self.pivots, self.plain = np.empty((len(cells), form.sparse)), plan.size - basis.shape[1]
        for span, pattern in plan.rounds:
            self.pivots[:, span] = pivots = 1 + cells.take(form.lines[span], 1)
            pattern.add_outer(cells, cells, -1 / pivots, form, cells)
        self.log_determinant: Floats = np.log(self.pivots).sum(1)
        self._root, self._kept = form.square(cells), self.plain - form.sparse  # upper triangular
        if not form.dense:
            return
        square, kept = self._root, self._kept
        if basis.size:
            beside = square[:, :kept, kept:] @ basis
            self._last_rows = np.concatenate([beside.mT, basis.mT @ _mirrored(square[:, kept:, kept:]) @ basis], 2)
            square = self._root = np.zeros((len(cells), *[kept + basis.shape[2]] * 2))
            square[:, :kept, :kept], square[:, :kept, kept:] = form.square(cells)[:, :kept, :kept], beside
            square[:, kept:] = self._last_rows
        diagonals = np.einsum("pii->pi", square)
        diagonals[:, :kept] += 1
        diagonals[:, kept:] += prior
        self.log_determinant += np.where(list(map(factorise, square)), 2 * np.log(diagonals).sum(1), np.nan)

    def solve(self, vectors: Floats) -> Floats:
        """H^-1 x, for each matrix's vectors."""
        from scipy.linalg.lapack import dpotrs

        lines = vectors if vectors.ndim == 3 else vectors[:, None]
        sparse, plain, x = self.plan.form.sparse, self.plain, np.zeros((*lines.shape[:2], self.plan.size))
        x[..., :plain] = lines[..., :plain]
        for span, pattern in self.plan.rounds:
            pattern.add_transposed(self.cells, x[..., span] / -self.pivots[:, None, span], x)
        rest = lines[..., sparse:]
        if rest.size:
            rest = np.concatenate([x[..., sparse:plain], lines[..., plain:] + x[..., plain:] @ self.basis], axis=2)
            for root, sides in zip(self._root, rest):
                dpotrs(root.T, sides.T, lower=True, overwrite_b=True)
        return self._backwards(x, rest).reshape(vectors.shape)

    def correlated(self, noise: Floats) -> Floats:
        """Takes independent standard normal values to ones whose covariance is H^-1."""
        from scipy.linalg import solve_triangular

        sparse, x = self.plan.form.sparse, np.zeros((len(noise), 1, self.plan.size))
        x[:, 0, :sparse], rest = noise[:, :sparse] * np.sqrt(self.pivots), noise[:, sparse:]
        rest = np.array([solve_triangular(*each) for each in zip(self._root, rest)]) if rest.size else rest
        return self._backwards(x, rest[:, None])[:, 0]

    def _backwards(self, x: Floats, rest: Floats) -> Floats:
        """Back substitution through the rounds, given the solution for the dense columns."""
        sparse, plain, kept = self.plan.form.sparse, self.plain, self._kept
        if rest.size:
            x[..., sparse:plain], x[..., plain:] = rest[..., :kept], rest[..., kept:] @ self.basis.mT
        for span, pattern in reversed(self.plan.rounds):
            x[..., span] = (x[..., span] - pattern.times(self.cells, x)) / self.pivots[:, None, span]
        return np.concatenate([x[..., :sparse], rest], axis=2) if self.basis.size else x

    def regression(self) -> Any:
        """With the first matrix as a precision, the sparse slopes of each column's mean in the dense columns."""
        from scipy import sparse

        form = self.plan.form
        cells = self.cells[0, : len(form.places)] / -np.repeat(self.pivots[0], np.diff(form.lines))
        cells[form.lines[:-1]] = 0
        step = sparse.csr_array((cells, form.places, form.lines), (form.sparse, form.size))
        found = sparse.eye_array(form.size, form.dense, k=-form.sparse, format="csr")
        for _ in self.plan.rounds:  # each substitution settles one more round, from the last
            found = sparse.vstack([step @ found, found[form.sparse :]], format="csr")
        return found

    @cached_property
    def _inverses(self) -> tuple[Floats, Floats]:
        form, cells, kept, basis = self.plan.form, np.zeros(self.cells.shape), self._kept, self.basis
        square, last_rows = form.square(cells), np.zeros((len(cells), 0, kept))
        dense = np.empty(self._root.shape) if basis.size else square
        for pair in zip(self._root, dense) if form.dense else ():
            invert(*pair)
        if basis.size:
            last_rows = dense[:, kept:]
            square[:, :kept, :kept], square[:, :kept, kept:] = dense[:, :kept, :kept], dense[:, :kept, kept:] @ basis.mT
            square[:, kept:, kept:] = basis @ last_rows[..., kept:] @ basis.mT
        for span, pattern in reversed(self.plan.rounds):
            pivots, lines = self.pivots[:, span], form.lines[span]
            pattern.add_product(self.cells, -1 / pivots, form, cells, cells)
            products = cells[:, lines[0] : pattern.stops[-1]] * self.cells[:, lines[0] : pattern.stops[-1]]
            cells[:, lines] = (1 - np.add.reduceat(products, lines - lines[0], 1)) / pivots
        return cells, last_rows

    @property
    def inverse(self) -> Floats:
        """The inverse on the pattern, for the columns of A as they were before `basis`."""
        return self._inverses[0]

    @property
    def last_inverse(self) -> Floats:
        """Its block for the columns of `basis`."""
        return self._inverses[1][..., self._kept :]

    @property
    def last_leverages(self) -> Floats:
        """For those columns, the diagonal of H^-1 (H - I), which so has no cancellation."""
        return (self._inverses[1] * self._last_rows).sum(2) if self.basis.size else np.zeros((len(self.cells), 0))


def _mirrored(upper: Floats) -> Floats:
    order = np.arange(upper.shape[1])
    return np.where(order >= order[:, None], upper, upper.mT)
