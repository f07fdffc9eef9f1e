"""Maxima on corners and against walls that the model's graph shows, reached by rounding those off."""

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK
from thetahat.estimation.candidate import Candidate
from thetahat.estimation.diagnosis import at_its_limits
from thetahat.models.objective import Objective
from thetahat.spec.types import Floats


def through_smoothing(objective: Objective, candidate: Candidate, others: Floats) -> Candidate:
    """Follows the maximum of ever less rounded versions of the objective.

    The path must begin strictly inside the walls, so at one of the `others` if the candidate began on one.
    """
    origins = np.vstack([candidate.origin, np.where(candidate.held, candidate.origin, others)])
    heights, _, hessians = (objective.smoothed(candidate.origin, 0.3) or objective).derivatives(origins)
    stiffness = np.where(heights > -np.inf, np.nan_to_num(abs(hessians).max((1, 2)), nan=np.inf), np.inf)
    # A start that only rounding keeps off a wall is as bad as one on it.
    candidate = candidate._replace(origin=origins[(stiffness < 1e10 * stiffness.min()).argmax()])
    found = _followed(objective, candidate, candidate.origin, np.logspace(-0.5, -9.5, 10))
    # So much rounding can lead to a lower peak. But a climb that had levelled off was not stopped by a corner.
    if found is candidate and objective.has_corners and candidate.decrement > 1e-4:
        return _followed(objective, candidate, candidate.point, np.logspace(-2.5, -9.5, 8))
    return found


def _followed(objective: Objective, candidate: Candidate, start: Floats, softnesses: Floats) -> Candidate:
    current = candidate._replace(point=start)
    curvature, held, gain = np.zeros(0), candidate.held, 0.0
    for softness in softnesses:
        if (smooth := objective.smoothed(current.point, softness)) is None:
            return candidate
        steps = 80 if curvature.size or objective.unbounded else 500  # the first climb may have far to go along a wall
        following = current.resumed(smooth, iterations=steps, tolerance=1e-6 * softness**0.6)
        if following.state == INVALID:
            return candidate
        if curvature.size and not objective.values(following.point[None])[0] > -np.inf:
            break  # so near a wall that the last step rounded onto its far side
        current, gain = following, following.value - current.value
        if not curvature.size:
            if objective.edge_parameters and current.state == LEVEL:  # one end of the support may be an edge as well
                current = at_its_limits(smooth, current)
                held = current.held
            curvature = abs(current.hessian.diagonal())
            if current.state != PEAK:  # the trouble is not the corners
                return candidate if candidate.value > current.value else current.resumed(objective, iterations=0)
    value = float(objective.derivatives(current.point[None])[0][0])
    if not value > candidate.value - 1e-6:
        return candidate
    stiffened = (abs(current.hessian.diagonal()) > 1e5 * curvature) & ~held
    ran_off = (objective.linked & ~held & (abs(current.point - candidate.origin) > 12)).any()
    rises_on = gain > 1e-4 and not objective.has_corners  # as it does up a spike
    if ran_off or rises_on or not (objective.has_corners or stiffened.any()):
        return current.resumed(objective, iterations=0 if objective.has_corners else 50)
    walled = None if objective.has_corners else stiffened
    return current._replace(value=value, state=PEAK, kinked=objective.has_corners, walled=walled)
