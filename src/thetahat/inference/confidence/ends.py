"""Constrained maxima near a regular peak, from a few gradients each.

At a point with log-likelihood l and gradient g, for a target with gradient a and an inverse information C, the best
step that moves the target is C(g + m a). It leaves l + g'Cg / 2 - m^2 a'Ca / 2, so the multiplier m can be solved
for, to reach either a given likelihood root (Venzon and Moolgavkar, 1988) or a given value of the target. C starts as
the covariance, and learns by the BFGS formula.
"""

from __future__ import annotations

import numpy as np

from thetahat.estimation.batch import Peaks
from thetahat.inference.confidence.rstar import Modifier
from thetahat.inference.targets import Targets
from thetahat.likelihood import replication
from thetahat.spec.types import Floats, Ints

# The square of a last step, in standard errors. What is left after that step is of this order times the skewness.
_SETTLED, _NEAR = 5e-5, 0.05
_MOST_STEPS = 40
_FAR, _LEVEL = 8.0, 5e-3  # a profile that is this level, this far along a log or a logit, has no end
BEYOND_DOUBT = 6.0  # a root whose p-value is 2e-9, and need not be found closely


class Ends:
    """One entry for each of `which`, with a place on its target's line or a root to reach. NaN is a failure.

    `starts` may move some pinned coordinates in from their ends, for each entry, and those are then free.
    """

    def __init__(
        self, peaks: Peaks, targets: Targets, which: Ints, goals: Floats, places: Floats, starts: Floats | None
    ) -> None:
        self.objective, self.targets, self.which = peaks.objective, targets, which
        self.top, self.covariance = peaks.values[0], peaks.covariances[0] + np.diag(peaks.pinned[0])
        self.goals, self.wanted, self.by_place = goals.copy(), places, np.isnan(goals)
        count, size, everyone = len(which), self.objective.space.size, np.arange(len(which))
        self.points = np.tile(peaks.points[0], (count, 1)) if starts is None else starts.copy()
        self.free = ~peaks.pinned[0] | (self.points != peaks.points[0])
        self.values, self.slopes = np.full(count, self.top), np.zeros((count, 2, size))  # the slopes are g and a
        if starts is None:
            self.here, self.slopes[:, 1] = self._target(self.points, everyone)
        else:
            self.values, self.here, self.slopes = self._evaluate(self.points, everyone)
        self._left = self._right = np.zeros((count, 0, size))  # C is the covariance + left' right
        self.centres, self.multipliers, self.steps = self.here.copy(), np.zeros(count), np.zeros((count, size))
        self.places, self.roots, self.roots_here, self.lengths = np.zeros((4, count))
        self.errors = np.sqrt((self.slopes[:, 1] @ self.covariance * self.slopes[:, 1]).sum(1))
        self._propose(everyone)

    def _target(self, points: Floats, entries: Ints) -> tuple[Floats, Floats]:
        places, gradients, _ = self.targets.on_line(self.objective, points, self.which[entries], None, 1)
        return places, np.where(self.free[entries], gradients, 0)

    def _evaluate(self, points: Floats, entries: Ints) -> tuple[Floats, Floats, Floats]:
        """A higher point than the peak, or an impossible one, is left to the careful walk."""
        (values, gradients), (places, normals) = (
            replication.gradients(self.objective, points),
            self._target(points, entries),
        )
        slopes = np.stack([np.where(self.free[entries], gradients, 0), normals], axis=1)
        return np.where(values < self.top + 1e-4, values, np.nan), places, slopes

    def _times(self, vectors: Floats, entries: Ints) -> Floats:
        plain = (vectors.reshape(-1, len(self.covariance)) @ self.covariance).reshape(vectors.shape)
        return plain + vectors @ self._left[entries].mT @ self._right[entries]

    def _propose(self, entries: Ints) -> None:
        slopes, here, goals = self.slopes[entries], self.here[entries], self.goals[entries]
        moves = self._times(slopes, entries)
        (gg, ga), (_, aa) = (slopes @ moves.mT).transpose(1, 2, 0)
        drop = 2 * (self.top - self.values[entries]) - gg
        to_root = np.copysign(np.sqrt(np.maximum(goals**2 - drop, 0) / aa), goals)
        multipliers = np.where(self.by_place[entries], (self.wanted[entries] - here - ga) / aa, to_root)
        self.multipliers[entries], self.steps[entries] = multipliers, moves[:, 0] + multipliers[:, None] * moves[:, 1]
        self.places[entries] = places = here + ga + multipliers * aa
        self.roots[entries] = np.copysign(np.sqrt(abs(drop + multipliers**2 * aa)), places - self.centres[entries])
        self.roots_here[entries] = np.copysign(np.sqrt(drop + ga * ga / aa), here - self.centres[entries])
        self.lengths[entries] = np.maximum(gg + multipliers * (2 * ga + multipliers * aa), 0)
        away, within = (here - self.centres[entries]) * np.sign(goals), drop + gg < goals**2
        level = (abs(ga / aa) < _LEVEL) | (away > np.maximum(1.5 * _FAR, 5 * abs(goals) * self.errors[entries]))
        endless = entries[within & level & (away > _FAR) & self.targets.has_ends[self.which[entries]]]
        self.places[endless], self.lengths[endless] = self.goals[endless] * np.inf, 0

    def _advance(self, entries: Ints, first: bool) -> None:
        reach = np.inf if first else 1 + 0.25 * abs(self.roots[entries])
        steps = self.steps[entries] * np.minimum(reach / np.sqrt(self.lengths[entries]), 1)[:, None]
        steps /= np.maximum(abs(steps * self.objective.space.linked).max(1) / 3, 1)[:, None]
        self.points[entries] += steps
        self.values[entries], self.here[entries], slopes = self._evaluate(self.points[entries], entries)
        change = self.slopes[entries] - slopes
        change = change[:, 0] + self.multipliers[entries, None] * change[:, 1]
        pulled, curvature = self._times(change[:, None], entries)[:, 0], (steps * change).sum(1, keepdims=True)
        other = (0.5 * (1 + (change * pulled).sum(1, keepdims=True) / curvature) * steps - pulled) / curvature
        pairs = np.zeros(self.slopes.shape)
        pairs[entries, 0], pairs[entries, 1] = steps, np.where(curvature > 0, other, 0)
        self._left, self._right = np.hstack([self._left, pairs]), np.hstack([self._right, pairs[:, ::-1]])
        self.slopes[entries] = slopes
        self._propose(entries)

    def solve(self, tolerance: float) -> None:
        for left in range(_MOST_STEPS, -1, -1):
            first = not self._left.size
            far = self.by_place & (abs(self.roots) > BEYOND_DOUBT) & (not first)
            going = (self.lengths > np.where(far, 0.02 * self.roots**2, tolerance)) & (self.lengths < np.inf)
            if not (going.any() and left):
                break
            self._advance(np.flatnonzero(going), first)
        self.lengths[going | ~np.isfinite(self.lengths + self.roots)] = np.nan

    def _adjustments(self, modifier: Modifier, entries: Ints) -> Floats:
        """r* - r at each latest point, where the information is that of the Lagrangian along the constraint."""
        points, which, normals = self.points[entries], self.which[entries], self.slopes[entries, 1]
        bends = self.targets.on_line(self.objective, points, which, None)[2]
        along = self._times(normals[:, None], entries)[:, 0]
        multipliers = -(self.slopes[entries, 0] * along).sum(1) / (normals * along).sum(1)
        information = -self.objective.derivatives(points)[2] - multipliers[:, None, None] * bends
        leads = abs(normals * np.sqrt(self.covariance.diagonal())).argmax(1)
        picks, index = np.eye(len(self.covariance))[leads], np.arange(len(entries))
        bases = np.eye(len(self.covariance)) - picks[:, :, None] * (normals / normals[index, leads, None])[:, None, :]
        information = bases.mT @ information @ bases + picks[:, :, None] * picks[:, None, :]
        return modifier.adjustment(self.roots_here[entries], points, bases, information, leads, 0 * entries)

    def modified(self, modifier: Modifier) -> Floats:
        """Moves each end to where r* and not r meets its goal, and gives r* - r."""
        goals, count = self.goals.copy(), len(self.goals)
        self.solve(_NEAR)
        adjustments, before, slopes = np.zeros(count), np.full(count, np.nan), np.zeros(count)
        self.lengths[np.isinf(self.places)] = np.nan  # r* may have an end where r has none
        needed = ~self.by_place | ((abs(self.roots) > 0.05) & (abs(self.roots) < BEYOND_DOUBT))
        pending = np.flatnonzero(needed & ~np.isnan(self.lengths))
        for attempt in range(6):
            if not len(pending):
                break
            fresh, roots = self._adjustments(modifier, pending), self.roots_here[pending]
            known = abs(roots - before[pending]) > 0.01
            slopes[pending] = np.where(
                known, (fresh - adjustments[pending]) / (roots - before[pending]), slopes[pending]
            )
            slopes[pending] = np.clip(slopes[pending], -0.6, 1)
            adjustments[pending], before[pending] = fresh, roots
            self.goals[pending] = roots + (goals[pending] - roots - fresh) / (1 + slopes[pending])
            self.lengths[pending[~self.by_place[pending] & ~(self.goals[pending] * goals[pending] > 0)]] = np.nan
            pending = pending[~np.isnan(self.lengths[pending]) & ~np.isnan(fresh)]
            self._propose(pending)
            # The slope of r* - r is about the ratio of the two, until it has been measured.
            error = np.where(attempt > 0, 0.2 * abs(slopes), abs(adjustments / before) + 0.01)[pending]
            pending = pending[error * abs(self.roots - before)[pending] > 1e-3]
            self.solve(_SETTLED)
        self.lengths[pending] = np.nan
        return adjustments + np.nan_to_num(slopes * (self.roots - before))


def solved(
    peaks: Peaks,
    targets: Targets,
    which: Ints,
    goals: Floats,
    places: Floats,
    modifier: Modifier | None = None,
    starts: Floats | None = None,
) -> tuple[Floats, Floats, Floats]:
    """The place, the root (r* with a modifier) and the point of each entry. Where `goals` is NaN, `places` is read."""
    ends = Ends(peaks, targets, which, goals, places, starts)
    adjustments = 0 if modifier is None else np.nan_to_num(ends.modified(modifier))
    ends.solve(_SETTLED)
    failed = 0 * ends.lengths
    return ends.places + failed, ends.roots + adjustments + failed, ends.points + ends.steps + failed[:, None]
