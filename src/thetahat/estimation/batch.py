"""The maxima of many problems at once: groups, or simulated data sets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK, STALLED, Climbs
from thetahat.estimation.candidate import Maximum, ascend, inverse, is_healthy, spent_coordinates
from thetahat.estimation.kinks import holds
from thetahat.estimation.search import maximise
from thetahat.likelihood import proposals
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import DataError, EstimationError, ModelError, NoMLEError
from thetahat.spec.types import Flags, Floats, Ints

_BLUR = 0.03  # how much corners are rounded where an approximate maximum will do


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
        values, jacobian = self.objective.space.parameters(self.points, np.arange(len(self.points)))
        jacobian = np.where(self.pinned[:, None, :], 0, jacobian)
        with np.errstate(all="ignore"):
            errors = np.sqrt(((jacobian @ self.covariances) * jacobian).sum(2))
            errors[~(jacobian.any(axis=2) | self.objective.space.constant)] = np.nan
            values = np.where(
                self.pinned.any(1, keepdims=True) & (abs(values) > self.objective.geometry.huge),
                values * np.inf,
                values,
            )
        for problem, maximum in self.special.items():
            for name, end in maximum.ends.items():
                values[problem, self.objective.space.names.index(name)] = end
                errors[problem, self.objective.space.names.index(name)] = np.nan
        return values, errors


@np.errstate(all="ignore")
def maximise_each(
    objective: Objective, near: Floats | None = None, *, errors: bool = False, rough: bool = False
) -> Peaks:
    """All problems climb together, and those that do not end on a plain peak then get the full search.

    `near` is a point close to every maximum. Without `errors`, the covariance at a kink is not worked out, and with
    `rough` a maximum on one is only approximate.
    """
    count, size = len(objective.weight), objective.space.size
    peaks = Peaks(
        objective,
        np.full((count, size), np.nan),
        np.full(count, np.nan),
        np.full((count, size, size), np.nan),
        np.zeros((count, size), bool),
        {},
        {},
    )
    peaks.hasty = near is not None and not errors
    if not size:
        peaks.values = objective.derivatives(peaks.points, np.arange(count))[0]
        return peaks
    pending, cornered = np.arange(count), objective.geometry.nonsmooth_at_data or objective.geometry.nonsmooth_elsewhere
    # A simulated data set has its peak by the truth, and a mixture's or a series' many starts are costly.
    trusted = objective.geometry.symmetric or objective.sampling.dependence or not objective.geometry.multimodal
    if near is not None and trusted and not (objective.geometry.edge_parameters or cornered):
        # What was at its limit in the fit need not be in new data, so it sets out from a little inside.
        inside = np.where(objective.space.linked & (abs(near) >= 100), 4 * np.sign(near), near)
        pending = _climb_together(
            peaks, pending, np.broadcast_to(inside, (1, count, size)), np.zeros((1, count, size), bool)
        )
    for rest in (False, True)[objective.geometry.multimodal or near is not None :]:
        if len(pending) and not (
            objective.geometry.nonsmooth_elsewhere or objective.geometry.symmetric or objective.sampling.dependence
        ):
            points, held = proposals.starts(objective, {}, rest)
            if near is not None and objective.geometry.multimodal:
                points = np.concatenate([points, np.broadcast_to(near, (1, count, size))])
                held = np.concatenate([held, np.zeros((1, count, size), bool)])
            if not (errors and objective.geometry.nonsmooth_at_data):
                pending = _climb_together(
                    peaks, pending, points if near is None else np.where(np.isnan(points), near, points), held
                )
    if len(pending) and rough and cornered and near is not None:
        pending = _climb_blurred(peaks, pending, near)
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


def _put_in_conventional_order(peaks: Peaks) -> None:
    objective = peaks.objective
    for problem in peaks.found.tolist() if objective.geometry.symmetric else ():
        if (
            problem not in peaks.special
            and (point := proposals.canonical(objective, peaks.points[problem])) is not None
        ):
            peaks.points[problem], peaks.pinned[problem] = (
                point,
                objective.space.at_ends(point),
            )
            hessian = objective.derivatives(point[None], np.array([problem]))[2][0]
            peaks.covariances[problem] = inverse(-hessian, peaks.pinned[problem])


def _climb_together(peaks: Peaks, problems: Ints, points: Floats, held: Flags) -> Ints:
    """Records the problems whose best climb ends on a plain peak, and returns the others."""
    objective, starts = peaks.objective, len(points)
    held = held[:, problems].reshape(-1, objective.space.size)
    climbs = ascend(objective, points[:, problems].reshape(held.shape), held, np.tile(problems, starts), iterations=40)
    states, values = climbs.states.reshape(starts, -1), climbs.values.reshape(starts, -1)
    best = np.where(states == PEAK, values, -np.inf).argmax(0) * len(problems) + np.arange(len(problems))
    top, held = climbs[best], held[best]
    rivals = (states == LEVEL) | ((states != INVALID) & (not objective.geometry.unbounded))
    covariances = inverse(-top.hessians, held)
    plain = (top.states == PEAK) & (np.where(rivals, values, -np.inf).max(0) < top.values + 1e-6)
    plain &= is_healthy(covariances, top.hessians, top.points, top.units, objective.space.linked)
    with np.errstate(invalid="ignore"):
        # A peak as narrow as rounding may be a spike on tied values.
        resolution = 1e-13 * np.where(objective.space.linked, 1, abs(top.points))
        plain &= ((covariances.diagonal(0, 1, 2) > resolution**2) | held).all(1)
    if objective.geometry.often_on_boundary:
        # Such a model nearly always has some coordinate on its way to an end, and that climb has found the maximum.
        top, held, plain, covariances = _with_limits(objective, top, held, plain, covariances)
    elif (to_verify := plain & held.any(1)).any():
        at_end = objective.space.at_ends(top.points)
        doubtful = held & ~(at_end & (starts > 1))  # an end that beat the starts inside needs no more proof
        plain[to_verify] = holds(objective, top.points[to_verify], doubtful[to_verify], problems[to_verify])
    if starts > 2 and objective.geometry.unbounded and peaks.hasty:
        # Every start ran into the corner where this family is known to be unbounded.
        hopeless = ~((states == PEAK) | (states == LEVEL)).any(0) & (states == STALLED).any(0)
        peaks.failures |= dict.fromkeys(
            problems[hopeless].tolist(), NoMLEError(f"The likelihood is unbounded {objective.geometry.unbounded}.")
        )
    done = problems[plain]
    peaks.points[done], peaks.values[done] = top.points[plain], top.values[plain]
    peaks.covariances[done], peaks.pinned[done] = covariances[plain], held[plain]
    return problems[~plain & ~np.isin(problems, list(peaks.failures))]


def _with_limits(
    objective: Objective, top: Climbs, held: Flags, plain: Flags, covariances: Floats
) -> tuple[Climbs, Flags, Flags, Floats]:
    spent = (top.states == LEVEL)[:, None] & spent_coordinates(
        objective, top.points, top.gradients, top.hessians, top.steps
    )
    top.points[spent], held = (
        np.where(top.points > 0, objective.space.far[1], objective.space.far[0])[spent],
        held | spent,
    )
    covariances = np.where(spent.any(1)[:, None, None], inverse(-top.hessians, held), covariances)
    return (
        top,
        held,
        plain
        | (
            spent.any(1)
            & is_healthy(covariances, top.hessians, np.where(held, 0, top.points), top.units, objective.space.linked)
        ),
        covariances,
    )


def _climb_blurred(peaks: Peaks, problems: Ints, near: Floats) -> Ints:
    smooth = peaks.objective.smoothed(near, _BLUR)
    if smooth is None:
        return problems
    start = np.where(peaks.objective.space.linked & (abs(near) > 100), np.nan, near)
    starts = np.where(np.isnan(start), proposals.starts(peaks.objective, {}, True).points[-1, problems], start)
    climbs = ascend(smooth, starts, None, problems, iterations=60, tolerance=1e-7)
    ended = (climbs.states != INVALID) & (climbs.decrements < 1e-2)
    done = problems[ended]
    peaks.points[done], peaks.values[done] = climbs.points[ended], climbs.values[ended]
    peaks.covariances[done] = inverse(-climbs.hessians[ended], peaks.pinned[done])
    return problems[~ended]
