"""What the end of a climb is, as a pure function of the evidence. Single fits and batches are judged alike."""

from typing import NamedTuple

import numpy as np

from thetahat.engine.solver import PEAK, Climbs
from thetahat.estimation.candidate import WIDEST_LINKED, inverse, is_healthy
from thetahat.estimation.optimality import ties_inside
from thetahat.likelihood.objective import Objective
from thetahat.spec.types import Flags, Floats, Ints, Value

UNDECIDED, MAXIMUM, LIMIT, RIDGE, UNBOUNDED = range(5)

_LARGEST = 1e305  # of a parameter, and of its reciprocal: about where doubles end
_RESOLUTION = 1e-13  # of a coordinate: a peak as narrow as this may be a spike on tied values


class Evidence(NamedTuple):
    """Each is a flag, or one for each climb of a batch. What has not been looked into is False."""

    stationary: Value = False  # no free coordinate can gain
    determined: Value = False  # the likelihood falls in every direction, by its curvature or by its profile
    spike: Value = False  # a density has collapsed onto some of the data
    tied: Value = False  # it is held at a limit, and the profile is as high well inside
    escaping: Value = False  # the likelihood levels off in one direction, and falls in the opposite one
    flat: Value = False  # it is level both ways in some direction
    diverged: Value = False  # the climb ran far, or the curvature grew without limit


def verdict(evidence: Evidence) -> Value:
    """The outcome of the first rule that the evidence meets."""
    rules = (
        (evidence.spike, UNBOUNDED),
        (evidence.tied, RIDGE),
        (evidence.stationary & evidence.determined, MAXIMUM),
        (evidence.escaping, LIMIT),
        (evidence.flat, RIDGE),
        (evidence.diverged, UNBOUNDED),
    )
    outcome: Value = UNDECIDED
    for met, then in reversed(rules):
        if met is not False:
            outcome = np.where(met, then, outcome)
    return outcome


def has_faded(objective: Objective, covariances: Floats) -> Value:
    """Whether the coefficients of a formula with a link have next to no information, as at their parameter's limit."""
    return (covariances.diagonal(0, -2, -1)[..., objective.space.unitless] > WIDEST_LINKED).any(-1)


def out_of_range(objective: Objective, points: Floats, problems: Ints | None = None) -> Flags:
    """The parameters at each point that no floating-point number holds, which a change of coordinates can reach."""
    space = objective.space
    if not (space.declared.substitutions or space.declared.joint):
        return np.zeros((len(points), 1), bool)
    values, slopes = space.parameters(np.where(space.linked, 0, points), problems)
    sizes = np.maximum(abs(values), abs(slopes).max(axis=2))
    beyond: Flags = (sizes < 1 / _LARGEST) | (sizes > _LARGEST)
    return beyond & ~space.constant if beyond.any() else beyond


def first_look(
    objective: Objective, climbs: Climbs, held: Flags, problems: Ints | None = None
) -> tuple[Evidence, Floats]:
    """The evidence in the ends of some climbs, and the inverse of each one's information."""
    linked, covariances = objective.space.linked, inverse(-climbs.hessians, held)
    determined = is_healthy(covariances, climbs.hessians, climbs.points, climbs.units, linked)
    resolution = _RESOLUTION * np.where(linked, 1, climbs.points)
    determined &= ((covariances.diagonal(0, 1, 2) > resolution * resolution) | held).all(1)
    determined &= ~has_faded(objective, covariances)
    tied = ties_inside(objective, climbs, held, problems) if np.count_nonzero(held) else False
    return Evidence(climbs.states == PEAK, determined, tied=tied), covariances
