"""Pointwise bands for curves, which have too many points to profile each."""

from __future__ import annotations

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.student import critical
from thetahat.inference.intervals import Route, tail_area
from thetahat.inference.targets import Targets, estimates, variances
from thetahat.spec.types import Floats


@np.errstate(all="ignore")
def band(fitted: Fitted, targets: Targets, level: float) -> Floats:
    """The estimates and the two ends, by the delta method, with Student's t wherever the default interval has it.

    If the range has ends, the interval is formed on the scale of a logarithm or logit, so that it stays inside them.
    """
    route = Route(fitted)
    (values, errors), freedom = estimates(fitted, targets), route.freedom(targets)
    centres = values
    if route.student and np.isfinite(freedom).all() and not targets.latent_loadings(fitted).any():
        centres, gradients = targets.at(fitted.objective, route.student.point)
        gradients = np.where(route.student.covariance.diagonal() != 0, gradients, 0)
        errors = np.sqrt(variances(gradients, route.student.covariance))
    return np.vstack([values, targets.around(centres, critical(tail_area(level), freedom) * errors)])


@np.errstate(all="ignore")
def relative_band(fitted: Fitted, targets: Targets, reference: int, level: float) -> Floats:
    """The same for positive targets as multiples of one of them, with Wald's interval for the logarithm."""
    values, gradients = targets.at(fitted.objective, fitted.point)
    slopes = gradients / values[:, None] - gradients[reference] / values[reference]
    errors = np.sqrt(variances(slopes, fitted.coordinate_covariance))
    return (
        values
        / values[reference]
        * np.exp(np.outer([0, -1, 1], critical(tail_area(level), np.full(1, np.inf)) * errors))
    )
