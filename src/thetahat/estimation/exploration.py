"""From starting values to the ends of their climbs, by way of samples of the rows and over any corners."""

from __future__ import annotations

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK
from thetahat.estimation import nonsmooth
from thetahat.estimation.candidate import Candidate, ascend, distinct, race
from thetahat.estimation.nonsmooth.active_set import block_ascent
from thetahat.likelihood import degeneracy, proposals
from thetahat.likelihood.objective import Objective, Starts
from thetahat.spec.types import Flags, Floats

_ROWS_FOR_MANY_STARTS, _ROWS_FOR_ONE_START = 2000, 16_000
_MOST_MOVES = 6  # from one maximum to a higher neighbour


def explore(objective: Objective, starts: Starts) -> list[Candidate]:
    """Climbs from every start, on a sample of the rows first if there are many."""
    origins, held = starts.points[:, 0], starts.held[:, 0]
    points = origins
    cornered = objective.geometry.nonsmooth_at_data or objective.geometry.nonsmooth_elsewhere
    for rows in (_ROWS_FOR_MANY_STARTS, _ROWS_FOR_ONE_START)[len(origins) == 1 :]:
        if (few := objective.subsample(rows, fair=False)) and not (held.any() if len(origins) == 1 else held.all()):
            found = _worth_following(few, climb_from(few, points, origins, held, 25 if cornered else 60, 1e-8))
            if len(found) == 1 and (
                others := proposals.neighbours(few, found[0].point)
            ):  # cheaper to move now than later
                heights = few.values(others.points[:, 0])
                if heights.max() > found[0].value:
                    found = [found[0]._replace(point=others.points[heights.argmax(), 0])]
            if found:
                points = np.array([_onward(objective, each, cornered) for each in found])
                origins, held = np.array([each.origin for each in found]), np.array([each.held for each in found])
    if points is not origins and not objective.geometry.nonsmooth_at_data:
        _sharpen_near(objective, points)
    large = objective.weight[0] > 4 * _ROWS_FOR_ONE_START
    # A climb among corners seldom finishes, and need only come near.
    steps = 200 if not cornered else 40 if objective.geometry.nonsmooth_elsewhere and not large else 12
    candidates = climb_from(objective, points, origins, held, steps)
    if cornered and candidates and _sharpen_near(objective, ends := np.array([each.point for each in candidates])):
        origins, held = np.array([each.origin for each in candidates]), np.array([each.held for each in candidates])
        candidates = climb_from(objective, points := ends, origins, held, 2)
    if not candidates and points is not origins:
        candidates = climb_from(objective, starts.points[:, 0], starts.points[:, 0], starts.held[:, 0], 200)
    candidates = nonsmooth.finish(objective, candidates, starts.points[:, 0])
    for _ in range(_MOST_MOVES if candidates else 0):
        best = max(candidates, key=_proper_height)
        if not (others := proposals.neighbours(objective, best.point)):
            break
        found = climb_from(objective, others.points[:, 0], others.points[:, 0], others.held[:, 0], steps)
        near = [each for each in found if each.value > best.value - _luck(objective)]
        candidates += nonsmooth.finish(objective, near, others.points[:, 0])
        if max(candidates, key=_proper_height).value < best.value + 1e-3:
            break
    return candidates


def _is_rough(objective: Objective) -> bool:
    return (
        objective.geometry.nonsmooth_at_data or objective.geometry.nonsmooth_elsewhere or objective.geometry.constrained
    )


def _luck(objective: Objective) -> float:
    """How far behind a climb can be and yet end in front."""
    return float(5 + 0.4 * np.sqrt(objective.weight[0]))


def _sharpen_near(objective: Objective, points: Floats) -> bool:
    """Finding that an approximation is too coarse before the last climbs saves doing them twice."""
    return objective.geometry.approximate and sum(map(objective.refine, points)) > 0


def _onward(objective: Objective, candidate: Candidate, cornered: bool) -> Floats:
    """Where to go on from with more rows. A limit that suited the sample is no safe start."""
    if objective.geometry.symmetric and _is_rough(objective):
        # The ends that suit the sample may shut out other rows.
        nearer = candidate.point + np.array([0, 1e-3, 0.01, 0.1, 0.3])[:, None] * (candidate.origin - candidate.point)
        return next((point for point in nearer if objective.values(point[None])[0] > -np.inf), candidate.origin)
    if candidate.state == PEAK or cornered:
        return candidate.point
    if objective.geometry.often_on_boundary:
        ran_off = objective.space.linked & ~candidate.held & (abs(candidate.hessian.diagonal()) < 1e-2)
        return np.where(ran_off, np.clip(candidate.point, candidate.origin - 5, candidate.origin + 5), candidate.point)
    return candidate.origin


def _proper_height(candidate: Candidate) -> tuple[bool, float]:
    return candidate.state in (PEAK, LEVEL), candidate.value


def climb_from(
    objective: Objective,
    points: Floats,
    origins: Floats,
    held: Flags,
    iterations: int,
    tolerance: float = 1e-12,
) -> list[Candidate]:
    near = points is not origins
    if (not near or objective.sampling.dependence) and (gentle := proposals.far_from_peak(objective)):
        # For a lone climb on many rows, a few more cheap steps save a pass for the exact curvature.
        close = 0.1 * tolerance if near and len(points) == 1 and objective.weight[0] > 30_000 else 1e-7
        climbs = ascend(gentle, points, held, iterations=25 if objective.sampling.dependence else 60, tolerance=close)
        points = climbs.points
        if objective.sampling.dependence and len(points) > 1:  # exact curvature is costly, so only the leaders get it
            ends = distinct(Candidate.each(climbs, origins, held), 0.02)
            sound = [
                each
                for each in ends
                if each.state != INVALID and not degeneracy.is_spike(objective, each.point, each.value)
            ]
            leaders = [
                each
                for each in sound
                if each.value + each.decrement > sound[0].value - 4 - 0.2 * objective.weight[0] ** 0.5
            ][:5] or ends[:1]
            points, origins, held = (
                np.array([getattr(each, field) for each in leaders]) for field in ("point", "origin", "held")
            )
    if objective.geometry.nonsmooth_at_data and objective.geometry.symmetric:
        points = block_ascent(proposals.far_from_peak(objective) or objective, points, held)
    if len(points) > 2 and iterations > 40:
        climbs = race(
            objective,
            points,
            held,
            40 if objective.geometry.symmetric or objective.geometry.curve_parameters else 15,
            iterations,
            tolerance,
        )
    else:
        climbs = ascend(objective, points, held, iterations=iterations, tolerance=tolerance)
    return [each for each in Candidate.each(climbs, origins, held) if each.state != INVALID]


def _worth_following(sample: Objective, candidates: list[Candidate]) -> list[Candidate]:
    """Those ends that could be the best on all the rows, allowing for the luck of the sample."""
    seldom_end = sample.geometry.symmetric and _is_rough(sample)
    ended = [each for each in candidates if seldom_end or each.state in (PEAK, LEVEL)]
    ended = [each for each in ended if not degeneracy.is_spike(sample, each.point, each.value)] or candidates
    best, kept = max((each.value for each in ended), default=0), list[Candidate]()
    for each in sorted(ended, key=lambda each: each.state != PEAK):
        apart = all(abs(each.value - other.value) > 1e-3 or (each.held != other.held).any() for other in kept)
        if apart and each.value > best - _luck(sample):
            kept.append(each)
    return sorted(kept, key=lambda each: -each.value)[:6]
