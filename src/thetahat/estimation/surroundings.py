"""The likelihood around the end of a climb that is no plain peak: its flat directions, and the profiles along them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.engine.solver import INVALID, PEAK, RUNNING, STALLED
from thetahat.estimation.candidate import Candidate, inverse
from thetahat.estimation.optimality import bears_out
from thetahat.estimation.verdict import (
    has_faded,
)
from thetahat.likelihood.objective import Objective
from thetahat.spec.types import Flags, Floats

_FAR = 6.0  # on a link's scale: a factor of 400
_FAR_UNLINKED = 30  # as a multiple of the coordinate's start, or of its unit
_SHARPENED = 1e3  # the factor by which a standard error shrinks on the way to a spike or a constraint
NO_GAIN = 1e-3  # a Newton decrement that leaves no gain that a test or an interval would notice
NEARLY_AS_HIGH = 1e-2  # of log-likelihood, likewise, one step back from a limit
_WIDE = 100  # a standard error of so many times its coordinate, or that one's unit, may be a plateau's
REAL_FALL = 1e-5  # of log-likelihood: more than a converged profile can be wrong by


class Surroundings:
    """A candidate set against where its climb began.

    For each coordinate: `travel` is how far it came, `far` whether that is a long way, `sharpened` whether its
    curvature grew without bound, and `reach` a moderate step. `weak` holds the directions with no curvature, in units
    of 1 / `scale`.
    """

    def __init__(self, objective: Objective, candidate: Candidate) -> None:
        self.objective, self.candidate, linked, free = objective, candidate, objective.space.linked, ~candidate.held
        root, space = np.sqrt(objective.weight[0]), objective.space
        self.coefficients = space.coefficients
        if space.declared.lone:  # an intercept that is alone in its formula is just another scale for its parameter
            self.coefficients = space.coefficients * ~space.declared.linear[:, linked[len(space.axes) :]].any(axis=1)
        with np.errstate(all="ignore"):
            before = np.sqrt(abs(np.nan_to_num(objective.derivatives(candidate.origin[None])[2][0].diagonal())))
            now = np.sqrt(abs(candidate.hessian.diagonal()))
            self.units = np.where(linked | (before == 0), 1, root / before)
            self.travel = np.where(free, candidate.point - candidate.origin, 0)
            self.place = np.where(free, candidate.point, 0)
            sizes = np.maximum(self.units, abs(candidate.origin))
            self.far = abs(self.travel) > np.where(linked, _FAR, _FAR_UNLINKED * sizes)
            self.sharpened = free & (now > _SHARPENED * root / self.units)
            self.scale = np.maximum(now, root / self.units)
            self.reach = np.where(linked, 1, np.maximum(self.units, abs(self.place)))
            scaled = np.nan_to_num(-candidate.hessian / self.scale / self.scale[:, None], posinf=0, neginf=0)
        self.curvatures, self.directions = np.linalg.eigh(scaled)
        least = np.clip(10 * np.sqrt(candidate.decrement), objective.geometry.precision, 1e-4)
        self.weak = self.directions[:, abs(self.curvatures) < least]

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
        short = np.all(abs(candidate.step) < np.where(linked, 0.02, longest * self.reach))
        stationary = candidate.state == PEAK or (near and short and candidate.decrement < 1e-2)
        if not stationary or np.isnan(covariance).any() or self.objective.sampling.is_certain(candidate.value):
            return False
        if self.objective.space.coefficients.any() and candidate.state != PEAK and self.heading() is not None:
            return False
        if not bears_out(self.objective, candidate, covariance):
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
        if not self.weak.size or self.candidate.decrement > NO_GAIN:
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
            loose = inside is not None and inside.value > candidate.value - NEARLY_AS_HIGH
            if (
                inside
                and loose
                and self._falls(self.profile(lead, candidate.origin[lead], candidate.origin), REAL_FALL)
            ):
                return self.place - np.where(candidate.held, 0, inside.point)
        # The start itself may have been far out.
        alone = np.linalg.norm(self.weak, axis=1) > 0.99
        for lead in np.flatnonzero(objective.space.linked & alone & (abs(candidate.point) > 10)).tolist():
            if self._falls(self.profile(lead, 0, candidate.point), REAL_FALL):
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
                if not beyond.value > candidate.value - REAL_FALL:
                    break
            else:
                if (inside := self.profile(lead, 0, candidate.point)).state == PEAK and self._falls(inside, REAL_FALL):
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
        leading = leading & linked if (leading & linked).any() else leading
        direction = direction / abs(direction / self.reach)[leading].max()
        # Slopes at the point itself may have underflowed, so look a little way out from the origin too.
        nearer = np.where(abs(direction) > 0.05, self.candidate.origin, self.candidate.point)
        (values, _), jacobians = objective.space.parameters(np.array([self.candidate.point, nearer]))
        low, high = objective.space.domains()
        with np.errstate(all="ignore"):
            change = np.nan_to_num(jacobians[0]) @ direction
            room = np.minimum(values - low, high - values)
            depends = abs(np.sign(jacobians[1]))  # of each parameter on each coordinate
            on_one = (depends != 0).sum(axis=1) == 1
            driven = on_one & (depends @ (abs(direction) * linked) > 0.1)
            change = np.where(driven, jacobians[1] @ direction, change)
            moving = driven | (abs(change) > 0.1 * room)
            # Parameters with no scale of their own count by their share of the movement.
            shares = np.where(self.coefficients > 0, abs(change) * self.coefficients, 0)
            real = on_one & ~driven & (self.coefficients == 0) & (depends @ (~linked & self.leading(direction)) > 0)
            significant = (abs(direction) / self.units * ~linked).max() > 1e-3 * (abs(direction) / self.units).max()
            significant &= shares > 1e-3 * abs(direction * ~linked).max()
            moving = np.where(self.coefficients > 0, significant, moving | real)
        return {objective.space.names[k]: float(high[k] if change[k] > 0 else low[k]) for k in np.flatnonzero(moving)}

    def on_ridge(self) -> list[str]:
        jacobian = self.objective.space.parameters(self.candidate.point[None])[1][0] / self.scale
        with np.errstate(all="ignore"):
            shares = np.linalg.norm(jacobian @ self.weak, axis=1) / np.linalg.norm(jacobian, axis=1)
        return [name for name, share in zip(self.objective.space.names, shares) if share > 1e-3]
