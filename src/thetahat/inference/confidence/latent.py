"""What is not known of the smooths and of seen groups' effects, even at the true parameters.

It adds to a prediction's variance. For a smooth that gives Wahba's (1983) interval, whose coverage is right on average
along the curve (Nychka, 1988); for a group, the mean squared error of Prasad and Rao (1990).
"""

from __future__ import annotations

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference.confidence.peak import inside_point, peaks_of
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.replication import bound_parts
from thetahat.likelihood.sum import with_parts
from thetahat.spec.types import Floats

NUDGE = 1e-4  # of a standard deviation


def nudged(fitted: Fitted, by_row: bool) -> list[Objective]:
    """The fit's objective, with the latent coefficients of its predictions moved a little in each direction."""
    parts, into = bound_parts(fitted.objective), fitted.objective.summands[0][1]
    moved = parts[0].nudged(into(fitted.point), NUDGE, "rows" if by_row else "smooths") if len(parts) == 1 else []
    return [with_parts(fitted.objective, [part]) or fitted.objective for part in moved]


def with_wider_spreads(fitted: Fitted) -> Floats:
    """The maximum, with each variance between groups raised until the log-likelihood has fallen by about 0.75.

    From few groups a variance is more often too small than too large, and then the groups are shrunk too far.
    """
    maximum, (_, into) = fitted.maximum, fitted.objective.summands[0]
    effects = (effect for term in fitted.bindings[0].arguments.latent.random for effect in term.effects)
    names, axes = {into.names.get(effect.sd, effect.sd) for effect in effects}, fitted.objective.space.axes
    point = inside_point(peaks_of(fitted)) if maximum.pinned.any() else maximum.point.copy()
    for k in (k for k, axis in enumerate(axes) if axis.name in names and fitted.objective.space.linked[k]):
        point[k] += 0.5 * np.log1p(2 * np.sqrt(1.5 * maximum.covariance[k, k]))
    return point


def freedom(fitted: Fitted) -> Floats:
    """Those of the residuals, where a spread is estimated from them."""
    (binding, *_), spare = fitted.bindings, fitted.nobs - fitted.edf
    return np.array([np.inf if binding.family.traits.discrete else max(spare, 1)])
