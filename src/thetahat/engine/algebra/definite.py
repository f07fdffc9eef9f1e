"""Inverts and solves with matrices that should be positive definite, and says when they are not."""

import numpy as np

from thetahat.spec.types import Floats

_MANY, _SMALL = 200, 5  # matrices and their order, at which LAPACK's cost for each call outweighs its work


def inverse_if_definite(matrices: Floats) -> Floats | None:
    """For one matrix or a stack. None unless every one is definite."""
    return _solved(matrices, np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape))


def solve_if_definite(matrices: Floats, vectors: Floats) -> Floats | None:
    """For a stack of each."""
    found = _solved(matrices, vectors[:, :, None])
    return None if found is None else found[:, :, 0]


def _solved(matrices: Floats, right: Floats) -> Floats | None:
    if len(matrices) < _MANY or (order := matrices.shape[-1]) > _SMALL:
        try:
            np.linalg.cholesky(matrices)
            return np.linalg.solve(matrices, right)
        except np.linalg.LinAlgError:
            return None
    columns = np.concatenate([matrices.T, right.T]).copy()  # Gauss-Jordan elimination, with the stack last
    for k in range(order):
        if not (columns[k, k] > 0).all():
            return None
        line = columns[k + 1 :, k] / columns[k, k]
        columns[k + 1 :] -= line[:, None] * columns[k]
        columns[k + 1 :, k] = line
    return columns[order:].T
