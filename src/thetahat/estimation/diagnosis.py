"""Gathers the evidence on the end of one climb, and turns the verdict into a maximum or an error.

The evidence is the likelihood itself, so a user's family gets the same answers as a built-in one.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.engine.solver import INVALID, PEAK, RUNNING, STALLED
from thetahat.estimation import messages
from thetahat.estimation.candidate import FARTHEST, SAME_HEIGHT, Candidate, Maximum, inverse
from thetahat.estimation.optimality import at_its_limits, side_slopes, ties_inside
from thetahat.estimation.verdict import (
    LIMIT,
    MAXIMUM,
    RIDGE,
    UNBOUNDED,
    Evidence,
    first_look,
    has_faded,
    out_of_range,
    verdict,
)
from thetahat.likelihood import degeneracy, replication
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import ConvergenceError
from thetahat.spec.joint_domains import Correlation
from thetahat.spec.types import Flags, Floats

_FAR = 6.0  # on a link's scale: a factor of 400
_FAR_UNLINKED = 30  # as a multiple of the coordinate's start, or of its unit
_SHARPENED = 1e3  # the factor by which a standard error shrinks on the way to a spike or a constraint
_LEVEL = 1e-3  # a Newton decrement that leaves no gain that a test or an interval would notice
_NEARLY_AS_HIGH = 1e-2  # of log-likelihood, likewise, one step back from a limit
_AT_LIMIT = 40  # on a link's scale: within rounding of the end
_WIDE = 100  # a standard error of so many times its coordinate, or that one's unit, may be a plateau's
_FALL = 1e-5  # of log-likelihood: more than a converged profile can be wrong by


def plain_peak(objective: Objective, candidate: Candidate) -> Maximum | None:
    """The maximum, if the candidate is one at first look."""
    if candidate.state != PEAK:
        return None
    evidence, covariances = _first_look(objective, candidate)
    if verdict(evidence) != MAXIMUM:
        return None
    if np.count_nonzero(candidate.held) or candidate.kinked or candidate.active is not None:
        return _maximum(objective, candidate)
    return Maximum(candidate.point, candidate.value, covariances[0], candidate.held)


def _first_look(objective: Objective, candidate: Candidate) -> tuple[Evidence, Floats]:
    held = candidate.held if candidate.active is None else candidate.held | candidate.active
    evidence, covariances = first_look(objective, candidate.climbs(), held[None])
    if (candidate.kinked or candidate.active is not None) and not candidate.held.any():
        evidence = evidence._replace(determined=True)  # the smoothed likelihood had a peak, and curvature says no more
    return evidence._replace(spike=degeneracy.is_spike(objective, candidate.point, candidate.value)), covariances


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
        raise messages.ridge(objective, list(objective.space.names) if evidence.tied else view.on_ridge())
    try:
        if outcome == LIMIT and heading is not None:
            return _limit(objective, view, heading)
        raise messages.lost(objective, candidate.point)
    except ConvergenceError:
        _refuse_along_constraints(objective, candidate)
        raise


def _closer_look(objective: Objective, candidate: Candidate) -> tuple[Evidence, _View, Floats | None]:
    """Climbs on and takes profiles. Returns the evidence, the place it is about, and the direction of any escape."""
    for _ in range(4):
        polished = candidate.resumed(objective, iterations=8 if candidate.decrement < 1e-6 else 300, tolerance=1e-18)
        # Past the point where it gains anything, a climb on a ridge only wanders.
        candidate = polished if polished.state == PEAK or polished.value > candidate.value + 1e-9 else candidate
        view = _View(objective, candidate)
        if degeneracy.is_spike(objective, candidate.point, candidate.value):
            return Evidence(spike=True), view, None
        if view.is_peak():
            return (
                Evidence(True, True, tied=ties_inside(objective, candidate.climbs(), candidate.held[None])),
                view,
                None,
            )
        inside = view.one_step_back(view.leads[0]) if view.leads and candidate.decrement > _LEVEL else None
        onward = inside if view.leads else view.past_an_inflection()
        if onward is None or onward.value < candidate.value + 10 * SAME_HEIGHT:
            break
        candidate = onward.resumed(objective, held=candidate.held)
    level = candidate.decrement < _LEVEL or (inside is not None and candidate.value - inside.value < _NEARLY_AS_HIGH)
    level = level and not (view.sharpened.any() and not view.far.any())  # or else a constraint stopped it
    heading = view.heading() if level else None
    flat = level and heading is None and view.weak.size and not (objective.geometry.constrained and view.is_vertex())
    diverged = view.far.any() or view.sharpened.any() or degeneracy.cause(objective)
    return Evidence(escaping=heading is not None, flat=bool(flat), diverged=bool(diverged)), view, heading


def _refuse_along_constraints(objective: Objective, candidate: Candidate) -> None:
    """A ridge, or a slope without end, that runs along a constraint shows only under a log barrier."""
    start = np.where(candidate.held, candidate.point, candidate.origin)
    if objective.geometry.constrained and (smooth := objective.smoothed(start, 0.3)):
        smoothed = _View(smooth, candidate.resumed(smooth, start))
        if smoothed.candidate.decrement < 0.1 and not smoothed.far.any() and smoothed.is_level_both_ways():
            raise messages.ridge(objective, smoothed.on_ridge())
        levelled = candidate.active is None and smoothed.candidate.decrement < 0.1 and smoothed.leads
        if levelled and (heading := smoothed.heading()) is not None:
            ends = smoothed.movers(heading)
            if np.isinf(list(ends.values())).any():  # at a finite end there may well be a distribution
                raise messages.escaping(objective, ends)


class _View:
    """A candidate set against where its climb began."""

    def __init__(self, objective: Objective, candidate: Candidate) -> None:
        self.objective, self.candidate, linked, free = objective, candidate, objective.space.linked, ~candidate.held
        root, space = np.sqrt(objective.weight[0]), objective.space
        # An intercept that is alone in its formula is just another scale for its parameter.
        self.coefficients = (
            space.coefficients * ~space.declared.linear[:, linked[len(space.axes) :]].any(axis=1)
            if space.declared.lone
            else space.coefficients
        )
        with np.errstate(all="ignore"):
            before = np.sqrt(abs(np.nan_to_num(objective.derivatives(candidate.origin[None])[2][0].diagonal())))
            now = np.sqrt(abs(candidate.hessian.diagonal()))
            self.units = np.where(linked | (before == 0), 1, root / before)
            self.travel = np.where(free, candidate.point - candidate.origin, 0)
            self.place = np.where(free, candidate.point, 0)
            self.far = abs(self.travel) > np.where(
                linked, _FAR, _FAR_UNLINKED * np.maximum(self.units, abs(candidate.origin))
            )
            self.sharpened = free & (now > _SHARPENED * root / self.units)
            self.scale = np.maximum(now, root / self.units)
            self.reach = np.where(linked, 1, np.maximum(self.units, abs(self.place)))
            scaled = np.nan_to_num(-candidate.hessian / self.scale / self.scale[:, None], posinf=0, neginf=0)
        self.curvatures, self.directions = np.linalg.eigh(scaled)
        self.weak = self.directions[
            :, abs(self.curvatures) < np.clip(10 * np.sqrt(candidate.decrement), objective.geometry.precision, 1e-4)
        ]

    def profile(self, coordinate: int, place: float, start: Floats) -> Candidate:
        """The best point with one coordinate fixed."""
        held, start = self.candidate.held.copy(), np.where(self.candidate.held, self.candidate.point, start)
        held[coordinate], start[coordinate] = True, place
        return self.candidate.resumed(self.objective, start, held, iterations=60)

    def is_peak(self) -> bool:
        candidate, linked = self.candidate, self.objective.space.linked
        covariance = inverse(-candidate.hessian, candidate.held)
        # Rounding can stop a climb a small part of a standard error from the top.
        near = candidate.state != RUNNING or candidate.decrement < 1e-6
        longest = 3e-3 if candidate.state == STALLED and candidate.decrement < 1e-4 else 1e-4
        near &= bool(
            candidate.decrement < 1e-2 and np.all(abs(candidate.step) < np.where(linked, 0.02, longest * self.reach))
        )
        if (
            not (candidate.state == PEAK or near)
            or np.isnan(covariance).any()
            or self.objective.sampling.is_certain(candidate.value)
        ):
            return False
        if self.objective.space.coefficients.any() and candidate.state != PEAK and self.heading() is not None:
            return False
        errors = np.sqrt(covariance.diagonal())
        sizes = np.where(linked, 1, np.maximum(abs(self.place), np.minimum(self.units, candidate.units)))
        narrow = np.all(errors < _WIDE * sizes)
        if narrow and candidate.is_healthy(self.objective, 1e5) and not has_faded(self.objective, covariance):
            return True
        # So thin that the curvature may be rounding: see whether the profile really falls on both sides.
        lead = int(np.argmax(errors * self.scale))
        shift = covariance[lead] / errors[lead]
        shift *= min(1, 0.5 / abs(shift / self.reach).max())
        sides = [candidate.point + side * shift for side in (-1, 1)]
        profiles = (self.profile(lead, start[lead], start) for start in sides)
        return all(
            side.decrement < 1e-2
            and self._falls(side, 1e-7 + side.decrement + 0.05 * (shift[lead] / errors[lead]) ** 2)
            for side in profiles
        )

    def is_level_both_ways(self) -> bool:
        """Whether the profile along the flattest direction is level. Beside a constraint, curvature cannot tell."""
        if not self.weak.size:
            return False
        for share in 0.1, 0.02, 0.004:  # a long step leaves a constraint that curves
            before, here, after = (each.value for each in self._along_valley(-share, 0, share))
            if min(before, after) > -np.inf:
                return abs(before - here) + abs(after - here) < 0.01 * share**2
        return bool(abs(self.curvatures).min() < self.objective.geometry.precision)

    def is_vertex(self) -> bool:
        """Whether constraints bar the flattest direction, as they do at the tip of a linear likelihood."""
        return any(side.state == INVALID for side in self._along_valley(-0.004, 0.004))

    def _along_valley(self, *shares: float) -> list[Candidate]:
        lead, valley = int(abs(self.weak[:, 0]).argmax()), self.weak[:, 0] / self.scale
        step = valley / abs(valley / self.reach).max()
        starts = [self.candidate.point + share * step for share in shares]
        return [self.profile(lead, start[lead], start) for start in starts]

    def _falls(self, other: Candidate, by: float) -> bool:
        return other.state != INVALID and other.value < self.candidate.value - by - 1e-13 * abs(self.candidate.value)

    @cached_property
    def leads(self) -> list[int]:
        """The coordinates that ran far: those with a link first, and then the farthest."""
        order = np.lexsort((-abs(self.travel) / self.units, ~self.objective.space.linked))
        return [int(k) for k in order if self.far[k]][:4]

    def one_step_back(self, lead: int) -> Candidate | None:
        """The profile a little way back along a coordinate that ran far."""
        share = 1.5 / abs(self.travel[lead]) if self.objective.space.linked[lead] else 0.7
        alone = self.travel * (np.arange(len(self.travel)) == lead)
        starts = [self.candidate.point - share * way for way in (self.travel * self.far, alone, self.travel)]
        if self.weak.size and abs(self.weak[lead, 0]) > 1e-12:
            valley = self.weak[:, 0] / self.scale
            starts.append(self.candidate.point - share * self.travel[lead] * valley / valley[lead])
        start = starts[int(np.nan_to_num(self.objective.derivatives(np.array(starts))[0], nan=-np.inf).argmax())]
        found = self.profile(lead, start[lead], start)
        return None if found.state == INVALID else found

    def past_an_inflection(self) -> Candidate | None:
        """The best of the profile along the flattest direction, since an inflection can pass for a ridge."""
        if not self.weak.size or self.candidate.decrement > _LEVEL:
            return None
        return max(self._along_valley(-0.3, -0.03, 0.03, 0.3), key=lambda each: each.value)

    def heading(self) -> Floats | None:
        """The direction in which the likelihood levels off towards a limit, or None if it is level both ways."""
        candidate, objective = self.candidate, self.objective
        along = self.weak @ (self.weak.T @ (self.travel * self.scale)) / self.scale
        inwards, outwards = objective.derivatives(np.array([candidate.point - along, candidate.point + along]))[0]
        if not inwards > candidate.value - 1e-4 and outwards > candidate.value - 1e-6:
            return along
        # The way out may curve, or the formula may lose its digits there.
        for lead in self.leads:
            inside = self.one_step_back(lead)
            loose = inside is not None and inside.value > candidate.value - _NEARLY_AS_HIGH
            if inside and loose and self._falls(self.profile(lead, candidate.origin[lead], candidate.origin), _FALL):
                return self.place - np.where(candidate.held, 0, inside.point)
        # The start itself may have been far out.
        alone = np.linalg.norm(self.weak, axis=1) > 0.99
        for lead in np.flatnonzero(objective.space.linked & alone & (abs(candidate.point) > 10)).tolist():
            if self._falls(self.profile(lead, 0, candidate.point), _FALL):
                return self.place * (np.arange(objective.space.size) == lead)
        return self._along_a_plateau()

    def _along_a_plateau(self) -> Floats | None:
        """A shape with no link can meet its limit in every digit at a modest value, and so never run far."""
        space, candidate = self.objective.space, self.candidate
        flat = ~space.linked & (abs(self.directions[:, abs(self.curvatures) < 1e-4]) > 0.1).any(axis=1)
        for lead in np.flatnonzero(flat[: len(space.axes)]).tolist():
            beyond = candidate
            for factor in 1.2, 1.5, 2:  # in steps, since the valley may curve
                beyond = self.profile(lead, factor * candidate.point[lead], beyond.point)
                if not beyond.value > candidate.value - _FALL:
                    break
            else:
                if (inside := self.profile(lead, 0, candidate.point)).state == PEAK and self._falls(inside, _FALL):
                    return self.place * (np.arange(space.size) == lead)
        return None

    def leading(self, direction: Floats) -> Flags:
        """The coordinates that have a real share in a direction."""
        return abs(direction) / self.units > 0.1 * (abs(direction) / self.units).max()

    def movers(self, direction: Floats) -> dict[str, float]:
        """The parameters that this direction moves, each with the end of its domain that it moves towards."""
        objective, linked = self.objective, self.objective.space.linked
        if not direction.any():
            return {}
        # Scaled to a factor of e in the coordinate that leads, or a doubling if that has no link.
        leading = self.leading(direction)
        direction = (
            direction
            / abs(direction / np.where(linked, 1, self.reach))[
                leading & linked if (leading & linked).any() else leading
            ].max()
        )
        # Slopes at the point itself may have underflowed, so look a little way out from the origin too.
        points = np.array(
            [self.candidate.point, np.where(abs(direction) > 0.05, self.candidate.origin, self.candidate.point)]
        )
        (values, _), jacobians = objective.space.parameters(points)
        low, high = objective.space.domains()
        with np.errstate(all="ignore"):
            change = np.nan_to_num(jacobians[0]) @ direction
            room = np.minimum(values - low, high - values)
            own = (jacobians[1] != 0).sum(axis=1) == 1
            driven = own & (abs(np.sign(jacobians[1])) @ (abs(direction) * np.where(linked, 1, 0)) > 0.1)
            change = np.where(driven, jacobians[1] @ direction, change)
            moving = driven | (abs(change) > 0.1 * room)
            # Parameters with no scale of their own count by their share of the movement.
            shares = np.where(self.coefficients > 0, abs(change) * self.coefficients, 0)
            real = (
                own
                & ~driven
                & (self.coefficients == 0)
                & (abs(np.sign(jacobians[1])) @ (~linked & self.leading(direction)) > 0)
            )
            significant = (abs(direction) / self.units * ~linked).max() > 1e-3 * (abs(direction) / self.units).max()
            significant &= shares > 1e-3 * abs(direction * ~linked).max()
            moving = np.where(self.coefficients > 0, significant, moving | real)
        return {
            name: float(high[k] if change[k] > 0 else low[k])
            for k, name in enumerate(objective.space.names)
            if moving[k]
        }

    def on_ridge(self) -> list[str]:
        jacobian = self.objective.space.parameters(self.candidate.point[None])[1][0] / self.scale
        with np.errstate(all="ignore"):
            shares = np.linalg.norm(jacobian @ self.weak, axis=1) / np.linalg.norm(jacobian, axis=1)
        return [name for name, share in zip(self.objective.space.names, shares) if share > 1e-3]


def _limit(objective: Objective, view: _View, heading: Floats) -> Maximum:
    """The maximum at the limit that `heading` leads to, if that limit is a distribution."""
    candidate, ends = view.candidate, view.movers(heading)
    if diverging := [name for name in ends if view.coefficients[objective.space.names.index(name)]]:
        _refuse_if_all_rows_at_limit(objective, candidate, diverging[0].partition(".")[0])
        raise messages.separated(objective, diverging)
    running = view.leading(heading)
    if any(np.isinf(ends[name]) for name in ends.keys() & objective.geometry.curve_parameters) or not ends:
        raise messages.escaping(objective, ends)
    lead = int(np.argmax(abs(heading) / view.units))
    on_the_way = view.travel[lead] and (view.far[lead] or objective.space.linked[lead])
    inside = view.one_step_back(lead) if on_the_way else None
    if not degeneracy.settles(objective, inside.point if inside else candidate.point - 0.1 * heading, candidate.point):
        raise messages.escaping(objective, ends)
    if objective.sampling.is_certain(candidate.value) and (certain := _certain_at_one_end(objective, candidate)):
        return certain
    # Go all the way, where the formula allows it, and otherwise stay as far out as the climb came.
    # A finite end is met in every digit that matters, but a positive parameter is still a valid one.
    end = np.clip(np.where(heading > 0, objective.space.far[1], objective.space.far[0]), -FARTHEST, FARTHEST)
    there = candidate.resumed(
        objective, np.where(running & objective.space.linked, end, candidate.point), candidate.held | running
    )
    if not -SAME_HEIGHT < there.value - candidate.value < _LEVEL or there.state != PEAK:
        there = candidate.resumed(objective, held=candidate.held | running)
    if there.state != PEAK and not there.held.all() and not objective.sampling.is_certain(there.value):
        found = examine(objective, there._replace(origin=np.where(running, there.point, there.origin)))
        return found._replace(ends={**found.ends, **ends})
    if objective.space.coefficients.any() and not (running & objective.space.linked).any():
        there = there._replace(active=view.sharpened & ~running & ~objective.space.linked)  # the limit has an edge
    found = _maximum(objective, there, ends, running)
    return found if abs(there.point[lead]) >= 100 else found._replace(heading=heading / abs(heading[lead]))


def _refuse_if_all_rows_at_limit(objective: Objective, candidate: Candidate, parameter: str) -> None:
    """A parameter that is at its limit in every row has slopes that run off, but nothing is separated."""
    space = objective.space
    own = np.array([name.startswith(f"{parameter}.") for name in space.names]) & (space.coefficients > 0)
    intercept, values = np.equal(space.names, f"{parameter}.Intercept"), space.parameters(candidate.point[None])
    for side in (-1, 1) if intercept.any() and own.sum() > 1 and not degeneracy.cause(objective) else ():
        start = space.point(np.where(own, side * _AT_LIMIT * intercept, values[0][0]))
        there = candidate.resumed(objective, start, candidate.held | values[1][0][own].any(axis=0), iterations=20)
        if abs(there.value - candidate.value) < _FALL:
            raise messages.at_limit(parameter, np.array(space.names)[own & ~intercept].tolist())


def _certain_at_one_end(objective: Objective, candidate: Candidate) -> Maximum | None:
    """Counts that are all zero have many limits that explain them. The plainest moves one parameter to an end."""
    for coordinate, side in np.argwhere(abs(objective.space.far.T) > 500):
        point, alone = candidate.origin.copy(), np.arange(objective.space.size) == coordinate
        point[coordinate] = objective.space.far[side, coordinate]
        if objective.space.linked[coordinate] and abs(objective.values(point[None])[0]) < 1e-12:
            found = _maximum(objective, candidate._replace(point=point, value=0.0, held=alone))
            return found._replace(covariance=np.zeros_like(found.covariance), pinned=np.ones_like(alone))
    return None


def _maximum(
    objective: Objective, candidate: Candidate, ends: dict[str, float] | None = None, running: Flags | None = None
) -> Maximum:
    point, ends = candidate.point, dict(ends or {})
    at_end = candidate.held & objective.space.at_ends(point)
    pinned = at_end if running is None else at_end | running
    on_kink = candidate.held & ~pinned
    active = np.zeros(len(point), bool) if candidate.active is None else candidate.active.copy()
    for coordinate in np.flatnonzero(on_kink).tolist():
        active[coordinate] = (
            not objective.geometry.nonsmooth_at_data or np.isinf(side_slopes(objective, point[None], coordinate)).any()
        )
    values = objective.space.parameters(point[None])[0][0]
    if (at_end | active).any():
        moved = abs(objective.space.parameters(np.where(at_end, 0, point)[None])[1][0])
        low, high = objective.space.domains()
        # A partial correlation of 1 or -1 makes a matrix singular, though no entry need be at an end.
        joint = {
            name for each in objective.space.declared.joint if isinstance(each, Correlation) for name in each.names
        }
        singular = joint and joint & {axis.name for axis, ended in zip(objective.space.axes, at_end) if ended}
        for k, name in enumerate(objective.space.names):
            if name in singular or moved[k] @ active > 0 or (moved[k] @ at_end > 0 and values[k] in (low[k], high[k])):
                ends.setdefault(name, float(values[k]))
            elif moved[k] @ at_end > 0 and (
                abs(values[k]) > objective.geometry.huge or name in objective.space.declared.lone
            ):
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
        raise messages.ridge(objective, list(objective.space.names))
    return Maximum(point, candidate.value, covariance, pinned, ends, kinked)
