"""Inverts and solves with matrices that should be positive definite, and says when they are not."""

import numpy as np

from thetahat.spec.types import Floats

_SMALL = 9  # entries, up to which plain Python is quicker than calling LAPACK


def inverse_if_definite(matrices: Floats) -> Floats | None:
    """For one matrix or a stack. None unless every one is definite."""
    if matrices.size <= _SMALL and 0 < matrices.size == matrices.shape[-1] ** 2:
        return _by_elimination(matrices)
    try:
        np.linalg.cholesky(matrices)
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        return None


def solve_if_definite(matrices: Floats, vectors: Floats) -> Floats | None:
    """For a stack of each."""
    if matrices.size <= _SMALL and len(matrices) == 1:
        inverse = _by_elimination(matrices)
        return None if inverse is None else vectors.dot(inverse[0])
    try:
        np.linalg.cholesky(matrices)
        return np.linalg.solve(matrices, vectors[:, :, None])[:, :, 0]
    except np.linalg.LinAlgError:
        return None


def _by_elimination(matrix: Floats) -> Floats | None:
    rows = matrix.reshape(matrix.shape[-2:]).tolist()
    span = range(len(rows))
    for k, own in enumerate(rows):
        pivot, own[k] = own[k], 1.0
        if not pivot > 0:
            return None
        for j in span:
            own[j] /= pivot
        for other in rows:
            if other is not own:
                share, other[k] = other[k], 0.0
                for j in span:
                    other[j] -= share * own[j]
    return np.array(rows, ndmin=matrix.ndim)
