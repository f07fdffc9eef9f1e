"""The factorisation H = L D L' of I + A' W A, and those entries of its inverse that lie in its own pattern.

The leading columns are eliminated in rounds, within each of which no two are coupled, so that a round is one pass over
a sparse matrix. What remains is factored densely by LAPACK. The inverse follows by the recursion of Takahashi, Fagan
and Chin (1973).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from thetahat.engine.algebra.blas import threads_for
from thetahat.engine.algebra.runs import Runs
from thetahat.engine.algebra.sparse import Pattern, Symmetric
from thetahat.spec.types import Floats, Ints


class Elimination:
    """The patterns for an A whose row n has its entries in the columns `index[n]`, which rise.

    Entry k of every row lies between `bounds[k]` and `bounds[k + 1]`, and those columns are round k. Rows that share a
    column of one round must share those of the later rounds too. With `splines`, every column goes through a basis.
    """

    def __init__(self, index: Ints, bounds: Sequence[int], size: int, splines: bool = False) -> None:
        from scipy import sparse

        count, width = index.shape
        starts = np.arange(count + 1) * width
        in_runs, self.size = len(bounds) == 1 and splines and Runs.suits(index), size
        self.rows = Runs(index, size) if in_runs else Pattern(starts[:-1], starts[1:], index, size)
        lengths, places = [np.zeros(1, np.int64)], [np.zeros(0, np.int32)]
        for slot, (low, high) in enumerate(pairwise(bounds)):
            pairs = np.repeat(index[:, slot] - low, width - slot), index[:, slot:].ravel()
            filled = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), shape=(high - low, size))
            filled.sum_duplicates()
            lengths.append(np.diff(filled.indptr))
            places.append(filled.indices)
        self.form = form = Symmetric(np.cumsum(np.concatenate(lengths)), np.concatenate(places), size)
        self.rounds = [
            (slice(low, high), Pattern(form.lines[low:high] + 1, form.lines[low + 1 : high + 1], form.places, size))
            for low, high in pairwise(bounds)
        ]


class Factor:
    """Of I + A' W A, whose second term is `cells` and is overwritten. Raises LinAlgError unless it is definite.

    The last columns of A are first multiplied by `basis`, and for those the identity is replaced by diag(`prior`).
    """

    def __init__(self, plan: Elimination, cells: Floats, basis: Floats, prior: Floats) -> None:
        from scipy.linalg.lapack import dpotrf

        self.plan, self.cells, self.basis, form = plan, cells, basis, plan.form
        self.pivots, self.plain = np.empty(form.sparse), plan.size - len(basis)
        for span, pattern in plan.rounds:
            self.pivots[span] = 1 + cells[form.lines[span]]
            pattern.add_outer(cells, cells, -1 / self.pivots[span], form, cells)
        square, kept = form.square(cells), self.plain - form.sparse
        if len(basis):
            last = square[kept:, kept:]
            beside = square[:kept, kept:] @ basis
            self._last_rows = np.hstack([beside.T, basis.T @ (np.triu(last) + np.triu(last, 1).T) @ basis])
            square = np.vstack([np.hstack([square[:kept, :kept], beside]), self._last_rows])
        square.reshape(-1)[:: len(square) + 1] += np.append(np.ones(kept), prior)
        self.root: Floats
        with threads_for(len(square)):
            self.root, failed = (
                dpotrf(square.T, lower=True, overwrite_a=True, clean=False) if len(square) else (square, 0)
            )
        self.log_determinant = float(np.log(self.pivots).sum() + 2 * np.log(self.root.diagonal()).sum())
        if failed or not np.isfinite(self.log_determinant):
            raise np.linalg.LinAlgError("not positive definite")

    def solve(self, vectors: Floats) -> Floats:
        """H^-1 x, for one vector or for each line of a matrix."""
        from scipy.linalg.lapack import dpotrs

        sparse, plain, x = len(self.pivots), self.plain, np.zeros((*vectors.shape[:-1], self.plan.size))
        x[..., :plain] = vectors[..., :plain]
        for span, pattern in self.plan.rounds:
            pattern.add_transposed(self.cells, x[..., span] / -self.pivots[span], x)
        rest = vectors[..., sparse:]
        if len(self.root):
            rest = np.concatenate([x[..., sparse:plain], vectors[..., plain:] + x[..., plain:] @ self.basis], axis=-1)
            rest = dpotrs(self.root, rest.T, lower=True)[0].T
        return self._backwards(x, rest)

    def correlated(self, noise: Floats) -> Floats:
        """Takes independent standard normal values to ones whose covariance is H^-1."""
        from scipy.linalg import solve_triangular

        x, rest = np.zeros(self.plan.size), noise[len(self.pivots) :]
        x[: len(self.pivots)] = noise[: len(self.pivots)] * np.sqrt(self.pivots)
        return self._backwards(x, solve_triangular(self.root, rest, lower=True, trans=1) if len(rest) else rest)

    def _backwards(self, x: Floats, rest: Floats) -> Floats:
        """Back substitution through the rounds, given the solution for the dense columns."""
        sparse, plain = len(self.pivots), self.plain
        x[..., sparse:plain], x[..., plain:] = rest[..., : plain - sparse], rest[..., plain - sparse :] @ self.basis.T
        for span, pattern in reversed(self.plan.rounds):
            x[..., span] = (x[..., span] - pattern.times(self.cells, x)) / self.pivots[span]
        return np.concatenate([x[..., :sparse], rest], axis=-1)

    @cached_property
    def _inverses(self) -> tuple[Floats, Floats]:
        from scipy.linalg.lapack import dpotri

        form, cells, kept = self.plan.form, np.zeros(len(self.cells)), self.plain - len(self.pivots)
        square, last_rows = form.square(cells), np.zeros((0, kept))
        if len(self.basis):
            with threads_for(len(self.root)):
                upper = np.triu(dpotri(self.root, lower=True)[0].T)
            last_rows = (upper + np.triu(upper, 1).T)[kept:]
            square[:kept, :kept], square[:kept, kept:] = upper[:kept, :kept], upper[:kept, kept:] @ self.basis.T
            square[kept:, kept:] = self.basis @ last_rows[:, kept:] @ self.basis.T
        elif kept:
            square[:] = self.root.T
            with threads_for(kept):
                dpotri(square.T, lower=True, overwrite_c=True)
        for span, pattern in reversed(self.plan.rounds):
            pivots, lines = self.pivots[span], form.lines[span]
            pattern.add_product(self.cells, -1 / pivots, form, cells, cells)
            own = slice(lines[0], pattern.stops[-1])
            cells[lines] = (1 - np.add.reduceat(cells[own] * self.cells[own], lines - lines[0])) / pivots
        return cells, last_rows

    @property
    def inverse(self) -> Floats:
        """The inverse on the pattern, for the columns of A as they were before `basis`."""
        return self._inverses[0]

    @property
    def last_inverse(self) -> Floats:
        """Its block for the columns of `basis`."""
        return self._inverses[1][:, self.plain - len(self.pivots) :]

    @property
    def last_leverages(self) -> Floats:
        """For those columns, the diagonal of H^-1 (H - I), which so has no cancellation."""
        return (self._inverses[1] * self._last_rows).sum(1) if len(self.basis) else np.zeros(0)
