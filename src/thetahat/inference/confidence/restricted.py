"""Allowing for the coefficients that were estimated along with a spread, as restricted maximum likelihood does."""

from __future__ import annotations

from functools import partial

import numpy as np

from thetahat.engine.solver import PEAK
from thetahat.estimation.candidate import Maximum, ascend, inverse, is_healthy
from thetahat.estimation.fitted import Fitted
from thetahat.estimation.search import maximise
from thetahat.inference.confidence.student import Student
from thetahat.inference.targets import Targets
from thetahat.likelihood import proposals
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import EstimationError
from thetahat.spec.types import Flags, Floats, Ints

_STEP = 1e-3  # of a standard error
_MOST_FREEDOM = 1e6


def residual_freedom(fitted: Fitted, coefficients: Flags) -> float:
    return np.inf if coefficients.all() else float(fitted.nobs - coefficients.sum())


def exact_student(fitted: Fitted, coefficients: Flags) -> Student:
    """For a linear normal model, with the variance divided by n - p."""
    freedom = residual_freedom(fitted, coefficients)
    covariance = fitted.maximum.covariance * np.outer(coefficients, coefficients)
    covariance *= 1 if coefficients.all() else fitted.nobs / freedom
    point, degrees = fitted.maximum.point, lambda gradients: np.full(len(gradients), freedom)
    return Student(fitted.objective, point, covariance, degrees, "exact", coefficients)


def exact_spread(fitted: Fitted, coefficients: Flags, targets: Targets, which: Ints, tail: float) -> Floats:
    """The ends for functions of its sigma alone, from n s^2 / sigma^2 ~ chi-square(n - p)."""
    from scipy import special

    squares = special.chdtri(residual_freedom(fitted, coefficients), np.array([tail, 1 - tail]))
    points = fitted.maximum.point + np.outer(0.5 * np.log(fitted.nobs / squares), ~coefficients)
    values = targets.function(fitted.objective, np.repeat(points, len(which), 0), np.tile(which, 2), None, 0)[0]
    return np.sort(values.reshape(2, -1), axis=0)


def nearby_maximum(objective: Objective, start: Floats) -> Maximum | None:
    found, free = ascend(objective, start[None]), np.zeros(objective.space.size, bool)
    covariance = inverse(-found.hessians, free)
    if found.states[0] == PEAK and is_healthy(
        covariance, found.hessians, found.points, found.units, objective.space.linked
    ):
        return Maximum(found.points[0], float(found.values[0]), covariance[0], free)
    return None


def restricted_fit(fitted: Fitted, likelihood: Objective) -> Fitted | None:
    """A variance that is zero by maximum likelihood need not be so here, and then the whole search is needed."""
    try:
        near = None if fitted.maximum.pinned.any() else nearby_maximum(likelihood, fitted.maximum.point)
        return Fitted(likelihood, near or maximise(likelihood, thorough=False))
    except EstimationError:
        return None


def satterthwaite(fitted: Fitted, restricted: Fitted, coefficients: Flags, correlated: Flags) -> Student:
    """A variance v(x) of the coefficients has 2 v^2 / var(v) degrees of freedom, with var(v) by the delta method."""
    point, pinned = restricted.maximum.point, restricted.maximum.pinned
    others = ~coefficients & ~pinned
    roots = np.zeros((others.sum(), len(point)))
    roots[:, others] = np.linalg.cholesky(restricted.maximum.covariance[np.ix_(others, others)]).T
    steps = _STEP / np.maximum(abs(roots * restricted.objective.space.linked).max(1, initial=0), 1)
    # The cheaper curvature, the expected or average information, is exact for the coefficients of a linear model.
    cheaper = proposals.far_from_peak(restricted.objective) or restricted.objective
    hessians = cheaper.derivatives(np.vstack([point, point + steps[:, None] * roots]))[2]
    covariances = inverse(-hessians, np.tile(~coefficients, (len(hessians), 1)))
    information = inverse(restricted.maximum.covariance, pinned)
    covariance = inverse(information, ~(coefficients | (correlated & ~pinned))) * np.outer(coefficients, coefficients)
    changes = (covariances[1:] - covariances[0]) / steps[:, None, None]
    whole = covariances[0] + covariance - inverse(information, ~coefficients)
    # Only a variance that is estimated from the residuals is limited to their degrees of freedom.
    counts = all(binding.family.traits.discrete for binding in fitted.bindings)
    freedom = partial(
        _satterthwaite, whole, changes, _MOST_FREEDOM if counts else float(fitted.nobs - coefficients.sum())
    )
    return Student(fitted.objective, point, covariance, freedom, "t", coefficients)


def _satterthwaite(covariance: Floats, changes: Floats, most: float, gradients: Floats) -> Floats:
    variances, slopes = (((gradients @ each) * gradients).sum(-1) for each in (covariance, changes))
    return np.clip(np.nan_to_num(2 * variances**2 / (slopes**2).sum(0), nan=most), 1, most)


def for_a_field(student: Student, most: float) -> Student:
    """There v is nearly a product of the covariance's parameters and not a sum, so it is log v that is near normal.

    The log of a chi-square has the variance trigamma(df / 2), about 2 / (df - 1), where the delta method has 2 / df.
    """
    return student._replace(freedom=lambda gradients: np.minimum(student.freedom(gradients) + 1, most))
