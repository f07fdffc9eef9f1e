"""Maxima on a non-smooth surface that the graph does not show, as where an end of the support meets a censored row."""

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.differences import differences
from thetahat.engine.solver import PEAK, climb
from thetahat.estimation.candidate import Candidate
from thetahat.likelihood.objective import Objective
from thetahat.spec.types import Floats, Ints

_PROBE = 1e-6  # in units: over this step a non-smooth top falls in proportion, and a smooth one by its square
_OFFSETS = np.concatenate([-np.geomspace(0.5, 1e-7, 12), [0], np.geomspace(1e-7, 0.5, 12)])
_ZOOMS, _HALF = 16, np.linspace(0, 1, 9)[1:]  # eightfold each time, down to the last digit
_MOST_WORK = 300_000  # nanoseconds for one evaluation, of which this takes tens of thousands


def follow_surface(objective: Objective, candidate: Candidate) -> Candidate:
    """The highest point of the non-smooth surface that stopped a climb, if there is such a surface and such a point.

    The highest value across the surface is a smooth function of the other coordinates, so Newton's method climbs that.
    """
    if objective.work > _MOST_WORK or candidate.is_spike(objective):
        return candidate
    units = candidate.units_at_origin(objective)
    steps = np.diag(np.where(candidate.held, 0, _PROBE * units))
    sides = objective.values(np.vstack([candidate.point + steps, candidate.point - steps])).reshape(2, -1)
    falls = np.where(candidate.held, 0, np.nan_to_num(2 * candidate.value - sides.sum(0), nan=np.inf))
    lead = int(falls.argmax())
    # A constraint or a spike falls by much more, and a climb that ran off was not stopped by a surface.
    linked, travel = objective.space.linked, abs(candidate.point - candidate.origin)
    ran_off = ~candidate.held & (travel > np.where(linked, 10, 1e3 * units))
    if ran_off.any() or not 100 * _PROBE**2 < falls[lead] / objective.weight[0] < 0.05:
        return candidate
    farther = objective.values(candidate.point + np.outer([-3, 3], steps[lead]))
    if abs((2 * candidate.value - farther.sum()) / falls[lead] - 9) < 1:  # the top is smooth, and merely narrow
        return candidate
    moving = ~candidate.held & (np.arange(objective.space.size) != lead)
    latest, lengths = candidate.point.copy(), 1e-3 * units

    def heights(points: Floats) -> Floats:
        return _best_across(objective, points, lead, latest[lead], units[lead])[1]

    def evaluate(points: Floats, _: Ints) -> Derivatives:
        place, height = _best_across(objective, points, lead, latest[lead], units[lead])
        if height[0] > -np.inf:
            latest[lead] = place[0]
        value, gradient, hessian, _ = differences(heights, points[0], lengths, 0.05 * units, moving)
        return np.array([value]), gradient[None], hessian[None]

    top = climb(
        evaluate, candidate.point[None], objective.weight[:1], linked, ~moving[None], iterations=12, tolerance=1e-10
    )
    if top.states[0] != PEAK:
        return candidate
    point = top.points[0]
    (point[lead],), (value,) = _best_across(objective, point[None], lead, latest[lead], units[lead])
    if not value > candidate.value - 1e-9:
        return candidate
    if (free := candidate.resumed(objective, point, iterations=20)).state == PEAK:  # the surface led to a smooth peak
        return free
    return candidate._replace(point=point, value=float(value), state=PEAK, kinked=True)


def _best_across(objective: Objective, points: Floats, lead: int, near: float, unit: float) -> tuple[Floats, Floats]:
    """For each point, the best place along one coordinate and the value there, which is -inf if there is none."""
    each, places, best = np.arange(len(points)), np.tile(near + unit * _OFFSETS, (len(points), 1)), []
    for zoom in range(_ZOOMS):
        trials = np.repeat(points, places.shape[1], axis=0)
        trials[:, lead] = places.ravel()
        values = np.nan_to_num(objective.values(trials), nan=-np.inf, neginf=-np.inf).reshape(places.shape)
        top = values.argmax(1)
        best.append(values[each, top])
        if not zoom:
            inside = (top > 0) & (top < len(_OFFSETS) - 1)
        below, centre, above = (places[each, np.clip(top + step, 0, places.shape[1] - 1), None] for step in (-1, 0, 1))
        places = np.hstack([centre + (below - centre) * _HALF[::-1], centre, centre + (above - centre) * _HALF])
    # A spike goes on rising as it is neared.
    return centre[:, 0], np.where(inside & (best[-1] - best[-6] < 1e-6), best[-1], -np.inf)
