"""Judges a fit by a log-likelihood written separately with NumPy and SciPy."""

import warnings

import numpy as np
import pytest
from scipy import optimize


def total(function, point):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        value = np.sum(function(*point))
    return value if np.isfinite(value) else -np.inf


def differences(function, point, steps):
    """The gradient and Hessian by central differences, in units of `steps`."""
    moves = np.diag(steps)
    gradient = np.array([total(function, point + a) - total(function, point - a) for a in moves]) / 2
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * total(function, point + s * a + t * b) for s, t in corners) / 4 for b in moves] for a in moves
    ]
    return gradient, np.array(hessian)


def assert_is_the_maximum(fit, function, *, rivals=()):
    """`function` takes the parameters in the fit's order. Checks the height, the slope and the standard errors.

    A simplex search from each of the `rivals` must find nothing higher.
    """
    point, errors = np.array(list(fit.params.values())), np.array(list(fit.se.values()))
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(total(function, point), rel=1e-9, abs=1e-8)
    steps = 1e-3 * errors
    gradient, hessian = differences(function, point, steps)
    covariance = np.linalg.inv(-hessian)
    assert 0 <= gradient @ covariance @ gradient < 1e-6
    np.testing.assert_allclose(errors, steps * np.sqrt(np.diag(covariance)), rtol=5e-3)
    assert_none_higher(fit, function, rivals)


def assert_none_higher(fit, function, starts):
    for start in starts:
        found = optimize.minimize(lambda point: min(-total(function, point), 1e300), start, method="Nelder-Mead")
        assert -found.fun <= fit.loglik + 1e-6, found.x
