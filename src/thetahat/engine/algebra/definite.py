"""Inverts and solves with matrices that should be positive definite, and says when they are not."""

import numpy as np

from thetahat.spec.types import Floats


def inverse_if_definite(matrices: Floats) -> Floats | None:
    """For one matrix or a stack. None unless every one is definite."""
    try:
        np.linalg.cholesky(matrices)
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        return None


def solve_if_definite(matrices: Floats, vectors: Floats) -> Floats | None:
    """For a stack of each."""
    try:
        np.linalg.cholesky(matrices)
        return np.linalg.solve(matrices, vectors[:, :, None])[:, :, 0]
    except np.linalg.LinAlgError:
        return None
