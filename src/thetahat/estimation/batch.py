"""The maxima of many problems at once: groups, or simulated data sets."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK, STALLED
from thetahat.estimation.candidate import SAME_HEIGHT, Maximum, ascend, inverse
from thetahat.estimation.optimality import holds, to_limits
from thetahat.estimation.search import maximise
from thetahat.estimation.trials import fill
from thetahat.estimation.verdict import MAXIMUM, first_look, out_of_range, verdict
from thetahat.likelihood import degeneracy, proposals
from thetahat.likelihood.objective import Objective, Starts
from thetahat.spec.errors import DataError, EstimationError, ModelError, NoMLEError
from thetahat.spec.types import Flags, Floats, Ints

_INSIDE = 4  # on a link's scale: where to set out from, for what was at its limit
_SOFTNESS = 0.03  # how much non-smooth points are smoothed where an approximate maximum will do


@dataclass
class Peaks:
    """One entry per problem. Where there is no estimate the point is NaN, and `failures` holds the reason."""

    objective: Objective
    points: Floats
    values: Floats
    covariances: Floats
    pinned: Flags
    special: dict[int, Maximum]  # the problems that needed the full search, and what it found
    failures: dict[int, Exception]
    hasty: bool = False  # whether a failure need only be counted, and not explained

    @staticmethod
    def of(objective: Objective, maximum: Maximum) -> Peaks:
        point, covariance, pinned = maximum.point[None], maximum.covariance[None], maximum.pinned[None]
        return Peaks(objective, point, np.array([maximum.value]), covariance, pinned, {0: maximum}, {})

    @property
    def found(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.values))

    def estimates(self) -> tuple[Floats, Floats]:
        """The parameters and their standard errors: problems x parameters."""
        space = self.objective.space
        values, jacobian = space.parameters(self.points, np.arange(len(self.points)))
        jacobian = np.where(self.pinned[:, None, :], 0, jacobian)
        with np.errstate(all="ignore"):
            errors = np.sqrt(((jacobian @ self.covariances) * jacobian).sum(2))
        errors[~(jacobian.any(axis=2) | space.constant)] = np.nan
        values[self.pinned.any(1, keepdims=True) & (abs(values) > self.objective.geometry.huge)] *= np.inf
        for problem, maximum in self.special.items():
            for name, end in maximum.ends.items():
                place = problem, space.names.index(name)
                values[place], errors[place] = end, np.nan
        return values, errors


@np.errstate(all="ignore")
def maximise_each(
    objective: Objective, near: Floats | None = None, *, errors: bool = False, rough: bool = False
) -> Peaks:
    """All problems climb together, and those that do not end on a plain peak then get the full search.

    `near` is a point close to every maximum. Without `errors`, the covariance at a kink is not worked out, and with
    `rough` a maximum on one is only approximate.
    """
    geometry, count, size = objective.geometry, len(objective.weight), objective.space.size
    points, values, covariances = (np.full((count, *[size] * order), np.nan) for order in (1, 0, 2))
    hasty, pending = near is not None and not errors, np.arange(count)
    peaks = Peaks(objective, points, values, covariances, np.zeros(points.shape, bool), {}, {}, hasty)
    if not size:
        peaks.values = objective.derivatives(points, pending)[0]
        return peaks
    # A simulated data set has its peak by the truth, and a mixture's or a series' many starts are costly.
    costly = geometry.symmetric or objective.sampling.dependence
    if (
        near is not None
        and (costly or not geometry.multimodal)
        and not (geometry.edge_parameters or geometry.nonsmooth)
    ):
        # What was at its limit in the fit need not be in new data, so it sets out from a little inside.
        inside = np.where(objective.space.far_out(near), _INSIDE * np.sign(near), near)
        pending = _climb_together(peaks, pending, Starts.free(np.broadcast_to(inside, (1, count, size))))
    # The covariance at a kink takes the full search.
    if not (costly or geometry.nonsmooth_elsewhere or (errors and geometry.nonsmooth_at_data)):
        for rest in (True,) if geometry.multimodal or near is not None else (False, True):
            if len(pending):
                pending = _climb_together(peaks, pending, _starts(objective, near, rest, scan=errors))
    if len(pending) and rough and geometry.nonsmooth and near is not None:
        pending = _climb_smoothed(peaks, pending, near)
    for problem in pending.tolist():
        try:
            maximum = peaks.special[problem] = maximise(objective.problem(problem), thorough=not peaks.hasty)
        except (EstimationError, DataError, ModelError) as error:
            peaks.failures[problem] = error
            continue
        peaks.points[problem], peaks.values[problem] = maximum.point, maximum.value
        peaks.covariances[problem], peaks.pinned[problem] = maximum.covariance, maximum.pinned
    _put_in_conventional_order(peaks)
    return peaks


def _starts(objective: Objective, near: Floats | None, rest: bool, scan: bool) -> Starts:
    """The model's, completed from `near`. With `scan` each problem has trials too, as its curve may be unusual."""
    found = [proposals.starts(objective, {}, rest)]
    if near is not None and objective.geometry.multimodal:
        found.append(Starts.free(np.tile(near, (1, len(objective.weight), 1))))
    if scan and objective.geometry.scan_size:
        found.append(Starts.free(np.array([[_scanned(objective.problem(k)) for k in range(len(objective.weight))]])))
    points, held = Starts.joined(*found)
    return Starts(points if near is None else np.where(np.isnan(points), near, points), held)


def _scanned(objective: Objective) -> Floats:
    with suppress(DataError, ModelError):  # the full search then says why
        for start in fill(objective, proposals.starts(objective, None, False), 0).points:
            return start[0]
    return np.full(objective.space.size, np.nan)


def _put_in_conventional_order(peaks: Peaks) -> None:
    objective = peaks.objective
    for problem in peaks.found.tolist() if objective.geometry.symmetric else ():
        point = None if problem in peaks.special else proposals.canonical(objective, peaks.points[problem])
        if point is not None:
            peaks.points[problem], peaks.pinned[problem] = point, objective.space.at_ends(point)
            hessian = objective.derivatives(point[None], np.array([problem]))[2][0]
            peaks.covariances[problem] = inverse(-hessian, peaks.pinned[problem])


def _climb_together(peaks: Peaks, problems: Ints, starts: Starts) -> Ints:
    """Records the problems whose best climb is a maximum at first look, and returns the others."""
    objective, geometry, count = peaks.objective, peaks.objective.geometry, len(starts.points)
    held = starts.held[:, problems].reshape(-1, objective.space.size)
    climbs = ascend(
        objective, starts.points[:, problems].reshape(held.shape), held, np.tile(problems, count), iterations=40
    )
    # A start held at an end needs no more proof if it beats the starts inside.
    unproven = held & ~(objective.space.at_ends(climbs.points) & (count > 1))
    if geometry.often_on_boundary:
        to_limits(objective, climbs, held, np.tile(problems, count))
    states, values = climbs.states.reshape(count, -1), climbs.values.reshape(count, -1)
    best = np.where(states == PEAK, values, -np.inf).argmax(0) * len(problems) + np.arange(len(problems))
    top, held, unproven = climbs[best], held[best], unproven[best]
    evidence, covariances = first_look(objective, top, held, problems)
    if (checked := evidence.stationary & unproven.any(1)).any():
        evidence.stationary[checked] = holds(objective, top.points[checked], unproven[checked], problems[checked])
    if geometry.symmetric:  # a collapsed component is wider than rounding, so that only the rows show it
        ends = zip(problems.tolist(), top.points, top.values)
        evidence = evidence._replace(spike=[degeneracy.is_spike(objective.problem(k), *end) for k, *end in ends])
    # Where the likelihood is known to be unbounded, a higher climb that has not ended is on its way there.
    contenders = (states == LEVEL) | ((states != INVALID) & (not geometry.unbounded))
    highest = np.where(contenders, values, -np.inf).max(0) < top.values + 10 * SAME_HEIGHT
    plain = highest & (verdict(evidence) == MAXIMUM) & ~out_of_range(objective, top.points, problems).any(1)
    if count > 2 and geometry.unbounded and peaks.hasty:
        hopeless = ~((states == PEAK) | (states == LEVEL)).any(0) & (states == STALLED).any(0)
        error = NoMLEError(f"The likelihood is unbounded {geometry.unbounded}.")
        peaks.failures |= dict.fromkeys(problems[hopeless].tolist(), error)
    done = problems[plain]
    peaks.points[done], peaks.values[done] = top.points[plain], top.values[plain]
    peaks.covariances[done], peaks.pinned[done] = covariances[plain], held[plain]
    return problems[~plain & ~np.isin(problems, list(peaks.failures))]


def _climb_smoothed(peaks: Peaks, problems: Ints, near: Floats) -> Ints:
    smooth = peaks.objective.smoothed(near, _SOFTNESS)
    if smooth is None:
        return problems
    start = np.where(peaks.objective.space.far_out(near), np.nan, near)
    starts = np.where(np.isnan(start), proposals.starts(peaks.objective, {}, True).points[-1, problems], start)
    climbs = ascend(smooth, starts, None, problems, iterations=60, tolerance=1e-7)
    ended = (climbs.states != INVALID) & (climbs.decrements < 1e-2)
    done = problems[ended]
    peaks.points[done], peaks.values[done] = climbs.points[ended], climbs.values[ended]
    peaks.covariances[done] = inverse(-climbs.hessians[ended], peaks.pinned[done])
    return problems[~ended]
