"""Inverts and solves with matrices that should be positive definite, and says when they are not."""

from collections.abc import Sequence

import numpy as np

from thetahat.spec.types import Floats

FEW = 4  # rows, up to which plain Python is quicker than calling LAPACK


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


def by_elimination(entries: Sequence[float], size: int, sign: int = 1) -> list[list[float]] | None:
    """The inverse of `sign` times one small matrix, whose rows are given end to end."""
    if size == 2:  # the commonest size, written out
        first, cross, _, last = entries
        if not (sign * first > 0 and (rest := sign * (last - (share := cross / first) * cross)) > 0):
            return None
        return [[sign / first + share * (share / rest), -share / rest], [-share / rest, 1 / rest]]
    span = range(size)
    rows = [[sign * entry for entry in entries[k * size : (k + 1) * size]] for k in span]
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
    return rows
