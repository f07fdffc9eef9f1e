"""Gathers the evidence on the end of one climb, and turns the verdict into a maximum or an error.

The evidence is the likelihood itself, so a user's family gets the same answers as a built-in one.
"""

from __future__ import annotations

import numpy as np

from thetahat.engine.solver import PEAK
from thetahat.estimation import messages
from thetahat.estimation.candidate import SAME_HEIGHT, Candidate, Maximum, inverse
from thetahat.estimation.optimality import at_its_limits, bears_out, side_slopes, ties_inside
from thetahat.estimation.surroundings import NEARLY_AS_HIGH, NO_GAIN, REAL_FALL, Surroundings
from thetahat.estimation.verdict import (
    LIMIT,
    MAXIMUM,
    RIDGE,
    UNBOUNDED,
    Evidence,
    first_look,
    out_of_range,
    verdict,
)
from thetahat.likelihood import degeneracy, replication
from thetahat.likelihood.objective import Objective
from thetahat.model.space import FAR_OUT
from thetahat.spec.errors import ConvergenceError
from thetahat.spec.joint_domains import Correlation
from thetahat.spec.types import Flags, Floats

_FARTHEST = 300.0  # on a link's scale: where a coordinate that ran off is put, so that its derivatives stay finite
_AT_LIMIT = 40  # likewise: within rounding of the end


def plain_peak(objective: Objective, candidate: Candidate) -> Maximum | None:
    """The maximum, if the candidate is one at first look."""
    if candidate.state != PEAK:
        return None
    evidence, covariances = _first_look(objective, candidate)
    if verdict(evidence) != MAXIMUM or not bears_out(objective, candidate, covariances[0]):
        return None
    if np.count_nonzero(candidate.held) or candidate.kinked or candidate.active is not None:
        return _maximum(objective, candidate)
    return Maximum(candidate.point, candidate.value, covariances[0], candidate.held)


def _first_look(objective: Objective, candidate: Candidate) -> tuple[Evidence, Floats]:
    held = candidate.held if candidate.active is None else candidate.held | candidate.active
    evidence, covariances = first_look(objective, candidate.climbs(), held[None])
    if (candidate.kinked or candidate.active is not None) and not candidate.held.any():
        evidence = evidence._replace(determined=True)  # the smoothed likelihood had a peak, and curvature says no more
    return evidence._replace(spike=candidate.is_spike(objective)), covariances


def examine(objective: Objective, candidate: Candidate) -> Maximum:
    """The maximum that the candidate is or leads to. Raises if it shows that there is none."""
    if (beyond := out_of_range(objective, candidate.point[None])).any() and not degeneracy.cause(objective):
        raise messages.out_of_range(objective.space.names[beyond.argmax()])
    if objective.geometry.often_on_boundary:
        candidate = at_its_limits(objective, candidate)
    if candidate.active is not None:
        _refuse_along_constraints(objective, candidate)
    if found := plain_peak(objective, candidate):
        return found
    evidence, view, heading = _closer_look(objective, candidate)
    outcome, candidate, linked = verdict(evidence), view.candidate, objective.space.linked
    if outcome == MAXIMUM:
        return _maximum(objective, candidate)
    if outcome == UNBOUNDED:
        moved = view.far & linked if evidence.spike or (view.far & linked).any() else view.far
        raise messages.unbounded(objective, view.movers(view.travel * moved), candidate.point)
    if outcome == RIDGE:
        if objective.sampling.is_certain(candidate.value):  # which only a limit can make the data
            raise messages.escaping(objective, view.movers(view.travel * linked))
        raise messages.ridge(list(objective.space.names) if evidence.tied else view.on_ridge())
    try:
        if outcome == LIMIT and heading is not None:
            return _limit(objective, view, heading)
        raise messages.lost(objective, candidate.point)
    except ConvergenceError:
        _refuse_along_constraints(objective, candidate)
        raise


def _closer_look(objective: Objective, candidate: Candidate) -> tuple[Evidence, Surroundings, Floats | None]:
    """Climbs on and takes profiles. Returns the evidence, the place it is about, and the direction of any escape."""
    for _ in range(4):
        polished = candidate.resumed(objective, iterations=8 if candidate.decrement < 1e-6 else 300, tolerance=1e-18)
        # Past the point where it gains anything, a climb on a ridge only wanders.
        candidate = polished if polished.state == PEAK or polished.value > candidate.value + 1e-9 else candidate
        view = Surroundings(objective, candidate)
        if candidate.is_spike(objective):
            return Evidence(spike=True), view, None
        if view.is_peak():
            tied = ties_inside(objective, candidate.climbs(), candidate.held[None])
            return Evidence(stationary=True, determined=True, tied=tied), view, None
        inside = view.one_step_back(view.leads[0]) if view.leads and candidate.decrement > NO_GAIN else None
        onward = inside if view.leads else view.past_an_inflection()
        if onward is None or onward.value < candidate.value + 10 * SAME_HEIGHT:
            break
        candidate = onward.resumed(objective, held=candidate.held)
    level = candidate.decrement < NO_GAIN or (inside is not None and candidate.value - inside.value < NEARLY_AS_HIGH)
    level = level and not (view.sharpened.any() and not view.far.any())  # or else a constraint stopped it
    heading = view.heading() if level else None
    flat = level and heading is None and view.weak.size and not (objective.geometry.constrained and view.is_vertex())
    diverged = view.far.any() or view.sharpened.any() or degeneracy.cause(objective)
    return Evidence(escaping=heading is not None, flat=bool(flat), diverged=bool(diverged)), view, heading


def _refuse_along_constraints(objective: Objective, candidate: Candidate) -> None:
    """A ridge, or a slope without end, that runs along a constraint shows only under a log barrier."""
    start = np.where(candidate.held, candidate.point, candidate.origin)
    if objective.geometry.constrained and (smooth := objective.smoothed(start, 0.3)):
        smoothed = Surroundings(smooth, candidate.resumed(smooth, start))
        if smoothed.candidate.decrement < 0.1 and not smoothed.far.any() and smoothed.is_level_both_ways():
            raise messages.ridge(smoothed.on_ridge())
        levelled = candidate.active is None and smoothed.candidate.decrement < 0.1 and smoothed.leads
        if levelled and (heading := smoothed.heading()) is not None:
            ends = smoothed.movers(heading)
            if np.isinf(list(ends.values())).any():  # at a finite end there may well be a distribution
                raise messages.escaping(objective, ends)


def _limit(objective: Objective, view: Surroundings, heading: Floats) -> Maximum:
    """The maximum at the limit that `heading` leads to, if that limit is a distribution."""
    space, candidate, ends = objective.space, view.candidate, view.movers(heading)
    if diverging := [name for name in ends if view.coefficients[space.names.index(name)]]:
        _refuse_if_all_rows_at_limit(objective, candidate, diverging[0].partition(".")[0])
        raise messages.separated(objective, diverging)
    running = view.leading(heading)
    if any(np.isinf(ends[name]) for name in ends.keys() & objective.geometry.curve_parameters) or not ends:
        raise messages.escaping(objective, ends)
    lead = int(np.argmax(abs(heading) / view.units))
    on_the_way = view.travel[lead] and (view.far[lead] or space.linked[lead])
    inside = view.one_step_back(lead) if on_the_way else None
    if not degeneracy.settles(objective, inside.point if inside else candidate.point - 0.1 * heading, candidate.point):
        raise messages.escaping(objective, ends)
    if objective.sampling.is_certain(candidate.value) and (certain := _certain_at_one_end(objective, candidate)):
        return certain
    # Go all the way, where the formula allows it, and otherwise stay as far out as the climb came.
    # A finite end is met in every digit that matters, but a positive parameter is still a valid one.
    end = np.clip(np.where(heading > 0, space.far[1], space.far[0]), -_FARTHEST, _FARTHEST)
    there = candidate.resumed(
        objective, np.where(running & space.linked, end, candidate.point), candidate.held | running
    )
    if not -SAME_HEIGHT < there.value - candidate.value < NO_GAIN or there.state != PEAK:
        there = candidate.resumed(objective, held=candidate.held | running)
    if there.state != PEAK and not there.held.all() and not objective.sampling.is_certain(there.value):
        found = examine(objective, there._replace(origin=np.where(running, there.point, there.origin)))
        return found._replace(ends={**found.ends, **ends})
    if space.coefficients.any() and not (running & space.linked).any():
        there = there._replace(active=view.sharpened & ~running & ~space.linked)  # the limit has an edge
    found = _maximum(objective, there, ends, running)
    return found if abs(there.point[lead]) >= FAR_OUT else found._replace(heading=heading / abs(heading[lead]))


def _refuse_if_all_rows_at_limit(objective: Objective, candidate: Candidate, parameter: str) -> None:
    """A parameter that is at its limit in every row has slopes that run off, but nothing is separated."""
    space = objective.space
    in_formula = np.array([name.startswith(f"{parameter}.") for name in space.names]) & (space.coefficients > 0)
    intercept, values = np.equal(space.names, f"{parameter}.Intercept"), space.parameters(candidate.point[None])
    for side in (-1, 1) if intercept.any() and in_formula.sum() > 1 and not degeneracy.cause(objective) else ():
        start = space.point(np.where(in_formula, side * _AT_LIMIT * intercept, values[0][0]))
        there = candidate.resumed(
            objective, start, candidate.held | values[1][0][in_formula].any(axis=0), iterations=20
        )
        if abs(there.value - candidate.value) < REAL_FALL:
            raise messages.at_limit(parameter, np.array(space.names)[in_formula & ~intercept].tolist())


def _certain_at_one_end(objective: Objective, candidate: Candidate) -> Maximum | None:
    """Counts that are all zero have many limits that explain them. The plainest moves one parameter to an end."""
    for coordinate, side in np.argwhere(objective.space.at_finite_ends(objective.space.far).T):
        point, alone = candidate.origin.copy(), np.arange(objective.space.size) == coordinate
        point[coordinate] = objective.space.far[side, coordinate]
        if abs(objective.values(point[None])[0]) < 1e-12:
            found = _maximum(objective, candidate._replace(point=point, value=0.0, held=alone))
            return found._replace(covariance=np.zeros_like(found.covariance), pinned=np.ones_like(alone))
    return None


def _maximum(
    objective: Objective, candidate: Candidate, ends: dict[str, float] | None = None, running: Flags | None = None
) -> Maximum:
    space, point, ends = objective.space, candidate.point, dict(ends or {})
    at_end = candidate.held & space.at_ends(point)
    pinned = at_end if running is None else at_end | running
    on_kink = candidate.held & ~pinned
    active = np.zeros(len(point), bool) if candidate.active is None else candidate.active.copy()
    for coordinate in np.flatnonzero(on_kink).tolist():
        active[coordinate] = (
            not objective.geometry.nonsmooth_at_data or np.isinf(side_slopes(objective, point[None], coordinate)).any()
        )
    values = space.parameters(point[None])[0][0]
    if (at_end | active).any():
        moved = abs(space.parameters(np.where(at_end, 0, point)[None])[1][0])
        low, high = space.domains()
        # A partial correlation of 1 or -1 makes a matrix singular, though no entry need be at an end.
        joint = {name for each in space.declared.joint if isinstance(each, Correlation) for name in each.names}
        singular = joint & {axis.name for axis, ended in zip(space.axes, at_end) if ended}
        for k, name in enumerate(space.names):
            if name in singular or moved[k] @ active > 0 or (moved[k] @ at_end > 0 and values[k] in (low[k], high[k])):
                ends.setdefault(name, float(values[k]))
            elif moved[k] @ at_end > 0 and (abs(values[k]) > objective.geometry.huge or name in space.declared.lone):
                ends.setdefault(name, float(np.sign(values[k]) * np.inf))
    pinned = pinned | active
    kinked = bool(candidate.kinked or (on_kink & ~active).any())
    information = replication.information_at_a_kink(objective, point) if kinked else -candidate.hessian
    # With every row certain, or at a jump, a coordinate has no information at all.
    pinned |= ~(information.diagonal() > (1e-9 if objective.sampling.is_certain(candidate.value) and ends else 0))
    covariance = inverse(information, pinned)
    if candidate.active is not None and not pinned.all():
        # Coordinates in an active constraint can slide along it together, which the others' errors must allow for.
        sliding = inverse(information, pinned & (candidate.held | ~candidate.active))
        if not np.isnan(sliding).any():
            covariance = np.where(pinned[:, None] | pinned, 0, sliding)
    if np.isnan(covariance).any() and on_kink.any():  # too few rows to say how sure the kink's place is
        pinned |= on_kink
        covariance = inverse(-candidate.hessian, pinned)
    if np.isnan(covariance).any() and kinked and not ends:
        raise messages.ridge(list(space.names))
    return Maximum(point, candidate.value, covariance, pinned, ends, kinked)
