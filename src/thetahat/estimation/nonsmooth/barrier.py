"""Maxima at the non-smooth points and on the constraints that the model's graph shows.

`abs` and `max` are replaced by smooth versions, and constraints by log barriers. The maximum is then followed as these
tend to the real thing: the central path of an interior-point method.
"""

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK, RUNNING, STALLED
from thetahat.estimation.candidate import Candidate
from thetahat.estimation.optimality import at_its_limits
from thetahat.likelihood.objective import Objective
from thetahat.spec.types import Floats

_SOFT_ENOUGH = 3e-3  # under a harder barrier, rounding hides the curvature along a constraint beside that across it
_LEAD_IN = np.geomspace(100, 1, 7)
_PATH = np.logspace(-0.5, -9.5, 10)  # a factor of ten a step, down to where the barrier moves no reported digit
_ON_CONSTRAINT = 1e10  # a start that is stiffer than the others by this factor is feasible only by rounding
_RAN_OFF = 12  # on a link's scale: a factor of 160,000 from the start


def follow_path(objective: Objective, candidate: Candidate, others: Floats) -> Candidate:
    """Follows the maximum of ever less smoothed versions of the objective.

    The path must begin strictly inside the constraints, so at one of the `others` if the candidate began on one.
    """
    if not objective.geometry.nonsmooth_at_data:
        # A start that is held short of an end was put on a constraint, and must be free to slide along it.
        candidate = candidate._replace(held=candidate.held & objective.space.at_ends(candidate.point))
    origins = np.vstack([candidate.origin, np.where(candidate.held, candidate.origin, others)])
    heights, _, hessians = (objective.smoothed(candidate.origin, 0.3) or objective).derivatives(origins)
    stiffness = np.where(heights > -np.inf, np.nan_to_num(abs(hessians).max((1, 2)), nan=np.inf), np.inf)
    candidate = candidate._replace(origin=origins[(stiffness < _ON_CONSTRAINT * stiffness.min()).argmax()])
    found = _followed(objective, candidate, candidate.origin, _PATH)
    # So much smoothing can lead to a lower peak. But a climb that had levelled off was at a smooth point.
    if found is candidate and objective.geometry.nonsmooth_elsewhere and candidate.decrement > 1e-4:
        return _followed(objective, candidate, candidate.point, _PATH[2:])
    return found


def _followed(objective: Objective, candidate: Candidate, start: Floats, softnesses: Floats) -> Candidate:
    if (smooth := objective.smoothed(start, softnesses[0])) is None:
        return candidate
    current = _first_peak(objective, smooth, candidate._replace(point=start), softnesses[0])
    if current.state != PEAK:  # the trouble is not a lack of smoothness
        lower = current.state == INVALID or candidate.value > current.value
        return candidate if lower else current.resumed(objective, iterations=0)
    first, gains, curvature, hardening = current, (0.0, 0.0), current.hessian.diagonal(), 1.0
    for softness in softnesses[1:]:
        following = _climbed(objective.smoothed(current.point, softness) or objective, current, softness)
        if following.state == INVALID:
            return candidate
        if not objective.values(following.point[None])[0] > -np.inf:
            break  # so near a constraint that the last step rounded onto its far side
        current, gains = following, (gains[1], following.value - current.value)
        if current.state != STALLED:  # far from zero, rounding stops the path well before its end
            curvature, hardening = current.hessian.diagonal(), softnesses[0] / softness
    value = float(objective.derivatives(current.point[None])[0][0])
    if not value > candidate.value - 1e-6:
        return candidate
    stiffened = (abs(curvature) > np.clip(0.01 * hardening, 5, 1e5) * abs(first.hessian.diagonal())) & ~current.held
    ran_off = (objective.space.linked & ~current.held & (abs(current.point - candidate.origin) > _RAN_OFF)).any()
    # Towards a maximum the gains shrink tenfold a step, and up a spike they do not.
    rises_on = gains[1] > max(1e-4, 0.2 * gains[0]) and not objective.geometry.nonsmooth_elsewhere
    if ran_off or rises_on or not (objective.geometry.nonsmooth_elsewhere or stiffened.any()):
        return current.resumed(objective, iterations=0 if objective.geometry.nonsmooth_elsewhere else 50)
    if objective.geometry.nonsmooth_elsewhere:
        return current._replace(value=value, state=PEAK, kinked=True, active=None)
    soft = objective.smoothed(first.point, _SOFT_ENOUGH) or objective
    tangential = first.resumed(soft, iterations=60, tolerance=1e-18).hessian
    return current._replace(value=value, state=PEAK, kinked=False, active=stiffened, hessian=tangential)


def _climbed(smooth: Objective, candidate: Candidate, softness: float, steps: int = 80) -> Candidate:
    tolerance = 1e-6 * softness**0.6
    if smooth.geometry.constrained:  # a last step that promises more than the barrier's strength would cross one
        tolerance = min(tolerance, 0.01 * softness / smooth.weight[0])
    return candidate.resumed(smooth, iterations=steps, tolerance=tolerance)


def _first_peak(objective: Objective, smooth: Objective, start: Candidate, softness: float) -> Candidate:
    """The top of the most smoothed objective."""
    current = _climbed(smooth, start, softness, 80 if objective.geometry.unbounded else 500)
    if current.state == RUNNING and objective.geometry.constrained and not objective.geometry.nonsmooth_elsewhere:
        # Among many constraints a climb creeps from one to the next, unless stronger barriers first centre it.
        led = start
        for stronger in softness * _LEAD_IN:
            led = _climbed(objective.smoothed(start.point, stronger) or objective, led, stronger)
        current = led if led.state in (PEAK, LEVEL) else current
    if current.state == LEVEL:  # a constraint that ties several coordinates makes the last steps to a peak slow
        current = current.resumed(smooth, iterations=30)
    if current.state == LEVEL and objective.geometry.edge_parameters:  # one end of the support may be an edge as well
        current = at_its_limits(smooth, current)
    return current
